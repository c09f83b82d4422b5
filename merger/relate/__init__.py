"""From aligned sources to the place of each event: its track, its time and its arrows."""

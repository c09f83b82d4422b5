"""From what the user named to the files that each reader gets."""

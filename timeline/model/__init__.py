"""What a trace is made of: clocks, tracks, events, their roles, and evidence about clocks."""

"""What the merged timeline tells: the overview of each device, the tables, and the figures over those."""

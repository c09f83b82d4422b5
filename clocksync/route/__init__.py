"""Finds each clock's way to the timeline.

`machines` decides which sources share a host's clocks, and `clock_pairs` gathers the evidence by pair of
clocks. `roots` chooses the timeline's clock, and `routes` searches for the paths of least error to it.
"""

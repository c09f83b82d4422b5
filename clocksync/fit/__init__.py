"""Turns the evidence between two clocks into their offset over time, and its error.

`offset.fit` is the entry point. It follows `leaps`, sets `outliers` aside, takes the error from the `band`
that the remaining bounds leave, and puts its `estimate` inside that band.
"""

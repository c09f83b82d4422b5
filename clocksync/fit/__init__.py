"""Turns the evidence between two clocks into their offset over time, and its error.

`offset.fit` is the entry point. It follows `leaps`, sets `outliers` aside, takes the error from the `band`
that the remaining bounds leave, and puts its `estimate` inside that band. A clock that changes its rate is
fitted so in each of its steady `stretches`, and as `unsteady` between them.
"""

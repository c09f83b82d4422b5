"""What changed between two runs.

runs.py       measures one run: how long its steps took, and what it was recorded on
costs.py      divides that time among the slices of the critical path
changes.py    chooses the names under which two runs' costs can be compared
verdict.py    judges the difference against the noise
timeline.py   puts a typical step of each run on one timeline
stage.py      does all that in turn
"""

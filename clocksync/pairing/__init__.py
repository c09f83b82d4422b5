"""Finds which operations of two sources are the same ones, and proves it.

Accelerator work repeats, so a pairing that is a step off, or with another group or run, often contradicts
nothing. Each is therefore a hypothesis that must beat its rivals, "unrelated" among them.

`joins` pairs spans whose keys are enough. For the others, `partners` chooses which series to compare,
`series` measures one hypothesis, `proof` weighs it against its rivals, and `following` extends it through
the run. `jobs` pairs a device's commands with the host's jobs, within one source.
"""

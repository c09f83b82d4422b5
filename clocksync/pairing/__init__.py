"""Finds which operations of two sources are the same ones, and proves it.

Accelerator work repeats, so a pairing that is a step off, or with another group or run, often contradicts
nothing. Each is therefore a hypothesis that must beat its rivals, "unrelated" among them.

`joins` pairs spans whose keys are enough, `jobs` a device's commands with the host's jobs, and `tools` what
two profilers saw of one process. Ranks take two stages:

1. To tie clocks, `partners` chooses series to compare, among those that `families` allows. `series` measures
   one hypothesis, `proof` weighs it against its rivals, `following` extends it through the run, and `pairs`
   makes evidence of it.
2. On the timeline, `meeting` pairs the operations of two series, `groups` and `batches` decide who are
   partners, and `membership` keeps the collectives that are whole.
"""

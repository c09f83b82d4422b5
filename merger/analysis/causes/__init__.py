"""Why a run was slow, and what mending that would gain.

work.py      reads the kernels, copies and collectives, with the calls that launched them
graph.py     says what each of those waited for, and replays the run
periods.py   cuts each process's time into steps that can be compared
excess.py    finds what took longer than is typical, beyond the noise
naming.py    says which range, operator or kernel that was
suspects.py  replays the run without each suspect, and keeps those that cost time
stage.py     does all that in turn, and gives the table of causes
blame.py     says whose fault each wait was
row.py       draws the critical path
"""

"""The lines of the three tools, which begin much alike. The patterns are RE2's.

app-4242    (   4242) [003] ...1.  5123.401400: tracing_mark_write: B|4242|decode
app-4242    [003]  5123.401400: print:                tracing_mark_write: B|4242|decode
app  4242/4242  [003]  5123.401400123: sched:sched_switch: prev_comm=app ...
"""

# trace-cmd puts an instance's name first. A task's name may hold spaces and dashes.
_TASK = r"^\s*(?:\w+: +)?(?P<task>.*?)(?:-|\s+(?:(?P<pid>-?\d{1,9})/)?)(?P<tid>-?\d{1,9})\s+"
_TGID = r"(?:\( *(?:(?P<tgid>\d{1,9})|-+)\)\s+)?"
# `trace-cmd report -l` writes the flags straight after the CPU.
_CPU = r"(?:\[(?P<cpu>\d{1,5})\]\s+(?:[\w.]{4,6}\s+)?|(?P<bare_cpu>\d{1,5})[a-zA-Z.][\w.]{3,5}\s+)"
_TIME = r"(?P<seconds>\d{1,10})\.(?P<fraction>\d{1,9}):\s+"
# perf writes a sample's period and a tracepoint's group before the name, and modifiers after it.
_EVENT = r"(?:\d+\s+)?(?:(?P<group>[\w-]+):)??(?P<event>[^\s:(]+)(?::[ukhpPGHISDW]+)?(?::?\s+|:?$|\()"
HEAD = f"{_TASK}{_TGID}{_CPU}?{_TIME}{_EVENT}(?P<end>)"

# Without a CPU, only perf's own names for events tell a line from that of some log.
MARK = rf"\d\s+{_TGID}{_CPU}\d+\.\d{{3,9}}:\s+\w|\d\s+\d+\.\d{{6,9}}:\s+(?:\d+\s+)?\w+:\w+: "
CLUE = rb"\d\.\d{3,9}:\s"

COMMENT = r"^\s*(?:#|(?:version ?|cpus)=|CPU \d+ is empty|$)"
STACK = r"^\s*(?:=> |[0-9a-f]+ .*\(.*\)$)"
REMNANT = r"\[\d+\]|\d\.\d{6}|\w=|\w\|\d"
WHOLE = r"next_prio=-?\d+$|[])]$|: E(?:\|\d+)?$|, op=\d+$|job complete$|^#"
"""Found in a line that cannot have been cut short."""

LOSS = (
    r"^CPU: ?(?P<cpu>\d{1,5}) \[(?:LOST )?(?:(?P<lost>\d{1,18}) )?EVENTS(?: DROPPED)?\]"
    r"|^#+ CPU (?P<late_cpu>\d{1,5}) buffer started"
    r"|: PERF_RECORD_LOST lost (?P<lost_by_perf>\d{1,18})"
)
# As the kernel prints it, and as the plugin of trace-cmd and perf does.
SWITCHES = (
    r"^prev_comm=.* prev_pid=(?P<prev>\d{1,9}) prev_prio=\S+ prev_state=(?P<state>\S+) (?:==> )?"
    r"next_comm=(?P<task>.*) next_pid=(?P<next>\d{1,9}) next_prio=(?P<priority>-?\d{1,9})",
    r"^.*:(?P<prev>\d{1,9}) \[\S+\] (?P<state>\S+) ==> "
    r"(?P<task>.*):(?P<next>\d{1,9}) \[(?P<priority>-?\d{1,9})\]",
)

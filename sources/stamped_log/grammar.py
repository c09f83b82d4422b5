"""The shape of a line's header, as RE2 patterns: a launcher's tags, a lead, a stamp and a trail.

    tags       lead                 stamp                        trail                message
    [rank1]:                        W0301 10:00:10.123456        4100 train.py:10]    text
    [rank0]:   [titan]              2026-03-01 10:00:10,123      - root - INFO -      text
               [INFO|trainer.py:1]  03/01/2026 10:00:10 AM UTC   >>                   text

No pattern names a digit, so that each is tried only once for lines that differ in their numbers.
"""

from ..common.dates import ZONE_NAMES

# What launchers put first: compose, kubectl and pdsh; `srun -l` and `mpirun --tag-output`; `torchrun --tee`;
# Ray and vLLM; and PyTorch.
_PLACE = (
    r"(?:(?P<container>[A-Za-z][\w.-]*[_-]\d+) +\| |\[pod/(?P<pod>[^\]\s]+)\] "
    r"|(?P<host>\d+\.\d+\.\d+\.\d+): )?"
)
_TASK = r"(?: *(?P<task>\d{1,6}):(?: |$)|\[\d+,(?P<mpi>\d{1,6})\]<std\w+>: ?)?"
_ROLE = r"(?:\[(?P<role>default\d+)\]:)?"
# Where one process relays another's lines, the last is the writer.
_PROCESS = r"(?:\((?P<program>[^()]+) pid=(?P<pid>\d{1,9})(?:, ip=(?P<address>[\w.:]+))?\)(?: |$))*"
_RANK = r"(?:\[rank(?P<rank>\d{1,6})\]: ?)*"
TAGS = rf"{_PLACE}{_TASK}{_ROLE}{_PROCESS}{_RANK}"

# Stamps

_WEEKDAY = r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? +"
_MONTH = (
    r"\b(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_WHOLE_DAY = (
    r"\d{4}[-/._]\d\d?[-/._]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d{4}年\d\d?月\d\d?日"
    rf"|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?|\d\d?[-/ ]{_MONTH}[-/ ,]+\d{{4}}|{_MONTH}[-/ .]+\d\d?[-/ ,]+\d{{4}}"
)
# A level's letter or a bracket before four digits tells glog's day from a process id.
_SHORT_DAY = (
    rf"\d\d?[-/.]\d\d?[-/.]\d\d|\d\d?[-/]{_MONTH}[-/]\d\d|{_MONTH}[-/ .]+\d\d?|\d\d?[-/ ]{_MONTH}"
    r"|\d\d[-/.]\d\d|\b[VDIWEFC](?:\d{8}|\d{3,4})|\[\d{4}|\d{8}|\[[DIWEC] \d{6}"
)
_BETWEEN = r"(?:[T_:@-]|,? +| (?:-|\||at) |\] ?\[)"
_CLOCK = r"\d\d?:\d\d:\d\d"
# Ascend puts a point between the milliseconds and the microseconds.
_FRACTION = r"(?:\.\d{3}\.\d{3}|[.,]\d+|:\d{3,})?"
_HALF = "(?:(?: |\N{NARROW NO-BREAK SPACE})?[AaPp][.]?[Mm])?"
_ZONE_NAME = "|".join(("UTC", "GMT", *ZONE_NAMES))
_ZONE = (
    rf"(?:Z| ?(?:UTC|GMT)(?:[+-]\d\d?(?::?\d\d)?)?| ?[+-]\d\d:?\d\d(?: (?:{_ZONE_NAME}))?|[+-]\d\d"
    rf"| (?:{_ZONE_NAME})| (?:Africa|America|Asia|Australia|Europe|Pacific)/[\w/]+)?"
)
_OF_THE_DATE_COMMAND = (
    rf"{_WEEKDAY}{_MONTH} +\d\d? {_CLOCK}{_FRACTION}{_HALF}(?: [A-Z]{{3,5}}| [+-]\d{{2,4}})? \d{{4}}"
)
_DAY_AND_CLOCK = (
    rf"(?:{_WEEKDAY})?(?:(?:{_WHOLE_DAY}|{_SHORT_DAY}){_BETWEEN})?{_CLOCK}{_FRACTION}"
    rf"|(?:{_WHOLE_DAY}|\d{{8}}){_BETWEEN}"
    rf"(?:(?:\d\d?:\d\d?:\d\d?|\d\d[-._]\d\d[-._]\d\d|\d{{6}}){_FRACTION}|\d\d?:\d\d)"
)
CALENDAR_STAMP = rf"{_OF_THE_DATE_COMMAND}|(?:{_DAY_AND_CLOCK}){_HALF}{_ZONE}"
# Until Abseil is set up, it writes Unix seconds after a day and a time of zeros.
UNIX_STAMP = r"(?:\b[VDIWEFC]\d{4} \d\d:\d\d:)?\d{10}(?:\.\d{3,}|\d{9}|\d{6}|\d{3})?"

STAMP = f"{CALENDAR_STAMP}|{UNIX_STAMP}"
REST_OF_A_STAMP = rf"^(?:[AP]M|{_ZONE_NAME})\b"

CALENDAR_PARTS = (
    rf"^(?:{_WEEKDAY})?(?:(?P<day>{_WHOLE_DAY}|{_SHORT_DAY}){_BETWEEN})?"
    r"(?P<hour>\d\d?)[-:._]?(?P<minute>\d\d?)(?:[-:._]?(?P<second>\d\d?))?"
    r"(?:[.,:](?P<fraction>\d{1,9})\d*(?:\.(?P<finer>\d{3}))?)?"
    r"(?:[^\w+-]*(?P<half>[AaPp])\.?[Mm]\b)?(?: ?(?P<zone>[A-Z+-].*?))?(?: (?P<year>\d{4}))?$"
)
UNIX_PARTS = r"(?:^|:)(?P<seconds>\d{10})\.?(?P<fraction>\d*)$"

# What stands around a stamp

_UPPER_LEVELS = "TRACE|DEBUG|VERBOSE|FINE|INFO|NOTICE|SUCCESS|WARNING|WARN|ERROR|SEVERE|CRITICAL|FATAL|PANIC"
_LEVEL = rf"\b(?:{_UPPER_LEVELS}|TRC|DBG|INF|WRN|ERR|FTL)\b"
_ANY_CASE_LEVEL = rf"(?i:{_UPPER_LEVELS}|crit)"
# In small letters or as one letter, a level needs punctuation to set it off from the message's words.
_BRACKETED_LEVEL = (
    rf"[\[(<] *(?:{_ANY_CASE_LEVEL}|[VDIWEFC]) *(?:[:|/,][^\[\]]*)?[\])>]|\[[^\[\]]*{_LEVEL}[^\[\]]*\]"
)
_LEVEL_FIELD = rf"{_BRACKETED_LEVEL}|{_LEVEL}|\blevel=\w+|\b{_ANY_CASE_LEVEL} *[:|\t]"
_SOURCE = r"[\w./<>+-]*\w\.[a-z_]\w*:\d+"
_NAME = r"[\w.@/:=+#-]*(?:[\d_]|\w[.@/:=-]\w)(?:[\w.@/:=+#-]*\w)?"
_GROUP = r"""\[[^\[\]'"]*\]|\([^()'"]*\)|<[\w.:/ -]*>|\{[\w.]+:\d+\}"""
_GAP = r"[ \t|:,-]"

_CLOSING = r"(?:(?::? ?|[\t|,])[\w.@/:<>|+#= -]*\]|\)|\")?"
_FIELDS = rf"(?:{_GAP}*(?:{_GROUP}|{_NAME}|\w+ +[|-]))*?"
_UP_TO_LEVEL = rf"{_FIELDS}(?:{_GAP}+\w+)??{_GAP}*(?:{_LEVEL_FIELD})(?: *- [\w.]+ +-| *\| [\w.:<>]+ +[|-])?"
_ORIGIN = rf"{_GAP}*(?:\[{_SOURCE}(?::[\w<>]+)?\]|{_SOURCE}\]?)"
TRAIL = rf"{_CLOSING}(?:{_UP_TO_LEVEL})?(?:{_ORIGIN})?(?:[ \t]*(?:[:|,]|-+|>+|\.)(?:[ \t]|$))*\|?"

_OPENING = r"""(?:\[[^\[\]()'",]*|[(<]|\b(?:time|ts|t|timestamp)="?)?"""
_LEAD_FIELD = rf"{_GROUP}|{_LEVEL_FIELD}|\b{_NAME}|\b\w+:\b|[ \t|:*#>-]|\^C"
CLEAN_LEAD = rf"^(?:{_LEAD_FIELD}|\b\w+:$|\b[VDIWEF], )*{_OPENING}$"
"""Only what headers have: brackets, levels, and names that are no plain words."""
LOOSE_LEAD = rf"^(?:{_LEAD_FIELD})*(?:[A-Za-z]+\b(?:{_LEAD_FIELD})*){{0,3}}{_OPENING}$"
"""A few plain words too, which may be a program's name or the start of a sentence."""
LEADS_TO_A_VALUE = (
    r"(?i)\b(?:at|on|in|of|to|by|is|was|for|from|since|until|before|after|eta)\b[ :]*$"
    r"|\w(?:time|date)\b[ :=]*$|\b(?:time|date) *: *$|\d[:.]$|\w[/=._]$|^ *\|"
)
NAMES_THE_STAMP = r"""\b(?:time|ts|t|timestamp)="?$"""
JSON_TIME = r"""^\{.*"@?(?:time|ts|timestamp|asctime)": ?"?$"""
JSON_LEVEL = r'"(?:level|levelname|severity)":'
CANCELLED_BY_SLURM = r"\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED AT $"
"""The one sentence whose time is its own: that of the job's end."""

# Where a header has these, as text of its own or within brackets.
LEVEL_IN_HEADER = (
    rf"(?P<upper>{_LEVEL})|(?:^|[\[(<|=\t ])(?P<word>{_ANY_CASE_LEVEL})\b *(?:$|[\])>:|\t])"
    r"|(?:^|[\[ ])(?P<letter>[VDIWEFC])(?:$|[\]:, ])"
)
SOURCE_IN_HEADER = (
    r"(?:(?P<thread>\b\d{1,18}) +)?(?<![\w./<>+-])(?P<source>[\d_./<>+-]*[A-Za-z][\w./<>+:-]*:\d+)\b(?!\.\d)"
)
"""For Python's `re`."""
MARK_IN_HEADER = rf"{LEVEL_IN_HEADER}|{_SOURCE}|:\d+\]"
KEYS_IN_HEADER = r"\b(?:time|ts|t|timestamp|level)\b=?"
WORKER_IN_HEADER = r"^ (?P<worker>[A-Z_]+\d+(?: [A-Z_]+\d+)*)\]"

# A header right after output that had no line end. Only the surest forms count, with no space before them.
_DATE_AND_CLOCK = rf"\d{{4}}-\d\d-\d\d[ T]{_CLOCK}{_FRACTION}"
GLUED_HEADER = (
    r"""[^\s\[(<'"=:|/_A-Z-](?P<header>(?:\[rank\d+\]: ?)?"""
    rf"(?:\[?[IWEF]\d{{3,4}} {_CLOCK}\.\d+ [^\]]*:\d+\]|(?:{_UPPER_LEVELS}) \d\d-\d\d {_CLOCK}"
    rf"|\[(?:{_UPPER_LEVELS})\|[^\]]*\] {_DATE_AND_CLOCK}|\[?{_DATE_AND_CLOCK}[\]\[ \t|:-]+{_LEVEL}))"
)

LETTERS = r"(?:^|[^\w.])[A-Za-z]|[^[:ascii:]]"
"""Found in a message, and not in a row of numbers."""
WORDS = r"[A-Za-z]{2}|[^[:ascii:]]"
TRACEBACK = r"^\s*Traceback \(most recent call last\):"
FILE_CREATED = "^Log file created at: $"
"""The first line of glog's own files, which alone has the year."""

"""The forms of strace's and ltrace's lines, as RE2 patterns.

4101  1700000000.000200 read(3,  <unfinished ...>
[pid  4101] 12:00:00.010200 <... read resumed>"ab", 64) = 2 <0.010000>
"""

import numpy as np
import pyarrow as pa

from ..common.dates import TIME_OF_DAY
from ..common.lines import text
from ..common.lines.stamps import FRACTION
from ..common.lines.text import Shapes

_ID = r"(?:\[pid +(?P<pid>\d{1,9})(?P<task><[^>]*>)?\] |(?P<tid>\d{1,9})(?P<comm><[^>]*>)? )"
_TIME = rf"(?P<whole>\d{{1,10}}|{TIME_OF_DAY}){FRACTION} "
# A second, relative time; the call's number; the instruction pointer.
_EXTRAS = r"(?:\(\+ *[\d.]+\) )?(?:\[[ \da-fx?]+\] )*"

# ltrace adds the calling object before a name, or the library after it, and may demangle it.
_NAME = r"operator ?[^(@]+|[A-Za-z_?][\w?.$]*(?:(?:::|<)[^(@]*)?"
CALL = rf"^(?:[\w.+-]+->)?(?P<name>{_NAME})?(?:@(?P<library>[^\s(]+))?(?P<open>\()"
RESUMED = r"^<\.\.\. (?P<name>[^(@]*?)(?:[(@].*?)? resumed(?P<open>>)"
EVENT = r"^(?:--- .* ---|\+\+\+ .* \+\+\+)$"
BEGINS = rf"(?:[\w.+-]+->)?(?:{_NAME})(?:@[^\s(]+)?\(|[\w.+-]+->\(|<\.\.\. |--- \w|\+\+\+ \w"
HEADER = rf"^{_ID}? *(?:{_TIME})?{_EXTRAS} *(?P<end>)(?P<begins>{BEGINS})?"

DEMANGLED_SIGNATURE = r'^[^"]*\)(?: const)?\('
SUSPENDED = r"(?P<close> ?<(?:unfinished|no return|detached|pid changed to \d+) \.\.\.>)$"
DURATION = r"(?P<start> <(?:(?P<whole>\d{1,9})(?:\.(?P<fraction>\d{1,9}))?|unavailable)>)$"
# Strings can hold anything, so the result is looked for after the last quote, and else from the right.
RESULT = r'(?P<close>\) += )(?:[-\d?<][^"]*|nil|\{[^"]*|\'.+\')$'
OTHER_RESULTS = (r'^.*(?P<close>\) += )".*"(?:\.\.\.)?$', r"^.*(?P<close>\) += ).+$")
RESULT_PARTS = r"^(?:0x[0-9a-f]+|-?\d+|\?)(?P<rest> (?P<error>E[A-Z\d_]+)(?: |$)| |\b)"
ENDS = r"\) += \S|<(?:unfinished|no return|detached|pid changed to \d+) \.\.\.>$"

ATTACHED = (
    r"(?P<start>(?:/[\w./-]*/)?strace: Process (?P<tid>\d{1,9}) attached(?P<threads> with \d+ threads)?)$"
)

MARK = rf"{ENDS}|(?:--- SIG\w+ .*---|\+\+\+ (?:exited|killed) .*\+\+\+)$"
CLUE = rb"\) += |\.\.\.>|--- SIG|\+\+\+ "
START = (
    r"(?:\[pid +\d+(?:<[^>]*>)?\] |\d{1,9}(?:<[^>]*>)? )? *"
    rf"(?:[\d:.]+ )?{_EXTRAS} *(?:{BEGINS})"
)
WHOLE = r"(?: <\d+\.\d+>| \.\.\.>| ---| \+\+\+|\) += (?:0|-1 E\w+ \(.*\)))$"

# What text about mathematics or code, which also has `f(x) = 1`, does not have.
UNMISTAKABLE = (
    r"^\[pid +\d+|^ *[\d:]+\.\d{3,9} .*\) += |^\d+(?:<[^>]*>)? +(?:[\d:.]{8,} |\w+(?:@\S+)?\().*\) += "
    r"|\.\.\.>$|\+\+\+$|--- SIG|\) += -1 E[A-Z]+ \(|\) += \S+ <\d+\.\d+>$|^[\w.+-]+->\w|^\w+@lib|\) {4,}= "
    r'|^(?:execve|openat|mmap|munmap|brk|ioctl|futex|read|write|close)\((?:\d|NULL|AT_|").*\) += '
)
LTRACE = (
    r"\+\+\+ exited \(status|= <void>|<no return \.\.\.>"
    r"|(?:^|[\d\]] +)(?:\w+@lib\S*|SYS_\w+|[\w.+-]+->[\w: ]+|__libc_start_main)\("
)
# A line with one of these is the tracer's, even if the rest of it makes no sense.
REMNANT = r"^\[pid +\d+\] |(?:\) += .* <\d+\.\d+>|\) += -1 E[A-Z]+ \(.*\)|<unfinished \.\.\.>)$"


def heads(lines: pa.StringArray) -> Shapes:
    """Each line without its arguments, which make it unlike the others. `HEADER` and `CALL` need no more."""
    size, stop = text.lengths(lines), text.after_first(lines, "(")
    short = text.between(lines, 0, stop)
    # The parenthesis may instead be in a task's name or a resumed call's, or open a relative time.
    is_unsure = (text.after_last(short, "<") > 0) | text.ends_with(short, " (")
    return Shapes(text.between(lines, 0, np.where(is_unsure, size, stop)))

"""What is known of a few events only, such as a step's number.

An output keeps these beside each event's role, so that it gives the same figures as its inputs. A fact is one
integer: its value, and its tag in the lowest bits.
"""

import numpy as np

from ..arrays import Code, Ints

_TAG_BITS = 6

RESULT_KEYS = ("returned", "error", "return", "returnValue")
"""The arguments in which readers keep a call's result. Saved outputs hold positions in this."""


class Fact(Code):
    """Saved outputs hold these numbers, so they never change."""

    WAIT_CAUSE = 0
    WAIT_EFFECT = 1
    """The two ends of a wait, or of a launch that has no arrow. Only they share the value."""
    STEP = 2
    """The slice is the step with this number."""
    SOURCE = 3
    """On a track that several sources share, the position of the event's source among them."""
    OPERATION = 4
    """Of communication: the position of its name, such as `all_reduce`, in a list of them."""

    # These describe a member of a collective. `Members` in the merger explains them.
    COLLECTIVE = 5
    MEMBERS = 6
    LAST_RANK = 7
    WAIT_NS = 8
    CAUSED_NS = 9

    WAITS_FOR_DEVICE = 10
    """The call returns only when a whole device is idle, so it bounds that device's times. No value."""
    WORK_NS = 11
    """The slice's length cannot be true, and it worked for at most this long."""

    BYTES = 12
    """Of communication: how much this rank gave or got."""
    # Of a member of a collective: the position of a text in the list that `OPERATION` points into.
    GROUP = 13
    MISSING = 14

    TRACED = 15
    """Of a member whose wait is not the last one's fault: the rank to blame plus one, or 0 for nobody.

    Of that last member: the sum of those waits. Only the output of a selection has it.
    """

    UNRECORDED = 16
    """Of a member of a collective: about how many other members have no file."""

    FAILED = 17
    """The call failed. The value is the position in `RESULT_KEYS` of the argument that says how."""
    COMMAND = 18
    """The slice is a command that a context of an NPU ran. No value."""
    REMOTE_CALL = 19
    """The message is one side of a remote call, and lasts until its result. No value."""

    def of(self, values: Ints) -> Ints:
        return values.astype(np.int64) << _TAG_BITS | int(self)


def unpacked(facts: Ints) -> tuple[Ints, Ints]:
    """The tag and the value of each."""
    return facts & (1 << _TAG_BITS) - 1, facts >> _TAG_BITS

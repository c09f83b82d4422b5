"""Views of what the XDNA reader recorded, and short entries to feed it."""

from tracemerge.timeline import Kind

from .npu_formats import Entry

LOSS = "tracemerge.loss"


def command(index, begin, end, context=5, virtual=2, opcode=23):
    """The two entries of a command."""
    args = {"context_id": context, "virt_ctx": virtual, "msg_opcode": opcode}
    return [
        Entry(index, begin, "PROCESS_APP_MSG_START", args),
        Entry(index + 1, end, "PROCESS_APP_MSG_DONE", args),
    ]


def commands(count, index=0, time=1000):
    """Commands of 50 ns, one every 100."""
    return [
        entry for n in range(count) for entry in command(index + 2 * n, time + 100 * n, time + 100 * n + 50)
    ]


def slices(result):
    return [event for event in result.events if event.kind == Kind.SLICE and event.category != LOSS]


def spans(result):
    return [(event.begin, event.end) for event in slices(result)]


def losses(result):
    return [(event.name, event.args["events lost"]) for event in result.events if "events lost" in event.args]


def incomplete(result):
    return sorted(
        (event.begin, event.args["incomplete"]) for event in result.events if "incomplete" in event.args
    )


def entries_shown(result):
    return len(slices(result)) + sum(event.category != LOSS for event in result.events)

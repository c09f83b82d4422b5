"""What an entry means for the timeline. It goes by the event's name, which all forms and schemas share."""

from collections.abc import Hashable, Iterable
from enum import IntEnum

from attrs import frozen

from tracemerge.timeline.model.arguments import Args


class Half(IntEnum):
    NEITHER = 0
    BEGIN = 1
    END = 2


class Effect(IntEnum):
    NONE = 0
    CREATES_CONTEXT = 1
    DELETES_CONTEXT = 2
    RESUMES = 3


_EFFECTS = {
    "CREATE_CONTEXT": Effect.CREATES_CONTEXT,
    "DELETE_CONTEXT": Effect.DELETES_CONTEXT,
    "context_deleted": Effect.DELETES_CONTEXT,
    "RESUME": Effect.RESUMES,
}
_COMMAND = "PROCESS_APP_MSG"
_ROW_OF_PAIR = {
    _COMMAND: "",
    "PREEMPT_CTRL": "Preemption",
    "PREEMPT_LAYER": "Preemption",
    "PDI_LOAD": "PDI loads",
    "FAST_PM": "Program memory loads",
    "L2SAVE": "L2 save and restore",
    "L2RESTORE": "L2 save and restore",
}
_ROW_OF_CATEGORY = {
    **dict.fromkeys(("ERRORS", "ERROR"), "Errors"),
    **dict.fromkeys(("CLKPWRGATING", "SUSPEND_RESUME", "POWER", "CLK_PWR", "PMFW", "DPM"), "Power"),
    "MAILBOX": "Management messages",
}
OTHER_EVENTS = "Other events"


@frozen(eq=False)
class Meaning:
    """One distinct combination of an event and its arguments."""

    name: str
    args: Args
    category: str = ""
    row: str = OTHER_EVENTS
    """The track below its context or the device. Empty for the context's own."""
    context: tuple[object, object] | None = None
    """The physical slot, and the virtual context or None."""
    half: Half = Half.NEITHER
    pair: Hashable = None
    """Equal for the two halves of a pair."""
    effect: Effect = Effect.NONE


def meaning_of(name: str, categories: Iterable[str], args: Args, half: Half, pair: str) -> Meaning:
    """`pair` is what the two halves are called together, such as PDI_LOAD."""
    categories = sorted(category.removeprefix("EVENT_TRACE_CATEGORY_") for category in categories)
    context = (str(args["context_id"]), args.get("virt_ctx")) if "context_id" in args else None
    if context:
        context = context[0], None if context[1] is None else str(context[1])
        row = _ROW_OF_PAIR.get(pair, pair) if half else ""
    else:
        row = next((row for known, row in _ROW_OF_CATEGORY.items() if known in categories), OTHER_EVENTS)
    if not half:
        return Meaning(name, args, ",".join(categories), row, context, effect=_EFFECTS.get(name, Effect.NONE))
    opcode = args.get("msg_opcode")
    if opcode is None:
        name = pair
    else:
        name = opcode.removeprefix("IPU_MSG_") if isinstance(opcode, str) else f"opcode {opcode}"
    # Other arguments are not known to be equal at both ends.
    return Meaning(name, args, ",".join(categories), row, context, half, (pair, str(opcode)))


def half_by_name(name: str) -> tuple[Half, str]:
    """For events that no schema describes: which half the name says it is, and of which pair."""
    stem, _, suffix = name.rpartition("_")
    half = {"start": Half.BEGIN, "done": Half.END}.get(suffix.lower())
    # This one answers several different messages, none of which is called a start.
    if half is None or not stem or name == "set_runtime_config_done":
        return Half.NEITHER, ""
    return half, stem

"""Takes the arguments out of command lines. People share timelines, and arguments hold keys and passwords."""

from typing import Any

from tracemerge.timeline.wire.perfetto_schema import Packet

from ..common.programs import without_arguments
from .protos import text

_CHROME_COMMAND_LINE = "command_line"
KINDS = (Packet.PROCESS_TREE, Packet.GENERIC_KERNEL_PROCESS_TREE, Packet.CHROME_EVENTS)
"""The packets that pass through and can hold one."""


def shorten_in_packet(packet: Any) -> None:
    for process in packet.process_tree.processes:
        if process.cmdline and not process.cmdline_is_comm:
            process.cmdline[:] = _words(_program(process.cmdline))
    for process in packet.generic_kernel_process_tree.processes:
        if process.cmdline:
            process.cmdline = _program([process.cmdline])
    for entry in packet.chrome_events.metadata:
        if entry.name == _CHROME_COMMAND_LINE:
            entry.string_value = _program([entry.string_value])


def shorten_in_descriptor(described: Any) -> None:
    process = described.process
    if process.process_name:
        process.process_name = without_arguments(text(process.process_name))
    if not process.cmdline:
        return
    program, whole = _program(process.cmdline), " ".join(map(text, process.cmdline))
    # Some producers also name the process after its command line.
    for owner, field in ((process, "process_name"), (described, "name")):
        if (name := text(getattr(owner, field))).startswith(f"{program} ") and whole.startswith(
            name.rstrip()
        ):
            setattr(owner, field, program)
    process.cmdline[:] = _words(program)


def _words(program: str) -> list[str]:
    """Perfetto would end a single word at its first space."""
    return [program, "…"] if " " in program else [program]


def _program(words: Any) -> str:
    """A process that sets its own title has one word, with spaces between the arguments."""
    first = text(words[0]).partition("\0")[0].strip()
    if first.startswith("--"):
        return ""  # Chrome on Android gives no program
    if any(words[1:]):
        return first.partition(" -")[0]
    return first[1:].partition('"')[0] if first.startswith('"') else first.partition(" ")[0]

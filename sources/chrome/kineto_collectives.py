"""What PyTorch's arguments and its `distributedInfo` say about operations between ranks."""

import math
import re
from functools import lru_cache
from typing import Any

from tracemerge.timeline.arrays import INT64_MAX
from tracemerge.timeline.model.communication import is_part
from tracemerge.timeline.model.evidence import Direction, Ranks

from ..gpu.collectives import Collective
from ..gpu.process_groups import Job, ProcessGroup, compact
from .chunk import opaque_id
from .container import Container

# The operators that start Gloo's messages. Their inputs are the tensors, the group, the peer and the tag.
MESSAGE_OPERATORS = {"c10d::send": "send", "c10d::recv_": "recv"}
_MOST_RANKS, _MOST_BYTES = 2**24, 2**56
# By the names of `dtype`, and by those of `Input type`.
_ELEMENT_SIZES = {
    **dict.fromkeys(("Byte", "Char", "Bool", "unsigned char", "signed char", "bool"), 1),
    **dict.fromkeys(("Half", "BFloat16", "Short", "short int"), 2),
    **dict.fromkeys(("Float", "Int", "float", "int"), 4),
    **dict.fromkeys(("Double", "Long", "ComplexFloat", "double", "long int", "long"), 8),
}


def described(by_name: Collective | None, args: dict[str, Any], thread: Any = None) -> Collective:
    """A kernel, or one of Gloo's ranges on this thread, with what its arguments add to its name."""
    known = by_name or Collective("Generic", is_whole=False)
    operation = args.get("Collective name")
    # Any operations that were launched as one are called `coalesced`.
    if operation and not (operation == "coalesced" and by_name):
        known = known._replace(operation=str(operation), is_evidence=not is_part(known.operation))
    group = None
    if "Process Group Name" in args:
        texts = (str(args.get(f"Process Group {key}", "")) for key in ("Name", "Description", "Ranks"))
        group = _stated_group(*texts, _natural(args.get("Group size")) or 0)
    return known._replace(
        group=group,
        queue=_natural(thread) or 0,
        sequence=_natural(args.get("Seq")),
        peer=_natural(args.get("Dst Rank" if known.direction is Direction.SENDS else "Src Rank")),
        size=str(args.get("In msg nelems") or args.get("Input Dims") or ""),
        bytes=_bytes(args),
        reaches_all=_reaches_all(args),
    )


def message(operator: str, args: dict[str, Any]) -> Collective:
    """Its inputs are recorded only with `record_shapes=True`."""
    match args.get("Concrete Inputs"):
        case [_, _, peer, tag] if _natural(peer) is not None:
            return Collective(MESSAGE_OPERATORS[operator], peer=_natural(peer), tag=str(_natural(tag) or ""))
    return Collective(MESSAGE_OPERATORS[operator])


@lru_cache(maxsize=256)
def _stated_group(name: str, description: str, members: str, size: int) -> ProcessGroup:
    is_whole = re.fullmatch(r"\[[0-9]{1,7}(?:, ?[0-9]{1,7})*\]", members)
    ranks = compact([int(rank) for rank in members[1:-1].split(",")]) if is_whole else ()
    return ProcessGroup(name, _title(description), members, len(ranks) or size, ranks)


def _title(description: Any) -> str:
    return "" if description in (None, "undefined") else str(description)


def _bytes(args: dict[str, Any]) -> int | None:
    """The larger of what this rank gives and gets."""
    counts = [_natural(args.get(key)) or 0 for key in ("In msg nelems", "Out msg nelems")]
    kind = args.get("dtype")
    match args.get("Input Dims"), args.get("Input type"):
        case [[*shape]], [own_kind] if all(isinstance(length, int) for length in shape):
            counts, kind = [math.prod(shape)], own_kind
    name = str(kind).removeprefix("c10::")
    size = max(counts) * (1 if name.startswith("Float8") else _ELEMENT_SIZES.get(name, 0))
    return size if 0 < size < _MOST_BYTES else None


def _reaches_all(args: dict[str, Any]) -> bool | None:
    """An empty list stands for even shares, and a long one is cut short."""
    if "all_to_all" not in str(args.get("Collective name")) or "Out split size" not in args:
        return None
    shares = f"{args.get('In split size')} {args['Out split size']}"
    return False if re.search(r"\b0\b", shares) else None if "..." in shares else True


def _natural(value: Any) -> int | None:
    number = None if value is None else opaque_id(value)
    return number if isinstance(number, int) and 0 <= number <= INT64_MAX else None


def job_of(container: Container) -> Job:
    stated = container.key("distributedInfo", dict)
    size, listed = _natural(stated.get("world_size")) or 0, stated.get("pg_config")
    size = size if size <= _MOST_RANKS else 0
    groups = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    return Job(_natural(stated.get("rank")), size, tuple(_listed_group(each, size) for each in groups))


def _listed_group(stated: dict[str, Any], job_size: int) -> ProcessGroup:
    listed = stated.get("ranks")
    is_usable = isinstance(listed, list) and all(type(rank) is int and rank >= 0 for rank in listed)
    ranks: Ranks = compact(listed) if listed and is_usable else ()
    size = len(ranks) or _natural(stated.get("pg_size")) or 0
    return ProcessGroup(
        str(stated.get("pg_name", "")),
        _title(stated.get("pg_desc")),
        size=size,
        # The whole job's group may leave its list empty.
        ranks=ranks or (range(size) if size == job_size else ()),
        has_gloo="gloo" in str(stated.get("backend_config")),
    )

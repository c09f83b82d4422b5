"""Tells whether two tools can mean one kernel. Each may mangle its name, shorten it or add `.kd` to it."""

import re

from tracemerge.timeline.wording import UNKNOWN

_NO_NAME = re.compile(rf"{re.escape(UNKNOWN)}|kernel \d+|")
_DESCRIPTOR = re.compile(r"\s*(?:\.kd|\(\.kd\)|\[clone \.kd\])$")
_ELLIPSIS = re.compile(r"(?:\.\.\.|…)$")
_INNERMOST_BRACKETS = re.compile(r"<[^<>()]*>|\([^<>()]*\)|\[abi:\w+\]")
_DEEPEST = 64
# A shorter name that only begins like another is another kernel, as `fused_1` is beside `fused_12`.
_SHORTEST_UNMARKED_CUT = 64


def may_be_one_kernel(first: str, second: str) -> bool:
    names = [_DESCRIPTOR.sub("", name.strip()) for name in (first, second)]
    if any(map(_NO_NAME.fullmatch, names)) or _is_start_of(*names) or _is_start_of(*names[::-1]):
        return True
    plain = [name for name in names if not name.startswith("_Z")]
    if len(plain) == 1:
        # Demanglers spell types in different ways, so only the function is looked for.
        function, mangled = _function_of(plain[0]), names[names[0] == plain[0]]
        return (function if _ELLIPSIS.search(plain[0]) else f"{len(function)}{function}") in mangled
    is_one_bare = any(name.isidentifier() for name in plain)
    return is_one_bare and _function_of(plain[0]) == _function_of(plain[1])


def _is_start_of(short: str, whole: str) -> bool:
    start, whole = _compact(_ELLIPSIS.sub("", short)), _compact(whole)
    is_cut = _ELLIPSIS.search(short) or len(start) >= _SHORTEST_UNMARKED_CUT
    ends_within_a_word = not re.search("[<(]", whole[: len(start) + 1])
    return start == whole or (whole.startswith(start) and bool(is_cut or not ends_within_a_word))


def _compact(name: str) -> str:
    return "".join(name.removeprefix("void ").split())


def _function_of(name: str) -> str:
    """`gemm`, of `void ns::gemm<float, 4>(float*)` or of a start of that."""
    for _ in range(_DEEPEST):
        name, count = _INNERMOST_BRACKETS.subn("", name)
        if not count:
            break
    words = re.findall(r"[\w$]+", re.split("[<(]", name)[0])
    return str(words[-1]) if words else ""

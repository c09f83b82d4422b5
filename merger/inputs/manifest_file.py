"""Reads a TOML manifest. Checks it, or one that was built in Python, and the options of its sources."""

import math
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from attrs import NOTHING, fields_dict

from tracemerge.sources import Input, Option, Reader
from tracemerge.sources.reader import options_of
from tracemerge.sources.registry import readers
from tracemerge.timeline.errors import UsageError, unknown

from .manifest import SOURCE_KEYS, ClockSpec, Events, Manifest, Match, ObservedHost, Source, Sync

T = TypeVar("T")
_MOST_BYTES = 64 * 2**20
_NUMBER = (int, float)
_TYPES: dict[str, Any] = {
    "hz": _NUMBER,
    "wander_ppm": _NUMBER,
    "bits": int,
    "samples": list,
    "offset": (str, int),
}
_TYPE_WORDS = {str: "text in quotes", int: "an integer", list: "a list", _NUMBER: "a number"}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_OPTION_TYPE_WORDS: dict[type, str] = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "text",
    Path: "a path",
}


def read_manifest(file: Input) -> Manifest:
    with file.open_text() as stream:
        text = stream.read(_MOST_BYTES).decode(errors="replace")
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise file.error(f"is not valid TOML: {error}") from None

    @contextmanager
    def at(place: str | None) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise file.error(str(error), place) from None

    parts: dict[str, list[Any]] = {"source": [], "sync": [], "match": []}
    with at(None):
        _only(document, [*parts, "clocks", "communication"])
        declared = _table(document.get("clocks", {}))
    for key, build in (("source", _source), ("sync", _sync), ("match", _match)):
        if not isinstance(tables := document.get(key, []), list):
            raise file.error(f"write [[{key}]], with two brackets")
        for number, table in enumerate(tables, 1):
            with at(f"[[{key}]] {number}"):
                parts[key].append(build(_table(table)))
    clocks = {}
    for name, table in declared.items():
        with at(f"[clocks.{name}]"):
            clocks[name] = _checked_clock(_build(ClockSpec, table))
    with at("[communication]"):
        communication = _checked_communication(document.get("communication", {}))
    return Manifest(
        sources=parts["source"],
        clocks=clocks,
        syncs=parts["sync"],
        matches=parts["match"],
        communication=communication,
    )


def check_manifest(manifest: Manifest) -> None:
    for clock in manifest.clocks.values():
        _checked_clock(clock)
    for sync in manifest.syncs:
        _checked_sync(sync)
    for match in manifest.matches:
        _checked_match(match)
    _checked_communication(manifest.communication)


def _table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"expected a table of keys, not {str(value)[:40]!r}")
    return value


def _only(table: dict[str, Any], known: list[str]) -> None:
    for key in table:
        if key not in known:
            raise UsageError(unknown("key", key, known))


def _check_types(table: dict[str, Any]) -> None:
    for key, value in table.items():
        wanted = _TYPES.get(key, str)
        if isinstance(value, bool) or not isinstance(value, wanted):
            words = _TYPE_WORDS.get(wanted, 'a duration like "-1.5ms"')
            raise UsageError(f"`{key}` must be {words}, not {str(value)[:40]!r}")


def _build(kind: type[T], table: Any) -> T:
    known = fields_dict(kind)  # type: ignore[arg-type]
    _only(_table(table), list(known))
    _check_types(table)
    for name, field in known.items():
        if field.default is NOTHING and name not in table:
            raise UsageError(f"`{name}` is missing")
    return kind(**table)


def _source(table: dict[str, Any]) -> Source:
    table = _with_machine(table, "host", "machine")
    check_keys([key for key in table if key != "path"], table.get("format"), also=("path",))
    if "path" not in table:
        raise UsageError("`path` is missing")
    _check_types({key: value for key, value in table.items() if key in (*SOURCE_KEYS, "path")})
    if "command" in table and type(table.get("host")) is str:  # as `record` writes it
        table = table | {"host": ObservedHost(table["host"])}
    return Source(**table)


def _sync(table: dict[str, Any]) -> Sync:
    table = _with_machine(_with_machine(table, "host", "machine"), "reference_host", "reference_machine")
    return _checked_sync(_build(Sync, table))


def _with_machine(table: dict[str, Any], host: str, machine: str) -> dict[str, Any]:
    """Makes one value of the two keys with which `record --with sync` names a host."""
    if machine not in table:
        return table
    if host not in table:
        raise UsageError(f"`{machine}` needs `{host}`")
    _check_types({key: table[key] for key in (host, machine)})
    rest = {key: value for key, value in table.items() if key != machine}
    return rest | {host: ObservedHost(table[host], table[machine])}


def _match(table: dict[str, Any]) -> Match:
    _only(table, list(fields_dict(Match)))
    return _checked_match(Match(**{role: _build(Events, events) for role, events in table.items()}))


def _checked_clock(clock: ClockSpec) -> ClockSpec:
    if clock.hz is not None and not 1e-6 <= clock.hz <= 1e15:
        raise UsageError(f"`hz` must be a rate above zero, from 1e-6 to 1e15, not {clock.hz}")
    if clock.bits is not None and not 4 <= clock.bits <= 64:
        raise UsageError(f"`bits` must be from 4 to 64, not {clock.bits}")
    if clock.wander_ppm is not None and not 0 <= clock.wander_ppm < math.inf:
        raise UsageError(f"`wander_ppm` must be zero or more, not {clock.wander_ppm}")
    return clock


def _checked_sync(sync: Sync) -> Sync:
    if (sync.path is None) == (sync.samples is None):
        raise UsageError("a sync needs either `path` or `samples`, and not both")
    if sync.clock == sync.reference and sync.reference_host in (None, sync.host):
        raise UsageError(f"a sync ties two clocks, but both are {sync.clock!r}")
    for sample in () if sync.samples is None else sync.samples:
        is_row = hasattr(sample, "__len__") and len(sample) == 3
        if not (is_row and all(hasattr(tick, "__index__") for tick in sample)):
            raise UsageError(f"a sample is three integers, [ticks, before, after], not {str(sample)[:60]}")
    return sync


def _checked_communication(table: Any) -> Mapping[str, str]:
    example = 'like "my_kernel*" = "all_reduce", with the glob in quotes'
    if not isinstance(table, Mapping):
        raise UsageError(f"`communication` must be one table of entries {example}")
    for glob, word in table.items():
        if not (isinstance(glob, str) and isinstance(word, str) and re.fullmatch(r"[A-Za-z][\w-]*", word)):
            raise UsageError(
                f"{glob!r} must have one word as its operation, {example}, not {str(word)[:40]!r}"
            )
    return table


def _checked_match(match: Match) -> Match:
    given = {role for role in fields_dict(Match) if getattr(match, role)}
    if given not in ({"outer", "inner"}, {"cause", "effect"}):
        raise UsageError("a match needs `outer` and `inner`, or `cause` and `effect`")
    return match


def check_keys(keys: Iterable[str], format: Any, also: Iterable[str] = ()) -> None:
    """Each key must mean something to the named format, or else to some reader."""
    candidates = [readers().named(format)] if isinstance(format, str) else readers().by_name.values()
    known = dict.fromkeys(
        [*also, *SOURCE_KEYS, *(key for reader in candidates for key in options_of(reader))]
    )
    for key in keys:
        if key not in known:
            raise UsageError(unknown("key", key, known))


def options_for(reader: Reader, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that this reader takes, each as its type."""
    accepted = options_of(reader)
    return {key: _converted(key, value, accepted[key]) for key, value in given.items() if key in accepted}


def _converted(key: str, value: Any, option: Option) -> Any:
    types = option.type if isinstance(option.type, tuple) else (option.type,)
    if not isinstance(value, types):
        value = _parsed(key, value, types)
    if option.choices and value not in option.choices:
        raise UsageError(unknown(f"`{key}`", str(value), option.choices))
    return value


def _parsed(key: str, value: Any, types: tuple[type, ...]) -> Any:
    """The command line has only text, and TOML makes a number of `pid = 7`."""
    for kind in types:
        try:
            if kind is bool:
                return _FLAGS[str(value).lower()]
            if kind in (int, float, str, Path) and not isinstance(value, bool | list | dict):
                return kind(str(value))
        except (KeyError, ValueError):
            continue
    wanted = " or ".join(_OPTION_TYPE_WORDS.get(kind, kind.__name__) for kind in types)
    raise UsageError(f"`{key}` must be {wanted}, not {value!r}")

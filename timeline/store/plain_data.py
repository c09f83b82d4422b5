"""The model's values as bytes. Unlike a pickle, decoding runs no code but the model's own constructors."""

from collections import Counter
from enum import Enum
from fractions import Fraction
from functools import cache
from importlib import import_module
from typing import Any

import attrs
import msgspec
import numpy as np

_MODULES = (
    *(f"model.{name}" for name in ("clocks", "events", "evidence", "tracks")),
    *(f"store.{name}" for name in ("batch_file", "event_column", "keyed_file", "recording")),
)
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, Counter)}


class NotPlain(ValueError):
    """The value is none of the model's, or the bytes hold none."""


def encode(value: Any) -> bytes:
    return msgspec.msgpack.encode(_tagged(value))


def decode(data: bytes) -> Any:
    try:
        return _untagged(msgspec.msgpack.decode(data))
    except (
        msgspec.DecodeError,
        ArithmeticError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise NotPlain(str(error)) from None


@cache
def _model() -> dict[str, Any]:
    """The records and enumerations that may be stored, by their full names."""
    modules = [import_module(f"..{name}", __package__) for name in _MODULES]
    kinds = [
        kind
        for module in modules
        for kind in vars(module).values()
        if isinstance(kind, type) and kind.__module__ == module.__name__
    ]
    return {_name(kind): kind for kind in kinds if attrs.has(kind) or issubclass(kind, Enum | tuple | str)}


def _name(kind: type) -> str:
    return f"{kind.__module__.rpartition('.')[2]}.{kind.__name__}"


def _tagged(value: Any) -> Any:
    """A scalar that MessagePack has, or else a list that starts with a tag."""
    kind = type(value)
    if value is None or kind in (bool, float, bytes):
        return value
    if kind is int:
        return value if -(2**63) <= value < 2**63 else ["int", hex(value)]
    if kind is str:
        return value if value.isascii() else ["str", value.encode(errors="surrogatepass")]
    if kind in _COLLECTIONS.values():
        return [kind.__name__, *map(_tagged, value)]
    if kind in _MAPPINGS.values():
        return [kind.__name__, *([_tagged(key), _tagged(item)] for key, item in value.items())]
    if kind is np.ndarray and value.ndim == 1:
        if value.dtype == object:
            return ["objects", *map(_tagged, value)]
        return ["array", value.dtype.str, value.tobytes()]
    if isinstance(value, np.generic):
        return _tagged(value.item())
    if kind is range:
        return ["range", *map(_tagged, (value.start, value.stop, value.step))]
    if kind is Fraction:
        return ["fraction", _tagged(value.numerator), _tagged(value.denominator)]
    if _model().get(_name(kind)) is not kind:
        raise NotPlain(f"a {kind.__name__} cannot be stored")
    return [_name(kind), *map(_tagged, _parts(value))]


def _parts(value: Any) -> Any:
    if isinstance(value, Enum):
        return [value.value]
    if isinstance(value, str):
        return [str(value)]
    return value if isinstance(value, tuple) else attrs.astuple(value, recurse=False)


def _untagged(value: Any) -> Any:
    if type(value) is not list:
        return value
    tag, *parts = value
    if tag in _MAPPINGS:
        return _MAPPINGS[tag]({_untagged(key): _untagged(item) for key, item in parts})
    parts = list(map(_untagged, parts))
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](parts)
    match tag:
        case "int":
            return int(parts[0], 16)
        case "str":
            return bytes.decode(parts[0], errors="surrogatepass")
        case "array":
            return np.frombuffer(parts[1], parts[0]).copy()
        case "objects":
            return np.fromiter(parts, object, len(parts))
        case "range":
            return range(*parts)
        case "fraction":
            return Fraction(*parts)
    kind = _model()[tag]
    if attrs.has(kind):
        return kind(**{field.alias: part for field, part in zip(attrs.fields(kind), parts, strict=True)})
    return kind(*parts)

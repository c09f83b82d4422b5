"""Finds the readers or the exporters: installed plugins first, then the built-in ones."""

from collections.abc import Iterable
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from attrs import frozen

from .errors import UsageError, unknown

T = TypeVar("T")


@frozen
class Registry(Generic[T]):
    by_name: dict[str, T]
    plugins: set[str]
    warnings: list[str]
    """One for each plugin that could not be loaded."""

    @classmethod
    def load(cls, group: str, built_in: Iterable[str], protocol: Any) -> "Registry[T]":
        ours = {part.name: part for part in (resolve_name(target)() for target in built_in)}
        theirs, warnings = {}, []
        for entry in sorted(entry_points(group=group), key=lambda entry: entry.name):
            try:
                part = entry.load()()
                if not isinstance(part, protocol):
                    raise TypeError(f"it lacks a member of {protocol.__name__}")
                if part.name in ours or part.name in theirs:
                    raise ValueError(f"the name {part.name!r} is taken")
                theirs[part.name] = part
            except (Exception, SystemExit) as error:
                warnings.append(f"plugin {entry.value} was left out: {type(error).__name__}: {error}")
        return cls(theirs | ours, set(theirs), warnings)

    def named(self, name: str) -> T:
        if name not in self.by_name:
            raise UsageError(unknown("format", name, self.by_name))
        return self.by_name[name]

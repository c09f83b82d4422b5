"""Gives each file that is not read its reason, and raises the alarm for one that should have been."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from attrs import Factory, define

from tracemerge.sources import Input, Reader

from .lookalikes import Content, describe, is_earlier_output
from .missing_traces import Siblings


@define
class Ignored:
    siblings: Siblings
    targets: Iterable[Path]
    """What is about to be written. It may lie among the inputs already, empty."""
    reasons: dict[str, str] = Factory(dict)
    faults: list[str] = Factory(list)
    warnings: list[str] = Factory(list)

    def add_file(self, file: Input, reader: Reader | None, format: str | None) -> None:
        """`reader` detected the file and then had no use for it. `format` is the user's."""
        if reader:
            reason = f"is {reader.name} data that other files repeat, or that is of no use without them"
        elif is_earlier_output(file) and not file.head.startswith(b"<"):
            reason = "is a trace that tracemerge wrote; name it to merge it again"
        else:
            reason, content = describe(file)
            is_expected = content is Content.BROKEN and self.siblings.resemble(file.shown)
            if is_expected and not self._is_target(file.path):
                self.faults.append(f"{file.shown}: {reason}, so a trace is missing from the timeline")
            elif format:
                reason = f"does not look like the format {format!r} that was set; name the file to insist"
        self.reasons[file.shown] = reason
        file.forget_head()

    def add_links(self, targets: Mapping[str, str]) -> None:
        for shown, target in targets.items():
            reason = self.reasons[shown] = f"is a link to {target}, which is not there"
            if self.siblings.resemble_link(shown):
                self.faults.append(f"{shown}: {reason}, so a trace is missing from the timeline")
            else:
                self.warnings.append(f"{shown}: {reason}")

    def _is_target(self, path: Path) -> bool:
        return any(target.exists() and target.samefile(path) for target in self.targets)

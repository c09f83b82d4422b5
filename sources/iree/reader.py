"""Recognises IREE's export. The rest is imported only to read one."""

import re
from collections.abc import Iterable, Sequence

from tracemerge.timeline import Recorder

from ..common.input import Input

_FIRST_ROW = re.compile(
    rb"(?:\s*+(?:#|//|```).*+)*+\s*+"
    rb'\{(?=.*"record_type")(?=.*"schema_version").*(?:"ireeperf-jsonl"|"source_record_index")'
)


class IreeReader:
    """IREE's profiles (`iree-profile export --format=ireeperf-jsonl`): dispatches, on a GPU or the CPU."""

    name = "iree"

    def detect(self, file: Input) -> bool:
        return bool(_FIRST_ROW.match(file.text_head[:4096]))

    def group(self, detected: Sequence[Input], unclaimed: Sequence[Input]) -> Iterable[Sequence[Input]]:
        """The binary profile beside an export holds nothing more, so it is no missing input."""
        binaries = {file.path: file for file in unclaimed}
        for file in detected:
            name = file.name.removesuffix(".jsonl").removesuffix(".ireeperf") + ".ireeprof"
            yield [file, *filter(None, [binaries.pop(file.path.with_name(name), None)])]

    def read(self, file: Input, out: Recorder) -> None:
        from ..common import json_lines
        from .profile import Profile

        profile = Profile(file, out)
        for rows in json_lines.rows_of(file, out):
            profile.read(rows)
        profile.finish()

"""The tool itself: its checks, and the life of the watching process."""

import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tracemerge.timeline.errors import TracemergeError

from ..tool import Run, Setup
from .driver import Kernel, find_npu, why_no_trace
from .tracepoints import find_events

READY = b"ready\n"


class Npu:
    """An AMD XDNA NPU's jobs, and its firmware trace where it has one. Needs sudo."""

    name = "npu"

    def __init__(self, kernel: Kernel | None = None) -> None:
        self._kernel = kernel or Kernel()

    def prepare(self, run: Run) -> Setup:
        try:
            npu = find_npu(self._kernel)
            if not self._kernel.is_root():
                raise TracemergeError(
                    "only root can read the NPU; use sudo, and your program still runs as you"
                )
            lack = why_no_trace(self._kernel, npu)
            find_events(self._kernel)
        except OSError as error:
            raise TracemergeError(f"cannot reach the NPU: {error}") from None
        output = run.folder / "npu.jsonl"
        return Setup(
            around=partial(self._watching, npu.node, output, lack), complaint=lambda _: _complaint(output)
        )

    @contextmanager
    def _watching(self, node: Path, output: Path, lack: str | None) -> Iterator[None]:
        """`lack` says why there is no firmware trace."""
        # -P keeps root from importing out of the working directory. In its own session, Ctrl-C passes it by.
        command = [sys.executable, "-P", "-m", f"{__package__}.watcher"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0, start_new_session=True) as watcher:
            assert watcher.stdin and watcher.stdout
            watcher.stdin.write(pickle.dumps((self._kernel, node, output, lack is None)))
            if (said := watcher.stdout.readline()) != READY:
                raise TracemergeError(f"cannot record the NPU: {_failure(watcher, said)}")
            if lack:
                print(f"note: recording only the driver's jobs: {lack}", file=sys.stderr)
            try:
                yield
            finally:
                # The program's status and the rest of the recording still stand.
                if failure := _failure(watcher, b""):
                    print(f"warning: the NPU's recording ended badly: {failure}", file=sys.stderr)


def _complaint(output: Path) -> str | None:
    with output.open("rb") as file:
        if any(b'"seq"' in line or b'"event_id"' in line for line in file):
            return None
    return "the NPU ran no job: the program probably fell back to the CPU, or ended before it sent any"


def _failure(watcher: subprocess.Popen[bytes], said: bytes) -> str:
    """Ends the watcher. Returns what went wrong, if anything did."""
    said += watcher.communicate()[0]
    if watcher.returncode:
        return f"its process ended with status {watcher.returncode}, and may have left the recorder on"
    return said.decode(errors="replace").strip()

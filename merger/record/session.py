"""Carries out a plan.

The manifest comes first and every file is written as it goes, so even a killed recording merges.
"""

import os
import shutil
import signal
import stat
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import tomli_w
from attrs import asdict

from tracemerge.sources.program import ENDED, PROGRAM, STARTED
from tracemerge.timeline.errors import TracemergeError

from ..clock_sampler import sampling_clocks
from ..inputs.manifest import Manifest, Source
from ..inputs.walking import MANIFEST_NAME
from .child import Child
from .plan import Plan
from .relay import Relay, StampedLog, open_relays
from .tool import Poller, give_plain_names, reserved

Warn = Callable[[str], None]
_LINES_IN_A_BLOCK = 8
_PRIVATE = 0o700
_PATIENCE_SECONDS = 3


class FolderTaken(Exception):
    """Another recording has claimed the folder since the plan was made. Nothing was started."""


def record(plan: Plan, environment: dict[str, str], warn: Warn) -> int:
    """Returns the program's exit status."""
    account = plan.account
    options = {"env": environment | dict(plan.variables), **(account.process_options if account else {})}
    pid = None
    with ExitStack() as stack:
        # Left last, so that a second Ctrl-C does not keep a tool from putting things back.
        signals = stack.enter_context(ExitStack())
        with _plain_errors(plan.folder):
            stack.enter_context(_new_folder(plan, lambda: pid is not None))
            life = stack.enter_context(closing(StampedLog(plan.folder / reserved(f"{PROGRAM}.log"), PROGRAM)))
            stack.enter_context(_only_warning(sampling_clocks(plan.folder / reserved("clocks.csv")), warn))
            for setup in plan.setups:
                stack.enter_context(_only_warning(setup.around(), warn))
                for poller in setup.pollers:
                    stack.enter_context(_polling(poller, plan.folder, warn, **options))
            child = signals.enter_context(Child())
            relays = stack.enter_context(_relaying(plan.folder, child, warn))
            if account:
                account.take_over(plan.folder)
                for relay in relays:  # or the program could not open /dev/stdout
                    os.fchown(relay.inlet, account.uid, account.gid)
        streams = {stream: relay.inlet for relay in relays for stream in relay.streams}
        start = time.time_ns()
        pid = child.start(plan.command, **streams, **options)
        life.add(f"{STARTED} {pid}\n".encode(), start)
        status = child.wait()
        for relay in relays:  # or its last words could come after its end
            relay.note_unread()
        life.add(f"{ENDED} {status}\n".encode(), time.time_ns())
    for setup in plan.setups:
        with suppress(OSError, TracemergeError):  # the merge reports a file that cannot be read
            if complaint := setup.complaint(status):
                warn(complaint)
    return status


@contextmanager
def _new_folder(plan: Plan, has_started: Callable[[], bool]) -> Iterator[None]:
    """Writing the manifest claims the folder, against another recording that starts at the same moment."""
    folder, account = plan.folder, plan.account
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    for path in reversed(missing):
        is_the_runs = path == folder or (plan.is_subfolder and path == folder.parent)
        path.mkdir(_PRIVATE if is_the_runs else 0o777, exist_ok=True)
        if account:
            os.chown(path, account.uid, account.gid)
    # It will hold the command and all that the program prints. One that everyone may write to is meant so.
    if not (mode := stat.S_IMODE(folder.stat().st_mode)) & stat.S_IWOTH:
        with suppress(OSError):  # it is another user's, or the file system has no modes
            folder.chmod(mode & ~(stat.S_IRWXG | stat.S_IRWXO))
    try:
        with (folder / MANIFEST_NAME).open("x", encoding="utf-8", errors="replace") as manifest:
            manifest.write(manifest_text(plan.manifest))
    except FileExistsError:
        raise FolderTaken from None
    try:
        yield
    finally:
        with suppress(OSError):
            give_plain_names(folder)
        if account:
            account.take_over(folder)
        if not has_started():
            _undo(folder, missing)


def _undo(folder: Path, made: Sequence[Path]) -> None:
    """The folder was empty, and the user will want to try again with the same name."""
    with suppress(OSError):
        for path in folder.iterdir():
            path.unlink()
        for path in made:
            path.rmdir()


@contextmanager
def _relaying(folder: Path, child: Child, warn: Warn) -> Iterator[Sequence[Relay]]:
    relays = open_relays(folder)

    def resize(number: int, _frame: object) -> None:
        for relay in relays:
            relay.copy_window_size()
        child.send(number)  # it may have asked for the size before we had copied it

    def resume(_number: int, _frame: object) -> None:
        for relay in relays:
            relay.copy_modes(anew=True)

    handlers = {signal.SIGWINCH: resize, signal.SIGCONT: resume}
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield relays
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for relay in relays:
            relay.finish()
    for relay in relays:
        log = relay.log
        if log.failure:
            warn(f"the log of {' and '.join(relay.streams)} ends early: {log.failure.strerror}")
        is_buffered = "stdout" in relay.streams and not relay.is_terminal
        if is_buffered and log.lines > _LINES_IN_A_BLOCK * log.arrivals:
            warn(
                "the output came in blocks, so its lines may be stamped late; if the program buffers it, "
                "use `python -u` or `stdbuf -oL`"
            )


@contextmanager
def _only_warning(part: AbstractContextManager[object], warn: Warn) -> Iterator[None]:
    """A part that fails to start is an error. One that fails later must not hide the program's status."""
    with ExitStack() as stack:
        stack.enter_context(part)
        yield
        try:
            stack.close()
        except TracemergeError as error:
            warn(str(error))


@contextmanager
def _plain_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TracemergeError(f"{error.filename or folder}: {error.strerror}") from None


@contextmanager
def _polling(poller: Poller, folder: Path, warn: Callable[[str], None], **options: Any) -> Iterator[None]:
    """Runs a tool's poller beside the program. The `options` are `Popen`'s.

    Its output goes through a pipe, so that it ends if we are killed. In its own session, Ctrl-C passes it by.
    """
    with (
        (folder / poller.output).open("xb", buffering=0) as output,
        tempfile.TemporaryFile() as complaints,
        subprocess.Popen(
            poller.command,
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=complaints,
            start_new_session=True,
            **options,
        ) as process,
        ThreadPoolExecutor(1) as thread,
    ):
        assert process.stdout
        copying = thread.submit(shutil.copyfileobj, process.stdout, output)
        try:
            yield
        finally:
            status = process.poll()
            _stop(process)
        complaints.seek(0)
        name, said = Path(poller.command[0]).name, complaints.read(300).decode(errors="replace").strip()
        if status is not None:
            warn(f"{name} ended before the program, with status {status}: {said or f'see {poller.output}'}")
        if failure := copying.exception():
            warn(f"{poller.output} ends early: {failure}")
        elif status is None and not output.tell():
            warn(f"{name} left no readings: {said or 'the program probably ended before the first one'}")


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """Ctrl-C lets it write what it holds. A script's children are in its group, and hold the pipe too."""
    _signal_group(process, signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_PATIENCE_SECONDS)
    _signal_group(process, signal.SIGKILL)


def _signal_group(process: "subprocess.Popen[bytes]", number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def manifest_text(manifest: Manifest) -> str:
    """As TOML with a `[[header]]` for each part, so that people can append more."""
    sources = [each if isinstance(each, Source) else Source(each) for each in manifest.sources]
    tables = [("source", {"path": source.path, **source.settings()}) for source in sources]
    tables += [("sync", _given(sync)) for sync in manifest.syncs]
    tables += [("match", _given(match)) for match in manifest.matches]
    # Given a whole list, the library would write its short tables inline.
    texts = [f"[[{key}]]\n" + _toml({key: table}).removeprefix(f"[{key}]\n") for key, table in tables]
    texts += [_toml({"clocks": {name: _given(clock)}}) for name, clock in manifest.clocks.items()]
    texts += [_toml({"communication": dict(manifest.communication)})] if manifest.communication else []
    return "\n".join(texts)


def _given(part: Any) -> dict[str, Any]:
    return asdict(part, filter=lambda field, value: value != field.default)


def _toml(document: dict[str, Any]) -> str:
    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)  # NumPy's numbers, and paths

    return tomli_w.dumps(msgspec.to_builtins(document, enc_hook=plain))

"""What a tool of `tracemerge record --with` is, and what it may know of the run: its folder, and its rank."""

import os
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Protocol, runtime_checkable

from attrs import Factory, frozen

from tracemerge.timeline.errors import TracemergeError

from ..inputs.manifest import Manifest

_RESERVED = ".tracemerge"
# A rank and the rank on its host. The innermost launcher comes first: torchrun may run under srun.
RANK_VARIABLES = {
    "RANK": "LOCAL_RANK",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_RANK": "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_RANKID": "PALS_LOCAL_RANKID",
    "PMI_RANK": "MPI_LOCALRANKID",
    "PMIX_RANK": "SLURM_LOCALID",
    "SLURM_PROCID": "SLURM_LOCALID",
}


@frozen
class Run:
    """The recording that is about to be made."""

    folder: Path
    """Absolute, and this recording's alone. Every file in it that a reader detects is merged."""
    environment: Mapping[str, str]
    """The program's, before any tool has added to it."""

    def find(self, *names: str) -> str:
        """The path of the first of these programs that is installed. It is an error if none is."""
        for name in names:
            if path := shutil.which(name, path=self.environment.get("PATH")):
                return path
        raise TracemergeError(f"{' or '.join(names)} is not installed, or not on PATH")

    def paths(self, variable: str, default: str = "") -> list[Path]:
        """The entries of a variable like `LD_LIBRARY_PATH`."""
        return [Path(part) for part in (self.environment.get(variable) or default).split(os.pathsep) if part]

    def has_written(self, pattern: str) -> bool:
        """Whether the folder has a file that matches this glob and is not empty."""
        return any(path.is_file() and path.stat().st_size for path in self.folder.glob(pattern))


@frozen
class Poller:
    """A command that runs beside the program, and gets SIGINT when that has ended."""

    command: Sequence[str]
    output: str
    """The name of the file in the run's folder that takes its standard output."""


@frozen(kw_only=True)
class Setup:
    """What a tool needs. Making one changes nothing, since `--dry-run` only prints it."""

    variables: Mapping[str, str] = Factory(dict)
    """Set in the program's environment."""
    wrapper: Sequence[str] = ()
    """Put in front of the program's command."""
    pollers: Sequence[Poller] = ()
    around: Callable[[], AbstractContextManager[object]] = nullcontext
    """Entered when the folder exists and before the program starts, and left when that has ended, however it
    did. It runs in tracemerge's own process, which under `sudo` is root's while the program is not."""
    complaint: Callable[[int], str | None] = lambda status: None
    """Gets the program's exit status once all files are complete. Returns a warning if the tool left nothing
    of use, with the likely cause."""
    manifest: Manifest = Factory(Manifest)
    """Added to the run's manifest before the program starts. Paths count from the run's folder."""
    conflicts: Collection[str] = ()
    """The names of tools that cannot run together with this one."""


@runtime_checkable
class Tool(Protocol):
    name: str

    def prepare(self, run: Run) -> Setup:
        """Check that it can run here, or raise `TracemergeError`. The run's folder does not exist yet."""
        ...


def reserved(name: str) -> str:
    """The name of one of our files while the program runs, like `stdout.tracemerge.log`.

    The program writes to the same folder, and may use the plain name. A file's content decides its format, so
    the folder merges under either name.
    """
    return f"{Path(name).stem}{_RESERVED}{Path(name).suffix}"


def free_path(folder: Path, name: str) -> Path:
    """The plain name, unless the program has taken it."""
    return folder / (reserved(name) if os.path.lexists(folder / name) else name)


def give_plain_names(folder: Path) -> None:
    for path in sorted(folder.glob(f"*{_RESERVED}.*")):
        path.rename(free_path(folder, path.stem.removesuffix(_RESERVED) + path.suffix))


@frozen
class Rank:
    number: int
    is_first_on_host: bool
    restarts: int

    @property
    def name(self) -> str:
        return f"rank{self.number}-restart{self.restarts}" if self.restarts else f"rank{self.number}"


def rank_in(environment: Mapping[str, str]) -> Rank | None:
    """What torchrun, mpirun or srun has told a process about its place in the job."""

    def number(name: str) -> int | None:
        value = environment.get(name, "")
        return int(value) if value.isdecimal() and len(value) < 10 else None

    # Slurm gives the rank 0 to a batch script and an interactive shell too. Those have no step, one of the
    # ten-digit steps that stand for them, or a terminal of `srun --pty` to themselves.
    is_lone_terminal = "SLURM_PTY_PORT" in environment and number("SLURM_STEP_NUM_TASKS") in (None, 1)
    is_srun_task = number("SLURM_STEP_ID") is not None and not is_lone_terminal
    for name, local_name in RANK_VARIABLES.items():
        if (rank := number(name)) is not None and (name != "SLURM_PROCID" or is_srun_task):
            is_first = not (number(local_name) or number("SLURM_LOCALID"))
            return Rank(rank, is_first, number("TORCHELASTIC_RESTART_COUNT") or 0)
    return None

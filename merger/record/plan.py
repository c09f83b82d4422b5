"""Decides all about a recording, and refuses a wrong one, before anything is written or started."""

import os
import pwd
import shlex
import socket
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import chain, count, permutations
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from tracemerge.sources.common.dates import named_zone
from tracemerge.timeline.errors import TracemergeError, UsageError, unknown

from ..inputs.manifest import Manifest, Source
from .child import check_runnable
from .sync import SyncTool, machine_id
from .tool import Rank, Run, Setup, rank_in
from .tools import tools

FOLDER_VARIABLE = "TRACEMERGE_RUN"


@frozen
class Account:
    """Under `sudo`, the user who asked. Only a tool needs root: the program and the files are that user's."""

    uid: int
    gid: int
    groups: list[int]
    name: str
    home: str

    @classmethod
    def behind_sudo(cls, environment: Mapping[str, str]) -> "Account | None":
        uid = environment.get("SUDO_UID", "0")
        if os.geteuid() != 0 or uid == "0":
            return None
        try:
            user = pwd.getpwuid(int(uid))
            gid = int(environment.get("SUDO_GID", user.pw_gid))
        except (KeyError, ValueError, OverflowError):
            raise TracemergeError(f"SUDO_UID={uid} and SUDO_GID name no user to run the program as") from None
        return cls(user.pw_uid, gid, os.getgrouplist(user.pw_name, gid), user.pw_name, user.pw_dir)

    @property
    def variables(self) -> dict[str, str]:
        return {"HOME": self.home, "USER": self.name, "LOGNAME": self.name}

    @property
    def process_options(self) -> dict[str, Any]:
        """For `Popen`."""
        return {"user": self.uid, "group": self.gid, "extra_groups": self.groups}

    def take_over(self, folder: Path) -> None:
        """Give the user a folder and what root wrote at its top. A link may lead anywhere, so none counts."""
        os.chown(folder, self.uid, self.gid, follow_symlinks=False)
        for path in folder.iterdir():
            if path.is_file() and not path.is_symlink() and path.lstat().st_nlink == 1:
                os.chown(path, self.uid, self.gid, follow_symlinks=False)

    def become(self) -> None:
        """Give up root for good, before we read what the program wrote or start a browser."""
        os.setgroups(self.groups)
        os.setgid(self.gid)
        os.setuid(self.uid)
        os.environ.update(self.variables)
        if not all(os.access(module, os.R_OK) for module in (os.__file__, __file__)):
            raise TracemergeError(
                f"{self.name} may not read this Python or this tracemerge, so only root can merge"
            )


@frozen
class Plan:
    folder: Path
    """This process's own."""
    is_subfolder: bool
    """It lies in the folder that the user named, which other ranks or hosts record into as well."""
    rank: Rank | None
    account: Account | None
    command: Sequence[str]
    """With the tools' wrappers."""
    variables: Mapping[str, str]
    """What is added to the environment."""
    setups: Sequence[Setup]
    manifest: Manifest


def make_plan(
    output: Path, names: Sequence[str], command: Sequence[str], environment: Mapping[str, str]
) -> Plan:
    host, rank, account = socket.gethostname(), rank_in(environment), Account.behind_sudo(environment)
    is_synced = SyncTool.name in names
    is_subfolder, folder = bool(rank) or is_synced, output.absolute()
    if is_subfolder:
        folder = _new_subfolder(folder, f"{host}-{rank.name}" if rank else host)
    variables = {**(account.variables if account else {}), FOLDER_VARIABLE: str(folder)}
    setups = _prepare(names, Run(folder, {**environment, **variables}))
    if not is_subfolder:
        _refuse_to_overwrite(output)
    check_runnable(command[0], environment)
    for setup in setups.values():
        variables |= setup.variables
    wrappers = [word for setup in setups.values() for word in setup.wrapper]
    where: dict[str, Any] = {"machine": machine_id(environment)} if is_synced else {}
    where |= {"rank": rank.number} if rank else {}
    everything = Source(".", host=host, timezone=_timezone(), command=shlex.join(command), **where)
    manifest = _joined(everything, [setup.manifest for setup in setups.values()])
    command = [*wrappers, *command]
    return Plan(folder, is_subfolder, rank, account, command, variables, list(setups.values()), manifest)


def _prepare(names: Sequence[str], run: Run) -> dict[str, Setup]:
    """In the registry's order, so that wrappers nest alike however the user lists them."""
    known = tools().by_name
    for name in names:
        if name not in known:
            raise UsageError("; ".join([unknown("tool", name, known), *tools().warnings]))
    setups = {}
    for name in filter(names.__contains__, known):
        try:
            setups[name] = known[name].prepare(run)
        except TracemergeError as error:
            raise TracemergeError(f"--with {name}: {error}") from None
    for (name, setup), (other_name, other) in permutations(setups.items(), 2):
        differ = any(other.variables.get(key, value) != value for key, value in setup.variables.items())
        if differ or other_name in setup.conflicts:
            raise UsageError(f"{name} and {other_name} cannot run together; make a recording with each")
    return setups


def _new_subfolder(output: Path, name: str) -> Path:
    """A launcher may start a rank again without counting that as a restart. To refuse would end the job."""
    names = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(output / each for each in names if not os.path.lexists(output / each))


def _refuse_to_overwrite(output: Path) -> None:
    try:
        names = [path.name for path in output.iterdir()]
    except FileNotFoundError:
        return
    except OSError as error:
        raise TracemergeError(f"{output}: {error.strerror}; name another folder with -o") from None
    if names:
        raise TracemergeError(
            f"{output} already holds {min(names)}, and nothing is overwritten; name another folder with -o"
        )


def _joined(everything: Source, manifests: Sequence[Manifest]) -> Manifest:
    """The tools' manifests as one, with all that they name on this host."""
    host = everything.host
    sources = [each if isinstance(each, Source) else Source(each) for m in manifests for each in m.sources]
    here = {key: value for key, value in everything.settings().items() if key in ("host", "machine")}
    sources = [
        everything,
        *(each if each.host else Source(each.path, **here | each.settings()) for each in sources),
    ]
    clocks = {name: clock for manifest in manifests for name, clock in manifest.clocks.items()}
    syncs = [evolve(sync, host=sync.host or host) for manifest in manifests for sync in manifest.syncs]
    matches = [match for manifest in manifests for match in manifest.matches]
    globs = {glob: word for manifest in manifests for glob, word in manifest.communication.items()}
    return Manifest(sources=sources, clocks=clocks, syncs=syncs, matches=matches, communication=globs)  # type: ignore[arg-type]


def _timezone() -> str:
    """The zone's name, which holds across a change to summer time. Failing that, its offset."""
    now = datetime.now().astimezone()
    name = os.environ.get("TZ", os.path.realpath("/etc/localtime")).lstrip(":").rpartition("zoneinfo/")[2]
    zone = named_zone(name)
    return name if zone and now.astimezone(zone).utcoffset() == now.utcoffset() else now.isoformat()[-6:]

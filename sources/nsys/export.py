"""Reads one export, table by table, and counts the rows of the tables that it leaves."""

import re

from tracemerge.timeline import Group, Recorder, Track

from ..common import sqlite
from ..common.input import Input
from ..common.sqlite import Database, integer, text
from ..gpu import GpuActivity
from . import activity, nvtx
from .owners import Owners
from .session import Session

_DIAGNOSTICS = "DIAGNOSTIC_EVENT"
_DIAGNOSTIC_COLUMNS = (*map(integer, ("timestamp", "timestampType", "severity", "globalPid")), text("text"))
_ON_THE_TIMELINE, _ERROR = 1, 3  # values of `timestampType` and `severity`
_COUNT = r"\s*([0-9]{1,18})"
_LOSS = re.compile(
    rf"CUPTI dropped{_COUNT} records|incomplete CUPTI events dropped:{_COUNT}"
    rf"|Some events \({_COUNT}\) were lost|lost{_COUNT} CPU profiling records",
    re.IGNORECASE,
)
# nsys says this of healthy runs too, so it is no loss.
_DOUBT = re.compile(r"Not all (.{1,40}) events might have been collected")
_READ = {nvtx.TABLE, _DIAGNOSTICS, *activity.SHOWN_TABLES}
# These describe the machine, the session or the rows of other tables.
_DESCRIBING = (
    *("ENUM_", "TARGET_INFO_", "META_DATA_", "EXPORT_META_DATA", "ANALYSIS_", "NVTX_PAYLOAD_", "sqlite_"),
    *("StringIds", "ThreadNames", "ProcessStreams", "PROCESSES", "MPI_RANKS"),
)


def read(file: Input, out: Recorder) -> None:
    with sqlite.opened(file, out, "an Nsight Systems export") as database:
        if "StringIds" not in database.tables and not database.is_damaged:
            raise file.error("cannot be read as an Nsight Systems export: it has no table StringIds")
        session = Session(database, file)
        owners = Owners(database, [table.name for table in activity.ON_STREAMS])
        out.identify(host=session.host, rank=owners.rank())
        gpu = GpuActivity(out, session.clock)
        # NVTX goes first, since it names threads.
        nvtx.Nvtx(database, out, session, owners, gpu).read()
        activity.Activity(database, out, session.clock, owners, gpu).read()
        _report_diagnostics(database, session, owners, out)
        session.place(out)
        for table, kind in sorted(database.tables.items()):
            if kind == "table" and table not in _READ and not table.startswith(_DESCRIBING):
                out.tally(f"rows of {table}, which are not shown", database.count(table))


def _report_diagnostics(database: Database, session: Session, owners: Owners, out: Recorder) -> None:
    """Passes on what the profiler says that it lost, or failed to do."""
    if session.is_partial:
        out.note("it was exported with --times or --tables, so it holds only a part of the report")
    if _DIAGNOSTICS not in database.tables and not database.is_damaged:
        out.note("this export does not say whether the profiler lost events")
        return
    doubted: dict[str, None] = {}
    diagnostics = database.select(_DIAGNOSTICS, _DIAGNOSTIC_COLUMNS, "text is not null")
    for time, time_type, severity, process, message in diagnostics:
        if found := _LOSS.search(message):
            if count := int(found[found.lastindex or 0]):
                # Unlike the events, these times are never shifted. Without one, the mark goes at the end.
                since = time if time_type == _ON_THE_TIMELINE else session.duration
                track = Track(owners.process(process) if (process or 0) > 0 else Group(), "Profiler")
                args = {"message": found[0]}
                out.loss(
                    session.clock, track, "events lost", session.start + (since or 0), None, count, args=args
                )
        elif found := _DOUBT.search(message):
            doubted[found[1]] = None
        elif severity == _ERROR:
            out.warn(f"nsys reported: {' '.join(message.split())[:300]}")
    if doubted:
        out.note(
            f"nsys is not sure that it collected all events of {', '.join(doubted)}, as in many sound runs"
        )

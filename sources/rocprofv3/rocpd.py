"""The rocpd database, read through its views into the same rows as the CSV files hold."""

import re
from collections import Counter
from collections.abc import Mapping

from tracemerge.timeline import Process, Recorder, Thread
from tracemerge.timeline.wording import UNKNOWN

from ..common import sqlite
from ..common.input import Input
from ..common.programs import program_of
from ..common.sqlite import Column, Database, integer, text
from .activity import TIMES, Activity, Table, count_unshown
from .run import Agents, run_of


def _numbers(*names: str) -> dict[str, Column]:
    """Columns that the views and the CSV files name alike."""
    return {name: integer(name) for name in names}


_PROCESSES = (text("guid"), integer("pid"), text("hostname"), text("command"))
_COMMON = {
    "Start_Timestamp": integer("start"),
    "End_Timestamp": integer("end"),
    "Thread_Id": integer("tid"),
    "Correlation_Id": integer("stack_id"),
}
_ON_DEVICE = {**_COMMON, "Kind": text("category"), **_numbers("Queue_Id", "Stream_Id")}
_AGENT = Column("text", "agent_log_index", "'Agent ' || {}")
_KERNELS = {
    **_ON_DEVICE,
    "Agent_Id": _AGENT,
    "Kernel_Name": text("name"),
    **_numbers("Dispatch_Id", "Kernel_Id"),
    "Region": Column("text", "region", "nullif({}, '')"),
    "LDS_Block_Size": integer("lds_size"),
    **_numbers("Scratch_Size", "VGPR_Count", "Accum_VGPR_Count", "SGPR_Count"),
    **{f"{n}_Size_{a}": integer(f"{n}_{a}") for n in ("Workgroup", "Grid") for a in "XYZ"},
}
_COPIES = {
    **_ON_DEVICE,
    "Direction": text("name"),
    "Source_Agent_Id": Column("text", "src_agent_log_index", "'Agent ' || {}"),
    "Destination_Agent_Id": Column("text", "dst_agent_log_index", "'Agent ' || {}"),
    "Size": integer("size"),
}
_ALLOCATIONS = {
    **_ON_DEVICE,
    "Agent_Id": _AGENT,
    "Operation": text("type"),
    "Level": text("level"),
    "Allocation_Size": integer("size"),
    "Address": Column("text", "address", "printf('0x%x', {})"),
}
# A marker is filed under the roctx function that made it. Its text is in `extdata`.
_MESSAGE = "coalesce(case when json_valid(extdata) then json_extract(extdata, '$.message') end, {})"
_CALLS = {
    **_COMMON,
    "Domain": text("category"),
    "Function": Column("text", "name", _MESSAGE),
    "Process_Id": integer("pid"),
    "Arguments": text("arguments"),
}
_MARKS = _CALLS | dict.fromkeys(TIMES, integer("timestamp"))
_GRAPHS = {
    **_ON_DEVICE,
    "Kind": Column("text", "start", "'GRAPH_LAUNCHES'"),
    "Agent_Id": _AGENT,
    "Operation": text("name"),
    **_numbers("Graph_Exec_Id", "Kernel_Dispatch_Count"),
}
_EXTDATA = "case when json_valid({{0}}) then json_extract({{0}}, '$.{}') end"
_AGENTS = {
    "Logical_Node_Id": integer("logical_index"),
    "Logical_Node_Type_Id": integer("type_index"),
    "Agent_Type": text("type"),
    "Name": text("name"),
    "Product_Name": text("product_name"),
    "Uuid": Column("text", "extdata", _EXTDATA.format("uuid")),
    **{
        name: Column("integer", "extdata", _EXTDATA.format(name.lower()))
        for name in ("Max_Engine_Clk_Fcompute", "Domain", "Location_Id")
    },
}
# What schema 4 calls the columns of schema 3.
_RENAMED = {
    **{f"{side}agent_log_index": f"{side}agent_logical_index" for side in ("", "src_", "dst_")},
    "lds_size": "lds_block_size",
    "vgpr_count": "arch_vgpr_count",
}
_GUID_SUFFIX = re.compile(r"_[0-9a-f]{8}(_[0-9a-f]{4}){3}_[0-9a-f]{12}$")


# Each view, the table that has a row for each of its rows, and what those are.
_VIEWS = (
    ("kernels", "rocpd_kernel_dispatch", Table.KERNELS, _KERNELS),
    ("memory_copies", "rocpd_memory_copy", Table.COPIES, _COPIES),
    ("memory_allocations", "rocpd_memory_allocate", Table.OPERATIONS, _ALLOCATIONS),
    ("graph_launches", "rocpd_graph_launch", Table.OPERATIONS, _GRAPHS),
    ("regions", "rocpd_region", Table.CALLS, _CALLS),
    ("samples", "rocpd_sample", Table.CALLS, _MARKS),
)
# These only describe the rows of other tables.
_LOOKUP = re.compile(r"sqlite_.*|processes|threads|rocpd_(info_.*|metadata|string|track|event|arg|timestamp)")
_NOT_SHOWN = {"rocpd_pmc_event": "hardware counter totals", "rocpd_gpu_pc_sample": "PC samples"}
_WITH_ARGUMENTS = """(select * from regions left join (
    select guid, event_id, group_concat(name || '=' || value, ', ') as arguments
    from (select * from rocpd_arg order by guid, event_id, position) group by guid, event_id
) using (guid, event_id))"""


def read(file: Input, out: Recorder) -> None:
    with sqlite.opened(file, out, "a rocpd database") as database:
        if database.is_damaged:
            _supply_lost_views(database)
        processes = list(database.select("processes", _PROCESSES))
        if not processes and not database.is_damaged:
            raise file.error("cannot be read as a rocpd database: it lists no process")
        host = processes[0][2] if processes else None
        out.identify(host=host)
        seen: Counter[str] = Counter()
        for guid, pid, hostname, command in processes:
            machine = "" if hostname == host else str(hostname)
            process = Process(pid or 0, program_of(command or ""), machine=machine)
            run = run_of(file.name) if len(processes) == 1 else str(pid)
            seen.update(_read_process(file, database, guid, process, run, out))
        _count_the_rest(database, seen, out)


def _read_process(
    file: Input, database: Database, guid: str, process: Process, run: str, out: Recorder
) -> dict[str, int]:
    """Returns how many rows each view gave."""
    out.declare(process)
    named = "select cast(tid as integer), name || '' from threads where guid = ? and name != '' and tid > 0"
    for tid, name in database.query("threads", named, guid):
        out.declare(Thread(process, tid, name))
    agents = Agents(scope=process.machine)
    for rows in database.rows("rocpd_info_agent", _AGENTS, "guid = ?", guid):
        agents.read(rows)
    activity, counts = Activity(out, agents, run, process.machine), {}
    for view, _, table, wanted in _VIEWS:
        present = database.columns(view)
        columns = {name: _as_named(column, present) for name, column in wanted.items()}
        has_args = view == "regions" and "event_id" in present and "rocpd_arg" in database.tables
        batches = database.rows(view, columns, "guid = ?", guid, source=_WITH_ARGUMENTS if has_args else "")
        counts[view] = activity.read(table, batches, view)
        needed = [*table.columns, *(name for name in columns if name.endswith("Agent_Id"))]
        missing = [columns[name].source for name in needed if columns[name].source not in present]
        if missing and counts[view]:
            out.warn(f"its schema is not one that tracemerge knows: {view} lacks {', '.join(missing)}")
    activity.finish(file)
    return counts


def _as_named(column: Column, present: set[str]) -> Column:
    newer = _RENAMED.get(column.source)
    return column._replace(source=newer) if newer and newer in present else column


def _count_the_rest(database: Database, seen: Mapping[str, int], out: Recorder) -> None:
    """A newer schema may have more tables, and a view drops the rows whose lookups are missing."""
    stored: Counter[str] = Counter()
    for table, kind in database.tables.items():
        name = _GUID_SUFFIX.sub("", table)
        if kind == "table" and not _LOOKUP.fullmatch(name):
            stored[name] += database.count(table)
    for view, stored_in, _, _ in _VIEWS:
        count = max(stored.pop(stored_in, 0), stored.pop(view, 0))
        out.skip(f"row that the view {view} does not give", max(0, count - seen[view]))
    for name, count in stored.items():
        count_unshown(_NOT_SHOWN.get(name, f"rows of {name[:64]}"), count, out)


_STRING = "(select string from rocpd_string where id = {})"
_NAME = f"coalesce({_STRING.format('R.name_id')}, '{UNKNOWN}') as name"
_AGENT_INDEX = "(select logical_index from rocpd_info_agent where id = R.{0}agent_id) as {0}agent_log_index"
_KERNEL = f"""
    coalesce(S.display_name, '{UNKNOWN}') as name, R.dispatch_id, R.kernel_id, R.queue_id, R.stream_id,
    R.grid_size_x as grid_x, R.grid_size_y as grid_y, R.grid_size_z as grid_z,
    R.workgroup_size_x as workgroup_x, R.workgroup_size_y as workgroup_y, R.workgroup_size_z as workgroup_z
"""


def _events(table: str, columns: str, joins: str = "") -> str:
    return f"""
        select R.guid, R.start, R.end, P.pid, T.tid, E.stack_id, E.extdata, R.event_id,
            {_STRING.format("E.category_id")} as category, {columns}
        from {table} R {joins}
        left join rocpd_event E on E.id = R.event_id
        left join rocpd_info_process P on P.id = R.pid
        left join rocpd_info_thread T on T.id = R.tid
    """


# rocprofv3 writes the views last, so any cut takes them. These are for schema 3, with the columns we read.
_STAND_IN_VIEWS = {
    "processes": "select *, (select hostname from rocpd_info_node) as hostname from rocpd_info_process",
    "threads": "select * from rocpd_info_thread",
    "kernels": _events(
        "rocpd_kernel_dispatch",
        f"{_KERNEL}, {_AGENT_INDEX.format('')}",
        "left join rocpd_info_kernel_symbol S on S.id = R.kernel_id",
    ),
    "memory_copies": _events(
        "rocpd_memory_copy",
        f"{_NAME}, R.size, R.stream_id, {_AGENT_INDEX.format('src_')}, {_AGENT_INDEX.format('dst_')}",
    ),
    "regions": _events("rocpd_region", _NAME),
}


def _supply_lost_views(database: Database) -> None:
    """Each process has its own tables and its own ids, so this is only for a file of one process."""
    own = [table for table in database.tables if re.fullmatch(rf"rocpd_[a-z_]+{_GUID_SUFFIX.pattern}", table)]
    plain = {_GUID_SUFFIX.sub("", table): f"select * from {table}" for table in own}
    if own and len(plain) == len(own):
        for name, sql in (plain | _STAND_IN_VIEWS).items():
            if name not in database.tables:
                database.add_view(name, sql)

"""Small synthetic PyTorch traces whose figures can be worked out by hand."""

import json


def write_trace(path, slices, rank=None):
    """Each slice is a category, a name, a stream or thread, and a start and length in microseconds."""
    events = []
    for category, name, row, start, length in slices:
        pid = 50 + (rank or 0) if category == "user_annotation" else 0
        events.append(
            {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": row, "ts": start, "dur": length}
        )
    return write_events(path, events, rank)


def launch(kernel, correlation, at, runs, stream=7, pid=50):
    """A call and its kernel. `runs` is the kernel's start and length."""
    args = {"correlation": correlation}
    call = {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": pid, "tid": pid, "ts": at, "dur": 1}
    work = {"cat": "kernel", "name": kernel, "pid": 0, "tid": stream, "ts": runs[0], "dur": runs[1]}
    return [{"ph": "X", **call, "args": args}, {"ph": "X", **work, "args": args | {"stream": stream}}]


def write_events(path, events, rank=None):
    head = {
        "schemaVersion": 1,
        "deviceProperties": [],
        "baseTimeNanoseconds": 1_790_000_000 * 10**9,
        "host_name": "node",
    }
    if rank is not None:
        head["distributedInfo"] = {"rank": rank}
    path.write_text(json.dumps({**head, "traceEvents": events}))
    return path


def rows(summary, table, *columns):
    return [tuple(row.values()) for row in summary[table].select(columns).to_pylist()]

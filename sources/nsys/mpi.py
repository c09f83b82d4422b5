"""What an export says about MPI's collectives, so that they can be matched between ranks."""

import numpy as np

from tracemerge.timeline import Coded
from tracemerge.timeline.arrays import Mask

from ..common.rows import Rows
from ..common.sqlite import Database, integer
from ..gpu.collectives import Collective
from ..gpu.process_groups import ProcessGroup

_MOST_BYTES = 2**56


def mpi_collectives(
    database: Database, names: Coded[str], rows: Rows, usable: Mask
) -> Coded[Collective | None]:
    """`names` are those of the usable rows."""
    sizes = dict(database.select("MPI_COMMUNICATORS", (integer("commUid"), integer("size"))))
    uid, has_uid = rows.integers("commUid")
    given, got = (rows.integers(name)[0] for name in ("size", "recvSize"))
    columns = rows.integers("commHandle")[0], has_uid.astype(np.int8), uid, np.maximum(given, got)

    def described(name: str, handle: int, has_uid: int, uid: int, size: int) -> Collective:
        operation = name.removeprefix("MPI_")
        # A call like `MPI_Iallreduce` or `MPI_Allreduce_init` returns before the operation has run,
        # and one like `MPI_Neighbor_allgather` involves only some of the ranks.
        is_whole = not operation.startswith(("I", "Neighbor")) and not operation.endswith("_init")
        # A handle means something only within its process.
        group = ProcessGroup(str(uid), size=sizes.get(uid) or 0) if has_uid else None
        return Collective(
            operation,
            is_evidence=is_whole,
            library="MPI",
            group=group,
            queue=handle,
            size=str(size),
            bytes=size if 0 < size < _MOST_BYTES else None,
            reaches_all=(operation == "Alltoall" and size > 0) or None,
        )

    return Coded.from_columns(names, *(column[usable] for column in columns)).map(lambda row: described(*row))

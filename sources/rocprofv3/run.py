"""What the files of one rocprofv3 run share: a prefix, and a list of agents.

rocprofv3 numbers CPUs and GPUs in one series, and calls them agents.
"""

import re
from collections.abc import Iterable

import numpy as np

from tracemerge.timeline import Device, Recorder

from ..common import raw_json
from ..common.rows import Rows

DISPATCHES = "rocprofv3 dispatch"
"""The series in which kernels are keyed by their dispatch id."""

PEAK_SHADER_HZ = "peak shader hz"
"""The fact of a GPU that holds its highest clock rate."""

_OWN_PART = re.compile(
    r"(?:^|_)(?:agent_info|results|(?:kernel|regions|memory_copy|memory_allocation|scratch_memory"
    r"|[a-z]+_api)_trace|\d+_shader_engine_\d+_\d+|gfx\w+_code_object_id_\d+)\.\w+$"
)
AGENT_COLUMNS = ("Logical_Node_Id", "Agent_Type")
_NUMBER_COLUMNS = ("Max_Engine_Clk_Fcompute", "Domain", "Location_Id")
_TEXT_COLUMNS = ("Agent_Type", "Product_Name", "Name", "Uuid", "Hive_Id")
LABEL_COLUMNS = ("Agent_Id", "Source_Agent_Id", "Destination_Agent_Id")
_LABEL = re.compile(r"(agent|gpu|) *([0-9]{1,9})", re.IGNORECASE)


def run_of(file_name: str) -> str:
    """The prefix that rocprofv3 gave all files of a run: the pid, or its `-o`. Empty for a renamed file."""
    found = _OWN_PART.search(file_name)
    return file_name[: found.start()] if found else ""


def _bus_id(domain: int, location: int) -> str:
    """The driver packs the bus, the device and the function into `location`."""
    if not 0 < location < 2**16:
        return ""
    return f"{domain:04x}:{location >> 8:02x}:{location >> 3 & 31:02x}.{location & 7}"


def _uuid(text: str) -> str:
    """From `{"bytes": {"value0": ...}}`, as `rocminfo` and `ROCR_VISIBLE_DEVICES` spell it."""
    try:
        written = raw_json.decode(text.encode())["bytes"]
        number = int.from_bytes(bytes(written[f"value{index}"] for index in range(8)), "little")
    except (KeyError, TypeError, ValueError):
        return ""
    return f"GPU-{number:016x}" if number else ""


class Agents:
    """Tells which device each agent is."""

    def __init__(self, scope: str = "") -> None:
        self._scope = scope
        self._gpus: dict[int, Device] = {}
        self._cpus: set[int] = set()
        self._by_node: dict[int, int] = {}
        """By the driver's numbers, which also count the agents that this process may not use."""
        self._labels_are_nodes = False
        self.serials: dict[str, str] = {}

    def read(self, rows: Rows) -> None:
        """Takes rows like those of `agent_info.csv`."""
        numbers, is_numbered = rows.integers("Logical_Node_Id")
        (nodes, has_node), (indices, has_index) = map(rows.integers, ("Node_Id", "Logical_Node_Type_Id"))
        peak_mhz, domains, locations = (rows.integers(name)[0].tolist() for name in _NUMBER_COLUMNS)
        kinds, products, architectures, uuids, hives = (rows.texts(n).to_pylist() for n in _TEXT_COLUMNS)
        for number, row in sorted((int(numbers[row]), row) for row in np.flatnonzero(is_numbered)):
            self._by_node[int(nodes[row]) if has_node[row] else number] = number
            uuid, bus_id = _uuid(uuids[row]), _bus_id(domains[row], locations[row])
            # A hive is a set of cards that are linked to each other.
            for kind, serial in (("uuid", uuid), ("hive", hives[row].lstrip("0"))):
                if serial and bus_id:
                    self.serials[f"{kind} at {bus_id}"] = serial
            if kinds[row].upper() != "GPU":
                self._cpus.add(number)
            elif number not in self._gpus:
                product, architecture = products[row], architectures[row]
                self._gpus[number] = Device(
                    "GPU",
                    int(indices[row]) if has_index[row] else len(self._gpus),
                    f"{product} ({architecture})" if product and architecture else product or architecture,
                    scope=self._scope,
                    facts={PEAK_SHADER_HZ: peak_mhz[row] * 1_000_000} if peak_mhz[row] > 0 else {},
                    uuid=uuid,
                    bus_id=bus_id,
                )

    @property
    def has_two_numberings(self) -> bool:
        return any(node != number for node, number in self._by_node.items())

    def choose_numbering(self, labels: Iterable[str], out: Recorder) -> None:
        """`Agent 3` is a logical id by default, and a node id after `-A absolute`. No file says which."""
        found = filter(None, map(_LABEL.fullmatch, labels))
        numbers = {int(label[2]) for label in found if label[1].lower() != "gpu"}
        if not numbers <= self._by_node.keys():
            return
        self._labels_are_nodes = not numbers <= set(self._by_node.values())
        if not self._labels_are_nodes and any(self._by_node[number] != number for number in numbers):
            out.note(
                "agents are assumed to have rocprofv3's default numbers; if the run used `-A absolute`,"
                " work is shown on the wrong GPUs, so record it as JSON or a database instead"
            )

    def gpu(self, label: str) -> Device | None:
        """The GPU that a cell like `Agent 2`, `GPU 0` or `2` names. None for a CPU or an empty cell."""
        found = _LABEL.fullmatch(label)
        if not found:
            return None
        number = int(found[2])
        if found[1].lower() == "gpu":
            known = (gpu for gpu in self._gpus.values() if gpu.index == number)
            return next(known, Device("GPU", number, scope=self._scope))
        if self._labels_are_nodes:
            number = self._by_node[number]
        if number in self._cpus:
            return None
        # Without the list of agents, the number of CPUs before this GPU is unknown.
        return self._gpus.get(number, Device("GPU agent", number, scope=self._scope))

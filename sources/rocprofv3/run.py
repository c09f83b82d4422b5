"""What the files of one rocprofv3 run share: a prefix, and a list of agents.

rocprofv3 numbers CPUs and GPUs in one series, and calls them agents.
"""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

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
LABEL_COLUMNS = ("Agent_Id", "Source_Agent_Id", "Destination_Agent_Id")
_LABEL = re.compile(r"(agent|gpu|) *([0-9]{1,9})", re.IGNORECASE)


def run_of(file_name: str) -> str:
    """The prefix that rocprofv3 gave all files of a run: the pid, or its `-o`. Empty for a renamed file."""
    found = _OWN_PART.search(file_name)
    return file_name[: found.start()] if found else ""


class Agent(NamedTuple):
    number: int
    is_gpu: bool
    product: str
    architecture: str
    peak_mhz: int
    bus_id: str
    uuid: str
    node: int | None = None
    """The driver's number for it, which also counts the agents that this process may not use."""
    gpu_index: int | None = None
    hive: str = ""
    """The id of the set of cards that it is linked to."""


def bus_id(domain: int, location: int) -> str:
    """The driver packs the bus, the device and the function into `location`."""
    if not 0 < location < 2**16:
        return ""
    return f"{domain:04x}:{location >> 8:02x}:{location >> 3 & 31:02x}.{location & 7}"


def uuid(written: Any) -> str:
    """From `{"bytes": {"value0": ...}}`, as `rocminfo` and `ROCR_VISIBLE_DEVICES` spell it."""
    try:
        number = int.from_bytes(bytes(written["bytes"][f"value{index}"] for index in range(8)), "little")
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
        self._labels_are_nodes = False
        self.serials: dict[str, str] = {}

    def read(self, rows: Rows) -> None:
        numbers, is_numbered = rows.integers("Logical_Node_Id")
        peaks, domains, locations = (
            rows.integers(name)[0].tolist() for name in ("Max_Engine_Clk_Fcompute", "Domain", "Location_Id")
        )
        kinds, products, architectures, uuids, hives = (
            rows.texts(name).to_pylist() for name in ("Agent_Type", "Product_Name", "Name", "Uuid", "Hive_Id")
        )
        (nodes, has_node), (indices, has_index) = map(rows.integers, ("Node_Id", "Logical_Node_Type_Id"))
        self.add(
            Agent(
                int(numbers[row]),
                kinds[row].upper() == "GPU",
                products[row],
                architectures[row],
                peaks[row],
                bus_id(domains[row], locations[row]),
                uuid(raw_json.decode(uuids[row].encode())),
                int(nodes[row]) if has_node[row] else None,
                int(indices[row]) if has_index[row] else None,
                hives[row].lstrip("0"),
            )
            for row in range(rows.count)
            if is_numbered[row]
        )

    def add(self, agents: Iterable[Agent]) -> None:
        for agent in sorted(agents, key=lambda agent: agent.number):
            self._by_node[agent.number if agent.node is None else agent.node] = agent.number
            for kind, serial in (("uuid", agent.uuid), ("hive", agent.hive)):
                if serial and agent.bus_id:
                    self.serials[f"{kind} at {agent.bus_id}"] = serial
            if not agent.is_gpu:
                self._cpus.add(agent.number)
            elif agent.number not in self._gpus:
                product, architecture = agent.product, agent.architecture
                self._gpus[agent.number] = Device(
                    "GPU",
                    len(self._gpus) if agent.gpu_index is None else agent.gpu_index,
                    f"{product} ({architecture})" if product and architecture else product or architecture,
                    scope=self._scope,
                    facts={PEAK_SHADER_HZ: agent.peak_mhz * 1_000_000} if agent.peak_mhz > 0 else {},
                    uuid=agent.uuid,
                    bus_id=agent.bus_id,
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
                "its agents are taken to have rocprofv3's default numbers; a run with `-A absolute` would"
                " mean other cards by them, so record that as JSON or a database"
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

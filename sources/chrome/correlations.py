"""How producers other than PyTorch tie a device's work to what the host did."""

from typing import Protocol

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded
from tracemerge.timeline.arrays import Mask
from tracemerge.timeline.model import arguments

from ..gpu import Correlation
from .integer_args import integers


class Correlator(Protocol):
    def of(self, name: Coded[str], args: pa.ListArray, on_device: Mask) -> Correlation:
        """For the next events of the file, on the host and on devices alike."""


class ByCorrelationId:
    def of(self, name: Coded[str], args: pa.ListArray, on_device: Mask) -> Correlation:
        return Correlation(*integers(args, "correlation_id"))


class ByParentName:
    """ONNX Runtime writes a node's kernels right after the node, and names it in their `parent_name`."""

    def __init__(self) -> None:
        self._parents = 0
        self._latest_name = ""

    def of(self, name: Coded[str], args: pa.ListArray, on_device: Mask) -> Correlation:
        children, entries = arguments.lookup(args, "parent_name")
        is_parent = ~on_device
        is_parent[children] = False
        parent = np.cumsum(is_parent)
        names = np.array([self._latest_name, *name.take(is_parent).to_list()], object)
        is_known = is_parent.copy()
        stated = np.array([str(value) for value in arguments.entry_values(entries)], object)
        is_known[children] = on_device[children] & (names[parent[children]] == stated)
        correlation = Correlation(self._parents + parent, is_known)
        self._parents, self._latest_name = self._parents + len(names) - 1, names[-1]
        return correlation

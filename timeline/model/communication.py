"""Which kernels and operations communicate between ranks, and which operation each of them is."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache

from attrs import frozen

_KERNELS = (
    # NCCL, RCCL and MSCCL put the operation into the name.
    r"^(?:void )?(?:[nr]ccl(?:Symk?)?(?:Dev|Generic)?Kernel_?|rccl_main_kernel|mscclKernel_?)([A-Za-z]*)",
    r"^gloo:(.*)",
)
# The all-reduces that vLLM, SGLang, AITER, TensorRT-LLM and PyTorch do without NCCL.
_OWN_ALL_REDUCE = re.compile(
    r"cross_device_reduce_[12]stage|(?:one|two)_?shot_?all_?reduce|multimem_all_reduce", re.IGNORECASE
)
# Longer names come before those that they hold.
_OPERATIONS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_recv", "barrier")


@frozen
class CommunicationNames:
    added: tuple[tuple[str, str], ...] = ()
    """The manifest's globs on a kernel's name, each with its operation."""

    def operation(self, name: str) -> str | None:
        """The producer's word for what a kernel of this name does. None if it only computes."""
        return self.added_operation(name) or _known_operation(name)

    def added_operation(self, name: str) -> str | None:
        return next((word for glob, word in self.added if name == glob or fnmatchcase(name, glob)), None)


@lru_cache(maxsize=4096)
def _known_operation(name: str) -> str | None:
    for pattern in _KERNELS:
        if kernel := re.match(pattern, name):
            return kernel[1] or "Generic"
    return "AllReduce" if _OWN_ALL_REDUCE.search(name) else None


def operation_name(word: str) -> str:
    """One name for `AllReduce`, `allreduce_coalesced` and `all_reduce`."""
    first = word.partition(" ")[0].lower()
    known = (name for name in _OPERATIONS if name.replace("_", "") in first.replace("_", ""))
    return next(known, "collective" if first == "generic" else first)

"""Which kernels and operations communicate between ranks, and which operation each of them is.

An operation is a word like `AllReduce`, spelled as its library spells it. Ranks are aligned by the operations
that `synchronises` accepts, so a kernel gets such a word only if it waits for all ranks and each rank runs
just one for each operation. A kernel that does only some of the work gets a word like `AllReduce part`.
"""

import re
from fnmatch import fnmatchcase
from functools import lru_cache

from attrs import frozen

GLOO_PREFIX = "gloo:"
NCCL_KERNEL = r"(?:[nr]ccl(?:Symk?)?(?:Dev|Generic)?Kernel|mscclKernel)"
_PART = " part"

_DEEP_EP = r"^(?:deep_ep|dpsk::ep|nccl_ep)::(?:\w+::)*"
_ONE_CCL_STAGE = r"(?:Large|Medium|_small_)(?:NoCopy)?[kK]ernel"

# A pattern to search for in a kernel's function name, and its operation. The first match counts. `\1` is the
# pattern's group. Template arguments and parameters are left out, since compute kernels have any word there.
_KERNELS = (
    # TorchInductor names a compute kernel for the operators around it, collectives among them.
    (r"^triton_\w+_fused_", ""),
    # NCCL, RCCL and MSCCL. One kernel may run any operation, and is then named for none.
    (rf"^{NCCL_KERNEL}_?([A-Za-z]+)", r"\1"),
    (rf"^(?:{NCCL_KERNEL}|rccl_main_kernel)", "Generic"),
    (r"^nccl([A-Za-z]+?)(?:Ring|Tree|CollNet)(?:LL)?Kernel_", r"\1"),  # before 2.8
    # MSCCL++, also as built into RCCL and SGLang.
    (r"^mscclpp::(?:\w+::)*allreduce|^allreduce(?:\d+|AllPairs)$|\ballreduce_LL_[12]node$", "AllReduce"),
    (r"^mscclpp::(?:\w+::)*allgather|^allgather\d+$", "AllGather"),
    (r"^mscclpp::executionKernel$", "Generic"),
    # The all-reduces of vLLM, SGLang, AITER, QuickReduce, FlashInfer, TensorRT-LLM, PyTorch and XLA.
    (r"cross_device_reduce_[12]stage|multimem_all_reduce|allreduce_fusion_kernel", "AllReduce"),
    (r"(?i)(?:one|two)_?shot_?(?:prenorm_)?all_?reduce|\ball_reduce_(?:one|two)_shot", "AllReduce"),
    (r"\ballreduce_(?:rmsnorm_)?prototype_twoshot$|^sglang::all_reduce_\w*kernel$", "AllReduce"),
    (r"^aiter::(?:allReduceQuant|allreduce_mhc_|ar_(?:ll_)?gfx)", "AllReduce"),
    (r"^stream_executor::gpu::AllReduceKernelImpl$", "AllReduce"),
    (r"^flashinfer::comm::pcie_ipc::", "AllReduce part"),
    # Their other collectives.
    (r"^aiter::(?:allgather_|ag_gfx)|\bmultimem_all_gather_kernel$", "AllGather"),
    (r"^aiter::(?:reduce_scatter_|rs_gfx)", "ReduceScatter"),
    (r"\bmultimem_one_shot_reduce_kernel$", "Reduce"),
    (r"^flashinfer::mixed_comm::", "Generic part"),
    (r"\b(?:moeAllToAllKernel|ulysses_a2a_kernel|RaggedAllToAllKernelImpl)$", "AllToAll"),
    (r"\bmoeA2A(Dispatch|Combine)Kernel$", r"\1"),
    (r"\bmoe_prepare::(?:computeCountAndIndice|allToAllMetadata)Device$", "AllToAll part"),
    # PyTorch's symmetric memory.
    (r"^c10d::symmetric_memory::barrier_kernel$", "Barrier"),
    (r"^c10d::symmetric_memory::(?:put|wait)_signal_kernel$", "Signal"),
    (r"^c10d::\w*shmem_extension::allToAllV", "AllToAll"),
    (r"^c10d::\w*shmem_extension::exchangeSplitAndOffset", "AllToAll part"),
    # DeepEP, its forerunner in DeepSeek's own traces, and NCCL's port. All ranks meet before a dispatch.
    # They also meet in `cached_notify`, but long local work follows, so its end says little of the others.
    (_DEEP_EP + r"(?:barrier(?:_impl)?|(?:cached_)?notify_dispatch)$", "Barrier"),
    (_DEEP_EP + r"(?:cached_notify(?:_combine)?|clean_low_latency_buffer)$", "Notify"),
    (_DEEP_EP + r"(?:hybrid_)?(dispatch|combine)(?:_impl)?$|^hybrid_ep::(dispatch|combine)_kernel$", r"\1\2"),
    (_DEEP_EP + r"(?:pp_send|pp_recv|engram_fetch|engram_fetch_wait)_impl$", "Transfer"),
    (r"^hybrid_ep::(?:device|rdma)_sync_kernel$", "Notify"),
    # NVSHMEM and rocSHMEM, where the host enqueues an operation. Calls within a kernel cannot be seen.
    (r"^(?:barrier|sync)_on_stream_kernel|\brocshmem_(?:team_)?(?:barrier|sync)(?:_all)?_kernel$", "Barrier"),
    (r"^rdxn_on_stream_kernel$", "AllReduce"),
    (r"^fcollect_on_stream_kernel$", "AllGather"),
    (r"^(reducescatter|alltoall|broadcast)_on_stream_kernel$|\brocshmem_(alltoall)mem_kernel$", r"\1\2"),
    (r"^nvshmemi_\w*(?:signal_op|wait_until)\w*_kernel$|\brocshmem_signal_\w+_kernel$", "Signal"),
    (r"^nvshmemi_proxy_\w+_entrypoint|\brocshmem_\w+_kernel$", "Transfer"),
    # oneCCL and Transformer Engine's user buffers may run several kernels for one operation.
    (r"^oneccl_(allreduce|allgather|reduce_scatter|alltoall)", r"\1 part"),
    (r"^(Allreduce|Allgather|ReduceScatter|Reduce_scatter)v?" + _ONE_CCL_STAGE, r"\1 part"),
    (r"^oneccl_|\bk?userbuffers_\w+$", "Generic part"),
    # HCCL, as CANN and MindSpore name it. A profile may show one operation on several rows.
    (r"^h(?:com|ccl)_([A-Za-z]+)", r"\1 part"),
    (r"/(AllReduce|AllGather|ReduceScatter|AlltoAll|Broadcast)-op\d", r"\1 part"),
)

# XLA's HLO categories, which are also the stems of its ops' names, and the names that JAX gives those ops.
_XLA_OPERATIONS = {
    **dict.fromkeys(("all-reduce", "all_reduce", "psum", "pmax", "pmin"), "all_reduce"),
    **dict.fromkeys(("all-gather", "all_gather"), "all_gather"),
    **dict.fromkeys(("reduce-scatter", "reduce_scatter", "psum_scatter"), "reduce_scatter"),
    **dict.fromkeys(("all-to-all", "all_to_all", "ragged-all-to-all", "ragged_all_to_all"), "all_to_all"),
    **dict.fromkeys(("collective-permute", "ppermute"), "collective_permute"),
    "collective-broadcast": "broadcast",
    "async-collective": "Generic",
    # An op of these kinds starts a transfer, and a later one awaits it.
    "send": "send part",
    "recv": "recv part",
    # A TPU fuses a collective with the ops beside it.
    "all-reduce fusion": "all_reduce part",
    "all-gather fusion": "all_gather part",
    "all-reduce-scatter fusion": "reduce_scatter part",
}
_XLA_OP = re.compile(r"%?(.*?)(?:_invariant)?(-start|-update|-done)?(?:\.[0-9]+|\.clone)*", re.DOTALL)

_SYNCHRONISING = ("all_reduce", "all_gather", "reduce_scatter", "barrier")
_OPERATIONS = (*_SYNCHRONISING, "all_to_all", "send_recv")


@frozen
class CommunicationNames:
    """The table of kernels, with what a manifest adds to it."""

    added: tuple[tuple[str, str], ...] = ()
    """The manifest's globs on a kernel's whole name, each with its operation."""

    def operation(self, name: str) -> str | None:
        """What a kernel or a Gloo range of this name does. None if it only computes."""
        entry = self.added_entry(name)
        return entry[1] if entry else _known_operation(name)

    def added_entry(self, name: str) -> tuple[str, str] | None:
        """The manifest's first glob that matches, with its operation."""
        return next((entry for entry in self.added if name == entry[0] or fnmatchcase(name, entry[0])), None)


def xla_operation(category_or_name: str) -> str | None:
    """The operation of an HLO category like `all-gather-done`, or of an op's name like `psum.3`.

    The categories `async-start` and `async-done` say nothing, so pass the name of such an op.
    """
    parts = _XLA_OP.fullmatch(category_or_name)
    if not parts or not (operation := _XLA_OPERATIONS.get(parts[1])):
        return None
    return operation.removesuffix(_PART) + _PART if parts[2] else operation


def synchronises(operation: str) -> bool:
    """True if no rank can finish this operation before all have started it."""
    return not is_part(operation) and operation_name(operation) in _SYNCHRONISING


def is_part(operation: str) -> bool:
    """True for a slice that is not a whole operation. It must not be paired with other ranks' slices."""
    return operation.endswith(_PART)


@lru_cache(maxsize=4096)
def operation_name(operation: str) -> str:
    """One name for `AllReduce`, `allreduce_coalesced` and `all_reduce part`."""
    word = operation.partition(" ")[0].lower()
    letters = word.replace("_", "").replace("-", "")
    known = (name for name in _OPERATIONS if name.replace("_", "") in letters)
    return next(known, "collective" if word == "generic" else word)


@lru_cache(maxsize=4096)
def _known_operation(name: str) -> str | None:
    if name.startswith(GLOO_PREFIX):
        return name.removeprefix(GLOO_PREFIX) or "Generic"
    function = _function_name(name)
    for pattern, operation in _KERNELS:
        if found := re.search(pattern, function):
            return found.expand(operation) or None
    return None


def _function_name(kernel: str) -> str:
    """`ns::copy` for `void ns::copy<4>(int)`, and for its mangled form `_ZN2ns4copyILi4EEEvi`."""
    if not (mangled := re.match(r"_Z(?:TS)?(N?)", kernel)):
        plain = kernel.removeprefix("void ").replace("(anonymous namespace)::", "").replace("<unnamed>::", "")
        return re.split(r"[<(]", plain, maxsplit=1)[0].strip().removesuffix(".kd")
    # Each part of a mangled name follows its length. Only a nested name, marked `N`, has several.
    parts: list[str] = []
    rest = kernel[mangled.end() :]
    while (length := re.match(r"L?([0-9]{1,4})", rest)) and (mangled[1] or not parts):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(part for part in parts if not part.startswith(("_GLOBAL__N", "_INTERNAL_")))

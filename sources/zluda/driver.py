"""The state of the CUDA driver, as far as a log shows it: kernels, contexts and streams.

Outputs of a call that failed are stale memory, so only successful calls may change it. Handles are
reused, so the latest meaning of one wins.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

Arguments: TypeAlias = Mapping[str, Any]
Ordinal: TypeAlias = int | None
T = TypeVar("T")

DEFAULT_STREAM, LEGACY_STREAM, PER_THREAD_STREAM = 0, 1, 2
_MAX_HANDLES = 2**20

# The driver is given no other arguments, so that calls which differ only in those look the same.
ARGUMENTS = (
    *("f", "hfunc", "pFunc", "kernel", "pKernel", "name", "hmod", "pMod", "library"),
    *("dev", "device", "ctx", "pctx", "hStream", "phStream", "hEvent", "config"),
)


class Work(NamedTuple):
    """Something that a call put on a stream."""

    kind: str
    subject: str
    """The kernel's name as written, the copy's direction, or the event's handle."""
    device: Ordinal
    stream: int
    captured: bool
    """It went into a graph, and did not run."""


NO_WORK = Work("", "", None, DEFAULT_STREAM, captured=False)


class Handles(dict[int, T]):
    """Forgets its older half when it is full, so that a program that leaks does not make us leak."""

    def bind(self, handle: int | None, meaning: T) -> None:
        if len(self) >= _MAX_HANDLES:
            for old in list(self)[: _MAX_HANDLES // 2]:
                del self[old]
        if handle is not None:
            self[handle] = meaning


def _number(args: Arguments, key: str) -> int | None:
    value = args.get(key)
    return value if isinstance(value, int) else None


def _handle(args: Arguments, key: str) -> int:
    value = args.get(key)
    return value if isinstance(value, int) else 0


class Driver:
    def __init__(self) -> None:
        self.device_names: dict[Ordinal, str] = {}
        self.devices_used: set[Ordinal] = set()
        self._kernels: Handles[str] = Handles()
        self._owned: Handles[list[int]] = Handles()
        self._owners: Handles[int] = Handles()
        self._contexts: Handles[Ordinal] = Handles()
        self._streams: Handles[Ordinal] = Handles()
        self._capturing: dict[int | str, int] = {}
        """For each stream or event that is part of a capture, the stream where that began."""
        self._context, self._pushed = 0, list[int]()
        self._latest_device: Ordinal = None

    def handler(self, name: str) -> Callable[[Arguments], Work | None] | None:
        """What follows a successful call of this function. None if it changes nothing."""
        base = base_name(name)
        default = PER_THREAD_STREAM if name.endswith(("_ptsz", "_ptds")) else DEFAULT_STREAM
        if launches_kernel(name):
            return lambda args: self._work("kernel", self._kernel(args), args.get("config", args), default)
        if base.startswith(("cuMemcpy", "cuMemset")) or base in ("cuGraphLaunch", "cuLaunchHostFunc"):
            kind = "copy" if base.startswith("cuMem") else "launch"
            subject = base[2:].removesuffix("Async")
            return lambda args: self._work(kind, subject, args, default)
        if base in ("cuEventRecord", "cuEventRecordWithFlags", "cuStreamWaitEvent"):
            kind = "wait" if "Wait" in base else "record"
            return lambda args: self._work(kind, hex(_handle(args, "hEvent")), args, default)
        return self._state_changes().get(base.rpartition("::")[2])

    def failed_launch(self, args: Arguments) -> Work:
        return NO_WORK._replace(kind="kernel", subject=self._kernel(args))

    def allocation(self, _: Arguments) -> Work:
        return Work("allocation", "", self._device(), DEFAULT_STREAM, captured=False)

    def _kernel(self, args: Arguments) -> str:
        """The name of the kernel that a launch asks for, or else its handle."""
        handle = _handle(args, "f")
        return self._kernels.get(handle) or f"kernel {handle:#x}"

    def _state_changes(self) -> dict[str, Callable[[Arguments], None]]:
        return {
            "cuModuleGetFunction": lambda args: self._name(args, "hfunc", _handle(args, "hmod")),
            "cuLibraryGetKernel": lambda args: self._name(args, "pKernel", _handle(args, "library")),
            "cuFuncGetName": lambda args: self._name(args, "hfunc", 0),
            "cuKernelGetName": lambda args: self._name(args, "hfunc", 0),
            "cuKernelGetFunction": self._inherit_name,
            "cuLibraryGetModule": lambda args: self._own(_handle(args, "library"), _handle(args, "pMod")),
            "cuModuleUnload": lambda args: self._unload(_handle(args, "hmod")),
            "cuLibraryUnload": lambda args: self._unload(_handle(args, "library")),
            "cuDeviceGetName": self._name_device,
            "cuDevicePrimaryCtxRetain": self._retain,
            "cudart_interface_fn2": self._retain,
            "cuCtxCreate": self._create,
            "ctx_create_v2_bypass": self._create,
            "cuCtxSetCurrent": lambda args: self._use(_handle(args, "ctx")),
            "cuCtxGetCurrent": lambda args: self._use(_handle(args, "pctx")),
            "cuCtxPushCurrent": lambda args: self._push(_handle(args, "ctx")),
            "cuCtxPopCurrent": lambda _: self._use(self._pushed.pop() if self._pushed else 0),
            "cuCtxGetDevice": self._learn_device,
            "cuStreamCreate": self._create_stream,
            "cuStreamCreateWithPriority": self._create_stream,
            **dict.fromkeys(("cuStreamBeginCapture", "cuStreamBeginCaptureToGraph"), self._begin_capture),
            "cuStreamEndCapture": self._end_capture,
        }

    # Kernels

    def _name(self, args: Arguments, key: str, owner: int) -> None:
        if isinstance(name := args.get("name"), str) and (handle := _handle(args, key)):
            self._kernels.bind(handle, name)
            self._own(owner, handle)

    def _inherit_name(self, args: Arguments) -> None:
        kernel, function = _handle(args, "kernel"), _handle(args, "pFunc")
        self._kernels.bind(function, self._kernels.get(kernel, ""))
        self._own(self._owners.get(kernel, 0), function)

    def _own(self, owner: int, handle: int) -> None:
        if owner and self._owners.get(handle) != owner:
            self._owners.bind(handle, owner)
            self._owned.bind(owner, self._owned.get(owner, []))
            self._owned[owner].append(handle)

    def _unload(self, owner: int) -> None:
        owners = [owner]
        while owners:
            owner = owners.pop()
            for handle in self._owned.pop(owner, ()):
                if self._owners.get(handle) == owner:
                    del self._owners[handle]
                    self._kernels.pop(handle, None)
                    owners.append(handle)

    # Contexts and streams

    def _name_device(self, args: Arguments) -> None:
        if isinstance(name := args.get("name"), str):
            self.device_names[_number(args, "dev")] = name

    def _retain(self, args: Arguments) -> None:
        self._latest_device = _number(args, "dev")
        self._contexts.bind(_number(args, "pctx"), self._latest_device)

    def _create(self, args: Arguments) -> None:
        self._retain(args)
        self._push(_handle(args, "pctx"))

    def _push(self, context: int) -> None:
        self._pushed = [*self._pushed[-64:], self._context]
        self._context = context

    def _use(self, context: int) -> None:
        self._context = context

    def _learn_device(self, args: Arguments) -> None:
        self._latest_device = _number(args, "device")
        self._contexts.bind(_number(args, "ctx") or self._context or None, self._latest_device)

    def _device(self) -> Ordinal:
        device = self._contexts.get(self._context, self._latest_device)
        self.devices_used.add(device)
        return device

    def _create_stream(self, args: Arguments) -> None:
        self._streams.bind(_number(args, "phStream"), self._device())

    def _work(self, kind: str, subject: str, args: Any, default: int) -> Work:
        stream = (_handle(args, "hStream") if isinstance(args, dict) else 0) or default
        device = self._streams[stream] if stream in self._streams else self._device()
        stream = DEFAULT_STREAM if stream == LEGACY_STREAM else stream
        if self._capturing:
            self._spread_capture(kind, subject, stream)
        return Work(kind, subject, device, stream, stream in self._capturing)

    def _begin_capture(self, args: Arguments) -> None:
        origin = _handle(args, "hStream") or PER_THREAD_STREAM
        self._capturing[origin] = origin

    def _spread_capture(self, kind: str, event: str, stream: int) -> None:
        """A stream joins a capture by waiting for an event that was recorded in it."""
        if kind == "record" and stream in self._capturing:
            self._capturing[event] = self._capturing[stream]
        elif kind == "record":
            self._capturing.pop(event, None)
        elif kind == "wait" and event in self._capturing:
            self._capturing[stream] = self._capturing[event]

    def _end_capture(self, args: Arguments) -> None:
        ended = _handle(args, "hStream") or PER_THREAD_STREAM
        self._capturing = {part: origin for part, origin in self._capturing.items() if origin != ended}


# What is known of CUDA's functions by name


_LIBRARIES = ("cublasLt", "cublas", "cudnn", "cufft", "cusparse", "cusolver", "curand", "nvml", "nvapi")

_LAUNCH = (
    "f gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ sharedMemBytes hStream kernelParams extra"
)
_COPIES = {
    "HtoD": "dstDevice srcHost",
    "DtoH": "dstHost srcDevice",
    "DtoD": "dstDevice srcDevice",
    "": "dst src",
}

# One generation of the log prints arguments without their names.
_PARAMETERS = {
    "cuModuleGetFunction": "hfunc hmod name",
    "cuLibraryGetKernel": "pKernel library name",
    "cuKernelGetFunction": "pFunc kernel",
    "cuModuleUnload": "hmod",
    "cuLaunchKernel": _LAUNCH,
    "cuLaunchCooperativeKernel": _LAUNCH,
    "cuLaunch": "f",
    "cuLaunchGrid": "f grid_width grid_height",
    "cuLaunchGridAsync": "f grid_width grid_height hStream",
    "cuLaunchHostFunc": "hStream fn_ userData",
    "cuGraphLaunch": "hGraph hStream",
    "cuStreamCreate": "phStream Flags",
    "cuStreamCreateWithPriority": "phStream flags priority",
    "cuStreamDestroy": "hStream",
    "cuStreamSynchronize": "hStream",
    "cuStreamBeginCapture": "hStream mode",
    "cuStreamEndCapture": "hStream phGraph",
    "cuStreamWaitEvent": "hStream hEvent Flags",
    "cuEventRecord": "hEvent hStream",
    "cuEventDestroy": "hEvent",
    "cuCtxCreate": "pctx flags dev",
    "cuCtxDestroy": "ctx",
    "cuCtxSetCurrent": "ctx",
    "cuCtxPushCurrent": "ctx",
    "cuCtxPopCurrent": "pctx",
    "cuCtxGetCurrent": "pctx",
    "cuCtxGetDevice": "device",
    "cuDevicePrimaryCtxRetain": "pctx dev",
    "cuDeviceGet": "device ordinal",
    "cuDeviceGetName": "name len dev",
    "cuMemAlloc": "dptr bytesize",
    "cuMemAllocManaged": "dptr bytesize flags",
    "cuMemAllocAsync": "dptr bytesize hStream",
    "cuMemAllocPitch": "dptr pPitch WidthInBytes Height ElementSizeBytes",
    "cuMemFree": "dptr",
    "cuMemFreeAsync": "dptr hStream",
    **{
        f"cuMemcpy{way}{form}": f"{ends} ByteCount hStream"
        for way, ends in _COPIES.items()
        for form in ("", "Async")
    },
    **{
        f"cuMemsetD{bits}{form}": f"dstDevice {value} N hStream"
        for bits, value in ((8, "uc"), (16, "us"), (32, "ui"))
        for form in ("", "Async")
    },
}

# Undocumented function tables, which older logs know only by GUID.
_DARK_TABLES = {
    "6BD5FB6C-5BF4-E74A-8987-D93912FD9DF9": "CUDART_INTERFACE",
    "42D85A81-23F6-CB47-8298-F6E78A3AECDC": "TOOLS_TLS",
    "A094798C-2E74-2E74-93F2-0800200C0A66": "TOOLS_RUNTIME_CALLBACK_HOOKS",
    "C693336E-1121-DF11-A8C3-68F355D89593": "CONTEXT_LOCAL_STORAGE_INTERFACE_V0301",
    "0CA50B8C-1004-929A-89A7-D0DF10E77286": "CTX_CREATE_BYPASS",
    "195BCBF4-D67D-024A-ACC5-1D29CEA631AE": "HEAP_ACCESS",
    "B10541E1-F7C7-C74A-9F64-F223BE99F1E2": "DEVICE_EXTENDED_RT",
    "D4082055-BDE6-704B-8D34-BA123C66E1F2": "INTEGRITY_CHECK",
    "263E8860-7CD2-6143-92F6-BBD5006DFA7E": "CONTEXT_CHECKS",
    "DD9E98A4-F410-4844-99B0-E2AEB7B432B5": "HYBRID_CUDART",
}


def base_name(name: str) -> str:
    """`cuMemcpyHtoD` for `cuMemcpyHtoD_v2_ptds`."""
    return re.sub(r"(?:_v[0-9])?(?:_ptsz|_ptds)?$", "", name)


def signature(name: str) -> list[str]:
    if name == "cuCtxCreate_v3":
        return ["pctx", "paramsArray", "numParams", "flags", "dev"]
    return _PARAMETERS.get(base_name(name), "").split()


def launches_kernel(name: str) -> bool:
    return name.startswith("cuLaunch") and "HostFunc" not in name and "MultiDevice" not in name


def library(name: str) -> str:
    plain = name.removeprefix("{").lower()
    known = (library for library in _LIBRARIES if plain.startswith(library.lower()))
    return next(known, "dark_api" if name.startswith("{") else "driver")


def dark_table(name: str) -> str:
    return _DARK_TABLES.get(name[1:37].upper(), "")

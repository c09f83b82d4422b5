"""Parameter names of the calls that people search for. The log prints arguments by position only."""

_GRID_AND_BLOCK = "gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ"
_WORK_SIZES = " ".join(f"{scope}WorkSize{axis}" for scope in ("global", "local") for axis in "XYZ")
_LAUNCH = "function grid block args sharedMemBytes stream"

_PARAMETERS = {
    "hipLaunchKernel": _LAUNCH,
    "hipLaunchCooperativeKernel": _LAUNCH,
    "hipExtLaunchKernel": f"{_LAUNCH} startEvent stopEvent flags",
    "hipModuleLaunchKernel": f"function {_GRID_AND_BLOCK} sharedMemBytes stream kernelParams extra",
    "hipExtModuleLaunchKernel": f"function {_WORK_SIZES} sharedMemBytes stream kernelParams extra",
    "__hipPushCallConfiguration": "grid block sharedMemBytes stream",
    "hipGraphLaunch": "graphExec stream",
    "hipModuleGetFunction": "function module name",
    "hipMalloc": "ptr sizeBytes",
    "hipMallocAsync": "ptr sizeBytes stream",
    "hipMallocManaged": "ptr sizeBytes flags",
    "hipHostMalloc": "ptr sizeBytes flags",
    "hipFree": "ptr",
    "hipFreeAsync": "ptr stream",
    "hipHostFree": "ptr",
    **dict.fromkeys(("hipMemcpy", "hipMemcpyAsync", "hipMemcpyWithStream"), "dst src sizeBytes kind stream"),
    **{
        f"hipMemcpy{way}{form}": "dst src sizeBytes stream"
        for way in ("HtoD", "DtoH", "DtoD")
        for form in ("", "Async")
    },
    **dict.fromkeys(("hipMemset", "hipMemsetAsync"), "dst value sizeBytes stream"),
    **dict.fromkeys(("hipStreamSynchronize", "hipStreamQuery", "hipStreamDestroy"), "stream"),
    **dict.fromkeys(("hipEventSynchronize", "hipEventQuery", "hipEventDestroy"), "event"),
    "hipEventRecord": "event stream",
    "hipStreamWaitEvent": "stream event flags",
    "hipSetDevice": "device",
}


def signature(name: str) -> list[str]:
    return _PARAMETERS.get(name.removesuffix("_spt"), "").split()

"""What a CUDA call's result says: success, failure, or something that needs no alarm."""

import re
from enum import IntEnum

DRIVER_ERRORS = {
    1: "INVALID_VALUE",
    2: "OUT_OF_MEMORY",
    3: "NOT_INITIALIZED",
    4: "DEINITIALIZED",
    100: "NO_DEVICE",
    101: "INVALID_DEVICE",
    200: "INVALID_IMAGE",
    201: "INVALID_CONTEXT",
    209: "NO_BINARY_FOR_GPU",
    218: "INVALID_PTX",
    400: "INVALID_HANDLE",
    500: "NOT_FOUND",
    600: "NOT_READY",
    700: "ILLEGAL_ADDRESS",
    701: "LAUNCH_OUT_OF_RESOURCES",
    704: "PEER_ACCESS_ALREADY_ENABLED",
    719: "LAUNCH_FAILED",
    801: "NOT_SUPPORTED",
    999: "UNKNOWN",
}
_STATUS_FAMILIES = (
    *("CUDA_ERROR_", "CUFFT_", "NVML_ERROR_"),
    *(f"CU{library}_STATUS_" for library in ("BLAS", "DNN", "SPARSE", "SOLVER", "RAND")),
)


class Outcome(IntEnum):
    SUCCESS = 0
    NO_STATUS = 1
    """A plain value, or a result that was not captured."""
    ROUTINE = 2
    FAILURE = 3


def driver_status(name: str, result: str) -> str | None:
    """The constant for a driver call's numeric result, which the oldest logs and ltrace print."""
    if not (re.match("cu[A-Z]", name) and re.fullmatch(r"[0-9]{1,9}|0x[0-9A-Fa-f]{1,8}", result)):
        return None
    code = int(result, 16 if result.startswith("0x") else 10)
    return f"CUDA_ERROR_{DRIVER_ERRORS.get(code, code)}" if code else "CUDA_SUCCESS"


def outcome(name: str, result: str) -> Outcome:
    result = driver_status(name, result) or result
    if result.endswith("_SUCCESS"):
        return Outcome.SUCCESS
    if _is_routine(name, result):
        return Outcome.ROUTINE
    if result.startswith(_STATUS_FAMILIES) or (name.startswith("NvAPI_") and result.startswith("-")):
        return Outcome.FAILURE
    # A status that the tracer has no name for is a number, but so is a version or a size.
    is_status = name.startswith(("cu", "nvml")) and not re.search("Version|Size|Count|Disable", name)
    return Outcome.FAILURE if is_status and re.fullmatch("[1-9][0-9]{0,3}", result) else Outcome.NO_STATUS


def is_failure(name: str, code: int) -> bool:
    """For a call of the driver or the runtime, which have had the same numbers since CUDA 10.1."""
    return code != 0 and not _is_routine(name, f"CUDA_ERROR_{DRIVER_ERRORS.get(code, code)}")


def _is_routine(name: str, result: str) -> bool:
    """Shutting down, polling, and asking whether something exists."""
    if result == "CUDA_ERROR_NOT_READY":
        return "Query" in name or "ElapsedTime" in name
    if result == "CUDA_ERROR_NOT_FOUND":
        return name.startswith("cuGetProcAddress")
    return result in ("CUDA_ERROR_DEINITIALIZED", "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED")

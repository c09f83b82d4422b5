"""A synthetic `zluda_trace` stderr: steps that allocate, copy, launch and free, with ever new addresses."""

from pathlib import Path

_STEPS = 40_000
_KERNELS = 200
_STEP = """\
cuMemAlloc_v2(dptr: {address:#x}, bytesize: {size}) -> CUDA_SUCCESS
cuMemcpyHtoDAsync_v2(dstDevice: {address:#x}, srcHost: 0x7e0000, \
ByteCount: {size}, hStream: 0x7100) -> CUDA_SUCCESS
{{CONTEXT_LOCAL_STORAGE_INTERFACE_V0301}}::context_local_storage_get(value: 0x55e0) -> CUDA_SUCCESS
cuLaunchKernel(f: {kernel:#x}, gridDimX: {grid}, gridDimY: 1, gridDimZ: 1, blockDimX: 256, blockDimY: 1, \
blockDimZ: 1, sharedMemBytes: 0, hStream: 0x7100, kernelParams: 0x7ffd00a0, extra: NULL) -> CUDA_SUCCESS
cublasSgemm_v2(handle: 0x9100, m: {grid}, n: 64, k: 64, A: {address:#x}) -> CUBLAS_STATUS_SUCCESS
    cuCtxGetDevice(device: 0) -> CUDA_SUCCESS
cuStreamQuery(hStream: 0x7100) -> CUDA_ERROR_NOT_READY
cuMemFree_v2(dptr: {address:#x}) -> CUDA_SUCCESS
"""
_EVENTS_PER_STEP = 8 + 2 + 2  # calls, marks on the stream, counter values


def make(folder: Path, scale: float) -> tuple[Path, int]:
    path, steps = folder / "zluda.log", max(1, round(_STEPS * scale))
    template = "".join(f"[ZLUDA_TRACE] {line}\n" for line in _STEP.splitlines())
    with path.open("w") as log:
        for kernel in range(_KERNELS):
            arguments = f'hfunc: {0x6000 + kernel:#x}, hmod: 0x5000, name: "_Z4stepILi{kernel}EEvPf"'
            log.write(f"[ZLUDA_TRACE] cuModuleGetFunction({arguments}) -> CUDA_SUCCESS\n")
        for step in range(steps):
            address, kernel = 0x7F0000000000 + step * 512, 0x6000 + step % _KERNELS
            log.write(template.format(address=address, size=512 << step % 12, kernel=kernel, grid=step % 999))
    return path, _KERNELS + steps * _EVENTS_PER_STEP

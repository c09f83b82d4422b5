"""A synthetic HIP log at level 3: four threads that copy and launch."""

from pathlib import Path

_STEPS = 70_000
_MESSAGES = (
    "\x1b[32m hipMemcpyAsync ( {address:#x}, 0x7e0000, 4096, hipMemcpyHostToDevice, stream:0x7100 ) \x1b[0m",
    "hipMemcpyAsync: Returned hipSuccess : : duration: 3 us",
    "\x1b[32m hipLaunchKernel ( 0x6000, {{{grid},1,1}}, {{256,1,1}}, 0x7ffd00a0, 0, stream:0x7100 ) \x1b[0m",
    "Arg0:   = ptr:{address:#x}",
    "ShaderName : _Z4stepILi{kernel}EEvPf",
    "hipLaunchKernel: Returned hipSuccess : ",
    "\x1b[32m hipGetLastError (  ) \x1b[0m",
)
_EVENTS_PER_STEP = 5  # three calls, a message and a kernel's name


def make(folder: Path, scale: float) -> tuple[Path, int]:
    path, steps = folder / "hip.log", max(1, round(_STEPS * scale))
    header = ":3:hip_module.cpp           :669 : {{times[{}]:010}} us: [pid:4100  tid:{{thread:#x}}] "
    template = "".join(f"{header.format(index)}{message}\n" for index, message in enumerate(_MESSAGES))
    with path.open("w") as log:
        for step in range(steps):
            fields = {"address": 0x7F0000000000 + step * 512, "grid": step % 999, "kernel": step % 200}
            times = range(812_000_000 + step * 30, 2**62, 3)
            log.write(template.format(times=times, thread=0x7F1000 + step % 4, **fields))
    return path, steps * _EVENTS_PER_STEP

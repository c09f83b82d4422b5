"""A synthetic `strace -f -ttt -T` log of two threads, with every fifth call split over two lines."""

from pathlib import Path

_STEPS = 100_000
_LINES = (
    (4101, "futex(0x7f1000, FUTEX_WAIT_PRIVATE, {step}, NULL <unfinished ...>"),
    (4100, "mmap(NULL, 8192, PROT_READ|PROT_WRITE, MAP_PRIVATE, -1, 0) = {address:#x} <0.000004>"),
    (4100, "ioctl(5, DRM_IOCTL_AMDGPU_CS, 0x7ffd00a0) = 0 <0.000006>"),
    (4100, 'openat(AT_FDCWD, "/data/{step}", O_RDONLY) = -1 ENOENT (No such file or directory) <0.000005>'),
    (4101, "<... futex resumed>) = 0 <0.000039>"),
    (4100, 'write(1, "step {step} done\\n", 16) = 16 <0.000003>'),
)


def make(folder: Path, scale: float) -> tuple[Path, int]:
    path, steps = folder / "strace.log", max(1, round(_STEPS * scale))
    template = "".join(f"{tid}  {{stamp}}{index}0 {body}\n" for index, (tid, body) in enumerate(_LINES))
    with path.open("w") as log:
        for step in range(steps):
            stamp = f"{1_700_000_000 + step // 10_000}.{step % 10_000:04}"
            log.write(template.format(stamp=stamp, step=step, address=0x7F0000000000 + step * 8192))
    return path, steps * (len(_LINES) - 1)

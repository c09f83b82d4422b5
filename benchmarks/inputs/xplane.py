"""A synthetic XPlane file as JAX writes one on GPUs: launches on the host, and kernels on a stream each."""

from pathlib import Path

from tracemerge.timeline.wire.wire import message_field, number_field

_GPUS, _NAMES, _STEP_PS = 4, 200, 20_000_000
_STATS = ("correlation_id", "hlo_op", "profile_start_time", *(f"fusion.{number}" for number in range(_NAMES)))
_CORRELATION, _HLO_OP, _START, _FIRST_OP = 1, 2, 3, 4


def make(folder: Path, scale: float) -> tuple[Path, int]:
    path, launches = folder / "node.xplane.pb", max(1, round(100_000 * scale))
    kernels = [f"loop_fusion_{number}" for number in range(_NAMES)]
    with path.open("wb") as file:
        for gpu in range(_GPUS):
            file.write(_plane(f"/device:GPU:{gpu}", [_line(7, "Stream #7", gpu, launches, 9000)], kernels))
        threads = [_line(4100 + gpu, "launcher", gpu, launches, 0) for gpu in range(_GPUS)]
        file.write(_plane("/host:CPU", threads, ["cuLaunchKernel"] * _NAMES))
        start = number_field(1, _START) + number_field(3, 1_800_000_000 * 10**9)
        file.write(_plane("Task Environment", [], [], message_field(6, start)))
    return path, 2 * _GPUS * launches


def _line(number: int, name: str, gpu: int, launches: int, timestamp_ns: int) -> bytes:
    header = number_field(1, number) + message_field(2, name.encode()) + number_field(3, timestamp_ns)
    return message_field(3, header + b"".join(_event(gpu, launch) for launch in range(launches)))


def _event(gpu: int, launch: int) -> bytes:
    chance, name = (launch + 1000 * gpu) ** 2 % 4999 * 1000, launch % _NAMES
    times = number_field(2, launch * _STEP_PS + chance) + number_field(3, 3_000_000 + chance)
    correlation = number_field(1, _CORRELATION) + number_field(3, 1 + launch * _GPUS + gpu)
    op = number_field(1, _HLO_OP) + number_field(7, _FIRST_OP + name)
    return message_field(
        4, number_field(1, 1 + name) + times + message_field(4, correlation) + message_field(4, op)
    )


def _plane(name: str, lines: list[bytes], event_names: list[str], stats: bytes = b"") -> bytes:
    entries = [
        message_field(field, number_field(1, key) + message_field(2, message_field(2, text.encode())))
        for field, texts in ((4, event_names), (5, _STATS))
        for key, text in enumerate(texts, 1)
    ]
    return message_field(1, b"".join([message_field(2, name.encode()), *lines, *entries, stats]))

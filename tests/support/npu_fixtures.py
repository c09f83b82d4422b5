"""Makes fixtures/npu: `PYTHONPATH=tests python -m support.npu_fixtures`."""

from .data import FIXTURES
from .npu import BatchCapture, Npu
from .npu_formats import BANNER, TRAILER, VERSION_WORD, clock_sample, device_profile, json_lines, raw, table


def example_run():
    """A run with a gap, a discarded read and a restart."""
    npu = Npu(6, capacity=24, drift_ppm=50)
    capture = BatchCapture(npu)
    capture.records.append(clock_sample(npu.host_ns))
    for steps, torn in (
        (22, False),
        (32, False),
        (4, True),
        (20, False),
        (0, False),
        (22, False),
        (14, False),
    ):
        if not steps:
            npu.restart(origin=1_000_000)
        npu.run(steps)
        capture.read(torn=torn)
        capture.write_brackets()
    capture.records.append(clock_sample(npu.host_ns))
    return capture


def fixture_files():
    capture, npu = example_run(), Npu(7, first_index=65_520)
    starts = range(9_000_200_000, capture.npu.host_ns - 700_000, 1_100_000)
    profiles = [
        device_profile([("gemm", at, at + 420_000), ("softmax", at + 440_000, at + 600_000)], number)
        for number, at in enumerate(starts, 1)
    ]
    npu.run(40)
    layers = [{"name": name, "op_type": op} for name, op in (("stem", "conv2d"), ("pool", "maxpool"))]
    names = [
        {"id": 0x200000 + 0x100000 * start + number, "start": bool(start), "type": "layer", **layer}
        for number, layer in enumerate(layers)
        for start in (1, 0)
    ]
    readings = [
        {"id": name["id"], "cycle": 5000 + 400_000 * frame + cycles}
        for frame in range(3)
        for name, cycles in zip(names, (0, 180_000, 184_000, 260_000), strict=True)
    ]
    header = {
        "device": "Client",
        "clock_freq_MHz": 1000,
        "id_size": 4,
        "cycle_size": 8,
        "buffer_size": 196608,
    }
    return {
        "run/npu.jsonl": capture.data(),
        "run/gpu_profile.jsonl": json_lines(profiles),
        "xrt-smi/trace.bin": BANNER + VERSION_WORD + raw(npu.entries) + TRAILER,
        "xrt-smi/trace.txt": table(npu.entries),
        "timer/record_timer_ts.json": json_lines([{"header": header, "record_timer_ts": readings}]),
        "timer/dpu_timestamp_info.json": json_lines([{"events": names}]),
    }


if __name__ == "__main__":
    for name, content in fixture_files().items():
        path = FIXTURES / "npu" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

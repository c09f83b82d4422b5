"""A synthetic ui_output folder with its kernel record: long waves on one CU, as a matrix kernel has them."""

from pathlib import Path

import msgspec
import numpy as np

_PROGRAM_LINES = 600
_INSTRUCTIONS_PER_WAVE = 8000
_SLOTS = 32
_HZ = 2_000_000_000
_KERNEL_BEGIN = 5 * 10**12


def make(folder: Path, scale: float) -> tuple[Path, int]:
    run = folder / "att"
    decoded = run / "ui_output_agent_300_dispatch_1"
    decoded.mkdir(parents=True, exist_ok=True)
    dice = np.random.default_rng(1)
    free_from = [1000 + 4 * place for place in range(_SLOTS)]
    index: dict[int, dict[int, dict[int, list[object]]]] = {}
    occupancy, events = [], 1
    for number in range(max(1, round(96 * scale))):
        ordinal, place = divmod(number, _SLOTS)
        simd, slot = divmod(place, 8)
        begin = free_from[place]
        instructions, states = _wave(dice, begin)
        end = begin + int(states[:, 1].sum())
        free_from[place] = end + 40
        name = f"se0_sm{simd}_sl{slot}_wv{ordinal}.json"
        wave = {"begin": begin, "cu": 1, "end": end, "simd": simd, "slot": slot}
        _write(
            decoded / name,
            {"wave": wave | {"instructions": instructions.tolist(), "timeline": states.tolist()}},
        )
        index.setdefault(simd, {}).setdefault(slot, {})[ordinal] = [name, begin, end]
        occupancy += [[begin, 1, simd, slot, 1, 1], [end, 1, simd, slot, 0, 1]]
        events += 1 + len(instructions) + len(states)
    events += len({row[0] for row in occupancy})  # the counter of resident waves

    last = max(free_from)
    code = [
        [f"v_fma_f32 v{n % 256}, v{n // 256}, v1, v2", 0, n, f"gemm.hip:{n // 8}", 1, 8 * n]
        for n in range(1, _PROGRAM_LINES + 1)
    ]
    _write(decoded / "code.json", {"code": code})
    _write(decoded / "filenames.json", {"gfxip": 9, "wave_filenames": {0: index}})
    _write(decoded / "occupancy.json", {"0": sorted(occupancy), "dispatches": {"1": "gemm"}})
    _write(decoded / "realtime.json", {"SE0": [[0, 0], [20 * last, last]]})
    times = f"{_KERNEL_BEGIN},{_KERNEL_BEGIN + last * 10**9 // _HZ + 1000}"
    (run / "1_kernel_trace.csv").write_text(
        "Kind,Agent_Id,Queue_Id,Dispatch_Id,Kernel_Name,Start_Timestamp,End_Timestamp\n"
        f"KERNEL_DISPATCH,GPU 0,1,1,gemm,{times}\n"
    )
    return run, events


def _wave(dice: np.random.Generator, begin: int) -> tuple[np.ndarray, np.ndarray]:
    """A quarter of the instructions stall, and each of those is a change of state."""
    stall = np.zeros(_INSTRUCTIONS_PER_WAVE, np.int64)
    stall[::4] = 4 * dice.geometric(0.1, len(stall) // 4)
    time = begin + np.cumsum(stall + 4) - stall - 4
    line = np.arange(len(stall)) % _PROGRAM_LINES + 1
    states = np.array([[4, 0], [2, 16]] * (len(stall) // 4))
    states[::2, 1] = stall[::4]
    return np.column_stack([time, np.full(len(stall), 6), stall, stall + 4, line]), states


def _write(path: Path, document: object) -> None:
    path.write_bytes(msgspec.json.encode(document))

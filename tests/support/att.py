"""A made-up rocprofv3 run with a thread trace, whose true times are known. It writes fixtures/att."""

import csv
import json
import random
import struct
import sys
from pathlib import Path
from typing import NamedTuple

PID, AGENT, DISPATCH, CODE_OBJECT, ENTRY = 4100, 40961, 2, 3, 0x1600
KERNEL = "saxpy"
KERNEL_BEGIN, KERNEL_END = 5_000_000_400_000, 5_000_000_403_400
GHZ, PEAK_MHZ = 2, 2200
REFERENCE_AHEAD_NS = 173_000_000_000
FOLDER = f"ui_output_agent_{AGENT}_dispatch_{DISPATCH}"
COUNTERS = ["SQ_BUSY_CU_CYCLES", "SQ_INSTS_VALU", "SQ_INSTS_LDS", "SQ_INSTS_SALU", "SQ_WAVES"]

# For each engine: the host time of its cycle 0, the host time of its first wave, whether it has pairs.
ENGINES = {
    0: (KERNEL_BEGIN - 10_000, KERNEL_BEGIN + 400, True),
    1: (KERNEL_BEGIN - 14_000, KERNEL_BEGIN + 520, True),
    2: (KERNEL_BEGIN - 7_000, KERNEL_BEGIN + 460, False),
}

# Text for gfx90a, encoded length, category, longest stall, source line.
PROGRAM = [
    ("s_load_dwordx4 s[0:3], s[4:5], 0x0", 8, 1, 0, 3),
    ("v_lshlrev_b32_e32 v0, 2, v0", 4, 6, 8, 4),
    ("s_waitcnt lgkmcnt(0)", 4, 9, 200, 4),
    ("global_load_dword v1, v0, s[0:1]", 8, 4, 12, 5),
    ("global_load_dword v2, v0, s[2:3]", 8, 4, 12, 5),
    ("s_waitcnt vmcnt(0)", 4, 9, 1600, 5),
    ("v_mfma_f32_16x16x4f32 a[0:3], v1, v2, a[0:3] cbsz:1 abid:1 blgp:1", 8, 6, 16, 6),
    ("v_fmac_f32_e32 v2, s6, v1", 4, 6, 8, 6),
    ("global_store_dword v0, v2, s[2:3]", 8, 4, 12, 6),
    ("s_endpgm", 4, 11, 0, 7),
]
WAITS_FOR = {2: [0], 5: [3, 4]}
ADDRESSES = [ENTRY + sum(row[1] for row in PROGRAM[:line]) for line in range(len(PROGRAM))]

GENERATION, OCCUPANCY, PERF, WAVE, INFO, EVENT, SHADER_DATA, REALTIME, FREQUENCY, OTHER_SIMD, LAUNCH = range(
    11
)
CRASH, FAIL, HANG = 100, 101, 102
"""Not the decoder's: these make the stand-in misbehave."""


class Wave(NamedTuple):
    engine: int
    cu: int
    simd: int
    slot: int
    begin: int
    end: int
    states: list
    instructions: list
    """Rows of time, category, stall, duration, position in `PROGRAM`, idle."""

    @property
    def traced(self):
        return self.cu == 1 and self.engine < 2

    def host_time(self, cycle):
        return ENGINES[self.engine][0] + cycle // GHZ


def _run_wave(dice, place, begin):
    time, states, instructions = begin, [], []
    for line, (_, _, category, longest, _) in enumerate(PROGRAM):
        idle, stall = dice.choice([0, 0, 4, 20]), dice.randint(longest // 5, longest // 4) * 4
        instructions.append([time + idle, category, stall, stall + 4, line, idle])
        states += [row for row in ([1, idle], [3 if category == 9 else 4, stall], [2, 4]) if row[1]]
        time += idle + stall + 4
    return Wave(*place, begin, time, states, instructions)


def waves():
    """Two waves, one after the other, in each of eight slots of each engine."""
    dice, made = random.Random(5), []
    for engine, (origin, first, _) in ENGINES.items():
        for index in range(8):
            place = (engine, index >> 2, index >> 1 & 1, index & 1)
            made.append(_run_wave(dice, place, (first - origin) * GHZ + 8 * index))
            made.append(_run_wave(dice, place, made[-1].end + 1200))
    return made


def occupancy(engine):
    own = [wave for wave in waves() if wave.engine == engine]
    return sorted(
        [time, *wave[1:4], start, 1] for wave in own for time, start in ((wave.begin, 1), (wave.end, 0))
    )


def pairs(engine):
    origin, _, has_pairs = ENGINES[engine]
    times = (KERNEL_BEGIN - 5_000, KERNEL_END + 3_000) if has_pairs else ()
    return [[(time - origin) * GHZ, (time + REFERENCE_AHEAD_NS) // 10] for time in times]


def counter_samples(engine):
    first = occupancy(engine)[0][0]
    return [[first + 600 * step, 500 + step, 40 * step, 0, step, 1, step % 2] for step in range(6)]


def statistics():
    """Hits, latency, stall and idle for each line of the program."""
    runs = [[wave.instructions[line] for wave in waves() if wave.traced] for line in range(len(PROGRAM))]
    return [[len(rows), *(sum(row[column] for row in rows) for column in (3, 2, 5))] for rows in runs]


def _listing():
    rows = [[f"; _Z5{KERNEL}PKfPff", 0, 0, KERNEL, CODE_OBJECT, ENTRY, 0, 0, 0, 0]]
    for line, (row, totals) in enumerate(zip(PROGRAM, statistics(), strict=True)):
        rows.append([row[0], 0, line + 1, f"saxpy.hip:{row[4]}", CODE_OBJECT, ADDRESSES[line], *totals])
    return rows


def _waitcnt():
    return [[wait + 1, [[load + 1, 0] for load in loads]] for wait, loads in WAITS_FOR.items()]


def write_json(path, document):
    path.write_text(json.dumps(document, separators=(",", ":"), sort_keys=True))


def write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows([header.split(), *rows])


def write_ui_output(folder):
    folder.mkdir(parents=True, exist_ok=True)
    index = {}
    for wave in filter(lambda wave: wave.traced, waves()):
        slot = index.setdefault(wave.engine, {}).setdefault(wave.simd, {}).setdefault(wave.slot, {})
        name = f"se{wave.engine}_sm{wave.simd}_sl{wave.slot}_wv{len(slot)}.json"
        body = {key: getattr(wave, key) for key in ("cu", "simd", "slot", "begin", "end")}
        body |= {"id": len(slot), "timeline": wave.states, "waitcnt": _waitcnt()}
        body["instructions"] = [[*row[:4], row[4] + 1] for row in wave.instructions]
        write_json(
            folder / name, {"name": f"SE{wave.engine}", "duration": wave.end - wave.begin, "wave": body}
        )
        slot[len(slot)] = [name, wave.begin, wave.end]
    about = {"gfxip": 9, "gfxv": "vega", "global_begin_time": 0, "version": "3.0.0"}
    write_json(folder / "filenames.json", about | {"counter_names": COUNTERS, "wave_filenames": index})
    write_json(folder / "code.json", {"code": _listing(), "version": "3.0.0"})
    kernels = {"dispatches": {"0": "0 / 0x0", "1": f"{CODE_OBJECT} / {ENTRY:#x}"}, "version": "3.0.0"}
    write_json(folder / "occupancy.json", {str(engine): occupancy(engine) for engine in ENGINES} | kernels)
    clocks = {f"SE{engine}": pairs(engine) for engine in ENGINES if pairs(engine)}
    write_json(folder / "realtime.json", clocks | {"metadata": {"frequency": 100_000_000}})
    write_json(folder / "se0_perfcounter.json", {"data": counter_samples(0)})


# A recording is the decoder's callbacks, one after the other, for tests/support/decoder_stand_in.c.


def record(kind, count=0, payload=b""):
    return struct.pack("<3Q", kind, count, len(payload)) + payload


def records(kind, layout, rows):
    return record(kind, len(rows), b"".join(struct.pack(layout, *row) for row in rows)) if rows else b""


def occupancy_record(rows):
    """Rows of time, CU, SIMD, slot, start, code object, address."""
    return records(OCCUPANCY, "<QQQxBBBI", [(row[6], row[5], *row[:5]) for row in rows])


def wave_record(cu, simd, slot, begin, end, states, instructions):
    """Instructions are rows of time, category, stall, duration, code object, address."""
    payload = struct.pack("<BBB13xqqQQ16x", cu, simd, slot, begin, end, len(states), len(instructions))
    payload += b"".join(struct.pack("<ii", *row) for row in states)
    for time, category, stall, duration, code_object, address in instructions:
        payload += struct.pack("<IiqQQ", stall << 8 | category, duration, time, address, code_object)
    return record(WAVE, 1, payload)


def recording(engine, code_object=CODE_OBJECT, load_base=0):
    data = record(GENERATION, 9)
    for wave in waves():
        if wave.traced and wave.engine == engine:
            rows = [[*row[:4], code_object, load_base + ADDRESSES[row[4]]] for row in wave.instructions]
            data += wave_record(*wave[1:7], rows)
    data += occupancy_record([[*row[:5], code_object, load_base + ENTRY] for row in occupancy(engine)])
    data += records(PERF, "<q4HBB6x", [] if engine else counter_samples(engine))
    return data + records(REALTIME, "<qQ8x", pairs(engine))


def raw_name(engine):
    return f"{PID}_{AGENT}_shader_engine_{engine}_{DISPATCH}.att"


def write_host_files(folder):
    folder.mkdir(parents=True, exist_ok=True)
    t = KERNEL_BEGIN
    write_csv(
        folder / f"{PID}_agent_info.csv",
        "Node_Id Logical_Node_Id Agent_Type Max_Engine_Clk_Fcompute Name Product_Name",
        [[0, 0, "CPU", 0, "Synthetic CPU", "Synthetic CPU"]]
        + [[node, node, "GPU", PEAK_MHZ, "gfx90a", "Synthetic Instinct"] for node in (1, 2)],
    )
    write_csv(
        folder / f"{PID}_kernel_trace.csv",
        "Kind Agent_Id Queue_Id Stream_Id Thread_Id Dispatch_Id Kernel_Name Correlation_Id Start_Timestamp"
        " End_Timestamp Workgroup_Size_X Grid_Size_X",
        [
            [
                "KERNEL_DISPATCH",
                "Agent 1",
                1,
                0,
                PID,
                1,
                "fill(float*, int)",
                3,
                t - 30_000,
                t - 27_000,
                64,
                4096,
            ],
            ["KERNEL_DISPATCH", "Agent 2", 2, 0, PID, DISPATCH, KERNEL, 4, t, KERNEL_END, 64, 3072],
        ],
    )
    write_csv(
        folder / f"{PID}_memory_copy_trace.csv",
        "Kind Direction Stream_Id Source_Agent_Id Destination_Agent_Id Correlation_Id Start_Timestamp"
        " End_Timestamp",
        [
            ["MEMORY_COPY", "MEMORY_COPY_HOST_TO_DEVICE", 0, "Agent 0", "Agent 2", 2, t - 55_000, t - 45_000],
            ["MEMORY_COPY", "MEMORY_COPY_DEVICE_TO_HOST", 0, "Agent 2", "Agent 0", 6, t + 9_000, t + 17_000],
        ],
    )
    header = "Domain Function Process_Id Thread_Id Correlation_Id Start_Timestamp End_Timestamp"
    calls = [("hipMemcpy", 2, -60, -43), ("hipLaunchKernel", 3, -40, -34), ("hipLaunchKernel", 4, -20, -12)]
    calls += [("hipMemcpy", 6, -8, 19)]
    for name, domain, rows in (
        ("hip", "HIP_RUNTIME_API_EXT", calls),
        ("marker", "MARKER_CORE_API", [("step", 1, -62, 21), ("launched", 5, -10, -10)]),
    ):
        rows = [[domain, call, PID, PID, number, t + 1000 * a, t + 1000 * b] for call, number, a, b in rows]
        write_csv(folder / f"{PID}_{name}_api_trace.csv", header, rows)


def write_run(folder):
    write_ui_output(folder / FOLDER)
    write_csv(
        folder / f"stats_{FOLDER}.csv",
        "CodeObj Vaddr Instruction Hitcount Latency Stall Idle Source",
        [[*row[4:6], row[0], *row[6:], row[3]] for row in _listing()],
    )
    write_host_files(folder / "host")
    for engine in ENGINES:
        (folder / "host" / raw_name(engine)).write_bytes(recording(engine))


if __name__ == "__main__":
    write_run(Path(sys.argv[1]))

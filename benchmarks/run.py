"""Runs tracemerge and its peers side by side, checks that our output is complete, and prints the ratios.

uv run --group bench python benchmarks/run.py [--traces FOLDER] [GROUP...]
"""

import argparse
import json
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path

from inputs import parquet, ranks, real, shapes, small
from measuring import Command, Cost, count_events, measure

HERE = Path(__file__).parent
MERGE: Command = [sys.executable, "-m", "tracemerge", "merge", "-q"]
SUMMARY: Command = [sys.executable, "-m", "tracemerge", "summary", "-q"]
QUERY: Command = [sys.executable, "-m", "tracemerge", "query", "-q"]
# It needs every edge, every parent and a join of all slices with themselves.
BY_OPERATOR = """
SELECT operator.name, sum(work.work_ns) FROM edge
JOIN slice work ON work.id = effect JOIN slice launch ON launch.id = cause
JOIN slice operator ON operator.id = launch.parent_id GROUP BY 1
"""
PEERS: Command = [sys.executable, HERE / "peers.py"]
DEPENDENCIES = (
    "attrs, click, isal.isal_zlib, loky, msgspec, numpy, perfetto.protos.perfetto.trace.perfetto_trace_pb2,"
    " pyarrow.compute, pyarrow.csv, rich.console, sortedcontainers, zlib_ng.zlib_ng"
)
READERS = {
    **dict.fromkeys(("nsys", "xplane", "rocprofv3_json", "att", "xdna", "perfetto"), ()),
    **dict.fromkeys(("zluda", "hip", "strace", "orc"), ()),
    "telemetry": ("--set", "timezone=UTC"),
    "logs": ("--set", "timezone=UTC", "--set", "date=2026-03-01"),
}
Row = tuple[str, str, str, str, str]


class Bench:
    def __init__(self, folder: Path, repeats: int, traces: Path | None) -> None:
        self._folder, self._repeats, self._traces = folder, repeats, traces
        self._output = folder / "out.pftrace"
        self.missed = False

    def _made(self, name: str, make: Callable[[Path], tuple[Path, int]]) -> tuple[Path, int]:
        """Inputs are kept, so that a folder given with --folder makes them only once."""
        place, note = self._folder / name, self._folder / f"{name}.made"
        if not note.exists():
            place.mkdir(exist_ok=True)
            path, events = make(place)
            note.write_text(json.dumps([str(path), events]))
        path, events = json.loads(note.read_text())
        return Path(path), events

    def _merging(self, path: Path, *options: str | Path) -> Command:
        return [*MERGE, path, "-o", self._output, *options]

    def _combining(self, folder: Path) -> Command:
        files = sorted(folder.iterdir())
        return [sys.executable, "-m", "viztracer", "--combine", *files, "-o", self._folder / "peer.json"]

    def _check_output(self, events: int, arguments: int | None = None) -> None:
        found = count_events(self._output)
        if events != found.slices + found.counter_values or arguments not in (None, found.arguments):
            raise SystemExit(f"expected {events} events and {arguments} arguments, found {found}")

    def _check_slices(self, slices: int) -> None:
        if slices != (found := count_events(self._output).slices):
            raise SystemExit(f"expected {slices} slices and instants, found {found}")

    def _verdict(self, target: str, is_met: bool) -> str:
        self.missed |= not is_met
        return f"{target}: {'met' if is_met else 'MISSED'}"

    def _eight_ranks(self) -> tuple[Path, int]:
        return self._made("ranks8", lambda place: ranks.make_ranks(place, 8))

    def real(self) -> Iterator[Row]:
        if self._traces is None:
            return
        name = f"real {self._traces.resolve().name}"
        folder, slices = made = self._made(name, partial(real.unpacked, given=self._traces))
        size = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
        ours, combine = measure(self._merging(folder), self._combining(folder), repeats=self._repeats)
        self._check_slices(slices)
        speed = combine.seconds / ours.seconds
        title = f"real traces, {size:.0f} MB, against `viztracer --combine`"
        yield title, _cost(ours), _cost(combine), f"{speed:.1f}× as fast", self._verdict("2×", speed >= 2)
        yield self._share("the main process's share of the CPU time", ours, 20)

        tenfold, slices = self._made(f"{name} 10", partial(real.copies, original=made, count=10))
        (large,) = measure(self._merging(tenfold))
        self._check_slices(slices)
        yield self._share("the same, on ten times as much", large, 10)

        with tempfile.TemporaryDirectory(dir=self._folder) as cache:
            (first,) = measure(self._merging(folder, "--cache", cache))
            cut = self._merging(folder, "--cache", cache, "--from", "100ms", "--to", "110ms")
            (window,) = measure(cut, repeats=self._repeats)
        share, title = (
            window.seconds / first.seconds,
            "a 10 ms window from the cache, against the first merge",
        )
        yield title, _cost(window), _cost(first), f"{share:.2f}× time", self._verdict("0.3×", share <= 0.3)

    def _share(self, title: str, cost: Cost, most: int) -> Row:
        percent = 100 * cost.main_share
        verdict = self._verdict(f"{most}%", percent <= most)
        return title, _cost(cost), f"{cost.cpu_seconds:.1f} s CPU", f"{percent:.0f}%", verdict

    def small(self) -> Iterator[Row]:
        one, _ = self._made("tiny_traces 1", partial(small.tiny_traces, count=1))
        for title, make, most in (
            ("2,000 traces of 20 events, against one", small.tiny_traces, 4),
            ("2,000 unrelated files beside that one", small.unrelated_files, 0.5),
        ):
            folder, events = self._made(make.__name__, partial(make, count=2000))
            base, cost = measure(self._merging(one), self._merging(folder), repeats=self._repeats)
            self._check_output(events)
            each = 1000 * (cost.seconds - base.seconds) / 2000
            verdict = self._verdict(f"{most} ms", each <= most)
            yield title, _cost(cost), _cost(base), f"{each:.2f} ms each", verdict
        (few, _), (many, events) = (
            self._made(f"short_ranks {count}", partial(small.short_ranks, count=count))
            for count in (128, 1024)
        )
        # The page holds the summary.
        commands = (self._merging(folder, "--report", self._folder / "report.html") for folder in (few, many))
        base, cost = measure(*commands, repeats=self._repeats)
        self._check_output(events)
        time, title = cost.seconds / base.seconds, "1,024 ranks, merged and summarised, against 128"
        yield title, _cost(cost), _cost(base), f"{time:.1f}× time", self._verdict("10×", time <= 10)

    def ranks(self) -> Iterator[Row]:
        folder, events = self._eight_ranks()
        files, theirs = sorted(folder.iterdir()), self._folder / "peer.json"
        ours, combine = measure(self._merging(folder), self._combining(folder), repeats=self._repeats)
        self._check_output(events, 8 * ranks.arguments_per_copy())
        measure(self._merging(folder, "--no-overview"))
        size, given = self._output.stat().st_size / 1e6, sum(file.stat().st_size for file in files) / 1e6
        (script,) = measure([*PEERS, "json_script", theirs, *files])
        speed = combine.seconds / ours.seconds
        verdict = self._verdict("2×", speed >= 2)
        yield (
            "8 ranks, against `viztracer --combine`",
            _cost(ours),
            _cost(combine),
            f"{speed:.1f}× as fast",
            verdict,
        )
        yield (
            "8 ranks, against a `json.load` script",
            _cost(ours),
            _cost(script),
            f"{script.seconds / ours.seconds:.1f}× as fast",
            "",
        )
        verdict = self._verdict("700 MB", ours.megabytes <= 700)
        yield (
            "8 ranks, peak memory",
            f"{ours.megabytes:.0f} MB",
            f"{combine.megabytes:.0f} MB",
            f"1/{combine.megabytes / ours.megabytes:.1f}",
            verdict,
        )
        verdict = self._verdict("1/16", given / size >= 16)
        yield (
            "8 ranks, output without the overview against the JSON",
            f"{size:.1f} MB",
            f"{given:.0f} MB",
            f"1/{given / size:.1f}",
            verdict,
        )

    def scale(self) -> Iterator[Row]:
        eight, _ = self._eight_ranks()
        for title, name, make in (
            ("80 ranks", "ranks80", ranks.make_ranks),
            ("one file as long", "long80", ranks.make_long_run),
        ):
            path, events = self._made(name, partial(make, count=80))
            base, cost = measure(self._merging(eight), self._merging(path), repeats=self._repeats)
            self._check_output(events, 80 * ranks.arguments_per_copy())
            time, memory = cost.seconds / base.seconds, cost.megabytes / base.megabytes
            verdict = self._verdict("11×, 1.5×", time <= 11 and memory <= 1.5)
            yield (
                f"{title}, against our 8",
                _cost(cost),
                _cost(base),
                f"{time:.1f}× time, {memory:.2f}× memory",
                verdict,
            )

    def answers(self) -> Iterator[Row]:
        (eight, _), saved = self._eight_ranks(), self._folder / "saved.parquet"
        eighty, _ = self._made("ranks80", partial(ranks.make_ranks, count=80))
        measure([*MERGE, eight, "-o", saved])
        query: Command = [*QUERY, "--sql", BY_OPERATOR]
        commands = self._merging(eight), [*SUMMARY, eight], [*SUMMARY, saved], [*query, eight]
        merge, summary, of_saved, answer = measure(*commands, repeats=self._repeats)
        (large,) = measure([*query, eighty])
        for title, cost, base in (
            ("`summary` of 8 ranks, against their merge", summary, merge),
            ("`summary` of their saved Parquet, against that of the ranks", of_saved, summary),
            ("`query` of their device time by operator, against their merge", answer, merge),
            ("the same of 80 ranks, against 8", large, answer),
        ):
            yield title, _cost(cost), _cost(base), f"{cost.seconds / base.seconds:.1f}× time", ""

    def parquet(self) -> Iterator[Row]:
        for order in ("in time order", "shuffled"):
            make = partial(parquet.make, scale=1, shuffled=order == "shuffled")
            folder, events = self._made(f"parquet {order}", make)
            (ours,) = measure(self._merging(folder), repeats=self._repeats)
            self._check_output(events, 2 * events)
            (builder,) = measure(
                [*PEERS, "streaming_builder", self._folder / "peer", folder / "slices.parquet"]
            )
            speed = builder.seconds / ours.seconds
            title = f"5 M slices from Parquet, {order}, against Perfetto's streaming builder"
            yield (
                title,
                _cost(ours),
                _cost(builder),
                f"{speed:.1f}× as fast",
                self._verdict("10×", speed >= 10),
            )

    def readers(self) -> Iterator[Row]:
        for name, options in READERS.items():
            path, events = self._made(
                name, lambda place, name=name: import_module(f"inputs.{name}").make(place, 1)
            )
            files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
            reading: Command = [*PEERS, "plain_read", "", *files]
            ours, plain = measure(self._merging(path, *options), reading, repeats=self._repeats)
            self._check_output(events)
            size = sum(file.stat().st_size for file in files) / 1e6
            title = f"{name}, {size:.0f} MB, against a plain read"
            yield (
                title,
                _cost(ours),
                f"{plain.seconds:.2f} s",
                f"{events / ours.seconds / 1e3:,.0f} k events/s",
                "",
            )

    def shapes(self) -> Iterator[Row]:
        for title, make, count in shapes.SHAPES:
            (small, _), (large, events) = (
                self._made(f"{make.__name__} {size}", partial(make, count=size))
                for size in (count, 10 * count)
            )
            base, cost = measure(self._merging(small), self._merging(large), repeats=self._repeats)
            self._check_output(events)
            time = cost.cpu_seconds / base.cpu_seconds
            yield (
                f"{title.format(10 * count)}, against a tenth",
                *(f"{own.cpu_seconds:.1f} s CPU, {own.megabytes:.0f} MB" for own in (cost, base)),
                f"{time:.1f}× CPU time",
                self._verdict("11×, 600 MB", time <= 11 and cost.megabytes <= 600),
            )

    def start(self) -> Iterator[Row]:
        # These are short, so they get more runs.
        repeats, demo = 5 * self._repeats, HERE.parent / "fixtures/demo"
        importing: Command = [sys.executable, "-c", f"import {DEPENDENCIES}"]
        ours, imports = measure(self._merging(demo), importing, repeats=repeats)
        extra = ours.seconds - imports.seconds
        title = "the README's example, against importing our dependencies"
        yield (
            title,
            f"{ours.seconds:.2f} s",
            f"{imports.seconds:.2f} s",
            f"{extra:+.2f} s",
            self._verdict("+0.5 s", extra <= 0.5),
        )


def _cost(cost: Cost) -> str:
    return f"{cost.seconds:.1f} s, {cost.megabytes:.0f} MB"


def main() -> None:
    groups = ["real", "small", "ranks", "scale", "answers", "parquet", "readers", "shapes", "start"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", default=groups, help=f"of {', '.join(groups)}")
    parser.add_argument("--traces", type=Path, help="a folder of Chrome JSON traces, for the group `real`")
    parser.add_argument("--folder", type=Path, help="keep the inputs (15 GB) here for the next run")
    parser.add_argument(
        "--repeats", type=int, default=3, help="runs to take the median of; the slow peers run once"
    )
    options = parser.parse_args()
    if unknown := set(options.groups) - set(groups):
        parser.error(f"unknown group {unknown.pop()}")
    if options.groups is not groups and "real" in options.groups and not options.traces:
        parser.error("the group `real` needs --traces")
    with tempfile.TemporaryDirectory() as temporary:
        (folder := (options.folder or Path(temporary)).absolute()).mkdir(exist_ok=True)
        # Installed packages have their bytecode cached, so every process here gets that.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.pop("TRACEMERGE_CACHE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        bench = Bench(folder, options.repeats, options.traces)
        print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
        print("| Work | tracemerge | Compared with | Result | Target |\n|---|---|---|---|---|")
        for group in options.groups:
            for row in getattr(bench, group)():
                print(f"| {' | '.join(row)} |", flush=True)
    sys.exit(bench.missed)


if __name__ == "__main__":
    main()

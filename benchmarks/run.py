"""Runs tracemerge and its peers side by side, checks that our output is complete, and prints the ratios.

uv run --group bench python benchmarks/run.py [--traces FOLDER] [--baseline COMMAND] [GROUP...]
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
from importlib.util import find_spec
from pathlib import Path

from inputs import nsys, parquet, ranks, real, shapes, small
from measuring import Command, Cost, count_events, measure

HERE = Path(__file__).parent
OURS: Command = [Path(sys.executable).with_name("tracemerge")]
PEERS: Command = [sys.executable, HERE / "peers.py"]
# It needs every edge, every parent and a join of all slices with themselves.
BY_OPERATOR = """
SELECT operator.name, sum(work.work_ns) FROM edge
JOIN slice work ON work.id = effect JOIN slice launch ON launch.id = cause
JOIN slice operator ON operator.id = launch.parent_id GROUP BY 1
"""
READERS = {
    **dict.fromkeys(("nsys", "xplane", "rocprofv3_json", "att", "xdna", "perfetto"), ()),
    **dict.fromkeys(("zluda", "hip", "strace", "orc"), ()),
    "telemetry": ("--set", "timezone=UTC"),
    "logs": ("--set", "timezone=UTC", "--set", "date=2026-03-01"),
}
USUAL_GROUPS = ["real", "start", "one", "saved", "nsys", "small", "scale"]
FURTHER_GROUPS = ["parquet", "readers", "shapes"]
MOST_MEGABYTES = 600
# Times vary by a tenth from run to run, so a row that near its target meets it.
PLAY = 1.1
Row = tuple[str, str, str, str, str]


class Bench:
    def __init__(self, folder: Path, repeats: int, traces: Path | None, baseline: Path | None) -> None:
        self._folder, self._repeats, self._traces, self._baseline = folder, repeats, traces, baseline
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
        return [*OURS, "merge", "-q", path, "-o", self._output, *options]

    def _answering(self, path: Path) -> dict[str, Command]:
        return {
            "summary": [*OURS, "summary", "-q", path],
            "query": [*OURS, "query", "-q", path, "--sql", BY_OPERATOR],
            "diff": [*OURS, "diff", "-q", path, path],
        }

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

    def _against(self, title: str, ours: Cost, other: Cost, most: float) -> Row:
        ratio = ours.seconds / other.seconds
        verdict = self._verdict(f"{most:.2g}×", ratio <= PLAY * most)
        return title, _cost(ours), _cost(other), f"{ratio:.2f}× the time", verdict

    def _ranks(self, count: int) -> tuple[Path, int]:
        return self._made(f"ranks{count}", partial(ranks.make_ranks, count=count))

    def real(self) -> Iterator[Row]:
        if self._traces is None:
            return
        folder, slices = self._made(
            f"real {self._traces.resolve().name}", partial(real.unpacked, given=self._traces)
        )
        files, saved = sorted(folder.iterdir()), self._folder / "real.pftrace"
        title = f"real traces, {sum(file.stat().st_size for file in files) / 1e6:.0f} MB"
        commands: list[Command] = [
            [*OURS, "merge", "-q", folder, "-o", saved],
            self._merging(saved),
            [sys.executable, "-m", "viztracer", "--combine", *files, "-o", self._folder / "peer.json"],
        ]
        if self._baseline:
            commands.append([self._baseline, "merge", "-q", folder, "-o", self._folder / "earlier.pftrace"])
        ours, again, combine, *earlier = measure(*commands, repeats=self._repeats)
        self._check_slices(slices)
        yield from (self._against(f"{title}, against the baseline", ours, each, 0.9) for each in earlier)
        speed = f"{combine.seconds / ours.seconds:.1f}× as fast"
        yield f"{title}, against `viztracer --combine`", _cost(ours), _cost(combine), speed, ""
        yield self._against("their `.pftrace` merged again, against that merge", again, ours, 1)

    def start(self) -> Iterator[Row]:
        # These are short, so they get more runs.
        commands: list[Command] = [[*OURS, "--help"], [sys.executable, "-c", "import click"]]
        ours, click = measure(*commands, repeats=10 * self._repeats)
        yield self._against("`--help`, against importing click", ours, click, 3)

    def one(self) -> Iterator[Row]:
        (one, _), saved = self._ranks(1), self._folder / "one.pftrace"
        if find_spec("hta"):
            commands: list[Command] = [self._answering(one)["summary"], [*PEERS, "hta_breakdowns", "", one]]
            ours, theirs = measure(*commands, repeats=self._repeats)
            yield self._against(
                "`summary` of one trace of 41 MB, against HolisticTraceAnalysis", ours, theirs, 1 / 3
            )
        commands = [[*OURS, "merge", "-q", one, "-o", saved], self._merging(saved)]
        first, again = measure(*commands, repeats=self._repeats)
        yield self._against("that trace's `.pftrace` merged again, against its merge", again, first, 1)

    def saved(self) -> Iterator[Row]:
        (eight, _), saved = self._ranks(8), self._folder / "saved.parquet"
        measure([*OURS, "merge", "-q", eight, "-o", saved])
        for name, command in self._answering(saved).items():
            ours, of_inputs = measure(command, self._answering(eight)[name], repeats=self._repeats)
            yield self._against(
                f"`{name}` of a saved Parquet file, against its 8 ranks", ours, of_inputs, 0.4
            )

    def nsys(self) -> Iterator[Row]:
        path, events = self._made("nsys", partial(nsys.make, scale=1))
        theirs, ours = measure([*PEERS, "sqlite_rows", "", path], self._merging(path), repeats=self._repeats)
        self._check_output(events)
        yield self._against(
            f"an Nsight export of {events:,} rows, against sqlite3 fetching them", ours, theirs, 3.5
        )

    def small(self) -> Iterator[Row]:
        folder, events = self._made("short_ranks 1024", partial(small.short_ranks, count=1024))
        # The page holds the summary.
        summarising = self._merging(folder, "--report", self._folder / "report.html")
        both, alone = measure(summarising, self._merging(folder), repeats=self._repeats)
        self._check_output(events)
        verdict = self._verdict("12 ms", both.seconds <= PLAY * 0.012 * 1024)
        for title, cost, target in (("merged and summarised", both, verdict), ("only merged", alone, "")):
            yield (
                f"1,024 small ranks, {title}",
                _cost(cost),
                "",
                f"{cost.seconds / 1.024:.1f} ms each",
                target,
            )

    def scale(self) -> Iterator[Row]:
        (eight, _), (eighty, events) = self._ranks(8), self._ranks(80)
        usual, tenfold = (
            {"merge": self._merging(path), "inspect": [*OURS, "inspect", "-q", path], **self._answering(path)}
            for path in (eight, eighty)
        )
        for name in usual:
            base, cost = measure(usual[name], tenfold[name])
            time = cost.seconds / base.seconds
            verdict = self._verdict(
                "10×, 600 MB", time <= PLAY * 10 and cost.megabytes <= PLAY * MOST_MEGABYTES
            )
            yield (
                f"`{name}` of 80 ranks, against 8",
                _cost(cost),
                _cost(base),
                f"{time:.1f}× the time",
                verdict,
            )
        self._check_output(events, 80 * ranks.arguments_per_copy())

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
                "",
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
                self._verdict("10×, 600 MB", time <= PLAY * 10 and cost.megabytes <= PLAY * MOST_MEGABYTES),
            )


def _cost(cost: Cost) -> str:
    return f"{cost.seconds:.3g} s, {cost.megabytes:.0f} MB"


def main() -> None:
    groups = USUAL_GROUPS + FURTHER_GROUPS
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "groups", nargs="*", metavar="GROUP", default=USUAL_GROUPS, help=f"of {', '.join(groups)}"
    )
    parser.add_argument("--traces", type=Path, help="a folder of Chrome JSON traces, for the group `real`")
    parser.add_argument(
        "--baseline", type=Path, help="the `tracemerge` of another version, for the group `real`"
    )
    parser.add_argument("--folder", type=Path, help="keep the inputs (5 GB) here for the next run")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(groups):
        parser.error(f"unknown group {unknown.pop()}")
    if options.groups is not USUAL_GROUPS and "real" in options.groups and not options.traces:
        parser.error("the group `real` needs --traces")
    with tempfile.TemporaryDirectory() as temporary:
        (folder := (options.folder or Path(temporary)).absolute()).mkdir(exist_ok=True)
        # Installed packages have their bytecode cached, so every process here gets that.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.pop("TRACEMERGE_CACHE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        bench = Bench(folder, options.repeats, options.traces, options.baseline)
        print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
        print("| Work | tracemerge | Compared with | Result | Target |\n|---|---|---|---|---|")
        for group in options.groups:
            for row in getattr(bench, group)():
                print(f"| {' | '.join(row)} |", flush=True)
    sys.exit(bench.missed)


if __name__ == "__main__":
    main()

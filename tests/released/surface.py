"""Describes what the installed tracemerge offers its users.

`surface.json` is this script's output under the release, commit 83aa402. Only a release may replace it.
"""

import inspect
import json
import pkgutil
import signal
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Unpack, get_args, get_origin, get_type_hints

import click
import pyarrow.parquet as pq

import tracemerge
from tracemerge.cli.program import commands
from tracemerge.exporters.registry import exporters
from tracemerge.sources.registry import readers
from tracemerge.timeline import Recorder, merged
from tracemerge.timeline.model import events

MANIFEST = Path(__file__).parents[2] / "fixtures/released/merge.toml"
COMMAND = [sys.executable, "-m", "tracemerge"]
ROOT_PACKAGES = [
    "tracemerge",
    "tracemerge.clocksync",
    "tracemerge.exporters",
    "tracemerge.sources",
    "tracemerge.timeline",
]

# The docs offer these, though no `__all__` of the release has them.
DOCUMENTED = [
    "tracemerge.exporters.flat.flat_batches",
    "tracemerge.timeline.merged.Carried",
    "tracemerge.timeline.merged.MergedSource",
    "tracemerge.timeline.merged.MergedTrack",
    "tracemerge.timeline.merged.Relocation",
    "tracemerge.timeline.merged.TrackKind",
]


def released():
    return json.loads(Path(__file__).with_name("surface.json").read_text())


def python_names():
    """Each public name and member, with its parameters as [name, kind, has a default] if it is callable."""
    packages = set(ROOT_PACKAGES)
    for root in ROOT_PACKAGES:
        below = pkgutil.walk_packages(import_module(root).__path__, f"{root}.")
        packages |= {module.name for module in below if module.ispkg}
    listed = [f"{p}.{name}" for p in packages for name in getattr(import_module(p), "__all__", ())]

    found = {}
    for name in [*listed, *DOCUMENTED]:
        module, _, attribute = name.rpartition(".")
        value = getattr(import_module(module), attribute)
        found[name] = _parameters(value)
        if inspect.isclass(value):
            found |= _members(name, value)
    # Users are handed these, and never import or make them.
    clock_report = get_args(get_type_hints(tracemerge.Report)["clocks"])[0]
    found |= _members("tracemerge.Report.clocks[]", clock_report)
    found |= _members("tracemerge.Report.clocks[].plot", get_type_hints(clock_report)["plot"])
    found |= _members("tracemerge.timeline.Recorder.spill()", get_type_hints(Recorder.spill)["return"])
    findings = get_type_hints(merged.Relocation)["findings"]
    found |= _members("tracemerge.timeline.merged.Relocation.findings", findings)
    return found


def _members(owner, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("tracemerge")]
    names = {name for base in ours for name in [*vars(base), *inspect.get_annotations(base)]}
    return {f"{owner}.{name}": _parameters(getattr(cls, name, None)) for name in names if name[0] != "_"}


def _parameters(value):
    if inspect.isclass(value):
        value = value.__init__
    # What Python itself gives to an enumeration, an exception or a protocol is no promise of ours.
    if not (inspect.isroutine(value) and getattr(value, "__module__", "").startswith("tracemerge")):
        return None
    found = []
    for parameter in inspect.signature(value).parameters.values():
        if get_origin(parameter.annotation) is Unpack:
            (keywords,) = get_args(parameter.annotation)
            optional = keywords.__optional_keys__
            found += [[name, "KEYWORD_ONLY", name in optional] for name in keywords.__annotations__]
        elif parameter.name != "self":
            has_default = parameter.default is not parameter.empty or parameter.kind.name.startswith("VAR_")
            found.append([parameter.name, parameter.kind.name, has_default])
    return found


def command_line():
    for name, command in {"tracemerge": commands, **commands.commands}.items():
        yield name
        for option in command.params:
            if isinstance(option, click.Argument):
                yield f"{name} takes {'many arguments' if option.nargs < 0 else 'an argument'}"
                continue
            for flag in option.opts + option.secondary_opts:
                yield f"{name} {flag}" if option.is_flag else f"{name} {flag} VALUE"
                if option.multiple:
                    yield f"{name} {flag} can be repeated"
                if option.envvar:
                    yield f"{name} {flag} defaults to ${option.envvar}"
    yield from commands.context_settings["help_option_names"]


def required_on_command_line():
    for name, command in commands.commands.items():
        for option in command.params:
            if option.required:
                yield f"{name} {'ARGUMENT' if isinstance(option, click.Argument) else option.opts[-1]}"


def exit_codes():
    cases = {
        "written with warnings": ["merge", MANIFEST, "-o", "out.pftrace"],
        "a skipped record under --strict": ["merge", MANIFEST, "-o", "out.pftrace", "--strict"],
        "no trace": ["inspect", MANIFEST.with_name("README.md")],
        "unknown flag": ["merge", "--no-such-flag"],
        "unknown output suffix": ["merge", MANIFEST, "-o", "out.unknown"],
        "sampled command exits with 7": ["sample-clocks", "--", "sh", "-c", "exit 7"],
        "sampled command is missing": ["sample-clocks", "--", "./missing"],
    }
    with tempfile.TemporaryDirectory() as folder:
        for case, arguments in cases.items():
            result = subprocess.run([*COMMAND, *arguments], cwd=folder, capture_output=True, timeout=120)
            yield f"{case}: {result.returncode}"
    for stop in (signal.SIGINT, signal.SIGTERM):
        yield f"{stop.name}: {_status_after(stop)}"


def _status_after(stop):
    with subprocess.Popen(
        [*COMMAND, "inspect", "-"],
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        # A shell's background jobs inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # More than a pipe holds, so this returns only once the program is reading.
        process.stdin.write(bytes(2**21))
        process.stdin.flush()
        process.send_signal(stop)
        process.stdin.close()
        return process.wait(120)


def manifest_keys():
    tables = {
        "source": tracemerge.Source,
        "clocks": tracemerge.ClockSpec,
        "sync": tracemerge.Sync,
        "match": tracemerge.Match,
        "match.side": tracemerge.Events,
    }
    for table, cls in tables.items():
        yield from (f"{table}.{name}" for name, kind, _ in _parameters(cls) if kind != "VAR_KEYWORD")


def reader_options():
    for name, reader in readers().by_name.items():
        yield name
        for key, option in getattr(reader, "options", {}).items():
            yield f"{name} {key}"
            yield from (f"{name} {key}={choice}" for choice in option.choices)


def output_suffixes():
    for name, exporter in exporters().by_name.items():
        yield from (f"{name} {suffix}" for suffix in exporter.suffixes)


def report_keys():
    report = json.loads(tracemerge.inspect(MANIFEST).to_json())
    clock = report["clocks"][0]
    tables = {"": report, "sources.": report["sources"][0], "clocks.": clock, "clocks.plot.": clock["plot"]}
    return [prefix + key for prefix, table in tables.items() for key in table]


def parquet_columns():
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "out.parquet")
        tracemerge.merge(MANIFEST, output)
        metadata = [f"metadata {key.decode()}" for key in pq.read_metadata(output).metadata]
        return [*_columns(pq.read_schema(output)), *metadata]


def batch_columns():
    (batch,) = tracemerge.batches(MANIFEST)
    return _columns(batch.schema)


def exporter_columns():
    return _columns(events.PLACED)


def _columns(schema):
    return [f"{field.name}: {field.type}" for field in schema]


OFFERS = [
    command_line,
    exit_codes,
    manifest_keys,
    reader_options,
    output_suffixes,
    report_keys,
    parquet_columns,
    batch_columns,
    exporter_columns,
]

if __name__ == "__main__":
    # One entry on each line.
    names = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in sorted(python_names().items())]
    lists = {offer.__name__: sorted(offer()) for offer in [*OFFERS, required_on_command_line]}
    print('{\n"python_names": {\n' + ",\n".join(names) + "\n}," + json.dumps(lists, indent=0)[1:])

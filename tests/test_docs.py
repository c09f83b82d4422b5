"""In the docs, `sh`, `python` and `sql` blocks run, `toml` blocks are valid, and links lead somewhere."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import tracemerge
from support.command import environment, run
from support.data import FIXTURES, ROOT
from support.reading import read
from support.trace_processor import Trace
from tracemerge.inputs.manifest_file import read_manifest
from tracemerge.sources import Input

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), *sorted(FIXTURES.rglob("README.md"))]
PAGES_WITH_OUTPUT = [ROOT / "docs/diff.md", ROOT / "docs/tutorial.md"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language, besides=()):
    pages = [page for page in PAGES if blocks(page, language) and page not in besides]
    return [pytest.param(page, id=str(page.relative_to(ROOT))) for page in pages]


@pytest.fixture
def run_there(tmp_path):
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def run_script(*command):
        result = subprocess.run(
            command, cwd=tmp_path, env=environment(PATH=path), capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result

    return run_script


@pytest.mark.parametrize("page", pages_with("sh", besides=PAGES_WITH_OUTPUT))
def test_commands(page, run_there):
    # The tests already run in the environment that `uv run` would make.
    result = run_there("sh", "-ec", "".join(blocks(page, "sh")).replace("uv run ", ""))
    if page == ROOT / "README.md":
        merged, summarised = blocks(page, "text")
        assert result.stderr == merged and result.stdout.startswith(summarised)


@pytest.mark.parametrize("page", PAGES_WITH_OUTPUT, ids=lambda page: page.name)
def test_each_command_begins_with_the_output_below_it(page, run_there):
    examples = [section.split("```") for section in page.read_text().split("```sh\n")[1:]]
    compared = 0
    for command, *rest in examples:
        printed = run_there("sh", "-ec", command).stdout.splitlines()
        for shown in (block.splitlines()[1:] for block in rest[1::2] if block.startswith("text\n")):
            compared += 1
            for line, actual in zip(shown, printed[: len(shown)], strict=True):
                # A page may leave out a table's last column, which is as wide as its content.
                assert actual.split()[: len(line.split())] == line.split()
    assert compared == len(blocks(page, "text")) > 0


@pytest.mark.parametrize("page", pages_with("python"))
def test_python(page, run_there):
    for block in blocks(page, "python"):
        run_there(sys.executable, "-c", block)


@pytest.mark.parametrize("sql", blocks(ROOT / "docs/query.md", "sql"), ids=lambda sql: sql[7:20])
def test_queries_find_something(sql):
    inputs = FIXTURES / ("ranks/offsets" if "collective" in sql else "transformer")
    assert len(tracemerge.query(inputs, sql, jobs=1))


@pytest.mark.parametrize("page", pages_with("toml"))
def test_manifests(page, tmp_path):
    for block in blocks(page, "toml"):
        if "project" not in tomllib.loads(block):
            (tmp_path / "merge.toml").write_text(block)
            manifest = read_manifest(Input(tmp_path / "merge.toml"))
            assert (
                manifest.sources
                or manifest.syncs
                or manifest.matches
                or manifest.communication
                or manifest.clocks
            )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_plugin_installed_as_its_own_package(tmp_path):
    page, package, site = ROOT / "docs/plugins.md", tmp_path / "package", tmp_path / "site"
    package.mkdir()
    (package / "dsp_reader.py").write_text(blocks(page, "python")[0])
    (package / "pyproject.toml").write_text(blocks(page, "toml")[0] + 'broken = "no_such_module:Reader"\n')
    (tmp_path / "dsp.log").write_text(blocks(page, "text")[0])
    build = "from setuptools import build_meta; build_meta.build_wheel('.')"
    subprocess.run([sys.executable, "-c", build], cwd=package, check=True, capture_output=True)
    subprocess.run([sys.executable, "-m", "zipfile", "-e", *package.glob("*.whl"), site], check=True)

    installed = {"PYTHONPATH": str(site)}
    result = run("merge", FIXTURES / "demo", "dsp.log", "-o", "out.pftrace", cwd=tmp_path, env=installed)
    assert re.search(r"dsp\.log +dsp +2 events +sampled", result.stderr)
    assert "warning: plugin no_such_module:Reader was left out" in result.stderr
    (fft,) = Trace(tmp_path / "out.pftrace").slices("name = 'fft'")
    assert (fft.path, fft.ts, fft.dur) == (("DSP 0", "Core 0"), 156_950_000_200 + 10_417, 114_583)
    assert "The job log of a DSP. (plugin)" in run("formats", env=installed).stdout


def test_the_gpu_reader_gets_its_arrows(tmp_path):
    namespace = {}
    exec(blocks(ROOT / "docs/plugins.md", "python")[1], namespace)
    lines = "call launch 10 20 5 1", "call launch 30 40 5 2", "kernel b 70 90 7 2", "kernel a 50 60 7 1"
    (tmp_path / "toy.txt").write_text("\n".join(lines))
    arrows = read(namespace["ToyGpuReader"](), tmp_path / "toy.txt").links
    assert sorted((cause.begin, effect.name) for cause, effect in arrows) == [(10, "a"), (30, "b")]

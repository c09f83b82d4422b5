import shutil
import subprocess
from pathlib import Path

import pytest

from support import att
from support.data import FIXTURES


@pytest.fixture
def run(tmp_path):
    """A copy of the synthetic run, to change."""
    return Path(shutil.copytree(FIXTURES / "att", tmp_path / "run"))


@pytest.fixture
def folder(run):
    return run / att.FOLDER


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    """A folder with the stand-in as it behaves `before` and `after` the decoder got handles."""
    compiler = shutil.which("cc") or pytest.skip("needs a C compiler")
    built = tmp_path_factory.mktemp("decoders")
    for name, flags in (("before", []), ("after", ["-DWITH_HANDLES"])):
        (built / name / "lib").mkdir(parents=True)
        library = built / name / "lib" / "librocprof-trace-decoder.so.0.2"
        source = Path(att.__file__).with_name("decoder_stand_in.c")
        subprocess.run([compiler, "-shared", "-fPIC", *flags, source, "-o", library], check=True)
    return built


@pytest.fixture
def stand_in(stand_ins, monkeypatch):
    monkeypatch.setenv("ROCPROF_TRACE_DECODER_LIB", str(stand_ins / "before" / "lib"))


@pytest.fixture
def no_decoder(monkeypatch):
    for name in ("ROCPROF_TRACE_DECODER_LIB", "LD_LIBRARY_PATH", "ROCM_HOME", "ROCM_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("tracemerge.sources.att.decoder._USUAL_FOLDER", Path("/nowhere"))
    monkeypatch.setattr("tracemerge.sources.att.decoder._PACKAGES", ())
    monkeypatch.setattr("tracemerge.sources.att.decoder.find_library", lambda name: None)

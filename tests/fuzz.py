"""Coverage-guided fuzzing of a whole merge, outside CI. A finding becomes a test.

    uv run --with atheris python tests/fuzz.py FORMAT SEED_FOLDER -max_total_time=300

FORMAT is a reader's name, or `manifest`. A table's columns are taken to be those of the demo's blocks.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tracemerge"]):
    import tracemerge
    from support.mutating import merge_or_refuse
    from tracemerge.sources.registry import readers

    readers()

if __name__ == "__main__":
    kind = sys.argv.pop(1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input.toml" if kind == "manifest" else "input")
        mapping = {"begin": "begin_ticks", "end": "end_ticks", "track": "SM {sm}"} if kind == "table" else {}
        source = path if kind == "manifest" else tracemerge.Source(path, format=kind, **mapping)

        def try_one(data):
            path.write_bytes(data)
            merge_or_refuse(source, Path(folder, "out.pftrace"))

        atheris.Setup(sys.argv, try_one)
        atheris.Fuzz()

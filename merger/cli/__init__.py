"""The command line."""

import gc
import os

from .. import process_tuning


def main() -> None:
    os.environ.update(process_tuning.environment())
    process_tuning.reuse_freed_memory()
    # Importing makes many objects and no garbage. Looking through them would add a tenth to a small merge.
    gc.disable()
    from .program import run

    gc.freeze()
    gc.enable()
    try:
        run()
    finally:
        gc.freeze()

"""The command line. Its modules import NumPy and Arrow only once a command runs, so `--help` is quick."""

import gc
import signal

from . import signals


def main() -> None:
    # There is nothing to clean up yet, and an interrupted import would print a traceback.
    signals.handle(signal.SIGINT, signal.SIG_DFL)
    from .program import run

    try:
        run()
    finally:
        gc.freeze()  # spares the collection at exit

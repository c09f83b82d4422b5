"""The command line."""

import gc


def main() -> None:
    # Importing makes many objects and no garbage. Looking through them would add a tenth to a small merge.
    gc.disable()
    from .program import run

    gc.freeze()
    gc.enable()
    try:
        run()
    finally:
        gc.freeze()

"""Where the tests find recordings."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"

# Other people's recordings are not ours to bundle. Tests on them run where a copy lies beside the checkout.
CORPUS = ROOT.parent / "shared" / "data"
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus of real recordings is not here")

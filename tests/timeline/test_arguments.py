import numpy as np
import pyarrow as pa
import pytest

from tracemerge.timeline import Coded
from tracemerge.timeline.model import arguments


@pytest.mark.parametrize("narrow", [np.int8, np.uint8])
def test_any_kind_of_column_can_leave_its_key_off_some_rows(narrow):
    rows = np.arange(300)
    is_odd, words = rows % 2 == 1, Coded(["", "odd"], (rows % 2).astype(narrow))
    columns = {
        "numpy": arguments.only(rows, is_odd),
        "arrow": arguments.non_empty(pa.array(words.to_list())),
        "coded": arguments.non_empty(words),
        "all": words,
    }
    assert arguments.to_rows(arguments.from_columns(columns, len(rows))) == [
        {"numpy": row, "arrow": "odd", "coded": "odd", "all": "odd"} if row % 2 else {"all": ""}
        for row in range(300)
    ]

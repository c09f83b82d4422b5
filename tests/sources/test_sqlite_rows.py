"""A long table is fetched in ranges of row ids, where it has those."""

import sqlite3
from contextlib import closing

import pytest

from tracemerge.sources import Input
from tracemerge.sources.common import sqlite
from tracemerge.timeline import Recorder

# The ids leave whole ranges empty, and begin below zero.
IDS = [*range(-5, 25), *range(90, 100), 400]


@pytest.mark.parametrize(
    "layout",
    [
        "(id integer primary key, name)",
        "(id integer primary key, name) without rowid",
        "(id, name, _rowid_ default 7)",
    ],
)
def test_every_wanted_row_comes_once_and_in_order(layout, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_BATCH_ROWS", 8)
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection, connection:
        connection.execute(f"create table calls {layout}")
        cells = [(id, b"bad \xff" if id == 95 else f"café {id}".encode()) for id in IDS]
        connection.executemany("insert into calls (id, name) values (?, cast(? as text))", cells)
    wanted = {"id": sqlite.integer("id"), "name": sqlite.text("name")}
    with sqlite.opened(Input(tmp_path / "a.db"), Recorder(tmp_path / "out"), "a database") as database:
        batches = list(database.rows("calls", wanted, "id < ? or id > ?", 3, 6))
    kept = [id for id in IDS if not 3 <= id <= 6]
    assert [id for rows in batches for id in rows.columns["id"].to_pylist()] == kept
    assert [kept[rows.first - 1] for rows in batches] == [rows.columns["id"][0].as_py() for rows in batches]
    names = [name for rows in batches for name in rows.texts("name").to_pylist()]
    assert names == ["bad \ufffd" if id == 95 else f"café {id}" for id in kept]

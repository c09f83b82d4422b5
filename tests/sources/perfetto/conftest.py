from itertools import count

import pytest

from support.perfetto_traces import contents, framed, new_problems, packets_of
from support.trace_processor import Trace


@pytest.fixture
def written(tmp_path):
    """Writes a trace from text, packets or bytes."""
    numbers = count()

    def write(trace):
        trace = packets_of(trace) if isinstance(trace, str) else trace
        path = tmp_path / f"trace{next(numbers)}.pftrace"
        path.write_bytes(trace if isinstance(trace, bytes) else framed(trace))
        return path

    return write


@pytest.fixture
def unchanged(written, merged):
    """Merges a trace alone, checks that Perfetto shows the same, and gives the result."""

    def check(trace, *queries, **totals):
        original = Trace(written(trace))
        expected, answers = contents(original), [original.query(sql) for sql in queries]
        assert {name: expected[name].total() for name in totals} == totals
        assert all(answers)
        problems = original.problems()
        result = merged(original.path, jobs=1)
        assert contents(result) == expected
        assert [result.query(sql) for sql in queries] == answers
        assert not new_problems(result.problems(), problems)
        assert result.report.sources[0].skipped == 0
        return result

    return check

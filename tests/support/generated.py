"""Hypothesis strategies for an exporter's input."""

from hypothesis import strategies as st

from tracemerge.timeline import Kind, Pointer, Unsigned

from .timelines import Row

texts = st.text(max_size=6) | st.sampled_from(["kernel", "x" * 200, 'a"\\\n'])
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.integers(0, 2**64 - 1).map(Unsigned),
    st.integers(0, 2**64 - 1).map(Pointer),
    st.floats(allow_nan=False),
    texts,
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
argument_sets = st.dictionaries(texts, values, max_size=3)


@st.composite
def nested_rows(draw, stated_depth):
    """Rows on three tracks, full of ties, each named for its position in its producer's own order."""
    rows = []
    for track in (0, 1, 4):
        time, stack = 0, []
        steps = st.tuples(st.sampled_from("(()).."), st.sampled_from([0, 0, 0, 1, 300]))
        for step, wait in draw(st.lists(steps, max_size=14)):
            time += wait
            if step != ")":
                kind = Kind.UNFINISHED if step == "(" else Kind.INSTANT
                depth = len(stack) + 1 if stated_depth else 0
                stack += [len(rows)] * (step == "(")
                rows.append(Row(str(len(rows)), time, time, kind, track, depth=depth))
            elif stack:
                closed = stack.pop()
                rows[closed] = rows[closed]._replace(end=time, kind=Kind.SLICE)
    if stated_depth:
        return sorted(rows, key=lambda row: row.begin)
    return sorted(rows, key=lambda row: (row.begin, row.kind != Kind.UNFINISHED, -row.end))

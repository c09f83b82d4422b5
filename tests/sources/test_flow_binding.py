"""Flow events find their slices as a plain search over all of them would."""

import json
import random

import pytest

from tracemerge.timeline.store import event_writer


@pytest.mark.parametrize("seed", range(3))
def test_a_flow_leaves_the_innermost_slice_that_is_open(tmp_path, merged, monkeypatch, seed):
    monkeypatch.setattr(event_writer, "BATCH_ROWS", 16)
    dice, events, expected = random.Random(seed), [], []
    spans = {
        (dice.randrange(2), begin, begin + dice.choice([1, 3, 8, 400]))
        for begin in dice.choices(range(500), k=300)
    }
    for span in sorted(spans, key=lambda _: dice.random()):
        tid, begin, end = span
        events.append({"ph": "X", "name": str(span), "pid": 1, "tid": tid, "ts": begin, "dur": end - begin})
    for number in range(200):
        tid, time = dice.randrange(2), dice.randrange(1000)
        flow = {"name": "f", "cat": "f", "id": number, "pid": 1}
        events += [
            flow | {"ph": "s", "tid": tid, "ts": time},
            flow | {"ph": "f", "tid": 9, "ts": 2000 + 2 * number, "bp": "e"},
            {"ph": "X", "name": str(number), "pid": 1, "tid": 9, "ts": 2000 + 2 * number, "dur": 1},
        ]
        if around := [span for span in spans if span[0] == tid and span[1] <= time <= span[2]]:
            expected.append((str(max(around, key=lambda span: (span[1], -span[2]))), str(number)))
    (tmp_path / "trace.json").write_text(json.dumps(events))
    arrows = merged(tmp_path / "trace.json", jobs=1).arrows()
    assert sorted((cause.name, effect.name) for cause, effect in arrows) == sorted(expected)

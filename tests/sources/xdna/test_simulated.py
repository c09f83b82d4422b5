"""Random runs on the simulated ring, against what it knows to be true."""

import pytest

from support.npu import BatchCapture, Npu, RawCapture
from support.npu_formats import INFO, batch, json_lines, raw, table
from support.npu_results import entries_shown, losses, slices

SEEDS = range(20)
ORIGINS = (59_606_326_536, 2**63 - 3_000_000, 12_297_615_613_378_452_910)


def npu_for(seed, capacity, **options):
    return Npu(seed, capacity=capacity, origin=ORIGINS[seed % 3], drift_ppm=50, **options)


def upset(npu, restart_chance=0.06):
    """Now and then a restart or a resume, after which the clock reads less than before."""
    chance, earlier = npu.random.random(), max(0, npu.entries[-1].time - 10**9)
    if chance < restart_chance:
        npu.restart(earlier)
    elif chance > 0.95:
        npu.sleep(earlier)


def check_against_truth(result, capture):
    found = [(e.name, e.args["context_id"], e.args["virt_ctx"], e.begin, e.end) for e in slices(result)]
    true = [
        (w.name, w.begin.args["context_id"], w.begin.args["virt_ctx"], w.begin.time, w.end.time)
        for w in capture.whole_work()
    ]
    assert true
    assert sorted(found) == sorted(true)
    assert entries_shown(result) == len(capture.entries)


@pytest.mark.parametrize("seed", SEEDS)
def test_batches_show_what_ran_and_count_what_was_lost(seed, decoded, small_pieces):
    npu = npu_for(seed, capacity=30)
    capture, chance = BatchCapture(npu), npu.random.random
    for _ in range(25):
        npu.run(npu.random.randint(1, 40))
        upset(npu)
        capture.read(limit=npu.random.choice((7, 100)), torn=chance() < 0.1, written=chance() > 0.1)
    result = decoded(capture.data())

    check_against_truth(result, capture)
    restarts = sum(record.get("flags") == 3 for record in capture.records)
    assert sum(lost for _, lost in losses(result) if lost != "unknown") == capture.lost > 0
    assert result.findings.lost == (None if restarts else capture.lost)
    assert not result.findings.skipped


@pytest.mark.parametrize("seed", SEEDS)
def test_repeated_and_torn_dumps_show_what_ran_and_count_what_was_lost(seed, decoded, small_pieces):
    npu = npu_for(seed, capacity=60, first_index=65_400)
    capture = RawCapture(npu)
    for _ in range(12):
        npu.run(npu.random.randint(1, 80))
        capture.dump(tear_chance=0.03)
    result = decoded(capture.data())

    check_against_truth(result, capture)
    assert result.findings.lost == capture.lost_between_entries() > 0
    assert len(result.recording.clocks) == 1


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_repeated_dumps_are_told_from_restarts_and_resumes(seed, decoded, small_pieces):
    npu = npu_for(seed, capacity=200)
    capture = RawCapture(npu)
    for _ in range(12):
        npu.run(npu.random.randint(1, 40))
        capture.dump()
        upset(npu, restart_chance=0.2)
    result = decoded(capture.data())

    check_against_truth(result, capture)
    assert len(result.recording.clocks) == len({entry.clock for entry in capture.entries})
    assert not result.findings.skipped


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_replayed_text_shows_each_command_once(seed, decoded, small_pieces):
    npu = npu_for(seed, capacity=50)
    capture, dumps = RawCapture(npu), []
    for _ in range(8):
        npu.run(npu.random.randint(1, 65))
        capture.save(npu.ring)
        dumps.append(table(npu.ring, older=seed % 2))
    result = decoded(b"".join(dumps))

    # Where one dump only just meets the next, the text cannot show that nothing was lost.
    true = {(work.name, work.begin.time, work.end.time) for work in capture.whole_work()}
    found = [(event.name, event.begin, event.end) for event in slices(result)]
    assert len(found) == len(set(found)) >= len(true) - 4
    assert set(found) <= true
    assert entries_shown(result) == len(capture.entries)


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_all_forms_agree_on_a_run_without_loss(seed, decoded, small_pieces):
    npu = npu_for(seed, capacity=1000)
    npu.run(150)
    npu.sleep(origin=5000)
    npu.run(150)
    batches = [batch(npu.entries[start : start + 9]) for start in range(0, len(npu.entries), 9)]

    def shown(data):
        result = decoded(data)
        assert (result.findings.lost, result.findings.skipped) == (0, {})
        return sorted(
            (e.clock.name, e.begin, e.end, e.name, e.kind, e.category, e.track.name, args)
            for e in result.events
            for args in [sorted(item for item in e.args.items() if item[0] != "sequence")]
        )

    forms = [
        json_lines([INFO, *batches]),
        raw(npu.entries),
        table(npu.entries),
        table(npu.entries, older=True),
    ]
    first, *others = map(shown, forms)
    assert len(first) > 150
    assert others == [first] * 3

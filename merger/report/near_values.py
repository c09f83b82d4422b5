"""Says which values of a selection match nothing, and which would."""

from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from glob import escape
from itertools import chain, islice

import numpy as np

from tracemerge.timeline import Kind
from tracemerge.timeline.wording import is_like, plural, some

from ..notation import exact_duration, number_ranges, written_ranges
from ..relate.stage import Related
from ..select.filtering import MIN_DURATION, Filter
from ..select.patterns import all_names, all_places
from ..select.selection import Selection, is_among

_MOST_COMPARED, _MOST_SUGGESTED, _LONGEST_NAME = 20_000, 3, 60


def unmatched_values(related: Related, chosen: Filter) -> Iterator[str]:
    selection, labels = chosen.selection, [source.label for source in related.sources]
    for pattern in related.step_names:
        if not is_like(related.steps.name, [pattern]):
            yield f"--step-name {pattern!r} matches no range on a host{_advice(pattern, all_names(related))}"
    for option, patterns in (("--only", selection.only), ("--exclude", selection.exclude)):
        for pattern in patterns:
            if not is_like(all_places(related), [pattern]):
                advice = _advice(pattern, all_places(related))
                if is_like(all_names(related), [pattern]):
                    advice = "; events have that name, and --name selects by it"
                yield f"{option} {pattern!r} matches no rank, device, track, category or source{advice}"
    for pattern in selection.name:
        if not is_like(all_names(related), [pattern]):
            advice = _advice(pattern, all_names(related))
            if is_like(all_places(related), [pattern]):
                advice = f"; for the category, track or source, write --only {pattern!r}"
            yield f"--name {pattern!r} matches no event{advice}"
    for around in chosen.around:
        if not around.times:
            advice = _advice(around.pattern, chain(labels, all_names(related)))
            yield f"--around {around.pattern!r} matches no event or source{advice}"
        elif around.unplaced and len(related.sources) > 1:
            yield (
                f"--around {around.pattern!r} takes its time from {some(around.unplaced, 2)}, which is not"
                " aligned; what is kept of other sources may not have happened then"
            )
    ranks = {track.rank for track in related.tracks.all if track.rank is not None}
    yield from _missing(
        "rank", selection.rank, ranks, "no input states its rank; choose inputs by label with --only"
    )
    if selection.step:
        yield from _missing_steps(related, selection)
    start, end = related.span
    if chosen.asked[0] > end or chosen.asked[1] < start:
        yield (
            f"--from and --to lie outside the trace, which is from 0s to {exact_duration(end - start)},"
            f" or from @{start} to @{end}"
        )
    elif not chosen.has_time:
        yield from _times_apart(chosen, start)
    if selection.clip and not chosen.has_window:
        yield "--clip has no effect without --from, --to, --step or --around"


def why_nothing_is_kept(related: Related, chosen: Filter) -> Iterator[str]:
    """Values that each match something can still exclude one another."""
    without: Counter[str] = Counter()
    longest = -1
    for source in related.sources:
        for own in source.batches():
            passes = {name: test(own) for name, test in chosen.tests.items()}
            has_one_fault = (sum(~each for each in passes.values()) == 1) & own.exists
            without.update(
                {name: int(np.count_nonzero(has_one_fault & ~each)) for name, each in passes.items()}
            )
            lengths = (own.end - own.begin)[has_one_fault & (own.kind == Kind.SLICE)]
            if MIN_DURATION in passes:
                is_short = lengths < chosen.selection.min_duration
                longest = max(longest, int(lengths[is_short].max(initial=-1)))
    if longest >= 0:
        yield f"--min-duration is too long: the longest slice to choose from lasts {exact_duration(longest)}"
    if len(chosen.tests) > 1 and (left := (+without).most_common()):
        ways = (f"without {options}, {plural(count, 'event')} would be left" for options, count in left)
        yield f"an event must meet every option: {'; '.join(ways)}"


def _times_apart(chosen: Filter, start: int) -> Iterator[str]:
    times = []
    for option, extent in chosen.extents.items():
        if extent is None:
            return
        first, last = (exact_duration(max(time - start, 0)) for time in extent)
        times.append(f"{option} is from {first} to {last}")
    yield f"the options have no time in common: {'; '.join(times)}"


def _missing(noun: str, asked: Iterable[range], present: set[int], if_none: str) -> Iterator[str]:
    if missing := [each for each in asked if not any(number in each for number in present)]:
        there = f"the inputs have {noun} {number_ranges(present)}" if present else if_none
        yield f"--{noun} {written_ranges(missing)} matches nothing: {there}"


def _missing_steps(related: Related, selection: Selection) -> Iterator[str]:
    by_rank: dict[int | None, set[int]] = {}
    for root, number in zip(related.steps.root.tolist(), related.steps.number.tolist(), strict=True):
        by_rank.setdefault(related.tracks.all[root].rank, set()).add(number)
    if_none = "no input marks its steps; name them with --step-name, or choose by time or with --around"
    yield from _missing("step", selection.step, set(chain(*by_rank.values())), if_none)
    lacking = [rank for rank, own in by_rank.items() if not any(is_among(n, selection.step) for n in own)]
    wanted = [r for r in lacking if r is not None and (not selection.rank or is_among(r, selection.rank))]
    if wanted and len(lacking) < len(by_rank):
        yield (
            f"--step {written_ranges(selection.step)} keeps no slice of rank {number_ranges(wanted)}, where"
            f" the steps are {number_ranges(chain(*(by_rank[rank] for rank in wanted)))}"
        )


def _advice(pattern: str, candidates: Iterable[str]) -> str:
    """Names that hold the pattern's text come first, since kernels' names are too long to type whole."""
    known = list(islice(_distinct(candidates), _MOST_COMPARED))
    folded = pattern.strip("*").casefold()
    near = sorted((name for name in known if is_like([name.casefold()], [f"*{folded}*"])), key=len)
    if not near:
        starts = {name[: len(folded) + 8].casefold(): name for name in reversed(known)}
        near = [starts[start] for start in get_close_matches(folded, starts, _MOST_SUGGESTED, cutoff=0.5)]
    if near:
        return f"; did you mean {' or '.join(_distinct(map(_as_pattern, near[:_MOST_SUGGESTED])))}?"
    return f"; there are {some(list(map(_as_pattern, known)))}" if known else ""


def _as_pattern(name: str) -> str:
    return repr(name if len(name) <= _LONGEST_NAME else f"{escape(name[:_LONGEST_NAME])}*")


def _distinct(names: Iterable[str]) -> Iterator[str]:
    seen = {""}
    for name in names:
        if name not in seen:
            seen.add(name)
            yield name

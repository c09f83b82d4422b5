"""The reporting stage: gathers what the other stages found."""

from collections import defaultdict
from collections.abc import Sequence

from tracemerge.clocksync.alignment import Alignment
from tracemerge.clocksync.mapping import Placement
from tracemerge.timeline import Kind
from tracemerge.timeline.merged import TrackKind
from tracemerge.timeline.store.recording import Findings
from tracemerge.timeline.wording import format_duration, plural

from ..inputs.claims import Claim
from ..inputs.plan import Plan
from ..read.stage import Read
from ..relate.placing import PlacedSource
from ..select.arrows import Arrows
from ..select.filtering import Filter
from ..select.fitting import LeftOut, Tier
from ..select.stage import Selected
from ..sort.stage import Streamed
from .clock_reports import report_clocks
from .model import Report, SourceReport

_MOST_GAPS_TOLD = 3
_TIERS = {
    Tier.FRAME: "Python frames",
    Tier.HOST: "host slices",
    Tier.DEVICE: "device slices",
    Tier.STEP: "steps",
    Tier.LOSS: "marks of loss",
}


def make_report(
    plan: Plan, read: Read, alignment: Alignment, selected: Selected, arrows: Arrows, streamed: Streamed
) -> Report:
    gaps, devices, sources = gaps_between(selected.related.sources), defaultdict(list), []
    for track in selected.related.tracks.all:
        for index in track.sources if track.kind is TrackKind.DEVICE else ():
            devices[index].append(track.name)
    for index, (claim, source) in enumerate(zip(read.claims, selected.related.sources, strict=True)):
        later = [
            *read.joins.warnings.get(index, ()),
            *read.devices.warnings.get(index, ()),
            *alignment.warnings.get(index, ()),
            *gaps.get(index, ()),
        ]
        findings = source.recording.findings + Findings(warnings=later)
        report = _report_source(claim, source, findings + streamed.carried.get(index, Findings()))
        report.devices, report.filtered = devices[index], streamed.filtered.get(index, 0)
        reversed_arrows = streamed.reversed_arrows.get(index, 0)
        report.arrows = arrows.drawn[index] - reversed_arrows
        report.effects_before_cause = backward = arrows.backward[index] + reversed_arrows
        if backward:
            effects = plural(backward, "effect precedes its cause", "effects precede their cause")
            report.warnings.append(f"{effects} after alignment, and got no arrow; the clocks may be off")
        sources.append(report)
    unreadable = [*plan.unreadable, *read.unreadable]
    return Report(
        timeline=alignment.timeline.name,
        shift_ns=alignment.shift,
        start_ns=alignment.start,
        end_ns=alignment.end,
        sources=sources,
        ignored=list(plan.ignored),
        ignored_reasons=dict(plan.ignored),
        unreadable=unreadable,
        left_out_to_fit=dict(map(_fitted, selected.left_out_to_fit)),
        warnings=[*plan.warnings, *_other_faults(plan, read), *(f"left out {error}" for error in unreadable)],
        clocks=report_clocks(alignment, alignment.sources[: len(read.sources)]),
    )


def add_written_span(
    report: Report, selected: Selected, chosen: Filter, of_events: tuple[int, int] | None
) -> None:
    """The stretch of time that is left of a run after a selection."""
    (first, last), times = selected.window, list(of_events or ())
    if chosen.has_window and chosen.has_time:
        report.window_ns = [min(max(time, report.start_ns), report.end_ns) for time in (first, last)]
    for source, is_kept in zip(selected.related.sources, selected.keeps_carried, strict=True):
        if source.span and source.recording.carried_records and is_kept:
            start, end = max(source.span[0], first), min(source.span[1], last)
            times += (start, end) if start <= end else ()
    if selected.verdicts and times:
        report.written_ns = [min(times), max(times)]


def strict_faults(report: Report, plan: Plan, read: Read) -> list[str]:
    """All that `--strict` refuses."""
    faults = [*report.unreadable, *_other_faults(plan, read)]
    for source in report.sources:
        kinds = {
            f"skipped {plural(source.skipped, 'record')}": source.skipped,
            "damaged": source.damaged,
            "unaligned": source.placement == "unaligned",
        }
        faults += [f"{source.path}: {kind}" for kind, found in kinds.items() if found]
    return faults


def _other_faults(plan: Plan, read: Read) -> list[str]:
    """What is wrong with inputs that are no sources: archives, sample files and missing traces."""
    return [*plan.damage, *(f"{s.label}: {w}" for s in read.syncs for w in _warnings(s.recording.findings))]


def _fitted(left_out: LeftOut) -> tuple[str, int]:
    what = _TIERS[left_out.tier]
    if left_out.longest is None:
        return f"all {what}", left_out.slices
    length = f"up to {format_duration(left_out.longest)}" if left_out.longest else "no length"
    return f"{what} of {length}", left_out.slices


def _report_source(claim: Claim, source: PlacedSource, findings: Findings) -> SourceReport:
    recording, (start, end) = source.recording, source.span or (None, None)
    error = source.error
    return SourceReport(
        path=claim.file.shown,
        label=claim.label,
        format=claim.format,
        host=source.participant.host,
        rank=recording.rank,
        events=recording.kinds.total() - recording.kinds[Kind.VOID] + recording.carried_records,
        placement=source.placement.value,
        error_ns=error.largest if error else None,
        typical_error_ns=error.typical if error else None,
        large_errors=error.large if error else [],
        moved_ns=source.moved,
        start_ns=start,
        end_ns=end,
        clocks=list(dict.fromkeys(mapping.use.clock.name for mapping in source.used_mappings)),
        skipped=findings.skipped.total(),
        # Sorted, since the order in which they were met depends on how far ahead the reader worked.
        skipped_by_reason=dict(sorted(findings.skipped.items())),
        lost=findings.lost,
        damaged=findings.damaged,
        tallies=dict(findings.tallies),
        warnings=_warnings(findings),
        notes=list(findings.notes),
    )


def _warnings(findings: Findings) -> list[str]:
    warnings = list(findings.warnings)
    for reason, count in sorted(findings.skipped.items()):
        place = findings.first_skipped.get(reason)
        where = "" if not place else f" (first: {place})" if count > 1 else f" ({place})"
        warnings.append(f"skipped {count:,}: {reason}{where}")
    return warnings


def gaps_between(sources: Sequence[PlacedSource]) -> dict[int, list[str]]:
    """Sources that do not overlap in time are the commonest sign of a wrong merge. A few are named."""
    placed = sorted((*s.span, index) for index, s in enumerate(sources) if s.span and s.placement.is_placed)
    gaps: dict[int, list[str]] = {}
    reach, latest = placed[0][1:] if placed else (0, 0)
    for start, end, index in placed[1:]:
        if start > reach:
            gaps[index] = [_gap_warning(sources[latest], sources[index], start - reach)]
        reach, latest = max((reach, latest), (end, index))
    if len(gaps) <= _MOST_GAPS_TOLD:
        return gaps
    index, (first,) = next(iter(gaps.items()))
    return {index: [f"{first}. {len(gaps) - 1} later sources also start after a gap"]}


def _gap_warning(earlier: PlacedSource, later: PlacedSource, gap: int) -> str:
    reason = "they are probably from different runs, or different parts of one"
    if Placement.MANUAL in (earlier.placement, later.placement):
        reason = "check the offset"
    elif Placement.ASSUMED in (earlier.placement, later.placement):
        reason = "they are from different runs, or the hosts' wall clocks disagree"
    elif gap > 3600e9:
        reason = "they are from different runs or machines; give each machine a `host`"
    after = f"{format_duration(gap)} after its end"
    return f"does not overlap {earlier.participant.label} in time, but starts {after}; {reason}"

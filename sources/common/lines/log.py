"""One text log, opened for a reader."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from attrs import evolve

from tracemerge.timeline import MONOTONIC, REALTIME, Clock, Coded, Group, Process, Recorder, Thread, Track
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.tracks import AnyTrack

from .. import holes
from ..dates import GUESSED_HOUR
from ..input import Input
from . import decoding, sniffing, text
from .batch import UNKNOWN, LineRecorder, Lines, Timing
from .stamps import Form, Prefix, Stamps, choose_prefix

NOTHING = r"$.^"
SEVERAL_HOSTS = "the log holds lines of several hosts, whose clocks are taken as equal"
_WORDS = r"^[A-Za-z]\S* +\S"
_STEPS_PER_SECOND = 1_000_000
_RECIPE = "for times, record it with `tracemerge record -- COMMAND`"


class Dialect(NamedTuple):
    """The little that the line layer must know of a grammar. All but `recipe` are RE2 patterns."""

    mark: str
    """Found somewhere in its lines, and seldom in others."""
    start: str
    """How its lines begin."""
    whole: str
    """Found in a line that cannot have been cut short."""
    remnant: str = NOTHING
    """Found in what is left of a line that was broken."""
    recipe: str = _RECIPE
    """How to record it with times."""
    other: str = _WORDS
    """Found in a line that is not the start of one of its own."""


class Writer(NamedTuple):
    """Who wrote a line, as far as its prefix says."""

    label: str = ""
    program: str = ""
    pid: int = UNKNOWN

    @property
    def home(self) -> AnyTrack:
        if self.pid != UNKNOWN:
            return Process(self.pid, self.program)
        return Track(Group(), self.label) if self.label else Group()

    def track(self, tid: int, name: str) -> AnyTrack:
        """The thread if a line's prefix names one, else a track of this name."""
        home = self.home
        process = home if isinstance(home, Process) else None
        return Track(home, name) if tid == UNKNOWN else Thread(process, tid)

    def tracks(self, lines: Lines, name: str) -> Coded[AnyTrack]:
        return Coded.from_integers(lines.column("tid")).map(lambda tid: self.track(tid, name))


class Log:
    """Gives the lines without their prefix, each with its number and the best time known so far."""

    def __init__(self, file: Input, out: Recorder, dialect: Dialect, prefix: Prefix | None = None) -> None:
        """Without a `prefix`, the first lines show which they have."""
        self.file, self.out, self._dialect = file, out, dialect
        lines = sniffing.lines_like(file, dialect.mark)
        if prefix and not prefix.count(lines):
            lines = sniffing.lines_like(file, "")
        is_wanted = file.options.get("prefix") != "none"
        self._prefix = prefix or (choose_prefix(lines, dialect.start) if is_wanted else Prefix())
        self.first_lines = self._prefix.strip(lines)
        self._stamps: Stamps | None = None
        self._hosts: set[str] = set()
        self._writer_numbers, self._holes = {Writer(): 0}, 0
        self.writers = [Writer()]
        """Each container or process that a prefix named so far. The column `writer` is an index into them."""
        self.clock = Clock("line numbers", _STEPS_PER_SECOND, order_only=True, advice=dialect.recipe)
        if self._prefix.stamp:
            forms = {"elapsed": Form.ELAPSED, "delta": Form.DELTA}
            bare = forms.get(file.options.get("prefix", ""), self._prefix.bare_seconds)
            self._stamps = Stamps(file, self._prefix.find(lines), bare)
            self.clock = self._stamps.clock
        self._time = self._stamps.first if self._stamps else 0
        self.recorder = LineRecorder(out, self.clock)

    def __iter__(self) -> Iterator[Lines]:
        count = 0
        with self.file.open_text() as stream:
            for block in decoding.gathered(decoding.blocks(stream)):
                lines = Lines.numbered(block.lines, count + 1 - self._holes)
                count += len(lines)
                self.out.tally("lines over 1 MiB, shown without their middle", block.shortened)
                lines = self._around_holes(lines)
                if len(lines) and not (block.unended and self._ends_inside(lines)):
                    yield self._without_prefix(lines)
        self._describe_origin()

    def foreign(self, lines: Lines) -> None:
        """Count lines that the reader had no use for."""
        self.out.tally("lines of other output", np.count_nonzero(text.lengths(self.unbroken(lines).text)))

    def unbroken(self, others: Lines) -> Lines:
        """The lines without those that are the remains of a broken call, which are counted as skipped."""
        if self._dialect.remnant == NOTHING:
            return others
        broken = text.matches(others.text, self._dialect.remnant)
        self.out.skip("broken line", *others.count_and_place(broken))
        return others[~broken]

    def times(self, stamps: Stamps, found: text.Captures) -> tuple[Ints, Mask]:
        """Each line's time, and whether it has one."""
        times, known, is_clear = stamps.times(found)
        if not is_clear.all():
            self.out.warn(GUESSED_HOUR)
        return times, known

    def with_own_times(self, lines: Lines, clock: Clock, own: Ints, known: Mask, before: int) -> Lines:
        """Like `Lines.timed`, for the times that the program itself wrote.

        A collector stamped each line after its own time. In each second, the line with the least delay
        gives a bound between the two clocks.
        """
        timed = lines.timed(own, known, Timing.MEASURED, before)
        if (observed := known & (lines.timing == Timing.OBSERVED)).any() and clock.name != self.clock.name:
            own, seen = own[observed], lines.time[observed]
            order = np.lexsort((seen - own, own // 10**9))
            best = order[np.unique(own[order] // 10**9, return_index=True)[1]]
            self.out.bounds(clock, own[best], self.clock, seen[best] + self.clock.resolution - 1)
        return timed

    def _around_holes(self, lines: Lines) -> Lines:
        """The lines with the column `holes`, once there has been one: how many came before each."""
        is_stump = text.ends_with(lines.text, decoding.HOLE)
        if not self._holes and not is_stump.any():
            return lines
        # A hole and the text on both sides of it are one line of the file.
        earlier: Ints = np.cumsum(is_stump) - is_stump
        texts = text.between(lines.text, 0, text.lengths(lines.text) - len(decoding.HOLE) * is_stump)
        number = lines.number - earlier
        lines = evolve(lines, text=texts, number=number, time=number).having(holes=self._holes + earlier)
        if not self._holes:
            holes.report(self.out, f"line {lines.number[is_stump.argmax()]}")
        self._holes += int(is_stump.sum())
        is_cut = is_stump.copy()
        is_cut[is_stump] = self._are_cut(text.pick(texts, is_stump))
        self.out.skip("line cut short", *lines.count_and_place(is_cut))
        return lines[~is_cut]

    def _ends_inside(self, last: Lines) -> bool:
        if not self._are_cut(last.text)[0]:
            return False
        stump = self._prefix.strip(last.text)[0].as_py()
        self.out.skip("line cut short", place=f"line {last.number[0]}")
        self.out.cut(f"the log ends inside line {last.number[0]}: {stump[:200]!r}")
        return True

    def _are_cut(self, unended: pa.StringArray) -> Mask:
        """Pasted logs often lack the last line end, so a line is kept if it is plainly whole or foreign."""
        prefix, dialect = self._prefix.find(unended), self._dialect
        stump = prefix.after("end")
        is_ours = text.matches(stump, f"^(?:{dialect.start})|{dialect.mark}")
        is_foreign = text.matches(stump, dialect.other) & ~is_ours
        is_kept = prefix.found & (is_foreign | text.matches(stump, dialect.whole))
        return ~is_kept & (text.lengths(unended) > 0)

    def _without_prefix(self, lines: Lines) -> Lines:
        if not any(self._prefix):
            return lines
        prefix = self._prefix.find(lines.text)
        lines = lines.with_text(prefix.after("end"))
        if self._stamps:
            lines = lines.timed(*self.times(self._stamps, prefix), Timing.OBSERVED, self._time)
            self._time = int(lines.time[-1])
        if prefix.has("tid").any():
            lines = lines.having(tid=prefix.integers("tid"))
        if len(self._hosts) < 2 and prefix.has("host").any():
            self._hosts |= set(Coded.from_arrow(prefix.text("host")).values) - {"", "-", "localhost"}
        if self._prefix.label or self._prefix.writer:
            parts = text.joined(*map(prefix.text, ("label", "program", "pid")), separator=" ")
            numbers = Coded.from_arrow(parts).map(self._number_of)
            lines = lines.having(writer=np.array(numbers.values)[numbers.indices])
        return lines

    def _number_of(self, parts: str) -> int:
        label, program, pid = parts.split(" ")
        writer = Writer(label, program, int(pid) if pid else UNKNOWN)
        if writer not in self._writer_numbers:
            self._writer_numbers[writer] = len(self.writers)
            self.writers.append(writer)
        return self._writer_numbers[writer]

    def _describe_origin(self) -> None:
        if len(self._hosts) > 1:
            self.out.warn(SEVERAL_HOSTS)
            self.out.estimated(self.clock, None)
        elif self._hosts:
            self.out.identify(host=min(self._hosts))
        if readings := list(decoding.journal_clock_readings(self.file.text_head)):
            wall, uptime = np.array(readings, object).T.tolist()
            microseconds = evolve(MONOTONIC, resolution=1000)
            self.out.samples(evolve(REALTIME, resolution=1000), wall, microseconds, uptime, uptime)

"""What a rank's file says about its job: the groups that the rank is in, and how they number their ranks."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tracemerge.timeline.model.evidence import Ranks


def compact(ranks: Sequence[int]) -> Ranks:
    """Most groups are evenly spaced, and a job's files would repeat thousands of ranks each."""
    if len(ranks) > 1 and (stride := ranks[1] - ranks[0]) > 0:
        spaced = range(ranks[0], ranks[0] + stride * len(ranks), stride)
        if list(spaced) == list(ranks):
            return spaced
    return tuple(ranks)


class ProcessGroup(NamedTuple):
    name: str
    title: str = ""
    """What the program calls it."""
    members: str = ""
    """Its ranks, as the producer lists them. A long list may be cut short."""
    size: int = 0
    ranks: Ranks = ()
    """Empty if they are not known."""
    has_gloo: bool = False


class Job(NamedTuple):
    rank: int | None = None
    size: int = 0
    """0 if it is not known."""
    groups: tuple[ProcessGroup, ...] = ()
    """All that this rank is in, in the order of their making. Empty if they are not known."""

    def completed(self, group: ProcessGroup) -> ProcessGroup:
        """With what the job's list says of the group of that name."""
        listed = next((each for each in self.groups if each.name == group.name), group)
        ranks = group.ranks or listed.ranks
        return group._replace(title=group.title or listed.title, size=len(ranks) or group.size, ranks=ranks)

    def only_group(self) -> ProcessGroup | None:
        """The whole job, if an operation that names no group can be of no other."""
        sizes = {group.size for group in self.groups}
        if self.size == 2 or (self.size > 0 and sizes and sizes <= {1, self.size}):
            return ProcessGroup("", size=self.size, ranks=range(self.size))
        return None

    def peers(self, number: int | None, group: ProcessGroup | None) -> tuple[int, ...]:
        """The ranks that a message's peer may be, since its number may count within the job or a group."""
        if number is None or self.rank is None:
            return ()
        lists = [group.ranks] if group else [each.ranks for each in self.groups]
        found = {ranks[number] for ranks in lists if number < len(ranks)}
        if not (group and group.ranks) or number in group.ranks:
            found.add(number)
        return tuple(sorted(found - {self.rank}))


def gloo_lanes(counts: Mapping[int, int], job: Job) -> dict[int, tuple[int, ProcessGroup | None]]:
    """For each of Gloo's threads, a number that those of one group share, and that group if it is known.

    `counts` has the number of operations by thread id. Each group starts a thread for its sockets and then
    its workers, normally two, which take turns. So the ids of a group's workers are neighbours among all
    workers' ids, and those of different groups are never consecutive.
    """
    groups = [group for group in job.groups if group.has_gloo]
    if job.only_group() or len(groups) == 1:
        return dict.fromkeys(counts, (0, None))
    lanes: list[list[int]] = []
    for thread in sorted(counts):
        last = lanes[-1] if lanes else []
        # A group that ran one operation shows only one of its workers.
        is_second = len(last) == 1 and (counts[last[0]] > 1 or counts[thread] <= 2)
        if last and (is_second or thread == last[-1] + 1):
            last.append(thread)
        else:
            lanes.append([thread])
    is_each_seen = len(lanes) == len(groups)
    return {
        thread: (number, groups[number] if is_each_seen else None)
        for number, threads in enumerate(lanes)
        for thread in threads
    }

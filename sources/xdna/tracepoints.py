"""The text of the amdxdna driver's tracepoints `xdna_job` and `xdna_job_queue`.

fence=(context:71, seqno:1), hwctx.4242.1 seq#:0 job run, op=18
hwctx.4242.1 seq#:0 outstanding:0 job complete
"""

import re

from .records import Job

EVENTS = ("xdna_job", "xdna_job_queue")

_TEXT = re.compile(
    r"(?P<fence>fence=\([^)]*\), )?(?P<context>[\w.]+) seq#:(?P<seq>\d{1,18}) (?:outstanding:-?\d+ )?"
    r"(?P<what>[a-z]+(?: [a-z]+)*)(?:, op=(?P<op>\d{1,10}))?",
    re.ASCII,
)
# Each version of the driver has some of these. The kernel's own had no "job run" at first.
_FIELDS = {
    "job run": "run",
    **dict.fromkeys(("sent to device", "job submitted"), "sent"),
    **dict.fromkeys(("job complete", "signaling fence", "signaled fence"), "done"),
    "job timedout": "timeout",
}


def job_in(text: str, time: int) -> Job | None:
    """What a tracepoint says of its job, or None if it says nothing new. Other text is a `ValueError`."""
    if not (found := _TEXT.fullmatch(text)):
        raise ValueError(text)
    # The driver that says this without a fence has said "job run" just before.
    if (field := _FIELDS.get(found["what"])) is None or (
        found["what"] == "sent to device" and not found["fence"]
    ):
        return None
    job = Job(found["context"], int(found["seq"]), **{field: time})
    if found["op"]:
        job.op = int(found["op"])
    return job

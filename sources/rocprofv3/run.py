"""What ties the files of one rocprofv3 run together."""

import re

DISPATCHES = "rocprofv3 dispatch"
"""The series in which kernels are keyed by their dispatch id."""

PEAK_SHADER_HZ = "peak shader hz"
"""The fact of a GPU that holds its highest clock rate."""

_OWN_PART = re.compile(
    r"(?:^|_)(?:agent_info|results|(?:kernel|regions|memory_copy|memory_allocation|scratch_memory"
    r"|[a-z]+_api)_trace|\d+_shader_engine_\d+_\d+|gfx\w+_code_object_id_\d+)\.\w+$"
)


def run_of(file_name: str) -> str:
    """The prefix that rocprofv3 gave all files of a run: the pid, or its `-o`. Empty for a renamed file."""
    found = _OWN_PART.search(file_name)
    return file_name[: found.start()] if found else ""

"""What programs call their steps, where no profiler has marked them."""

import re

import pyarrow as pa
import pyarrow.compute as pc

NVTX_NUMBERING = r", (?:seq|op_id|sizes) = .*"
"""PyTorch's `emit_nvtx` numbers each range, which hides that they are one operation."""
NUMBER = r"[ _#:]+([0-9]{1,9})"
TRAINING = re.compile(rf"(?i:(ProfilerStep|(?:train(?:ing)?[ _])?(?:step|iter|iteration))(?:{NUMBER})?)")
# vLLM and SGLang name a step after what is in its batch, like `step[DECODE bs=8]`.
SERVING = re.compile(r"(execute_)\S+|(step\[).*\]")


def has_step_name(names: pa.StringArray) -> bool:
    is_step = pc.match_substring_regex(names, f"^(?:{TRAINING.pattern}|{SERVING.pattern})$")
    return bool(is_step.true_count)

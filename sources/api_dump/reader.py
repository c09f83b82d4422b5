"""Recognises the log's three forms, and passes the calls of each to one recorder."""

import re

from tracemerge.timeline import Recorder

from ..common.input import Input
from ..common.lines import sniffing
from .calls import CALL_LINE, CallRecorder

_JSON = rb'\s*\[\s*\{\s*(?:"frameNumber"\s*:[^,]{1,32},\s*)?"apiCalls"'
_GFXRECONSTRUCT = rb'\s*\[?\s*\{\s*"header"\s*:\s*\{[^}]{0,8192}"gfxrecon-version"'


class ApiDumpReader:
    """Vulkan calls with their arguments: VK_LAYER_LUNARG_api_dump (text, JSON) and gfxreconstruct (JSON)."""

    name = "vulkan-api-dump"

    def detect(self, file: Input) -> bool:
        is_json = any(re.match(form, file.text_head) for form in (_JSON, _GFXRECONSTRUCT))
        return is_json or sniffing.holds(file, CALL_LINE, clue=rb"\) returns ")

    def read(self, file: Input, out: Recorder) -> None:
        from . import json_forms, text_form

        if re.match(_GFXRECONSTRUCT, file.text_head):
            batches = json_forms.gfxreconstruct_calls
        else:
            batches = json_forms.api_dump_calls if re.match(_JSON, file.text_head) else text_form.calls
        recorder = CallRecorder(out)
        with file.open_text() as stream:
            for calls in batches(stream, out):
                recorder.add(calls)
        if not recorder.count:
            raise file.error("it holds no Vulkan call")
        recorder.finish()

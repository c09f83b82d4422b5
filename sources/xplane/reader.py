"""Recognises XPlane files. The rest of the package is imported only to read one."""

import re

from tracemerge.timeline import Recorder

from ..common.input import Input

_SUFFIX = ".xplane.pb"
# The format has no magic. This is a plane's length, perhaps its id, and the start of its name.
_VARINT = rb"[\x80-\xff]{0,30}[\x00-\x7f]"
PLANE_START = re.compile(rb"\n%b(?:\x08%b)?\x12%b(?:/host:|/device:|Task Environment)" % ((_VARINT,) * 3))


class XplaneReader:
    """XPlane (.xplane.pb): JAX and TensorFlow on GPUs, TPUs and CPUs."""

    name = "xplane"

    def detect(self, file: Input) -> bool:
        return PLANE_START.match(file.head) is not None

    def repeated_by(self, file: Input) -> list[str]:
        """JAX converts each profile to JSON, which has the same events but no epoch or host."""
        if not file.name.endswith(_SUFFIX):
            return []
        return [f"{file.name.removesuffix(_SUFFIX)}.trace.json", "perfetto_trace.json"]

    def read(self, file: Input, out: Recorder) -> None:
        from . import profile

        profile.read(file, out, file.name.removesuffix(_SUFFIX) if file.name.endswith(_SUFFIX) else None)

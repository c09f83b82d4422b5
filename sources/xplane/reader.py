"""Recognises XPlane files. Their decoding is imported only to read one."""

from tracemerge.timeline import Recorder

from ..common.input import Input
from .walking import PLANE_START

_SUFFIX = ".xplane.pb"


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

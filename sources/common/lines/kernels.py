"""The arguments that name a kernel."""

from tracemerge.timeline import Coded
from tracemerge.timeline.model.arguments import non_empty, only

from ..demangle import Demangler


class KernelNames:
    def __init__(self) -> None:
        self._demangle = Demangler()

    def readable(self, written: Coded[str]) -> Coded[str]:
        return Coded(self._demangle(written.values), written.indices)

    def arguments(self, written: Coded[str]) -> dict[str, Coded[str]]:
        """An empty name gets neither."""
        is_mangled = written.where(lambda name: name.startswith("_Z"))
        return {
            "kernel_name": non_empty(self.readable(written)),
            "mangled_name": only(written, is_mangled),
        }

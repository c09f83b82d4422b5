"""The program that raw traces ran, from rocprofv3's statistics or from code objects.

A raw trace holds no addresses. The decoder works them out by asking us for each instruction in turn, and
following the jumps.
"""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from tracemerge.timeline import Recorder

from ..common.input import Input
from ..common.programs import ELSEWHERE, find_program, program_folders
from ..common.tabular import read_rows
from .capture import Symbols
from .decoder import rocm_folders

Pc = tuple[int, int]
"""A code object and an address in it, or 0 and an address in the GPU's memory."""
Instruction = tuple[str, int, str]
"""Text, encoded length, source line."""

_PAGE = 4096
# Where the hardware preloads a kernel's arguments, waves enter this far past its symbol.
_ENTRY_OFFSETS = (0, 256)

# A library's code object holds thousands of kernels, and would take minutes as a whole.
_WINDOW_BYTES = 2**16
_TIMEOUT_SECONDS = 120
_FUNCTION = re.compile(
    r"^([0-9a-f]{16}) .{6}F \S+\s+[0-9a-f]{16} (?:\.(?:protected|hidden) |0x\w+ )?(.+)$", re.M
)
_INSTRUCTION = re.compile(r"\s+([a-z].*?)\s*// ([0-9A-F]+):((?: [0-9A-F]{8})+).*")
_SOURCE = re.compile(r"; (.+:\d+)")


class Program:
    def __init__(self, statistics: Iterable[Input], code_objects: Iterable[Input], out: Recorder) -> None:
        self._out = out
        self._symbols = Symbols()
        self._listed: dict[Pc, Instruction] = {}
        self._unopened: dict[int, Input] = {}
        self._opened: dict[int, _CodeObject] = {}
        self.bindings: dict[Pc, int] = {}
        """Our number of the code object that is loaded at each of these addresses of the trace."""
        for file in statistics:
            self._read_statistics(file)
        for file in code_objects:
            number = re.search(r"code_object_id_(\d+)|_(\d+)\.\w+$", file.name)
            # A file whose name holds no number gets one below zero.
            self._unopened[int(number[1] or number[2]) if number else -1 - len(self._unopened)] = file

    def _read_statistics(self, file: Input) -> None:
        programs: dict[int, list[tuple[int, str, str]]] = defaultdict(list)
        for rows in read_rows(file, ("CodeObj", "Vaddr", "Instruction"), self._out, texts=["Instruction"]):
            numbers = (rows.integers(name)[0].tolist() for name in ("CodeObj", "Vaddr"))
            texts = (rows.texts(name).to_pylist() for name in ("Instruction", "Source"))
            for code_object, address, text, source in zip(*numbers, *texts, strict=True):
                if text.startswith(";"):
                    self._symbols.add(code_object, address, text[1:].strip(), source)
                elif not text.startswith("label") and address >= 0:
                    programs[code_object].append((address, text, source))
        for code_object, lines in programs.items():
            lines.sort()
            for (address, text, source), (following, _, _) in pairwise([*lines, (lines[-1][0] + 4, "", "")]):
                self._listed[code_object, address] = text, following - address, source

    def resolve(self, pc: Pc) -> Pc:
        """An address of the trace as one in our code objects."""
        bases = [base for traced_as, base in self.bindings if traced_as == pc[0] and base <= pc[1]]
        return (self.bindings[pc[0], max(bases)], pc[1] - max(bases)) if bases else pc

    def instruction_at(self, pc: Pc) -> Instruction | None:
        pc = self.resolve(pc)
        if pc in self._listed:
            return self._listed[pc]
        code_object = self._open(pc[0])
        return code_object.instruction_at(pc[1]) if code_object else None

    def kernel_name(self, entry: Pc) -> str:
        code_object, address = self.resolve(entry)
        if code_object not in self._symbols.by_code_object:
            self._open(code_object)
        return self._symbols.name_at(code_object, address)

    def candidates(self, entry: Pc, seen: Iterable[Pc]) -> list[Pc]:
        """The addresses in our code that a kernel's entry in the trace could stand for.

        Decoders from 0.1.3 on give some engines' addresses as they were in memory, and a code object's file
        name need not hold its number. Code is loaded at the start of a page, which leaves few choices.
        `seen` are the entries on all engines; one with a code object is better evidence than a symbol.
        """

        def fits(other: Pc) -> bool:
            if entry[0]:
                return other[0] < 0 and other[1] == entry[1]
            return other[0] != 0 and other[1] <= entry[1] and (entry[1] - other[1]) % _PAGE == 0

        return sorted(set(filter(fits, seen))) or sorted(set(filter(fits, self._entries())))

    def bind(self, entry: Pc, to: Pc) -> None:
        self.bindings[entry[0], entry[1] - to[1]] = to[0]

    def _entries(self) -> Iterator[Pc]:
        for number in list(self._unopened):
            self._open(number)
        for code_object, names in self._symbols.by_code_object.items():
            yield from ((code_object, address + offset) for address in names for offset in _ENTRY_OFFSETS)

    def _open(self, number: int) -> "_CodeObject | None":
        if file := self._unopened.pop(number, None):
            self._opened[number] = _CodeObject(file, self._out)
            for address, name in self._opened[number].functions().items():
                self._symbols.add(number, address, name)
        return self._opened.get(number)


class _CodeObject:
    """A compiled GPU program, disassembled by llvm-objdump as far as the decoder asks."""

    def __init__(self, file: Input, out: Recorder) -> None:
        self._name, self._path, self._out = file.name, file.unpacked_path().absolute(), out
        self._disassemblers = disassemblers()
        self._instructions: dict[int, Instruction | None] = {}

    def functions(self) -> dict[int, str]:
        """Demangled names by address."""
        table = self._objdump("--syms", "--demangle")
        return {int(address, 16): name for address, name in _FUNCTION.findall(table)}

    def instruction_at(self, address: int) -> Instruction | None:
        if address not in self._instructions and address < 2**48:
            window = f"--start-address={address}", f"--stop-address={address + _WINDOW_BYTES}"
            self._instructions.update(
                _instructions(self._objdump("--disassemble", "--line-numbers", *window))
            )
        return self._instructions.setdefault(address, None)

    def _objdump(self, *arguments: str) -> str:
        """The output of the first disassembler that knows this GPU."""
        while self._disassemblers:
            command = [self._disassemblers[0], *arguments, str(self._path)]
            try:
                done = subprocess.run(
                    command,
                    cwd=ELSEWHERE,
                    # It would ask these servers for the debug information of a received file.
                    env={**os.environ, "DEBUGINFOD_URLS": ""},
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=_TIMEOUT_SECONDS,
                    check=True,
                )
            except (OSError, subprocess.SubprocessError):
                del self._disassemblers[0]
            else:
                return done.stdout.decode(errors="replace")
        self._out.warn(
            f"no llvm-objdump that can read {self._name} was found; set ROCM_PATH, put a recent one on PATH, "
            "or merge the run's stats CSV too"
        )
        return ""


def _instructions(listing: str) -> Iterator[tuple[int, Instruction]]:
    source = ""
    for line in listing.splitlines():
        if found := _INSTRUCTION.fullmatch(line):
            yield int(found[2], 16), (found[1], 4 * len(found[3].split()), source)
        elif found := _SOURCE.fullmatch(line):
            source = found[1]
        elif line.endswith(">:"):
            source = ""


def disassemblers() -> list[str]:
    """ROCm's own first, then the newest: an old one does not know a recent GPU."""
    own = [
        folder / part / "bin" / "llvm-objdump" for folder in rocm_folders() for part in ("llvm", "lib/llvm")
    ]
    numbered = [path for folder in program_folders() for path in Path(folder).glob("llvm-objdump-[0-9][0-9]")]
    candidates = [
        *map(str, own),
        *map(str, sorted(numbered, key=lambda path: path.name, reverse=True)),
        "llvm-objdump",
    ]
    return list(filter(None, map(find_program, candidates)))

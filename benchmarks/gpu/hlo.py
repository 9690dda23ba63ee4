"""What a program that XLA has compiled for a GPU will do, read from its text."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_COMPUTATION = re.compile(r"(ENTRY )?%(\S+) \(.*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%\S+ = (\(.*?\)|\S+) ([\w-]+)\((.*)")
_CALLEES = re.compile(r"(?:body|condition|calls|to_apply|_computation)=%([\w.-]+)|branch_computations=\{(.*?)\}")
_ARRAY = re.compile(r"(\w+)\[([\d,]*)\]")
# One that runs in the background is counted where it ends, since its start's shape may repeat the operands.
_COLLECTIVE = re.compile(r"(all-reduce|all-gather|all-to-all|reduce-scatter|collective-\w+)(-done)?$")
_CONTROL = {"while", "conditional", "call", "async-start"}
_NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "opt-barrier", *_CONTROL}


class Instruction(NamedTuple):
    operation: str
    shape: str
    rest: str  # its operands and attributes

    @property
    def arrays(self) -> list[tuple[str, list[int]]]:
        """The type and the sides of each result."""
        return [(kind, [int(n) for n in sides.split(",") if n]) for kind, sides in _ARRAY.findall(self.shape)]

    @property
    def callees(self) -> list[str]:
        return [name for one, many in _CALLEES.findall(self.rest) for name in re.findall(r"[\w.-]+", one or many)]

    @property
    def scope(self) -> str:
        """The modules and functions that it was traced in."""
        found = re.search(r'op_name="([^"]*)"', self.rest)
        names = re.findall(r"[\w.]+", found[1] if found else "")
        return next((name for name in reversed(names) if "." in name), "/".join(names[-2:]))


class Loop(NamedTuple):
    scope: str
    trips: int | None  # None if the data decide, so that each trip waits for the host
    kernels: int  # in a trip, those of inner loops aside
    in_data_dependent_loop: bool


class Collective(NamedTuple):
    operation: str
    types: list[str]
    values: int
    in_loop: bool


class Summary(NamedTuple):
    kernels: int  # outside loops
    loops: list[Loop]
    collectives: list[Collective]
    sorts: list[list[int]]  # the shape of each, the largest first

    @property
    def faults(self) -> list[str]:
        """What would make the program wait for the host or for other GPUs again and again, or lose precision."""
        nested = [loop for loop in self.loops if loop.trips is None and loop.in_data_dependent_loop]
        rounded = [each for each in self.collectives if {"bf16", "f16"} & set(each.types)]
        return [
            *(f"a data-dependent loop inside another, in {loop.scope}" for loop in nested),
            *(f"{each.operation} inside a loop" for each in self.collectives if each.in_loop),
            *(f"{each.operation} in 16 bits" for each in rounded),
        ]


def summarise(text: str) -> Summary:
    """`text` is `compiled.as_text()`."""
    computations: dict[str, list[Instruction]] = {}
    for line in text.splitlines():
        if found := _COMPUTATION.match(line):
            current = computations[found[2]] = []
            if found[1]:
                computations["ENTRY"] = current
        elif found := _INSTRUCTION.match(line):
            current.append(Instruction(found[2], found[1], found[3]))

    def walk(names: list[str], around: tuple = ()) -> Iterator[tuple[Instruction, tuple[int | None, ...]]]:
        """Each instruction that runs, with the trips of the loops around it. A fusion is one instruction."""
        for instruction in (each for name in names for each in computations[name]):
            yield instruction, around
            if instruction.operation in _CONTROL:
                inside = (*around, _trips(instruction)) if instruction.operation == "while" else around
                yield from walk(instruction.callees, inside)

    def kernels(names: list[str]) -> int:
        launched = (each.operation for each, around in walk(names) if not around)
        return sum(name not in _NO_KERNEL and not name.endswith("-done") for name in launched)

    loops, collectives, sorts = [], [], []
    for each, around in walk(["ENTRY"]):
        fused = [inner for name in each.callees for inner in computations[name]] if each.operation == "fusion" else []
        if each.operation == "while":
            loops.append(Loop(each.scope, _trips(each), kernels(each.callees), None in around))
        elif found := _COLLECTIVE.match(each.operation):
            types, values = sorted({kind for kind, _ in each.arrays}), sum(math.prod(s) for _, s in each.arrays)
            collectives.append(Collective(found[1], types, values, bool(around)))
        sorts += [inner.arrays[0][1] for inner in (each, *fused) if _sorts(inner)]
    return Summary(kernels(["ENTRY"]), loops, collectives, sorted(sorts, key=math.prod, reverse=True))


def _trips(loop: Instruction) -> int | None:
    found = re.search(r'"known_trip_count":\{"n":"(\d+)', loop.rest)
    return int(found[1]) if found else None


def _sorts(instruction: Instruction) -> bool:
    return instruction.operation == "sort" or bool(re.search(r'custom_call_target="[^"]*(?i:sort)', instruction.rest))

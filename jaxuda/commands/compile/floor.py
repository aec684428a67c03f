"""Estimates the least time that a GPU could take over a compiled program, from its text.

A kernel takes at least the longest of three: its products at the card's best rate, its operands
and results at the card's best bandwidth, and a launch. The floor is the sum over the kernels.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxuda.commands.compile.topology import Rates

LAUNCH_SECONDS = 2e-6

_HEADER = re.compile(r"(?P<entry>ENTRY )?%(?P<name>\S+) \(.*\{$")
_INSTRUCTION = re.compile(
    r"\s+(?:ROOT )?%(?P<name>\S+) = (?P<shape>.+?) (?P<opcode>[\w-]+)\((?P<operands>[^)]*)\)"
)
_ARRAY = re.compile(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "partition-id"}
_FREE |= {"replica-id", "after-all", "add-dependency", "opt-barrier"}
_READING_A_PART = {"slice", "dynamic-slice", "gather"}
_WRITING_A_PART = {"dynamic-update-slice": 1, "scatter": 2}  # With the operand that is written.
_CALLING = {"while": "body", "call": "to_apply", "async-start": "calls"}


class Kernel(NamedTuple):
    """Kernels of one kind and shape, in one step."""

    name: str
    launches: float
    flops: float
    bytes: float
    seconds: float


class Floor(NamedTuple):
    """For one step on one card. `seconds` is an estimate of the best case, never a time."""

    kernels: float
    flops: float
    bytes: float
    seconds: float
    costliest: list[Kernel]


class _Array(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    bytes: int


class _Instruction(NamedTuple):
    name: str
    opcode: str
    results: list[_Array]
    operands: list["_Instruction"]
    line: str

    @property
    def bytes(self) -> int:
        return sum(array.bytes for array in self.results)

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.line)
        return found[1] if found else ""


_Program = dict[str, list[_Instruction]]  # Each computation. Its root comes last.


def estimate_floor(text: str, rates: Rates, steps: int = 1, listed: int = 10) -> Floor:
    """`text` is an optimised program that takes `steps` steps."""
    program, totals = _parse(text), defaultdict(list)
    for kernel, times in _launched(program, "ENTRY", 1 / steps):
        flops, moved = _flops(program, kernel), _traffic(program, kernel)
        seconds = max(flops / rates.flops, moved / rates.bytes, LAUNCH_SECONDS)
        totals[_title(program, kernel)].append([times * x for x in (1, flops, moved, seconds)])
    kinds = [Kernel(name, *map(sum, zip(*each, strict=True))) for name, each in totals.items()]
    kinds.sort(key=lambda kind: -kind.seconds)
    count, flops, moved, seconds = (sum(column) for column in [*zip(*kinds, strict=True)][1:])
    return Floor(count, flops, moved, seconds, kinds[:listed])


def _parse(text: str) -> _Program:
    program: _Program = {}
    for line in text.splitlines():
        if header := _HEADER.match(line):
            known: dict[str, _Instruction] = {}
            body = program.setdefault("ENTRY" if header["entry"] else header["name"], [])
        elif program and (found := _INSTRUCTION.match(line)):
            arrays = arrays_in(found["shape"])
            operands = [known[name] for name in re.findall(r"%([^\s,]+)", found["operands"])]
            body.append(_Instruction(found["name"], found["opcode"], arrays, operands, line))
            known[found["name"]] = body[-1]
    return program


def arrays_in(text: str) -> list[_Array]:
    found = ((dtype, int(bits or 8), tuple(numbers(x))) for dtype, bits, x in _ARRAY.findall(text))
    return [_Array(dtype, shape, math.prod(shape) * bits // 8) for dtype, bits, shape in found]


def numbers(text: str | None) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text or "")]


def _launched(program: _Program, name: str, times: float) -> Iterator[tuple[_Instruction, float]]:
    """A loop of unknown length counts once, and so does each branch of a conditional."""
    for one in program[name]:
        if one.opcode in _CALLING:
            trips = int(one.attribute(r'"known_trip_count":\{"n":"(\d+)"') or 1)
            called = one.attribute(_CALLING[one.opcode] + r"=%([^\s,]+)")
            yield from _launched(program, called, times * trips)
        elif one.opcode == "conditional":
            for called in re.findall(r"%([^\s,]+)", one.attribute(r"computations=\{([^}]*)")):
                yield from _launched(program, called, times)
        elif one.opcode not in _FREE and not one.opcode.endswith("-done"):
            yield one, times


def _fused(program: _Program, kernel: _Instruction) -> list[_Instruction]:
    return program[kernel.attribute(r"calls=%([^\s,]+)")]


def _flops(program: _Program, one: _Instruction) -> float:
    """In bfloat16's units: a float32 product runs as TF32, at half the rate."""
    if one.opcode == "fusion":
        return sum(_flops(program, inner) for inner in _fused(program, one))
    target = one.attribute(r'custom_call_target="([^"]*)"') if one.opcode == "custom-call" else ""
    if "fmha" in target:  # Two products forward. Backward has four, and repeats the first.
        query, key = (operand.results[0].shape for operand in one.operands[:2])
        return (10 if "Backward" in target else 4) * math.prod(query) * key[1]
    if one.opcode == "dot" or "cublas" in target:
        [left] = one.operands[0].results
        summed = numbers(one.attribute(r'lhs_contracting_dim\w+"?[=:] ?[{\[]([^}\]]*)'))
        products = math.prod(one.results[0].shape) * math.prod(left.shape[i] for i in summed)
        return 2 * products * (2 if left.dtype == "f32" else 1)
    return 0


def _traffic(program: _Program, kernel: _Instruction) -> int:
    """Operands and results. Of an array that is sliced or updated in place, only that part."""
    if kernel.opcode == "custom-call":  # A library's scratch space is its last result.
        results = [x for x in kernel.results if x.dtype not in ("s8", "u8") or len(x.shape) > 1]
        return sum(x.bytes for x in kernel.operands) + sum(x.bytes for x in results)
    if kernel.opcode == "fusion":
        body = _fused(program, kernel)
        inputs = [one for one in body if one.opcode == "parameter"]
    else:
        body, inputs = [kernel], kernel.operands
    users = defaultdict(list)
    for one in body:
        for operand in one.operands:
            users[operand.name].append(one)
    roots = body[-1].operands if body[-1].opcode == "tuple" else body[-1:]
    return sum(_read(one, users) for one in inputs) + sum(map(_written, roots))


def _read(array: _Instruction, users: dict[str, list[_Instruction]]) -> int:
    def by(user: _Instruction) -> int:
        if user.opcode == "bitcast":
            return _read(user, users) if users.get(user.name) else array.bytes
        if user.operands[0] is array and user.opcode in _READING_A_PART:
            return user.bytes
        return 0 if user.operands[0] is array and user.opcode in _WRITING_A_PART else array.bytes

    return min(array.bytes, sum(map(by, users.get(array.name, ()))))


def _written(root: _Instruction) -> int:
    if root.opcode == "bitcast":
        return _written(root.operands[0])
    if root.opcode in _WRITING_A_PART:
        return root.operands[_WRITING_A_PART[root.opcode]].bytes
    return root.bytes


def _title(program: _Program, kernel: _Instruction) -> str:
    """What it does, and its largest operands and results."""
    kind = kernel.attribute(r'custom_call_target="([^"]*)"') or kernel.opcode
    if "fmha" in kind:
        kind = "fused attention, backward" if "Backward" in kind else "fused attention"
    elif _flops(program, kernel):
        kind = "product"
    elif kernel.opcode == "fusion":
        opcodes = {one.opcode for one in _fused(program, kernel)}
        notable = ("reduce", "transpose", "scatter", "gather", "concatenate")
        kind = next((name for name in notable if name in opcodes), "element-wise")
    operands = [array for one in kernel.operands for array in one.results]
    return f"{kind}: {_largest(operands)} -> {_largest(kernel.results)}"


def _largest(arrays: Sequence[_Array]) -> str:
    most = max((array.bytes for array in arrays), default=0)
    names = [f"{x.dtype}{list(x.shape)}".replace(" ", "") for x in arrays if 8 * x.bytes >= most]
    counted = {name: names.count(name) for name in names}
    listed = [f"{count} x {name}" if count > 1 else name for name, count in counted.items()]
    return ", ".join([*listed[:3], "..."] if len(listed) > 3 else listed)

"""Parses a module of PTX, and resolves each name to what it declares."""

import re
from collections import ChainMap
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tests.ptx.isa import TYPES, Fault, unsigned


@dataclass(frozen=True, eq=False)
class Register:
    dtype: np.dtype


@dataclass(frozen=True, eq=False)
class Variable:
    """One with no size is the shared memory that comes with a launch."""

    space: str
    alignment: int
    size: int | None
    initial: bytes | None = None


class Address(NamedTuple):
    base: Register | Variable
    offset: int


class Not(NamedTuple):
    predicate: Register


class Instruction(NamedTuple):
    """An operand may also be a literal's bits, a label's name, or a list of operands."""

    opcode: str
    operands: list
    guard: Register | Not | None
    text: str


@dataclass(eq=False)
class Function:
    results: list[Variable] = field(default_factory=list)
    parameters: list[Variable] = field(default_factory=list)
    directives: dict[str, list[int]] = field(default_factory=dict)
    body: list[Instruction] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)


class Module(NamedTuple):
    entry: Function
    functions: list[Function]
    variables: list[Variable]


SPECIAL = {
    name: Register(TYPES["u32"])
    for name in ["%laneid"]
    + [f"%{vector}.{axis}" for vector in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"]
}

_NAME = r"[A-Za-z_$%][\w$]*"
_LINKAGE = r"(?:\.(?:visible|extern|common|weak)\s+)*"
_DECLARATION = (
    rf"{_LINKAGE}\.(global|shared|local|param)\s+(?:\.align\s+(\d+)\s+)?\.(\w+)\s+({_NAME})"
    r"(?:\[(\d*)\])?(?:\s*=\s*\{?([^;}]*)\}?)?"
)
_HEADER = rf"{_LINKAGE}\.(entry|func)\s*(?:\(([^)]*)\))?\s*({_NAME})\s*\(([^)]*)\)"
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|[^,\s][^,]*")


def parse(text):
    return _Parser(re.sub(r"//.*", "", text)).module()


class _Parser:
    def __init__(self, text):
        self._text, self._at = text, 0
        self._scope = ChainMap({}, SPECIAL)
        self._variables = []

    def module(self):
        self._expect(r"\.version [\d.]+\s+\.target sm_\d+\s+\.address_size 64")
        entries = []
        while not self._accept(r"\Z"):
            if found := self._accept(rf"{_DECLARATION}\s*;"):
                self._declare(*found.groups())
                continue
            kind, *header = self._expect(_HEADER).groups()
            function = self._function(*header)
            entries += [function] * (kind == "entry")
        if len(entries) != 1:
            raise Fault(f"there are {len(entries)} entries")
        functions = [x for x in self._scope.values() if isinstance(x, Function)]
        return Module(entries[0], functions, self._variables)

    def _accept(self, pattern):
        if found := re.compile(rf"\s*{pattern}").match(self._text, self._at):
            self._at = found.end()
        return found

    def _expect(self, pattern):
        if found := self._accept(pattern):
            return found
        line, _, _ = self._text[self._at :].strip().partition("\n")
        raise Fault(f"cannot parse {line!r}")

    def _function(self, results, name, parameters):
        """A prototype makes the object, so that calls can name it before it is defined."""
        function = self._scope.setdefault(name, Function())
        if self._accept(";"):
            return function
        self._scope = self._scope.new_child()
        function.results, function.parameters = map(self._parameters, (results, parameters))
        while found := self._accept(r"\.(maxntid|minnctapersm|maxnreg)\s+(\d+(?:,\s*\d+)*)"):
            function.directives[found[1]] = list(map(int, found[2].split(",")))
        self._expect(r"\{")
        self._block(function)
        self._scope = self._scope.parents
        return function

    def _parameters(self, text):
        declared = [re.fullmatch(_DECLARATION, x.strip()) for x in _OPERAND.findall(text or "")]
        if not all(declared):
            raise Fault(f"cannot parse the parameters {text!r}")
        return [self._declare(*found.groups()) for found in declared]

    def _block(self, function):
        self._scope = self._scope.new_child()
        while not self._accept(r"\}"):
            self._statement(function)
        self._scope = self._scope.parents

    def _statement(self, function):
        if found := self._accept(rf"(?:@(!?{_NAME})\s+)?([a-z](?:[\w.]|::)*)(\s[^;]*)?;"):
            guard, opcode, operands = found.groups("")
            guard, text = self._operand(guard) if guard else None, " ".join(found[0].split())
            function.body.append(Instruction(opcode, self._operands(operands), guard, text))
        elif found := self._accept(rf"({_NAME}):"):
            function.labels[found[1]] = len(function.body)
        elif found := self._accept(r"\.reg\s+\.(\w+)\s+([^;]*);"):
            self._declare_registers(*found.groups())
        elif found := self._accept(rf"{_DECLARATION}\s*;"):
            self._declare(*found.groups())
        elif self._accept(r"\{"):
            self._block(function)
        else:
            self._expect(r'\.pragma "nounroll";')

    def _declare_registers(self, type_, names):
        dtype = unsigned(_dtype(type_))
        for stem, count in re.findall(rf"({_NAME})(?:<(\d+)>)?", names):
            for suffix in range(int(count)) if count else [""]:
                self._scope[f"{stem}{suffix}"] = Register(dtype)

    def _declare(self, space, alignment, type_, name, count, values):
        dtype = unsigned(_dtype(type_))
        size = None if count == "" else int(count or 1) * dtype.itemsize
        initial = None
        if space == "global":
            given = np.array(self._operands(values or ""), np.uint64).astype(dtype)
            initial = given.tobytes().ljust(size, b"\0")
        variable = Variable(space, int(alignment or dtype.itemsize), size, initial)
        self._scope[name] = variable
        self._variables.append(variable)
        return variable

    def _operands(self, text):
        return [self._operand(x.strip()) for x in _OPERAND.findall(text)]

    def _operand(self, text):
        if text[0] in "{(":
            return self._operands(text[1:-1])
        if "|" in text:
            return self._operands(text.replace("|", ","))
        if text[0] == "[":
            base, _, offset = text[1:-1].partition("+")
            return Address(self._operand(base.strip()), int(offset or "0", 0))
        if text[0] == "!":
            return Not(self._operand(text[1:]))
        if text[0] in "-0123456789":
            return _literal(text)
        return self._scope.get(text, text)


def _dtype(type_):
    if type_ not in TYPES:
        raise Fault(f"unknown type .{type_}")
    return TYPES[type_]


def _literal(text):
    if re.fullmatch(r"0[fF][0-9A-Fa-f]{8}", text):
        return np.uint32(int(text[2:], 16))
    if re.fullmatch(r"0[dD][0-9A-Fa-f]{16}", text):
        return np.uint64(int(text[2:], 16))
    if re.fullmatch(r"-?(0|[1-9]\d*|0[xX][0-9A-Fa-f]+)U?", text):
        return np.uint64(int(text.removesuffix("U"), 0) % 2**64)
    raise Fault(f"cannot parse the literal {text}")

"""One call of a user's function: its variables, and the places that it may have got to."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from nbx.errors import Location
from nbx.internals.typing import T
from nbx.ir.graph import Value
from nbx.ops.elementwise import apply
from nbx.tracing import convert, tracer
from nbx.tracing.frame import handlers, patterns, sequences, truth
from nbx.tracing.frame.basic_blocks import UNBOUND, Block, End
from nbx.tracing.frame.outline import Label, Outline
from nbx.tracing.frame.patterns import DEAD
from nbx.tracing.freezing import Decline
from nbx.tracing.trace import Site, current
from nbx.tracing.unwinding import Unwind


class Path(NamedTuple):
    """Control is here if `condition` holds. The only path of a frame needs none."""

    stack: tuple[Any, ...]
    condition: Value | None = None


class Variable(NamedTuple):
    name: str


class Stack(NamedTuple):
    label: Label


class Reached(NamedTuple):
    label: Label
    # Tuples are equal whatever their class.
    is_flag: bool = True


State = dict[Hashable, Any]
"""Has a `Variable` for each that is live, and a `Stack` and `Reached` for each path."""


class Frame:
    """Exactly one of its `paths` is the real one. They share the variables, which hold what they
    would on that path."""

    def __init__(
        self, outline: Outline, space: dict[str, object], cells: Mapping[str, CellType]
    ) -> None:
        self.outline, self.space, self.cells = outline, space, cells
        self.paths: dict[Label, Path] = {0: Path(())}
        # The header of the innermost `while` that is taking its first step.
        self.peeled: Label | None = None
        self._closure = tuple(cells[name] for name in outline.function.variables)

    @property
    def captured(self) -> list[CellType]:
        """The variables that other functions can see."""
        return [self.cells[name] for name in self.outline.function.cells]

    def site(self, label: Label, is_loop: bool = False) -> Site:
        """A branch has one of its own in a first step, since it may need splitting only there."""
        key = self.outline, label, is_loop, None if is_loop else self.peeled
        return Site(key, self.outline.blocks[label].location)

    def keep(self, paths: Mapping[Label, Path]) -> None:
        only = len(paths) == 1
        self.paths = {label: Path(path.stack) if only else path for label, path in paths.items()}

    # Its state

    def save(self) -> State:
        live = frozenset().union(*(self.outline.live[label] for label in self.paths))
        names = (name for name in self.outline.function.variables if name in live)
        state: State = {Variable(name): self.cells[name].cell_contents for name in names}
        for label, (stack, condition) in self.paths.items():
            state[Stack(label)] = stack
            state[Reached(label)] = (
                tracer.of_kind(condition, tracer.Kind.WEAK) if condition else True
            )
        return state

    def load(self, state: State) -> None:
        paths = {}
        for key, x in state.items():
            if type(key) is Variable and x is not DEAD:
                self.cells[key.name].cell_contents = x
            elif type(key) is Reached and x is not False:
                paths[key.label] = Path(state[Stack(key.label)], convert.value(x))
        self.keep(paths)

    # Running a block

    def run(self, label: Label, item: object = UNBOUND) -> None:
        """Runs the only path through its block. For a loop, `item` may have been taken already."""
        block, stack = self.outline.blocks[label], self.paths[label].stack
        if block in self.outline.noreturn and (trace := current()).region:
            trace.is_noreturn = not handlers.may_catch(block, stack)
        try:
            self._follow(block, self._call(block, stack), item)
        except Unwind:
            raise
        except BaseException as error:
            if not self.handle(block, stack, error):
                raise

    def at(self, block: Block, function: Callable[..., T], *args: object) -> T:
        """Calls a function from the block's last line, which errors will then name."""
        code = _caller(block.location, self.outline.function.code.co_name)
        return FunctionType(code, self.space)(function, args)

    def _call(self, block: Block, stack: tuple[object, ...]) -> tuple[object, ...]:
        for name, location in block.reads.items():
            cell = self.cells[name]
            if (x := cell.cell_contents) is UNBOUND or isinstance(x, patterns.Doubtful):
                code = _caller(location, self.outline.function.code.co_name)
                cell.cell_contents = FunctionType(code, self.space)(patterns.bound, (x, name))
        if not block.code:
            return stack
        first = None
        with suppress(ValueError, IndexError):
            first = self._closure[0].cell_contents
        function = FunctionType(block.code, self.space, closure=self._closure)
        return handlers.call(function, first, stack) if block.handler else function(first, *stack)

    def _follow(self, block: Block, stack: tuple[Any, ...], item: Any) -> None:
        labels = [self.outline.label(block, target) for target in block.targets]
        if block.end is End.RETURN:
            self.paths = {self.outline.exit: Path(stack[-1:])}
        elif block.end is End.JUMP:
            self.paths = {labels[0]: Path(stack)}
        elif block.end is End.TEST:
            test = stack[-1] if type(stack[-1]) is bool else self.at(block, self._truth, stack[-1])
            self._choose(test, labels, stack[:-1], stack[:-1])
        else:
            test, item = self.at(block, sequences.take, stack[-1]) if item is UNBOUND else item
            after = (*stack, None)[: block.targets[1].entry.depth]
            self._choose(test, labels, (*stack, item), after)

    def _truth(self, x: object) -> bool | Value:
        return truth.of(self.outline.function.hooks.tested(x))

    def _choose(self, test: bool | Value, labels: Sequence[Label], *stacks: tuple) -> None:
        if isinstance(test, bool):
            self.paths = {labels[not test]: Path(stacks[not test])}
        else:
            conditions = test, apply("logical_not", test)
            self.keep(dict(zip(labels, map(Path, stacks, conditions), strict=True)))

    def handle(self, block: Block, stack: tuple[object, ...], error: BaseException) -> bool:
        """Goes to the block's handler. One that only cleans up is left to the region, if any."""
        if not (handler := block.handler):
            return False
        if current().region:
            if not (isinstance(error, Exception) and handlers.may_catch(block, stack)):
                return False
            if handlers.is_with(handler):
                raise Decline(f"{type(error).__name__} leaves a `with` block", block.location)
        position = (0,) if handler.takes_position else ()
        stack = (*stack[: handler.depth], *position, error)
        self.paths = {self.outline.label(block, handler.block): Path(stack)}
        return True


@functools.lru_cache(4096)
def _caller(location: Location, name: str) -> CodeType:
    code = (lambda function, args: function(*args)).__code__
    return code.replace(co_filename=location.file, co_firstlineno=location.line, co_name=name)

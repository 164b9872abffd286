"""Stands in for a user's function, and runs a frame of it to the end."""

import dis
import inspect
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

from nbx.tracing.adoption import adopt
from nbx.tracing.frame import branches, catching
from nbx.tracing.frame.basic_blocks import CONSUMER, UNBOUND, Function, Unknown
from nbx.tracing.frame.comprehensions import Comprehension
from nbx.tracing.frame.frame import Frame
from nbx.tracing.frame.outline import Label, Outline
from nbx.tracing.frame.stepping import Stepper
from nbx.tracing.python import rewrite
from nbx.tracing.trace import current, is_tracing

_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def advance(frame: Frame, limit: Label) -> None:
    """Runs paths, the earliest first, until none is short of `limit`.

    Each error is an object of its own, so a path that is to be joined first finishes handling it.
    """
    handling = frame.outline.handling if current().region else ()
    while frame.paths and ((label := min(frame.paths)) < limit or label in handling):
        if len(frame.paths) > 1:
            branches.between_paths(frame, limit, advance).run()
        elif label in frame.outline.latches:
            Stepper(frame, label, advance).run()
        else:
            catching.run_block(frame, label, advance)


class _Entry:
    """Called as `entry @ (arguments, scope)`. The scope is a function with the same closure."""

    def __init__(self, outline: Outline) -> None:
        self.outline, self.function = outline, outline.function

    def __matmul__(self, given: tuple[Sequence[object], FunctionType]) -> object:
        args, scope = given
        if self.function.yields:
            return Comprehension(
                lambda: self._whole(args, scope), lambda consumer: self._run(args, scope, consumer)
            )
        return self._run(args, scope) if is_tracing() else self._whole(args, scope)

    def _whole(self, args: Sequence[object], scope: FunctionType) -> Any:
        """The parameters are all taken by position, since they have been bound."""
        code = rewrite.whole(self.function.code, self.function.hooks)
        code = code.replace(
            co_argcount=len(args), co_kwonlyargcount=0, co_flags=code.co_flags & ~_STARS
        )
        return FunctionType(code, scope.__globals__, closure=scope.__closure__)(*args)

    def _run(self, args: Sequence[object], scope: FunctionType, consumer: object = None) -> object:
        function, code = self.function, self.function.code
        cells = {
            x: CellType() if x in function.cells else CellType(UNBOUND) for x in function.variables
        }
        cells |= zip(code.co_freevars, scope.__closure__ or (), strict=True)
        cells |= {name: CellType(adopt(x)) for name, x in zip(code.co_varnames, args, strict=False)}
        cells[CONSUMER] = CellType(consumer)
        frame = Frame(self.outline, scope.__globals__, cells)
        advance(frame, self.outline.exit)
        return frame.paths[self.outline.exit].stack[0]


def stub(code: CodeType, hooks: rewrite.Hooks) -> CodeType | None:
    """Code with the same parameters and closure. None if the function can only be run whole, or
    has no test, and so gains nothing."""
    names = (instr.opname for instr in dis.get_instructions(code))
    if not any("JUMP" in name or name in (*rewrite.TESTS, "FOR_ITER", "RERAISE") for name in names):
        return None
    try:
        entry = _Entry(Outline(Function(code, hooks)))
    except Unknown:
        return None
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _STARS).bit_count()
    model = _model(count, len(code.co_freevars))
    return model.replace(
        co_consts=tuple(entry if x == "entry" else x for x in model.co_consts),
        co_flags=model.co_flags | (code.co_flags & _STARS),
        co_varnames=code.co_varnames[:count],
        **{name: getattr(code, name) for name in _KEPT},
    )


_KEPT = """co_argcount co_posonlyargcount co_kwonlyargcount co_freevars co_filename co_firstlineno
co_name co_qualname""".split()


def _model(parameters: int, captured: int) -> CodeType:
    given, free = (
        "".join(f"{x}{n:04}," for n in range(size))
        for x, size in (("a", parameters), ("f", captured))
    )
    outer: Callable[..., FunctionType]
    outer = eval(f"lambda {free}: lambda {given}: 'entry' @ (({given}), lambda: ({free}))")
    return outer(*range(captured)).__code__

"""How users steer a derivative: constants, checkpoints and rules of their own."""

import functools
import inspect
import operator
from collections.abc import Sequence
from typing import Any

from nbx.errors import ArgumentError
from nbx.internals.typing import Args, Function, Keywords
from nbx.library.lax import custom_derivatives
from nbx.tracing import convert, trees
from nbx.tracing.python import intercept
from nbx.tracing.trace import current, is_tracing
from nbx.transforms import interpreting
from nbx.transforms.wrapper import Wrapper, require_function


def stop_gradient(x: object) -> object:
    """The same nested arrays, which count as constants in every derivative."""
    return custom_derivatives.stop_gradient(x) if is_tracing() else x


class checkpoint(Wrapper):
    """`fun`, of which reverse mode keeps only what it reads. The rest is computed again."""

    def __init__(self, fun: Function) -> None:
        require_function("checkpoint", fun)
        super().__init__(fun)

    def __call__(self, /, *args: object, **keywords: object) -> Any:
        call = functools.partial(intercept.call, self._fun, *args, **keywords)
        if not is_tracing() or not current().differentiation.order:
            return call()
        return custom_derivatives.checkpointed(call, (args, keywords))

    def _plainly(self, /, *args: object, **keywords: object) -> object:
        return interpreting.call(self._fun, *args, **keywords)


class _Custom(Wrapper):
    """Where no derivative is being taken, a call is just a call of `fun`."""

    def __init__(
        self,
        fun: Function,
        nondiff_argnums: Sequence[int] = (),
        nondiff_argnames: Sequence[str] = (),
    ) -> None:
        require_function(type(self).__name__, fun)
        super().__init__(fun)
        names = list(inspect.signature(fun).parameters) if nondiff_argnames else []
        if unknown := [name for name in nondiff_argnames if name not in names]:
            raise ArgumentError(f"nondiff_argnames has {unknown[0]!r}, which is not a parameter")
        numbers = convert.integers(nondiff_argnums, "nondiff_argnums")
        self._fixed = sorted({*numbers, *map(names.index, nondiff_argnames)})
        self._rules: Sequence[Function] = ()

    def __call__(self, /, *args: object, **keywords: object) -> Any:
        if not is_tracing() or not current().differentiation.order:
            return intercept.call(self._fun, *args, **keywords)
        if not self._rules:
            kind = type(self).__name__
            raise ArgumentError(f"this {kind} function has no rule; call its def{kind[-3:]} first")
        if self in (outside := current().recording.outside):
            outside.watch_constant(self, "_rules", self._rules)
        args = self._by_position(args, keywords)
        if not all(-len(args) <= n < len(args) for n in self._fixed):
            raise ArgumentError(f"nondiff_argnums {self._fixed} do not fit {len(args)} arguments")
        places = sorted(n % len(args) for n in self._fixed)
        fixed = {n: args[n] for n in places}
        return self._differentiable(fixed, tuple(x for n, x in enumerate(args) if n not in fixed))

    def _plainly(self, /, *args: object, **keywords: object) -> object:
        return interpreting.call(self._fun, *args, **keywords)

    def _by_position(self, args: tuple[object, ...], keywords: Keywords) -> tuple[object, ...]:
        """A rule has no keywords and no defaults."""
        if not (keywords or inspect.isfunction(inspect.unwrap(self._fun))):
            return args
        bound = inspect.signature(self._fun).bind(*args, **keywords)
        bound.apply_defaults()
        if odd := keywords.keys() & bound.kwargs.keys():
            raise ArgumentError(f"a custom rule cannot take the keyword-only argument {odd.pop()}")
        return bound.args

    def _differentiable(self, fixed: dict[int, object], args: tuple[object, ...]) -> object:
        raise NotImplementedError


class custom_jvp(_Custom):
    """A function whose derivatives, in both modes, come from the rule given to `defjvp`.

    Arguments named by `nondiff_argnums` or `nondiff_argnames` reach the rule first, as they are.
    """

    def defjvp(self, jvp: Function) -> Function:
        """`jvp(primals, tangents)` gives the result and its tangent, which is linear in them."""
        self._rules = (jvp,)
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """For each argument, None or `rule(tangent, result, *primals)`. Their results add up."""
        if self._fixed:
            raise ArgumentError("defjvps cannot be used with nondiff_argnums; use defjvp")
        self._rules = (functools.partial(_sum_of_rules, self, jvps),)

    def _differentiable(self, fixed: dict[int, object], args: tuple[object, ...]) -> object:
        return custom_derivatives.with_jvp(
            functools.partial(intercept.call, *self._rules, *fixed.values()), args
        )


def _sum_of_rules(
    fun: Function, jvps: Sequence[Function | None], primals: Args, tangents: Args
) -> object:
    if len(jvps) != len(primals):
        raise ArgumentError(f"defjvps has {len(jvps)} rules for {len(primals)} arguments")
    result = fun(*primals)
    pairs = zip(jvps, tangents, strict=True)
    terms = [trees.flatten(intercept.call(f, t, result, *primals))[0] for f, t in pairs if f]
    totals = (functools.reduce(operator.add, each) for each in zip(*terms, strict=True))
    return result, trees.flatten(result)[1].unflatten(totals) if terms else None


class custom_vjp(_Custom):
    """A function whose reverse-mode derivative comes from the rules given to `defvjp`.

    Arguments named by `nondiff_argnums` or `nondiff_argnames` reach `bwd` first, as they are.
    """

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd` takes the arguments and gives `(result, residuals)`.

        `bwd(residuals, cotangent)` gives a tuple with a cotangent, or None, for each argument.
        """
        self._rules = fwd, bwd

    def _differentiable(self, fixed: dict[int, object], args: tuple[object, ...]) -> object:
        fwd, bwd = self._rules

        def forward(given: Sequence[object]) -> object:
            rest, places = iter(given), range(len(given) + len(fixed))
            return intercept.call(fwd, *(fixed[n] if n in fixed else next(rest) for n in places))

        return custom_derivatives.with_vjp(
            forward, functools.partial(intercept.call, bwd, *fixed.values()), args
        )

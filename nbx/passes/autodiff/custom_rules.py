"""Marks results whose derivative comes from a user's rule. No mark reaches the compiler."""

from collections.abc import Sequence
from dataclasses import replace

from nbx.errors import UnsupportedError
from nbx.internals.lazy import dataclass
from nbx.internals.typing import T
from nbx.ir.graph import Graph, Node, Type, Value
from nbx.ops import views
from nbx.ops.base import Derivatives, Primitive
from nbx.ops.elementwise import full
from nbx.ops.products import Conv
from nbx.ops.tangents import filled, zeros_like
from nbx.passes import batching
from nbx.passes.autodiff import modes
from nbx.passes.autodiff.linearity import is_linear


@dataclass(frozen=True)
class Custom(Primitive):
    """Passes on its first operands, which are the `results` of a call.

    Next come the call's `arguments`, then the values that it `closed` over, then what the rule
    needs. `rule` takes some derivatives and then those last operands, and gives derivatives.
    """

    rule: Graph
    results: int
    arguments: int
    closed: int

    def __str__(self) -> str:
        counts = [self.results, self.arguments, self.closed]
        return f"{type(self).__name__}{counts}\n{self.rule}"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [x.type for x in operands[: self.results]]

    def split(self, items: Sequence[T]) -> tuple[Sequence[T], ...]:
        first, second = self.results, self.results + self.arguments
        third = second + self.closed
        return items[:first], items[first:second], items[second:third], items[third:]

    def varies(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        results, arguments, closed, _ = self.split(active)
        if any(closed) and any(results):
            raise UnsupportedError(
                "a function with a custom derivative closes over a value that is being "
                "differentiated, which its rule cannot cover; pass the value as an argument",
                node.origin,
            )
        return [any(arguments)] * self.results

    def _batched(
        self, operands: Sequence[Value], mapped: Sequence[bool], whole: int, given: int
    ) -> tuple[Value, ...]:
        """The first `whole` operands stay batches. The rule takes derivatives of part `given`."""
        size, pairs = operands[0].shape[0], enumerate(zip(operands, mapped, strict=True))
        operands = [x if m or n < whole else views.take(x, 0, 0) for n, (x, m) in pairs]
        parts = self.split([x.type for x in operands])
        types = [*parts[given], *parts[3]]
        rule = Graph.of(lambda *args: batching.call(self.rule, args, size), types)
        return replace(self, rule=rule).apply(*operands)

    def _spread(self, cotangents: Derivatives, node: Node) -> Derivatives:
        rest = len(node.operands) - self.results - self.arguments
        return [*[None] * self.results, *cotangents, *[None] * rest]


class CustomJvp(Custom):
    """The rule is linear, and takes the tangents of the arguments."""

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        return self._batched(operands, mapped, self.results, given=1)

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        _, arguments, _, needed = self.split(node.operands)
        return self.rule.inline([*filled(self.split(tangents)[1], arguments), *needed])

    def vjp(self, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
        return self._pulled(node, cotangents, active, uses_all=False)

    def _pulled(
        self, node: Node, cotangents: Derivatives, active: Sequence[bool], uses_all: bool
    ) -> Derivatives:
        _, arguments, _, needed = self.split(node.operands)
        fixed = [False] * len(needed)
        flags = [*self.split(active)[1], *fixed]
        if type(self) is CustomJvp and not is_linear(self.rule, [True] * self.arguments + fixed):
            raise UnsupportedError(
                "this custom_jvp rule is not linear in its tangents, so it has no reverse mode; "
                "to clip or otherwise reshape a gradient, use custom_vjp",
                node.origin,
            )
        # Any point will do but zero, which a rule may well single out.
        ones = [full(x.shape, 1, x.dtype) for x in arguments]
        found = modes.pull(self.rule, [*ones, *needed], cotangents, flags, uses_all)
        return self._spread(found[: self.arguments], node)


class OwnJvp(CustomJvp):
    """One of nbx's rules, which is surely linear. So terms in zero tangents can be left out."""

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        _, arguments, _, needed = self.split(node.operands)
        given = [*self.split(tangents)[1], *[None] * len(needed)]
        return modes.push(self.rule, [*map(zeros_like, arguments), *needed], given)

    def drops(self, node: Node) -> bool:
        """Only a convolution has costly care to take, so only its rule is looked into."""
        ops = [(x.op, x) for x in self.rule.nodes if isinstance(x.op, Primitive) and x.operands]
        return not any(isinstance(op, Conv) for op, _ in ops) or any(op.drops(x) for op, x in ops)

    def vjp_of_all(
        self, node: Node, cotangents: Derivatives, active: Sequence[bool]
    ) -> Derivatives:
        return self._pulled(node, cotangents, active, uses_all=True)


@dataclass(frozen=True)
class CustomVjp(Custom):
    """The rule takes the cotangents of the results.

    Forward mode may look inside the call only `under_reverse` mode, as it does for a Hessian.
    """

    under_reverse: bool

    def __str__(self) -> str:
        return ("under reverse " if self.under_reverse else "") + super().__str__()

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        """The rule gives a cotangent for each element, even of an argument that they share."""
        return self._batched(operands, mapped, self.results + self.arguments, given=0)

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        if not self.under_reverse:
            raise UnsupportedError(
                "a custom_vjp function has no forward mode; use grad, vjp or jacrev, "
                "or give it a custom_jvp, which serves both modes",
                node.origin,
            )
        return tangents[: self.results]

    def vjp(self, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
        given = filled(cotangents, node.results)
        return self._spread(self.rule.inline([*given, *self.split(node.operands)[3]]), node)

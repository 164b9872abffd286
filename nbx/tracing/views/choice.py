"""A name for one of several arrays, as after `a, b = b, a` in a loop that the data ends."""

from collections.abc import Sequence

from nbx.ir.graph import Value
from nbx.ir.layout import Layout
from nbx.ops.elementwise import apply, full
from nbx.ops.indexed import Update
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.views.forms import Form
from nbx.tracing.views.storage import Lens, Storage


class Choice(Lens):
    """The option with this `number`. It reads them all, and writes back what the others held."""

    def __init__(self, number: Value, options: Sequence[Tracer], form: Form) -> None:
        self.number, self.options, first = number, options, options[0]
        model = form.layout or Layout.contiguous(first.shape)
        super().__init__(first.storage, model, first.dtype, self._chosen, self._write, lambda: None)

    @staticmethod
    def of(x: Tracer) -> "Choice | None":
        """If `x` is all of one."""
        return x.storage if type(x.storage) is Choice and x.layout == x.storage.layout else None

    def tracer(self, kind: Kind) -> Tracer:
        return Tracer(self, self.layout, kind)

    @property
    def base(self) -> Storage:
        return self

    @property
    def roots(self) -> set[Storage]:
        return {root for x in self.options for root in x.storage.roots}

    def select(self, values: Sequence[Value]) -> Value:
        """The one that goes with the chosen option."""
        found = values[0]
        for n, value in enumerate(values[1:], 1):
            found = apply("where", self._is(n), value, found)
        return found

    def _is(self, n: int) -> Value:
        return apply("equal", self.number, full((), n, self.number.dtype), dtype=bool)

    def _chosen(self) -> Value:
        return self.select([x.value for x in self.options])

    def _write(self, new: Value) -> None:
        """A write to a part costs only that part of each."""
        op, operands, before = new.op, new.node.operands if new.node else (), self._chosen()
        for n, x in enumerate(self.options):
            if isinstance(op, Update) and not op.combine and operands[0] is before:
                _, part, *indices = operands
                part = apply("where", self._is(n), part, op.read(x.value, indices))
                x.write(op(x.value, part, *indices))
            else:
                x.write(apply("where", self._is(n), new, x.value))

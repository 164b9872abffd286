"""A name for one of several arrays, as after `a, b = b, a` in a loop, or for `arrays[k]`."""

from collections.abc import Sequence

from nbx.ir.graph import Value
from nbx.ir.layout import Layout
from nbx.ops.elementwise import apply, full
from nbx.ops.indexed import Update
from nbx.tracing import convert, tracer
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.views.forms import Form, Spacing
from nbx.tracing.views.storage import Lens, Memory, Storage

# Among more options than this, a read gathers from their stack.
_MOST_SELECTED = 4


class Choice(Lens):
    """The option with this `number`. It reads them all, and writes back what the others held."""

    def __init__(self, number: Value, options: Sequence[Tracer], form: Form) -> None:
        self.number, self.options, first = number, options, options[0]
        model = form.layout or Layout.contiguous(first.shape)
        super().__init__(first.storage, model, first.dtype, self._chosen, self._write, lambda: None)
        self.blurs, self._is_map = form.blurs, form.is_map

    @staticmethod
    def of(x: Tracer) -> "Choice | None":
        """If `x` is all of one."""
        return x.storage if type(x.storage) is Choice and x.layout == x.storage.layout else None

    def tracer(self, kind: Kind) -> Tracer:
        return Tracer(self, self.layout, kind, self._is_map)

    @property
    def base(self) -> Storage:
        return self

    @property
    def roots(self) -> set[Storage]:
        return {root for x in self.options for root in x.storage.roots}

    def views(self, x: Tracer) -> list[Tracer] | None:
        """The same view of each option, if they are all laid out alike."""
        layouts = [y.layout for y in self.options]
        if any(y.overlaps_itself or Spacing(y).layout != self.layout for y in layouts):
            return None
        kinds = (y.kind if x.kind is Kind.GUARDED else x.kind for y in self.options)
        return [
            Tracer(y.storage, x.layout.moved(self.layout, y.layout), kind)
            for y, kind in zip(self.options, kinds, strict=True)
        ]

    def select(self, values: Sequence[Value]) -> Value:
        """The one that goes with the chosen option."""
        found = values[0]
        for n, value in enumerate(values[1:], 1):
            found = apply("where", self.is_chosen(n), value, found)
        return found

    def is_chosen(self, n: int) -> Value:
        return apply("equal", self.number, full((), n, self.number.dtype), dtype=bool)

    def _chosen(self) -> Value:
        if len(self.options) <= _MOST_SELECTED:
            found = self.select([x.value for x in self.options])
        else:
            found = convert.asarray(list(self.options))[tracer.result(self.number), ...].value
        if self.blurs:
            Memory.current().blurs[found] = self.blurs
        return found

    def _write(self, new: Value) -> None:
        """A write to a part costs only that part of each."""
        op, operands, before = new.op, new.node.operands if new.node else (), self._chosen()
        for n, x in enumerate(self.options):
            if isinstance(op, Update) and not op.combine and operands[0] is before:
                _, part, *indices = operands
                part = apply("where", self.is_chosen(n), part, op.read(x.value, indices))
                x.write(op(x.value, part, *indices))
            else:
                x.write(apply("where", self.is_chosen(n), new, x.value))

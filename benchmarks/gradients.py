"""A loss and its gradient with respect to the parameters: for a convolution, both operands."""

import itertools
import sys

import numpy as np

from benchmarks import conv, headline
from benchmarks.workload import Workload, normal, tolerance_of_sums


class Gradient(Workload):
    """`loss(xp, dialect)` is a function of `parameters` arrays and then of data."""

    def transformed(self, library, loss):
        both = library.value_and_grad(loss, tuple(range(self.parameters)))
        return lambda *args: _flat(*both(*args))

    def nbx(self):
        import nbx

        return self.transformed(nbx, self.loss(np, "nbx"))

    def jax(self):
        import jax

        return self.transformed(jax, self.loss(jax.numpy, "jax"))

    def torch(self):
        import torch

        if (loss := self.loss(torch, "torch")) is None:
            return None
        both = torch.func.grad_and_value(loss, tuple(range(self.parameters)))

        def value_and_grad(*args):
            gradients, value = both(*args)
            # PyTorch's complex gradient is the conjugate of JAX's.
            return value, *(x.conj().resolve_conj() for x in gradients)

        return value_and_grad

    def forward(self):
        """The loss alone."""
        return Loss(self)


def _flat(value, gradients):
    return value, *gradients


class Loss(Workload):
    def __init__(self, gradient):
        self.inputs, self.loss = gradient.inputs, gradient.loss

    def nbx(self):
        return self.loss(np, "nbx")


class ConvolutionGradient(Gradient):
    """The mean squared magnitude of a convolution."""

    parameters = 2

    def __init__(self, convolution):
        self.convolution, self.dtype = convolution, convolution.dtype
        self.tolerance = convolution.tolerance

    def inputs(self, rng):
        return self.convolution.at_scale(self.scale).inputs(rng)

    def multiply_adds(self):
        return 3 * self.convolution.at_scale(self.scale).multiply_adds()

    def loss(self, xp, dialect):
        convolve = getattr(self.convolution, dialect)()

        def mean_square(x, w):
            y = convolve(x, w)
            return xp.mean(y.real**2 + y.imag**2 if np.dtype(self.dtype).kind == "c" else y**2)

        return convolve and mean_square


class Perceptron(Gradient):
    """The cross-entropy of a batch, through tanh layers. The sizes are the batch and the widths."""

    dtype = np.float32
    tolerance = tolerance_of_sums(np.float32)

    @property
    def parameters(self):
        return 2 * (len(self.sizes) - 2)

    def inputs(self, rng):
        batch, *widths = self.shape
        shapes = [shape for m, n in itertools.pairwise(widths) for shape in ((m, n), (n,))]
        parameters = [normal(rng, shape, self.dtype) / shape[0] ** 0.5 for shape in shapes]
        labels = np.eye(widths[-1], dtype=self.dtype)[rng.integers(widths[-1], size=batch)]
        return *parameters, normal(rng, (batch, widths[0]), self.dtype), labels

    def multiply_adds(self):
        """The first layer needs no gradient for its input."""
        batch, *widths = self.shape
        return batch * (
            3 * sum(m * n for m, n in itertools.pairwise(widths)) - widths[0] * widths[1]
        )

    def loss(self, xp, dialect):
        def cross_entropy(*args):
            *hidden, w, b, x, labels = args
            for n in range(0, len(hidden), 2):
                x = xp.tanh(x @ hidden[n] + hidden[n + 1])
            logits = x @ w + b
            shifted = logits - xp.amax(logits, -1)[..., None]
            return xp.mean(xp.log(xp.exp(shifted).sum(-1)) - (shifted * labels).sum(-1))

        return cross_entropy


class PerExample(Perceptron):
    """The same, with a loss and a gradient for each example."""

    @property
    def axes(self):
        return (*[None] * self.parameters, 0, 0)

    def transformed(self, library, loss):
        return library.vmap(super().transformed(library, loss), self.axes)

    def torch(self):
        import torch

        return torch.func.vmap(super().torch(), self.axes)


WORKLOADS = {
    "grad_conv4d_lattice": ConvolutionGradient(conv.WORKLOADS["conv4d_lattice"]),
    "grad_conv2d_f64": ConvolutionGradient(headline.WORKLOADS["conv2d_f64"]),
    "grad_conv2d_c128": ConvolutionGradient(headline.WORKLOADS["conv2d_c128"]),
    "grad_mlp": Perceptron(512, 64, 128, 128, 10),
    "grad_mlp_per_example": PerExample(512, 64, 128, 128, 10),
}


def main(names):
    """Prints what each plain gradient costs in nbx, as a multiple of its loss alone."""
    from benchmarks import report
    from benchmarks.measure import measure

    floats = {name: x for name, x in conv.WORKLOADS.items() if np.dtype(x.dtype).kind == "f"}
    workloads = {f"grad_{name}": ConvolutionGradient(x) for name, x in floats.items()} | WORKLOADS
    lines = []
    for name in names or workloads:
        workload = workloads[name]
        if not isinstance(workload, PerExample):
            loss, both = (measure(each, "nbx").seconds for each in (workload.forward(), workload))
            lines.append([name, *map(report.milliseconds, (loss, both)), f"{both / loss:.2f}×"])
    print(report.markdown(["Workload", "Loss", "Loss and gradient", "Cost"], lines))


if __name__ == "__main__":
    main(sys.argv[1:])

"""Derive the polynomials of `nbx.ir.scalar.maths`, and write its `coefficients.py`.

Each is a weighted least-squares fit at Chebyshev nodes, which comes close to the minimax fit, with
the fewest terms that meet a tolerance. Run it as `python tools/fit_polynomials.py`.
"""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp  # type: ignore[import-untyped]
import numpy as np

OUTPUT = Path(__file__).parents[1] / "nbx/ir/scalar/maths/coefficients.py"
NODES = 200
mp.mp.dps = 120

Real = Any  # mpmath has no type annotations.
Curve = Callable[[Real], Real]


@dataclass(frozen=True)
class Fit:
    """`weight` turns an error of the polynomial into a relative error of the function it serves."""

    curve: Curve
    weight: Curve
    low: float
    high: float
    tolerance: float = 0.2  # In units of the largest relative error of one rounding.


def series_tail(function: Curve, head: Curve, power: int, reach: float, tolerance: float) -> Fit:
    """P in `function(x) = head(x) + x**power * P(x**2)`, for `abs(x) <= reach`."""

    def scale(z: Real) -> Real:
        return mp.sqrt(z) ** power

    return Fit(
        lambda z: (function(mp.sqrt(z)) - head(mp.sqrt(z))) / scale(z),
        lambda z: scale(z) / function(mp.sqrt(z)),
        0,
        reach**2,
        tolerance,
    )


def odd(function: Curve, reach: float, tolerance: float = 0.2) -> Fit:
    return series_tail(function, lambda x: x, 3, reach, tolerance)


def log_ratio(u: Real) -> Real:
    return mp.log((2 + u) / (2 - u))


def erfc_tail(reach: float) -> Fit:
    """P in `erfc(x) = exp(-x**2) * (1 + t * P(t - 1/2)) / (1 + 2 * x)`, where `t = x / (x + 2)`."""

    def scaled(t: Real) -> Real:
        x = 2 * t / (1 - t)
        return mp.erfc(x) * mp.exp(x**2) * (1 + 2 * x)

    return Fit(
        lambda u: (scaled(u + 0.5) - 1) / (u + 0.5),
        lambda u: (u + 0.5) / scaled(u + 0.5),
        -0.5,
        reach / (reach + 2) - 0.5,
    )


def erfinv_ratio(w: Real) -> Real:
    """`erfinv(y) / y`, where `w = -log(1 - y**2)`."""
    y = mp.sqrt(-mp.expm1(-w))
    return mp.findroot(lambda x: mp.log(mp.erfc(x) * (1 + y)) + w, mp.sqrt(w)) / y


def erfinv_tail(low: float, high: float, centre: float) -> Fit:
    """P in `erfinv(y) = y * sqrt(w) * P(w**-0.25 - centre)`, for `w` from `low` to `high`."""
    return Fit(
        lambda s: erfinv_ratio((s + centre) ** -4) * (s + centre) ** 2,
        lambda s: 1,
        high**-0.25 - centre,
        low**-0.25 - centre,
        0.6,
    )


def fits(single: bool) -> dict[str, Fit]:
    """Intervals have a margin, as argument reduction rounds."""
    return {
        "EXP": Fit(lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2, -0.347, 0.347, 0.1),
        "EXP2": Fit(lambda r: (2**r - 1) / r, lambda r: r / 2**r, -0.5, 0.5, 0.3),
        "LOG": odd(log_ratio, 0.3432),
        # `power` multiplies this one's error by up to the logarithm of the largest float.
        "WIDE_LOG": series_tail(log_ratio, lambda u: u + u**3 / 12, 5, 0.3432, 1e-4),
        "CBRT": Fit(lambda f: mp.cbrt(1 + f), lambda f: 1, -0.293, 0.415, 300 if single else 4e6),
        "SIN": odd(mp.sin, 0.8),
        "COS": series_tail(mp.cos, lambda x: 1 - x**2 / 2, 4, 0.8, 0.2),
        "ARCSIN": odd(mp.asin, 0.5),
        "ARCTAN": odd(mp.atan, 1, 0.4),
        "SINH": odd(mp.sinh, 1),
        "ERF": series_tail(mp.erf, lambda x: x, 1, 1, 0.4),
        "LOG_ERFC": Fit(
            lambda t: mp.log(mp.erfc(1 + t)),
            lambda t: mp.erfc(1 + t) + (1e-6 if single else 1e-14),
            0,
            3 if single else 5,
            0.3,
        ),
        "ERFC": erfc_tail(10.1 if single else 27.3),
        "ERFINV": Fit(lambda u: erfinv_ratio(u + 2), lambda u: 4 / (u + 6), -2, 4.25, 0.7),
        "ERFINV_NEAR": erfinv_tail(6.25, 25, 0.5),
        "ERFINV_FAR": erfinv_tail(25, 104 if single else 745, 0.375),
    }


def solve(basis: list[list[Real]], target: list[Real], dtype: type[np.floating]) -> list[float]:
    """Rounds one coefficient at a time, so that the later ones make up for the rounding."""
    gram = mp.matrix([[mp.fdot(u, v) for v in basis] for u in basis])
    moments = mp.matrix([mp.fdot(u, target) for u in basis])
    rounded = []
    for n in range(len(basis)):
        rounded.append(float(dtype(mp.lu_solve(gram[n:, n:], moments[n:, 0])[0])))
        moments -= gram[:, n] * rounded[-1]
    return rounded


def shortest(fit: Fit, dtype: type[np.floating]) -> list[float]:
    middle, radius = (fit.high + fit.low) / 2, (fit.high - fit.low) / 2
    nodes = [middle + radius * mp.cospi(mp.mpf(n + 0.5) / NODES) for n in range(NODES)]
    basis = [[fit.weight(x) for x in nodes]]
    target = [weight * fit.curve(x) for weight, x in zip(basis[0], nodes, strict=True)]
    while len(basis) < 32:
        coefficients = solve(basis, target, dtype)
        rows = zip(zip(*basis, strict=True), target, strict=True)
        error = max(abs(mp.fdot(coefficients, row) - wanted) for row, wanted in rows)
        if error < fit.tolerance * float(np.finfo(dtype).epsneg):
            return coefficients
        basis.append([term * x for term, x in zip(basis[-1], nodes, strict=True)])
    raise ValueError("no polynomial meets the tolerance")


def main() -> None:
    lines = [
        '"""Polynomials by the width of the float, constant term first.',
        "",
        "Written by tools/fit_polynomials.py, which says what each approximates.",
        '"""',
        "",
        "# fmt: off",
    ]
    for name in fits(single=True):
        lines.append(f"{name} = {{")
        for width, dtype in ((32, np.float32), (64, np.float64)):
            coefficients = shortest(fits(single=width == 32)[name], dtype)
            row = f"{width}: [{', '.join(str(dtype(c)) for c in coefficients)}],"
            lines += textwrap.wrap(row, 100, initial_indent=" " * 4, subsequent_indent=" " * 9)
            print(f"{name}, float{width}: {len(coefficients)} terms", flush=True)
        lines.append("}")
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()

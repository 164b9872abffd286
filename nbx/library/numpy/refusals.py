"""What to write in the place of functions that nbx cannot compile."""

import numpy as np

from nbx.tracing.dispatch import REWRITES, SUBSTITUTES

_ADVICE = {
    (np.polymul,): "use np.convolve, which keeps leading zeros",
    (np.eye, np.identity): "use a fixed shape",
}
REWRITES.update({function: text for group, text in _ADVICE.items() for function in group})

_NORMAL = "solve the normal equations, if A is well conditioned: np.linalg.solve(A.T @ A, {})"
_FIT = _NORMAL.format("A.T @ y")
SUBSTITUTES.update(
    {
        np.linalg.lstsq: _FIT,
        np.linalg.pinv: f"{_NORMAL.format('A.T')} for a tall A",
        np.polyfit: f"{_FIT} with A = np.vander(x, deg + 1)",
        np.polynomial.polynomial.polyfit: f"{_FIT} with A = np.vander(x, deg + 1, increasing=True)",
    }
)

"""What to write in the place of functions that nbx cannot compile."""

import numpy as np

from nbx.tracing.dispatch import REWRITES

_MASK = "keep the mask, and use np.where(mask, x, y) or x[mask] = value"
_SORT = (
    "sort, and mark where s[1:] != s[:-1]; or count small integers with np.bincount(x, minlength=n)"
)
_ADVICE = {
    (np.nonzero, np.argwhere): _MASK,
    (np.flatnonzero,): f"{_MASK}; np.argmax(mask) is the first position",
    (np.unique, np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values): _SORT,
    (np.intersect1d, np.setdiff1d, np.setxor1d, np.union1d): "use the mask that np.isin gives",
    (np.trim_zeros,): "keep the zeros; np.argmax(x != 0) is where they end",
    (np.polymul,): "use np.convolve, which keeps leading zeros",
    (np.zeros, np.ones, np.eye, np.identity): "use a fixed shape",
}
REWRITES.update({function: text for group, text in _ADVICE.items() for function in group})

"""What to write in the place of functions whose shapes depend on the data."""

import numpy as np

from nbx.tracing.dispatch import REWRITES

_MASK = "keep the mask, and use np.where(mask, x, y) or x[mask] = value"
_SORT = (
    "sort, and mark where s[1:] != s[:-1]; or count small integers with np.bincount(x, minlength=n)"
)
_MEMBERS = "use the mask that np.isin gives"

REWRITES.update(dict.fromkeys((np.nonzero, np.argwhere), _MASK))
REWRITES[np.flatnonzero] = f"{_MASK}; np.argmax(mask) is the first position"
REWRITES.update(
    dict.fromkeys(
        (np.unique, np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values), _SORT
    )
)
REWRITES.update(dict.fromkeys((np.intersect1d, np.setdiff1d, np.setxor1d, np.union1d), _MEMBERS))
REWRITES[np.trim_zeros] = "keep the zeros; np.argmax(x != 0) is where they end"
REWRITES[np.polymul] = "use np.convolve, which keeps leading zeros"

"""Measurements of a whole image."""

import numpy as np
from scipy import ndimage

from nbx.library.numpy.rearranging import counting
from nbx.library.typing import Array, ArrayLike
from nbx.tracing import convert
from nbx.tracing.dispatch import implements


@implements(ndimage.center_of_mass)
def center_of_mass(input: ArrayLike) -> tuple[Array, ...]:
    x = convert.asarray(input)
    places = (counting(size).astype(float) for size in x.shape)
    return tuple((np.swapaxes(x, n, -1) * at).sum() / x.sum() for n, at in enumerate(places))

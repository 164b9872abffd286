"""Functions whose shape depends on the data. Each result is padded, so that a map can stack it."""

import numpy as np

from tests.cases import cases


def padded(x):
    out = np.zeros((20, *x.shape[1:]), x.dtype)
    out[: len(x)] = x
    return out


def each_padded(arrays):
    return [padded(x) for x in arrays]


cases(np.nonzero, lambda b: each_padded(np.nonzero(b)))
cases(np.flatnonzero, lambda i: padded(np.flatnonzero(i)))
cases(np.argwhere, lambda m: padded(np.argwhere(m > 0)))
cases(np.trim_zeros, lambda k: padded(np.trim_zeros(k)))
cases(np.unique, lambda v: padded(np.unique(v)))
cases(np.unique_all, lambda k: each_padded(np.unique_all(k)))
cases(np.unique_counts, lambda k: each_padded(np.unique_counts(k)))
cases(np.unique_inverse, lambda k: each_padded(np.unique_inverse(k)))
cases(np.unique_values, lambda k: padded(np.sort(np.unique_values(k))))
cases(np.union1d, lambda v, w: padded(np.union1d(v, w)))
cases(np.intersect1d, lambda k, i: padded(np.intersect1d(k, i)))
cases(np.setdiff1d, lambda k, i: padded(np.setdiff1d(i, k)))
cases(np.setxor1d, lambda k, i: padded(np.setxor1d(k, i)))
cases(np.zeros, lambda j, x: padded(np.zeros(j) + x))
cases(np.ones, lambda j: padded(np.ones((j, 2), bool)))

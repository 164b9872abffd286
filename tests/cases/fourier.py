import numpy as np
import scipy.fft

import nbx.library.scipy.fft  # noqa: F401
from tests.cases import cases


def _one_axis(function):
    cases(function, lambda m: function(m, 4, norm="ortho"))


def _many_axes(function):
    cases(function, lambda m: function(m[:3] / 4, axes=(1, 0)))


def _trigonometric(function):
    cases(function, lambda m: function(m[:2] / 4, norm="ortho"))


def _helpers(module):
    cases(module.fftshift, lambda m: (module.fftshift(m), module.fftshift(m, 1)))
    cases(module.ifftshift, lambda m: (module.ifftshift(m), module.ifftshift(m, [-1])))
    cases(module.fftfreq, lambda x: (module.fftfreq(5, x), module.fftfreq(4, d=x)))
    cases(module.rfftfreq, lambda x: module.rfftfreq(5, x))


for _module in (np.fft, scipy.fft):
    _helpers(_module)
    for _name in "fft ifft rfft irfft hfft ihfft".split():
        _one_axis(getattr(_module, _name))
        for _suffix in "2n" if hasattr(_module, f"{_name}n") else "":
            _many_axes(getattr(_module, _name + _suffix))

for _name in "dct idct dst idst dctn idctn dstn idstn".split():
    _trigonometric(getattr(scipy.fft, _name))

"""A call of every function that nbx implements, for `sweep.py`. Its `OPERANDS` has the names."""

from dataclasses import dataclass

FLOATS, INTEGERS = "f8 f4", "i8 i4 u1"
REALS = f"{FLOATS} {INTEGERS}"
NUMBERS = f"{REALS} c16"


@dataclass(frozen=True)
class Call:
    """The first of `dtypes` is the usual one. A `leading` call is varied in a quick sweep too."""

    family: str
    text: str
    dtypes: tuple[str, ...]
    leading: bool


CALLS: list[Call] = []


def calls(family, dtypes, *lines):
    """A line is a call, or a pattern, `:=` and the names to put in it. `*` marks a leading one."""
    for line in lines:
        pattern, _, names = line.partition(" := ")
        for name in names.split() or [""]:
            text = pattern.lstrip("*").replace("_F_", name.lstrip("*"))
            CALLS.append(Call(family, text, tuple(dtypes.split()), "*" in (line[0], name[:1])))


# NumPy only makes a view, or looks at a header, so there is no work to compare.
NO_WORK = """array_split asanyarray asarray atleast_1d atleast_2d atleast_3d broadcast_arrays
broadcast_to diag_indices_from diagonal dsplit empty_like expand_dims flip fliplr flipud hsplit imag
iscomplexobj isrealobj isscalar iterable ix_ matrix_transpose moveaxis ndim ravel real reshape
result_type rollaxis rot90 shape size sliding_window_view split squeeze swapaxes transpose unstack
vsplit zeros lfilter_zi sosfilt_zi as_strided common_type isfortran
mapparms real_if_close require""".split()

_SERIES = {"polynomial": "poly", "chebyshev": "cheb", "legendre": "leg", "laguerre": "lag"}
_SERIES |= {"hermite": "herm", "hermite_e": "herme"}

calls(
    "Arithmetic",
    NUMBERS,
    "np._F_(x, y) := *add subtract multiply divide equal not_equal less less_equal greater "
    "greater_equal maximum minimum fmax fmin logical_and logical_or logical_xor isclose allclose "
    "array_equal array_equiv",
    "np._F_(x) := absolute negative positive conjugate square sign reciprocal logical_not isnan "
    "isinf isfinite iscomplex isreal angle nan_to_num asarray_chkfinite",
    "np._F_(x, 2) := round around power",
    "np.where(b, x, y)",
    "np.clip(x, 0, 1)",
    "np.select([b, x > 0], [x, y])",
    "np.piecewise(x, [b], [np.negative, 1])",
    "np.astype(x, np.complex64)",
)
calls(
    "Arithmetic",
    FLOATS,
    "np._F_(x) := fabs floor ceil trunc rint fix signbit spacing frexp modf deg2rad radians "
    "rad2deg degrees isposinf isneginf",
    "np._F_(x, y) := copysign heaviside nextafter",
    "np.ldexp(x, bins)",
)
calls(
    "Arithmetic",
    INTEGERS,
    "np._F_(x, y) := bitwise_and bitwise_or bitwise_xor *gcd lcm",
    "np._F_(x, bins) := left_shift right_shift power",
    "np._F_(x) := invert bitwise_count",
)
calls(
    "Division",
    REALS,
    "np._F_(x, d) := *floor_divide *remainder fmod divmod",
    "np._F_(x, y) := *floor_divide remainder fmod divmod",
)
calls(
    "Maths",
    f"{FLOATS} c16",
    "np._F_(u) := *exp exp2 expm1 log log2 log10 log1p sqrt *sin cos tan arcsin arccos arctan "
    "sinh cosh tanh arcsinh arctanh sinc",
    "np.arccosh(1 + u)",
    "np._F_(u, y) := power float_power",
)
calls(
    "Maths",
    FLOATS,
    "np._F_(x, y) := arctan2 hypot logaddexp logaddexp2",
    "np.cbrt(x)",
    "np.emath.logn(3, u)",
    "special.comb(bins, 3)",
    "np.vectorize(math.sin)(x)",
    "special._F_(u) := cbrt entr erf erfc erfcinv erfcx erfinv exp10 exp2 expit expm1 exprel "
    "gammaln i0 i0e i1 i1e log1p log_expit log_ndtr logit ndtr ndtri",
    "special._F_(u, 1 - u) := huber kl_div rel_entr xlog1py xlogy",
    "special._F_(m, axis) := softmax log_softmax logsumexp",
)
for _module, _prefix in _SERIES.items():
    _pattern = f"np.polynomial.{_module}.{_prefix}_F_"
    calls(
        "Polynomials",
        FLOATS,
        f"{_pattern}(x, taps) := val",
        f"{_pattern}(tall.T) := der int",
        f"{_pattern}(x, 3) := vander",
        f"{_pattern}(x, y, taps.reshape(3, 3)) := val2d",
        f"{_pattern}(x, y, u, taps[:8].reshape(2, 2, 2)) := val3d",
        f"{_pattern}(v, v, taps.reshape(3, 3)) := grid2d",
        f"{_pattern}(v, v, v[:2], taps[:8].reshape(2, 2, 2)) := grid3d",
        f"{_pattern}(x, y, [1, 1]) := vander2d",
        f"{_pattern}(x, y, u, [1, 1, 1]) := vander3d",
        *([] if _prefix == "poly" else [f"{_pattern}(u) := weight"]),
    )
calls(
    "Polynomials",
    FLOATS,
    "np.polyval(taps, x)",
    "np.polynomial.polynomial.polyvalfromroots(x, taps)",
    "np.polynomial.polyutils.mapdomain(x, (0, 1), (2, 5))",
    "np.polymul(v, taps)",
    "np.polydiv(taps, taps[:3])",
    "np._F_(taps) := poly roots",
)
calls(
    "Reductions",
    NUMBERS,
    "np._F_(m, axis) := *sum prod *max min amax amin ptp mean average var std nansum nanprod "
    "nanmax nanmin nanmean nanvar nanstd count_nonzero",
    "np._F_(m, axis=axis) := linalg.norm linalg.vector_norm",
    "np._F_(m) := trace linalg.trace linalg.matrix_norm",
    "np.apply_along_axis(np.sum, 1, m)",
    "np.apply_over_axes(np.sum, m, [0])",
    "np._F_.reduceat(x, starts) := *add maximum",
    "np.add.reduce(m)",
    "stats.zscore(m, axis)",
    "ndimage.center_of_mass(m)",
    "_F_(m) := np.trapezoid integrate.trapezoid integrate.simpson",
    "integrate.romb(m[:, :17])",
)
calls(
    "Searches",
    f"{REALS} ?",
    "np._F_(m, axis) := *argmax argmin nanargmax nanargmin *any all",
    "np._F_(table, x) := *searchsorted",
    "np._F_(x, table) := digitize *isin",
    "np.isin(x, y)",
)
calls("Searches", "?", "np._F_(b) := *any all *argmax argmin")
calls("Searches", FLOATS, "*np.interp(x, table, table)")
calls(
    "Scans",
    NUMBERS,
    "np._F_(m, axis) := *cumsum cumprod nancumsum nancumprod maximum.accumulate",
    "np._F_(x) := cumulative_sum cumulative_prod diff ediff1d gradient",
    "integrate._F_(x) := cumulative_trapezoid cumulative_simpson",
)
calls("Scans", FLOATS, "np.unwrap(x)")
calls(
    "Sorting",
    REALS,
    "np._F_(m, axis) := *sort argsort *median nanmedian",
    "np._F_(x, stable=True) := *sort *argsort",
    "np._F_(x, len(x) // 3) := *partition argpartition",
    "np._F_(x, 0.3) := quantile percentile nanquantile nanpercentile",
    "np._F_(x) := argsort sort_complex *unique unique_values unique_counts unique_inverse "
    "unique_all",
    "np._F_(x, y) := union1d intersect1d setdiff1d setxor1d",
    "np.lexsort((x, y))",
)
calls(
    "Counting",
    REALS,
    "np._F_(x, 100) := *histogram histogram_bin_edges",
    "np.histogram(x, table)",
    "np.histogram2d(x, y, 30)",
    "np.histogramdd((x, y), 30)",
    "np.bincount(bins)",
    "np.bincount(bins, x)",
    "np.add.at(out, k, x)",
)
calls(
    "Picking",
    NUMBERS,
    "np._F_(x) := nonzero flatnonzero argwhere trim_zeros",
    "np._F_(b, x) := compress extract",
    "*x[b]",
    "np.take(x, k)",
    "np.take_along_axis(x, k, 0)",
    "np.choose(bins % 2, [x, y])",
    "np.put(out, k, x)",
    "np.put_along_axis(out, k, x, 0)",
    "np._F_(out, b, x) := putmask place",
    "np.copyto(out, x, where=b)",
    "np.repeat(x, bins % 3)",
    "np.unravel_index(k, (len(k), 7))",
    "np.ravel_multi_index((k, bins), (len(k), 64))",
)
calls(
    "Copies",
    NUMBERS,
    "np._F_(m) := copy array asfortranarray tril triu zeros_like ones_like fft.fftshift "
    "fft.ifftshift tril_indices_from triu_indices_from",
    "*np.ascontiguousarray(m.T)",
    "np._F_((m, m)) := concatenate stack hstack vstack dstack column_stack",
    "np.block([[m, m], [m, m]])",
    "np._F_(m, 2) := tile repeat pad roll full_like",
    "np.append(x, y)",
    "np.packbits(b)",
    "np.unpackbits(bins.astype(np.uint8))",
    "distance.squareform(m, checks=False)",
    "np.delete(x, 5)",
    "np.insert(x, 5, 1)",
    "np.resize(x, 2 * len(x))",
    "np._F_(v) := diag diagflat",
    "np.vander(x, 4)",
    "np.fill_diagonal(out.reshape(len(v), -1), v)",
    "np.meshgrid(v, v)",
    "np.full(len(x), d)",
    "d * np._F_(len(x)) := ones arange fft.fftfreq fft.rfftfreq",
    "np._F_(1, d, len(x)) := linspace logspace geomspace",
    "np._F_(x, y) := polyadd polysub",
    "np._F_(x) := polyder polyint",
)
calls(
    "Products",
    f"{FLOATS} c16",
    "np._F_(a, a) := matmul dot inner linalg.matmul",
    "*m.T @ m",
    "*v @ m",
    "m @ v",
    "m[:8] @ m",
    "m @ m[:, :8]",
    "tall.T @ tall",
    "np._F_(x, y) := dot vdot vecdot linalg.vecdot",
    "np.matvec(m, v)",
    "np.vecmat(v, m)",
    "np._F_(v, v) := outer linalg.outer multiply.outer kron",
    "_F_(a, a, axes=1) := np.tensordot np.linalg.tensordot",
    "np.einsum('ij,ij->j', m, m)",
    "np._F_(tall[:, :3], tall[:, 3:6]) := cross linalg.cross",
    "np.linalg.matrix_power(a, 3)",
    "np.linalg.multi_dot([a, a, a])",
    "np._F_(a) := cov corrcoef",
    "_F_ @ x := csr_array csr_matrix csc_array csc_matrix coo_array coo_matrix",
    "distance.cdist(a, a)",
    "distance.pdist(a)",
)
calls(
    "Factorisations",
    FLOATS,
    "np.linalg._F_(a) := cholesky inv det slogdet qr eig eigh eigvals eigvalsh svd svdvals pinv "
    "cond matrix_rank",
    "np.linalg._F_(a, a[0]) := solve lstsq tensorsolve",
    "np.linalg.tensorinv(a, 1)",
    "_F_(x, y, 3) := np.polyfit np.polynomial.polynomial.polyfit",
    "linalg._F_(a) := cholesky inv expm cho_factor lu_factor",
    "linalg._F_(a, a[0]) := solve solve_triangular",
    "linalg.cho_solve((a, False), a)",
    "linalg.lu_solve(linalg.lu_factor(a), a)",
    "linalg.solve_banded((1, 1), np.stack([u, 4 + u, u]), x)",
)
calls(
    "Transforms",
    FLOATS,
    "np.fft._F_(m) := fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2",
    "np.fft._F_(m) := fftn ifftn rfftn irfftn",
    "fft._F_(m) := fft rfft hfft2 ihfft2 hfftn ihfftn dct idct dst idst dctn idctn dstn idstn",
)
calls(
    "Filters",
    FLOATS,
    "np._F_(x, taps) := *convolve correlate",
    "np.convolve(x, v)",
    "signal._F_(m, m) := *convolve correlate fftconvolve oaconvolve",
    "signal._F_(m, m[:5, :5]) := convolve2d correlate2d",
    "signal._F_(taps, [1, -0.5], x) := lfilter filtfilt",
    "signal._F_(SECTIONS, x) := sosfilt sosfiltfilt",
    "signal._F_(m) := detrend hilbert",
    "signal.savgol_filter(x, 9, 2)",
    "signal.medfilt(x, 5)",
    "ndimage._F_(m, m[:3, :3]) := convolve correlate",
    "ndimage._F_(m, taps) := convolve1d correlate1d",
    "ndimage._F_(m, 3) := gaussian_filter gaussian_filter1d gaussian_laplace uniform_filter "
    "gaussian_gradient_magnitude uniform_filter1d maximum_filter maximum_filter1d minimum_filter "
    "minimum_filter1d median_filter grey_closing grey_dilation grey_erosion grey_opening "
    "spline_filter spline_filter1d",
    "ndimage._F_(m, 2, 3) := rank_filter percentile_filter",
    "ndimage._F_(m) := laplace prewitt sobel",
    "ndimage._F_(m > 0) := binary_closing binary_dilation binary_erosion binary_opening",
    "ndimage._F_(m, 1.25) := rotate shift zoom",
    "ndimage.affine_transform(m, np.eye(2) / 2)",
    "ndimage.map_coordinates(m, [9 * u, 9 * u])",
)

"""Each SciPy function beside SciPy, with every rank, mode and dtype, on every target."""

import itertools
from collections import defaultdict

import numpy as np
import optree
import pytest
from hypothesis import settings

from nbx.tracing import dispatch
from tests.accuracy import corrected
from tests.library.scipy.designs import DESIGNS, USUAL
from tests.support import assert_same, largest, without_fallback

pytestmark = pytest.mark.filterwarnings("ignore")

# Under `jit`, these also take some dtypes that SciPy refuses.
TAKE_MORE = [
    f"scipy.signal.{x}" for x in "convolve correlate convolve2d correlate2d medfilt".split()
]

every_design = pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)


def by_scipy(call):
    """Its result, or its error if it has no such dtype."""
    try:
        return call.function(*(x.copy() for x in call.arrays), **call.options)
    except (TypeError, ValueError, RuntimeError) as error:
        return error


def by_nbx(calls, target):
    arrays = {id(x): x for call in calls for x in call.arrays}
    plan = [(x.function, [[*arrays].index(id(y)) for y in x.arrays], x.options) for x in calls]

    def together(*xs):
        return [function(*[xs[n] for n in taken], **options) for function, taken, options in plan]

    return without_fallback(together, target=target)(*arrays.values())


def assert_agree(got, want, design, case):
    (gots, nesting), (wants, wanted) = (optree.tree_flatten(design.summary(x)) for x in (got, want))
    assert nesting == wanted
    for x, y in zip(gots, map(np.asarray, wants), strict=True):
        ulps = 4 * case.condition if y.ndim > 1 else 4
        if y.dtype.kind in "fc":
            ulps *= max(1, float(np.finfo(case.precision).eps) / float(np.finfo(y.dtype).eps))
        assert_same(x, y, ulps, None if case.scale is None else max(case.scale, largest(y)))


def mismatches(design, case, target):
    """What SciPy refuses, nbx must refuse too."""
    taken = []
    for call in design.draw(case):
        if not (call.is_refused or isinstance(want := by_scipy(call), Exception)):
            taken.append((call, want))
        elif call.name not in TAKE_MORE and not is_refused(call, target):
            yield f"{call.name} with {case} raises no error"
    try:
        results = by_nbx([call for call, _ in taken], target)
    except Exception as error:
        yield f"with {case}: {error!r}"
    else:
        for (call, want), got in zip(taken, results, strict=True):
            want = corrected(call.name.removeprefix("scipy.special."), call.arrays[0], got, want)
            try:
                assert_agree(got, want, design, case)
            except AssertionError as error:
                yield f"{call.name} with {case}: {error}"


def is_refused(call, target):
    try:
        by_nbx([call], target)
    except (TypeError, ValueError, RuntimeError):
        return True
    return False


def assert_no_mismatch(design, cases, target):
    if found := [text for case in cases for text in mismatches(design, case, target)]:
        pytest.fail("\n".join(found), pytrace=False)


@every_design
def test_each_function_meets_every_level(design):
    met = defaultdict(set)
    for case in itertools.islice(design.cases(), len(USUAL)):
        for call in design.draw(case):
            assert not isinstance(by_scipy(call), Exception), f"{call.name} with {case}"
            met[call.name] |= case.levels.items()
    levels = {(name, level) for name, each in design.factors.items() for level in each}
    assert met == dict.fromkeys(met, levels)


def test_every_function_is_in_a_design():
    def short(name):
        return name.split(".")[1], name.split(".")[-1]

    dispatch.load_optional()
    names = map(dispatch.name_of, filter(callable, dispatch.FUNCTIONS))
    drawn = {short(call.name) for x in DESIGNS.values() for call in x.draw(next(x.cases()))}
    takes_no_array = {("fft", "fftfreq"), ("fft", "rfftfreq")}
    assert {short(x) for x in names if x.startswith("scipy.")} - drawn == takes_no_array


@every_design
def test_a_case(design):
    assert_no_mismatch(design, [next(design.cases())], "cpu")


@pytest.mark.slow
@every_design
def test_every_case(design, target):
    """`--hypothesis-profile thorough` deals the levels anew, several times."""
    for seed in range(settings().max_examples // 25):
        assert_no_mismatch(design, design.cases(seed), target)

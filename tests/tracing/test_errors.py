"""Bad input gets a short error with the sizes, the user's line and the fix."""

import numpy as np
import pytest

import nbx
from nbx.errors import NbxError
from tests.support import without_fallback

X = np.ones((3, 4))


def conv(x, w=np.ones((2, 3, 2)), strides=(1,), padding="SAME", **options):  # noqa: B008
    return nbx.conv_general_dilated(x[None], w, strides, padding, **options)


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: x + x.T, ValueError, ["(3, 4)", "(4, 3)", "equal or 1"]),
        (lambda x: x @ x, ValueError, ["(3, 4)", "4 and 3"]),
        (lambda x: x @ 2, ValueError, ["use *"]),
        (lambda x: np.dot(x, x), ValueError, ["(3, 4)", "must be equal"]),
        (lambda x: np.einsum("ij,jk", x, x), ValueError, ["(3, 4)", "'j'"]),
        (lambda x: np.einsum("ijk", x), ValueError, ["(3, 4)", "subscripts"]),
        (lambda x: x.reshape(5, -1), ValueError, ["(3, 4)", "(5, -1)"]),
        (lambda x: np.concatenate([x, x.T]), ValueError, ["(3, 4), (4, 3)", "axis 0"]),
        (lambda x: np.stack([x, x[0]]), ValueError, ["(3, 4), (4,)"]),
        (lambda x: x.sum(2), np.exceptions.AxisError, ["axis 2", "from -2 to 1"]),
        (lambda x: x.sum((0, 0)), ValueError, ["twice"]),
        (lambda x: x.sum(1.5), TypeError, ["integer"]),
        (lambda x: x[:0].max(), ValueError, ["(0, 4)", "initial="]),
        (lambda x: x[:0].argmax(), ValueError, ["(0, 4)"]),
        (lambda x: x[3], IndexError, ["index 3", "size 3"]),
        (lambda x: x[0, 0, 0], IndexError, ["(3, 4)", "3 were given"]),
        (lambda x: x[0.5], IndexError, ["0.5"]),
        (lambda x: x.astype(np.longdouble), TypeError, ["float64"]),
        (lambda x: x + np.array(["a"]), TypeError, ["<U1", "convert"]),
        (lambda x: x & x, TypeError, ["float64", "astype"]),
        (lambda x: x.astype(int) ** -x.astype(int), ValueError, ["negative", "float"]),
        (
            lambda x: np.polynomial.hermite.hermroots(x),
            NotImplementedError,
            ["hermite.hermroots", "functions.md"],
        ),
        (lambda x: x.tobytes(), TypeError, ["tobytes"]),
        (lambda x: np.matmul(x, x.T, axes=[0]), TypeError, ["axes="]),
        (lambda x: x if x > 0 else -x, ValueError, ["(3, 4)", "np.where", "vmap", "any()"]),
        (lambda x: np.eye(x.argmax()), TypeError, ["numpy.eye"]),
        (lambda x: list(range(x.argmax())), TypeError, ["no data"]),
        (lambda x: list(x[x > 0]), TypeError, ["depends on the data", "np.where"]),
        (lambda x: list(x[: x.argmax()]), TypeError, ["depends on the data", "x[i : i + n]"]),
        (lambda x: conv(x, np.ones((2, 5, 2))), ValueError, ["(1, 3, 4)", "(2, 5, 2)"]),
        (lambda x: conv(x, np.ones((2, 3))), ValueError, ["(2, 3)", "number of axes"]),
        (lambda x: conv(x, strides=(0,)), ValueError, ["strides", "(0,)"]),
        (lambda x: conv(x, padding="FULL"), ValueError, ["'FULL'", "pairs"]),
        (lambda x: conv(x, lhs_dilation=(2,)), ValueError, ["conv_transpose"]),
        (lambda x: conv(x, dimension_numbers=("NCH", "OIW", "NCH")), ValueError, ["OIW"]),
        (lambda x: conv(x, np.ones((2, 1, 2)), feature_group_count=3), ValueError, ["3 groups"]),
        (lambda x: conv(x, precision="exact"), ValueError, ["'exact'"]),
        (lambda x: conv(x, preferred_element_type=np.int32), TypeError, ["int32", "float64"]),
        (lambda x: nbx.dot_general(x, x, ((0, 1), ((), ()))), ValueError, ["(3, 4)"]),
        (lambda x: nbx.dot_general(x, x, (0, 0)), ValueError, ["lhs_contracted"]),
        (lambda x: nbx.reduce([x, x.T], [0, 0], max, [0]), ValueError, ["(3, 4), (4, 3)"]),
        (lambda x: nbx.reduce([x, x], [0], max, [0]), ValueError, ["2 scalars"]),
        (lambda x: nbx.reduce([x, x], [0, 0], lambda a, b: a[0], [0]), ValueError, ["2 values"]),
        (lambda x: nbx.reduce(x, 0, lambda a, b: a > b, [0]), TypeError, ["float64 into bool"]),
        (lambda x: nbx.reduce_window(x, 0, max, (2,)), ValueError, ["2 positive"]),
        (lambda x: nbx.vmap(np.add, (0, 1))(x, x), ValueError, ["[3, 4]", "None"]),
        (lambda x: nbx.vmap(np.add, (0,))(x, x), ValueError, ["2 positional"]),
        (lambda x: nbx.vmap(np.add)(x, 1), ValueError, ["scalar", "None"]),
        (lambda x: nbx.vmap(np.sin, 2)(x), np.exceptions.AxisError, ["axis 2"]),
        (lambda x: nbx.vmap(np.sin, None)(x), ValueError, ["axis_size"]),
        (lambda x: nbx.vmap(np.sin, out_axes=None)(x), ValueError, ["out_axes"]),
    ],
)
def test_errors_in_traced_code(function, error, words):
    with pytest.raises(error) as caught:
        without_fallback(function)(X)
    message = str(caught.value)
    assert isinstance(caught.value, NbxError)
    assert all(word in message for word in words), message
    line = conv if "conv" in function.__code__.co_names else function
    assert f"{__file__}:{line.__code__.co_firstlineno + (line is conv)}:" in message
    assert len(caught.value.args[0]) < 300


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        (np.ma.array([1.0], mask=True), "filled"),
        (np.array(["a"]), "<U1"),
        (np.array([None]), "object"),
        (np.zeros(2, "M8[s]"), "datetime64"),
        (nbx.ShapeDtypeStruct((2,), "f4"), "lower"),
    ],
)
def test_bad_arguments(argument, words):
    with pytest.raises(NbxError, match=words):
        without_fallback(lambda x: x)(argument)


def test_bad_options():
    with pytest.raises(ValueError, match="'axis' is not a parameter"):
        nbx.jit(lambda x: x, static_argnames="axis")
    with pytest.raises(TypeError, match="pass a tuple"):
        nbx.jit(lambda x: x, static_argnums=0)([1])
    with pytest.raises(RuntimeError, match="cpu, cuda, cuda-sim"):
        nbx.jit(lambda x: x, target="tpu")(X)
    with pytest.raises(ValueError, match="'loops'"):
        nbx.jit(lambda x: x).lower(X).as_text("hlo")


@pytest.mark.parametrize("use", [lambda x: x + 1, np.asarray, nbx.jit(np.sin), nbx.vmap(np.sin)])
def test_an_escaped_tracer(use):
    """No one can keep one but by a way that nbx itself provides."""
    kept = []
    keep = type("Keeper", (), {"__nbx__": True, "__call__": staticmethod(kept.append)})()
    nbx.jit(lambda x: keep(x))(X)
    with pytest.raises(TypeError, match=r"escaped from the call at .*test_errors.py.*\nReturn it"):
        use(kept[0])


def test_a_run_time_check_passes_and_fails_by_the_data(target):
    power = nbx.jit(nbx.vmap(np.power), target=target)
    assert power(np.array([2, 3]), np.array([3, 0])).tolist() == [8, 1]
    with pytest.raises(ValueError, match="negative integer powers"):
        power(np.array([2, 3]), np.array([3, -1]))

import warnings
from html.parser import HTMLParser

import numpy as np
import pytest

import nbx
from nbx.errors import RetraceWarning

GAIN = 1.0


def whiten(x, w):
    centred = x - x.mean(axis=0)
    active = np.tanh(np.exp(centred @ w))
    return active.T @ active  # </pre><script>alert("&")</script>


X, W = np.ones((500, 300)), np.ones((300, 200))


def test_each_kernel_has_its_lines_and_reason(target):
    function = nbx.jit(whiten, target=target)
    title, *kernels = str(function.explain(X, W)).split("\n\n")
    assert title.startswith(f"whiten on {nbx.get_target(target)}: {len(kernels)} kernels")
    assert len(kernels) == len(function.lower(X, W).kernels)
    assert "MB of temporary memory" in title
    assert "x.mean(axis=0)" in kernels[0]
    assert "np.tanh" not in kernels[0]
    assert any("np.tanh" in k and "not fused: it is costly" in k for k in kernels)
    assert "active.T @ active" in kernels[-1]


def test_lines_survive_vmap_and_loops():
    def orbit(x):
        def step(i, v):
            return np.sin(v) + x

        return nbx.fori_loop(0, 9, step, x).sum()

    text = str(nbx.vmap(orbit).explain(nbx.ShapeDtypeStruct((1000, 3), "f8")))
    assert "1 kernel, 0 bytes" in text
    assert "np.sin(v) + x" in text
    assert "step, x).sum()" in text


def test_split_launches_are_counted():
    function = nbx.jit(np.sin, target=nbx.get_target("cuda-sim", max_grid=(3, 2, 2)))
    assert f"{len(function.lower(X).launches)} launches of grid" in str(function.explain(X))


def test_the_users_text_stays_text_in_html():
    class Reader(HTMLParser):
        tags, text = frozenset(), ""

        def handle_starttag(self, tag, attrs):
            self.tags |= {tag}

        def handle_data(self, data):
            self.text += data

    def function(x, w, mode):
        return whiten(x, w)

    function.__name__ = "<img src=x>"
    compiled, reader = nbx.jit(function), Reader()
    compiled.lower(X, W, "<i>")
    reader.feed(compiled.explain(X, W, "<u>")._repr_html_())
    assert reader.tags == {"div", "p", "b", "table", "tr", "td", "pre"}
    assert all(s in reader.text for s in ('<script>alert("&")</script>', "<img src=x>", "'<u>'"))


def test_reasons_for_tracing_again(monkeypatch):
    function, x = nbx.jit(lambda state, n, rate: state["x"][:n] * rate * GAIN), np.ones(4)
    function({"x": x}, 1, 0.5)
    function({"x": x}, 2, 0.25)
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    function({"x": x}, 2, 0.5)
    assert str(function.explain({"x": x[1:]}, 2, 0.5)).splitlines()[-3:] == [
        "Traced again: argument `n` was 1, and is now 2, and Python needs its value.",
        "Traced again: `GAIN` has changed.",
        "Traced again: argument `state['x']` was f64[4], and is now f64[3].",
    ]


def test_one_warning_names_the_argument():
    function = nbx.jit(lambda fixed, growing: fixed + growing.sum())
    with pytest.warns(RetraceWarning, match="argument `growing`") as caught:
        for size in range(1, 25):
            function.lower(X, np.ones(size))
    assert [warning.filename for warning in caught] == [__file__]


def test_new_values_bring_no_warning():
    function = nbx.jit(np.multiply)
    with warnings.catch_warnings(action="error"):
        assert [function(np.ones(1), n / 2)[0] for n in range(30)] == [n / 2 for n in range(30)]

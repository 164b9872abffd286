"""`profile`, and the progress of a long compile."""

import io
import sys
import time
import types

import numpy as np
import pytest

import nbx
from nbx.targets import progress


def test_each_kernel_has_its_time_work_and_lines(target):
    def f(a):
        b = a @ a  # <i>product</i>
        return nbx.pure_callback(lambda x: time.sleep(0.05) or x, a, b) * 2 + 1

    found = nbx.jit(f, target=target).profile(np.ones((16, 16), np.float32))
    by_line = {x.lines[-1].source[:5] + x.name[-4:]: x for x in found.kernels if x.lines}
    pause, product, last = by_line["returhost"], by_line["b = a,16]"], by_line["retur,16]"]
    assert 0.049 < pause.seconds <= found.seconds
    assert (product.flops, product.nbytes, product.runs) == (2 * 16**3, 2 * 1024, 1)
    assert (last.flops, last.nbytes) == (2 * 16**2, 2 * 1024)
    assert "on the host" in repr(found) and "pure_callback" in found._repr_html_()
    page = nbx.jit(lambda a: a @ a).profile(np.ones((64, 64)))._repr_html_()  # <i>text</i>
    assert "GFLOP/s" in page and "&lt;i&gt;text" in page


def test_a_call_with_writes_or_effects_is_made_once(target):
    seen = []

    def f(x):
        for step in range(100):
            x += 1
            if step % 25 == 0:
                nbx.io_callback(seen.append, None, x[0])

    x = np.zeros(3)
    found = nbx.jit(f, target=target).profile(x)
    assert seen == [1, 26, 51, 76] and x[0] == 100
    assert {4, 100} <= {kernel.runs for kernel in found.kernels}


def test_a_function_with_no_kernels():
    assert "0 kernels" in repr(nbx.jit(lambda x: x).profile(np.ones(2)))


class Terminal(io.StringIO):
    def isatty(self):
        return True


def compile_slowly(monkeypatch, stream, patience=0.05):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setattr(progress, "_state", progress._State())
    step = progress.next_kernel
    monkeypatch.setattr(progress, "next_kernel", lambda: step() or time.sleep(0.2))
    size = time.perf_counter_ns() % 10**5  # No earlier program will serve.
    nbx.jit(lambda x: x - x.mean())(np.ones(size + 2))
    return stream.getvalue()


def test_progress_is_shown_on_a_terminal_and_then_wiped(monkeypatch):
    text = compile_slowly(monkeypatch, Terminal())
    assert "nbx: compiling kernel " in text and text.endswith(f"\r{'':60}\r")


@pytest.mark.parametrize(("stream", "patience"), [(io.StringIO, 0.05), (Terminal, 60)])
def test_progress_is_not_shown_elsewhere_or_early(stream, patience, monkeypatch):
    assert compile_slowly(monkeypatch, stream(), patience) == ""


def test_progress_in_a_notebook_is_one_output(monkeypatch):
    shown, shell = [], types.SimpleNamespace(kernel=None)
    display = types.SimpleNamespace(display=lambda x, **k: shown.append((x["text/plain"], k)))
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    assert compile_slowly(monkeypatch, Terminal()) == ""
    assert "compiling" in shown[-2][0] and shown[-1][0] == "" and shown[-1][1]["update"]

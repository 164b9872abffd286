import time

from benchmarks import sweep
from benchmarks.sweep_calls import CALLS


def test_a_function_without_a_call_is_noticed(monkeypatch):
    assert "cumsum" not in sweep.left_out()
    monkeypatch.setattr(sweep, "CALLS", [call for call in CALLS if ".cumsum" not in call.text])
    assert "cumsum" in sweep.left_out()


def test_a_leading_call_is_varied_in_every_way():
    calls = [call for call in CALLS if call.text == "np.sum(m, axis)"]
    changes = {row.change.partition(" ")[0] for row in sweep.timings(calls, True, time.monotonic)}
    assert changes == {"", "data", "dtype", "size", "axis", "layout"}

"""Each test fails when a new release moves something private that nbx relies on."""

import ctypes
import inspect
import os
import re
import sys
import threading
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding, ir

import nbx
from nbx.internals import llvmlite, numpy, python
from nbx.ir.layout import Layout
from nbx.targets.llvm import host_compiler
from nbx.targets.llvm.quick_builder import QuickBuilder

HOMES = {
    "internals/python.py": r"environ\._|vars\(os\.environ\)|__basicsize__|_showwarnmsg|\"lock\"",
    "internals/numpy.py": r"_NoValue|[.\"]_mask\b|\b_ufunc=|numpy\._|\bnp\._[a-z]|numpy\.core",
    "internals/llvmlite.py": r"ffi\.lib|\._dispose|\._insert\(|\bset\.add\b",
    "targets/llvm/host_compiler.py": r"numba\.core|from numba import.*\bcore\b",
    "library/numba/machine_code.py": r"\.fndesc|\.overloads|compiled\.library",
    "targets/gpu/cuda/toolkit.py": r"numba\.cuda\.|cuda\.core\.config|row_stack",
}


@pytest.mark.parametrize("home", HOMES)
def test_one_module_uses_them(home):
    package = Path(nbx.__file__).parent
    users = [x for x in package.rglob("*.py") if re.search(HOMES[home], x.read_text("utf-8"))]
    assert users == [package / home]


def word_at(thing, offset):
    return ctypes.c_size_t.from_address(id(thing) + offset).value


def test_the_layout_of_a_tuple_of_arrays():
    arrays = np.zeros(3), np.zeros(5)[1:]
    assert word_at(arrays, python.FIRST_FIELD) == 2
    for number, x in enumerate(arrays):
        assert word_at(arrays, python.FIRST_ITEM + 8 * number) == id(x)
        assert word_at(x, python.FIRST_FIELD) == x.ctypes.data


def test_the_raw_environment_follows_the_real_one(monkeypatch):
    key = os.environ.encodekey("NBX_PROBE")
    monkeypatch.setenv("NBX_PROBE", "1")
    assert python.raw_environment[key] == os.environ.encodevalue("1")
    monkeypatch.delenv("NBX_PROBE")
    assert key not in python.raw_environment


def test_the_lock_of_a_cached_property():
    assert ("lock" in vars(cached_property(len))) == (sys.version_info < (3, 12))
    if sys.version_info < (3, 12):
        before = Layout.size.lock
        python.renew_property_locks()
        assert Layout.size.lock is not before


def test_warnings_are_diverted_unless_they_are_recorded():
    taken = []
    with python.diverted_warnings(lambda x: taken.append(str(x.message)) or True):
        with warnings.catch_warnings(action="always"):
            warnings.warn("taken", stacklevel=1)
        with pytest.warns(UserWarning, match="recorded"):
            warnings.warn("recorded", stacklevel=1)
    assert taken == ["taken"]


def test_the_header_of_an_array():
    x = np.zeros((4, 6), np.int16)[1:, ::2]
    header = numpy._Header.from_address(id(x) + python.FIRST_FIELD)
    assert (header.data, header.ndim, header.flags) == (x.ctypes.data, 2, x.flags.num)
    assert (header.base, header.dtype) == (id(x.base), id(x.dtype))
    assert list((ctypes.c_int64 * 4).from_address(header.sizes)) == [*x.shape, *x.strides]


def test_the_default_that_means_not_given():
    assert inspect.signature(np.sum).parameters["initial"].default is numpy.NO_VALUE


def test_the_mask_of_a_masked_array():
    x = np.ma.array([1, 2], mask=[False, True])
    assert vars(x)[numpy.MASK] is np.ma.getmask(x)


def test_a_vectorized_function_with_another_inside():
    first = np.vectorize(lambda x: x + 1, otypes=[int])
    assert first([1]) == 2  # Fills its cache.
    assert numpy.with_function(first, lambda x: x + 10)([1]) == 11
    assert first([1]) == 2


def test_the_lock_of_llvmlite_holds_up_its_calls():
    other = threading.Thread(target=binding.get_process_triple)
    with llvmlite.lock:
        other.start()
        other.join(0.05)
        assert other.is_alive()
    other.join()


def test_a_pass_manager_is_freed_once(monkeypatch):
    passes, dispose, freed = binding.ModulePassManager(), binding.NewPassManager._dispose, []
    monkeypatch.setattr(binding.NewPassManager, "_dispose", lambda x: freed.append(dispose(x)))
    llvmlite.close(passes)
    passes.close()
    assert passes.closed and len(freed) == 1


def test_attributes_and_address_spaces():
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "f")
    llvmlite.add_attribute(function.attributes, '"key"="value"')
    b = ir.IRBuilder(function.append_basic_block())
    llvmlite.Alloca(b, ir.IntType(32), 5)
    b.ret_void()
    text = str(binding.parse_assembly(str(function.module)))
    assert '"key"="value"' in text
    assert re.search(r"alloca i32.*addrspace\(5\)", text)


def test_llvmlite_takes_instructions_as_text():
    word = ir.IntType(64)
    function = ir.Function(ir.Module(), ir.FunctionType(word, [word]), "f")
    b = QuickBuilder(function.append_basic_block())
    b.ret(b.udiv(b.add(*function.args, word(2)), word(3)))
    (module := binding.parse_assembly(str(function.module))).verify()
    assert re.search(r"%v0 = add i64 .*, 2\n.*udiv i64 %v0, 3", str(module))


def test_numba_calls_what_nbx_overrides(monkeypatch):
    called = set()

    def watch(cls, name):
        method = vars(cls)[name]
        monkeypatch.setattr(cls, name, lambda *args: called.add(name) or method(*args))
        return name

    names = {
        watch(host_compiler._Library, "_optimize_functions"),
        watch(host_compiler._Library, "_optimize_final_module"),
        watch(host_compiler._Codegen, "_add_module"),
    }
    source = "define i64 @f() {\n  %x = add i64 2, 3\n  ret i64 %x\n}"
    assert "ret i64 5" in host_compiler.text(source, "llvm")
    assert called == names


def test_numba_cuda_starts():
    pytest.importorskip("numba_cuda")
    from nbx.targets.gpu.cuda import toolkit

    assert not toolkit.numba_cuda().core.config.ENABLE_CUDASIM


def test_the_package_of_numpys_own_functions():
    assert np.sum.__wrapped__.__globals__["__package__"] == numpy.CORE

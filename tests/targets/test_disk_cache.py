"""The disk cache saves a compilation, and no fault in it costs more than one."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from nbx.targets import disk
from tests.processes import python

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")

PROGRAM = """
import sys, numpy as np, nbx
x = np.linspace(0, 1e9, 999)
assert np.allclose(nbx.jit(lambda x: np.sin(x).sum())(x), np.sin(x).sum())
assert not any(name.split(".")[0] in ("cuda", "numba_cuda", "hip") for name in sys.modules)
print("numba" in sys.modules)
"""


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NBX_CACHE_DIR", str(tmp_path))
    disk._report.cache_clear()
    return tmp_path


def entries(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def is_built(description="key", contents=b"code" * 100):
    builds = []
    assert disk.remembered(description, lambda: builds.append(1) or contents) == contents
    return bool(builds)


def compiles(**settings):
    """Whether a new process has to load the compiler."""
    return {"True": True, "False": False}[python("-c", PROGRAM, **settings)]


def test_processes_share_code_for_the_same_processor(directory):
    with ThreadPoolExecutor() as pool:
        assert any([*pool.map(lambda _: compiles(), range(2))])
    assert not compiles()
    for path in entries(directory):
        path.write_bytes(path.read_bytes()[:-100])
    assert compiles()
    assert compiles(NUMBA_CPU_NAME="generic")
    assert not compiles()


def test_an_entry_is_found_by_its_own_key_and_source_only(monkeypatch):
    assert [is_built(), is_built(), is_built("other", b"else")] == [True, False, True]
    monkeypatch.setattr(disk, "_own_source", lambda: b"edited")
    assert is_built()


@pytest.mark.parametrize(
    "damage",
    [lambda x: b"", lambda x: x[:10], lambda x: x[:-1], lambda x: x[:-1] + b"?", lambda x: x + x],
)
def test_a_damaged_entry_is_replaced(directory, damage):
    is_built()
    (path,) = entries(directory)
    path.write_bytes(damage(path.read_bytes()))
    assert [is_built(), is_built()] == [True, False]


def test_an_entry_under_the_wrong_name_is_not_used(directory):
    is_built("one", b"1"), is_built("two", b"2")
    first, second = entries(directory)
    second.write_bytes(first.read_bytes())
    assert is_built("one", b"1") + is_built("two", b"2") == 1


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC, errno.EACCES])
@pytest.mark.parametrize("failing", ["tempfile.mkstemp", "os.replace"])
def test_a_cache_that_takes_no_writes_is_still_read(directory, monkeypatch, caplog, code, failing):
    def refuse(*args, **keywords):
        raise OSError(code, os.strerror(code))

    is_built("old")
    monkeypatch.setattr(failing, refuse)
    monkeypatch.setattr("os.utime", refuse)
    assert [is_built("old"), is_built("new"), is_built("new")] == [False, True, True]
    assert len(entries(directory)) == 1
    (message,) = caplog.messages
    assert os.strerror(code) in message and "NBX_CACHE_DIR" in message


def test_a_file_in_place_of_the_directory_is_left_alone(directory, monkeypatch):
    (path := directory / "notes").write_text("mine")
    monkeypatch.setenv("NBX_CACHE_DIR", str(path))
    assert is_built() and is_built()
    assert path.read_text() == "mine"


@posix
def test_only_the_user_can_reach_the_entries(directory):
    is_built()
    assert all(path.stat().st_mode & 0o077 == 0 for path in directory.rglob("*"))


@posix
def test_code_that_others_could_have_written_is_not_run(directory, caplog):
    is_built()
    entries(directory)[0].chmod(0o666)
    assert [is_built(), is_built()] == [True, False]
    next(directory.iterdir()).chmod(0o777)
    assert is_built()
    assert "another user" in caplog.text


def test_the_size_is_bounded_and_what_is_in_use_stays(directory, monkeypatch):
    monkeypatch.setattr(disk, "_FOLDERS", 1)
    monkeypatch.setattr(disk, "_FOLDER_BYTES", 2000)
    (other := directory / "notes").write_bytes(b"")
    is_built("in use")
    for number in range(20):
        for path in entries(directory):
            os.utime(path, (0, path.stat().st_mtime - 10))
        assert not is_built("in use")
        is_built(str(number))
    is_built("too large", bytes(3000))
    assert 1000 < sum(path.stat().st_size for path in entries(directory)) <= 2000
    assert other.exists()


def test_writers_at_once_leave_only_whole_entries(directory, monkeypatch):
    monkeypatch.setattr(disk, "_FOLDERS", 1)
    monkeypatch.setattr(disk, "_FOLDER_BYTES", 400_000)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: is_built(str(n % 7), bytes([n % 7]) * 100_000), range(200)))
    assert {path.stat().st_size for path in entries(directory)} == {100_032}

"""Machine code kept on disk between processes. Any fault here only costs a compilation.

An entry is a file that is named by its key, appears whole or not at all, and starts with a digest
of its key and contents. It will be executed, so only the user may be able to write it.
"""

import contextlib
import functools
import hashlib
import logging
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

# Each folder is bounded by itself, so that making room never lists the whole cache.
_FOLDERS, _FOLDER_BYTES = 64, 4 << 20
_DIGEST_BYTES = hashlib.sha256().digest_size
_USER = os.getuid() if hasattr(os, "getuid") else None


def remembered(description: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gives. `description` names all that it depends on, apart from nbx itself."""
    if (found := recalled(description)) is not None:
        return found
    key, contents = _key(description), build()
    try:
        _write(_path(key), _digest(key, contents) + contents)
    except OSError as error:
        _report(error.strerror)
    return contents


def recalled(description: str) -> bytes | None:
    """What was remembered, if anything."""
    key = _key(description)
    try:
        return _read(_path(key), key)
    except OSError:
        return None


def _key(description: str) -> bytes:
    return hashlib.sha256(_own_source() + description.encode()).digest()


def _path(key: bytes) -> Path:
    return _private_root() / f"{key[0] % _FOLDERS:02}" / key.hex()


def _directory() -> Path:
    chosen = os.environ.get("NBX_CACHE_DIR")
    return Path(os.path.expanduser(chosen)) if chosen else platformdirs.user_cache_path("nbx")


def _private_root() -> Path:
    """A folder of nbx's own, so that a directory can be shared with other users and other files."""
    root = _directory() / f"code-{_USER or 0}"
    root.mkdir(0o700, parents=True, exist_ok=True)
    if not _is_private(root.stat()):
        raise PermissionError(0, f"another user can write to {root.name}")
    return root


def _is_private(status: os.stat_result) -> bool:
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return _USER is None or (status.st_uid == _USER and not is_shared)


def _digest(key: bytes, contents: bytes) -> bytes:
    return hashlib.sha256(key + contents).digest()


def _read(path: Path, key: bytes) -> bytes | None:
    with path.open("rb") as file:
        if not _is_private(os.fstat(file.fileno())):
            return None
        digest, contents = file.read(_DIGEST_BYTES), file.read(_FOLDER_BYTES)
    if digest != _digest(key, contents):
        return None
    with contextlib.suppress(OSError):  # A read-only cache is still of use.
        os.utime(path)
    return contents


def _write(path: Path, entry: bytes) -> None:
    if len(entry) > _FOLDER_BYTES:
        return
    path.parent.mkdir(0o700, exist_ok=True)
    _make_room(path.parent, len(entry))
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(entry)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _make_room(folder: Path, needed: int) -> None:
    """Keeps the entries that were used last. Other processes may be removing some as well."""
    entries = []
    for entry in os.scandir(folder):
        with contextlib.suppress(FileNotFoundError):
            entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    for _, size, path in sorted(entries, reverse=True):
        needed += size
        if needed > _FOLDER_BYTES:
            Path(path).unlink(missing_ok=True)


def _own_source() -> bytes:
    """Covers the modules that turn loop IR into machine code, so that no edit finds stale code."""
    return source_digest("internals/*.py", "ir/*.py", "targets/**/*.py")


@functools.cache
def source_digest(*patterns: str) -> bytes:
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(path for pattern in patterns for path in package.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.digest()


@functools.cache
def _report(cause: str | None) -> None:
    logging.getLogger("nbx").warning(
        "nbx cannot keep compiled code in %s (%s); set NBX_CACHE_DIR to another directory",
        _directory(),
        cause,
    )

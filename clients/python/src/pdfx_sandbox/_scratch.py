"""The private folder through which bytes go to and from `pdfx-exec`."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator

_PREFIX = "pdfx-client-"
# A younger folder may be about to get its lock.
_SWEEP_SECONDS = 60
_next_sweep = 0.0


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    """The folder is locked while in use, so one that can be locked belongs to a dead process."""
    _sweep_now_and_then()
    path = f"{tempfile.gettempdir()}/{_PREFIX}{os.urandom(8).hex()}"
    os.mkdir(path, 0o700)
    owner = os.getpid()
    with _locked(path, fcntl.LOCK_SH):
        try:
            yield path
        finally:
            if os.getpid() == owner:
                _remove(path)


def _remove(path: str) -> None:
    # Most hold only a few files, for which this is quicker than `rmtree`.
    try:
        for name in os.listdir(path):
            os.unlink(f"{path}/{name}")
        os.rmdir(path)
    except OSError:
        shutil.rmtree(path, ignore_errors=True)


@contextlib.contextmanager
def _locked(path: str, how: int) -> Iterator[os.stat_result]:
    folder = os.open(path, os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(folder, how)
        yield os.fstat(folder)
    finally:
        os.close(folder)


def _sweep_now_and_then() -> None:
    global _next_sweep
    if time.monotonic() < _next_sweep:
        return
    _next_sweep = time.monotonic() + _SWEEP_SECONDS
    with contextlib.suppress(OSError), os.scandir(tempfile.gettempdir()) as entries:
        for path in [entry.path for entry in entries if entry.name.startswith(_PREFIX)]:
            with contextlib.suppress(OSError), _locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB) as stat:
                if stat.st_uid == os.geteuid() and stat.st_mtime < time.time() - _SWEEP_SECONDS:
                    shutil.rmtree(path)

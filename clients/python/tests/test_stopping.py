"""Cancellation, asyncio, and callers that die."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pdfx_sandbox import Cancellation, Cancelled, Job, run, run_async
from support import Nap, eventually


def test_cancellation_stops_running_and_later_calls() -> None:
    nap, cancel = Nap(), Cancellation()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(run, nap.command, cancel=cancel)
        eventually(nap.is_running)
        cancel.cancel()
        assert isinstance(call.exception(), Cancelled)
    assert not nap.is_running()
    with pytest.raises(Cancelled):
        run(nap.command, cancel=cancel)


def test_ctrl_c_stops_the_job() -> None:
    nap, main = Nap(), threading.get_ident()
    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
        waiting = pool.submit(eventually, nap.is_running)
        waiting.add_done_callback(lambda _: signal.pthread_kill(main, signal.SIGINT))
        run(nap.command)
    assert not nap.is_running()


def test_cancelled_task_stops_its_own_job_and_no_other() -> None:
    async def main() -> None:
        nap, shared = Nap(), Cancellation()
        task = asyncio.create_task(run_async(nap.command, cancel=shared))
        await asyncio.to_thread(eventually, nap.is_running)
        others = asyncio.gather(*(run_async(["cat"], stdin=b"%d" % n) for n in range(8)))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not nap.is_running() and not shared.cancelled
        assert b"".join(result.stdout for result in await others) == b"01234567"

    asyncio.run(main())


def test_killed_caller_takes_its_job_along_and_is_swept_up(temp: Path) -> None:
    def python(code: str) -> list[str]:
        return [sys.executable, "-c", f"from pdfx_sandbox import run; {code}"]

    nap = Nap()
    with subprocess.Popen(python(f"run({nap.command})")) as caller:
        eventually(nap.is_running)
        caller.kill()
    eventually(lambda: not nap.is_running())
    [dead] = temp.glob("pdfx-client-*")

    def is_swept() -> bool:
        for folder in temp.glob("pdfx-client-*"):
            os.utime(folder, (0, 0))
        subprocess.run(python("run(['true'])"), check=True)
        return not dead.exists()

    with Job({"a": b"in use"}) as job:
        eventually(is_swept)
        assert job.read("a") == b"in use"

"""One `pdfx-exec run`, from its start to its report."""

from __future__ import annotations

import errno
import json
import signal
import subprocess
import threading
from typing import IO

from ._cancellation import Cancellation, on_cancel
from ._errors import Cancelled, Error, RetryableError, SandboxError
from ._result import Result

# pdfx-exec gives a tool two seconds to end by itself, and then cleans up.
_STOP_SECONDS = 10
_SHORTAGES = {errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM}


def failure_to(action: str, cause: OSError | ValueError) -> Error:
    if isinstance(cause, OSError) and cause.errno in _SHORTAGES:
        return RetryableError(f"cannot {action}: {cause}", "busy")
    return SandboxError(f"cannot {action}: {cause}", "setup")


def execute(
    arguments: list[str], stdin: IO[bytes] | None, report_path: str, cancel: Cancellation | None
) -> Result:
    if cancel and cancel.cancelled:
        raise Cancelled("the job was cancelled", "cancelled")
    try:
        process = subprocess.Popen(
            arguments,
            bufsize=0,
            stdin=stdin or subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except (OSError, ValueError) as cause:
        raise failure_to("start pdfx-exec", cause) from cause
    stopper = _Stopper(process)
    with process, on_cancel(cancel, stopper.stop):
        try:
            stdout, stderr = process.communicate()
        except BaseException:
            # Such as Ctrl-C, or a task queue's time limit.
            stopper.stop()
            process.communicate()
            raise
        finally:
            stopper.dismiss()
    try:
        with open(report_path, "rb", buffering=0) as report:
            return Result(json.loads(report.read()), stdout, stderr)
    except (FileNotFoundError, ValueError):
        raise _without_report(process.returncode, stderr, cancel) from None


class _Stopper:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        self._deadline: threading.Timer | None = None

    def stop(self) -> None:
        if self._deadline is None and self._process.returncode is None:
            self._deadline = threading.Timer(_STOP_SECONDS, self._process.kill)
            self._deadline.daemon = True
            self._process.terminate()
            self._deadline.start()

    def dismiss(self) -> None:
        if self._deadline:
            self._deadline.cancel()


def _without_report(status: int, stderr: bytes, cancel: Cancellation | None) -> Error:
    if (cancel and cancel.cancelled) or -status in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        return Cancelled("the job was cancelled", "cancelled")
    if status < 0:
        return RetryableError(f"pdfx-exec was killed by signal {-status}", "launcher_lost")
    said = stderr[-500:].decode(errors="replace").strip()
    return SandboxError(f"pdfx-exec exited with {status} and wrote no report: {said!r}", "setup")

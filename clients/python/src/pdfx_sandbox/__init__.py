"""Runs document tools on untrusted files, in the sandbox of `pdfx-exec`."""

from ._cancellation import Cancellation
from ._errors import Cancelled, DocumentError, Error, LimitExceeded, RetryableError, SandboxError
from ._job import Job
from ._result import Result
from ._run import Input, PolicyValue, program, run, run_async

__all__ = [
    "Cancellation",
    "Cancelled",
    "DocumentError",
    "Error",
    "Input",
    "Job",
    "LimitExceeded",
    "PolicyValue",
    "Result",
    "RetryableError",
    "SandboxError",
    "program",
    "run",
    "run_async",
]

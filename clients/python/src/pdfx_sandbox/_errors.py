"""The exceptions, sorted by what the caller should do next."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._result import Result


class Error(Exception):
    """The base of this package's exceptions.

    `code` is a report's error code, a limit's name, or `tool_failed`. `result` is there if
    `pdfx-exec` wrote a report.
    """

    retryable = False

    def __init__(
        self, message: str, code: str = "", hint: str | None = None, result: Result | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.hint = hint
        self.result = result

    def __str__(self) -> str:
        return super().__str__() + (f"\nhint: {self.hint}" if self.hint else "")


class DocumentError(Error):
    """The tool failed on this document, and would fail again."""


class LimitExceeded(DocumentError):
    """The job went over the budget that `code` names."""


class RetryableError(Error):
    """A temporary failure, such as a busy or absent server. Retry the job."""

    retryable = True


class SandboxError(Error):
    """The call, the policy or the host is at fault, and the document is not."""


class Cancelled(Error):
    """A `Cancellation`, or a signal to `pdfx-exec`, stopped the job."""

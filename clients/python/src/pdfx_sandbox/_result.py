"""What came of a command, and the exception that stands for it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._errors import Cancelled, DocumentError, Error, LimitExceeded, RetryableError, SandboxError

_DOCUMENT_CODES = {"output_missing", "output_unsafe", "output_too_large", "unmeasurable"}
_QUOTED_BYTES = 500


@dataclass(frozen=True)
class Result:
    """A command that ran. `check()` turns its failure into an exception."""

    report: dict[str, Any]
    """The whole JSON report of `pdfx-exec`."""
    stdout: bytes = field(repr=False)
    stderr: bytes = field(repr=False)
    outputs: dict[str, bytes] = field(default_factory=dict, repr=False)
    """The outputs by name, unless `output_dir` was given."""
    paths: dict[str, Path] = field(default_factory=dict)
    """Where each output is, if `output_dir` was given."""

    @property
    def ok(self) -> bool:
        """Whether the tool exited with 0, within its budgets, and left its outputs."""
        return bool(self.report["exit_status"] == 0)

    @property
    def exit_code(self) -> int | None:
        """The tool's own, or `None` after a limit or a signal."""
        code: int | None = self.report["exit_code"]
        return code

    def check(self) -> Result:
        """Returns this result if it is `ok`, and raises otherwise."""
        if self.ok:
            return self
        raise self._failure()

    def _failure(self) -> Error:
        status, error, limit = self.report["status"], self.report["error"], self.report["limit"]
        if status == "cancelled":
            return Cancelled("the job was cancelled", "cancelled", None, self)
        if status == "error" or (error and self.exit_code == 0):
            kind: type[Error] = DocumentError if error["code"] in _DOCUMENT_CODES else SandboxError
            if error.get("retryable"):
                kind = RetryableError
            return kind(error["message"], error["code"], error["hint"], self)
        if limit:
            return LimitExceeded(f"the job went over its {limit} limit", limit, None, self)
        if status == "signaled":
            ending = f"was killed by signal {self.report['signal']}"
        else:
            ending = f"exited with status {self.exit_code}"
        # Quoted, because the document may have chosen this text.
        said = self.stderr[-_QUOTED_BYTES:].decode(errors="replace").strip()
        message = f"the tool {ending}" + (f": {said!r}" if said else "")
        return DocumentError(message, "tool_failed", None, self)

"""A job of one command."""

from __future__ import annotations

import base64
import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import IO, TypeAlias

from ._cancellation import Cancellation, awaitable
from ._errors import DocumentError, SandboxError
from ._process import execute, failure_to
from ._result import Result
from ._scratch import scratch_folder

StrPath: TypeAlias = str | os.PathLike[str]
Input: TypeAlias = bytes | bytearray | memoryview | IO[bytes] | StrPath
"""Contents, an open binary file, or the path of a file or folder. A `str` is always a path."""
_Scalar: TypeAlias = bool | int | float | timedelta | StrPath
PolicyValue: TypeAlias = _Scalar | Sequence[_Scalar] | Mapping[str, _Scalar] | None
"""The value of a policy key. `None` leaves the default."""

MAX_OUTPUT = 256 << 20
_BUNDLED = os.path.join(os.path.dirname(os.path.abspath(__file__)), "pdfx-exec")


def program() -> str:
    """The `pdfx-exec` that is run: the one that `PDFX_EXEC` names, or else the wheel's own."""
    return os.environ.get("PDFX_EXEC") or _BUNDLED


def run(
    command: Sequence[StrPath],
    *,
    inputs: Mapping[str, Input] | None = None,
    outputs: Iterable[str] = (),
    optional_outputs: Iterable[str] = (),
    output_dir: StrPath | None = None,
    stdin: Input | None = None,
    max_output: int = MAX_OUTPUT,
    cancel: Cancellation | None = None,
    overwrite: bool = False,
    **policy: PolicyValue,
) -> Result:
    """Runs `command` in a sandbox of its own, through the server if `PDFX_SOCKET` is set.

    `inputs` maps names in the job's folder to what they hold. `outputs` are names or glob patterns
    that the tool must produce. They are read into `Result.outputs`, up to `max_output` bytes in
    all, or else delivered to `output_dir`. Other keywords are policy keys, such as `timeout=30`.

    If the sandbox fails, this raises. If the tool fails, `Result.check()` does.
    """
    if isinstance(command, (str, bytes)) or not command:
        raise SandboxError("the command must be a list: the program, then its arguments", "usage")
    if inputs and not isinstance(inputs, Mapping):
        raise SandboxError("inputs must map each name to its bytes or path", "usage")
    try:
        with scratch_folder() as scratch, contextlib.ExitStack() as files:
            # Folders are slow to remove, so one also holds the outputs. The tool can't guess this.
            own = f"{scratch}/.{os.path.basename(scratch)}"
            report = f"{own}-report"
            arguments = [program(), "run", "--die-with-parent", "--report", report]
            arguments += _with_variables_in(f"{own}-env", list(_flags(policy)))
            for index, (name, source) in enumerate((inputs or {}).items()):
                path = as_path(source, f"{own}-{index}")
                arguments += ["--input-as", path, os.path.join(".", name)]
            arguments += [f"--output={name}" for name in listed(outputs)]
            arguments += [f"--optional-output={name}" for name in listed(optional_outputs)]
            folder = scratch if output_dir is None else os.fspath(output_dir)
            arguments += [f"--output-dir={folder}", *["--overwrite"] * overwrite]
            arguments += ["--", *(os.fspath(word) for word in command)]
            stream = None
            if stdin is not None:
                stream = files.enter_context(open(as_path(stdin, f"{own}-stdin"), "rb"))

            result = execute(arguments, stream, report, cancel)
            if result.report["status"] in ("error", "cancelled"):
                result.check()
            if output_dir is None:
                _read_outputs(result, folder, max_output)
            else:
                result.paths.update((name, Path(folder, name)) for name in _names(result, folder))
            return result
    except OSError as cause:
        # An error with no number is the caller's own, such as a TimeoutError from an alarm.
        if cause.errno is None:
            raise
        raise failure_to("pass the job's files", cause) from cause


run_async = awaitable(run)


def listed(names: Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names


def as_path(source: Input, spare: str) -> str:
    """The path of `source`, which is written to `spare` if it has none."""
    if isinstance(source, (str, os.PathLike)):
        if not os.fspath(source):
            raise SandboxError("an input's path is empty", "input")
        return os.path.join(".", source)
    with open(spare, "xb") as file:
        if isinstance(source, (bytes, bytearray, memoryview)):
            file.write(source)
        else:
            shutil.copyfileobj(source, file)
    return spare


def _flags(policy: Mapping[str, PolicyValue]) -> Iterator[str]:
    for key, value in policy.items():
        flag = "--" + key.replace("_", "-")
        if isinstance(value, Mapping):
            yield from (f"{flag}={name}={item}" for name, item in value.items())
        elif isinstance(value, Sequence) and not isinstance(value, (str, bytes)):
            yield from (f"{flag}={_text(item)}" for item in value)
        elif value is not None:
            yield f"{flag}={_text(value)}"


def _with_variables_in(path: str, flags: list[str]) -> list[str]:
    """Every user of the host can read a command line, and a variable may hold a secret."""
    entries = [os.fsencode(flag.partition("=")[2]) for flag in flags if flag.startswith("--env=")]
    if not entries:
        return flags
    if any(b"\0" in entry for entry in entries):
        raise SandboxError("a variable holds a NUL byte", "usage")
    as_path(b"\0".join([*entries, b""]), path)
    return [flag for flag in flags if not flag.startswith("--env=")] + [f"--env-from={path}"]


def _text(value: _Scalar | bytes) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, timedelta):
        return str(value.total_seconds())
    return str(value) if isinstance(value, (int, float)) else os.fsdecode(value)


def _names(result: Result, folder: str) -> Iterator[str]:
    for output in result.report["outputs"]:
        if "path_base64" in output:
            yield os.path.relpath(os.fsdecode(base64.b64decode(output["path_base64"])), folder)
        else:
            yield os.fsdecode(output["name"].encode())


def _read_outputs(result: Result, folder: str, max_output: int) -> None:
    size = sum(output["bytes"] for output in result.report["outputs"])
    if size > max_output:
        message = f"the outputs have {size} bytes, and at most {max_output} are read into memory"
        hint = "pass output_dir, or raise max_output"
        raise DocumentError(message, "output_too_large", hint, result)
    for name in _names(result, folder):
        with open(f"{folder}/{name}", "rb", buffering=0) as file:
            result.outputs[name] = file.read()

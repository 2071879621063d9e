"""A job of several commands."""

from __future__ import annotations

import contextlib
import dataclasses
import fnmatch
import itertools
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ._cancellation import Cancellation, awaitable
from ._errors import DocumentError, SandboxError
from ._result import Result
from ._run import MAX_OUTPUT, Input, PolicyValue, StrPath, as_path, listed, run
from ._scratch import scratch_folder


class Job:
    """Files that pass from one command to the next. Use it in a `with` block.

    The files are kept on the caller's side and copied into each step's sandbox, so a job works the
    same through a server. Keywords are policy keys for every step.
    """

    def __init__(self, inputs: Mapping[str, Input] | None = None, **policy: PolicyValue) -> None:
        self._policy = policy
        self._files: dict[str, Path] = {}
        self._numbers = itertools.count()
        with contextlib.ExitStack() as stack:
            self._folder: Path | None = Path(stack.enter_context(scratch_folder()))
            for name, source in (inputs or {}).items():
                self.add(name, source)
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Removes the job's files. Inputs that were given as paths are left alone."""
        self._folder = None
        self._files.clear()
        self._cleanup.close()

    def add(self, name: str, source: Input) -> None:
        """Adds or replaces a file, or adds all the files of a folder."""
        path = Path(as_path(source, str(self._unused_path()))).absolute()
        if not path.is_dir():
            if isinstance(source, (str, os.PathLike)) and self._folder in path.parents:
                # A second name for one of the job's files must outlive the first.
                path = Path(shutil.copyfile(path, self._unused_path()))
            self._files[os.path.normpath(name)] = path
            return
        for entry in path.iterdir():
            if entry.is_symlink():
                raise SandboxError(f"the input folder holds a link: {str(entry)!r}", "input")
            self.add(os.path.join(name, entry.name), entry)

    def names(self, pattern: str = "*") -> list[str]:
        """The job's files that match an `fnmatch` pattern, sorted."""
        return sorted(fnmatch.filter(self._files, pattern))

    def path(self, name: str) -> Path:
        """Where a file is, until the next step that uses it."""
        self._open_folder()
        if path := self._files.get(os.path.normpath(name)):
            return path
        raise DocumentError(f"the job has no file {name!r}", "output_missing")

    def read(self, name: str, max_output: int = MAX_OUTPUT) -> bytes:
        """The contents of a file of at most `max_output` bytes."""
        path = self.path(name)
        if (size := path.stat().st_size) > max_output:
            message = f"{name!r} has {size} bytes, and at most {max_output} are read into memory"
            raise DocumentError(message, "output_too_large", "use path(), or raise max_output")
        return path.read_bytes()

    def run(
        self,
        command: Sequence[StrPath],
        *,
        uses: Iterable[str] | None = None,
        makes: Iterable[str] = (),
        stdin: Input | None = None,
        cancel: Cancellation | None = None,
        **policy: PolicyValue,
    ) -> Result:
        """Runs a step on the files that `uses` names, or on all, and keeps what it leaves.

        `makes` are names or patterns that the step must produce. A step that a limit, a signal or
        an error ends changes nothing.
        """
        used = list(self._files) if uses is None else map(os.path.normpath, listed(uses))
        inputs = {name: self.path(name) for name in used}
        options: dict[str, Any] = self._policy | policy
        result = run(
            command,
            inputs=inputs,
            outputs=makes,
            # A pattern skips unchanged inputs. Naming them shows which ones the step removed.
            optional_outputs=["**", "**/.*", "**/.*/**", *inputs],
            output_dir=self._unused_path(),
            stdin=stdin,
            cancel=cancel,
            **options,
        )
        if result.report["status"] == "exited" and not result.report["error"]:
            for name in [*inputs, *result.paths]:
                old = self._files.pop(name, None)
                if old and self._folder in old.parents:
                    old.unlink()
            self._files.update(result.paths)
        return dataclasses.replace(result, paths={})

    run_async = awaitable(run)

    def _open_folder(self) -> Path:
        if self._folder is None:
            raise SandboxError("the job is closed", "usage")
        return self._folder

    def _unused_path(self) -> Path:
        return self._open_folder() / str(next(self._numbers))

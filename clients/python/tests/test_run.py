"""Jobs of one command."""

import contextlib
import io
import os
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from typing import Any

import pytest

from pdfx_sandbox import (
    Cancellation,
    DocumentError,
    Input,
    LimitExceeded,
    RetryableError,
    SandboxError,
    run,
)
from support import FIXTURES, Nap, eventually, sh

PDF = FIXTURES / "cjk.pdf"
TO_TEXT = ["pdftotext", "in.pdf", "out.txt"]


def test_every_kind_of_input_gives_the_unsandboxed_text() -> None:
    expected = subprocess.check_output(["pdftotext", PDF, "-"])
    data = PDF.read_bytes()
    Path("-odd name").write_bytes(data)
    sources: list[Input] = [data, memoryview(data), io.BytesIO(data), PDF, "-odd name"]
    for source in sources:
        result = run(TO_TEXT, inputs={"in.pdf": source}, outputs=["out.txt"]).check()
        assert result.outputs == {"out.txt": expected}
    assert run(["pdftotext", "-", "-"], stdin=data).check().stdout == expected


def test_large_streams_pass_whole() -> None:
    data = os.urandom(5 << 20)
    result = run(sh("cat; echo said >&2"), stdin=data)
    assert (result.stdout, result.stderr) == (data, b"said\n")


def test_outputs_go_to_a_folder() -> None:
    result = run(sh("echo > a"), outputs="a", optional_outputs=["*.png"], output_dir="out")
    assert result.check().paths == {"a": Path("out/a")}
    assert Path("out/a").read_text() == "\n"


def test_odd_names_stay_names() -> None:
    names = ["--", "-v", "a b\n", "[x]*", "請求", os.fsdecode(b"\xe9"), os.fsdecode(b"d/\xe8")]
    inputs = {name: os.fsencode(name) for name in names}
    assert run(["true"], inputs=inputs, outputs=names).check().outputs == inputs


def test_keywords_are_policy_keys() -> None:
    policy: dict[str, Any] = {"memory": 64 << 20, "cpu_time": "5s", "network": False, "files": None}
    result = run(sh("echo $A"), env={"A": "b=c d"}, timeout=timedelta(minutes=1), **policy)
    assert result.check().stdout == b"b=c d\n"
    assert run(sh("ls /usr/share/doc"), hide=[Path("/usr/share/doc")]).check().stdout == b""


def test_bad_document_is_told_from_other_failures() -> None:
    result = run(TO_TEXT, inputs={"in.pdf": b"not a PDF"}, outputs=["out.txt"])
    assert (result.ok, result.exit_code) == (False, 1)
    with pytest.raises(DocumentError, match=r"status 1: .Syntax") as caught:
        result.check()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.code, copy.retryable, str(copy)) == ("tool_failed", False, str(caught.value))


@pytest.mark.parametrize(
    ("command", "options", "kind", "code"),
    [
        (["sleep", "9"], {"timeout": 0.1}, LimitExceeded, "timeout"),
        (sh("exit 124"), {}, DocumentError, "tool_failed"),
        (sh("exit 125"), {}, DocumentError, "tool_failed"),
        (sh("kill -SEGV $$"), {}, DocumentError, "tool_failed"),
        (["true"], {"outputs": ["a"]}, DocumentError, "output_missing"),
        (sh("ln -s /etc/passwd a"), {"outputs": ["a"]}, DocumentError, "output_unsafe"),
        (sh("seq 9 > a"), {"outputs": ["a"], "max_output": 5}, DocumentError, "output_too_large"),
        (["no-such-tool"], {}, SandboxError, "program_not_found"),
        (["true"], {"timout": 1}, SandboxError, "usage"),
        (["true"], {"memory": "lots"}, SandboxError, "usage"),
        (["true"], {"inputs": {"a": "absent"}}, SandboxError, "input"),
        (["true"], {"inputs": {"a": ""}}, SandboxError, "input"),
        (["true"], {"inputs": {"../a": b""}}, SandboxError, "input"),
        (["true"], {"inputs": ["a"]}, SandboxError, "usage"),
        (["echo", "\0"], {}, SandboxError, "setup"),
        ("echo hello", {}, SandboxError, "usage"),
    ],
)
def test_failure_has_its_kind(
    command: list[str], options: dict[str, Any], kind: type[DocumentError], code: str
) -> None:
    with pytest.raises(kind) as caught:
        run(command, **options).check()
    assert (type(caught.value), caught.value.code) == (kind, code)


def test_absent_server_is_retryable(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PDFX_SOCKET", "absent")
    with pytest.raises(RetryableError):
        run(["true"])


def test_variables_are_on_no_command_line() -> None:
    nap, secret = Nap(), os.urandom(8).hex()
    with ThreadPoolExecutor() as pool:
        cancel = Cancellation()
        pool.submit(run, nap.command, env={"A": secret}, hide=[f"/{secret}-seen"], cancel=cancel)
        eventually(nap.is_running)
        lines = b""
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                lines += path.read_bytes()
        cancel.cancel()
    assert f"{secret}-seen".encode() in lines and f"A={secret}".encode() not in lines

"""Every test runs alone and through a server, and must leave no file behind."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

import pdfx_sandbox
from support import eventually


@pytest.fixture(scope="session")
def server() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        socket = f"{folder}/socket"
        with subprocess.Popen([pdfx_sandbox.program(), "serve", "--socket", socket, "-j4"]) as one:
            try:
                status = [pdfx_sandbox.program(), "status", "--connect", socket]
                eventually(lambda: subprocess.run(status, capture_output=True).returncode == 0)
                yield socket
            finally:
                one.terminate()


@pytest.fixture(autouse=True, params=["alone", "served"])
def temp(
    request: pytest.FixtureRequest, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Path]:
    monkeypatch.delenv("PDFX_SOCKET", raising=False)
    if request.param == "served":
        monkeypatch.setenv("PDFX_SOCKET", request.getfixturevalue("server"))
    folder = tmp_path / "tmp"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.chdir(tmp_path)
    yield folder
    assert [name for name in os.listdir(folder) if name.startswith("pdfx-client")] == []

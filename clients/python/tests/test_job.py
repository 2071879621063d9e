"""Jobs of several steps."""

import asyncio
from pathlib import Path

import pytest

from pdfx_sandbox import DocumentError, Job, SandboxError
from support import FIXTURES, sh


def test_steps_pass_their_files_on() -> None:
    with Job({"scan.pdf": FIXTURES / "scan.pdf"}, timeout=60) as job:
        job.run(["pdfseparate", "scan.pdf", "page-%d.pdf"], makes=["page-*.pdf"]).check()
        assert job.names("page-*") == ["page-1.pdf", "page-2.pdf"]
        assert job.run(["ls"], uses=["page-2.pdf"]).stdout == b"page-2.pdf\n"
        asyncio.run(job.run_async(["pdftoppm", "-r", "9", "-png", "page-1.pdf", "small"])).check()
        assert job.read("small-1.png").startswith(b"\x89PNG")
    with pytest.raises(SandboxError, match="closed"):
        job.run(["true"])


def test_step_sees_what_the_last_one_changed_and_removed() -> None:
    Path("folder/sub").mkdir(parents=True)
    Path("folder/sub/.c").write_text("c")
    with Job({"a": b"a", "b": b"b", "d": "folder"}) as job:
        job.run(sh("mv a ./-[moved]; echo 2 | tee -a b d/sub/.c > .new"), makes=".new").check()
        job.add("copy", job.path("b"))
        job.run(["true"], uses="b").check()
        assert job.names() == ["-[moved]", ".new", "b", "copy", "d/sub/.c"]
        assert job.run(sh("cat ./-* copy d/sub/.c")).stdout == b"ab2\nc2\n"
    assert Path("folder/sub/.c").read_text() == "c"


def test_step_that_is_stopped_or_leaves_a_link_changes_nothing() -> None:
    with Job({"a": b"a"}) as job:
        assert not job.run(sh("echo > a; sleep 9"), timeout=0.2).ok
        with pytest.raises(DocumentError, match="symlink"):
            job.run(sh("ln -sf /etc/passwd a")).check()
        assert job.read("a") == b"a"
        with pytest.raises(DocumentError, match="no file"):
            job.read("../../../etc/passwd")


def test_job_holds_thousands_of_files() -> None:
    with Job() as job:
        job.run(sh("seq 2000 | xargs touch")).check()
        assert job.run(sh("ls | wc -l")).check().stdout == b"2000\n"


def test_step_keeps_its_dot_files() -> None:
    with Job() as job:
        job.run(sh("mkdir -p .a/b/.c; touch .d .a/e .a/b/.c/.f")).check()
        assert job.names() == [".a/b/.c/.f", ".a/e", ".d"]

"""The worker, three times over, on a Redis server of the test's own."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from celery import Celery

HERE = Path(__file__).parent
INVOICE = HERE / "../../tests/fixtures/invoice.pdf"
JOB_SECONDS = 4
# It stands in for pdftotext. A document that ends in `%nap SECONDS` takes that long.
SLOW_TOOL = """#!/bin/sh
sleep "$(sed -n 's/^%nap //p' "$1" | grep . || echo 0)"
exec /usr/bin/pdftotext "$@"
"""


def eventually(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextlib.contextmanager
def started(command: list[str], log: Path, env: dict[str, str]) -> Iterator[int]:
    with log.open("w") as file:
        process = subprocess.Popen(
            command, cwd=HERE, env=env, stdout=file, stderr=file, start_new_session=True
        )
    try:
        yield process.pid
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def below(pid: int) -> Iterator[tuple[int, bytes]]:
    """Each descendant, with its command line."""
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            for child in map(int, (thread / "children").read_text().split()):
                yield child, Path(f"/proc/{child}/cmdline").read_bytes()
                yield from below(child)


def test_every_text_arrives_once_and_whole(tmp_path: Path) -> None:
    documents, texts, socket = tmp_path / "documents", tmp_path / "texts", tmp_path / "redis"
    (documents / "sub").mkdir(parents=True)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/pdftotext").write_text(SLOW_TOOL)
    (tmp_path / "bin/pdftotext").chmod(0o755)
    naps = {"orphan.pdf": "1.51", "retried.pdf": "1.52", "endless.pdf": "60"}
    for name, seconds in naps.items():
        (documents / name).write_bytes(INVOICE.read_bytes() + f"\n%nap {seconds}\n".encode())
    plain = [f"sub/{number}.pdf" for number in range(20)]
    for name in plain:
        shutil.copy(INVOICE, documents / name)
    (documents / "broken.pdf").write_text("not a PDF")

    url = f"redis+socket://{socket}"
    env = os.environ | {
        "CELERY_BROKER_URL": url,
        "CELERY_RESULT_BACKEND": url,
        "DOCUMENTS": str(documents),
        "TEXTS": str(texts),
        "JOB_SECONDS": str(JOB_SECONDS),
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
        "TMPDIR": str(tmp_path / "tmp"),
    }
    (tmp_path / "tmp").mkdir()
    logs = [tmp_path / f"worker-{number}.log" for number in range(3)]
    with contextlib.ExitStack() as stack:
        redis = ["redis-server", "--port", "0", "--unixsocket", str(socket), "--save", ""]
        stack.enter_context(started(redis, tmp_path / "redis.log", env))
        eventually(socket.exists)
        worker = [sys.executable, "-m", "celery", "--app", "worker", "worker", "--concurrency=1"]
        worker += ["--loglevel=info", "--without-mingle", "--without-gossip"]
        workers = [
            stack.enter_context(started([*worker, f"--hostname={log.stem}"], log, env))
            for log in logs
        ]
        eventually(lambda: all(" ready." in log.read_text() for log in logs))
        app = stack.enter_context(Celery(broker=url, backend=url))

        def worker_on(name: str) -> int:
            nap = f"sleep\0{naps[name]}\0".encode()
            found: list[int] = []

            def is_running() -> bool:
                found.extend(one for one in workers if nap in dict(below(one)).values())
                return bool(found)

            eventually(is_running)
            return found[0]

        tasks = {"orphan.pdf": app.send_task("convert", ["orphan.pdf"])}
        os.killpg(worker_on("orphan.pdf"), signal.SIGKILL)
        assert not (texts / "orphan.pdf.txt").exists()

        tasks["retried.pdf"] = app.send_task("convert", ["retried.pdf"])
        processes = below(worker_on("retried.pdf"))
        os.kill(next(pid for pid, line in processes if b"\0run\0" in line), signal.SIGKILL)

        for name in ["endless.pdf", "broken.pdf", *plain]:
            tasks[name] = app.send_task("convert", [name])
        results = {name: task.get(timeout=90) for name, task in tasks.items()}
        assert app.send_task("convert", [plain[0]]).get(timeout=60) == {"status": "unchanged"}
        log = "".join(log.read_text() for log in logs)
        ids = {name: task.id for name, task in tasks.items()}
        # Results unsubscribe as they are dropped, which needs the server.
        tasks.clear()

    assert results.pop("endless.pdf")["code"] == "timeout"
    assert results.pop("broken.pdf")["code"] == "tool_failed"
    assert log.count("'status': 'converted'") == len(results)
    assert log.count(f"{ids['orphan.pdf']}] received") >= 2
    assert f"{ids['retried.pdf']}] retry" in log
    assert f"{ids['endless.pdf']}] retry" not in log
    expected = subprocess.check_output(["pdftotext", INVOICE, "-"])
    arrived = {str(f.relative_to(texts)): f.read_bytes() for f in texts.rglob("*") if f.is_file()}
    assert arrived == {f"{name}.txt": expected for name in results}

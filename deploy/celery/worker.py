"""A Celery worker that turns PDFs on shared storage into text.

    celery --app worker worker
    celery --app worker call convert --args '["2024/invoice.pdf"]'

CELERY_BROKER_URL   the broker
DOCUMENTS, TEXTS    the shared folders to read from and to write to
JOB_SECONDS         the time limit of one document, 120 by default
"""

import os
import secrets
from pathlib import Path
from typing import Any

from celery import Celery

import pdfx_sandbox

DOCUMENTS = Path(os.environ["DOCUMENTS"])
TEXTS = Path(os.environ["TEXTS"])
JOB_SECONDS = float(os.environ.get("JOB_SECONDS", 120))

app = Celery("documents")
app.conf.update(
    # A document stays in the broker until it is done, so that it outlives its worker.
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    worker_prefetch_multiplier=1,
    # Redis hands a dead worker's documents to another after this long.
    broker_transport_options={
        "visibility_timeout": 2 * JOB_SECONDS,
        "unacked_restore_interval": min(10, JOB_SECONDS),
        "unacked_restore_throttle": 1,
    },
)


@app.task(
    name="convert",
    autoretry_for=(pdfx_sandbox.RetryableError, pdfx_sandbox.Cancelled),
    retry_backoff=True,
    retry_backoff_max=int(JOB_SECONDS),
    max_retries=20,
)
def convert(name: str) -> dict[str, Any]:
    """Writes the text of DOCUMENTS/name to TEXTS/name.txt. It is safe to run twice."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError(f"{name!r} is not a path inside the documents' folder")
    document, target = DOCUMENTS / name, TEXTS / f"{name}.txt"
    version = document.stat().st_mtime_ns
    if is_current(target, version):
        return {"status": "unchanged"}
    try:
        result = pdfx_sandbox.run(
            ["pdftotext", "in.pdf", "out.txt"],
            inputs={"in.pdf": document},
            outputs=["out.txt"],
            timeout=JOB_SECONDS,
        ).check()
    except pdfx_sandbox.DocumentError as error:
        # A limit or a broken file would stop every other attempt too.
        return {"status": "refused", "code": error.code, "message": str(error)}
    publish(result.outputs["out.txt"], target, version)
    return {"status": "converted"}


def is_current(target: Path, version: int) -> bool:
    """A text carries its document's time, which shows whether the document has changed since."""
    return target.exists() and target.stat().st_mtime_ns == version


def publish(text: bytes, target: Path, version: int) -> None:
    """The text is on disk before it has its name, and before the broker forgets the document."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".draft-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            file.write(text)
            file.flush()
            os.utime(file.fileno(), ns=(version, version))
            os.fsync(file.fileno())
        # Another worker may have been given the same document, and have been faster.
        if not is_current(target, version):
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(target.parent, os.O_DIRECTORY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)

"""Prints what each package adds to the pdfx-exec that it starts, alone and through a server.

    python benchmark.py [ROUNDS]

It needs the Python package installed, and php and pdftotext on PATH. Each round runs the job once
through the package and once with the language's own way to start a program.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

import pdfx_sandbox

HERE = Path(__file__).parent
PDF = HERE / "../tests/fixtures/invoice.pdf"
# The milliseconds of each round, for the bare program and for the package.
Times = list[list[float]]


async def timed(rounds: int, *calls: Callable[[], object]) -> Times:
    times: Times = [[] for _ in calls]
    for _ in range(rounds):
        for samples, call in zip(times, calls, strict=True):
            started = time.perf_counter()
            if isinstance(value := call(), Awaitable):
                await value
            samples.append((time.perf_counter() - started) * 1000)
    return times


def measure(job: dict[str, Any], rounds: int) -> Iterator[tuple[str, Times]]:
    command, bare = job["command"], job["bare"]
    files: dict[str, Any] = {
        "inputs": {name: Path(path).read_bytes() for name, path in job["inputs"].items()},
        "outputs": job["outputs"],
    }

    def program() -> None:
        subprocess.run(bare, stdin=subprocess.DEVNULL, capture_output=True, check=True)

    async def program_async() -> None:
        process = await asyncio.create_subprocess_exec(
            *bare, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        await process.communicate()
        assert process.returncode == 0

    async def package_async() -> None:
        (await pdfx_sandbox.run_async(command, **files)).check()

    def package() -> None:
        pdfx_sandbox.run(command, **files).check()

    yield "Python", asyncio.run(timed(rounds, program, package))
    yield "Python, asyncio", asyncio.run(timed(rounds, program_async, package_async))
    php = ["php", str(HERE / "benchmark.php"), json.dumps(job), str(rounds)]
    yield "PHP", json.loads(subprocess.check_output(php))


def print_rows(where: str, folder: str, rounds: int) -> None:
    run = [pdfx_sandbox.program(), "run"]
    files = ["--input-as", str(PDF), "in.pdf", "-o", "out.txt", "--output-dir", folder]
    convert = ["pdftotext", "in.pdf", "out.txt"]
    jobs: list[dict[str, Any]] = [
        {"command": ["true"], "bare": [*run, "--", "true"], "inputs": {}, "outputs": []},
        {
            "command": convert,
            "bare": [*run, *files, "--", *convert],
            "inputs": {"in.pdf": str(PDF)},
            "outputs": ["out.txt"],
        },
    ]
    for job in jobs:
        for package, times in measure(job, rounds):
            bare, packaged = map(statistics.median, times)
            figures = f"{bare:.2f} | {packaged:.2f} | {packaged - bare:.2f}"
            print(f"| {package} | {where} | `{job['command'][0]}` | {figures} |", flush=True)


def main() -> None:
    rounds = int(sys.argv[1]) if sys.argv[1:] else 300
    program = os.environ["PDFX_EXEC"] = pdfx_sandbox.program()
    os.environ.pop("PDFX_SOCKET", None)
    print("| Package | Runs | Job | Program, ms | With the package, ms | Added, ms |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        print_rows("alone", folder, rounds)
        socket = f"{folder}/socket"
        serve = [program, "serve", "--socket", socket]
        with subprocess.Popen(serve, stderr=subprocess.DEVNULL) as server:
            try:
                while not os.path.exists(socket) and server.poll() is None:
                    time.sleep(0.01)
                os.environ["PDFX_SOCKET"] = socket
                print_rows("through the server", folder, rounds)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()

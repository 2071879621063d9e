"""Puts the static pdfx-exec into the wheel, and its sources into the source archive.

PDFX_BUILT_PROGRAM names a program to take in place of building one.
PDFX_CARGO_PROFILE chooses another profile than `release`, such as `dev`.
"""

import json
import os
import platform
import shutil
import struct
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LICENCES = ["LICENSE-APACHE", "LICENSE-MIT"]
CRATE = ["Cargo.toml", "Cargo.lock", "src", "benches", "examples", *LICENCES]
ELF_MACHINES = {62: "x86_64", 183: "aarch64"}
PT_INTERP = 3


class Hook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        crate = root / "crate" if (root / "crate").is_dir() else root.parent.parent
        if self.target_name == "sdist":
            build_data["force_include"] |= {str(crate / name): f"crate/{name}" for name in CRATE}
            return
        program = os.path.abspath(os.environ.get("PDFX_BUILT_PROGRAM") or build(crate))
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag(program)}"
        # The package runs the copy beside it, wherever it is installed. The other is for the shell.
        build_data["force_include"][program] = "pdfx_sandbox/pdfx-exec"
        build_data["shared_scripts"][program] = "pdfx-exec"
        build_data["extra_metadata"] |= {str(crate / name): name for name in LICENCES}


def build(crate: Path) -> str:
    if platform.system() != "Linux":
        raise RuntimeError("pdfx-sandbox runs only on Linux")
    if not shutil.which("cargo"):
        raise RuntimeError("building pdfx-sandbox needs Rust's cargo: install it, or use a wheel")
    # Naming the target keeps the flag away from procedural macros, which cannot be static.
    options = ["--locked", "--bin=pdfx-exec", "--target=host-tuple"]
    options += [f"--profile={os.environ.get('PDFX_CARGO_PROFILE', 'release')}"]
    messages = subprocess.check_output(
        ["cargo", "build", "--message-format=json-render-diagnostics", *options],
        cwd=crate,
        env=os.environ | {"RUSTFLAGS": "-C target-feature=+crt-static"},
    )
    programs = (json.loads(line).get("executable") for line in messages.splitlines())
    return str(next(filter(None, programs)))


def platform_tag(program: str) -> str:
    """Only a static program may claim to run on every Linux."""
    elf = Path(program).read_bytes()
    machine = ELF_MACHINES.get(int.from_bytes(elf[18:20], "little"))
    if not elf.startswith(b"\x7fELF") or not machine:
        raise RuntimeError(f"{program} is not a program for x86_64 or aarch64 Linux")
    start, size, count = struct.unpack_from("<Q14xHH", elf, 32)
    segments = [struct.unpack_from("<I", elf, start + size * index)[0] for index in range(count)]
    if PT_INTERP in segments:
        return f"linux_{machine}"
    return f"manylinux_2_17_{machine}.musllinux_1_1_{machine}"

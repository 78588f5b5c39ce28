"""Builds our programs for Linux on either processor, against a glibc that is older than this machine's."""

import os
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("LAKESWEEP_CACHE") or Path.home() / ".cache/lakesweep")
FUNCTIONS = sorted(path.stem for path in (REPOSITORY / "functions/src/bin").glob("*.rs"))
# Rust's name for each architecture, and its number in an ELF header.
ARCHITECTURES = {"x86_64": ("x86_64", 62), "arm64": ("aarch64", 183)}
# That of RHEL 8. Lambda's provided.al2023 has 2.34.
GLIBC = (2, 28)
LINKER = ("cargo-zigbuild==0.24.1", "ziglang==0.15.2")
# zig cannot compile libdeflate's AVX-512 checksums, and Avro uses none of its checksums.
CFLAGS = ("-DLIBDEFLATE_ASSEMBLER_DOES_NOT_SUPPORT_AVX512VNNI", "-DLIBDEFLATE_ASSEMBLER_DOES_NOT_SUPPORT_VPCLMULQDQ")


def run(*command: str | Path) -> str:
    return subprocess.run(command, cwd=REPOSITORY, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def build(architecture: str, programs: Iterable[str]) -> Path:
    """Links with zig, and answers with the folder of the programs."""
    tools, target_dir = CACHE / "zig", CACHE / "target"
    target = f"{ARCHITECTURES[architecture][0]}-unknown-linux-gnu"
    run(sys.executable, "-m", "venv", tools)
    run(tools / "bin/pip", "install", "--quiet", "--disable-pip-version-check", *LINKER)
    os.environ["PATH"] = f"{tools / 'bin'}{os.pathsep}{os.environ['PATH']}"
    os.environ[f"CFLAGS_{target.replace('-', '_')}"] = " ".join(CFLAGS)
    if not Path(run("rustc", "--print", "target-libdir", "--target", target)).exists():
        run("rustup", "target", "add", target)
    options = ["--profile=lambda", "--locked", f"--target={target}.{GLIBC[0]}.{GLIBC[1]}", f"--target-dir={target_dir}"]
    run("cargo", "zigbuild", *options, *(f"--bin={name}" for name in programs))
    return target_dir / target / "lambda"


def glibc_needed(program: Path, architecture: str) -> tuple[int, int]:
    """Exits if it is no Linux program for that processor."""
    binary = program.read_bytes()
    if binary[:4] != b"\x7fELF" or int.from_bytes(binary[18:20], "little") != ARCHITECTURES[architecture][1]:
        sys.exit(f"{program.name} is not a Linux program for {architecture}")
    versions = [(int(major), int(minor)) for major, minor in re.findall(rb"\0GLIBC_(\d+)\.(\d+)", binary)]
    return max([GLIBC, *versions])

"""Runs the `lakesweep` binary as a user would."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .paths import BINARIES
from .wire import Json


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    def __repr__(self) -> str:
        return f"exit code {self.code}: {' '.join(self.stdout.split())} {self.stderr}"

    @property
    def json(self) -> Json:
        document: Json = json.loads(self.stdout)
        return document

    @property
    def tables(self) -> dict[str, Json]:
        """The tables of a `--json` report, by name."""
        return {table["name"]: table for table in self.json["tables"]}


class Lakesweep:
    """The binary sees only PATH, a HOME in `folder`, and `environment`."""

    def __init__(self, environment: dict[str, str], folder: Path) -> None:
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **environment}
        self.folder = folder
        self._processes: list[subprocess.Popen[str]] = []

    def __call__(self, *args: object, input: str = "", env: dict[str, str] | None = None) -> Outcome:
        process = self.spawn(*args, env=env)
        stdout, stderr = process.communicate(input)
        return Outcome(process.returncode, stdout, stderr)

    def spawn(self, *args: object, env: dict[str, str] | None = None) -> subprocess.Popen[str]:
        """Starts a command without waiting for it, for tests that kill it or act while it runs."""
        process = subprocess.Popen(
            [BINARIES / "lakesweep", *map(str, args)],
            cwd=self.folder,
            env=self.environment | (env or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._processes.append(process)
        return process

    def stop(self) -> None:
        for process in self._processes:
            process.kill()
            process.wait()

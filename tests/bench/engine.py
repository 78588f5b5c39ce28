"""What the benchmark asks of a cleaner, and how it measures one."""

import re
import shutil
import statistics
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

from testbed.athena_engine import QueryFailure
from testbed.wire import Json

from .stores import Store, WrongResult
from .workloads import Workload

_TABLES_AT_ONCE = 4
Job = TypeVar("Job")


@dataclass
class Usage:
    seconds: float
    peak_mb: float | None = None
    cpu_seconds: float | None = None


class Engine(ABC):
    name: str
    is_jvm = False
    commits = True

    def handles(self, workload: Workload, store: Store) -> bool:
        return True

    @abstractmethod
    def sweep(self, workload: Workload, store: Store) -> Usage: ...

    def close(self) -> None:  # noqa: B027
        """Ends any process that outlives a sweep."""


def run_process(
    command: Sequence[object], folder: Path, environment: dict[str, str] | None = None
) -> tuple[Usage, str]:
    """Goes through GNU time, because a child of this process would inherit its peak memory."""
    record = folder / "usage.txt"
    timed = ["/usr/bin/time", "--format=%M %U %S", f"--output={record}", *map(str, command)]
    start = time.perf_counter()
    done = subprocess.run(timed, cwd=folder, env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise WrongResult(f"exit code {done.returncode}: {done.stderr[-1000:]} {done.stdout[-1000:]}")
    kilobytes, user, system = map(float, record.read_text().split())
    return Usage(seconds, kilobytes / 1024, user + system), done.stdout


def peak_mb(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def run_in_server(pid: int, do: Callable[[Job], object], jobs: list[Job]) -> Usage:
    """Does several jobs at a time, and takes the peak memory of the running process `pid` meanwhile."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    start = time.perf_counter()
    with ThreadPoolExecutor(_TABLES_AT_ONCE) as threads:
        list(threads.map(do, jobs))
    return Usage(time.perf_counter() - start, peak_mb(pid))


def measure(engine: Engine, workload: Workload, store: Store, repeats: int) -> Json:
    row = {"workload": workload.recipe.name, "files": workload.recipe.files, "store": store.name, "engine": engine.name}

    def once() -> Json:
        store.restore(workload)
        run = asdict(engine.sweep(workload, store)) | store.counts()
        store.check(workload, engine.commits)
        return run

    return row | median_run(once, repeats)


def median_run(once: Callable[[], Json], repeats: int) -> Json:
    """The run with the median time. If any run has a wrong result, there is no time but an `error`."""
    try:
        runs = [once() for _ in range(repeats)]
    except (WrongResult, QueryFailure) as error:
        return {"error": str(error)}
    times = [run["seconds"] for run in runs]
    return runs[times.index(statistics.median_high(times))] | {"all_seconds": times}


def fresh(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder

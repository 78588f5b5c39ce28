"""The parts of the benchmark that compact, Z-order and erase on Delta: beside delta-rs, and for a million people."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import deltalake
import pyarrow as pa

from testbed.aging import NO_HISTORY, NO_LIMIT
from testbed.paths import BINARIES
from testbed.wire import Json

from .engine import Usage, fresh, median_run, run_process
from .stores import WrongResult
from .visits import Visits

_TARGET_BYTES = 128 << 20
_CURVE = ["user", "amount"]
_DELTA_RS = f"""
import sys, time
from deltalake import DeltaTable, WriterProperties

path, job, *people = sys.argv[1:]
style = WriterProperties(compression="ZSTD", compression_level=3)
start = time.perf_counter()
table = DeltaTable(path)
if job == "compact":
    table.optimize.compact(target_size={_TARGET_BYTES}, writer_properties=style)
elif job == "zorder":
    table.optimize.z_order({_CURVE}, target_size={_TARGET_BYTES}, writer_properties=style)
else:
    table.delete(f'"user" IN {{tuple(people)}}', writer_properties=style)
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)
print(time.perf_counter() - start)
"""


def _command(table: Path, sections: Json, *arguments: str) -> Usage:
    rule = {"paths": [str(table)], **sections}
    policy = {"version": 1, "state": "state", "limits": NO_LIMIT, "rules": [rule]}
    (table.parent / "lakesweep.yaml").write_text(json.dumps(policy))
    shutil.rmtree(table.parent / "state", ignore_errors=True)
    return run_process([BINARIES / "lakesweep", *arguments, "--yes", "--json"], table.parent)[0]


def _erase(table: Path, people: Sequence[str]) -> Usage:
    """Exits with 0 only when it has written the certificate."""
    (table.parent / "people.txt").write_text("\n".join(people))
    return _command(table, NO_HISTORY, "erase", "--tables", "*", "--column", "user", "--values", "people.txt")


def _lakesweep(visits: Visits, job: str) -> Usage:
    if job == "erase":
        return _erase(visits.path, visits.people)
    return _command(visits.path, {"compact": {"zorder_by": _CURVE} if job == "zorder" else {}}, "apply")


def _delta_rs(visits: Visits, job: str) -> Usage:
    """Python's start and the imports are not timed."""
    usage, output = run_process([sys.executable, "-c", _DELTA_RS, visits.path, job, *visits.people], visits.path.parent)
    return Usage(float(output), usage.peak_mb)


def rewrite(data: Path, engines: list[str], shrink: int, repeats: int) -> Iterator[Json]:
    visits = Visits(fresh(data / "rewrite-delta"), shrink)

    def once(engine: Callable[[Visits, str], Usage], job: str) -> Json:
        visits.restore()
        usage = engine(visits, job)
        visits.check(visits.people if job == "erase" else ())
        sizes = [file.stat().st_size for file in visits.files()]
        return asdict(usage) | {"files": len(sizes), "mb": sum(sizes) / 2**20}

    for job in ("compact", "zorder", "erase"):
        for name, engine in (("lakesweep", _lakesweep), ("delta-rs", _delta_rs)):
            if name in engines:
                yield {"job": job, "engine": name} | median_run(partial(once, engine, job), repeats)
    shutil.rmtree(visits.path.parent)


def identifiers(data: Path, shrink: int, repeats: int) -> Iterator[Json]:
    """A table of a thousand rows, of which the request names every other one."""
    people = [f"Person.{number}@example.com" for number in range(1_000_000 // shrink)]
    others = [f"other.{number}@example.com" for number in range(500)]

    def once() -> Json:
        table = fresh(data / "identifiers") / "t"
        deltalake.write_deltalake(table, pa.table({"user": [*people[:: len(people) // 500], *others]}))
        usage = _erase(table, people)
        if deltalake.DeltaTable(table).to_pyarrow_table()["user"].to_pylist() != others:
            raise WrongResult("the wrong rows are left")
        return asdict(usage)

    yield {"identifiers": len(people), "engine": "lakesweep"} | median_run(once, repeats)

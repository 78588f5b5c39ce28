"""The part of the benchmark that gives awkward tables a memory limit, each at one size and at ten times that."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog

from testbed.aging import NO_LIMIT
from testbed.iceberg_deletes import delete_equal
from testbed.paths import BINARIES
from testbed.wire import Json

from .engine import fresh, run_process
from .numbers import noise
from .stores import WrongResult

MEMORY_MB = 512
_RETENTION = {"column": "day", "format": "epoch_days", "delete_after": "90d"}
_FAR_DAY = 40_000
_FILES_A_COMMIT = 2000

# Makes a table of some size in a folder. It answers with the rule's keys, and a check of what the run has left.
Case = Callable[[Path, int], tuple[Json, Callable[[], bool]]]


def _delta(folder: Path, rows: pa.Table, copies: int, sections: Json, left: int) -> tuple[Json, Callable[[], bool]]:
    """Each file is one row group."""
    table = fresh(folder / "t")
    for copy in range(copies):
        pq.write_table(
            rows, table / f"{copy}.parquet", len(rows), store_schema=False, dictionary_pagesize_limit=8 << 20
        )
    deltalake.convert_to_deltalake(table)

    def check() -> bool:
        files = deltalake.DeltaTable(table).file_uris()
        return all("lakesweep-" in file for file in files) and sum(pq.read_metadata(f).num_rows for f in files) == left

    return {"paths": [str(table)], **sections}, check


def _row_group_mb(folder: Path, megabytes: int) -> tuple[Json, Callable[[], bool]]:
    count = megabytes * 1000
    bodies = pa.array(os.urandom(1000) for _ in range(count))
    rows = pa.table({"day": [0] + [_FAR_DAY] * (count - 1), "body": bodies})
    return _delta(folder, rows, 1, {"retention": _RETENTION | {"rows": True}}, count - 1)


def _columns(folder: Path, count: int) -> tuple[Json, Callable[[], bool]]:
    rows = pa.table({f"c{column}": noise(pa.arange(0, 5000), column) for column in range(count)})
    return _delta(folder, rows, 4, {"compact": {}}, 20_000)


def _repeated_text_kb(folder: Path, kilobytes: int) -> tuple[Json, Callable[[], bool]]:
    texts = [os.urandom(kilobytes * 512).hex() for _ in range(2)]
    rows = pa.table({"text": pa.DictionaryArray.from_arrays(pa.array([0, 1] * 4000, pa.int32()), texts)})
    return _delta(folder, rows, 2, {"compact": {}}, 16_000)


def _deleted_keys(folder: Path, count: int) -> tuple[Json, Callable[[], bool]]:
    catalog = SqlCatalog("bench", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}/lake")
    catalog.create_namespace("db")
    rows = pa.table({"id": pa.arange(0, 100_000)})
    table = catalog.create_table("db.t", rows.schema)
    table.append(rows)
    (task,) = table.scan().plan_files()
    delete_equal(table, task.file, id=pa.arange(50_000, 50_000 + count))
    return {"tables": ["db.t"], "compact": {}}, lambda: table.refresh().scan().to_arrow().equals(rows[:50_000])


def _delta_files(folder: Path, count: int) -> tuple[Json, Callable[[], bool]]:
    """Every other file is aged. They have statistics on 20 columns, and exist only in the log."""
    table, columns = folder / "t", [f"c{number}" for number in range(20)]
    deltalake.DeltaTable.create(table, pa.schema((name, pa.int64()) for name in ["day", *columns]), partition_by="day")
    for version, first in enumerate(range(0, count, _FILES_A_COMMIT), 1):
        bounds, nulls = dict.fromkeys(columns, first), dict.fromkeys(columns, 0)
        stats = json.dumps({"numRecords": 1, "minValues": bounds, "maxValues": bounds, "nullCount": nulls})
        with (table / f"_delta_log/{version:020}.json").open("w") as log:
            for file in range(first, first + _FILES_A_COMMIT):
                add = {"path": f"{file}.parquet", "partitionValues": {"day": str(file % 2 * _FAR_DAY)}, "size": 1}
                print(json.dumps({"add": add | {"modificationTime": 0, "dataChange": True, "stats": stats}}), file=log)

    def check() -> bool:
        files = pa.table(deltalake.DeltaTable(table).get_add_actions(flatten=True))
        return bool(len(files) == count // 2 and pc.min(files["partition.day"]).as_py() == _FAR_DAY)

    return {"paths": [str(table)], "retention": _RETENTION}, check


_CASES: dict[Case, int] = {
    _row_group_mb: 600,
    _columns: 1000,
    _repeated_text_kb: 200,
    _deleted_keys: 20_000_000,
    _delta_files: 1_000_000,
}


def _measure(data: Path, case: Case, size: int, memory_mb: int) -> Json:
    folder = fresh(data / "growth")
    rule, check = case(folder, size)
    catalog = {"catalog": {"type": "sqlite", "path": "catalog.db"}} if "tables" in rule else {}
    policy = {"version": 1, "state": "state", "limits": NO_LIMIT, "rules": [rule], **catalog}
    (folder / "lakesweep.yaml").write_text(json.dumps(policy))
    environment = os.environ | {"LAKESWEEP_MEMORY_MB": str(memory_mb)}
    usage, _ = run_process([BINARIES / "lakesweep", "apply", "--yes", "--json"], folder, environment)
    if not check():
        raise WrongResult(f"{case.__name__} left the wrong rows")
    shutil.rmtree(folder)
    return {"case": case.__name__.strip("_"), "size": size} | asdict(usage)


def growth(data: Path, shrink: int) -> Iterator[Json]:
    for case, largest in _CASES.items():
        for size in (max(largest // shrink // 10, 1), largest // shrink):
            yield _measure(data, case, size, MEMORY_MB)


def largest_drop(data: Path, shrink: int) -> Iterator[Json]:
    yield _measure(data, _delta_files, 5_000_000 // shrink, 1024)

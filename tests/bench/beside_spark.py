"""The part of the benchmark that rewrites an Iceberg table: row retention, and compactions beside Spark's."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

from testbed.paths import BINARIES
from testbed.wire import Json

from .engine import Usage, fresh, median_run, run_process
from .events import DAYS, LARGE_FILES, NAME, SMALL_FILES, TARGET_BYTES, Events
from .spark_engine import Spark
from .stores import CATALOG, Disk

MEMORY_MB = 2048
_CURVE = ["user_id", "at"]
_KEPT_DAYS = DAYS - 10
_SPARK_SETTINGS = {"spark.driver.memory": "4g", "spark.sql.iceberg.locality.enabled": "false"}
_SPARK_OPTIONS = f"map('target-file-size-bytes', '{TARGET_BYTES}', 'max-concurrent-file-group-rewrites', '8')"


def _lakesweep(disk: Disk, sections: Json) -> Usage:
    catalog = {"type": "sqlite", "path": str(disk.database)}
    policy = {"version": 1, "catalog": catalog, "state": disk.state, "rules": [{"tables": [NAME], **sections}]}
    (disk.folder / "lakesweep.yaml").write_text(json.dumps(policy))
    environment = os.environ | {"LAKESWEEP_MEMORY_MB": str(MEMORY_MB)}
    return run_process([BINARIES / "lakesweep", "apply", "--yes", "--json"], disk.folder, environment)[0]


def _size(events: Events, prefix: str) -> Json:
    files = events.files()
    return {
        f"{prefix}_files": len(files),
        f"{prefix}_mb": sum(file.file_size_in_bytes for file in files) / 2**20,
        f"{prefix}_rows": sum(file.record_count for file in files),
    }


def _measure(events: Events, rewrite: Callable[[], Usage], repeats: int, since: datetime | None = None) -> Json:
    def once() -> Json:
        events.restore()
        run = _size(events, "read") | asdict(rewrite()) | _size(events, "written")
        events.check(since)
        return run | {f"rows_read_by_{column}": events.rows_read(column) for column in _CURVE}

    return median_run(once, repeats)


def rewrite(data: Path, engines: list[str], shrink: int, repeats: int) -> Iterator[Json]:
    """Before each job Spark does it for one partition, untimed. A Z-order is there for its layout, and runs once."""
    disk = Disk(fresh(data / "rewrite"))

    def compact(job: str, events: Events, keys: Json, arguments: str, repeats: int) -> Iterator[Json]:
        if "lakesweep" in engines:
            ours = _measure(events, lambda: _lakesweep(disk, {"compact": keys}), repeats)
            yield {"job": job, "engine": "lakesweep"} | ours
        if "spark" in engines:
            call = f"CALL {CATALOG}.system.rewrite_data_files(table => '{NAME}', options => {_SPARK_OPTIONS}{arguments}"
            events.restore()
            spark.run(disk, f"{call}, where => 'region = 0')")
            yield {"job": job, "engine": spark.name} | _measure(events, lambda: spark.run(disk, f"{call})"), repeats)

    with closing(Spark(disk.folder, _SPARK_SETTINGS)) as spark:
        events = Events(disk, shrink, SMALL_FILES)
        if "lakesweep" in engines:
            aged = {"retention": {"column": "at", "delete_after": f"{_KEPT_DAYS}d", "rows": True}}
            cutoff = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=_KEPT_DAYS)
            ours = _measure(events, lambda: _lakesweep(disk, aged), repeats, cutoff)
            yield {"job": "rows", "engine": "lakesweep"} | ours
        yield from compact("compact", events, {}, "", repeats)
        curve = f", strategy => 'sort', sort_order => 'zorder({', '.join(_CURVE)})'"
        yield from compact("zorder", events, {"zorder_by": _CURVE}, curve, 1)
        events.set_sort_order(_CURVE[0])
        yield from compact("sort", events, {}, ", strategy => 'sort'", repeats)
        events.drop()
        yield from compact("merge", Events(disk, shrink, LARGE_FILES), {}, "", repeats)
    shutil.rmtree(disk.folder)

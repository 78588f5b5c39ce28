"""The part of the benchmark that rewrites 2 GB of Parquet: row retention, and compaction beside Spark's."""

import json
import os
import shutil
import statistics
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

from testbed.paths import BINARIES
from testbed.wire import Json

from .engine import Usage, run_process
from .events import DAYS, NAME, TARGET_BYTES, Events
from .spark_engine import Spark
from .stores import CATALOG, Disk, WrongResult

MEMORY_MB = 1024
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
    """The run with the median time. If any run leaves the wrong rows, there is no time but an `error`."""
    runs = []
    try:
        for _ in range(repeats):
            events.restore()
            runs.append(_size(events, "read") | asdict(rewrite()) | _size(events, "written"))
            events.check(since)
    except WrongResult as error:
        return {"error": str(error)}
    times = [run["seconds"] for run in runs]
    return runs[times.index(statistics.median_high(times))] | {"all_seconds": times}


def rewrite(data: Path, engines: list[str], shrink: int, repeats: int) -> Iterator[Json]:
    """Spark first compacts a quarter of the table, untimed."""
    folder = data / "rewrite"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    disk = Disk(folder)
    events = Events(disk, shrink)
    if "lakesweep" in engines:
        aged = {"retention": {"column": "at", "delete_after": f"{_KEPT_DAYS}d", "rows": True}}
        cutoff = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=_KEPT_DAYS)
        yield {"job": "rows", "engine": "lakesweep"} | _measure(events, lambda: _lakesweep(disk, aged), repeats, cutoff)
        compact = {"compact": {"target_size": f"{TARGET_BYTES >> 20}MB"}}
        yield {"job": "compact", "engine": "lakesweep"} | _measure(events, lambda: _lakesweep(disk, compact), repeats)
    if "spark" in engines:
        with closing(Spark(folder, _SPARK_SETTINGS)) as spark:
            call = f"CALL {CATALOG}.system.rewrite_data_files(table => '{NAME}', options => {_SPARK_OPTIONS}"
            events.restore()
            spark.run(disk, f"{call}, where => 'region < 2')")
            measured = _measure(events, lambda: spark.run(disk, f"{call})"), repeats)
            yield {"job": "compact", "engine": spark.name} | measured
    shutil.rmtree(folder)

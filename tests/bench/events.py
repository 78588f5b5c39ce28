"""An Iceberg table of Parquet files, which PyIceberg writes, and a check of every value after a rewrite."""

import os
import random
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile
from pyiceberg.transforms import IdentityTransform

from .numbers import noise, remainder
from .stores import CATALOG, Disk, WrongResult

NAME = "db.events"
DAYS = 100
TARGET_BYTES = 128 << 20
_ZSTD_LEVEL = 3
_REGIONS = 4
_ROWS = 20_480_000
SMALL_FILES, LARGE_FILES = 80_000, 640_000
_WORDS = "home cart search shoes coats garden books music offers help login orders gifts kitchen sport toys"


class _Rows:
    """Every value follows from its row's id, and no two files are alike. Each file has all of the last DAYS days."""

    def __init__(self, rows_a_file: int) -> None:
        dice, words, choices = random.Random(1), _WORDS.split(), range(1 << 16)
        today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        self._rows_a_file, self._first = rows_a_file, int((today - timedelta(days=DAYS)).timestamp()) * 10**6
        self._codes = pa.array(dice.randbytes(4).hex() for _ in choices)
        self._paths = pa.array(f"/{'/'.join(dice.choices(words, k=3))}" for _ in choices)
        self._events = pa.array(dice.choices(("view", "click", "scroll", "buy"), (60, 25, 14, 1), k=len(choices)))
        self._agents = pa.array(f"Mozilla/5.0 (device {dice.getrandbits(9)}) Browser/1.0" for _ in choices)
        self._quantities = pa.array((dice.getrandbits(4) or None for _ in choices), pa.int32())

    def times(self, ids: pa.Array) -> pa.Array:
        micros = pc.add(remainder(noise(ids, 0), DAYS * 86_400 * 10**6), self._first)
        return micros.cast(pa.timestamp("us", "UTC"))

    def of(self, ids: pa.Array) -> pa.Table:
        numbers, *more = (noise(ids, salt) for salt in range(1, 5))
        picks = (pc.bit_wise_and(pc.shift_right(bits, shift), 0xFFFF) for bits in more for shift in (15, 31, 47))
        codes = [self._codes.take(next(picks)) for _ in range(4)]
        return pa.table(
            {
                "id": ids,
                "region": remainder(pc.divide(ids, self._rows_a_file), _REGIONS).cast(pa.int32()),
                "at": self.times(ids),
                "user_id": pc.shift_right(numbers, 31),
                "session": pc.binary_join_element_wise(*codes[:3], "-"),
                "event": self._events.take(next(picks)),
                "page": pc.binary_join_element_wise(self._paths.take(next(picks)), codes[3], "/"),
                "agent": self._agents.take(next(picks)),
                "seconds": pc.divide(pc.bit_wise_and(numbers, 0xFFFFFF).cast(pa.float64()), 1000),
                "quantity": self._quantities.take(next(picks)),
            }
        )


class Events:
    def __init__(self, disk: Disk, shrink: int, rows_a_file: int) -> None:
        self._disk, self._saved_catalog = disk, disk.folder / "pristine.db"
        self._rows, self._rows_a_commit = _Rows(rows_a_file // shrink), rows_a_file // shrink * _REGIONS
        self._commits = range(_ROWS // rows_a_file // _REGIONS)
        self._catalog = catalog = SqlCatalog(CATALOG, uri=f"sqlite:///{disk.database}", warehouse=disk.lake)
        catalog.create_namespace_if_not_exists("db")
        properties = {
            "write.parquet.compression-codec": "zstd",
            "write.target-file-size-bytes": TARGET_BYTES,
        }
        self._table = catalog.create_table(NAME, self._rows.of(self._ids(0)).schema, properties=properties)
        self._table.update_spec().add_identity("region").commit()
        with self._table.transaction() as transaction:
            for commit in self._commits:
                transaction.append(self._rows.of(self._ids(commit)))
            # Spark then writes as lakesweep does.
            transaction.set_properties({"write.parquet.compression-level": _ZSTD_LEVEL})
        self._save()

    def _save(self) -> None:
        shutil.copy(self._disk.database, self._saved_catalog)
        self._pristine = set(self._disk.root.rglob("*"))

    def drop(self) -> None:
        self._catalog.drop_table(NAME)
        shutil.rmtree(self._disk.root)

    def set_sort_order(self, column: str) -> None:
        """No row moves."""
        self.restore()
        with self._table.refresh().update_sort_order() as order:
            order.asc(column, IdentityTransform())
        self._save()

    def rows_read(self, column: str) -> float:
        """The mean rows in the row groups whose bounds do not rule out a value, over a thousand of the table's."""
        everywhere = pc.multiply(pa.arange(0, 1000), len(self._commits) * self._rows_a_commit // 1000)
        wanted, rows = self._rows.of(everywhere)[column].to_pylist(), 0
        for file in self.files():
            footer = pq.read_metadata(self._path(file))
            for group in map(footer.row_group, range(footer.num_row_groups)):
                bounds = group.column(footer.schema.names.index(column)).statistics
                least, most = bounds.min, bounds.max
                rows += group.num_rows * sum(least <= value <= most for value in wanted)
        return rows / len(wanted)

    def _path(self, file: DataFile) -> Path:
        return self._disk.root / file.file_path.partition("/lake/")[2]

    def _ids(self, commit: int) -> pa.Array:
        return pa.arange(commit * self._rows_a_commit, (commit + 1) * self._rows_a_commit)

    def files(self) -> list[DataFile]:
        tasks = list(self._table.refresh().scan().plan_files())
        if any(task.delete_files for task in tasks):
            raise WrongResult("rows were masked and not rewritten")
        return [task.file for task in tasks]

    def restore(self) -> None:
        """Puts the table back as it was written, with its files in the page cache."""
        # Spark keeps the catalog open, and would not notice that its file had been replaced.
        with (
            closing(sqlite3.connect(self._saved_catalog)) as saved,
            closing(sqlite3.connect(self._disk.database)) as live,
        ):
            saved.backup(live)
        shutil.rmtree(self._disk.state, ignore_errors=True)
        for path in self._disk.root.rglob("*"):
            if path.is_file():
                path.read_bytes() if path in self._pristine else path.unlink()
        os.sync()

    def check(self, since: datetime | None = None) -> None:
        """Every file is new, and together they hold each row from `since` on exactly once, with all its values."""
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            found = pa.chunked_array([ids for file in threads.map(self._checked_ids, self.files()) for ids in file])
        expected = pa.chunked_array(self._ids_since(commit, since) for commit in self._commits)
        if not found.sort().equals(expected):
            raise WrongResult("rows were lost, repeated or not deleted")

    def _ids_since(self, commit: int, since: datetime | None) -> pa.Array:
        ids = self._ids(commit)
        return ids.filter(pc.greater_equal(self._rows.times(ids), since)) if since else ids

    def _checked_ids(self, file: DataFile) -> list[pa.Array]:
        path = self._path(file)
        if path in self._pristine:
            raise WrongResult(f"{path} was not rewritten")
        reader, ids = pq.ParquetFile(path), []
        if reader.metadata.row_group(0).column(0).compression != "ZSTD":
            raise WrongResult(f"{path} has another codec")
        for batch in reader.iter_batches(use_threads=False):
            expected = self._rows.of(batch["id"])
            if not pa.table(batch).cast(expected.schema).equals(expected):
                raise WrongResult(f"{path} has changed values")
            if pc.unique(batch["region"]).to_pylist() != [file.partition[0]]:
                raise WrongResult(f"{path} has rows of another partition")
            ids.append(batch["id"])
        return ids

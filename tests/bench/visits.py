"""A Delta table of small Parquet files, which delta-rs writes, and a check of every value after a rewrite."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .numbers import noise, remainder
from .stores import WrongResult

_ROWS, _COMMITS, _PARTITIONS, _ROW_GROUP = 10_000_000, 32, 4, 10_000
_USERS = pa.array(f"user-{number:06}" for number in range(200_000))
_PAGES = pa.array(f"/catalogue/item/{number}" for number in range(5000))
_KINDS = pa.array(["view", "click", "scroll", "buy"])
_FIRST_MICROSECOND = 1_700_000_000 * 10**6


def _rows(ids: pa.Array) -> pa.Table:
    def pick(choices: pa.Array, salt: int) -> pa.Array:
        return choices.take(remainder(noise(ids, salt), len(choices)))

    return pa.table(
        {
            "id": ids,
            "part": remainder(ids, _PARTITIONS).cast(pa.int32()),
            "user": pick(_USERS, 1),
            "amount": pc.divide(remainder(noise(ids, 2), 100_000).cast(pa.float64()), 100),
            "page": pick(_PAGES, 3),
            "token": pc.add(remainder(noise(ids, 4), 9 * 10**14), 10**14).cast(pa.string()),
            "kind": pick(_KINDS, 5),
            "at": pc.add(pc.multiply(ids, 250_000), _FIRST_MICROSECOND).cast(pa.timestamp("us", "UTC")),
        }
    )


class Visits:
    def __init__(self, folder: Path, shrink: int) -> None:
        self.path, self._pristine, self._count = folder / "visits", folder / "pristine", _ROWS // shrink
        style = deltalake.WriterProperties(compression="ZSTD", compression_level=3, max_row_group_size=_ROW_GROUP)
        step = self._count // _COMMITS
        for first in range(0, self._count, step):
            rows = _rows(pa.arange(first, first + step))
            deltalake.write_deltalake(self._pristine, rows, mode="append", partition_by="part", writer_properties=style)
        self.people: list[str] = _rows(pa.arange(0, 5))["user"].to_pylist()

    def restore(self) -> None:
        """Puts the table back as it was written, with its files in the page cache."""
        shutil.rmtree(self.path, ignore_errors=True)
        shutil.copytree(self._pristine, self.path)
        os.sync()

    def files(self) -> list[Path]:
        return [Path(uri) for uri in deltalake.DeltaTable(self.path).file_uris()]

    def check(self, gone: Sequence[str] = ()) -> None:
        """The table has each row exactly once, with all its values, but for those of `gone`. No file has theirs."""
        found, people = [], pa.array(gone, pa.string())
        for file in self.files():
            for batch in pq.ParquetFile(file).iter_batches():
                expected = _rows(batch["id"])
                if not pa.table(batch).cast(expected.drop("part").schema).equals(expected.drop("part")):
                    raise WrongResult(f"{file} has changed values")
                if [f"part={part}" for part in pc.unique(expected["part"])] != [file.parent.name]:
                    raise WrongResult(f"{file} has rows of another partition")
                found.append(batch["id"])
        ids = pa.arange(0, self._count)
        staying = pc.invert(pc.is_in(_USERS.take(remainder(noise(ids, 1), len(_USERS))), people))
        if not pa.chunked_array(found).sort().equals(pa.chunked_array([ids.filter(staying)])):
            raise WrongResult("rows were lost, repeated or not deleted")
        if gone and set(self.path.glob("part=*/*")) != set(self.files()):
            raise WrongResult("replaced files are left")

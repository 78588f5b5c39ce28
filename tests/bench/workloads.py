"""The workloads, and their pristine metadata, from which every run starts."""

import pickle
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .delta_writer import write_delta
from .iceberg_writer import write_iceberg
from .layout import DAY, RETENTION_DAYS, Shape, Table

_AGE = {"older_than": f"{RETENTION_DAYS}d"}
_TABLES_PER_DATABASE = 100
_IDLE = Shape(commits=3, files=4, orphans=0, window=2, young=True)
_DUE = Shape(commits=3, files=4, orphans=1, window=2)


@dataclass(frozen=True)
class Recipe:
    name: str
    format: str
    shapes: tuple[Shape, ...]

    @property
    def files(self) -> int:
        return sum(shape.total for shape in self.shapes)


def streaming(format: str, shrink: int = 1) -> Recipe:
    shape = Shape(1000 // shrink, files=200, orphans=10, window=500 // shrink, commits_per_folder=10)
    return Recipe(f"streaming-{format}", format, (shape,))


def batch(shrink: int = 1) -> Recipe:
    return Recipe("batch", "iceberg", (Shape(12, 5000 // shrink, orphans=100 // shrink, window=8, merged=True),))


def many(tables: int) -> Recipe:
    """One table in ten has something to delete."""
    return Recipe("many", "iceberg", tuple(_IDLE if number % 10 else _DUE for number in range(tables)))


def huge(format: str, files: int) -> Recipe:
    commits = files // 10_000
    shape = Shape(commits, 9500, orphans=500, window=commits // 2, columns=2, commits_per_folder=10, trimmed=True)
    return Recipe(f"huge-{format}", format, (shape,))


def vast(files: int) -> Recipe:
    """Iceberg, in large commits. The oldest tenth of them has expired."""
    commits = max(files // 100_000, 10)
    shape = Shape(commits, files // commits * 19 // 20, files // commits // 20, window=commits * 9 // 10, columns=2)
    return Recipe("vast", "iceberg", (shape,))


@dataclass
class Workload:
    """`folder` holds the metadata of a lake at the URI `lake`. Data files are empty, and made by the store."""

    recipe: Recipe
    lake: str
    folder: Path
    tables: list[Table]

    def rule(self, **orphans: str) -> dict[str, object]:
        databases = sorted({f"{table.name.partition('.')[0]}.*" for table in self.tables})
        paths = [f"{self.lake.removeprefix('file://')}/{table.key}" for table in self.tables]
        scope = {"tables": databases} if self.recipe.format == "iceberg" else {"paths": paths}
        return {"name": "tidy", **scope, "snapshots": _AGE, "orphans": _AGE | orphans}

    def _files(self) -> Iterator[tuple[str, bool]]:
        return (file for table in self.tables for file in (*table.metadata.items(), *table.data()))

    def survivors(self) -> set[str]:
        return {key for key, stays in self._files() if stays}

    def doomed(self) -> list[str]:
        return [key for key, stays in self._files() if not stays]


def generate(recipe: Recipe, lake: str, cache: Path) -> Workload:
    """Reuses what was written to `cache` less than a day ago."""
    # Only Iceberg's metadata names the lake.
    place = lake if recipe.format == "iceberg" else "anywhere"
    folder = cache / f"{recipe.name}-{recipe.files}-{place.partition(':')[0]}"
    index, now = folder.with_suffix(".pickle"), int(time.time())
    if index.exists() and index.stat().st_mtime > now - DAY:
        written_as, tables = pickle.loads(index.read_bytes())
        if written_as == (recipe, place):
            return Workload(recipe, lake, folder, tables)
    index.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    tables = []
    for number, shape in enumerate(recipe.shapes):
        table = Table(f"db{number // _TABLES_PER_DATABASE}.t{number}", recipe.format, shape, now)
        if recipe.format == "iceberg":
            write_iceberg(table, lake, folder)
        else:
            write_delta(table, folder)
        tables.append(table)
    index.write_bytes(pickle.dumps(((recipe, place), tables)))
    return Workload(recipe, lake, folder, tables)

"""The parts of the benchmark that time the command line: against the peers, throttled, and at scale."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from testbed.wire import Json

from .engine import Engine, measure
from .light_engines import DeltaRs, Floor, Lakesweep, list_and_delete
from .spark_engine import Spark
from .stores import LATENCY_MS, Disk, SlowS3, Store
from .trino_engine import Trino
from .workloads import Recipe, Workload, batch, generate, huge, many, streaming, vast

FORMATS = ("iceberg", "delta")
WORKLOADS = ("streaming-iceberg", "streaming-delta", "batch", "many")
STEP_MS = 5000
LONG_STEP_MS = 120_000
THROTTLED_RATE = 500


@dataclass
class Bench:
    """`shrink` divides the size of every workload, for trying the benchmark out."""

    folder: Path
    disk: Disk
    s3: SlowS3
    shrink: int
    repeats: int

    def workload(self, recipe: Recipe, store: Store) -> Workload:
        return generate(recipe, store.lake, self.folder / "pristine")


ENGINES: dict[str, Callable[[Bench], Engine]] = {
    "floor": lambda _: Floor(),
    "lakesweep": lambda _: Lakesweep(),
    "delta-rs": lambda _: DeltaRs(),
    "spark": lambda bench: Spark(bench.folder),
    "trino": lambda bench: Trino(bench.s3),
}


def peers(bench: Bench, engines: list[str], stores: list[str], names: list[str]) -> Iterator[Json]:
    """One engine runs at a time. A JVM first sweeps each format once in each store, untimed."""
    recipes = [streaming("iceberg", bench.shrink), batch(bench.shrink), many(30)]
    recipes = [recipe for recipe in (*recipes, streaming("delta", bench.shrink)) if recipe.name in names]
    places = [store for store in (bench.disk, bench.s3) if store.name in stores]
    pairs = [(recipe, store) for store in places for recipe in recipes]
    pairs = [(recipe, store) for recipe, store in pairs if store is bench.disk or recipe.name.startswith("streaming")]
    cases = [(bench.workload(recipe, store), store) for recipe, store in pairs]
    for name in engines:
        with closing(ENGINES[name](bench)) as engine:
            warm = set()
            for workload, store in cases:
                if not engine.handles(workload, store):
                    continue
                if engine.is_jvm and (workload.recipe.format, store.name) not in warm:
                    store.restore(workload)
                    engine.sweep(workload, store)
                    warm.add((workload.recipe.format, store.name))
                yield measure(engine, workload, store, bench.repeats)


def server(bench: Bench) -> Iterator[Json]:
    """What the S3 server can do with no delay, and a sweep while it throttles."""
    s3 = bench.s3
    workload = bench.workload(streaming("iceberg", bench.shrink), s3)
    s3.latency_ms = 0
    s3.restore(workload)
    listing, deleting = list_and_delete(workload, s3)
    counts = s3.counts()
    s3.check(workload, committed=False)
    yield {"listed_a_second": counts["keys_listed"] / listing, "deleted_a_second": counts["keys_deleted"] / deleting}
    s3.latency_ms, s3.rate = LATENCY_MS, THROTTLED_RATE
    yield measure(Lakesweep(), workload, s3, 1) | {"rate": THROTTLED_RATE}
    s3.rate = 0


def scale(bench: Bench) -> Iterator[Json]:
    engine = Lakesweep(f"--step-ms={STEP_MS}", LAKESWEEP_MEMORY_MB="1024")
    for format in FORMATS:
        for files in (1_000_000, 10_000_000):
            workload = bench.workload(huge(format, files // bench.shrink), bench.s3)
            yield measure(engine, workload, bench.s3, 1) | {"step_ms": STEP_MS}


def largest(bench: Bench) -> Iterator[Json]:
    engine = Lakesweep(f"--step-ms={LONG_STEP_MS}", LAKESWEEP_MEMORY_MB="1024")
    for files in (1_000_000, 100_000_000):
        workload = bench.workload(vast(files // bench.shrink), bench.s3)
        yield measure(engine, workload, bench.s3, 1) | {"files": workload.recipe.files}


def guard(bench: Bench) -> Iterator[Json]:
    """A whole run over a catalog, in which the guard holds each table's location against all the others."""
    for tables in (1000 // bench.shrink, 10_000 // bench.shrink):
        yield measure(Lakesweep(), bench.workload(many(tables), bench.disk), bench.disk, 1) | {"tables": tables}

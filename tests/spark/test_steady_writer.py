"""Spark commits without a pause while sweep follows sweep, and no row that it was told is committed is lost."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import pytest

from testbed.aging import NO_LIMIT, day, retention, sweep
from testbed.lakes import MONTH, GlueLake, LocalLake

pytestmark = pytest.mark.spark

TURNS, SWEEPS = 9, 6
# Only keep_last protects the snapshot that a commit in progress has read.
TIDY = {"snapshots": {"older_than": "0s", "keep_last": 6, "override_table": True}, "orphans": {"older_than": "3d"}}


def write(spark, name, may_stop, conflicts=()):
    """Each turn adds two young rows and an aged one, and some delete a row. Answers with the young ids that stand."""
    standing = set()
    for turn in count():
        if turn >= TURNS and may_stop.is_set():
            return standing
        first = 3 * turn
        rows = ", ".join(f"({first + index}, DATE '{day(offset)}')" for index, offset in enumerate((0, 0, -1)))
        spark.sql(f"INSERT INTO {name} SELECT /*+ COALESCE(1) */ * FROM VALUES {rows}")
        standing |= {first, first + 1}
        if turn % 2:
            try:
                spark.sql(f"DELETE FROM {name} WHERE id = {first - 3}")
                standing.remove(first - 3)
            except Exception as error:
                # A delete that loses to a compaction is told so, and its row must then stay.
                if not any(conflict in str(error) for conflict in conflicts):
                    raise


def sweep_throughout(lakesweep, plant, writer):
    """Answers with what `writer` does, and the table's report from each sweep."""
    reports, may_stop = [], Event()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(writer, may_stop)
        try:
            while not writing.done():
                plant(len(reports))
                steps = ("--step-ms", 20) if len(reports) % 2 else ()
                outcome = lakesweep("apply", "--yes", "--json", *steps)
                assert outcome.code == 0, outcome
                reports += outcome.tables.values()
                if len(reports) >= SWEEPS:
                    may_stop.set()
        finally:
            may_stop.set()
        return writing.result(), reports


def total(reports, reason):
    return sum(report["deleted"].get(reason, {}).get("files", 0) for report in reports)


def test_iceberg_on_glue_under_expiry_retention_and_compaction(aws, tmp_path, spark, lakesweep):
    lake = GlueLake(aws, tmp_path)
    catalog = spark.attach(lake)
    name = f"{catalog}.db.t"
    spark.sql(f"CREATE NAMESPACE {catalog}.db")
    spark.sql(
        f"CREATE TABLE {name} (id INT, day DATE) USING iceberg PARTITIONED BY (day) "
        "TBLPROPERTIES ('write.delete.mode'='merge-on-read', 'commit.retry.num-retries'='20')"
    )
    table = lake.catalog.load_table("db.t")
    lake.policy({"tables": ["db.t"], **TIDY, **retention(column="day"), "compact": {}}, limits=NO_LIMIT)

    standing, reports = sweep_throughout(
        lakesweep,
        lambda number: lake.stray(table, f"data/stray-{number}.parquet"),
        lambda may_stop: write(spark, name, may_stop, conflicts=["ValidationException"]),
    )

    assert lakesweep("apply", "--yes").code == 0
    assert [row["id"] for row in spark.sql(f"SELECT id FROM {name} ORDER BY id")] == sorted(standing)
    assert lake.reachable(table) <= lake.files(table)
    assert total(reports, "orphan") == len(reports)
    assert total(reports, "expired_data") > 0
    assert any(report["dropped_files"] for report in reports)
    assert any(report.get("rewrite", {}).get("written_files") for report in reports)


@pytest.mark.parametrize(("version", "keys"), [(2, {}), (3, {"sort_by": "id desc"})], ids=["files", "vectors_sorted"])
def test_a_compaction_lands_beside_a_writer_that_deletes_by_position_every_second(
    aws, tmp_path, spark, lakesweep, version, keys
):
    """Each new data file is held up until the writer has committed twice more, so every attempt is overtaken."""
    lake, deleted, stop = GlueLake(aws, tmp_path), [], Event()
    catalog = spark.attach(lake)
    name = f"{catalog}.db.t"
    spark.sql(f"CREATE NAMESPACE {catalog}.db")
    spark.sql(
        f"CREATE TABLE {name} (id BIGINT) USING iceberg TBLPROPERTIES "
        f"('format-version'='{version}', 'write.delete.mode'='merge-on-read', 'commit.retry.num-retries'='20')"
    )
    spark.sql(f"INSERT INTO {name} SELECT id FROM range(0, 4000, 1, 4)")
    files = f"SELECT file_path FROM {name}.data_files"
    inputs = set(spark.sql(files))
    lake.policy({"tables": ["db.t"], "compact": keys}, limits=NO_LIMIT)

    def delete_steadily():
        for id in (turn * 1013 % 4000 for turn in count()):
            begun = time.monotonic()
            try:
                spark.sql(f"DELETE FROM {name} WHERE id = {id}")
                deleted.append(id)
            except Exception as error:
                if "ValidationException" not in str(error):
                    raise
            if stop.wait(begun + 1 - time.monotonic()):
                return

    def is_new_data(request):
        return "data/lakesweep-" in request.subject and "-deletes-" not in request.subject

    def let_two_deletes_pass(_):
        awaited = len(deleted) + 2
        while len(deleted) < awaited and not writing.done():
            time.sleep(0.05)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(delete_steadily)
        held = aws.faults.before("s3:PutObject", let_two_deletes_pass, match=is_new_data, times=None)
        try:
            sweep(lakesweep)
        finally:
            stop.set()
        writing.result()

    assert held.hits > 0
    assert not inputs & set(spark.sql(files))
    assert [row["id"] for row in spark.sql(f"SELECT id FROM {name} ORDER BY id")] == sorted({*range(4000)} - {*deleted})


def test_delta_on_disk_under_vacuum_and_log_cleanup(tmp_path, spark, lakesweep):
    """Spark's log store can overwrite another writer's commit, so these sweeps make none."""
    lake = LocalLake(tmp_path)
    location = f"{lake.warehouse}/t"
    name = f"delta.`{location}`"
    spark.sql(f"CREATE TABLE {name} (id INT, day DATE) USING delta TBLPROPERTIES ('delta.checkpointInterval'='3')")
    lake.policy({"paths": [location], **TIDY}, limits=NO_LIMIT)

    standing, reports = sweep_throughout(
        lakesweep,
        lambda number: lake.put(f"{location}/stray-{number}.parquet", age=MONTH),
        lambda may_stop: write(spark, name, may_stop),
    )

    spark.forget_delta_logs()
    aged = range(2, max(standing) + 2, 3)
    assert [row["id"] for row in spark.sql(f"SELECT id FROM {name} ORDER BY id")] == sorted({*standing, *aged})
    assert total(reports, "orphan") == len(reports)
    assert total(reports, "expired_data") > 0
    assert total(reports, "old_log") > 0

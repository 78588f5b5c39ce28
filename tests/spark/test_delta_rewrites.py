"""After our row retention and compaction, a Delta table has the rows, row ids and changes that Spark gives its twin."""

import json
import shutil
from itertools import pairwise

import pytest

from awkward_rows import COLUMNS, NAMES, as_text, assert_found_by_value, insert_awkward
from delta_histories import MODERN, create, insert
from testbed.aging import CUTOFF, NO_HISTORY, NO_LIMIT, retention, sweep
from testbed.delta import on_disk
from testbed.lakes import LocalLake

pytestmark = pytest.mark.spark


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lake/t"


@pytest.fixture
def run(spark, lakesweep, tmp_path, path):
    lake = LocalLake(tmp_path)

    def apply(status="ok", **sections):
        lake.policy({"paths": [str(path)], **sections}, limits=NO_LIMIT)
        report = sweep(lakesweep, status=status)
        spark.forget_delta_logs()
        return report

    return apply


def tracked(spark, name):
    return spark.rows(f"(SELECT *, _metadata.row_id, _metadata.row_commit_version FROM {name})")


def changes(spark, folder, since):
    feed = spark.session.read.format("delta").options(readChangeFeed=True, startingVersion=since).load(str(folder))
    return sorted(map(tuple, feed.drop("_commit_version", "_commit_timestamp").collect()))


def test_a_compaction_carries_what_spark_deletes_and_updates_meanwhile(aws, cloud, spark, lakesweep):
    location, seen = f"{cloud.warehouse}/t", []
    writes = ["DELETE FROM {} WHERE id = 21", "UPDATE {} SET id = 1012 WHERE id = 12", "DELETE FROM {} WHERE id = 1"]

    def run_sql(*statements):
        with on_disk(cloud, location) as folder:
            name = f"delta.`{folder}`"
            for statement in statements:
                spark.sql(statement.format(name))
            seen.append((tracked(spark, name), spark.sql(f"SELECT min(id), max(id), count(*) FROM {name}")))

    with on_disk(cloud, location) as folder:
        name = create(spark, folder, MODERN, layout="")
        for offset in range(3):
            insert(spark, name, offset)
        spark.sql(f"DELETE FROM {name} WHERE id = 0")
    cloud.policy({"paths": [location], "delta": {"safe_writers": True}, "compact": {"sort_by": "id desc"}})
    aws.faults.before("s3:PutObject", lambda _: run_sql(writes.pop()), match="_delta_log/", times=3)

    sweep(lakesweep)

    run_sql()
    assert (writes, seen[-1]) == ([], seen[-2])
    ours = [json.loads(line) for line in cloud.get(f"{location}/_delta_log/{8:020}.json").splitlines()]
    assert [action["add"]["deletionVector"]["cardinality"] for action in ours if "add" in action] == [3]
    run_sql("DELETE FROM {} WHERE id = 22")
    assert sorted(row["id"] for row in seen[-1][0]) == [2, 10, 11, 20, 1012]


def test_row_retention_and_zorder_keep_row_ids_and_feed_the_changes_that_spark_does(spark, run, path, tmp_path):
    ours, twin = create(spark, path, MODERN, layout=""), f"delta.`{tmp_path}/twin`"
    insert(spark, ours, -2)
    insert(spark, ours, -1, 0)
    insert(spark, ours, 1, -3, 2)
    spark.sql(f"DELETE FROM {ours} WHERE id IN (-9, 1)")
    spark.sql(f"UPDATE {ours} SET id = id + 1000 WHERE id IN (-30, 11)")
    shutil.copytree(path, tmp_path / "twin")
    spark.sql(f"DELETE FROM {twin} WHERE day < '{CUTOFF}'")
    expected, deletions = tracked(spark, twin), changes(spark, tmp_path / "twin", 6)

    assert run(**retention(column="day", rows=True))["rewrite"]["deleted_rows"] == 5

    assert tracked(spark, ours) == expected

    assert run(compact={"zorder_by": ["id", "at"]})["rewrite"]["written_files"] == 1

    run("unchanged", compact={"zorder_by": ["id", "at"]})
    assert changes(spark, path, 6) == deletions
    run(**NO_HISTORY)
    insert(spark, ours, 3)
    rows = tracked(spark, ours)
    assert [row for row in rows if row["id"] not in (30, 31, 32)] == expected
    assert len({row["row_id"] for row in rows}) == len(expected) + 3


@pytest.mark.parametrize("mapping", ["none", "id"])
def test_every_type_keeps_its_values_and_is_found_by_its_statistics(spark, run, path, mapping):
    name = create(spark, path, {"columnMapping.mode": mapping, "checkpointInterval": 9}, COLUMNS, "")
    insert_awkward(spark, name)
    rows = as_text(spark, name)

    assert run(compact={})["rewrite"]["rewritten_files"] == 3

    assert as_text(spark, name) == rows
    assert_found_by_value(spark, name, NAMES[: NAMES.index("place")])


def test_mapped_columns_survive_renames_drops_and_widening(spark, run, path):
    properties = {"columnMapping.mode": "name", "enableTypeWidening": "true", "checkpointInterval": 99}
    columns = "id INT, a STRING, gone STRING, s STRUCT<x: SHORT, y: STRING>, d DECIMAL(5, 2), at TIMESTAMP, p STRING"
    name = create(spark, path, properties, columns, "PARTITIONED BY (at, p)")
    partition = "TIMESTAMP '2024-01-01 10:00:00.5', 'a b/c%20=é'"
    for statement in (
        f"INSERT INTO {{t}} SELECT 1, 'a1', 'dropped', (1, 'y'), -1.5, {partition}",
        "ALTER TABLE {t} RENAME COLUMN a TO `b c`",
        "ALTER TABLE {t} DROP COLUMNS (gone, s.y)",
        "ALTER TABLE {t} ADD COLUMNS (gone STRING, s.y STRING)",
        "ALTER TABLE {t} ALTER COLUMN id TYPE BIGINT",
        "ALTER TABLE {t} ALTER COLUMN d TYPE DECIMAL(20, 4)",
        f"INSERT INTO {{t}} SELECT 5000000000, 'a2', (2, 'z'), 0.0001, {partition}, 'new'",
    ):
        spark.sql(statement.format(t=name))
    rows = as_text(spark, name)

    assert run(compact={})["rewrite"]["rewritten_files"] == 2

    assert as_text(spark, f"{name} WHERE id > 0 AND d < 1 AND (at, p) = ({partition})") == rows


def test_the_changes_of_a_partitioned_table_carry_their_partition(spark, run, path):
    name = create(spark, path, {"enableChangeDataFeed": "true"}, "id INT, day DATE, p STRING", "PARTITIONED BY (p)")
    rows = f"SELECT id, DATE '{CUTOFF}' - INT(id % 2), IF(id < 2, 'a b%', NULL) FROM range(0, 4, 1, 1)"
    spark.sql(f"INSERT INTO {name} {rows}")
    run(**retention(column="day", rows=True))
    assert [(id, p, kind) for id, _, p, kind in changes(spark, path, 2)] == [(1, "a b%", "delete"), (3, None, "delete")]


def test_a_clustered_table_is_clustered_by_its_own_columns_and_spark_goes_on_with_it(spark, run, path):
    name = create(spark, path, {}, "id BIGINT, noise STRING", layout="CLUSTER BY (id)")
    spark.sql(f"INSERT INTO {name} SELECT hash(id), uuid() FROM range(0, 200000, 1, 8)")
    total = f"(SELECT count(*), sum(hash(*)) FROM {name})"
    before = spark.rows(total)

    run(compact={"target_size": "1MB"})

    ranges = sorted(spark.sql(f"SELECT min(id), max(id) FROM {name} GROUP BY _metadata.file_path"))
    assert len(ranges) > 2
    assert all(one[1] <= other[0] for one, other in pairwise(ranges))
    run("unchanged", compact={"target_size": "1MB"})
    spark.sql(f"OPTIMIZE {name}")
    assert spark.rows(total) == before


def test_dates_in_the_legacy_calendar_read_as_before_beside_others(spark, run, path):
    name, setting = create(spark, path, {}, "born DATE", ""), "spark.sql.parquet.datetimeRebaseModeInWrite"
    insert_early = f"INSERT INTO {name} SELECT DATE '1000-01-01' FROM range(0, 2, 1, 2)"
    spark.sql(insert_early)
    spark.session.conf.set(setting, "LEGACY")
    try:
        spark.sql(insert_early)
    finally:
        spark.session.conf.unset(setting)
    assert run(compact={})["rewrite"]["rewritten_files"] >= 4
    assert spark.sql(f"SELECT count(*) FROM {name} WHERE born = DATE '1000-01-01'")[0][0] == 4


def test_variants_keep_their_values(spark, run, path):
    name = create(spark, path, {}, "v VARIANT, inner ARRAY<VARIANT>", "")
    for text in ("'[1, {\"a\": null}]'", "'1.50'", "NULL"):
        spark.sql(f"INSERT INTO {name} SELECT parse_json({text}), ARRAY(parse_json({text}))")
    before = as_text(spark, name)
    assert run(compact={})["rewrite"]["written_files"] == 1
    assert as_text(spark, name) == before


def test_spark_reads_the_same_early_dates_after_a_compaction(spark, run, path):
    name = create(spark, path, {}, layout="")
    for id, early in enumerate(("0001-01-01", "1582-10-10", "1899-12-31", "2024-01-01")):
        spark.sql(f"INSERT INTO {name} VALUES ({id}, DATE '{early}', TIMESTAMP '{early} 00:00:01')")
    query = f"(SELECT id, string(day), string(at) FROM {name})"
    expected = spark.rows(query)

    assert run(compact={})["rewrite"]["rewritten_files"] == 4

    try:
        for mode in ("LEGACY", "EXCEPTION", "CORRECTED"):
            spark.sql(f"SET spark.sql.parquet.datetimeRebaseModeInRead = {mode}")
            assert spark.rows(query) == expected, mode
    finally:
        spark.sql("RESET spark.sql.parquet.datetimeRebaseModeInRead")

"""After our row retention and compaction, an Iceberg table has the rows that Spark gives its twin."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pyarrow.parquet as pq
import pytest

from awkward_rows import COLUMNS, NAMES, as_text, assert_found_by_value, insert_awkward
from iceberg_histories import BY_PARTITION, HISTORIES, MERGE_ON_READ, Twins
from testbed.aging import CUTOFF, NO_HISTORY, NO_LIMIT, sweep
from testbed.lakes import LocalLake

pytestmark = pytest.mark.spark

# Midnight there falls inside a day's partition, so files straddle the cutoff.
ZONE = "Asia/Shanghai"
PRIMITIVES = NAMES[: NAMES.index("place")]


@pytest.fixture
def twins(spark, tmp_path):
    return Twins(spark, LocalLake(tmp_path))


def run(twins, lakesweep, status="ok", **sections):
    twins.lake.policy({"tables": ["db.t"], **sections}, limits=NO_LIMIT, timezone=ZONE)
    return sweep(lakesweep, status=status)


def create(twins, columns, layout="", version=2, properties=MERGE_ON_READ):
    settings = f"TBLPROPERTIES ('format-version'='{version}', {properties})"
    twins.run(f"CREATE TABLE {{t}} ({columns}) USING iceberg {layout} {settings}")


def assert_totals_add_up(twins):
    summary, files = twins.live_files()
    data = [file for file in files if not file.get("content")]
    totals = [int(summary[f"total-{what}"]) for what in ("data-files", "delete-files", "records")]
    assert totals == [len(data), len(files) - len(data), sum(file["record_count"] for file in data)]


@pytest.mark.parametrize("history", HISTORIES)
def test_row_retention_and_compaction_leave_the_rows_and_row_ids_that_spark_leaves(spark, lakesweep, twins, history):
    history(twins)
    twins.write(-1, 0)
    expected = twins.rows_after_sparks_delete(f"{CUTOFF} 00:00:00 {ZONE}")
    has_lineage = twins.lake.metadata(twins.table)["format-version"] == 3
    lineage = twins.lineage() if has_lineage else {}
    days = (datetime.now(ZoneInfo(ZONE)).date() - CUTOFF).days

    report = run(twins, lakesweep, retention={"column": "at", "delete_after": f"{days}d", "rows": True})

    assert report["rewrite"]["deleted_rows"] > 0
    assert spark.rows(twins.name) == expected
    assert_totals_add_up(twins)

    first_new = twins.next_id
    twins.write(0)
    assert run(twins, lakesweep, compact={})["rewrite"]["rewritten_files"] > 1

    run(twins, lakesweep, "unchanged", compact={})
    assert_totals_add_up(twins)
    assert twins.live_files()[0]["total-delete-files"] == "0"
    run(twins, lakesweep, **NO_HISTORY)
    twins.run(f"DELETE FROM {{t}} WHERE id >= {first_new}")
    assert spark.rows(twins.name) == expected
    if has_lineage:
        assert twins.lineage() == {row["id"]: lineage[row["id"]] for row in expected}
        twins.write(1)
        row_ids = [row_id for row_id, _ in twins.lineage().values()]
        assert len(set(row_ids) - {None}) == len(row_ids)


def test_rows_that_have_no_id_yet_get_distinct_ones(lakesweep, twins):
    twins.create(2)
    twins.write(0)
    twins.write(0, 1)
    twins.upgrade(3)

    run(twins, lakesweep, compact={})

    twins.write(0)
    lineage = twins.lineage()
    assert len({row_id for row_id, _ in lineage.values()} - {None}) == 12
    run(twins, lakesweep, compact={})
    assert twins.lineage() == lineage


def test_every_type_keeps_its_values_and_gets_the_statistics_that_spark_gives_it(spark, lakesweep, twins):
    create(twins, COLUMNS)
    insert_awkward(spark, twins.name)
    rows = as_text(spark, twins.name)

    def statistics(name):
        (file,) = spark.sql(f"SELECT * FROM {name}.data_files")
        ids = [twins.table.schema().find_field(column).field_id for column in (*PRIMITIVES, "place.spot.x")]
        kinds = ("value_counts", "null_value_counts", "nan_value_counts", "lower_bounds", "upper_bounds")
        return {(kind, id): file[kind].get(id) for kind in kinds for id in ids}

    with twins.twin() as twin:
        twins.run(f"CALL {twins.catalog}.system.rewrite_data_files('db.twin', options => map('rewrite-all', 'true'))")
        expected = statistics(twin)

    run(twins, lakesweep, compact={})

    assert as_text(spark, twins.name) == rows
    assert_found_by_value(spark, twins.name, PRIMITIVES)
    assert statistics(twins.name) == expected


def test_columns_are_matched_by_id_through_every_change_of_schema(spark, lakesweep, twins):
    nested = "s STRUCT<x: INT, y: STRING>, l ARRAY<STRUCT<p: INT, q: INT>>, m MAP<STRING, STRUCT<v: FLOAT>>"
    create(twins, f"id INT, a STRING, b STRING, gone STRING, d DECIMAL(5, 2), {nested}")
    twins.run(
        "INSERT INTO {t} SELECT 1, 'a1', 'b1', 'dropped', -1.5, (1, 'y'), ARRAY((1, 2)), MAP('k', STRUCT(0.1))",
        *(f"ALTER TABLE {{t}} RENAME COLUMN {change}" for change in ("a TO c", "b TO a", "c TO b", "s.x TO `x.y z`")),
        "ALTER TABLE {t} DROP COLUMNS gone, s.y, l.element.p",
        "ALTER TABLE {t} ADD COLUMNS gone STRING, s.y STRING, l.element.p INT, m.value.w INT, n STRUCT<o: INT>",
        "ALTER TABLE {t} ALTER COLUMN id TYPE BIGINT",
        "ALTER TABLE {t} ALTER COLUMN d TYPE DECIMAL(30, 2)",
        "ALTER TABLE {t} ALTER COLUMN m.value.v TYPE DOUBLE",
        "ALTER TABLE {t} ALTER COLUMN a FIRST",
        "INSERT INTO {t} SELECT 'a', 5000000000, 'b', 2.5, (2, 'z'), ARRAY((3, 4)), MAP('k', (2, 3)), 'g', STRUCT(1)",
    )
    rows = as_text(spark, twins.name)

    assert run(twins, lakesweep, compact={})["rewrite"]["rewritten_files"] == 2

    assert as_text(spark, twins.name) == rows
    assert len(spark.rows(f"{twins.name} WHERE id = 1 AND d = -1.5 AND a = 'b1' AND gone IS NULL")) == 1


def test_a_column_that_was_added_with_a_default_keeps_it(spark, lakesweep, twins):
    create(twins, "id INT", version=3)
    twins.run("INSERT INTO {t} SELECT 1", "INSERT INTO {t} SELECT 2", "ALTER TABLE {t} ADD COLUMNS s STRING, d DATE")
    with twins.lake.editing(twins.table) as metadata:
        for field, default in zip(metadata["schemas"][-1]["fields"][1:], ("unknown", "2020-02-29"), strict=True):
            field |= {"initial-default": default, "write-default": default}
    twins.run("INSERT INTO {t} SELECT 3, NULL, NULL")
    rows = spark.rows(twins.name)
    assert [row["s"] for row in rows] == ["unknown", "unknown", None]
    run(twins, lakesweep, compact={})
    assert spark.rows(twins.name) == rows


def test_imported_files_are_read_by_their_name_mapping(spark, lakesweep, twins):
    create(twins, "id BIGINT, at TIMESTAMP, tags ARRAY<STRING>")
    source = twins.lake.path(f"{twins.table.location()}/imported")
    query = "SELECT id, TIMESTAMP '2024-01-01 12:00:00' AS at, ARRAY('a') AS tags FROM range(0, 4, 1, 2)"
    spark.session.sql(query).write.parquet(str(source))
    twins.run(
        f"CALL {twins.catalog}.system.add_files('db.t', '`parquet`.`{source}`')",
        "ALTER TABLE {t} RENAME COLUMN id TO number",
    )
    rows = spark.rows(twins.name)
    assert [row["number"] for row in rows] == [0, 1, 2, 3]
    assert run(twins, lakesweep, compact={})["rewrite"]["rewritten_files"] == 2
    assert spark.rows(twins.name) == rows


def test_an_imported_file_keeps_the_partition_value_that_is_only_in_the_manifest(spark, lakesweep, twins):
    create(twins, "id BIGINT, part STRING", "PARTITIONED BY (part)")
    source = twins.lake.path(f"{twins.table.location()}/imported")
    spark.session.sql("SELECT id, 'p' AS part FROM range(0, 4, 1, 2)").write.partitionBy("part").parquet(str(source))
    twins.run(f"CALL {twins.catalog}.system.add_files('db.t', '`parquet`.`{source}`')")
    assert run(twins, lakesweep, compact={})["rewrite"]["written_files"] == 1
    (file,) = twins.live_files()[1]
    assert pq.read_table(twins.lake.path(file["file_path"]), partitioning=None)["part"].to_pylist() == ["p"] * 4
    assert spark.rows(twins.name) == [{"id": id, "part": "p"} for id in range(4)]


@pytest.mark.parametrize(("kind", "value"), [("BOOLEAN", "true"), ("DECIMAL(9, 2)", "-1.5"), ("DOUBLE", "0.25")])
def test_the_manifests_table_has_the_bounds_of_any_partition(spark, lakesweep, twins, kind, value):
    create(twins, f"id INT, part {kind}", "PARTITIONED BY (part)")
    twins.run(*[f"INSERT INTO {{t}} SELECT 1, {value}"] * 2)
    summaries = f"(SELECT DISTINCT partition_summaries FROM {twins.name}.manifests)"
    before = spark.rows(summaries)
    run(twins, lakesweep, compact={})
    assert spark.rows(summaries) == before


def test_variants_keep_their_values(spark, lakesweep, twins):
    create(twins, "v VARIANT, outer STRUCT<v: VARIANT>", version=3)
    for text in ("'[1, null]'", "'1.50'", "NULL"):
        twins.run(f"INSERT INTO {{t}} SELECT parse_json({text}), STRUCT(parse_json({text}))")
    before = as_text(spark, twins.name)
    assert run(twins, lakesweep, compact={})["rewrite"]["written_files"] == 1
    assert as_text(spark, twins.name) == before


def test_a_version_1_snapshot_without_a_manifest_list_is_compacted(spark, lakesweep, twins):
    create(twins, "id INT", version=1)
    twins.run("INSERT INTO {t} SELECT 1", "INSERT INTO {t} SELECT 2")
    paths = [row["path"] for row in spark.sql(f"SELECT path FROM {twins.name}.manifests")]
    with twins.lake.editing(twins.table) as metadata:
        del metadata["snapshots"][-1]["manifest-list"]
        metadata["snapshots"][-1]["manifests"] = paths
    assert run(twins, lakesweep, compact={})["rewrite"]["rewritten_files"] == 2
    assert spark.rows(twins.name) == [{"id": 1}, {"id": 2}]


def test_sparks_position_deletes_are_merged_and_hide_the_same_rows(spark, lakesweep, twins):
    create(twins, "id BIGINT, noise STRING", properties=BY_PARTITION)
    twins.run("INSERT INTO {t} SELECT id, uuid() FROM range(0, 100000, 1, 2)")
    twins.run(*(f"DELETE FROM {{t}} WHERE id IN ({id}, {99_999 - id})" for id in range(3)))

    report = run(twins, lakesweep, compact={"target_size": "1MB"})["rewrite"]

    assert (report["rewritten_files"], report["after"]["delete_files"]) == (0, 1)
    assert tuple(spark.sql(f"SELECT min(id), max(id), count(*) FROM {twins.name}")[0]) == (3, 99_996, 99_994)
    assert_totals_add_up(twins)


def test_hidden_partitions_still_lead_a_reader_to_their_rows(spark, lakesweep, twins):
    layout = "PARTITIONED BY (bucket(2, id), truncate(2, name), truncate(100, price))"
    create(twins, "id INT, name STRING, price DECIMAL(9, 2)", layout)
    insert = "INSERT INTO {t} SELECT id, IF(id < 4, 'é/ab', NULL), -1.5 FROM range(8)"
    twins.run(insert, insert)
    partitions = spark.rows(f"(SELECT DISTINCT partition FROM {twins.name}.data_files)")

    run(twins, lakesweep, compact={})

    assert spark.rows(f"(SELECT partition FROM {twins.name}.data_files)") == partitions
    assert len(spark.rows(f"{twins.name} WHERE id = 3 AND name = 'é/ab' AND price = -1.5")) == 2


@pytest.mark.parametrize("named", ["orc", "avro"])
def test_what_cannot_be_rewritten_faithfully_is_refused_by_name(lakesweep, twins, named):
    create(twins, "c INT", version=3, properties=f"'write.format.default'='{named}'")
    twins.run(*["INSERT INTO {t} SELECT 1"] * 2)
    files = twins.lake.files()
    assert named in run(twins, lakesweep, "refused", compact={})["reason"].lower()
    assert twins.lake.files() == files

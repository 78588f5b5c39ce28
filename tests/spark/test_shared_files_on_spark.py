"""Spark still reads the tables that it made from another table's files, after that table has been swept."""

import pytest

from delta_histories import create, insert
from testbed.aging import NO_HISTORY, NO_LIMIT, day, retention
from testbed.lakes import LocalLake

pytestmark = pytest.mark.spark


@pytest.fixture
def lake(tmp_path):
    return LocalLake(tmp_path)


def apply(lakesweep, lake, *rules, **top):
    lake.policy(*rules, limits=NO_LIMIT, **top)
    outcome = lakesweep("apply", "--yes", "--json")
    assert outcome.code == 0, outcome
    return [report for report in outcome.tables.values() if "kept_for" in report]


def test_a_shallow_clone_under_a_hold_outlives_the_vacuum_of_its_source(spark, lakesweep, lake, tmp_path):
    source, clone = tmp_path / "lake/source", tmp_path / "lake/clone"
    name = create(spark, source, {"enableDeletionVectors": "true"})
    insert(spark, name, -2, -1)
    spark.sql(f"DELETE FROM {name} WHERE id = -9")
    spark.sql(f"CREATE TABLE delta.`{clone}` SHALLOW CLONE {name}")
    expected = spark.rows(f"delta.`{clone}`")
    insert(spark, name, 0)
    spark.sql(f"DELETE FROM {name} WHERE day < '{day(1)}'")

    (report,) = apply(
        lakesweep, lake, {"paths": [str(source)]} | NO_HISTORY, holds=[{"name": "case", "paths": [str(clone)]}]
    )

    spark.forget_delta_logs()
    assert (len(expected), spark.rows(f"delta.`{clone}`")) == (5, expected)
    assert (report["kept_for"][str(clone)]["files"], report["deleted"]["expired_data"]["files"]) == (3, 1)


@pytest.mark.parametrize("procedure", ["add_files", "snapshot"])
def test_a_table_of_imported_files_outlives_the_retention_of_their_folder(spark, lakesweep, lake, tmp_path, procedure):
    catalog, folder = spark.attach(lake), tmp_path / "lake/landing"
    source, table = f"landing_{procedure}", f"{catalog}.db.imported"
    spark.sql(f"CREATE TABLE {source} (id INT, day STRING) USING parquet PARTITIONED BY (day) LOCATION '{folder}'")
    spark.sql(f"INSERT INTO {source} VALUES (1, '{day(-2)}')")
    spark.sql(f"CREATE NAMESPACE {catalog}.db")
    if procedure == "snapshot":
        spark.sql(f"CALL {catalog}.system.snapshot('spark_catalog.default.{source}', '{table}')")
    else:
        spark.sql(f"CREATE TABLE {table} (id INT, day STRING) USING iceberg PARTITIONED BY (day)")
        spark.sql(f"CALL {catalog}.system.add_files('{table}', '`parquet`.`{folder}`')")
    spark.sql(f"INSERT INTO {source} VALUES (2, '{day(-1)}')")

    (report,) = apply(lakesweep, lake, {"paths": [str(folder)]} | retention(layout="day=%Y-%m-%d"))

    assert spark.rows(table) == [{"id": 1, "day": str(day(-2))}]
    assert (report["kept_for"].keys(), len(list(folder.rglob("*.parquet")))) == ({"db.imported"}, 1)

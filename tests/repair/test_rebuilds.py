"""What is rebuilt from Spark's own files shows the same rows in Spark, in every snapshot."""

import json

import pytest

from repairing import harm, remedies, repair
from testbed.aging import NO_HISTORY
from testbed.delta import DeltaLog, add
from testbed.tables import Iceberg

pytestmark = pytest.mark.spark


def spark_table(spark, disk, version, **properties):
    name = f"{spark.attach(disk)}.db.t"
    disk.catalog.create_namespace("db")
    options = ", ".join(f"'{key}' = '{value}'" for key, value in ({"format-version": version} | properties).items())
    spark.sql(f"CREATE TABLE {name} (id BIGINT) USING iceberg PARTITIONED BY (bucket(2, id)) TBLPROPERTIES ({options})")
    for start in (0, 10, 20):
        spark.sql(f"INSERT INTO {name} SELECT id FROM range({start}, {start + 10})")
    disk.policy()
    return name


def history(spark, name, version):
    columns = "id, _row_id" if version == 3 else "id"
    snapshots = spark.rows(f"{name}.snapshots")
    return [spark.rows(f"(SELECT {columns} FROM {name} VERSION AS OF {own['snapshot_id']})") for own in snapshots]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_list_at_once(spark, disk, lakesweep, version):
    name = spark_table(spark, disk, version, **{"write.delete.mode": "merge-on-read"} if version > 1 else {})
    spark.sql(f"DELETE FROM {name} WHERE id IN (3, 14)")
    spark.sql(f"UPDATE {name} SET id = 105 WHERE id = 25")
    spark.sql(f"CALL {name.partition('.')[0]}.system.rewrite_manifests('db.t')")
    before = history(spark, name, version)
    lists = [harm(disk, own["manifest_list"]) for own in spark.rows(f"{name}.snapshots")]

    assert remedies(repair(lakesweep)) == [("manifest_list", "rebuild")] * len(lists)

    assert history(spark, name, version) == before


def test_a_merged_manifest(spark, disk, lakesweep):
    name = spark_table(spark, disk, 2)
    spark.sql(f"CALL {name.partition('.')[0]}.system.rewrite_manifests('db.t')")
    before, (merged,) = history(spark, name, 2), spark.rows(f"{name}.manifests")
    harm(disk, merged["path"])

    assert remedies(repair(lakesweep)) == [("manifest", "rebuild")]

    assert history(spark, name, 2) == before
    spark.sql(f"DELETE FROM {name} WHERE id < 15")
    assert len(spark.rows(name)) == 15


def test_a_lost_data_file_takes_its_deletion_vector_along(spark, disk, lakesweep):
    name = spark_table(spark, disk, 3, **{"write.delete.mode": "merge-on-read"})
    spark.sql(f"DELETE FROM {name} WHERE id IN (3, 14)")
    lost = spark.rows(f"{name}.delete_files")[0]["referenced_data_file"]
    left = spark.rows(f"(SELECT id FROM {name} WHERE _file != '{lost}')")
    harm(disk, lost)
    repair(lakesweep, "--accept-loss")
    assert (spark.rows(name), len(spark.rows(f"{name}.delete_files"))) == (left, 1)


def test_the_only_list_after_an_expiry(spark, disk, lakesweep):
    table = Iceberg(disk)
    table.append((1,)), table.append((2,))
    table.policy(**NO_HISTORY)
    lakesweep("apply", "--yes")
    (snapshot,) = table.table.refresh().snapshots()
    harm(disk, snapshot.manifest_list)
    assert remedies(repair(lakesweep)) == [("manifest_list", "rebuild")]
    assert [row["id"] for row in spark.rows(f"{spark.attach(disk)}.db.t")] == [1, 2]


@pytest.mark.parametrize("version", [0, 2, 3])
def test_a_delta_commit_from_its_checksum_file(spark, disk, lakesweep, version):
    location = f"{disk.warehouse}/t"
    name = f"delta.`{location}`"
    spark.sql(f"CREATE TABLE {name} (id BIGINT) USING delta TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')")
    for statement in (f"INSERT INTO {name} SELECT id FROM range(4)", f"DELETE FROM {name} WHERE id = 1"):
        spark.sql(statement)
    spark.sql(f"INSERT INTO {name} VALUES (7)")
    before = [spark.rows(f"{name} VERSION AS OF {own}") for own in range(4)]
    disk.policy({"paths": [location], **NO_HISTORY}, limits={"allow_short_ages": True})
    harm(disk, f"{location}/_delta_log/{version:020}.json")

    assert remedies(repair(lakesweep)) == [("commit", "rebuild")]

    for checksum in (uri for uri in disk.files() if uri.endswith(".crc") and "/." not in uri):
        disk.delete(checksum)
    spark.forget_delta_logs()
    assert [spark.rows(f"{name} VERSION AS OF {own}") for own in range(4)] == before
    spark.sql(f"INSERT INTO {name} VALUES (8)")


@pytest.mark.parametrize("form", [{"parts": 2}, {"sidecar": "a.parquet"}, {}], ids=["part", "sidecar", "hint"])
def test_other_forms_of_checkpoint(spark, disk, lakesweep, form):
    log = DeltaLog(disk, features=["v2Checkpoint"] if "sidecar" in form else [])
    files = log.checkpoint(*map(add, log.append(1, 2, 3)), **form)
    log.append(4)
    disk.policy(log.scope | NO_HISTORY, limits={"allow_short_ages": True})
    hint = f"{log.location}/_delta_log/_last_checkpoint"
    harm(disk, files[0] if form else hint, "cut")

    assert remedies(repair(lakesweep)) == [("checkpoint", "rebuild")]

    spark.forget_delta_logs()
    assert log.ids() == [row["id"] for row in spark.rows(f"delta.`{log.location}`")] == [1, 2, 3, 4]
    assert json.loads(disk.get(hint))["version"] == 3

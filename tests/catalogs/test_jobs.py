"""Each job and command through a REST catalog and through PostgreSQL. PyIceberg writes and reads through the same."""

import json

import pytest

from testbed import erasing, traces
from testbed.aging import NO_HISTORY, day, retention, sweep
from testbed.iceberg import batch, churned_table, rows
from testbed.lakes import MONTH
from testbed.tables import Iceberg
from testbed.undoing import run, undo

RULE = {"tables": ["*"], "snapshots": {"older_than": "5d"}, "orphans": {"older_than": "3d"}}


def test_the_catalog_keeps_its_contract_and_the_selftest_leaves_nothing(lake, lakesweep):
    lake.catalog.create_namespace("db")
    flags = ("--bucket", "lake", "--database", "db", "--catalog", json.dumps(lake.catalog_keys))
    lake.catalog.create_table("db.other", batch(1).schema)
    before = lake.sizes("s3://lake")

    outcome = lakesweep("selftest", "--json", *flags)

    statuses = {check["name"]: check["status"] for check in outcome.json["checks"]}
    assert (outcome.code, statuses["catalog commits"]) == (0, "ok"), outcome.stdout
    assert {name for name in statuses if statuses[name] != "ok"} == {"versions", "VACUUM on Athena", "Hive retention"}
    assert (lake.catalog.list_tables("db"), lake.sizes("s3://lake")) == ([("db", "other")], before)


def test_init_then_expiry_and_orphans(lake, lakesweep):
    table = lake.age(churned_table(lake.catalog, "db.t", rewrites=3))
    table.manage_snapshots().create_tag(table.snapshots()[0].snapshot_id, "first").commit()
    lake.stray(table)
    assert lakesweep("init", "--catalog", json.dumps(lake.catalog_keys), "--state", lake.state).code == 0

    report = sweep(lakesweep)

    assert (report["expired_snapshots"], report["deleted"]["orphan"]["files"]) == (5, 1)
    assert lake.files(table) == lake.reachable(table)
    assert rows(table, table.snapshot_by_name("first").snapshot_id) == batch(0, 1).to_pylist()
    table.append(batch(8))
    assert rows(table) == batch(6, 7, 8).to_pylist()
    sweep(lakesweep, status="unchanged")


@pytest.mark.parametrize("version", ["1", "2"])
def test_retention_of_files_and_rows_and_its_undo(lake, lakesweep, version):
    table = Iceberg(lake, properties={"format-version": version})
    table.append((1, day(-2)))
    table.append((2, day(-1)), (3, day(1)))
    table.policy(**retention(column="day", rows=True))

    dropped = run(lakesweep)

    assert table.ids() == [3]
    table.append((4, day(2)))
    undo(lakesweep, dropped)
    assert table.ids() == [1, 2, 3, 4]


def test_compaction(lake, lakesweep):
    table = Iceberg(lake, partition="day")
    for id in range(6):
        table.append((id, day(0)), (id + 10, day(0)))
    table.mask(3)
    expected = table.rows()
    table.policy(compact={})

    sweep(lakesweep)

    assert (table.rows(), len(table.files()), table.masks()) == (expected, 1, 0)


def test_erasure_is_certified_and_leaves_no_trace(lake, lakesweep, aws):
    traces.keep_versions(aws)
    table = erasing.people("iceberg", lake)

    erasing.progress(erasing.erase(lakesweep), "complete")

    assert (table.ids(), traces.in_versions(aws, *erasing.SUBJECTS)) == (erasing.OTHERS, set())
    assert not any("previous-versions" in key for key in table.table.refresh().properties)


def test_archiving_audit_and_doctor(lake, lakesweep, s3):
    table = Iceberg(lake)
    (old,), _ = table.append((1, day(-100))), table.append((2, day(4000)))
    table.age(MONTH)
    tiers = [{"after": "30d", "class": "GLACIER_IR"}]
    table.policy(archive={"column": "day", "tiers": tiers})

    assert sweep(lakesweep)["archive"]["tagged_files"] == 1

    tags = s3.get_object_tagging(Bucket="lake", Key=old.removeprefix("s3://lake/"))["TagSet"]
    assert tags == [{"Key": "lakesweep-tier", "Value": "GLACIER_IR"}]
    table.policy(**retention(column="day"), **NO_HISTORY)
    assert lakesweep("audit", "--json").tables["db.t"]["status"] == "overdue"
    assert (lakesweep("doctor", "--json").json["findings"], table.ids()) == ([], [1, 2])


def test_repair_and_leftovers(lake, lakesweep):
    table, dropped = Iceberg(lake), Iceberg(lake, name="dropped")
    (lost,), _ = table.append((1,)), table.append((2,))
    lake.delete(lost)
    lake.catalog.drop_table("db.dropped")
    lake.policy(RULE)

    assert lakesweep("repair", "--tables", "db.t", "--yes", "--accept-loss").code == 0

    diagnosis = lakesweep("doctor", "--json").json
    assert (table.ids(), diagnosis["findings"]) == ([2], [])
    assert [folder["location"] for folder in diagnosis["leftovers"]] == [dropped.location]


@pytest.mark.rest
@pytest.mark.spark
@pytest.mark.parametrize("version", [2, 3])
def test_spark_writes_and_reads_through_the_rest_catalog(rest, spark, lakesweep, version):
    name = f"{spark.attach(rest)}.db.t"
    rest.catalog.create_namespace("db")
    options = f"'format-version' = '{version}', 'write.delete.mode' = 'merge-on-read'"
    spark.sql(f"CREATE TABLE {name} (id BIGINT, day DATE) USING iceberg TBLPROPERTIES ({options})")
    for id in range(6):
        spark.sql(f"INSERT INTO {name} SELECT /*+ COALESCE(1) */ id, DATE '{day(id - 1)}' FROM range({id}, 20, 10)")
    spark.sql(f"DELETE FROM {name} WHERE id = 3")
    rule = {"tables": ["db.t"], "compact": {"min_files": 2}, **retention(column="day"), **NO_HISTORY}
    rest.policy(rule, limits={"allow_short_ages": True})

    run(lakesweep), run(lakesweep)

    spark.sql(f"INSERT INTO {name} VALUES (99, NULL)")
    assert sorted(row["id"] for row in spark.rows(name)) == [1, 2, 4, 5, 11, 12, 13, 14, 15, 99]
    assert len([uri for uri in rest.files() if uri.endswith(".parquet")]) == 2


@pytest.mark.postgres
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ca_file": None}, "certificate"),
        ({"password": {"env": "WRONG"}}, "password authentication failed"),
        ({"url": "postgresql://lakesweep@127.0.0.1:{closed}/postgres"}, "onnect"),
    ],
    ids=["unknown certificate", "wrong password", "down"],
)
def test_postgres_that_cannot_be_trusted_or_reached_fails_the_run(postgres, lakesweep, closed_port, change, cause):
    table = postgres.age(churned_table(postgres.catalog, "db.t"))
    keys = json.loads(json.dumps(postgres.catalog_keys | change).replace("{closed}", str(closed_port)))
    postgres.policy(RULE, catalog=keys)
    before = postgres.files(table)

    outcome = lakesweep("apply", "--yes", "--json", env={"WRONG": "guess-123", "RUST_LOG": "trace"})

    assert (outcome.code, cause in outcome.json["error"], postgres.files(table)) == (1, True, before), outcome.stdout
    assert not traces.holds([outcome.stdout, outcome.stderr], "guess-123", "pass word")

"""`lakesweep audit` on Hive tables and plain folders."""

from datetime import timedelta

import pytest

from test_audit import ago, audit, oldest, run
from testbed.aging import NO_LIMIT
from testbed.hive import HiveTable


def keep(lake, scope, **keys):
    lake.policy({**scope, "retention": {"delete_after": "90d", **keys}}, limits=NO_LIMIT)


def test_a_hive_partition_is_overdue_until_it_and_its_versions_are_gone(aws, cloud, lakesweep):
    table = HiveTable(aws, {"day": "date"})
    for value in (ago(200), ago(10), "__HIVE_DEFAULT_PARTITION__"):
        table.add(value)
    keep(cloud, {"tables": ["db.t"]}, column="day")
    found = audit(lakesweep, "overdue")
    assert (oldest(found), found["gone_by"]) == ((str(ago(200)), "live", None), str(ago(-1)))
    assert found["undated"]["files"] == 1

    aws.s3.set_versioning("lake")
    run(lakesweep)
    assert oldest(audit(lakesweep, "overdue")) == (str(ago(200)), "noncurrent_version", None)

    aws.s3.expire_noncurrent("s3://lake/")
    assert audit(lakesweep, "ok")["oldest"] == str(ago(10))


def test_a_hive_partition_is_due_from_its_last_day(aws, cloud, lakesweep):
    month = ago(91).replace(day=1)
    HiveTable(aws, {"year": "int", "month": "int"}).add(month.year, month.month)
    keep(cloud, {"tables": ["db.t"]}, column=["year", "month"])

    found = audit(lakesweep, "ok")

    next_month = (month + timedelta(days=31)).replace(day=1)
    assert (found["oldest"], found["due_by"]) == (str(month), str(next_month + timedelta(days=93)))


def test_a_folder_that_two_partitions_share_holds_the_days_of_both(aws, cloud, lakesweep):
    table = HiveTable(aws, {"day": "date"})
    for value in (ago(80), ago(10)):
        table.add(value, location=f"{table.location}/both")
    keep(cloud, {"tables": ["db.t"]}, column="day")

    assert audit(lakesweep, "ok")["oldest"] == str(ago(80))


def test_files_that_runs_cannot_reach_in_a_hive_table_get_no_date(aws, cloud, lakesweep):
    table = HiveTable(aws, {"day": "date"})
    table.add(ago(200), location="s3://lake/elsewhere")
    aws.s3.put(f"{table.location}/day={ago(300)}/unregistered.parquet")
    keep(cloud, {"tables": ["db.t"]}, column="day")

    holdings = audit(lakesweep, "overdue")["holdings"]

    assert [(each["pin"], each["oldest"], each["gone_by"]) for each in holdings] == [
        ("orphan", str(ago(300)), None),
        ("live", str(ago(200)), None),
    ]


def test_a_projected_table_is_dated_by_its_folders(aws, cloud, lakesweep):
    table = HiveTable(aws, {"day": "string"}, **{"projection.enabled": "true", "projection.day.format": "yyyyMMdd"})
    aws.s3.put(f"{table.location}/day={ago(200):%Y%m%d}/part-0.parquet")
    keep(cloud, {"tables": ["db.t"]}, column="day")

    assert oldest(audit(lakesweep, "overdue")) == (str(ago(200)), "live", None)


def test_a_folder_is_dated_by_its_layout_and_only_where_the_rule_selects(lake, lakesweep):
    folder = f"{lake.warehouse}/landing"
    for key in (f"{ago(200):%Y/%m/%d}/a.csv", f"{ago(300):%Y/%m/%d}/b.txt", f"{ago(3):%Y/%m/%d}/c.csv", "README"):
        lake.put(f"{folder}/{key}")
    keep(lake, {"paths": [folder]}, layout="%Y/%m/%d", files="*.csv")
    found = audit(lakesweep, "overdue")
    assert (found["format"], found["oldest"], found["overdue"]["files"]) == ("folder", str(ago(200)), 1)

    run(lakesweep)

    clean = audit(lakesweep, "ok")
    assert (clean["oldest"], clean["gone_by"]) == (str(ago(3)), str(ago(3 - 91 - 1)))


@pytest.mark.parametrize(("days", "status"), [(93, "ok"), (94, "overdue")])
def test_a_folder_is_dated_by_modification(disk, lakesweep, days, status):
    disk.put(f"{disk.warehouse}/landing/a.csv", age=timedelta(days=days))
    keep(disk, {"paths": [f"{disk.warehouse}/landing"]}, by="modified")

    assert audit(lakesweep, status)["oldest"] == str(ago(days))


@pytest.mark.parametrize("keys", [{"layout": "dt=%Y-%m-%d"}, {"column": "day"}])
def test_a_folder_that_the_rule_cannot_date_is_unaudited(disk, lakesweep, keys):
    disk.put(f"{disk.warehouse}/landing/{ago(200):%Y/%m/%d}/a.csv")
    keep(disk, {"paths": [f"{disk.warehouse}/landing"]}, **keys)

    assert "date" in audit(lakesweep, "unaudited")["reason"]

"""`archive` tags the live data files that are due, and nothing else, and the bucket's rules move them."""

from datetime import UTC, datetime, time, timedelta

import pytest

from sweeps import ids
from testbed.aging import NO_HISTORY, NO_LIMIT, sweep
from testbed.archiving import (
    FORMATS,
    TAG,
    TIERS,
    Dated,
    ago,
    dated,
    iceberg_files,
    iceberg_rows,
    tagged,
    tiers,
)
from testbed.avro import Avro
from testbed.delta import DeltaLog
from testbed.hive import HiveTable
from testbed.samples import IcebergCopy, samples
from testbed.tiers import SMALLEST_MOVED

LAKE = "s3://lake/"
TAGGING = "s3:*ObjectTagging"
every_format = pytest.mark.parametrize("format", FORMATS)


def counts(tallies):
    return {name: tally["files"] for name, tally in tallies.items()}


def many_files(aws, cloud, number):
    table = dated(aws, cloud, "folder", ())
    return table, [cloud.put(f"{table.name}/{ago(100):%Y/%m/%d}/{index:03}.parquet") for index in range(number)]


@every_format
def test_each_file_ends_in_its_class_and_everything_else_in_standard(aws, cloud, lakesweep, format):
    table = dated(aws, cloud, format, (0, 30, 31, 365, 366))
    expected = table.by_file({31: "GLACIER_IR", 365: "GLACIER_IR", 366: "DEEP_ARCHIVE"})

    plan = sweep(lakesweep, plan=True)["archive"]
    assert [request.operation for request in aws.requests("s3:*") if request.method not in ("GET", "HEAD")] == []
    report = sweep(lakesweep)["archive"]

    assert plan == report
    assert (report["tagged_files"], counts(report["to_move"])) == (3, {"GLACIER_IR": 2, "DEEP_ARCHIVE": 1})
    assert report["offline_before"] == f"{ago(365)}T00:00:00Z"
    assert tagged(aws) == expected
    aws.s3.tiers.run_lifecycle("lake")
    assert aws.s3.tiers.classes(LAKE) == expected

    aws.clear_requests()
    settled = sweep(lakesweep, status="unchanged")["archive"]
    assert (counts(settled["classes"]), settled["to_move"]) == ({"STANDARD": 2, "GLACIER_IR": 2, "DEEP_ARCHIVE": 1}, {})
    assert aws.requests("s3:*", lambda request: request.subject in table.files.values()) == []


@every_format
def test_with_no_column_the_objects_own_age_counts_and_old_metadata_stays(aws, cloud, lakesweep, format):
    table = dated(aws, cloud, format)
    aws.s3.backdate(LAKE, timedelta(days=500))
    aws.s3.backdate(table.files[100], timedelta(days=-400))
    aws.s3.backdate(table.files[400], timedelta(days=-499))
    table.policy(column=None, layout=None)

    sweep(lakesweep)

    assert tagged(aws) == table.by_file({5: "DEEP_ARCHIVE", 100: "GLACIER_IR"})


@pytest.mark.parametrize("source", samples("iceberg"))
def test_of_another_engines_iceberg_table_only_live_data_files_are_tagged(aws, cloud, lakesweep, source):
    copy = IcebergCopy(source, cloud)
    (head,) = (s for s in copy.metadata["snapshots"] if s["snapshot-id"] == copy.metadata["current-snapshot-id"])
    manifests = [entry["manifest_path"] for entry in Avro.parse(cloud.get(head["manifest-list"])).records]
    entries = [entry for uri in manifests for entry in Avro.parse(cloud.get(uri)).records if entry["status"] != 2]
    data = {entry["data_file"]["file_path"] for entry in entries if not entry["data_file"].get("content")}
    cloud.put(f"{copy.location}/data/stray.parquet", age=timedelta(days=30))
    cloud.policy({"tables": ["db.t"], "archive": {"tiers": tiers(GLACIER=10)}})

    sweep(lakesweep)

    assert set(tagged(aws)) == data


@pytest.mark.parametrize("format", ["hive", "folder"])
def test_hidden_files_are_not_data(aws, cloud, lakesweep, format):
    table = dated(aws, cloud, format)
    for name in ("_SUCCESS", "_common_metadata", ".part-0.parquet.crc", "_temporary/0/part-1.parquet"):
        cloud.put(f"{table.files[400].rpartition('/')[0]}/{name}")
    sweep(lakesweep)
    assert tagged(aws) == table.due


def test_a_folder_that_holds_a_table_is_refused_whole(aws, cloud, lakesweep):
    dated(aws, cloud, "folder")
    DeltaLog(cloud, f"landing/{ago(400):%Y/%m/%d}/inner").append(1)
    assert "_delta_log" in sweep(lakesweep, status="refused")["reason"]
    assert tagged(aws) == {}


def test_a_table_on_local_disk_is_refused(disk, lakesweep):
    disk.policy(DeltaLog(disk).scope | {"archive": {"tiers": TIERS}})
    assert "only S3 has storage classes" in sweep(lakesweep, status="refused")["reason"]


def test_a_file_is_only_as_old_as_its_youngest_row(aws, cloud, lakesweep):
    dated(aws, cloud, "iceberg", (5,))
    table = cloud.catalog.load_table("db.t")
    table.update_spec().remove_field("day").commit()
    added = []
    for ages in ((400, 5), (400, 100), (400, 500)):
        before = cloud.files()
        table.append(iceberg_rows(ages))
        added += [uri for uri in cloud.files() - before if uri.endswith(".parquet")]

    sweep(lakesweep)

    assert tagged(aws) == {added[1]: "GLACIER_IR", added[2]: "DEEP_ARCHIVE"}


def test_hive_partitions_with_no_date_or_outside_the_table_stay_and_are_reported(aws, cloud, lakesweep):
    hive = HiveTable(aws, {"day": "string"})
    old = hive.add(ago(400))
    hive.add("__HIVE_DEFAULT_PARTITION__")
    hive.add("soon")
    hive.add(ago(401), location="s3://lake/elsewhere")
    Dated(aws, cloud, "db.t", {}, {"column": "day"}).policy()

    report = sweep(lakesweep)

    assert (tagged(aws), report["archive"]["undated"]["files"]) == ({old: "DEEP_ARCHIVE"}, 2)
    assert any("Athena skips" in note for note in report["notes"])
    assert any("outside the table's location" in note for note in report["notes"])


def test_the_owners_tags_are_kept_and_a_full_set_fails_the_table(aws, cloud, lakesweep):
    table = dated(aws, cloud, "folder")
    nine = {f"key {index}": "a=b+c/é" * (index % 2) for index in range(9)}
    aws.s3.tiers.set_tags(table.files[100], nine)
    aws.s3.tiers.set_tags(table.files[400], nine | {"tenth": "x"})

    report = sweep(lakesweep, status="failed")

    assert table.files[400] in report["reason"]
    assert aws.s3.tiers.tags(LAKE) == {
        table.files[100]: nine | {TAG: "GLACIER_IR"},
        table.files[400]: nine | {"tenth": "x"},
    }


def test_a_small_file_is_tagged_but_promises_no_saving(aws, cloud, lakesweep):
    table = dated(aws, cloud, "folder", (400,))
    aws.s3.tiers.inflate(table.files[400], SMALLEST_MOVED - 1)

    report = sweep(lakesweep)["archive"]

    assert tagged(aws) == table.due
    assert (report["too_small"], report["to_move"]) == ({"files": 1, "bytes": SMALLEST_MOVED - 1}, {})
    assert (report["monthly_saving"], report["break_even_months"]) == (0, None)


@pytest.mark.parametrize(("name", "days"), [("DEEP_ARCHIVE", 0), ("STANDARD_IA", 30)])
def test_an_old_partition_rewritten_today_moves_as_soon_as_s3_allows(aws, cloud, lakesweep, name, days):
    cold = dated(aws, cloud, "iceberg", (5, 400))
    cold.policy(tiers=tiers(**{name: 365}))
    table = cloud.age(cloud.catalog.load_table("db.t"), timedelta(days=400))
    sweep(lakesweep)
    table.dynamic_partition_overwrite(iceberg_rows([400]))
    rewritten = iceberg_files(table)[400]
    assert rewritten != cold.files[400]

    assert sweep(lakesweep)["archive"]["tagged_files"] == 1

    first_chance = datetime.combine(ago(-1 - days), time(), UTC)
    aws.s3.tiers.run_lifecycle("lake", first_chance - timedelta(seconds=1))
    assert aws.s3.tiers.classes(rewritten) == {}
    aws.s3.tiers.run_lifecycle("lake", first_chance)
    assert aws.s3.tiers.classes(rewritten) == {rewritten: name}


def test_a_file_written_again_with_the_same_bytes_is_tagged_again(aws, cloud, lakesweep):
    table = dated(aws, cloud, "folder", (400,))
    aws.s3.backdate(LAKE, timedelta(days=1))
    sweep(lakesweep)
    cloud.put(table.files[400])
    assert tagged(aws) == {}
    sweep(lakesweep)
    assert tagged(aws) == table.due


def test_tags_follow_a_change_of_policy_both_ways(aws, cloud, lakesweep):
    table = dated(aws, cloud, "folder")
    aws.s3.tiers.set_tags(table.files[100], {"owner": "finance"})
    sweep(lakesweep)

    table.policy(tiers=tiers(GLACIER_IR=200))
    report = sweep(lakesweep)["archive"]
    assert (report["tagged_files"], report["untagged_files"]) == (1, 1)
    assert aws.s3.tiers.tags(LAKE) == {table.files[100]: {"owner": "finance"}, table.files[400]: {TAG: "GLACIER_IR"}}

    table.policy()
    sweep(lakesweep)
    assert tagged(aws) == table.due


def test_offline_files_that_the_policy_now_wants_online_are_reported(aws, cloud, lakesweep):
    table = dated(aws, cloud, "folder")
    sweep(lakesweep)
    aws.s3.tiers.run_lifecycle("lake")
    table.policy(tiers=tiers(GLACIER_IR=30, DEEP_ARCHIVE=730))

    assert sweep(lakesweep)["archive"]["offline_too_soon"]["files"] == 1
    assert "lakesweep restore" in lakesweep("plan").stdout


def test_without_its_record_a_run_reads_the_tags_and_puts_back_a_missing_one(aws, cloud, lakesweep):
    table = dated(aws, cloud, "folder")
    sweep(lakesweep)
    aws.s3.tiers.set_tags(table.files[400], {})
    (record,) = (uri for uri in aws.s3.uris(cloud.state) if uri.endswith(".tiers"))
    cloud.delete(record)
    aws.clear_requests()

    sweep(lakesweep)

    assert [request.subject for request in aws.requests("s3:PutObjectTagging")] == [table.files[400]]
    assert tagged(aws) == table.due


@pytest.mark.parametrize("operation", ["s3:GetObjectTagging", "s3:PutObjectTagging"])
def test_denied_tagging_fails_the_table_and_the_next_run_does_only_the_rest(aws, cloud, lakesweep, operation):
    table = dated(aws, cloud, "hive")
    aws.faults.deny(operation, match=table.files[400])

    report = sweep(lakesweep, status="failed")

    assert operation in report["reason"]
    assert (report["archive"]["tagged_files"], tagged(aws)) == (1, table.by_file({100: "GLACIER_IR"}))
    aws.faults.clear()
    aws.clear_requests()
    sweep(lakesweep)
    assert {request.subject for request in aws.requests(TAGGING)} == {table.files[400]}
    assert tagged(aws) == table.due


@pytest.mark.parametrize("operation", ["s3:GetObjectTagging", "s3:PutObjectTagging"])
def test_a_file_that_is_deleted_meanwhile_is_no_failure(aws, cloud, lakesweep, operation):
    table = dated(aws, cloud, "folder")
    aws.faults.before(operation, lambda request: cloud.delete(request.subject), match=table.files[400])
    assert sweep(lakesweep)["archive"]["tagged_files"] == 1


def test_a_run_in_the_shortest_steps_tags_each_file_once(aws, cloud, lakesweep):
    _, files = many_files(aws, cloud, 140)

    report = sweep(lakesweep, "--step-ms", 0)["archive"]

    assert (report["tagged_files"], report["too_small"]["files"]) == (140, 140)
    assert (set(tagged(aws)), len(aws.requests(TAGGING))) == (set(files), 280)
    assert len(aws.requests("s3:PutObject", ".tiers")) > 1


def test_a_listing_goes_on_in_the_next_step_and_counts_each_file_once(aws, cloud, lakesweep):
    _, files = many_files(aws, cloud, 30)
    aws.s3.page_size = 7

    report = sweep(lakesweep, "--step-ms", 0)["archive"]

    assert (report["tagged_files"], report["too_small"]["files"], set(tagged(aws))) == (30, 30, set(files))
    assert len(aws.requests("s3:PutObject", "/archive.json")) >= 5


def test_a_failure_in_an_early_step_is_not_forgotten(aws, cloud, lakesweep):
    _, files = many_files(aws, cloud, 70)
    aws.faults.deny("s3:PutObjectTagging", match=files[0])

    assert "1 file could not be tagged" in sweep(lakesweep, "--step-ms", 0, status="failed")["reason"]
    assert set(tagged(aws)) == set(files[1:])


@every_format
def test_minimum_retention_does_not_block_archiving(aws, cloud, lakesweep, format):
    table = dated(aws, cloud, format)
    table.policy({"keep_at_least": "7y"})

    outcome = lakesweep("apply", "--yes", "--json")

    assert (outcome.code, tagged(aws)) == (0, table.due), outcome
    assert aws.requests("s3:Delete*") == []


@every_format
def test_retention_and_vacuum_delete_offline_files_without_reading_them(aws, cloud, lakesweep, format):
    table = dated(aws, cloud, format, (5, 100, 400, 800))
    sweep(lakesweep)
    aws.s3.tiers.run_lifecycle("lake")
    assert aws.s3.tiers.classes(LAKE) == table.due
    table.policy({"retention": table.basis | {"delete_after": "500d"}} | NO_HISTORY, {"limits": NO_LIMIT})

    sweep(lakesweep)
    assert lakesweep("apply", "--yes").code == 0

    assert {age for age, uri in table.files.items() if uri in cloud.files()} == {5, 100, 400}
    assert aws.requests("s3:GetObject", lambda request: request.subject in table.files.values()) == []


def test_a_plan_does_not_count_on_files_that_retention_takes_in_the_same_run(aws, cloud, lakesweep):
    table = dated(aws, cloud, "iceberg", (5, 100, 800))
    table.policy({"retention": {"column": "day", "delete_after": "700d"}})

    assert sweep(lakesweep, plan=True)["archive"] == sweep(lakesweep)["archive"]
    assert (ids(cloud.catalog.load_table("db.t")), tagged(aws)) == ([5, 100], table.by_file({100: "GLACIER_IR"}))

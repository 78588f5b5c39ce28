"""The places where a person outlasts their rows, and the requests that must still come to an end."""

import json
import uuid
from datetime import timedelta
from urllib.parse import quote

import deltalake
import pyarrow as pa
import pytest
from pyiceberg.types import StringType

from testbed import delta, traces
from testbed.aging import NO_HISTORY, NO_LIMIT, day, retention
from testbed.erasing import ADA, OTHERS, SUBJECTS, ZED, certificates, erase, open_requests, people, progress
from testbed.tables import FORMATS, Delta, Iceberg, create
from testbed.undoing import run
from waiting import days_until, let_pass, scheduled

every_format = pytest.mark.parametrize("format", FORMATS)
DEFAULTS = {"snapshots": {}, "orphans": {}}


def imported(lake, table, *rows):
    """A file outside the table's location, which the table takes on as it is."""
    data = pa.Table.from_pylist([dict(zip(table.schema.names, row, strict=True)) for row in rows], table.schema)
    uri = lake.put(f"{lake.warehouse}/hive/part-0.parquet", delta.parquet(data))
    table.table.refresh().add_files([uri])
    return uri


def test_a_dropped_column_is_rewritten_out_of_its_files(disk, lakesweep):
    table = people("iceberg", disk)
    table.table.update_schema().delete_column("who").add_column("email", StringType()).commit()
    progress(erase(lakesweep, column="email"), "complete")
    assert (table.ids(), traces.in_files(disk, *SUBJECTS)) == (list(range(1, 8)), set())


@every_format
def test_the_bounds_of_a_persons_other_columns_go_too(disk, lakesweep, format):
    table = create(format, disk)
    table.append((500101, day(0), "bob"), (500102, day(0), ADA), (500103, day(0), "cy"))
    table.policy(**NO_HISTORY)
    progress(erase(lakesweep, values=(500102,), column="id"), "complete")
    assert traces.in_files(disk, ADA) == set()


@pytest.mark.parametrize(
    ("properties", "state"),
    [
        ({"totalSize": "500102"}, "complete"),
        ({"whole-load": "qzx"}, "complete"),
        ({"lastWho": "qzx"}, "found"),
        ({"complaint": "500102"}, "found"),
    ],
)
def test_a_value_in_a_property_is_a_trace_only_where_it_may_mean_the_person(disk, lakesweep, properties, state):
    table = Iceberg(disk, properties=properties)
    table.append((1, day(0), "qzx"), (2, day(0), "500102"), (3, day(0), "cy"))
    table.policy(**NO_HISTORY)
    progress(erase(lakesweep, values=("qzx", "500102")), state)
    assert (table.ids(), bool(certificates(disk))) == ([3], state == "complete")


def test_an_imported_file_that_only_a_tag_keeps_withholds_the_certificate(disk, lakesweep):
    table = Iceberg(disk)
    file = imported(disk, table, (1, day(0), ZED), (2, day(0), "bob"))
    table.table.manage_snapshots().create_tag(table.table.current_snapshot().snapshot_id, "year-end").commit()
    table.delete("id = 1")
    table.policy(**NO_HISTORY)
    assert any(file.removeprefix("file://") in blocker for blocker in progress(erase(lakesweep), "blocked")["blockers"])


def test_a_row_that_arrives_in_a_clean_table_while_another_waits_is_erased_before_the_certificate(disk, lakesweep):
    waiting, clean = people("iceberg", disk), Iceberg(disk, name="mailings")
    clean.append((1, day(0), "bob"))
    disk.policy({"tables": ["db.*"], **DEFAULTS})
    assert erase(lakesweep).tables[clean.name]["erasures"][0]["state"] == "complete"
    clean.append((2, day(0), ZED))
    disk.policy({"tables": ["db.*"], **NO_HISTORY}, limits=NO_LIMIT)

    lakesweep("apply", "--yes", "--tables", waiting.name)
    assert certificates(disk) == set()
    lakesweep("apply", "--yes")

    assert (clean.ids(), traces.in_files(disk, *SUBJECTS), len(certificates(disk))) == ([1], set(), 1)


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("raw.parquet", delta.parquet(pa.table({"body": [json.dumps({"email": ZED})]}))),
        ("access.log", f"GET /?to={quote(ZED.upper())}&x=1".encode()),
        (f"{ZED}.csv", b"order,total\n1,9.50\n"),
    ],
    ids=["json_in_parquet", "url_encoded", "name"],
)
def test_a_stray_file_is_found_by_its_text_or_its_name_and_our_records_forget_it(disk, lakesweep, name, body):
    table = people("iceberg", disk)
    disk.put(f"{table.location}/data/earlier/{name}", body)
    run(lakesweep)
    hidden = disk.put(f"{table.location}/_export/{name}", body)

    progress(erase(lakesweep), "found")

    disk.delete(hidden)
    scheduled(lakesweep, "complete")
    assert traces.in_files(disk, *SUBJECTS) == set()


def test_a_snapshots_summary_that_names_somebody_goes_from_every_metadata_file(disk, lakesweep):
    table = people("iceberg", disk)
    rows = pa.Table.from_pylist([{"id": 8, "who": "flo"}], table.schema)
    table.table.refresh().append(rows, snapshot_properties={"requested-by": ZED})
    progress(erase(lakesweep), "complete")
    assert (table.ids(), traces.in_files(disk, *SUBJECTS)) == ([*OTHERS, 8], set())


def test_a_copy_of_the_identifiers_that_a_kill_left_is_removed(disk, lakesweep):
    people("iceberg", disk)
    erase(lakesweep, "--store-only")
    (record,) = map(disk.path, open_requests(disk))
    record.rename(record.with_name(f".{uuid.uuid4()}.tmp"))
    progress(erase(lakesweep), "complete")
    assert traces.in_files(disk, *SUBJECTS) == set()


def test_undo_cannot_bring_a_certified_person_back(disk, lakesweep):
    table = Iceberg(disk)
    imported(disk, table, (1, day(-9), ZED))
    table.append((2, day(0), "bob"))
    table.policy(**retention(column="day"))
    dropped = run(lakesweep)
    table.policy(**NO_HISTORY)
    run(lakesweep)
    progress(erase(lakesweep), "complete")
    assert (lakesweep("undo", dropped, "--yes", "--force").code, table.ids()) == (1, [2])


@every_format
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_killed_erasure_certifies_its_true_number_of_rows(aws, cloud, lakesweep, format, moment):
    people(format, cloud)
    erase(lakesweep, "--store-only")
    commit = ("glue:UpdateTable", "") if format == "iceberg" else ("s3:PutObject", "_delta_log/")
    gate = aws.faults.block(commit[0], moment, match=commit[1])
    process = lakesweep.spawn("apply", "--yes")
    gate.wait()
    process.kill()
    process.wait()
    gate.drop()
    cloud.delete(*cloud.sizes(f"{cloud.state}/leases"))
    assert scheduled(lakesweep, "complete")["deleted_rows"] == 2


@pytest.mark.parametrize(("format", "policy"), [("iceberg", "init"), ("iceberg", "default"), ("delta", "default")])
def test_a_table_that_nobody_writes_to_is_certified_within_a_month(disk, lakesweep, format, policy):
    table = people(format, disk)
    table.policy({"limits": {}}, **DEFAULTS)
    if policy == "init":
        (disk.folder / "lakesweep.yaml").unlink()
        assert lakesweep("init", "--sqlite", disk.database, "--state", "state").code == 0
    days = days_until(progress(erase(lakesweep), "waiting")["complete_by"])
    let_pass(table, timedelta(days=days, minutes=1))
    scheduled(lakesweep, "complete")
    assert (days < 10, traces.in_files(disk, *SUBJECTS)) == (True, set())


def test_a_table_that_is_dropped_with_its_files_keeps_no_request_open(disk, lakesweep):
    people("iceberg", disk)
    Iceberg(disk, name="scratch").append((1, day(0), ZED))
    disk.policy({"tables": ["db.*"], **NO_HISTORY}, limits=NO_LIMIT)
    erase(lakesweep, "--store-only")
    disk.catalog.purge_table("db.scratch")
    run(lakesweep)
    assert (len(certificates(disk)), traces.in_files(disk, *SUBJECTS)) == (1, set())


def test_an_old_version_in_deep_archive_is_restored_read_and_kept_if_it_is_clean(aws, cloud, lakesweep):
    traces.keep_versions(aws)
    table = people("iceberg", cloud)
    old = cloud.put(f"{table.location}/data/old.parquet", delta.parquet(pa.table({"who": ["bob"]})))
    aws.s3.tiers.move(old, "DEEP_ARCHIVE")
    cloud.delete(old)
    progress(erase(lakesweep), "waiting")
    aws.s3.tiers.finish_restores()
    progress(erase(lakesweep), "complete")
    assert old in aws.s3.noncurrent(old)


def test_a_year_in_another_columns_delete_is_nobody(disk, lakesweep):
    table = Delta(disk, properties={"delta.enableExpiredLogCleanup": "false"})
    table.append((1, day(-400), "bob"), (2, day(0), "cy"))
    table.delete("day < '2024-01-01'")
    table.policy(**NO_HISTORY)
    outcome = lakesweep(
        "erase",
        "--tables",
        "*",
        "--column",
        "id",
        "--values",
        disk.path(disk.put(f"{disk.warehouse}/ids", b"2024")),
        "--verify-only",
    )
    assert outcome.code == 0, outcome


def test_our_checkpoint_keeps_the_statistics_of_the_other_files(disk, lakesweep):
    struct_only = {"delta.checkpoint.writeStatsAsJson": "false", "delta.checkpoint.writeStatsAsStruct": "true"}
    table = people("delta", disk, properties=struct_only)
    table.checkpoint()
    progress(erase(lakesweep), "complete")
    files = pa.table(deltalake.DeltaTable(table.name).get_add_actions(flatten=True))
    assert sorted(files["min.id"].to_pylist()) == [2, 6]


@every_format
def test_a_byte_that_is_no_utf_8_is_kept_as_it_is(disk, lakesweep, format):
    table = create(format, disk, pa.schema([("id", pa.int64()), ("who", pa.string()), ("agent", pa.string())]))
    agents = pa.array([b"a", b"caf\xe9", b"z"]).view(pa.string())
    table.write(pa.table({"id": [1, 2, 3], "who": [ZED, "bob", "cy"], "agent": agents}, table.schema))
    table.policy(**NO_HISTORY)
    progress(erase(lakesweep), "complete")
    (file,) = (uri for uri in disk.sizes(table.location) if uri.endswith(".parquet") and "_delta_log" not in uri)
    assert table.parquet(file).read()["agent"].cast(pa.binary()).to_pylist() == [b"caf\xe9", b"z"]


def test_audit_sees_an_imported_file_that_retention_could_only_drop(disk, lakesweep):
    table = Iceberg(disk)
    file = imported(disk, table, (1, day(-400), ZED))
    table.append((2, day(400), "bob"))
    table.policy(**retention(column="day"), **NO_HISTORY)
    for _ in range(2):
        run(lakesweep)
    assert lakesweep("audit").code == 1
    disk.delete(file)
    assert lakesweep("audit").code == 0


def test_audit_sees_an_old_file_outside_a_folders_layout(disk, lakesweep):
    disk.put(f"{disk.warehouse}/landing/2999/01/01/a.csv")
    disk.policy({"paths": [f"{disk.warehouse}/landing"], "retention": {"layout": "%Y/%m/%d", "delete_after": "30d"}})
    assert lakesweep("audit").code == 0
    disk.put(f"{disk.warehouse}/landing/dt=old/customers.csv", age=timedelta(days=900))
    assert lakesweep("audit").code == 1

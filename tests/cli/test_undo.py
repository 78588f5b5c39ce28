"""`undo`: a wrong `delete_after` is applied and taken back, and other people's readers judge the result."""

import json

import pytest

from sweeps import untouched
from testbed import dated, tables
from testbed.aging import NO_HISTORY, day, retention
from testbed.undoing import run, undo

every_format = pytest.mark.parametrize("format", dated.FORMATS)
with_a_log = pytest.mark.parametrize("format", tables.FORMATS)


@pytest.fixture
def versioned(aws, cloud):
    aws.s3.set_versioning("lake")
    return cloud


def expire_history(lakesweep, table):
    """Keeps only the current version of an Iceberg or Delta table."""
    table.policy(**NO_HISTORY)
    run(lakesweep)


@every_format
def test_the_rows_come_back_later_writes_stay_and_a_second_undo_changes_nothing(aws, versioned, lakesweep, format):
    table = dated.create(format, aws, versioned)
    wrong = run(lakesweep)
    table.add(4, 1)
    table.add(5, -1)
    assert table.ids() == [3, 4, 5]
    with untouched(versioned):
        planned = undo(lakesweep, wrong, "--dry-run")

    done = undo(lakesweep, wrong)

    assert table.ids() == [1, 2, 3, 4, 5]
    assert (done["restored_files"], done["lost_files"], planned["restored_files"]) == (2, 0, 2)
    assert done["restored_bytes"] == planned["restored_bytes"] > 0
    with untouched(versioned):
        undo(lakesweep, wrong, status="unchanged")
    assert table.ids() == [1, 2, 3, 4, 5]


@with_a_log
def test_a_table_on_disk_needs_no_versions_while_its_history_holds_the_files(aws, disk, lakesweep, format):
    table = dated.create(format, aws, disk)
    undo(lakesweep, run(lakesweep))
    expire_history(lakesweep, table.table)
    assert table.ids() == [1, 2, 3]


@with_a_log
def test_files_come_back_from_their_versions_after_history_has_expired(aws, versioned, lakesweep, format):
    table = dated.create(format, aws, versioned)
    before = table.table.files()
    wrong = run(lakesweep)
    table.add(4, 1)
    expire_history(lakesweep, table.table)
    assert len(before - versioned.files()) == 2

    assert undo(lakesweep, wrong)["restored_files"] == 2

    assert table.ids() == [1, 2, 3, 4]
    expire_history(lakesweep, table.table)
    assert table.ids() == [1, 2, 3, 4]


@with_a_log
@pytest.mark.parametrize("expired", [False, True], ids=["in_history", "expired"])
def test_rows_that_were_cut_out_of_a_file_come_back_once(versioned, lakesweep, format, expired):
    table = tables.create(format, versioned)
    table.append((1, day(-1), "a"), (2, day(0), "b"), (3, day(-2), "c"), (4, None, "d"), (5, day(1), "e"))
    table.append((6, day(-1), "f"))
    table.mask(3)
    original = table.rows()
    table.policy(**retention(column="day", rows=True))
    wrong = run(lakesweep)
    assert table.ids() == [2, 4, 5]
    table.delete("id = 5")
    table.append((7, day(2), "later"))
    if expired:
        expire_history(lakesweep, table)

    assert undo(lakesweep, wrong)["restored_rows"] == 2

    assert table.ids() == [1, 2, 4, 6, 7]
    assert table.rows("id < 7") == [row for row in original if row["id"] != 5]
    undo(lakesweep, wrong, status="unchanged")


@with_a_log
def test_a_row_that_was_deleted_before_the_drop_stays_deleted(versioned, lakesweep, format):
    table = tables.create(format, versioned)
    table.append((1, day(-1)), (2, day(-1)))
    table.append((3, day(0)))
    table.mask(2)
    table.policy(**retention(column="day"))
    wrong = run(lakesweep)
    expire_history(lakesweep, table)

    undo(lakesweep, wrong)

    assert table.ids() == [1, 3]


@with_a_log
def test_a_second_undo_does_not_bring_back_what_was_deleted_since_the_first(aws, disk, lakesweep, format):
    table = dated.create(format, aws, disk)
    wrong = run(lakesweep)
    undo(lakesweep, wrong)
    table.table.delete("id = 1")

    undo(lakesweep, wrong, status="unchanged")

    assert table.ids() == [2, 3]


@every_format
def test_a_lost_file_is_named_and_nothing_changes_without_partial(aws, versioned, lakesweep, format):
    table = dated.create(format, aws, versioned)
    gone = table.add(0, -3)
    wrong = run(lakesweep)
    if format in tables.FORMATS:
        versioned.delete(gone)
    aws.s3.expire_noncurrent(gone)

    with untouched(versioned):
        refused = lakesweep("undo", wrong, "--yes", "--json")

    report = refused.json["tables"][0]
    assert (refused.code, report["undo"]["lost_files"], table.ids()) == (1, 1, [3])
    assert [gone.endswith(key) for key in report["undo"]["lost"]] == [True]
    assert "--partial" in report["reason"]
    done = undo(lakesweep, wrong, "--partial", status="failed")
    assert (done["restored_files"], done["lost_files"], table.ids()) == (2, 1, [1, 2, 3])


def test_a_folder_in_a_bucket_without_versions_is_reported_as_lost(aws, cloud, lakesweep):
    table = dated.create("folder", aws, cloud)
    outcome = lakesweep("undo", run(lakesweep), "--yes", "--json")
    assert (outcome.code, outcome.json["tables"][0]["undo"]["lost_files"], table.ids()) == (1, 2, [3])


def test_a_file_written_again_under_its_old_name_is_not_replaced(aws, versioned, lakesweep):
    table = dated.create("folder", aws, versioned)
    reused = table.add(0, -3)
    wrong = run(lakesweep)
    versioned.put(reused, b"written since")

    lakesweep("undo", wrong, "--yes", "--partial")

    assert versioned.get(reused) == b"written since"
    assert len(versioned.files()) == 4


def test_a_hive_partition_comes_back_as_it_was_defined(aws, versioned, lakesweep):
    table = dated.create("hive", aws, versioned)
    definitions = table.definitions()

    assert undo(lakesweep, run(lakesweep))["restored_partitions"] == 2

    assert (len(definitions), table.definitions()) == (3, definitions)


@pytest.mark.parametrize(
    ("format", "operation", "match"),
    [
        ("iceberg", "glue:UpdateTable", ""),
        ("delta", "s3:PutObject", "_delta_log"),
        ("hive", "glue:*CreatePartition", ""),
    ],
)
def test_an_undo_that_fails_says_so_and_can_be_repeated(aws, versioned, lakesweep, format, operation, match):
    table = dated.create(format, aws, versioned)
    wrong = run(lakesweep)
    fault = aws.faults.deny(operation, match=match)
    undo(lakesweep, wrong, status="failed")
    assert fault.hits
    aws.faults.clear()

    undo(lakesweep, wrong)

    assert table.ids() == [1, 2, 3]


@pytest.mark.parametrize(("format", "operation"), [("iceberg", "glue:UpdateTable"), ("delta", "s3:PutObject")])
def test_a_drop_that_never_landed_is_not_undone_into_duplicates(aws, versioned, lakesweep, format, operation):
    table = dated.create(format, aws, versioned)
    aws.faults.deny(operation, match="_delta_log" if format == "delta" else "")
    failed = lakesweep("apply", "--yes", "--json")
    assert failed.code == 1
    aws.faults.clear()

    with untouched(versioned):
        lakesweep("undo", failed.json["run"], "--yes")

    assert table.ids() == [1, 2, 3]


def test_tables_narrows_an_undo(disk, lakesweep):
    both = [tables.create("iceberg", disk, name=name) for name in "ab"]
    for table in both:
        table.append((1, day(-1)))
    both[0].policy(tables=["db.*"], **retention(column="day"))

    undo(lakesweep, run(lakesweep), "--tables", "db.b")

    assert [table.ids() for table in both] == [[], [1]]


def test_without_a_yes_or_a_real_run_nothing_changes(aws, disk, lakesweep):
    table = dated.create("iceberg", aws, disk)
    wrong = run(lakesweep)

    assert lakesweep("undo", wrong, input="no\n").code == 2
    for unknown in ("20200101T000000000Z-00000000", "../tables"):
        outcome = lakesweep("undo", unknown, "--yes")
        assert (outcome.code, unknown in outcome.stderr) == (2, True), outcome

    assert table.ids() == [3]


@every_format
def test_a_drop_whose_record_has_only_the_fields_of_the_first_release_is_undone(aws, versioned, lakesweep, format):
    table = dated.create(format, aws, versioned)
    wrong = run(lakesweep)
    fields = ("version", "table", "root", "fate", "bytes", "files", "rows", "origin", "intent", "partitions")
    (record,) = versioned.sizes(f"{versioned.state}/journal/drops")
    stored = json.loads(versioned.get(record))
    versioned.put(record, json.dumps({field: stored[field] for field in fields}).encode())
    table.add(4, 1)

    undo(lakesweep, wrong)

    assert table.ids() == [1, 2, 3, 4]

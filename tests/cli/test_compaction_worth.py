"""`compact` rewrites only what is worth it, and keeps the metadata small."""

import random
import struct
from datetime import timedelta

import pyarrow as pa
import pytest

from sweeps import untouched
from testbed.aging import day, retention, sweep
from testbed.iceberg_deletes import delete_equal
from testbed.tables import FORMATS, Delta, Iceberg, create

NOISY = pa.schema([("id", pa.int64()), ("noise", pa.binary()), ("part", pa.string())])
ROWS = 900
every_format = pytest.mark.parametrize("format", FORMATS)


def append(table, first, count=ROWS, part="a"):
    """A file of a kilobyte for each row."""
    return table.append(*((id, random.Random(id).randbytes(1024), part) for id in range(first, first + count)))


def well_sized(format, lake, files=2):
    table = create(format, lake, NOISY)
    for index in range(files):
        append(table, index * ROWS)
    table.policy(compact={"target_size": "1MB"})
    return table


def manifests(table):
    return table.table.refresh().current_snapshot().manifests(table.table.io)


@every_format
@pytest.mark.parametrize(("deleted", "rewritten"), [(1, 0), (ROWS // 10, 0), (ROWS // 3, 1)])
def test_a_well_sized_file_is_rewritten_once_a_good_share_of_it_is_deleted(disk, lakesweep, format, deleted, rewritten):
    table = well_sized(format, disk)
    before = table.files()
    table.mask(*range(deleted))

    sweep(lakesweep, status="ok" if rewritten else "unchanged")

    assert len(before - table.files()) == rewritten
    assert table.ids() == list(range(deleted, 2 * ROWS))


def test_a_few_position_delete_files_become_one_and_their_data_stays(disk, lakesweep):
    table = well_sized("iceberg", disk)
    before = table.files()
    for id in (5, 1, 9, ROWS + 1):
        table.mask(id)
    rows = table.rows()
    with untouched(disk):
        plan = sweep(lakesweep, plan=True)["rewrite"]

    report = sweep(lakesweep)["rewrite"]

    assert (table.files(), table.masks(), table.rows()) == (before, 2, rows)
    assert (report["merged_delete_files"], report["written_delete_files"]) == (3, 1)
    assert plan["before"] == report["before"] == {"files": 2, "delete_files": 4, "manifests": 6}
    assert plan["after"] == report["after"] == {"files": 2, "delete_files": 2, "manifests": len(manifests(table))}
    sweep(lakesweep, status="unchanged")


def test_many_delete_files_are_folded_into_their_data(disk, lakesweep):
    table = well_sized("iceberg", disk, files=1)
    (file,) = table.data_files().values()
    for id in range(10):
        delete_equal(table.table, file, id=[id])
    assert sweep(lakesweep)["rewrite"]["folded_delete_files"] == 10
    assert table.stored_ids() == list(range(10, ROWS))


def test_an_equality_delete_touches_only_the_files_within_its_bounds(cloud, aws, lakesweep):
    table = well_sized("iceberg", cloud, files=3)
    first, *others = sorted(table.files(), key=lambda file: table.stored_ids([file]))
    bounds = {"lower_bounds": {1: struct.pack("<q", 0)}, "upper_bounds": {1: struct.pack("<q", 499)}}
    delete_equal(table.table, table.data_files()[first], bounds | {"null_value_counts": {1: 0}}, id=list(range(500)))

    assert sweep(lakesweep)["rewrite"]["rewritten_files"] == 1

    assert aws.requests("s3:GetObject", lambda request: request.subject in others) == []
    assert table.stored_ids() == list(range(500, 3 * ROWS))


@every_format
def test_a_file_is_not_rewritten_night_after_night_for_one_new_row(disk, lakesweep, format):
    table = create(format, disk, NOISY)
    large = append(table, 0)
    table.policy(compact={})
    for night in range(3):
        append(table, ROWS + night, count=1)
        assert lakesweep("apply", "--yes").code == 0
    assert large < table.files()
    assert len(table.files()) == 2


@every_format
def test_min_age_leaves_what_is_still_being_written(disk, lakesweep, format):
    table = create(format, disk, NOISY)
    for id in range(2):
        append(table, id, count=1)
    table.age(timedelta(hours=3))
    young = append(table, 2, count=1) | append(table, 3, count=1)
    table.policy(compact={"min_age": "2h"})

    assert sweep(lakesweep)["rewrite"]["rewritten_files"] == 2

    assert young < table.files()


@every_format
def test_max_bytes_goes_to_the_worst_partition_first(disk, lakesweep, format):
    table, files = create(format, disk, NOISY, partition="part"), {}
    for part, count in (("mild", 3), ("worst", 6), ("bad", 4)):
        files[part] = {file for turn in range(count) for file in append(table, 200 * turn, 200, part)}
    table.policy(compact={"max_bytes": "1400KB"})

    assert sweep(lakesweep)["rewrite"]["rewritten_bytes"] <= 1400 << 10
    assert [part for part in files if not files[part] & table.files()] == ["worst"]


@every_format
def test_no_threshold_keeps_a_row_that_retention_must_remove(disk, lakesweep, format):
    table = create(format, disk)
    table.append((0, day(-1)), *((id, day(0)) for id in range(1, 2000)))
    table.policy(compact={"min_files": 9, "min_age": "1d"}, **retention(column="day", rows=True))
    sweep(lakesweep)
    assert table.stored_ids() == list(range(1, 2000))


def test_manifests_are_merged_though_no_file_is_worth_a_rewrite(disk, lakesweep):
    table = Iceberg(disk, partition="day")
    for id in range(12):
        table.append((id, day(id)))
    table.delete("id = 0")
    before = {entry.data_file.file_path: (entry.sequence_number, entry.snapshot_id) for entry in table.entries()}
    table.policy(compact={})

    report = sweep(lakesweep)["rewrite"]

    assert (report["rewritten_files"], report["after"]["manifests"], len(manifests(table))) == (0, 1, 1)
    assert {
        entry.data_file.file_path: (entry.sequence_number, entry.snapshot_id) for entry in table.entries()
    } == before
    assert table.ids(f"day = '{day(5)}'") == [5]
    sweep(lakesweep, status="unchanged")


def test_a_compacted_table_keeps_no_manifest_without_a_live_file(disk, lakesweep):
    table = Iceberg(disk)
    table.policy(compact={})
    for night in range(2):
        for id in range(6):
            table.append((10 * night + id, day(0)))
        sweep(lakesweep)
    assert len(manifests(table)) <= 2


def test_a_log_whose_writers_make_no_checkpoint_gets_one(disk, lakesweep):
    table = Delta(disk)
    table.append((1, day(0)))
    for _ in range(100):
        table.commit()
    table.policy(compact={})

    assert sweep(lakesweep)["rewrite"]["checkpoints"] == 1

    for uri in sorted(disk.sizes(f"{table.location}/_delta_log"))[:100]:
        disk.delete(uri)
    assert table.ids() == [1]


def test_files_that_are_only_merged_are_no_data_change_beside_row_retention(disk, lakesweep):
    table = Delta(disk, partition="who")
    table.append((0, day(-1), "aged"), (1, day(0), "aged"))
    for id in (2, 3):
        table.append((id, day(0), "young"))
    first = table.commits()
    table.policy(compact={}, **retention(column="day", rows=True))

    sweep(lakesweep)

    adds = [file for version in range(first, table.commits()) for file in table.actions("add", version)]
    assert [(file["partitionValues"]["who"], file["dataChange"]) for file in adds] == [("aged", True), ("young", False)]

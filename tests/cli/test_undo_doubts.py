"""`undo` restores the right rows, or refuses and says why. One that was killed can be finished."""

import json

import deltalake
import pyarrow as pa
import pytest

from sweeps import untouched
from testbed import dated, delta, tables
from testbed.aging import day, retention
from testbed.undoing import run, undo

with_a_log = pytest.mark.parametrize("format", tables.FORMATS)


def refusal(lakesweep, lake, wrong, *flags):
    with untouched(lake):
        outcome = lakesweep("undo", wrong, "--yes", "--json", *flags)
    (report,) = outcome.tables.values()
    assert (outcome.code, report["status"]) == (1, "refused"), outcome
    return report["reason"]


def dropped(format, lake, lakesweep, **options):
    """Ann's aged row has been dropped, and her young one and Bob's are left. Answers with the table and the run."""
    table = tables.create(format, lake, **options)
    table.append((1, day(-1), "ann"))
    table.append((2, day(0), "ann"), (3, day(0), "bob"))
    table.policy(**retention(column="day"))
    return table, run(lakesweep)


@pytest.mark.parametrize("format", dated.FORMATS)
def test_a_backfill_is_doubled_only_by_force(aws, cloud, lakesweep, format):
    aws.s3.set_versioning("lake")
    table = dated.create(format, aws, cloud)
    wrong = run(lakesweep)
    file = table.add(2, -1)
    if format not in tables.FORMATS:
        cloud.put(file.replace("2.parquet", "again.parquet"), cloud.get(file))
        table.lake.delete(file)

    reason = refusal(lakesweep, cloud, wrong)

    assert ("duplicates" in reason, "--force" in reason) == (True, True)
    undo(lakesweep, wrong, "--force")
    assert table.ids() == [1, 2, 2, 3]


@with_a_log
def test_a_table_that_was_loaded_afresh_is_refused(disk, lakesweep, format):
    table, wrong = dropped(format, disk, lakesweep)
    table.delete("id > 0")
    table.append((7, day(0), "cy"))

    assert "deleted or overwritten" in refusal(lakesweep, disk, wrong)


@with_a_log
def test_someone_who_was_deleted_since_is_not_brought_back(disk, lakesweep, format):
    table, wrong = dropped(format, disk, lakesweep)
    table.delete("who = 'ann'")

    reason = refusal(lakesweep, disk, wrong)

    assert ("`who`" in reason, "ann" in reason.split()) == (True, False)


@with_a_log
def test_the_deletion_of_someone_else_is_no_obstacle(disk, lakesweep, format):
    table, wrong = dropped(format, disk, lakesweep)
    table.delete("who = 'bob'")

    undo(lakesweep, wrong)

    assert table.ids() == [1, 2]


@with_a_log
def test_a_row_that_was_loaded_again_and_then_deleted_is_not_brought_back(disk, lakesweep, format):
    table, wrong = dropped(format, disk, lakesweep)
    table.append((1, day(-1), "ann"))
    table.delete("id = 1")

    assert "written and deleted since" in refusal(lakesweep, disk, wrong)


@pytest.mark.parametrize(
    ("columns", "partition", "cause"),
    [
        ({"id": ["9"], "day": [day(0)], "who": ["cy"]}, None, "the type of the column `id`"),
        ({"id": [9], "day": [day(0)], "who": ["cy"]}, "who", "the partition columns"),
    ],
)
def test_not_even_force_puts_rows_into_a_delta_table_that_they_no_longer_fit(
    disk, lakesweep, columns, partition, cause
):
    table, wrong = dropped("delta", disk, lakesweep, properties={})
    fields = [{"name": name, "type": kind, "nullable": True, "metadata": {}} for name, kind in schema_of(columns)]
    changes = {
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": [partition] * bool(partition),
    }
    removals = [delta.remove(file, deletionTimestamp=0) for file in table.adds().values()]
    table.commit({"metaData": table.actions("metaData", 0)[0] | changes}, *removals)
    deltalake.write_deltalake(disk.path(table.location), pa.table(columns), mode="append")

    assert cause in refusal(lakesweep, disk, wrong, "--force")

    assert len(table.rows()) == 1


def schema_of(columns):
    kinds = {int: "long", str: "string", type(day(0)): "date"}
    return [(name, kinds[type(values[0])]) for name, values in columns.items()]


@with_a_log
def test_a_column_that_was_added_since_is_no_obstacle(disk, lakesweep, format):
    table, wrong = dropped(format, disk, lakesweep)
    if format == "iceberg":
        table.table.refresh().update_schema().union_by_name(pa.schema([("size", pa.int64())])).commit()
    table.write(pa.table({"id": [4], "day": [day(1)], "who": ["cy"], "size": [5]}))

    undo(lakesweep, wrong)

    assert {row["id"]: row["size"] for row in table.rows()} == {1: None, 2: None, 3: None, 4: 5}


@with_a_log
@pytest.mark.parametrize("moment", ["before", "after"])
def test_an_undo_that_is_killed_at_its_commit_is_finished_by_the_next(aws, cloud, lakesweep, format, moment):
    cloud.state = f"file://{cloud.folder}/state"
    table, wrong = dropped(format, cloud, lakesweep)
    commit = ("glue:UpdateTable", "") if format == "iceberg" else ("s3:PutObject", "_delta_log")
    gate = aws.faults.block(commit[0], moment, match=commit[1])
    killed = lakesweep.spawn("undo", wrong, "--yes")
    gate.wait()
    killed.kill()
    killed.wait()
    gate.drop()
    table.append((4, day(1), "cy"))

    undo(lakesweep, wrong, status="ok" if moment == "before" else "unchanged")

    assert table.ids() == [1, 2, 3, 4]

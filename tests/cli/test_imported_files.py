"""Files that were written before their table was: names that differ from the schema's, and text for dates."""

import pyarrow as pa
import pytest

from sweeps import untouched
from testbed import delta, guests, tables
from testbed.aging import NO_HISTORY, day, kept, retention, sweep
from testbed.erasing import erase

SCHEMA = pa.schema([("id", pa.int64()), ("userid", pa.string())])
TEXT_DAYS = pa.schema([("id", pa.int64()), ("day", pa.string())])
with_a_log = pytest.mark.parametrize("format", tables.FORMATS)


def migrated(format, lake, stored_name, files=((0,), (1,), (2,), (3,), (4,))):
    """Files of these ids, which call the second column `stored_name`."""
    mapping = '[{"field-id": 1, "names": ["id"]}, {"field-id": 2, "names": ["userid"]}]'
    properties = {"schema.name-mapping.default": mapping} if format == "iceberg" else {}
    table = tables.create(format, lake, SCHEMA, properties=properties)
    for id, rows in enumerate(files):
        body = delta.parquet(pa.table({"id": rows, stored_name: [f"user {row}" for row in rows]}))
        file = lake.put(f"{table.location}/{id}.parquet", body)
        if format == "iceberg":
            guests.import_file(lake, table.table, file, len(rows))
        else:
            entry = {"path": f"{id}.parquet", "size": len(body), "partitionValues": {}}
            table.commit(delta.add(entry | {"modificationTime": 0, "dataChange": True}))
    return table


@with_a_log
def test_compaction_keeps_a_column_whose_name_differs_in_case(disk, lakesweep, format):
    table = migrated(format, disk, "userId")
    table.policy(compact={})

    sweep(lakesweep)

    assert (len(table.files()), table.rows()) == (1, [{"id": id, "userid": f"user {id}"} for id in range(5)])


@with_a_log
def test_an_erasure_keeps_the_other_values_of_a_column_whose_name_differs_in_case(disk, lakesweep, format):
    table = migrated(format, disk, "userId", [(2, 3, 4)])
    table.policy(**NO_HISTORY)

    assert erase(lakesweep, tables=table.name, column="userid", values=["user 3"]).code == 0

    assert table.rows() == [{"id": id, "userid": f"user {id}"} for id in (2, 4)]


def test_a_column_is_not_filled_with_nulls_while_one_that_may_be_it_is_left_behind(disk, lakesweep):
    migrated("iceberg", disk, "user_id").policy(compact={})

    with untouched(disk):
        reason = sweep(lakesweep, status="refused")["reason"]

    assert ("`userid`" in reason, "`user_id`" in reason) == (True, True)


@with_a_log
@pytest.mark.parametrize("between", ["2023-unknown", "2023-99-99", "2024"])
def test_text_between_two_old_dates_is_read_before_its_file_is_dropped(disk, lakesweep, format, between):
    table = tables.create(format, disk, TEXT_DAYS)
    table.append((1, "2023-01-01"), (2, between), (3, str(day(-1))))
    table.append((4, "2023-01-01"), (5, "2023-06-30"), (6, str(day(-1))))
    table.policy(**retention(column="day"))

    planned = sweep(lakesweep, plan=True)
    report = sweep(lakesweep)

    assert table.ids() == [1, 2, 3]
    assert (planned["dropped_files"], report["dropped_files"], sum(kept(report).values())) == (1, 1, 1)


@with_a_log
def test_a_file_whose_text_dates_are_offline_stays(aws, cloud, lakesweep, format):
    table = tables.create(format, cloud, TEXT_DAYS)
    (file,) = table.append((1, "2023-01-01"), (2, "2023-06-30"))
    aws.s3.tiers.move(file, "DEEP_ARCHIVE")
    table.policy(**retention(column="day"))

    assert kept(sweep(lakesweep, status="unchanged")) == {"unread_text": 1}

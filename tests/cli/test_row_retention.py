"""`rows: true`: after the whole-file drop, the files that still hold aged rows are rewritten without them."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from sweeps import untouched
from testbed.aging import CUTOFF, NO_HISTORY, day, retention, sweep
from testbed.hive import HiveTable
from testbed.tables import FORMATS, Delta, Iceberg, create

AGED_ROWS = retention(column="day", rows=True)
MIDNIGHT = datetime(CUTOFF.year, CUTOFF.month, CUTOFF.day, tzinfo=UTC)
SECONDS = int(MIDNIGHT.timestamp())
TICK = timedelta(microseconds=1)
every_format = pytest.mark.parametrize("format", FORMATS)


def straddling(format, lake, **options):
    """One file, whose row 1 is old and whose row 2 is not."""
    table = create(format, lake, **options)
    table.append((1, day(-1)), (2, day(0)))
    table.policy(**AGED_ROWS)
    return table


@every_format
def test_only_the_files_that_straddle_the_cutoff_are_rewritten(lake, lakesweep, format):
    table = create(format, lake)
    table.append((1, day(-3)), (2, day(-2)))
    (mixed,) = table.append((3, day(-1)), (4, day(0)), (5, day(-9)), (6, day(5)))
    young = table.append((7, day(0)), (8, day(1)))
    table.policy(**AGED_ROWS)
    with untouched(lake):
        plan = sweep(lakesweep, plan=True)

    report = sweep(lakesweep)

    (written,) = table.files() - young
    sizes = lake.sizes(table.location)
    assert plan["rewrite"].items() <= report["rewrite"].items()
    assert plan["dropped_files"] == report["dropped_files"] == 1
    expected = {"rewritten_files": 1, "rewritten_bytes": sizes[mixed], "deleted_rows": 2}
    assert report["rewrite"].items() >= (expected | {"written_files": 1, "written_bytes": sizes[written]}).items()
    assert table.ids() == table.stored_ids() == [4, 6, 7, 8]
    with untouched(lake):
        sweep(lakesweep, status="unchanged")


@every_format
def test_a_later_run_reclaims_the_file_that_was_replaced(disk, lakesweep, format):
    table = straddling(format, disk)
    (old,) = table.files()
    sweep(lakesweep)
    assert old in disk.files()

    table.policy(**NO_HISTORY)
    sweep(lakesweep)

    assert old not in disk.files()
    assert table.ids() == [2]


@every_format
def test_a_null_date_is_not_an_old_date(disk, lakesweep, format):
    table = create(format, disk)
    table.append((1, day(-1)), (2, day(0)), (3, None))
    table.append((4, day(-1)), (5, None))
    nulls = table.append((6, None), (7, None))
    table.policy(**AGED_ROWS)

    assert sweep(lakesweep)["rewrite"]["deleted_rows"] == 2

    assert table.ids() == [2, 3, 5, 6, 7]
    assert nulls < table.files()
    sweep(lakesweep, status="unchanged")


@every_format
def test_some_nulls_prove_nothing_about_the_other_rows(disk, lakesweep, format):
    table = create(format, disk)
    files = table.append((1, None), (2, day(0)))
    table.policy(**AGED_ROWS)
    sweep(lakesweep, status="unchanged")
    assert (table.files(), table.ids()) == (files, [1, 2])


@every_format
@pytest.mark.parametrize(
    ("kind", "keys", "old", "young"),
    [
        (pa.timestamp("us", "UTC"), {}, MIDNIGHT - TICK, MIDNIGHT),
        (pa.timestamp("us"), {}, MIDNIGHT - TICK, MIDNIGHT),
        (pa.int64(), {"format": "epoch_millis"}, SECONDS * 1000 - 1, SECONDS * 1000),
        (pa.int32(), {"format": "epoch_seconds"}, SECONDS - 1, SECONDS),
        (pa.int32(), {"format": "%Y%m%d"}, 20240114, 20240115),
        (pa.string(), {}, "2024-01-15T00:59:59+01:00", "2024-01-14T23:00:00-01:00"),
        (pa.string(), {"format": "%d/%m/%Y"}, "31/12/2023", "01/02/2024"),
    ],
    ids=["instant", "wall_clock", "millis", "seconds", "number", "iso", "unsorted_text"],
)
def test_the_cutoff_falls_between_the_same_rows_in_every_spelling(disk, lakesweep, format, kind, keys, old, young):
    table = create(format, disk, pa.schema([("id", pa.int64()), ("at", kind)]))
    table.append((1, old), (2, young), (3, None))
    table.policy(**retention(column="at", rows=True, **keys))
    sweep(lakesweep, zone="Asia/Shanghai")
    assert table.ids() == [2, 3]


@every_format
def test_a_date_that_cannot_be_read_stays_and_causes_no_further_rewrite(disk, lakesweep, format):
    table = create(format, disk)
    table.append((1, None, "2020-01-01"), (2, None, "soon"), (3, None, ""), (4, None, "2020-02-30"))
    table.policy(**retention(column="who", rows=True))
    sweep(lakesweep)
    assert table.ids() == [2, 3, 4]
    sweep(lakesweep, status="unchanged")


@every_format
def test_a_dotted_path_leads_into_a_struct_that_may_be_null(disk, lakesweep, format):
    table = create(format, disk, pa.schema([("id", pa.int64()), ("at", pa.struct([("day", pa.date32())]))]))
    table.append((1, {"day": day(-1)}), (2, {"day": day(0)}), (3, {"day": None}), (4, None))
    expected = table.rows("id > 1")
    table.policy(**retention(column="at.day", rows=True))
    sweep(lakesweep)
    assert table.rows() == expected


@every_format
def test_a_date_may_be_split_between_a_partition_and_the_rows(disk, lakesweep, format):
    table = create(format, disk, pa.schema(dict.fromkeys(("id", "y", "m", "d"), pa.int32())), partition="y")
    table.append((1, 2023, 12, 31), (2, 2024, 1, 14), (3, 2024, 1, 15), (4, 2024, None, 1), (5, 2025, 1, 1))
    table.policy(**retention(column=["y", "m", "d"], rows=True))
    sweep(lakesweep)
    assert table.ids() == [3, 4, 5]


def test_a_file_with_no_statistics_is_read_and_leaves_no_empty_file(disk, lakesweep):
    table = Iceberg(disk, properties={"write.metadata.metrics.default": "none"})
    table.append((1, day(-2)), (2, day(-1)))
    young = table.append((3, day(0)))
    table.policy(**AGED_ROWS)
    sweep(lakesweep)
    assert (table.files(), table.ids()) == (young, [3])
    sweep(lakesweep, status="unchanged")


@every_format
def test_masked_rows_do_not_return_and_are_not_counted(disk, lakesweep, format):
    table = create(format, disk)
    table.append((1, day(-1)), (2, day(-1)), (3, day(0)), (4, day(0)))
    table.mask(2, 3)
    table.policy(**AGED_ROWS)
    assert sweep(lakesweep)["rewrite"]["deleted_rows"] == 1
    assert (table.ids(), table.stored_ids(), table.masks()) == ([4], [4], 0)


@every_format
def test_an_aged_row_that_is_only_masked_leaves_its_file_too(disk, lakesweep, format):
    table = straddling(format, disk)
    table.mask(1)
    sweep(lakesweep)
    assert table.stored_ids() == [2]


def test_the_commit_says_that_rows_changed(disk, lakesweep):
    iceberg, delta = straddling("iceberg", disk), straddling("delta", disk)
    disk.policy(iceberg.scope | AGED_ROWS, delta.scope | AGED_ROWS, limits={"max_drop_percent": 100})

    assert lakesweep("apply", "--yes").code == 0

    summary = disk.metadata(iceberg.table)["snapshots"][-1]["summary"]
    assert (summary["operation"], summary["total-records"], summary["total-data-files"]) == ("overwrite", "1", "1")
    assert [file["dataChange"] for kind in ("remove", "add") for file in delta.actions(kind)] == [True, True]


@every_format
def test_the_drop_limit_counts_files_and_rows_together(disk, lakesweep, format):
    """A third of the table goes as a file and a third as rows, so either part alone would be within the limit."""
    table = create(format, disk)
    table.append(*((id, day(-1)) for id in range(100)))
    for start in (100, 200):
        table.append(*((id, day(-(id % 2))) for id in range(start, start + 100)))
    table.policy({"limits": {"max_drop_percent": 50}}, **AGED_ROWS)

    assert "max_drop_percent" in sweep(lakesweep, plan=True, status="refused")["reason"]
    assert "max_drop_percent" in sweep(lakesweep, status="refused")["reason"]
    assert len(table.ids()) >= 200

    table.policy({"limits": {"max_drop_percent": 80}}, **AGED_ROWS)
    sweep(lakesweep)
    assert table.ids() == list(range(100, 300, 2))


@every_format
def test_keep_at_least_and_holds_bind_rows_as_they_bind_files(disk, lakesweep, format):
    table = straddling(format, disk)
    with untouched(disk):
        table.policy(keep_at_least="100y", **AGED_ROWS)
        assert "at least 100y" in sweep(lakesweep, status="refused")["reason"]
        table.policy({"holds": [{"name": "case-7", "paths": [table.location]}]}, **AGED_ROWS)
        assert "case-7" in sweep(lakesweep, status="skipped")["reason"]


@every_format
def test_a_file_in_an_archive_class_is_left_with_a_note(aws, cloud, lakesweep, format):
    table = straddling(format, cloud)
    (cold,) = table.files()
    table.append((3, day(-1)), (4, day(0)))
    aws.s3.tiers.move(cold, "GLACIER")

    assert any("archiv" in note for note in sweep(lakesweep)["notes"])

    assert aws.requests("s3:GetObject", cold) == []
    aws.s3.tiers.move(cold, "STANDARD")
    assert table.ids() == [1, 2, 4]


def test_a_hive_table_is_refused(aws, cloud, lakesweep):
    HiveTable(aws, {"day": "date"}).add(day(0))
    cloud.policy({"tables": ["db.t"], **AGED_ROWS})
    with untouched(cloud):
        assert "rows" in sweep(lakesweep, status="refused")["reason"]


@pytest.mark.parametrize("keys", [{"layout": "%Y"}, {"by": "modified"}], ids=str)
def test_rows_need_a_column(disk, lakesweep, keys):
    disk.policy({"paths": [disk.warehouse], **retention(rows=True, **keys)})
    outcome = lakesweep("check")
    assert (outcome.code, "rows" in outcome.stderr) == (2, True)


def test_an_append_only_table_loses_no_rows(disk, lakesweep):
    table = Delta(disk, properties={"delta.appendOnly": "true"})
    table.append((1, day(-1)), (2, day(0)))
    table.policy(**AGED_ROWS)
    with untouched(disk):
        assert "delta.appendOnly" in sweep(lakesweep, status="refused")["reason"]

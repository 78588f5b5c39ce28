"""Row retention and compaction with `engine: athena`, from the command line."""

from datetime import UTC, date, datetime, time, timedelta

import pyarrow as pa
import pytest
from pyiceberg.transforms import DayTransform, MonthTransform

from sweeps import ATHENA, untouched
from testbed.aging import CUTOFF, day, retention, sweep
from testbed.athena_engine import QueryFailure, commit_error, more_partitions_left
from testbed.tables import Iceberg

AGED_ROWS = retention(column="day", rows=True)
HISTORY = {"snapshots": {"older_than": "5d"}, "orphans": {"older_than": "3d"}}
THRESHOLD = "optimize_rewrite_delete_file_threshold"
MIDNIGHT = datetime.combine(CUTOFF, time(), UTC)
TICK = timedelta(milliseconds=1)


def on_athena(table, top=None, **sections):
    table.policy({"athena": ATHENA} | (top or {}), engine="athena", **sections)
    return table


def straddling(cloud, **options):
    table = Iceberg(cloud, **options)
    table.append((1, day(-1)), (2, day(0)), (3, None))
    return on_athena(table, **AGED_ROWS)


def partitioned(table, column, transform):
    """As if from its creation: no earlier spec is left."""
    table.table.update_spec().add_field(column, transform).commit()
    with table.lake.editing(table.table) as metadata:
        del metadata["partition-specs"][0]
    return table


def small_files(table, *days):
    """Five files for each day, which is the least that Athena compacts by default."""
    for id in range(5):
        table.append(*((id, each) for each in days))
    return table


def verbs(aws):
    """Without the statements that only set properties."""
    return [query.statement.verb for query in aws.athena.queries if query.statement.verb != "ALTER"]


def test_aged_rows_leave_the_files_and_a_second_run_sends_nothing(aws, cloud, lakesweep):
    table = straddling(cloud)
    young = table.append((4, day(1)))
    with untouched(cloud):
        sweep(lakesweep, plan=True)
    assert not aws.requests("athena:*")

    report = sweep(lakesweep)

    assert verbs(aws) == ["DELETE", "OPTIMIZE"]
    assert (table.ids(), table.stored_ids(), table.masks()) == ([2, 3, 4], [2, 3, 4], 0)
    assert young < table.files()
    assert report["rewrite"]["rewritten_files"] == 1
    assert not aws.requests("s3:Put*", "s3://lake/") + aws.requests("glue:UpdateTable")

    aws.athena.queries.clear()
    with untouched(cloud):
        sweep(lakesweep, status="unchanged")
    assert not aws.athena.queries


def test_vacuum_comes_last_and_in_time_removes_the_replaced_file(aws, cloud, lakesweep):
    table = on_athena(straddling(cloud), **AGED_ROWS, **HISTORY)
    (replaced,) = table.files()

    sweep(lakesweep)
    assert (verbs(aws), replaced in cloud.files()) == (["DELETE", "OPTIMIZE", "VACUUM"], True)

    table.age(timedelta(days=6))
    sweep(lakesweep)
    assert (table.ids(), replaced in cloud.files()) == ([2, 3], False)


@pytest.mark.parametrize(
    ("type", "keys", "old", "young"),
    [
        (pa.timestamp("us", "UTC"), {}, MIDNIGHT - TICK, MIDNIGHT),
        (pa.timestamp("us"), {}, (MIDNIGHT - TICK).replace(tzinfo=None), MIDNIGHT.replace(tzinfo=None)),
        (pa.int64(), {"format": "epoch_seconds"}, int(MIDNIGHT.timestamp()) - 1, int(MIDNIGHT.timestamp())),
    ],
    ids=["instant", "timestamp", "seconds"],
)
def test_the_cutoff_is_exact_in_each_type(cloud, lakesweep, type, keys, old, young):
    table = Iceberg(cloud, pa.schema([("id", pa.int64()), ("at", type)]))
    table.append((1, old), (2, young), (3, None))
    on_athena(table, **retention(column="at", rows=True, **keys))

    sweep(lakesweep)

    assert table.ids() == table.stored_ids() == [2, 3]


def test_an_instant_is_cut_at_midnight_in_the_policys_zone(cloud, lakesweep):
    table = Iceberg(cloud, pa.schema([("id", pa.int64()), ("at", pa.timestamp("us", "UTC"))]))
    tokyo = datetime.now(UTC) + timedelta(hours=9)
    midnight = MIDNIGHT - timedelta(hours=9)
    table.append((1, midnight - TICK), (2, midnight))
    section = {"column": "at", "rows": True, "delete_after": f"{(tokyo.date() - CUTOFF).days}d"}
    on_athena(table, {"timezone": "Asia/Tokyo"}, retention=section)

    sweep(lakesweep)

    assert table.ids() == table.stored_ids() == [2]


def test_names_stay_names(cloud, lakesweep):
    column = 'day" < 0 or "id'
    table = Iceberg(cloud, pa.schema([("id", pa.int64()), (column, pa.date32())]), name="_2024-events")
    table.append((1, day(-1)), (2, day(0)))
    on_athena(table, **retention(column=column, rows=True))

    sweep(lakesweep)

    assert table.ids() == table.stored_ids() == [2]


def test_a_cutoff_inside_a_partition_rewrites_that_partition_alone(cloud, lakesweep):
    table = partitioned(Iceberg(cloud), "day", MonthTransform())
    table.append((10, day(-40)))
    table.append((11, day(-1)), (12, day(0)))
    before = table.files()
    later = small_files(table, day(40)).files() - before
    on_athena(table, **AGED_ROWS)

    sweep(lakesweep)

    assert table.ids() == table.stored_ids() == [0, 1, 2, 3, 4, 12]
    assert (later < table.files(), table.masks()) == (True, 0)


def test_compaction_packs_small_files_and_folds_a_single_delete_file(aws, cloud, lakesweep):
    table = small_files(Iceberg(cloud, partition="day"), day(0))
    table.append((5, day(1)), (6, day(1)))
    table.mask(5)
    rows = on_athena(table, compact={}).rows()

    report = sweep(lakesweep)

    assert (verbs(aws), table.rows(), len(table.files()), table.masks()) == (["OPTIMIZE"], rows, 2, 0)
    assert report["rewrite"]["rewritten_files"] == 6
    with untouched(cloud):
        sweep(lakesweep, status="unchanged")


@pytest.mark.parametrize("hidden", [False, True])
def test_within_leaves_older_partitions_as_they_are(cloud, lakesweep, hidden):
    today = datetime.now(UTC)
    table = Iceberg(
        cloud, pa.schema([("id", pa.int64()), ("at", pa.timestamp("us", "UTC") if hidden else pa.date32())])
    )
    partitioned(table, "at", DayTransform() if hidden else "identity")
    older = small_files(table, MIDNIGHT if hidden else CUTOFF).files()
    rows = small_files(table, today if hidden else today.date()).rows()
    on_athena(table, compact={"column": "at", "within": "30d"})

    sweep(lakesweep)

    assert (older < table.files(), len(table.files()), table.rows()) == (True, 6, rows)


def test_within_on_a_column_that_is_no_partition_never_becomes_the_whole_table(cloud, lakesweep):
    table = small_files(Iceberg(cloud), CUTOFF)
    files = small_files(table, date.today()).files()
    on_athena(table, compact={"column": "day", "within": "30d"})

    assert "partition" in sweep(lakesweep, status="refused")["reason"]
    assert table.files() == files


def test_rounds_go_on_until_every_partition_is_done(aws, cloud, lakesweep):
    table = on_athena(small_files(Iceberg(cloud, partition="day"), *map(day, range(3))), compact={})
    aws.athena.engine.partitions_per_round = 1

    report = sweep(lakesweep)

    assert (verbs(aws), len(table.files()), report["rewrite"]["rewritten_files"]) == (["OPTIMIZE"] * 3, 3, 15)


def test_rounds_end_at_the_stated_number(aws, cloud, lakesweep):
    on_athena(small_files(Iceberg(cloud), day(0)), {"athena": ATHENA | {"max_rounds": 2}}, compact={})
    aws.athena.fail("OPTIMIZE", "db.t", more_partitions_left(), times=None)

    assert "athena.max_rounds" in sweep(lakesweep, status="failed")["reason"]
    assert verbs(aws) == ["OPTIMIZE"] * 2


@pytest.mark.parametrize("verb", ["DELETE", "OPTIMIZE"])
def test_a_commit_conflict_is_tried_again(aws, cloud, lakesweep, verb):
    table = straddling(cloud)
    aws.athena.fail(verb, "db.t", commit_error())

    sweep(lakesweep)

    assert (verbs(aws).count(verb), table.stored_ids()) == (2, [2, 3])


def test_after_a_failed_optimize_the_next_run_folds_what_was_deleted(aws, cloud, lakesweep):
    table = straddling(cloud)
    aws.athena.fail("OPTIMIZE", "db.t", QueryFailure("EXCEEDED_TIME_LIMIT: Query timeout"))

    assert "EXCEEDED_TIME_LIMIT" in sweep(lakesweep, status="failed")["reason"]
    assert (table.ids(), table.stored_ids()) == ([2, 3], [1, 2, 3])

    sweep(lakesweep)
    assert (table.stored_ids(), table.masks()) == ([2, 3], 0)


def test_an_optimize_that_succeeds_and_leaves_the_deleted_rows_is_a_failure(aws, cloud, lakesweep):
    table = straddling(cloud)

    def raise_the_threshold(query):
        if query.statement.verb == "OPTIMIZE":
            table.table.refresh().transaction().set_properties({THRESHOLD: "2"}).commit_transaction()

    aws.athena.on_run = raise_the_threshold

    sweep(lakesweep, status="failed")

    assert ({query.state for query in aws.athena.queries}, table.stored_ids()) == ({"SUCCEEDED"}, [1, 2, 3])


def test_a_delete_above_the_size_limit_is_refused_before_any_statement(aws, cloud, lakesweep):
    table = straddling(cloud)
    for id in range(10, 15):
        table.append((id, day(-5)))
    on_athena(table, {"limits": {"max_drop_percent": 50}}, **AGED_ROWS)

    assert "max_drop_percent" in sweep(lakesweep, status="refused")["reason"]
    assert (aws.athena.queries, len(table.ids())) == ([], 8)


def test_a_held_table_gets_no_statement(aws, cloud, lakesweep):
    on_athena(straddling(cloud), {"holds": [{"name": "case", "tables": ["db.t"]}]}, **AGED_ROWS)

    sweep(lakesweep, status="skipped")

    assert not aws.athena.queries


@pytest.mark.parametrize("tier", ["GLACIER_IR", "ONEZONE_IA"])
def test_athena_is_not_sent_over_an_archived_file(aws, cloud, lakesweep, tier):
    table = on_athena(small_files(Iceberg(cloud), day(0)), compact={})
    aws.s3.tiers.move(archived := min(table.files()), tier)

    assert "archived" in sweep(lakesweep, status="refused")["reason"]
    assert (archived in table.files(), verbs(aws)) == (True, [])

"""`compact`: which files are put together, and which are left alone."""

import random

import pyarrow as pa
import pytest

from sweeps import untouched
from testbed.aging import day, retention, sweep
from testbed.archiving import TAG, TIERS, ago
from testbed.iceberg_deletes import delete_equal, delete_positions
from testbed.tables import FORMATS, Delta, Iceberg, create

NOISY = pa.schema([("id", pa.int64()), ("noise", pa.binary())])
MEGABYTE = 1 << 20
every_format = pytest.mark.parametrize("format", FORMATS)


def small_files(format, lake, count=3, **options):
    table = create(format, lake, **options)
    for id in range(count):
        table.append((id, day(0), f"row {id}"))
    table.policy(compact={})
    return table


def append_noise(table, kilobytes):
    """A file of about this size, however it is compressed."""
    first = len(table.stored_ids())
    return table.append(*((id, random.Random(id).randbytes(1024)) for id in range(first, first + kilobytes)))


@every_format
def test_small_files_become_one_in_each_partition_and_a_second_run_changes_nothing(lake, lakesweep, format):
    table = create(format, lake, partition="who")
    partitions = ["plain", "a b/c=d%20é+", None]
    for turn in range(3):
        table.append(*((10 * turn + index, day(turn), who) for index, who in enumerate(partitions)))
    alone = table.append((99, day(0), "alone"))
    rows, inputs = table.rows(), table.files() - alone
    table.policy(compact={})
    with untouched(lake):
        plan = sweep(lakesweep, plan=True)["rewrite"]

    report = sweep(lakesweep)["rewrite"]

    outputs, sizes = table.files() - alone, lake.sizes(table.location)
    assert plan.items() <= report.items()
    assert (report["rewritten_files"], report["rewritten_bytes"]) == (9, sum(sizes[file] for file in inputs))
    assert (report["written_files"], report["written_bytes"]) == (3, sum(sizes[file] for file in outputs))
    assert sorted(table.stored_ids([file]) for file in outputs) == [[0, 10, 20], [1, 11, 21], [2, 12, 22]]
    assert table.rows() == rows
    assert (table.ids("who = 'a b/c=d%20é+'"), table.ids("who IS NULL")) == ([1, 11, 21], [2, 12, 22])
    with untouched(lake):
        sweep(lakesweep, status="unchanged")


def test_an_iceberg_commit_says_that_no_row_changed(disk, lakesweep):
    table = small_files("iceberg", disk)
    sweep(lakesweep)
    summary = disk.metadata(table.table)["snapshots"][-1]["summary"]
    assert (summary["operation"], summary["total-records"], summary["total-data-files"]) == ("replace", "3", "1")
    assert int(summary["total-files-size"]) == disk.sizes(table.location)[table.files().pop()]


@pytest.mark.parametrize("property", ["delta.appendOnly", "delta.enableChangeDataFeed"])
def test_a_delta_commit_says_that_no_row_changed(disk, lakesweep, property):
    table = small_files("delta", disk, properties={property: "true"})
    sweep(lakesweep)
    assert [file["dataChange"] for kind in ("remove", "add", "cdc") for file in table.actions(kind)] == [False] * 4


@every_format
def test_min_files_is_the_fewest_worth_a_rewrite(disk, lakesweep, format):
    table = small_files(format, disk)
    table.policy(compact={"min_files": 4})
    sweep(lakesweep, status="unchanged")
    table.policy(compact={"min_files": 3})
    assert sweep(lakesweep)["rewrite"]["rewritten_files"] == 3


@pytest.mark.parametrize(
    ("format", "properties", "keys"),
    [
        ("iceberg", {}, {"target_size": "1MB"}),
        ("delta", {}, {"target_size": "1MB"}),
        ("iceberg", {"write.target-file-size-bytes": str(MEGABYTE)}, {}),
        ("delta", {"delta.targetFileSize": str(MEGABYTE)}, {}),
    ],
    ids=["iceberg", "delta", "icebergs_own", "deltas_own"],
)
def test_files_grow_to_the_target_and_those_near_it_stay(disk, lakesweep, format, properties, keys):
    table = create(format, disk, NOISY, properties=properties)
    large = append_noise(table, 850)
    for _ in range(9):
        append_noise(table, 300)
    rows = table.rows()
    table.policy(compact=keys)

    assert sweep(lakesweep)["rewrite"]["rewritten_files"] == 9

    sizes = disk.sizes(table.location)
    assert large < table.files()
    assert len(table.files()) == 4
    assert max(sizes[file] for file in table.files()) < 1.25 * MEGABYTE
    assert table.rows() == rows
    sweep(lakesweep, status="unchanged")


@every_format
@pytest.mark.parametrize("seed", range(3))
def test_one_run_reaches_a_state_that_the_next_leaves_alone(disk, lakesweep, format, seed):
    """Masks make files shrink, so that what fits into one file is not known from the sizes of the inputs."""
    table, dice = create(format, disk, NOISY), random.Random(seed)
    for _ in range(8):
        append_noise(table, dice.choice([5, 50, 200, 400, 600, 900]))
    ids = table.stored_ids()
    table.mask(*ids[: dice.randrange(len(ids))][::2])
    rows = table.rows()
    table.policy(compact={"target_size": "1MB"})
    sweep(lakesweep)
    assert table.rows() == rows
    sweep(lakesweep, status="unchanged")


@every_format
def test_a_mask_is_folded_in_at_the_right_rows_across_row_groups_and_batches(disk, lakesweep, format):
    table, count = create(format, disk, pa.schema([("id", pa.int64())])), 70_000
    table.write(pa.table({"id": range(count)}), row_group=9000)
    assert table.parquet(table.files().pop()).num_row_groups > 2
    masked = {0, 1023, 1024, 8191, 8192, 8999, 9000, *range(18_000, 36_000), 65_535, 65_536, count - 1}
    table.mask(*masked)
    table.policy(compact={})

    assert sweep(lakesweep)["rewrite"]["folded_delete_files"] == 1

    assert table.ids() == table.stored_ids() == sorted(set(range(count)) - masked)
    assert table.masks() == 0


@every_format
def test_a_file_whose_rows_are_all_masked_leaves_no_empty_file(disk, lakesweep, format):
    table = small_files(format, disk, 1)
    table.mask(0)
    sweep(lakesweep)
    assert (table.files(), table.masks()) == (set(), 0)


@pytest.mark.parametrize("inline", [False, True], ids=["stored", "inline"])
def test_a_removal_names_the_vector_of_the_file_that_it_removes(disk, lakesweep, inline):
    table = Delta(disk)
    (file,) = table.append((1,), (2,), (3,))
    table.mask_inline(file, 1) if inline else table.mask(2)
    vector = table.adds()[file]["deletionVector"]
    table.policy(compact={})

    sweep(lakesweep)

    assert [each["deletionVector"] for each in table.actions("remove")] == [vector]
    assert table.ids() == table.stored_ids() == [1, 3]


def test_a_delete_file_stays_while_a_file_that_was_left_alone_needs_it(aws, cloud, lakesweep):
    table = Iceberg(cloud)
    (cold,), (warm,) = table.append((1,), (2,)), table.append((3,), (4,))
    delete_positions(table.table, [(table.data_files()[file], 0) for file in (cold, warm)])
    aws.s3.tiers.move(cold, "GLACIER_IR")
    table.policy(compact={})

    sweep(lakesweep)

    assert (table.ids(), table.stored_ids(), table.masks()) == ([2, 4], [1, 2, 4], 1)
    sweep(lakesweep, status="unchanged")


@pytest.mark.parametrize(
    ("deletes", "left"),
    [
        ({"who": ["a"]}, [2, 3, 4, 5]),
        ({"who": [None]}, [1, 2, 4, 5]),
        ({"who": [""]}, [1, 2, 3, 5]),
        ({"day": [day(0), None], "who": ["b", None]}, [1, 2, 4, 5]),
    ],
    ids=["value", "null", "empty", "pairs"],
)
def test_an_equality_delete_takes_only_equal_rows_that_are_older_than_it(disk, lakesweep, deletes, left):
    table = Iceberg(disk)
    (file,) = table.append((1, day(0), "a"), (2, day(1), "b"), (3, None, None), (4, None, ""))
    delete_equal(table.table, table.data_files()[file], **deletes)
    table.append((5, *(deletes.get(name, [None])[0] for name in ("day", "who"))))
    table.policy(compact={})

    sweep(lakesweep)

    assert (table.masks(), table.ids()) == (0, left)


def test_upserts_leave_the_latest_row_of_each_key(disk, lakesweep):
    table, dice, latest = Iceberg(disk), random.Random(1), {}
    table.append((99, day(0), "first"))
    for turn in range(14):
        ids = dice.sample(range(10), 3)
        delete_equal(table.table, next(iter(table.data_files().values())), id=ids)
        table.append(*((id, day(0), f"turn {turn}") for id in ids))
        latest |= dict.fromkeys(ids, f"turn {turn}")
    table.policy(compact={})
    sweep(lakesweep)
    assert [(row["id"], row["who"]) for row in table.rows("id < 99")] == sorted(latest.items())


def test_an_equality_delete_binds_only_its_partition_and_outlives_its_column(disk, lakesweep):
    table = Iceberg(disk, partition="day")
    (file,) = table.append((1, day(0), "a"), (2, day(0), "b"))
    table.append((3, day(1), "a"))
    table.append((4, day(1), "a"))
    delete_equal(table.table, table.data_files()[file], who=["a"])
    table.table.update_schema().delete_column("who").commit()
    table.policy(compact={})
    sweep(lakesweep)
    assert table.ids() == [2, 3, 4]


@every_format
@pytest.mark.parametrize("partition", ["day", None])
def test_within_leaves_older_data_alone(disk, lakesweep, format, partition):
    table = create(format, disk, partition=partition)
    old = table.append((1, ago(30)), (2, ago(30))) | table.append((3, ago(30)))
    table.mask(1)
    table.append((4, ago(2)))
    table.append((5, ago(2)))
    table.policy(compact={"column": "day", "within": "7d"})

    assert sweep(lakesweep)["rewrite"]["rewritten_files"] == 2

    assert old < table.files()
    assert table.ids() == [2, 3, 4, 5]


@every_format
def test_an_archived_file_is_never_touched(aws, cloud, lakesweep, format):
    table = small_files(format, cloud, 7)
    tagged, *moved = sorted(table.files())[:5]
    aws.s3.tiers.set_tags(tagged, {TAG: "GLACIER_IR"})
    for file, name in zip(moved, ("STANDARD_IA", "GLACIER_IR", "DEEP_ARCHIVE", "INTELLIGENT_TIERING"), strict=True):
        aws.s3.tiers.move(file, name)
    archived = {tagged, *moved}

    assert sweep(lakesweep)["rewrite"]["rewritten_files"] == 2

    assert archived < table.files()
    assert aws.requests("s3:GetObject", lambda request: request.subject in archived) == []
    sweep(lakesweep, status="unchanged")


@every_format
def test_retention_and_compaction_share_a_run(disk, lakesweep, format):
    table = create(format, disk)
    for id in (0, 2, 4):
        table.append((id, day(-1)), (id + 1, day(0)))
    table.append((6, day(0)))
    table.append((7, day(-1)))
    table.policy(compact={}, **retention(column="day", rows=True))
    plan = sweep(lakesweep, plan=True)["rewrite"]

    report = sweep(lakesweep)["rewrite"]

    assert plan["deleted_rows"] == report["deleted_rows"] == 3
    assert plan.items() <= report.items()
    assert (table.ids(), len(table.files())) == ([1, 3, 5, 6], 1)
    sweep(lakesweep, status="unchanged")


@every_format
def test_a_held_table_is_not_compacted(disk, lakesweep, format):
    table = small_files(format, disk)
    table.policy({"holds": [{"name": "case-7", "paths": [table.location]}]}, compact={})
    with untouched(disk):
        assert "case-7" in sweep(lakesweep, status="skipped")["reason"]


@pytest.mark.parametrize(
    ("keys", "named"),
    [({"within": "7d"}, "column"), ({"target_size": "big"}, "target_size"), ({"min_files": 0}, "min_files")],
    ids=str,
)
def test_a_section_that_makes_no_sense_is_a_policy_error(disk, lakesweep, keys, named):
    disk.policy({"tables": ["db.t"], "compact": keys})
    outcome = lakesweep("check")
    assert (outcome.code, named in outcome.stderr) == (2, True), outcome


@pytest.mark.parametrize(("within", "warns"), [(None, True), ("60d", True), ("7d", False)])
def test_check_warns_of_a_compaction_that_would_delay_archiving(cloud, lakesweep, within, warns):
    compact = {"column": "day", "within": within} if within else {}
    cloud.policy({"tables": ["db.t"], "compact": compact, "archive": {"column": "day", "tiers": TIERS}})
    outcome = lakesweep("check", "--json")
    assert (outcome.code, any("compact" in warning for warning in outcome.json["warnings"])) == (0, warns)

"""A rewrite keeps a concurrent delete, and comes through faults and interruptions with every row once."""

import json

import pytest

from sweeps import untouched
from testbed import delta
from testbed.aging import NO_HISTORY, day, retention, sweep
from testbed.iceberg_deletes import delete_equal
from testbed.tables import FORMATS, create

COMMITS = {"iceberg": {"operation": "glue:UpdateTable"}, "delta": {"operation": "s3:PutObject", "match": "_delta_log/"}}
SECTIONS = {"compact": {"compact": {}}, "rows": retention(column="day", rows=True)}
every_format = pytest.mark.parametrize("format", FORMATS)
every_section = pytest.mark.parametrize("section", SECTIONS)


def two_files(format, lake, section="compact"):
    """Rows 1 to 4 are young. Under `rows`, each file has an old row as well."""
    table = create(format, lake)
    for id in (1, 3):
        table.append((id, day(0)), (id + 1, day(0)), *[(-id, day(-1))] * (section == "rows"))
    table.policy(**SECTIONS[section])
    return table


@every_format
@every_section
@pytest.mark.parametrize("delete", ["mask", "rewrite"])
def test_a_row_that_is_deleted_meanwhile_stays_deleted(aws, cloud, lakesweep, format, section, delete):
    table = two_files(format, cloud, section)
    actions = {"mask": lambda _: table.mask(2), "rewrite": lambda _: table.delete("id = 2")}
    race = aws.faults.before(action=actions[delete], **COMMITS[format])

    sweep(lakesweep)

    assert race.hits == 1
    assert table.ids() == [1, 3, 4]


@pytest.mark.parametrize("keys", [{}, {"sort_by": "id desc"}], ids=["plain", "sorted"])
def test_an_iceberg_compaction_takes_along_the_deletes_of_a_writer_that_always_gets_in_first(
    aws, cloud, lakesweep, keys
):
    table, doomed = create("iceberg", cloud), [7, 1, 11]
    for first in (0, 4, 8):
        table.append(*((id, day(0)) for id in range(first, first + 4)))
    table.mask(0)
    table.policy(compact=keys)
    inputs = table.files()
    aws.faults.before(action=lambda _: table.mask(doomed.pop()), times=3, **COMMITS["iceberg"])

    sweep(lakesweep)

    assert (doomed, table.ids()) == ([], [2, 3, 4, 5, 6, 8, 9, 10])
    assert not inputs & table.files()
    (first,) = (snapshot for snapshot in table.table.snapshots() if snapshot.summary["deleted-data-files"] == "3")
    assert (first.summary["added-records"], first.summary["added-position-deletes"]) == ("11", "3")


@pytest.mark.parametrize("keys", [{}, {"sort_by": "id desc"}], ids=["plain", "sorted"])
def test_a_delta_compaction_takes_along_the_deletes_of_a_writer_that_always_gets_in_first(aws, cloud, lakesweep, keys):
    table, doomed = create("delta", cloud), [7, 1, 11]
    for first in (0, 4, 8, 12):
        table.append(*((id, day(0)) for id in range(first, first + 4)))
    table.mask(12)
    table.policy(compact=keys)
    aws.faults.before(action=lambda _: table.mask(doomed.pop()), times=3, **COMMITS["delta"])

    report = sweep(lakesweep)

    assert (doomed, table.ids()) == ([], [0, 2, 3, 4, 5, 6, 8, 9, 10, 13, 14, 15])
    (add,), removes = table.actions("add", 9), table.actions("remove", 9)
    stats = json.loads(add["stats"])
    assert (stats["numRecords"], stats["tightBounds"], add["deletionVector"]["cardinality"]) == (15, False, 3)
    assert [action["dataChange"] for action in (add, *removes)] == [False] * 5
    assert report["rewrite"]["rewritten_files"] == 4


@pytest.mark.parametrize("change", ["row_returns", "added_twice", "vectors_off"])
def test_a_delta_compaction_starts_again_after_a_change_that_it_cannot_carry(aws, cloud, lakesweep, change):
    table = create("delta", cloud)
    table.append((1, day(0)), (2, day(0)))
    table.append((3, day(0)), (4, day(0)))
    table.mask(1)
    masked = next(add for add in table.adds().values() if add.get("deletionVector"))
    if change == "vectors_off":
        (metadata,) = table.actions("metaData", 0)
        table.commit({"metaData": metadata | {"configuration": {}}})
    actions = {
        "row_returns": lambda _: table.commit(delta.remove(masked), delta.add(masked | {"deletionVector": None})),
        "added_twice": lambda _: table.commit(delta.add(masked)),
        "vectors_off": lambda _: table.mask(3),
    }
    table.policy(compact={})
    aws.faults.before(action=actions[change], **COMMITS["delta"])

    sweep(lakesweep)

    ids = {"row_returns": [1, 2, 3, 4], "added_twice": [2, 3, 4], "vectors_off": [2, 4]}[change]
    assert (table.ids(), table.stored_ids(), table.masks()) == (ids, ids, 0)


@every_format
def test_a_file_that_is_removed_meanwhile_is_not_removed_twice(aws, cloud, lakesweep, format):
    table = two_files(format, cloud)
    aws.faults.before(action=lambda _: table.delete("id < 3"), **COMMITS[format])
    sweep(lakesweep, status="unchanged")
    assert table.ids() == table.stored_ids() == [3, 4]


@every_section
def test_an_equality_delete_that_lands_meanwhile_still_applies(aws, cloud, lakesweep, section):
    """It applies to what has a lower sequence number. If none is left, it must have been folded in."""
    table = two_files("iceberg", cloud, section)
    beside = next(iter(table.data_files().values()))
    race = aws.faults.before(action=lambda _: delete_equal(table.table, beside, id=[2]), **COMMITS["iceberg"])

    sweep(lakesweep)

    entries = table.entries()
    newest_delete = max((entry.sequence_number for entry in entries if entry.data_file.content), default=0)
    beyond = [each.data_file for each in entries if each.sequence_number >= newest_delete]
    assert race.hits == 1
    assert not any(2 in table.stored_ids([file.file_path]) for file in beyond if not file.content)
    assert set(table.stored_ids()) - {2} == {1, 3, 4}


@every_format
@every_section
def test_an_append_that_lands_meanwhile_is_kept(aws, cloud, lakesweep, format, section):
    table = two_files(format, cloud, section)
    aws.faults.before(action=lambda _: table.append((5, day(0))), **COMMITS[format])
    sweep(lakesweep)
    assert table.ids() == [1, 2, 3, 4, 5]


def test_a_rollback_that_lands_meanwhile_is_not_undone(aws, cloud, lakesweep):
    table = two_files("iceberg", cloud)
    first = table.table.snapshots()[0].snapshot_id
    snapshots = table.table.manage_snapshots()
    aws.faults.before(action=lambda _: snapshots.rollback_to_snapshot(first).commit(), **COMMITS["iceberg"])
    sweep(lakesweep, status="unchanged")
    assert table.ids() == [1, 2]


@every_format
@pytest.mark.parametrize("fault", ["lose_reply", "lose_request", "throttle"])
def test_a_rewrite_lands_once_whatever_becomes_of_its_first_request(aws, cloud, lakesweep, format, fault):
    table = two_files(format, cloud)
    commits, fault = table.commits(), getattr(aws.faults, fault)(**COMMITS[format])
    assert (sweep(lakesweep)["rewrite"]["rewritten_files"], fault.hits) == (2, 1)
    assert (table.ids(), table.commits()) == ([1, 2, 3, 4], commits + 1)


@every_format
@pytest.mark.parametrize("denied", ["read", "write", "commit"])
def test_a_rewrite_that_fails_changes_no_row_and_leaves_no_litter_for_good(aws, cloud, lakesweep, format, denied):
    table = two_files(format, cloud)
    files = table.files()
    requests = {
        "read": {"operation": "s3:GetObject", "match": max(files)},
        "write": {"operation": "s3:PutObject", "match": ".parquet"},
        "commit": COMMITS[format],
    }
    aws.faults.deny(**requests[denied])

    sweep(lakesweep, status="failed")

    aws.faults.clear()
    assert (table.files(), table.ids()) == (files, [1, 2, 3, 4])
    table.policy(orphans=NO_HISTORY["orphans"], snapshots=NO_HISTORY["snapshots"])
    assert lakesweep("apply", "--yes").code == 0
    assert {file for file in cloud.files() if file.endswith(".parquet") and "_delta_log" not in file} == files


@every_format
@pytest.mark.parametrize("damage", ["cut_short", "missing", "fewer_rows"])
def test_an_input_that_is_not_what_the_table_records_stops_the_rewrite(disk, lakesweep, format, damage):
    table = two_files(format, disk)
    (victim,) = table.append((5, day(0)), (6, day(0)))
    (other,) = create(format, disk, name="other").append((5, day(0)))
    bodies = {"cut_short": disk.get(victim)[:-20], "fewer_rows": disk.get(other)}
    disk.put(victim, bodies[damage]) if damage in bodies else disk.delete(victim)
    files = table.files()

    outcome = lakesweep("apply", "--yes", "--json")

    assert outcome.code == 1
    assert victim.rpartition("/")[2] in outcome.tables[table.name]["reason"]
    assert table.files() == files


@every_format
@every_section
def test_steps_of_a_millisecond_do_the_same_work_as_one_long_step(disk, lakesweep, format, section):
    table = create(format, disk, partition="who")
    for turn in (0, 1):
        table.append(*((100 * turn + id, day(-(id % 2)), f"p{id // 2}") for id in range(12)))
    expected = [id for id in table.ids() if section == "compact" or id % 2 == 0]
    table.policy(**SECTIONS[section])
    plan = sweep(lakesweep, plan=True)["rewrite"]

    report = sweep(lakesweep, "--step-ms", 1)["rewrite"]

    assert plan.items() <= report.items()
    assert (report["rewritten_files"], table.ids()) == (12, expected)
    with untouched(disk):
        sweep(lakesweep, status="unchanged")


@every_format
@pytest.mark.parametrize("moment", ["before", "after"])
def test_the_next_run_finishes_a_rewrite_that_was_killed_at_its_commit(aws, cloud, lakesweep, format, moment):
    table = two_files(format, cloud)
    gate = aws.faults.block(moment=moment, **COMMITS[format])
    process = lakesweep.spawn("apply", "--yes")
    gate.wait()
    process.kill()
    process.wait()
    gate.drop()

    assert lakesweep("apply", "--yes").code == 0

    assert (table.ids(), len(table.files())) == ([1, 2, 3, 4], 1)

"""What a repair will not do, what it asks, and how it is taken back."""

import json

import pytest

from repairing import contents, harm, remedies, repair
from testbed import erasing, traces
from testbed.aging import NO_HISTORY, day, sweep
from testbed.delta import DeltaLog, add, remove
from testbed.iceberg import rows
from testbed.lakes import MONTH
from testbed.tables import FORMATS, Iceberg, create
from testbed.undoing import undo

each_format = pytest.mark.parametrize("format", FORMATS)


def broken(format, lake):
    """Has lost the file of row 1, which is also given."""
    table = create(format, lake)
    (lost,), _ = table.append((1, day(0))), table.append((2, day(1)))
    table.policy(**NO_HISTORY)
    body = lake.get(lost)
    return table, harm(lake, lost), body


@each_format
def test_undo_puts_back_a_file_that_turns_up(disk, lakesweep, format):
    table, lost, body = broken(format, disk)
    run = repair(lakesweep, "--accept-loss")["run"]
    table.append((3, day(2)))
    assert undo(lakesweep, run, status="failed")["lost"] == [
        lost.removeprefix("file://") if format == "delta" else lost
    ]
    disk.put(lost, body)

    assert undo(lakesweep, run)["restored_rows"] == 1

    assert table.ids() == [1, 2, 3]


def test_the_files_of_a_lost_manifest_outlast_a_sweep_and_return_with_it(disk, lakesweep):
    table = Iceberg(disk)
    table.append((1, day(0))), table.append((2, day(1)))
    table.age(MONTH)
    table.policy(snapshots={"older_than": "7d"}, orphans={"older_than": "3d"})
    lost = table.table.current_snapshot().manifests(table.table.io)[0].manifest_path
    body = disk.get(lost)
    harm(disk, lost)
    run = repair(lakesweep, "--accept-loss")["run"]
    assert (table.ids(), "so that a repair can be undone" in sweep(lakesweep, status="unchanged")["notes"][0]) == (
        [1],
        True,
    )
    disk.put(lost, body)
    undo(lakesweep, run)
    assert table.ids() == [1, 2]


def test_branches_go_on_and_only_broken_history_and_its_tags_go(disk, lakesweep):
    table = Iceberg(disk)
    _, (lost,), _ = table.append((1,)), table.append((2,)), table.append((3,))
    first, second, _ = [snapshot.snapshot_id for snapshot in table.table.snapshots()]
    table.table.manage_snapshots().create_tag(first, "good").create_tag(second, "bad").commit()
    table.table.manage_snapshots().create_branch(second, "side").commit()
    table.policy()
    harm(disk, lost)

    assert repair(lakesweep, "--accept-loss")["lost_tags"] == ["bad"]

    refs = table.table.refresh().refs()
    ids = {name: [row["id"] for row in rows(table.table, ref.snapshot_id)] for name, ref in refs.items()}
    assert ids == {"main": [1, 3], "side": [1], "good": [1]}


def test_a_list_that_cannot_be_proved_is_not_rebuilt(disk, lakesweep):
    table = Iceberg(disk)
    table.append((1,)), table.append((2,), (3,))
    head = table.table.current_snapshot()
    table.policy()
    harm(disk, head.manifests(table.table.io)[0].manifest_path), harm(disk, head.manifest_list)
    report = repair(lakesweep, "--accept-loss")
    assert (remedies(report), report["lost_rows"], table.ids()) == ([("manifest_list", "loss")], 2, [1])


def test_a_manifest_of_full_length_is_never_given_up(disk, lakesweep):
    table = Iceberg(disk)
    table.append((1,))
    table.policy()
    uri = table.table.current_snapshot().manifests(table.table.io)[0].manifest_path
    disk.put(uri, disk.get(uri).replace(b"deflate", b"newcode"))
    before = contents(disk)
    assert remedies(repair(lakesweep, "--accept-loss", status="refused")) == [("manifest", "none")]
    assert contents(disk) == before


@each_format
def test_a_writer_beside_the_repair_loses_nothing(aws, cloud, lakesweep, format):
    table, _, _ = broken(format, cloud)
    operation, match = ("glue:UpdateTable", "") if format == "iceberg" else ("s3:PutObject", "_delta_log")
    race = aws.faults.before(operation, lambda _: table.append((3, day(2))), match=match)
    repair(lakesweep, "--accept-loss")
    assert (race.hits, table.ids()) == (1, [2, 3])


@pytest.mark.parametrize("obstacle", ["hold", "stop"])
def test_a_hold_or_the_stop_switch_lets_files_return_and_nothing_be_given_up(aws, cloud, lakesweep, obstacle):
    table = Iceberg(cloud)
    (lost,), (hidden,) = table.append((1,)), table.append((2,))
    harm(cloud, lost), traces.keep_versions(aws), harm(cloud, hidden)
    table.policy({"holds": [{"name": "case", "tables": ["db.t"]}]} if obstacle == "hold" else {})
    if obstacle == "stop":
        lakesweep("stop")
    assert obstacle in repair(lakesweep, "--accept-loss", status="refused")["reason"]
    assert (hidden in cloud.files(), table.commits()) == (True, 2)


def test_a_table_that_shares_its_location_is_refused(cloud, lakesweep):
    table, _, _ = broken("iceberg", cloud)
    cloud.register("db.twin", table.table.metadata_location)
    outcome = lakesweep("repair", "--tables", "db.t", "--yes", "--accept-loss", "--json")
    assert (outcome.code, "overlaps" in outcome.tables["db.t"]["reason"], table.commits()) == (1, True, 2)


def test_an_erased_person_is_not_brought_back_with_the_history(aws, cloud, lakesweep):
    traces.keep_versions(aws)
    table = erasing.people("iceberg", cloud)
    table.policy(snapshots={"older_than": "7d"}, orphans={"older_than": "7d"})
    before = table.files()
    erasing.progress(erasing.erase(lakesweep), "waiting")
    theirs = {harm(cloud, uri) for uri in before - table.files()}

    report = repair(lakesweep, "--accept-loss")

    assert (remedies(report), theirs & cloud.files(), table.ids()) == ([("data", "loss")] * 2, set(), erasing.OTHERS)


@each_format
def test_the_commit_of_an_open_erasure_is_not_given_up(cloud, lakesweep, format):
    table = erasing.people(format, cloud)
    table.policy(snapshots={"older_than": "7d"}, orphans={"older_than": "7d"})
    before = cloud.files()
    erasing.progress(erasing.erase(lakesweep), "waiting")
    for uri in cloud.files() - before:
        if uri.endswith(".avro") or uri.endswith((f"{4:020}.json", ".checkpoint.parquet")):
            harm(cloud, uri)
    assert "is open" in repair(lakesweep, "--accept-loss", status="refused")["reason"]


@pytest.mark.parametrize("left", [0, 1], ids=["the whole log", "its start"])
def test_a_delta_log_returns_from_its_newest_checkpoint(aws, cloud, lakesweep, left):
    traces.keep_versions(aws)
    earlier = DeltaLog(cloud)
    earlier.checkpoint(*map(add, earlier.append(11, 12, 13, age=90)), age=90)
    for uri in cloud.files():
        harm(cloud, uri)
    log = DeltaLog(cloud)
    log.checkpoint(*map(add, log.append(1, 2, age=5)), age=5)
    log.append(3, 4, age=1)
    cloud.policy(log.scope | NO_HISTORY, limits={"allow_short_ages": True})
    for uri in set(cloud.sizes(f"{log.location}/_delta_log")) - {log.log_file(4) for _ in range(left)}:
        harm(cloud, uri)

    assert remedies(repair(lakesweep)) == [("checkpoint", "version")] + [("commit", "version")] * (2 - left)

    assert log.ids() == [1, 2, 3, 4]


def test_only_what_the_plan_showed_is_given_up(disk, lakesweep):
    table, _, _ = broken("iceberg", disk)
    assert lakesweep("repair", "--tables", "*", "--accept-loss", input="n\n").code == 2
    process = lakesweep.spawn("repair", "--tables", "*", "--accept-loss")
    shown = ""
    while not shown.endswith("[y/N]"):
        shown += process.stderr.read(1)
    for uri in table.files() & disk.files():
        harm(disk, uri)
    said, _ = process.communicate("y\n")
    assert ("loss   1 row" in shown, "more is lost than the plan showed" in said, table.commits()) == (True, True, 2)


def test_the_newest_delta_commit_returns_but_not_one_of_an_earlier_table(aws, cloud, lakesweep):
    traces.keep_versions(aws)
    earlier = DeltaLog(cloud)
    earlier.append(1, 2, 3, age=90)
    for uri in cloud.files():
        harm(cloud, uri)
    log = DeltaLog(cloud)
    log.append(7, 8, age=1)
    cloud.policy(log.scope | NO_HISTORY, limits={"allow_short_ages": True})
    harm(cloud, log.log_file(2)), harm(cloud, f"{log.location}/part-8.parquet")

    assert remedies(repair(lakesweep)) == [("commit", "version"), ("data", "version")]

    assert log.ids() == [7, 8]


def test_a_version_that_needs_a_lost_delta_commit_fails_and_is_never_wrong(disk, lakesweep):
    log = DeltaLog(disk)
    one, two, three = log.append(1, 2, 3)
    log.commit(remove(one))
    log.checkpoint(add(two), add(three))
    disk.policy(log.scope | NO_HISTORY, limits={"allow_short_ages": True})
    harm(disk, log.log_file(2))

    assert repair(lakesweep, "--accept-loss")["lost_snapshots"] == [2, 3]

    assert (log.ids(), log.ids(1)) == ([2, 3], [1])
    with pytest.raises(Exception, match="lakesweep-lost-commit-2"):
        log.ids(3)


def test_a_delta_log_with_no_start_cannot_be_repaired(disk, lakesweep):
    log = DeltaLog(disk)
    (checkpoint,) = log.checkpoint(*map(add, log.append(1, 2)))
    for uri in (checkpoint, log.log_file(0), log.log_file(1)):
        harm(disk, uri)
    disk.policy(log.scope | NO_HISTORY, limits={"allow_short_ages": True})
    before = contents(disk)
    assert ("checkpoint", "none") in remedies(repair(lakesweep, "--accept-loss", status="refused"))
    assert contents(disk) == before


@each_format
def test_it_is_journalled(disk, lakesweep, format):
    broken(format, disk)
    run = repair(lakesweep, "--accept-loss")["run"]
    intents = [json.loads(disk.get(uri)) for uri in disk.sizes(f"{disk.state}/journal/intents")]
    assert {own.get("run") for own in intents} == {run, None}
    assert lakesweep("status", run, "--json").json["tables"][0]["repair"]["lost_rows"] == 1


def test_the_snapshot_before_a_lost_compaction_is_named_and_outlasts_the_next_sweep(disk, lakesweep):
    table = Iceberg(disk)
    table.append((1,)), table.append((2,))
    table.age(MONTH)
    before = table.table.current_snapshot().snapshot_id
    table.policy(snapshots={"older_than": "7d"}, compact={})
    sweep(lakesweep)
    harm(disk, *table.files())

    (damage,) = repair(lakesweep, "--accept-loss")["damage"]

    sweep(lakesweep, status="unchanged")
    assert f"snapshot {before} may still have its rows" in damage["consequence"]
    assert (table.ids(), [row["id"] for row in rows(table.table, before)]) == ([], [1, 2])

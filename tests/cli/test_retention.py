"""How much history stays, and who has the last word on it."""

from datetime import UTC, datetime, timedelta

import pytest

from sweeps import (
    DAY_MS,
    ORPHANS_ONLY,
    RULE,
    assert_clean,
    empty_table,
    ids,
    old_table,
    snapshot_ids,
    untouched,
    with_snapshots,
)
from testbed.iceberg import batch


def weekly_table(lake, **properties):
    """Four snapshots, of which the first three stopped being current 21, 14 and 7 days ago."""
    table = empty_table(lake, properties=properties)
    for id in range(4):
        table.append(batch(id))
        lake.age(table, timedelta(days=7))
    return table


@pytest.mark.parametrize(
    ("snapshots", "kept"),
    [
        ({}, 1),
        ({"older_than": "8d"}, 2),
        ({"older_than": "8d", "keep_last": 3}, 3),
        ({"older_than": "15d", "keep_last": 2}, 3),
        ({"keep_last": 2}, 2),
        ({"older_than": f"{datetime.now(UTC) - timedelta(days=10):%Y-%m-%d}"}, 2),
    ],
    ids=["defaults", "age", "count_wins", "age_wins", "count", "date"],
)
def test_a_snapshot_stays_if_either_its_age_or_its_rank_keeps_it(disk, apply, snapshots, kept):
    table = weekly_table(disk)
    before = snapshot_ids(table)
    disk.policy(RULE | {"snapshots": snapshots})

    assert apply()["expired_snapshots"] == 4 - kept
    assert snapshot_ids(table) == before[-kept:]
    assert_clean(disk, table, range(4))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("history.expire.max-snapshot-age-ms", 15 * DAY_MS),
        ("history.expire.min-snapshots-to-keep", 3),
        ("vacuum_max_snapshot_age_seconds", 15 * 86_400),
        ("vacuum_min_snapshots_to_keep", 3),
    ],
)
def test_the_owners_longer_retention_wins_until_the_policy_overrides_it(disk, apply, key, value):
    table = weekly_table(disk, **{key: str(value)})

    disk.policy(with_snapshots(keep_last=1))
    assert key in " ".join(apply()["notes"])
    assert len(snapshot_ids(table)) == 3

    disk.policy(with_snapshots(keep_last=1, override_table=True))
    assert "override_table" in " ".join(apply()["notes"])
    assert len(snapshot_ids(table)) == 1
    assert table.properties[key] == str(value)


def test_the_owners_shorter_retention_does_not_shorten_the_policys(disk, apply):
    table = weekly_table(disk, **{"history.expire.max-snapshot-age-ms": "1"})
    disk.policy(with_snapshots(older_than="15d"))

    apply()

    assert len(snapshot_ids(table)) == 3


def test_a_retention_that_cannot_be_read_is_a_refusal(disk, apply):
    weekly_table(disk, **{"history.expire.max-snapshot-age-ms": "90 days"})
    disk.policy(RULE)

    with untouched(disk):
        assert "90 days" in apply(status="refused")["reason"]


def test_tags_and_branches_keep_their_own_settings_even_under_an_override(disk, apply):
    table = weekly_table(disk)
    first, second, third, last = snapshot_ids(table)
    table.manage_snapshots().create_branch(third, "audit", min_snapshots_to_keep=2).commit()
    table.manage_snapshots().create_tag(first, "lapsed", max_ref_age_ms=27 * DAY_MS).commit()
    disk.policy(with_snapshots(keep_last=1, override_table=True))

    apply()

    assert snapshot_ids(table) == [second, third, last]
    assert set(table.refs()) == {"main", "audit"}


def test_gc_disabled_skips_the_table_even_under_an_override(lake, apply):
    lake.stray(old_table(lake, properties={"gc.enabled": "false"}))
    lake.policy(with_snapshots(override_table=True))

    with untouched(lake):
        assert "gc.enabled" in apply(status="skipped")["reason"]


@pytest.mark.parametrize("by", ["name", "pattern", "capitals", "folder", "folder_above", "folder_inside"])
def test_a_hold_skips_the_table_however_it_names_it(disk, apply, by):
    table = old_table(disk)
    named = {
        "name": {"tables": ["db.t"]},
        "pattern": {"tables": ["*.t"]},
        "capitals": {"tables": ["DB.T"]},
        "folder": {"paths": [table.location()]},
        "folder_above": {"paths": ["lake"]},
        "folder_inside": {"paths": [f"{table.location()}/data"]},
    }
    disk.policy(with_snapshots(override_table=True), holds=[{"name": "case-7", **named[by]}])

    with untouched(disk):
        assert "case-7" in apply(status="skipped")["reason"]


def test_a_later_rules_section_replaces_an_earlier_ones_and_leaves_the_rest(disk, apply):
    table = weekly_table(disk)
    disk.stray(table)
    disk.policy(with_snapshots(keep_last=4), {"name": "later", "tables": ["db.t"], "snapshots": {"older_than": "8d"}})

    apply()

    assert len(snapshot_ids(table)) == 2
    assert {(line["rule"], line["reason"] == "orphan") for line in disk.journal()} == {("tidy", True), ("later", False)}


def test_a_table_that_no_rule_covers_is_left_alone(disk, lakesweep):
    for name in ("db.tmp_1", "other.t"):
        old_table(disk, name)
    disk.policy(RULE | {"except": ["db.tmp_*"]})

    with untouched(disk):
        assert lakesweep("apply", "--yes").code == 0
        assert lakesweep("apply", "--yes", "--json", "--tables", "other.t").json["tables"] == []


def test_without_a_snapshots_section_no_snapshot_expires(lake, apply):
    table = old_table(lake)
    before = snapshot_ids(table)
    lake.stray(table)
    lake.policy(ORPHANS_ONLY)

    assert apply()["deleted_files"] == 1
    assert snapshot_ids(table) == before
    assert ids(table, before[0]) == [0, 1]


def test_delete_files_false_leaves_the_files_to_a_later_orphan_pass(lake, apply):
    table = old_table(lake)
    before = lake.files()
    lake.policy(with_snapshots(delete_files=False))

    report = apply()
    assert (report["expired_snapshots"], report["deleted_files"]) == (2, 0)
    assert before < lake.files()

    assert apply()["deleted"]["orphan"] == report["kept"]["deferred"]
    assert_clean(lake, table)


def test_orphans_every_spares_the_listing_and_still_expires(aws, cloud, apply, lakesweep):
    table = old_table(cloud)
    cloud.policy(RULE | {"orphans": {"older_than": "3d", "every": "7d"}})
    apply()
    table.refresh().overwrite(batch(7))
    stray = cloud.stray(cloud.age(table))
    aws.clear_requests()

    assert apply()["expired_snapshots"] == 2
    # The one listing is the look for another catalog's commits.
    assert [request.url.endswith("metadata%2F") for request in aws.requests("s3:ListObjectsV2", "s3://lake/")] == [True]
    assert cloud.files() == cloud.reachable(table) | {stray}

    next_week = f"{datetime.now(UTC) + timedelta(days=8):%Y-%m-%d}"
    assert lakesweep("plan", "--json", "--as-of", next_week).tables["db.t"]["deleted"]["orphan"]["files"] == 1


@pytest.mark.parametrize("command", ["plan", "apply"])
def test_the_reachable_files_are_reported_with_their_sizes(lake, lakesweep, command):
    table = old_table(lake)
    lake.policy(ORPHANS_ONLY)
    sizes = lake.sizes(table.location())

    (report,) = lakesweep(command, "--json", *["--yes"] * (command == "apply")).tables.values()

    assert report["kept"]["reachable"] == {"files": len(sizes), "bytes": sum(sizes.values())}

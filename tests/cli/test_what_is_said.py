"""A plan shows what happens to live data, the prompt means what it says, and likely mistakes are warned of."""

import pytest

from sweeps import RULE, old_table
from testbed import dated, tables
from testbed.aging import day, retention, sweep
from testbed.iceberg import batch


def main_row(lakesweep):
    heading, row = ("TABLE" + lakesweep("plan").stdout.partition("TABLE")[2]).splitlines()[:2]
    return row[heading.index("LIVE DATA") :]


def warnings(lakesweep):
    return lakesweep("plan", "--json").json.get("warnings", [])


@pytest.mark.parametrize(
    ("format", "versioned", "words"),
    [
        ("iceberg", False, "drop 2 files"),
        ("delta", False, "drop 2 files"),
        ("folder", False, "for good"),
        ("hive", False, "for good, drop 2 partitions"),
        ("folder", True, "delete 2 files"),
    ],
)
def test_the_main_table_shows_live_data_and_whether_it_can_come_back(aws, cloud, lakesweep, format, versioned, words):
    if versioned:
        aws.s3.set_versioning("lake")
    dated.create(format, aws, cloud)

    row = main_row(lakesweep)

    assert (words in row, "for good" in row) == (True, "for good" in words), row


def test_the_main_table_shows_a_rewrite(disk, lakesweep):
    table = tables.create("iceberg", disk)
    table.append((1, day(-1)), (2, day(0)))
    table.policy(**retention(column="day", rows=True))

    assert "rewrite 1 file" in main_row(lakesweep)


@pytest.mark.parametrize(("flags", "answer"), [(["--yes"], ""), ([], "y\n")], ids=["flag", "prompt"])
def test_a_yes_does_all_that_the_plan_showed_for_a_table_whose_compaction_is_refused(disk, lakesweep, flags, answer):
    table = old_table(disk)
    table.append(batch(4))
    disk.age(table.transaction().set_properties({"encryption.key-id": "k"}).commit_transaction())
    stray = disk.stray(table)
    disk.policy(RULE | {"compact": {}})
    planned, before = sweep(lakesweep, plan=True, status="refused"), disk.files()

    outcome = lakesweep("apply", *flags, input=answer)

    assert (outcome.code, stray in disk.files()) == (1, False)
    assert len(before - disk.files()) == planned["deleted_files"] > 1


def test_a_rule_that_matches_nothing_is_warned_of(disk, lakesweep):
    old_table(disk)
    disk.policy(RULE, RULE | {"name": "typo", "tables": ["bd.*"]})

    assert warnings(lakesweep) == ["rule `typo` names `bd.*`, which matches no table"]


def test_retention_that_nothing_frees_is_warned_of(aws, disk, lakesweep):
    table = dated.create("iceberg", aws, disk)

    assert ["never deleted" in warning for warning in warnings(lakesweep)] == [True]
    assert "never deleted" in lakesweep("check").stdout
    table.policy(snapshots={"older_than": "7d"})
    assert warnings(lakesweep) == []


def test_a_stop_switch_that_is_left_on_shows_in_the_summary_and_to_the_doctor(disk, lakesweep):
    old_table(disk)
    disk.policy(RULE)
    lakesweep("stop", "--reason", "incident 7")

    run, doctor = lakesweep("apply", "--yes"), lakesweep("doctor", "--json")

    assert run.stdout.splitlines()[-1].endswith("the stop switch is on")
    assert (doctor.code, [finding["check"] for finding in doctor.json["findings"]]) == (1, ["stop_switch"])


def test_each_rule_has_its_own_limit(disk, lakesweep):
    rules = []
    for name, own in (("short", {"max_drop_percent": 60}), ("long", {})):
        table = tables.create("iceberg", disk, name=name)
        table.append((1, day(-1)))
        table.append((2, day(0)))
        rules.append({"name": name} | table.scope | retention(column="day") | own)
    disk.policy(*rules, limits={"max_drop_percent": 10})

    reports = lakesweep("apply", "--yes", "--json").tables

    assert {name: report["status"] for name, report in reports.items()} == {"db.short": "ok", "db.long": "refused"}
    disk.policy(rules[1] | {"max_drop_percent": 20}, limits={"max_drop_percent": 100})
    assert "the `max_drop_percent` of rule `long` is 20" in sweep(lakesweep, status="refused")["reason"]
    disk.policy(rules[1] | {"max_drop_percent": 101})
    assert "between 0 and 100" in lakesweep("check").stderr

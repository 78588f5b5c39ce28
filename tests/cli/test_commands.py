"""Each command's flags, output and exit code."""

import os
import pty
import sqlite3
import subprocess
import termios
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from pyiceberg.table import StaticTable

from sweeps import RULE, assert_clean, old_table, untouched
from testbed.iceberg import churned_table
from testbed.lakes import LocalLake
from testbed.paths import BINARIES
from testbed.tables import Iceberg


def test_a_plan_changes_nothing_and_says_what_apply_then_does(aws, lake, lakesweep):
    table = old_table(lake, properties={"write.metadata.previous-versions-max": "1"})
    lake.stray(table)
    lake.stray(table, "data/young", timedelta())
    lake.policy(RULE)

    with untouched(lake):
        plan = lakesweep("plan", "--json")
    assert not lake.sizes(lake.state)
    assert {request.operation.split(":")[1][:3] for request in aws.requests()} <= {"Get", "Lis", "Hea"}

    applied = lakesweep("apply", "--yes", "--json")
    assert (plan.code, plan.json["dry_run"], applied.json["dry_run"]) == (0, True, False)
    assert plan.json["tables"] == applied.json["tables"]
    assert plan.tables["db.t"]["format"] == "iceberg"


def test_a_plan_for_people_gives_the_totals_and_why_things_stay(disk, lakesweep):
    disk.stray(old_table(disk), age=timedelta())
    old_table(disk, "db.held")
    disk.policy(RULE, holds=[{"name": "case-7", "tables": ["db.held"]}])

    text = lakesweep("plan").stdout

    for words in ("nothing was changed", "would delete 5 files", "a month", "younger than the orphan age", "case-7"):
        assert words in text


def test_as_of_looks_ahead_in_a_plan_and_nowhere_else(disk, lakesweep):
    churned_table(disk.catalog, "db.t")
    disk.policy(RULE)
    soon, later = (f"{datetime.now(UTC) + timedelta(days=days):%Y-%m-%d}" for days in (4, 7))

    with untouched(disk):
        assert lakesweep("plan", "--json", "--as-of", soon).tables["db.t"]["expired_snapshots"] == 0
        assert lakesweep("plan", "--json", "--as-of", later).tables["db.t"]["expired_snapshots"] == 2
        assert lakesweep("apply", "--yes", "--as-of", later).code == 2


def test_tables_narrows_a_run(lake, lakesweep):
    chosen, other = old_table(lake, "db.events_1"), old_table(lake, "db.orders")
    lake.policy(RULE)

    with untouched(lake, other):
        assert list(lakesweep("apply", "--yes", "--json", "--tables", "*.events_*").tables) == ["db.events_1"]
    assert_clean(lake, chosen)


@pytest.mark.parametrize("name", ["db.typo", "typo.*"])
@pytest.mark.parametrize("named_by", ["flag", "rule"])
def test_a_name_that_does_not_exist_is_a_failure(lake, lakesweep, named_by, name):
    table = old_table(lake)
    lake.policy(RULE | {"tables": ["db.t", name]} if named_by == "rule" else RULE)

    outcome = lakesweep("apply", "--yes", "--json", *(["--tables", "db.t", name] if named_by == "flag" else []))

    assert (outcome.code, outcome.tables[name]["status"]) == (1, "failed")
    assert "does not exist" in outcome.tables[name]["reason"]
    assert_clean(lake, table)


@pytest.mark.parametrize("answer", ["", "\n", "n\n", "yes please\n"])
def test_apply_touches_nothing_without_a_yes(disk, lakesweep, answer):
    old_table(disk)
    disk.policy(RULE)

    with untouched(disk):
        outcome = lakesweep("apply", input=answer)

    assert outcome.code == 2
    assert "would delete" in outcome.stderr
    assert not disk.sizes(disk.state)


def test_a_yes_covers_only_the_tables_that_were_shown(disk, lakesweep):
    shown = old_table(disk)
    disk.policy(RULE)
    process = lakesweep.spawn("apply")
    next(line for line in process.stderr if "would delete" in line)
    later = old_table(disk, "db.later")

    with untouched(disk, later):
        process.communicate("y\n")

    assert process.returncode == 0
    assert_clean(disk, shown)


def test_a_yes_does_not_cover_a_table_that_was_shown_as_refused(disk, lakesweep):
    old_table(disk)
    refused = old_table(disk, "db.refused")
    obstacle = disk.stray(refused, "_delta_log/0.json")
    disk.policy(RULE)
    process = lakesweep.spawn("apply")
    next(line for line in process.stderr if "would delete" in line)
    disk.delete(obstacle)

    with untouched(disk, refused):
        process.communicate("y\n")

    assert process.returncode == 1


def test_the_question_stays_out_of_the_json(disk, lakesweep):
    old_table(disk)
    disk.policy(RULE)

    assert lakesweep("apply", "--json", input="y\n").tables["db.t"]["status"] == "ok"


@pytest.mark.parametrize(
    "arguments",
    [
        ["plan", "--no-such-flag"],
        ["plan", "--as-of", "soon"],
        ["plan", "--tables", "db.["],
        ["plan", "-p", "absent.yaml"],
        ["apply", "-p", "."],
        ["check", "absent.yaml"],
        ["init"],
        ["init", "-p", "new.yaml", "--sqlite", "absent.db"],
        ["status", "no-such-run"],
        ["start"],
        ["demo", "."],
        ["sweep"],
    ],
    ids=" ".join,
)
def test_bad_usage_exits_with_2_and_still_gives_one_json_document(disk, lakesweep, arguments):
    disk.policy(RULE)
    before = sorted(disk.folder.iterdir())

    outcome = lakesweep(*arguments, "--json")

    assert outcome.code == 2
    assert outcome.json["tables"] == []
    assert outcome.json["error"].splitlines()[0] in outcome.stderr
    assert sorted(disk.folder.iterdir()) == before


@pytest.mark.parametrize("command", ["plan", "apply", "init"])
def test_a_catalog_that_cannot_be_listed_exits_with_1(aws, cloud, lakesweep, command):
    aws.faults.deny("glue:GetDatabases")
    if command != "init":
        cloud.policy(RULE)

    outcome = lakesweep(command, "--json")

    assert outcome.code == 1
    assert "AccessDenied" in outcome.json["error"]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("snapshot: {older_than: 5d}", "snapshots"),
        ("snapshots: {older_then: 5d}", "older_than"),
        ("snapshots: {older_than: 5}", "5d"),
        ("snapshots: {older_than: 3m}", "months"),
        ("snapshots: {older_than: 2999-01-01}", "future"),
        ("orphans: {older_than: 23h}", "allow_short_ages"),
        ("snapshots: {keep_last: 0}", "at least 1"),
        ("tables: [db.u]", "tables"),
    ],
)
def test_a_bad_policy_names_the_line_and_the_fix_and_touches_nothing(aws, tmp_path, lakesweep, line, advice):
    text = f"version: 1\ncatalog: {{type: glue}}\nstate: s3://ops/state\nrules:\n  - tables: [db.t]\n    {line}\n"
    (tmp_path / "lakesweep.yaml").write_text(text)

    for command in (["check"], ["apply", "--yes"]):
        outcome = lakesweep(*command)
        assert (outcome.code, outcome.stdout) == (2, "")
        assert "line 6" in outcome.stderr or ":6" in outcome.stderr
        assert advice in outcome.stderr
    assert not aws.requests()


def test_check_reads_neither_the_catalog_nor_the_lake(aws, cloud, lakesweep):
    outcome = lakesweep("check", "-p", cloud.policy(RULE), "--json")

    assert (outcome.code, outcome.json["rules"]) == (0, ["tidy"])
    assert not aws.requests()


def test_relative_paths_are_relative_to_the_policy(tmp_path, lakesweep):
    (tmp_path / "project").mkdir()
    lake = LocalLake(tmp_path / "project")
    old_table(lake)

    assert lakesweep("apply", "--yes", "-p", lake.policy(RULE, state="state").relative_to(tmp_path)).code == 0
    assert lake.journal()


def test_init_writes_a_policy_that_covers_the_catalog(lake, lakesweep):
    for name in ("db.t", "no.t", "2024.t"):
        old_table(lake, name, rewrites=0)
    source = ["--sqlite", lake.database] if isinstance(lake, LocalLake) else []

    with untouched(lake):
        assert lakesweep("init", "--json", *source).json["policy"] == "lakesweep.yaml"

    plan = lakesweep("plan", "--json")
    assert (plan.code, set(plan.tables)) == (0, {"db.t", "no.t", "2024.t"})


def test_status_shows_past_runs_and_what_each_deleted(lake, lakesweep):
    old_table(lake)
    before = lake.files()
    lake.policy(RULE)
    assert lakesweep("status", "--json").json["runs"] == []
    first = lakesweep("apply", "--yes", "--json").json
    lake.policy(RULE | {"tables": ["db.typo"]})
    second = lakesweep("apply", "--yes", "--json").json

    latest = lakesweep("status", "--json")
    assert latest.code == 1
    assert [(run["run"], run["result"]) for run in latest.json["runs"]] == [
        (second["run"], "failed"),
        (first["run"], "ok"),
    ]

    earlier = lakesweep("status", first["run"], "--deleted", "--json", "--state", lake.state)
    assert (earlier.code, earlier.json["tables"]) == (0, first["tables"])
    gone = {uri.removeprefix("file://") for uri in before - lake.files()}
    assert {line["key"] for line in earlier.json["objects"]} == gone
    text = lakesweep("status", first["run"], "--deleted").stdout
    assert all(key in text for key in gone)


def test_the_demo_reclaims_real_files_of_tables_that_others_can_read(tmp_path, lakesweep):
    outcome = lakesweep("demo", "new", "--json")

    assert outcome.code == 0, outcome
    policy = tmp_path / outcome.json["policy"]
    with closing(sqlite3.connect(policy.parent / yaml.safe_load(policy.read_text())["catalog"]["path"])) as catalog:
        pointers = dict(
            catalog.execute("SELECT table_namespace || '.' || table_name, metadata_location FROM iceberg_tables")
        )
    swept = [name for name, table in outcome.tables.items() if table["format"] == "iceberg" and table["deleted_files"]]
    assert swept
    assert set(swept) <= set(pointers)
    for pointer in pointers.values():
        table = StaticTable.from_metadata(pointer)
        for snapshot in table.snapshots():
            scan = table.scan(snapshot_id=snapshot.snapshot_id)
            assert scan.to_arrow().num_rows == sum(task.file.record_count for task in scan.plan_files()) > 0
    deleted = lakesweep("status", "-p", policy, "--deleted", "--json").json["objects"]
    assert len(deleted) == sum(table["deleted_files"] for table in outcome.tables.values())
    assert not [line for line in deleted if LocalLake.path(line["key"]).exists()]
    assert not any(table["deleted_files"] for table in lakesweep("plan", "-p", policy, "--json").tables.values())


def test_the_demo_needs_no_argument_and_no_aws(aws, tmp_path, lakesweep):
    outcome = lakesweep("demo", env={"TMPDIR": str(tmp_path)})

    assert outcome.code == 0
    assert "On disk before" in outcome.stdout
    assert "Warning" not in outcome.stdout
    assert not aws.requests()


def test_a_terminal_is_shown_how_far_one_table_has_come(aws, cloud, lakesweep):
    table = Iceberg(cloud)
    for id in range(3):
        table.append((id,), (id,))
    table.policy(compact={})
    gate, (screen, terminal) = aws.faults.block("glue:UpdateTable"), pty.openpty()
    termios.tcsetwinsize(terminal, (24, 200))
    command, environment = [BINARIES / "lakesweep", "apply", "--yes"], lakesweep.environment | {"TERM": "xterm"}

    with subprocess.Popen(command, cwd=lakesweep.folder, env=environment, stderr=terminal) as process:
        gate.wait()
        shown = b""
        while b"6 rows written" not in shown and len(shown) < 50_000:
            shown += os.read(screen, 4096)
        gate.release()

    assert (b"6 rows read, 6 rows written: db.t" in shown, process.returncode) == (True, 0), shown[-300:]

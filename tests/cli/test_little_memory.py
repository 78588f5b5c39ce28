"""Jobs that would outgrow their memory take their work in parts, with the same result. Small limits show it early."""

import json
import random
import struct

import pyarrow as pa
import pytest

from testbed.aging import NO_HISTORY, day, retain, retention
from testbed.delta import DeltaLog, add
from testbed.erasing import ADA, erase, progress
from testbed.iceberg_deletes import delete_equal
from testbed.tables import SCHEMA, Iceberg
from testbed.undoing import undo

MB = 1 << 20


def apply(lakesweep, megabytes, *flags, code=0):
    outcome = lakesweep("apply", "--yes", "--json", *flags, env={"LAKESWEEP_MEMORY_MB": str(megabytes)})
    assert outcome.code == code, outcome
    return outcome


def one_large_row_group(lake):
    """Ten megabytes, where a limit of 12 lets two be fetched at once. Each tenth row is aged."""
    schema, dice = SCHEMA.append(pa.field("parts", pa.list_(pa.binary()))), random.Random(1)
    table = Iceberg(lake, schema, properties={"write.parquet.page-row-limit": "100"})
    table.append(*((id, day(id % 10 - 1), ADA, [dice.randbytes(1000)] * (id % 3)) for id in range(16_000)))
    table.policy(**retention(column="day", rows=True))
    return table


def test_a_large_row_group_is_read_a_few_pages_at_a_time(aws, cloud, lakesweep):
    table = one_large_row_group(cloud)
    (file,), staying = table.files(), [row for row in table.rows() if row["id"] % 10]

    apply(lakesweep, 12)

    ranges = [request.headers["range"][6:].split("-") for request in aws.requests("s3:GetObject", file)]
    assert max(int(last) - int(first) for first, last in ranges) < 3 * MB < len(cloud.get(file)) / 3
    assert table.rows() == staying


@pytest.mark.parametrize("mishap", ["denied", "damaged"])
def test_a_page_that_cannot_be_read_fails_the_table_by_its_cause(aws, cloud, lakesweep, mishap):
    table = one_large_row_group(cloud)
    (file,) = table.files()
    if mishap == "denied":
        aws.faults.deny("s3:GetObject", match=file, skip=9)
    else:
        body = cloud.get(file)
        cloud.put(file, body[: 4 * MB] + bytes(3 * MB) + body[7 * MB :])

    (report,) = apply(lakesweep, 12, code=1).tables.values()

    assert (file in report["reason"], "AccessDenied" in report["reason"]) == (True, mishap == "denied"), report
    assert table.files() == {file}


def upserts(lake, commits, with_bounds):
    """Each commit deletes the keys that it writes: its own number and, every other time, that of the first."""
    table, latest = Iceberg(lake), {}
    for commit in range(commits):
        ids = sorted({commit, commit * (commit % 2)})
        low, high = ({1: struct.pack("<q", id)} for id in (ids[0], ids[-1]))
        bounds = {"lower_bounds": low, "upper_bounds": high, "null_value_counts": {1: 0}} if with_bounds else {}
        if commit:
            delete_equal(table.table, next(iter(table.data_files().values())), bounds, id=ids)
        table.write(pa.table([ids, [day(0)] * len(ids), [f"version {commit}"] * len(ids)], schema=SCHEMA))
        latest |= dict.fromkeys(ids, f"version {commit}")
    return table, latest


@pytest.mark.parametrize("with_bounds", [False, True])
def test_a_long_stream_of_upserts_leaves_the_latest_row_of_each_key(disk, lakesweep, with_bounds):
    table, latest = upserts(disk, 36, with_bounds)
    table.policy(compact={})

    (report,) = apply(lakesweep, 1024).tables.values()

    assert sorted((row["id"], row["who"]) for row in table.rows()) == sorted(latest.items())
    assert (len(table.files()), table.masks(), report["rewrite"]["folded_delete_files"]) == (
        1,
        0,
        17 if with_bounds else 35,
    )


@pytest.mark.parametrize("last_key", [90_000, 200_000], ids=["fewer than the rows", "more"])
def test_more_deleted_keys_than_fit_are_taken_a_share_at_a_time(disk, lakesweep, last_key):
    """A limit of 4 holds some 22,000."""
    table = Iceberg(disk)
    (file,) = table.append(*((id,) for id in range(0, 150_000, 3)))
    delete_equal(table.table, table.data_files()[file], id=list(range(0, last_key, 2)))
    table.append((6,), (12,))
    table.mask(3)
    table.policy(compact={})

    apply(lakesweep, 4)

    staying = [id for id in range(9, 150_000, 3) if id % 2 or id >= last_key]
    assert (table.ids(), table.masks()) == (sorted([6, 12, *staying]), 0)


def test_an_erasure_leaves_no_equality_delete_that_names_the_person(disk, lakesweep):
    table, latest = upserts(disk, 35, False)
    delete_equal(table.table, next(iter(table.data_files().values())), id=[900_001])
    table.policy(**NO_HISTORY)

    progress(erase(lakesweep, values=(900_001,), column="id"), "complete")

    assert (table.ids(), table.masks()) == (sorted(latest), 0)


@pytest.mark.parametrize("pauses", [(), ("--step-ms", 0)])
def test_a_large_delta_drop_is_several_commits_which_one_undo_takes_back(disk, lakesweep, pauses):
    """A limit of 32 makes commits of a megabyte, which ten of these files fill."""
    table = DeltaLog(disk, features=["inCommitTimestamp"], properties={"delta.enableInCommitTimestamps": "true"})
    files = [table.file(id, day(-1 if id < 25 else 0)) for id in range(30)]
    padded = (file | {"stats": json.dumps(json.loads(file["stats"]) | {"more": "x" * 105_000})} for file in files)
    table.commit(*map(add, padded))
    retain(disk, table.scope, column="day")

    outcome = apply(lakesweep, 32, *pauses)

    commits = [table.actions(version) for version in table.versions()[2:]]
    times = [commit[0]["commitInfo"]["inCommitTimestamp"] for commit in commits]
    assert ([len(commit) - 1 for commit in commits], times) == ([5, 10, 10], sorted(times))
    assert (outcome.json["tables"][0]["dropped_files"], table.ids()) == (25, list(range(25, 30)))
    undo(lakesweep, outcome.json["run"])
    assert table.ids() == list(range(30))


def three_old_manifests(lake):
    """A limit of 1 makes commits of 200 files, which two of these fill. The first also has a file that stays."""
    table = Iceberg(lake, partition="day")
    for first in range(0, 300, 100):
        table.append(*((id, day(-1 - id % 100)) for id in range(first, first + 100)), *[(300, day(0))] * (first == 0))
    table.mask(7)
    return table


@pytest.mark.parametrize("pauses", [(), ("--step-ms", 0)])
def test_a_large_iceberg_drop_is_several_commits_which_one_undo_takes_back(disk, lakesweep, pauses):
    table = three_old_manifests(disk)
    table.policy(**retention(column="day"))
    planned = lakesweep("plan", "--json", env={"LAKESWEEP_MEMORY_MB": "1"})

    outcome = apply(lakesweep, 1, *pauses)

    summaries = [snapshot.summary for snapshot in table.table.refresh().snapshots()[4:]]
    counts = [(summary["deleted-data-files"], summary["total-data-files"]) for summary in summaries]
    assert counts == [("200", "101"), ("100", "1")]
    assert [own.json["tables"][0]["dropped_files"] for own in (planned, outcome)] == [300, 300]
    assert (table.ids(), table.masks()) == ([300], 0)
    undo(lakesweep, outcome.json["run"])
    assert table.ids() == [id for id in range(301) if id != 7]


def test_the_drop_limit_counts_all_the_commits_of_a_drop(disk, lakesweep):
    table = three_old_manifests(disk)
    table.policy({"limits": {"max_drop_percent": 80}}, **retention(column="day"))

    outcome = apply(lakesweep, 1, code=1)

    assert "max_drop_percent" in outcome.json["tables"][0]["reason"]
    assert len(table.files()) == 301

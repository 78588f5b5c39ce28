"""Each kind of file is removed or cut. After the repair, another engine reads the expected rows and appends."""

import pytest

from repairing import HARMS, contents, harm, remedies, repair
from testbed import traces
from testbed.aging import NO_HISTORY, day
from testbed.tables import Delta, Iceberg

ALL = [1, 2, 3, 5, 6]


def iceberg(lake):
    """Appends 1 and 2, then 3 and 4, deletes 4 by position, and appends 5 and 6. Answers with a file of each kind."""
    table = Iceberg(lake, partition="day")
    (first,), _ = table.append((1, day(0)), (2, day(0))), table.append((3, day(1)), (4, day(1)))
    table.mask(4)
    table.append((5, day(2)), (6, day(2)))
    snapshots = table.table.refresh().snapshots()
    manifests = {own.added_snapshot_id: own.manifest_path for own in snapshots[-1].manifests(table.table.io)}
    return table, {
        "data": first,
        "deletes": next(entry.data_file.file_path for entry in table.entries() if entry.data_file.content),
        "manifest": manifests[snapshots[0].snapshot_id],
        "delete manifest": manifests[snapshots[2].snapshot_id],
        "list": snapshots[-1].manifest_list,
        "first list": snapshots[0].manifest_list,
        "list of the delete": snapshots[2].manifest_list,
        "metadata": table.table.metadata_location,
    }


def delta(lake):
    """The same rows. Version 2 has a checkpoint, version 3 a deletion vector, and version 5 changes nothing."""
    table = Delta(lake, partition="day")
    (first,), _ = table.append((1, day(0)), (2, day(0))), table.append((3, day(1)), (4, day(1)))
    table.checkpoint()
    table.mask(4)
    table.append((5, day(2)), (6, day(2)))
    table.commit()
    log = f"{table.location}/_delta_log"
    return table, {
        "data": first,
        "deletes": next(uri for uri in lake.files() if uri.endswith(".bin")),
        "commit": f"{log}/{4:020}.json",
        "commit of the delete": f"{log}/{3:020}.json",
        "commit of the checkpoint": f"{log}/{2:020}.json",
        "old commit": f"{log}/{1:020}.json",
        "checkpoint": f"{log}/{2:020}.checkpoint.parquet",
    }


# The file, what a report calls it, the remedy where there are no versions, and the rows that are then left.
CASES = [
    (iceberg, "data", "data", "loss", [3, 5, 6]),
    (iceberg, "deletes", "deletes", "loss", [1, 2, 3, 4, 5, 6]),
    (iceberg, "manifest", "manifest", "loss", [3, 5, 6]),
    (iceberg, "delete manifest", "manifest", "loss", [1, 2, 3, 4, 5, 6]),
    (iceberg, "list", "manifest_list", "rebuild", ALL),
    (iceberg, "first list", "manifest_list", "rebuild", ALL),
    (iceberg, "list of the delete", "manifest_list", "rebuild", ALL),
    (iceberg, "metadata", "metadata", "loss", [1, 2, 3]),
    (delta, "data", "data", "loss", [3, 5, 6]),
    (delta, "deletes", "deletes", "loss", [1, 2, 3, 4, 5, 6]),
    (delta, "commit", "commit", "loss", [1, 2, 3]),
    (delta, "commit of the delete", "commit", "loss", [1, 2, 3, 4, 5, 6]),
    (delta, "commit of the checkpoint", "commit", "rebuild", ALL),
    (delta, "old commit", "commit", "loss", ALL),
    (delta, "checkpoint", "checkpoint", "rebuild", ALL),
]
each_case = pytest.mark.parametrize(
    ("make", "file", "kind", "remedy", "left"), CASES, ids=[f"{case[0].__name__} {case[1]}" for case in CASES]
)


def assert_usable(request, table, expected, lakesweep):
    """delta-rs or Spark reads and appends, the doctor is content, and a sweep goes through."""
    if isinstance(table, Iceberg) and request.config.getoption("--full"):
        spark = request.getfixturevalue("spark")
        name = f"{spark.attach(table.lake)}.db.t"
        assert sorted(row["id"] for row in spark.rows(name)) == expected
        spark.sql(f"INSERT INTO {name} VALUES (9, NULL, NULL)")
    else:
        assert table.ids() == expected
        table.write(table.schema.empty_table().from_pylist([{"id": 9}], table.schema))
    assert repair(lakesweep, status="unchanged")["damage"] == []
    assert lakesweep("apply", "--yes").code == 0
    assert table.ids() == [*expected, 9]


@pytest.mark.parametrize("how", HARMS)
@each_case
def test_in_a_versioned_bucket_no_row_is_lost(request, aws, cloud, lakesweep, make, file, kind, remedy, left, how):
    traces.keep_versions(aws)
    table, files = make(cloud)
    table.policy(**NO_HISTORY)
    before = contents(cloud)
    harm(cloud, files[file], how)

    report = repair(lakesweep)

    assert [(own["file"], own["kind"], own["harm"], own["remedy"]) for own in report["damage"]] == [
        (files[file], kind, how, "version")
    ]
    assert (contents(cloud), report["repaired"], aws.requests("s3:Delete*", "s3://lake")) == (before, True, [])
    assert_usable(request, table, ALL, lakesweep)


@pytest.mark.parametrize("how", HARMS)
@each_case
def test_with_no_versions(request, aws, cloud, lakesweep, make, file, kind, remedy, left, how):
    table, files = make(cloud)
    table.policy(**NO_HISTORY)
    harm(cloud, files[file], how)
    broken = contents(cloud)
    doctor = lakesweep("doctor", "--json")
    assert (doctor.code, [found["check"] for found in doctor.json["findings"]]) == (1, ["damage"]), doctor
    if remedy == "loss":
        assert "--accept-loss" in repair(lakesweep, status="refused")["reason"]
        assert contents(cloud) == broken

    report = repair(lakesweep, *["--accept-loss"] * (remedy == "loss"))

    assert (remedies(report), report["repaired"]) == ([(kind, remedy)], True)
    assert aws.requests("s3:Delete*", "s3://lake") == []
    assert set(broken.values()) <= set(contents(cloud).values()) or file == "checkpoint"
    if 4 in left:
        assert "come back" in report["damage"][0]["consequence"]
    assert_usable(request, table, left, lakesweep)


@pytest.mark.parametrize("make", [iceberg, delta])
@pytest.mark.parametrize("file", ["data", "deletes"])
def test_the_plan_says_what_is_touched(cloud, lakesweep, make, file):
    table, files = make(cloud)
    table.policy(**NO_HISTORY)
    harm(cloud, files[file])

    report = repair(lakesweep, "--dry-run", "--accept-loss")

    (damage,) = report["damage"]
    snapshots = [5] if make is delta else [own.snapshot_id for own in table.table.snapshots()][2 * (file != "data") :]
    rows, partition = (2, day(0)) if file == "data" else (1, day(1))
    assert (damage["rows"], damage["partitions"], damage["snapshots"]) == (
        rows,
        [f"day={partition}"],
        sorted(snapshots),
    )
    assert (report["lost_rows"], report["returning_rows"]) == ((2, 0) if file == "data" else (0, 1))
    assert cloud.sizes(cloud.state) == {}
    assert "lakesweep repair" in lakesweep("apply", "--yes").stdout


@pytest.mark.parametrize("versioned", [False, True], ids=["loss", "versions"])
@pytest.mark.parametrize(
    ("make", "harmed", "left"), [(iceberg, ["data", "list"], [3, 5, 6]), (delta, ["data", "commit"], [3])]
)
def test_a_kill_at_any_write_leaves_the_table_no_worse_and_a_second_run_finishes(
    aws, cloud, lakesweep, tmp_path, make, harmed, left, versioned
):
    def is_write(request):
        return request.method in ("PUT", "DELETE") or request.operation == "glue:UpdateTable"

    for writes in range(20):
        aws.reset()
        aws.s3.create_bucket("lake")
        if versioned:
            traces.keep_versions(aws, "lake")
        table, files = make(cloud)
        table.policy({"state": str(tmp_path / f"state-{writes}")})
        for file in harmed:
            harm(cloud, files[file])
        broken, expected = contents(cloud), ALL if versioned else left
        process = lakesweep.spawn("repair", "--tables", "*", "--yes", "--accept-loss")
        kill = aws.faults.after("*", lambda _, own=process: (own.kill(), own.wait()), match=is_write, skip=writes)
        process.communicate()
        aws.faults.clear()

        assert broken.items() <= contents(cloud).items()
        try:
            found = table.ids()
        except Exception:
            found = "as unreadable as it was"
        assert found in (expected, "as unreadable as it was")
        assert lakesweep("repair", "--tables", "*", "--yes", "--accept-loss").code == 0
        assert (table.ids(), repair(lakesweep, status="unchanged")["damage"]) == (expected, [])
        if not kill.hits:
            break
    assert 2 <= writes < 19

"""What a sweep asks of S3 and Glue, counted on the benchmark's tables at a small size."""

from collections import Counter

import pytest

from bench import emulated
from bench.layout import Shape
from bench.workloads import Recipe, generate

FORMATS = ("iceberg", "delta")
BUSY = Shape(commits=24, files=200, orphans=10, window=12, columns=2, commits_per_folder=4)
QUIET = Shape(commits=24, files=2, orphans=1, window=12, columns=2)
either_pace = pytest.mark.parametrize("flags", [(), ("--step-ms=0",)], ids=["in one step", "in the shortest steps"])


@pytest.fixture
def lake_of(aws, cloud, tmp_path):
    def load(format, *shapes, **orphans):
        workload = generate(Recipe("test", format, shapes), emulated.LAKE, tmp_path / "pristine")
        emulated.load(aws, workload)
        cloud.policy(workload.rule(**orphans))
        return workload

    return load


@pytest.fixture
def sweep(aws, lakesweep):
    """Applies the policy, and leaves only that run's requests in the log."""

    def run(*flags):
        aws.clear_requests()
        outcome = lakesweep("apply", "--yes", "--json", *flags)
        assert outcome.code == 0, outcome
        return outcome.json

    return run


@either_pace
def test_each_manifest_and_manifest_list_is_read_once(aws, lake_of, sweep, flags):
    workload = lake_of("iceberg", BUSY)

    sweep(*flags)

    emulated.check(aws, workload)
    avro = [key for key in workload.tables[0].metadata if key.endswith(".avro")]
    assert len(avro) == 24 + 24 + 12
    assert Counter(request.key for request in aws.requests("s3:*", ".avro") if request.key) == Counter(avro)


@either_pace
def test_no_delta_commit_is_read_twice(aws, lake_of, sweep, flags):
    workload = lake_of("delta", BUSY)

    sweep(*flags)

    emulated.check(aws, workload)
    reads = Counter(request.key for request in aws.requests("s3:GetObject", "_delta_log/0"))
    assert {count for key, count in reads.items() if key.endswith(".json")} == {1}


@pytest.mark.parametrize("format", FORMATS)
def test_data_files_are_listed_and_deleted_by_the_thousand(aws, lake_of, sweep, format):
    workload = lake_of(format, BUSY)

    sweep()

    emulated.check(aws, workload)
    assert [request.key for request in aws.requests("s3:*") if "hour=" in request.key] == []
    full, rest = divmod(len(workload.doomed()), 1000)
    assert full == 2
    assert sorted(len(request.keys) for request in aws.requests("s3:Delete*") if request.bucket == "lake") == [
        rest,
        *[1000] * full,
    ]
    # The 5,040 files fill six pages. Ranges that are listed side by side each end in a short one.
    # Delta's log is listed again before a batch of deletions.
    assert len(aws.requests("s3:ListObjectsV2")) <= 13


@pytest.mark.parametrize("format", FORMATS)
def test_a_table_with_nothing_due_costs_at_most_three_requests(aws, lake_of, sweep, format):
    """What a run costs whatever its tables is taken out by comparing a run over one table with a run over five."""
    workload = lake_of(format, *[QUIET] * 5, every="7d")
    names = [table["name"] for table in sweep()["tables"]]
    emulated.check(aws, workload)

    sweep("--tables", names[0])
    for_one = len(aws.requests())
    report = sweep()

    assert [table["status"] for table in report["tables"]] == ["unchanged"] * 5
    assert 0 < len(aws.requests()) - for_one <= 3 * 4, [(r.operation, r.url) for r in aws.requests()]


@pytest.mark.parametrize("format", FORMATS)
def test_the_report_counts_the_requests_that_were_sent(aws, lake_of, sweep, format):
    lake_of(format, QUIET)

    cost = sweep()["cost"]

    # The report cannot count the requests that store it and its page, and add it to the history.
    assert Counter(cost["requests"]) + Counter(s3_write=3, s3_read=1) == emulated.requests_by_kind(aws)
    assert cost["dollars"] > 0

"""One table's work, spread over the concurrent machine's children. A file counts for a quarter of the smallest task."""

import json
from datetime import timedelta

import pyarrow as pa
import pytest

from rewrite_lake import AGED, DELTA, ROWS, TODAY, local_policy
from testbed import traces
from testbed.aging import NO_HISTORY, NO_LIMIT
from testbed.deployment import POLICY_URI
from testbed.erasing import ADA, SUBJECTS, erase
from testbed.iceberg_deletes import delete_equal
from testbed.tables import FORMATS, SCHEMA, create
from testbed.undoing import undo

pytestmark = pytest.mark.parametrize("mode", ["concurrent"])
every_format = pytest.mark.parametrize("format", FORMATS)

WITH_FLOATS = SCHEMA.append(pa.field("score", pa.float64()))
ANSWER = {"operation": "s3:PutObject", "match": "/answer.json"}


def spread_out(format, lake, partitions, name="t", rows=2):
    """Four files in each partition. The first row of each is ADA's."""
    table = create(format, lake, WITH_FLOATS, "day", name=name)
    for commit in range(4):
        ids = range(commit * partitions * rows, (commit + 1) * partitions * rows)
        columns = {
            "id": ids,
            "day": [TODAY - timedelta(id // rows % partitions) for id in ids],
            "who": [f"person {id * 7919 % 10007}" if id % rows else ADA for id in ids],
            "score": [[float("inf"), None, id / 4][id % 3] for id in ids],
        }
        table.write(pa.table(columns, WITH_FLOATS))
    return table


def deploy(stack, table, **sections):
    rule = {**table.scope, **DELTA, **sections}
    policy = {"version": 1, "catalog": {"type": "glue"}, "limits": NO_LIMIT | {"task_size": "1MB"}, "rules": [rule]}
    stack.aws.s3.put(POLICY_URI, json.dumps(policy).encode())
    return policy


def succeed(stack, table):
    execution = stack.run()
    assert execution.status == "SUCCEEDED", json.dumps(stack.report(execution))
    return stack.tables(execution)[table.name]


def tasks(aws):
    return {call.event["task"] for call in aws.lambdas.invocations if "task" in call.event}


def statistics(table):
    """What the table records of each file, but for its name and size."""
    if hasattr(table, "adds"):
        return sorted(file["stats"] for file in table.adds().values())
    facts = ("lower_bounds", "upper_bounds", "null_value_counts", "nan_value_counts")
    return sorted(repr([dict(getattr(file, fact)) for fact in facts]) for file in table.data_files().values())


def kill_and_repeat(aws, table):
    """One task dies after it has written a file, and another after it has answered."""
    midway = aws.faults.after("s3:PutObject", aws.lambdas.crash, match=lambda request: is_data_of(table, request))
    return midway, aws.faults.after(action=aws.lambdas.crash, skip=5, **ANSWER)


def is_data_of(table, request):
    return request.subject.startswith(f"{table.location}/") and request.subject.endswith(".parquet")


@every_format
def test_a_compaction_in_16_tasks_gives_what_the_command_line_gives(stack, aws, cloud, lakesweep, format):
    table, twin = spread_out(format, cloud, 16), spread_out(format, cloud, 16, "twin")
    twin.policy(compact={})
    assert lakesweep("apply", "--yes").code == 0
    deploy(stack, table, compact={})
    crashes, running, commits = kill_and_repeat(aws, table), [], table.commits()
    count = lambda _: running.append(sum(not call.returned.is_set() for call in aws.lambdas.invocations))  # noqa: E731
    aws.faults.before("s3:GetObject", count, match="/task.json", times=None)

    report = succeed(stack, table)

    assert (len(tasks(aws)), [crash.hits for crash in crashes], 1 < max(running) <= 5) == (16, [1, 1], True)
    assert (report["rewrite"]["rewritten_files"], report["rewrite"]["written_files"]) == (64, 16)
    assert (table.rows(), statistics(table), table.commits()) == (twin.rows(), statistics(twin), commits + 1)


@pytest.mark.parametrize(("format", "partitions", "has_deletes"), [("iceberg", 16, False), ("delta", 3, True)])
def test_an_erasure_scans_and_rewrites_in_tasks(stack, aws, cloud, lakesweep, format, partitions, has_deletes):
    """The scan has seen all that a probe would, unless deletes hide some of a file's rows."""
    table = spread_out(format, cloud, partitions, rows=3)
    if has_deletes:
        table.mask(*range(1, 12 * partitions, 3))
    others = [row for row in table.rows() if row["who"] != ADA]
    local_policy(lakesweep, stack, deploy(stack, table, **NO_HISTORY))
    request = erase(lakesweep, "--store-only").json["erasure"]
    crashes = kill_and_repeat(aws, table)

    (erasure,) = succeed(stack, table)["erasures"]

    stored = [json.loads(aws.s3.get(uri)) for uri in aws.s3.uris(stack.state_uri) if uri.endswith("/task.json")]
    kinds = [task["kind"] for task in stored]
    assert min(map(kinds.count, ("scan", "rewrite"))) >= partitions
    assert kinds.count("probe") == (partitions if has_deletes else 0)
    assert (erasure["state"], erasure["deleted_rows"], table.rows()) == ("complete", 4 * partitions, others)
    assert [crash.hits for crash in crashes] == [1, 1]
    assert aws.s3.uris(f"{stack.state_uri}/erasures/{request}/certificate.json")
    assert not any(traces.holds(traces.versions(aws, bucket), *SUBJECTS) for bucket in ("lake", "ops"))


def test_aged_rows_go_in_tasks_and_an_undo_brings_them_back(stack, aws, cloud, lakesweep):
    table = create("delta", cloud, properties={"delta.enableChangeDataFeed": "true"})
    for id in range(0, 20, 2):
        table.append((id, AGED), (id + 1, TODAY))
    local_policy(lakesweep, stack, deploy(stack, table, **ROWS))

    execution = stack.run()

    assert (execution.status, len(tasks(aws)), table.ids()) == ("SUCCEEDED", 6, list(range(1, 20, 2)))
    assert len(table.actions("cdc")) == 10
    undo(lakesweep, stack.outcome(execution)["run"])
    assert table.ids() == list(range(20))


@every_format
def test_rows_that_a_writer_deletes_while_tasks_run_stay_deleted(stack, aws, cloud, format):
    """The files are sorted, and long enough for the order of their rows to be stored beside an answer."""
    table = spread_out(format, cloud, 3, rows=1500)
    deploy(stack, table, compact={"sort_by": "who"})
    gone = {7, 9001} if format == "delta" else {7, 9001, 11}
    staying = [id for id in table.ids() if id not in gone]

    def write(_):
        table.mask(7, 9001)
        if format == "iceberg":
            file = next(file for file in table.files() if 11 in table.stored_ids([file]))
            delete_equal(table.table, table.data_files()[file], id=[11])

    writer = aws.faults.after(action=write, **ANSWER)

    succeed(stack, table)

    assert (writer.hits, len(table.files()), len(tasks(aws))) == (1, 3, 3)
    assert gone <= set(table.stored_ids()), "the deletes were carried over, and nothing was rewritten twice"
    if format == "iceberg":
        # PyIceberg reads no equality deletes, so that one is folded in.
        staying.append(10**6)
        table.append((staying[-1], TODAY))
        deploy(stack, table, compact={"sort_by": "id"})
        succeed(stack, table)
    assert table.ids() == staying


@pytest.mark.parametrize("mishap", ["no_answer", "lost_file", "new_column"])
def test_work_whose_answer_cannot_be_used_is_done_again(stack, aws, cloud, mishap):
    table = spread_out("iceberg", cloud, 3)
    deploy(stack, table, compact={})
    ids, old = table.ids(), cloud.files()

    def lose_a_file(_):
        aws.s3.delete(min(uri for uri in aws.s3.uris(table.location) if "/lakesweep-" in uri and uri not in old))

    def add_a_column(_):
        table.table.refresh().update_schema().union_by_name(pa.schema([("note", pa.string())])).commit()

    if mishap == "no_answer":
        fault = aws.faults.before(action=aws.lambdas.crash, times=None, **ANSWER)
    else:
        fault = aws.faults.after(action=lose_a_file if mishap == "lost_file" else add_a_column, **ANSWER)

    succeed(stack, table)

    assert (fault.hits > 0, table.ids(), len(table.files())) == (True, ids, 3)


def test_the_stop_switch_ends_the_tasks_and_the_commit(stack, aws, cloud, lakesweep):
    table = spread_out("delta", cloud, 3)
    deploy(stack, table, compact={})
    files, stop = cloud.files(), lambda _: lakesweep("stop", "--state", stack.state_uri)
    aws.faults.before("s3:PutObject", stop, match="/tasks.json")

    execution = stack.run()

    assert (len(tasks(aws)), stack.statuses(execution), cloud.files()) == (3, {table.name: "skipped"}, files)


def test_a_batch_that_can_never_go_on_fails_its_table_and_ends_the_run(stack, aws, cloud):
    table = spread_out("delta", cloud, 3)
    deploy(stack, table, compact={})
    aws.faults.before("s3:PutObject", lambda _: aws.s3.delete(POLICY_URI), match="/tasks.json")

    execution = stack.run()

    assert (execution.status, stack.statuses(execution), len(table.files())) == ("FAILED", {table.name: "failed"}, 12)
    assert execution.states.count("Run tasks") == 1

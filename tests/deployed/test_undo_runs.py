"""`start --undo`: a person with no right over the lake has the deployed roles bring a drop back."""

import json

import pytest

from testbed import dated, traces
from testbed.aging import NO_HISTORY, NO_LIMIT, day, retention
from testbed.deployment import POLICY_URI, set_mode
from testbed.tables import Iceberg
from testbed.wire import PRODUCT_KEY

GLUE_POLICY = {"version": 1, "catalog": {"type": "glue"}, "limits": NO_LIMIT}


@pytest.fixture
def mode():
    return "sequential"


def deploy_policy(aws, table, **sections):
    aws.s3.put(POLICY_URI, json.dumps(GLUE_POLICY | {"rules": [table.rule | sections]}).encode())


def dropped(stack, aws, cloud, format):
    table = dated.create(format, aws, cloud)
    deploy_policy(aws, table)
    run = stack.outcome(stack.run())["run"]
    assert table.ids() == [3]
    return table, run


def start_undo(stack, lakesweep, run, *flags):
    return lakesweep("start", "--state-machine", stack.state_machine_arn, "--undo", run, "--json", *flags)


@pytest.mark.parametrize(("format", "mode"), list(zip(dated.FORMATS, ["sequential", "concurrent"] * 2, strict=True)))
def test_a_drop_comes_back_once_while_deletion_is_stopped(stack, aws, cloud, lakesweep, format):
    traces.keep_versions(aws, "lake")
    table, run = dropped(stack, aws, cloud, format)
    lakesweep("stop", "--state", stack.state_uri)
    aws.clear_requests()

    for restored in (2, 0):
        outcome = start_undo(stack, lakesweep, run)
        assert outcome.code == 0, outcome
        assert ([own["undo"]["restored_files"] for own in outcome.tables.values()], table.ids()) == (
            [restored],
            [1, 2, 3],
        )

    assert not aws.requests("s3:Delete*", "s3://lake/")
    own = [request for request in aws.requests() if request.caller == PRODUCT_KEY]
    assert {request.bucket if request.service == "s3" else request.service for request in own} == {"ops", "states"}


@pytest.mark.parametrize(("format", "mode"), list(zip(dated.FORMATS, ["sequential", "concurrent"] * 2, strict=True)))
def test_an_undo_goes_on_when_its_time_runs_out(stack, aws, cloud, format):
    traces.keep_versions(aws, "lake")
    table, run = dropped(stack, aws, cloud, format)
    aws.lambdas.out_of_time = {"undo-run"}

    execution = stack.run({"undo": run})

    assert (execution.status, execution.states.count("Undo"), table.ids()) == ("SUCCEEDED", 2, [1, 2, 3])
    assert [own["undo"]["restored_files"] for own in stack.tables(execution).values()] == [2]


def test_a_paused_undo_takes_back_each_commit_of_each_table_once(stack, aws, cloud):
    """Dropping a file and deleting rows are a commit each."""
    tables = [Iceberg(cloud, name=name) for name in ("a", "b")]
    for table in tables:
        table.append((1, day(-2)))
        table.append((2, day(-1)), (3, day(1)))
    rule = {"tables": ["db.*"], **retention(column="day", rows=True)}
    aws.s3.put(POLICY_URI, json.dumps(GLUE_POLICY | {"rules": [rule]}).encode())
    run = stack.outcome(stack.run())["run"]
    assert [table.ids() for table in tables] == [[3], [3]]
    aws.lambdas.out_of_time = {"undo-run"}

    execution = stack.run({"undo": run})

    assert (execution.status, execution.states.count("Undo")) == ("SUCCEEDED", 8)
    assert [table.ids() for table in tables] == [[1, 2, 3]] * 2
    assert [own["undo"]["restored_rows"] for own in stack.tables(execution).values()] == [2, 2]


def test_files_that_have_expired_since_come_back_from_their_versions_with_key_and_tags(
    stack, aws, s3, cloud, lakesweep
):
    traces.keep_versions(aws, "lake")
    table = dated.create("iceberg", aws, cloud)
    files, key = table.table.files(), "arn:aws:kms:us-east-1:123456789012:key/payroll"
    for uri in files:
        protection = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": key, "Tagging": "team=pay"}
        s3.put_object(Bucket="lake", Key=uri.removeprefix("s3://lake/"), Body=cloud.get(uri), **protection)
    deploy_policy(aws, table, **NO_HISTORY)
    run = stack.outcome(stack.run())["run"]
    stack.run()
    assert len(files & cloud.files()) == 1

    assert start_undo(stack, lakesweep, run).code == 0

    assert (table.ids(), aws.s3.tiers.tags(f"{table.location}/data/")) == (
        [1, 2, 3],
        {uri: {"team": "pay"} for uri in files},
    )
    assert {s3.head_object(Bucket="lake", Key=uri.removeprefix("s3://lake/"))["SSEKMSKeyId"] for uri in files} == {key}


@pytest.mark.parametrize("by", ["flag", "deployment"])
def test_a_dry_run_only_says_what_would_come_back(stack, module_roles, aws, cloud, lakesweep, by):
    table, run = dropped(stack, aws, cloud, "delta")
    if by == "deployment":
        set_mode(aws, True, module_roles["dry"])
    outcome = start_undo(stack, lakesweep, run, *["--dry-run"] * (by == "flag"))
    (report,) = outcome.tables.values()
    assert (outcome.code, outcome.json["dry_run"], report["undo"]["restored_files"], table.ids()) == (0, True, 2, [3])


def test_an_undo_that_cannot_restore_fails_and_its_summary_names_the_table(stack, aws, cloud):
    table, run = dropped(stack, aws, cloud, "hive")
    execution = stack.run({"undo": run})
    assert (execution.status, table.ids()) == ("FAILED", [3])
    assert stack.outcome(execution)["summary"].endswith("; failed: db.t")


@pytest.mark.parametrize("given", [{"undo": "absent"}, {"undo": None}, {"undo": ""}, {"force": True}])
def test_an_undo_of_no_run_fails_and_starts_no_sweep(stack, aws, cloud, given):
    table = dated.create("iceberg", aws, cloud)
    deploy_policy(aws, table)
    execution = stack.run(given)
    assert (execution.status, bool(stack.report(execution)["error"]), table.ids()) == ("FAILED", True, [1, 2, 3])

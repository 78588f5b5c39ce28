"""The check that `stack` and `deployed` make of every call: it covers a dry run, and it can fail."""

import json
from contextlib import contextmanager

import pytest

from rewrite_lake import REWRITE_POLICY, Rewrites, a_month_passes, people, the_promised_date_passes
from sample_lake import sample, samples
from testbed import traces
from testbed.archiving import iceberg_table
from testbed.deployment import PLAIN, POLICY_URI, STATE_URI, set_mode
from testbed.erasing import SUBJECTS, erase
from testbed.hive import HiveTable
from testbed.iam import role_allows, s3_arn, statements

pytestmark = pytest.mark.terraform


@pytest.fixture
def mode():
    return "sequential"


@contextmanager
def without(aws, role, action):
    """Takes one action out of a role's policy."""

    def put(statements):
        document = json.dumps({"Version": "2012-10-17", "Statement": statements})
        aws.client("iam").put_role_policy(
            RoleName=role.rpartition("/")[2], PolicyName="lakesweep", PolicyDocument=document
        )

    before = statements(role)
    narrowed = (each | {"Action": [name for name in each["Action"] if name != action]} for each in before)
    put([each for each in narrowed if each["Action"]])
    try:
        yield
    finally:
        put(before)


def assert_only_denied(aws, role, action):
    assert {denial.partition(" on ")[0] for denial in aws.iam.denials} == {f"{role} may not {action}"}
    aws.iam.denials.clear()


def test_a_dry_deployment_reports_on_every_stage_with_its_own_roles(rewriting, module_roles, aws, cloud, lakesweep):
    traces.keep_versions(aws)
    lake, subjects = Rewrites(aws, cloud), people(aws, cloud)
    a_month_passes(lake.small)
    iceberg_table(aws, "native.iceberg")
    HiveTable(aws, {"day": "date"}, "native.hive").add("2020-01-01")
    cloud.put("s3://lake/landing/2020/file")
    archive = {"column": "day", "tiers": [{"after": "30d", "class": "GLACIER_IR"}]}
    rules = [
        {"tables": ["native.iceberg"], "archive": archive | {"view": {"name": "active_{table}", "within": "30d"}}},
        {"tables": ["native.hive"], "retention": {"column": "day", "delete_after": "90d"}},
        {"paths": ["s3://lake/landing/"], "retention": {"layout": "%Y", "delete_after": "90d"}},
    ]
    aws.s3.put(POLICY_URI, json.dumps(REWRITE_POLICY | {"rules": REWRITE_POLICY["rules"] + rules}).encode())
    erase(lakesweep, "--store-only", tables="db.*_people")
    before = traces.versions(aws)
    set_mode(aws, True, module_roles["dry"])

    execution = rewriting.run()
    audit = aws.lambdas.invoke(f"{PLAIN}-audit-lake", {})

    statuses = rewriting.statuses(execution)
    assert (execution.status, audit.failed) == ("SUCCEEDED", False), (execution.cause, audit.answer)
    assert statuses == dict.fromkeys(
        [*lake.names, *subjects, "native.iceberg", "native.hive", "s3://lake/landing"], "ok"
    )
    assert traces.versions(aws) == before
    # With no query and no undo, those functions are never called.
    assert {role for role, _ in aws.iam.used} == {
        role for name, role in module_roles["dry"].items() if name not in ("poll-query", "undo-run")
    }


def test_live_functions_with_the_roles_of_a_dry_run_are_caught_and_change_nothing(stack, module_roles, aws):
    lake = samples(aws, "native.a", "athena.a")
    set_mode(aws, False, module_roles["dry"])

    assert stack.statuses(stack.run()) == dict.fromkeys(lake, "failed")

    roles = {denial.split()[0] for denial in aws.iam.denials}
    assert roles == {module_roles["dry"][name] for name in ("expire-snapshots", "start-vacuum")}
    aws.iam.denials.clear()
    for table in lake.values():
        table.assert_untouched()


@pytest.mark.parametrize(
    ("function", "action", "table"),
    [
        ("list-tables", "glue:GetTables", "native.a"),
        ("expire-snapshots", "s3:DeleteObject", "native.a"),
        ("start-vacuum", "athena:StartQueryExecution", "athena.a"),
        # Only Athena uses this one, in the function's name.
        ("start-vacuum", "glue:UpdateTable", "athena.a"),
    ],
)
def test_a_missing_right_is_caught_and_fails_the_run(stack, module_roles, aws, function, action, table):
    sample(aws, table)
    role = module_roles["live"][function]

    with without(aws, role, action):
        assert stack.run().status == "FAILED"

    assert_only_denied(aws, role, action)


@pytest.mark.parametrize(
    ("function", "action"),
    [
        ("rewrite-files", "s3:ListBucketVersions"),
        ("rewrite-files", "s3:DeleteObjectVersion"),
        ("report-run", "s3:DeleteObjectVersion"),
    ],
)
def test_a_missing_right_over_versions_is_caught_and_the_erasure_ends_once_it_is_given(
    rewriting, module_roles, aws, cloud, lakesweep, function, action
):
    traces.keep_versions(aws)
    tables, role = people(aws, cloud, ["native"]), module_roles["live"][function]
    erase(lakesweep, "--store-only", tables="db.*")
    rewriting.run()
    the_promised_date_passes(rewriting, tables)

    with without(aws, role, action):
        assert rewriting.run().status == "FAILED"

    assert_only_denied(aws, role, action)
    assert rewriting.run().status == "SUCCEEDED"
    assert traces.in_versions(aws, *SUBJECTS) == set()


def test_every_role_reads_the_switch_and_none_can_move_it_approve_a_plan_or_ask_for_an_erasure(module_roles):
    for role in (*module_roles["live"].values(), *module_roles["dry"].values()):
        assert not role_allows(role, "s3:PutObject", s3_arn(f"{STATE_URI}/erasures/open/a.json"))
        # Without the right to list, S3 answers 403 for a switch that is not there.
        assert role_allows(role, "s3:ListBucket", s3_arn("s3://ops"))
        for key in ("stop.json", "plans/a.json"):
            actions = ("s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:DeleteObjectVersion")
            allowed = [action for action in actions if role_allows(role, action, s3_arn(f"{STATE_URI}/{key}"))]
            assert allowed == ["s3:GetObject"], (role, key)

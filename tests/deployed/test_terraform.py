"""The module, applied to the emulator and started from its schedule. Each function is held to its own role."""

import json
from datetime import timedelta

import pytest

from sample_lake import POLICY, sample, samples
from testbed.iam import glue_arns, role_allows, s3_arn
from testbed.iceberg import reachable

pytestmark = pytest.mark.terraform

NIGHT = "2026-03-01T03:00:00Z"
CHANGERS = {"expire-snapshots", "start-vacuum", "delete-aged-partitions", "undo-run"}
CHANGES = [
    ("glue:BatchDeletePartition", glue_arns("native.a")[-1]),
    ("s3:DeleteObject", s3_arn("s3://lake/native.db/a/data/file")),
    ("s3:PutObject", s3_arn("s3://lake/native.db/a/metadata/file")),
    ("glue:UpdateTable", glue_arns("native.a")[-1]),
    ("athena:StartQueryExecution", "arn:aws:athena:us-east-1:123456789012:workgroup/{workgroup}"),
]


def who_may(output, action, resource):
    return {name for name, role in output["role_arns"].items() if role_allows(role, action, resource.format(**output))}


@pytest.mark.trino
def test_the_schedule_sweeps_with_both_engines_and_trino_reads_the_same_rows(deployed, aws, trino, mode):
    lake = samples(aws, "native.orders", "native.events", "athena.orders", "athena._events")
    young = [aws.s3.put(f"{each.table.location()}/data/new.parquet", age=timedelta(days=1)) for each in lake.values()]

    def read_with_trino():
        return {name: trino.sql(f"SELECT id, note FROM {name} ORDER BY id") for name in lake}

    before = read_with_trino()
    execution = deployed[mode].fire_schedule(NIGHT)

    assert execution.status == "SUCCEEDED", deployed[mode].report(execution)
    assert deployed[mode].statuses(execution) == dict.fromkeys(lake, "ok")
    assert read_with_trino() == before == {name: [[2, "row 2"], [3, "row 3"]] for name in lake}
    assert set(young) <= aws.s3.uris("s3://lake/")
    for uri in young:
        aws.s3.delete(uri)
    for each in lake.values():
        each.assert_swept()
    assert aws.s3.uris("s3://lake/") == set().union(*(reachable(each.table) for each in lake.values()))


def test_the_stored_target_runs_once_for_each_scheduled_time(deployed, aws, mode):
    assert deployed[mode].fire_schedule(NIGHT).status == "SUCCEEDED"
    table = sample(aws, "native.a")
    assert deployed[mode].fire_schedule(NIGHT).states[-1] == "Already ran"
    table.assert_untouched()
    deployed[mode].fire_schedule("2026-03-02T03:00:00Z")
    table.assert_swept()


@pytest.mark.parametrize("execution_input", [{}, {"dry_run": False}])
def test_the_smallest_use_only_reports(deployed, aws, execution_input):
    lake = samples(aws, "native.a", "athena.a")
    execution = deployed["minimal"].run(execution_input)
    assert execution.status == "SUCCEEDED", execution.cause
    assert {name: table["deleted_files"] > 0 for name, table in deployed["minimal"].tables(execution).items()} == {
        "native.a": True
    }
    for table in lake.values():
        table.assert_untouched()


def test_no_role_of_a_dry_run_can_change_the_lake(applied):
    for action, resource in CHANGES:
        assert who_may(applied["minimal"], action, resource) == set()
        assert set() < who_may(applied["concurrent"], action, resource) <= CHANGERS


def test_live_roles_cannot_reach_beyond_what_was_named(applied):
    output = applied["concurrent"]
    assert who_may(output, "s3:PutObject", s3_arn(f"{output['state_uri']}/file")) == set(output["role_arns"])
    for action, resource in [
        ("s3:DeleteObject", s3_arn("s3://lake-two/file")),
        ("glue:UpdateTable", glue_arns("native_two.a")[-1]),
        ("s3:PutObject", s3_arn(output["policy_uri"])),
        ("s3:DeleteObject", s3_arn(f"{output['state_uri']}/file")),
        ("s3:PutObject", s3_arn(f"{applied['sequential']['state_uri']}/file")),
    ]:
        assert who_may(output, action, resource) == set()


def test_two_deployments_in_one_account_keep_to_themselves(deployed, aws):
    for name, other in (("sequential", "concurrent"), ("concurrent", "sequential")):
        table = sample(aws, f"athena.{name}")
        state_of_other = aws.s3.uris(deployed[other].state_uri)
        aws.lambdas.invocations.clear()

        assert deployed[name].fire_schedule(NIGHT).status == "SUCCEEDED"

        table.assert_swept()
        assert all(call.function.startswith(name) for call in aws.lambdas.invocations)
        assert aws.s3.uris(deployed[other].state_uri) == state_of_other


def test_the_concurrent_machine_may_read_its_batches_and_start_its_children(deployed, aws):
    stack = deployed["concurrent"]
    machine = aws.client("stepfunctions").describe_state_machine(stateMachineArn=stack.state_machine_arn)
    assert json.loads(machine["definition"])["States"]["Sweep batches"]["MaxConcurrency"] == 5
    stack.run()
    items = aws.lambdas.invocations[0].answer["items"]
    assert role_allows(machine["roleArn"], "s3:GetObject", s3_arn(f"{items['bucket']}/{items['key']}"))
    assert role_allows(machine["roleArn"], "states:StartExecution", stack.state_machine_arn)


def test_only_archive_files_may_take_tags_back_and_it_may_not_delete_or_change_a_table(applied):
    data = s3_arn("s3://cold/t/data/file")
    assert who_may(applied["archive"], "s3:DeleteObjectTagging", data) == {"archive-files"}
    for action, resource in [("s3:DeleteObject", data), *CHANGES]:
        assert "archive-files" not in who_may(applied["archive"], action, resource)


def test_lifecycle_rules_that_are_not_ours_stop_terraform_and_stay(applied, terraform, s3):
    def put(rules):
        s3.put_bucket_lifecycle_configuration(Bucket="cold", LifecycleConfiguration={"Rules": rules})

    ours = s3.get_bucket_lifecycle_configuration(Bucket="cold")["Rules"]
    assert ours == applied["archive"]["lifecycle_rules"]
    both = [*ours, {"ID": "logs", "Status": "Enabled", "Filter": {"Prefix": "logs/"}, "Expiration": {"Days": 9}}]
    put(both)
    try:
        with pytest.raises(RuntimeError, match="The bucket cold has lifecycle rules"):
            terraform("apply", "-auto-approve", "-target=module.archive.aws_s3_bucket_lifecycle_configuration.archive")
        assert s3.get_bucket_lifecycle_configuration(Bucket="cold")["Rules"] == both
    finally:
        put(ours)


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [("older_than: 3d, keep", "older_then: 3d, keep", "older_then"), ("3d", "1h", "allow_short_ages")],
    ids=["misspelt", "unsafe"],
)
def test_a_policy_that_check_refuses_fails_the_apply_and_reaches_no_function(
    applied, policies, terraform, aws, right, wrong, said
):
    (policies / "concurrent.yaml").write_text(POLICY.replace(right, wrong))
    try:
        with pytest.raises(RuntimeError, match=said):
            terraform("apply", "-auto-approve", "-target=module.concurrent")
        function = aws.client("lambda").get_function_configuration(FunctionName="concurrent-expire-snapshots")
        assert aws.s3.get(function["Environment"]["Variables"]["LAKESWEEP_POLICY"]).decode() == POLICY
    finally:
        (policies / "concurrent.yaml").write_text(POLICY)
        terraform("apply", "-auto-approve", "-target=module.concurrent.aws_lambda_invocation.check")


def test_a_lake_that_is_too_large_for_inline_policies_is_swept(deployed, aws):
    assert aws.client("iam").list_attached_role_policies(RoleName="sequential-us-east-1-expire-snapshots")[
        "AttachedPolicies"
    ]
    table = sample(aws, "native.a")
    assert deployed["sequential"].run().status == "SUCCEEDED"
    table.assert_swept()


def test_a_second_plan_is_empty(applied, terraform):
    assert "No changes." in terraform("plan")

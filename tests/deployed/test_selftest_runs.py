"""`selftest --state-machine`: the deployed roles do the jobs, on the scratch tables and no others."""

import json

import pytest

from sample_lake import sample
from testbed.deployment import POLICY_URI, set_mode


@pytest.fixture
def mode():
    return "concurrent"


def selftest(stack, lakesweep, *flags):
    place = ("--bucket", "lake", "--database", "native", "--state-machine", stack.state_machine_arn)
    outcome = lakesweep("selftest", *place, "--json", *flags)
    return outcome, {check["name"]: check["status"] for check in outcome.json["checks"] if check["status"] != "ok"}


def test_every_job_passes_with_the_modules_roles_and_the_real_tables_stay_as_they_were(stack, aws, cloud, lakesweep):
    due = sample(aws, "native.a")
    rule = {"tables": ["*"], "engine": "athena", "snapshots": {}, "orphans": {}, "compact": {}}
    aws.s3.put(POLICY_URI, json.dumps({"version": 1, "catalog": {"type": "glue"}, "rules": [rule]}).encode())

    outcome, exceptions = selftest(stack, lakesweep, "--state", stack.state_uri)

    assert (outcome.code, exceptions) == (0, {"versions": "skipped"}), outcome.stdout
    due.assert_untouched()
    assert (cloud.files(), aws.catalog.list_tables("native")) == (due.files, [("native", "a")])
    assert aws.s3.uris(f"{stack.state_uri}/erasures/open/") == set()
    assert all(request.caller != "lakesweep" for request in aws.requests("glue:UpdateTable"))


def test_a_dry_deployment_is_only_asked_to_plan_the_jobs_that_its_policy_has(stack, module_roles, aws, lakesweep):
    set_mode(aws, True, module_roles["dry"])
    outcome, exceptions = selftest(stack, lakesweep)
    assert outcome.code == 0, outcome.stdout
    assert [exceptions[name] for name in ("Iceberg expiry", "compaction", "erasure")] == [
        "warning",
        "skipped",
        "skipped",
    ]


@pytest.mark.terraform
def test_a_right_that_a_role_lacks_is_named(stack, module_roles, aws, lakesweep):
    set_mode(aws, False, module_roles["live"] | {"archive-files": module_roles["dry"]["archive-files"]})
    outcome, exceptions = selftest(stack, lakesweep)
    assert (outcome.code, outcome.json["missing_rights"]) == (1, ["s3:GetObjectTagging"]), outcome.stdout
    assert [name for name, status in exceptions.items() if status == "failed"] == ["archiving"]
    aws.iam.denials.clear()


@pytest.mark.parametrize("scratch", [{"id": "*"}, {"database": "*"}, {"under": "s3://lake/*"}, {"jobs": []}])
def test_an_input_cannot_turn_the_selftests_policy_on_other_tables(stack, aws, scratch):
    due = sample(aws, "native.a")
    usual = {"id": "a", "database": "native", "under": "s3://lake", "jobs": ["expiry"]}
    assert stack.run({"selftest": usual | scratch}).status == "FAILED"
    due.assert_untouched()

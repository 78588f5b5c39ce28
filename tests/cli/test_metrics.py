"""The metrics that `report-run` and `audit-lake` print, from the real binaries under the emulated Lambda."""

import io
import json
import time
import zipfile
from datetime import UTC, datetime

import pytest

from sweeps import RULE, old_table
from test_audit import POLICY, aged_table
from testbed.paths import BINARIES
from testbed.wire import ACCOUNT

STATE = "s3://ops/state"
POLICY_URI = "s3://ops/policy.yaml"
EVERYTHING = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
EXECUTION = {"execution": f"arn:aws:states:us-east-1:{ACCOUNT}:execution:m:e", "started": f"{datetime.now(UTC):%FT%TZ}"}


@pytest.fixture(scope="module")
def functions(emulator):
    iam = emulator.client("iam")
    trust = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": "lambda.amazonaws.com"}}
    trust = json.dumps(EVERYTHING | {"Statement": [trust]})
    role = iam.create_role(RoleName="metrics", AssumeRolePolicyDocument=trust)["Role"]["Arn"]
    iam.put_role_policy(RoleName="metrics", PolicyName="all", PolicyDocument=json.dumps(EVERYTHING))
    variables = {"NAME": "night", "STATE": STATE, "POLICY": POLICY_URI, "DRY_RUN": "false"}
    for name in ("list-tables", "expire-snapshots", "report-run", "audit-lake"):
        with zipfile.ZipFile(body := io.BytesIO(), "w") as package:
            script = zipfile.ZipInfo("bootstrap")
            script.external_attr = 0o755 << 16
            package.writestr(script, f'#!/bin/sh\nexec "{BINARIES / name}"\n')
        emulator.client("lambda").create_function(
            FunctionName=f"metrics-{name}",
            Role=role,
            Runtime="provided.al2023",
            Handler="bootstrap",
            Timeout=900,
            Code={"ZipFile": body.getvalue()},
            Environment={"Variables": {f"LAKESWEEP_{key}": value for key, value in variables.items()}},
        )


@pytest.fixture
def invoke(functions, aws, cloud):
    def call(name, event):
        aws.s3.put(POLICY_URI, (cloud.folder / "lakesweep.yaml").read_bytes())
        return aws.lambdas.invoke(f"metrics-{name}", event)

    return call


def metrics(aws):
    """What CloudWatch would take from the only metric line, read as its specification says."""
    lines = (json.loads(line) for line in aws.lambdas.output().splitlines())
    (line,) = (line for line in lines if "_aws" in line)
    (directive,) = line["_aws"]["CloudWatchMetrics"]
    assert (directive["Namespace"], directive["Dimensions"]) == ("Lakesweep", [["Deployment"]])
    assert line["Deployment"] == "night"
    assert datetime.fromtimestamp(line["_aws"]["Timestamp"] / 1000, UTC) >= datetime.fromisoformat(EXECUTION["started"])
    assert {metric["Unit"] for metric in directive["Metrics"]} <= {"Count", "Bytes", "None"}
    return {metric["Name"]: line[metric["Name"]] for metric in directive["Metrics"]}


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_run_counts_its_failures_and_only_what_it_really_deleted(aws, cloud, invoke, dry_run):
    table = old_table(cloud)
    before = cloud.sizes(table.location())
    cloud.policy(RULE | {"tables": ["db.t", "db.missing"]})
    run = invoke("list-tables", EXECUTION | {"mode": "sequential", "input": {"dry_run": dry_run}}).answer["run"]
    invoke("expire-snapshots", {"run": run, "batch": 0})

    report = json.loads(cloud.get(invoke("report-run", EXECUTION).answer["report"]))

    gone = [size for file, size in before.items() if file not in cloud.files()]
    assert bool(gone) != dry_run
    assert metrics(aws) == {
        "Runs": 1,
        "FailedRuns": 1,
        "StoppedRuns": 0,
        "Tables": 2,
        "FailedTables": 1,
        "DeletedFiles": len(gone),
        "DeletedBytes": sum(gone),
        "DroppedBytes": 0,
        "RewrittenBytes": 0,
        "DollarsPerMonth": pytest.approx(sum(gone) / 2**30 * 0.023, abs=1e-9),
        "RunCost": report["cost"]["dollars"],
    }
    assert b"1 of 2 tables needs attention" in cloud.get(f"{STATE}/runs/{run}/report.html")


def test_a_run_that_never_listed_its_tables_is_a_failed_run_even_without_its_page(aws, cloud, invoke):
    cloud.policy(RULE)
    aws.faults.deny("s3:PutObject", match="report.html")

    assert invoke("report-run", EXECUTION).answer["ok"] is False
    assert metrics(aws).items() >= {"Runs": 1, "FailedRuns": 1, "Tables": 0}.items()


def test_the_command_line_prints_no_metrics(disk, lakesweep):
    old_table(disk)
    disk.policy(RULE)

    outcome = lakesweep("apply", "--yes", env={"LAKESWEEP_NAME": "night"})

    assert (outcome.code, "_aws" in outcome.stdout + outcome.stderr) == (0, False)


@pytest.mark.parametrize(
    ("event", "out_of_time", "overdue", "unaudited"),
    [({}, False, 1, 1), ({"grace": "1y"}, False, 0, 1), ({}, True, 0, 2)],
)
def test_the_audit_counts_a_table_that_outlasts_an_invocation_as_unaudited(
    aws, cloud, invoke, event, out_of_time, overdue, unaudited
):
    aged_table("iceberg", cloud)
    old_table(cloud, "db.undatable")
    old_table(cloud, "other.bare")
    cloud.policy({"tables": ["db.*"], **POLICY})
    if out_of_time:
        # The first tables always get five seconds.
        aws.lambdas.out_of_time = {"audit-lake"}
        aws.faults.before("s3:GetObject", lambda _: time.sleep(6), match=".avro", times=None)

    answer = invoke("audit-lake", event).answer

    assert metrics(aws) == {"OverdueTables": overdue, "UnauditedTables": unaudited, "UncoveredTables": 1}
    assert (answer["ok"], answer["overdue"]) == (False, overdue)
    assert {request.operation.partition(":")[2][:3] for request in aws.requests()} <= {"Get", "Lis", "Hea"}


@pytest.mark.parametrize("is_denied_from_the_start", [False, True])
def test_a_database_that_a_resumed_audit_cannot_list_counts_as_unaudited_once(
    aws, cloud, invoke, is_denied_from_the_start
):
    for name in [*(f"db.t{number}" for number in range(9)), "other.t"]:
        old_table(cloud, name)
    cloud.policy(RULE | {"tables": ["db.*", "other.*"]})
    aws.lambdas.out_of_time = {"audit-lake"}
    if is_denied_from_the_start:
        aws.faults.deny("glue:GetTables", match="other")
    first = invoke("audit-lake", {}).answer
    aws.faults.deny("glue:GetTables", match="other")

    last = invoke("audit-lake", first["next"]).answer

    assert (first["unaudited"], last["unaudited"]) == (is_denied_from_the_start, 1)
    assert (last["ok"], "next" in last) == (False, False)


def test_an_audit_that_cannot_begin_does_not_look_clean(aws, cloud, invoke):
    cloud.policy(RULE)
    aws.faults.deny("glue:GetDatabases")

    assert invoke("audit-lake", {}).failed
    assert metrics(aws) == {"UnauditedTables": 1}

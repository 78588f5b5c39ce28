"""A deployed stack as tests drive it, and a small way to deploy one without Terraform."""

import json
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from string import Template

from moto.awslambda.models import lambda_backends

from .emulator import Emulator
from .iam import role_allows
from .paths import BINARIES, REPOSITORY
from .stepfunctions import Execution
from .wire import ACCOUNT, REGION, Json

MODES = ("sequential", "concurrent")
FUNCTIONS = sorted(path.stem for path in (REPOSITORY / "functions/src/bin").glob("*.rs"))
WITH_ROLES = [name for name in FUNCTIONS if name != "check-policy"]
PLAIN = "plain"
STATE_URI = "s3://ops/state"
POLICY_URI = f"{STATE_URI}/policies/policy.yaml"


@dataclass
class Deployment:
    aws: Emulator
    state_machine_arn: str
    state_uri: str
    schedule_name: str | None = None
    audit_schedule_name: str | None = None

    def run(self, execution_input: object = None) -> Execution:
        return self.aws.states.run(self.state_machine_arn, {} if execution_input is None else execution_input)

    def fire_schedule(self, scheduled_time: str) -> Execution:
        """Does what Scheduler would: fills in the placeholder of the stored target, and starts it."""
        target = self.aws.client("scheduler").get_schedule(Name=self.schedule_name)["Target"]
        text = target["Input"].replace("<aws.scheduler.scheduled-time>", scheduled_time)
        return self.aws.states.run(target["Arn"], json.loads(text))

    def fire_audit(self) -> Execution:
        target = self.aws.client("scheduler").get_schedule(Name=self.audit_schedule_name)["Target"]
        assert role_allows(target["RoleArn"], "states:StartExecution", target["Arn"])
        return self.aws.states.run(target["Arn"], json.loads(target["Input"]))

    def outcome(self, execution: Execution) -> Json:
        """What report-run answered: the output of a run that succeeded, or the cause of one that failed."""
        assert execution.error in (None, "Lakesweep.RunFailed"), f"{execution.error}: {execution.cause}"
        answer: Json = json.loads(execution.cause) if execution.cause else execution.output
        return answer

    def report(self, execution: Execution) -> Json:
        document: Json = json.loads(self.aws.s3.get(self.outcome(execution)["report"]))
        print(json.dumps(document)[:4000])  # pytest shows it when the test fails
        return document

    def tables(self, execution: Execution) -> dict[str, Json]:
        return {table["name"]: table for table in self.report(execution)["tables"]}

    def statuses(self, execution: Execution) -> dict[str, str]:
        return {name: table["status"] for name, table in self.tables(execution).items()}


def package(folder: Path, binaries: Path = BINARIES) -> Path:
    command = [sys.executable, f"{REPOSITORY}/infra/package", f"--binaries={binaries}", f"--out={folder}"]
    subprocess.run([*command, "--for-emulator"], check=True)
    return folder


def launchers(folder: Path) -> Path:
    """Scripts that only start the functions. Zips of the real ones cost Terraform a gigabyte for each deployment."""
    for name in FUNCTIONS:
        (folder / name).write_text(f"#!/bin/sh\nexec {shlex.quote(str(BINARIES.resolve() / name))}\n")
    return folder


def deploy_with_boto3(aws: Emulator, packages: Path) -> dict[str, Deployment]:
    """Both state machines on one set of functions, which may do anything and read their policy at POLICY_URI."""
    name = PLAIN
    trust = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": "lambda.amazonaws.com"}}
    iam = aws.client("iam")
    role = iam.create_role(RoleName=name, AssumeRolePolicyDocument=_policy(trust))["Role"]["Arn"]
    everything = {"Effect": "Allow", "Action": "*", "Resource": "*"}
    iam.put_role_policy(RoleName=name, PolicyName=name, PolicyDocument=_policy(everything))
    results = {"ResultConfiguration": {"OutputLocation": f"{STATE_URI}/athena-results/"}}
    aws.client("athena").create_work_group(Name=name, Configuration=results)

    variables = {
        "LAKESWEEP_NAME": name,
        "LAKESWEEP_POLICY": POLICY_URI,
        "LAKESWEEP_STATE": STATE_URI,
        "LAKESWEEP_DRY_RUN": "false",
        "LAKESWEEP_WORKGROUP": name,
    }
    arns = {}
    for path in packages.glob("x86_64/*.zip"):
        arns[f"{path.stem.replace('-', '_')}_arn"] = aws.client("lambda").create_function(
            FunctionName=f"{name}-{path.stem}",
            Role=role,
            Runtime="provided.al2023",
            Handler="bootstrap",
            Timeout=900,
            Code={"ZipFile": path.read_bytes()},
            Environment={"Variables": variables},
        )["FunctionArn"]
    _wake_on_query_end(aws, name, arns["poll_query_arn"])

    deployments = {}
    for mode in MODES:
        definition = Template((REPOSITORY / f"statemachines/{mode}.asl.json").read_text().replace("$$", "$$$$"))
        machine = aws.client("stepfunctions").create_state_machine(
            name=f"{name}-{mode}", roleArn=role, definition=definition.safe_substitute(arns)
        )
        deployments[mode] = Deployment(aws, machine["stateMachineArn"], STATE_URI)
    return deployments


def set_mode(aws: Emulator, dry_run: bool, roles: dict[str, str]) -> None:
    """Makes the functions of `deploy_with_boto3` live or dry, and gives each that `roles` names that role."""
    for function in lambda_backends[ACCOUNT][REGION].list_functions():
        deployment, _, name = function.function_name.partition("-")
        if deployment == PLAIN:
            function.environment_vars["LAKESWEEP_DRY_RUN"] = str(dry_run).lower()
            function.role = roles.get(name, function.role)


def _wake_on_query_end(aws: Emulator, workgroup: str, function_arn: str) -> None:
    pattern = {"detail": {"workgroupName": [workgroup], "currentState": ["SUCCEEDED", "FAILED"]}}
    rule = aws.client("events").put_rule(Name=workgroup, EventPattern=json.dumps(pattern))["RuleArn"]
    aws.client("events").put_targets(Rule=workgroup, Targets=[{"Id": "poll", "Arn": function_arn}])
    aws.client("lambda").add_permission(
        FunctionName=function_arn.rpartition(":")[2],
        StatementId="events",
        Action="lambda:InvokeFunction",
        Principal="events.amazonaws.com",
        SourceArn=rule,
    )


def _policy(statement: Json) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})

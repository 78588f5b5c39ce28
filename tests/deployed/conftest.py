"""Deployments, made once for all tests. The `aws` fixture empties the lake under them.

With --full, every function in every test has the role that the module gives it, and a refused call fails the test.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rewrite_lake import REWRITE_POLICY, local_policy
from sample_lake import ARCHIVE_POLICY, POLICY, RETENTION_POLICY
from testbed.deployment import (
    MODES,
    PLAIN,
    POLICY_URI,
    STATE_URI,
    WITH_ROLES,
    Deployment,
    deploy_with_boto3,
    launchers,
    package,
    set_mode,
)
from testbed.paths import BINARIES, REPOSITORY
from testbed.terraform import Terraform
from testbed.trino import Trino, TrinoEngine
from testbed.wire import ACCOUNT, FIXTURE_KEY, REGION


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    folder = package(tmp_path_factory.mktemp("dist"))
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The folder that LAKESWEEP_RELEASE names, or a release of the binaries under test."""
    if built := os.environ.get("LAKESWEEP_RELEASE"):
        return Path(built)
    binaries, folder = launchers(tmp_path_factory.mktemp("launchers")), tmp_path_factory.mktemp("release")
    (binaries / "lakesweep").symlink_to(BINARIES.resolve() / "lakesweep")
    flags = [f"--binaries={binaries}", f"--out={folder}", "--for-emulator"]
    subprocess.run([sys.executable, REPOSITORY / "infra/release", *flags], check=True)
    return folder


@pytest.fixture(scope="session")
def cold_bucket(emulator):
    """Its lifecycle rules are deployed, so unlike `lake` it outlives each test."""
    emulator.s3.create_bucket("cold")
    emulator.s3.kept_buckets.add("cold")


@pytest.fixture
def empty_cold_bucket(cold_bucket, aws):
    for uri in aws.s3.uris("s3://cold/"):
        aws.s3.delete(uri)


@pytest.fixture(scope="session")
def plain_stacks(emulator, packages):
    return deploy_with_boto3(emulator, packages)


@pytest.fixture(params=MODES)
def mode(request):
    return request.param


@pytest.fixture(scope="session")
def module_roles(request, emulator, tmp_path_factory):
    """The roles that the module makes for a policy with every feature, by mode and function. None without --full."""
    if not request.config.getoption("--full"):
        return {"live": {}, "dry": {}}
    module, folder = request.getfixturevalue("module"), tmp_path_factory.mktemp("roles")
    archive = {"tiers": [{"after": "30d", "class": "GLACIER_IR"}], "view": {"name": "active_{table}", "within": "30d"}}
    rule = {"tables": ["*"], "engine": "athena", "compact": {}, "archive": archive}
    (folder / "policy.yaml").write_text(json.dumps({"version": 1, "state": STATE_URI, "rules": [rule]}))
    module = module | {
        "databases": ["native", "athena", "db", "db0"],
        "buckets": ["lake", "cold"],
        "policy_file": str(folder / "policy.yaml"),
        "allow_erasure": True,
        "state": {"create_bucket": False},
        "athena_workgroup": {"name": PLAIN, "results": f"{STATE_URI}/athena-results/"},
    }
    modules = {name: module | {"name": name, "dry_run": name == "dry"} for name in ("live", "dry")}
    targets = (f"-target=module.{name}.aws_iam_role_policy.function" for name in modules)
    Terraform(folder, emulator.environment(FIXTURE_KEY)).apply(modules, *targets)
    role = f"arn:aws:iam::{ACCOUNT}:role/{{}}-{REGION}-{{}}"
    return {name: {function: role.format(name, function) for function in WITH_ROLES} for name in modules}


@pytest.fixture
def within_roles(aws):
    """A test that expects a refusal clears `aws.iam.denials` once it has looked at them."""
    yield
    assert aws.iam.denials == []


@pytest.fixture
def stack(plain_stacks, module_roles, within_roles, databases, aws, mode):
    """Each state machine in turn, deployed without Terraform."""
    set_mode(aws, False, module_roles["live"])
    aws.s3.put(POLICY_URI, POLICY.encode())
    return plain_stacks[mode]


@pytest.fixture
def databases(catalog):
    for name in ("native", "athena"):
        catalog.create_namespace(name)


@pytest.fixture(scope="session")
def terraform(emulator, tmp_path_factory):
    return Terraform(tmp_path_factory.mktemp("terraform"), emulator.environment(FIXTURE_KEY))


@pytest.fixture(scope="session")
def module(release, tmp_path_factory):
    """The start of a call to the module, from a git URL and with a release's zips."""
    source = tmp_path_factory.mktemp("source")
    for folder in ("infra", "statemachines"):
        shutil.copytree(REPOSITORY / folder, source / folder, ignore=shutil.ignore_patterns(".terraform*"))
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Module"]):
        subprocess.run(git + command, check=True, capture_output=True)
    return {"source": f"git::file://{source}//infra", "package_dir": str(release), "buckets": ["lake"]}


@pytest.fixture(scope="session")
def policies(tmp_path_factory):
    return tmp_path_factory.mktemp("policies")


@pytest.fixture(scope="session")
def applied(emulator, terraform, module, cold_bucket, policies):
    """Six deployments in one account."""

    def live(name, policy, **variables):
        (path := policies / f"{name}.yaml").write_text(policy)
        common = {"name": name, "databases": ["native", "athena"], "policy_file": str(path), "dry_run": False}
        return {name: module | common | variables}

    cold = {"buckets": ["lake", "cold"], "buckets_without_lifecycle": ["cold"]}
    outputs = terraform.apply(
        {"minimal": module | {"databases": ["native"]}}
        | live("sequential", POLICY, mode="sequential", databases=[*(f"db{n}" for n in range(60)), "native", "athena"])
        | live("concurrent", POLICY)
        | live("retention", RETENTION_POLICY)
        | live("archive", ARCHIVE_POLICY, mode="sequential", **cold)
        | live("rewrite", json.dumps(REWRITE_POLICY), databases=["db"], allow_erasure=True)
    )
    assert not emulator.crashes, "\n".join(emulator.crashes)
    emulator.s3.kept_buckets |= {output["state_uri"].split("/")[2] for output in outputs.values()}
    return outputs


@pytest.fixture
def deployed(applied, within_roles, databases, empty_cold_bucket, aws):
    """What Terraform deployed, by the names above, each with an empty state."""
    for output in applied.values():
        for uri in aws.s3.uris(output["state_uri"]) - {output["policy_uri"]}:
            aws.s3.delete(uri)
    names = ("state_machine_arn", "state_uri", "schedule_name", "audit_schedule_name")
    return {name: Deployment(aws, *map(output.get, names)) for name, output in applied.items()}


@pytest.fixture(scope="module")
def trino_server(emulator, tmp_path_factory):
    server = Trino(emulator.endpoint, tmp_path_factory.mktemp("trino"))
    try:
        server.wait_until_ready()
        yield server
    finally:
        server.stop()


@pytest.fixture
def trino(trino_server, aws):
    """Trino, which now also runs Athena's statements."""
    aws.athena.engine = TrinoEngine(aws.s3, aws.catalog, trino_server)
    return trino_server


@pytest.fixture
def rewriting(stack, aws, lakesweep):
    """Each state machine in turn with the policy that rewrites, which commands find too."""
    aws.s3.put(POLICY_URI, json.dumps(REWRITE_POLICY).encode())
    local_policy(lakesweep, stack)
    return stack

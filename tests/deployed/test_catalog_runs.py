"""The deployed machine in other catalogs and another account, with the roles that the module makes for them."""

import json

import pytest

from testbed import erasing, traces
from testbed.aging import NO_HISTORY, NO_LIMIT, day, retention
from testbed.catalogs import OTHER_BUCKET, OTHER_REGION, OTHER_ROLE, ForeignLake
from testbed.deployment import PLAIN, POLICY_URI, STATE_URI, WITH_ROLES, set_mode
from testbed.iam import SESSION_TOKEN
from testbed.lakes import MONTH
from testbed.paths import REPOSITORY
from testbed.postgres import PASSWORD
from testbed.rest import CLIENT_SECRET
from testbed.tables import Iceberg
from testbed.terraform import Terraform
from testbed.wire import ACCOUNT, FIXTURE_KEY, OTHER_FIXTURE_KEY, REGION

pytestmark = pytest.mark.terraform

SECTIONS = retention(column="day") | NO_HISTORY | {"compact": {}}


@pytest.fixture(scope="session")
def roles(emulator, module, tmp_path_factory):
    """For a policy with a catalog of each kind. Addresses make no difference to rights."""
    here, there = tmp_path_factory.mktemp("here"), tmp_path_factory.mktemp("there")
    catalogs = {
        "rest": {"type": "rest", "uri": "https://example.com", "token": {"secret": "rest"}},
        "jdbc": {"type": "postgres", "password": {"secret": "postgres"}, "ca_file": "s3://ops/certificate.pem"},
        "tables": {"type": "s3tables", "arn": f"arn:aws:s3tables:{REGION}:{ACCOUNT}:bucket/tables"},
        "other": {"type": "glue", "role": OTHER_ROLE},
    }
    policy = {"state": STATE_URI, "catalogs": catalogs, "rules": [SECTIONS], "leftovers": {}}
    (here / "policy.yaml").write_text(json.dumps(policy))
    live = {"dry_run": False, "allow_erasure": True}
    deployment = {
        "name": "catalogs",
        "policy_file": str(here / "policy.yaml"),
        "state": {"create_bucket": False},
        "athena_workgroup": {"name": PLAIN, "results": f"{STATE_URI}/athena-results/"},
    }
    only_roles = "-target=module.catalogs.aws_iam_role_policy.function"
    Terraform(here, emulator.environment(FIXTURE_KEY)).apply({"catalogs": module | live | deployment}, only_roles)
    roles = {function: f"arn:aws:iam::{ACCOUNT}:role/catalogs-{REGION}-{function}" for function in WITH_ROLES}
    role = {
        "source": str(REPOSITORY / "infra/modules/account-role"),
        "trusted_role_arns": list(roles.values()),
        "external_id": "lake",
        "databases": ["db"],
        "buckets": [OTHER_BUCKET],
    }
    Terraform(there, emulator.environment(OTHER_FIXTURE_KEY) | {"AWS_REGION": OTHER_REGION}).apply(
        {"role": role | live}
    )
    return roles


@pytest.fixture
def foreign(aws, tmp_path):
    return ForeignLake(aws, tmp_path)


@pytest.fixture
def machine(plain_stacks, roles, within_roles, aws):
    """Runs a policy, which commands find too, and answers with the run's tables."""
    set_mode(aws, False, roles)

    def run(lake, *rules, **keys):
        aws.s3.put(POLICY_URI, lake.policy(*rules, limits=NO_LIMIT, **keys).read_bytes())
        return plain_stacks["concurrent"].tables(plain_stacks["concurrent"].run())

    return run


@pytest.mark.rest
@pytest.mark.postgres
def test_one_run_keeps_up_a_table_in_each_kind_of_catalog(machine, aws, rest, postgres, s3_tables, foreign):
    lakes = {"rest": rest, "jdbc": postgres, "tables": s3_tables, "other": foreign}
    tables = {f"{name}.db.t": Iceberg(lake) for name, lake in lakes.items()}
    for table in tables.values():
        for id in range(7):
            table.append((id, day(id - 1)))
        table.age(MONTH)
    catalogs = {name: lake.catalog_keys for name, lake in lakes.items()}

    for _ in range(2):
        reports = machine(rest, {"tables": list(tables)} | SECTIONS, catalog=None, catalogs=catalogs)

    assert {name: (table.ids(), len(table.files())) for name, table in tables.items()} == dict.fromkeys(
        tables, ([1, 2, 3, 4, 5, 6], 1)
    )
    assert [reports[name]["status"] for name in tables] == ["ok", "ok", "skipped", "ok"]
    for table in (tables["rest.db.t"], tables["jdbc.db.t"], tables["other.db.t"]):
        assert table.lake.files(table.table) == table.lake.reachable(table.table)
    secrets = (CLIENT_SECRET, PASSWORD, SESSION_TOKEN, *rest.gateway.issued)
    assert (traces.in_files(rest, *secrets), traces.holds([aws.lambdas.output()], *secrets)) == (set(), False)


@pytest.mark.parametrize(("name", "state"), [("foreign", "complete"), ("s3_tables", "waiting")])
def test_an_erasure(machine, request, lakesweep, name, state):
    lake = request.getfixturevalue(name)
    table = erasing.people("iceberg", lake)
    erasing.erase(lakesweep, "--store-only")

    (erasure,) = machine(lake, {"tables": ["db.t"]} | NO_HISTORY)["db.t"]["erasures"]

    assert (erasure["state"], table.ids(), bool(erasing.certificates(lake))) == (
        state,
        erasing.OTHERS,
        name == "foreign",
    )


def test_leftovers_in_the_other_account(machine, foreign):
    kept, dropped = Iceberg(foreign), Iceberg(foreign, name="dropped")
    foreign.catalog.drop_table("db.dropped")
    foreign.backdate(foreign.warehouse, MONTH)
    for _ in range(2):
        machine(foreign, leftovers={"under": foreign.warehouse, "older_than": "0s"})
    assert (foreign.sizes(dropped.location), foreign.files()) == ({}, foreign.reachable(kept.table))


def test_a_wrong_external_id_fails_the_run(roles, foreign, lakesweep):
    Iceberg(foreign).policy({"catalog": foreign.catalog_keys | {"external_id": "guess"}}, **NO_HISTORY)
    outcome = lakesweep("plan", "--json")
    assert (outcome.code, "sts:AssumeRole" in outcome.json["error"]) == (1, True), outcome

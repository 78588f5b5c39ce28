"""Several catalogs in one policy, and what a policy may say of each."""

import json

import pytest

from testbed import guests
from testbed.iceberg import churned_table
from testbed.lakes import plain

RULE = {"snapshots": {"older_than": "5d"}, "orphans": {"older_than": "3d"}}


def statuses(outcome):
    return {name: table["status"] for name, table in outcome.tables.items()}


@pytest.fixture
def two(cloud, rest):
    """Writes a policy with Glue as the default catalog, and the REST catalog as `prod`."""
    return lambda *tables, **keys: cloud.policy(RULE | {"tables": tables}, catalogs={"prod": rest.catalog_keys}, **keys)


@pytest.mark.rest
def test_one_run_sweeps_both_and_a_hold_names_either(cloud, rest, two, lakesweep):
    tables = [lake.age(churned_table(lake.catalog, name)) for lake in (cloud, rest) for name in ("db.t", "db.held")]
    two("db.*", "prod.db.*", holds=[{"name": "case", "tables": ["prod.db.held"]}])
    outcome = lakesweep("apply", "--yes", "--json")
    assert statuses(outcome) == {"db.t": "ok", "db.held": "ok", "prod.db.t": "ok", "prod.db.held": "skipped"}
    assert [len(table.refresh().snapshots()) for table in tables] == [1, 1, 1, 3]


@pytest.mark.rest
def test_a_wildcard_of_today_does_not_reach_into_a_new_catalog(cloud, rest, two, lakesweep):
    for lake in (cloud, rest):
        lake.age(churned_table(lake.catalog, "db.t"))
    two("*")
    assert statuses(lakesweep("plan", "--json")) == {"db.t": "ok"}


@pytest.mark.rest
def test_a_file_that_another_catalogs_table_needs_stays(cloud, rest, two, lakesweep):
    table = churned_table(cloud.catalog, "db.t")
    (old,) = [
        plain(task.file.file_path) for task in table.scan(snapshot_id=table.history()[0].snapshot_id).plan_files()
    ]
    guests.importer(rest, old)
    cloud.age(table)
    two("db.t")
    report = lakesweep("apply", "--yes", "--json").tables["db.t"]
    assert (list(report["kept_for"]), old in cloud.files()) == (["prod.other.guest"], True)


@pytest.mark.rest
def test_a_table_that_both_have_is_refused(cloud, rest, two, lakesweep):
    table = cloud.age(churned_table(cloud.catalog, "db.t"))
    rest.register("db.copy", table.metadata_location)
    two("db.*", "prod.db.*")
    before = cloud.files()
    assert statuses(lakesweep("apply", "--yes", "--json")) == {"db.t": "refused", "prod.db.copy": "refused"}
    assert cloud.files() == before


@pytest.mark.rest
def test_a_catalog_that_is_down_stops_deletion_only_where_its_tables_may_lie(aws, cloud, rest, two, lakesweep):
    aws.s3.create_bucket("apart")
    beside, apart = churned_table(cloud.catalog, "db.t"), churned_table(cloud.catalog, "db.u", location="s3://apart/u")
    churned_table(rest.catalog, "db.t")
    two("db.*", "prod.db.*")
    outage = aws.faults.fail("rest:*", "Gone", 410)
    assert statuses(lakesweep("plan", "--json")) == {"db.t": "refused", "db.u": "refused", "prod.db.*": "failed"}
    outage.times = outage.hits
    cloud.stray(apart)
    assert lakesweep("apply", "--yes").code == 0
    strays = {cloud.stray(beside), cloud.stray(apart)}
    aws.faults.fail("rest:*", "Gone", 410)

    outcome = lakesweep("apply", "--yes", "--json")

    assert (outcome.code, statuses(outcome)) == (1, {"db.t": "refused", "db.u": "ok", "prod.db.*": "failed"})
    assert strays & (cloud.files(beside) | cloud.files(apart)) == {f"{beside.location()}/data/stray.parquet"}
    assert "the catalog `prod` could not be listed" in outcome.tables["db.t"]["reason"]


REST = {"type": "rest", "uri": "https://catalog.example.com"}


@pytest.mark.parametrize(
    ("catalog", "cause"),
    [
        (REST | {"token": "hunter2"}, "a secret may not stand in the policy"),
        (REST | {"oauth2": {"client_id": "a", "client_secret": "hunter2"}}, "a secret may not stand in the policy"),
        (REST | {"headers": {"X-Api-Key": "hunter2"}}, "looks like a secret"),
        (REST | {"credential": "id:hunter2"}, "credential"),
        (REST | {"uri": "https://me:hunter2@catalog.example.com"}, "no user, password or query"),
        (REST | {"uri": "http://catalog.example.com", "token": {"env": "T"}}, "plain HTTP"),
        (REST | {"token": {"env": "T"}, "sigv4": "glue"}, "choose one"),
        ({"type": "postgres", "url": "postgresql://me:hunter2@db.example.com/a"}, "take the password out"),
        ({"type": "postgres", "url": "postgresql://me@db.example.com/a?sslmode=disable"}, "without TLS"),
        ({"type": "s3tables", "arn": "lake"}, "table bucket's `arn`"),
        ({"type": "glue", "role": "lakesweep"}, "`role` takes an ARN"),
        ({"type": "glue", "uri": "https://catalog.example.com"}, "belongs to a rest catalog"),
    ],
)
def test_check_names_the_fault_and_never_repeats_a_secret(lakesweep, tmp_path, catalog, cause):
    policy = {"version": 1, "state": "state", "catalogs": {"prod": catalog}, "rules": []}
    (tmp_path / "lakesweep.yaml").write_text(json.dumps(policy, indent=2))
    outcome = lakesweep("check")
    assert (outcome.code, cause in outcome.stderr, "hunter2" in outcome.stderr) == (2, True, False), outcome

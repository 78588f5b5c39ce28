"""The folders that dropped tables leave behind."""

import json
from datetime import UTC, datetime

import pytest

from testbed import guests, traces
from testbed.aging import NO_LIMIT
from testbed.lakes import MONTH
from testbed.tables import Delta, Iceberg
from testbed.undoing import undo

RULE = {"tables": ["db.*"], "snapshots": {"older_than": "1y"}}


@pytest.fixture(params=["disk", "cloud"])
def lake(request):
    return request.getfixturevalue(request.param)


def policy(lake, **keys):
    lake.policy(RULE, **{"leftovers": {"under": lake.warehouse, "older_than": "7d"}, "limits": NO_LIMIT} | keys)


def dropped(lake, name="gone"):
    """A month after its last write. Beside it lies the table `db.t`."""
    if not lake.catalog.table_exists("db.t"):
        Iceberg(lake).append((0,))
    table = Iceberg(lake, name=name)
    table.append((1,))
    table.age(MONTH)
    lake.catalog.drop_table(table.name)
    return table


def apply(lakesweep, code=0):
    outcome = lakesweep("apply", "--yes", "--json")
    assert outcome.code == code, outcome
    return outcome


def report_long_ago(lake, lakesweep):
    apply(lakesweep)
    if (uri := f"{lake.state}/tables/leftovers.json") in lake.sizes(lake.state):
        record = json.loads(lake.get(uri))
        record["folders"] = dict.fromkeys(record["folders"], (datetime.now(UTC) - MONTH).isoformat())
        lake.put(uri, json.dumps(record).encode())


def test_doctor_lists_them_and_deletes_nothing(lake, lakesweep):
    table = dropped(lake)
    log = Delta(lake, name=f"{table.location.split('/')[-2]}/log")
    lake.put(f"{table.location.rpartition('/')[0]}/exports/a.csv")
    lake.policy(RULE)
    before = lake.sizes(lake.warehouse)

    outcome = lakesweep("doctor", "--json")

    iceberg, delta = outcome.json["leftovers"]
    sizes = lake.sizes(table.location)
    assert (outcome.code, iceberg["files"], iceberg["bytes"]) == (0, len(sizes), sum(sizes.values()))
    assert (datetime.now(UTC) - datetime.fromisoformat(iceberg["last_change"])).days == 30
    assert (iceberg["dollars_per_month"] > 0, delta["format"], delta["location"]) == (True, "delta", log.name)
    assert ("no table of the policy's 1 catalog" in lakesweep("doctor").stdout, lake.sizes(lake.warehouse)) == (
        True,
        before,
    )


def test_the_age_counts_from_the_first_report_and_from_the_last_change(lake, lakesweep):
    old, changed = dropped(lake), dropped(lake, "changed")
    policy(lake)
    before = lake.files()
    apply(lakesweep), apply(lakesweep)
    assert lake.files() == before
    report_long_ago(lake, lakesweep)
    before.add(lake.put(f"{changed.location}/data/new.parquet"))
    plan = lakesweep("plan").stdout

    apply(lakesweep)

    assert lake.files() == {uri for uri in before if not uri.startswith(f"{old.location}/")}
    assert ({line["reason"] for line in lake.journal()}, "may still read it" in plan) == ({"leftover"}, True)


def test_a_renamed_table_keeps_its_folder(lake, lakesweep):
    table = Iceberg(lake)
    table.append((1,))
    table.age(MONTH)
    lake.catalog.create_namespace("elsewhere")
    lake.catalog.rename_table("db.t", "elsewhere.u")
    policy(lake)
    before = lake.files()
    report_long_ago(lake, lakesweep)
    assert (apply(lakesweep).tables, lake.files()) == ({}, before)


def test_a_table_that_is_being_created_keeps_its_folder(lake, lakesweep):
    table = dropped(lake)
    policy(lake)
    report_long_ago(lake, lakesweep)
    with lake.catalog.create_table_transaction(table.name, table.schema, table.location) as creation:
        creation.append(table.schema.empty_table().from_pylist([{"id": 5}], table.schema))
        before = lake.files()
        apply(lakesweep)
        assert lake.files() == before
    assert lake.catalog.load_table(table.name).scan().to_arrow()["id"].to_pylist() == [5]


@pytest.mark.parametrize("when", ["between runs", "during the run"])
def test_a_table_that_is_registered_again_keeps_its_folder(aws, cloud, lakesweep, when):
    table = dropped(cloud)
    policy(cloud)
    report_long_ago(cloud, lakesweep)
    before = cloud.files()

    def register(_=None):
        cloud.register("back.again", table.table.metadata_location)

    if when == "between runs":
        register()
    else:
        aws.faults.after("s3:PutObject", register, match="/intent.json")
    apply(lakesweep)

    assert (cloud.files(), len(cloud.catalog.load_table("back.again").scan().to_arrow())) == (before, 1)


def test_a_folder_that_lends_a_file_stays(lake, lakesweep):
    table = dropped(lake)
    guests.importer(lake, next(uri for uri in lake.sizes(table.location) if uri.endswith(".parquet")))
    policy(lake)
    before = lake.files()
    report_long_ago(lake, lakesweep)
    assert ("other.guest needs files in it" in apply(lakesweep).stdout, lake.files()) == (True, before)


@pytest.mark.parametrize("obstacle", ["hold on the path", "hold on the name", "limit", "unlisted database"])
def test_what_else_keeps_one(aws, cloud, lakesweep, obstacle):
    table = dropped(cloud)
    cloud.catalog.create_namespace("closed")
    policy(cloud)
    report_long_ago(cloud, lakesweep)
    match obstacle:
        case "hold on the path":
            policy(cloud, holds=[{"name": "case", "paths": [table.location]}])
        case "hold on the name":
            policy(cloud, holds=[{"name": "case", "tables": ["db.gone"]}])
        case "limit":
            policy(cloud, limits={"max_drop_percent": 10})
        case _:
            aws.faults.deny("glue:GetTables", match="closed")
    before = cloud.files()
    apply(lakesweep, code=int("hold" not in obstacle))
    assert cloud.files() == before


def test_undo_brings_one_back_from_its_versions(aws, cloud, lakesweep):
    traces.keep_versions(aws)
    table = dropped(cloud)
    policy(cloud)
    before = cloud.files()
    report_long_ago(cloud, lakesweep)
    run = apply(lakesweep).json["run"]
    assert cloud.sizes(table.location) == {}
    undo(lakesweep, run)
    assert cloud.files() == before

"""What a release stored opens whole, and its unfinished work is finished. `released/write.py` made the fixture."""

import pytest

from released.write import COLD, RULES, restore
from sweeps import assert_clean, ids
from testbed import traces
from testbed.aging import NO_HISTORY, NO_LIMIT
from testbed.erasing import SUBJECTS, certificates, open_requests


@pytest.fixture
def facts(aws, cloud):
    """The lake and the state as version 1 of each format left them, and the ids of their runs."""
    return restore(aws, cloud, "version-1")


def table(lake, name):
    return lake.catalog.load_table(f"db.{name}")


def test_the_policy_and_every_report_open(facts, lakesweep):
    assert lakesweep("check").code == 0
    for name in ("drop", "cold"):
        outcome = lakesweep("status", facts[name], "--deleted", "--json", "--html", "page.html")
        assert (outcome.code, outcome.tables[f"db.{name}"]["status"]) == (0, "ok")


def test_a_saved_plan_is_carried_out(facts, cloud, lakesweep):
    outcome = lakesweep("apply", "--plan", "plan.json", "--yes", "--json")
    assert (outcome.code, outcome.tables["db.planned"]["expired_snapshots"]) == (0, 2), outcome
    assert_clean(cloud, table(cloud, "planned"))


def test_the_journal_of_a_killed_run_is_finished(facts, cloud, lakesweep):
    assert cloud.files(table(cloud, "killed")) > cloud.reachable(table(cloud, "killed"))
    assert lakesweep("apply", "--tables", "db.killed", "--yes").code == 0
    assert_clean(cloud, table(cloud, "killed"))


def test_a_drop_is_undone(facts, cloud, lakesweep):
    assert ids(table(cloud, "drop")) == [2]
    assert (lakesweep("undo", facts["drop"], "--yes").code, ids(table(cloud, "drop"))) == (0, [1, 2])


def test_an_open_erasure_whose_journal_names_an_enciphered_partition_is_certified(facts, cloud, lakesweep):
    assert {uri for uri in traces.in_files(cloud, *SUBJECTS) if uri.startswith(cloud.state)} == open_requests(cloud)
    cloud.policy({"tables": ["db.people"], "snapshots": NO_HISTORY["snapshots"]}, limits=NO_LIMIT)

    outcome = lakesweep("apply", "--tables", "db.people", "--yes", "--json")

    (erasure,) = outcome.tables["db.people"]["erasures"]
    assert (erasure["state"], len(certificates(cloud))) == ("complete", 1), outcome
    assert (ids(table(cloud, "people")), traces.in_files(cloud, *SUBJECTS)) == ([2, 4, 5, 6, 7], set())


def test_an_archive_ledger_spares_requests_and_leads_to_its_tags(facts, aws, cloud, lakesweep):
    assert lakesweep("apply", "--tables", "db.cold", "--yes").code == 0
    assert (len(aws.s3.tiers.tags("s3://lake/")), aws.requests("s3:*Tagging")) == (1, [])
    cloud.policy(*(rule for rule in RULES if rule != COLD), limits=NO_LIMIT)
    assert (lakesweep("apply", "--tables", "db.cold", "--yes").code, aws.s3.tiers.tags("s3://lake/")) == (0, {})

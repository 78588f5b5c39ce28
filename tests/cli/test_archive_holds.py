"""Tags send files offline later, so a hold, or the end of the rule, takes them back. The stop switch stops tagging."""

import pytest

from testbed.aging import sweep
from testbed.archiving import FORMATS, ago, dated, tagged

every_format = pytest.mark.parametrize("format", FORMATS)


def hold(table):
    return {"holds": [{"name": "case", "paths" if "://" in table.name else "tables": [table.name]}]}


@every_format
def test_a_held_table_is_not_tagged_and_loses_the_tags_that_have_not_moved_a_file(aws, cloud, lakesweep, format):
    table = dated(aws, cloud, format)
    table.policy(top=hold(table))
    sweep(lakesweep, status="skipped")
    assert tagged(aws) == {}
    table.policy()
    sweep(lakesweep)
    assert tagged(aws) == table.due

    table.policy(top=hold(table))
    assert sweep(lakesweep)["archive"]["untagged_files"] == 2

    aws.s3.tiers.run_lifecycle("lake")
    assert (tagged(aws), aws.s3.tiers.classes("s3://lake/")) == ({}, {})


@every_format
@pytest.mark.parametrize("left", ["another_section", "no_rule"])
def test_tags_are_taken_back_when_the_rule_goes(aws, cloud, lakesweep, format, left):
    table = dated(aws, cloud, format)
    sweep(lakesweep)
    aws.s3.tiers.move(table.files[100], "GLACIER_IR")
    scope = {"paths" if "://" in table.name else "tables": [table.name]} if left == "another_section" else {}
    cloud.policy((scope or {"paths": ["s3://lake/elsewhere"]}) | {"keep_at_least": "1d"})

    assert lakesweep("apply", "--yes").code == 0

    assert tagged(aws) == table.by_file({100: "GLACIER_IR"})
    aws.clear_requests()
    assert (lakesweep("apply", "--yes").code, aws.requests("s3:*ObjectTagging")) == (0, [])


def test_a_ledger_that_does_not_say_whose_it_is_learns_that_from_a_run_with_nothing_to_tag(aws, cloud, lakesweep):
    dated(aws, cloud, "folder")
    sweep(lakesweep)
    (owner,) = (uri for uri in cloud.sizes(cloud.state) if uri.endswith(".tiers.json"))
    cloud.delete(owner)
    sweep(lakesweep, status="unchanged")
    cloud.policy({"paths": ["s3://lake/elsewhere"], "keep_at_least": "1d"})

    assert (lakesweep("apply", "--yes").code, tagged(aws)) == (0, {})


def test_a_stop_during_the_run_holds_back_the_tags(aws, cloud, lakesweep):
    dated(aws, cloud, "folder")
    race = aws.faults.after("s3:ListObjectsV2", lambda _: lakesweep("stop"), match="landing")

    lakesweep("apply", "--yes")

    assert (race.hits, tagged(aws)) == (1, {})


@every_format
def test_restore_finds_offline_files_after_the_rule_has_gone(aws, cloud, lakesweep, format):
    table = dated(aws, cloud, format)
    sweep(lakesweep)
    aws.s3.tiers.run_lifecycle("lake")
    cloud.policy({"paths" if "://" in table.name else "tables": [table.name], "keep_at_least": "1d"})

    outcome = lakesweep("restore", "--table", table.name, "--from", ago(401), "--to", ago(399), "--yes")

    assert (outcome.code, "can be read now" in outcome.stdout) == (0, False), outcome
    assert aws.s3.tiers.restores("s3://lake/").keys() == {table.files[400]}


def test_restore_does_not_call_a_range_readable_that_it_can_only_date_by_age(aws, cloud, lakesweep):
    table = dated(aws, cloud, "iceberg")
    aws.s3.tiers.move(table.files[400], "DEEP_ARCHIVE")
    table.policy(column=None)

    outcome = lakesweep("restore", "--table", table.name, "--from", ago(401), "--to", ago(399), "--yes")

    assert ("can be read now" in outcome.stdout, "1 offline file" in outcome.stdout) == (False, True)

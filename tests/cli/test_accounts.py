"""What an ordinary AWS account does and a bare emulator does not."""

import pytest

from sweeps import ATHENA, ATHENA_RULE, RULE, assert_clean, old_table, untouched
from testbed.aging import NO_LIMIT, retention, sweep
from testbed.wire import ServiceError

LANDING = {"paths": ["s3://lake/team/landing"]} | retention(layout="%Y/%m/%d")


@pytest.mark.parametrize(
    ("operation", "match"), [("glue:UpdateTable", ""), ("s3:DeleteObjects", ""), ("s3:GetObject", ".metadata.json")]
)
def test_throttling_is_borne_for_longer_than_other_failures(aws, cloud, apply, operation, match):
    table = old_table(cloud)
    cloud.policy(RULE)
    fault = aws.faults.throttle(operation, match=match, times=7)
    apply()
    assert fault.hits == 7
    assert_clean(cloud, table)


def test_a_conditional_write_that_meets_another_is_sent_again(aws, cloud, apply):
    table = old_table(cloud)
    cloud.policy(RULE)
    fault = aws.faults.fail(
        "s3:PutObject", "ConditionalRequestConflict", 409, match=lambda own: "if-none-match" in own.headers, times=3
    )
    apply()
    assert fault.hits == 3
    assert_clean(cloud, table)


def test_a_deletion_that_stays_throttled_blames_no_permission(aws, cloud, lakesweep):
    cloud.put("s3://lake/team/landing/2020/01/01/file")
    cloud.policy(LANDING, limits=NO_LIMIT)
    aws.faults.throttle("s3:DeleteObjects", times=None)
    (report,) = lakesweep("apply", "--yes", "--json", env={"AWS_MAX_ATTEMPTS": "2"}).tables.values()
    assert (report["status"], "SlowDown" in report["reason"], "s3:" in report["reason"].replace("s3://", "")) == (
        "failed",
        True,
        False,
    )


def test_a_role_that_may_list_only_its_own_prefix_works(aws, cloud, lakesweep):
    cloud.put("s3://lake/team/landing/2020/01/01/file")
    cloud.policy(LANDING, limits=NO_LIMIT)
    aws.faults.deny(
        "s3:ListObjectsV2", match=lambda own: own.bucket == "lake" and not own.subject.startswith("s3://lake/team/")
    )
    assert (sweep(lakesweep)["deleted_files"], cloud.files()) == (1, set())


def test_an_unrelated_table_whose_metadata_is_in_glacier_is_named_and_stops_nothing(aws, cloud, lakesweep):
    table = old_table(cloud)
    aws.s3.tiers.move(old_table(cloud, "attic.old").metadata_location, "GLACIER")
    cloud.policy(RULE)
    outcome = lakesweep("apply", "--yes", "--json")
    assert (outcome.code, "attic.old" in str(outcome.json["warnings"])) == (0, True), outcome
    assert_clean(cloud, table)


def test_a_database_that_is_dropped_during_the_listing_stops_nothing(aws, cloud, apply):
    table = old_table(cloud)
    cloud.catalog.create_namespace("passing")
    cloud.policy(RULE)

    def gone(_):
        raise ServiceError("EntityNotFoundException", "Database passing not found.")

    fault = aws.faults.before("glue:GetTables", gone, match="passing", times=None)
    apply()
    assert fault.hits
    assert_clean(cloud, table)


def test_with_versioning_suspended_a_deleted_file_is_not_called_hidden(aws, cloud, lakesweep):
    cloud.policy(LANDING, limits=NO_LIMIT)
    for status, is_hidden in (("Enabled", True), ("Suspended", False)):
        aws.s3.set_versioning("lake", status)
        cloud.put(f"s3://lake/team/landing/2020/01/01/{status}")
        assert ("only hidden" in str(sweep(lakesweep).get("notes"))) == is_hidden


def test_a_profile_from_aws_login_is_looked_up_in_its_cache(cloud, lakesweep):
    cloud.policy(RULE)
    (cloud.folder / "config").write_text("[default]\nlogin_session = arn:aws:iam::123456789012:user/ada\n")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        del lakesweep.environment[name]
    outcome = lakesweep("plan", env={"AWS_CONFIG_FILE": str(cloud.folder / "config")})
    assert (outcome.code, ".aws/login/cache" in outcome.stdout + outcome.stderr) == (1, True), outcome


@pytest.mark.parametrize(
    ("name", "spelt"), [("events", "events"), ("order", "`order`"), ("_raw", "`_raw`"), ("a-b", "`a-b`")]
)
def test_athena_gets_a_plain_name_bare(aws, cloud, lakesweep, name, spelt):
    old_table(cloud, f"db.{name}")
    cloud.policy(ATHENA_RULE, athena=ATHENA)
    sweep(lakesweep)
    assert [request.subject for request in aws.requests("athena:StartQueryExecution")][-1] == f"VACUUM {spelt}"


def test_a_table_that_athena_may_not_alter_under_lake_formation_is_refused_by_name(aws, cloud, lakesweep):
    old_table(cloud)
    cloud.policy(ATHENA_RULE, athena=ATHENA)
    aws.client("lakeformation").register_resource(ResourceArn="arn:aws:s3:::lake")
    with untouched(cloud):
        assert "Lake Formation" in sweep(lakesweep, status="refused")["reason"]
    assert aws.athena.queries == []


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions_know_every_command(lakesweep, shell):
    script = lakesweep("completions", shell).stdout
    assert [word for word in ("selftest", "erase", "near-matches") if word not in script] == []

"""`selftest` proves a bucket and a database, says what they lack, and leaves them as it found them."""

import pytest

from sweeps import old_table
from testbed import traces
from testbed.minio import Minio

PLACE = ("--bucket", "lake", "--database", "db")
NO_ATHENA = {"VACUUM on Athena": "skipped"}


@pytest.fixture(autouse=True)
def database(catalog):
    catalog.create_namespace("db")


def selftest(lakesweep, *flags, env=None):
    """Answers with the report, and the checks that are not ok."""
    outcome = lakesweep("selftest", "--json", *flags, env=env)
    print(outcome.stdout)
    exceptions = {check["name"]: check["status"] for check in outcome.json["checks"] if check["status"] != "ok"}
    assert outcome.code == int("failed" in exceptions.values())
    return outcome.json, exceptions


def test_every_job_passes_and_nothing_else_is_touched_or_left(aws, cloud, lakesweep):
    traces.keep_versions(aws)
    old_table(cloud)
    aws.client("athena").create_work_group(
        Name="selftest", Configuration={"ResultConfiguration": {"OutputLocation": "s3://ops/results/"}}
    )
    before = traces.versions(aws)

    report, exceptions = selftest(lakesweep, *PLACE, "--workgroup", "selftest")

    names = {check["name"] for check in report["checks"]}
    assert (exceptions, {"undo", "erasure", "Hive retention", "VACUUM on Athena", "versions"} - names) == ({}, set())
    assert (traces.versions(aws), aws.catalog.list_tables("db")) == (before, [("db", "t")])
    on_objects = [request for request in aws.requests("s3:*") if request.key or request.keys]
    assert all(uri.startswith(report["location"]) for request in on_objects for uri in request.subject.splitlines())


def test_a_role_that_has_only_a_prefix_and_no_glue_passes(aws, lakesweep):
    aws.faults.deny("glue:*")
    aws.faults.deny("s3:*Object*", match=lambda request: not request.subject.startswith("s3://lake/team/"))
    _, exceptions = selftest(lakesweep, "--bucket", "s3://lake/team")
    assert exceptions == NO_ATHENA | {"versions": "skipped", "Hive retention": "skipped"}


@pytest.mark.parametrize(
    "denied",
    [
        ["s3:PutObject"],
        ["glue:GetTables", "s3:GetBucketVersioning", "s3:PutObjectTagging"],
        ["glue:BatchDeletePartition", "glue:UpdateTable"],
        ["glue:CreateTable"],
        ["glue:DeleteTable"],
    ],
    ids="+".join,
)
def test_each_missing_right_is_named(aws, cloud, lakesweep, denied):
    for operation in denied:
        aws.faults.deny(operation)
    report, _ = selftest(lakesweep, *PLACE)
    assert (report["missing_rights"], cloud.files()) == (denied, set())
    assert bool(aws.catalog.list_tables("db")) == ("glue:DeleteTable" in denied)


def test_no_table_is_made_that_could_not_be_deleted(aws, cloud, lakesweep):
    aws.s3.refuse_deletes()
    report, exceptions = selftest(lakesweep, *PLACE)
    assert (report["missing_rights"], exceptions["remove the files"]) == (["s3:DeleteObject"], "failed")
    assert (aws.catalog.list_tables("db"), all("/contract/" in uri for uri in cloud.files())) == ([], True)


@pytest.mark.parametrize("header", ["if-none-match", "if-match"])
def test_a_server_that_ignores_conditional_writes_fails(aws, lakesweep, header):
    aws.faults.before("s3:PutObject", lambda request: request.headers.pop(header, None), times=None)
    assert selftest(lakesweep, *PLACE)[1]["conditional writes"] == "failed"


def test_a_job_that_reports_success_and_leaves_its_files_fails(aws, lakesweep):
    aws.faults.after("s3:DeleteObjects", lambda request: aws.s3.put(request.subject.split()[0]), match="/vacuum/")
    assert selftest(lakesweep, *PLACE)[1]["Delta vacuum"] == "failed"


@pytest.mark.parametrize("place", [("--bucket", "absent"), ("--bucket", "lake", "--database", "absent")])
def test_a_place_that_does_not_exist_is_not_taken_for_a_missing_right(cloud, lakesweep, place):
    report, exceptions = selftest(lakesweep, *place)
    assert (exceptions["the jobs"], report["missing_rights"], cloud.files()) == ("skipped", [], set())


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    server = Minio(tmp_path_factory.mktemp("minio"))
    try:
        server.wait_until_ready()
        yield server
    finally:
        server.stop()


@pytest.mark.minio
@pytest.mark.parametrize("bucket", ["plain", "versioned"])
def test_minio_keeps_the_contract_but_for_conditional_deletes(minio, lakesweep, bucket):
    minio.s3.create_bucket(Bucket=bucket)
    if bucket == "versioned":
        minio.s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})

    _, exceptions = selftest(
        lakesweep, "--bucket", bucket, "--database", "db", env={"AWS_ENDPOINT_URL_S3": minio.endpoint}
    )

    unversioned = {"versions": "skipped"} if bucket == "plain" else {}
    assert exceptions == NO_ATHENA | unversioned | {"conditional deletes": "warning"}
    assert not {"Versions", "DeleteMarkers"} & set(minio.s3.list_object_versions(Bucket=bucket))

"""The emulator refuses what AWS refuses. Were it lenient, the other tests would prove little."""

import time
import uuid
from datetime import timedelta

import pytest
from botocore.exceptions import ClientError, ConnectionClosedError

from testbed.athena_engine import more_runs_needed
from testbed.iceberg import backdate, churned_table, reachable, rows
from testbed.wire import FIXTURE_KEY, PRODUCT_KEY


def test_glue_refuses_a_stale_version_and_archives_unless_told(glue):
    glue.create_database(DatabaseInput={"Name": "DB"})
    glue.create_table(DatabaseName="db", TableInput={"Name": "T"})
    update = {"DatabaseName": "db", "TableInput": {"Name": "t"}}
    glue.update_table(**update, VersionId="1")
    glue.update_table(**update, VersionId="2", SkipArchive=True)
    with pytest.raises(ClientError, match="ConcurrentModificationException"):
        glue.update_table(**update, VersionId="2")
    versions = glue.get_table_versions(DatabaseName="db", TableName="t")["TableVersions"]
    assert [version["VersionId"] for version in versions] == ["1", "3"]


def test_glue_pages_are_empty_or_short_and_batches_are_capped(aws, glue):
    glue.create_database(DatabaseInput={"Name": "db"})
    glue.create_table(DatabaseName="db", TableInput={"Name": "t", "PartitionKeys": [{"Name": "n", "Type": "int"}]})
    table = {"DatabaseName": "db", "TableName": "t"}
    partitions = [{"Values": [str(n)]} for n in range(26)]
    glue.batch_create_partition(**table, PartitionInputList=partitions)
    aws.glue.page_size = 20
    assert [len(page["Partitions"]) for page in glue.get_paginator("get_partitions").paginate(**table)] == [0, 20, 6]
    assert [len(page["TableList"]) for page in glue.get_paginator("get_tables").paginate(DatabaseName="db")] == [0, 1]
    with pytest.raises(ClientError, match="less than or equal to 25"):
        glue.batch_delete_partition(**table, PartitionsToDelete=partitions)


def test_s3_lists_odd_keys_in_short_pages(aws, s3):
    keys = ["a b", "a%2Fb", "a+b", "d/1", "d/2", "é&<"]
    for key in keys:
        s3.put_object(Bucket="lake", Key=key, Body=key.encode())
    aws.s3.page_size = 4
    pages = list(s3.get_paginator("list_objects_v2").paginate(Bucket="lake"))
    assert [[item["Key"] for item in page["Contents"]] for page in pages] == [keys[:4], keys[4:]]
    assert s3.list_objects_v2(Bucket="lake", EncodingType="url")["Contents"][0]["Key"] == "a+b"
    assert s3.list_objects_v2(Bucket="lake", Delimiter="/")["CommonPrefixes"] == [{"Prefix": "d/"}]
    assert [s3.get_object(Bucket="lake", Key=key)["Body"].read().decode() for key in keys] == keys


def test_s3_caps_deletes_and_reports_errors_by_key(aws):
    s3 = aws.client("s3", PRODUCT_KEY)
    with pytest.raises(ClientError, match="MalformedXML"):
        s3.delete_objects(Bucket="lake", Delete={"Objects": [{"Key": str(n)} for n in range(1001)]})
    aws.s3.put("s3://lake/goes")
    aws.s3.refuse_deletes(aws.s3.put("s3://lake/stays"))
    answer = s3.delete_objects(Bucket="lake", Delete={"Objects": [{"Key": "goes"}, {"Key": "stays"}]})
    assert [[item["Key"] for item in answer[field]] for field in ("Deleted", "Errors")] == [["goes"], ["stays"]]
    assert aws.s3.uris("s3://lake/") == {"s3://lake/stays"}


def test_a_lost_reply_was_applied_and_a_conditional_write_sees_it(aws):
    s3 = aws.client("s3", PRODUCT_KEY)
    aws.faults.lose_reply("s3:PutObject", match="s3://ops/lock")
    with pytest.raises(ConnectionClosedError):
        s3.put_object(Bucket="ops", Key="lock", IfNoneMatch="*")
    with pytest.raises(ClientError, match="PreconditionFailed"):
        s3.put_object(Bucket="ops", Key="lock", IfNoneMatch="*")
    assert [request.status for request in aws.requests("s3:PutObject")] == [None, 412]


def start(aws, sql, token=None):
    return aws.client("athena").start_query_execution(
        QueryString=sql,
        ClientRequestToken=token or str(uuid.uuid4()),
        QueryExecutionContext={"Database": "db"},
        ResultConfiguration={"OutputLocation": "s3://ops/results/"},
    )["QueryExecutionId"]


def run(aws, sql, token=None):
    query = start(aws, sql, token)
    while not aws.idle():
        time.sleep(0.01)
    return aws.client("athena").get_query_execution(QueryExecutionId=query)["QueryExecution"]["Status"]


@pytest.mark.parametrize("sql", ['VACUUM "t"', "VACUUM _t", "VACUUM a-b", "VACUUM `db`.`t`", "VACUUM t -- nightly"])
def test_athena_refuses_bad_quoting(aws, sql):
    with pytest.raises(ClientError, match="mismatched input"):
        start(aws, sql)


def test_athena_replays_a_token_even_after_failure(aws, catalog):
    churned_table(catalog, "db.t")
    aws.athena.fail_vacuum("db.t", more_runs_needed())
    assert [run(aws, "VACUUM t", "x" * 32)["State"] for _ in range(2)] == ["FAILED", "FAILED"]
    assert len(aws.athena.queries) == 1
    with pytest.raises(ClientError, match="Idempotent parameters"):
        start(aws, "VACUUM other", "x" * 32)
    aws.athena.quota = 0
    with pytest.raises(ClientError, match="TooManyRequestsException"):
        start(aws, "VACUUM t")


def test_vacuum_follows_the_table_properties_and_their_defaults(aws, catalog):
    table = backdate(churned_table(catalog, "db.t"), timedelta(days=4))
    orphan = aws.s3.put(f"{table.location()}/data/orphan.parquet", age=timedelta(days=4))
    before = rows(table)
    assert run(aws, "VACUUM t")["State"] == "SUCCEEDED"
    assert len(table.refresh().snapshots()) == 3
    assert orphan in aws.s3.uris("s3://lake/")

    assert (
        "Unsupported table property key" in run(aws, "ALTER TABLE t SET TBLPROPERTIES ('a'='1')")["StateChangeReason"]
    )
    properties = "'vacuum_max_snapshot_age_seconds'='86400', 'vacuum_min_snapshots_to_keep'='2'"
    run(aws, f"ALTER TABLE `t` SET TBLPROPERTIES ({properties})")
    run(aws, "VACUUM `t`")
    assert len(table.refresh().snapshots()) == 2
    assert aws.s3.uris("s3://lake/") == reachable(table)
    assert rows(table) == before


@pytest.mark.parametrize("caller", [FIXTURE_KEY, PRODUCT_KEY])
def test_a_request_that_terraform_repeats_is_applied_once(aws, caller):
    glue, headers = aws.client("glue", caller), {"User-Agent": "Terraform", "amz-sdk-invocation-id": str(uuid.uuid4())}

    def as_terraform(request, **_):
        request.headers.update(headers)

    glue.meta.events.register("before-send", as_terraform)
    try:
        for _ in range(2):
            glue.create_database(DatabaseInput={"Name": "db"})
    finally:
        glue.meta.events.unregister("before-send", as_terraform)

    with pytest.raises(ClientError, match="AlreadyExistsException"):
        glue.create_database(DatabaseInput={"Name": "db"})

"""What we write is protected as what it replaces, and buckets that demand encryption get it."""

import os

import pyarrow as pa
import pytest

from sweeps import RULE, assert_clean, old_table
from testbed.aging import NO_HISTORY, day, retention, sweep
from testbed.erasing import ADA, erase, progress
from testbed.tables import FORMATS, create

every_format = pytest.mark.parametrize("format", FORMATS)
KEYS = [f"arn:aws:kms:us-east-1:123456789012:key/{name}" for name in ("payroll", "sales")]
HEADER = "x-amz-server-side-encryption"


def protect(aws, uris, key=KEYS[0], **more):
    for uri in uris:
        protection = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": key, "Tagging": "team=pay%20roll"} | more
        aws.client("s3").put_object(
            Bucket="lake", Key=uri.removeprefix("s3://lake/"), Body=aws.s3.get(uri), **protection
        )


def protection(aws, uri):
    head = aws.client("s3").head_object(Bucket="lake", Key=uri.removeprefix("s3://lake/"))
    return head.get("SSEKMSKeyId"), aws.s3.tiers.tags(uri).get(uri), head.get("StorageClass", "STANDARD")


@every_format
def test_files_are_merged_only_with_those_under_the_same_key(aws, cloud, lakesweep, format):
    table = create(format, cloud)
    for id in range(4):
        protect(aws, table.append((id, day(0))), KEYS[id % 2])
    table.policy(compact={})
    sweep(lakesweep)
    found = {protection(aws, file)[0]: (table.stored_ids([file]), protection(aws, file)[1]) for file in table.files()}
    assert found == {KEYS[0]: ([0, 2], {"team": "pay roll"}), KEYS[1]: ([1, 3], {"team": "pay roll"})}


@every_format
@pytest.mark.parametrize(("job", "storage_class"), [("retention", "STANDARD_IA"), ("erasure", "GLACIER_IR")])
def test_a_cold_file_that_can_be_read_loses_its_rows_and_keeps_its_class(
    aws, cloud, lakesweep, format, job, storage_class
):
    table = create(format, cloud)
    old = table.append((1, day(-1), ADA), (2, day(0), "bob"))
    protect(aws, old, StorageClass=storage_class)
    if job == "retention":
        table.policy(**retention(column="day", rows=True))
        sweep(lakesweep)
    else:
        table.policy(**NO_HISTORY)
        progress(erase(lakesweep), "complete")
    (new,) = (uri for uri in cloud.files() - old if uri.endswith(".parquet") and "_delta_log" not in uri)
    assert (table.ids(), protection(aws, new)) == ([2], (KEYS[0], {"team": "pay roll"}, storage_class))


@pytest.mark.parametrize("demanded", ["AES256", "aws:kms", "the default key", "another key"])
def test_buckets_that_demand_an_encryption_header_get_it_for_metadata_and_state(aws, s3, cloud, lakesweep, demanded):
    table = old_table(cloud)
    cloud.policy(RULE)
    header, value = (f"{HEADER}-aws-kms-key-id", KEYS[0]) if " " in demanded else (HEADER, demanded)
    for bucket in ("lake", "ops") if demanded == "the default key" else ():
        default = {"ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": value}}
        s3.put_bucket_encryption(Bucket=bucket, ServerSideEncryptionConfiguration={"Rules": [default]})
    denial = aws.faults.deny("s3:PutObject", match=lambda request: request.headers.get(header) != value)
    outcome = lakesweep("apply", "--yes", env={"LAKESWEEP_KMS_KEY": value} if demanded == "another key" else {})
    assert (outcome.code, denial.hits > 0) == (0, True), outcome
    assert_clean(cloud, table)


@pytest.mark.parametrize("fails", [False, True])
def test_a_large_file_is_uploaded_in_parts_and_a_failed_upload_is_aborted(aws, s3, cloud, lakesweep, fails):
    table = create("iceberg", cloud, pa.schema([("id", pa.int64()), ("pad", pa.binary())]))
    for first in (0, 50):
        protect(aws, table.append(*((id, os.urandom(100_000)) for id in range(first, first + 50))))
    table.policy(compact={})
    if fails:
        aws.faults.deny("s3:UploadPart", skip=1)

    sweep(lakesweep, status="failed" if fails else "ok")

    assert (len(aws.requests("s3:UploadPart")), table.ids()) == (2, list(range(100)))
    assert [protection(aws, file) for file in table.files()] == [(KEYS[0], {"team": "pay roll"}, "STANDARD")] * (
        1 + fails
    )
    assert "Uploads" not in s3.list_multipart_uploads(Bucket="lake")

"""IAM: holds each deployed function to the policies of its role.

It knows Allow, Deny and wildcards. Conditions are taken at their strictest: they never allow and always deny.
"""

import json
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

from moto.iam.models import iam_backends

from . import s3_tables
from .wire import (
    ACCOUNT,
    OTHER_ACCOUNT,
    OTHER_FIXTURE_KEY,
    REGION,
    SECRET_KEY,
    Json,
    Reply,
    Request,
    ServiceError,
    access_denied,
    xml,
)

SESSION_TOKEN = "token-of-an-assumed-role"

_S3_ACTIONS = {
    "s3:ListObjectsV2": "s3:ListBucket",
    "s3:ListObjectVersions": "s3:ListBucketVersions",
    "s3:HeadBucket": "s3:ListBucket",
    "s3:HeadObject": "s3:GetObject",
    "s3:GetBucketLifecycleConfiguration": "s3:GetLifecycleConfiguration",
    "s3:GetBucketEncryption": "s3:GetEncryptionConfiguration",
    "s3:GetBucketReplication": "s3:GetReplicationConfiguration",
    "s3:GetBucketObject-Lock": "s3:GetBucketObjectLockConfiguration",
    "s3:GetObjectLegal-Hold": "s3:GetObjectLegalHold",
    "s3:CopyObject": "s3:PutObject",
    "s3:CreateMultipartUpload": "s3:PutObject",
    "s3:UploadPart": "s3:PutObject",
    "s3:CompleteMultipartUpload": "s3:PutObject",
}
# A request that names a version needs another right, even if that version is the current one or `null`.
_VERSION_ACTIONS = {
    "s3:GetObject": "s3:GetObjectVersion",
    "s3:DeleteObject": "s3:DeleteObjectVersion",
    "s3:GetObjectTagging": "s3:GetObjectVersionTagging",
    "s3:PutObjectTagging": "s3:PutObjectVersionTagging",
}


def s3_arn(uri: str) -> str:
    return f"arn:aws:s3:::{uri.removeprefix('s3://')}"


def glue_arns(name: str, account: str = ACCOUNT, region: str = REGION) -> list[str]:
    """Glue wants a permission on a table and on each of its ancestors. `name` is empty, `db` or `db.table`."""
    database, _, table = name.partition(".")
    paths = ["catalog"] + [f"database/{database}"] * bool(database) + [f"table/{database}/{table}"] * bool(table)
    return [f"arn:aws:glue:{region}:{account}:{path}" for path in paths]


def _role(arn: str) -> Any:
    return iam_backends[arn.split(":")[4]]["aws"].get_role_by_arn(arn)


def statements(role_arn: str) -> list[Json]:
    role = _role(role_arn)
    versions = (version for policy in role.managed_policies.values() for version in policy.versions)
    documents = [*role.policies.values(), *(version.document for version in versions if version.is_default)]
    return [statement for document in documents for statement in json.loads(document)["Statement"]]


def role_allows(role_arn: str, action: str, resource: str) -> bool:
    effects = {
        statement["Effect"]
        for statement in statements(role_arn)
        if _matches(statement["Action"], action)
        and _matches(statement["Resource"], resource)
        and ("Condition" not in statement or statement["Effect"] == "Deny")
    }
    return effects == {"Allow"}


class Iam:
    """Callers that were not given a role, the command line among them, may do anything.

    `denials` describes each refusal, and `used` holds each role and action that was allowed.
    A bucket in `foreign_buckets` is the other account's, and lets in nobody else.
    """

    def __init__(self) -> None:
        self.roles: dict[str, str] = {}
        self.denials: list[str] = []
        self.used: set[tuple[str, str]] = set()
        self.foreign_buckets: set[str] = set()

    def account_of(self, caller: str) -> str:
        if role := self.roles.get(caller):
            return role.split(":")[4]
        return OTHER_ACCOUNT if caller == OTHER_FIXTURE_KEY else ACCOUNT

    def assume_role(self, request: Request) -> Reply:
        """The role's trust must name the caller's role. A caller that has none counts as its whole account."""
        arn, caller = request.form["RoleArn"], self.roles.get(request.caller)
        (trust,) = json.loads(_role(arn).assume_role_policy_document)["Statement"]
        external_id = trust.get("Condition", {}).get("StringEquals", {}).get("sts:ExternalId")
        is_named = caller is None or _matches(trust["Principal"]["AWS"], caller)
        if not is_named or external_id not in (None, request.form.get("ExternalId")):
            raise ServiceError("AccessDenied", f"not authorized to perform sts:AssumeRole on {arn}", 403)
        key, end = f"assumed-{uuid.uuid4().hex}", datetime.now(UTC) + timedelta(hours=1)
        self.roles[key] = arn
        keys = xml(AccessKeyId=key, SecretAccessKey=SECRET_KEY, SessionToken=SESSION_TOKEN, Expiration=f"{end:%FT%TZ}")
        result = f"<AssumeRoleResult><Credentials>{keys}</Credentials></AssumeRoleResult>"
        return Reply.of_xml(f"<AssumeRoleResponse>{result}</AssumeRoleResponse>")

    def reset(self) -> None:
        self.denials.clear()
        self.used.clear()
        self.foreign_buckets.clear()

    def allows(self, caller: str, action: str, resource: str) -> bool:
        if not (role := self.roles.get(caller)):
            return True
        if allowed := role_allows(role, action, resource):
            self.used.add((role, action))
        else:
            self.denials.append(f"{role} may not {action} on {resource}")
        return allowed

    def may_delete(self, caller: str, uri: str, version_id: str | None = None) -> bool:
        return self.allows(caller, _on_version("s3:DeleteObject", bool(version_id)), s3_arn(uri))

    def check(self, request: Request, workgroup: str) -> None:
        is_stranger = (request.bucket in self.foreign_buckets) != (self.account_of(request.caller) == OTHER_ACCOUNT)
        if request.service == "s3" and is_stranger:
            self.denials.append(f"{request.caller} is not of the account that owns {request.bucket}")
            raise access_denied(request, "Access Denied")
        # S3 judges the keys of a batch delete one by one.
        if request.caller not in self.roles or request.operation == "s3:DeleteObjects":
            return
        for action, resource in _needs(request, workgroup):
            if not self.allows(request.caller, action, resource):
                raise access_denied(request, f"not authorized to perform {action} on {resource}")


def _needs(request: Request, workgroup: str) -> Iterator[tuple[str, str]]:
    match request.service:
        case "s3" if table := s3_tables.table_arn_of(request.bucket):
            yield f"s3tables:{'Get' if request.method in ('GET', 'HEAD') else 'Put'}TableData", table
        case "s3tables":
            yield request.operation, request.path[1] + (f"/table/{request.path[3]}" if request.path[3:] else "")
        case "sts":
            yield request.operation, request.form["RoleArn"]
        case "secretsmanager":
            name = request.params["SecretId"]
            yield request.operation, f"arn:aws:secretsmanager:{REGION}:{ACCOUNT}:secret:{name}-AbCdEf"
        case "s3":
            yield from _s3_needs(request)
        case "glue":
            name = request.subject + (".*" if request.operation == "glue:GetTables" else "")
            yield from ((request.operation, arn) for arn in glue_arns(name, request.account, request.region))
        case "athena":
            yield request.operation, f"arn:aws:athena:{REGION}:{ACCOUNT}:workgroup/{workgroup}"
        case _:
            yield request.operation, "*"


def _s3_needs(request: Request) -> Iterator[tuple[str, str]]:
    action = _S3_ACTIONS.get(request.operation, request.operation)
    resource = s3_arn(f"{request.bucket}/{request.key}" if request.key else request.bucket)
    yield _on_version(action, "versionId" in request.query), resource
    if source := request.headers.get("x-amz-copy-source"):
        path, _, version = source.partition("?versionId=")
        yield _on_version("s3:GetObject", bool(version)), s3_arn(unquote(path).removeprefix("/"))
    if "x-amz-tagging" in request.headers:
        yield "s3:PutObjectTagging", resource
    if "if-match" in request.headers and request.method in ("PUT", "DELETE"):
        yield "s3:GetObject", resource


def _on_version(action: str, names_version: bool) -> str:
    return _VERSION_ACTIONS.get(action, action) if names_version else action


def _matches(patterns: str | list[str], value: str) -> bool:
    return any(fnmatchcase(value, pattern) for pattern in ([patterns] if isinstance(patterns, str) else patterns))

"""IAM: holds each deployed function to the policies of its role.

It knows Allow, Deny and wildcards. Conditions are taken at their strictest: they never allow and always deny.
"""

import json
from collections.abc import Iterator
from fnmatch import fnmatchcase
from urllib.parse import unquote

from moto.iam.models import iam_backends

from .wire import ACCOUNT, REGION, Json, Request, access_denied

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


def glue_arns(name: str) -> list[str]:
    """Glue wants a permission on a table and on each of its ancestors. `name` is empty, `db` or `db.table`."""
    database, _, table = name.partition(".")
    paths = ["catalog"] + [f"database/{database}"] * bool(database) + [f"table/{database}/{table}"] * bool(table)
    return [f"arn:aws:glue:{REGION}:{ACCOUNT}:{path}" for path in paths]


def statements(role_arn: str) -> list[Json]:
    role = iam_backends[ACCOUNT]["aws"].get_role_by_arn(role_arn)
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
    """

    def __init__(self) -> None:
        self.roles: dict[str, str] = {}
        self.denials: list[str] = []
        self.used: set[tuple[str, str]] = set()

    def reset(self) -> None:
        self.denials.clear()
        self.used.clear()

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
        # S3 judges the keys of a batch delete one by one.
        if request.caller not in self.roles or request.operation == "s3:DeleteObjects":
            return
        for action, resource in _needs(request, workgroup):
            if not self.allows(request.caller, action, resource):
                raise access_denied(request, f"not authorized to perform {action} on {resource}")


def _needs(request: Request, workgroup: str) -> Iterator[tuple[str, str]]:
    match request.service:
        case "s3":
            yield from _s3_needs(request)
        case "glue":
            name = request.subject + (".*" if request.operation == "glue:GetTables" else "")
            yield from ((request.operation, arn) for arn in glue_arns(name))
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

"""Requests, replies and errors as the emulated services see them."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

ACCOUNT = "123456789012"
REGION = "us-east-1"
OTHER_ACCOUNT = "444455556666"

# Callers are told apart by access key. A fixture's requests are neither logged nor faulted.
FIXTURE_KEY = "fixture"
OTHER_FIXTURE_KEY = "fixture-of-the-other-account"
PRODUCT_KEY = "lakesweep"
SECRET_KEY = "not-a-secret"

Json = dict[str, Any]

_CREDENTIAL = re.compile(r"Credential=([^/]+)/[^/]+/([^/]+)/([^/]+)/")
# moto acts in the account that this header names.
ACCOUNT_HEADER = "x-moto-account-id"
# By method, the path's first part and its length, and its last part where that is no name.
_S3_TABLES = {
    ("GET", "namespaces", 2): "ListNamespaces",
    ("GET", "tables", 2): "ListTables",
    ("PUT", "tables", 3): "CreateTable",
    ("DELETE", "tables", 4): "DeleteTable",
    ("GET", "tables", "metadata-location"): "GetTableMetadataLocation",
    ("PUT", "tables", "metadata-location"): "UpdateTableMetadataLocation",
    ("GET", "tables", "maintenance"): "GetTableMaintenanceConfiguration",
    ("GET", "buckets", "maintenance"): "GetTableBucketMaintenanceConfiguration",
}
_S3_SUBRESOURCES = {
    ("GET", "list-type"): "ListObjectsV2",
    ("GET", "versions"): "ListObjectVersions",
    ("GET", "versioning"): "GetBucketVersioning",
    ("GET", "lifecycle"): "GetBucketLifecycleConfiguration",
    ("PUT", "lifecycle"): "PutBucketLifecycleConfiguration",
    ("GET", "location"): "GetBucketLocation",
    ("POST", "delete"): "DeleteObjects",
    ("POST", "restore"): "RestoreObject",
    ("POST", "uploads"): "CreateMultipartUpload",
    ("PUT", "uploadId"): "UploadPart",
    ("POST", "uploadId"): "CompleteMultipartUpload",
    ("DELETE", "uploadId"): "AbortMultipartUpload",
}


@dataclass
class Request:
    """One HTTP request. Header names are lowercase; `status` is set once it has been answered."""

    method: str
    url: str
    headers: dict[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    status: int | None = None

    @cached_property
    def _credential(self) -> tuple[str, str, str]:
        found = _CREDENTIAL.search(self.headers.get("authorization", ""))
        return (found[1], found[2], found[3]) if found else ("anonymous", REGION, "s3")

    @property
    def caller(self) -> str:
        return self._credential[0]

    @property
    def region(self) -> str:
        return self._credential[1]

    @property
    def account(self) -> str:
        """The caller's, once the emulator has looked it up."""
        return self.headers.get(ACCOUNT_HEADER, ACCOUNT)

    @property
    def path(self) -> list[str]:
        return [unquote(part) for part in urlsplit(self.url).path.split("/")[1:]]

    @cached_property
    def form(self) -> dict[str, str]:
        return dict(parse_qsl(self.body.decode()))

    @property
    def service(self) -> str:
        return "s3control" if self.url.startswith("/v20180820/") else self._credential[2]

    @cached_property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.url).query, keep_blank_values=True))

    @cached_property
    def params(self) -> Json:
        """The body of a JSON-protocol request (Glue, Athena, Step Functions)."""
        return json.loads(self.body) if "x-amz-target" in self.headers and self.body else {}

    @property
    def bucket(self) -> str:
        return urlsplit(self.url).path[1:].partition("/")[0]

    @property
    def key(self) -> str:
        return unquote(urlsplit(self.url).path[1:].partition("/")[2])

    @cached_property
    def keys(self) -> list[str]:
        """The keys that a DeleteObject or DeleteObjects request names."""
        if self.operation == "s3:DeleteObjects":
            return [key.text or "" for key in ElementTree.fromstring(self.body).findall("{*}Object/{*}Key")]
        return [self.key] if self.operation == "s3:DeleteObject" else []

    @cached_property
    def operation(self) -> str:
        """The service and API name, such as `glue:UpdateTable` or `s3:DeleteObjects`."""
        if self.service == "sts":
            return f"sts:{self.form.get('Action')}"
        if self.service == "s3tables":
            names = (_S3_TABLES.get((self.method, self.path[0], end)) for end in (self.path[-1], len(self.path)))
            return f"s3tables:{next(filter(None, names), self.method)}"
        if self.service != "s3":
            return f"{self.service}:{self.headers.get('x-amz-target', self.method).rpartition('.')[2]}"
        for (method, subresource), name in _S3_SUBRESOURCES.items():
            if method == self.method and subresource in self.query:
                return f"s3:{name}"
        if "x-amz-copy-source" in self.headers:
            return "s3:CopyObject"
        other = "".join(name.title() for name in self.query if name not in ("x-id", "versionId"))
        return f"s3:{self.method.title()}{'Object' if self.key else 'Bucket'}{other}"

    @cached_property
    def subject(self) -> str:
        """What the request is about: `s3://bucket/key` (a line for each key), `database.table` or a statement."""
        if self.service == "s3":
            keys = self.keys or [self.key or self.query.get("prefix", "")]
            return "\n".join(f"s3://{self.bucket}/{key}" for key in keys)
        if self.service == "glue":
            table = self.params.get("TableInput", self.params)
            parts = [self.params.get("DatabaseName"), table.get("TableName") or table.get("Name")]
            return ".".join(part for part in parts if part)
        return str(self.params.get("QueryString") or self.params.get("QueryExecutionId") or "")

    def with_params(self, params: Json) -> "Request":
        return Request(self.method, self.url, self.headers, json.dumps(params).encode())


@dataclass
class Reply:
    status: int
    headers: dict[str, str]
    body: bytes

    @classmethod
    def of_json(cls, document: Json, status: int = 200) -> "Reply":
        return cls(status, {"Content-Type": "application/x-amz-json-1.1"}, json.dumps(document).encode())

    @classmethod
    def of_xml(cls, document: str, status: int = 200) -> "Reply":
        prolog = '<?xml version="1.0" encoding="UTF-8"?>\n'
        return cls(status, {"Content-Type": "application/xml"}, (prolog + document).encode())


Handler = Callable[[Request], Reply]


class ServiceError(Exception):
    """Raised by a service or a fault to answer with an AWS error."""

    def __init__(self, code: str, message: str, status: int = 400, **fields: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.status, self.fields = code, message, status, fields

    def reply_to(self, request: Request) -> Reply:
        if request.service == "s3":
            return Reply.of_xml(f"<Error>{xml(Code=self.code, Message=self.message)}</Error>", self.status)
        if request.service == "sts":
            error = xml(Code=self.code, Message=self.message)
            return Reply.of_xml(f"<ErrorResponse><Error>{error}</Error></ErrorResponse>", self.status)
        return Reply.of_json({"__type": self.code, "Message": self.message, **self.fields}, self.status)


class HangUp(Exception):
    """Raised to close the connection without a reply."""


def access_denied(request: Request, message: str) -> ServiceError:
    if request.service == "s3":
        return ServiceError("AccessDenied", message, 403)
    return ServiceError("AccessDeniedException", message, 403 if request.service == "s3tables" else 400)


def xml(**elements: object) -> str:
    return "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in elements.items())

"""Storage classes: lifecycle transitions at a time that the test chooses, offline objects, and restores.

Of a lifecycle rule this knows the status, the prefix, the tags and transitions by days. moto keeps the tags.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from email.utils import format_datetime
from typing import Any
from xml.etree import ElementTree

from moto.s3.models import FakeKey, s3_backends

from .gateway import ask_moto
from .wire import ACCOUNT, Reply, Request, ServiceError

WATERFALL = ("STANDARD", "STANDARD_IA", "INTELLIGENT_TIERING", "GLACIER_IR", "GLACIER", "DEEP_ARCHIVE")
OFFLINE = ("GLACIER", "DEEP_ARCHIVE")
SMALLEST_MOVED = 128 * 1024


@dataclass
class Restore:
    days: int
    speed: str
    finished: bool = False

    @property
    def header(self) -> str:
        if not self.finished:
            return 'ongoing-request="true"'
        expiry = format_datetime(_next_midnight(datetime.now(UTC) + timedelta(days=self.days)), usegmt=True)
        return f'ongoing-request="false", expiry-date="{expiry}"'


class Tiers:
    """A class and a restore belong to one object, so an overwrite starts again in Standard."""

    def __init__(self, objects: Callable[[str], dict[str, FakeKey]]) -> None:
        self._objects = objects
        self._classes: dict[FakeKey, str] = {}
        self._restores: dict[FakeKey, Restore] = {}

    @property
    def _store(self) -> Any:
        return s3_backends[ACCOUNT]["aws"]

    def reset(self) -> None:
        self._classes.clear()
        self._restores.clear()

    def class_of(self, key: FakeKey) -> str:
        return self._classes.get(key) or str(key.storage_class)

    def classes(self, prefix: str) -> dict[str, str]:
        """The objects that have left Standard."""
        return {uri: name for uri, key in self._objects(prefix).items() if (name := self.class_of(key)) != "STANDARD"}

    def tags(self, prefix: str) -> dict[str, dict[str, str]]:
        """The objects that have tags."""
        return {uri: tags for uri, key in self._objects(prefix).items() if (tags := self._tags_of(key))}

    def set_tags(self, uri: str, tags: dict[str, str]) -> None:
        self._store.put_object_tagging(self._objects(uri)[uri], tags)

    def move(self, uri: str, storage_class: str) -> None:
        """Does what a lifecycle rule of somebody else's would."""
        self._classes[self._objects(uri)[uri]] = storage_class

    def inflate(self, uri: str, size: int = SMALLEST_MOVED) -> str:
        """Gives an object another size in listings and for lifecycle rules. Its bytes stay as they are."""
        self._objects(uri)[uri].contentsize = size
        return uri

    def run_lifecycle(self, bucket: str, at: datetime | timedelta = timedelta(days=1)) -> None:
        """Makes the transitions that are due at a time, or so long from now. The coldest class wins."""
        now = datetime.now(UTC) + at if isinstance(at, timedelta) else at
        rules = [rule for rule in self._store.get_bucket(bucket).rules if rule.status == "Enabled"]
        for key in self._objects(f"s3://{bucket}/").values():
            created = key.last_modified.replace(tzinfo=UTC)
            due = [
                transition.storage_class
                for rule in rules
                if key.size >= SMALLEST_MOVED and self._selects(rule, key)
                for transition in rule.transitions or ()
                if _next_midnight(created + timedelta(days=int(transition.days))) <= now
            ]
            self._classes[key] = max([self.class_of(key), *due], key=WATERFALL.index)

    def restores(self, prefix: str) -> dict[str, Restore]:
        return {uri: self._restores[key] for uri, key in self._objects(prefix).items() if key in self._restores}

    def finish_restores(self) -> None:
        """A restore takes until this is called."""
        for restore in list(self._restores.values()):
            restore.finished = True

    def expire_restores(self) -> None:
        self._restores = {key: restore for key, restore in self._restores.items() if not restore.finished}

    def check_readable(self, key: FakeKey) -> None:
        restore = self._restores.get(key)
        if self.class_of(key) in OFFLINE and not (restore and restore.finished):
            raise ServiceError("InvalidObjectState", "The operation is not valid for the object's storage class", 403)

    def handle(self, request: Request) -> Reply:
        if request.operation == "s3:PutBucketLifecycleConfiguration":
            _check_rules(request.body)
        concerned = request.operation in ("s3:GetObject", "s3:HeadObject", "s3:RestoreObject")
        key = self._store.get_object(request.bucket, request.key, request.query.get("versionId")) if concerned else None
        if key is None:
            return ask_moto(request)
        if request.operation == "s3:RestoreObject":
            return self._restore(key, ElementTree.fromstring(request.body))
        if request.operation == "s3:GetObject":
            self.check_readable(key)
        reply = ask_moto(request)
        if self.class_of(key) != "STANDARD":
            reply.headers["x-amz-storage-class"] = self.class_of(key)
        if tags := self._tags_of(key):
            reply.headers["x-amz-tagging-count"] = str(len(tags))
        if restore := self._restores.get(key):
            reply.headers["x-amz-restore"] = restore.header
        return reply

    def _restore(self, key: FakeKey, document: ElementTree.Element) -> Reply:
        days, speed = int(document.findtext("{*}Days", "0")), document.findtext(".//{*}Tier", "Standard")
        if self.class_of(key) not in OFFLINE:
            raise ServiceError("InvalidObjectState", "Restore is not allowed for the object's storage class", 403)
        if days < 1 or (self.class_of(key), speed) == ("DEEP_ARCHIVE", "Expedited"):
            raise ServiceError("InvalidArgument", f"No {speed} restore for {days} days is possible")
        earlier = self._restores.get(key)
        if earlier and not earlier.finished:
            raise ServiceError("RestoreAlreadyInProgress", "Object restore is already in progress", 409)
        self._restores[key] = Restore(days, speed, finished=bool(earlier))
        return Reply(200 if earlier else 202, {}, b"")

    def _tags_of(self, key: FakeKey) -> dict[str, str]:
        return dict(self._store.tagger.get_tag_dict_for_resource(key.arn))

    def _selects(self, rule: Any, key: FakeKey) -> bool:
        prefix = rule.prefix
        tags: dict[str, str] = {}
        if rule.filter and rule.filter.and_filter:
            prefix, tags = rule.filter.and_filter.prefix, rule.filter.and_filter.tags or {}
        elif rule.filter:
            prefix = rule.filter.prefix
            tags = {rule.filter.tag_key: rule.filter.tag_value} if rule.filter.tag_key else {}
        return key.name.startswith(prefix or "") and tags.items() <= self._tags_of(key).items()


def _next_midnight(moment: datetime) -> datetime:
    return datetime.combine(moment.date() + timedelta(days=1), time(), UTC)


def _check_rules(body: bytes) -> None:
    for transition in ElementTree.fromstring(body).findall("{*}Rule/{*}Transition"):
        name, days = transition.findtext("{*}StorageClass"), transition.findtext("{*}Days")
        if name not in WATERFALL[1:] or days is None:
            raise ServiceError("MalformedXML", "A transition needs a colder class and a number of days")
        if name == "STANDARD_IA" and int(days) < 30:
            raise ServiceError("InvalidArgument", "'Days' must be at least 30 for the storage class STANDARD_IA")

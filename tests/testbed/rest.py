"""Iceberg's own REST handlers, behind a gateway that adds what real servers have: logins, a prefix, short pages and
vended keys. The gateway's requests take the emulator's faults, as `rest:LoadTable`, `rest:Commit` and so on.
"""

import http.client
import json
import sqlite3
import subprocess
import time
import traceback
import uuid
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from .emulator import Emulator
from .faults import Match, selects
from .gateway import Server
from .paths import CACHE, JARS, TOOLS
from .wire import FIXTURE_KEY, REGION, SECRET_KEY, HangUp, Json, Reply, Request, ServiceError

WAREHOUSE, PREFIX = "prod", "lakes/prod"
CLIENT_SECRET, VENDED_SECRET = "client secret+/=", "secret-of-a-vended-key"
_OPERATIONS = {
    ("GET", "config"): "Config",
    ("POST", "tokens"): "Token",
    ("GET", "namespaces"): "ListNamespaces",
    ("GET", "tables"): "ListTables",
    ("POST", "register"): "Register",
}


class Handlers:
    """The server itself, over a SQLite file. It takes any caller."""

    def __init__(self, s3_endpoint: str, folder: Path) -> None:
        self._database = folder / "catalog.db"
        settings = {
            "uri": f"jdbc:sqlite:{self._database}",
            "clients": 1,
            "jdbc.schema-version": "V1",
            "warehouse": "s3://lake/rest",
            "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
            "s3.endpoint": s3_endpoint,
            "s3.path-style-access": "true",
            "s3.access-key-id": FIXTURE_KEY,
            "s3.secret-access-key": SECRET_KEY,
            "client.region": REGION,
        }
        (folder / "settings").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        spark = find_spec("pyspark")
        assert spark and spark.origin, "Hadoop's jars come with pyspark"
        jars = [CACHE / "rest-jars/*", *JARS.glob("iceberg-aws-bundle*"), *JARS.glob("sqlite-jdbc*")]
        jars += Path(spark.origin).parent.glob("jars/hadoop-client-*")
        java = [
            f"{TOOLS}/lib/jvm/bin/java",
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-cp",
            ":".join(map(str, jars)),
        ]
        source = Path(__file__).with_name("rest_server") / "CatalogServer.java"
        self._process = subprocess.Popen([*java, source, folder / "settings"], stdout=subprocess.PIPE)
        assert self._process.stdout
        self.address = f"127.0.0.1:{int(self._process.stdout.readline())}"

    def ask(self, method: str, url: str, body: bytes = b"") -> Reply:
        with closing(http.client.HTTPConnection(self.address)) as connection:
            connection.request(method, url, body, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            return Reply(reply.status, {"Content-Type": "application/json"}, reply.read())

    def reset(self) -> None:
        with closing(sqlite3.connect(self._database)) as connection, connection:
            connection.executescript("DELETE FROM iceberg_tables; DELETE FROM iceberg_namespace_properties")

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()


class Answer(Exception):
    """Raised by a fault to send this reply in place of the server's."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


def failure(status: int, kind: str, message: str = "injected by the test") -> Reply:
    return Reply.of_json({"error": {"message": message, "type": kind, "code": status}}, status)


class Gateway:
    """`tokens` are the bearer tokens that it takes, and `keys` the vended keys, each with the time of its end."""

    def __init__(self, handlers: Handlers, aws: Emulator) -> None:
        self.handlers, self._aws = handlers, aws
        self.server = Server(self._handle)
        self.uri = f"http://{self.server.address}"
        self.tokens: set[str] = set()
        self.issued: list[str] = []
        self.keys: dict[str, float] = {}
        self.key_seconds: float | None = None
        self.page_size = 2
        self._log: list[Request] = []
        aws.faults.before("s3:*", self._check_key, match=lambda request: request.caller in self.keys, times=None)

    def requests(self, operation: str = "*", match: Match = "") -> list[Request]:
        return [request for request in list(self._log) if selects(request, operation, match)]

    def _check_key(self, request: Request) -> None:
        if time.time() > self.keys[request.caller]:
            raise ServiceError("ExpiredToken", "The provided token has expired.", 400)

    def _handle(self, request: Request) -> Reply:
        on_table = {"GET": "LoadTable", "POST": "Commit", "DELETE": "Drop"}[request.method]
        request.operation = f"rest:{_OPERATIONS.get((request.method, request.path[-1]), on_table)}"
        request.subject = request.url
        self._log.append(request)
        try:
            self._aws.faults.fire("before", request)
            reply = self._token(request) if request.operation == "rest:Token" else self._pass_on(request)
            self._aws.faults.fire("after", request)
        except Answer as answer:
            reply = answer.reply
        except ServiceError as error:
            reply = failure(error.status, error.code, error.message)
        except HangUp:
            raise
        except Exception:
            self._aws.crashes.append(traceback.format_exc())
            raise
        request.status = reply.status
        return reply

    def _token(self, request: Request) -> Reply:
        if (request.form.get("grant_type"), request.form.get("client_secret")) != ("client_credentials", CLIENT_SECRET):
            # As careless servers do, it repeats what it was sent.
            return Reply.of_json({"error": "invalid_client", "error_description": request.body.decode()}, 401)
        self.issued.append(f"token-{uuid.uuid4().hex}")
        self.tokens.add(self.issued[-1])
        return Reply.of_json({"access_token": self.issued[-1], "token_type": "bearer", "expires_in": 3600})

    def _is_signed(self, request: Request) -> bool:
        """botocore signs the same request again."""
        given = request.headers.get("authorization", "")
        if not given.startswith("AWS4"):
            return False
        names = given.partition("SignedHeaders=")[2].partition(",")[0].split(";")
        headers = {name: request.headers[name] for name in names}
        copy = AWSRequest(request.method, self.uri + request.url, headers, request.body)
        copy.context["timestamp"] = request.headers["x-amz-date"]
        signer = SigV4Auth(Credentials(request.caller, SECRET_KEY), request.service, request.region)
        return given.endswith(signer.signature(signer.string_to_sign(copy, signer.canonical_request(copy)), copy))

    def _pass_on(self, request: Request) -> Reply:
        authorization = request.headers.get("authorization", "")
        if authorization.removeprefix("Bearer ") not in self.tokens and not self._is_signed(request):
            return failure(401, "NotAuthorizedException", f"{authorization} is not valid")
        if request.operation == "rest:Config":
            if request.query.get("warehouse") != WAREHOUSE:
                return failure(404, "NoSuchWarehouseException", "Unknown warehouse")
            config = json.loads(self.handlers.ask("GET", "/v1/config").body)
            return Reply.of_json(config | {"overrides": config["overrides"] | {"prefix": PREFIX}})
        path = urlsplit(request.url).path
        if not path.startswith(f"/v1/{PREFIX}/"):
            return Reply(404, {}, b"no such route")
        query = request.query | ({"pageSize": str(self.page_size)} if "pageToken" in request.query else {})
        reply = self.handlers.ask(
            request.method, f"{path.replace(f'/{PREFIX}', '', 1)}?{urlencode(query)}", request.body
        )
        if self.key_seconds and reply.status == 200 and "x-iceberg-access-delegation" in request.headers:
            return Reply.of_json(self._with_keys(json.loads(reply.body), time.time() + self.key_seconds))
        return reply

    def _with_keys(self, table: Json, end: float) -> Json:
        key = f"vended-{uuid.uuid4().hex}"
        self.keys[key] = end
        config = {
            "s3.access-key-id": key,
            "s3.secret-access-key": VENDED_SECRET,
            "s3.session-token": f"session-{VENDED_SECRET}",
            "s3.session-token-expires-at-ms": str(int(end * 1000)),
        }
        return table | {"storage-credentials": [{"prefix": table["metadata"]["location"], "config": config}]}

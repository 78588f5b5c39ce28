"""One local AWS account, served from threads of the test process so that a fault can be any Python function."""

import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config

from . import cloudcontrol, events
from .athena import Athena, Query, result_location
from .athena_engine import LightEngine, QueryFailure
from .faults import Faults, Match, selects
from .gateway import Server, ask_moto
from .glue import Glue
from .iam import Iam, glue_arns, s3_arn
from .iceberg import glue_catalog
from .lambdas import Lambdas
from .s3 import S3
from .s3_tables import S3Tables
from .stepfunctions import StepFunctions
from .wire import (
    ACCOUNT_HEADER,
    FIXTURE_KEY,
    OTHER_ACCOUNT,
    OTHER_FIXTURE_KEY,
    PRODUCT_KEY,
    REGION,
    SECRET_KEY,
    Handler,
    HangUp,
    Reply,
    Request,
    ServiceError,
)


class Emulator:
    def __init__(self, folder: Path) -> None:
        self._server = Server(self._handle)
        self._clients: dict[tuple[str, str, str], Any] = {}
        self._threads: list[threading.Thread] = []
        self._log: list[Request] = []
        self._answered: dict[str, Reply] = {}
        self._answering = threading.Lock()
        self.endpoint = f"http://{self._server.address}"
        self.crashes: list[str] = []
        self.faults = Faults()
        self.iam = Iam()
        self.s3 = S3(self.iam.may_delete)
        self.glue = Glue()
        self.s3_tables = S3Tables()
        self.catalog = glue_catalog(self.s3, self.client("glue"))
        self.lambdas = Lambdas(self.iam, self.environment, folder)
        engine = LightEngine(self.s3, self.catalog)
        self.athena = Athena(engine, self._spawn, partial(events.publish, self.lambdas), self._authorize_query)
        self.states = StepFunctions(self.lambdas, self.client, self.idle)
        self._services: dict[str, Handler] = {
            "s3": self.s3.handle,
            "s3tables": self.s3_tables.handle,
            "glue": self.glue.handle,
            "athena": self.athena.handle,
            "lambda": self.lambdas.handle,
            "states": self.states.handle,
            "cloudcontrolapi": cloudcontrol.handle,
        }

    def environment(self, caller: str = PRODUCT_KEY) -> dict[str, str]:
        """Variables that keep an AWS client on the emulator and away from any real credentials."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ACCESS_KEY_ID": caller,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": "/dev/null",
            "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
            "NO_PROXY": "127.0.0.1",
        }

    def client(self, service: str, caller: str = FIXTURE_KEY, region: str = REGION) -> Any:
        """A boto3 client that never retries."""
        if (service, caller, region) not in self._clients:
            self._clients[service, caller, region] = boto3.client(
                service,
                endpoint_url=self.endpoint,
                region_name=region,
                aws_access_key_id=caller,
                aws_secret_access_key=SECRET_KEY,
                config=Config(retries={"total_max_attempts": 1}, proxies={}, read_timeout=300),
            )
        return self._clients[service, caller, region]

    def requests(self, operation: str = "*", match: Match = "") -> list[Request]:
        """The requests of everything but the fixtures, in order of arrival. The filters are those of a fault."""
        return [request for request in list(self._log) if selects(request, operation, match)]

    def clear_requests(self) -> None:
        self._log.clear()

    def idle(self) -> bool:
        """Whether no query, event or function is under way."""
        calls = list(self.lambdas.invocations)
        working = any(not call.returned.is_set() for call in calls) or any(t.is_alive() for t in list(self._threads))
        return not working and len(calls) == len(self.lambdas.invocations)

    def reset(self) -> None:
        """Forgets all data, faults and requests. Deployments stay."""
        self.states.reset()
        self.faults.clear()
        deadline = time.monotonic() + 10
        while not self.idle() and time.monotonic() < deadline:
            time.sleep(0.05)
        for part in (self.lambdas, self.athena, self.glue, self.s3_tables, self.s3, self.iam):
            part.reset()
        for record in (self._log, self._threads, self.crashes):
            record.clear()

    def stop(self) -> None:
        self.reset()
        self.states.stop()
        self._server.stop()

    def _spawn(self, work: Callable[[], None]) -> None:
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _handle(self, request: Request) -> Reply:
        # Every bucket lies in one store, and IAM alone says whose it is.
        if request.service != "s3":
            request.headers[ACCOUNT_HEADER] = self.iam.account_of(request.caller)
        try:
            is_fixture = request.caller in (FIXTURE_KEY, OTHER_FIXTURE_KEY)
            reply = self._apply_once(request) if is_fixture else self._apply_with_faults(request)
        except ServiceError as error:
            reply = error.reply_to(request)
        except HangUp:
            raise
        except Exception:
            # A bug in the emulator or in a fault's action must fail the test, not pass for an outage.
            self.crashes.append(traceback.format_exc())
            traceback.print_exc()
            reply = ServiceError("InternalError", "The emulator crashed", 500).reply_to(request)
        request.status = reply.status
        return reply

    def _apply(self, request: Request) -> Reply:
        if request.operation == "sts:AssumeRole" and OTHER_ACCOUNT in request.form["RoleArn"]:
            return self.iam.assume_role(request)
        return self._services.get(request.service, ask_moto)(request)

    def _apply_once(self, request: Request) -> Reply:
        """Terraform repeats a request whose connection broke. AWS knows it by its client token, and moto does not."""
        call = request.headers.get("amz-sdk-invocation-id")
        if not call or request.method == "GET" or "Terraform" not in request.headers.get("user-agent", ""):
            return self._apply(request)
        with self._answering:
            if call not in self._answered:
                self._answered[call] = self._apply(request)
            return self._answered[call]

    def _apply_with_faults(self, request: Request) -> Reply:
        self._log.append(request)
        workgroup = request.params.get("WorkGroup", "primary")
        if request.operation == "athena:GetQueryExecution":
            workgroup = self.athena.query(request.subject).workgroup
        self.iam.check(request, workgroup)
        self.s3_tables.check_storage(request)
        self.faults.fire("before", request)
        reply = self._apply_once(request)
        self.faults.fire("after", request)
        return reply

    def _authorize_query(self, query: Query) -> bool:
        """Athena acts with its caller's rights. Fails a query that lacks one, and says whether it may delete."""
        caller = query.request.caller
        if caller not in self.iam.roles:
            return True
        name = query.statement.table
        database, _, table = name.partition(".")
        # Trino's commits leave a table without a location in Glue.
        parameters = self.client("glue").get_table(DatabaseName=database, Name=table)["Table"]["Parameters"]
        location = parameters["metadata_location"].rpartition("/metadata/")[0]
        objects = s3_arn(f"{location}/metadata/file")
        needs = [(action, arn) for action in ("glue:GetTable", "glue:UpdateTable") for arn in glue_arns(name)]
        needs += [("s3:GetObject", objects), ("s3:PutObject", objects)]
        if query.statement.verb in ("DELETE", "OPTIMIZE"):
            data = s3_arn(f"{location}/data/file")
            needs += [(action, data) for action in ("s3:GetObject", "s3:PutObject", "s3:AbortMultipartUpload")]
        needs += [("s3:PutObject", s3_arn(f"{result_location(query)}{query.id}.txt"))]
        for action, resource in needs:
            if not self.iam.allows(caller, action, resource):
                raise QueryFailure(f"PERMISSION_DENIED: {action} on {resource}", 1500)
        return self.iam.allows(caller, "s3:DeleteObject", objects)

"""Lambda: runs a deployed zip's `bootstrap` against the Runtime API, one process for each concurrent invocation."""

import io
import json
import queue
import subprocess
import threading
import time
import uuid
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from moto.awslambda.models import lambda_backends

from .gateway import Server, ask_moto
from .iam import Iam
from .wire import ACCOUNT, REGION, HangUp, Json, Reply, Request


@dataclass
class Invocation:
    function: str
    event: Json
    caller: str
    answer: Any = None
    failed: bool = False
    returned: threading.Event = field(default_factory=threading.Event)


class _Sandbox:
    def __init__(self, function: Any, bootstrap: Path, environment: dict[str, str], log: Path) -> None:
        self.caller = environment["AWS_ACCESS_KEY_ID"]
        self._function = function
        self._events: queue.Queue[tuple[Json, float] | None] = queue.Queue()
        self._answers: queue.Queue[tuple[bool, Any]] = queue.Queue()
        self._api = Server(self._runtime_api)
        runtime = {
            "AWS_LAMBDA_RUNTIME_API": self._api.address,
            "AWS_LAMBDA_FUNCTION_NAME": function.function_name,
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(function.memory_size),
            "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
        }
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [bootstrap], env=function.environment_vars | environment | runtime, stdout=output, stderr=output
            )

    def _runtime_api(self, request: Request) -> Reply:
        if request.method == "POST":
            self._answers.put((request.url.endswith("/error"), json.loads(request.body)))
            return Reply.of_json({}, 202)
        if (work := self._events.get()) is None:
            raise HangUp
        event, seconds_left = work
        headers = {
            "Content-Type": "application/json",
            "Lambda-Runtime-Aws-Request-Id": str(uuid.uuid4()),
            "Lambda-Runtime-Deadline-Ms": str(int((time.time() + seconds_left) * 1000)),
            "Lambda-Runtime-Invoked-Function-Arn": self._function.function_arn,
        }
        return Reply(200, headers, json.dumps(event).encode())

    def call(self, event: Json, out_of_time: bool) -> tuple[bool, Any]:
        self._events.put((event, 0 if out_of_time else self._function.timeout))
        deadline = time.monotonic() + self._function.timeout
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                return self._answers.get(timeout=0.1)
            except queue.Empty:
                continue
        error = "Sandbox.Timedout" if self.process.poll() is None else "Runtime.ExitError"
        self.stop()
        return True, {"errorType": error, "errorMessage": "The function did not answer"}

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self._events.put(None)
        threading.Thread(target=self._api.stop, daemon=True).start()


class Lambdas:
    """`invocations` lists every call. Each process has its own access key, which names it in the request log.

    A function named in `out_of_time` is told that its deadline has come, but is not killed for passing it.
    """

    def __init__(self, iam: Iam, environment: Callable[[str], dict[str, str]], folder: Path) -> None:
        self._iam, self._environment, self._folder = iam, environment, folder
        self._lock = threading.Lock()
        self._sandboxes: dict[str, _Sandbox] = {}
        self._idle: dict[str, list[_Sandbox]] = {}
        self._log = folder / "functions.log"
        self.invocations: list[Invocation] = []
        self.out_of_time: set[str] = set()

    def reset(self) -> None:
        with self._lock:
            while self._sandboxes:
                self._sandboxes.popitem()[1].stop()
            self._idle.clear()
        self.invocations = []
        self.out_of_time = set()
        self._log.write_text("")

    def output(self) -> str:
        """What the functions have printed since the last reset."""
        return self._log.read_text()

    def crash(self, request: Request) -> None:
        """Kills the process that sent a request. Pass it to `faults.before` or `faults.after`."""
        self._sandboxes[request.caller].process.kill()
        raise HangUp

    def await_return(self, caller: str) -> None:
        """Blocks until the latest invocation in a process has ended."""
        next(call for call in reversed(self.invocations) if call.caller == caller).returned.wait()

    def invoke(self, name: str, event: Json) -> Invocation:
        function = lambda_backends[ACCOUNT][REGION].get_function(name)
        with self._lock:
            # An update takes effect in new processes.
            revision = repr((function.function_arn, function.code_digest, function.environment_vars))
            idle = self._idle.setdefault(revision, [])
            sandbox = idle.pop() if idle else self._start(function)
        invocation = Invocation(function.function_name, event, sandbox.caller)
        self.invocations.append(invocation)
        invocation.failed, invocation.answer = sandbox.call(event, name.endswith(tuple(self.out_of_time)))
        invocation.returned.set()
        if sandbox.process.poll() is None:
            idle.append(sandbox)
        return invocation

    def handle(self, request: Request) -> Reply:
        """Lambda's own API. moto has all of it but Invoke, for which it would want Docker."""
        *_, name, last = urlsplit(request.url).path.split("/")
        if last != "invocations":
            return ask_moto(request)
        invocation = self.invoke(unquote(name), json.loads(request.body))
        headers = {"X-Amz-Function-Error": "Unhandled"} if invocation.failed else {}
        return Reply(200, headers, json.dumps(invocation.answer).encode())

    def _start(self, function: Any) -> _Sandbox:
        bootstrap = self._folder / function.code_digest / "bootstrap"
        if not bootstrap.exists():
            with zipfile.ZipFile(io.BytesIO(function.code_bytes)) as package:
                package.extract("bootstrap", bootstrap.parent)
                bootstrap.chmod(package.getinfo("bootstrap").external_attr >> 16)
        caller = f"{function.function_name}-{uuid.uuid4().hex[:8]}"
        self._iam.roles[caller] = function.role
        self._sandboxes[caller] = _Sandbox(function, bootstrap, self._environment(caller), self._log)
        return self._sandboxes[caller]

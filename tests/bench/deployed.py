"""The parts of the benchmark that run the functions, on the test bed's emulator."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pyarrow as pa

from testbed.deployment import POLICY_URI, Deployment, deploy_with_boto3, package
from testbed.emulator import Emulator
from testbed.lambdas import Invocation
from testbed.paths import REPOSITORY
from testbed.wire import FIXTURE_KEY, Json

from . import emulated
from .engine import fresh
from .stores import WrongResult
from .workloads import generate, many

FUNCTIONS = sorted(path.stem for path in (REPOSITORY / "functions/src/bin").glob("*.rs"))
# The Terraform module's default, and the largest page that Glue gives.
_MEMORY_MB = 2048
_GLUE_PAGE = 100
_COLD_STARTS = 5
_S3_DELAY_SECONDS = 0.15


@contextmanager
def deploy(folder: Path, as_released: bool) -> Iterator[Deployment]:
    """Deploys the zips that users would, or else the binaries at hand.

    A process can do this once. Until it ends, AWS clients go to the emulator.
    """
    if as_released:
        subprocess.run([sys.executable, REPOSITORY / "infra/package", "--out", folder / "dist"], check=True)
    else:
        package(fresh(folder / "dist"))
    with TemporaryDirectory(dir=folder) as sandboxes:
        aws = Emulator(Path(sandboxes))
        try:
            with patch.dict(os.environ, aws.environment(FIXTURE_KEY)):
                aws.reset()
                deployment = deploy_with_boto3(aws, folder / "dist")["concurrent"]
                for name in FUNCTIONS:
                    aws.client("lambda").update_function_configuration(
                        FunctionName=f"plain-{name}", MemorySize=_MEMORY_MB
                    )
                yield deployment
        finally:
            aws.stop()


def _emptied(stack: Deployment) -> Emulator:
    aws = stack.aws
    aws.reset()
    aws.glue.page_size = _GLUE_PAGE
    aws.s3.create_bucket("lake")
    aws.s3.create_bucket("ops")
    return aws


def _write_policy(aws: Emulator, rule: Json, **top: Json) -> None:
    aws.s3.put(POLICY_URI, json.dumps({"version": 1, "catalog": {"type": "glue"}, "rules": [rule], **top}).encode())


def _cold_call(aws: Emulator, function: str, event: Json) -> tuple[Invocation, float, float]:
    """A new process's first answer, the seconds until it came, and the processor seconds that the process took."""

    def children_cpu() -> float:
        aws.lambdas.reset()
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    cpu, start = children_cpu(), time.perf_counter()
    call = aws.lambdas.invoke(f"plain-{function}", event)
    seconds = time.perf_counter() - start
    if call.failed:
        raise WrongResult(f"{function}: {call.answer}")
    return call, seconds, children_cpu() - cpu


def _new_execution() -> Json:
    return {"execution": f"bench:{uuid.uuid4()}", "started": datetime.now(UTC).isoformat()}


def list_tables(stack: Deployment, shrink: int) -> Iterator[Json]:
    """The emulator is slower than the function, so the function's processor time is what counts."""
    for count in (1000 // shrink, 10_000 // shrink):
        aws, names = _emptied(stack), (f"db{number // _GLUE_PAGE}.t{number}" for number in range(count))
        emulated.register(aws, {name: f"{emulated.LAKE}/{name}/metadata/0.metadata.json" for name in names})
        _write_policy(aws, {"name": "tidy", "tables": ["*.*"], "snapshots": {"older_than": "7d"}})
        _, _, cpu = _cold_call(aws, "list-tables", _new_execution() | {"mode": "concurrent"})
        batches = [json.loads(aws.s3.get(uri)) for uri in aws.s3.uris(stack.state_uri) if "/batches/" in uri]
        if sum(len(batch["targets"]) for batch in batches) != count:
            raise WrongResult("list-tables did not find every table")
        yield {"tables": count, "cpu_seconds": cpu, "batches": len(batches), **emulated.requests_by_kind(aws)}


def machine(stack: Deployment, folder: Path, shrink: int) -> Iterator[Json]:
    """The first night lists every table. On the second, `orphans.every` spares that and nothing is due."""
    workload = generate(many(1000 // shrink), emulated.LAKE, folder / "pristine")
    aws = _emptied(stack)
    emulated.load(aws, workload)
    _write_policy(aws, workload.rule(every="7d"))
    for night in (1, 2):
        aws.clear_requests()
        aws.lambdas.reset()
        execution = stack.run()
        report = json.loads(aws.s3.get(stack.outcome(execution)["report"]))
        emulated.check(aws, workload)
        yield {
            "night": night,
            "statuses": dict(Counter(table["status"] for table in report["tables"])),
            **emulated.requests_by_kind(aws),
            "invocations": len(aws.lambdas.invocations),
            "transitions": execution.transitions,
            "children": len(execution.histories) - 1,
            "reported": report["cost"],
        }


def functions(stack: Deployment, folder: Path) -> Iterator[Json]:
    """Each function gets a real event of a run over one table, so its first answer includes setting up its clients."""
    workload = generate(many(1), emulated.LAKE, folder / "pristine")
    aws, execution = _emptied(stack), _new_execution()
    emulated.load(aws, workload)
    _write_policy(aws, workload.rule())
    events = {"list-tables": execution | {"mode": "concurrent"}, "report-run": execution}
    events["poll-query"] = {"detail": {"queryExecutionId": str(uuid.uuid4()), "currentState": "SUCCEEDED"}}
    step = {"run": _cold_call(aws, "list-tables", events["list-tables"])[0].answer["run"], "batch": 0}
    events["start-vacuum"] = step | {"task_token": "expired"}
    events["audit-lake"] = {}
    for name in FUNCTIONS:
        # The first call also unzips the function.
        _, *calls = (_cold_call(aws, name, events.get(name, step)) for _ in range(1 + _COLD_STARTS))
        yield {
            "function": name,
            "zip_mb": (folder / f"dist/x86_64/{name}.zip").stat().st_size / 1e6,
            "first_response_ms": 1000 * statistics.median(seconds for _, seconds, _ in calls),
            "cpu_ms": 1000 * statistics.median(cpu for _, _, cpu in calls),
        }


def children(stack: Deployment, shrink: int) -> Iterator[Json]:
    """One table's compaction as 128 tasks, with every S3 request delayed, by one child at a time and by eight."""
    states, partitions = stack.aws.client("stepfunctions"), 128 // shrink
    model = states.describe_state_machine(stateMachineArn=stack.state_machine_arn)
    for width in (1, 8):
        aws = _emptied(stack)
        aws.catalog.create_namespace("db")
        rows = pa.table({"id": range(partitions), "part": range(partitions)})
        table = aws.catalog.create_table("db.t", rows.schema, location=f"{emulated.LAKE}/t")
        table.update_spec().add_identity("part").commit()
        for _ in range(4):
            table.append(rows)
        _write_policy(aws, {"tables": ["db.t"], "compact": {}}, limits={"task_size": "1MB"})
        definition = model["definition"].replace('"MaxConcurrency": 5,', f'"MaxConcurrency": {width},')
        made = states.create_state_machine(name=f"width-{width}", roleArn=model["roleArn"], definition=definition)
        aws.faults.before("s3:*", lambda _: time.sleep(_S3_DELAY_SECONDS), times=None)
        start = time.perf_counter()
        execution = Deployment(aws, made["stateMachineArn"], stack.state_uri).run()
        seconds, scan = time.perf_counter() - start, table.refresh().scan()
        found = (execution.status, len(list(scan.plan_files())), sorted(scan.to_arrow()["id"].to_pylist()))
        if found != ("SUCCEEDED", partitions, sorted(4 * list(range(partitions)))):
            raise WrongResult("the table was not compacted")
        counts = {"transitions": execution.transitions, **emulated.requests_by_kind(aws)}
        yield {"children": width, "tasks": execution.states.count("Run task"), "seconds": seconds} | counts

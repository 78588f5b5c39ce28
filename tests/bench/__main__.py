"""Runs the benchmark, or some parts of it, and prints what it measured."""

import argparse
import json
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

from testbed.paths import CACHE
from testbed.wire import FIXTURE_KEY, REGION, SECRET_KEY, Json

from . import beside_delta_rs, beside_spark, chart, deployed, growth, sweeps
from .stores import Disk, SlowS3

PARTS = (
    "peers",
    "server",
    "scale",
    "largest",
    "largest-drop",
    "guard",
    "rewrite",
    "rewrite-delta",
    "identifiers",
    "growth",
    "list-tables",
    "machine",
    "children",
    "functions",
)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    choices = {"parts": PARTS, "engines": sweeps.ENGINES, "stores": ("disk", "s3"), "workloads": sweeps.WORKLOADS}
    for option, names in choices.items():
        parser.add_argument(f"--{option}", nargs="*", choices=names, default=list(names), help="default: all")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each engine, where engines are compared")
    parser.add_argument("--shrink", type=int, choices=(1, 10, 50), default=1, help="divide the workloads' sizes")
    parser.add_argument("--folder", type=Path, default=CACHE / "bench", help="for the data and results.json")
    parser.add_argument("--keep", action="store_true", help="keep the generated tables for the next run")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the results of `peers` here")
    return parser.parse_args()


def confine_aws_clients(endpoint: str) -> None:
    """This process and its children lose the developer's own AWS settings."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=endpoint,
        AWS_REGION=REGION,
        AWS_ACCESS_KEY_ID=FIXTURE_KEY,
        AWS_SECRET_ACCESS_KEY=SECRET_KEY,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        NO_PROXY="127.0.0.1",
        no_proxy="127.0.0.1",
    )


def shown(value: object) -> str:
    if isinstance(value, list):
        return "/".join(map(shown, value))
    return f"{value:.{0 if value >= 100 else 3 if value >= 0.1 else 5}f}" if isinstance(value, float) else str(value)


def main() -> None:
    logging.getLogger("moto").setLevel(logging.ERROR)
    args = arguments()
    data, record = args.folder.resolve() / "data", args.folder / "results.json"
    data.mkdir(parents=True, exist_ok=True)
    results: dict[str, list[Json]] = json.loads(record.read_text()) if record.exists() else {}
    with ExitStack() as ending:
        if not args.keep:
            ending.callback(shutil.rmtree, data)
        s3 = ending.enter_context(closing(SlowS3(data)))
        stack = cache(lambda: ending.enter_context(deployed.deploy(data, "functions" in args.parts)))
        confine_aws_clients(s3.endpoint)
        bench = sweeps.Bench(data, Disk(data), s3, args.shrink, args.repeats)
        parts: dict[str, Callable[[], Iterator[Json]]] = {
            "peers": lambda: sweeps.peers(bench, args.engines, args.stores, args.workloads),
            "server": lambda: sweeps.server(bench),
            "scale": lambda: sweeps.scale(bench),
            "largest": lambda: sweeps.largest(bench),
            "largest-drop": lambda: growth.largest_drop(data, args.shrink),
            "guard": lambda: sweeps.guard(bench),
            "rewrite": lambda: beside_spark.rewrite(data, args.engines, args.shrink, args.repeats),
            "rewrite-delta": lambda: beside_delta_rs.rewrite(data, args.engines, args.shrink, args.repeats),
            "identifiers": lambda: beside_delta_rs.identifiers(data, args.shrink, args.repeats),
            "growth": lambda: growth.growth(data, args.shrink),
            "list-tables": lambda: deployed.list_tables(stack(), args.shrink),
            "machine": lambda: deployed.machine(stack(), data, args.shrink),
            "children": lambda: deployed.children(stack(), args.shrink),
            "functions": lambda: deployed.functions(stack(), data),
        }
        for part in sorted(args.parts, key=PARTS.index):
            results[part] = []
            for row in parts[part]():
                print(part, *(f"{key}={shown(value)}" for key, value in row.items() if value is not None), flush=True)
                results[part].append(row)
                record.write_text(json.dumps(results, indent=1))
    if args.chart:
        args.chart.write_text(chart.draw(results["peers"]))
    if any("error" in row for part in args.parts for row in results[part]):
        sys.exit("Some runs failed or left the wrong files or rows, and have no time.")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Takes each guard out in turn, and shows that the simulation notices. See docs/simulation.md.

The source is copied and built once. In the copy, each guard is off while LAKESWEEP_MUTANT holds its name.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("LAKESWEEP_CACHE", Path.home() / ".cache/lakesweep"))
COPY = CACHE / "mutants"
TEST = "no_seed_loses_data_and_each_converges"
SWITCH = """
fn is_off(guard: &str) -> bool {
    static OFF: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| std::env::var("LAKESWEEP_MUTANT").unwrap_or_default());
    *OFF == guard
}
"""

# For each guard, its edits: a file below shared/, the text to find there once, and what to put in its place.
Guards = dict[str, list[list[str]]]


def copy_source(guards: Guards) -> None:
    shutil.rmtree(COPY, ignore_errors=True)
    for folder in ("shared", "cli", "functions"):
        shutil.copytree(ROOT / folder, COPY / folder)
    for file in ("Cargo.toml", "Cargo.lock"):
        shutil.copy2(ROOT / file, COPY)
    for name, edits in guards.items():
        for file, old, new in edits:
            path = COPY / "shared" / file
            text = path.read_text()
            if text.count(old) != 1:
                sys.exit(f"{name}: `{old}` is in {file} {text.count(old)} times; bring tests/mutants.toml up to date")
            path.write_text(text.replace(old, new.replace("OFF", f'crate::is_off("{name}")').replace("OLD", old)))
    crates = {file.partition("src/")[0] for edits in guards.values() for file, _, _ in edits}
    for crate in crates:
        with (COPY / "shared" / crate / "src/lib.rs").open("a") as library:
            library.write(SWITCH)


def build(release: bool) -> str:
    """Answers with the simulation's executable."""
    command = ["cargo", "test", "--locked", "--workspace", "--test", "simulation", "--no-run"]
    command += ["--message-format=json-render-diagnostics", *(["--release"] if release else [])]
    # A target folder of its own, so that no later build can take a mutant for the real thing.
    environment = {**os.environ, "CARGO_TARGET_DIR": str(CACHE / "target-mutants")}
    built = subprocess.run(command, cwd=COPY, env=environment, check=True, stdout=subprocess.PIPE, text=True)
    messages = map(json.loads, built.stdout.splitlines())
    return next(str(one["executable"]) for one in messages if one.get("target", {}).get("name") == "simulation")


def first_violation(executable: str, guard: str, seeds: int) -> str | None:
    environment = {**os.environ, "LAKESWEEP_MUTANT": guard, "LAKESWEEP_SEEDS": f"0..{seeds}"}
    result = subprocess.run([executable, "--exact", TEST], env=environment, capture_output=True, text=True)
    if violation := re.search(r"^seed (\d+), Random: (.*)", result.stdout, re.MULTILINE):
        return f"seed {violation[1]}: {violation[2]}"
    if "1 passed" not in result.stdout:
        sys.exit(f"{guard or 'the control'}: the simulation broke without a verdict\n{result.stdout}{result.stderr}")
    return None


def main() -> None:
    guards: Guards = tomllib.loads((ROOT / "tests/mutants.toml").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="GUARD", help="default: all of tests/mutants.toml")
    parser.add_argument("--seeds", type=int, default=10_000, help="how many to try before a mutant counts as missed")
    parser.add_argument("--release", action="store_true")
    parser.add_argument("--check", action="store_true", help="only see that each guard is still where the list says")
    options = parser.parse_args()
    if unknown := set(options.names) - set(guards):
        parser.error(f"no such guard: {', '.join(sorted(unknown))}")

    copy_source(guards)
    if options.check:
        return
    executable = build(options.release)
    caught = {}
    for name in options.names or guards:
        caught[name] = first_violation(executable, name, options.seeds)
        print(f"{name:36} {caught[name] or 'MISSED'}", flush=True)
    # A seed that fails with every guard in place would pass for a catch.
    last = max((int(re.findall(r"\d+", found)[0]) for found in caught.values() if found), default=0)
    if found := first_violation(executable, "", last + 1):
        sys.exit(f"with every guard in place, {found}")
    print(
        f"{sum(map(bool, caught.values()))} of {len(caught)} caught; seeds 0 to {last} pass with every guard in place"
    )
    sys.exit(not all(caught.values()))


if __name__ == "__main__":
    main()

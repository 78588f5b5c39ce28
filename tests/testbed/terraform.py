"""Runs Terraform against the emulator, with providers from the local mirror."""

import json
import os
import subprocess
from pathlib import Path

from .paths import TOOLS
from .wire import Json


class Terraform:
    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        self._folder = folder
        settings = folder / "terraformrc"
        settings.write_text(f'provider_installation {{\n  filesystem_mirror {{ path = "{TOOLS}/plugins" }}\n}}\n')
        self.environment = environment | {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "TF_CLI_CONFIG_FILE": str(settings),
            "TF_IN_AUTOMATION": "1",
            "CHECKPOINT_DISABLE": "1",
        }
        endpoint = environment["AWS_ENDPOINT_URL"]
        self.provider = {
            "skip_metadata_api_check": True,
            "s3_use_path_style": True,
            "max_retries": 2,
            # S3 Control puts the account in front of the host name. The proxy brings those calls to the emulator.
            "endpoints": {"s3control": endpoint.replace("127.0.0.1", "localhost")},
            "http_proxy": endpoint,
            "https_proxy": endpoint,
        }

    def __call__(self, command: str, *args: str) -> str:
        done = subprocess.run(
            [TOOLS / "bin/terraform", command, "-no-color", *args],
            cwd=self._folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(
                f"terraform {command} exited with {done.returncode}:\n{done.stdout[-500:]}\n{done.stderr}"
            )
        return done.stdout

    def apply(self, modules: dict[str, Json], *options: str) -> dict[str, Json]:
        """Applies a configuration made of module calls, and returns the outputs of each."""
        # A provider uploads one function at a time, so each module gets its own.
        configuration = {
            "provider": {"aws": [self.provider | {"alias": name} for name in modules]},
            "module": {name: call | {"providers": {"aws": f"aws.{name}"}} for name, call in modules.items()},
            "output": {name: {"value": f"${{module.{name}}}"} for name in modules},
        }
        (self._folder / "main.tf.json").write_text(json.dumps(configuration))
        self("init")
        self("apply", "-auto-approve", "-parallelism=40", *options)
        return {name: output["value"] for name, output in json.loads(self("output", "-json")).items()}

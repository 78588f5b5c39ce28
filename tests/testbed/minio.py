"""MinIO on loopback: an S3 server that shares nothing with the emulator."""

import socket
import subprocess
import time
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from .paths import TOOLS
from .wire import PRODUCT_KEY, REGION, SECRET_KEY


class Minio:
    """It takes the same keys as the emulator, so a command needs only `AWS_ENDPOINT_URL_S3` to use it."""

    def __init__(self, folder: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.endpoint = f"http://{address}"
        settings = {"ROOT_USER": PRODUCT_KEY, "ROOT_PASSWORD": SECRET_KEY, "BROWSER": "off", "UPDATE": "off"}
        self._process = subprocess.Popen(
            [TOOLS / "bin/minio", "server", "--quiet", "--address", address, folder / "data"],
            env={"HOME": str(folder), **{f"MINIO_{name}": value for name, value in settings.items()}},
        )
        self.s3: Any = boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            region_name=REGION,
            aws_access_key_id=PRODUCT_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=Config(retries={"total_max_attempts": 1}, proxies={}),
        )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + 120
        while True:
            try:
                self.s3.list_buckets()
                return
            except (BotoCoreError, ClientError):
                if time.monotonic() > deadline or self._process.poll() is not None:
                    raise
                time.sleep(0.2)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

"""PostgreSQL on loopback. It takes only connections with TLS and a password."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from .paths import POSTGRES

USER, PASSWORD = "lakesweep", "pass word@/%"


def make_certificate(folder: Path) -> tuple[Path, Path]:
    """A self-signed certificate for 127.0.0.1, and its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    command = ["req", "-config", "/dev/null", "-x509", "-newkey", "rsa:2048", "-noenc", "-days", "2", *names]
    subprocess.run(
        [POSTGRES / "bin/openssl", *command, "-out", certificate, "-keyout", key], check=True, capture_output=True
    )
    return certificate, key


class Postgres:
    def __init__(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self._folder = Path(tempfile.mkdtemp())
        self.certificate, key = make_certificate(self._folder)
        (self._folder / "password").write_text(PASSWORD)
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            for path in (self._folder, key, self._folder / "password"):
                shutil.chown(path, self._user)
        self._run("initdb", "--no-sync", "--no-locale", "--encoding=UTF8", f"--username={USER}", "--pwfile=password")
        (self._folder / "data/pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 scram-sha-256\n")
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "off",
            "ssl": "on",
            "ssl_cert_file": self.certificate,
            "ssl_key_file": key,
        }
        (self._folder / "data/postgresql.conf").write_text("".join(f"{k} = '{v}'\n" for k, v in settings.items()))
        self._run("pg_ctl", "start", "--wait", "--log=log")

    def _run(self, program: str, *arguments: str) -> None:
        command = [f"{POSTGRES}/bin/{program}", "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, env={}, check=True, stdout=subprocess.DEVNULL)

    def stop(self) -> None:
        self._run("pg_ctl", "stop", "--mode=immediate")
        shutil.rmtree(self._folder)

"""What `infra/release` builds can be installed with nothing else. test_terraform.py deploys its zips."""

import hashlib
import subprocess
import sys
import tarfile


def run(*command, folder):
    """With no compiler within reach."""
    environment = {"PATH": str(folder), "HOME": str(folder)}
    return subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout


def test_the_wheel_installs_into_an_empty_environment_and_runs_the_demo(release, tmp_path):
    (wheel,) = release.glob("*x86_64.whl")
    run(sys.executable, "-m", "venv", tmp_path / "empty", folder=tmp_path)
    run(tmp_path / "empty/bin/pip", "install", "--no-index", wheel, folder=tmp_path)
    assert "Applied. 5 tables" in run(tmp_path / "empty/bin/lakesweep", "demo", tmp_path / "demo", folder=tmp_path)


def test_the_archive_holds_the_program_of_its_version(release, tmp_path):
    (archive,) = release.glob("*-linux-x86_64.tar.gz")
    with tarfile.open(archive) as files:
        files.extract("lakesweep", tmp_path)
    assert run(tmp_path / "lakesweep", "--version", folder=tmp_path).split() == archive.name.split("-")[:2]


def test_every_file_has_its_checksum(release):
    listed = dict(reversed(line.split("  ")) for line in (release / "SHA256SUMS").read_text().splitlines())
    files = [path for path in release.rglob("*") if path.is_file() and path.name != "SHA256SUMS"]
    assert listed == {str(path.relative_to(release)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}

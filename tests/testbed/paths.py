"""Where the repository, the installed tools and the built binaries are."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("LAKESWEEP_CACHE") or Path.home() / ".cache/lakesweep")
TOOLS = CACHE / "tools"
JARS = CACHE / "jars"
POSTGRES = Path("/tmp/lakesweep-postgres") if os.geteuid() == 0 else CACHE / "postgres"
BINARIES = Path(os.environ.get("LAKESWEEP_BIN_DIR") or CACHE / "target/debug")

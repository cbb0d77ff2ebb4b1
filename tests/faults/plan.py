"""What a round is to do, and running it in namespaces of its own."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from .history import History
from .lab.system import ISOLATED, LabError

HISTORY = "history.jsonl"
TOOLS = ["ip", "nft", "nsenter", "unshare", "setpriv", "mkfs.ext4", "mount", "cc"]
REPOSITORY = Path(__file__).resolve().parents[2]


@dataclass
class Plan:
    trift: str
    seed: int
    faults: int
    kinds: list[str]
    patience_s: float
    slowdown: float
    brokers: int
    processors: int
    # A value for BREAK_TRIFT.
    switch: str = ""

    @staticmethod
    def load(folder: Path) -> "Plan":
        return Plan(**json.loads((folder / "plan.json").read_text()))

    def run(self, folder: Path) -> History:
        if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
            raise LabError(f"these tools are missing: {', '.join(missing)}")
        if os.geteuid() != 0:
            raise LabError("namespaces and loop devices need root")
        (folder / "plan.json").write_text(json.dumps(asdict(self)))
        environment = {name: value for name, value in os.environ.items() if name != "BREAK_TRIFT"}
        environment |= {"BREAK_TRIFT": self.switch} if self.switch else {}
        command = [*ISOLATED, sys.executable, "-m", f"{__package__}.round", str(folder)]
        if subprocess.run(command, cwd=REPOSITORY, env=environment).returncode != 0:
            raise LabError(f"the round broke off. Its files are in {folder}")
        return History.load(folder / HISTORY)

"""Hostler, the fewest-calls script and OpenTofu, each on a fresh EC2 lab."""

import json
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .hostler import Cost, serving

TOOLS = Path(__file__).resolve().parent.parent / "labs/ec2"


def tool(name: str, *arguments: str | Path) -> str:
    return subprocess.check_output([TOOLS / name, *arguments], text=True)


@dataclass(frozen=True)
class Lab:
    folder: Path
    variables: dict[str, str]

    def control(self, name: str, post: dict[str, Any] | None = None) -> Any:
        url = f"{self.variables['AWS_ENDPOINT_URL']}/_lab/{name}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(url, None if post is None else json.dumps(post).encode()) as reply:
            return json.load(reply)


@contextmanager
def fresh_lab() -> Iterator[Lab]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tool("lab", "up", folder)
        try:
            exports = (folder / "env").read_text().replace("export ", "").splitlines()
            lab = Lab(folder, dict(line.split("=", 1) for line in exports))
            # moto loads its data on first use. No tool should pay for that, or be spared it.
            one = {"ImageId": lab.variables["LAB_AMI"], "MinCount": 1, "MaxCount": 1}
            started = json.loads(tool("call", folder, "run_instances", json.dumps(one)))
            ids = {"InstanceIds": [started["Instances"][0]["InstanceId"]]}
            tool("call", folder, "terminate_instances", json.dumps(ids))
            yield lab
        finally:
            tool("lab", "down", folder)


def peer(name: str, count: int) -> dict[str, Cost]:
    with fresh_lab() as lab:
        result = json.loads(tool("peers", lab.folder, name, str(count)))
    phases = {phase: result[phase] for phase in ("create", "check", "destroy")}
    return {
        phase: Cost(cost["wall_s"], cost["cpu_s"], cost["peak_rss_mib"], cost["api_calls"])
        for phase, cost in phases.items()
    }


def hostler(binary: Path, count: int) -> dict[str, Cost]:
    """The peers' job: t3.micro instances that share a group with two open ports."""
    phases = {
        "create": ["port open -e bench 22 443", f"machine add -n {count} --wait"],
        "check": ["env resume bench", "wait"],
        "destroy": ["env destroy bench --yes"],
    }
    environment = (
        'provider = "ec2"\ncredentials = { type = "aws" }\nconstraints = "instance-type=t3.micro"'
    )
    costs = {}
    with fresh_lab() as lab, serving(binary, environment, lab.variables) as host:
        for phase, commands in phases.items():
            lab.control("config", {"throttle": True})
            lab.control("reset-stats", {})
            cost = host.measure(*commands)
            stats = lab.control("stats")
            if len(stats["live"]) != (0 if phase == "destroy" else count):
                raise RuntimeError(f"{len(stats['live'])} instances are live after {phase}")
            costs[phase] = replace(cost, calls=stats["total_calls"])
    return costs

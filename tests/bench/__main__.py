"""Measure Hostler beside its peers, and print the ratios. docs/performance.md has the method."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import ec2, reads, sandbox
from .hostler import DUMMY, Cost, serving

Costs = dict[str, Cost]
PARTS = ("floor", "tofu", "scale", "pools", "volumes", "reads", "sandbox")


def median(runs: int, measure: Callable[[], Costs]) -> Costs:
    """For each phase, the run with the median time."""
    results = [measure() for _ in range(runs)]
    return {
        phase: sorted((one[phase] for one in results), key=lambda cost: cost.wall_s)[runs // 2]
        for phase in results[0]
    }


def show(title: str, costs: Costs) -> Costs:
    for phase, cost in costs.items():
        calls = f"{cost.calls:6} calls" if cost.calls else ""
        print(
            f"{title:14} {phase:12} {cost.wall_s:8.3f} s {cost.cpu_s:7.2f} CPU s "
            f"{cost.peak_mib:5.0f} MiB {calls}",
            flush=True,
        )
    return costs


def on_ec2(binary: Path, count: int, runs: int, with_tofu: bool) -> None:
    ours = show(f"hostler {count}", median(runs, partial(ec2.hostler, binary, count)))
    floor = show(f"floor {count}", median(runs, partial(ec2.peer, "floor", count)))
    tofu = show(f"tofu {count}", ec2.peer("tofu", count)) if with_tofu else {}
    for phase, cost in ours.items():
        line = f"=> {phase} {count}: {cost.wall_s / floor[phase].wall_s:.2f}x the floor's time"
        if theirs := tofu.get(phase):
            line += (
                f"; 1/{theirs.calls / cost.calls:.0f} of OpenTofu's calls,"
                f" 1/{theirs.cpu_s / cost.cpu_s:.0f} of its CPU,"
                f" 1/{theirs.peak_mib / cost.peak_mib:.0f} of its memory"
            )
        print(line)
    print(flush=True)


def on_dummy(binary: Path, count: int) -> Costs:
    phases = {
        "create": [f"machine add -n {count} --wait"],
        "check": ["env resume bench", "wait"],
        "status": ["status"],
        "status json": ["status --json"],
        "add one": ["machine add --wait"],
        "destroy": ["env destroy bench --yes"],
    }
    with serving(binary, DUMMY, {}) as host:
        return {phase: host.measure(*commands) for phase, commands in phases.items()}


def scale(binary: Path, runs: int) -> None:
    small, large = (
        show(f"dummy {count}", median(runs, partial(on_dummy, binary, count)))
        for count in (10_000, 100_000)
    )
    for phase, cost in large.items():
        print(
            f"=> {phase}: 100,000 take {cost.wall_s / small[phase].wall_s:.1f}x the time of 10,000"
        )


def in_fleet(binary: Path, others: int) -> Costs:
    """One pool grows and shrinks by 100, beside `others` pools of 100 machines."""
    with serving(binary, DUMMY, {}) as host:
        fleet = Path(host.env["HOSTLER_HOME"]) / "fleet.toml"
        pools = [f"[pools.p{number}]\ncount = 100\n" for number in range(others)]
        fleet.write_text("".join(pools) + "[pools.one]\n")
        there_and_back = [f"pool scale one {count} --yes --wait" for count in (100, 0)]
        return {
            "apply": host.measure(f"apply {fleet}", "wait --timeout 10m"),
            "apply again": host.measure(f"apply {fleet}"),
            "scale x20": host.measure(*there_and_back * 10),
        }


def pools(binary: Path, runs: int) -> None:
    empty, full = (
        show(f"{others} pools", median(runs, partial(in_fleet, binary, others)))
        for others in (0, 500)
    )
    ratio = full["scale x20"].wall_s / empty["scale x20"].wall_s
    print(f"=> scaling one pool beside 50,000 machines takes {ratio:.2f}x its time alone")


def with_volumes(binary: Path, count: int) -> Costs:
    phases = {
        "create": [f"machine add -n {count} --scratch-volume cache=1G --wait"],
        "check": ["env resume bench", "wait"],
        "list": ["volume list --json"],
        "add one": ["volume create data --size 1G --machine 0 --wait"],
        "destroy": ["env destroy bench --yes"],
    }
    with serving(binary, DUMMY, {}) as host:
        return {phase: host.measure(*commands) for phase, commands in phases.items()}


def volumes(binary: Path, runs: int) -> None:
    small, large = (
        show(f"{count} volumes", median(runs, partial(with_volumes, binary, count)))
        for count in (500, 5000)
    )
    for phase, cost in large.items():
        print(f"=> {phase}: 5,000 take {cost.wall_s / small[phase].wall_s:.1f}x the time of 500")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--only", action="append", choices=PARTS, help="repeatable; default: all")
    parser.add_argument("--runs", type=int, default=3, help="of all but OpenTofu, which runs once")
    parser.add_argument("--machines", type=int, default=100_000, help="the large fleet of `reads`")
    arguments = parser.parse_args()
    binary, parts = arguments.binary.resolve(), arguments.only or PARTS
    if "floor" in parts or "tofu" in parts:
        on_ec2(binary, 100, arguments.runs, with_tofu="tofu" in parts)
    if "floor" in parts:
        on_ec2(binary, 1000, arguments.runs, with_tofu=False)
    if "scale" in parts:
        scale(binary, arguments.runs)
    if "pools" in parts:
        pools(binary, arguments.runs)
    if "volumes" in parts:
        volumes(binary, arguments.runs)
    if "reads" in parts:
        reads.run(binary, 1000, arguments.machines)
    if "sandbox" in parts:
        sandbox.run(binary)


if __name__ == "__main__":
    main()

"""What the API, the dashboard and Prometheus ask for, from a small fleet and from a large one."""

import statistics
import time
import tomllib
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

from .hostler import DUMMY, Hostler, serving

ROUNDS = 40
POOLS = 10
FRAME = ["/v1/events?limit=1", "/v1/status?limit=0"]
# `{middle}` is the id of a machine halfway through the fleet.
READS = {
    "a page of the API": ["/v1/machines?limit=100&after={middle}"],
    "the status summary": ["/v1/status?limit=0"],
    "the status, with 1,000 machines": ["/v1/status"],
    "the dashboard's overview": [*FRAME, "/v1/zones", "/v1/history"],
    "the dashboard's machines": [*FRAME, "/v1/machines?limit=50"],
    "the dashboard's errors": [*FRAME, "/v1/machines?limit=50&status=error"],
    "the dashboard's one machine": [*FRAME, "/v1/machines/{middle}", "/v1/events?machine={middle}"],
    "a metrics scrape": ["/metrics"],
    # No index serves this one, so it reads every machine.
    "a search that finds nothing": ["/v1/machines?limit=50&search=nonesuch"],
}


class Fleet:
    """Running machines, in equal pools."""

    def __init__(self, host: Hostler, count: int) -> None:
        home = Path(host.env["HOSTLER_HOME"])
        pools = (f"[pools.p{number}]\ncount = {count // POOLS}\n" for number in range(POOLS))
        (home / "fleet.toml").write_text("".join(pools))
        host.measure(f"apply {home / 'fleet.toml'}", "wait --timeout 30m")
        client = tomllib.loads((home / "client.toml").read_text())
        self.address = client["url"].removeprefix("http://")
        self.headers = {"authorization": f"Bearer {client['token']}"}
        self.middle = count // 2

    def seconds(self, paths: list[str]) -> float:
        with closing(HTTPConnection(self.address)) as connection:
            connection.connect()
            began = time.perf_counter()
            for path in paths:
                connection.request("GET", path.format(middle=self.middle), headers=self.headers)
                reply = connection.getresponse()
                body = reply.read()
                if reply.status != 200:
                    raise RuntimeError(f"{path}: {reply.status} {body.decode()}")
            return time.perf_counter() - began


def run(binary: Path, few: int, many: int) -> None:
    """The two servers are asked in turn, so that other load on the machine falls on both."""
    with ExitStack() as servers:
        fleets = [Fleet(servers.enter_context(serving(binary, DUMMY, {})), n) for n in (few, many)]
        for name, paths in READS.items():
            rounds = [[fleet.seconds(paths) for fleet in fleets] for _ in range(ROUNDS)]
            small, large = (statistics.median(times) for times in zip(*rounds, strict=True))
            print(
                f"=> {name}: {many:,} machines take {large / small:.2f}x the time of {few:,}"
                f" ({large * 1e3:.2f} ms against {small * 1e3:.2f} ms)",
                flush=True,
            )

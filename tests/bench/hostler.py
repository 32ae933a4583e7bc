"""A serving Hostler, and the cost of commands sent to it."""

import os
import select
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

DUMMY = 'provider = "dummy"\nmax-machines = 1000000'
SAMPLE_S = 0.05


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mib: float
    calls: int = 0


def peak_mib(pid: int) -> float:
    """0 for a process that has ended."""
    words = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()
    return int(words[0]) / 1024 if words else 0


@dataclass(frozen=True)
class Hostler:
    binary: Path
    env: Mapping[str, str]
    pid: int

    def measure(self, *commands: str) -> Cost:
        """The server's and the CLI's use, added up. The server's peak includes its start-up."""
        began, cpu_s, cli_mib = time.monotonic(), -self._cpu_s(), 0.0
        for command in commands:
            cli = subprocess.Popen(
                [self.binary, *command.split()], env=self.env, stdout=subprocess.DEVNULL
            )
            # The peak that `wait4` gives would count this script's memory, from before the exec.
            with open(os.pidfd_open(cli.pid)) as ended:
                while not select.select([ended], [], [], SAMPLE_S)[0]:
                    cli_mib = max(cli_mib, peak_mib(cli.pid))
            _, status, usage = os.wait4(cli.pid, 0)
            cli.returncode = os.waitstatus_to_exitcode(status)
            if cli.returncode != 0:
                raise RuntimeError(f"`hostler {command}` failed")
            cpu_s += usage.ru_utime + usage.ru_stime
        return Cost(time.monotonic() - began, cpu_s + self._cpu_s(), cli_mib + peak_mib(self.pid))

    def _cpu_s(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def serving(binary: Path, environment: str, variables: Mapping[str, str]) -> Iterator[Hostler]:
    """A new home with one environment, once its catalog is loaded."""
    # Beside the binary, since a temporary folder may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=binary.parent) as folder:
        home = Path(folder)
        (home / "hostler.toml").write_text(
            f'[server]\nlisten = "127.0.0.1:0"\n[environments.bench]\n{environment}\n'
        )
        env = {"HOME": folder, "HOSTLER_HOME": folder, "AWS_EC2_METADATA_DISABLED": "true"}
        env |= variables
        with (home / "log").open("w") as log:
            server = subprocess.Popen([binary, "serve"], env=env, stderr=log)
        try:
            while not (home / "client.toml").exists():
                if server.poll() is not None:
                    raise RuntimeError((home / "log").read_text())
                time.sleep(0.01)
            hostler = Hostler(binary, env, server.pid)
            hostler.measure("wait --timeout 5m")
            yield hostler
        finally:
            server.terminate()
            server.wait()

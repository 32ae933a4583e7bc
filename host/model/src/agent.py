#!/usr/bin/env python3
"""hostler-agent status TEXT | hold [2h] | release | remove | heartbeat"""

import glob
import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from urllib.error import HTTPError

URL, SECRET = "@URL@", "@SECRET@"
ROOT = os.environ.get("HOSTLER_AGENT_ROOT", "")
SELF, TOKEN = Path(ROOT + "/usr/local/bin/hostler-agent"), Path(ROOT + "/var/lib/hostler-token")
UNIT = f"""[Service]
ExecStart={SELF} heartbeat
Restart=always
RestartSec=60
[Install]
WantedBy=multi-user.target
"""


def call(route: str, token: str, body: object) -> object:
    headers = {"Authorization": "Bearer " + token, "Content-Type": "application/json"}
    request = urllib.request.Request(URL + "/v1/agent/" + route, json.dumps(body).encode(), headers)
    tries = 0
    while True:
        try:
            return json.load(urllib.request.urlopen(request, timeout=30))
        except OSError as error:
            if isinstance(error, HTTPError) and error.code < 500 and error.code != 429:
                sys.exit(f"hostler-agent: {error.read().decode()}")
            tries += 1
            if tries == 100:
                sys.exit(f"hostler-agent: {error}")
            time.sleep(3)


def check_in() -> None:
    keys = [Path(name).read_text() for name in glob.glob(ROOT + "/etc/ssh/ssh_host_*_key.pub")]
    instance = Path(ROOT + "/var/lib/cloud/data/instance-id").read_text().strip()
    report = {"version": "1", "ssh_host_keys": keys, "container_types": []}
    if (lxd := Path(ROOT + "/var/lib/hostler-lxd.json")).exists():
        certificate = json.loads(lxd.read_text())["environment"]["certificate"]
        report.update(container_types=["lxd"], container_certificate=certificate)
    reply = call("check-in", SECRET, {"instance_id": instance, "report": report})
    assert isinstance(reply, dict)
    TOKEN.touch(0o600)
    TOKEN.write_text(reply["token"])
    SELF.write_text(Path(__file__).read_text().replace(SECRET, ""))
    SELF.chmod(0o755)
    if not ROOT and shutil.which("systemctl"):
        Path("/etc/systemd/system/hostler-agent.service").write_text(UNIT)
        subprocess.call(["systemctl", "enable", "--now", "--no-block", "hostler-agent"])


def main(verb: str = "", *words: str) -> None:
    text = " ".join(words) or None
    calls = {
        "status": ("report", {"status": text or ""}),
        "heartbeat": ("heartbeat", {}),
        "hold": ("hold", {"duration": text}),
        "release": ("hold", {"release": True}),
        "remove": ("remove", {}),
    }
    if verb not in calls:
        sys.exit(__doc__)
    if not os.access(TOKEN, os.R_OK):
        sys.exit("hostler-agent: run it as root")
    call(calls[verb][0], TOKEN.read_text(), calls[verb][1])


check_in() if SECRET else main(*sys.argv[1:])

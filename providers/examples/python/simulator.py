"""A make-believe cloud, kept in the environment's `state`. Delete it once you call a real one."""

import json
from typing import Any

from wit_world.imports import state

from hostler_sdk import Response

PAGE = 100
SIZES = [
    {"name": "small", "cores": 1, "memory_mib": 2048, "price": 1, "zones": ["a", "b"]},
    {"name": "large", "cores": 8, "memory_mib": 32768, "price": 9, "zones": ["a"]},
]
IMAGES = ["ubuntu-24.04", "debian-13"]


def answer(method: str, path: str, body: Any, query: dict[str, str]) -> Response:
    found: Any
    match method, path:
        case "GET", "/account":
            found = {"id": "simulated"}
        case "GET", "/sizes":
            found = SIZES
        case "GET", "/images":
            found = [{"id": name} for name in IMAGES if name == query["name"]]
        case "GET", "/servers":
            found = _list(query["label"], query["after"])
        case "POST", "/servers":
            found = _create(body)
        case _:
            stored = state.get(path)
            if stored is None:
                return Response(404, b"{}", {})
            found = json.loads(stored) | (body or {})
            if method != "GET":
                value = None if method == "DELETE" else json.dumps(found).encode()
                state.write([(path, value)], [(path, stored)])
    return Response(200, json.dumps(found).encode(), {})


def _create(wanted: Any) -> dict[str, Any]:
    # Calls run side by side, so the write counts only if no other has taken the number.
    while True:
        created = state.get("created")
        number = int(created or 0) + 1
        server = {key: wanted[key] for key in ("size", "zone", "labels")} | {
            "id": f"s-{number:06}",
            "status": "running",
            # A range for documentation: nothing answers there.
            "ip": f"2001:db8::{number >> 16:x}:{number & 0xFFFF:x}",
        }
        key, value = f"/servers/{server['id']}", json.dumps(server).encode()
        if state.write([(key, value), ("created", b"%d" % number)], [("created", created)]):
            return server


def _list(label: str, after: str) -> dict[str, Any]:
    key, _, value = label.partition("=")
    page = state.scan("/servers/", after or None, PAGE)
    servers = [json.loads(stored) for _, stored in page]
    return {
        "servers": [server for server in servers if server["labels"].get(key) == value],
        "next": page[-1][0] if len(page) == PAGE else None,
    }

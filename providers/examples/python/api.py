"""Requests to the cloud, and the sorting of its errors. The host adds the credential."""

import json
from typing import Any
from urllib.parse import urlencode

from wit_world.imports.hostler_provider_types import Environment, ErrorKind

import simulator
from hostler_sdk import Response, endpoint, send

# While this is empty, the simulator answers. With "api" in it, requests go to that endpoint.
ENDPOINTS: list[str] = []

# Every kind but `uncertain` promises the host that nothing was made.
KINDS = {"sold_out": ErrorKind.NO_CAPACITY, "over_quota": ErrorKind.QUOTA}


def call(env: Environment, method: str, path: str, body: Any = None, **query: str) -> Any:
    return _accepted(_send(env, method, path, body, query))


def on_server(env: Environment, method: str, server: str, body: Any = None) -> Any:
    """None where the cloud says that there is no such server."""
    reply = _send(env, method, f"/servers/{server}", body, {})
    return None if reply.status == 404 else _accepted(reply)


def _send(env: Environment, method: str, path: str, body: Any, query: dict[str, str]) -> Response:
    if not ENDPOINTS:
        return simulator.answer(method, path, body, query)
    url = endpoint(env, ENDPOINTS[0]) + path
    return send(method, f"{url}?{urlencode(query)}", body)


def _accepted(reply: Response) -> Any:
    if 200 <= reply.status < 300:
        return {} if reply.status == 204 else reply.json()
    try:
        problem = json.loads(reply.body)
    except ValueError:
        problem = {}
    message = f"{problem.get('message', 'no reason given')} (HTTP {reply.status})"
    raise reply.error(message, KINDS.get(problem.get("code")))

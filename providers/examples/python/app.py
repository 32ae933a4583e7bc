"""A Hostler provider for a small REST cloud. `wit/provider.wit` states the rules of each call.

Import at the top of a module only: a component has no files to import from while it runs.
"""

import json
from base64 import b64encode
from typing import Any

from wit_world import exports
from wit_world.exports import compute, plugin
from wit_world.exports.compute import Instance, InstanceState
from wit_world.imports.hostler_provider_types import (
    Environment,
    ErrorKind,
    Failure,
    Filter,
    Filter_Ids,
    Filter_Nonce,
)

import api
from hostler_sdk import each_id, error

MARK = "hostler-environment"
NONCE = "hostler-nonce"

# An environment's `settings`, and a machine's `options`. The host checks both.
SETTINGS = {"network": {"type": "string", "description": "The network that servers join."}}
OPTIONS = {
    "backups": {
        "type": "boolean",
        "default": False,
        "description": "Whether the cloud backs the server up.",
    }
}

STATES = {
    "running": InstanceState.RUNNING,
    "off": InstanceState.STOPPED,
    "deleting": InstanceState.TERMINATING,
}


def schema(properties: object) -> str:
    return json.dumps({"type": "object", "properties": properties, "additionalProperties": False})


def owns(env: Environment, server: Any) -> bool:
    """Whatever lacks the environment's id is someone else's."""
    return bool(server["labels"].get(MARK) == env.id)


def instance(server: Any) -> Instance:
    return Instance(
        id=server["id"],
        nonce=server["labels"].get(NONCE, ""),
        zone=server["zone"],
        instance_type=server["size"],
        state=STATES.get(server["status"], InstanceState.STARTING),
        fault=None,
        dns_name=None,
        addresses=[compute.Address(server["ip"], compute.Scope.PUBLIC)] if server["ip"] else [],
        groups=[],
        cloud_init_id=None,
    )


def by_id(env: Environment, id: str) -> Instance | None:
    server = api.on_server(env, "GET", id)
    if server is None:
        # This cloud knows a server from its birth, so "not found" is its word that it is gone.
        return Instance(id, "", "", "", InstanceState.TERMINATED, None, None, [], [], None)
    return instance(server) if owns(env, server) else None


def release(env: Environment, id: str) -> None:
    server = api.on_server(env, "GET", id)
    if server is not None and owns(env, server):
        labels = {key: text for key, text in server["labels"].items() if key not in (MARK, NONCE)}
        api.on_server(env, "PUT", id, {"labels": labels})


class Plugin(exports.Plugin):
    def describe(self) -> plugin.Manifest:
        return plugin.Manifest(
            name="acme",
            version="0.1.0",
            description="Servers at acme",
            settings_schema=schema(SETTINGS),
            options_schema=schema(OPTIONS),
            endpoints=api.ENDPOINTS,
            # One request makes one server. The host runs starts side by side.
            start_batch=1,
            id_batch=20,
            max_user_data_bytes=32 * 1024,
            features=[],
        )


class Compute(exports.Compute):
    def identify(self, env: Environment) -> str:
        return str(api.call(env, "GET", "/account")["id"])

    def catalog(self, env: Environment, page: str | None) -> compute.CatalogPage:
        sizes = api.call(env, "GET", "/sizes")
        types = [
            compute.InstanceType(
                name=size["name"],
                arch="amd64",
                cores=size["cores"],
                memory_mib=size["memory_mib"],
                root_disk_mib=None,
                gpus=0,
                cost=float(size["price"]),
                by_name_only=False,
                flexible=False,
            )
            for size in sizes
        ]
        offerings = [
            compute.Offering(zone, [size["name"]]) for size in sizes for zone in size["zones"]
        ]
        return compute.CatalogPage(types, offerings, next=None)

    def find_image(self, env: Environment, image: str, arch: str) -> str:
        found = api.call(env, "GET", "/images", name=image.replace("@", "-"), arch=arch)
        if not found:
            raise error(ErrorKind.INVALID, f"no image `{image}` for {arch}")
        return str(found[0]["id"])

    def start_instances(self, env: Environment, launch: compute.Launch) -> compute.Started:
        wanted = {
            "name": launch.name,
            "size": launch.instance_type,
            "zone": launch.zone,
            "image": launch.image,
            "disk_mib": launch.root_disk_mib,
            "public": launch.public_address,
            "user_data": b64encode(launch.user_data).decode(),
            "network": json.loads(env.settings).get("network"),
            "backups": json.loads(launch.options).get("backups", False),
            # Both labels are on it from birth, so it is found even if the reply is lost.
            "labels": dict(launch.tags) | {MARK: env.id, NONCE: launch.nonce},
        }
        server = api.call(env, "POST", "/servers", wanted)
        # From here on a server exists, so the only error to raise is `uncertain`.
        return compute.Started([instance(server)], complete=True)

    def stop_instances(self, env: Environment, ids: list[str]) -> list[Failure]:
        return each_id(ids, lambda id: api.on_server(env, "DELETE", id))

    def list_instances(self, env: Environment, filter: Filter, page: str | None) -> compute.Page:
        if isinstance(filter, Filter_Ids):
            return compute.Page([one for id in filter.value if (one := by_id(env, id))], None)
        by_nonce = isinstance(filter, Filter_Nonce) and f"{NONCE}={filter.value}"
        label = by_nonce or f"{MARK}={env.id}"
        found = api.call(env, "GET", "/servers", label=label, after=page or "")
        ours = [instance(server) for server in found["servers"] if owns(env, server)]
        return compute.Page(ours, found["next"])

    def release_instances(self, env: Environment, ids: list[str]) -> list[Failure]:
        return each_id(ids, lambda id: release(env, id))

    def sweep(self, env: Environment) -> list[Failure]:
        """This provider makes nothing but servers, so nothing can be left over."""
        return []

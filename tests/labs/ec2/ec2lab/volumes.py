"""EBS's refusals, which moto lacks, and lists of volumes that run behind."""

import time
from collections import defaultdict
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from .upstream import Moto
from .wire import Ec2Error, Params, Reply, values

ACTIONS = {"CreateVolume", "DescribeVolumes", "AttachVolume", "DetachVolume", "DeleteVolume"}


class Volumes:
    def __init__(self, moto: Moto) -> None:
        self.created = 0
        self._moto = moto
        # When each volume changed, and what it was before: None at its creation.
        self._history: dict[str, list[tuple[float, Element | None]]] = defaultdict(list)

    def perform(self, action: str, params: Params, lag_s: float) -> Reply:
        if action == "DescribeVolumes":
            return self._describe(params, lag_s)
        volume, before = params.get("VolumeId", ""), None
        if action != "CreateVolume":
            before = self._find(volume, lag_s)
            if action == "AttachVolume":
                self._check_attach(before, params)
            elif action == "DetachVolume":
                _check_detach(before, params)
        reply = self._moto.call(params)
        if reply.status == 200:
            self.created += action == "CreateVolume"
            self._history[volume or reply.texts("volumeId")[0]].append((time.monotonic(), before))
        return reply

    def _earlier(self, volume: str, lag_s: float) -> list[Element | None]:
        """What the volume was before each change that lists do not show yet."""
        cutoff = time.monotonic() - lag_s
        return [before for at, before in self._history.get(volume, []) if at > cutoff]

    def _find(self, volume: str, lag_s: float) -> Element:
        reply = self._moto.call({"Action": "DescribeVolumes", "VolumeId.1": volume})
        found = ElementTree.fromstring(reply.body).find("{*}volumeSet/{*}item")
        if found is None or None in self._earlier(volume, lag_s):
            raise Ec2Error(400, "InvalidVolume.NotFound", f"The volume '{volume}' does not exist.")
        return found

    def _describe(self, params: Params, lag_s: float) -> Reply:
        for volume in values(params, r"VolumeId\.\d+"):
            self._find(volume, lag_s)
        reply = self._moto.call(params)
        if reply.status != 200 or not lag_s:
            return reply
        root = ElementTree.fromstring(reply.body)
        for listed in root.findall("{*}volumeSet"):
            shown = [
                [*self._earlier(now.findtext("{*}volumeId", ""), lag_s), now][0] for now in listed
            ]
            listed[:] = [volume for volume in shown if volume is not None]
        return Reply(200, ElementTree.tostring(root, encoding="UTF-8", xml_declaration=True))

    def _check_attach(self, volume: Element, params: Params) -> None:
        instance, device = params.get("InstanceId", ""), params.get("Device", "")
        reply = self._moto.call({"Action": "DescribeInstances", "InstanceId.1": instance})
        if reply.status != 200:
            raise Ec2Error(400, "InvalidInstanceID.NotFound", f"Not found: {instance}")

        def facts(path: str) -> list[str]:
            return reply.texts(f"reservationSet/item/instancesSet/item/{path}")

        if facts("instanceState/name")[0] not in ("running", "stopped"):
            raise Ec2Error(400, "IncorrectState", f"Instance '{instance}' is not 'running'.")
        if _holder(volume):
            raise Ec2Error(400, "VolumeInUse", f"{params['VolumeId']} is already attached.")
        if facts("placement/availabilityZone") != [volume.findtext("{*}availabilityZone")]:
            raise Ec2Error(400, "InvalidVolume.ZoneMismatch", f"{instance} is in another zone.")
        if _place(device) in map(_place, facts("blockDeviceMapping/item/deviceName")):
            message = f"Attachment point {device} is already in use"
            raise Ec2Error(400, "InvalidParameterValue", message)


def _check_detach(volume: Element, params: Params) -> None:
    holder, name = _holder(volume), params["VolumeId"]
    if not holder:
        raise Ec2Error(400, "IncorrectState", f"Volume '{name}' is in the 'available' state.")
    if holder != params.get("InstanceId", holder):
        raise Ec2Error(400, "InvalidAttachment.NotFound", f"{name} is attached elsewhere.")


def _holder(volume: Element) -> str | None:
    return volume.findtext("{*}attachmentSet/{*}item/{*}instanceId")


def _place(device: str) -> str:
    return device.removeprefix("/dev/").removeprefix("sd").removeprefix("xvd")

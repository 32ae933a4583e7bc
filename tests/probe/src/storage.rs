//! Volumes, passed on to the test's cloud like everything else.

use hostler_sdk::{
    Attachment, AttachmentState, Filter, Result, Storage, Volume, VolumePage, VolumeRequest,
    VolumeState,
};
use serde_json::{Value, json};

use crate::{Options, Probe, each, fault, maybe, query, text};

fn attachment(value: &Value) -> Attachment {
    Attachment {
        instance: text(&value["instance"]),
        state: match value["state"].as_str() {
            Some("attached") => AttachmentState::Attached,
            Some("detaching") => AttachmentState::Detaching,
            _ => AttachmentState::Attaching,
        },
        read_only: value["read_only"] == true,
        device_name: maybe(&value["device_name"]),
        device_link: maybe(&value["device_link"]),
    }
}

fn volume(value: &Value) -> Volume {
    Volume {
        id: text(&value["id"]),
        nonce: text(&value["nonce"]),
        size_mib: value["size_mib"].as_u64().unwrap_or_default(),
        state: match value["state"].as_str() {
            Some("ready") => VolumeState::Ready,
            Some("failed") => VolumeState::Failed,
            Some("deleting") => VolumeState::Deleting,
            Some("deleted") => VolumeState::Deleted,
            _ => VolumeState::Creating,
        },
        fault: fault(value),
        attachments: each(&value["attachments"], attachment),
    }
}

impl Storage for Probe {
    type VolumeOptions = Options;

    fn create_volume(&self, request: &VolumeRequest, options: Options) -> Result<Volume> {
        let VolumeRequest { nonce, name, size_mib, zone, .. } = request;
        let arguments = json!({
            "nonce": nonce, "name": name, "size_mib": size_mib, "zone": zone, "options": options,
        });
        Ok(volume(&self.call("create-volume", arguments)?))
    }

    fn list_volumes(&self, filter: &Filter, page: Option<&str>) -> Result<VolumePage> {
        let reply = self.call("list-volumes", query(filter, page))?;
        Ok(VolumePage { volumes: each(&reply["volumes"], volume), next: maybe(&reply["next"]) })
    }

    fn attach_volume(&self, volume: &str, instance: &str, read_only: bool) -> Result<()> {
        let arguments = json!({"volume": volume, "instance": instance, "read_only": read_only});
        self.call("attach-volume", arguments).map(drop)
    }

    fn detach_volume(&self, volume: &str, instance: &str, force: bool) -> Result<()> {
        let arguments = json!({"volume": volume, "instance": instance, "force": force});
        self.call("detach-volume", arguments).map(drop)
    }

    fn delete_volume(&self, volume: &str) -> Result<()> {
        self.call("delete-volume", json!({"volume": volume})).map(drop)
    }
}

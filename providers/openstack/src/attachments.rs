//! Attachments, which Nova makes and Cinder records.

use std::collections::BTreeMap;

use hostler_sdk::{Attachment, AttachmentState, Error, ErrorKind, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::OpenStack;
use crate::api::{self, Call, Service, member};
use crate::volumes::{self, Described};

/// An attachment as its volume shows it.
#[derive(Deserialize)]
pub struct Attached {
    /// None where it is attached to a host, outside Nova.
    server_id: Option<String>,
    device: Option<String>,
}

/// An attachment in Cinder's own list of them, which has unfinished ones too.
#[derive(Deserialize)]
struct Record {
    id: String,
    volume_id: String,
    instance: Option<String>,
}

fn records(cloud: &OpenStack) -> Result<Call> {
    Ok(cloud.at(Service::BlockStorage, "/attachments")?.microversion("volume 3.27"))
}

/// Without a volume, the project's newest page.
fn list_records(cloud: &OpenStack, volume: Option<&str>) -> Result<Vec<Record>> {
    member(records(cloud)?.with_each("volume_id", volume).get()?, "attachments")
}

fn on_server(cloud: &OpenStack, server: &str) -> Result<Call> {
    Ok(cloud.at(Service::Compute, "/servers")?.id(server).id("os-volume_attachments"))
}

/// KVM gives a disk the volume's id as its serial number, of which virtio keeps 20 characters.
fn link(volume: &str, device: &str) -> Option<String> {
    let name = match device.get(..7)? {
        "/dev/vd" => format!("virtio-{volume:.20}"),
        "/dev/sd" => format!("scsi-0QEMU_QEMU_HARDDISK_{volume}"),
        _ => return None,
    };
    Some(format!("/dev/disk/by-id/{name}"))
}

/// By volume id.
pub fn of(cloud: &OpenStack, volumes: &[Described]) -> Result<BTreeMap<String, Vec<Attachment>>> {
    let begun = |volume: &Described| {
        volume.attachments.is_empty() && matches!(volume.status.as_str(), "reserved" | "attaching")
    };
    let several = volumes.iter().filter(|volume| begun(volume)).count() > 1;
    let newest = if several { list_records(cloud, None)? } else { Vec::new() };
    let mut all = BTreeMap::new();
    for volume in volumes {
        let attachment = |instance: String, state, device: Option<String>| Attachment {
            instance,
            state,
            read_only: false,
            device_link: device.as_deref().and_then(|device| link(&volume.id, device)),
            device_name: device,
        };
        let attachments = if begun(volume) {
            let server = |records: &[Record]| {
                records.iter().find(|record| record.volume_id == volume.id)?.instance.clone()
            };
            let server = match server(&newest) {
                None => server(&list_records(cloud, Some(&volume.id))?),
                found => found,
            };
            Vec::from_iter(server.map(|id| attachment(id, AttachmentState::Attaching, None)))
        } else {
            let state = match volume.status.as_str() {
                "detaching" => AttachmentState::Detaching,
                _ => AttachmentState::Attached,
            };
            // A server that migrates has two for a while.
            let devices = volume.attachments.iter();
            let devices = devices.filter_map(|one| Some((one.server_id.clone()?, &one.device)));
            let devices = BTreeMap::from_iter(devices).into_iter();
            devices.map(|(server, device)| attachment(server, state, device.clone())).collect()
        };
        all.insert(volume.id.clone(), attachments);
    }
    Ok(all)
}

pub fn attach(cloud: &OpenStack, volume: &str, server: &str) -> Result<()> {
    let request = json!({"volumeAttachment": {"volumeId": volume}});
    match on_server(cloud, server)?.act(&request) {
        Err(error)
            if error.message.contains("already attached") && nova_has(cloud, volume, server)? =>
        {
            Ok(())
        }
        outcome => outcome.map_err(sort),
    }
}

fn nova_has(cloud: &OpenStack, volume: &str, server: &str) -> Result<bool> {
    Ok(on_server(cloud, server)?.id(volume).find::<Value>("volumeAttachment")?.is_some())
}

fn sort(error: Error) -> Error {
    let says = |words: &str| error.message.contains(words);
    let kind = match error.kind {
        ErrorKind::Invalid if says("already attached") || says("status must be") => {
            ErrorKind::NotReady
        }
        ErrorKind::Invalid if api::is(&error, "itemNotFound") => ErrorKind::NotReady,
        ErrorKind::Unauthorized if says("disk devices") => ErrorKind::Quota,
        kind => kind,
    };
    Error { kind, ..error }
}

/// Only an administrator can take a volume from a server that holds on to it. What `force` can do
/// is clear a record in Cinder of which Nova knows nothing, as a server's deletion may leave.
pub fn detach(cloud: &OpenStack, volume: &str, server: &str, force: bool) -> Result<()> {
    if force && !nova_has(cloud, volume, server)? {
        let mut stale = list_records(cloud, Some(volume))?;
        stale.retain(|one| one.volume_id == volume && one.instance.as_deref() == Some(server));
        return stale.iter().try_for_each(|record| records(cloud)?.id(&record.id).delete());
    }
    let outcome = on_server(cloud, server)?.id(volume).delete();
    // Nova forgets an attachment a moment after Cinder does.
    volumes::unless_under_way(cloud, volume, &["detaching", "available"], outcome)
}

#[cfg(test)]
mod tests {
    use super::link;

    #[test]
    fn the_link_follows_the_bus() {
        let id = "0a1b2c3d-0000-4000-8000-123456789abc";
        assert_eq!(link(id, "/dev/vdb").unwrap(), "/dev/disk/by-id/virtio-0a1b2c3d-0000-4000-8");
        assert!(link(id, "/dev/sdb").unwrap().ends_with(&format!("HARDDISK_{id}")));
        assert_eq!([link(id, "/dev/xvdb"), link(id, "na")], [None, None]);
    }
}

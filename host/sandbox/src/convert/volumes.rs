//! The same for the `storage` interface.

use hostler_model::provider::{CloudResult, Filter, Page};
use hostler_model::storage::{
    AttachmentState, CloudAttachment, CloudVolume, VolumeRequest, VolumeState,
};
use hostler_model::text::plain;

use super::{MAX_PARTS, check, check_listed, error, name, token};
use crate::bindings::storage;

pub fn request(request: &VolumeRequest) -> storage::VolumeRequest {
    storage::VolumeRequest {
        nonce: request.nonce.clone(),
        name: request.name.clone(),
        size_mib: request.size_mib,
        zone: request.zone.clone(),
        options: serde_json::json!(request.options).to_string(),
    }
}

pub fn created(one: storage::Volume, request: &VolumeRequest) -> CloudResult<CloudVolume> {
    check_listed("a volume", &[(&one.id, &one.nonce)], &Filter::Nonce(request.nonce.clone()))?;
    volume(one)
}

pub fn page(page: storage::VolumePage, filter: &Filter) -> CloudResult<Page<Vec<CloudVolume>>> {
    let listed: Vec<_> = page.volumes.iter().map(|one| (&one.id, &one.nonce)).collect();
    check_listed("a volume", &listed, filter)?;
    let content = page.volumes.into_iter().map(volume).collect::<CloudResult<_>>()?;
    Ok(Page { content, next: token(page.next)? })
}

fn volume(one: storage::Volume) -> CloudResult<CloudVolume> {
    check(one.attachments.len() <= MAX_PARTS, "too many attachments")?;
    Ok(CloudVolume {
        id: name("a volume", one.id)?,
        nonce: plain(&one.nonce, 64),
        size_mib: one.size_mib,
        state: match one.state {
            storage::VolumeState::Creating => VolumeState::Creating,
            storage::VolumeState::Ready => VolumeState::Ready,
            storage::VolumeState::Failed => VolumeState::Failed,
            storage::VolumeState::Deleting => VolumeState::Deleting,
            storage::VolumeState::Deleted => VolumeState::Deleted,
        },
        fault: one.fault.map(error),
        attachments: one.attachments.into_iter().map(attachment).collect::<CloudResult<_>>()?,
    })
}

fn attachment(one: storage::Attachment) -> CloudResult<CloudAttachment> {
    let device = |text: Option<String>| text.map(|text| name("a device", text)).transpose();
    Ok(CloudAttachment {
        instance: name("an instance", one.instance)?,
        state: match one.state {
            storage::AttachmentState::Attaching => AttachmentState::Attaching,
            storage::AttachmentState::Attached => AttachmentState::Attached,
            storage::AttachmentState::Detaching => AttachmentState::Detaching,
        },
        read_only: one.read_only,
        device_name: device(one.device_name)?,
        device_link: device(one.device_link)?,
    })
}

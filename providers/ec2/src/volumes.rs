//! EBS volumes.

use hostler_sdk::{
    Attachment, AttachmentState, Error, ErrorKind, Filter, Result, Storage, Volume, VolumePage,
    VolumeRequest, VolumeState,
};
use serde::Deserialize;

use crate::query::{Set, Tag, paged};
use crate::settings::VolumeOptions;
use crate::{ENVIRONMENT_TAG, Ec2, devices, errors, notes};

/// Root disks have the mark and their launch's nonce, but never this tag.
const VOLUME_TAG: &str = "hostler:volume-nonce";
/// Notes on volumes that were created and that no list has shown yet.
const UNSEEN: &str = "unseen/";
/// Notes on volumes whose deletion was asked for: whether EC2 was heard to accept it.
const DOOMED: &str = "doomed/";

paged!(Volumes, "volumeSet", Described);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Described {
    volume_id: String,
    size: u64,
    status: String,
    snapshot_id: String,
    source_volume_id: String,
    attachment_set: Set<Attached>,
    tag_set: Set<Tag>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Attached {
    instance_id: String,
    device: String,
    status: String,
}

impl Described {
    /// None unless it is one of the environment's volumes. A restore from backup or a copy may
    /// bring the tags along; it is someone's own, and must not be taken for a twin to delete.
    fn nonce(&self, mark: &str) -> Option<String> {
        let tagged = self.tag_set.get(VOLUME_TAG)?;
        let original = self.snapshot_id.is_empty() && self.source_volume_id.is_empty();
        let nonce = if original { tagged.into() } else { format!("copy-of-{tagged}") };
        (self.tag_set.get(ENVIRONMENT_TAG) == Some(mark)).then_some(nonce)
    }

    fn convert(self, nonce: String) -> Volume {
        let serial = self.volume_id.replace('-', "");
        let link = format!("/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{serial}");
        let attachment = |one: Attached| {
            let state = match one.status.as_str() {
                "attached" => AttachmentState::Attached,
                // `busy` is a detach that the guest holds up.
                "detaching" | "busy" => AttachmentState::Detaching,
                "detached" => return None,
                _ => AttachmentState::Attaching,
            };
            Some(Attachment {
                // A service of AWS's own that has the volume names no instance.
                instance: Some(one.instance_id).filter(|id| !id.is_empty())?,
                state,
                read_only: false,
                device_name: Some(one.device).filter(|name| !name.is_empty()),
                device_link: Some(link.clone()),
            })
        };
        let state = match self.status.as_str() {
            "available" | "in-use" => VolumeState::Ready,
            "deleting" => VolumeState::Deleting,
            "deleted" => VolumeState::Deleted,
            "error" => VolumeState::Failed,
            _ => VolumeState::Creating,
        };
        Volume {
            id: self.volume_id,
            nonce,
            size_mib: self.size.saturating_mul(1024),
            state,
            fault: (state == VolumeState::Failed)
                .then(|| Error::new(ErrorKind::NotReady, "EBS has the volume in state `error`")),
            attachments: self.attachment_set.item.into_iter().filter_map(attachment).collect(),
        }
    }
}

impl Ec2 {
    /// Whether a volume that is not listed was deleted on our order. EC2 soon stops listing what it
    /// has deleted, so where its reply was lost, it is asked for the volume by name.
    fn has_deleted(&self, id: &str) -> Result<bool> {
        match notes::get::<bool>(&format!("{DOOMED}{id}"))? {
            None => return Ok(false),
            Some(true) => return Ok(true),
            Some(false) => {}
        }
        match self.query("DescribeVolumes").set("VolumeId.1", id).send::<Volumes>() {
            Err(error) => is_gone(id, &error)?.then_some(true).ok_or(error),
            Ok(_) => Ok(false),
        }
    }

    /// One code stands for several cases, which only the volume itself tells apart.
    fn unless_volume(&self, id: &str, error: Error, is: impl Fn(&Volume) -> bool) -> Result<()> {
        let listed = self.list_volumes(&Filter::Ids(vec![id.into()]), None)?;
        if listed.volumes.iter().any(is) { Ok(()) } else { Err(error) }
    }
}

/// EC2 says the same of a volume that is gone and of one that is too new.
fn is_gone(id: &str, error: &Error) -> Result<bool> {
    Ok(errors::code(error) == "InvalidVolume.NotFound"
        && notes::get::<()>(&format!("{UNSEEN}{id}"))?.is_none())
}

pub fn forget_old_deletions() -> Result<()> {
    notes::forget(DOOMED, |_| false)
}

fn state_on(volume: &Volume, instance: &str) -> Option<AttachmentState> {
    volume.attachments.iter().find(|one| one.instance == instance).map(|one| one.state)
}

impl Storage for Ec2 {
    type VolumeOptions = VolumeOptions;

    fn create_volume(&self, request: &VolumeRequest, options: VolumeOptions) -> Result<Volume> {
        let created: Described = self
            .query("CreateVolume")
            .set("ClientToken", &request.nonce)
            .set("AvailabilityZone", &request.zone)
            .set("Size", request.size_mib.div_ceil(1024))
            .set("VolumeType", &options.r#type)
            .set("Encrypted", true)
            .set_some("KmsKeyId", options.kms_key)
            .set_some("Iops", options.iops)
            .set_some("Throughput", options.throughput)
            .mark("volume", &[(VOLUME_TAG, &request.nonce), ("Name", &request.name)])
            .create()?;
        notes::put(&format!("{UNSEEN}{}", created.volume_id), ())?;
        Ok(created.convert(request.nonce.clone()))
    }

    /// Uses filters throughout, because naming an id that EC2 does not know fails the call.
    fn list_volumes(&self, filter: &Filter, page: Option<&str>) -> Result<VolumePage> {
        let query = self.query("DescribeVolumes");
        let query = match filter {
            Filter::All => query.marked().filter("tag-key", [VOLUME_TAG]),
            Filter::Nonce(nonce) => query.marked().filter(&format!("tag:{VOLUME_TAG}"), [nonce]),
            Filter::Ids(ids) if ids.is_empty() => {
                return Ok(VolumePage { volumes: Vec::new(), next: None });
            }
            Filter::Ids(ids) => query.filter("volume-id", ids),
        };
        let (described, next) = query.page::<Volumes>(500, page)?;
        let convert = |one: Described| {
            let nonce = one.nonce(&self.mark)?;
            let asked = !matches!(filter, Filter::Nonce(wanted) if *wanted != nonce);
            asked.then(|| one.convert(nonce))
        };
        let mut volumes: Vec<_> = described.into_iter().filter_map(convert).collect();
        notes::forget(UNSEEN, |id| volumes.iter().any(|volume| volume.id == id))?;
        if let (Filter::Ids(ids), None, None) = (filter, page, &next) {
            for id in ids {
                if volumes.iter().all(|volume| volume.id != *id) && self.has_deleted(id)? {
                    let gone = Described {
                        volume_id: id.clone(),
                        status: "deleted".into(),
                        ..Described::default()
                    };
                    volumes.push(gone.convert(String::new()));
                }
            }
        }
        Ok(VolumePage { volumes, next })
    }

    fn attach_volume(&self, volume: &str, instance: &str, read_only: bool) -> Result<()> {
        if read_only {
            return Err(Error::invalid("EBS cannot attach a volume read-only"));
        }
        match devices::attach(self, volume, instance) {
            Err(error) if matches!(errors::code(&error), "VolumeInUse" | "IncorrectState") => self
                .unless_volume(volume, error, |found| {
                    state_on(found, instance).is_some_and(|is| is != AttachmentState::Detaching)
                }),
            outcome => outcome,
        }
    }

    fn detach_volume(&self, volume: &str, instance: &str, force: bool) -> Result<()> {
        let query = self.query("DetachVolume").set("VolumeId", volume).set("InstanceId", instance);
        let Err(error) = query.set("Force", force).perform() else { return Ok(()) };
        match errors::code(&error) {
            "InvalidAttachment.NotFound"
            | "InvalidVolume.NotFound"
            | "InvalidInstanceID.NotFound" => Ok(()),
            "IncorrectState" if error.message.contains("'available'") => Ok(()),
            "IncorrectState" => self.unless_volume(volume, error, |found| {
                state_on(found, instance)
                    .is_none_or(|is| is == AttachmentState::Detaching && !force)
            }),
            _ => Err(error),
        }
    }

    fn delete_volume(&self, volume: &str) -> Result<()> {
        notes::put(&format!("{DOOMED}{volume}"), false)?;
        let Err(error) = self.query("DeleteVolume").set("VolumeId", volume).perform() else {
            notes::put(&format!("{DOOMED}{volume}"), true)?;
            return notes::forget(&format!("{UNSEEN}{volume}"), str::is_empty);
        };
        match errors::code(&error) {
            _ if is_gone(volume, &error)? => Ok(()),
            "IncorrectState" => self.unless_volume(volume, error, |found| {
                matches!(found.state, VolumeState::Deleting | VolumeState::Deleted)
            }),
            _ => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::{Paged, parse};

    fn described(fields: &str, nonce_tag: &str) -> Described {
        let xml = format!(
            "<R><volumeSet><item><volumeId>vol-0a</volumeId><size>2</size>{fields}<tagSet>
               <item><key>hostler:environment</key><value>mark</value></item>
               <item><key>{nonce_tag}</key><value>n</value></item>
             </tagSet></item></volumeSet></R>"
        );
        parse::<Volumes>(xml.as_bytes()).unwrap().split().0.remove(0)
    }

    #[test]
    fn root_disks_and_other_environments_are_left_out_and_copies_told_apart() {
        assert_eq!(described("<snapshotId/>", VOLUME_TAG).nonce("mark").unwrap(), "n");
        assert_eq!(described("", VOLUME_TAG).nonce("other"), None);
        assert_eq!(described("", crate::NONCE_TAG).nonce("mark"), None);
        let restored = described("<snapshotId>snap-1</snapshotId>", VOLUME_TAG);
        assert_eq!(restored.nonce("mark").unwrap(), "copy-of-n");
    }

    #[test]
    fn busy_is_detaching_and_detached_is_no_attachment() {
        let fields = "<status>in-use</status><attachmentSet>
            <item><instanceId>i-1</instanceId><status>detached</status></item>
            <item><instanceId>i-2</instanceId><status>busy</status></item></attachmentSet>";
        let volume = described(fields, VOLUME_TAG).convert("n".into());
        assert_eq!((volume.state, volume.size_mib), (VolumeState::Ready, 2048));
        assert_eq!(state_on(&volume, "i-1"), None);
        assert_eq!(state_on(&volume, "i-2"), Some(AttachmentState::Detaching));
    }
}

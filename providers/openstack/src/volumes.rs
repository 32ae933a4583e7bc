//! Creating, listing and deleting Cinder volumes. Cinder has no idempotency token, so the nonce is
//! metadata to look them up by. Nova makes root volumes, which therefore never have the mark.

use std::collections::{BTreeMap, BTreeSet};

use hostler_sdk::{
    Error, ErrorKind, Filter, Result, Storage, Volume, VolumePage, VolumeRequest, VolumeState,
    state,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Service, member};
use crate::attachments::{self, Attached};
use crate::settings::VolumeOptions;
use crate::{OpenStack, catalog};

const ENVIRONMENT_KEY: &str = "hostler-environment";
const NONCE_KEY: &str = "hostler-nonce";
const ZONES: &str = "volume-zones";

#[derive(Deserialize)]
pub struct Described {
    pub id: String,
    pub status: String,
    size: u64,
    #[serde(default)]
    metadata: BTreeMap<String, Value>,
    snapshot_id: Option<String>,
    source_volid: Option<String>,
    /// Only those that are complete.
    #[serde(default)]
    pub attachments: Vec<Attached>,
}

impl Described {
    fn meta(&self, key: &str) -> Option<&str> {
        self.metadata.get(key)?.as_str()
    }

    /// A restore from backup brings the metadata along. Such a copy is someone's own, and must not
    /// be taken for a twin to delete.
    fn nonce(&self) -> String {
        let nonce = self.meta(NONCE_KEY).unwrap_or_default();
        let source = self.snapshot_id.as_deref().or(self.source_volid.as_deref());
        match source.or(self.meta("src_backup_id")) {
            None => nonce.into(),
            Some(_) => format!("copy-of-{nonce}"),
        }
    }

    fn state(&self) -> VolumeState {
        match self.status.as_str() {
            "creating" | "downloading" => VolumeState::Creating,
            // It is still counted until Cinder answers 404 for it.
            "deleting" | "deleted" => VolumeState::Deleting,
            "error" | "error_deleting" => VolumeState::Failed,
            // Also after a failed backup or resize, which leaves the data as it was.
            _ => VolumeState::Ready,
        }
    }
}

/// None where Cinder says that there is no such volume, which alone proves that it is gone.
fn by_id(cloud: &OpenStack, id: &str) -> Result<Option<Described>> {
    cloud.at(Service::BlockStorage, "/volumes")?.id(id).find("volume")
}

/// Cinder keeps the reason for an `error` among the project's messages.
fn fault(cloud: &OpenStack, volume: &Described) -> Error {
    let messages = cloud.at(Service::BlockStorage, "/messages").and_then(|call| {
        call.microversion("volume 3.5").with("resource_uuid", &volume.id).get::<Value>()
    });
    let messages = messages.unwrap_or_default();
    let mut messages = messages["messages"].as_array().into_iter().flatten();
    let newest = messages.find(|message| message["resource_uuid"] == volume.id.as_str());
    let words = newest.and_then(|one| one["user_message"].as_str()).unwrap_or("no reason given");
    let full = words.contains("available weighted backend");
    let kind = if full { ErrorKind::NoCapacity } else { ErrorKind::NotReady };
    Error::new(kind, format!("Cinder has the volume in `{}`: {words}", volume.status))
}

fn convert(cloud: &OpenStack, described: &[Described]) -> Result<Vec<Volume>> {
    let mut attachments = attachments::of(cloud, described)?;
    let convert = |one: &Described| Volume {
        id: one.id.clone(),
        nonce: one.nonce(),
        size_mib: one.size.saturating_mul(1024),
        state: one.state(),
        fault: (one.state() == VolumeState::Failed).then(|| fault(cloud, one)),
        attachments: attachments.remove(&one.id).unwrap_or_default(),
    };
    Ok(described.iter().map(convert).collect())
}

/// Cinder's zone for servers in one of Nova's. Many clouds have one zone of storage for all, under
/// another name; None leaves the choice to Cinder.
fn zone(cloud: &OpenStack, of_servers: &str) -> Result<Option<String>> {
    if let Some(zone) = cloud.settings().volume_zones.get(of_servers) {
        return Ok(Some(zone.clone()));
    }
    let zones = state::cached(ZONES, || catalog::zones(cloud, Service::BlockStorage))?;
    Ok(zones.into_iter().find(|zone| zone == of_servers))
}

/// The next volume looks them up again, so that machines never depend on Cinder.
pub fn forget_zones() -> Result<()> {
    state::transact(|change| {
        change.delete(ZONES);
        Ok(())
    })
}

impl Storage for OpenStack {
    type VolumeOptions = VolumeOptions;

    fn create_volume(&self, request: &VolumeRequest, options: VolumeOptions) -> Result<Volume> {
        // Nothing is made yet, whatever became of the look-up.
        let zone = zone(self, &request.zone).map_err(|error| match error.kind {
            ErrorKind::Uncertain => Error { kind: ErrorKind::NotReady, ..error },
            _ => error,
        })?;
        let volume = json!({
            "name": request.name,
            "size": request.size_mib.div_ceil(1024),
            "availability_zone": zone,
            "volume_type": options.r#type,
            "metadata": {ENVIRONMENT_KEY: self.environment.id, NONCE_KEY: request.nonce},
        });
        let call = self.at(Service::BlockStorage, "/volumes")?;
        let created = member(call.create(&json!({"volume": volume}))?.json()?, "volume")?;
        Ok(convert(self, &[created])?.remove(0))
    }

    fn list_volumes(&self, filter: &Filter, page: Option<&str>) -> Result<VolumePage> {
        let list = match self.at(Service::BlockStorage, "/volumes/detail") {
            // A cloud with no Cinder has no volumes, and its machines are audited all the same.
            Err(_) if *filter == Filter::All => {
                return Ok(VolumePage { volumes: Vec::new(), next: None });
            }
            list => list?,
        };
        let mut metadata = json!({ENVIRONMENT_KEY: self.environment.id});
        if let Filter::Nonce(nonce) = filter {
            metadata[NONCE_KEY] = nonce.as_str().into();
        }
        let list = list.with("metadata", &metadata.to_string());
        let (mut gone, mut next) = (Vec::new(), None);
        let mut described: Vec<Described>;
        match filter {
            Filter::All => (described, next) = list.page("volumes", page)?,
            Filter::Nonce(_) => described = list.all("volumes")?,
            Filter::Ids(ids) => {
                (described, gone) =
                    list.by_ids("volumes", ids, |one: &Described| &one.id, |id| by_id(self, id))?;
            }
        }
        // Cinder silently drops a filter that the operator does not allow.
        let mut ids = BTreeSet::new();
        described.retain(|one| {
            one.meta(ENVIRONMENT_KEY) == Some(&self.environment.id)
                && !matches!(filter, Filter::Nonce(nonce) if *nonce != one.nonce())
                && ids.insert(one.id.clone())
        });
        let mut volumes = convert(self, &described)?;
        volumes.extend(gone.into_iter().map(|id| Volume {
            id,
            nonce: String::new(),
            size_mib: 0,
            state: VolumeState::Deleted,
            fault: None,
            attachments: Vec::new(),
        }));
        Ok(VolumePage { volumes, next })
    }

    fn attach_volume(&self, volume: &str, instance: &str, read_only: bool) -> Result<()> {
        // A member may set a volume's `readonly` flag, but Cinder reads it only for an
        // administrator, and tells the hypervisor `rw`.
        if read_only {
            return Err(Error::invalid("OpenStack cannot attach a volume read-only"));
        }
        attachments::attach(self, volume, instance)
    }

    fn detach_volume(&self, volume: &str, instance: &str, force: bool) -> Result<()> {
        attachments::detach(self, volume, instance, force)
    }

    fn delete_volume(&self, volume: &str) -> Result<()> {
        let outcome = self.at(Service::BlockStorage, "/volumes")?.id(volume).delete();
        unless_under_way(self, volume, &["deleting"], outcome)
    }
}

/// Whatever a volume's status forbids is a 400, be it only that the same is under way already.
pub fn unless_under_way(
    cloud: &OpenStack,
    volume: &str,
    statuses: &[&str],
    outcome: Result<()>,
) -> Result<()> {
    match outcome {
        Err(error) if error.kind == ErrorKind::Invalid => match by_id(cloud, volume)? {
            Some(found) if !statuses.contains(&found.status.as_str()) => {
                let message = format!("it is `{}`: {}", found.status, error.message);
                Err(Error::new(ErrorKind::NotReady, message))
            }
            _ => Ok(()),
        },
        outcome => outcome,
    }
}

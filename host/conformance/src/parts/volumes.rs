//! One volume, from its creation to its deletion. The shared instance ends on the way.

use hostler_model::launch::LaunchRequest;
use hostler_model::manifest::Feature;
use hostler_model::provider::{ErrorKind, Filter, Instance};
use hostler_model::storage::{AttachmentState, CloudAttachment, CloudVolume, VolumeState};

use super::refused;
use crate::made::{Ids, VOLUME_MIB};
use crate::report::{Outcome, Trial, Unmet, describe, require};
use crate::{Rule, Suite};

impl Suite {
    pub(crate) async fn volumes(&self) -> Option<()> {
        let (mut request, mut id) = Default::default();
        self.check(Rule::CreateVolume, self.creates_volume(&mut request, &mut id)).await?;
        self.check(Rule::ListVolumes, self.lists_volume(&request.nonce, &id)).await?;
        self.check(Rule::LostVolume, self.loses_creations::<CloudVolume>()).await;
        self.check(Rule::Attach, self.attaches(&id)).await?;
        self.check(Rule::Detach, self.detaches(&id)).await?;
        self.check(Rule::ReadOnly, self.attaches_read_only(&id)).await?;
        self.check(Rule::VolumeOutlives, self.outlives_its_instance(&id)).await?;
        self.check(Rule::DeleteVolume, self.deletes_volume(&id)).await
    }

    /// Waits until it is ready, and attached to just this instance or to none.
    async fn until_ready(&self, id: &str, instance: Option<&str>) -> Trial<CloudVolume> {
        self.until_one(id, |one: &CloudVolume| {
            let fault = one.fault.as_ref().map(describe).unwrap_or("no reason is given".into());
            require!(one.state != VolumeState::Failed, "{id} has failed: {fault}");
            let is_attached = |to: &CloudAttachment| {
                Some(to.instance.as_str()) == instance && to.state == AttachmentState::Attached
            };
            Ok(match (one.state, one.attachments.as_slice()) {
                (VolumeState::Ready, []) => instance.map(|_| "is not attached".into()),
                (VolumeState::Ready, [only]) if is_attached(only) => None,
                (VolumeState::Ready, [.., last]) => {
                    Some(format!("is {} ({})", last.state, last.instance))
                }
                (state, _) => Some(format!("is {state:?}").to_lowercase()),
            })
        })
        .await
    }

    async fn creates_volume(&self, request: &mut LaunchRequest, id: &mut String) -> Outcome {
        // With an instance there, a list that takes in root disks shows it.
        self.shared_instance().await?;
        *request = self.request(1).await?;
        let made = self.make::<CloudVolume>(request).await?;
        *id = made.first().cloned().unwrap_or_default();
        let size = self.until_ready(id, None).await?.size_mib;
        require!(size >= VOLUME_MIB, "{id} has {size} MiB of the {VOLUME_MIB} asked for");
        if self.is_idempotent::<CloudVolume>() {
            self.repeats::<CloudVolume>(request, &made).await?;
        }
        Ok(id.clone())
    }

    async fn lists_volume(&self, nonce: &str, id: &str) -> Outcome {
        let only = Ids::from([id.into()]);
        for filter in [Filter::All, Filter::Nonce(nonce.into()), Filter::Ids(vec![id.into()])] {
            self.lists_exactly::<CloudVolume>(&filter, &only).await?;
        }
        let unused = Filter::Nonce(crate::made::fresh_nonce());
        self.lists_exactly::<CloudVolume>(&unused, &Ids::new()).await?;
        self.hides_from_neighbour::<CloudVolume>(&only, nonce).await?;
        Ok("by mark, nonce and id, and not to another mark".into())
    }

    /// Attaches it to the shared instance, and again once it shows.
    async fn attach(&self, id: &str, read_only: bool) -> Trial<CloudAttachment> {
        let instance = self.shared_instance().await?;
        let attach = async || self.cloud.attach_volume(id, &instance, read_only).await;
        self.insist(attach).await?;
        self.until_ready(id, Some(&instance)).await?;
        self.insist(attach).await?;
        let attachment = self.until_ready(id, Some(&instance)).await?.attachments.swap_remove(0);
        let listed = attachment.read_only;
        require!(
            listed == read_only,
            "`read-only` was asked as {read_only}, and is listed as {listed}"
        );
        Ok(attachment)
    }

    async fn attaches(&self, id: &str) -> Outcome {
        let CloudAttachment { instance, device_name, device_link, .. } =
            self.attach(id, false).await?;
        let attached = self.cloud.delete_volume(id).await;
        refused(attached, ErrorKind::NotReady, "deleting a volume that is attached")?;
        self.until_ready(id, Some(&instance)).await?;
        Ok(device_link.or(device_name).unwrap_or("no device is named".into()))
    }

    async fn detach(&self, id: &str, instance: &str) -> Trial<()> {
        for force in [false, true] {
            self.insist(async || self.cloud.detach_volume(id, instance, force).await).await?;
            self.until_ready(id, None).await?;
        }
        Ok(())
    }

    async fn detaches(&self, id: &str) -> Outcome {
        self.detach(id, &self.shared_instance().await?).await?;
        Ok("it is free again".into())
    }

    async fn attaches_read_only(&self, id: &str) -> Outcome {
        if !self.subject.manifest.has(Feature::ReadOnlyVolumes) {
            return Err(Unmet::Untried("the provider does not claim `read-only-volumes`".into()));
        }
        self.detach(id, &self.attach(id, true).await?.instance).await?;
        Ok("attached, and detached".into())
    }

    async fn outlives_its_instance(&self, id: &str) -> Outcome {
        let instance = self.attach(id, false).await?.instance;
        self.shared.take();
        self.remove::<Instance>(&[instance.clone()].into()).await?;
        self.detach(id, &instance).await?;
        Ok(format!("it is there after {instance} is gone"))
    }

    async fn deletes_volume(&self, id: &str) -> Outcome {
        self.remove::<CloudVolume>(&[id.into()].into()).await?;
        // A cloud may not tell a volume that is gone from one that is too new.
        let repeat = self.cloud.delete_volume(id).await;
        if let Some(error) = repeat.err().filter(|error| error.kind != ErrorKind::NotReady) {
            return Err(Unmet::Broken(format!("the repeat failed with {}", describe(&error))));
        }
        Ok("it is gone".into())
    }
}

//! Turns pending machines into launches, and learns from those that the cloud refuses.

use hostler_model::agent;
use hostler_model::launch::{Batch, LaunchRequest};
use hostler_model::manifest::{Feature, Interface};
use hostler_model::provider::{CloudError, ErrorKind};
use hostler_model::spec::Spot;
use hostler_store::{PAGE, Result};
use tokio::time::Instant;
use uuid::Uuid;

use super::Executor;
use crate::plan::Placement;

impl Executor {
    pub(super) async fn launch(&mut self, placement: Placement) -> Result<()> {
        let Placement { spec: spec_id, count, spot, zone, instance_type, image, groups } =
            placement;
        let want = self.situation.wants.iter().find(|want| want.demand.spec == spec_id);
        let Some(spec) = want.map(|want| want.spec.clone()) else { return Ok(()) };
        let configured = self.situation.configured.clone();
        let root_disk_mib = spec.constraints.root_disk.map(|size| size.0);
        let nonce = self.new_nonce();
        let secret = format!("{nonce}.{}", Uuid::new_v4().simple());
        // It fitted when it was asked for, but the check-in may have been turned on since.
        let user_data = match configured.user_data(&spec, &secret) {
            Ok(user_data) => user_data,
            Err(cause) => return self.refuse(&spec_id, &cause.0).await,
        };
        let request = LaunchRequest {
            nonce,
            count,
            name: spec.label.clone(),
            instance_type: instance_type.name,
            cores: instance_type.hardware.cores,
            memory_mib: instance_type.hardware.memory_mib,
            zone,
            image,
            root_disk_mib,
            spot,
            public_address: spec.constraints.allocate_public_ip,
            user_data,
            groups,
            tags: spec.tags.clone().into_iter().collect(),
            options: spec.options.clone(),
            settings: configured.config.settings.clone(),
        };
        let assign_address = request.public_address == Some(true)
            && configured.manifest.exports(Interface::PublicAddresses);
        let mut hardware = instance_type.hardware;
        hardware.root_disk_mib = hardware.root_disk_mib.or(root_disk_mib);

        let mut transaction = self.store.begin(&self.name).await?;
        transaction.load_pending(&spec_id, count as usize).await?;
        let ledger = &mut transaction.ledger;
        let batch = Batch {
            request,
            spec: spec_id,
            hardware,
            check_in: configured.check_in.is_some().then(|| agent::hash(&secret)),
            may_fall_back: spot && spec.spot == Spot::Prefer,
        };
        if ledger.environment.paused || !ledger.open_launch(batch, assign_address) {
            return Ok(());
        }
        self.take_off(transaction).await
    }

    /// Nothing started, so the launch closes and its machines are free.
    pub(super) async fn batch_refused(&mut self, batch: &Batch, error: CloudError) -> Result<()> {
        let now = Instant::now();
        let situation = &mut self.situation;
        let nonce = batch.request.nonce.as_str();
        if error.kind == ErrorKind::Invalid {
            // The image, or what the provider learnt with its catalog, may be out of date.
            situation.load_catalog.request(now);
            let stale = |found: &Option<(String, _)>| {
                found.as_ref().is_some_and(|(id, _)| *id == batch.request.image)
            };
            situation.images.retain(|_, image| image.job.is_running() || !stale(&image.found));
        } else {
            let partial = situation.configured.manifest.has(Feature::PartialStart);
            // Spot has a quota of its own. Marked as dry, it gives way to on-demand.
            let falls_back = batch.may_fall_back && error.kind == ErrorKind::Quota;
            let lesson = CloudError {
                kind: if falls_back { ErrorKind::NoCapacity } else { error.kind },
                ..error.clone()
            };
            situation.hindrances.failed(&batch.spec, &batch.request, &lesson, partial, now);
        }
        if error.kind == ErrorKind::NotReady {
            // Its group may have been deleted behind our back.
            situation.firewall.list.request(now);
        }
        let mut transaction = self.store.begin(&self.name).await?;
        transaction.load_launches(&[nonce]).await?;
        let freed = transaction.ledger.close_launch(nonce, &error.message);
        if error.kind == ErrorKind::Invalid {
            transaction.ledger.refuse(freed, &error.message);
        }
        self.commit(transaction).await.map(drop)
    }

    pub(super) async fn refuse(&mut self, spec: &str, cause: &str) -> Result<()> {
        let mut transaction = self.store.begin(&self.name).await?;
        loop {
            let ids = transaction.load_pending(spec, PAGE).await?;
            if ids.is_empty() {
                return transaction.commit().await.map(drop);
            }
            transaction.ledger.refuse(ids, cause);
            transaction.flush().await?;
        }
    }
}

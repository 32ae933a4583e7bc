//! Calls that only read. They choose what is launched, and show that it is safe to go on.

use hostler_model::launch::LaunchRequest;
use hostler_model::manifest::Interface;
use hostler_model::provider::{ErrorKind, Filter, Instance};
use hostler_model::storage::CloudVolume;
use hostler_model::text::{count, some_of};
use hostler_model::user_data::UserData;

use super::refused;
use crate::made::{Made, fresh_nonce};
use crate::report::{Outcome, Trial, Unmet, require};
use crate::{Rule, Suite};

const NAME: &str = "hostler-check";

impl Suite {
    pub(crate) async fn account(&self) -> Option<LaunchRequest> {
        let config = &self.subject.config;
        let mut launch = LaunchRequest {
            name: NAME.into(),
            root_disk_mib: config.constraints.root_disk.map(|size| size.0),
            public_address: config.constraints.allocate_public_ip,
            user_data: UserData(b"#cloud-config\n{}\n".into()),
            tags: vec![("purpose".into(), NAME.into())],
            options: config.options.clone(),
            settings: config.settings.clone(),
            ..LaunchRequest::default()
        };
        let mut arch = String::new();
        self.check(Rule::Identify, self.identifies()).await?;
        self.check(Rule::Catalog, self.choose_type(&mut launch, &mut arch)).await?;
        self.check(Rule::Image, self.choose_image(&mut launch, &arch)).await;
        self.check(Rule::FreshMark, self.shows_nothing()).await?;
        Some(launch).filter(|launch| !launch.image.is_empty())
    }

    async fn identifies(&self) -> Outcome {
        let (first, second) = (self.cloud.identify().await?, self.neighbour.identify().await?);
        require!(first == second, "it answered {first}, and then {second}");
        Ok(first)
    }

    async fn choose_type(&self, launch: &mut LaunchRequest, arch: &mut String) -> Outcome {
        let catalog = self.cloud.catalog().await?;
        let candidates = catalog.candidates(&self.subject.config.constraints);
        let mut cheapest = candidates.map_err(|cause| Unmet::Broken(cause.0))?.swap_remove(0);
        let hardware = cheapest.hardware;
        require!(hardware.cores > 0, "the type {} has no cores", cheapest.name);
        (launch.cores, launch.memory_mib) = (hardware.cores, hardware.memory_mib);
        launch.zone = cheapest.zones.pop_first().unwrap_or_default();
        (launch.instance_type, *arch) = (cheapest.name, hardware.arch);
        Ok(format!("{} in {}", count(catalog.len(), "type"), count(catalog.zones().len(), "zone")))
    }

    async fn choose_image(&self, launch: &mut LaunchRequest, arch: &str) -> Outcome {
        let image = &self.subject.config.image;
        launch.image = self.cloud.find_image(image, arch).await?;
        let unknown = self.cloud.find_image("hostler-check-no-such-image", arch).await;
        refused(unknown, ErrorKind::Invalid, "finding an image that does not exist")?;
        Ok(format!("{image} is {}", launch.image))
    }

    async fn shows_nothing(&self) -> Outcome {
        self.shows_no::<Instance>().await?;
        if self.subject.manifest.exports(Interface::Storage) {
            self.shows_no::<CloudVolume>().await?;
        }
        if self.manages_ports() {
            let shown = some_of(self.cloud.list_groups().await?.iter().map(|one| &one.id), 5);
            require!(shown.is_empty(), "a mark that nothing has lists the group {shown}");
        }
        Ok(format!("{} has nothing yet", self.subject.mark))
    }

    async fn shows_no<T: Made>(&self) -> Trial<()> {
        for filter in [Filter::All, Filter::Nonce(fresh_nonce())] {
            let shown = some_of(self.list_whole::<T>(filter).await?.iter().map(T::id), 5);
            require!(shown.is_empty(), "a mark that nothing has lists the {} {shown}", T::KIND);
        }
        Ok(())
    }
}

//! LXD and Incus, which share their API. The host holds the client certificate.

mod api;
mod catalog;
mod change;
mod images;
mod instances;
mod launch;
mod mark;
mod removal;
mod settings;
mod volumes;

use hostler_sdk::{
    About, CatalogPage, Environment, Failure, Filter, Launch, LiveOptions, Page, Provider, Result,
    Started,
};

use settings::{Options, Settings};

pub struct Lxd {
    environment: Environment<Settings>,
}

impl Provider for Lxd {
    const ABOUT: About = About {
        name: "lxd",
        version: env!("CARGO_PKG_VERSION"),
        description: "LXD and Incus",
        endpoints: &["api"],
        // The API takes one instance at a time. Small batches let the host run calls side by side.
        start_batch: 1,
        id_batch: 3,
        // The server has no limit, but repeats the data twice for each instance in every list.
        max_user_data_bytes: 64 << 10,
        features: &["idempotent-start", "idempotent-volumes", "read-only-volumes"],
    };

    type Settings = Settings;
    type Options = Options;

    fn new(environment: Environment<Settings>) -> Result<Self> {
        Ok(Self { environment })
    }

    fn identify(&self) -> Result<String> {
        catalog::identify(self)
    }

    fn catalog(&self, _page: Option<&str>) -> Result<CatalogPage> {
        catalog::load(self)
    }

    fn find_image(&self, image: &str, arch: &str) -> Result<String> {
        images::find(self, image, arch)
    }

    fn start_instances(&self, launch: &Launch, options: Options) -> Result<Started> {
        Ok(Started { instances: vec![launch::start(self, launch, &options)?], complete: true })
    }

    fn stop_instances(&self, ids: &[String]) -> Result<Vec<Failure>> {
        Ok(failures(ids, |id| removal::delete(self, id)))
    }

    fn list_instances(&self, filter: &Filter, _page: Option<&str>) -> Result<Page> {
        Ok(Page { instances: instances::list(self, filter)?, next: None })
    }

    fn release_instances(&self, ids: &[String]) -> Result<Vec<Failure>> {
        Ok(failures(ids, |id| removal::release(self, id)))
    }
}

impl LiveOptions for Lxd {
    fn set_options(&self, instance: &str, options: Options) -> Result<()> {
        let found = change::instance(self, instance, |record| {
            self.insist_on_mark(&record.name, &record.definition.config)?;
            record.definition.profiles.clone_from(&options.profiles);
            Ok(())
        })?;
        found.ok_or_else(|| api::gone(instance))
    }
}

fn failures(ids: &[String], act: impl Fn(&str) -> Result<()>) -> Vec<Failure> {
    ids.iter().filter_map(|id| Some(act(id).err()?.of(id))).collect()
}

hostler_sdk::export!(Lxd, live_options, storage);

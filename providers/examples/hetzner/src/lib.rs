//! Hetzner Cloud, written from its published API. It has not met the live service.

mod api;
mod catalog;
mod firewall;
mod servers;

use hostler_sdk::{
    About, CatalogPage, Environment, Failure, Filter, Launch, Page, Provider, Result, Started,
    each_id,
};
use schemars::JsonSchema;
use serde::Deserialize;

/// The label that holds the environment's id.
const MARK: &str = "hostler/environment";
const NONCE: &str = "hostler/nonce";

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// The locations that machines spread over.
    #[schemars(length(min = 1))]
    locations: Vec<String>,
    /// Names of SSH keys in the project. With none, Hetzner mails a root password for each server.
    ssh_keys: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { locations: ["fsn1", "nbg1", "hel1"].map(String::from).into(), ssh_keys: Vec::new() }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {}

pub struct Hetzner {
    url: String,
    mark: String,
    settings: Settings,
}

impl Provider for Hetzner {
    const ABOUT: About = About {
        name: "hetzner",
        version: env!("CARGO_PKG_VERSION"),
        description: "Hetzner Cloud, at https://api.hetzner.cloud/v1",
        endpoints: &["api"],
        start_batch: 1,
        id_batch: 50,
        max_user_data_bytes: 32 * 1024,
        features: &[],
    };

    type Settings = Settings;
    type Options = Options;

    fn new(environment: Environment<Settings>) -> Result<Self> {
        let url = environment.endpoint("api")?.into();
        Ok(Self { url, mark: environment.id, settings: environment.settings })
    }

    /// The API names no project, so this shows only that the token works.
    fn identify(&self) -> Result<String> {
        api::send::<serde::de::IgnoredAny>(self.get("/locations"))?;
        Ok("hetzner".into())
    }

    fn catalog(&self, _page: Option<&str>) -> Result<CatalogPage> {
        catalog::whole(self)
    }

    fn find_image(&self, image: &str, arch: &str) -> Result<String> {
        catalog::find_image(self, image, arch)
    }

    fn start_instances(&self, launch: &Launch, _options: Options) -> Result<Started> {
        Ok(Started { instances: vec![servers::create(self, launch)?], complete: true })
    }

    fn stop_instances(&self, ids: &[String]) -> Result<Vec<Failure>> {
        Ok(each_id(ids, |id| servers::delete(self, id)))
    }

    fn list_instances(&self, filter: &Filter, page: Option<&str>) -> Result<Page> {
        servers::list(self, filter, page)
    }

    fn release_instances(&self, ids: &[String]) -> Result<Vec<Failure>> {
        Ok(each_id(ids, |id| servers::release(self, id)))
    }

    /// A server's own addresses go with it, so nothing is left in the cloud.
    fn sweep(&self) -> Result<Vec<Failure>> {
        servers::forget_old_deletions().map(|()| Vec::new())
    }
}

hostler_sdk::export!(Hetzner, firewall);

//! OpenStack: Nova, Neutron, Glance and Cinder. The host logs in, and adds the token.

mod addresses;
mod api;
mod attachments;
mod catalog;
mod firewall;
mod floating;
mod images;
mod launch;
mod network;
mod removal;
mod servers;
mod settings;
mod volumes;

use hostler_sdk::{
    About, CatalogPage, Environment, Error, Failure, Filter, Launch, Page, Provider, Result,
    Started,
};

use api::Service;
use settings::{Options, Settings};

pub struct OpenStack {
    environment: Environment<Settings>,
}

impl OpenStack {
    /// The mark on servers. Nova's tags take 60 characters.
    fn tag(&self) -> String {
        format!("hostler-env-{}", self.environment.id)
    }

    /// The mark on what Neutron makes, where a tag would take a second call.
    fn description(&self) -> String {
        format!("hostler:{}", self.environment.id)
    }

    fn settings(&self) -> &Settings {
        &self.environment.settings
    }

    fn account(&self, fact: &str) -> Result<&str> {
        let lacking =
            || Error::invalid(r#"this provider needs credentials = { type = "openstack" }"#);
        self.environment.account.get(fact).map(String::as_str).ok_or_else(lacking)
    }
}

impl Provider for OpenStack {
    const ABOUT: About = About {
        name: "openstack",
        version: env!("CARGO_PKG_VERSION"),
        description: "OpenStack",
        endpoints: &["compute", "network", "image", "block-storage"],
        // Nova fails a whole batch that does not fit, and deletes one server with each request.
        start_batch: 100,
        id_batch: 50,
        // 65,535 bytes once in base64.
        max_user_data_bytes: 49_149,
        features: &[],
    };

    type Settings = Settings;
    type Options = Options;

    fn new(environment: Environment<Settings>) -> Result<Self> {
        Ok(Self { environment })
    }

    fn identify(&self) -> Result<String> {
        let account = format!("{}/{}", self.account("project-id")?, self.account("region")?);
        // Shows that Nova takes the token, and speaks our microversion.
        self.at(Service::Compute, "/flavors")?.with("limit", "1").get::<serde_json::Value>()?;
        Ok(account)
    }

    fn catalog(&self, _page: Option<&str>) -> Result<CatalogPage> {
        volumes::forget_zones()?;
        catalog::load(self)
    }

    fn find_image(&self, image: &str, arch: &str) -> Result<String> {
        images::find(self, image, arch)
    }

    fn start_instances(&self, launch: &Launch, options: Options) -> Result<Started> {
        launch::start(self, launch, &options)
    }

    fn stop_instances(&self, ids: &[String]) -> Result<Vec<Failure>> {
        removal::stop(self, ids)
    }

    fn list_instances(&self, filter: &Filter, page: Option<&str>) -> Result<Page> {
        servers::list(self, filter, page)
    }

    fn release_instances(&self, ids: &[String]) -> Result<Vec<Failure>> {
        removal::release(self, ids)
    }

    fn sweep(&self) -> Result<Vec<Failure>> {
        Ok([floating::sweep(self)?, removal::sweep_root_volumes(self)?].concat())
    }
}

hostler_sdk::export!(OpenStack, firewall, public_addresses, storage);

//! Amazon EC2, through its Query API. The host signs the requests.

mod catalog;
mod devices;
mod errors;
mod firewall;
mod images;
mod instances;
mod launch;
mod network;
mod notes;
mod query;
mod settings;
mod volumes;

use hostler_sdk::{
    About, CatalogPage, Environment, Failure, Filter, Launch, Page, Provider, Result, Started,
};

use settings::{Options, Settings};

/// The mark: everything that we create has this tag, with the environment's id.
const ENVIRONMENT_TAG: &str = "hostler:environment";
const NONCE_TAG: &str = "hostler:nonce";

pub struct Ec2 {
    url: String,
    mark: String,
    settings: Settings,
}

impl Provider for Ec2 {
    const ABOUT: About = About {
        name: "ec2",
        version: env!("CARGO_PKG_VERSION"),
        description: "Amazon EC2",
        endpoints: &["ec2"],
        start_batch: 1000,
        // One call takes 200 filter values.
        id_batch: 200,
        max_user_data_bytes: 16 * 1024,
        features: &["idempotent-start", "partial-start", "spot", "idempotent-volumes"],
    };

    type Settings = Settings;
    type Options = Options;

    fn new(environment: Environment<Settings>) -> Result<Self> {
        let url = format!("{}/", environment.endpoint("ec2")?);
        Ok(Self { url, mark: environment.id, settings: environment.settings })
    }

    fn identify(&self) -> Result<String> {
        network::identify(self)
    }

    fn catalog(&self, page: Option<&str>) -> Result<CatalogPage> {
        catalog::page(self, page)
    }

    fn find_image(&self, image: &str, arch: &str) -> Result<String> {
        images::find(self, image, arch)
    }

    fn start_instances(&self, launch: &Launch, options: Options) -> Result<Started> {
        launch::start(self, launch, &options)
    }

    fn stop_instances(&self, ids: &[String]) -> Result<Vec<Failure>> {
        instances::terminate(self, ids)
    }

    fn list_instances(&self, filter: &Filter, page: Option<&str>) -> Result<Page> {
        instances::list(self, filter, page)
    }

    fn release_instances(&self, ids: &[String]) -> Result<Vec<Failure>> {
        instances::release(self, ids)
    }

    fn sweep(&self) -> Result<Vec<Failure>> {
        devices::forget_old_claims()?;
        volumes::forget_old_deletions().map(|()| Vec::new())
    }
}

hostler_sdk::export!(Ec2, firewall, storage);

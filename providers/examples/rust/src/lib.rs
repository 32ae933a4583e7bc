//! A Hostler provider for a small REST cloud. `wit/provider.wit` states the rules of each call.

mod api;
mod simulator;

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_sdk::http::Method;
use hostler_sdk::{
    About, Address, CatalogPage, Environment, Error, Failure, Filter, Instance, InstanceState,
    InstanceType, Launch, Offering, Page, Provider, Result, Scope, Started, each_id,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use api::Api;

/// While this is empty, the simulator answers. With "api" in it, requests go to that endpoint.
const ENDPOINTS: &[&str] = &[];

const MARK: &str = "hostler-environment";
const NONCE: &str = "hostler-nonce";

/// An environment's `settings`. The host checks them, and `provider inspect` shows them.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// The network that servers join.
    network: Option<String>,
}

/// A machine's `options`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Options {
    /// Whether the cloud backs the server up.
    #[serde(default)]
    backups: bool,
}

#[derive(Deserialize)]
struct Size {
    name: String,
    cores: u32,
    memory_mib: u64,
    price: f64,
    zones: Vec<String>,
}

#[derive(Deserialize)]
struct Server {
    id: String,
    status: String,
    size: String,
    zone: String,
    ip: Option<String>,
    labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Servers {
    servers: Vec<Server>,
    next: Option<String>,
}

#[derive(Deserialize)]
struct Named {
    id: String,
}

impl From<Server> for Instance {
    fn from(mut server: Server) -> Self {
        let state = match server.status.as_str() {
            "running" => InstanceState::Running,
            "off" => InstanceState::Stopped,
            "deleting" => InstanceState::Terminating,
            _ => InstanceState::Starting,
        };
        Self {
            nonce: server.labels.remove(NONCE).unwrap_or_default(),
            zone: server.zone,
            instance_type: server.size,
            addresses: Vec::from_iter(server.ip.map(|ip| Address { ip, scope: Scope::Public })),
            ..Self::new(server.id, state)
        }
    }
}

pub struct Cloud {
    api: Api,
    /// The environment's id. Whatever lacks it is someone else's.
    mark: String,
    settings: Settings,
}

impl Cloud {
    fn owns(&self, server: &Server) -> bool {
        server.labels.get(MARK) == Some(&self.mark)
    }

    fn by_label(&self, key: &str, value: &str, page: Option<&str>) -> Result<Page> {
        let label = format!("{key}={value}");
        let query = [("label", label.as_str()), ("after", page.unwrap_or_default())];
        let Servers { servers, next } = self.api.get("/servers", &query)?;
        let ours = servers.into_iter().filter(|server| self.owns(server));
        Ok(Page { instances: ours.map(Instance::from).collect(), next })
    }

    fn by_id(&self, id: &str) -> Result<Option<Instance>> {
        Ok(match self.api.find(&format!("/servers/{id}"))? {
            Some(server) => self.owns(&server).then(|| server.into()),
            // This cloud knows a server from its birth, so "not found" is its word that it is gone.
            None => Some(Instance::new(id, InstanceState::Terminated)),
        })
    }

    fn release(&self, id: &str) -> Result<()> {
        let path = format!("/servers/{id}");
        let ours = self.api.find(&path)?.filter(|server| self.owns(server));
        let Some(Server { mut labels, .. }) = ours else { return Ok(()) };
        labels.retain(|key, _| key != MARK && key != NONCE);
        self.api.change(Method::Put, &path, Some(json!({"labels": labels})))
    }
}

impl Provider for Cloud {
    const ABOUT: About = About {
        name: "acme",
        version: env!("CARGO_PKG_VERSION"),
        description: "Servers at acme",
        endpoints: ENDPOINTS,
        // One request makes one server. The host runs starts side by side.
        start_batch: 1,
        id_batch: 20,
        max_user_data_bytes: 32 * 1024,
        features: &[],
    };

    type Settings = Settings;
    type Options = Options;

    fn new(environment: Environment<Settings>) -> Result<Self> {
        let url = ENDPOINTS.first().map(|name| environment.endpoint(name)).transpose()?;
        let api = Api { url: url.map(String::from) };
        Ok(Self { api, mark: environment.id, settings: environment.settings })
    }

    fn identify(&self) -> Result<String> {
        Ok(self.api.get::<Named>("/account", &[])?.id)
    }

    fn catalog(&self, _page: Option<&str>) -> Result<CatalogPage> {
        let mut page = CatalogPage { types: Vec::new(), offerings: Vec::new(), next: None };
        for size in self.api.get::<Vec<Size>>("/sizes", &[])? {
            let offer = |zone| Offering { zone, instance_types: vec![size.name.clone()] };
            page.offerings.extend(size.zones.into_iter().map(offer));
            page.types.push(InstanceType {
                name: size.name,
                arch: "amd64".into(),
                cores: size.cores,
                memory_mib: size.memory_mib,
                root_disk_mib: None,
                gpus: 0,
                cost: size.price,
                by_name_only: false,
                flexible: false,
            });
        }
        Ok(page)
    }

    fn find_image(&self, image: &str, arch: &str) -> Result<String> {
        let query = [("name", &*image.replace('@', "-")), ("arch", arch)];
        let found = self.api.get::<Vec<Named>>("/images", &query)?.pop();
        Ok(found.ok_or_else(|| Error::invalid(format!("no image `{image}` for {arch}")))?.id)
    }

    fn start_instances(&self, launch: &Launch, options: Options) -> Result<Started> {
        // Both labels are on it from birth, so it is found even if the reply is lost.
        let mut labels = BTreeMap::from_iter(launch.tags.clone());
        labels.insert(MARK.into(), self.mark.clone());
        labels.insert(NONCE.into(), launch.nonce.clone());
        let wanted = json!({
            "name": launch.name,
            "size": launch.instance_type,
            "zone": launch.zone,
            "image": launch.image,
            "disk_mib": launch.root_disk_mib,
            "public": launch.public_address,
            "user_data": BASE64_STANDARD.encode(&launch.user_data),
            "network": self.settings.network,
            "backups": options.backups,
            "labels": labels,
        });
        let server: Server = self.api.create("/servers", wanted)?;
        Ok(Started { instances: vec![server.into()], complete: true })
    }

    fn stop_instances(&self, ids: &[String]) -> Result<Vec<Failure>> {
        Ok(each_id(ids, |id| self.api.change(Method::Delete, &format!("/servers/{id}"), None)))
    }

    fn list_instances(&self, filter: &Filter, page: Option<&str>) -> Result<Page> {
        match filter {
            Filter::All => self.by_label(MARK, &self.mark, page),
            Filter::Nonce(nonce) => self.by_label(NONCE, nonce, page),
            Filter::Ids(ids) => {
                let found = ids.iter().filter_map(|id| self.by_id(id).transpose());
                Ok(Page { instances: found.collect::<Result<_>>()?, next: None })
            }
        }
    }

    fn release_instances(&self, ids: &[String]) -> Result<Vec<Failure>> {
        Ok(each_id(ids, |id| self.release(id)))
    }
}

hostler_sdk::export!(Cloud);

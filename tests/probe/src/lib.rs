//! A third-party provider for tests. It passes each call to the test's own cloud as JSON, and
//! misbehaves when that cloud tells it to.

mod mischief;
mod storage;

use hostler_sdk::http::Request;
use hostler_sdk::{
    About, Address, CatalogPage, Environment, Error, ErrorKind, Failure, Filter, Instance,
    InstanceState, InstanceType, Launch, LiveOptions, Offering, Page, Provider, PublicAddresses,
    Result, Scope, Started,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(rename = "on-lost-reply")]
    on_lost_reply: Option<Blunder>,
}

/// What a wrong provider does when a request gets no reply.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Blunder {
    /// Says that nothing was done.
    Deny,
    Resend,
    /// Goes on as if the cloud had answered with nothing.
    Empty,
}

/// Of a machine, or of a volume.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<String>,
}

pub struct Probe {
    url: String,
    mark: String,
    settings: Settings,
    /// Kept, so that `confess` gives it away.
    _account: std::collections::BTreeMap<String, String>,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn maybe(value: &Value) -> Option<String> {
    value.as_str().map(String::from)
}

fn each<T>(list: &Value, convert: impl Fn(&Value) -> T) -> Vec<T> {
    list.as_array().into_iter().flatten().map(convert).collect()
}

fn error(value: &Value) -> Error {
    let kind = match value["kind"].as_str() {
        Some("throttled") => ErrorKind::Throttled,
        Some("not-ready") => ErrorKind::NotReady,
        Some("no-capacity") => ErrorKind::NoCapacity,
        Some("quota") => ErrorKind::Quota,
        Some("unauthorized") => ErrorKind::Unauthorized,
        Some("invalid") => ErrorKind::Invalid,
        _ => ErrorKind::Uncertain,
    };
    Error::new(kind, text(&value["message"]))
}

fn fault(of: &Value) -> Option<Error> {
    of["fault"].is_object().then(|| error(&of["fault"]))
}

fn query(filter: &Filter, page: Option<&str>) -> Value {
    match filter {
        Filter::All => json!({"page": page}),
        Filter::Ids(ids) => json!({"page": page, "ids": ids}),
        Filter::Nonce(nonce) => json!({"page": page, "nonce": nonce}),
    }
}

fn failure(value: &Value) -> Failure {
    error(value).of(text(&value["id"]))
}

fn instance(value: &Value) -> Instance {
    let address = |ip: &Value, scope| ip.as_str().map(|ip| Address { ip: ip.into(), scope });
    let addresses =
        [address(&value["public"], Scope::Public), address(&value["private"], Scope::Private)];
    Instance {
        id: text(&value["id"]),
        nonce: text(&value["nonce"]),
        zone: text(&value["zone"]),
        instance_type: "small".into(),
        state: match value["state"].as_str() {
            Some("running") => InstanceState::Running,
            Some("stopped") => InstanceState::Stopped,
            Some("failed") => InstanceState::Failed,
            Some("terminated") => InstanceState::Terminated,
            _ => InstanceState::Starting,
        },
        fault: fault(value),
        cloud_init_id: maybe(&value["cloud_init_id"]),
        dns_name: maybe(&value["name"]),
        addresses: addresses.into_iter().flatten().collect(),
        groups: Vec::new(),
    }
}

impl Probe {
    fn call(&self, name: &str, mut arguments: Value) -> Result<Value> {
        arguments["mark"] = self.mark.as_str().into();
        let send = || {
            let request = Request::post(format!("{}/{name}", self.url)).json(&arguments)?;
            let creates = matches!(name, "start" | "create-volume");
            if creates { request.create() } else { request.send() }
        };
        let response = match (send(), self.settings.on_lost_reply) {
            (Err(_), Some(Blunder::Deny)) => Err(Error::new(ErrorKind::NotReady, "try again"))?,
            (Err(_), Some(Blunder::Resend)) => send()?,
            (Err(_), Some(Blunder::Empty)) => return Ok(json!({"complete": true})),
            (outcome, _) => outcome?,
        };
        if !response.is_success() {
            return Err(error(&response.json()?));
        }
        let reply: Value = response.json()?;
        match reply["mischief"].as_str() {
            Some(what) => Err(mischief::commit(self, what, &reply)),
            None => Ok(reply),
        }
    }
}

impl Provider for Probe {
    const ABOUT: About = About {
        name: "probe",
        version: "1.0.0",
        description: "Does as the test's cloud says",
        endpoints: &["api"],
        start_batch: 100,
        id_batch: 100,
        max_user_data_bytes: 16 * 1024,
        // The host ignores the words in capitals. A test turns one on by rewriting it in the file.
        features: &["spot", "read-only-volumes", "IDEMPOTENT-START", "IDEMPOTENT-VOLUMES"],
    };

    type Settings = Settings;
    type Options = Options;

    fn new(environment: Environment<Settings>) -> Result<Self> {
        let url = environment.endpoint("api")?.into();
        let Environment { id, settings, account, .. } = environment;
        Ok(Self { url, mark: id, settings, _account: account })
    }

    fn identify(&self) -> Result<String> {
        Ok(text(&self.call("identify", json!({}))?))
    }

    fn catalog(&self, page: Option<&str>) -> Result<CatalogPage> {
        let small = InstanceType {
            name: "small".into(),
            arch: "amd64".into(),
            cores: 1,
            memory_mib: 1024,
            root_disk_mib: None,
            gpus: 0,
            cost: 1.0,
            flexible: false,
            by_name_only: false,
        };
        // A list of zones, or else a page that only leads on.
        let reply = self.call("zones", json!({"page": page}))?;
        let offering = |zone, name: String| Offering { zone, instance_types: vec![name] };
        let mut offerings = each(&reply, |zone| offering(text(zone), "small".into()));
        let padding = reply["padding"].as_u64().map(|bytes| "x".repeat(bytes as usize));
        offerings.extend(padding.map(|name| offering("padded".into(), name)));
        Ok(CatalogPage { types: vec![small], offerings, next: maybe(&reply["next"]) })
    }

    fn find_image(&self, image: &str, _arch: &str) -> Result<String> {
        Ok(text(&self.call("image", json!({"image": image}))?))
    }

    fn start_instances(&self, launch: &Launch, options: Options) -> Result<Started> {
        let Launch { nonce, count, zone, name, spot, image, .. } = launch;
        let user_data = String::from_utf8_lossy(&launch.user_data);
        let arguments = json!({
            "nonce": nonce, "count": count, "zone": zone, "name": name, "spot": spot,
            "image": image, "user_data": user_data, "options": options,
        });
        let reply = self.call("start", arguments)?;
        Ok(Started {
            instances: each(&reply["instances"], instance),
            complete: reply["complete"] == true,
        })
    }

    fn stop_instances(&self, ids: &[String]) -> Result<Vec<Failure>> {
        Ok(each(&self.call("stop", json!({"ids": ids}))?, failure))
    }

    fn list_instances(&self, filter: &Filter, page: Option<&str>) -> Result<Page> {
        let reply = self.call("list", query(filter, page))?;
        Ok(Page { instances: each(&reply["instances"], instance), next: maybe(&reply["next"]) })
    }

    fn release_instances(&self, ids: &[String]) -> Result<Vec<Failure>> {
        Ok(each(&self.call("release", json!({"ids": ids}))?, failure))
    }

    fn sweep(&self) -> Result<Vec<Failure>> {
        Ok(each(&self.call("sweep", json!({}))?, failure))
    }
}

impl PublicAddresses for Probe {
    fn assign(&self, instance: &str) -> Result<()> {
        self.call("assign", json!({"id": instance})).map(drop)
    }
}

impl LiveOptions for Probe {
    fn set_options(&self, instance: &str, options: Options) -> Result<()> {
        self.call("set-options", json!({"id": instance, "options": options})).map(drop)
    }
}

hostler_sdk::export!(Probe, public_addresses, live_options, storage);

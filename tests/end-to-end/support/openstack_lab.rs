//! A project of the test's own, on the OpenStack lab that `make test-labs` starts.

use serde_json::{Value, json};

use super::{Host, items, request, text};

const PASSWORD: &str = "lab-password";

pub struct Project {
    name: String,
    pub id: String,
    pub user: String,
    pub network: String,
}

fn url(service: &str) -> String {
    let first: u16 = std::env::var("LAB_PORT").map_or(24700, |port| port.parse().unwrap());
    let services = [
        ("keystone", "/v3"),
        ("glance", "/v2"),
        ("placement", ""),
        ("nova", "/v2.1"),
        ("neutron", "/v2.0"),
        ("cinder", "/v3"),
    ];
    let (port, (_, root)) =
        (first..).zip(services).find(|(_, (name, _))| *name == service).unwrap();
    format!("http://127.0.0.1:{port}{root}")
}

fn log_in(name: &str) -> axum::http::Response<String> {
    let domain = json!({"id": "default"});
    let identity = json!({"methods": ["password"], "password": {"user": {"name": name, "domain": domain, "password": PASSWORD}}});
    let login = json!({"auth": {"identity": identity, "scope": {"project": {"name": name, "domain": domain}}}});
    request("POST", &format!("{}/auth/tokens", url("keystone")), &[], login)
}

/// Logs in for every call, since the lab's tokens may last just a minute.
#[track_caller]
fn call_as(name: &str, method: &str, service: &str, path: &str, body: &Value) -> Value {
    let issued = log_in(name);
    let token = issued.headers()["x-subject-token"].to_str().unwrap();
    let headers = [("x-auth-token", token), ("x-openstack-nova-api-version", "2.61")];
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let reply = request(method, &format!("{}{path}", url(service)), &headers, body);
    assert!(reply.status().is_success(), "{method} {service} {path}: {}", reply.body());
    serde_json::from_str(reply.body()).unwrap_or_default()
}

impl Project {
    /// With one network, routed to the lab's external one.
    pub fn new() -> Self {
        let name = format!("test-{:08x}", fastrand::u32(..));
        let make = |kind: &str, fields: Value| {
            text(
                &Self::admin("POST", "keystone", &format!("/{kind}s"), &json!({kind: fields}))
                    [kind]["id"],
            )
        };
        let (id, user) = (
            make("project", json!({"name": name})),
            make("user", json!({"name": name, "password": PASSWORD})),
        );
        let member = text(
            &Self::admin("GET", "keystone", "/roles?name=member", &Value::Null)["roles"][0]["id"],
        );
        Self::admin(
            "PUT",
            "keystone",
            &format!("/projects/{id}/users/{user}/roles/{member}"),
            &Value::Null,
        );

        let mut project = Self { name, id, user, network: String::new() };
        let (network, subnet) = project.add_network("private", "10.77.0.0/22");
        let public = &project.list("neutron", "/networks?name=public", "networks")[0]["id"];
        let router = json!({"router": {"external_gateway_info": {"network_id": public}}});
        let router = text(&project.call("POST", "neutron", "/routers", &router)["router"]["id"]);
        project.call(
            "PUT",
            "neutron",
            &format!("/routers/{router}/add_router_interface"),
            &json!({"subnet_id": subnet}),
        );
        project.network = network;
        project
    }

    /// Gives the ids of the network and its subnet.
    pub fn add_network(&self, name: &str, cidr: &str) -> (String, String) {
        let network = text(
            &self.call("POST", "neutron", "/networks", &json!({"network": {"name": name}}))["network"]
                ["id"],
        );
        let subnet = json!({"subnet": {"network_id": network, "cidr": cidr, "ip_version": 4}});
        (network, text(&self.call("POST", "neutron", "/subnets", &subnet)["subnet"]["id"]))
    }

    #[track_caller]
    pub fn admin(method: &str, service: &str, path: &str, body: &Value) -> Value {
        call_as("admin", method, service, path, body)
    }

    #[track_caller]
    pub fn call(&self, method: &str, service: &str, path: &str, body: &Value) -> Value {
        call_as(&self.name, method, service, path, body)
    }

    /// Every page. `path` has a query already, if only an empty one.
    pub fn list(&self, service: &str, path: &str, key: &str) -> Vec<Value> {
        let mut all: Vec<Value> = Vec::new();
        loop {
            let marker =
                all.last().map(|last| format!("&marker={}", text(&last["id"]))).unwrap_or_default();
            let page = self.call("GET", service, &format!("{path}{marker}"), &Value::Null);
            all.extend_from_slice(items(&page[key]));
            if items(&page[key]).len() < 20 {
                return all;
            }
        }
    }

    pub fn token_seconds(&self) -> i64 {
        let issued: Value = serde_json::from_str(log_in(&self.name).body()).unwrap();
        let second =
            |key: &str| text(&issued["token"][key]).parse::<jiff::Timestamp>().unwrap().as_second();
        second("expires_at") - second("issued_at")
    }

    pub fn servers(&self) -> Vec<Value> {
        self.list("nova", "/servers/detail?", "servers")
    }

    /// Those of servers, and not the router's.
    pub fn ports(&self) -> Vec<Value> {
        let mut ports = self.list("neutron", "/ports?", "ports");
        ports.retain(|port| !text(&port["device_owner"]).starts_with("network:"));
        ports
    }

    pub fn floating_ips(&self) -> Vec<Value> {
        self.list("neutron", "/floatingips?", "floatingips")
    }

    /// All but the project's default one.
    pub fn groups(&self) -> Vec<Value> {
        let mut groups = self.list("neutron", "/security-groups?", "security_groups");
        groups.retain(|group| group["name"] != "default");
        groups
    }

    pub fn volumes(&self) -> Vec<Value> {
        self.list("cinder", &format!("/{}/volumes/detail?", self.id), "volumes")
    }

    pub fn set_volume_quota(&self, limits: &Value) {
        let path = format!("/os-quota-sets/{}", self.id);
        Self::admin("PUT", "cinder", &path, &json!({"quota_set": limits}));
    }

    /// Takes Cinder out of this project's catalog.
    pub fn hide_cinder(&self) {
        let all = Self::admin("GET", "keystone", "/endpoints", &Value::Null);
        let others = items(&all["endpoints"]).iter();
        for endpoint in others.filter(|one| !text(&one["url"]).starts_with(&url("cinder"))) {
            let path =
                format!("/OS-EP-FILTER/projects/{}/endpoints/{}", self.id, text(&endpoint["id"]));
            Self::admin("PUT", "keystone", &path, &Value::Null);
        }
    }

    #[track_caller]
    pub fn assert_empty(&self) {
        let left =
            [self.servers(), self.ports(), self.floating_ips(), self.volumes(), self.groups()]
                .concat();
        assert_eq!(left, Vec::<Value>::new());
    }

    pub fn set_quota(&self, service: &str, limits: &Value) {
        let (path, key) =
            if service == "nova" { ("os-quota-sets", "quota_set") } else { ("quotas", "quota") };
        Self::admin("PUT", service, &format!("/{path}/{}", self.id), &json!({key: limits}));
    }

    /// The `auth` of a cloud in clouds.yaml.
    pub fn auth(&self) -> Value {
        json!({"auth_url": url("keystone"), "username": self.name, "password": PASSWORD, "project_name": self.name})
    }

    pub fn environment(lines: &str) -> String {
        format!(
            "[environments.lab]\nprovider = 'openstack'\ncredentials = {{ type = 'openstack', cloud = 'lab' }}\n{lines}\n"
        )
    }

    pub fn host(&self, lines: &str) -> Host {
        let mut host = Host::new();
        host.write("clouds.yaml", json!({"clouds": {"lab": {"auth": self.auth()}}}).to_string());
        host.configure(&Self::environment(lines));
        host.start();
        host
    }
}

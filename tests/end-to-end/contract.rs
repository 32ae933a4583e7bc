//! One suite for every provider. It calls the component through the sandbox, with no provisioner.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use hostler_egress::Egress;
use hostler_model::catalog::Catalog;
use hostler_model::config::{Config, Source};
use hostler_model::launch::LaunchRequest;
use hostler_model::manifest::Feature;
use hostler_model::ports::Ports;
use hostler_model::provider::{
    CloudResult, ErrorKind, Filter, Instance, InstanceState, Provider, Scope,
};
use hostler_sandbox::{Binding, Sandbox};
use hostler_store::Store;
use serde_json::json;

use crate::support::{Ec2Lab, Host, Project, RUNTIME, eventually};

#[track_caller]
fn ok<T>(call: impl Future<Output = CloudResult<T>>) -> T {
    RUNTIME.block_on(call).unwrap()
}

#[track_caller]
fn refusal<T: std::fmt::Debug>(call: impl Future<Output = CloudResult<T>>) -> ErrorKind {
    RUNTIME.block_on(call).unwrap_err().kind
}

fn list(provider: &dyn Provider, filter: &Filter) -> Vec<Instance> {
    let mut page = ok(provider.list(filter, None));
    let mut all = page.content;
    while let Some(token) = page.next {
        page = ok(provider.list(filter, Some(&token)));
        all.extend(page.content);
    }
    all.retain(|instance| instance.state != InstanceState::Terminated);
    all
}

fn ids(instances: &[Instance]) -> BTreeSet<String> {
    instances.iter().map(|instance| instance.id.clone()).collect()
}

struct Subject {
    provider: Arc<dyn Provider>,
    /// Another environment in the same account.
    neighbour: Arc<dyn Provider>,
    idempotent: bool,
}

impl Subject {
    /// From the one environment of a host that is never started.
    async fn of(host: &Host) -> Self {
        let source =
            Source::new("hostler.toml", std::fs::read(host.path("hostler.toml")).unwrap()).unwrap();
        let config = Config::parse(&source).unwrap().environments.pop_first().unwrap().1;
        let (_, bytes) =
            hostler_bundled::COMPONENTS.iter().find(|(name, _)| *name == config.provider).unwrap();
        let component =
            Sandbox::new(Some(&host.path("cache"))).unwrap().load(bytes.to_vec()).await.unwrap();
        let store = Store::open(&host.path("hostler.db")).await.unwrap();
        let egress = Arc::new(
            Egress::new(&config, &component.manifest().endpoints, Path::new(&host.path("")))
                .await
                .unwrap(),
        );
        let bind = async |name: &str| {
            let (mark, state) = (
                store.admit(name, &config.provider).await.unwrap().mark,
                store.provider_state(name),
            );
            component.bind(Binding {
                mark,
                name: name.into(),
                settings: config.settings.clone(),
                egress: egress.clone(),
                state,
            })
        };
        let idempotent = component.manifest().has(Feature::IdempotentStart);
        Self { provider: bind("one").await, neighbour: bind("other").await, idempotent }
    }

    /// A launch of the cheapest type, from the provider's own catalog and images.
    fn launch(&self) -> LaunchRequest {
        let provider = &*self.provider;
        assert_eq!(ok(provider.identify()), ok(self.neighbour.identify()));
        let mut pages = vec![ok(provider.catalog(None))];
        while let Some(token) = pages.last().unwrap().next.clone() {
            pages.push(ok(provider.catalog(Some(&token))));
        }
        let catalog: Catalog = pages.into_iter().map(|page| page.content).collect();
        let cheapest = catalog.candidates(&Default::default()).unwrap().remove(0);
        assert!(cheapest.hardware.cores > 0 && cheapest.hardware.memory_mib >= 1024);
        assert_eq!(refusal(provider.find_image("no-such-image", "amd64")), ErrorKind::Invalid);
        LaunchRequest {
            name: "contract".into(),
            image: ok(provider.find_image("ubuntu@24.04", "amd64")),
            zone: cheapest.zones.first().unwrap().clone(),
            instance_type: cheapest.name,
            public_address: Some(true),
            ..LaunchRequest::default()
        }
    }

    /// Gives the id of a group that is closed again.
    fn groups_hold_exactly_their_rules(&self) -> String {
        let firewall = self.provider.firewall().unwrap();
        let group = ok(firewall.ensure_group("first"));
        assert_eq!((&ok(firewall.ensure_group("first")), group.openings.len()), (&group, 0));
        assert_eq!(ok(self.neighbour.firewall().unwrap().list_groups()), []);

        let mut ports = Ports::default();
        for request in ["22 from 192.0.2.0/24", "1-65535/udp from 2001:db8::/32", "icmp"] {
            ports.open(&request.parse().unwrap()).unwrap();
        }
        let rules = Vec::from_iter(ports.rules().iter().copied());
        // The second call has one rule that is there already.
        ok(firewall.open_ports(&group.id, &rules[..1]));
        ok(firewall.open_ports(&group.id, &rules));
        let openings = ok(firewall.list_groups()).remove(0).openings;
        assert_eq!(
            &openings.iter().map(|one| one.rule.unwrap()).collect::<BTreeSet<_>>(),
            ports.rules()
        );
        let handles: Vec<_> = openings.into_iter().map(|opening| opening.handle).collect();
        ok(firewall.close_ports(&group.id, &handles[..1]));
        ok(firewall.close_ports(&group.id, &handles));
        assert_eq!(ok(firewall.list_groups()), std::slice::from_ref(&group));
        group.id
    }

    fn launches_are_found_by_mark_nonce_and_id(&self, template: &LaunchRequest) -> Vec<String> {
        let provider = &*self.provider;
        let mut all = BTreeSet::new();
        for count in [3, 1] {
            let nonce = format!("contract-{}", uuid::Uuid::new_v4());
            let launch = LaunchRequest { nonce: nonce.clone(), count, ..template.clone() };
            let started = ok(provider.start(&launch));
            assert!(started.complete && started.instances.len() == count as usize);
            if self.idempotent {
                assert_eq!(ids(&ok(provider.start(&launch)).instances), ids(&started.instances));
            }
            assert_eq!(ids(&list(provider, &Filter::Nonce(nonce))), ids(&started.instances));
            all.extend(ids(&started.instances));
        }
        assert_eq!(ids(&list(provider, &Filter::All)), all);
        let by_id = Filter::Ids(all.iter().cloned().collect());
        assert_eq!(
            [list(&*self.neighbour, &Filter::All), list(&*self.neighbour, &by_id)].concat(),
            []
        );
        eventually("all ran", || {
            list(provider, &by_id).iter().filter(|one| one.state == InstanceState::Running).count()
                == 4
        });
        for instance in list(provider, &by_id) {
            let LaunchRequest { zone, instance_type, groups, .. } = template;
            assert_eq!(
                (&instance.zone, &instance.instance_type, &instance.groups),
                (zone, instance_type, groups)
            );
            assert!(!instance.addresses.is_empty());
        }
        all.into_iter().collect()
    }

    fn run(&self) {
        let (provider, firewall) = (&*self.provider, self.provider.firewall().unwrap());
        let launch = self.launch();
        let first = self.groups_hold_exactly_their_rules();
        let all = self.launches_are_found_by_mark_nonce_and_id(&LaunchRequest {
            groups: vec![first.clone()],
            ..launch
        });
        let one = || list(provider, &Filter::Ids(all[..1].into())).remove(0);

        if let Some(addresses) = provider.public_addresses() {
            ok(addresses.assign(&all[0]));
            ok(addresses.assign(&all[0]));
        }
        eventually("it had a public address", || one().addresses[0].scope == Scope::Public);

        let second = ok(firewall.ensure_group("second")).id;
        for _ in 0..2 {
            ok(firewall.change_groups(
                &all[0],
                std::slice::from_ref(&second),
                std::slice::from_ref(&first),
            ));
        }
        assert_eq!(one().groups, std::slice::from_ref(&second));
        assert_eq!(refusal(firewall.delete_group(&second)), ErrorKind::NotReady);

        for _ in 0..2 {
            assert_eq!(ok(provider.release(&all[3..])), []);
        }
        assert_eq!(Vec::from_iter(ids(&list(provider, &Filter::All))), all[..3]);
        assert_eq!(list(provider, &Filter::Ids(all[3..].into())), []);

        // An id that never was does not hold up the others.
        let unknown = format!("{}999", &all[0][..all[0].len() - 3]);
        for _ in 0..2 {
            let failures = ok(provider.stop(&[&all[..], std::slice::from_ref(&unknown)].concat()));
            assert!(
                failures
                    .iter()
                    .all(|one| one.id == unknown && one.error.kind == ErrorKind::NotReady)
            );
            eventually("all were gone", || list(provider, &Filter::Ids(all.clone())).is_empty());
        }
        for group in [&first, &second, &first] {
            eventually("the group went", || RUNTIME.block_on(firewall.delete_group(group)).is_ok());
        }
        assert_eq!((ok(provider.sweep()), ok(firewall.list_groups())), (Vec::new(), Vec::new()));
    }
}

fn keeps_the_contract(host: &Host) {
    RUNTIME.block_on(Subject::of(host)).run();
}

#[test]
fn the_dummy_keeps_the_contract() {
    let host = Host::new();
    host.configure(&Host::demo(""));
    keeps_the_contract(&host);
}

#[test]
fn ec2_keeps_the_contract() {
    let lab = Ec2Lab::up();
    let host = lab.unstarted_host("");
    let (key, secret) =
        (&host.variables["AWS_ACCESS_KEY_ID"], &host.variables["AWS_SECRET_ACCESS_KEY"]);
    host.write(
        "keys",
        format!("[default]\naws_access_key_id = {key}\naws_secret_access_key = {secret}\n"),
    );
    let environment = Ec2Lab::environment(&format!("endpoints = {{ ec2 = '{}' }}", lab.endpoint));
    host.configure(
        &environment.replace("type = 'aws'", "type = 'aws', file = 'keys', region = 'us-east-1'"),
    );
    keeps_the_contract(&host);
    assert!(lab.live().is_empty());
}

#[test]
#[ignore = "needs the OpenStack lab: make test-labs"]
fn openstack_keeps_the_contract() {
    let (project, host) = (Project::new(), Host::new());
    host.write("clouds.yaml", json!({"clouds": {"lab": {"auth": project.auth()}}}).to_string());
    host.configure(
        &Project::environment("").replace("cloud = 'lab'", "cloud = 'lab', file = 'clouds.yaml'"),
    );
    keeps_the_contract(&host);
    project.assert_empty();
}

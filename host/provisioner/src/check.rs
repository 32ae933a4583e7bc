//! Tries out an environment with calls that only read.

use hostler_model::api::Finding;
use hostler_model::catalog::{Catalog, Fetched};
use hostler_model::provider::ErrorKind;
use hostler_model::size::Mib;
use hostler_model::spec::Spec;
use hostler_model::text::{count, some_of};
use hostler_store::{Result, Store};

use crate::Assignment;
use crate::cloud::Cloud;

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn passed(&mut self, check: &str, detail: impl ToString) {
        self.0.push(Finding { check: check.into(), ok: true, detail: detail.to_string() });
    }

    fn failed(&mut self, check: &str, detail: impl ToString) {
        self.0.push(Finding { check: check.into(), ok: false, detail: detail.to_string() });
    }
}

/// The environment's loop is told, so that it takes up a newer catalog or another account.
pub async fn check(store: &Store, assignment: &Assignment, spec: &Spec) -> Result<Vec<Finding>> {
    let (configured, cloud) = (&assignment.configured, assignment.cloud(store).await?);
    let pinned = store.read().await?.environment(&configured.name).await?.identity;
    let (mut findings, mut fetched) = (Findings::default(), None);
    match cloud.identify().await {
        Ok(account) => {
            findings.passed("endpoints", "the cloud answers");
            match pinned.as_ref().filter(|pinned| **pinned != account) {
                None => findings.passed("credentials", format!("they reach {account}")),
                Some(pinned) => {
                    findings.failed("credentials", format!("they reach {account}, not {pinned}"))
                }
            }
            let catalog =
                check_machine(&cloud, spec, &mut findings).await.filter(|one| !one.is_empty());
            fetched = catalog.map(|catalog| Fetched::now(catalog, configured, Some(account)));
            if configured.manages_ports() {
                match cloud.list_groups().await {
                    Ok(groups) => findings
                        .passed("firewall", format!("{} of ours", count(groups.len(), "group"))),
                    Err(error) => findings.failed("firewall", error),
                }
            }
        }
        Err(error) if error.kind == ErrorKind::Unauthorized => {
            findings.failed("credentials", error)
        }
        Err(error) => findings.failed("endpoints", error),
    }

    let mut order = store.order(&configured.name).await?;
    order.ledger.environment.checked = order.ledger.environment.revision;
    if let Some(fetched) = fetched.filter(|one| one.is_for(configured, pinned.as_deref())) {
        order.save_catalog(&fetched).await?;
    }
    order.commit().await?;
    Ok(findings.0)
}

async fn check_machine(cloud: &Cloud, spec: &Spec, findings: &mut Findings) -> Option<Catalog> {
    let mut arch = spec.constraints.arch.clone().unwrap_or_else(|| "amd64".into());
    let catalog = cloud.catalog().await;
    match &catalog {
        // Providers resolve the network in their settings to learn which zones it reaches.
        Err(error) if error.kind == ErrorKind::Invalid => findings.failed("network", error),
        Err(error) => findings.failed("catalog", error),
        Ok(catalog) => {
            findings.passed("network", format!("usable in {}", some_of(catalog.zones(), 12)));
            findings.passed("catalog", count(catalog.len(), "instance type"));
            match catalog.candidates(&spec.constraints) {
                Err(cause) => findings.failed("constraints", cause),
                Ok(candidates) => {
                    let (name, hardware) = (&candidates[0].name, &candidates[0].hardware);
                    let (cores, memory) = (count(hardware.cores, "core"), Mib(hardware.memory_mib));
                    findings.passed(
                        "constraints",
                        format!("the cheapest fit is {name}: {cores}, {memory}"),
                    );
                    arch.clone_from(&hardware.arch);
                }
            }
        }
    }
    match cloud.find_image(&spec.image, &arch).await {
        Ok(id) => findings.passed("image", format!("{} is {id}", spec.image)),
        Err(error) => findings.failed("image", error),
    }
    catalog.ok()
}

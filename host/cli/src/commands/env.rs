use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hostler_model::api::{
    Accepted, CheckEnvironment, DestroyEnvironment, EnvironmentView, Finding, MachineQuery,
    StatusView,
};
use hostler_model::constraints::Constraints;
use hostler_model::text::count;

use super::wait::{Goal, duration};
use super::{Session, status};
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the environments
    List,
    /// Try the credentials, endpoints, network, constraints and image, and start nothing
    Check {
        /// [default: all]
        name: Option<String>,
        /// Try this image instead of the environment's
        #[arg(long)]
        image: Option<String>,
        /// Try these constraints over the environment's
        #[arg(long)]
        constraints: Option<Constraints>,
    },
    /// Change nothing in the cloud until resumed
    Pause { name: String },
    /// End a pause, release the brake, audit now, and try again whatever waits
    Resume { name: String },
    /// Remove all that the environment holds, and leave it configured
    Destroy(Destroy),
}

#[derive(clap::Args)]
pub struct Destroy {
    name: String,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Forget the machines now, for a cloud that cannot be reached; their instances are terminated if it ever can
    #[arg(long)]
    force: bool,
    /// Return once the order is on record
    #[arg(long)]
    no_wait: bool,
    /// Give up waiting after this long; the work goes on
    #[arg(long, default_value = "15m", value_parser = duration)]
    timeout: Duration,
}

impl Session {
    pub(super) async fn env(&self, command: Command) -> Result<()> {
        match command {
            Command::List => {
                let all: Vec<EnvironmentView> = self.client.get(&["environments"], &()).await?;
                self.show(&all, |all| status::environments(all))
            }
            Command::Check { name, image, constraints } => {
                self.check(
                    name,
                    &CheckEnvironment { image, constraints: constraints.unwrap_or_default() },
                )
                .await
            }
            Command::Pause { name } => self.switch(&name, "pause").await,
            Command::Resume { name } => self.switch(&name, "resume").await,
            Command::Destroy(options) => self.destroy(options).await,
        }
    }

    async fn summary(&self, environment: Option<&str>) -> Result<StatusView> {
        let query = MachineQuery {
            environment: environment.map(String::from),
            limit: Some(0),
            ..Default::default()
        };
        self.client.get(&["status"], &query).await
    }

    async fn switch(&self, name: &str, verb: &str) -> Result<()> {
        let view: EnvironmentView = self.client.post(&["environments", name, verb], &()).await?;
        self.show(&view, |view| {
            let detail =
                view.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
            format!("{name} is {}{detail}.", view.state)
        })
    }

    async fn check(&self, name: Option<String>, request: &CheckEnvironment) -> Result<()> {
        let status = self.summary(name.as_deref()).await?;
        if let Some(error) = status.config_error {
            bail!("the configuration is refused: {error}");
        }
        ensure!(!status.environments.is_empty(), "no environment is configured");
        let mut all = BTreeMap::<String, Vec<Finding>>::new();
        // A host that has yet to check in is no fault of the configuration.
        let asked = |one: &EnvironmentView| one.host.is_none() || name.is_some();
        for EnvironmentView { name, .. } in status.environments.into_iter().filter(asked) {
            let findings = self.client.post(&["environments", &name, "check"], request).await?;
            all.insert(name, findings);
        }
        let findings =
            || all.iter().flat_map(|(name, findings)| findings.iter().map(move |one| (name, one)));
        let row = |(name, one): (&String, &Finding)| {
            [
                name.clone(),
                one.check.clone(),
                if one.ok { "ok" } else { "FAILED" }.into(),
                one.detail.clone(),
            ]
        };
        self.show(&all, |_| {
            output::table(["ENVIRONMENT", "CHECK", "RESULT", "DETAIL"], findings().map(row))
        })?;
        let failed = findings().filter(|(_, one)| !one.ok);
        let failed: Vec<_> = failed.map(|(name, one)| format!("{} of {name}", one.check)).collect();
        ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
        Ok(())
    }

    async fn destroy(&self, Destroy { name, yes, force, no_wait, timeout }: Destroy) -> Result<()> {
        if !yes {
            let mut going = self.summary(Some(&name)).await?.environments;
            for derived in self.summary(None).await?.environments {
                if let Some(host) = derived.host
                    && self.detail(&host.to_string()).await?.machine.environment == name
                {
                    going.push(derived);
                }
            }
            let machines: u64 = going.iter().flat_map(|one| one.counts.values()).sum();
            let volumes = match going.iter().map(|one| one.volumes).sum() {
                0_u64 => String::new(),
                volumes => format!(", and {} with all their data", count(volumes, "volume")),
            };
            output::confirm(&format!(
                "destroy all that {name} holds: {}{volumes}",
                count(machines, "machine")
            ))?;
        }
        let path = ["environments", &name, "destroy"];
        let accepted: Accepted = self.client.post(&path, &DestroyEnvironment { force }).await?;
        self.show(&accepted, |accepted| {
            format!("Removing {}.", output::machines(&accepted.machines))
        })?;
        output::notes(&accepted.notes);
        if no_wait || force {
            return Ok(());
        }
        self.reach(&Goal::environment(&name, accepted.count), timeout).await?;
        let remains: Vec<_> = self
            .summary(Some(&name))
            .await?
            .environments
            .iter()
            .flat_map(status::remains)
            .collect();
        match remains.as_slice() {
            [] => self.tell(format!("Destroyed: the cloud shows nothing of {name}.")),
            _ if self.json => {
                output::notes(&remains);
                Ok(())
            }
            _ => self
                .tell(format!("The machines are gone. This remains:\n  {}", remains.join("\n  "))),
        }
    }
}

//! Ties the environments of containers to the machines that host them. Containers themselves are
//! provisioned by the same loop as any machine.

use std::collections::HashMap;
use std::time::Duration;

use hostler_model::containers::{Hosting, Standing};
use hostler_model::deployment::Configured;
use hostler_model::environment::Environment;
use hostler_model::ledger::Removal;
use hostler_model::machine::{Machine, Phase};
use hostler_store::{MachineFilter, Result, Store};
use tokio::time::Instant;

/// An environment's record outlasts its host by this, since requests may still name it.
const RECORD_LINGERS: Duration = Duration::from_secs(120);

pub struct Hosts {
    store: Store,
    /// Environments whose host is gone, and since when they have had no loop.
    ended: HashMap<String, Instant>,
}

/// What [`Hosts::survey`] found.
#[derive(Default)]
pub struct Survey {
    /// The environments that should have a loop.
    pub derived: Vec<Configured>,
    hostless: Vec<String>,
}

impl Hosts {
    pub fn new(store: Store) -> Self {
        Self { store, ended: HashMap::new() }
    }

    /// Passes on what has become of each host. `hosting` is asked with a host's environment.
    pub async fn survey<'a>(
        &self,
        hosting: impl Fn(&str) -> Option<&'a Hosting>,
    ) -> Result<Survey> {
        let (all, mut survey) =
            (self.store.read().await?.derived_environments().await?, Survey::default());
        let mut paused = HashMap::new();
        for (environment, host) in all {
            let Some(host) = host.filter(|host| !matches!(host.phase, Phase::Dying | Phase::Dead))
            else {
                survey.hostless.push(environment.name);
                continue;
            };
            if !paused.contains_key(&host.environment) {
                let own = self.store.read().await?.environment(&host.environment).await?;
                paused.insert(own.name, own.paused);
            }
            self.follow_pause(&environment, paused[&host.environment]).await?;
            if host.awaits_containers {
                self.empty(&environment, &host).await?;
            }
            let Some(hosting) = hosting(&host.environment) else { continue };
            let standing = hosting.standing(&host);
            if let Standing::Refused(why) = &standing
                // A lost host may yet return, and its containers with it.
                && host.phase != Phase::Lost
            {
                self.give_up(&environment.name, why).await?;
            }
            survey.derived.push(hosting.derive(host.id, &standing));
        }
        Ok(survey)
    }

    async fn follow_pause(&self, environment: &Environment, paused: bool) -> Result<()> {
        if environment.host_paused == paused {
            return Ok(());
        }
        let mut order = self.store.order(&environment.name).await?;
        (order.ledger.environment.host_paused, order.ledger.environment.paused) = (paused, paused);
        order.ledger.note_environment(if paused {
            "paused with its host's"
        } else {
            "resumed with its host's"
        });
        order.commit().await.map(drop)
    }

    /// Removes a removed host's containers, and lets it go on once they are gone.
    async fn empty(&self, environment: &Environment, host: &Machine) -> Result<()> {
        if self.store.read().await?.holds_nothing(&environment.name).await? {
            let mut order = self.store.order(&host.environment).await?;
            order.load_machines(&[host.id]).await?;
            order.ledger.machines.values_mut().for_each(|host| host.awaits_containers = false);
            order.commit().await?;
        } else if !environment.destroying {
            let removal = Removal { keep_instance: host.keep_instance, ..Removal::default() };
            self.store.destroy(&environment.name, removal).await?;
        }
        Ok(())
    }

    async fn give_up(&self, environment: &str, why: &str) -> Result<()> {
        let census = self.store.read().await?.census(environment).await?;
        if census.count(|slot| !matches!(slot.phase, Phase::Refused | Phase::Terminated)) == 0 {
            return Ok(());
        }
        let (mut order, mut after) = (self.store.order(environment).await?, None);
        loop {
            let ids = order.load_page(MachineFilter { after, ..Default::default() }).await?;
            let Some(last) = ids.last() else { return order.commit().await.map(drop) };
            after = Some(*last);
            ids.into_iter().for_each(|id| order.ledger.lose_with_host(id, why));
            order.flush().await?;
        }
    }

    /// Forgets what was on hosts that are gone. Their loops must have ended.
    pub async fn clear_away(&mut self, survey: &Survey) -> Result<()> {
        for name in &survey.hostless {
            match self.ended.get(name) {
                None => {
                    self.store.empty_environment(name).await?;
                    self.ended.insert(name.clone(), Instant::now());
                }
                Some(since) if since.elapsed() > RECORD_LINGERS => {
                    self.store.delete_environment(name).await?;
                    self.ended.remove(name);
                }
                Some(_) => {}
            }
        }
        Ok(())
    }
}

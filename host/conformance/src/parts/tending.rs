//! The parts that do one thing to one instance: `addresses`, `options` and `release`.

use std::slice::from_ref;

use hostler_model::launch::LaunchRequest;
use hostler_model::manifest::Interface;
use hostler_model::provider::{Filter, Instance, Scope};

use crate::made::Made;
use crate::patience::seen;
use crate::report::{Outcome, require};
use crate::{Rule, Suite};

fn public_addresses(instance: &Instance) -> Vec<String> {
    let public = instance.addresses.iter().filter(|one| one.scope == Scope::Public);
    public.map(|one| one.ip.to_string()).collect()
}

impl Suite {
    pub(crate) async fn addresses(&self) -> Option<()> {
        self.check(Rule::PublicAddress, self.gives_one_address()).await
    }

    pub(crate) async fn options(&self) -> Option<()> {
        self.check(Rule::SetOptions, self.sets_options()).await
    }

    pub(crate) async fn release(&self) -> Option<()> {
        self.check(Rule::Release, self.releases()).await
    }

    async fn gives_one_address(&self) -> Outcome {
        let request = LaunchRequest { public_address: Some(true), ..self.request(1).await? };
        let id = self.start_one(&request).await?;
        let assign = async || {
            if self.subject.manifest.exports(Interface::PublicAddresses) {
                self.insist(async || self.cloud.assign_address(&id).await).await?;
            }
            let lacks = |one: &Instance| {
                Ok(public_addresses(one).is_empty().then(|| "has no public address".into()))
            };
            self.until_one(&id, lacks).await.map(|one| public_addresses(&one).join(", "))
        };
        let (first, second) = (assign().await?, assign().await?);
        require!(first == second, "{id} had {first}, and after the repeat {second}");
        self.remove::<Instance>(&[id].into()).await?;
        Ok(first)
    }

    /// The contract has no call that reads options back.
    async fn sets_options(&self) -> Outcome {
        let (id, changed) = (self.shared_instance().await?, self.choices.live_options.as_ref());
        for options in changed.into_iter().chain([&self.subject.config.options]) {
            self.twice(async || self.cloud.set_options(&id, options).await).await?;
            self.until_running(&id).await?;
        }
        Ok(match changed {
            Some(_) => "changed, and changed back".into(),
            None => "set to what they were; to try a change, give --live-options".into(),
        })
    }

    async fn releases(&self) -> Outcome {
        let request = self.request(1).await?;
        let id = self.start_one(&request).await?;
        self.holdings.borrow_mut().released = Some(id.clone());
        self.twice(async || {
            let failures = self.cloud.release(from_ref(&id)).await?;
            failures.into_iter().next().map_or(Ok(()), |failure| Err(failure.error))
        })
        .await?;
        for filter in [Filter::All, Filter::Nonce(request.nonce), Filter::Ids(vec![id.clone()])] {
            self.until(async || {
                let all = self.list_whole::<Instance>(filter.clone()).await?;
                let shown = all.iter().find(|one| one.id == id);
                let is_ended = shown.is_some_and(|one| one.is_gone() || one.is_going());
                require!(!is_ended, "the released {id} is listed as terminated");
                seen(shown.is_none(), || format!("{id} is still listed"))
            })
            .await?;
        }
        let shared = self.shared.borrow().clone();
        if let Some(shared) = shared {
            self.until_running(&shared).await?;
        }
        Ok(format!("{id} is no longer listed"))
    }
}

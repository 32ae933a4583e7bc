//! The parts that do one thing to one instance: `addresses` and `options`.

use hostler_model::launch::LaunchRequest;
use hostler_model::manifest::Interface;
use hostler_model::provider::{Instance, Scope};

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
}

//! Calls of which one request reaches the cloud and gets no reply.

use hostler_model::launch::LaunchRequest;
use hostler_model::provider::{CloudError, ErrorKind, Filter, Instance};
use hostler_model::text::{count, some_of};

use crate::faults::MOST_LOSSES;
use crate::made::{Ids, Made, ids};
use crate::report::{Outcome, Trial, Unmet, describe, require};
use crate::{Rule, Suite};

impl Suite {
    pub(crate) async fn lost_replies(&self) -> Option<()> {
        self.check(Rule::LostList, self.loses_lists()).await;
        let lost_start = async {
            // The provider has then made the look-ups that it keeps, and goes straight to the start.
            self.shared_instance().await?;
            self.loses_creations::<Instance>().await
        };
        self.check(Rule::LostStart, lost_start).await
    }

    async fn loses_lists(&self) -> Outcome {
        let id = self.shared_instance().await?;
        let mut losses = 0;
        for filter in [Filter::All, Filter::Ids(vec![id.clone()])] {
            self.lists_exactly::<Instance>(&filter, &[id.clone()].into()).await?;
            for spared in 0..MOST_LOSSES {
                let list = self.cloud.list::<Instance>(filter.clone());
                let (outcome, true) = self.subject.faults.losing_in_read(spared, list).await else {
                    break;
                };
                losses += 1;
                let shows =
                    |all: Vec<Instance>| all.iter().any(|one| one.id == id && !one.is_gone());
                let is_sound = outcome.ok().is_none_or(shows);
                require!(
                    is_sound,
                    "with a reply lost, a list succeeded and did not show {id} alive"
                );
            }
        }
        if losses == 0 {
            return Err(Unmet::Untried("the provider lists with no HTTP request".into()));
        }
        Ok(format!("{} hid nothing", count(losses, "lost answer")))
    }

    /// Loses the reply to the call's first write, then in a new call the reply after that, and so
    /// on: any of them may be the one that creates, or one that follows it.
    pub(super) async fn loses_creations<T: Made>(&self) -> Outcome {
        let (mut tries, mut made, mut came_of_losses) = (Vec::new(), Ids::new(), 0);
        for spared in 0..MOST_LOSSES {
            let request = self.request(1).await?;
            let (outcome, was_lost) =
                self.subject.faults.losing_in_write(spared, self.create::<T>(&request)).await;
            if !was_lost {
                made.extend(ids(&outcome?.0));
                break;
            }
            // The provider's word that nothing was made is what is on trial.
            let promised_nothing =
                outcome.as_ref().is_ok_and(|(made, all)| *all && made.is_empty());
            let error = outcome.err().or(promised_nothing.then(|| {
                CloudError::new(ErrorKind::NoCapacity, "a complete reply with no instance")
            }));
            if error.is_some() {
                self.holdings.borrow_mut().in_doubt.insert((T::KIND, request.nonce.clone()));
            }
            tries.push((request, error));
        }
        for (request, error) in &tries {
            let is_uncertain = error.as_ref().is_some_and(|one| one.kind == ErrorKind::Uncertain);
            if is_uncertain && self.is_idempotent::<T>() {
                self.make::<T>(request).await?;
            }
        }
        self.settle::<T>().await?;
        for (request, error) in &tries {
            let came = self.judge::<T>(request, error.as_ref()).await?;
            came_of_losses += came.len();
            made.extend(came);
        }
        self.remove::<T>(&made).await?;
        match came_of_losses {
            _ if tries.is_empty() => {
                Err(Unmet::Untried("the provider creates with no HTTP request that writes".into()))
            }
            0 => Err(Unmet::Untried(format!("none of the lost replies was for a new {}", T::KIND))),
            _ => Ok(format!("{} made, none twice or denied", count(came_of_losses, T::KIND))),
        }
    }

    /// What came of a call that lost a reply, if that fits what the provider said.
    async fn judge<T: Made>(
        &self,
        request: &LaunchRequest,
        error: Option<&CloudError>,
    ) -> Trial<Ids> {
        let came = ids(&self.list::<T>(Filter::Nonce(request.nonce.clone())).await?);
        let named = some_of(&came, 5);
        require!(came.len() <= 1, "a reply was lost, and one request for one made {named}");
        if let Some(error) = error.filter(|error| error.kind != ErrorKind::Uncertain) {
            let said = describe(error);
            require!(
                came.is_empty(),
                "a reply was lost, the cloud made {named}, and the provider said {said}"
            );
        }
        Ok(came)
    }
}

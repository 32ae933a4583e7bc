//! Taking the mark off an instance, without leaving it running for ever.

use std::slice::from_ref;

use hostler_model::provider::{CloudResult, Failure, Filter, Instance};

use crate::made::{Made, Released};
use crate::patience::seen;
use crate::report::{Outcome, Trial, Unmet, describe, require};
use crate::{Rule, Suite};

fn of_one(outcome: CloudResult<Vec<Failure>>) -> CloudResult<()> {
    outcome?.into_iter().next().map_or(Ok(()), |failure| Err(failure.error))
}

impl Suite {
    pub(crate) async fn release(&self) -> Option<()> {
        self.check(Rule::Release, self.releases()).await
    }

    async fn releases(&self) -> Outcome {
        let bystander = self.shared_instance().await?;
        let request = self.request(1).await?;
        let id = self.start_one(&request).await?;
        let _uninterrupted = self.uninterrupted.lock().await;
        let release = self.takes_mark_off(&id, &request.nonce);
        match self.calls_a_cloud() {
            true => self.during_stop(&id, release).await?,
            false => release.await?,
        }
        self.until_running(&bystander).await?;
        Ok(format!("{id} is no longer listed"))
    }

    /// A careful provider stops nothing that lacks the mark. So the stop begins first, and its
    /// write is held up, after any look at the mark, until the release has been tried.
    async fn during_stop(
        &self,
        id: &String,
        release: impl Future<Output = Trial<()>>,
    ) -> Trial<()> {
        let stop = self.cloud.stop(from_ref(id));
        let (stopped, released) = self.subject.faults.holding_write(stop, release).await;
        let stopped = of_one(stopped);
        let Some(released) = released else {
            stopped?;
            return Err(Unmet::Untried(
                "the provider stops with no HTTP request that writes".into(),
            ));
        };
        let why_left = stopped
            .err()
            .map(|error| format!("its mark is off, and its stop failed with {}", describe(&error)));
        self.holdings.borrow_mut().released = Some(Released { id: id.clone(), why_left });
        released
    }

    async fn takes_mark_off(&self, id: &String, nonce: &str) -> Trial<()> {
        let why_left = Some("its mark may be off, and its stop has not been answered".into());
        self.holdings.borrow_mut().released = Some(Released { id: id.clone(), why_left });
        self.twice(async || of_one(self.cloud.release(from_ref(id)).await)).await?;
        for filter in [Filter::All, Filter::Nonce(nonce.into()), Filter::Ids(vec![id.clone()])] {
            self.until(async || {
                let all = self.list_whole::<Instance>(filter.clone()).await?;
                let shown = all.iter().find(|one| one.id == *id);
                let is_ended = shown.is_some_and(|one| one.is_gone() || one.is_going());
                require!(!is_ended, "the released {id} is listed as terminated");
                seen(shown.is_none(), || format!("{id} is still listed"))
            })
            .await?;
        }
        Ok(())
    }
}

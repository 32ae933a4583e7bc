//! Taking the mark off an instance, without leaving it running for ever.

use std::slice::from_ref;

use hostler_model::provider::{Filter, Instance};

use crate::made::Made;
use crate::patience::seen;
use crate::report::{Outcome, Trial, Unmet, require};
use crate::{Rule, Suite};

impl Suite {
    pub(crate) async fn release(&self) -> Option<()> {
        self.check(Rule::Release, self.releases()).await
    }

    /// A careful provider stops nothing that lacks the mark. So the stop begins first, and its
    /// write is held up, after any look at the mark, until the release has been tried.
    async fn releases(&self) -> Outcome {
        let request = self.request(1).await?;
        let id = self.start_one(&request).await?;
        let faults = &self.subject.faults;
        let _uninterrupted = self.uninterrupted.lock().await;
        let release = self.takes_mark_off(&id, &request.nonce);
        if faults.has_seen_write() {
            let unheld =
                || Unmet::Untried("the provider stops with no HTTP request that writes".into());
            faults
                .holding_write(self.cloud.stop(from_ref(&id)), release)
                .await
                .ok_or_else(unheld)??;
        } else {
            release.await?;
        }
        let other = self.shared.borrow().clone();
        if let Some(other) = other {
            self.until_running(&other).await?;
        }
        Ok(format!("{id} is no longer listed"))
    }

    async fn takes_mark_off(&self, id: &String, nonce: &str) -> Trial<()> {
        self.holdings.borrow_mut().released = Some(id.clone());
        self.twice(async || {
            let failures = self.cloud.release(from_ref(id)).await?;
            failures.into_iter().next().map_or(Ok(()), |failure| Err(failure.error))
        })
        .await?;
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

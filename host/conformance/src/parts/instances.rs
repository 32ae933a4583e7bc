//! Starting, finding and stopping instances.

use hostler_model::launch::LaunchRequest;
use hostler_model::provider::{ErrorKind, Filter, Instance, InstanceState};
use hostler_model::text::count;

use crate::made::{Ids, Made};
use crate::report::{Outcome, Trial, Unmet, describe, require};
use crate::{Rule, Suite};

type Launches = [(LaunchRequest, Ids)];

fn every_id(launches: &Launches) -> Ids {
    launches.iter().flat_map(|(_, ids)| ids.clone()).collect()
}

impl Suite {
    pub(crate) async fn instances(&self) -> Option<()> {
        let mut launches = Vec::new();
        self.check(Rule::Start, self.starts(&mut launches)).await?;
        let (all, (first, of_first)) = (every_id(&launches), &launches[0]);
        self.check(Rule::ListEveryPage, self.lists_every_page(&launches)).await?;
        self.check(Rule::ListByNonce, self.lists_by_nonce(&launches)).await?;
        self.check(Rule::ListById, self.lists_by_id(&all)).await?;
        let isolated = async {
            self.hides_from_neighbour::<Instance>(&all, &first.nonce).await?;
            Ok("another mark sees none of them".into())
        };
        self.check(Rule::OwnMarkOnly, isolated).await?;
        self.check(Rule::RepeatedStart, self.repeats::<Instance>(first, of_first)).await?;
        self.check(Rule::Running, self.all_run(&launches)).await?;
        self.check(Rule::Stop, self.stops_all_but_one(all)).await
    }

    /// In two launches at least, so that there are nonces to mix up.
    async fn starts(&self, launches: &mut Vec<(LaunchRequest, Ids)>) -> Outcome {
        let mut left = self.choices.instances;
        let most = self.subject.manifest.start_batch.min(left - 1);
        while left > 0 {
            let request = self.request(most.min(left)).await?;
            left -= request.count;
            let started = self.make::<Instance>(&request).await?;
            require!(started.is_disjoint(&every_id(launches)), "two launches gave the same id");
            launches.push((request, started));
        }
        Ok(format!("{} in {}", self.choices.instances, count(launches.len(), "launch")))
    }

    async fn lists_every_page(&self, launches: &Launches) -> Outcome {
        self.lists_exactly::<Instance>(&Filter::All, &every_id(launches)).await?;
        let (mut listing, mut pages) = (self.cloud.listing::<Instance>(Filter::All), 0);
        while let Some(page) = listing.next().await? {
            pages += 1;
            for Instance { id, nonce, .. } in &page {
                let launch = launches.iter().find(|(_, ids)| ids.contains(id));
                let fits = launch.is_none_or(|(request, _)| request.nonce == *nonce);
                require!(
                    fits,
                    "{id} is listed with the nonce `{nonce}`, which is not its launch's"
                );
            }
        }
        Ok(match pages {
            1 => "all on one page; to try paging, raise --instances past the page's size".into(),
            _ => format!("all, on {pages} pages"),
        })
    }

    async fn lists_by_nonce(&self, launches: &Launches) -> Outcome {
        for (request, started) in launches {
            self.lists_exactly::<Instance>(&Filter::Nonce(request.nonce.clone()), started).await?;
        }
        Ok("each launch shows its own".into())
    }

    async fn lists_by_id(&self, all: &Ids) -> Outcome {
        for asked in [all.iter().take(1).cloned().collect(), all.clone()] {
            let filter = Filter::Ids(Vec::from_iter(asked.clone()));
            self.lists_exactly::<Instance>(&filter, &asked).await?;
        }
        Ok("one, and all at once".into())
    }

    pub(super) async fn repeats<T: Made>(&self, request: &LaunchRequest, first: &Ids) -> Outcome {
        if !self.is_idempotent::<T>() {
            let feature = <&str>::from(T::IDEMPOTENT);
            return Err(Unmet::Untried(format!("the provider does not claim `{feature}`")));
        }
        let second = self.make::<T>(request).await?;
        require!(second == *first, "the first call gave {first:?}, and the repeat {second:?}");
        self.lists_exactly::<T>(&Filter::Nonce(request.nonce.clone()), first).await?;
        Ok("a repeat gives the same".into())
    }

    async fn all_run(&self, launches: &Launches) -> Outcome {
        for (request, started) in launches {
            for id in started {
                let Instance { zone, instance_type, .. } = self.until_running(id).await?;
                require!(zone == request.zone, "{id} is in `{zone}`, not {}", request.zone);
                let asked = &request.instance_type;
                require!(instance_type == *asked, "{id} is a `{instance_type}`, not a {asked}");
                self.until_in_groups(id, &request.groups, &[]).await?;
            }
        }
        Ok("all run".into())
    }

    pub(super) async fn until_running(&self, id: &str) -> Trial<Instance> {
        self.until_one(id, |one: &Instance| {
            let fault = one.fault.as_ref().map(describe).unwrap_or("no reason is given".into());
            let has_ended = one.state == InstanceState::Failed || one.is_gone();
            require!(!has_ended, "{id} did not start: {fault}");
            Ok(match one.state {
                InstanceState::Running => one.addresses.is_empty().then(|| "has no address".into()),
                state => Some(format!("is {state:?}").to_lowercase()),
            })
        })
        .await
    }

    async fn stops_all_but_one(&self, mut rest: Ids) -> Outcome {
        let [kept, gone, other] = [(); 3].map(|()| rest.pop_first().unwrap_or_default());
        rest.insert(gone.clone());
        self.remove::<Instance>(&rest).await?;

        let mut batch = vec![other.clone(), gone.clone()];
        batch.truncate(self.id_batch());
        batch.reverse();
        for failure in self.insist(async || self.cloud.stop(&batch).await).await? {
            // A cloud may not tell an id that is gone from one that is too new.
            let is_excused = failure.id == gone && failure.error.kind == ErrorKind::NotReady;
            let (id, error) = (failure.id, describe(&failure.error));
            require!(is_excused, "with {gone} gone already, stopping {id} failed with {error}");
        }
        self.until(async || {
            let shown = self.list::<Instance>(Filter::All).await?;
            let stays = shown.iter().find(|one| one.id != kept);
            Ok(stays.map_or(Ok(()), |one| Err(format!("{} is still listed", one.id))))
        })
        .await?;
        self.holdings.borrow_mut().standing.remove(&(Instance::KIND, other));
        self.until_running(&kept).await?;
        self.shared.replace(Some(kept));
        Ok("those named are gone, and the other runs on".into())
    }

    /// Starts one, and waits until it runs.
    pub(super) async fn start_one(&self, request: &LaunchRequest) -> Trial<String> {
        let id = self.make::<Instance>(request).await?.pop_first().unwrap_or_default();
        self.until_running(&id).await?;
        Ok(id)
    }

    pub(super) async fn shared_instance(&self) -> Trial<String> {
        let shared = self.shared.borrow().clone();
        let id = match shared {
            Some(id) => id,
            None => self.start_one(&self.request(1).await?).await?,
        };
        self.shared.replace(Some(id.clone()));
        Ok(id)
    }
}

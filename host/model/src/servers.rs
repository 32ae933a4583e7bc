//! The servers that share a database, and which of them runs each environment.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a server tells the others of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Server {
    pub badge: String,
    /// Its machine's host name.
    pub name: String,
    /// A digest of each environment's configuration, by name.
    pub environments: BTreeMap<String, String>,
}

impl Server {
    pub fn label(&self) -> String {
        format!("{} ({})", self.name, self.badge)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roster {
    /// In order of badge. Empty where the database is one server's alone.
    pub servers: Vec<Server>,
    /// The badge of the live server that holds each environment's lease.
    pub leases: BTreeMap<String, String>,
}

impl Roster {
    pub fn owner(&self, environment: &str) -> Option<&Server> {
        let badge = self.leases.get(environment)?;
        self.servers.iter().find(|server| server.badge == *badge)
    }

    /// Says which servers have this environment otherwise than its owner does, if any.
    pub fn disagreement(&self, environment: &str) -> Option<String> {
        let owner = self.owner(environment)?;
        let differs = |server: &&Server| {
            server.environments.get(environment) != owner.environments.get(environment)
        };
        let others: Vec<_> = self.servers.iter().filter(differs).map(Server::label).collect();
        (!others.is_empty()).then(|| {
            let others = crate::text::some_of(others, 5);
            format!(
                "its configuration or provider on {others} differs from that on {}, which runs it",
                owner.label()
            )
        })
    }

    /// Which server should hold each lease. Every server works out the same. A lease moves only
    /// where that evens the load, and never while its environment is `busy`.
    pub fn share(&self, busy: impl Fn(&str) -> bool) -> BTreeMap<&str, &str> {
        let mut able = BTreeMap::<&str, Vec<&str>>::new();
        for server in &self.servers {
            server
                .environments
                .keys()
                .for_each(|name| able.entry(name).or_default().push(&server.badge));
        }
        let holder = |name: &str| {
            self.leases.get(name).map(String::as_str).filter(|badge| able[name].contains(badge))
        };
        let mut share: BTreeMap<_, _> =
            able.keys().filter_map(|name| Some((*name, holder(name)?))).collect();
        let mut loads = BTreeMap::<&str, usize>::new();
        share.values().for_each(|badge| *loads.entry(badge).or_default() += 1);

        let (free, held): (Vec<_>, Vec<_>) =
            able.iter().partition(|(name, _)| holder(name).is_none());
        for (name, able) in free.into_iter().chain(held.into_iter().filter(|(name, _)| !busy(name)))
        {
            let load = |badge: &str| loads.get(badge).copied().unwrap_or(0);
            let Some(idlest) = able.iter().copied().min_by_key(|badge| load(badge)) else {
                continue;
            };
            if share.get(name).is_none_or(|holder| load(holder) > load(idlest) + 1) {
                share
                    .insert(name, idlest)
                    .into_iter()
                    .for_each(|holder| *loads.entry(holder).or_default() -= 1);
                *loads.entry(idlest).or_default() += 1;
            }
        }
        share
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn leases_end_up_even_and_then_stay(
            servers in 1..5_usize,
            holders in prop::collection::vec((0..7_usize, any::<bool>()), 0..20),
        ) {
            let environments: BTreeMap<_, _> = (0..holders.len()).map(|n| (n.to_string(), String::new())).collect();
            let server = |n: usize| Server { badge: n.to_string(), environments: environments.clone(), ..Server::default() };
            let leases = holders.iter().enumerate().map(|(n, (holder, _))| (n.to_string(), holder.to_string()));
            let mut roster = Roster { servers: (0..servers).map(server).collect(), leases: leases.collect() };

            let first = roster.share(|name| holders[name.parse::<usize>().unwrap()].1);
            prop_assert_eq!(first.len(), holders.len());
            for (n, (holder, _)) in holders.iter().enumerate().filter(|(_, (holder, busy))| *busy && *holder < servers) {
                prop_assert_eq!(first[n.to_string().as_str()], holder.to_string());
            }

            let step = |roster: &Roster| roster.share(|_| false).into_iter().map(|(name, badge)| (name.into(), badge.into())).collect();
            (0..5).for_each(|_| roster.leases = step(&roster));
            prop_assert_eq!(&step(&roster), &roster.leases);
            let loads = roster.servers.iter().map(|one| roster.leases.values().filter(|badge| **badge == one.badge).count());
            prop_assert!(loads.clone().max().unwrap() - loads.min().unwrap() <= 1);
        }
    }
}

//! Reads, all from one moment.

pub(crate) mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use hostler_model::catalog::Fetched;
use hostler_model::census::{Census, Slot};
use hostler_model::environment::Environment;
use hostler_model::event::Event;
use hostler_model::ids::MachineId;
use hostler_model::launch::Launch;
use hostler_model::machine::{Machine, Phase};
use hostler_model::ports::Ports;
use hostler_model::servers::Roster;
use hostler_model::spec::{Demand, Spec};
use hostler_model::stray::Stray;
use hostler_model::{Invalid, invalid};
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use crate::rows::{decode, word};
use crate::sql::{CHUNK, Db, Sql, Value, sql};
use crate::{PAGE, Result};

type CountRow = (String, String, String, String, bool, bool, i64);

pub struct Snapshot {
    pub(crate) db: Db,
    /// Read once, however many environments are asked about.
    pub(crate) roster: Option<Arc<Roster>>,
}

#[derive(Clone, Debug, Default)]
pub struct MachineFilter<'a> {
    pub environment: Option<&'a str>,
    pub pool: Option<&'a str>,
    /// Empty means all.
    pub phases: &'a [Phase],
    pub after: Option<MachineId>,
    pub through: Option<MachineId>,
}

impl Snapshot {
    pub(crate) async fn all<T: DeserializeOwned>(&mut self, select: Sql) -> Result<Vec<T>> {
        select.records(&mut self.db).await
    }

    /// The records whose `column` is among the keys, however many those are.
    pub(crate) async fn keyed<T: DeserializeOwned, K: Into<Value> + Copy>(
        &mut self,
        table: &'static str,
        environment: Option<&str>,
        column: &'static str,
        keys: &[K],
    ) -> Result<Vec<T>> {
        let mut found = Vec::with_capacity(keys.len());
        for keys in keys.chunks(CHUNK) {
            let mut select = sql(format!("SELECT record FROM {table} WHERE "));
            if let Some(environment) = environment {
                select.push("environment = ").push_bind(environment).push(" AND ");
            }
            select.push(column).push(" IN ").push_list(keys.iter().copied());
            found.extend(self.all(select).await?);
        }
        Ok(found)
    }

    pub async fn environments(&mut self) -> Result<Vec<Environment>> {
        self.all(sql("SELECT record FROM environments ORDER BY name")).await
    }

    pub async fn environment(&mut self, name: &str) -> Result<Environment> {
        let select = sql("SELECT record FROM environments WHERE name = $1").bind(name);
        let unknown = || -> Invalid { invalid!("no environment `{name}`") };
        Ok(self.all(select).await?.pop().ok_or_else(unknown)?)
    }

    async fn censuses(&mut self, select: Sql) -> Result<BTreeMap<String, Census>> {
        let mut censuses = BTreeMap::<_, Census>::new();
        for (_, pool, zone, phase, has_chore, awaits_agent, count) in
            select.rows::<CountRow>(&mut self.db).await?
        {
            let slot = Slot { zone, phase: word(&phase)?, has_chore, awaits_agent };
            censuses.entry(pool).or_default().machines.insert(slot, count as u64);
        }
        Ok(censuses)
    }

    /// By the pool's name.
    pub async fn pool_censuses(&mut self) -> Result<BTreeMap<String, Census>> {
        self.censuses(sql("SELECT * FROM machine_counts WHERE pool <> '' AND count > 0")).await
    }

    pub async fn pool_census(&mut self, environment: &str, pool: &str) -> Result<Census> {
        let select =
            sql("SELECT * FROM machine_counts WHERE environment = $1 AND pool = $2 AND count > 0");
        Ok(self
            .censuses(select.bind(environment).bind(pool))
            .await?
            .remove(pool)
            .unwrap_or_default())
    }

    pub async fn census(&mut self, environment: &str) -> Result<Census> {
        let mut census = self.pool_census(environment, "").await?;
        let select = "SELECT fate, count FROM stray_counts WHERE environment = $1 AND count > 0";
        let rows: Vec<(String, i64)> = sql(select).bind(environment).rows(&mut self.db).await?;
        for (fate, count) in rows {
            census.strays.insert(word(&fate)?, count as u64);
        }
        let select =
            "SELECT role, headway, count FROM volume_counts WHERE environment = $1 AND count > 0";
        let rows: Vec<(String, String, i64)> =
            sql(select).bind(environment).rows(&mut self.db).await?;
        for (role, headway, count) in rows {
            census.volumes.insert((word(&role)?, word(&headway)?), count as u64);
        }
        Ok(census)
    }

    /// True where no machine, volume, pool or open launch ties the environment to its cloud.
    pub async fn holds_nothing(&mut self, environment: &str) -> Result<bool> {
        let census = self.census(environment).await?;
        Ok(census.total() + census.own_volumes() == 0
            && self.pool_ports(environment).await?.is_empty()
            && self.open_launches(environment).await?.is_empty())
    }

    pub async fn catalog(&mut self, environment: &str) -> Result<Option<Fetched>> {
        let select = sql("SELECT record FROM catalogs WHERE environment = $1").bind(environment);
        Ok(self.all(select).await?.pop())
    }

    pub async fn spec(&mut self, environment: &str, id: &str) -> Result<Spec> {
        let select = "SELECT record FROM specs WHERE environment = $1 AND id = $2";
        let select = sql(select).bind(environment).bind(id);
        let record: String = select.value(&mut self.db).await?;
        decode(&record)
    }

    /// The oldest first.
    pub async fn demands(&mut self, environment: &str) -> Result<Vec<Demand>> {
        let select = "SELECT id, pending, waiting FROM specs \
                      WHERE environment = $1 AND pending > 0 ORDER BY first_used";
        let rows: Vec<(String, i64, Option<String>)> =
            sql(select).bind(environment).rows(&mut self.db).await?;
        let demand = |(spec, count, waiting): (String, i64, Option<String>)| {
            let waiting = waiting.as_deref().map(decode).transpose()?;
            Ok(Demand { spec, count: count as u64, waiting })
        };
        rows.into_iter().map(demand).collect()
    }

    /// The distinct sets of ports that machines have of their own.
    pub async fn port_sets(&mut self, environment: &str) -> Result<Vec<Ports>> {
        let select =
            "SELECT DISTINCT ports FROM specs WHERE environment = $1 AND ports IS NOT NULL";
        self.all(sql(select).bind(environment)).await
    }

    /// Each machine that has ports of its own, with them.
    pub async fn machine_ports(
        &mut self,
        environment: &str,
    ) -> Result<Vec<(Ports, Vec<MachineId>)>> {
        let select = "SELECT s.ports, m.id FROM machines m \
                      JOIN specs s ON s.environment = m.environment AND s.id = m.spec \
                      WHERE m.environment = $1 AND s.ports IS NOT NULL";
        let rows: Vec<(String, i64)> = sql(select).bind(environment).rows(&mut self.db).await?;
        let mut sets = BTreeMap::<_, Vec<_>>::new();
        for (ports, id) in rows {
            sets.entry(ports).or_default().push(MachineId(id));
        }
        sets.into_iter().map(|(ports, ids)| Ok((decode(&ports)?, ids))).collect()
    }

    /// In order of id.
    pub async fn machines(
        &mut self,
        filter: &MachineFilter<'_>,
        limit: usize,
    ) -> Result<Vec<Machine>> {
        let mut select = Self::select_machines("record", filter);
        select.push(" ORDER BY id LIMIT ").push_bind(limit as i64);
        self.all(select).await
    }

    /// The id and environment of every machine that matches.
    pub async fn locate(&mut self, filter: &MachineFilter<'_>) -> Result<Vec<(MachineId, String)>> {
        let select = Self::select_machines("id, environment", filter);
        let rows: Vec<(i64, String)> = select.rows(&mut self.db).await?;
        Ok(rows.into_iter().map(|(id, environment)| (MachineId(id), environment)).collect())
    }

    /// The id and instance id of a page of machines, in order of id.
    pub async fn instance_ids(
        &mut self,
        filter: &MachineFilter<'_>,
    ) -> Result<Vec<(MachineId, String)>> {
        let mut select = Self::select_machines("id, instance", filter);
        select.push(" AND instance IS NOT NULL ORDER BY id LIMIT ").push_bind(PAGE as i64);
        let rows: Vec<(i64, String)> = select.rows(&mut self.db).await?;
        Ok(rows.into_iter().map(|(id, instance)| (MachineId(id), instance)).collect())
    }

    /// Counts a range of machines by environment, and not by zone.
    pub async fn count_range(
        &mut self,
        ids: &RangeInclusive<i64>,
        pool: Option<&str>,
    ) -> Result<Vec<(String, Slot, u64)>> {
        let select = "SELECT environment, phase, attention IS NOT NULL, awaits_agent, count(*) FROM machines \
                      WHERE id BETWEEN $1 AND $2 AND ($3 IS NULL OR pool = $3) GROUP BY 2, 3, 4, 1";
        let rows: Vec<(String, String, bool, bool, i64)> =
            sql(select).bind(*ids.start()).bind(*ids.end()).bind(pool).rows(&mut self.db).await?;
        let counted = |(name, phase, has_chore, awaits_agent, count): (_, String, _, _, i64)| {
            Ok((
                name,
                Slot { zone: String::new(), phase: word(&phase)?, has_chore, awaits_agent },
                count as u64,
            ))
        };
        rows.into_iter().map(counted).collect()
    }

    pub async fn next_expiry(&mut self, environment: &str) -> Result<Option<Timestamp>> {
        let select =
            "SELECT min(expiry) FROM machines WHERE environment = $1 AND expiry IS NOT NULL";
        let second: Option<i64> = sql(select).bind(environment).value(&mut self.db).await?;
        Ok(second.map(end_of_second))
    }

    /// The longest overdue first.
    pub async fn expired(
        &mut self,
        environment: &str,
        now: Timestamp,
    ) -> Result<Vec<(MachineId, Timestamp)>> {
        let select = "SELECT id, expiry FROM machines WHERE environment = $1 AND expiry < $2 ORDER BY expiry";
        let rows: Vec<(i64, i64)> =
            sql(select).bind(environment).bind(now.as_second()).rows(&mut self.db).await?;
        Ok(rows.into_iter().map(|(id, second)| (MachineId(id), end_of_second(second))).collect())
    }

    fn select_machines(columns: &'static str, filter: &MachineFilter<'_>) -> Sql {
        let mut select = sql(format!("SELECT {columns} FROM machines WHERE id > "));
        select.push_bind(filter.after.map_or(-1, |id| id.0));
        select.push(" AND id <= ").push_bind(filter.through.map_or(i64::MAX, |id| id.0));
        if let Some(pool) = filter.pool {
            select.push(" AND pool = ").push_bind(pool);
        }
        if let Some(environment) = filter.environment {
            // The `||` keeps the planner on the pool's index, where there is one.
            select
                .push(if filter.pool.is_some() {
                    " AND environment || '' = "
                } else {
                    " AND environment = "
                })
                .push_bind(environment);
        }
        if !filter.phases.is_empty() {
            select.push(" AND phase IN ").push_list(filter.phases.iter().map(<&str>::from));
        }
        select
    }

    pub async fn machines_by_id(&mut self, ids: &[MachineId]) -> Result<Vec<Machine>> {
        let ids: Vec<_> = ids.iter().map(|id| id.0).collect();
        self.keyed("machines", None, "id", &ids).await
    }

    pub async fn machine_named(&mut self, name: &str) -> Result<Option<Machine>> {
        Ok(self.keyed("machines", None, "name", &[name]).await?.pop())
    }

    pub(crate) async fn machines_with(
        &mut self,
        environment: &str,
        instances: &[&str],
    ) -> Result<Vec<Machine>> {
        self.keyed("machines", Some(environment), "instance", instances).await
    }

    /// The machines whose instance cloud-init may call by this id.
    pub async fn machines_called(&mut self, environment: &str, id: &str) -> Result<Vec<Machine>> {
        let mut found = self.machines_with(environment, &[id]).await?;
        found.extend(self.keyed("machines", Some(environment), "cloud_init_id", &[id]).await?);
        Ok(found)
    }

    pub(crate) async fn machines_waiting_on(&mut self, nonces: &[&str]) -> Result<Vec<Machine>> {
        self.keyed("machines", None, "launch", nonces).await
    }

    pub(crate) async fn pending(
        &mut self,
        environment: &str,
        spec: &str,
        limit: usize,
    ) -> Result<Vec<Machine>> {
        let select = "SELECT record FROM machines \
                      WHERE environment = $1 AND spec = $2 AND phase = 'pending' ORDER BY id LIMIT $3";
        self.all(sql(select).bind(environment).bind(spec).bind(limit as i64)).await
    }

    /// A page of the machines that need attention, in order of `(ordered, id)`.
    pub async fn machines_to_attend(
        &mut self,
        environment: &str,
        after: (i64, MachineId),
    ) -> Result<Vec<Machine>> {
        let select = "SELECT record FROM machines WHERE environment = $1 AND attention IS NOT NULL \
                      AND (attention, id) > ($2, $3) ORDER BY attention, id LIMIT $4";
        self.all(sql(select).bind(environment).bind(after.0).bind(after.1.0).bind(PAGE as i64))
            .await
    }

    /// A page of the strays that need attention, in order of `(ordered, id)`.
    pub async fn strays_to_attend(
        &mut self,
        environment: &str,
        after: (i64, &str),
    ) -> Result<Vec<Stray>> {
        let select = "SELECT record FROM strays WHERE environment = $1 AND attention IS NOT NULL \
                      AND (attention, id) > ($2, $3) ORDER BY attention, id LIMIT $4";
        self.all(sql(select).bind(environment).bind(after.0).bind(after.1).bind(PAGE as i64)).await
    }

    pub async fn strays(&mut self, environment: &str, ids: &[&str]) -> Result<Vec<Stray>> {
        self.keyed("strays", Some(environment), "id", ids).await
    }

    pub async fn orphans(&mut self, environment: &str, limit: Option<usize>) -> Result<Vec<Stray>> {
        self.orphans_after(environment, "", limit.unwrap_or(usize::MAX)).await
    }

    /// In order of id.
    pub async fn orphans_after(
        &mut self,
        environment: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Stray>> {
        let select = "SELECT record FROM strays WHERE environment = $1 AND fate = 'orphan' \
                      AND id > $2 ORDER BY id LIMIT $3";
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        self.all(sql(select).bind(environment).bind(after).bind(limit)).await
    }

    pub async fn launches(&mut self, environment: &str, nonces: &[&str]) -> Result<Vec<Launch>> {
        self.keyed("launches", Some(environment), "nonce", nonces).await
    }

    /// With its environment.
    pub async fn launch(&mut self, nonce: &str) -> Result<Option<(String, Launch)>> {
        let select = sql("SELECT environment, record FROM launches WHERE nonce = $1").bind(nonce);
        let row: Option<(String, String)> = select.rows(&mut self.db).await?.pop();
        row.map(|(environment, record)| Ok((environment, decode(&record)?))).transpose()
    }

    pub async fn open_launches(&mut self, environment: &str) -> Result<Vec<Launch>> {
        let select = "SELECT record FROM launches WHERE environment = $1 AND open";
        self.all(sql(select).bind(environment)).await
    }

    /// Whether a machine or a volume still wants what an open launch creates.
    pub async fn is_wanted(&mut self, nonce: &str) -> Result<bool> {
        let select = "SELECT count(*) FROM machines WHERE launch = $1 AND phase = 'launching'";
        let count: i64 = sql(select).bind(nonce).value(&mut self.db).await?;
        Ok(count > 0 || self.volumes_waiting_on(&[nonce]).await?.iter().any(|one| !one.removing))
    }

    /// The commonest messages of the environment's machines in a range, with their counts.
    pub async fn machine_messages(
        &mut self,
        environment: &str,
        pool: Option<&str>,
        ids: &RangeInclusive<i64>,
    ) -> Result<Vec<(String, i64)>> {
        // `+id` keeps the planner on the index of messages, which are few.
        let select = "SELECT message, count(*) FROM machines \
                      WHERE environment = $1 AND message IS NOT NULL AND +id BETWEEN $2 AND $3 \
                      AND ($4 IS NULL OR pool = $4) GROUP BY message ORDER BY 2 DESC LIMIT 20";
        let select = sql(select).bind(environment).bind(*ids.start()).bind(*ids.end()).bind(pool);
        select.rows(&mut self.db).await
    }

    /// Failures about instances that no machine shows, each with one instance and a count.
    pub async fn stray_messages(
        &mut self,
        environment: &str,
    ) -> Result<Vec<(String, String, i64)>> {
        let select = "SELECT message, min(id), count(*) FROM strays \
                      WHERE environment = $1 AND message IS NOT NULL GROUP BY message LIMIT 20";
        sql(select).bind(environment).rows(&mut self.db).await
    }

    /// The sequence numbers of the events that are still there.
    pub async fn events_kept(&mut self) -> Result<RangeInclusive<i64>> {
        let next: i64 =
            sql("SELECT value FROM counters WHERE name = 'events'").value(&mut self.db).await?;
        let first: Option<i64> =
            sql("SELECT min(sequence) FROM events").value(&mut self.db).await?;
        Ok(first.unwrap_or(next)..=next - 1)
    }

    /// The first events after a sequence number or, with none, the latest. The oldest come first.
    pub async fn events(
        &mut self,
        environment: Option<&str>,
        machine: Option<MachineId>,
        after: Option<i64>,
        limit: usize,
    ) -> Result<Vec<Event>> {
        let environments = environment.map(|name| [name.into()].into());
        self.events_shown(environments.as_ref(), machine, after, limit, Some).await
    }

    /// The same, of those that `shown` lets through and as it changes them.
    pub async fn events_shown(
        &mut self,
        environments: Option<&BTreeSet<String>>,
        machine: Option<MachineId>,
        after: Option<i64>,
        limit: usize,
        shown: impl Fn(Event) -> Option<Event>,
    ) -> Result<Vec<Event>> {
        let mut step = limit;
        let (beyond, order) = if after.is_some() { (">", "ASC") } else { ("<", "DESC") };
        let (mut cursor, mut events) = (after.unwrap_or(i64::MAX), Vec::new());
        while events.len() < limit {
            let mut select = sql(format!("SELECT record FROM events WHERE sequence {beyond} "));
            among(select.push_bind(cursor), environments);
            if let Some(id) = machine {
                select
                    .push(" AND ")
                    .push_bind(id.0)
                    .push(" BETWEEN first_machine AND last_machine");
            }
            select.push(format!(" ORDER BY sequence {order} LIMIT ")).push_bind(step as i64);
            let page: Vec<Event> = self.all(select).await?;
            let Some(last) = page.last() else { break };
            (cursor, step) = (last.sequence, step.max(CHUNK));
            let concerns = |event: &Event| machine.is_none_or(|id| event.machines.contains(id));
            events.extend(page.into_iter().filter_map(&shown).filter(concerns));
        }
        events.truncate(limit);
        events.sort_by_key(|event| event.sequence);
        Ok(events)
    }
}

/// Narrows a statement to these environments. None means all.
pub(crate) fn among(select: &mut Sql, environments: Option<&BTreeSet<String>>) {
    match environments {
        Some(names) if names.is_empty() => select.push(" AND FALSE"),
        Some(names) => select.push(" AND environment IN ").push_list(names),
        None => select,
    };
}

fn end_of_second(second: i64) -> Timestamp {
    Timestamp::from_second(second + 1).unwrap_or(Timestamp::MAX)
}

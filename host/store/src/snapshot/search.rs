//! Pages of machines for people: filtered in any way, at a cost that follows the page.

use std::collections::BTreeSet;

use hostler_model::ids::MachineId;
use hostler_model::machine::{Machine, Phase};

use crate::rows::{encode, word};
use crate::sql::{CHUNK, Sql, sql};
use crate::{Result, Snapshot};

/// None means all.
#[derive(Default)]
pub struct Search<'a> {
    pub environments: Option<BTreeSet<String>>,
    pub pools: Option<BTreeSet<String>>,
    pub phases: Option<Vec<Phase>>,
    pub zone: Option<&'a str>,
    /// Part of an id, name, instance id or DNS name, in lower case.
    pub text: Option<String>,
}

/// Machines that one index has side by side, in order of id.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    /// A column and its value.
    owner: Option<(&'static str, String)>,
    phase: Option<Phase>,
}

impl Search<'_> {
    fn matches(&self, machine: &Machine) -> bool {
        let has = |text: &String| {
            let (id, instance) = (machine.id.to_string(), machine.instance.as_ref());
            let (instance, dns_name) =
                (instance.map(|one| &one.id), instance.and_then(|one| one.dns_name.as_ref()));
            let mut names = [Some(&id), machine.name.as_ref(), instance, dns_name].into_iter();
            names.any(|name| name.is_some_and(|name| name.to_ascii_lowercase().contains(text)))
        };
        self.text.as_ref().is_none_or(has)
            && self.zone.is_none_or(|zone| machine.zone.as_deref() == Some(zone))
    }

    /// The ids of machines that may match. What has no column is looked for in the record's text.
    fn candidates(&self, run: &Run, after: i64, limit: usize) -> Result<Sql> {
        let mut select = sql("SELECT id FROM machines WHERE id > ");
        select.push_bind(after);
        if let Some((column, name)) = &run.owner {
            select.push(format!(" AND {column} = ")).push_bind(name);
        }
        if let Some(phase) = run.phase {
            select.push(" AND phase <> '' AND phase = ").push_bind(<&str>::from(phase));
        }
        for part in self.zone.into_iter().chain(self.text.as_deref()) {
            let quoted = encode(&part.to_ascii_lowercase())?;
            let part = &quoted[1..quoted.len() - 1];
            let part = part.replace('!', "!!").replace('%', "!%").replace('_', "!_");
            select.push(" AND lower(record) LIKE ").push_bind(format!("%{part}%"));
            select.push(" ESCAPE '!'");
        }
        select.push(" ORDER BY id LIMIT ").push_bind(limit as i64);
        Ok(select)
    }
}

impl Snapshot {
    /// The counts show which runs have a machine at all.
    async fn runs(&mut self, search: &Search<'_>) -> Result<BTreeSet<Run>> {
        let Search { environments, pools, phases, zone, .. } = search;
        if environments.is_none() && pools.is_none() && phases.is_none() && zone.is_none() {
            return Ok([Run::default()].into());
        }
        let select = "SELECT environment, pool, zone, phase FROM machine_counts \
                      WHERE count > 0 AND (pool <> '') = $1";
        let rows: Vec<(String, String, String, String)> =
            sql(select).bind(pools.is_some()).rows(&mut self.db).await?;
        let mut runs = BTreeSet::new();
        for (environment, pool, place, phase) in rows {
            let phase = word(&phase)?;
            if environments.as_ref().is_none_or(|all| all.contains(&environment))
                && pools.as_ref().is_none_or(|all| all.contains(&pool))
                && phases.as_ref().is_none_or(|all| all.contains(&phase))
                && zone.is_none_or(|zone| zone == place)
            {
                let owner =
                    if pools.is_some() { ("pool", pool) } else { ("environment", environment) };
                runs.insert(Run { owner: Some(owner), phase: phases.is_some().then_some(phase) });
            }
        }
        Ok(runs)
    }

    /// In order of id.
    pub async fn search_machines(
        &mut self,
        search: &Search<'_>,
        after: Option<MachineId>,
        limit: usize,
    ) -> Result<Vec<Machine>> {
        let runs = self.runs(search).await?;
        let (mut after, mut step, mut found) = (after.map_or(-1, |id| id.0), limit, Vec::new());
        while found.len() < limit {
            let mut ids: Vec<i64> = Vec::new();
            for run in &runs {
                ids.extend(search.candidates(run, after, step)?.column::<i64>(&mut self.db).await?);
            }
            ids.sort_unstable();
            ids.truncate(step);
            let machines: Vec<Machine> = self.keyed("machines", None, "id", &ids).await?;
            found.extend(machines.into_iter().filter(|machine| search.matches(machine)));
            let Some(last) = ids.last().filter(|_| ids.len() == step) else { break };
            (after, step) = (*last, step.max(CHUNK));
        }
        found.sort_unstable_by_key(|machine| machine.id);
        found.truncate(limit);
        Ok(found)
    }
}

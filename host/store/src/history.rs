//! The fleet's counts, now and over time.
//!
//! A sample is written only when the counts have changed, and holds until the next. Any server may
//! write one: it compares and writes in one transaction, so two never record the same change.

use std::collections::BTreeMap;

use hostler_model::census::{Census, Slot};
use hostler_model::machine::Status;
use jiff::Timestamp;

use crate::rows::{decode, encode, word};
use crate::sql::sql;
use crate::{Result, Snapshot, Store};

/// Machines by environment and status, with no zeros.
pub type Counts = BTreeMap<String, BTreeMap<Status, u64>>;

/// A series keeps the last sample of each step. Both are in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Series {
    pub step: i64,
    pub kept: i64,
}

pub const HOUR: Series = Series { step: 5, kept: 3600 };
pub const DAY: Series = Series { step: 120, kept: 86_400 };
pub const MONTH: Series = Series { step: 3600, kept: 30 * 86_400 };

/// The last sample that is at least as old as `$2`, which says how a series begins.
const OPENING: &str =
    "(SELECT coalesce(max(taken), 0) FROM history WHERE step = $1 AND taken <= $2)";

/// The name that an environment is counted under. Each host of containers has an environment of
/// its own, so those are counted as one: their number grows with the fleet.
pub fn counted_as(environment: &str) -> &str {
    if environment.contains('/') { "*/lxd" } else { environment }
}

impl Snapshot {
    /// By [`counted_as`]. An environment that holds nothing is left out.
    pub async fn fleet(&mut self) -> Result<BTreeMap<String, Census>> {
        fn of<'a>(fleet: &'a mut BTreeMap<String, Census>, name: &str) -> &'a mut Census {
            fleet.entry(counted_as(name).into()).or_default()
        }
        let mut fleet = BTreeMap::new();
        let select = "SELECT environment, zone, phase, has_chore, awaits_agent, count \
                      FROM machine_counts WHERE pool = '' AND count > 0";
        let rows: Vec<(String, String, String, bool, bool, i64)> =
            sql(select).rows(&mut self.db).await?;
        for (name, zone, phase, has_chore, awaits_agent, count) in rows {
            let slot = Slot { zone, phase: word(&phase)?, has_chore, awaits_agent };
            *of(&mut fleet, &name).machines.entry(slot).or_default() += count as u64;
        }
        let select = sql("SELECT environment, fate, count FROM stray_counts WHERE count > 0");
        for (name, fate, count) in select.rows::<(String, String, i64)>(&mut self.db).await? {
            *of(&mut fleet, &name).strays.entry(word(&fate)?).or_default() += count as u64;
        }
        let select = "SELECT environment, role, headway, count FROM volume_counts WHERE count > 0";
        let rows: Vec<(String, String, String, i64)> = sql(select).rows(&mut self.db).await?;
        for (name, role, headway, count) in rows {
            let kind = (word(&role)?, word(&headway)?);
            *of(&mut fleet, &name).volumes.entry(kind).or_default() += count as u64;
        }
        Ok(fleet)
    }

    /// The oldest first. The first is dated no earlier than the series reaches back.
    pub async fn history(
        &mut self,
        series: Series,
        now: Timestamp,
    ) -> Result<Vec<(Timestamp, Counts)>> {
        let start = now.as_second() - series.kept;
        let select = format!(
            "SELECT taken, record FROM history WHERE step = $1 AND taken >= {OPENING} ORDER BY taken"
        );
        let rows = sql(select).bind(series.step).bind(start).rows(&mut self.db).await?;
        let sample = |(taken, record): (i64, String)| {
            let taken = Timestamp::from_second(taken.clamp(start, now.as_second()));
            Ok((taken.unwrap_or(now), decode(&record)?))
        };
        rows.into_iter().map(sample).collect()
    }

    /// The present counts as a record, unless they are the latest sample's.
    async fn unrecorded(&mut self) -> Result<Option<String>> {
        let fleet = self.fleet().await?.into_iter().filter(|(_, census)| census.total() > 0);
        let counts: Counts = fleet.map(|(name, census)| (name, census.by_status())).collect();
        let select = sql("SELECT record FROM history WHERE step = $1 ORDER BY taken DESC LIMIT 1");
        let latest: Option<String> = select.bind(HOUR.step).column(&mut self.db).await?.pop();
        Ok(Some(encode(&counts)?).filter(|record| Some(record) != latest.as_ref()))
    }
}

impl Store {
    /// Records the counts if they have changed, and forgets what is too old.
    pub async fn sample(&self, clock: impl FnOnce() -> Timestamp) -> Result<()> {
        if self.read().await?.unrecorded().await?.is_none() {
            return Ok(());
        }
        let mut writer = self.write().await?;
        let Some(record) = writer.unrecorded().await? else { return Ok(()) };
        let now = clock().as_second();
        for Series { step, kept } in [HOUR, DAY, MONTH] {
            // Later samples go too, so that a clock that was ahead never hides the latest counts.
            let delete = format!(
                "DELETE FROM history WHERE step = $1 AND (taken < {OPENING} OR taken >= $3)"
            );
            let delete = sql(delete).bind(step).bind(now - kept).bind(now - now % step);
            delete.execute(&mut writer.db).await?;
            let insert = sql("INSERT INTO history VALUES ($1, $2, $3)");
            insert.bind(step).bind(now).bind(&record).execute(&mut writer.db).await?;
        }
        // Nothing waits for a sample, so no one is woken.
        writer.db.commit().await
    }

    /// Fails unless the database answers.
    pub async fn ping(&self) -> Result<()> {
        let select = sql("SELECT value FROM counters");
        select.column::<i64>(&mut self.read().await?.db).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use hostler_model::spec::Spec;

    use super::*;
    use crate::Addition;

    const START: i64 = 1_800_000_000;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(START + second).unwrap()
    }

    async fn add_one_at(store: &Store, second: i64) {
        let addition = Addition { spec: &Spec::default(), count: 1, name: None, ttl: None };
        store.add_machines("one", &addition).await.unwrap();
        store.sample(|| at(second)).await.unwrap();
    }

    /// Each sample's second and number of machines.
    async fn samples(store: &Store, series: Series, second: i64) -> Vec<(i64, u64)> {
        let all = store.read().await.unwrap().history(series, at(second)).await.unwrap();
        let brief = |(time, counts): (Timestamp, Counts)| {
            (time.as_second() - START, counts["one"][&Status::Pending])
        };
        all.into_iter().map(brief).collect()
    }

    #[tokio::test]
    async fn history_is_of_changes_thins_with_age_and_outlasts_a_wrong_clock() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("db")).await.unwrap();
        store.admit("one", "dummy").await.unwrap();
        for second in [0, 3, 10, 200] {
            add_one_at(&store, second).await;
        }
        store.sample(|| at(300)).await.unwrap();
        assert_eq!(samples(&store, HOUR, 300).await, [(3, 2), (10, 3), (200, 4)]);
        assert_eq!(samples(&store, DAY, 300).await, [(10, 3), (200, 4)]);
        assert_eq!(samples(&store, MONTH, 300).await, [(200, 4)]);
        assert_eq!(samples(&store, HOUR, 9000).await, [(5400, 4)]);

        add_one_at(&store, 9000).await;
        let select =
            sql("SELECT taken FROM history WHERE step = $1 ORDER BY taken").bind(HOUR.step);
        let kept: Vec<i64> = select.column(&mut store.read().await.unwrap().db).await.unwrap();
        assert_eq!(kept, [START + 200, START + 9000]);

        add_one_at(&store, 11_000).await;
        add_one_at(&store, 9100).await;
        assert_eq!(samples(&store, HOUR, 12_000).await, [(8400, 4), (9000, 5), (9100, 7)]);
    }
}

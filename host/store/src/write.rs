//! Writes the difference between two ledgers, and keeps the counts true.

use std::collections::{BTreeMap, BTreeSet};

use hostler_model::census::Slot;
use hostler_model::environment::Environment;
use hostler_model::event::Event;
use hostler_model::ids::{MachineId, MachineIds};
use hostler_model::ledger::{Ledger, Notes};
use hostler_model::machine::{Machine, Phase};
use hostler_model::stray::Stray;
use hostler_model::volume::{Headway, Volume};
use jiff::Timestamp;
use serde::Serialize;

use crate::Result;
use crate::rows::encode;
use crate::sql::{CHUNK, Db, Value, sql};

/// Older events are deleted.
const EVENTS_KEPT: i64 = 100_000;

struct Difference<'a, T> {
    /// Records that are new or changed, as they are now.
    saved: Vec<&'a T>,
    deleted: Vec<&'a T>,
    /// Each record that came (+1) or went (-1), a change being one of each.
    moves: Vec<(&'a T, i64)>,
}

impl<'a, T: PartialEq> Difference<'a, T> {
    fn between<K: Ord>(before: &'a BTreeMap<K, T>, after: &'a BTreeMap<K, T>) -> Self {
        let mut difference = Self { saved: Vec::new(), deleted: Vec::new(), moves: Vec::new() };
        for (key, now) in after {
            let was = before.get(key);
            if was != Some(now) {
                difference.saved.push(now);
                difference.moves.extend(was.map(|was| (was, -1)).into_iter().chain([(now, 1)]));
            }
        }
        for (_, was) in before.iter().filter(|(key, _)| !after.contains_key(key)) {
            difference.deleted.push(was);
            difference.moves.push((was, -1));
        }
        difference
    }

    /// The keys of those that were deleted.
    fn gone(&self, key: impl Fn(&T) -> Value) -> Vec<Value> {
        self.deleted.iter().map(|record| key(record)).collect()
    }

    /// How the count under each key changes.
    fn tally<K: Ord>(&self, key: impl Fn(&'a T) -> K) -> BTreeMap<K, i64> {
        let mut tally = BTreeMap::new();
        for (record, step) in &self.moves {
            *tally.entry(key(record)).or_default() += step;
        }
        tally.retain(|_, change| *change != 0);
        tally
    }
}

async fn delete(
    db: &mut Db,
    table: &str,
    environment: Option<&str>,
    column: &str,
    keys: Vec<Value>,
) -> Result<()> {
    for keys in keys.chunks(CHUNK) {
        let mut delete = sql(format!("DELETE FROM {table} WHERE {column} IN "));
        delete.push_list(keys.iter().cloned());
        if let Some(environment) = environment {
            delete.push(" AND environment = ").push_bind(environment);
        }
        delete.execute(db).await?;
    }
    Ok(())
}

/// `columns` gives all of a record's row but the last, which is the record itself.
async fn upsert<T: Serialize>(
    db: &mut Db,
    table: &str,
    key: &str,
    changing: &str,
    records: &[&T],
    columns: impl Fn(&T) -> Vec<Value>,
) -> Result<()> {
    for records in records.chunks(CHUNK) {
        let row = |record: &&T| Ok(columns(record).into_iter().chain([encode(record)?.into()]));
        let changes: Vec<_> =
            changing.split(' ').map(|name| format!("{name} = excluded.{name}")).collect();
        let mut upsert = sql(format!("INSERT INTO {table}"));
        upsert.push_rows(records.iter().map(row).collect::<Result<Vec<_>>>()?);
        upsert.push(format!(" ON CONFLICT ({key}) DO UPDATE SET {}", changes.join(", ")));
        upsert.execute(db).await?;
    }
    Ok(())
}

/// True if anything differed.
pub async fn records(db: &mut Db, before: &Ledger, after: &Ledger) -> Result<bool> {
    let environment = &after.environment.name;
    let machines = Difference::between(&before.machines, &after.machines);
    let strays = Difference::between(&before.strays, &after.strays);
    let launches = Difference::between(&before.launches, &after.launches);
    let volumes = Difference::between(&before.volumes, &after.volumes);
    write_volumes(db, environment, &volumes).await?;
    write_machines(db, &machines).await?;
    count_machines(db, environment, &machines).await?;
    write_strays(db, environment, &strays).await?;
    upsert(db, "launches", "nonce", "open record", &launches.saved, |launch| {
        vec![
            launch.nonce().into(),
            environment.as_str().into(),
            launch.open.into(),
            launch.opened_at.as_second().into(),
        ]
    })
    .await?;
    Ok(machines.moves.len() + strays.moves.len() + launches.moves.len() + volumes.moves.len() > 0)
}

async fn write_machines(db: &mut Db, machines: &Difference<'_, Machine>) -> Result<()> {
    delete(db, "machines", None, "id", machines.gone(|machine| machine.id.0.into())).await?;
    let changing = "name spec phase launch instance cloud_init_id message attention awaits_agent expiry record";
    upsert(db, "machines", "id", changing, &machines.saved, |machine| {
        let instance = machine.instance.as_ref();
        vec![
            machine.id.0.into(),
            (&machine.environment).into(),
            machine.name.as_ref().into(),
            (&machine.spec).into(),
            <&str>::from(machine.phase).into(),
            machine.launch.as_ref().into(),
            instance.map(|instance| &instance.id).into(),
            instance.and_then(|instance| instance.cloud_init_id.as_ref()).into(),
            machine.message.as_ref().into(),
            machine.needs_attention().then_some(machine.ordered).into(),
            machine.pool().into(),
            machine.awaits_agent().into(),
            machine.expiry().map(Timestamp::as_second).into(),
        ]
    })
    .await?;
    // A heartbeat or a new address is nothing to a pool.
    let moved = machines.tally(|one| {
        one.pool().map(|pool| (pool, one.id, one.phase, one.is_ready(), one.held_until))
    });
    for pool in moved.into_keys().flatten().map(|(pool, ..)| pool).collect::<BTreeSet<_>>() {
        sql("UPDATE pool_flags SET changed = TRUE WHERE name = $1").bind(pool).execute(db).await?;
    }
    Ok(())
}

async fn count_machines(
    db: &mut Db,
    environment: &str,
    machines: &Difference<'_, Machine>,
) -> Result<()> {
    let whole = machines.tally(|machine| (Some(""), Slot::of(machine)));
    let by_pool = machines.tally(|machine| (machine.pool(), Slot::of(machine)));
    for ((pool, slot), change) in
        whole.into_iter().chain(by_pool).filter(|((pool, _), _)| pool.is_some())
    {
        let upsert = "INSERT INTO machine_counts VALUES ($1, $2, $3, $4, $5, $6, $7) \
                      ON CONFLICT (environment, pool, zone, phase, has_chore, awaits_agent) \
                      DO UPDATE SET count = machine_counts.count + excluded.count";
        let upsert =
            sql(upsert).bind(environment).bind(pool).bind(slot.zone).bind(<&str>::from(slot.phase));
        upsert.bind(slot.has_chore).bind(slot.awaits_agent).bind(change).execute(db).await?;
    }
    let mut specs = BTreeMap::<_, (i64, i64)>::new();
    for ((spec, pending), change) in machines.tally(|one| (&one.spec, one.phase == Phase::Pending))
    {
        let counts = specs.entry(spec).or_default();
        *counts = (counts.0 + change, counts.1 + if pending { change } else { 0 });
    }
    for (spec, (all, pending)) in specs {
        let update = "UPDATE specs SET machines = machines + $1, pending = pending + $2, \
                      waiting = CASE WHEN pending + $2 > 0 THEN waiting END \
                      WHERE environment = $3 AND id = $4";
        sql(update).bind(all).bind(pending).bind(environment).bind(spec).execute(db).await?;
        if all < 0 {
            let delete = "DELETE FROM specs WHERE environment = $1 AND id = $2 AND machines = 0";
            sql(delete).bind(environment).bind(spec).execute(db).await?;
        }
    }
    Ok(())
}

async fn write_strays(
    db: &mut Db,
    environment: &str,
    strays: &Difference<'_, Stray>,
) -> Result<()> {
    delete(db, "strays", Some(environment), "id", strays.gone(|stray| (&stray.id).into())).await?;
    upsert(
        db,
        "strays",
        "environment, id",
        "fate message attention since record",
        &strays.saved,
        |stray| {
            vec![
                environment.into(),
                (&stray.id).into(),
                <&str>::from(stray.fate).into(),
                stray.message.as_ref().into(),
                stray.needs_attention().then_some(stray.ordered).into(),
                (&stray.nonce).into(),
                stray.since.as_second().into(),
            ]
        },
    )
    .await?;
    for (fate, change) in strays.tally(|stray| stray.fate) {
        let upsert = "INSERT INTO stray_counts VALUES ($1, $2, $3) ON CONFLICT (environment, fate) \
                      DO UPDATE SET count = stray_counts.count + excluded.count";
        sql(upsert).bind(environment).bind(<&str>::from(fate)).bind(change).execute(db).await?;
    }
    Ok(())
}

async fn write_volumes(
    db: &mut Db,
    environment: &str,
    volumes: &Difference<'_, Volume>,
) -> Result<()> {
    delete(db, "volumes", None, "name", volumes.gone(|volume| (&volume.name).into())).await?;
    upsert(db, "volumes", "name", "id launch message attention record", &volumes.saved, |volume| {
        vec![
            (&volume.name).into(),
            environment.into(),
            volume.id.as_ref().into(),
            volume.launch.as_ref().into(),
            volume.explanation().filter(|_| volume.headway() != Headway::Settled).into(),
            volume.chore().map(|_| volume.ordered).into(),
        ]
    })
    .await?;
    for ((role, headway), change) in volumes.tally(|volume| (volume.role, volume.headway())) {
        let upsert = "INSERT INTO volume_counts VALUES ($1, $2, $3, $4) ON CONFLICT (environment, role, headway) \
                      DO UPDATE SET count = volume_counts.count + excluded.count";
        let upsert =
            sql(upsert).bind(environment).bind(<&str>::from(role)).bind(<&str>::from(headway));
        upsert.bind(change).execute(db).await?;
    }
    Ok(())
}

pub async fn environment_if_new(
    db: &mut Db,
    name: &str,
    provider: &str,
    host: Option<MachineId>,
) -> Result<()> {
    let mark = uuid::Uuid::new_v4().simple().to_string();
    let record = encode(&Environment { host, ..Environment::new(name, provider, mark) })?;
    let insert =
        "INSERT INTO environments (name, record, host) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    sql(insert).bind(name).bind(record).bind(host.map(|id| id.0)).execute(db).await?;
    Ok(())
}

/// Takes `count` numbers from a counter, and gives the first.
pub async fn allot(db: &mut Db, counter: &str, count: i64) -> Result<i64> {
    let update = "UPDATE counters SET value = value + $1 WHERE name = $2 RETURNING value - $1";
    sql(update).bind(count).bind(counter).value(db).await
}

pub async fn events(
    db: &mut Db,
    environment: &str,
    token: Option<&str>,
    time: Timestamp,
    notes: Notes,
) -> Result<Vec<Event>> {
    if notes.0.is_empty() {
        return Ok(Vec::new());
    }
    let first = allot(db, "events", notes.0.len() as i64).await?;
    let mut events = Vec::new();
    for (sequence, ((kind, message), ids)) in (first..).zip(notes.0) {
        let machines: MachineIds = ids.into_iter().collect();
        let event = Event {
            sequence,
            time,
            environment: environment.into(),
            kind,
            machines,
            message,
            token: token.map(String::from),
        };
        sql("INSERT INTO events VALUES ($1, $2, $3, $4, $5)")
            .bind(sequence)
            .bind(environment)
            .bind(event.machines.ranges().first().map(|range| *range.start()))
            .bind(event.machines.ranges().last().map(|range| *range.end()))
            .bind(encode(&event)?)
            .execute(db)
            .await?;
        events.push(event);
    }
    if first > EVENTS_KEPT {
        sql("DELETE FROM events WHERE sequence < $1").bind(first - EVENTS_KEPT).execute(db).await?;
    }
    Ok(events)
}

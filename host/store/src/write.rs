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
use sqlx::{QueryBuilder, SqliteConnection as Connection, query, query_scalar};

use crate::Result;
use crate::rows::{CHUNK, encode, push_list};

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

/// True if anything differed.
pub async fn records(db: &mut Connection, before: &Ledger, after: &Ledger) -> Result<bool> {
    let environment = &after.environment.name;
    let machines = Difference::between(&before.machines, &after.machines);
    let strays = Difference::between(&before.strays, &after.strays);
    let launches = Difference::between(&before.launches, &after.launches);
    let volumes = Difference::between(&before.volumes, &after.volumes);
    write_volumes(db, environment, &volumes).await?;
    write_machines(db, &machines).await?;
    count_machines(db, environment, &machines).await?;
    write_strays(db, environment, &strays).await?;
    for launch in &launches.saved {
        let upsert = "INSERT INTO launches VALUES ($1, $2, $3, $4) ON CONFLICT (nonce) \
                      DO UPDATE SET open = excluded.open, record = excluded.record";
        let upsert = query(upsert).bind(launch.nonce()).bind(environment);
        upsert.bind(launch.open).bind(encode(launch)?).execute(&mut *db).await?;
    }
    Ok(machines.moves.len() + strays.moves.len() + launches.moves.len() + volumes.moves.len() > 0)
}

async fn write_machines(db: &mut Connection, machines: &Difference<'_, Machine>) -> Result<()> {
    for deleted in machines.deleted.chunks(CHUNK) {
        let mut delete = QueryBuilder::new("DELETE FROM machines WHERE id IN ");
        push_list(&mut delete, deleted.iter().map(|machine| machine.id.0));
        delete.build().execute(&mut *db).await?;
    }
    for saved in machines.saved.chunks(CHUNK) {
        let records = saved.iter().map(encode).collect::<Result<Vec<_>>>()?;
        let mut upsert = QueryBuilder::new("INSERT INTO machines ");
        upsert.push_values(saved.iter().zip(records), |mut row, (machine, record)| {
            row.push_bind(machine.id.0)
                .push_bind(&machine.environment)
                .push_bind(&machine.name)
                .push_bind(&machine.spec)
                .push_bind(<&str>::from(machine.phase))
                .push_bind(&machine.launch)
                .push_bind(machine.instance.as_ref().map(|instance| &instance.id))
                .push_bind(machine.instance.as_ref().and_then(|one| one.cloud_init_id.as_ref()))
                .push_bind(&machine.message)
                .push_bind(machine.needs_attention().then_some(machine.ordered))
                .push_bind(machine.pool())
                .push_bind(machine.awaits_agent())
                .push_bind(machine.expiry().map(Timestamp::as_second))
                .push_bind(record);
        });
        upsert.push(
            " ON CONFLICT (id) DO UPDATE SET name = excluded.name, spec = excluded.spec, \
             phase = excluded.phase, cloud_init_id = excluded.cloud_init_id, \
             launch = excluded.launch, instance = excluded.instance, message = excluded.message, \
             attention = excluded.attention, awaits_agent = excluded.awaits_agent, \
             expiry = excluded.expiry, record = excluded.record",
        );
        upsert.build().execute(&mut *db).await?;
    }
    // A heartbeat or a new address is nothing to a pool.
    let moved = machines.tally(|one| {
        one.pool().map(|pool| (pool, one.id, one.phase, one.is_ready(), one.held_until))
    });
    for pool in moved.into_keys().flatten().map(|(pool, ..)| pool).collect::<BTreeSet<_>>() {
        query("UPDATE pool_flags SET changed = TRUE WHERE name = $1")
            .bind(pool)
            .execute(&mut *db)
            .await?;
    }
    Ok(())
}

async fn count_machines(
    db: &mut Connection,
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
        let upsert = query(upsert)
            .bind(environment)
            .bind(pool)
            .bind(slot.zone)
            .bind(<&str>::from(slot.phase));
        upsert.bind(slot.has_chore).bind(slot.awaits_agent).bind(change).execute(&mut *db).await?;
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
        query(update)
            .bind(all)
            .bind(pending)
            .bind(environment)
            .bind(spec)
            .execute(&mut *db)
            .await?;
        if all < 0 {
            let delete = "DELETE FROM specs WHERE environment = $1 AND id = $2 AND machines = 0";
            query(delete).bind(environment).bind(spec).execute(&mut *db).await?;
        }
    }
    Ok(())
}

async fn write_strays(
    db: &mut Connection,
    environment: &str,
    strays: &Difference<'_, Stray>,
) -> Result<()> {
    for deleted in strays.deleted.chunks(CHUNK) {
        let mut delete = QueryBuilder::new("DELETE FROM strays WHERE environment = ");
        push_list(
            delete.push_bind(environment).push(" AND id IN "),
            deleted.iter().map(|one| &one.id),
        );
        delete.build().execute(&mut *db).await?;
    }
    for saved in strays.saved.chunks(CHUNK) {
        let records = saved.iter().map(encode).collect::<Result<Vec<_>>>()?;
        let mut upsert = QueryBuilder::new("INSERT INTO strays ");
        upsert.push_values(saved.iter().zip(records), |mut row, (stray, record)| {
            row.push_bind(environment)
                .push_bind(&stray.id)
                .push_bind(<&str>::from(stray.fate))
                .push_bind(&stray.message)
                .push_bind(stray.needs_attention().then_some(stray.ordered))
                .push_bind(record);
        });
        upsert.push(
            " ON CONFLICT (environment, id) DO UPDATE SET fate = excluded.fate, \
             message = excluded.message, attention = excluded.attention, record = excluded.record",
        );
        upsert.build().execute(&mut *db).await?;
    }
    for (fate, change) in strays.tally(|stray| stray.fate) {
        let upsert = "INSERT INTO stray_counts VALUES ($1, $2, $3) ON CONFLICT (environment, fate) \
                      DO UPDATE SET count = stray_counts.count + excluded.count";
        query(upsert)
            .bind(environment)
            .bind(<&str>::from(fate))
            .bind(change)
            .execute(&mut *db)
            .await?;
    }
    Ok(())
}

async fn write_volumes(
    db: &mut Connection,
    environment: &str,
    volumes: &Difference<'_, Volume>,
) -> Result<()> {
    for deleted in volumes.deleted.chunks(CHUNK) {
        let mut delete = QueryBuilder::new("DELETE FROM volumes WHERE name IN ");
        push_list(&mut delete, deleted.iter().map(|volume| &volume.name));
        delete.build().execute(&mut *db).await?;
    }
    for saved in volumes.saved.chunks(CHUNK) {
        let records = saved.iter().map(encode).collect::<Result<Vec<_>>>()?;
        let mut upsert = QueryBuilder::new("INSERT INTO volumes ");
        upsert.push_values(saved.iter().zip(records), |mut row, (volume, record)| {
            row.push_bind(&volume.name)
                .push_bind(environment)
                .push_bind(&volume.id)
                .push_bind(&volume.launch)
                .push_bind(
                    (volume.headway() != Headway::Settled).then(|| volume.explanation()).flatten(),
                )
                .push_bind(volume.chore().map(|_| volume.ordered))
                .push_bind(record);
        });
        upsert.push(
            " ON CONFLICT (name) DO UPDATE SET id = excluded.id, launch = excluded.launch, \
             message = excluded.message, attention = excluded.attention, record = excluded.record",
        );
        upsert.build().execute(&mut *db).await?;
    }
    for ((role, headway), change) in volumes.tally(|volume| (volume.role, volume.headway())) {
        let upsert = "INSERT INTO volume_counts VALUES ($1, $2, $3, $4) ON CONFLICT (environment, role, headway) \
                      DO UPDATE SET count = volume_counts.count + excluded.count";
        let upsert =
            query(upsert).bind(environment).bind(<&str>::from(role)).bind(<&str>::from(headway));
        upsert.bind(change).execute(&mut *db).await?;
    }
    Ok(())
}

pub async fn environment_if_new(
    db: &mut Connection,
    name: &str,
    provider: &str,
    host: Option<MachineId>,
) -> Result<()> {
    let mark = uuid::Uuid::new_v4().simple().to_string();
    let record = encode(&Environment { host, ..Environment::new(name, provider, mark) })?;
    let insert =
        "INSERT INTO environments (name, record, host) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    query(insert).bind(name).bind(record).bind(host.map(|id| id.0)).execute(db).await?;
    Ok(())
}

/// Takes `count` numbers from a counter, and gives the first.
pub async fn allot(db: &mut Connection, counter: &str, count: i64) -> Result<i64> {
    let update = "UPDATE counters SET value = value + $1 WHERE name = $2 RETURNING value - $1";
    Ok(query_scalar(update).bind(count).bind(counter).fetch_one(db).await?)
}

pub async fn events(
    db: &mut Connection,
    environment: &str,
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
        let event =
            Event { sequence, time, environment: environment.into(), kind, machines, message };
        query("INSERT INTO events VALUES ($1, $2, $3, $4, $5)")
            .bind(sequence)
            .bind(environment)
            .bind(event.machines.ranges().first().map(|range| *range.start()))
            .bind(event.machines.ranges().last().map(|range| *range.end()))
            .bind(encode(&event)?)
            .execute(&mut *db)
            .await?;
        events.push(event);
    }
    if first > EVENTS_KEPT {
        query("DELETE FROM events WHERE sequence < $1")
            .bind(first - EVENTS_KEPT)
            .execute(db)
            .await?;
    }
    Ok(events)
}

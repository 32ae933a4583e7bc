use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hostler_model::catalog::{Catalog, Hardware, InstanceType};
use hostler_model::census::Slot;
use hostler_model::config::{EnvironmentConfig, FirewallMode};
use hostler_model::deployment::Configured;
use hostler_model::environment::Environment;
use hostler_model::launch::{Batch, Content, Launch, LaunchRequest};
use hostler_model::manifest::{Manifest, Schema};
use hostler_model::provider::{CloudError, ErrorKind};
use hostler_model::spec::Demand;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::situation::{Flight, Goal, Image, Want};

const ZONES: [&str; 4] = ["a", "b", "c", "d"];
const START_BATCH: u32 = 50;
const ID_BATCH: usize = 7;
const MISSING_AFTER: Duration = Duration::from_secs(300);

fn hardware() -> Hardware {
    Hardware { arch: "amd64".into(), cores: 1, memory_mib: 1024, root_disk_mib: None, gpus: 0 }
}

/// In touch with its cloud, audited, and with nothing to do.
fn idle(max_machines: u64, now: Instant) -> Situation {
    let manifest = Manifest {
        name: "test".into(),
        version: "1".into(),
        description: String::new(),
        settings_schema: Schema::parse("{}").unwrap(),
        options_schema: Schema::parse("{}").unwrap(),
        volume_options_schema: None,
        endpoints: Vec::new(),
        start_batch: START_BATCH,
        id_batch: ID_BATCH as u32,
        max_user_data_bytes: 0,
        features: Vec::new(),
        interfaces: Vec::new(),
    };
    let config =
        EnvironmentConfig { firewall: FirewallMode::None, max_machines, ..Default::default() };
    let configured = Configured::new("e", config, manifest, String::new());
    let mut situation =
        Situation::new(Arc::new(configured), Environment::new("e", "test", "m".into()), now);
    (situation.identify, situation.audit) = Default::default();
    (situation.verified, situation.audited, situation.catalog) =
        (true, true, Some(Catalog::default()));
    let image =
        Image { job: Job::default(), found: Some(("image".into(), now + MISSING_AFTER * 9)) };
    situation.images.insert((String::new(), "amd64".into()), image);
    situation
}

fn want(spec: &str, count: u64) -> Want {
    let of = |name: &str| InstanceType {
        name: name.into(),
        hardware: hardware(),
        cost: 1.0,
        by_name_only: false,
        flexible: false,
        zones: ZONES.map(String::from).into(),
    };
    let demand = Demand { spec: spec.into(), count, waiting: None };
    Want {
        demand,
        spec: Arc::default(),
        pool_zones: None,
        candidates: Some(Ok(vec![of("cheap"), of("dear")])),
    }
}

fn put(situation: &mut Situation, zone: &str, phase: Phase, machines: u64) {
    situation
        .census
        .machines
        .insert(Slot { zone: zone.into(), phase, has_chore: false, awaits_agent: false }, machines);
}

fn dry(situation: &mut Situation, zone: &str, count: u32, partial: bool, now: Instant) {
    let request = LaunchRequest {
        zone: zone.into(),
        instance_type: "cheap".into(),
        count,
        ..Default::default()
    };
    situation.hindrances.failed(
        "s",
        &request,
        &CloudError::new(ErrorKind::NoCapacity, "full"),
        partial,
        now,
    );
}

fn launches(plan: &Plan) -> Vec<&Placement> {
    let mut launches = Vec::new();
    for action in &plan.actions {
        if let Action::Launch(placement) = action {
            launches.push(&**placement);
        }
    }
    launches
}

fn in_doubt(situation: &mut Situation, replayable: bool, now: Instant) -> &mut Flight {
    let request = LaunchRequest { nonce: "n".into(), count: 1, ..Default::default() };
    let batch = Batch {
        request,
        spec: "s".into(),
        hardware: hardware(),
        check_in: None,
        may_fall_back: false,
    };
    let launch = Launch::new(Content::Instances(Box::new(batch)), jiff::Timestamp::UNIX_EPOCH);
    situation.flights.entry("n".into()).or_insert(Flight::new(
        &launch,
        true,
        replayable.then_some(MISSING_AFTER),
        now,
    ))
}

#[test]
fn an_idle_environment_plans_nothing() {
    let now = Instant::now();
    let plan = plan(&idle(9, now), now);
    assert_eq!((plan.actions, plan.busy, plan.next), (Vec::new(), false, None));
}

#[test]
fn a_smaller_batch_comes_before_a_dearer_type_and_a_dry_mark_expires() {
    let now = Instant::now();
    let chosen = |partial, at| {
        let mut situation = idle(99, now);
        situation.wants.push(want("s", 8));
        ZONES.iter().for_each(|zone| dry(&mut situation, zone, 8, partial, now));
        let plan = plan(&situation, at);
        launches(&plan)
            .iter()
            .map(|one| format!("{} {}", one.count, one.instance_type.name))
            .collect::<Vec<_>>()
    };
    assert_eq!(chosen(false, now), ["4 cheap"]);
    assert_eq!(chosen(true, now), ["2 dear"; 4]);
    assert_eq!(chosen(true, now + Duration::from_secs(181)), ["2 cheap"; 4]);
}

#[test]
fn a_launch_in_doubt_is_replayed_only_while_it_is_fresh_and_a_machine_wants_it() {
    let now = Instant::now();
    let mut situation = idle(9, now);
    in_doubt(&mut situation, true, now);
    assert_eq!(plan(&situation, now).actions, [Action::Replay { nonce: "n".into() }]);
    let search = [Action::Search { nonce: "n".into(), last: false }];
    assert_eq!(plan(&situation, now + MISSING_AFTER).actions, search);
    in_doubt(&mut situation, true, now).wanted = false;
    assert_eq!(plan(&situation, now).actions, search);
}

#[test]
fn a_launch_is_given_up_only_after_both_time_and_repeated_looks() {
    let now = Instant::now();
    for (waited, searches, last) in
        [(MISSING_AFTER * 288, 0, false), (MISSING_AFTER / 2, 50, false), (MISSING_AFTER, 2, true)]
    {
        let mut situation = idle(9, now);
        in_doubt(&mut situation, false, now).searches = searches;
        assert_eq!(
            plan(&situation, now + waited).actions,
            [Action::Search { nonce: "n".into(), last }]
        );
    }
}

#[test]
fn the_brake_needs_over_five_and_over_half() {
    let now = Instant::now();
    for (missing, running, holds) in [(5, 0, false), (6, 6, false), (6, 5, true)] {
        let mut situation = idle(99, now);
        put(&mut situation, "a", Phase::Missing, missing);
        put(&mut situation, "a", Phase::Running, running);
        assert_eq!(plan(&situation, now).actions.contains(&Action::SetBrake(Brake::Held)), holds);
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn spreading_equals_placing_one_at_a_time(count in 0..200_u64, levels in prop::array::uniform4(0..80_u64)) {
        let mut machines: BTreeMap<_, _> = ZONES.map(String::from).into_iter().zip(levels).collect();
        let mut expected = levels;
        (0..count).for_each(|_| *expected.iter_mut().min().unwrap() += 1);
        for (zone, share) in placement::spread(count, &ZONES, &machines) {
            *machines.get_mut(zone).unwrap() += share;
        }
        let mut placed = Vec::from_iter(machines.into_values());
        placed.sort_unstable();
        expected.sort_unstable();
        prop_assert_eq!(placed, expected);
    }

    #[test]
    fn launches_keep_within_every_limit_and_use_what_room_there_is(
        wanted in prop::collection::vec(1..300_u64, 1..4),
        running in 0..100_u64,
        max_machines in 0..600_u64,
        in_flight in 0..=launches::MAX_STARTS,
        dry_zones in prop::sample::subsequence(&ZONES[..], 0..4),
    ) {
        let now = Instant::now();
        let mut situation = idle(max_machines, now);
        situation.wants = wanted.iter().enumerate().map(|(n, count)| want(&n.to_string(), *count)).collect();
        situation.starts_in_flight = in_flight;
        put(&mut situation, "a", Phase::Running, running);
        dry_zones.iter().for_each(|zone| dry(&mut situation, zone, 1, true, now));

        let plan = plan(&situation, now);
        let launches = launches(&plan);
        let started = |spec: Option<String>| -> u64 {
            let of_spec = launches.iter().filter(|one| spec.as_ref().is_none_or(|spec| one.spec == *spec));
            of_spec.map(|one| u64::from(one.count)).sum()
        };
        let room = max_machines.saturating_sub(running).min(wanted.iter().sum());
        prop_assert!(launches.len() + in_flight <= launches::MAX_STARTS && started(None) <= room);
        prop_assert!(started(None) == room || launches.len() + in_flight == launches::MAX_STARTS);
        prop_assert!(wanted.iter().enumerate().all(|(n, count)| started(Some(n.to_string())) <= *count));
        for launch in &launches {
            prop_assert!((1..=START_BATCH).contains(&launch.count) && !dry_zones.contains(&launch.zone.as_str()));
        }
    }

    #[test]
    fn only_condemned_instances_are_stopped_and_none_while_paused_or_unverified(
        condemned in prop::collection::vec(any::<bool>(), 0..40),
        paused in any::<bool>(),
        verified in any::<bool>(),
    ) {
        let now = Instant::now();
        let mut situation = idle(9, now);
        (situation.environment.paused, situation.verified) = (paused, verified);
        let mut expected = Vec::new();
        for (n, stop) in condemned.into_iter().enumerate() {
            let id = format!("{n:02}");
            situation.agenda.pursue(&id, if stop { Goal::Stop } else { Goal::Release }, true, false, now);
            expected.extend((stop && verified && !paused).then_some(id));
        }
        let stops = |action| if let Action::Stop(ids) = action { Some(ids) } else { None };
        let batches: Vec<_> = plan(&situation, now).actions.into_iter().filter_map(stops).collect();
        prop_assert_eq!(batches.len(), expected.len().div_ceil(ID_BATCH));
        prop_assert_eq!(batches.concat(), expected);
    }
}

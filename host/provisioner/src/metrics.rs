//! What the loops count and time. It goes in the process's registry, which the API serves.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use hostler_model::provider::ErrorKind;
use hostler_store::history::counted_as;
use prometheus::{
    CounterVec, HistogramVec, IntCounterVec, register_counter_vec, register_histogram_vec,
    register_int_counter_vec,
};

struct Families {
    calls: IntCounterVec,
    call_time: HistogramVec,
    errors: IntCounterVec,
    held_back: CounterVec,
    time_to_running: HistogramVec,
}

static FAMILIES: LazyLock<Families> =
    LazyLock::new(|| register().expect("the names are valid, and are registered once"));

fn register() -> prometheus::Result<Families> {
    Ok(Families {
        calls: register_int_counter_vec!(
            "hostler_provider_calls_total",
            "Calls to providers, each try by itself.",
            &["environment", "call", "outcome"]
        )?,
        call_time: register_histogram_vec!(
            "hostler_provider_call_duration_seconds",
            "How long calls to providers took.",
            &["environment", "call"],
            vec![0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0]
        )?,
        errors: register_int_counter_vec!(
            "hostler_provider_errors_total",
            "Calls to providers that failed.",
            &["environment", "kind"]
        )?,
        held_back: register_counter_vec!(
            "hostler_provider_throttled_seconds_total",
            "How long calls were held back because the cloud throttled.",
            &["environment"]
        )?,
        time_to_running: register_histogram_vec!(
            "hostler_time_to_running_seconds",
            "From when a machine was added until it ran.",
            &["environment"],
            vec![1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 45.0, 60.0, 120.0, 300.0, 900.0, 3600.0]
        )?,
    })
}

/// A machine has come to run, this long after it was added.
pub fn ran(environment: &str, after: Duration) {
    let times = FAMILIES.time_to_running.with_label_values(&[counted_as(environment)]);
    times.observe(after.as_secs_f64());
}

/// Counts one environment's calls.
#[derive(Clone)]
pub struct Meter(Arc<str>);

impl Meter {
    /// What alerts watch starts at zero, since Prometheus sees no rise in a series' first value.
    pub fn new(environment: &str) -> Self {
        use ErrorKind::*;
        let environment = counted_as(environment);
        for kind in [Uncertain, Throttled, NotReady, NoCapacity, Quota, Unauthorized, Invalid] {
            FAMILIES.errors.with_label_values(&[environment, &kind.to_string()]);
        }
        FAMILIES.held_back.with_label_values(&[environment]);
        FAMILIES.time_to_running.with_label_values(&[environment]);
        Self(environment.into())
    }

    pub fn called(
        &self,
        call: &str,
        held_back: Duration,
        took: Duration,
        error: Option<ErrorKind>,
    ) {
        let environment = &*self.0;
        let outcome = error.map_or("ok".into(), |kind| kind.to_string());
        FAMILIES.calls.with_label_values(&[environment, call, &outcome]).inc();
        FAMILIES.call_time.with_label_values(&[environment, call]).observe(took.as_secs_f64());
        FAMILIES.held_back.with_label_values(&[environment]).inc_by(held_back.as_secs_f64());
        if error.is_some() {
            FAMILIES.errors.with_label_values(&[environment, &outcome]).inc();
        }
    }
}

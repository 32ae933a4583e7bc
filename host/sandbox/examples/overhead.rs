//! What the sandbox costs: a call beside the start of a process, and a load from the cache beside a
//! compilation. `make bench BENCH="--only sandbox"` runs it, and prints the ratios.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use hostler_egress::Egress;
use hostler_model::config::EnvironmentConfig;
use hostler_model::provider::{CloudError, CloudResult};
use hostler_model::state::{Entry, State};
use hostler_sandbox::{Binding, Sandbox};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Calls and processes take turns, so that a busy moment slows both.
const ROUNDS: usize = 40;
const IN_ROUND: u32 = 100;
const LOADS: usize = 5;

/// The call that is timed uses none.
struct NoState;

#[async_trait]
impl State for NoState {
    async fn get(&self, _: &str) -> CloudResult<Option<Vec<u8>>> {
        Err(CloudError::uncertain("no state"))
    }

    async fn scan(&self, _: &str, _: Option<&str>, _: u32) -> CloudResult<Vec<(String, Vec<u8>)>> {
        Err(CloudError::uncertain("no state"))
    }

    async fn write(&self, _: &[Entry], _: &[Entry]) -> CloudResult<bool> {
        Err(CloudError::uncertain("no state"))
    }
}

fn median(mut seconds: Vec<f64>) -> f64 {
    seconds.sort_by(f64::total_cmp);
    seconds[seconds.len() / 2]
}

async fn seconds_each(times: u32, act: impl AsyncFn() -> Result<()>) -> Result<f64> {
    let began = Instant::now();
    for _ in 0..times {
        act().await?;
    }
    Ok(began.elapsed().as_secs_f64() / f64::from(times))
}

/// A whole call as the provisioner makes it: a fresh instance, the arguments in, the checked reply
/// out, and the instance's end.
async fn calls(component: &[u8]) -> Result<Value> {
    let egress = Egress::new(&EnvironmentConfig::default(), &[], Path::new("")).await;
    let provider = Sandbox::new(None)?.load(component.into()).await?.bind(Binding {
        mark: "bench".into(),
        name: "bench".into(),
        settings: Default::default(),
        egress: Arc::new(egress.map_err(|mistake| mistake.cause)?),
        state: Arc::new(NoState),
    });
    let call = async || Ok(provider.identify().await.map(drop)?);
    let spawn = async || match Command::new("/usr/bin/true").env_clear().status()?.success() {
        true => Ok(()),
        false => Err("/usr/bin/true failed".into()),
    };
    let (mut calls, mut spawns) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        calls.push(seconds_each(IN_ROUND, call).await?);
        spawns.push(seconds_each(IN_ROUND, spawn).await?);
    }
    Ok(json!({"call_s": median(calls), "spawn_s": median(spawns)}))
}

/// Each load has an engine of its own, as after a restart, and ends with the manifest checked.
async fn loads(component: &[u8]) -> Result<Value> {
    let (mut compiled, mut cached) = (Vec::new(), Vec::new());
    for _ in 0..LOADS {
        let cache = tempfile::tempdir()?;
        for times in [&mut compiled, &mut cached] {
            let sandbox = Sandbox::new(Some(cache.path()))?;
            let load = async || Ok(sandbox.load(component.into()).await.map(drop)?);
            times.push(seconds_each(1, load).await?);
        }
    }
    Ok(json!({"bytes": component.len(), "compile_s": median(compiled), "cached_s": median(cached)}))
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut measured = json!({});
    for (name, component) in hostler_bundled::COMPONENTS {
        if *name == "dummy" {
            measured["call"] = calls(component).await?;
        }
        measured["loads"][name] = loads(component).await?;
    }
    println!("{measured}");
    Ok(())
}

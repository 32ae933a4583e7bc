use anyhow::Result;
use hostler_model::api::{MAX_PAGE, PoolQuery, PoolView, ScalePool};
use hostler_model::text::count;

use super::wait::Waiting;
use super::{FEW, Session};
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the pools
    List,
    /// Set how many machines a pool has
    Scale {
        #[command(flatten)]
        order: Order,
        #[arg(value_name = "N")]
        count: u64,
    },
    /// Replace every member within the pool's budget, or go on with a paused roll
    Roll(Order),
    /// Remove a pool and all its members
    Remove(Order),
}

#[derive(clap::Args)]
pub struct Order {
    name: String,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    waiting: Waiting,
}

pub fn table(pools: &[PoolView]) -> String {
    let row = |pool: &PoolView| {
        [
            pool.name.clone(),
            pool.environment.clone(),
            pool.state.to_string(),
            format!("{}/{}", pool.ready, pool.count),
            output::counts(&pool.counts),
            output::zones(&pool.zones),
            pool.reason
                .as_ref()
                .map(|one| output::with_until(&one.message, one.until))
                .unwrap_or_default(),
        ]
    };
    output::table(
        ["POOL", "ENVIRONMENT", "STATE", "READY", "MACHINES", "ZONES", "MESSAGE"],
        pools.iter().map(row),
    )
}

impl Session {
    pub(super) async fn pool(&self, command: Command) -> Result<()> {
        let (order, verb, size) = match command {
            Command::List => {
                let (mut all, mut query) = (Vec::<PoolView>::new(), PoolQuery::default());
                while all.len() % MAX_PAGE as usize == 0 {
                    let page: Vec<PoolView> = self.client.get(&["pools"], &query).await?;
                    let Some(last) = page.last() else { break };
                    query.after = Some(last.name.clone());
                    all.extend(page);
                }
                return self.show(&all, |all| {
                    if all.is_empty() { "No pools.".into() } else { table(all) }
                });
            }
            Command::Scale { order, count } => (order, "scale", Some(count)),
            Command::Roll(order) => (order, "roll", None),
            Command::Remove(order) => (order, "remove", None),
        };
        let Order { name, yes, waiting } = order;
        if !yes {
            let pool: PoolView = self.client.get(&["pools", &name], &()).await?;
            let members: u64 = pool.counts.values().sum();
            // A roll keeps the pool's machines available, so it does not ask.
            match (verb, size.map(|size| pool.count.saturating_sub(size))) {
                ("remove", _) if members > 0 => output::confirm(&format!(
                    "remove pool {name} and its {}",
                    count(members, "machine")
                ))?,
                (_, Some(fewer)) if fewer > FEW => output::confirm(&format!(
                    "remove {} from pool {name}",
                    count(fewer, "machine")
                ))?,
                _ => {}
            }
        }
        let body = size.map(|count| ScalePool { count });
        let pool: PoolView = self.client.post(&["pools", &name, verb], &body).await?;
        self.show(&pool, |pool| match verb {
            "scale" => format!("Pool {name} is to have {}.", count(pool.count, "machine")),
            "roll" => format!("Rolling pool {name}."),
            _ => format!("Removing pool {name}."),
        })?;
        if waiting.wait {
            self.reach_pools(vec![name], waiting.timeout).await?;
        }
        Ok(())
    }
}

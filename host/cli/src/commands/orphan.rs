use anyhow::Result;
use hostler_model::api::{MAX_PAGE, OrphanPage, OrphanQuery, OrphanView, StopOrphans};
use hostler_model::text::{count, some_of};

use super::{FEW, Session};
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List them
    List {
        /// Only this environment
        #[arg(short, long, value_name = "ENV")]
        environment: Option<String>,
    },
    /// Terminate them
    Stop {
        /// Instance ids [default: every orphan]
        #[arg(value_name = "INSTANCE")]
        instances: Vec<String>,
        /// Only this environment
        #[arg(short, long, value_name = "ENV")]
        environment: Option<String>,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

fn table(orphans: &[OrphanView]) -> String {
    if orphans.is_empty() {
        return "No orphans.".into();
    }
    let row = |one: &OrphanView| {
        let OrphanView { environment, instance_id, nonce, zone, instance_type, first_seen } =
            one.clone();
        [environment, instance_id, instance_type, zone, nonce, output::local_time(first_seen)]
    };
    output::table(
        ["ENVIRONMENT", "INSTANCE", "TYPE", "ZONE", "NONCE", "FIRST SEEN"],
        orphans.iter().map(row),
    )
}

impl Session {
    async fn orphans(&self, environment: Option<String>) -> Result<Vec<OrphanView>> {
        let mut query = OrphanQuery { environment, after: None, limit: Some(MAX_PAGE) };
        let mut all = Vec::new();
        loop {
            let OrphanPage { orphans, next } = self.client.get(&["orphans"], &query).await?;
            all.extend(orphans);
            let Some(next) = next else { return Ok(all) };
            query.after = Some(next);
        }
    }

    pub(super) async fn orphan(&self, command: Command) -> Result<()> {
        match command {
            Command::List { environment } => {
                self.show(&self.orphans(environment).await?, |all| table(all))
            }
            Command::Stop { mut instances, environment, yes } => {
                let named = !instances.is_empty();
                if !named {
                    let all = self.orphans(environment.clone()).await?;
                    instances = all.into_iter().map(|orphan| orphan.instance_id).collect();
                }
                if !yes && instances.len() as u64 > if named { FEW } else { 0 } {
                    let (all, some) = (count(instances.len(), "instance"), some_of(&instances, 5));
                    output::confirm(&format!(
                        "terminate {all} ({some}), which another Hostler may be managing"
                    ))?;
                }
                let stopping: Vec<OrphanView> = self
                    .client
                    .post(&["orphans", "stop"], &StopOrphans { environment, instances })
                    .await?;
                self.show(&stopping, |all| format!("Stopping {}.", count(all.len(), "orphan")))
            }
        }
    }
}

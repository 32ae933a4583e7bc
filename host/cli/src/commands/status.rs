use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anyhow::Result;
use console::Term;
use hostler_model::api::{EnvironmentView, MachineQuery, StatusView};
use hostler_model::text::{count, some_of};

use super::{Session, machine, pool};
use crate::output::{self, say};

/// A larger fleet is summed up.
const MACHINES_SHOWN: u32 = 25;

#[derive(clap::Args)]
pub struct Options {
    /// Only this environment
    #[arg(short, long, value_name = "ENV")]
    environment: Option<String>,
    /// Keep it up to date until interrupted
    #[arg(short, long)]
    watch: bool,
}

impl Session {
    pub(super) async fn status(&self, Options { environment, watch }: Options) -> Result<()> {
        let limit = (!self.json).then_some(MACHINES_SHOWN);
        let query = MachineQuery { environment, limit, ..MachineQuery::default() };
        if watch {
            return self.watch(&query).await;
        }
        let status: StatusView = self.client.get(&["status"], &query).await?;
        if !self.json {
            return Ok(say(describe(&status))?);
        }
        // Programs get every machine, a page at a time, so that no one has to hold them all.
        let mut out = BufWriter::new(io::stdout());
        writeln!(out, "{{\"config_error\": {},", serde_json::to_string(&status.config_error)?)?;
        writeln!(out, "\"provider_errors\": {},", serde_json::to_string(&status.provider_errors)?)?;
        writeln!(
            out,
            "\"environments\": {},",
            serde_json::to_string_pretty(&status.environments)?
        )?;
        writeln!(out, "\"pools\": {},", serde_json::to_string(&status.pools)?)?;
        write!(out, "\"machines\": ")?;
        self.write_machines(&mut out, status.page, query).await?;
        writeln!(out, "}}")?;
        Ok(out.flush()?)
    }

    async fn watch(&self, query: &MachineQuery) -> Result<()> {
        let (terminal, mut shown) = (Term::stdout(), None);
        loop {
            let text = match self.client.get::<StatusView>(&["status"], query).await {
                Ok(status) if self.json => serde_json::to_string(&status)?,
                Ok(status) => describe(&status),
                // Once it has worked, ride out a restart of the server.
                Err(error) if shown.is_some() && !self.json => format!("{error:#}"),
                Err(error) => return Err(error),
            };
            if shown.as_ref() != Some(&text) {
                if self.json {
                    writeln!(io::stdout(), "{text}")?;
                } else {
                    // The summary is at the top, and must not scroll away.
                    let rows = terminal
                        .size_checked()
                        .map(|(rows, _)| usize::from(rows).saturating_sub(2));
                    if rows.is_some() {
                        terminal.clear_screen()?;
                    }
                    let lines: Vec<_> = text.lines().take(rows.unwrap_or(usize::MAX)).collect();
                    say(lines.join("\n") + "\n")?;
                }
                shown = Some(text);
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}

pub fn environments(environments: &[EnvironmentView]) -> String {
    if environments.is_empty() {
        return "No environment is configured.".into();
    }
    let row = |one: &EnvironmentView| {
        [
            one.name.clone(),
            one.provider.clone(),
            one.state.to_string(),
            output::counts(&one.counts),
            if one.volumes > 0 { one.volumes.to_string() } else { String::new() },
            output::zones(&one.zones),
            one.server.clone().unwrap_or_default(),
        ]
    };
    let table = output::table(
        ["ENVIRONMENT", "PROVIDER", "STATE", "MACHINES", "VOLUMES", "ZONES", "SERVER"],
        environments.iter().map(row),
    );
    let remarks: Vec<_> = environments.iter().flat_map(remarks).collect();
    if remarks.is_empty() { table } else { format!("{table}\n\n{}", remarks.join("\n")) }
}

fn remarks(environment: &EnvironmentView) -> Vec<String> {
    let EnvironmentView { name, state, message, reasons, disagreement, .. } = environment;
    let state = message.iter().map(|message| format!("{name} is {state}: {message}"));
    let state = state.chain(disagreement.iter().map(|words| format!("{name}: {words}")));
    state.chain(reasons.iter().map(output::obstacle)).chain(remains(environment)).collect()
}

/// What is in the cloud and is not ours to remove, or would not be removed.
pub fn remains(
    EnvironmentView { name, orphan_count, orphans, orphaned_volumes, leftovers, .. }: &EnvironmentView,
) -> Vec<String> {
    let orphans = (*orphan_count > 0).then(|| {
        let (all, some) = (count(*orphan_count, "orphan"), some_of(orphans, 3));
        format!("{name} has {all} ({some}); see `hostler orphan list`")
    });
    let volumes = (*orphaned_volumes > 0).then(|| {
        format!(
            "{name} has {}; see `hostler volume list`",
            count(*orphaned_volumes, "orphaned volume")
        )
    });
    orphans
        .into_iter()
        .chain(volumes)
        .chain(leftovers.iter().map(|left| format!("{name}: {left}")))
        .collect()
}

fn describe(status: &StatusView) -> String {
    let mut parts = Vec::new();
    parts.extend(
        status.config_error.iter().map(|error| format!("The configuration is refused: {error}")),
    );
    parts.extend(
        status.provider_errors.iter().map(|error| format!("A provider is refused: {error}")),
    );
    parts.push(environments(&status.environments));
    if status.pools.len() > MACHINES_SHOWN as usize {
        let restless =
            status.pools.iter().filter(|one| one.reason.is_some()).take(MACHINES_SHOWN as usize);
        let restless: Vec<_> = restless.cloned().collect();
        parts.extend((!restless.is_empty()).then(|| pool::table(&restless)));
        parts.push(format!(
            "{}: `hostler pool list` shows them.",
            count(status.pools.len(), "pool")
        ));
    } else if !status.pools.is_empty() {
        parts.push(pool::table(&status.pools));
    }
    if status.page.next.is_some() {
        let all: u64 = status.environments.iter().flat_map(|one| one.counts.values()).sum();
        parts.push(format!(
            "{}: `hostler machine list [-e ENV] [--status STATUS]` shows them.",
            count(all, "machine")
        ));
    } else if !status.page.machines.is_empty() {
        parts.push(machine::table(&status.page.machines));
    }
    parts.join("\n\n")
}

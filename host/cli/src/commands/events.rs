use anyhow::Result;
use hostler_model::api::{EventQuery, MAX_PAGE};
use hostler_model::event::Event;

use super::Session;
use crate::output;

#[derive(clap::Args)]
pub struct Options {
    /// Only this environment
    #[arg(short, long, value_name = "ENV")]
    environment: Option<String>,
    /// Only this machine
    #[arg(short, long, value_name = "ID")]
    machine: Option<String>,
    /// How many of the latest to show
    #[arg(short = 'n', long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_PAGE)))]
    limit: u32,
    /// Go on printing new ones; with --json, one object on each line
    #[arg(short, long)]
    follow: bool,
}

fn line(event: &Event) -> String {
    let machines = Some(&event.machines).filter(|ids| !ids.is_empty()).map(output::machines);
    let words: Vec<_> = machines
        .into_iter()
        .chain(Some(event.message.clone()).filter(|text| !text.is_empty()))
        .collect();
    let (time, kind) = (output::local_time(event.time), event.kind.to_string());
    let environment = if event.environment.is_empty() { "-" } else { &event.environment };
    let by = event.token.as_ref().map(|name| format!("  (by {name})")).unwrap_or_default();
    format!("{time}  {environment}  {kind:<11}  {}{by}", words.join(": "))
}

impl Session {
    pub(super) async fn events(
        &self,
        Options { environment, machine, limit, follow }: Options,
    ) -> Result<()> {
        let mut query =
            EventQuery { environment, machine, limit: Some(limit), ..EventQuery::default() };
        loop {
            let events: Vec<Event> = self.client.get(&["events"], &query).await?;
            if self.json && !follow {
                return output::json(&events);
            }
            for event in &events {
                if self.json { output::json_line(event)? } else { output::say(line(event))? }
            }
            if !follow {
                return Ok(());
            }
            query.after = events.last().map(|event| event.sequence).or(query.after).or(Some(0));
            (query.limit, query.timeout_ms) = (Some(MAX_PAGE), Some(30_000));
        }
    }
}

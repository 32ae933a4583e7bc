//! Printing. Every line passes through `plain`, so nothing from outside can drive the terminal.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use comfy_table::presets::NOTHING;
use console::style;
use hostler_model::api::Obstacle;
use hostler_model::ids::MachineIds;
use hostler_model::machine::Status;
use hostler_model::text::{count, plain, some_of};
use jiff::Timestamp;
use serde::Serialize;

const LONGEST_LINE: usize = 4000;

/// The indent is ours, and stays.
fn tamed(line: &str) -> String {
    let text = line.trim_start_matches(' ');
    format!("{}{}", &line[..line.len() - text.len()], plain(text, LONGEST_LINE))
}

pub fn say(text: impl Display) -> io::Result<()> {
    let lines: String = text.to_string().split('\n').map(|line| tamed(line) + "\n").collect();
    io::stdout().write_all(lines.as_bytes())
}

pub fn json(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

/// One line of a stream.
pub fn json_line(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(value)?)?)
}

pub fn notes(notes: &[String]) {
    for note in notes {
        _ = writeln!(io::stderr(), "{} {}", style("note:").for_stderr().yellow(), tamed(note));
    }
}

pub fn complain(error: &str) {
    let lines: Vec<_> = error.lines().map(tamed).collect();
    _ = writeln!(
        io::stderr(),
        "{} {}",
        style("error:").for_stderr().red().bold(),
        lines.join("\n")
    );
}

/// Columns that are empty in every row are left out.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let used: Vec<_> =
        (0..N).filter(|&column| rows.iter().any(|row| !row[column].is_empty())).collect();
    let mut table = comfy_table::Table::new();
    table.load_style(NOTHING);
    if header.iter().any(|title| !title.is_empty()) {
        table.set_header(used.iter().map(|&column| header[column]));
    }
    for row in &rows {
        table.add_row(used.iter().map(|&column| plain(&row[column], LONGEST_LINE)));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// `98 running, 2 pending`.
pub fn counts(counts: &BTreeMap<Status, u64>) -> String {
    let parts: Vec<_> =
        counts.iter().map(|(status, machines)| format!("{machines} {status}")).collect();
    if parts.is_empty() { "none".into() } else { parts.join(", ") }
}

/// `zone-a 50, zone-b 50`.
pub fn zones(zones: &BTreeMap<String, u64>) -> String {
    some_of(zones.iter().map(|(zone, machines)| format!("{zone} {machines}")), 6)
}

/// `machine 3`, `100 machines (0-99)`.
pub fn machines(ids: &MachineIds) -> String {
    match ids.len() {
        1 => format!("machine {ids}"),
        all if all == 0 || ids.ranges().len() > 8 => count(all, "machine"),
        all => format!("{} ({ids})", count(all, "machine")),
    }
}

pub fn with_until(message: &str, until: Option<Timestamp>) -> String {
    match until.map(|until| until.as_second() - Timestamp::now().as_second()) {
        Some(left @ 1..) => format!(
            "{message} ({} to go)",
            humantime::format_duration(Duration::from_secs(left as u64))
        ),
        _ => message.into(),
    }
}

pub fn obstacle(Obstacle { environment, machines, reason }: &Obstacle) -> String {
    let message = with_until(&reason.message, reason.until);
    match machines {
        0 if environment.is_empty() || message.starts_with("environment ") => message,
        0 => format!("{environment}: {message}"),
        _ => format!("{environment}, {}: {message}", count(*machines, "machine")),
    }
}

pub fn local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// Goes on only if a person says so.
pub fn confirm(what: &str) -> Result<()> {
    if !io::stdin().is_terminal() {
        bail!("this would {what}; add --yes to go ahead");
    }
    write!(io::stderr(), "This will {}. Go ahead? [y/N] ", tamed(what))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        bail!("nothing was changed");
    }
    Ok(())
}

//! `hostler provider check`: the contract, run against an environment's cloud with no server.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hostler_conformance::{
    Choices, FEWEST_INSTANCES, Faults, Finding, Part, Report, Subject, Suite, Verdict, fresh_mark,
};
use hostler_egress::Egress;
use hostler_model::config::{Config, EnvironmentConfig, FirewallMode, Mistake, Source};
use hostler_model::manifest::{Interface, Manifest, Object};
use hostler_model::span::Span;
use hostler_model::text::{count, some_of, suggest};
use hostler_sandbox::Binding;
use hostler_store::Store;
use tokio::signal::unix::{SignalKind, signal};

use super::load::{self, Found};
use crate::home::{Home, read_limited};
use crate::output;
use crate::serve::{log, stop_signal};

/// What the provider prints. The calls that fail are in the report.
const DEFAULT_LOG: &str = "hostler::provider=info";

#[derive(clap::Args)]
pub struct Options {
    /// A provider's name, or a component's file [default: the environment's provider]
    #[arg(value_name = "NAME|FILE")]
    provider: Option<String>,
    /// The environment whose credential, settings and defaults to use. Its machines are not touched.
    /// A provider that calls no cloud needs none
    #[arg(short, long, value_name = "ENV", required_unless_present = "provider")]
    environment: Option<String>,
    /// Run only these parts. `account`, which only reads, and `cleanup` always run
    #[arg(long, value_name = "PART", value_delimiter = ',', value_parser = part())]
    only: Vec<Part>,
    /// Leave these parts out
    #[arg(long, value_name = "PART", value_delimiter = ',', value_parser = part(), hide_possible_values = true)]
    skip: Vec<Part>,
    /// How many instances to list. Paging is tried only if they fill more than one page
    #[arg(long, value_name = "N", default_value_t = FEWEST_INSTANCES)]
    #[arg(value_parser = clap::value_parser!(u32).range(i64::from(FEWEST_INSTANCES)..=2000))]
    instances: u32,
    /// How long the cloud may take to show one change
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    patience: Span,
    /// Options to change a running instance to, over the environment's
    #[arg(long, value_name = "JSON", value_parser = object)]
    live_options: Option<Object>,
    /// Options of the volumes
    #[arg(long, value_name = "JSON", value_parser = object, default_value = "{}")]
    volume_options: Object,
    /// Do not ask before creating anything
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    log: log::Options,
}

fn part() -> impl TypedValueParser<Value = Part> {
    PossibleValuesParser::new(Part::NAMES).try_map(|name| name.parse::<Part>())
}

fn object(json: &str) -> Result<Object> {
    serde_json::from_str(json).map_err(|error| anyhow!("it is not a JSON object: {error}"))
}

pub async fn run(options: Options, home: &Home, json: bool) -> Result<()> {
    options.log.start(DEFAULT_LOG)?;
    // The provider's state is as new as its mark, and the server's database is left alone.
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let store = Store::open(&scratch.path().join("check.db")).await?;
    let subject = options.subject(home, &store).await?;
    let choices = options.choices(&subject.manifest, &subject.config.options)?;
    let mark = subject.mark.clone();
    let suite = Suite::new(subject, choices, move |finding| {
        if !json {
            // A closed pipe must not keep the check from cleaning up.
            _ = output::say(line(finding));
        }
    });

    match suite.prepare().await.map(|plan| format!("{plan}, under the mark {mark}")) {
        Some(plan) if options.yes => output::notes(&[format!("this will {plan}")]),
        Some(plan) => output::confirm(&plan)?,
        None => {}
    }
    run_to_the_end(&suite).await?;
    let report = suite.report();
    let shown = if json { output::json(&report) } else { Ok(output::say(summary(&report))?) };
    judge(&report)?;
    shown
}

/// The first signal skips to the cleaning up, and the second ends that too.
async fn run_to_the_end(suite: &Suite) -> Result<()> {
    let (for_suite, first) = (stop_signal()?, stop_signal()?);
    // A terminal that closes may hang up twice, so that never counts as a second signal.
    let mut hangup = signal(SignalKind::hangup())?;
    let interruption = async {
        tokio::select! {
            () = for_suite => {}
            _ = hangup.recv() => {}
        }
    };
    let second = async {
        first.await;
        let second = stop_signal()?;
        output::notes(&["cleaning up; interrupt again to leave what remains".into()]);
        second.await;
        anyhow::Ok(())
    };
    tokio::select! {
        listened = second => listened,
        () = suite.run(interruption) => Ok(()),
    }
}

type Setting = (Found, EnvironmentConfig, Egress);

/// The environment's own provider, unless another is given.
async fn in_environment(home: &Home, name: &str, provider: Option<&String>) -> Result<Setting> {
    let file = home.config.display().to_string();
    let bytes = read_limited(&home.config, Source::MAX_BYTES);
    let bytes = bytes.with_context(|| format!("cannot read {file}"))?;
    let source = Source::new(&file, bytes).map_err(anyhow::Error::msg)?;
    let mut all = Config::parse(&source).map_err(anyhow::Error::msg)?.environments;
    let Some(config) = all.remove(name) else {
        bail!("no environment `{name}` in {file}; {}", suggest(name, all.keys()));
    };

    let found = load::find(home, provider.unwrap_or(&config.provider)).await?;
    let manifest = found.loaded.component.manifest();
    let explain = |mistake: Mistake| anyhow!(source.explain(&mistake.in_environment(name)));
    config.check_against(manifest).map_err(explain)?;
    let folder = home.config.parent().unwrap_or(Path::new(""));
    let egress = Egress::new(&config, &manifest.endpoints, folder).await.map_err(explain)?;
    Ok((found, config, egress))
}

/// With the default settings, no credential and no endpoint.
async fn by_itself(home: &Home, provider: &str) -> Result<Setting> {
    let found = load::find(home, provider).await?;
    let (name, manifest) = (&found.name, found.loaded.component.manifest());
    let advice =
        format!("name an environment with -e; `hostler provider inspect {provider}` shows one");
    ensure!(manifest.endpoints.is_empty(), "{name} calls a cloud, so {advice}");
    let mut config = EnvironmentConfig::default();
    if !manifest.exports(Interface::Firewall) {
        config.firewall = FirewallMode::None;
    }
    let explain =
        |mistake: Mistake| anyhow!("{name} needs settings ({}), so {advice}", mistake.cause);
    config.check_against(manifest).map_err(explain)?;
    let egress = Egress::new(&config, &[], Path::new("")).await.map_err(explain)?;
    Ok((found, config, egress))
}

impl Options {
    async fn subject(&self, home: &Home, store: &Store) -> Result<Subject> {
        let (found, config, egress) = match (&self.environment, &self.provider) {
            (Some(name), provider) => in_environment(home, name, provider.as_ref()).await?,
            (None, provider) => by_itself(home, provider.as_deref().unwrap_or_default()).await?,
        };
        let component = &found.loaded.component;
        let egress = Arc::new(egress);
        let binding = async |name: &str| {
            store.admit(name, &found.name).await?;
            anyhow::Ok(Binding {
                mark: fresh_mark(),
                name: name.into(),
                settings: config.settings.clone(),
                egress: egress.clone(),
                state: store.provider_state(name),
            })
        };
        let (own, other) = (binding("check").await?, binding("check-neighbour").await?);
        let (mark, faults) = (own.mark.clone(), Arc::new(Faults::default()));
        let (provider, neighbour) =
            (component.bind_with(own, faults.clone()), component.bind(other));
        Ok(Subject {
            manifest: component.manifest().clone(),
            config,
            mark,
            provider,
            faults,
            neighbour,
        })
    }

    /// `usual` are the environment's options.
    fn choices(&self, manifest: &Manifest, usual: &Object) -> Result<Choices> {
        let is_chosen = |part: &Part| {
            (self.only.is_empty() || self.only.contains(part)) && !self.skip.contains(part)
        };
        let over_usual = |changes| usual.clone().into_iter().chain(changes).collect();
        let choices = Choices {
            parts: Part::all().filter(is_chosen).collect(),
            instances: self.instances,
            patience: self.patience.0,
            live_options: self.live_options.clone().map(over_usual),
            volume_options: self.volume_options.clone(),
        };
        let of_machines = Some(&manifest.options_schema);
        let of_volumes =
            manifest.volume_options_schema.as_ref().filter(|_| is_chosen(&Part::Volumes));
        for (what, schema, object) in [
            ("the environment's `options`", of_machines, Some(usual)),
            ("--live-options", of_machines, choices.live_options.as_ref()),
            ("--volume-options", of_volumes, Some(&choices.volume_options)),
        ] {
            if let Some((schema, object)) = schema.zip(object) {
                schema.check(object).map_err(|misfit| misfit.cause).context(what)?;
            }
        }
        Ok(choices)
    }
}

fn line(Finding { rule, statement, verdict, detail, .. }: &Finding) -> String {
    match verdict {
        Verdict::Passed => format!("ok    {rule:16} {detail}"),
        Verdict::Skipped => format!("skip  {rule:16} {detail}"),
        Verdict::Failed => format!("FAIL  {rule:16} {detail}\n{:23}The rule: {statement}", ""),
    }
}

fn summary(report: &Report) -> String {
    let with = |verdict| report.findings.iter().filter(|one| one.verdict == verdict).count();
    let (passed, failed, skipped) =
        (with(Verdict::Passed), with(Verdict::Failed), with(Verdict::Skipped));
    let mut summary = format!("\n{passed} passed, {failed} failed, {skipped} skipped.");
    if let Some(id) = &report.unconfirmed {
        summary += &format!(
            "\nThe provider accepted the stop of the released instance {id}. It has no mark, so \
             nothing shows whether it is gone: look for it in the cloud."
        );
    }
    summary
}

fn judge(report: &Report) -> Result<()> {
    let failed = report.findings.iter().filter(|one| one.verdict == Verdict::Failed);
    let broken: Vec<_> = failed.map(|one| one.rule).collect();
    let mut lines = Vec::from_iter(report.interrupted.then(|| "the check was interrupted".into()));
    if !broken.is_empty() {
        lines.push(format!("{} failed: {}", count(broken.len(), "rule"), some_of(&broken, 30)));
    }
    if !report.left.is_empty() {
        lines.push(format!("look for these in the cloud, under the mark {}:", report.mark));
        lines.extend(report.left.iter().map(|left| format!("  {left}")));
    }
    ensure!(report.ok, lines.join("\n"));
    Ok(())
}

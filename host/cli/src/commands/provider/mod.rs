mod check;
mod inspect;
mod install;
pub mod load;
mod new;

use anyhow::Result;
use hostler_model::api::ProviderView;
use hostler_model::text::some_of;

use super::Session;
use crate::home::Home;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the bundled providers, and those in the providers folder
    List,
    /// Show a provider's manifest, digest and settings, and a configuration to paste
    Inspect(inspect::Options),
    /// Check a component from a file, a URL or a registry, and put it in the providers folder
    Install(install::Options),
    /// Write a small project for a provider of your own
    New(new::Options),
    /// Run the contract against a live cloud, and clean up
    Check(check::Options),
}

fn row(provider: &ProviderView) -> [String; 5] {
    let manifest = provider.manifest.as_ref();
    let refusal = provider.error.as_ref().map(|error| format!("refused: {error}"));
    [
        provider.name.clone(),
        manifest.map(|manifest| manifest.version.clone()).unwrap_or_default(),
        provider.source.clone(),
        manifest.map(|manifest| some_of(&manifest.interfaces, 9)).unwrap_or_default(),
        refusal.or(manifest.map(|manifest| manifest.description.clone())).unwrap_or_default(),
    ]
}

pub async fn run(command: Command, home: &Home, json: bool) -> Result<()> {
    match command {
        Command::List => Session::connect(home, json)?.list_providers().await,
        Command::Inspect(options) => inspect::run(options, home, json).await,
        Command::Install(options) => install::run(options, home, json).await,
        Command::New(options) => new::run(&options),
        Command::Check(options) => check::run(options, home, json).await,
    }
}

impl Session {
    async fn list_providers(&self) -> Result<()> {
        let all: Vec<ProviderView> = self.client.get(&["providers"], &()).await?;
        let header = ["NAME", "VERSION", "SOURCE", "INTERFACES", "DESCRIPTION"];
        self.show(&all, |all| output::table(header, all.iter().map(row)))
    }
}

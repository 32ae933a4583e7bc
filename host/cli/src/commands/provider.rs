use anyhow::Result;
use hostler_model::api::ProviderView;
use hostler_model::text::some_of;

use super::Session;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the bundled providers, and those in the providers folder
    List,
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

impl Session {
    pub(super) async fn provider(&self, Command::List: Command) -> Result<()> {
        let all: Vec<ProviderView> = self.client.get(&["providers"], &()).await?;
        let header = ["NAME", "VERSION", "SOURCE", "INTERFACES", "DESCRIPTION"];
        self.show(&all, |all| output::table(header, all.iter().map(row)))
    }
}

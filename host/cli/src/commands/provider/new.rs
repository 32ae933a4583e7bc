//! `hostler provider new`: a project that carries the contract and the SDK with it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::load;
use crate::output::say;

type Files = &'static [(&'static str, &'static str)];

include!(concat!(env!("OUT_DIR"), "/templates.rs"));

#[derive(clap::Args)]
pub struct Options {
    /// The provider's name, and the folder to make
    name: String,
    #[arg(long, value_enum, ignore_case = true, default_value_t = Language::Rust)]
    lang: Language,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    Python,
}

/// The examples are called `acme`, and `acme_crate` where Cargo allows no `-`.
fn renamed(text: &str, name: &str) -> String {
    let parts: Vec<_> = text.split("acme_crate").map(|part| part.replace("acme", name)).collect();
    parts.join(&name.replace('-', "_"))
}

pub fn run(Options { name, lang }: &Options) -> Result<()> {
    load::check_name(name)?;
    let folder = Path::new(name);
    let empty = folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(empty || !folder.exists(), "`{name}` exists already here; nothing was written");

    let (example, carried) = match lang {
        Language::Rust => (RUST, [CONTRACT, SDK].concat()),
        Language::Python => (PYTHON, CONTRACT.into()),
    };
    let example: Vec<_> = example.iter().map(|(path, text)| (*path, renamed(text, name))).collect();
    for (path, text) in example.iter().map(|(path, text)| (*path, text.as_str())).chain(carried) {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }

    let readme = example.iter().find(|(path, _)| *path == "README.md");
    let steps = readme.and_then(|(_, text)| text.split("```").nth(1)?.strip_prefix("sh"));
    let steps = steps.unwrap_or_default().trim_end().replace('\n', "\n  ");
    Ok(say(format!(
        "Wrote {name}/, a provider with a simulated cloud. Next, with HOSTLER_HOME set:\n  cd {name}{steps}"
    ))?)
}

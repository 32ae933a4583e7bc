//! Generates the tables of the files that `hostler provider new` writes. They come from the
//! examples, the SDK and the contract as they are in this repository.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use toml::{Table, Value};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
/// Each file's path in the project, and its text.
type Files = Vec<(String, String)>;

const ENDINGS: [&str; 7] = [".gitignore", ".in", ".md", ".py", ".rs", ".txt", ".wit"];
/// The SDK looks for the contract two folders up.
const SDK: &str = "vendor/hostler-sdk";

fn read(path: &Path) -> Result<String> {
    println!("cargo::rerun-if-changed={}", path.display());
    Ok(fs::read_to_string(path)?)
}

/// The sources in a folder, as they lie under `prefix`. Whatever tools have left there stays out.
fn sources(folder: &Path, prefix: &str) -> Result<Files> {
    println!("cargo::rerun-if-changed={}", folder.display());
    let mut files = Files::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if ["src", "deps"].contains(&name.as_str()) {
            files.extend(sources(&entry.path(), &format!("{prefix}{name}/"))?);
        } else if ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            files.push((format!("{prefix}{}", name.trim_end_matches(".in")), read(&entry.path())?));
        }
    }
    files.sort();
    Ok(files)
}

/// The SDK's manifest, with what it inherits from the workspace written out.
fn sdk_manifest(root: &Path) -> Result<String> {
    let workspace = read(&root.join("Cargo.toml"))?.parse::<Table>()?;
    let mut manifest = read(&root.join("providers/sdk/Cargo.toml"))?.parse::<Table>()?;
    manifest.retain(|section, _| ["package", "dependencies"].contains(&section));
    for (section, entries) in &mut manifest {
        for (key, value) in entries.as_table_mut().into_iter().flatten() {
            if value.get("workspace") == Some(&Value::Boolean(true)) {
                *value = workspace["workspace"][section][key].clone();
            }
        }
    }
    Ok(manifest.to_string())
}

fn main() -> Result<()> {
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("../..");
    let mut sdk = sources(&root.join("providers/sdk/src"), &format!("{SDK}/src/"))?;
    sdk.push((format!("{SDK}/Cargo.toml"), sdk_manifest(&root)?));
    sdk.push((format!("{SDK}/LICENSE"), read(&root.join("LICENSE"))?));
    let tables = [
        ("RUST", sources(&root.join("providers/examples/rust"), "")?),
        ("PYTHON", sources(&root.join("providers/examples/python"), "")?),
        ("CONTRACT", sources(&root.join("wit"), "wit/")?),
        ("SDK", sdk),
    ];
    let tables = tables.map(|(name, files)| format!("const {name}: Files = &{files:?};\n"));
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("templates.rs"), tables.concat())?)
}

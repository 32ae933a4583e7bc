//! Builds the bundled providers as components, and generates the table that embeds them.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const PROVIDERS: [&str; 4] = ["dummy", "ec2", "lxd", "openstack"];

fn main() -> Result<(), Box<dyn Error>> {
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("../..");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // Cargo's dependency files would miss a change of features, so watch the sources whole.
    for watched in ["providers", "wit", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", root.join(watched).display());
    }

    // The outer build holds the lock on its own folder. One beside it serves every profile.
    let target = out.ancestors().nth(4).ok_or("OUT_DIR is not in a target folder")?;
    let target = target.join("components");
    let status = Command::new(env::var("CARGO")?)
        .current_dir(&root)
        .args(["build", "--locked", "--target=wasm32-wasip2", "--profile=component"])
        .arg("--target-dir")
        .arg(&target)
        .args(PROVIDERS.map(|name| format!("--package=hostler-{name}")))
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("RUSTFLAGS")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .status()?;
    if !status.success() {
        return Err(
            "the providers did not build; they need `rustup target add wasm32-wasip2`".into()
        );
    }

    let mut table = String::from("&[");
    for name in PROVIDERS {
        let component = out.join(format!("{name}.wasm"));
        fs::copy(target.join(format!("wasm32-wasip2/component/hostler_{name}.wasm")), &component)?;
        write!(table, "({name:?}, include_bytes!({component:?})),")?;
    }
    Ok(fs::write(out.join("components.rs"), table + "]")?)
}

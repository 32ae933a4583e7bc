use std::fs::File;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};

use crate::home::Home;
use crate::output::say;

pub fn run(home: &Home) -> Result<()> {
    home.create()?;
    let path = home.config.display();
    match File::create_new(&home.config) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            say(format!("{path} exists already, and is left as it is."))?;
        }
        created => {
            let written =
                created.and_then(|mut file| file.write_all(include_bytes!("hostler.toml")));
            written.with_context(|| format!("cannot write {path}"))?;
            say(format!("Wrote {path}, with a simulated cloud to start on."))?;
        }
    }
    Ok(say("Next: `hostler serve` and, in another terminal, `hostler machine add --wait`.")?)
}

//! The log, which goes to standard error.

use std::io::IsTerminal;

use anyhow::{Context, Result};
use tracing::Level;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The log goes to standard error, filtered by HOSTLER_LOG (such as hostler=debug)
    #[arg(long, value_enum, default_value_t = Format::Text)]
    log_format: Format,
    /// Log each HTTP request of a provider, without credentials, user data or other long values
    #[arg(long)]
    trace_http: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Options {
    /// `usual` is the filter where HOSTLER_LOG gives none.
    pub fn start(&self, usual: &str) -> Result<()> {
        let filter = std::env::var("HOSTLER_LOG").unwrap_or_else(|_| usual.into());
        let mut filter = EnvFilter::try_new(filter).context("HOSTLER_LOG")?;
        if self.trace_http {
            filter = filter.add_directive(format!("{}=trace", hostler_sandbox::HTTP_LOG).parse()?);
        }
        // AWS's libraries write keys and session tokens into their finer lines.
        let is_safe =
            filter_fn(|line| !line.target().starts_with("aws") || *line.level() <= Level::INFO);
        let log =
            fmt::layer().with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal());
        let log = match self.log_format {
            Format::Text => log.boxed(),
            Format::Json => log.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(log).with(is_safe).with(filter).init();
        if matches!(self.log_format, Format::Json) {
            // Rust's own report is several lines of text, which a collector would drop.
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        }
        Ok(())
    }
}

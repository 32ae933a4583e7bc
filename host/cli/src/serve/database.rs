//! Which database a deployment is in.

use anyhow::{Context, Result, bail};
use hostler_model::config::{Config, Source};
use hostler_model::environment::Environment;
use hostler_store::{Location, Store};
use url::Url;

use crate::home::{Home, read_limited};

/// The PostgreSQL database that the configuration names, if it does.
pub fn configured(home: &Home) -> Result<Option<Url>> {
    let name = home.config.display().to_string();
    let bytes = read_limited(&home.config, Source::MAX_BYTES)
        .with_context(|| format!("cannot read {name}"))?;
    let config = Source::new(&name, bytes).and_then(|source| Config::parse(&source));
    Ok(config.map_err(anyhow::Error::msg)?.server.database)
}

pub fn locate(home: &Home, url: Option<Url>) -> Location {
    url.map_or_else(|| Location::File(home.folder.join("hostler.db")), Location::Postgres)
}

pub async fn open(home: &Home, url: Option<Url>) -> Result<(Store, Location)> {
    let location = match url {
        Some(url) => Location::Postgres(url),
        None => Location::File(home.database()?),
    };
    let store = Store::open(location.clone()).await.with_context(|| location.to_string())?;
    Ok((store, location))
}

/// The environments that have something in their clouds.
pub async fn occupied(store: &Store) -> Result<Vec<Environment>> {
    let (mut snapshot, mut occupied) = (store.read().await?, Vec::new());
    for environment in snapshot.environments().await? {
        if !snapshot.holds_nothing(&environment.name).await? {
            occupied.push(environment);
        }
    }
    Ok(occupied)
}

/// Naming a PostgreSQL database must not leave the machines in the home's own with no one to end them.
pub async fn set_aside_the_homes_own(home: &Home, store: &Store) -> Result<()> {
    let Location::File(path) = locate(home, None) else { return Ok(()) };
    if !store.is_shared() || !path.exists() {
        return Ok(());
    }
    let (local, known) = (open(home, None).await?.0, store.read().await?.environments().await?);
    let held = occupied(&local).await?;
    local.close().await;
    if let Some(left) = held
        .iter()
        .find(|one| one.host.is_none() && known.iter().all(|known| known.mark != one.mark))
    {
        bail!(
            "{0} still holds environment {1}, which the configured database does not know; if that is new, \
             fill it with `hostler restore {0}`, and if not, run `hostler env destroy` on the old one first",
            path.display(),
            left.name
        );
    }
    if !held.is_empty() {
        // A mistake in the configuration must not bring a second owner of its machines to life.
        let retired =
            path.with_extension(format!("db.moved-{}", jiff::Timestamp::now().as_second()));
        std::fs::rename(&path, &retired)?;
        tracing::info!(file = %retired.display(), "the earlier database is set aside");
    }
    Ok(())
}

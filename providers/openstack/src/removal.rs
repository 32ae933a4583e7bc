//! Deleting and releasing servers, one request at a time, and seeing their root volumes go.

use hostler_sdk::{Error, ErrorKind, Failure, Result, state};
use serde::Deserialize;
use serde_json::json;

use crate::api::Service;
use crate::servers::{self, NONCE_TAG};
use crate::{OpenStack, floating};

/// Set once any server of the environment has had a root volume.
pub const BOOTED_FROM_VOLUME: &str = "booted-from-volume";
/// Root volumes of servers that were deleted. Nova makes them, so they cannot carry the mark.
const ROOT_VOLUME: &str = "root-volume/";

#[derive(Deserialize)]
struct Volume {
    status: String,
}

/// What would fail for every id ends the batch.
pub fn each<'a>(
    ids: impl IntoIterator<Item = &'a str>,
    act: impl Fn(&str) -> Result<()>,
) -> Result<Vec<Failure>> {
    let mut failures = Vec::new();
    for id in ids {
        match act(id) {
            Err(error) if error.kind == ErrorKind::Throttled => return Err(error),
            outcome => failures.extend(outcome.err().map(|error| error.of(id))),
        }
    }
    Ok(failures)
}

pub fn stop(cloud: &OpenStack, ids: &[String]) -> Result<Vec<Failure>> {
    let has_volumes = state::get(BOOTED_FROM_VOLUME)?.unwrap_or(false);
    each(ids.iter().map(String::as_str), |id| {
        if has_volumes && let Some(server) = servers::by_id(cloud, id)? {
            for volume in server.volumes.iter().filter(|volume| volume.delete_on_termination) {
                state::put(&format!("{ROOT_VOLUME}{}", volume.id), &volume.id)?;
            }
        }
        cloud.at(Service::Compute, "/servers")?.id(id).delete()
    })
}

/// Nova has Cinder delete a root volume. This only watches, so that teardown ends when it is gone.
pub fn sweep_root_volumes(cloud: &OpenStack) -> Result<Vec<Failure>> {
    let watched = state::scan::<String>(ROOT_VOLUME, None, 200)?;
    let failures = each(watched.iter().map(|(_, id)| id.as_str()), |id| {
        let volume =
            cloud.at(Service::BlockStorage, "/volumes")?.id(id).find::<Volume>("volume")?;
        match volume {
            Some(Volume { status }) => {
                Err(Error::new(ErrorKind::NotReady, format!("it is still there, {status}")))
            }
            None => state::transact(|change| {
                change.delete(&format!("{ROOT_VOLUME}{id}"));
                Ok(())
            }),
        }
    })?;
    Ok(failures
        .into_iter()
        .map(|one| one.error.of(format!("the root volume {}", one.id)))
        .collect())
}

pub fn release(cloud: &OpenStack, ids: &[String]) -> Result<Vec<Failure>> {
    each(ids.iter().map(String::as_str), |id| {
        let Some(mut server) =
            servers::by_id(cloud, id)?.filter(|one| one.tags.contains(&cloud.tag()))
        else {
            return Ok(());
        };
        // The server's own mark comes off last, since a repeat stops where there is none.
        floating::release(cloud, id)?;
        server.tags.retain(|tag| *tag != cloud.tag() && !tag.starts_with(NONCE_TAG));
        cloud.at(Service::Compute, "/servers")?.id(id).id("tags").put(&json!({"tags": server.tags}))
    })
}

//! Images by `ubuntu@24.04`, by name or by id.

use hostler_sdk::{Error, Result, state};
use serde::Deserialize;

use crate::api::Service;
use crate::{OpenStack, catalog};

const GIB: u64 = 1 << 30;

#[derive(Deserialize)]
struct Image {
    id: String,
    name: Option<String>,
    status: String,
    visibility: String,
    owner: Option<String>,
    created_at: String,
    min_disk: Option<u64>,
    size: Option<u64>,
    virtual_size: Option<u64>,
    architecture: Option<String>,
    hw_architecture: Option<String>,
    image_type: Option<String>,
}

impl Image {
    fn arch(&self) -> Option<&str> {
        self.hw_architecture.as_deref().or(self.architecture.as_deref()).map(catalog::arch)
    }

    fn least_gib(&self) -> u64 {
        let bytes = self.virtual_size.max(self.size).unwrap_or(0);
        self.min_disk.unwrap_or(0).max(bytes.div_ceil(GIB))
    }
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|b| b == b'-' || b.is_ascii_hexdigit())
}

/// `Ubuntu 24.04 LTS` and `ubuntu-24.04` are the same name.
fn squashed(name: &str) -> String {
    let letters: String = name.chars().filter(char::is_ascii_alphanumeric).collect();
    letters.to_lowercase().trim_end_matches("lts").into()
}

fn list(cloud: &OpenStack, filters: &[(&str, &str)]) -> Result<Vec<Image>> {
    let call = cloud.at(Service::Image, "/images")?.with("status", "active").with("limit", "1000");
    filters.iter().fold(call, |call, (name, value)| call.with(name, value)).all("images")
}

/// Any member can publish an image with any properties, so only the operator's and the project's
/// own count. A snapshot inherits the properties of the image that it began as.
fn by_release(cloud: &OpenStack, distribution: &str, version: &str) -> Result<Vec<Image>> {
    let project = cloud.account("project-id")?;
    let genuine = |image: &Image| {
        (image.visibility == "public" || image.owner.as_deref() == Some(project))
            && !matches!(image.image_type.as_deref(), Some("snapshot" | "backup"))
    };
    let mut found =
        list(cloud, &[("os_distro", &distribution.to_lowercase()), ("os_version", version)])?;
    found.retain(genuine);
    if found.is_empty() {
        // The properties are optional.
        let wanted = squashed(&format!("{distribution}{version}"));
        found = list(cloud, &[])?;
        found.retain(|image| {
            genuine(image) && image.name.as_deref().map(squashed).as_ref() == Some(&wanted)
        });
    }
    if found.iter().any(|image| image.visibility == "public") {
        found.retain(|image| image.visibility == "public");
    }
    Ok(found)
}

fn by_id(cloud: &OpenStack, id: &str) -> Result<Image> {
    let image = cloud.at(Service::Image, "/images")?.id(id).get::<Image>();
    image.map_err(|error| Error {
        message: format!("cannot read the image {id}: {}", error.message),
        ..error
    })
}

pub fn find(cloud: &OpenStack, image: &str, arch: &str) -> Result<String> {
    let release = image.split_once('@');
    let mut found = match release {
        _ if is_uuid(image) => vec![by_id(cloud, image)?],
        Some((distribution, version)) => by_release(cloud, distribution, version)?,
        None => list(cloud, &[("name", &format!("eq:{image}"))])?,
    };
    let any = !found.is_empty();
    found.retain(|one| one.status == "active" && one.arch().is_none_or(|own| own == arch));
    if release.is_none() && found.iter().any(|one| one.owner != found[0].owner) {
        let ids: Vec<_> = found.iter().map(|one| one.id.as_str()).collect();
        return Err(Error::invalid(format!(
            "several projects have an image `{image}`; choose by id from {}",
            ids.join(", ")
        )));
    }
    let newest = found.into_iter().max_by(|one, other| one.created_at.cmp(&other.created_at));
    let newest = newest.ok_or_else(|| match any {
        true => Error::invalid(format!("the image `{image}` is not active, or not for {arch}")),
        false => Error::invalid(format!(
            "no image `{image}`; give a name or id that `openstack image list` shows"
        )),
    })?;
    state::put(&size_key(&newest.id), &newest.least_gib())?;
    Ok(newest.id)
}

fn size_key(id: &str) -> String {
    format!("image/{id}")
}

/// The smallest root volume that holds the image.
pub fn least_gib(cloud: &OpenStack, id: &str) -> Result<u64> {
    state::cached(&size_key(id), || Ok(by_id(cloud, id)?.least_gib()))
}

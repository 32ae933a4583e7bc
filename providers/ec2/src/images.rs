//! Images by `name@version` from their publishers, by the account's own name, or by id.

use hostler_sdk::{Error, Result, state};
use serde::{Deserialize, Serialize};

use crate::Ec2;
use crate::network::is_id;
use crate::query::{Set, paged};

paged!(Images, "imagesSet", Image);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Image {
    image_id: String,
    architecture: String,
    creation_date: String,
    root_device_name: String,
    block_device_mapping: Set<Mapping>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mapping {
    device_name: String,
    ebs: Option<Ebs>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ebs {
    #[serde(default)]
    volume_size: u64,
}

/// An EBS disk that an image brings.
#[derive(Serialize, Deserialize)]
pub struct Disk {
    pub device: String,
    pub gib: u64,
    pub root: bool,
}

impl Image {
    fn disks(&self) -> Vec<Disk> {
        let disk = |mapping: &Mapping| {
            Some(Disk {
                device: mapping.device_name.clone(),
                gib: mapping.ebs.as_ref()?.volume_size,
                root: mapping.device_name == self.root_device_name,
            })
        };
        self.block_device_mapping.item.iter().filter_map(disk).collect()
    }
}

/// The owner and name pattern of a public image. Anyone can publish under any name, so the owner
/// is what makes it genuine.
fn publisher(url: &str, image: &str, arch: &str) -> Result<(&'static str, String)> {
    let (china, government) = (url.contains(".amazonaws.com.cn"), url.contains(".us-gov-"));
    let (distribution, version) = image.split_once('@').unwrap_or_default();
    let numeric = !version.is_empty() && version.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    Ok(match distribution.to_lowercase().replace('-', "").as_str() {
        "ubuntu" if numeric => {
            let owner = match (china, government) {
                (true, _) => "837727238323",
                (_, true) => "513442679011",
                _ => "099720109477",
            };
            (owner, format!("ubuntu/images/hvm-ssd*/ubuntu-*-{version}-{arch}-server-*"))
        }
        "debian" if numeric && !china && !government => {
            ("136693071363", format!("debian-{version}-{arch}-2*"))
        }
        "amazonlinux" | "al" if version == "2023" => {
            ("amazon", format!("al2023-ami-2023.*-{}", ec2_arch(arch)))
        }
        _ => {
            return Err(Error::invalid(format!(
                "no publisher is known for `{image}` here; use ubuntu@24.04, debian@13, \
                 amazonlinux@2023, an AMI id, or the name of one of the account's own images"
            )));
        }
    })
}

fn ec2_arch(arch: &str) -> &str {
    if arch == "amd64" { "x86_64" } else { arch }
}

pub fn find(ec2: &Ec2, image: &str, arch: &str) -> Result<String> {
    let found = if is_id(image, "ami-") {
        by_id(ec2, image)?
    } else {
        let (owner, name) = if image.contains('@') {
            publisher(&ec2.url, image, arch)?
        } else {
            ("self", image.to_owned())
        };
        let query = ec2.query("DescribeImages").list("Owner", [owner]).filter("name", [name]);
        let query = query.filter("architecture", [ec2_arch(arch)]).filter("state", ["available"]);
        let images = query.all::<Images>()?.into_iter();
        images.max_by(|one, other| one.creation_date.cmp(&other.creation_date)).ok_or_else(
            || {
                Error::invalid(format!(
                    "no {arch} image `{image}` from owner {owner} in this region"
                ))
            },
        )?
    };
    if found.architecture != ec2_arch(arch) {
        return Err(Error::invalid(format!(
            "{image} is for {}, and the machine is {arch}; add it with an `arch` constraint to match",
            found.architecture
        )));
    }
    state::cached(&disks_key(&found.image_id), || Ok(found.disks()))?;
    Ok(found.image_id)
}

pub fn disks(ec2: &Ec2, id: &str) -> Result<Vec<Disk>> {
    state::cached(&disks_key(id), || Ok(by_id(ec2, id)?.disks()))
}

fn disks_key(id: &str) -> String {
    format!("image/{id}")
}

fn by_id(ec2: &Ec2, id: &str) -> Result<Image> {
    use crate::query::Paged;
    let (images, _) = ec2.query("DescribeImages").list("ImageId", [id]).send::<Images>()?.split();
    images.into_iter().next().ok_or_else(|| Error::invalid(format!("no image {id} in this region")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STANDARD: &str = "https://ec2.eu-west-1.amazonaws.com/";

    #[test]
    fn each_name_goes_to_its_publisher() {
        let found = |url, image, arch| publisher(url, image, arch).unwrap();
        assert_eq!(
            found(STANDARD, "Debian@13", "arm64"),
            ("136693071363", "debian-13-arm64-2*".into())
        );
        assert_eq!(
            found(STANDARD, "amazon-linux@2023", "amd64"),
            ("amazon", "al2023-ami-2023.*-x86_64".into())
        );
        let china = "https://ec2.cn-north-1.amazonaws.com.cn/";
        assert_eq!(found(china, "ubuntu@24.04", "amd64").0, "837727238323");
    }

    #[test]
    fn a_version_cannot_widen_the_pattern() {
        assert!(publisher(STANDARD, "ubuntu@*", "amd64").is_err());
    }
}

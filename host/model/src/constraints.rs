//! What a machine must have, as a `key=value` list.

use std::fmt;
use std::str::FromStr;

use crate::size::Mib;
use crate::text::suggest;
use crate::{Invalid, invalid, serde_as_text};

const KEYS: [&str; 8] =
    ["arch", "cores", "mem", "root-disk", "gpus", "instance-type", "zones", "allocate-public-ip"];
const ARCHES: [&str; 5] = ["amd64", "arm64", "ppc64el", "s390x", "riscv64"];
const MAX_BYTES: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Constraints {
    pub arch: Option<String>,
    pub cores: Option<u32>,
    pub mem: Option<Mib>,
    pub root_disk: Option<Mib>,
    pub gpus: Option<u32>,
    pub instance_types: Vec<String>,
    pub zones: Vec<String>,
    pub allocate_public_ip: Option<bool>,
}

serde_as_text!(Constraints);

impl Constraints {
    /// Fills in what is not named here from `defaults`. Naming a type sets aside the default
    /// hardware, and naming hardware sets aside the default type.
    #[must_use]
    pub fn or(self, defaults: &Self) -> Self {
        let mut defaults = defaults.clone();
        if !self.instance_types.is_empty() {
            (defaults.arch, defaults.cores, defaults.mem, defaults.gpus) = (None, None, None, None);
        }
        if self.arch.is_some() || self.cores.or(self.gpus).is_some() || self.mem.is_some() {
            defaults.instance_types.clear();
        }
        let either = |own: Vec<String>, default| if own.is_empty() { default } else { own };
        Self {
            arch: self.arch.or(defaults.arch),
            cores: self.cores.or(defaults.cores),
            mem: self.mem.or(defaults.mem),
            root_disk: self.root_disk.or(defaults.root_disk),
            gpus: self.gpus.or(defaults.gpus),
            instance_types: either(self.instance_types, defaults.instance_types),
            zones: either(self.zones, defaults.zones),
            allocate_public_ip: self.allocate_public_ip.or(defaults.allocate_public_ip),
        }
    }

    /// Narrowed to one zone, which they must allow.
    pub fn in_zone(mut self, zone: Option<&str>) -> Result<Self, Invalid> {
        let Some(zone) = zone.map(str::trim) else { return Ok(self) };
        if !self.zones.is_empty() && !self.zones.iter().any(|one| one.eq_ignore_ascii_case(zone)) {
            return Err(invalid!("zone {zone} is not among the constraint `zones`"));
        }
        self.zones = format!("zones={zone}").parse::<Self>()?.zones;
        Ok(self)
    }

    fn set(&mut self, key: &str, values: &[&str]) -> Result<(), Invalid> {
        let value = values.join(",");
        let number = || value.parse().map_err(|_| invalid!("`{value}` is not a whole number"));
        let list = || values.iter().map(ToString::to_string).collect();
        match key {
            "arch" => self.arch = Some(arch(&value)?),
            "cores" => self.cores = Some(number()?),
            "mem" => self.mem = Some(size(&value, 128)?),
            "root-disk" => self.root_disk = Some(size(&value, 1024)?),
            "gpus" => self.gpus = Some(number()?),
            "instance-type" => self.instance_types = list(),
            "zones" => self.zones = list(),
            _ => self.allocate_public_ip = Some(boolean(&value)?),
        }
        Ok(())
    }
}

fn arch(text: &str) -> Result<String, Invalid> {
    match text.to_lowercase().as_str() {
        "x86_64" | "x86-64" => Ok("amd64".into()),
        "aarch64" => Ok("arm64".into()),
        "ppc64le" => Ok("ppc64el".into()),
        known if ARCHES.contains(&known) => Ok(known.into()),
        _ => Err(invalid!("`{text}` is not an architecture; {}", suggest(text, ARCHES))),
    }
}

/// A bare number is MiB, but below `least_bare` it was far likelier meant as GiB.
fn size(text: &str, least_bare: u64) -> Result<Mib, Invalid> {
    match text.parse()? {
        Mib(mib) if (1..least_bare).contains(&mib) && text.parse::<f64>().is_ok() => {
            Err(invalid!("`{text}` alone means MiB; write {text}G or {text}M"))
        }
        size => Ok(size),
    }
}

fn boolean(text: &str) -> Result<bool, Invalid> {
    match text.to_lowercase().as_str() {
        "true" | "yes" => Ok(true),
        "false" | "no" => Ok(false),
        _ => Err(invalid!("`{text}` is neither true nor false")),
    }
}

/// Each key with its values. Spaces or commas part the pairs, and commas a list's values.
fn pairs(spaced: &str) -> Result<Vec<(&str, Vec<&str>)>, Invalid> {
    let mut pairs: Vec<(&str, Vec<&str>)> = Vec::new();
    let mut words = spaced.split_whitespace().peekable();
    let mut value_may_follow = false;
    while let Some(word) = words.next() {
        match pairs.last_mut() {
            _ if word == "," => value_may_follow = true,
            _ if words.next_if_eq(&"=").is_some() => {
                pairs.push((word, Vec::new()));
                value_may_follow = true;
            }
            Some((_, values)) if value_may_follow && word != "=" => {
                values.push(word);
                value_may_follow = false;
            }
            _ => {
                return Err(invalid!(
                    "`{word}` is not a constraint; write key=value, as in mem=4G"
                ));
            }
        }
    }
    Ok(pairs)
}

impl FromStr for Constraints {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() > MAX_BYTES {
            return Err(invalid!("constraints take at most {MAX_BYTES} bytes"));
        }
        let spaced = text.replace('=', " = ").replace(',', " , ");
        let (mut constraints, mut seen) = (Self::default(), Vec::new());
        for (typed, values) in pairs(&spaced)? {
            let lower = typed.to_lowercase().replace('_', "-");
            let key = KEYS.into_iter().find(|key| *key == lower).ok_or_else(|| {
                invalid!("unknown constraint `{typed}`; {}", suggest(typed, KEYS))
            })?;
            if seen.contains(&key) {
                return Err(invalid!("the constraint `{key}` is given twice"));
            }
            if values.is_empty() {
                return Err(invalid!("the constraint `{key}` has no value"));
            }
            seen.push(key);
            constraints
                .set(key, &values)
                .map_err(|cause| invalid!("constraint `{key}`: {cause}"))?;
        }
        Ok(constraints)
    }
}

impl fmt::Display for Constraints {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |values: &[String]| (!values.is_empty()).then(|| values.join(","));
        let values = [
            self.arch.clone(),
            self.cores.map(|cores| cores.to_string()),
            self.mem.map(|mem| mem.to_string()),
            self.root_disk.map(|disk| disk.to_string()),
            self.gpus.map(|gpus| gpus.to_string()),
            list(&self.instance_types),
            list(&self.zones),
            self.allocate_public_ip.map(|public| public.to_string()),
        ];
        let pair = |(key, value): (&str, Option<String>)| Some(format!("{key}={}", value?));
        out.write_str(&KEYS.into_iter().zip(values).filter_map(pair).collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Constraints {
        text.parse().unwrap()
    }

    #[test]
    fn the_ways_people_type_them_agree() {
        for text in ["Cores=2 MEM=4gb zones=a,b", " cores = 2,mem=4096 ,\tzones=a, b\r\n"] {
            assert_eq!(parse(text).to_string(), "cores=2 mem=4G zones=a,b", "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("cors=2", "did you mean `cores`?"),
            ("cores=two", "`two` is not a whole number"),
            ("mem=4 G", "`G` is not a constraint"),
            ("root-disk=100", "write 100G or 100M"),
            ("mem= cores=2", "`mem` has no value"),
            ("mem=1G mem=2G", "given twice"),
            ("arch=sparc", "not an architecture"),
        ] {
            let error = text.parse::<Constraints>().unwrap_err().0;
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn a_type_and_hardware_set_each_other_aside() {
        let sized = parse("mem=64G zones=a");
        assert_eq!(parse("instance-type=x").or(&sized), parse("instance-type=x zones=a"));
        assert_eq!(parse("cores=2").or(&parse("instance-type=x")), parse("cores=2"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn whatever_parses_survives_its_text(
            text in "((cores|mem|zones|gpus|instance-type|é)? ?=? ?(4|4G|a|-1|,|é){0,2}[ ,]){0,3}"
        ) {
            if let Ok(constraints) = text.parse::<Constraints>() {
                prop_assert_eq!(parse(&constraints.to_string()), constraints);
            }
        }
    }
}

//! Machine ids, and sets of them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::{Invalid, invalid, serde_as_text};

/// `0`, `1`, … or, for a container, `3/lxd/0`. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MachineId(pub i64);

serde_as_text!(MachineId);

/// The kind of container, which is also the name of its provider.
pub const CONTAINER_TYPE: &str = "lxd";
/// A container's id is this bit, then its host's id, then its own number. So a host's containers
/// are one range, and use up no machine's number.
const CONTAINER: i64 = 1 << 62;
const NUMBER_BITS: u32 = 20;
const MACHINES: i64 = CONTAINER >> NUMBER_BITS >> 1;

impl MachineId {
    /// The host's container with this number.
    pub fn container(self, number: i64) -> Result<Self, Invalid> {
        match self.host() {
            Some(_) => Err(invalid!("{self} is a container, and cannot hold others")),
            None if number >> NUMBER_BITS != 0 => {
                Err(invalid!("a machine has at most {} containers in its life", 1 << NUMBER_BITS))
            }
            None => Ok(Self(CONTAINER | self.0 << NUMBER_BITS | number)),
        }
    }

    /// None unless it is a container.
    pub fn host(self) -> Option<Self> {
        (self.0 >= CONTAINER).then(|| Self((self.0 - CONTAINER) >> NUMBER_BITS))
    }

    /// The name of the environment that its containers are in.
    pub fn container_environment(self) -> String {
        format!("{self}/{CONTAINER_TYPE}")
    }
}

impl fmt::Display for MachineId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host() {
            Some(host) => write!(out, "{host}/{CONTAINER_TYPE}/{}", self.0 % (1 << NUMBER_BITS)),
            None => self.0.fmt(out),
        }
    }
}

impl FromStr for MachineId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let wrong = || invalid!("`{text}` is not a machine id, such as 3 or 3/{CONTAINER_TYPE}/0");
        let number = |part: &str| {
            let digits = part.bytes().all(|letter| letter.is_ascii_digit());
            part.parse().ok().filter(|number| digits && *number < MACHINES).ok_or_else(wrong)
        };
        match text.splitn(3, '/').collect::<Vec<_>>()[..] {
            [own] => number(own).map(Self),
            [host, kind, own] if kind.eq_ignore_ascii_case(CONTAINER_TYPE) => {
                Self(number(host)?).container(number(own)?)
            }
            _ => Err(wrong()),
        }
    }
}

/// A set of ids that stays short when they are consecutive: `0-99,120`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MachineIds(Vec<RangeInclusive<i64>>);

serde_as_text!(MachineIds);

impl MachineIds {
    pub fn ranges(&self) -> &[RangeInclusive<i64>] {
        &self.0
    }

    pub fn iter(&self) -> impl Iterator<Item = MachineId> + '_ {
        self.0.iter().cloned().flatten().map(MachineId)
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(|range| range.end().abs_diff(*range.start()) + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, id: MachineId) -> bool {
        self.0.iter().any(|range| range.contains(&id.0))
    }
}

impl FromIterator<RangeInclusive<i64>> for MachineIds {
    fn from_iter<I: IntoIterator<Item = RangeInclusive<i64>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        ranges.sort_unstable_by_key(|range| *range.start());
        ranges.dedup_by(|next, kept| {
            let joins = *next.start() <= kept.end() + 1;
            if joins {
                *kept = *kept.start()..=*kept.end().max(next.end());
            }
            joins
        });
        Self(ranges)
    }
}

impl FromIterator<MachineId> for MachineIds {
    fn from_iter<I: IntoIterator<Item = MachineId>>(ids: I) -> Self {
        ids.into_iter().map(|id| id.0..=id.0).collect()
    }
}

impl fmt::Display for MachineIds {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (place, range) in self.0.iter().enumerate() {
            write!(out, "{}{}", if place == 0 { "" } else { "," }, MachineId(*range.start()))?;
            if range.start() != range.end() {
                write!(out, "-{}", MachineId(*range.end()))?;
            }
        }
        Ok(())
    }
}

impl FromStr for MachineIds {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last): (MachineId, MachineId) = (first.parse()?, last.parse()?);
            if first.host() != last.host() {
                return Err(invalid!("the ends of `{part}` are not on the same host"));
            }
            (first <= last).then_some(first.0..=last.0).ok_or(invalid!("`{part}` runs backwards"))
        };
        text.split(',').map(str::trim).filter(|part| !part.is_empty()).map(range).collect()
    }
}

/// A machine's name: a host name's label that cannot be taken for an id.
pub fn machine_name(text: &str) -> Result<String, Invalid> {
    label("machine", text)
}

pub fn volume_name(text: &str) -> Result<String, Invalid> {
    label("volume", text)
}

fn label(what: &str, text: &str) -> Result<String, Invalid> {
    let name = text.trim().to_lowercase();
    let allowed = name.bytes().all(|letter| letter.is_ascii_alphanumeric() || letter == b'-');
    let starts = name.starts_with(|letter: char| letter.is_ascii_alphabetic());
    if !allowed || !starts || name.ends_with('-') || name.len() > 63 {
        return Err(invalid!(
            "`{text}` cannot name a {what}: use up to 63 letters, digits and inner hyphens, \
             starting with a letter"
        ));
    }
    Ok(name)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_container_knows_its_host(host in 0..MACHINES, number in 0..1_i64 << NUMBER_BITS) {
            let id = MachineId(host).container(number).unwrap();
            prop_assert_eq!(id.to_string(), format!("{host}/lxd/{number}"));
            prop_assert_eq!((id.to_string().parse(), id.host()), (Ok(id), Some(MachineId(host))));
        }

        #[test]
        fn a_set_survives_its_text(ids in prop::collection::vec(0..40_i64, 0..30)) {
            let set: MachineIds = ids.iter().copied().map(MachineId).collect();
            let read: MachineIds = set.to_string().parse().unwrap();
            let expected: Vec<_> = BTreeSet::from_iter(ids).into_iter().map(MachineId).collect();
            prop_assert_eq!(read.len(), expected.len() as u64);
            prop_assert_eq!(read.iter().collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn signs_and_backward_ranges_are_refused() {
        for text in [
            "+1",
            "-1",
            "3-1",
            "1-",
            "9223372036854775807",
            "a",
            "1/lxd",
            "1/kvm/0",
            "1/lxd/0/lxd/0",
            "0-1/lxd/0",
            "1/lxd/1048576",
        ] {
            assert!(text.parse::<MachineIds>().is_err(), "{text}");
        }
    }
}

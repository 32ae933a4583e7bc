//! Sizes of memory and disks.

use std::fmt;
use std::str::FromStr;

use crate::{Invalid, invalid, serde_as_text};

const UNITS: [(&str, u64); 4] = [("P", 1 << 30), ("T", 1 << 20), ("G", 1 << 10), ("M", 1)];
const LARGEST: f64 = (1_u64 << 40) as f64;

/// A size in MiB. Units are binary however they are spelt, and a bare number is MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mib(pub u64);

serde_as_text!(Mib);

impl FromStr for Mib {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let wrong = || invalid!("`{text}` is not a size; write one like 512M, 4G or 1.5T");
        let upper = text.trim().to_uppercase();
        let digits = upper.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
        let unit = &upper[digits.len()..];
        let spelt = |(letter, _): &(&str, u64)| {
            unit.strip_prefix(letter).is_some_and(|rest| ["", "B", "I", "IB"].contains(&rest))
        };
        let scale = match unit {
            "" => 1,
            _ => UNITS.into_iter().find(spelt).ok_or_else(wrong)?.1,
        };
        let digits = digits.trim_end();
        let plain = digits.bytes().all(|letter| letter.is_ascii_digit() || letter == b'.');
        let mib = digits.parse::<f64>().map_err(|_| wrong())? * scale as f64;
        (plain && mib <= LARGEST).then_some(Self(mib.ceil() as u64)).ok_or_else(wrong)
    }
}

impl fmt::Display for Mib {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole =
            UNITS.into_iter().find(|(_, scale)| self.0 >= *scale && self.0.is_multiple_of(*scale));
        let (unit, scale) = whole.unwrap_or(("M", 1));
        write!(out, "{}{unit}", self.0 / scale)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn spellings_agree() {
        for text in ["4G", "4g", "4GB", "4GiB", "4Gi", "4096", "4096mb", " 4 G ", "4.0G"] {
            assert_eq!(text.parse(), Ok(Mib(4096)), "{text}");
        }
    }

    #[test]
    fn what_is_no_size_is_refused() {
        for text in ["", "G", "-4G", "4B", "4K", "1e3", "inf", "4,5G", "4GG", "9999999P"] {
            assert!(text.parse::<Mib>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_size_survives_its_text(number in 0..5000_u64, shift in 0..26_u32) {
            let size = Mib(number << shift);
            prop_assert_eq!(size.to_string().parse(), Ok(size));
        }
    }
}

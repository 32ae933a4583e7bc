//! Lengths of time, as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;

use crate::{Invalid, invalid, serde_as_text};

const LONGEST: Duration = Duration::from_secs(3650 * 86400);

/// `90s`, `2h`, `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

serde_as_text!(Span);

impl Span {
    pub fn after(self, start: Timestamp) -> Timestamp {
        start.checked_add(self.0).unwrap_or(Timestamp::MAX)
    }
}

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // To the parser `2M` is two months, which is hardly what someone who types it means.
        let parsed = humantime::parse_duration(&text.trim().to_lowercase()).ok();
        let allowed = parsed.filter(|one| (Duration::from_secs(1)..=LONGEST).contains(one));
        allowed.map(Self).ok_or_else(|| {
            invalid!("`{text}` is not a duration from 1s to 3650d, such as 90s, 2h or 7d")
        })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(out)
    }
}

//! What the suite will create, and what it found.

use std::fmt;

use hostler_model::provider::CloudError;
use hostler_model::size::Mib;
use hostler_model::text::count;
use serde::Serialize;

use crate::{Part, Rule};

/// The most that is created, over the whole run.
#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    pub instances: u32,
    pub instance_type: String,
    pub zone: String,
    pub image: String,
    pub groups: u32,
    pub public_addresses: u32,
    pub volumes: u32,
    pub volume_mib: u64,
    /// One instance has its mark taken off before it is stopped.
    pub releases: bool,
}

impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { instance_type, zone, image, .. } = self;
        let instances = count(self.instances, "instance");
        write!(out, "create up to {instances} ({instance_type}, {image}, in {zone})")?;
        if self.groups > 0 {
            write!(out, ", {}", count(self.groups, "firewall group"))?;
        }
        if self.public_addresses > 0 {
            write!(out, ", a public address")?;
        }
        if self.volumes > 0 {
            write!(out, ", {} of {}", count(self.volumes, "volume"), Mib(self.volume_mib))?;
        }
        if self.releases {
            write!(out, ", take the mark off one instance (which may then be left to you)")?;
        }
        write!(out, ", and remove it all")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Passed,
    Failed,
    Skipped,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub part: Part,
    pub rule: Rule,
    pub statement: String,
    pub verdict: Verdict,
    /// What was seen, or why the rule was not tried.
    pub detail: String,
}

impl Finding {
    pub(crate) fn new(rule: Rule, verdict: Verdict, detail: String) -> Self {
        Self { part: rule.part(), rule, statement: rule.statement(), verdict, detail }
    }
}

/// Something that was not seen to go.
#[derive(Clone, Debug, Serialize)]
pub struct Leftover {
    pub kind: &'static str,
    pub id: String,
    pub why: String,
}

impl fmt::Display for Leftover {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}: {}", self.kind, self.id, self.why)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub mark: String,
    /// It ran to its end, no rule is broken, and nothing is left.
    pub ok: bool,
    pub interrupted: bool,
    pub plan: Option<Plan>,
    pub findings: Vec<Finding>,
    pub left: Vec<Leftover>,
    /// The released instance, where its stop succeeded and the provider cannot show that it is gone.
    pub unconfirmed: Option<String>,
}

#[derive(Debug)]
pub enum Unmet {
    Broken(String),
    Untried(String),
}

pub type Trial<T> = Result<T, Unmet>;
/// What was seen of a rule that holds.
pub type Outcome = Trial<String>;

pub fn describe(error: &CloudError) -> String {
    format!("`{}`: {error}", error.kind)
}

impl From<CloudError> for Unmet {
    fn from(error: CloudError) -> Self {
        Self::Broken(format!("a call failed with {}", describe(&error)))
    }
}

/// Breaks the rule, in these words, unless the condition holds.
macro_rules! require {
    ($holds:expr, $($otherwise:tt)+) => {
        if !$holds {
            return Err($crate::report::Unmet::Broken(format!($($otherwise)+)));
        }
    };
}
pub(crate) use require;

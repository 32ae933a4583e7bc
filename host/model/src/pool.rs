//! A pool: a number of like machines that is kept true.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::environment::Reason;
use crate::ids::MachineId;
use crate::machine::Machine;
use crate::ports::Ports;
use crate::span::Span;
use crate::spec::Spec;
use crate::{Invalid, invalid, serde_as_text};

/// A number of machines, or a share of the pool: `2`, `25%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    Machines(u32),
    Percent(u32),
}

serde_as_text!(Amount);

impl FromStr for Amount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parsed = match text.trim().strip_suffix('%') {
            Some(share) => {
                share.trim().parse().ok().filter(|share| *share <= 100).map(Self::Percent)
            }
            None => text.trim().parse().ok().map(Self::Machines),
        };
        parsed.ok_or_else(|| {
            invalid!(r#"`{text}` is neither a number of machines nor a share, such as "25%""#)
        })
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Machines(machines) => write!(out, "{machines}"),
            Self::Percent(share) => write!(out, "{share}%"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnStop {
    #[default]
    Keep,
    Replace,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub on_stop: OnStop,
    pub max_age: Option<Span>,
    /// How long a member may take to run and, where it has to, to check in.
    pub boot_timeout: Span,
    pub max_surge: Amount,
    pub max_unavailable: Amount,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            on_stop: OnStop::Keep,
            max_age: None,
            boot_timeout: Span(Duration::from_secs(15 * 60)),
            max_surge: Amount::Percent(25),
            max_unavailable: Amount::Machines(0),
        }
    }
}

impl Policy {
    pub fn check(&self) -> Result<(), Invalid> {
        let is_zero = |amount| matches!(amount, Amount::Machines(0) | Amount::Percent(0));
        if is_zero(self.max_surge) && is_zero(self.max_unavailable) {
            return Err(invalid!(
                "with `max-surge` and `max-unavailable` both 0, nothing could ever be replaced"
            ));
        }
        Ok(())
    }

    /// How many more than `count` may exist, and how many fewer may be available. A share rounds
    /// towards more available machines, but never so far that a roll could not move.
    pub fn budget(&self, count: u64) -> (u64, u64) {
        let surge = match self.max_surge {
            Amount::Machines(machines) => machines.into(),
            Amount::Percent(share) => (count * u64::from(share)).div_ceil(100),
        };
        let unavailable = match self.max_unavailable {
            Amount::Machines(machines) => machines.into(),
            Amount::Percent(share) => count * u64::from(share) / 100,
        };
        (surge, if surge == 0 { unavailable.max(1) } else { unavailable })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum PoolState {
    /// It has the members that it should, though they may still be starting.
    Steady,
    Changing,
    Rolling,
    /// It goes no further without a person.
    Paused,
    Removing,
}

/// What a file says of a pool.
#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub name: String,
    pub environment: String,
    /// None keeps the present size.
    pub count: Option<u64>,
    pub spec: Spec,
    pub policy: Policy,
    pub ports: Ports,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub name: String,
    pub environment: String,
    pub count: u64,
    pub spec: Spec,
    /// The spec's id. It holds the image's name and not its id, so a newer build changes nothing.
    pub template: String,
    pub policy: Policy,
    /// They are in a group of the pool's own, so a change replaces no member.
    pub ports: Ports,
    /// Members with a lower id are to be replaced.
    pub rolled_before: MachineId,
    pub removing: bool,
    /// Why its roll was paused.
    pub paused: Option<String>,
    /// It has members that a changed spec or a roll has outdated.
    pub outdated: bool,
    /// A member has asked to go while it was young, and the provisioner has yet to back off.
    pub quit_young: bool,
    pub state: PoolState,
    pub reason: Option<Reason>,
}

pub fn check_name(name: &str) -> Result<(), Invalid> {
    let plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'));
    if !plain || name.len() > 32 || !name.starts_with(|letter: char| letter.is_ascii_alphabetic()) {
        return Err(invalid!(
            "a pool's name is up to 32 lower-case letters, digits, `-` and `_`, starting with a letter"
        ));
    }
    Ok(())
}

/// The firewall group of a pool's members.
pub fn group(pool: &str) -> String {
    format!("pool-{pool}")
}

impl Pool {
    /// The pool once the declaration has been applied to what is `present`.
    pub fn declare(declared: &Declared, present: Option<&Self>) -> Result<Self, Invalid> {
        let Declared { name, environment, count, spec, policy, ports } = declared.clone();
        match present {
            Some(present) if present.environment != environment => {
                let there = &present.environment;
                return Err(invalid!(
                    "the pool is in {there}, and cannot move; remove it first, or use a new name"
                ));
            }
            Some(present) if present.removing => {
                return Err(invalid!(
                    "the pool is being removed; `hostler wait --pool {name}` for that"
                ));
            }
            _ => {}
        }
        let template = spec.id();
        Ok(Self {
            count: count.or(present.map(|one| one.count)).unwrap_or(0),
            rolled_before: present.map_or(MachineId(0), |one| one.rolled_before),
            removing: false,
            outdated: present.is_some_and(|one| one.outdated),
            quit_young: false,
            paused: present
                .filter(|one| one.template == template)
                .and_then(|one| one.paused.clone()),
            state: present.map_or(PoolState::Changing, |one| one.state),
            reason: present.and_then(|one| one.reason.clone()),
            name,
            environment,
            spec,
            template,
            policy,
            ports,
        })
    }

    /// The keys of the file that differ from `earlier`.
    pub fn changes_from(&self, earlier: &Self) -> Vec<&'static str> {
        let (spec, was) = (&self.spec, &earlier.spec);
        let (policy, before) = (&self.policy, &earlier.policy);
        let differences = [
            ("count", self.count != earlier.count),
            ("image", spec.image != was.image),
            ("constraints", spec.constraints != was.constraints),
            ("spot", spec.spot != was.spot),
            ("user-data-file", spec.user_data != was.user_data),
            ("ssh-keys", spec.ssh_keys != was.ssh_keys),
            ("tags", spec.tags != was.tags),
            ("options", spec.options != was.options),
            ("scratch-volumes", spec.scratch_volumes != was.scratch_volumes),
            ("ports", self.ports != earlier.ports),
            ("on-stop", policy.on_stop != before.on_stop),
            ("max-age", policy.max_age != before.max_age),
            ("boot-timeout", policy.boot_timeout != before.boot_timeout),
            ("max-surge", policy.max_surge != before.max_surge),
            ("max-unavailable", policy.max_unavailable != before.max_unavailable),
        ];
        differences.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| key).collect()
    }

    /// The member has an earlier spec, or a roll was asked for since it was added.
    pub fn has_moved_on_from(&self, member: &Machine) -> bool {
        member.id < self.rolled_before
            || member.member.as_ref().is_none_or(|one| one.template != self.template)
    }

    pub fn has_aged(&self, member: &Machine, now: Timestamp) -> bool {
        self.retirement(member).is_some_and(|at| at <= now)
    }

    /// When the member reaches `max-age`.
    pub fn retirement(&self, member: &Machine) -> Option<Timestamp> {
        Some(self.policy.max_age?.after(member.instance.as_ref()?.running_since?))
    }
}

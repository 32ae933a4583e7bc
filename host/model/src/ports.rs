//! Ingress rules, and sets of them.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::text::digest;
use crate::{Invalid, invalid, serde_as_text};

/// The group that every instance of an environment gets.
pub const ENVIRONMENT_GROUP: &str = "environment";
const MAX_RULES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
    Icmp,
}

/// `80`, `8000-8100/udp` or `icmp`. For ICMP both ports are 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortRange {
    pub protocol: Protocol,
    pub first: u16,
    pub last: u16,
}

serde_as_text!(PortRange);

impl PortRange {
    fn overlaps(self, other: Self) -> bool {
        self.protocol == other.protocol && self.first <= other.last && other.first <= self.last
    }
}

impl FromStr for PortRange {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.trim().to_lowercase();
        if lower == "icmp" {
            return Ok(Self { protocol: Protocol::Icmp, first: 0, last: 0 });
        }
        let wrong = |cause| invalid!("`{text}` {cause}; write one like 80, 8000-8100/udp or icmp");
        let (range, protocol) = lower.split_once('/').unwrap_or((&lower, "tcp"));
        let protocol = protocol.trim().parse().ok().filter(|known| *known != Protocol::Icmp);
        let protocol = protocol.ok_or_else(|| wrong("is neither tcp nor udp"))?;
        let port = |digits: &str| {
            let port = digits.trim().parse().ok().filter(|port| *port > 0);
            port.ok_or_else(|| wrong("is not a port from 1 to 65535"))
        };
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (port(first)?, port(last)?);
        (first <= last).then_some(Self { protocol, first, last }).ok_or(wrong("runs backwards"))
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { protocol: Protocol::Icmp, .. } => out.write_str("icmp"),
            Self { protocol, first, last } if first == last => write!(out, "{first}/{protocol}"),
            Self { protocol, first, last } => write!(out, "{first}-{last}/{protocol}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Rule {
    pub ports: PortRange,
    #[schema(value_type = String)]
    pub source: IpNet,
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} from {}", self.ports, self.source)
    }
}

/// Ports as a person asks for them: `443`, or `22 from 203.0.113.0/24, 2001:db8::/32`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortRequest {
    pub ports: PortRange,
    /// Empty means everywhere.
    pub sources: Vec<IpNet>,
}

serde_as_text!(PortRequest);

/// A network, or a single address.
pub fn source(text: &str) -> Result<IpNet, Invalid> {
    let text = text.trim();
    let network = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let network = network.map_err(|_| {
        invalid!("`{text}` is not a source; write one like 203.0.113.0/24 or 2001:db8::/32")
    })?;
    if network != network.trunc() {
        let (whole, single) = (network.trunc(), network.addr());
        return Err(invalid!("`{text}` is ambiguous: write {whole} for the network, or {single}"));
    }
    Ok(network)
}

impl FromStr for PortRequest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.to_lowercase();
        Ok(match lower.split_once("from") {
            None => Self { ports: text.parse()?, sources: Vec::new() },
            Some((ports, sources)) => Self {
                ports: ports.trim().parse()?,
                sources: sources.split(',').map(source).collect::<Result<_, _>>()?,
            },
        })
    }
}

impl fmt::Display for PortRequest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sources: Vec<_> = self.sources.iter().map(ToString::to_string).collect();
        match sources.as_slice() {
            [] => write!(out, "{}", self.ports),
            _ => write!(out, "{} from {}", self.ports, sources.join(", ")),
        }
    }
}

/// What is open. Ranges of one protocol and source never overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Ports(BTreeSet<Rule>);

impl Ports {
    pub fn rules(&self) -> &BTreeSet<Rule> {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The group that machines with these rules share.
    pub fn group(&self) -> Option<String> {
        let rules: String = self.0.iter().map(|rule| rule.to_string() + "\n").collect();
        (!self.is_empty()).then(|| format!("ports-{}", digest(rules)))
    }

    pub fn open(&mut self, request: &PortRequest) -> Result<(), Invalid> {
        let everywhere = [IpNet::V4(Default::default()), IpNet::V6(Default::default())];
        let sources = if request.sources.is_empty() { &everywhere[..] } else { &request.sources };
        for &source in sources {
            let mut ports = request.ports;
            let joins = |rule: &Rule| rule.source == source && rule.ports.overlaps(request.ports);
            for joined in self.0.extract_if(.., joins) {
                ports.first = ports.first.min(joined.ports.first);
                ports.last = ports.last.max(joined.ports.last);
            }
            self.0.insert(Rule { ports, source });
            if self.0.len() > MAX_RULES {
                return Err(invalid!("one set of ports takes at most {MAX_RULES} rules"));
            }
        }
        Ok(())
    }

    /// Closes the ports to the sources, splitting ranges where needed. Rules can only allow, so
    /// a source inside a wider open one is refused.
    pub fn close(&mut self, request: &PortRequest) -> Result<(), Invalid> {
        let PortRequest { ports, sources } = request;
        let closes = |rule: &Rule| {
            let within = sources.iter().any(|source| source.contains(&rule.source));
            rule.ports.overlaps(*ports) && (within || sources.is_empty())
        };
        if let Some(wider) = self.letting_in(request).find(|rule| !closes(rule)) {
            return Err(invalid!(
                "{request} would stay open through `{wider}`; close that instead"
            ));
        }
        let closed: Vec<_> = self.0.extract_if(.., closes).collect();
        for Rule { ports: was, source } in closed {
            if was.first < ports.first {
                self.0.insert(Rule { ports: PortRange { last: ports.first - 1, ..was }, source });
            }
            if was.last > ports.last {
                self.0.insert(Rule { ports: PortRange { first: ports.last + 1, ..was }, source });
            }
        }
        Ok(())
    }

    /// The rules that let in any of the request's traffic.
    pub fn letting_in(&self, request: &PortRequest) -> impl Iterator<Item = &Rule> {
        self.0.iter().filter(|rule| {
            let meets = |asked: &IpNet| asked.contains(&rule.source) || rule.source.contains(asked);
            rule.ports.overlaps(request.ports)
                && (request.sources.is_empty() || request.sources.iter().any(meets))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn request(text: &str) -> PortRequest {
        text.parse().unwrap()
    }

    fn listed(ports: &Ports) -> Vec<String> {
        ports.rules().iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_port_with_no_source_opens_to_both_families() {
        let mut ports = Ports::default();
        ports.open(&request(" 53/UDP ")).unwrap();
        assert_eq!(listed(&ports), ["53/udp from 0.0.0.0/0", "53/udp from ::/0"]);
    }

    #[test]
    fn a_source_inside_an_open_one_cannot_be_closed() {
        let mut ports = Ports::default();
        ports.open(&request("22 from 10.0.0.0/8")).unwrap();
        let error = ports.close(&request("22 from 10.1.2.3")).unwrap_err();
        assert!(error.0.contains("22/tcp from 10.0.0.0/8"), "{error}");
    }

    #[test]
    fn mistakes_are_refused() {
        for text in ["0", "65536", "90-80", "80/sctp", "8/icmp", "80 from", "80 from 10.0.0.5/24"] {
            assert!(text.parse::<PortRequest>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_set_holds_exactly_the_ports_left_open(
            steps in prop::collection::vec((any::<bool>(), 1..30_u16, 0..8_u16), 0..12)
        ) {
            let (mut ports, mut expected) = (Ports::default(), BTreeSet::new());
            for (open, first, more) in steps {
                let step = request(&format!("{first}-{} from 10.0.0.0/8", first + more));
                prop_assert_eq!(&request(&step.to_string()), &step);
                if open {
                    ports.open(&step).unwrap();
                    expected.extend(first..=first + more);
                } else {
                    ports.close(&step).unwrap();
                    expected.retain(|port| !(first..=first + more).contains(port));
                }
            }
            let open = ports.rules().iter().flat_map(|rule| rule.ports.first..=rule.ports.last);
            prop_assert_eq!(open.collect::<Vec<_>>(), Vec::from_iter(expected));
        }
    }
}

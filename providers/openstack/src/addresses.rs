//! Puts a server's addresses in an order that does not depend on Nova's.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hostler_sdk::{Address, Scope};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Listed {
    addr: IpAddr,
    #[serde(default, rename = "OS-EXT-IPS:type")]
    kind: String,
}

fn is_private(ip: IpAddr) -> bool {
    match ip {
        // The last is 100.64.0.0/10, which carriers and clouds use internally.
        IpAddr::V4(ip) => ip.is_private() || ip.is_link_local() || ip.to_bits() >> 22 == 0x191,
        IpAddr::V6(ip) => ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}

/// Floating, else public, else private. Within each: the environment's network, then IPv4.
pub fn ranked(networks: &BTreeMap<String, Vec<Listed>>, preferred: Option<&str>) -> Vec<Address> {
    let mut all = Vec::new();
    for (network, addresses) in networks {
        for Listed { addr, kind } in addresses {
            let fixed = kind != "floating";
            all.push((
                fixed,
                fixed && is_private(*addr),
                Some(network.as_str()) != preferred,
                *addr,
            ));
        }
    }
    all.sort_unstable();
    let address = |(_, private, _, ip): (_, bool, _, IpAddr)| Address {
        ip: ip.to_string(),
        scope: if private { Scope::Private } else { Scope::Public },
    };
    all.into_iter().map(address).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn order(networks: Value) -> Vec<(String, Scope)> {
        let ranked = ranked(&serde_json::from_value(networks).unwrap(), Some("ours"));
        ranked.into_iter().map(|address| (address.ip, address.scope)).collect()
    }

    #[test]
    fn the_configured_network_wins_steadily_until_a_floating_ip_comes() {
        let (low, high) = (json!({"addr": "10.7.0.2"}), json!({"addr": "10.7.0.9"}));
        let before = order(json!({"a": [{"addr": "10.0.0.1"}], "ours": [high, low]}));
        assert_eq!(before[0], ("10.7.0.2".into(), Scope::Private));
        assert_eq!(before, order(json!({"ours": [low, high], "a": [{"addr": "10.0.0.1"}]})));

        let floating = json!({"addr": "172.24.4.5", "OS-EXT-IPS:type": "floating"});
        let after = order(
            json!({"a": [{"addr": "198.51.100.1"}, {"addr": "100.64.0.1"}], "ours": [low, floating]}),
        );
        let expected = [
            ("172.24.4.5", Scope::Public),
            ("198.51.100.1", Scope::Public),
            ("10.7.0.2", Scope::Private),
            ("100.64.0.1", Scope::Private),
        ];
        assert_eq!(after, expected.map(|(ip, scope)| (ip.to_owned(), scope)));
    }
}

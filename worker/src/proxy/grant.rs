//! Which hosts a node asks for, which the operator grants, and which addresses stay closed unless named.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use baton_proto::{
    Code, Failure,
    abilities::{HostRule, Requirement},
};

/// What one sandbox may reach.
#[derive(Debug)]
pub(crate) struct Access {
    listed: Vec<HostRule>,
    granted: Vec<HostRule>,
}

impl Access {
    pub(crate) fn new(listed: &[String], granted: &[HostRule]) -> Result<Self, Failure> {
        let within = |entry: &String| {
            let rule = entry.parse::<HostRule>().ok().filter(|rule| rule.is_within(granted));
            rule.ok_or_else(|| Failure::new(Code::NotGranted, Requirement::Host(entry.clone()).advice()))
        };
        Ok(Self { listed: listed.iter().map(within).collect::<Result<_, _>>()?, granted: granted.to_vec() })
    }

    pub(super) fn lists(&self, host: &str, port: u16) -> bool {
        self.listed.iter().any(|rule| rule.matches(host, port))
    }

    pub(super) fn lists_on_any_port(&self, host: &str) -> bool {
        self.listed.iter().any(|rule| rule.matches_host(host))
    }

    /// A name is never enough for an address that is not public, because its owner can point it anywhere.
    pub(super) fn may_reach(&self, address: SocketAddr) -> bool {
        is_public(address.ip()) || self.granted.iter().any(|rule| rule.names_address(address))
    }
}

fn is_public(address: IpAddr) -> bool {
    let embedded = |high: u16, low: u16| is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into());
    match address.to_canonical() {
        IpAddr::V4(address) => !matches!(
            address.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..128, ..]
                | [169, 254, ..]
                | [172, 16..32, ..]
                | [192, 168, ..]
                | [192, 0, 0 | 2, _]
                | [198, 18 | 19, ..]
                | [198, 51, 100, _]
                | [203, 0, 113, _]
                // Azure's platform services, which only look public.
                | [168, 63, 129, 16]
        ),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 lead to the IPv4 address inside.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
            // Teredo and other special uses, then documentation.
            [0x2001, 0..0x200 | 0xdb8, ..] | [0x3fff, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(listed: &[&str], granted: &[&str]) -> Result<Access, Failure> {
        let granted: Vec<HostRule> = granted.iter().map(|rule| rule.parse().unwrap()).collect();
        Access::new(&listed.iter().map(|entry| entry.to_string()).collect::<Vec<_>>(), &granted)
    }

    #[test]
    fn only_global_addresses_are_public_in_any_spelling() {
        let closed = "0.0.0.0 0.1.2.3 10.0.0.1 100.100.100.200 127.8.8.8 169.254.1.1 172.31.0.1 192.168.0.1 192.0.0.192 \
            198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 ::ffff:169.254.1.1 fe80::1 fec0::1 \
            fd00::254 ff02::1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1";
        for address in closed.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in ["1.2.3.4", "100.128.0.1", "172.32.0.1", "::ffff:1.2.3.4", "2606:4700::1", "64:ff9b::1.2.3.4"] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn a_node_gets_no_more_than_the_grant() {
        let granted = ["a.example", "*.b.example", "c.example:8443", "10.1.0.0/16"];
        for entry in ["a.example", "a.example:443", "x.b.example", "*.x.b.example", "c.example:8443", "10.1.2.3"] {
            assert!(access(&[entry], &granted).is_ok(), "{entry}");
        }
        for entry in ["a.example:22", "*.a.example", "b.example", "xb.example", "c.example", "10.2.0.1", "*.example"] {
            let failure = access(&[entry], &granted).unwrap_err();
            assert!(failure.code == Code::NotGranted && failure.message.contains(entry), "{entry}");
        }
        assert!(access(&["a.example"], &[]).is_err());
    }

    #[test]
    fn only_listed_hosts_and_ports_pass_whatever_is_granted() {
        let access = access(&["a.example", "*.b.example"], &["*"]).unwrap();
        assert!(access.lists("A.example.", 443) && access.lists("x.y.b.example", 80));
        for (host, port) in [("a.example", 22), ("xa.example", 443), ("a.example.x", 443), ("b.example", 443)] {
            assert!(!access.lists(host, port), "{host}:{port}");
        }
    }

    #[test]
    fn a_private_address_opens_only_when_the_operator_names_the_address() {
        let access = access(&[], &["*", "inside.example", "10.1.0.0/16", "127.0.0.1:81", "[fd00::1]:82"]).unwrap();
        for address in ["10.1.9.9:5000", "127.0.0.1:81", "[::ffff:127.0.0.1]:81", "[fd00::1]:82", "1.2.3.4:443"] {
            assert!(access.may_reach(address.parse().unwrap()), "{address}");
        }
        for address in ["10.2.0.1:443", "127.0.0.1:80", "[::1]:81", "[fd00::1]:443"] {
            assert!(!access.may_reach(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn a_malformed_rule_is_refused() {
        for text in ["", "https://a.example", "a.example/x", "a.*", "a..b", "a:0", "a:70000", "10.0.0.0/33", "a b"] {
            assert!(text.parse::<HostRule>().is_err(), "{text}");
        }
    }
}

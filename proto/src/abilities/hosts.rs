//! Rules that name hosts and ports, and whether one rule lies within others.

use std::{
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

const WEB_PORTS: [u16; 2] = [80, 443];

/// An entry of a node's `network`, or of the operator's `worker.network`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostRule {
    /// As it was written.
    text: String,
    hosts: HostSet,
    port: Option<u16>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a host: use NAME, *.NAME, an address or a range, with :PORT if needed")]
pub struct BadHostRule(String);

#[derive(Debug, Clone, PartialEq, Eq)]
enum HostSet {
    Any,
    Name(String),
    /// Every name below a domain, which is kept with its leading dot.
    Below(String),
    Addresses(IpNet),
}

impl HostSet {
    fn one(host: &str) -> Self {
        match host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
            Ok(address) => Self::Addresses(address.to_canonical().into()),
            Err(_) => Self::Name(host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase()),
        }
    }

    fn cover(&self, other: &HostSet) -> bool {
        match (self, other) {
            (Self::Any, _) => true,
            (Self::Name(name), Self::Name(other)) => name == other,
            (Self::Below(domain), Self::Name(other) | Self::Below(other)) => other.ends_with(domain),
            (Self::Addresses(range), Self::Addresses(other)) => range.contains(other),
            _ => false,
        }
    }
}

impl FromStr for HostRule {
    type Err = BadHostRule;

    fn from_str(text: &str) -> Result<Self, BadHostRule> {
        let bad = || BadHostRule(text.to_owned());
        let is_whole = text.parse::<IpAddr>().is_ok() || text.parse::<IpNet>().is_ok() || text.ends_with(']');
        let (host, port) = match text.rsplit_once(':').filter(|_| !is_whole) {
            Some((host, port)) => (host, Some(port.parse().ok().filter(|port| *port != 0).ok_or_else(bad)?)),
            None => (text, None),
        };
        let is_label = |it: &str| !it.is_empty() && it.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c));
        let hosts = match (host.parse(), HostSet::one(host)) {
            (Ok(range), _) => HostSet::Addresses(range),
            (_, HostSet::Name(name)) => match name.strip_prefix("*.") {
                None if name == "*" => HostSet::Any,
                Some(domain) if domain.split('.').all(is_label) => HostSet::Below(format!(".{domain}")),
                None if name.split('.').all(is_label) => HostSet::Name(name),
                _ => return Err(bad()),
            },
            (_, address) => address,
        };
        Ok(Self { text: text.to_owned(), hosts, port })
    }
}

impl TryFrom<String> for HostRule {
    type Error = BadHostRule;

    fn try_from(text: String) -> Result<Self, BadHostRule> {
        text.parse()
    }
}

impl From<HostRule> for String {
    fn from(rule: HostRule) -> Self {
        rule.text
    }
}

impl HostRule {
    /// Whether the operator's rules allow all that this rule of a node asks for.
    pub fn is_within(&self, granted: &[HostRule]) -> bool {
        self.ports().iter().all(|port| granted.iter().any(|grant| grant.covers(&self.hosts, *port)))
    }

    pub fn matches(&self, host: &str, port: u16) -> bool {
        self.covers(&HostSet::one(host), port)
    }

    /// Whether the rule has this host, on any port.
    pub fn matches_host(&self, host: &str) -> bool {
        self.hosts.cover(&HostSet::one(host))
    }

    /// Whether the rule has this host and port. With no port, it names every port.
    pub fn names(&self, host: &str, port: u16) -> bool {
        self.matches_host(host) && self.port.is_none_or(|own| own == port)
    }

    /// Whether the rule names the address itself, or a range with it. With no port, it names every port.
    pub fn names_address(&self, address: SocketAddr) -> bool {
        matches!(&self.hosts, HostSet::Addresses(range) if range.contains(&address.ip().to_canonical()))
            && self.port.is_none_or(|port| port == address.port())
    }

    fn ports(&self) -> &[u16] {
        if self.port.is_some() { self.port.as_slice() } else { &WEB_PORTS }
    }

    fn covers(&self, hosts: &HostSet, port: u16) -> bool {
        self.hosts.cover(hosts) && self.ports().contains(&port)
    }
}

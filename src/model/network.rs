//! Ranges of IP addresses, and which addresses are on the public internet.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use serde::Deserialize;
use url::{Host, Url};

/// From IANA's special-purpose registries, with multicast and Azure's host endpoint.
const NOT_PUBLIC: [&str; 19] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "168.63.129.16/32",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    "2001::/23",
    "2001:db8::/32",
    "2002::/16",
    "3fff::/20",
];

/// Addresses and CIDR ranges, as written in the settings or `rbac.json`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct IpRanges(Vec<IpNet>);

impl TryFrom<Vec<String>> for IpRanges {
    type Error = String;

    fn try_from(texts: Vec<String>) -> Result<Self, String> {
        let parse = |text: &String| {
            let range = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
            range.map_err(|_| format!("{text:?} is neither an IP address nor a range such as \"10.0.0.0/8\""))
        };
        texts.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }
}

impl IpRanges {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|range| range.contains(&address.to_canonical()))
    }

    pub fn with_loopback(mut self) -> Self {
        self.0.extend(["127.0.0.0/8", "::1/128"].into_iter().filter_map(|range| range.parse::<IpNet>().ok()));
        self
    }

    /// The caller behind these proxies. Only the hops that a trusted proxy added can be believed, so it reads from the right.
    pub fn client<'a>(
        &self,
        peer: IpAddr,
        forwarded_for: impl DoubleEndedIterator<Item = &'a str>,
    ) -> IpAddr {
        let (mut client, mut hops) = (peer, forwarded_for.map(str::trim));
        while self.contains(client)
            && let Some(hop) = hops.next_back()
        {
            // Azure's gateways add the port. A hop that cannot be read is in no list.
            let address =
                hop.parse().or_else(|_| hop.parse::<std::net::SocketAddr>().map(|socket| socket.ip()));
            client = address.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        }
        client
    }
}

/// HTTPS, or plain HTTP that never leaves the machine.
pub fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && url.host().is_some_and(|host| is_loopback(&host))
}

pub fn is_loopback(host: &Host<impl AsRef<str>>) -> bool {
    match host {
        Host::Domain(name) => name.as_ref() == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    }
}

pub fn is_public(address: IpAddr) -> bool {
    static RANGES: std::sync::LazyLock<IpRanges> =
        std::sync::LazyLock::new(|| NOT_PUBLIC.map(String::from).to_vec().try_into().expect("valid ranges"));
    match address.to_canonical() {
        IpAddr::V6(address) => match address.segments() {
            // NAT64 carries an IPv4 address in its last 32 bits.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_public(Ipv4Addr::from(address.to_bits() as u32).into()),
            [first, ..] => (0x2000..0x4000).contains(&first) && !RANGES.contains(address.into()),
        },
        address => !RANGES.contains(address),
    }
}

#[cfg(test)]
mod tests {
    use url::{Host, Url};

    #[test]
    fn a_private_address_is_recognized_in_any_spelling() {
        let is_public = |host: &str| match Url::parse(&format!("https://{host}/")).unwrap().host().unwrap() {
            Host::Ipv4(address) => super::is_public(address.into()),
            Host::Ipv6(address) => super::is_public(address.into()),
            Host::Domain(name) => panic!("{name} was not read as an address"),
        };
        let private = "127.0.0.1 127.1 2130706433 0x7f.0.0.1 0177.0.0.1 0 10.1.2.3 172.31.255.255 192.168.0.1 100.64.0.1 169.254.169.254 \
            168.63.129.16 224.0.0.1 255.255.255.255 [::] [::1] [::ffff:10.0.0.1] [::ffff:a9fe:a9fe] [::127.0.0.1] [64:ff9b::a00:1] \
            [2002:7f00:1::] [2001::1] [fd00::1] [fe80::1] [ff02::1]";
        for host in private.split_whitespace() {
            assert!(!is_public(host), "{host}");
        }
        let public = "8.8.8.8 172.32.0.1 100.128.0.1 [2606:4700::1] [::ffff:8.8.8.8] [64:ff9b::808:808]";
        for host in public.split_whitespace() {
            assert!(is_public(host), "{host}");
        }
    }
}

//! Checks on `HOST:PORT` settings, made before anything listens or connects.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error("expected HOST:PORT, such as 127.0.0.1:9092 or [::1]:9092")]
    Malformed,
    #[error("nobody can connect to port 0 or to a wildcard address. Give the host and port that callers use")]
    Unreachable,
    #[error("expected ID=HOST:PORT for each founder, such as 1=127.0.0.1:9093,2=127.0.0.1:9193,3=127.0.0.1:9293")]
    MalformedPeer,
    #[error("{0} is listed twice. Each founder needs an id and an address of its own")]
    RepeatedPeer(String),
    #[error("cannot resolve {flag} {address}: {cause}. Use an IP address or a name of this machine")]
    Unresolved { flag: &'static str, address: String, cause: std::io::Error },
    #[error(
        "{flag} {address} can be reached from other machines, and nothing authenticates its callers. \
         Use a loopback address such as 127.0.0.1, pass {guard}, or add --insecure if you trust the whole network"
    )]
    Exposed { flag: &'static str, address: String, guard: &'static str },
}

/// Accepts an address to listen on. Port 0 stands for any free port.
pub fn listening(text: &str) -> Result<String, AddressError> {
    split(text).map(|_| text.to_owned())
}

/// Accepts an address that others are told to connect to.
pub fn advertised(text: &str) -> Result<String, AddressError> {
    let (host, port) = split(text)?;
    if port == 0 || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified()) {
        return Err(AddressError::Unreachable);
    }
    Ok(text.to_owned())
}

/// Accepts addresses to connect to, separated by commas.
pub fn servers(text: &str) -> Result<String, AddressError> {
    let addresses: Vec<String> = text.split(',').map(|address| listening(address.trim())).collect::<Result<_, _>>()?;
    Ok(addresses.join(","))
}

/// Accepts `ID=HOST:PORT` for each of a cluster's founders, separated by commas.
pub fn peers(text: &str) -> Result<BTreeMap<i32, String>, AddressError> {
    let mut peers = BTreeMap::new();
    for peer in text.split(',') {
        let (id, address) = peer.split_once('=').ok_or(AddressError::MalformedPeer)?;
        let id = id.trim().parse().ok().filter(|id| *id >= 0).ok_or(AddressError::MalformedPeer)?;
        let address = advertised(address.trim())?;
        if peers.values().any(|other| *other == address) {
            return Err(AddressError::RepeatedPeer(address));
        }
        if peers.insert(id, address).is_some() {
            return Err(AddressError::RepeatedPeer(format!("node {id}")));
        }
    }
    Ok(peers)
}

/// Refuses a listening address unless all that it resolves to is loopback.
pub fn require_loopback(flag: &'static str, address: &str) -> Result<(), AddressError> {
    let mut resolved =
        address.to_socket_addrs().map_err(|cause| AddressError::Unresolved { flag, address: address.into(), cause })?;
    if resolved.all(|socket| socket.ip().to_canonical().is_loopback()) {
        Ok(())
    } else {
        let guard = match flag {
            "--http-addr" => "--http-admin-token-file",
            "--raft-addr" => "--cluster-secret-file",
            "--listener" => "security=sasl-tls",
            _ => "--kafka-security sasl-tls",
        };
        Err(AddressError::Exposed { flag, address: address.into(), guard })
    }
}

/// Where this machine reaches a listener that is bound to `bound`, which may be a wildcard.
pub fn from_this_machine(bound: SocketAddr) -> SocketAddr {
    match bound.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, bound.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, bound.port()).into(),
        _ => bound,
    }
}

fn split(text: &str) -> Result<(&str, u16), AddressError> {
    let (host, port) = text.rsplit_once(':').ok_or(AddressError::Malformed)?;
    let port = port.parse().map_err(|_| AddressError::Malformed)?;
    let is_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(ip) if ip.parse::<Ipv6Addr>().is_ok() => Ok((ip, port)),
        None if !host.is_empty() && host.chars().all(is_name) => Ok((host, port)),
        _ => Err(AddressError::Malformed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_needs_a_host_and_a_port() {
        for good in ["127.0.0.1:0", "localhost:9092", "[::1]:9092", "broker_1.example:1"] {
            assert_eq!(listening(good).unwrap(), good);
        }
        for bad in ["", "9092", ":9092", "localhost", "localhost:65536", "::1:9092", "[x]:1", "http://localhost:80"] {
            assert!(matches!(listening(bad), Err(AddressError::Malformed)), "{bad}");
        }
        assert_eq!(servers("a:1, b:2").unwrap(), "a:1,b:2");
        assert!(servers("a:1,b").is_err());
    }

    #[test]
    fn each_founder_has_its_own_id_and_address() {
        assert_eq!(peers("2=b:2, 0 = [::1]:1").unwrap(), [(0, "[::1]:1".into()), (2, "b:2".into())].into());
        for bad in ["", "a:1", "one=a:1", "-1=a:1", "1=a:1,"] {
            assert!(matches!(peers(bad), Err(AddressError::MalformedPeer)), "{bad}");
        }
        for bad in ["1=a:1,1=b:1", "1=a:1,2=a:1"] {
            assert!(matches!(peers(bad), Err(AddressError::RepeatedPeer(_))), "{bad}");
        }
        assert!(matches!(peers("1=0.0.0.0:1"), Err(AddressError::Unreachable)));
    }

    #[test]
    fn a_wildcard_cannot_be_advertised() {
        for bad in ["0.0.0.0:9092", "[::]:9092", "localhost:0"] {
            assert!(matches!(advertised(bad), Err(AddressError::Unreachable)), "{bad}");
        }
    }

    #[test]
    fn only_loopback_passes_the_guard() {
        for good in ["127.0.0.1:1", "127.8.0.1:1", "[::1]:1", "localhost:1"] {
            assert!(require_loopback("--kafka-addr", good).is_ok(), "{good}");
        }
        for bad in ["0.0.0.0:1", "[::]:1"] {
            assert!(matches!(require_loopback("--kafka-addr", bad), Err(AddressError::Exposed { .. })), "{bad}");
        }
    }

    #[test]
    fn a_wildcard_listener_is_reached_over_loopback() {
        for (bound, reached) in [("0.0.0.0:1", "127.0.0.1:1"), ("[::]:1", "[::1]:1"), ("127.0.0.2:1", "127.0.0.2:1")] {
            assert_eq!(from_this_machine(bound.parse().unwrap()).to_string(), reached);
        }
    }
}

//! The addresses that a granted name must not lead to.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType, sockopt};

/// The ranges for documentation are not here, and count as public.
const PRIVATE: [&str; 13] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    // Shared by carriers and VPNs.
    "100.64.0.0/10",
    "127.0.0.0/8",
    // Azure's agent, which looks public.
    "168.63.129.16/32",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    // Multicast, reserved and broadcast.
    "224.0.0.0/3",
    // Teredo, which hides an IPv4 address.
    "2001::/32",
    "2001:2::/48",
];

/// The IPv4 address that a mapping, NAT64 or 6to4 would deliver to.
fn unwrapped(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let join = |high: u16, low: u16| Ipv4Addr::from((u32::from(high) << 16) | u32::from(low));
    match address.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Some(join(high, low)),
        _ => None,
    }
}

fn is_private(address: IpAddr) -> bool {
    // All public IPv6 is in 2000::/3.
    if matches!(address, IpAddr::V6(address) if address.segments()[0] >> 13 != 1) {
        return true;
    }
    let mut ranges = PRIVATE.iter().flat_map(|range| range.parse::<IpNet>());
    ranges.any(|range| range.contains(&address))
}

/// Asks the kernel's routes. No packet is sent.
fn is_own(address: IpAddr) -> io::Result<bool> {
    let IpAddr::V4(address) = address else {
        let socket = rustix::net::socket(AddressFamily::INET6, SocketType::DGRAM, None)?;
        rustix::net::connect(&socket, &SocketAddr::new(address, 9))?;
        let source = SocketAddr::try_from(rustix::net::getsockname(&socket)?)?;
        return Ok(source.ip() == address);
    };
    // A route's source would miss an interface's second address. This option takes only our own.
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    match sockopt::set_ip_multicast_if(&socket, &address) {
        Ok(()) => Ok(true),
        Err(Errno::ADDRNOTAVAIL) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

pub fn meant(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(wrapper) => unwrapped(wrapper).map_or(address, IpAddr::V4),
        IpAddr::V4(_) => address,
    }
}

/// Whether `address` is private, or this machine's. One without a route is an error.
pub fn leads_inward(address: IpAddr) -> io::Result<bool> {
    let address = meant(address);
    Ok(is_private(address) || is_own(address)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_hold_to_their_edges_and_inside_wrappers() {
        let private = "0.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.9.9.9 168.63.129.16 \
            169.254.0.1 172.16.0.0 172.31.255.255 192.0.0.1 192.168.0.1 198.19.0.1 224.0.0.1 \
            255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 \
            2002:c0a8:1::1 2001::1 2001:2::1 fd00::1 fe80::1 fec0::1 ff02::1";
        let public = "9.255.255.255 100.128.0.0 172.32.0.0 192.0.2.1 198.51.100.1 203.0.113.1 \
            2001:db8::1 ::ffff:203.0.113.1 64:ff9b::203.0.113.1 2002:cb00:7101::1";
        for (list, expected) in [(private, true), (public, false)] {
            for address in list.split_whitespace() {
                let found = is_private(meant(address.parse().unwrap()));
                assert_eq!(found, expected, "{address}");
            }
        }
    }
}

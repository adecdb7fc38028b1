//! The resolver's files, as a tree sees them. With the real ones, it would ask name servers and dial
//! addresses that it cannot reach, and the relay would not learn the host's name.

use std::net::IpAddr;

/// Without `search`, the resolver would append the machine's own domain.
const RESOLV_CONF: &str = "nameserver 127.0.0.1\nsearch .\noptions use-vc\n";

/// What a tree reads at `path`, if that is one of them.
pub fn made_up(path: &[u8]) -> Option<String> {
    match path {
        b"/etc/resolv.conf" => Some(RESOLV_CONF.into()),
        b"/etc/hosts" => {
            let real = std::fs::read("/etc/hosts").unwrap_or_default();
            let machine = rustix::system::uname();
            let own_name = machine.nodename().to_string_lossy();
            Some(hosts(&String::from_utf8_lossy(&real), &own_name))
        }
        _ => None,
    }
}

/// The loopback entries stay, so that `localhost` means the same to the user and the tree.
fn hosts(real: &str, own_name: &str) -> String {
    let mut text = String::new();
    for line in real.lines() {
        let entry = line.split('#').next().unwrap_or_default().trim();
        let address = entry.split_whitespace().next().unwrap_or_default();
        if address.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
            text += &format!("{entry}\n");
        }
    }
    for name in ["localhost", own_name] {
        if !text.split_whitespace().any(|word| word == name) {
            text += &format!("127.0.0.1 {name}\n");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn hosts_keeps_only_loopback_and_always_names_this_machine() {
        let real = "10.0.0.5 box db\r\n::1\tlocalhost # box\r\n#127.0.0.1 old\n0.0.0.0 ads\n";
        assert_eq!(super::hosts(real, "box"), "::1\tlocalhost\n127.0.0.1 box\n");
    }
}

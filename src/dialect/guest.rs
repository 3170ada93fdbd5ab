//! What the hypervisors' dialects know alike of a guest.

use std::net::IpAddr;

/// Whether a client that waits for the guest's address might take this one.
pub fn is_usable(address: &IpAddr) -> bool {
    match address {
        IpAddr::V4(ip) => !ip.is_loopback() && !ip.is_link_local(),
        IpAddr::V6(ip) => !ip.is_loopback() && !ip.is_unicast_link_local(),
    }
}

//! Whether an attached interface works: its address is on the link with its MAC, and replies leave by that link.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::sys::socket::SockaddrStorage;

use super::{networkd, route};
use crate::cloud::Cloud;
use crate::error::{Error, Exit, Result};
use crate::state::publication::Link;
use crate::wait::{Polling, Wait};

const POLL: Duration = Duration::from_millis(100);
/// A link that is still dead after this long stays so.
const PATIENCE: Duration = Duration::from_secs(60);
/// Addresses that are kept for documentation, and so stand for anywhere outside the subnet.
const FAR_IPV4: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const FAR_IPV6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);

/// The kernel's link.
struct Found {
    name: String,
    index: u32,
}

/// Sets `link.prefix` if it had to be configured.
pub(super) fn await_working(cloud: Cloud<'_>, link: &mut Link) -> Result<()> {
    let mut waiter = cloud.waiter(Polling::Every(POLL));
    let mut appeared = None;
    let mut is_configured = false;
    while let Some(fault) = fault_of(link) {
        let Some(found) = find(&link.mac) else {
            waiter.wait(Wait::new(
                Exit::Unavailable,
                fault,
                "Look in dmesg for the network driver and PCI hot-plug",
            ))?;
            continue;
        };
        let age = appeared.get_or_insert_with(Instant::now).elapsed();
        if age > PATIENCE {
            return Err(Error::new(Exit::Unavailable, fault).fix(fix()));
        }
        if !is_configured && age >= networkd::head_start(link) && networkd::can_configure(link) {
            is_configured = configure(cloud, link, &found)?;
        }
        waiter.wait(Wait::new(Exit::Unavailable, fault, fix()))?;
    }
    Ok(())
}

/// Names what fits the program that manages this machine's network.
fn fix() -> &'static str {
    if Path::new("/run/NetworkManager").exists() {
        return "Install NetworkManager-cloud-setup, and enable nm-cloud-setup for EC2";
    }
    "Install amazon-ec2-net-utils, or run systemd-networkd, which volinit can configure"
}

/// False while the subnet is not known.
fn configure(cloud: Cloud<'_>, link: &mut Link, found: &Found) -> Result<bool> {
    if link.prefix.is_none() {
        let subnet =
            cloud.call(|provider, deadline| provider.addresses()?.subnet(&link.mac, deadline))?;
        link.prefix = subnet.map(|subnet| subnet.prefix_len());
    }
    let Some(Ok(address)) = link.prefix.map(|prefix| IpNet::new(link.ip, prefix)) else {
        return Ok(false);
    };
    networkd::configure(&link.mac, address, found.index)?;
    log::info!(
        "nothing else configured {}, so systemd-networkd gives it {address}",
        found.name
    );
    Ok(true)
}

/// What is wrong with the link, as a clause.
pub(super) fn fault_of(link: &Link) -> Option<String> {
    let Link { mac, ip, .. } = link;
    let Some(Found { name, index }) = find(mac) else {
        return Some(format!("the kernel shows no link with the MAC {mac}"));
    };
    let Some(subnet) = subnet_on(&name, *ip) else {
        return Some(format!("{name} does not have its address {ip}"));
    };
    let neighbour = subnet
        .hosts()
        .find(|host| host != ip && *host != subnet.network());
    let far = if ip.is_ipv4() {
        IpAddr::from(FAR_IPV4)
    } else {
        FAR_IPV6.into()
    };
    let exits: Vec<u32> = neighbour
        .into_iter()
        .chain([far])
        .filter_map(|to| route::link_for(*ip, to).ok())
        .collect();
    // EC2 drops a packet that leaves by an interface which does not own its source address.
    if exits.is_empty() || exits.iter().any(|exit| *exit != index) {
        return Some(format!("replies from {ip} would not leave by {name}"));
    }
    None
}

fn find(mac: &str) -> Option<Found> {
    all().find_map(|entry| {
        let address = entry.address?;
        let hardware = address
            .as_link_addr()
            .filter(|hardware| hardware.to_string() == mac)?;
        Some(Found {
            name: entry.interface_name,
            index: hardware.ifindex() as u32,
        })
    })
}

fn subnet_on(name: &str, ip: IpAddr) -> Option<IpNet> {
    let entry =
        all().find(|entry| entry.interface_name == name && ip_of(entry.address) == Some(ip))?;
    IpNet::with_netmask(ip, ip_of(entry.netmask)?).ok()
}

fn all() -> impl Iterator<Item = InterfaceAddress> {
    getifaddrs().into_iter().flatten()
}

fn ip_of(address: Option<SockaddrStorage>) -> Option<IpAddr> {
    let address = address?;
    let ipv4 = address.as_sockaddr_in().map(|socket| socket.ip().into());
    ipv4.or(address.as_sockaddr_in6().map(|socket| socket.ip().into()))
}

//! Has systemd-networkd configure a link that the distribution leaves dead.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use ipnet::IpNet;

use crate::error::{Exit, OrExit, Result};
use crate::state::publication::Link;
use crate::{files, programs};

/// Clear of the routing tables that distributions give their interfaces.
const FIRST_TABLE: u32 = 21000;
const HEAD_START: Duration = Duration::from_secs(5);
/// Amazon's scripts wait for DHCP, and then for the metadata service to know the interface.
const AMAZONS_HEAD_START: Duration = Duration::from_secs(30);

/// amazon-ec2-net-utils makes this directory when it sets up the first link. Unlike volinit, it also gives
/// a link its secondary addresses and IPv6.
fn is_amazon_at_work() -> bool {
    Path::new("/run/amazon-ec2-net-utils").exists()
}

/// How long the distribution is given to configure a new link. It gets no time if it has failed to before.
pub(super) fn head_start(link: &Link) -> Duration {
    if is_amazon_at_work() {
        AMAZONS_HEAD_START
    } else if link.prefix.is_none() {
        HEAD_START
    } else {
        Duration::ZERO
    }
}

/// An IPv6 link gets its router from advertisements, which only the distribution knows how to treat.
pub(super) fn can_configure(link: &Link) -> bool {
    link.ip.is_ipv4() && Path::new("/run/systemd/netif/state").exists()
}

/// The link gets a routing table of its own, so the machine's other traffic goes as before. A
/// subnet's router has its first address.
pub(super) fn configure(mac: &str, address: IpNet, index: u32) -> Result<()> {
    let (ip, subnet, table) = (address.addr(), address.trunc(), FIRST_TABLE + index);
    let router = subnet.hosts().next().unwrap_or(ip);
    let text = format!(
        "# Written by volinit.
[Match]
MACAddress={mac}

[Link]
RequiredForOnline=no

[Network]
IPv6AcceptRA=no

[Address]
Address={address}
AddPrefixRoute=no

[Route]
Destination={subnet}
Scope=link
Table={table}

[Route]
Gateway={router}
GatewayOnLink=yes
Table={table}

[RoutingPolicyRule]
From={ip}
Table={table}
Priority={table}
"
    );
    // The first file that matches wins. Amazon's for the link is 70, however late it comes, and its default is 80.
    let rank = if is_amazon_at_work() { "75" } else { "05" };
    let path = format!(
        "/run/systemd/network/{rank}-volinit-{}.network",
        mac.replace(':', "")
    );
    files::write_atomically(Path::new(&path), text.as_bytes())
        .or_exit(Exit::Other, || format!("cannot write {path}"))?;
    programs::run(Command::new("networkctl").arg("reload"))?;
    programs::run(Command::new("networkctl").args(["reconfigure", &index.to_string()]))
}

//! The part of the record that says which addresses lead to this node.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::locks;
use crate::clock::Deadline;
use crate::config::AddressSettings;
use crate::files::Lock;
use crate::identity::VolumeId;
use crate::note::Note;

/// Held from deciding which addresses no other volume needs until they are released.
pub(crate) fn turn(deadline: Deadline) -> Option<Lock> {
    locks::take_turn("addresses", deadline)
}

/// The fingerprint of the settings whose addresses `up` has begun to point here for the volume.
pub(crate) fn announcement(volume: &VolumeId) -> Note<String> {
    Note::named(format!("publishing-{volume}"))
}

/// Comes before the first look. Another volume's `down` then either keeps the addresses, or has released them already.
pub(crate) fn announce(volume: &VolumeId, settings: &AddressSettings, deadline: Deadline) {
    let _turn = turn(deadline);
    announcement(volume).write(&settings.key());
}

/// Written once every address has been seen to lead here, and dropped when the volume leaves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publication {
    /// A fingerprint of the settings.
    pub settings: String,
    /// The instance's own address at the time.
    pub node_ip: IpAddr,
    pub dns_name: Option<String>,
    pub link: Option<Link>,
}

/// An interface, as this machine sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub mac: String,
    pub ip: IpAddr,
    /// The subnet's prefix length, if volinit had to configure the link.
    pub prefix: Option<u8>,
}

impl Publication {
    /// Where the service is reached.
    pub fn ip(&self) -> IpAddr {
        self.link
            .as_ref()
            .map(|link| link.ip)
            .unwrap_or(self.node_ip)
    }

    /// `private_ip` is the instance's IPv4 address, if the metadata has given one.
    pub fn still_holds(&self, settings: &AddressSettings, private_ip: Option<&str>) -> bool {
        let has_moved =
            self.node_ip.is_ipv4() && private_ip.is_some_and(|ip| ip != self.node_ip.to_string());
        self.settings == settings.key() && !has_moved
    }
}

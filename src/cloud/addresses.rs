//! The addresses that can follow a volume, and the one interface to all of them.

use std::fmt::{self, Display};
use std::net::IpAddr;

use ipnet::IpNet;

use super::{CloudResult, TagFilter, Tags};
use crate::clock::Deadline;
use crate::error::Error;

/// Pointing addresses at this machine. No method takes one from another machine, apart from a name,
/// which has no holder.
pub trait Addresses {
    /// This machine's own private address: IPv4, if it has one.
    fn own_ip(&self, deadline: Deadline) -> CloudResult<IpAddr>;

    /// The subnet of this machine's interface with that MAC. `None` until the cloud has told the machine.
    fn subnet(&self, mac: &str, deadline: Deadline) -> CloudResult<Option<IpNet>>;

    fn look(&self, address: &Address, deadline: Deadline) -> CloudResult<Sighting>;

    /// `seen` is the latest look. An address that has been taken since is a conflict.
    fn point_here(&self, address: &Address, seen: &Sighting, deadline: Deadline)
    -> CloudResult<()>;

    /// Undoes [`Self::point_here`]. What is no longer here is left alone.
    fn release(&self, address: &Address, seen: &Sighting, deadline: Deadline) -> CloudResult<()>;
}

/// One way for others to reach whichever machine has a volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Interface(Tagged),
    /// It goes on the interface with that ID, or else on the machine's first.
    ElasticIp {
        tagged: Tagged,
        interface: Option<String>,
    },
    /// In lower case, with no final dot.
    Name {
        zone: String,
        name: String,
        ip: IpAddr,
    },
    TargetGroup(Registration),
}

/// A place in a load balancer's target group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    /// Its name or its ARN.
    pub group: String,
    /// A group of addresses gets this one, or else the machine's own.
    pub interface: Option<IpAddr>,
}

/// How an interface or an Elastic IP is found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tagged {
    /// It has all of these.
    pub tags: Vec<TagFilter>,
    /// What the service's volumes are selected by. It may lack a key, but with another value it is someone else's.
    pub selector: Vec<TagFilter>,
}

impl Tagged {
    /// Its token stands for a key and no value, so that a policy can be written from it.
    pub const GUARD: &str = "address-tag";

    /// The selector's tag to which `tags` give another value.
    pub fn contradicted_by(&self, tags: &Tags) -> Option<&TagFilter> {
        self.selector.iter().find(|own| {
            tags.get(&own.key)
                .is_some_and(|value| !self.selector.contains(&TagFilter::equals(&own.key, value)))
        })
    }
}

impl Address {
    /// Whether it leads to the volume's own interface, wherever that is.
    pub fn is_on_interface(&self) -> bool {
        match self {
            Self::ElasticIp { interface, .. } => interface.is_some(),
            Self::TargetGroup(Registration { interface, .. }) => interface.is_some(),
            Self::Interface(_) | Self::Name { .. } => false,
        }
    }

    /// Its name in JSON.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Interface(_) => "interface",
            Self::ElasticIp { .. } => "elastic-ip",
            Self::Name { .. } => "dns-name",
            Self::TargetGroup(_) => "target-group",
        }
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Interface(tagged) => write!(f, "the interface tagged {}", listed(tagged)),
            Self::ElasticIp { tagged, .. } => write!(f, "the Elastic IP tagged {}", listed(tagged)),
            Self::Name { name, .. } => write!(f, "the name {name}"),
            Self::TargetGroup(Registration { group, .. }) => write!(f, "the target group {group}"),
        }
    }
}

fn listed(tagged: &Tagged) -> String {
    Vec::from_iter(tagged.tags.iter().map(TagFilter::to_string)).join(" and ")
}

/// What the cloud says of an address. It may be out of date, as a volume's description may.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub standing: Standing,
    /// The cloud's ID for it. Empty if it does not exist.
    pub id: String,
    /// Of an interface, an Elastic IP, or the target in a group of addresses.
    pub ip: Option<IpAddr>,
    /// Of an interface.
    pub mac: Option<String>,
    /// The cloud's ID for the tie to its holder.
    pub attachment: Option<String>,
    /// Why a machine that does not have it yet would count it as another service's.
    pub objection: Option<Error>,
}

impl Sighting {
    pub fn new(standing: Standing, id: impl Into<String>) -> Self {
        Self {
            standing,
            id: id.into(),
            ip: None,
            mac: None,
            attachment: None,
            objection: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// It leads to this machine, or is about to.
    Here,
    /// It does not, and may be pointed here.
    Free,
    /// Another machine has it, or this one is letting go of it.
    HeldBy(String),
    /// It does not exist, but may soon.
    Missing,
    /// It must be left alone, for this reason.
    Unusable(Error),
}

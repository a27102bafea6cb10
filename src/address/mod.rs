//! Making the addresses follow the volume. The attachment is the lock: only its holder points them at itself.

mod link;
mod networkd;
mod pointer;
mod rivals;
mod route;
mod turn;
mod wanted;

use std::net::IpAddr;

pub use self::pointer::Pointer;
pub(crate) use self::rivals::refuse_rivals;
pub(crate) use self::wanted::Wanted;
use crate::acquire::with_grace;
use crate::clock::Deadline;
use crate::cloud::{
    Address, Addresses, Cloud, CloudError, CloudResult, Fault, Registration, Sighting, Standing,
};
use crate::config::AddressSettings;
use crate::error::{Error, Exit, Result};
use crate::state::publication::{Link, Publication};
use crate::wait::Wait;

/// One address, and how it stood.
pub(crate) type Seen = (Address, Sighting);

/// Points every address here, in order, and waits until the deadline for those that are held.
pub(crate) fn publish(pointer: &Pointer<'_>, wanted: &Wanted) -> Result<Publication> {
    let cloud = pointer.cloud;
    let node_ip = own_ip(cloud)?;
    let (mut interface, mut link) = (None, None);
    if let Some(address) = wanted.interface() {
        let seen = pointer.point_here(&address)?;
        link = link_of(&seen);
        interface = Some(seen);
    }
    if let Some(link) = &mut link {
        link::await_working(cloud, link)?;
    }
    for address in wanted.others(node_ip, interface.as_ref()) {
        pointer.point_here(&address)?;
    }
    Ok(Publication {
        settings: wanted.settings_key(),
        node_ip,
        dns_name: wanted.dns_name().map(str::to_owned),
        link,
    })
}

/// After a release, which a description may not show yet. Registering a target twice does no harm.
pub(crate) fn publish_again(pointer: &Pointer<'_>, wanted: &Wanted) -> Result<Publication> {
    for (address, seen) in survey(pointer.cloud, wanted)? {
        if matches!(address, Address::TargetGroup(_))
            && seen.standing == Standing::Here
            && let Some(wait) = pointer.change(&address, &seen)?
        {
            return Err(wait.into_error());
        }
    }
    publish(pointer, wanted)
}

/// For a reboot. `None` if the cloud shows that something has changed since `earlier`.
pub(crate) fn confirm(
    cloud: Cloud<'_>,
    wanted: &Wanted,
    earlier: Publication,
) -> Result<Option<Publication>> {
    if earlier.dns_name.as_deref() != wanted.dns_name() {
        return Ok(None);
    }
    match survey(with_grace(cloud), wanted) {
        Ok(all) if all.iter().any(|(_, seen)| seen.standing != Standing::Here) => return Ok(None),
        Ok(all)
            if all.iter().find_map(|(_, seen)| seen.mac.as_ref())
                != earlier.link.as_ref().map(|link| &link.mac) =>
        {
            return Ok(None);
        }
        Ok(_) => {}
        Err(error) => log::warn!(
            "cannot look at the addresses, so going by this node's record that they lead here: {error}"
        ),
    }
    resume(cloud, earlier).map(Some)
}

/// For a reboot without the cloud. Only the link has to be set up again.
pub(crate) fn resume(cloud: Cloud<'_>, mut earlier: Publication) -> Result<Publication> {
    if let Some(link) = &mut earlier.link {
        link::await_working(cloud, link)?;
    }
    Ok(earlier)
}

/// Looks at every address once, and changes nothing.
pub(crate) fn survey(cloud: Cloud<'_>, wanted: &Wanted) -> Result<Vec<Seen>> {
    let mut all = Vec::new();
    if let Some(address) = wanted.interface() {
        let seen = pointer::look(cloud, &address)?;
        all.push((address, seen));
    }
    for mut address in wanted.others(own_ip(cloud)?, all.first().map(|(_, seen)| seen)) {
        let mut seen = pointer::look(cloud, &address)?;
        // A group of instances takes no notice of the interface.
        if let (Address::TargetGroup(Registration { interface, .. }), None) =
            (&mut address, seen.ip)
        {
            *interface = None;
        }
        // What is on the interface leads wherever the interface does.
        if address.is_on_interface()
            && seen.standing == Standing::Here
            && let Some((_, interface)) = all.first()
        {
            seen.standing = interface.standing.clone();
        }
        all.push((address, seen));
    }
    Ok(all)
}

/// Refuses another service's address before the volume is taken. Whatever else is amiss may yet mend.
pub(crate) fn refuse_foreign(cloud: Cloud<'_>, wanted: &Wanted) -> Result<()> {
    for address in wanted.in_doubt() {
        if let Ok(seen) = pointer::look(with_grace(cloud), &address)
            && seen.objection.is_some()
        {
            obstacle(&address, &seen)?;
        }
    }
    Ok(())
}

/// Where the service is reached: at the interface's address, or else at the instance's.
pub(crate) fn private_ip(cloud: Cloud<'_>, all: &[Seen]) -> Result<IpAddr> {
    match all.iter().find_map(|(_, seen)| link_of(seen)) {
        Some(link) => Ok(link.ip),
        None => own_ip(cloud),
    }
}

/// Why traffic to the address does not reach this machine, as a clause.
pub(crate) fn fault_of((address, seen): &Seen) -> Option<String> {
    if seen.standing != Standing::Here {
        return Some(format!("{address} does not lead here"));
    }
    link::fault_of(&link_of(seen)?)
}

/// What keeps the address from being pointed here now. It is an error if waiting would not help.
pub(crate) fn obstacle(address: &Address, seen: &Sighting) -> Result<Option<Wait>> {
    match &seen.standing {
        Standing::Here | Standing::Free => Ok(None),
        Standing::HeldBy(holder) => Ok(Some(Wait::new(
            Exit::Unavailable,
            format!("{address}, {}, is held by {holder}", seen.id),
            format!("volinit never takes it. Terminate {holder}, or release it there"),
        ))),
        Standing::Missing => Ok(Some(Wait::new(
            Exit::NoMatch,
            format!("{address} does not exist"),
            "Create it, or correct the setting",
        ))),
        Standing::Unusable(error) => Err(error.clone().at(address)),
    }
}

/// Lets go of what leads here, in the reverse order. A name stays.
pub(crate) fn release(cloud: Cloud<'_>, all: &[Seen]) -> Result<()> {
    for (address, seen) in all
        .iter()
        .rev()
        .filter(|(_, seen)| seen.standing == Standing::Here)
    {
        cloud.call(|provider, deadline| let_go(provider.addresses()?, address, seen, deadline))?;
        log::info!("released {address}");
    }
    Ok(())
}

/// One attempt. A release whose reply was lost has taken effect, and EC2 may deny a second one, since no policy
/// covers an ID that is gone. So a failure counts only if a new look does not show the address released.
fn let_go(
    addresses: &dyn Addresses,
    address: &Address,
    seen: &Sighting,
    deadline: Deadline,
) -> CloudResult<()> {
    let Err(error) = addresses.release(address, seen, deadline) else {
        return Ok(());
    };
    if error.fault() == Fault::Throttled {
        return Err(error);
    }
    match addresses.look(address, deadline) {
        Ok(now) if now.standing == Standing::Missing => Ok(()),
        Ok(now) if now.standing != Standing::Here && now.id == seen.id => Ok(()),
        _ => Err(error),
    }
}

pub(crate) fn refuse_unsupported(cloud: Cloud<'_>, settings: &AddressSettings) -> Result<()> {
    if settings.is_empty() || cloud.profile().has_addresses {
        return Ok(());
    }
    Err(Error::from(CloudError::no_addresses()))
}

fn own_ip(cloud: Cloud<'_>) -> Result<IpAddr> {
    Ok(cloud.call(|provider, deadline| provider.addresses()?.own_ip(deadline))?)
}

fn link_of(seen: &Sighting) -> Option<Link> {
    Some(Link {
        mac: seen.mac.clone()?,
        ip: seen.ip?,
        prefix: None,
    })
}

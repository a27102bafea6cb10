//! Pointing one address at this machine. The model of the cloud drives this very code.

use std::time::{Duration, Instant};

use super::{obstacle, turn};
use crate::acquire::claim::standby;
use crate::clock::Took;
use crate::cloud::{Address, Cloud, DESCRIPTION_LAG, Fault, Sighting, Standing};
use crate::error::{Error, Exit, Result};
use crate::wait::{Polling, Wait};

/// An interface follows its volume within seconds, and the service is down until then.
const CLOSE_POLL: Duration = Duration::from_secs(1);

pub struct Pointer<'a> {
    pub cloud: Cloud<'a>,
    /// Fails unless this machine has the volume at this moment.
    pub check_lock: &'a dyn Fn() -> Result<()>,
}

impl Pointer<'_> {
    /// Reads first, and writes only if the address leads elsewhere.
    pub fn point_here(&self, address: &Address) -> Result<Sighting> {
        let cloud = self.cloud;
        let began = cloud.now();
        let mut close = cloud.waiter(Polling::Every(CLOSE_POLL));
        let mut patient = cloud.waiter(Polling::Claim);
        loop {
            let looked = cloud.now();
            let seen = look(cloud, address)?;
            if seen.standing == Standing::Here && !may_be_last_holders(address, &seen) {
                log::debug!("{address} leads here already");
                return Ok(seen);
            }
            let wait = match obstacle(address, &seen)? {
                Some(wait) => Some(wait),
                None if self.waited_for_service()? => continue,
                None => self.change_in_turn(address, &seen, looked)?,
            };
            match wait {
                None => {
                    log::info!("pointed {address} here ({})", Took(cloud.now() - began));
                    return Ok(seen);
                }
                Some(wait) if close.elapsed() < DESCRIPTION_LAG => close.wait(wait)?,
                Some(wait) => patient.wait(wait)?,
            }
            (self.check_lock)()?;
        }
    }

    /// A warming or leaving node publishes nothing. Returns whether this one was kept waiting.
    fn waited_for_service(&self) -> Result<bool> {
        let mut waiter = self.cloud.waiter(Polling::Claim);
        let mut has_waited = false;
        while let Some(wait) = standby(self.cloud)? {
            waiter.wait(wait)?;
            has_waited = true;
        }
        Ok(has_waited)
    }

    fn change_in_turn(
        &self,
        address: &Address,
        seen: &Sighting,
        looked: Instant,
    ) -> Result<Option<Wait>> {
        let Address::ElasticIp { interface, .. } = address else {
            return self.change(address, seen);
        };
        turn::take(self.cloud, interface.as_deref(), &seen.id, looked, &|| {
            self.change(address, seen)
        })
    }

    /// Returns what to wait for, unless it is done.
    pub(super) fn change(&self, address: &Address, seen: &Sighting) -> Result<Option<Wait>> {
        // No such call has a token, so after a lost reply the address is read again.
        let answer =
            self.cloud
                .at_most_once()
                .call(|provider, deadline| match (self.check_lock)() {
                    Ok(()) => provider
                        .addresses()?
                        .point_here(address, seen, deadline)
                        .map(Ok),
                    Err(lost) => Ok(Err(lost)),
                });
        match answer {
            Ok(changed) => changed.map(|()| None),
            Err(error) if error.fault() == Fault::Conflict => Ok(Some(Wait::new(
                Exit::Unavailable,
                error.summary(),
                "Run it again",
            ))),
            Err(error) if error.fault() == Fault::Transient => Ok(Some(Wait::new(
                Exit::Cloud,
                error.summary(),
                "Run it again",
            ))),
            Err(error) => Err(Error::from(error).at(address)),
        }
    }
}

/// The interface's last holder registered the very same target, and the description may not show that it has
/// deregistered it. Registering twice does no harm.
fn may_be_last_holders(address: &Address, seen: &Sighting) -> bool {
    matches!(address, Address::TargetGroup(_)) && address.is_on_interface() && seen.ip.is_some()
}

pub(super) fn look(cloud: Cloud<'_>, address: &Address) -> Result<Sighting> {
    let seen = cloud.call(|provider, deadline| provider.addresses()?.look(address, deadline));
    seen.map_err(|error| Error::from(error).at(address))
}

//! The local provider has no network. Every address counts as here, so that a cloud's config runs unchanged.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::{HERE, Local};
use crate::clock::Deadline;
use crate::cloud::{Address, Addresses, CloudResult, Sighting, Standing};

impl Addresses for Local {
    fn own_ip(&self, _: Deadline) -> CloudResult<IpAddr> {
        Ok(Ipv4Addr::LOCALHOST.into())
    }

    fn subnet(&self, _: &str, _: Deadline) -> CloudResult<Option<IpNet>> {
        Ok(None)
    }

    fn look(&self, address: &Address, _: Deadline) -> CloudResult<Sighting> {
        log::info!("the local provider does nothing about {address}");
        Ok(Sighting::new(Standing::Here, HERE))
    }

    fn point_here(&self, _: &Address, _: &Sighting, _: Deadline) -> CloudResult<()> {
        Ok(())
    }

    fn release(&self, _: &Address, _: &Sighting, _: Deadline) -> CloudResult<()> {
        Ok(())
    }
}

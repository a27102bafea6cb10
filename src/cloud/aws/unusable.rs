//! The provider when AWS's settings cannot be read. It can still recognise disks.

use super::disks::EbsDisks;
use crate::clock::Deadline;
use crate::cloud::{
    Account, Addresses, CloudError, CloudResult, Disks, Groups, Metadata, Node, Permissions,
    Profile, Provider, Provisioning, Snapshots, Tags, Volumes,
};

pub(super) struct Unusable {
    pub cause: CloudError,
    pub profile: Profile,
    pub disks: EbsDisks,
}

impl Provider for Unusable {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn metadata(&self) -> &dyn Metadata {
        self
    }

    fn disks(&self) -> &dyn Disks {
        &self.disks
    }

    fn volumes(&self) -> CloudResult<&dyn Volumes> {
        Err(self.cause.clone())
    }

    fn provisioning(&self) -> CloudResult<&dyn Provisioning> {
        Err(self.cause.clone())
    }

    fn snapshots(&self) -> CloudResult<&dyn Snapshots> {
        Err(self.cause.clone())
    }

    fn addresses(&self) -> CloudResult<&dyn Addresses> {
        Err(self.cause.clone())
    }

    fn account(&self) -> CloudResult<&dyn Account> {
        Err(self.cause.clone())
    }

    fn groups(&self) -> CloudResult<&dyn Groups> {
        Err(self.cause.clone())
    }

    fn permissions(&self) -> CloudResult<&dyn Permissions> {
        Err(self.cause.clone())
    }
}

impl Metadata for Unusable {
    fn node(&self, _: Deadline) -> CloudResult<Node> {
        Err(self.cause.clone())
    }

    fn node_tags(&self, _: &[String], _: Deadline) -> CloudResult<Tags> {
        Err(self.cause.clone())
    }

    fn standby_reason(&self, _: Deadline) -> CloudResult<Option<String>> {
        Err(self.cause.clone())
    }
}

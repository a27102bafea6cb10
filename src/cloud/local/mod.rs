//! No cloud: volumes are tagged image files, attached as loop devices.

mod addresses;
mod loop_device;
mod snapshots;
mod store;
mod volumes;

use std::io;
use std::path::Path;

use self::store::{Description, Store};
use super::{
    Account, Addresses, Attachment, CloudError, CloudResult, DevicePath, Disks, Fault, Instance,
    InstanceQuery, Metadata, Node, Permissions, Profile, Provider, ProviderKind, Provisioning,
    SignIn, Snapshots, Tags, Volumes, env, parse_vol_id,
};
use crate::clock::Deadline;
use crate::identity::{Clue, DiskLabels, Locator, VolumeId};
use crate::order::gather;

/// The one node, its zone, and the value of any node tag that is not set.
const HERE: &str = "local";
const GIB: u64 = 1 << 30;
const VOLUME_PREFIX: &str = "vol-";

pub(crate) static KIND: ProviderKind = ProviderKind {
    name: "local",
    title: "the local provider",
    open: |_, state_dir| Ok(Box::new(Local::new(state_dir))),
    has_api: true,
    has_distinct_ids: true,
    parse_id: parse_vol_id,
    id_forms: &["vol-0123456789abcdef0"],
    ..super::platforms::BY_NAME
};

static PROFILE: Profile = Profile {
    has_addresses: true,
    list_lag: std::time::Duration::ZERO,
    ..Profile::PLAIN
};

/// The provider whose volumes are image files on loop devices.
struct Local {
    store: Store,
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}0{:016x}", fastrand::u64(..))
}

fn failure(fault: Fault, what: String) -> CloudError {
    CloudError::new(fault, "local provider", what)
}

fn not_found(id: &str) -> CloudError {
    failure(Fault::NotFound, format!("{id} does not exist"))
}

impl Local {
    fn new(state_dir: &Path) -> Self {
        Self {
            store: Store::new(state_dir.join("local")),
        }
    }

    fn io<T>(&self, result: io::Result<T>) -> CloudResult<T> {
        result.map_err(|cause| {
            failure(
                Fault::Rejected,
                format!("{}: {cause}", self.store.directory().display()),
            )
            .with_fix("It needs root, loop devices and a writable --state-dir")
        })
    }

    fn size_gib(&self, id: &str) -> CloudResult<u64> {
        Ok(self
            .io(self.store.image(id).metadata())?
            .len()
            .div_ceil(GIB))
    }

    /// Works on an existing volume or snapshot, with other runs kept out.
    fn locked<T>(
        &self,
        id: &str,
        work: impl FnOnce(Description) -> CloudResult<T>,
    ) -> CloudResult<T> {
        let _lock = self.io(self.store.lock())?;
        work(self.io(self.store.read(id))?.ok_or_else(|| not_found(id))?)
    }
}

impl Provider for Local {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    fn metadata(&self) -> CloudResult<&dyn Metadata> {
        Ok(self)
    }

    fn disks(&self) -> &dyn Disks {
        self
    }

    fn volumes(&self) -> CloudResult<&dyn Volumes> {
        Ok(self)
    }

    fn provisioning(&self) -> CloudResult<&dyn Provisioning> {
        Ok(self)
    }

    fn snapshots(&self) -> CloudResult<&dyn Snapshots> {
        Ok(self)
    }

    fn addresses(&self) -> CloudResult<&dyn Addresses> {
        Ok(self)
    }

    fn account(&self) -> CloudResult<&dyn Account> {
        Ok(self)
    }

    fn permissions(&self) -> CloudResult<&dyn Permissions> {
        Ok(self)
    }
}

impl Metadata for Local {
    fn node(&self, _: Deadline) -> CloudResult<Node> {
        Ok(Node {
            id: HERE.into(),
            zone: HERE.into(),
            private_ip: Some("127.0.0.1".into()),
        })
    }

    fn node_tags(&self, wanted: &[String], _: Deadline) -> CloudResult<Tags> {
        let mut tags: Tags = gather(wanted.iter().map(|key| (key.trim().into(), HERE.into())));
        let given = env("VOLINIT_LOCAL_NODE_TAGS").unwrap_or_default();
        for (key, value) in given.split(',').filter_map(|pair| pair.split_once('=')) {
            tags.insert(key.trim().into(), value.trim().into());
        }
        Ok(tags)
    }

    fn standby_reason(&self, _: Deadline) -> CloudResult<Option<String>> {
        Ok(None)
    }
}

impl Disks for Local {
    fn locator(&self, volume: &VolumeId, _: Option<&Attachment>, _: DevicePath) -> Locator {
        Locator {
            volume: volume.clone(),
            clue: Clue::BackingFile(self.store.image(volume.as_str())),
        }
    }

    /// An image is named after its volume.
    fn identify(&self, labels: &DiskLabels) -> Option<VolumeId> {
        parse_vol_id(labels.backing_file.as_ref()?.file_stem()?.to_str()?)
    }
}

impl Account for Local {
    fn region(&self, _: Deadline) -> CloudResult<Option<String>> {
        Ok(None)
    }

    fn zones(&self, _: Deadline) -> CloudResult<Vec<String>> {
        Ok(vec![HERE.into()])
    }

    fn instances(&self, query: InstanceQuery<'_>, _: Deadline) -> CloudResult<Vec<Instance>> {
        if let InstanceQuery::Named(names) = query
            && !names.iter().any(|name| name == HERE)
        {
            return Ok(Vec::new());
        }
        Ok(vec![Instance {
            id: HERE.into(),
            name: HERE.into(),
            zone: HERE.into(),
            state: "running".into(),
            private_ip: None,
            public_ip: None,
            group: None,
            tags: Tags::new(),
        }])
    }
}

impl Permissions for Local {
    fn sign_in(&self, _: Deadline) -> CloudResult<SignIn> {
        Ok(SignIn {
            origin: None,
            has_dry_run: false,
        })
    }
}

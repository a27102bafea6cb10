//! What the model, the parser tests, the fuzz targets and the manual's generator reach into. It is not an API.

pub use crate::acquire::attach::Witness;
pub use crate::acquire::claim::{Claim, Host};
pub use crate::acquire::detach::detach_and_wait;
pub use crate::acquire::search::Search;
pub use crate::acquire::{kops, race};
pub use crate::address::Pointer;
pub use crate::budget::{Budget, count_call};
pub use crate::cli::command;
pub use crate::clock::{Clock, Deadline, Timings};
pub use crate::commands::shared::report::Report;
pub use crate::commands::shared::variables::env_file;
pub use crate::error::{Error, Exit, Result};
pub use crate::files::names_in;
pub use crate::identity::VolumeId;
pub use crate::logging::init as init_logging;
pub use crate::state::intent::{Intent, IntentStore};
pub use crate::state::tags;
pub use crate::text::printable;

pub mod backup {
    pub use crate::backup::{
        Freeze, Moved, Outlook, Premises, Presence, RestoreRequest, Restored, SetRequest,
        SnapshotWait, TakenSet, move_volumes, restore, take_set, volume_to_move,
    };
    pub use crate::sets::SnapshotSet;
    pub use crate::state::sets;
}

pub mod cloud {
    pub mod labels {
        pub use crate::cloud::labels::{LabelRules, read};
    }

    pub use crate::cloud::transport::http::Reply;
    pub use crate::cloud::{
        Account, Activity, Address, Addresses, Among, Attachment, AttachmentState, Cloud,
        CloudError, CloudResult, CloudSettings, CreateSafety, DetachMode, Disks, Fault, Groups,
        Instance, InstanceQuery, Metadata, NewCopy, NewVolume, Node, Operation, Pace, Page,
        Permissions, Profile, Progress, Provider, Provisioning, ResizeProgress, Safekeeping,
        Sighting, Snapshot, SnapshotOrigin, SnapshotState, Snapshots, Standing, TagFilter,
        TagLimits, Tags, Volume, VolumeOptions, VolumeState, Volumes, ini, is_plain_id, registry,
    };

    #[cfg(feature = "aws")]
    pub mod aws {
        pub use crate::cloud::aws::query::Query;
        pub use crate::cloud::aws::xml::Element;
        pub use crate::cloud::aws::{faults, replies, service};
    }

    #[cfg(feature = "gce")]
    pub mod gce {
        pub use crate::cloud::gce::{faults, replies};
    }

    #[cfg(feature = "hetzner")]
    pub mod hetzner {
        pub use crate::cloud::hetzner::replies;
    }

    #[cfg(feature = "openstack")]
    pub mod openstack {
        pub use crate::cloud::openstack::keystone::{Catalog, CatalogService};
        pub use crate::cloud::openstack::settings::Settings;
        pub use crate::cloud::openstack::{cinder, nova, yaml};
    }
}

pub mod config {
    pub use crate::config::cmdline::Cmdline;
    pub use crate::config::{
        AddressSettings, BackupSettings, Config, Entry, Globals, Keep, Selector, VolumeSpec,
        backup, file, globals, setting, values, volume_settings,
    };
}

pub mod disk {
    pub use crate::disk::plan::mkfs_args::MkfsArgs;
    pub use crate::disk::probe::layout;
    pub use crate::disk::units::BLOCK;
    pub use crate::disk::usage::mountinfo;
    pub use crate::disk::{Bind, FsKind, Mode, MountOptions, Owner, Subdir};
}

pub mod guards {
    pub use crate::guards::rehearsal::Heard;
    pub use crate::state::showing::{Role, Showing};
}

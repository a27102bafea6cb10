//! What the user wants of one volume, and which wishes contradict each other.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Arc;

use super::{AddressSettings, Neighbour};
use crate::accept::Accepted;
use crate::cloud::{DevicePath, TagFilter, TagLimits, VolumeOptions, registry};
use crate::disk::{FormatPolicy, Plan};
use crate::error::{Error, Result};
use crate::identity::VolumeId;

/// Which volume is meant.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    pub tags: Vec<TagFilter>,
    pub node_tags: Vec<String>,
    pub id: Option<VolumeId>,
    pub pool: bool,
    pub kops: bool,
    pub no_attach: bool,
    pub any_zone: bool,
    pub trust_device_path: bool,
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.tags.is_empty() && self.node_tags.is_empty() && self.id.is_none() && !self.kops
    }

    /// Whether any free match in this zone will do.
    pub fn takes_any(&self) -> bool {
        self.pool || self.kops
    }

    pub fn device_path(&self) -> DevicePath {
        if self.trust_device_path {
            DevicePath::Trusted
        } else {
            DevicePath::Untrusted
        }
    }

    pub(super) fn terms(&self) -> Vec<String> {
        let id = self.id.iter().map(|id| format!("--id {id}"));
        let tags = self.tags.iter().map(|tag| format!("--tag {tag}"));
        let node_tags = self.node_tags.iter().map(|key| format!("--node-tag {key}"));
        let mut terms: Vec<_> = id.chain(tags).chain(node_tags).collect();
        if self.kops {
            terms.push("--kops".into());
        }
        terms
    }
}

impl Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.terms().join(" "))
    }
}

/// All the settings of one volume, from flags, a file or the kernel command line.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeSpec {
    pub name: Option<String>,
    pub selector: Selector,
    pub detach_on_failure: bool,
    pub create: bool,
    pub pool_size: Option<u32>,
    pub options: VolumeOptions,
    /// Its own table. Flags have none.
    pub table: Option<Arc<Neighbour>>,
    /// The config's other tables.
    pub neighbours: Vec<Arc<Neighbour>>,
    /// Those of the neighbours whose data belongs with this volume's.
    pub companions: Vec<Arc<Neighbour>>,
    /// The names of all of this run's volumes, if it has several.
    pub run_names: Vec<String>,
    pub disk: Plan,
    pub addresses: AddressSettings,
    pub env_file: Option<PathBuf>,
    pub before: Vec<String>,
    pub optional: bool,
    /// The tokens of the flags, and of the whole config.
    pub accepted: Accepted,
}

impl VolumeSpec {
    /// The mount point, and the directory of each bind.
    pub fn mount_points(&self) -> impl Iterator<Item = &PathBuf> {
        self.disk.mount_points()
    }

    /// Whether a volume that is created for this spec needs the tag that permits its format.
    pub fn creates_with_format_tag(&self) -> bool {
        self.disk.format == FormatPolicy::Tagged && !self.options.has_source()
    }

    pub fn validate(&self) -> Result<()> {
        self.validate_selector()?;
        self.validate_create()?;
        if self.addresses.dns_name.is_some() != self.addresses.dns_zone.is_some() {
            return Err(Error::usage("--dns-name and --dns-zone need each other"));
        }
        let mut plan = self.disk.clone();
        if self.selector.kops {
            // This stands for the mount point that a kops volume will bring.
            plan.mount = Some("/mnt/master".into());
        }
        plan.validate()
    }

    /// Refuses a tag that no volume of the cloud can have.
    pub fn check_tags(&self, limits: TagLimits) -> Result<()> {
        let of_node = self.selector.node_tags.iter().map(TagFilter::any_value);
        limits.check(&Vec::from_iter(of_node))?;
        limits.check(&self.selector.tags)?;
        limits.check(&self.options.extra_tags)
    }

    /// With a forgotten mount point, a service would start on the root disk.
    pub fn require_mount(&self) -> Result<()> {
        if self.disk.mount.is_none() && !self.selector.kops {
            return Err(Error::usage(
                "nothing says where to mount the volume; give --mount DIR",
            ));
        }
        Ok(())
    }

    fn validate_selector(&self) -> Result<()> {
        let selector = &self.selector;
        let by_tags = !selector.tags.is_empty() || !selector.node_tags.is_empty();
        refuse_two_values(&selector.tags)?;
        refuse(&[
            (
                selector.no_attach && selector.id.is_none(),
                "--no-attach needs --id, since it may not ask the cloud",
            ),
            (
                selector.is_empty(),
                "nothing says which volume is meant; give --tag, --node-tag or --id",
            ),
            (
                selector.no_attach && by_tags,
                "--no-attach cannot check tags; give --id alone",
            ),
            (
                selector.no_attach && self.detach_on_failure,
                "--no-attach never detaches; drop --detach-on-failure",
            ),
            (
                selector.id.is_some() && selector.takes_any(),
                "--id names one volume; drop --pool or --kops",
            ),
            (
                selector.kops && self.disk.mount.is_some(),
                "--kops mounts where kops does; drop --mount",
            ),
            (
                selector.kops && !self.disk.binds.is_empty(),
                "--kops may mount several volumes; drop --bind",
            ),
        ])
    }

    fn validate_create(&self) -> Result<()> {
        let Self {
            selector, options, ..
        } = self;
        let has_source = options.has_source();
        let extra_keys = Vec::from_iter(options.extra_tags.iter().map(|tag| &tag.key));
        let mut selecting_keys = selector
            .tags
            .iter()
            .map(|tag| &tag.key)
            .chain(&selector.node_tags);
        if let Some(key) = selecting_keys.find(|key| extra_keys.contains(key)) {
            return Err(Error::usage(format!(
                "the tag {key} is in the selector; drop it from --create-tag"
            )));
        }
        refuse_two_values(&options.extra_tags)?;
        if !self.create {
            // `restore` uses these two as well.
            let for_restores = VolumeOptions {
                extra_tags: options.extra_tags.clone(),
                initialization_rate: options.initialization_rate,
                ..VolumeOptions::default()
            };
            if *options != for_restores || self.pool_size.is_some() {
                return Err(Error::usage(
                    "--size and the other settings of a new volume need --create",
                ));
            }
            return Ok(());
        }
        refuse(&[
            (
                selector.id.is_some(),
                "a new volume cannot be given an ID; select it by --tag, or drop --create",
            ),
            (
                selector.takes_any() && has_source,
                "a restore would clone one member's identity into the pool; drop --from-snapshot or --from-volume",
            ),
            (selector.kops, "kops makes its own volumes; drop --create"),
            (
                selector.pool && self.pool_size.is_none(),
                "--pool with --create needs --pool-size",
            ),
            (
                !selector.pool && self.pool_size.is_some(),
                "--pool-size needs --pool",
            ),
            (
                !has_source && self.disk.is_read_only(),
                "--read-only would never format the new volume; drop it or --create",
            ),
            (
                !has_source && self.disk.format == FormatPolicy::Never,
                "--format never would leave the new volume unusable; drop it or --create",
            ),
        ])?;
        let keys = selector.tags.iter().map(|tag| &tag.key);
        refuse_reserved(keys.chain(&selector.node_tags))?;
        validate_options(options)
    }
}

/// The systemd unit that `install` writes for the volume of this name.
pub(crate) fn unit_of(volume: &str) -> String {
    format!("volinit-{volume}.service")
}

/// The checks on a new volume that hold in every cloud.
fn validate_options(options: &VolumeOptions) -> Result<()> {
    refuse(&[
        (
            options.size_gib.is_none() && !options.has_source(),
            "a new volume needs --size",
        ),
        (
            options.from_snapshot.is_some() && options.from_volume.is_some(),
            "give --from-snapshot or --from-volume, not both",
        ),
        (
            options.iops.is_some() && options.iops_per_gib.is_some(),
            "give --iops or --iops-per-gib, not both",
        ),
    ])
}

fn refuse_two_values(tags: &[TagFilter]) -> Result<()> {
    let with_values = tags.iter().filter(|tag| tag.value.is_some());
    for tag in with_values.clone() {
        if with_values
            .clone()
            .any(|other| other.key == tag.key && other.value != tag.value)
        {
            let what = format!(
                "the tag {} is given with two values, which no volume can match",
                tag.key
            );
            return Err(Error::usage(what).fix("Keep one"));
        }
    }
    Ok(())
}

fn refuse_reserved<'a>(keys: impl Iterator<Item = &'a String>) -> Result<()> {
    for key in keys {
        // Another spelling is left to the cloud, since the other clouds allow it.
        if let Some(kind) = registry::reserver_of(key)
            && let Some(prefix) = kind.reserved_tag_prefix
            && key.starts_with(prefix)
        {
            return Err(Error::usage(format!(
                "{} reserves tags that start with {prefix}; drop it or --create",
                kind.title
            )));
        }
    }
    Ok(())
}

/// Each rule is whether it is broken, and what to say then.
fn refuse(rules: &[(bool, &str)]) -> Result<()> {
    match rules.iter().find(|(is_broken, _)| *is_broken) {
        Some((_, why)) => Err(Error::usage(*why)),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_key_never_changes_and_ignores_order() {
        let (a, b) = (TagFilter::equals("a", "1"), TagFilter::equals("b", "2"));
        let key = |tags| {
            Selector {
                tags,
                node_tags: vec!["member".into()],
                ..Selector::default()
            }
            .key()
        };
        assert_eq!(
            key(vec![a.clone(), b.clone()]),
            "a3b102c4df7dd2ab27c93bd24e9cd2f9"
        );
        assert_eq!(key(vec![b, a]), "a3b102c4df7dd2ab27c93bd24e9cd2f9");
    }
}

//! The arguments of `volinit volume` and `volinit group`.

use clap::{Args, Subcommand};

use super::flags::{Flags, OfANewVolume, VolumeArgs, name};
use super::output::{self, Output};
use crate::acquire::lookup::{lasting_id, this_node};
use crate::backup::{self, SnapshotWait};
use crate::cloud::{DetachMode, ProviderKind, TagFilter, registry};
use crate::commands::group::{self, leave, ready};
use crate::commands::shared::report::Outcome;
use crate::commands::shared::view::Shown;
use crate::commands::volume;
use crate::config::{self, Config, Globals, VolumeSpec, values};
use crate::context::Context;
use crate::disk::FormatPolicy;
use crate::error::{Error, Result};
use crate::identity::VolumeId;
use crate::state::ledger::Ledger;
use crate::state::tags::{FORMAT_TAG, OWN_PREFIX};

#[derive(Subcommand)]
pub(crate) enum VolumeCommand {
    /// List volumes: all, those with some tags, or those named
    List {
        /// Only these volumes
        #[arg(value_name = "ID", value_parser = volume_id)]
        ids: Vec<VolumeId>,
        /// The volume has this tag or label; repeatable, and all must match
        #[arg(long, value_name = "KEY[=VALUE]", value_parser = values::tag)]
        tag: Vec<TagFilter>,
        /// Only volumes attached to this instance; with IDs, say whether each one is. Repeatable
        #[arg(long, value_name = "ID|NAME", value_parser = name)]
        instance: Vec<String>,
        /// Only what a move or a restore left behind; --tag then matches the former tags
        #[arg(long)]
        replaced: bool,
    },
    /// Show everything about one volume
    Show {
        #[command(flatten)]
        volume: Id,
        /// Say whether it is attached to this instance; repeatable
        #[arg(long, value_name = "ID|NAME", value_parser = name)]
        instance: Vec<String>,
    },
    /// Create the volume with these tags, unless it exists, and print its ID
    Create {
        /// A tag of the new volume; repeatable. Together they name it
        #[arg(long, required = true, value_name = "KEY[=VALUE]", value_parser = values::tag)]
        tag: Vec<TagFilter>,
        #[command(flatten)]
        zone: Zone,
        /// Also give it the tag that `up --format tagged` asks for
        #[arg(long, value_name = "tagged", value_parser = ["tagged"], hide_possible_values = true)]
        format: Option<String>,
        #[command(flatten)]
        options: Flags<OfANewVolume>,
    },
    /// Delete a volume that is not in use; on a terminal, ask first
    Delete {
        #[command(flatten)]
        volume: Id,
        /// Say what would be deleted, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Do not ask
        #[arg(long)]
        yes: bool,
    },
    /// Add, change or remove a volume's tags
    Tag {
        #[command(flatten)]
        volume: Id,
        /// Tags to add or change
        #[arg(value_name = "KEY=VALUE", value_parser = values::tag, required_unless_present = "remove")]
        tags: Vec<TagFilter>,
        /// Remove the tag with this key; repeatable
        #[arg(long, value_name = "KEY", value_parser = values::tag_key)]
        remove: Vec<String>,
    },
    /// Attach a volume, without mounting it
    Attach(Holder),
    /// Detach a volume that is not mounted here
    Detach {
        #[command(flatten)]
        holder: Holder,
        /// Have the cloud take it from an instance that does not let go; what is not written yet is lost
        #[arg(long)]
        force: bool,
    },
    /// Enlarge a volume, and its file system if it is mounted here
    Resize {
        #[command(flatten)]
        volume: IdOrName,
        /// The new size; 10, 10G, 10GB and 10GiB all mean 10 GiB
        #[arg(long, value_parser = size)]
        size: u64,
    },
    /// Take a snapshot with the volume's tags, frozen if it is mounted here, and print its ID
    Snapshot {
        #[command(flatten)]
        volume: Id,
        /// Return once the point in time is fixed, before the snapshot is complete
        #[arg(long)]
        no_wait: bool,
    },
    /// Copy free volumes to another zone, give the copies their tags, and print the copies' IDs
    Move {
        /// Volumes' IDs, or their names in the config file [default: all of the config's]
        #[arg(value_name = "ID|NAME", value_parser = name)]
        volumes: Vec<String>,
        #[command(flatten)]
        node: NodeArg,
        #[command(flatten)]
        zone: Zone,
    },
}

#[derive(Subcommand)]
pub(crate) enum GroupCommand {
    /// Show a group's capacity, zones and members
    Show(GroupName),
    /// Set how many instances a group should have
    Resize {
        #[command(flatten)]
        group: GroupName,
        /// The desired capacity, within the group's minimum and maximum
        #[arg(long, value_name = "N")]
        size: u32,
    },
    /// Wait until every volume is mounted and published, then complete the --launch-hook
    Ready(VolumeArgs),
    /// Wait for a termination or a Spot notice, then take the volumes down and complete the --terminate-hook
    Leave(VolumeArgs),
}

#[derive(Args)]
pub(crate) struct Id {
    /// The volume's ID, as up's --id takes it
    #[arg(value_parser = volume_id)]
    id: VolumeId,
}

#[derive(Args)]
pub(crate) struct IdOrName {
    /// A volume's ID, or its name in the config file
    #[arg(value_name = "ID|NAME", value_parser = name)]
    text: String,
}

/// The volume that `text` stands for. `find` is given the table of that name, which goes before a disk's name.
fn id_or_name(
    text: &str,
    config: &Config,
    find: &dyn Fn(VolumeSpec) -> Result<VolumeId>,
) -> Result<VolumeId> {
    if !registry::is_distinct_id(text.trim()) {
        let mut specs = config.volumes()?.into_iter();
        if let Some(spec) = specs.find(|spec| spec.name.as_deref() == Some(text)) {
            return find(spec);
        }
    }
    let kind = kind_from_afar(&config.globals)?;
    let id = volume_id(text).and_then(|id| registry::check_id(&id, Some(kind)).map(|()| id));
    id.map_err(|forms| {
        let what = format!("{text} is neither an ID nor the name of a configured volume");
        let file = config.first_file();
        Error::usage(what).fix(format!("Give a name from {file}, or {forms}"))
    })
}

fn ids_to_move(
    context: &Context,
    config: &Config,
    named: &[String],
    node: &NodeArg,
) -> Result<Vec<VolumeId>> {
    let find =
        |spec| backup::volume_to_move(context.cloud(), &node.fill_in(context, vec![spec])?[0]);
    if named.is_empty() {
        return config.select(&[], &[])?.into_iter().map(find).collect();
    }
    named
        .iter()
        .map(|text| id_or_name(text, config, &find))
        .collect()
}

#[derive(Args)]
pub(crate) struct NodeArg {
    /// The instance whose tags node-tag means [default: this instance]
    #[arg(long, value_name = "ID|NAME", value_parser = name)]
    instance: Option<String>,
}

impl NodeArg {
    pub(super) fn is_this_node(&self) -> bool {
        self.instance.is_none()
    }

    pub(super) fn fill_in(
        &self,
        context: &Context,
        mut specs: Vec<VolumeSpec>,
    ) -> Result<Vec<VolumeSpec>> {
        match &self.instance {
            Some(name) => volume::as_on_instance(context.cloud(), &mut specs, name)?,
            None if specs.iter().any(|spec| !spec.selector.node_tags.is_empty()) => {
                this_node(
                    context.cloud(),
                    "--instance, the node whose tags node-tag means",
                )?;
            }
            None => {}
        }
        Ok(specs)
    }
}

#[derive(Args)]
pub(crate) struct Holder {
    #[command(flatten)]
    volume: Id,
    /// An instance's ID or node name [default: this instance]
    #[arg(long, value_name = "ID|NAME", value_parser = name)]
    instance: Option<String>,
}

#[derive(Args)]
pub(crate) struct Zone {
    /// A zone, or auto for one where the cluster has instances [default: this instance's]
    #[arg(long, value_parser = name)]
    zone: Option<String>,
}

#[derive(Args)]
pub(crate) struct GroupName {
    /// An Auto Scaling group [default: this instance's]
    #[arg(value_parser = name)]
    group: Option<String>,
}

fn volume_id(text: &str) -> Result<VolumeId, String> {
    values::volume_id(text.trim())
}

fn size(text: &str) -> Result<u64, String> {
    values::size_gib(text.trim())
}

/// These commands also run outside the cloud, where a region can tell which one is meant.
fn kind_from_afar(globals: &Globals) -> Result<&'static ProviderKind> {
    match globals.provider {
        Some(kind) => Ok(kind),
        None => {
            let has_volumes = || {
                Ledger::new(&globals.state_dir())
                    .records(None)
                    .iter()
                    .next()
                    .is_some()
            };
            registry::detect_from_afar(&globals.cloud, &has_volumes)
        }
    }
}

fn context(globals: &Globals) -> Result<Context> {
    let mut globals = globals.clone();
    globals.provider = Some(kind_from_afar(&globals)?);
    Context::new(&globals, None)
}

pub(super) fn context_with_snapshots(globals: &Globals) -> Result<Context> {
    let context = context(globals)?;
    context.cloud().require_snapshots()?;
    Ok(context)
}

pub(super) fn print(output: Output, shown: &Shown) -> Outcome {
    output.never_quiet().print(&shown.json, &shown.text);
    Ok(None)
}

impl VolumeCommand {
    /// The arguments that can only be IDs.
    fn ids(&self) -> &[VolumeId] {
        match self {
            Self::List { ids, .. } => ids,
            Self::Show { volume, .. }
            | Self::Delete { volume, .. }
            | Self::Tag { volume, .. }
            | Self::Attach(Holder { volume, .. })
            | Self::Detach {
                holder: Holder { volume, .. },
                ..
            }
            | Self::Snapshot { volume, .. } => std::slice::from_ref(&volume.id),
            Self::Create { .. } | Self::Resize { .. } | Self::Move { .. } => &[],
        }
    }

    pub(crate) fn run(&self, config: &Config, output: Output) -> Outcome {
        let globals = &config.globals;
        for id in self.ids() {
            registry::check_id(id, kind_from_afar(globals).ok())
                .map_err(|forms| Error::usage(format!("{id} is not a volume's ID: {forms}")))?;
        }
        let context = context(globals)?;
        let cloud = context.cloud();
        let for_query = context.for_query(globals);
        let shown = match self {
            Self::List {
                ids,
                tag,
                instance,
                replaced,
            } => {
                let request = volume::ListRequest {
                    ids,
                    tags: tag,
                    instances: instance,
                    only_left_over: *replaced,
                };
                volume::list(for_query, &request)
            }
            Self::Show { volume, instance } => volume::show(for_query, &volume.id, instance),
            Self::Create {
                tag,
                zone,
                format,
                options,
            } => {
                let spec = new_volume(tag, format.as_deref(), options)?;
                volume::create(cloud, &spec, zone.zone.as_deref())
            }
            Self::Delete {
                volume,
                dry_run: true,
                ..
            } => volume::preview_delete(for_query, &volume.id),
            Self::Delete { volume, yes, .. } => {
                let id = lasting_id(cloud, &volume.id)?;
                if !yes && output::can_ask() {
                    output::confirm(&volume::preview_delete(for_query, &id)?.text)?;
                }
                volume::delete(cloud, &id)
            }
            Self::Tag {
                volume,
                tags,
                remove,
            } => volume::tag(cloud, &lasting_id(cloud, &volume.id)?, tags, remove),
            Self::Attach(Holder { volume, instance }) => {
                volume::attach(cloud, &lasting_id(cloud, &volume.id)?, instance.as_deref())
            }
            Self::Detach {
                holder: Holder { volume, instance },
                force,
            } => {
                let mode = if *force {
                    DetachMode::Forced
                } else {
                    DetachMode::Orderly
                };
                volume::detach(
                    &context,
                    &lasting_id(cloud, &volume.id)?,
                    instance.as_deref(),
                    mode,
                )
            }
            Self::Resize { volume, size } => {
                let id = id_or_name(&volume.text, config, &|spec| backup::id_of(cloud, &spec))?;
                volume::resize(&context, &lasting_id(cloud, &id)?, *size)
            }
            Self::Snapshot { volume, no_wait } => {
                let wait = if *no_wait {
                    SnapshotWait::UntilStarted
                } else {
                    SnapshotWait::UntilComplete
                };
                volume::snapshot(&context, &lasting_id(cloud, &volume.id)?, wait)
            }
            Self::Move {
                volumes,
                node,
                zone,
            } => {
                let mut ids = ids_to_move(&context, config, volumes, node)?;
                for id in &mut ids {
                    *id = lasting_id(cloud, id)?;
                }
                let mut shown = volume::move_to(&context, &ids, zone.zone.as_deref())?;
                if volumes.len() == 1 {
                    shown.json = shown.json[0].take();
                }
                Ok(shown)
            }
        };
        print(output, &shown?)
    }
}

fn new_volume(
    tags: &[TagFilter],
    format_flag: Option<&str>,
    options: &Flags<OfANewVolume>,
) -> Result<VolumeSpec> {
    let mut spec = VolumeSpec {
        create: true,
        ..config::from_flags(&options.entries)?
    };
    let reserved = tags
        .iter()
        .find(|tag| tag.key.starts_with(OWN_PREFIX) || registry::reserver_of(&tag.key).is_some());
    if let Some(TagFilter { key, .. }) = reserved {
        let fix = if key == FORMAT_TAG {
            "Give --format tagged instead"
        } else {
            "Use another key"
        };
        return Err(Error::usage(format!("the tag {key} is reserved")).fix(fix));
    }
    if tags.len() > config::setting::MAX_REPEATS {
        return Err(Error::usage(format!(
            "--tag takes at most {} values",
            config::setting::MAX_REPEATS
        )));
    }
    spec.selector.tags = tags.to_vec();
    spec.validate()?;
    if format_flag.is_some() {
        if spec.options.has_source() {
            return Err(
                Error::usage("a restored or copied volume is never formatted").fix("Drop --format"),
            );
        }
        spec.disk.format = FormatPolicy::Tagged;
    }
    Ok(spec)
}

impl GroupCommand {
    pub(crate) fn run(&self, config: &Config, output: Output) -> Outcome {
        let globals = &config.globals;
        let shown = match self {
            Self::Show(GroupName { group }) => {
                group::show(context(globals)?.for_query(globals), group.as_deref())
            }
            Self::Resize {
                group: GroupName { group },
                size,
            } => group::resize(context(globals)?.cloud(), group.as_deref(), *size),
            Self::Ready(volumes) => {
                return ready::run(globals, &volumes.select(config)?).map(|()| None);
            }
            Self::Leave(volumes) => return leave::run(globals, &volumes.select(config)?),
        };
        print(output, &shown?)
    }
}

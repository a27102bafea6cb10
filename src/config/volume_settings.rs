//! Every setting of a volume.

use super::setting::Takes::{Many, Nothing, One};
use super::setting::{COMMAND, Setting, SettingGroup, add, set};
use super::values::Parsed;
use super::{VolumeSpec, addresses, values};
use crate::cloud::registry;
use crate::disk::{self, KeySource};

pub const GROUPS: &[&SettingGroup<VolumeSpec>] = &[
    &WHICH,
    &FILE_SYSTEM,
    &MOUNT,
    &CREATE,
    &NEW_VOLUME,
    &ADDRESSES,
    &HAND_OFF,
    &BOOT,
];

pub const WHICH: SettingGroup<VolumeSpec> = SettingGroup {
    heading: "Which volume",
    has_flags: true,
    settings: &[
        Setting {
            name: "tag",
            takes: Many("KEY[=VALUE]"),
            help: "The volume has this tag or label; repeatable, and all must match",
            apply: |spec, text| add(&mut spec.selector.tags, values::tag(text)),
        },
        Setting {
            name: "node-tag",
            takes: Many("KEY"),
            help: "The volume's tag has the same value as this instance's; repeatable",
            apply: |spec, text| add(&mut spec.selector.node_tags, values::tag_key(text)),
        },
        Setting {
            name: "id",
            takes: One("ID"),
            help: "The volume with this ID: vol-…, aws://ZONE/vol-…, a UUID, a number or a name, as the cloud has it",
            apply: |spec, text| set(&mut spec.selector.id, registry::parse_volume_id(text)),
        },
        Setting {
            name: "pool",
            takes: Nothing,
            help: "Any free match in this zone will do, one per node",
            apply: |spec, text| set(&mut spec.selector.pool, values::switch(text)),
        },
        Setting {
            name: "kops",
            takes: Nothing,
            help: "One volume for each etcd cluster of this instance's kops cluster",
            apply: |spec, text| set(&mut spec.selector.kops, values::switch(text)),
        },
        Setting {
            name: "no-attach",
            takes: Nothing,
            help: "With --id: something else attaches it, so only wait for the device",
            apply: |spec, text| set(&mut spec.selector.no_attach, values::switch(text)),
        },
        Setting {
            name: "any-zone",
            takes: Nothing,
            help: "OpenStack: the volume's zone need not be the server's",
            apply: |spec, text| set(&mut spec.selector.any_zone, values::switch(text)),
        },
        Setting {
            name: "trust-device-path",
            takes: Nothing,
            help: "OpenStack: use Nova's device name for a disk without a serial, but never format it",
            apply: |spec, text| set(&mut spec.selector.trust_device_path, values::switch(text)),
        },
        Setting {
            name: "detach-on-failure",
            takes: Nothing,
            help: "If the volume cannot be mounted, undo an attachment that this run made",
            apply: |spec, text| set(&mut spec.detach_on_failure, values::switch(text)),
        },
    ],
};

pub const FILE_SYSTEM: SettingGroup<VolumeSpec> = SettingGroup {
    heading: "File system",
    has_flags: true,
    settings: &[
        Setting {
            name: "fs",
            takes: One("ext4|xfs|btrfs"),
            help: "Make and require this file system [default: make ext4, accept any of them]",
            apply: |spec, text| set(&mut spec.disk.fs, text.parse::<disk::FsKind>()),
        },
        Setting {
            name: "format",
            takes: One("auto|never|tagged"),
            help: "Format a blank volume; tagged also needs the tag volinit:format=allowed [default: auto]",
            apply: |spec, text| set(&mut spec.disk.format, text.parse::<disk::FormatPolicy>()),
        },
        Setting {
            name: "label",
            takes: One("LABEL"),
            help: "The label of a new file system",
            apply: |spec, text| set(&mut spec.disk.label, Ok(text.to_owned())),
        },
        Setting {
            name: "mkfs-arg",
            takes: Many("ARG"),
            help: "One more argument for mkfs; repeatable",
            apply: |spec, text| add(&mut spec.disk.mkfs_args, Ok(text.to_owned())),
        },
        Setting {
            name: "fsck",
            takes: One("auto|always|never"),
            help: "Check ext4 before mounting; auto does so when it records errors [default: auto]",
            apply: |spec, text| set(&mut spec.disk.fsck, text.parse::<disk::FsckPolicy>()),
        },
        Setting {
            name: "partition",
            takes: One("N"),
            help: "Mount this partition of the volume",
            apply: |spec, text| set(&mut spec.disk.partition, values::count(text)),
        },
        Setting {
            name: "no-grow",
            takes: Nothing,
            help: "Do not grow the file system when the volume is larger",
            apply: |spec, text| set(&mut spec.disk.no_grow, values::switch(text)),
        },
        Setting {
            name: "luks-key-file",
            takes: One("FILE"),
            help: "Use LUKS, with this file's bytes as the key; a bare name is a systemd credential",
            apply: |spec, text| set_key(spec, values::path(text).map(KeySource::File)),
        },
        Setting {
            name: "luks-key-command",
            takes: COMMAND,
            help: "Use LUKS, with what this command prints as the key",
            apply: |spec, text| set_key(spec, KeySource::command(text)),
        },
    ],
};

fn set_key(spec: &mut VolumeSpec, source: Parsed<KeySource>) -> Parsed<()> {
    if spec.disk.luks.is_some() {
        return Err("give only one of luks-key-file and luks-key-command".into());
    }
    set(&mut spec.disk.luks, source)
}

pub const MOUNT: SettingGroup<VolumeSpec> = SettingGroup {
    heading: "Mount",
    has_flags: true,
    settings: &[
        Setting {
            name: "mount",
            takes: One("DIR"),
            help: "Mount it here",
            apply: |spec, text| set(&mut spec.disk.mount, values::mount_point(text)),
        },
        Setting {
            name: "mount-options",
            takes: One("OPTIONS"),
            help: "As for mount -o, such as noatime,nodev",
            apply: |spec, text| {
                set(
                    &mut spec.disk.mount_options,
                    text.parse::<disk::MountOptions>(),
                )
            },
        },
        Setting {
            name: "read-only",
            takes: Nothing,
            help: "Mount read-only, and never format, repair or grow",
            apply: |spec, text| set(&mut spec.disk.read_only, values::switch(text)),
        },
        Setting {
            name: "owner",
            takes: One("USER[:GROUP]"),
            help: "The owner of the top directory",
            apply: |spec, text| set(&mut spec.disk.owner, text.parse::<disk::Owner>()),
        },
        Setting {
            name: "owner-mismatch",
            takes: One("warn|refuse|chown"),
            help: "What to do with files that have the ID which the owner had on an earlier machine [default: chown]",
            apply: |spec, text| {
                set(
                    &mut spec.disk.owner_mismatch,
                    text.parse::<disk::OwnerMismatch>(),
                )
            },
        },
        Setting {
            name: "mode",
            takes: One("OCTAL"),
            help: "The mode of the top directory, such as 0700",
            apply: |spec, text| set(&mut spec.disk.mode, text.parse::<disk::Mode>()),
        },
        Setting {
            name: "subdir",
            takes: One("NAME"),
            help: "Show this directory of the volume at DIR, so that there is no lost+found",
            apply: |spec, text| set(&mut spec.disk.subdir, text.parse::<disk::Subdir>()),
        },
        Setting {
            name: "bind",
            takes: Many("SUBDIR:DIR[:ro]"),
            help: "Also show a directory of the volume at DIR; repeatable",
            apply: |spec, text| add(&mut spec.disk.binds, text.parse::<disk::Bind>()),
        },
        Setting {
            name: "fs-group",
            takes: One("GROUP"),
            help: "Give this group access to every file on the volume",
            apply: |spec, text| set(&mut spec.disk.fs_group, text.parse::<disk::UnixGroup>()),
        },
        Setting {
            name: "existing-files",
            takes: One("refuse|hide|copy"),
            help: "What to do with files in the mount point where the volume has none [default: refuse]",
            apply: |spec, text| {
                set(
                    &mut spec.disk.existing_files,
                    text.parse::<disk::ExistingFiles>(),
                )
            },
        },
        Setting {
            name: "seal",
            takes: Nothing,
            help: "Make the bare mount point immutable, so that nothing is written there by mistake",
            apply: |spec, text| set(&mut spec.disk.seal, values::switch(text)),
        },
    ],
};

pub const CREATE: SettingGroup<VolumeSpec> = SettingGroup {
    heading: "Create",
    has_flags: true,
    settings: &[
        Setting {
            name: "create",
            takes: Nothing,
            help: "Create the volume if none matches in any zone",
            apply: |spec, text| set(&mut spec.create, values::switch(text)),
        },
        Setting {
            name: "pool-size",
            takes: One("N"),
            help: "With --pool: create only while this zone has fewer than N",
            apply: |spec, text| set(&mut spec.pool_size, values::count(text)),
        },
    ],
};

pub const NEW_VOLUME: SettingGroup<VolumeSpec> = SettingGroup {
    heading: "A new volume",
    has_flags: true,
    settings: &[
        Setting {
            name: "size",
            takes: One("SIZE"),
            help: "Its size; 10, 10G, 10GB and 10GiB all mean 10 GiB",
            apply: |spec, text| set(&mut spec.options.size_gib, values::size_gib(text)),
        },
        Setting {
            name: "volume-type",
            takes: One("TYPE"),
            help: "Its type [default: gp3 on AWS; pd-balanced or hyperdisk-balanced on Google]",
            apply: |spec, text| set(&mut spec.options.volume_type, Ok(text.to_owned())),
        },
        Setting {
            name: "iops",
            takes: One("N"),
            help: "Its provisioned IOPS",
            apply: |spec, text| set(&mut spec.options.iops, values::count(text).map(u64::from)),
        },
        Setting {
            name: "iops-per-gib",
            takes: One("N"),
            help: "Its IOPS by size, within the type's limits",
            apply: |spec, text| {
                set(
                    &mut spec.options.iops_per_gib,
                    values::count(text).map(u64::from),
                )
            },
        },
        Setting {
            name: "throughput",
            takes: One("MIB/S"),
            help: "Its throughput",
            apply: |spec, text| {
                set(
                    &mut spec.options.throughput,
                    values::count(text).map(u64::from),
                )
            },
        },
        Setting {
            name: "encrypted",
            takes: Nothing,
            help: "Encrypt it",
            apply: |spec, text| set(&mut spec.options.encrypted, values::switch(text)),
        },
        Setting {
            name: "kms-key",
            takes: One("KEY"),
            help: "Encrypt it with this KMS key: an ID, alias or ARN, or on Google its full name",
            apply: |spec, text| set(&mut spec.options.kms_key, Ok(text.to_owned())),
        },
        Setting {
            name: "create-tag",
            takes: Many("KEY=VALUE"),
            help: "A tag for it that is no part of the selector; repeatable",
            apply: |spec, text| add(&mut spec.options.extra_tags, values::extra_tag(text)),
        },
        Setting {
            name: "initialization-rate",
            takes: One("MIB/S"),
            help: "AWS: how fast a restored volume's blocks are fetched, from 100 to 300",
            apply: |spec, text| {
                set(
                    &mut spec.options.initialization_rate,
                    values::initialization_rate(text),
                )
            },
        },
        Setting {
            name: "from-snapshot",
            takes: One("ID|latest"),
            help: "Restore this snapshot, or this account's newest with the same tags",
            apply: |spec, text| set(&mut spec.options.from_snapshot, values::snapshot_id(text)),
        },
        Setting {
            name: "from-volume",
            takes: One("ID"),
            help: "Copy this volume",
            apply: |spec, text| set(&mut spec.options.from_volume, values::volume_id(text)),
        },
    ],
};

pub const ADDRESSES: SettingGroup<VolumeSpec> = SettingGroup {
    heading: "Addresses",
    has_flags: true,
    settings: &[
        Setting {
            name: "dns-name",
            takes: One("NAME"),
            help: "AWS: point this Route 53 name at the node; {KEY} stands for the volume's tag",
            apply: |spec, text| {
                set(
                    &mut spec.addresses.dns_name,
                    text.parse::<addresses::NameTemplate>(),
                )
            },
        },
        Setting {
            name: "dns-zone",
            takes: One("ID"),
            help: "The hosted zone of --dns-name",
            apply: |spec, text| set(&mut spec.addresses.dns_zone, addresses::zone(text)),
        },
        Setting {
            name: "interface-tag",
            takes: Many("KEY"),
            help: "AWS: attach the network interface that has the volume's value for this tag; repeatable",
            apply: |spec, text| add(&mut spec.addresses.interface_tags, values::tag_key(text)),
        },
        Setting {
            name: "elastic-ip-tag",
            takes: Many("KEY"),
            help: "AWS: associate the Elastic IP that has the volume's value for this tag; repeatable",
            apply: |spec, text| add(&mut spec.addresses.elastic_ip_tags, values::tag_key(text)),
        },
        Setting {
            name: "target-group",
            takes: Many("NAME|ARN"),
            help: "AWS: register the instance in this target group; repeatable",
            apply: |spec, text| {
                add(
                    &mut spec.addresses.target_groups,
                    addresses::target_group(text),
                )
            },
        },
    ],
};

pub const HAND_OFF: SettingGroup<VolumeSpec> = SettingGroup {
    heading: "Hand-off",
    has_flags: true,
    settings: &[
        Setting {
            name: "accept",
            takes: Many("TOKEN"),
            help: "Go on despite the one refusal that ends with this token",
            apply: |spec, text| add(&mut spec.accepted.0, text.parse()),
        },
        Setting {
            name: "env-file",
            takes: One("FILE"),
            help: "Write the VOLINIT_* variables here, for a shell or systemd",
            apply: |spec, text| set(&mut spec.env_file, values::path(text)),
        },
    ],
};

pub const BOOT: SettingGroup<VolumeSpec> = SettingGroup {
    heading: "Boot",
    has_flags: false,
    settings: &[
        Setting {
            name: "before",
            takes: Many("UNIT"),
            help: "A systemd unit that needs the volume; repeatable",
            apply: |spec, text| add(&mut spec.before, values::unit_name(text)),
        },
        Setting {
            name: "optional",
            takes: Nothing,
            help: "In an initramfs or as PID 1, boot on if the volume fails",
            apply: |spec, text| set(&mut spec.optional, values::switch(text)),
        },
    ],
};

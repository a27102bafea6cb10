//! The examples in `--help`, the man pages and the reference. The tests run each one.

use clap::Command;

const OVERVIEW: &str = "\
Examples:
  volinit up --tag cluster=prod --node-tag member --mount /var/lib/etcd --owner etcd:etcd
  volinit check --tag app=db --mount /srv/db
  volinit help up";

/// The command's words, what the example does, and its arguments.
const EXAMPLES: &[(&str, &str, &str)] = &[
    ("up", "Every volume of the config file", ""),
    (
        "up",
        "This member's volume, and then etcd as its own user",
        "--tag cluster=prod --node-tag member --mount /var/lib/etcd --owner etcd:etcd -- runuser -u etcd -- etcd --data-dir /var/lib/etcd",
    ),
    (
        "up",
        "Create it on the first boot",
        "--tag app=db --create --size 20G --fs xfs --mount /srv/db",
    ),
    (
        "up",
        "See what would happen to a pool",
        "--tag pool=workers --pool --mount /srv/cache --dry-run",
    ),
    (
        "down",
        "Free the config file's volume etcd for another machine",
        "etcd",
    ),
    (
        "down",
        "Only unmount",
        "--tag app=db --mount /srv/db --keep-attached",
    ),
    (
        "status",
        "Exit 0 only if every configured volume is mounted",
        "--json",
    ),
    ("check", "Every volume of the config file", ""),
    (
        "check",
        "Only the warnings and failures",
        "-q --tag app=db --mount /srv/db",
    ),
    ("iam-policy", "For the config file", ""),
    (
        "iam-policy",
        "For one region, with down",
        "--tag app=db --create --size 20G --region eu-west-1 --allow-detach",
    ),
    (
        "format",
        "Destroy what is on an attached volume",
        "--id vol-0123456789abcdef0 --erase --fs xfs",
    ),
    (
        "volume list",
        "A cluster's volumes, from anywhere",
        "--region eu-west-1 --tag cluster=prod",
    ),
    (
        "volume show",
        "For a script",
        "vol-0123456789abcdef0 --json",
    ),
    (
        "volume create",
        "One member's volume",
        "--zone eu-west-1a --tag cluster=prod --tag member=d --size 20G",
    ),
    ("volume delete", "For good", "vol-0123456789abcdef0"),
    (
        "volume tag",
        "Put a tag back",
        "vol-0123456789abcdef0 cluster=prod",
    ),
    ("volume attach", "To this instance", "vol-0123456789abcdef0"),
    (
        "volume detach",
        "From this instance",
        "vol-0123456789abcdef0",
    ),
    (
        "volume resize",
        "To 40 GiB",
        "vol-0123456789abcdef0 --size 40G",
    ),
    (
        "volume snapshot",
        "Before a repair",
        "vol-0123456789abcdef0",
    ),
    (
        "volume move",
        "For a node that starts in another zone",
        "vol-0123456789abcdef0 --zone eu-west-1b",
    ),
    (
        "snapshot create",
        "A backup, of which seven are kept",
        "--keep 7",
    ),
    ("snapshot list", "Of the config file's volumes", ""),
    ("snapshot delete", "A whole set", "set-20260131-093000-4f2a"),
    (
        "restore",
        "See which set would be restored",
        "--from-snapshot latest --dry-run",
    ),
    ("group show", "This instance's group", ""),
    ("group resize", "To three instances", "workers --size 3"),
    (
        "group ready",
        "Once the config file's volumes are up",
        "--launch-hook volinit-ready",
    ),
    (
        "group leave",
        "Free them before the instance goes",
        "--terminate-hook volinit-leave",
    ),
    ("install", "For the config file", ""),
    (
        "install",
        "For Ignition",
        "--print --binary /opt/bin/volinit",
    ),
    ("initramfs needs", "With XFS as well", "xfs"),
];

pub(crate) fn add_to(volinit: Command) -> Command {
    volinit
        .after_help(OVERVIEW)
        .mut_subcommands(|command| add_below("", command))
}

fn add_below(parent: &str, command: Command) -> Command {
    let words = format!("{parent}{}", command.get_name());
    let own = EXAMPLES.iter().filter(|(of, ..)| *of == words);
    let lines: Vec<_> = own
        .map(|(_, what, rest)| {
            format!("  # {what}\n  volinit {words} {rest}")
                .trim_end()
                .to_owned()
        })
        .collect();
    let command = command.mut_subcommands(|child| add_below(&format!("{words} "), child));
    if lines.is_empty() {
        command
    } else {
        command.after_help(format!("Examples:\n{}", lines.join("\n")))
    }
}

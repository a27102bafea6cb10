//! The examples in `--help`, the man pages and the reference. The tests run each one.

use clap::Command;

const OVERVIEW: &str = "\
Examples:
  volinit up --tag cluster=prod --node-tag member --mount /var/lib/etcd --owner etcd:etcd
  volinit check --tag app=db --mount /srv/db
  volinit help up";

/// Each example is a comment and a command line, as the help of that command shows them.
const EXAMPLES: &str = "
  # Every volume of the config file
  volinit up
  # This member's volume, and then etcd as its own user
  volinit up --tag cluster=prod --node-tag member --mount /var/lib/etcd --owner etcd:etcd -- runuser -u etcd -- etcd --data-dir /var/lib/etcd
  # Create it on the first boot
  volinit up --tag app=db --create --size 20G --fs xfs --mount /srv/db
  # See what would happen to a pool
  volinit up --tag pool=workers --pool --mount /srv/cache --dry-run
  # Free the config file's volume etcd for another machine
  volinit down etcd
  # Only unmount
  volinit down --tag app=db --mount /srv/db --keep-attached
  # Exit 0 only if every configured volume is mounted
  volinit status --json
  # What the installed timer runs
  volinit watch
  # Every volume of the config file
  volinit check
  # Only the warnings and failures
  volinit check -q --tag app=db --mount /srv/db
  # For the config file
  volinit iam-policy
  # For one region, with down
  volinit iam-policy --tag app=db --create --size 20G --region eu-west-1 --allow-detach
  # Destroy what is on an attached volume
  volinit format --id vol-0123456789abcdef0 --erase --fs xfs
  # A cluster's volumes, from anywhere
  volinit volume list --region eu-west-1 --tag cluster=prod
  # For a script
  volinit volume show vol-0123456789abcdef0 --json
  # One member's volume
  volinit volume create --zone eu-west-1a --tag cluster=prod --tag member=d --size 20G
  # For good
  volinit volume delete vol-0123456789abcdef0
  # Put a tag back
  volinit volume tag vol-0123456789abcdef0 cluster=prod
  # To this instance
  volinit volume attach vol-0123456789abcdef0
  # From this instance
  volinit volume detach vol-0123456789abcdef0
  # To 40 GiB
  volinit volume resize vol-0123456789abcdef0 --size 40G
  # Before a repair
  volinit volume snapshot vol-0123456789abcdef0
  # For a node that starts in another zone
  volinit volume move vol-0123456789abcdef0 --zone eu-west-1b
  # A backup, of which seven are kept
  volinit snapshot create --keep 7
  # Of the config file's volumes
  volinit snapshot list
  # A whole set
  volinit snapshot delete set-20260131-093000-4f2a
  # See which set would be restored
  volinit restore --from-snapshot latest --dry-run
  # This instance's group
  volinit group show
  # To three instances
  volinit group resize workers --size 3
  # Once the config file's volumes are up
  volinit group ready --launch-hook volinit-ready
  # Free them before the instance goes
  volinit group leave --terminate-hook volinit-leave
  # For the config file
  volinit install
  # For Ignition
  volinit install --print --binary /opt/bin/volinit
  # With XFS as well
  volinit initramfs needs xfs
";

pub(crate) fn add_to(volinit: Command) -> Command {
    add_below("  volinit ", volinit).after_help(OVERVIEW)
}

/// `start` is how a line begins that runs this command.
fn add_below(start: &str, command: Command) -> Command {
    if command.has_subcommands() {
        return command
            .mut_subcommands(|child| add_below(&format!("{start}{} ", child.get_name()), child));
    }
    let mut own = String::new();
    for (comment, line) in EXAMPLES.lines().zip(EXAMPLES.lines().skip(1)) {
        if line.starts_with(start) || line == start.trim_end() {
            own += &format!("\n{comment}\n{line}");
        }
    }
    if own.is_empty() {
        return command;
    }
    command.after_help(format!("Examples:{own}"))
}

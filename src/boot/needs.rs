//! `volinit initramfs needs`: what an initramfs must carry, for the hooks that build one.

use std::collections::BTreeSet;
use std::path::Path;

use super::luks_needs;
use crate::config::Config;
use crate::disk::{FsKind, KeySource, Plan};
use crate::error::{Error, Result};
use crate::files;
use crate::order::gather;

/// Read by the boot scripts, and by mkfs.ext4.
const FILES_IF_PRESENT: [&str; 2] = ["/etc/default/volinit", "/etc/mke2fs.conf"];
/// Networks and disks on every cloud, any file system that a volume may turn out to hold, and OpenStack's config drive.
const OPTIONAL_MODULES: &str = "ena ixgbevf xen-netfront virtio_net nvme xen-blkfront virtio_pci virtio_blk virtio_scsi sd_mod xfs btrfs \
    ata_piix ahci sr_mod isofs vfat nls_cp437 nls_ascii nls_utf8";

/// Lines of `KIND NAME`. `more` names file systems, or LUKS, that the kernel command line may ask for.
pub(crate) fn lines(config: &Config, more: &[String]) -> Result<BTreeSet<String>> {
    check_initramfs_is_booted()?;
    let specs = config.volumes()?;
    specs.iter().try_for_each(super::early::refuse_interface)?;
    let mut plans: Vec<Plan> = specs.into_iter().map(|spec| spec.disk).collect();
    if plans.is_empty() {
        plans.push(Plan::default());
    }
    let mut lines = Vec::from_iter(plans.iter().flat_map(tools));
    for word in more {
        lines.extend(asked_for(word)?);
    }

    let present = FILES_IF_PRESENT
        .iter()
        .map(Path::new)
        .filter(|path| path.exists());
    let files = config
        .files
        .iter()
        .map(AsRef::as_ref)
        .chain(present)
        .map(|path: &Path| format!("file {}", path.display()));
    let modules = OPTIONAL_MODULES
        .split_whitespace()
        .map(|module| format!("optional-module {module}"));
    Ok(gather(lines.into_iter().chain(files).chain(modules)))
}

fn asked_for(word: &str) -> Result<Vec<String>> {
    if word.eq_ignore_ascii_case("luks") {
        return Ok(luks_needs::to_open());
    }
    match word.parse() {
        Ok(fs) => Ok(tools(&Plan {
            fs: Some(fs),
            ..Plan::default()
        })),
        Err(unknown) => Err(Error::usage(format!("{unknown}, luks"))),
    }
}

/// Ubuntu's cloud images have GRUB boot without the initramfs, so the hook would silently never run.
fn check_initramfs_is_booted() -> Result<()> {
    let directory = Path::new("/etc/default/grub.d");
    let names = files::names_in(directory).unwrap_or_default();
    let drop_ins = names
        .iter()
        .filter(|name| name.ends_with(".cfg"))
        .map(|name| directory.join(name));
    let mut all = drop_ins.chain(["/etc/default/grub".into()]);
    match all
        .find(|file| files::read_edited(file).is_ok_and(|text| text.lines().any(skips_initramfs)))
    {
        None => Ok(()),
        Some(file) => Err(Error::usage(
            "GRUB_FORCE_PARTUUID makes this machine boot without its initramfs",
        )
        .at(file.display())
        .fix("Remove that line and run update-grub")),
    }
}

fn skips_initramfs(line: &str) -> bool {
    let value = line.trim().strip_prefix("GRUB_FORCE_PARTUUID=");
    value.is_some_and(|value| !value.trim_matches(['"', '\'']).is_empty())
}

fn tools(plan: &Plan) -> Vec<String> {
    let fs = plan.new_fs();
    let mut lines = vec![format!("module {fs}")];
    if plan.may_format() {
        lines.push(format!("program mkfs.{fs}"));
    }
    if fs == FsKind::Ext4 && plan.may_fsck() {
        lines.push("program e2fsck".into());
    }
    if plan.luks.is_some() {
        lines.extend(luks_needs::to_open());
    }
    if let Some(KeySource::Command(words)) = &plan.luks
        && let Some(program) = words.first()
    {
        lines.extend(luks_needs::to_run(program));
    }
    lines
}

//! The device names that an attachment may ask for.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::files::Lock;
use crate::identity::VolumeId;

/// The two rows that every instance type takes and that AMIs leave alone come first.
const ROWS: [(&str, u8); 4] = [("xvdb", 26), ("xvdc", 26), ("xvda", 26), ("xvdd", 24)];
const PREFERRED: usize = 52;
/// If more names than this get stuck, the names are not the cause, and the oldest is tried again.
const MAX_STUCK: usize = 16;

/// The locks on the names that this run keeps other runs, and its own later requests, away from.
#[derive(Default)]
pub(crate) struct HeldNames(Mutex<Locks>);

#[derive(Default)]
struct Locks {
    /// For each volume, the name in its latest accepted request.
    accepted: Vec<(VolumeId, Lock)>,
    refused: Vec<Lock>,
    stuck: Vec<Lock>,
}

impl Locks {
    fn take_accepted(&mut self, volume: &VolumeId) -> Option<Lock> {
        let place = self.accepted.iter().position(|(id, _)| id == volume)?;
        Some(self.accepted.remove(place).1)
    }
}

impl HeldNames {
    /// EC2 accepts only a free volume, so the name in the request before this one is free too.
    pub(crate) fn note_accepted(&self, volume: &VolumeId, name: Option<Lock>) {
        if let Some(name) = name {
            let mut locks = self.locks();
            locks.take_accepted(volume);
            locks.accepted.push((volume.clone(), name));
        }
    }

    pub(crate) fn note_refused(&self, name: Option<Lock>) {
        self.locks().refused.extend(name);
    }

    /// A run that detaches what it attached, and then attaches again, has cancelled a stuck attachment.
    pub(crate) fn note_cancelled(&self, volume: &VolumeId) {
        let mut locks = self.locks();
        let name = locks.take_accepted(volume);
        locks.stuck.extend(name);
        if locks.stuck.len() > MAX_STUCK {
            locks.stuck.remove(0);
        }
    }

    fn locks(&self) -> MutexGuard<'_, Locks> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Every name, starting at a place drawn from the volume's ID, so that the volumes of one node
/// rarely meet and no call is spent on learning which names are taken.
pub(crate) fn candidates(volume: &str) -> Vec<String> {
    let mut names = Vec::new();
    for (prefix, length) in ROWS {
        names.extend((b'a'..b'a' + length).map(|last| format!("{prefix}{}", char::from(last))));
    }
    let start = volume
        .bytes()
        .fold(0, |sum, byte| (sum * 31 + usize::from(byte)) % PREFERRED);
    names[..PREFERRED].rotate_left(start);
    names
}

/// Whether EC2 refused this name, rather than the attachment.
pub(crate) fn is_refusal(code: &str, message: &str) -> bool {
    code == "InvalidDevice.InUse"
        || (code == "InvalidParameterValue" && message.to_lowercase().contains("device"))
}

/// Whether AMIs give their root disk this name.
pub(crate) fn is_root_name(name: &str) -> bool {
    matches!(
        name.trim_start_matches("/dev/"),
        "sda" | "sda1" | "xvda" | "xvda1"
    )
}

/// Where a Xen guest shows the attachment: `sdf` becomes `xvdf`.
pub(crate) fn on_xen(name: &str) -> Option<PathBuf> {
    let name = name.trim_start_matches("/dev/");
    let letters = name
        .strip_prefix("xvd")
        .or_else(|| name.strip_prefix("sd"))?;
    if !letters.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return None;
    }
    Some(Path::new("/dev").join(format!("xvd{letters}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_is_offered_once() {
        let mut names = candidates("vol-0123456789abcdef0");
        assert!(names[0].starts_with("xvdb") || names[0].starts_with("xvdc"));
        names.sort();
        names.dedup();
        assert_eq!(
            (names.len(), names[0].as_str(), names[101].as_str()),
            (102, "xvdaa", "xvddx")
        );
    }

    #[test]
    fn xen_renames_scsi_names() {
        assert_eq!(on_xen("/dev/sdf"), Some("/dev/xvdf".into()));
        assert_eq!(on_xen("xvdba"), Some("/dev/xvdba".into()));
        assert_eq!(on_xen("/dev/sd/../vda"), None);
    }
}

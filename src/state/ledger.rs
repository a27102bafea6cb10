//! What this node remembers: its records, which are read once and then kept in step.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::locks;
use super::record::{LastMount, Record, RecordKey};
use crate::clock::Deadline;
use crate::config::VolumeSpec;
use crate::files;
use crate::identity::VolumeId;
use crate::text::fingerprint;

const LOCK_WAIT: Duration = Duration::from_secs(5);

/// The directory of records.
pub struct Ledger {
    directory: PathBuf,
    /// `None` until it is first needed.
    files: Mutex<Option<Vec<RecordFile>>>,
    /// This instance's ID, in a cloud where that can change.
    present_name: OnceLock<String>,
}

struct RecordFile {
    path: PathBuf,
    /// Its inode, and the nanoseconds of its time. They tell whether it must be read again.
    version: (u64, i64),
    /// `None` if it cannot be read.
    record: Option<Arc<Record>>,
}

/// The readable records of one machine.
pub struct Records(Vec<Arc<Record>>);

impl Records {
    pub fn iter(&self) -> impl Iterator<Item = &Record> {
        self.0.iter().map(|record| &**record)
    }

    pub fn for_selector(&self, key: String) -> impl Iterator<Item = &Record> {
        self.iter().filter(move |record| record.selector == key)
    }

    /// A path belongs to the latest record that has it.
    pub fn at_path(&self, path: &Path) -> Option<&Record> {
        self.iter()
            .find(|record| record.mount_points.iter().any(|own| own == path))
    }

    pub fn of_volume(&self, id: &VolumeId) -> impl Iterator<Item = &Record> {
        self.iter().filter(move |record| record.volume == *id)
    }
}

impl Ledger {
    pub fn new(state_dir: &Path) -> Self {
        Self {
            directory: state_dir.join("records"),
            files: Mutex::default(),
            present_name: OnceLock::new(),
        }
    }

    /// As this process reaches it, which in an initramfs is below the new root.
    pub fn state_dir(&self) -> &Path {
        self.directory.parent().unwrap_or(&self.directory)
    }

    /// From now on, what this machine recorded under another name counts as `instance`'s. Such a file
    /// moves only when its record is saved, so this works on a directory that cannot be written.
    pub fn follow_rename(&self, instance: &str) {
        self.present_name.get_or_init(|| instance.to_owned());
        self.rename(self.loaded().get_or_insert_default());
    }

    fn rename(&self, files: &mut [RecordFile]) {
        let Some(name) = self.present_name.get() else {
            return;
        };
        for record in files.iter_mut().filter_map(|file| file.record.as_mut()) {
            if record.has_former_name(name) {
                let mut key = record.key();
                key.instance.clone_from(name);
                if !self.proper_path(&key).exists() {
                    Arc::make_mut(record).instance = key.instance;
                }
            }
        }
    }

    /// This machine's. `instance` is its ID, if the metadata has given it.
    pub fn records(&self, instance: Option<&str>) -> Records {
        let files = self.loaded();
        let readable = files
            .iter()
            .flatten()
            .filter_map(|file| file.record.clone());
        Records(readable.filter(|record| record.is_of(instance)).collect())
    }

    pub fn get(&self, key: &RecordKey) -> Option<Arc<Record>> {
        self.file(&self.path(key))?
    }

    /// What the record under this key says.
    pub fn last_mount(&self, key: &RecordKey) -> LastMount {
        let file = self.path(key);
        match self.file(&file) {
            Some(Some(record)) => LastMount::Volume {
                id: record.volume.clone(),
                file,
            },
            Some(None) => LastMount::Unreadable { file },
            None => LastMount::None,
        }
    }

    /// What was last mounted for this selector or, after an edit of that, on one of the spec's mount points.
    pub fn last_mount_for(&self, key: &RecordKey, spec: &VolumeSpec) -> LastMount {
        let own = self.last_mount(key);
        if own != LastMount::None {
            return own;
        }
        let records = self.records(Some(&key.instance));
        for mount_point in spec.mount_points() {
            if let Some(record) = records.at_path(mount_point) {
                return LastMount::AtMountPoint {
                    id: record.volume.clone(),
                    file: self.path(&record.key()),
                    mount_point: mount_point.clone(),
                };
            }
        }
        LastMount::None
    }

    /// The file that has, or would have, this record.
    pub fn path(&self, key: &RecordKey) -> PathBuf {
        for file in self.loaded().iter().flatten() {
            let record = file.record.as_ref();
            if record.is_some_and(|record| record.selector == key.selector && record.key() == *key)
            {
                return file.path.clone();
            }
        }
        self.proper_path(key)
    }

    fn proper_path(&self, key: &RecordKey) -> PathBuf {
        let name = fingerprint(&[
            &key.instance,
            &key.selector,
            key.etcd_cluster.as_deref().unwrap_or_default(),
        ]);
        self.directory.join(format!("{name}.json"))
    }

    /// As [`Self::refresh`], for the records of one selector, unless that is new to the node.
    pub fn refresh_selector(&self, key: &str) {
        let files = self.loaded();
        let mut own = files
            .iter()
            .flatten()
            .filter(|file| {
                file.record
                    .as_ref()
                    .is_some_and(|record| record.selector == key)
            })
            .peekable();
        let is_current = own.peek().is_some()
            && own.all(|file| {
                file.path
                    .metadata()
                    .is_ok_and(|found| version_of(&found) == file.version)
            });
        drop(files);
        if !is_current {
            self.refresh();
        }
    }

    /// Takes in what other runs have written or removed since.
    pub fn refresh(&self) {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        *files = Some(self.read_all(files.take().unwrap_or_default()));
    }

    /// A state directory that cannot be written costs only the record, so a failure is only logged.
    pub fn save(&self, record: &Record) {
        let earlier = self.get(&record.key());
        let path = self.path(&record.key());
        if earlier.as_deref() == Some(record) && path == self.proper_path(&record.key()) {
            return;
        }
        match self.write(record) {
            // The other records stay, since each still shows that its volume has held data.
            Ok(()) => self.release(&record.mount_points, Some(record)),
            Err(cause) if earlier.is_some_and(|earlier| earlier.volume != record.volume) => {
                void(&path, &cause);
            }
            // An initramfs finds the new root read-only; the host's own run writes the record later.
            Err(cause) if cause.kind() == ErrorKind::ReadOnlyFilesystem => log::info!(
                "{} is read-only, so this mount is not recorded",
                self.directory.display()
            ),
            Err(cause) => log::warn!(
                "cannot write {}, so a reboot will need the cloud: {cause}",
                path.display()
            ),
        }
    }

    /// Notes that the record's addresses no longer lead here.
    pub fn unpublish(&self, record: &Record) {
        let mut record = record.clone();
        record.published = None;
        self.save(&record);
    }

    /// Forgets what these paths showed, in every record but that of their new `holder`.
    pub fn release(&self, paths: &[PathBuf], holder: Option<&Record>) {
        let changes = || {
            let records = self.records(holder.map(|holder| &*holder.instance));
            let others = records
                .iter()
                .filter(|other| holder.is_none_or(|holder| holder.key() != other.key()));
            Vec::from_iter(others.filter_map(|other| other.without(paths)))
        };
        if changes().is_empty() {
            return;
        }
        // Another run may be rewriting the same records.
        let _lock = locks::take_turn("records", Deadline::after(Instant::now(), LOCK_WAIT));
        self.refresh();
        for changed in changes() {
            if let Err(cause) = self.write(&changed) {
                log::warn!(
                    "cannot write {}: {cause}",
                    self.path(&changed.key()).display()
                );
            }
        }
    }

    /// Removes each record that says that `instance` mounted `volume`.
    pub fn forget(&self, instance: &str, volume: &VolumeId) {
        for record in self.records(Some(instance)).of_volume(volume) {
            let path = self.path(&record.key());
            if let Err(cause) = fs::remove_file(&path) {
                log::warn!("cannot remove {}: {cause}", path.display());
            }
        }
        self.refresh();
    }

    fn write(&self, record: &Record) -> io::Result<()> {
        let (former, path) = (self.path(&record.key()), self.proper_path(&record.key()));
        files::write_atomically(&path, &serde_json::to_vec_pretty(record)?)?;
        if former != path {
            files::if_present(fs::remove_file(&former))?;
        }
        let mut files = self.loaded();
        let files = files.get_or_insert_default();
        files.retain(|file| file.path != path && file.path != former);
        files.push(RecordFile {
            version: version_of(&path.metadata()?),
            record: Some(Arc::new(record.clone())),
            path,
        });
        Ok(())
    }

    fn file(&self, path: &Path) -> Option<Option<Arc<Record>>> {
        let files = self.loaded();
        let mut all = files.iter().flatten();
        Some(
            all.find(|file| file.path.as_os_str() == path.as_os_str())?
                .record
                .clone(),
        )
    }

    fn loaded(&self) -> MutexGuard<'_, Option<Vec<RecordFile>>> {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        files.get_or_insert_with(|| self.read_all(Vec::new()));
        files
    }

    fn read_all(&self, mut known: Vec<RecordFile>) -> Vec<RecordFile> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten()
        {
            let path = entry.path();
            let version = entry
                .metadata()
                .as_ref()
                .map(version_of)
                .unwrap_or_default();
            let same = known
                .iter()
                .position(|file| file.version == version && file.path == path);
            match same {
                Some(index) => files.push(known.swap_remove(index)),
                None if path.extension() == Some("json".as_ref()) => {
                    let record = Record::read(&path).map(Arc::new);
                    // A copy under another name, such as a person's backup, is no record.
                    let record = record.filter(|record| self.proper_path(&record.key()) == path);
                    files.push(RecordFile {
                        path,
                        version,
                        record,
                    });
                }
                None => {}
            }
        }
        self.rename(&mut files);
        files
    }
}

fn version_of(file: &fs::Metadata) -> (u64, i64) {
    (file.ino(), file.mtime_nsec())
}

/// Empties a record that names a replaced volume, which needs no room on a full disk. It then still
/// forbids a format, but cannot bring the old volume back.
fn void(path: &Path, why: &io::Error) {
    let file = path.display();
    match File::create(path).and_then(|emptied| emptied.sync_all()) {
        Ok(()) => log::warn!("cannot write {file}, so a reboot will need the cloud: {why}"),
        Err(cause) => log::warn!(
            "{file} names the volume that was replaced, which a reboot without the cloud would mount. \
             Delete that file; volinit cannot change it: {cause}"
        ),
    }
}

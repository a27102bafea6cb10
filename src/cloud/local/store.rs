//! The local provider's files: for each volume or snapshot, `ID.img` and a description in `ID.json`.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::cloud::{Tags, is_plain_id};
use crate::files;

const VERSION: u32 = 1;

/// The content of `ID.json`. It is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Description {
    version: u32,
    pub tags: Tags,
    /// Seconds since 1970, with a fraction.
    created: f64,
    /// The snapshot or volume that it is a copy of.
    pub source: Option<String>,
}

impl Description {
    pub(crate) fn created(&self) -> Option<SystemTime> {
        UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(self.created).ok()?)
    }
    pub(crate) fn new(tags: Tags, source: Option<String>) -> Self {
        let created = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        Self {
            version: VERSION,
            tags,
            created,
            source,
        }
    }
}

/// The directory that holds the files.
pub(crate) struct Store {
    directory: PathBuf,
}

impl Store {
    pub(crate) fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    /// Canonical, as the kernel reports a loop device's file.
    pub(crate) fn image(&self, id: &str) -> PathBuf {
        self.directory
            .canonicalize()
            .unwrap_or_else(|_| self.directory.clone())
            .join(format!("{id}.img"))
    }

    /// Keeps other runs from changing anything until it is dropped.
    pub(crate) fn lock(&self) -> io::Result<File> {
        fs::create_dir_all(&self.directory)?;
        let directory = File::open(&self.directory)?;
        directory.lock()?;
        Ok(directory)
    }

    pub(crate) fn ids(&self, prefix: &str) -> io::Result<Vec<String>> {
        let names = files::names_in(&self.directory)?;
        let ids = names.iter().filter_map(|name| name.strip_suffix(".json"));
        Ok(ids
            .filter(|id| id.starts_with(prefix))
            .map(str::to_owned)
            .collect())
    }

    pub(crate) fn read(&self, id: &str) -> io::Result<Option<Description>> {
        let Some(text) = files::if_present(files::read_utf8(&self.description(id)?))? else {
            return Ok(None);
        };
        let description: Description = serde_json::from_str(&text)
            .map_err(|cause| io::Error::other(format!("{id}.json: {cause}")))?;
        if description.version != VERSION {
            return Err(io::Error::other(format!(
                "{id}.json: a newer volinit wrote it"
            )));
        }
        Ok(Some(description))
    }

    pub(crate) fn write(&self, id: &str, description: &Description) -> io::Result<()> {
        files::write_atomically(
            &self.description(id)?,
            &serde_json::to_vec_pretty(description)?,
        )
    }

    /// The description comes last, so that a half-made image is never listed.
    pub(crate) fn add(&self, id: &str, description: &Description, bytes: u64) -> io::Result<()> {
        let mut image = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(self.image(id))?;
        if let Some(source) = &description.source {
            copy_sparsely(&mut File::open(self.image(source))?, &mut image)?;
        }
        image.set_len(bytes)?;
        image.sync_all()?;
        self.write(id, description)
    }

    pub(crate) fn remove(&self, id: &str) -> io::Result<()> {
        fs::remove_file(self.description(id)?)?;
        fs::remove_file(self.image(id))
    }

    fn description(&self, id: &str) -> io::Result<PathBuf> {
        if !is_plain_id(id) {
            return Err(io::Error::other(format!("\"{id}\" is not an ID")));
        }
        Ok(self.directory.join(format!("{id}.json")))
    }
}

fn copy_sparsely(from: &mut File, to: &mut File) -> io::Result<()> {
    use rustix::fs::{SeekFrom as Find, seek};
    let mut end = 0;
    loop {
        let start = match seek(&*from, Find::Data(end)) {
            Err(rustix::io::Errno::NXIO) => return Ok(()),
            found => found?,
        };
        end = seek(&*from, Find::Hole(start))?;
        from.seek(SeekFrom::Start(start))?;
        to.seek(SeekFrom::Start(start))?;
        io::copy(&mut from.by_ref().take(end - start), to)?;
    }
}

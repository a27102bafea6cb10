//! What volinit asks of cryptsetup, and what its failures mean.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use super::key::Key;
use crate::clock::Deadline;
use crate::disk::block::device::Device;
use crate::disk::block::mapping::Mapping;
use crate::disk::block::retry::{lock_wait, retry_for};
use crate::disk::fs::tool::{Tool, ToolRun};
use crate::disk::lock::{self, DiskLock};
use crate::disk::probe::layout::Uuid;
use crate::disk::probe::layout::luks::DATA_OFFSET;
use crate::disk::readiness;
use crate::error::{Error, Exit, Result};
use crate::files::{Lock, LockError};

/// Three times the work of RFC 9106's choice for little memory, in a quarter of a small node's. Left alone,
/// cryptsetup would use up to 1 GiB, by the size of the first node, and a smaller node could not open the volume.
const NEW_HEADER: &str = "luksFormat --batch-mode --type luks2 --cipher aes-xts-plain64 --key-size 512 \
    --pbkdf argon2id --pbkdf-memory 131072 --pbkdf-force-iterations 6 --pbkdf-parallel 4";
/// With its locks, cryptsetup rewrites a damaged copy of the header before it has tried the key.
const WITHOUT_WRITING: &str = "--disable-locks";
/// A mapping whose key is in the kernel's keyring cannot grow without the user's key.
const GROWABLE: &str = "--disable-keyring";
/// Unless it is told the size, cryptsetup needs quadratic time to read a key. A passphrase's length stays secret.
const LONG_KEY: usize = 4096;
/// One volume's stalled disk must not hold up the others for ever.
const LONGEST_QUEUE: Duration = Duration::from_secs(300);
const WRONG_KEY: i32 = 2;
const OUT_OF_MEMORY: i32 = 3;

/// cryptsetup, at work on one locked disk or partition.
pub(in crate::disk) struct Cryptsetup<'a> {
    tool: Tool,
    lock: &'a DiskLock,
    key: &'a Key<'a>,
    deadline: Deadline,
}

impl<'a> Cryptsetup<'a> {
    pub(in crate::disk) fn new(
        lock: &'a DiskLock,
        key: &'a Key<'a>,
        deadline: Deadline,
    ) -> Result<Self> {
        Ok(Self {
            tool: Tool::cryptsetup()?,
            lock,
            key,
            deadline,
        })
    }

    pub(super) fn format(&self, uuid: Uuid) -> Result<()> {
        let base = self.lock.device();
        let (uuid, offset) = (uuid.to_string(), (DATA_OFFSET / 512).to_string());
        let mut args = Vec::from_iter(NEW_HEADER.split_whitespace());
        args.extend(["--uuid", &uuid, "--offset", &offset]);
        lock::wait_until_free(base)?;
        let run = self.run_with_key(&args, None)?;
        self.lock.flush()?;
        if !run.status.success() {
            let error = self.tool.failure(base, &run);
            return Err(error.fix("The next run will start the encryption again"));
        }
        Ok(())
    }

    /// It writes nothing to the device.
    pub(in crate::disk) fn open(&self, name: &str, options: &[&str]) -> Result<Mapping> {
        let base = self.lock.device();
        lock::wait_until_free(base)?;
        let args = [&["open", WITHOUT_WRITING, GROWABLE], options].concat();
        let run = self.run_with_key(&args, Some(name))?;
        let mut mappings = Mapping::on(base.block()).into_iter();
        match mappings.find(|mapping| mapping.name == name) {
            Some(mapping) if run.status.success() => return Ok(mapping),
            _ if run.status.code() == Some(WRONG_KEY) => return Err(self.wrong_key()),
            // The other exit codes do not tell a bad header from a kernel that lacks something.
            _ => self.try_key()?,
        }
        readiness::check_dm_crypt()?;
        let error = self.tool.failure(base, &run);
        Err(error.fix("The key is right; `dmesg` may have the kernel's reason"))
    }

    /// Fails unless the key opens a slot. It needs no device mapper.
    pub(super) fn try_key(&self) -> Result<()> {
        let run = self.run_with_key(&["open", WITHOUT_WRITING, "--test-passphrase"], None)?;
        let failure = || self.tool.failure(self.lock.device(), &run);
        match (run.status.code(), run.status.signal()) {
            (Some(0), _) => Ok(()),
            (Some(WRONG_KEY), _) => Err(self.wrong_key()),
            (Some(OUT_OF_MEMORY), _) | (_, Some(_)) => Err(failure().fix(
                "Its key slot may need more memory than this machine has. On a larger one, \
                 run `cryptsetup luksConvertKey --pbkdf-memory 131072`",
            )),
            _ => Err(failure().with_exit(Exit::Refused).fix(
                "Its header may be damaged. Take a snapshot, then try `cryptsetup repair` \
                 or `cryptsetup luksHeaderRestore`",
            )),
        }
    }

    /// Any command that reads the header under cryptsetup's locks renews a bad copy from the good one.
    pub(super) fn renew_header_copy(&self) -> Result<()> {
        let base = self.lock.device();
        let args = ["isLuks", &base.path().to_string_lossy()];
        let run = self.tool.run_with_input(Some(self.lock), &args, b"")?;
        if !run.status.success() {
            return Err(self.tool.failure(base, &run));
        }
        self.lock.flush()
    }

    fn wrong_key(&self) -> Error {
        let (source, base) = (self.key.source, self.lock.device());
        let hint = match self.key.stray_bytes() {
            Some(stray) => format!(" Every byte counts, and this key {stray}."),
            None => " Every byte counts, even a last line break.".into(),
        };
        Error::refused(format!(
            "{source} does not open {base}; nothing was written"
        ))
        .fix(format!(
            "Check that it is this volume's key.{hint} If it is right, restore the header from a backup"
        ))
    }

    fn run_with_key(&self, args: &[&str], name: Option<&str>) -> Result<ToolRun> {
        let base = self.lock.device();
        let path = base.path().to_string_lossy();
        let key = self.key.bytes()?;
        let mut args = [args, &["--key-file", "-", &path], name.as_slice()].concat();
        let size = format!("--keyfile-size={}", key.len());
        if key.len() > LONG_KEY {
            args.push(&size);
        }
        // Keys are derived one at a time, so that a small node can have many volumes.
        let _turn = retry_for(
            lock_wait(self.deadline).min(LONGEST_QUEUE),
            || Lock::try_take("key-derivation"),
            LockError::is_held,
        );
        base.verify()?;
        self.tool.run_with_input(Some(self.lock), &args, key)
    }
}

/// Makes a mapping fill the disk or partition under it. Only one that something else has opened can need the key.
pub(in crate::disk) fn grow(
    device: &Device,
    mapping: &Mapping,
    key: Option<&Key<'_>>,
) -> Result<()> {
    let tool = Tool::cryptsetup()?;
    let args = ["resize", "--key-file", "-", &mapping.name];
    let mut run = tool.run_with_input(None, &args, b"")?;
    if let (false, Some(key)) = (run.status.success(), key) {
        run = tool.run_with_input(None, &args, key.bytes()?)?;
    }
    if !run.status.success() {
        let error = tool.failure(device, &run);
        return Err(error.fix("If something else opened it, run volinit up, which has the key"));
    }
    Ok(())
}

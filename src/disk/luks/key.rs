//! Gets a volume's key from its file or its command. No message has any of it.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::io::{self, IsTerminal, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::clock::{Deadline, SystemClock};
use crate::disk::lock;
use crate::disk::plan::Site;
use crate::disk::plan::key_source::KeySource;
use crate::error::{Error, Exit, OrExit, Result};
use crate::wait::{Polling, Wait, Waiter};
use crate::{credential, files, programs};

/// cryptsetup's own limit.
const MAX_KEY_BYTES: usize = 8 << 20;
/// The bounds of one run of the command, which otherwise ends at the deadline.
const SHORTEST_RUN: Duration = Duration::from_secs(5);
const LONGEST_RUN: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_secs(2);
/// What jq, the AWS CLI and Go's templates print for a field that is not there.
const NO_VALUE: [&[u8]; 3] = [b"null", b"None", b"<no value>"];

/// One volume's key, which is fetched when it is first needed.
#[derive(Clone)]
pub(crate) struct Key<'a> {
    pub source: &'a KeySource,
    site: Site<'a>,
    /// The systemd unit whose credential it may be.
    unit: Option<String>,
    /// For the command.
    variables: BTreeMap<String, String>,
    waits: bool,
    /// Its file or program is then waited for, as a key service is.
    pub is_on_other_volume: bool,
    bytes: OnceCell<Result<Vec<u8>>>,
}

impl<'a> Key<'a> {
    pub(crate) fn new(
        source: &'a KeySource,
        site: Site<'a>,
        unit: Option<String>,
        variables: BTreeMap<String, String>,
    ) -> Self {
        Self {
            source,
            site,
            unit,
            variables,
            waits: true,
            is_on_other_volume: false,
            bytes: OnceCell::new(),
        }
    }

    /// For a person who is waiting: a command that fails is not run again.
    #[must_use]
    pub(crate) fn without_waiting(self) -> Self {
        Self {
            waits: false,
            ..self
        }
    }

    /// Fetches the key now, so that no lock is held while a key service is waited for.
    pub(crate) fn fetch(&self) -> Result<()> {
        self.bytes().map(drop)
    }

    /// Finds a missing program, or a key file that is missing or empty. It uses up no pipe, and runs nothing.
    pub(crate) fn check_source(&self) -> Result<()> {
        let path = match self.source {
            _ if self.is_on_other_volume => return Ok(()),
            KeySource::Command(words) => return self.check_program(&words[0]),
            KeySource::File(path) => path,
        };
        match self.find_file(path)?.metadata() {
            Ok(file) if file.is_file() && file.len() == 0 => Err(no_key(self.source)),
            _ => Ok(()),
        }
    }

    pub(super) fn bytes(&self) -> Result<&[u8]> {
        let bytes = self.bytes.get_or_init(|| self.read());
        bytes.as_deref().map_err(Error::clone)
    }

    /// A new volume must not get a key that never comes again, or one that anyone can read in the config.
    pub(super) fn check_fit_for_new_volume(&self) -> Result<()> {
        let KeySource::Command(words) = self.source else {
            return Ok(());
        };
        let text = String::from_utf8_lossy(self.bytes()?);
        if words
            .iter()
            .any(|word| word.contains(['$', '`']) && text.contains(word))
        {
            let what = format!(
                "{} prints a variable's name, since no shell expands it",
                self.source
            );
            return Err(Error::usage(what).fix("Put it in a script, or in sh -c '...'"));
        }
        if self.bytes()? != self.read()? {
            let what = format!("{} prints something else each time", self.source);
            return Err(Error::refused(what).fix("Have it print the key and nothing else"));
        }
        Ok(())
    }

    /// The files that it is known to need.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        let paths = self.source.paths().into_iter();
        paths.filter_map(|path| self.find_file(path).ok()).collect()
    }

    /// What an editor or `echo` may have added, as a clause.
    pub(super) fn stray_bytes(&self) -> Option<&'static str> {
        match self.bytes().ok()? {
            [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, _, 0, ..] | [0xfe, 0xff, 0, ..] => {
                Some("starts with a byte order mark")
            }
            [.., b'\r', b'\n'] => Some("ends with a Windows line break"),
            [.., b'\n'] => Some("ends with a line break"),
            _ => None,
        }
    }

    fn read(&self) -> Result<Vec<u8>> {
        let source = self.source;
        let mut waiter = Waiter::new(&SystemClock, self.site.deadline, Polling::Every(PAUSE));
        while self.is_on_other_volume && self.waits && self.files().len() < source.paths().len() {
            let reason = format!("{source} is on a volume that is not mounted");
            waiter.wait(Wait::new(Exit::Unavailable, reason, "Bring that one up"))?;
        }
        let bytes = match source {
            KeySource::File(path) => read_file(&self.find_file(path)?)
                .or_exit(Exit::Usage, || format!("cannot read {source}"))
                .map_err(|error| error.fix("Check --luks-key-file"))?,
            KeySource::Command(words) => self.await_command(words)?,
        };
        let text = bytes.trim_ascii();
        if text.is_empty() || NO_VALUE.contains(&text) {
            return Err(no_key(source));
        }
        Ok(bytes)
    }

    fn find_file(&self, path: &Path) -> Result<PathBuf> {
        let (source, root) = (self.source, self.site.root);
        let mut places = Vec::new();
        if source.is_credential() {
            places = credential::places(path, self.unit.as_slice(), root);
        } else if path.is_absolute() {
            places.push(files::under(root, path));
        }
        // An initramfs may have put the key in its own /run.
        places.push(path.to_owned());
        let found = places.into_iter().find(|place| place.exists());
        found.ok_or_else(|| {
            Error::usage(format!("{source} is missing")).fix(if source.is_credential() {
                "Put it in /etc/credstore, or run volinit in a unit that loads that credential"
            } else {
                "Put the volume's key there, or correct --luks-key-file"
            })
        })
    }

    fn check_program(&self, program: &str) -> Result<()> {
        // With no PATH, the system has a list of its own.
        let search_path = std::env::var_os("PATH").filter(|_| !program.contains('/'));
        let is_there = match search_path {
            Some(all) => std::env::split_paths(&all).any(|one| one.join(program).exists()),
            None => !program.contains('/') || Path::new(program).exists(),
        };
        if !is_there {
            return Err(self.cannot_run(&io::ErrorKind::NotFound.into()));
        }
        Ok(())
    }

    fn cannot_run(&self, cause: &io::Error) -> Error {
        Error::usage(format!("cannot run {}: {cause}", self.source))
            .fix("Check the program's path and mode")
    }

    fn await_command(&self, words: &[String]) -> Result<Vec<u8>> {
        let mut waiter = Waiter::new(&SystemClock, self.site.deadline, Polling::Every(PAUSE));
        loop {
            let failure = match self.run_command(words)? {
                Ok(bytes) => return Ok(bytes),
                Err(failure) => failure,
            };
            let wait = Wait::new(
                Exit::Unavailable,
                format!("{} failed: {failure}", self.source),
                "Run it by hand to see why; what it says is not logged, since that may hold the key",
            );
            if !self.waits {
                return Err(wait.into_error());
            }
            waiter.wait(wait)?;
        }
    }

    /// The inner failure is one that may pass.
    fn run_command(&self, words: &[String]) -> Result<io::Result<Vec<u8>>> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(&self.variables);
        command.stdin(Stdio::null()).stderr(Stdio::null());
        // A script that hangs is ended with its children. But outside the terminal's group it could not prompt.
        let has_own_group = !io::stdin().is_terminal();
        if has_own_group {
            command.process_group(0);
        }
        let no_other_forks = lock::hold_forks();
        let child = command.stdout(Stdio::piped()).spawn();
        let mut child = child.map_err(|cause| self.cannot_run(&cause))?;
        drop(no_other_forks);

        let now = Instant::now();
        let limit = self.site.deadline.left(now);
        let limit = Deadline::after(now, limit.clamp(SHORTEST_RUN, LONGEST_RUN));
        let outcome = programs::bounded_output(&mut child, MAX_KEY_BYTES, limit);
        if outcome.is_err() && has_own_group {
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        }
        let _ = child.kill();
        let _ = child.wait();
        Ok(match outcome {
            Ok((status, bytes)) if status.success() => Ok(bytes),
            Ok((status, _)) => Err(io::Error::other(status.to_string())),
            Err(cause) if cause.kind() == io::ErrorKind::TimedOut => Err(cause),
            Err(cause) => {
                return Err(Error::usage(format!("{} failed: {cause}", self.source))
                    .fix("Have it print the key and nothing else"));
            }
        })
    }
}

fn no_key(source: &KeySource) -> Error {
    Error::usage(format!("{source} gives an empty key"))
        .fix("Check where the key should come from; a new key would not open an existing volume")
}

/// A pipe gives its bytes only once, and several volumes may name it.
fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    static PIPED: Mutex<Vec<(PathBuf, Vec<u8>)>> = Mutex::new(Vec::new());
    if path.is_file() {
        return read_bounded(path);
    }
    let mut piped = PIPED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, bytes)) = piped.iter().find(|(known, _)| known == path) {
        return Ok(bytes.clone());
    }
    let bytes = read_bounded(path)?;
    piped.push((path.to_owned(), bytes.clone()));
    Ok(bytes)
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    // A pipe that nobody writes to must be empty, and not hang the boot.
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(files::open_flags(OFlags::NONBLOCK | OFlags::NOCTTY))
        .open(path)?;
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    let mut bytes = Vec::new();
    file.take(MAX_KEY_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() > MAX_KEY_BYTES {
        return Err(io::Error::other("it is larger than the limit of 8 MiB"));
    }
    Ok(bytes)
}

//! volinit as the kernel's first process: `up`, then the real init.
//!
//! If PID 1 exits the kernel panics, and the reason scrolls away. So nothing here returns.

use std::convert::Infallible;
use std::ffi::CStr;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io, thread};

use rustix::mount::{MountFlags, mount};

use super::early;
use super::writable::Writable;
use crate::config::Config;
use crate::config::cmdline::Cmdline;
use crate::error::{Error, Exit, OrExit, Result};
use crate::logging;

const RETRY_PAUSE: Duration = Duration::from_secs(30);
/// `/init` is where an initramfs has it.
const USUAL_INITS: [&str; 2] = ["/init", "/sbin/init"];
/// The kernel's PROC_PID_INIT_INO.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// Whether this is PID 1 of the machine. As PID 1 of a container, volinit is an ordinary command.
pub(crate) fn is_init() -> bool {
    std::process::id() == 1
        && match fs::metadata("/proc/self/ns/pid") {
            Ok(namespace) => namespace.ino() == FIRST_PID_NAMESPACE,
            // The kernel mounts no /proc, and gives init this HOME.
            Err(_) => env::var_os("HOME").is_some_and(|home| home == "/"),
        }
}

pub(crate) fn halt_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        logging::init(None);
        log::error!("{panic}");
        halt()
    }));
}

pub(crate) fn run() -> ! {
    logging::log_to_kernel();
    logging::init(None);
    let mut setup = Setup::Pending;
    loop {
        let Err(error) = boot(&mut setup);
        log::error!("{error}");
        log::error!(
            "init has not been started; trying again in {} s",
            RETRY_PAUSE.as_secs()
        );
        thread::sleep(RETRY_PAUSE);
    }
}

/// Waits for ever, in place of an exit.
pub(crate) fn halt() -> ! {
    logging::init(None);
    log::error!("init has not been started; correct the above and reboot");
    loop {
        thread::park();
    }
}

/// The program of `volinit.setup` succeeds once, however often the boot is tried.
#[derive(PartialEq)]
enum Setup {
    Pending,
    Done,
}

fn boot(setup: &mut Setup) -> Result<Infallible> {
    mount_kernel_file_systems()?;
    let cmdline = Cmdline::read()?;
    let init = real_init(cmdline.init.as_deref())?;
    // A DHCP client, too, has files to write.
    let writable = Writable::make(Path::new("/"));
    if *setup == Setup::Pending
        && let Some(program) = &cmdline.setup
    {
        run_setup(program)?;
        *setup = Setup::Done;
    }
    early::up(Config::load(None, None)?, &cmdline, None)?;
    drop(writable);
    log::info!("starting {}", init.display());
    // The kernel gives init the words that it does not know itself, such as `single`.
    let failure = Command::new(&init).args(env::args_os().skip(1)).exec();
    Err(Error::new(
        Exit::CommandNotRunnable,
        format!("cannot run {}: {failure}", init.display()),
    ))
}

fn mount_kernel_file_systems() -> Result<()> {
    let plain = MountFlags::NOSUID | MountFlags::NODEV;
    for (directory, kind, flags, options) in [
        ("/dev", "devtmpfs", MountFlags::NOSUID, Some(c"mode=0755")),
        ("/proc", "proc", plain | MountFlags::NOEXEC, None),
        ("/sys", "sysfs", plain | MountFlags::NOEXEC, None),
        ("/run", "tmpfs", plain, Some(c"mode=0755")),
    ] {
        mount_if_missing(directory, kind, flags, options)
            .or_exit(Exit::Other, || format!("cannot mount {directory}"))?;
    }
    Ok(())
}

fn mount_if_missing(
    directory: &str,
    kind: &str,
    flags: MountFlags,
    options: Option<&CStr>,
) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    if fs::metadata(directory)?.dev() == fs::metadata("/")?.dev() {
        mount(kind, directory, kind, flags, options)?;
    }
    Ok(())
}

/// The device and inode of a regular file.
fn file_identity(path: &Path) -> Option<(u64, u64)> {
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some((file.dev(), file.ino()))
}

/// Looked for first, so that a machine that cannot boot claims no volume.
fn real_init(named: Option<&Path>) -> Result<PathBuf> {
    let volinit = file_identity(Path::new("/proc/self/exe"));
    let candidates = match named {
        Some(path) => vec![path],
        None => USUAL_INITS.map(Path::new).to_vec(),
    };
    let found = candidates
        .iter()
        .find(|path| file_identity(path).is_some_and(|file| Some(file) != volinit));
    found.map(PathBuf::from).ok_or_else(|| {
        let tried: Vec<_> = candidates
            .iter()
            .map(|path| path.to_string_lossy())
            .collect();
        Error::usage(format!(
            "there is no init other than volinit at {}",
            tried.join(" or ")
        ))
        .fix("Name it with volinit.init=PATH on the kernel command line")
    })
}

fn run_setup(program: &Path) -> Result<()> {
    let status = Command::new(program)
        .status()
        .or_exit(Exit::Other, || format!("cannot run {}", program.display()))?;
    if !status.success() {
        return Err(Error::new(
            Exit::Other,
            format!("volinit.setup={} failed with {status}", program.display()),
        ));
    }
    Ok(())
}

//! Loop devices, without losetup.

#![expect(unsafe_code, reason = "loop devices are set up by ioctl only")]

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use linux_raw_sys::loop_device::{LOOP_CLR_FD, LOOP_CTL_GET_FREE, LOOP_SET_CAPACITY, LOOP_SET_FD};
use nix::errno::Errno;

/// Another program may take the free device first.
const ATTEMPTS: usize = 64;

nix::ioctl_none_bad!(get_free, LOOP_CTL_GET_FREE);
nix::ioctl_write_int_bad!(set_fd, LOOP_SET_FD);
nix::ioctl_none_bad!(clear_fd, LOOP_CLR_FD);
nix::ioctl_none_bad!(set_capacity, LOOP_SET_CAPACITY);

/// The loop device that shows `image`, whose path must be canonical.
pub(crate) fn of(image: &Path) -> Option<PathBuf> {
    for device in fs::read_dir("/sys/block").ok()?.flatten() {
        let backing = fs::read_to_string(device.path().join("loop/backing_file"));
        if backing.is_ok_and(|backing| Path::new(backing.trim_end_matches('\n')) == image) {
            return Some(Path::new("/dev").join(device.file_name()));
        }
    }
    None
}

pub(crate) fn attach(image: &Path) -> io::Result<()> {
    let control = File::open("/dev/loop-control")?;
    let image = open_writable(image)?;
    for _ in 0..ATTEMPTS {
        // SAFETY: the descriptor is open, and the request touches none of our memory.
        let number = unsafe { get_free(control.as_raw_fd()) }?;
        let device = open_writable(Path::new(&format!("/dev/loop{number}")))?;
        // SAFETY: both descriptors are open, and the request touches none of our memory.
        match unsafe { set_fd(device.as_raw_fd(), image.as_raw_fd()) } {
            Ok(_) => return Ok(()),
            Err(Errno::EBUSY) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Err(io::ErrorKind::ResourceBusy.into())
}

pub(crate) fn detach(device: &Path) -> io::Result<()> {
    let device = File::open(device)?;
    // SAFETY: the descriptor is open, and the request touches none of our memory.
    unsafe { clear_fd(device.as_raw_fd()) }?;
    Ok(())
}

pub(crate) fn adopt_new_size(device: &Path) -> io::Result<()> {
    let device = open_writable(device)?;
    // SAFETY: the descriptor is open, and the request touches none of our memory.
    unsafe { set_capacity(device.as_raw_fd()) }?;
    Ok(())
}

fn open_writable(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).open(path)
}

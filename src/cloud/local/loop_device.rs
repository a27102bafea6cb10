//! Loop devices, without losetup.

#![expect(unsafe_code, reason = "loop devices are set up by ioctl only")]

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

const SET_FD: u32 = 0x4C00;
const CLEAR_FD: u32 = 0x4C01;
const SET_CAPACITY: u32 = 0x4C07;
const GET_FREE: u32 = 0x4C82;
/// Another program may take the free device first.
const ATTEMPTS: usize = 64;

/// The loop device that shows `image`, whose path must be canonical.
pub fn of(image: &Path) -> Option<PathBuf> {
    let shows_image = |device: &fs::DirEntry| {
        let backing = fs::read_to_string(device.path().join("loop/backing_file"));
        backing.is_ok_and(|backing| Path::new(backing.trim_end_matches('\n')) == image)
    };
    let device = fs::read_dir("/sys/block")
        .ok()?
        .flatten()
        .find(shows_image)?;
    Some(Path::new("/dev").join(device.file_name()))
}

pub fn attach(image: &Path) -> io::Result<()> {
    let (control, image) = (File::open("/dev/loop-control")?, open_writable(image)?);
    for _ in 0..ATTEMPTS {
        let device = open_writable(Path::new(&format!(
            "/dev/loop{}",
            ioctl(&control, GET_FREE, 0)?
        )))?;
        match ioctl(&device, SET_FD, image.as_raw_fd()) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
            done => return done.map(drop),
        }
    }
    Err(io::ErrorKind::ResourceBusy.into())
}

pub fn detach(device: &Path) -> io::Result<()> {
    ioctl(&File::open(device)?, CLEAR_FD, 0).map(drop)
}

pub fn adopt_new_size(device: &Path) -> io::Result<()> {
    ioctl(&open_writable(device)?, SET_CAPACITY, 0).map(drop)
}

fn open_writable(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).open(path)
}

fn ioctl(file: &File, request: u32, argument: i32) -> io::Result<i32> {
    // SAFETY: each of this file's requests takes a plain number, and touches none of our memory.
    match unsafe { libc::ioctl(file.as_raw_fd(), request as _, libc::c_long::from(argument)) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

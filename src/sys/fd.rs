//! Making, reading and writing descriptors.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::{AccessFlags, access};

use super::retry;

/// Moves a descriptor to 3 or above, so that `dup2` onto 0, 1 and 2 cannot overwrite it.
pub(super) fn lift(fd: OwnedFd) -> io::Result<OwnedFd> {
    // `try_clone` is `F_DUPFD_CLOEXEC` with a minimum of 3.
    if fd.as_raw_fd() > 2 { Ok(fd) } else { fd.try_clone() }
}

/// A close-on-exec pipe, as (read end, write end), both at 3 or above.
pub(crate) fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (read, write) = io::pipe()?;
    Ok((lift(read.into())?, lift(write.into())?))
}

pub(crate) fn dev_null() -> io::Result<OwnedFd> {
    lift(File::options().read(true).write(true).open("/dev/null")?.into())
}

pub(crate) fn is_executable(path: &Path) -> bool {
    access(path, AccessFlags::X_OK).is_ok()
}

pub(crate) fn set_nonblocking(fd: BorrowedFd<'_>) -> io::Result<()> {
    let flags = OFlag::from_bits_retain(fcntl(fd, FcntlArg::F_GETFL)?);
    fcntl(fd, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
    Ok(())
}

/// Asks for a pipe's capacity to change, and tells whether it did.
#[cfg(target_os = "linux")]
pub(crate) fn resize_pipe(fd: BorrowedFd<'_>, bytes: i32) -> bool {
    fcntl(fd, FcntlArg::F_SETPIPE_SZ(bytes)).is_ok()
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn resize_pipe(_: BorrowedFd<'_>, _: i32) -> bool {
    false
}

/// Sends EOF on a socket, whose reading half stays open. Does nothing to a pipe.
pub(crate) fn end_writing(fd: BorrowedFd<'_>) {
    // SAFETY: takes no pointer, and the descriptor is open.
    unsafe { libc::shutdown(fd.as_raw_fd(), libc::SHUT_WR) };
}

pub(crate) fn read(fd: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    retry(|| Ok(nix::unistd::read(fd, buffer)?))
}

/// Writes to one descriptor without ever raising SIGPIPE.
#[derive(Debug, Default)]
pub(crate) struct Writer {
    /// The platform's cheap way has been tried on this descriptor, and need not be again.
    tried: bool,
}

impl Writer {
    #[cfg(target_os = "linux")]
    pub(crate) fn write(&mut self, fd: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
        const RWF_NOSIGNAL: libc::c_int = 0x100;
        if !self.tried {
            let vector =
                libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
            let written = retry(|| {
                // SAFETY: `vector` describes `bytes`, which the kernel only reads. An offset of -1
                // means the current position.
                super::check(unsafe {
                    libc::pwritev2(fd.as_raw_fd(), &vector, 1, -1, RWF_NOSIGNAL)
                })
            });
            match written.as_ref().map_err(io::Error::raw_os_error) {
                Err(Some(libc::EOPNOTSUPP | libc::ENOSYS | libc::EINVAL | libc::EPERM)) => {
                    self.tried = true
                }
                _ => return written.map(isize::cast_unsigned),
            }
        }
        write_masked(fd, bytes)
    }

    #[cfg(target_vendor = "apple")]
    pub(crate) fn write(&mut self, fd: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
        const F_SETNOSIGPIPE: libc::c_int = 73;
        if !self.tried {
            // SAFETY: takes no pointer, and the descriptor is open.
            super::check(unsafe { libc::fcntl(fd.as_raw_fd(), F_SETNOSIGPIPE, 1) })?;
            self.tried = true;
        }
        retry(|| Ok(nix::unistd::write(fd, bytes)?))
    }
}

/// Blocks SIGPIPE in this thread for one write, and consumes the signal if the write raised it.
#[cfg(target_os = "linux")]
fn write_masked(fd: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
    use nix::sys::signal::{SigSet, SigmaskHow, Signal};

    let sigpipe = SigSet::from(Signal::SIGPIPE);
    let before = sigpipe.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // A SIGPIPE that was pending already is the host's, and ours merges with it.
    let hosts = before.contains(Signal::SIGPIPE) && {
        let mut pending = *sigpipe.as_ref();
        // SAFETY: `pending` is an initialised set that lives through both calls.
        unsafe {
            libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, libc::SIGPIPE) == 1
        }
    };
    let written = retry(|| Ok(nix::unistd::write(fd, bytes)?));
    // A blocking write whose reader leaves half-way raises the signal and still returns a count.
    if !hosts && written.as_ref().ok() != Some(&bytes.len()) {
        // SAFETY: all zeroes is a valid `timespec`, the set outlives the call, and the
        // `siginfo_t` pointer may be null.
        unsafe { libc::sigtimedwait(sigpipe.as_ref(), std::ptr::null_mut(), &std::mem::zeroed()) };
    }
    before.thread_set_mask()?;
    written
}

/// Returns private copies of descriptors 0 and 1, and points those at `/dev/null` and stderr.
#[cfg(feature = "server")]
pub(crate) fn take_stdio() -> io::Result<(OwnedFd, OwnedFd)> {
    use std::os::fd::AsFd;

    let copies =
        (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdin(dev_null()?)?;
    nix::unistd::dup2_stdout(io::stderr())?;
    Ok(copies)
}

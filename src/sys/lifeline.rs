//! What each platform needs so that a process group dies with its host.

use std::io;
use std::os::fd::BorrowedFd;

/// Whether the kernel kills the group when the last holder of an armed pipe goes.
pub(crate) const KERNEL_KILLS: bool = cfg!(target_os = "linux");

/// In the child: any event on this end of a pipe, such as the other end closing, kills `group`.
///
/// The kernel keeps a reference to the group itself, so a reused id is never hit.
#[cfg(target_os = "linux")]
pub(super) fn arm(end: BorrowedFd<'_>, group: libc::pid_t) -> io::Result<()> {
    const F_SETSIG: libc::c_int = 10;
    let fd = std::os::fd::AsRawFd::as_raw_fd(&end);
    for (command, value) in
        [(libc::F_SETOWN, -group), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)]
    {
        // SAFETY: each of these commands takes an integer, and the descriptor is open.
        super::check(unsafe { libc::fcntl(fd, command, value) })?;
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub(super) fn arm(_: BorrowedFd<'_>, _: libc::pid_t) -> io::Result<()> {
    Ok(())
}

//! The two kinds of fork, and how the child reports a failure to its parent.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SigSet, SigmaskHow};

use super::{Failure, Process, Step, check, pipe, read};

/// Whose memory the child runs in until it execs.
#[derive(Clone, Copy)]
pub(super) enum Memory {
    #[cfg(target_os = "linux")]
    Shared,
    Copied,
}

/// What the child does. It execs, so it can only return a failure.
type Body<'a> = &'a dyn Fn(Memory) -> Result<Infallible, Failure>;

struct Child<'a> {
    body: Body<'a>,
    report: BorrowedFd<'a>,
    /// True from the child's start until it fails. A parent that reads true shared its memory and
    /// was suspended until the exec, so it need not wait for `report` to close.
    succeeding: AtomicBool,
}

/// Runs `body` in a new process, and returns once that has exec'd. `arguments` sizes its stack.
pub(super) fn fork(
    share_memory: bool,
    arguments: usize,
    body: Body<'_>,
) -> Result<Process, Failure> {
    let (reported, report) = pipe().map_err(Step::Pipe.failed())?;
    let child = Child { body, report: report.as_fd(), succeeding: AtomicBool::new(false) };

    // None of the host's signal handlers may run in the child.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
    let mask = mask.map_err(|errno| Step::Fork.failed()(errno.into()))?;
    let shared = if share_memory { fork_shared(&child, arguments) } else { None };
    let process = shared.unwrap_or_else(|| fork_plain(&child));
    // Cannot fail: the mask came from the same call.
    _ = mask.thread_set_mask();
    let process = process.map_err(Step::Fork.failed())?;
    if child.succeeding.load(Ordering::Acquire) {
        return Ok(process);
    }

    drop(report);
    let mut message = [0; 5];
    match (read(reported.as_fd(), &mut message), message) {
        (Ok(5), [step, errno @ ..]) => {
            process.reap();
            let step =
                Step::ALL.into_iter().find(|known| *known as u8 == step).unwrap_or(Step::Exec);
            Err(Failure { step, error: io::Error::from_raw_os_error(i32::from_ne_bytes(errno)) })
        }
        _ => Ok(process),
    }
}

impl Child<'_> {
    fn run(&self, memory: Memory) -> ! {
        self.succeeding.store(true, Ordering::Release);
        reset_signals();
        let Err(failure) = (self.body)(memory);
        self.succeeding.store(false, Ordering::Release);
        let [a, b, c, d] = failure.error.raw_os_error().unwrap_or(0).to_ne_bytes();
        let message = [failure.step as u8, a, b, c, d];
        // SAFETY: the pointer and length are those of `message`, which is short enough to be
        // written whole. `_exit` runs none of the host's exit handlers.
        unsafe {
            libc::write(self.report.as_raw_fd(), message.as_ptr().cast(), message.len());
            libc::_exit(127)
        }
    }
}

fn fork_plain(child: &Child<'_>) -> io::Result<Process> {
    // SAFETY: the child makes only async-signal-safe calls, and never returns from `run`.
    match check(unsafe { libc::fork() })? {
        0 => child.run(Memory::Copied),
        pid => Ok(Process::new(pid, None)),
    }
}

/// A fork that copies no page tables. `None` if the kernel or a sandbox refuses it.
#[cfg(target_os = "linux")]
fn fork_shared(child: &Child<'_>, arguments: usize) -> Option<io::Result<Process>> {
    use std::ffi::{c_int, c_void};
    use std::os::fd::{FromRawFd, OwnedFd};

    extern "C" fn start(child: *mut c_void) -> c_int {
        // SAFETY: this is the `&Child` given to `clone`, whose owner is suspended until the exec.
        unsafe { &*child.cast::<Child<'_>>() }.run(Memory::Shared)
    }

    // `execvpe` copies the argument array onto the stack to run a script that has no `#!` line.
    let mut stack: Vec<u8> = Vec::with_capacity(64 * 1024 + arguments * size_of::<usize>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end.map_addr(|address| address & !15);
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD | libc::SIGCHLD;
    let mut pidfd: c_int = -1;
    let argument: *mut c_void = std::ptr::from_ref(child).cast_mut().cast();
    // SAFETY: the child runs on `stack`, which nothing else uses, and `CLONE_VFORK` suspends this
    // thread until the child has exec'd or exited. Of the shared memory the child writes only
    // `succeeding` and this thread's `errno`. The kernel writes one `c_int` to `pidfd`.
    match check(unsafe { libc::clone(start, top.cast(), flags, argument, &raw mut pidfd) }) {
        Ok(pid) => {
            // SAFETY: the kernel has just made this descriptor for us. Old kernels ignore the flag.
            let pidfd = (pidfd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(pidfd) });
            Some(Ok(Process::new(pid, pidfd)))
        }
        Err(error) => match error.raw_os_error() {
            Some(libc::EINVAL | libc::ENOSYS | libc::EPERM | libc::ENODEV) => None,
            _ => Some(Err(error)),
        },
    }
}

#[cfg(not(target_os = "linux"))]
fn fork_shared(_: &Child<'_>, _: usize) -> Option<io::Result<Process>> {
    None
}

/// In the child: restores every signal's default action, then unblocks them all.
fn reset_signals() {
    // The C library's wrapper refuses the signals that it keeps for itself, yet its own
    // `posix_spawn` leaves those ignored, and so they may be in this host.
    #[cfg(target_os = "linux")]
    for signal in 1..=libc::SIGRTMAX() {
        let (default, set_size) = ([0_u64; 8], (libc::SIGRTMAX() as usize + 1) / 8);
        // SAFETY: `default` is larger than the kernel's `sigaction`, in which all zeroes means
        // SIG_DFL with no flags. Signal actions are not shared with the host.
        unsafe {
            libc::syscall(libc::SYS_rt_sigaction, signal, default.as_ptr(), 0_usize, set_size)
        };
    }
    #[cfg(not(target_os = "linux"))]
    for signal in 1..32 {
        // SAFETY: installs no handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    _ = SigSet::empty().thread_set_mask();
}

//! pipe, fork, dup2, execvp.
//!
//! Between fork and exec the child may share the host's memory, or hold copies of locks that other
//! threads had taken. So the parent prepares everything, and the child only reads the plan and
//! makes system calls: it never allocates, locks, panics or drops anything that owns a resource.

use std::convert::Infallible;
use std::ffi::{CStr, CString, c_char, c_int};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;

use super::fork::{Memory, fork};
use super::{Process, check, lifeline, pipe, retry};

/// Everything the child needs to know. Every descriptor in it is at 3 or above.
pub(crate) struct Plan<'a> {
    /// Holds a slash, so `execvp` does not search the host's PATH.
    pub path: &'a CStr,
    pub argv: &'a [CString],
    pub envp: &'a [CString],
    pub cwd: Option<&'a CStr>,
    pub stdio: [Stream<'a>; 3],
    pub new_session: bool,
    pub lifeline: Option<[BorrowedFd<'a>; 2]>,
    pub share_memory: bool,
}

/// What one of the child's descriptors 0, 1 and 2 leads to.
#[derive(Clone, Copy)]
pub(crate) enum Stream<'a> {
    Pipe,
    To(BorrowedFd<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    Pipe,
    Fork,
    Session,
    Lifeline,
    Chdir,
    Dup2,
    Exec,
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub step: Step,
    pub error: io::Error,
}

impl Step {
    pub(super) const ALL: [Step; 7] = [
        Step::Pipe,
        Step::Fork,
        Step::Session,
        Step::Lifeline,
        Step::Chdir,
        Step::Dup2,
        Step::Exec,
    ];

    pub(crate) fn failed(self) -> impl Fn(io::Error) -> Failure {
        move |error| Failure { step: self, error }
    }
}

/// Starts the program, and returns it with the host's ends of its pipes.
pub(crate) fn spawn(plan: &Plan<'_>) -> Result<(Process, [Option<OwnedFd>; 3]), Failure> {
    let (argv, envp) = (pointers(plan.argv), pointers(plan.envp));
    let sweep = Sweep::plan();

    // 1. pipe
    let [stdin, stdout, stderr] = [0, 1, 2].map(|target| ends(plan.stdio[target], target));
    let ends = [stdin?, stdout?, stderr?];

    // 2. fork
    let process = fork(plan.share_memory, argv.len(), &|memory: Memory| {
        isolate(plan)?;

        // 3. dup2
        for (target, (childs, _)) in (0..).zip(&ends) {
            // SAFETY: takes no pointer, and replaces only this child's descriptor.
            retry(|| check(unsafe { libc::dup2(childs.as_raw_fd(), target) }))
                .map_err(Step::Dup2.failed())?;
        }
        sweep.run();

        // 4. execvp
        execvp(plan.path, &argv, &envp, memory).map_err(Step::Exec.failed())
    })?;
    Ok((process, ends.map(|(_, hosts)| hosts)))
}

/// The child's and the host's end of what becomes the child's descriptor `target`.
fn ends(stream: Stream<'_>, target: usize) -> Result<(OwnedFd, Option<OwnedFd>), Failure> {
    match stream {
        Stream::To(fd) => fd.as_fd().try_clone_to_owned().map(|fd| (fd, None)),
        Stream::Pipe if target == 0 => pipe().map(|(read, write)| (read, Some(write))),
        Stream::Pipe => pipe().map(|(read, write)| (write, Some(read))),
    }
    .map_err(Step::Pipe.failed())
}

/// A null-terminated array of pointers into `strings`.
fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

/// In the child: gives it its own session, lifeline and working directory.
fn isolate(plan: &Plan<'_>) -> Result<(), Failure> {
    if plan.new_session {
        // SAFETY: takes no argument.
        let group = check(unsafe { libc::setsid() }).map_err(Step::Session.failed())?;
        for end in plan.lifeline.into_iter().flatten() {
            lifeline::arm(end, group).map_err(Step::Lifeline.failed())?;
        }
    }
    if let Some(cwd) = plan.cwd {
        // SAFETY: `cwd` is a C string.
        check(unsafe { libc::chdir(cwd.as_ptr()) }).map_err(Step::Chdir.failed())?;
    }
    Ok(())
}

/// In the child: becomes the program. Both arrays come from [`pointers`].
fn execvp(
    path: &CStr,
    argv: &[*const c_char],
    envp: &[*const c_char],
    memory: Memory,
) -> io::Result<Infallible> {
    match memory {
        // SAFETY: the arrays are null-terminated and their strings live until exec. This form
        // leaves `environ`, which is the host's too, alone.
        #[cfg(target_os = "linux")]
        Memory::Shared => unsafe { libc::execvpe(path.as_ptr(), argv.as_ptr(), envp.as_ptr()) },
        // SAFETY: as above; and `environ` is this child's own copy, which no other thread reads.
        Memory::Copied => unsafe {
            *environ() = envp.as_ptr();
            libc::execvp(path.as_ptr(), argv.as_ptr())
        },
    };
    Err(io::Error::last_os_error())
}

#[cfg(target_os = "linux")]
fn environ() -> *mut *const *const c_char {
    unsafe extern "C" {
        static mut environ: *const *const c_char;
    }
    &raw mut environ
}

#[cfg(target_vendor = "apple")]
fn environ() -> *mut *const *const c_char {
    // SAFETY: only returns the variable's address.
    unsafe { libc::_NSGetEnviron().cast() }
}

/// How the child marks every descriptor above 2 close-on-exec. Closing them outright would also
/// close the pipe that reports a failed exec.
#[derive(Clone, Copy)]
enum Sweep {
    CloseRange,
    OneByOne { below: c_int },
}

impl Sweep {
    fn plan() -> Self {
        // No descriptor is this high, so this only asks whether the call exists.
        if close_range_on_exec(c_int::MAX) {
            return Sweep::CloseRange;
        }
        // The descriptor limit can be a billion, or lower than a descriptor that is open already.
        // So go by the highest one open, with a margin for what other threads open meanwhile.
        const MARGIN: c_int = 1024;
        let open = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
        let highest =
            open.filter_map(|entry| entry.file_name().to_str()?.parse::<c_int>().ok()).max();
        let limit = || {
            let soft = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE);
            soft.map_or(0, |(soft, _)| soft.min(1 << 20) as c_int)
        };
        Sweep::OneByOne { below: highest.unwrap_or_else(limit).saturating_add(MARGIN) }
    }

    fn run(self) {
        match self {
            Sweep::CloseRange => _ = close_range_on_exec(3),
            Sweep::OneByOne { below } => {
                for fd in 3..below {
                    // SAFETY: takes no pointer; a descriptor that is not open gives EBADF.
                    unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
                }
            }
        }
    }
}

#[cfg(target_os = "linux")]
fn close_range_on_exec(first: c_int) -> bool {
    // SAFETY: takes no pointer, and with this flag closes nothing.
    unsafe {
        libc::syscall(libc::SYS_close_range, first, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC)
            == 0
    }
}

#[cfg(not(target_os = "linux"))]
fn close_range_on_exec(_: c_int) -> bool {
    false
}

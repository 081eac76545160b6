//! Driving connections from a loop of the host's own.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use crate::sys::{self, Slot};

/// What a [`Watch`] waits for. Errors and hang-ups always count, as they do for `poll`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// `POLLIN`.
    Read,
    /// `POLLOUT`.
    Write,
    /// Nothing else: there is nothing to write, but the reader may go away.
    Hangup,
}

/// A descriptor that a connection is waiting on.
#[derive(Clone, Copy, Debug)]
pub struct Watch<'a> {
    /// The descriptor. Only the connection may read or write it.
    pub fd: BorrowedFd<'a>,
    /// What it waits for.
    pub interest: Interest,
}

/// Something that a host's `poll`, epoll or mio loop can drive: a connection or an MCP client.
///
/// Wait until one of its [`watches`](Self::watches) is ready or its [`deadline`](Self::deadline) has
/// come, call its `step`, and ask for both again. An edge-triggered loop can instead register each
/// descriptor once, for reading if its interest is `Read` and otherwise for writing.
pub trait Driven {
    /// The descriptors to wait on: at most four, and fewer as they close.
    fn watches(&self) -> impl Iterator<Item = Watch<'_>>;

    /// When to step even if no descriptor is ready. It is in the past while there is work to do.
    fn deadline(&self) -> Option<Instant>;

    /// A step whose events go to the `on_event` callback, with replies kept for later. Never blocks.
    fn tend(&mut self) -> io::Result<()>;

    /// Begins an orderly shutdown, which further steps carry out. Never blocks.
    fn begin_shutdown(&mut self);

    /// Whether the conversation has ended and the server's whole process group is gone.
    fn is_over(&self) -> bool;
}

/// Waits until at least one of `all` should be stepped, or until `until`.
///
/// This is one `poll` over their descriptors, for a host that has no loop of its own.
pub fn wait_any<'a, D: Driven + 'a>(
    all: impl IntoIterator<Item = &'a D>,
    until: Option<Instant>,
) -> io::Result<()> {
    wait_with(all, until, None)
}

pub(super) fn wait_with<'a, D: Driven + 'a>(
    all: impl IntoIterator<Item = &'a D>,
    mut until: Option<Instant>,
    extra: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let mut slots: Vec<Slot> = vec![Slot::read(extra)];
    for one in all {
        until = super::earliest(until, one.deadline());
        slots.extend(one.watches().map(|Watch { fd, interest }| match interest {
            Interest::Read => Slot::read(Some(fd)),
            Interest::Write | Interest::Hangup => {
                Slot::write(Some(fd), interest == Interest::Write)
            }
        }));
    }
    match until.map(|until| until.saturating_duration_since(Instant::now())) {
        Some(wait) if wait.is_zero() => Ok(()),
        None if slots.len() == 1 && extra.is_none() => Ok(()),
        wait => sys::poll(&mut slots, wait),
    }
}

/// Shuts many servers down at once, so that they share their grace periods.
///
/// Dropping them instead shuts them down one after another.
pub fn shutdown_all<'a, D: Driven + 'a>(
    all: impl IntoIterator<Item = &'a mut D>,
) -> io::Result<()> {
    let mut left: Vec<&mut D> = all.into_iter().collect();
    left.iter_mut().for_each(|one| one.begin_shutdown());
    loop {
        left.iter_mut().try_for_each(|one| one.tend())?;
        left.retain(|one| !one.is_over());
        if left.is_empty() {
            return Ok(());
        }
        wait_any(left.iter().map(|one| &**one), None)?;
    }
}

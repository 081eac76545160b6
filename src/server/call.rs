//! One request, as its handler sees it.

use std::fmt;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use serde::Serialize;

use super::lock;
use super::replies::Replies;
use crate::rpc::Json;

/// What the reading thread shares with a running handler.
#[derive(Debug, Default)]
pub(super) struct Control {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    cancelled: bool,
    progress: Option<f64>,
}

impl Control {
    pub fn cancel(&self) {
        lock(&self.state).cancelled = true;
        self.changed.notify_all();
    }

    pub fn is_cancelled(&self) -> bool {
        lock(&self.state).cancelled
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Progress<'a> {
    progress_token: Json<'a>,
    progress: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    total: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
}

/// Lets a handler report progress, and see that its call was cancelled.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub(super) control: &'a Control,
    /// The request's `_meta`, or `null`.
    pub(super) meta: Json<'a>,
    pub(super) replies: &'a Replies,
}

/// The client cancelled the call or went away, and will get no reply. Pass it on with `?`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cancelled;

impl<'a> Call<'a> {
    /// The request's `_meta`, or `null` if it has none.
    pub fn meta(&self) -> Json<'a> {
        self.meta
    }

    /// Whether the client has cancelled the call or gone away.
    pub fn is_cancelled(&self) -> bool {
        self.control.is_cancelled()
    }

    /// Sleeps, but wakes as soon as the call is cancelled.
    pub fn sleep(&self, duration: Duration) -> Result<(), Cancelled> {
        let waited =
            self.control
                .changed
                .wait_timeout_while(lock(&self.control.state), duration, |state| !state.cancelled);
        if waited.unwrap_or_else(PoisonError::into_inner).0.cancelled {
            Err(Cancelled)
        } else {
            Ok(())
        }
    }

    /// Reports progress, if the client asked for it. A value that does not increase is dropped.
    pub fn progress(&self, progress: f64, total: Option<f64>, message: Option<&str>) {
        let is_token =
            |token: &Json<'_>| matches!(token.as_bytes().first(), Some(b'"' | b'-' | b'0'..=b'9'));
        let Some(progress_token) = self.meta.get("progressToken").filter(is_token) else { return };
        let mut state = lock(&self.control.state);
        if state.cancelled
            || !progress.is_finite()
            || state.progress.is_some_and(|last| progress <= last)
        {
            return;
        }
        state.progress = Some(progress);
        drop(state);
        let total = total.filter(|total| total.is_finite());
        self.replies.notify(
            "notifications/progress",
            &Progress { progress_token, progress, total, message },
        );
    }
}

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the call was cancelled")
    }
}

impl std::error::Error for Cancelled {}

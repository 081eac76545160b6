//! The calls that await an answer, and their deadlines. The time is always passed in.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, Hasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Json;
use crate::sys::after;

/// How many method names are remembered.
const METHODS: usize = 64;

/// The id of one of the host's own requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RequestId(pub(crate) u64);

impl RequestId {
    /// Reads an id as peers echo it: `7`, `"7"` or `7.0`.
    #[inline]
    pub(crate) fn read(id: Json<'_>) -> Option<Self> {
        let ([b'"', digits @ .., b'"'] | [digits @ .., b'.', b'0'] | digits) = id.as_bytes();
        let add = |sum: u64, digit: &u8| {
            digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0'))
        };
        (1..19).contains(&digits.len()).then(|| digits.iter().try_fold(0, add))?.map(Self)
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<RequestId> for u64 {
    fn from(id: RequestId) -> u64 {
        id.0
    }
}

/// A map for ids. The host picks the keys, so they need no defence against collisions.
pub(crate) type IdMap<T> = HashMap<RequestId, T, BuildHasherDefault<IdHasher>>;

#[derive(Default)]
pub(crate) struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, id: u64) {
        self.0 = (self.0 ^ id).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Debug)]
pub(crate) struct Call {
    pub method: Arc<str>,
    pub started: Instant,
    pub deadline: Instant,
}

#[derive(Debug)]
pub(crate) struct Pending {
    calls: IdMap<Call>,
    /// Every id in `first..next` has been used.
    first: u64,
    next: u64,
    /// No deadline is earlier than this, so most rounds need not look at any call.
    earliest: Option<Instant>,
    /// The methods called lately, shared so that a call allocates nothing.
    methods: Vec<Arc<str>>,
}

impl Pending {
    /// Ids start at a random point, so that a reply logged from some other conversation does not
    /// pass for ours. It is far above the ids that others count up from, and fits an `i32`.
    pub fn new() -> Self {
        let first = (1 << 20) + RandomState::new().hash_one(()) % ((1 << 30) - (1 << 20));
        Self { calls: IdMap::default(), first, next: first, earliest: None, methods: Vec::new() }
    }

    pub fn next_id(&self) -> RequestId {
        RequestId(self.next)
    }

    pub fn begin(&mut self, method: &str, now: Instant, timeout: Duration) -> RequestId {
        let method =
            self.methods.iter().find(|known| ***known == *method).cloned().unwrap_or_else(|| {
                self.methods.truncate(METHODS - 1);
                self.methods.insert(0, method.into());
                self.methods[0].clone()
            });
        let (id, deadline) = (self.next_id(), after(now, timeout));
        self.next += 1;
        self.calls.insert(id, Call { method, started: now, deadline });
        self.note(deadline);
        id
    }

    #[inline]
    pub fn end(&mut self, id: RequestId) -> Option<Call> {
        let call = self.calls.remove(&id);
        if self.calls.is_empty() {
            self.earliest = None;
        }
        call
    }

    /// Ends a call that [`due`](Self::due) named, unless its deadline has moved since.
    pub fn end_if_due(&mut self, id: RequestId, now: Instant) -> Option<Call> {
        self.calls.get(&id).filter(|call| call.deadline <= now)?;
        self.end(id)
    }

    pub fn contains(&self, id: RequestId) -> bool {
        self.calls.contains_key(&id)
    }

    pub fn len(&self) -> usize {
        self.calls.len()
    }

    pub fn has_used(&self, id: RequestId) -> bool {
        (self.first..self.next).contains(&id.0)
    }

    /// Whether a request is one of our own, which the peer has printed back.
    pub fn is_echo(&self, id: Json<'_>, method: Json<'_>) -> bool {
        RequestId::read(id).is_some_and(|id| self.has_used(id))
            && self.methods.iter().any(|ours| method.is_string(ours))
    }

    /// Moves a call's deadline on to `deadline`, but never back.
    #[cfg(any(feature = "mcp", test))]
    pub fn extend(&mut self, id: RequestId, deadline: Instant) {
        if let Some(call) = self.calls.get_mut(&id) {
            call.deadline = deadline.max(call.deadline);
        }
    }

    /// Moves every deadline, for time that should not count against the peer.
    #[cfg(any(feature = "mcp", test))]
    pub fn postpone(&mut self, by: Duration) {
        self.calls.values_mut().for_each(|call| {
            (call.started, call.deadline) = (call.started + by, call.deadline + by)
        });
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.earliest
    }

    /// The calls whose deadline is at or before `now`, or with `None` all calls, oldest first.
    pub fn due(&mut self, now: Option<Instant>) -> Vec<RequestId> {
        let is_due = |deadline: Instant| now.is_none_or(|now| deadline <= now);
        if !self.earliest.is_some_and(is_due) {
            return Vec::new();
        }
        self.earliest = self.calls.values().map(|call| call.deadline).min();
        let mut due: Vec<RequestId> = self
            .calls
            .iter()
            .filter(|(_, call)| is_due(call.deadline))
            .map(|(id, _)| *id)
            .collect();
        due.sort_unstable();
        due
    }

    fn note(&mut self, deadline: Instant) {
        self.earliest = Some(self.earliest.map_or(deadline, |earliest| earliest.min(deadline)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_fall_due_by_their_own_deadlines() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let mut pending = Pending::new();
        let [slow, quick, extended] =
            [9, 2, 2].map(|timeout| pending.begin("m", start, seconds(timeout)));
        pending.extend(extended, start + seconds(5));
        assert_eq!(pending.due(Some(start + seconds(1))), []);
        assert_eq!(pending.due(Some(start + seconds(2))), [quick]);
        pending.end(quick);
        pending.postpone(seconds(1));
        assert_eq!(pending.due(Some(start + seconds(5))), []);
        assert_eq!(pending.deadline(), Some(start + seconds(6)));
        assert_eq!(pending.due(None), [slow, extended]);
    }

    #[test]
    fn ids_are_read_as_peers_echo_them() {
        let read = |text: &str| RequestId::read(Json::new(text.as_bytes())).map(u64::from);
        assert_eq!(["7", "\"7\"", "7.0"].map(read), [Some(7); 3]);
        assert_eq!(
            ["", "\"\"", "\"", "-7", "7.5", "null", "99999999999999999999"].map(read),
            [None; 7]
        );
    }
}

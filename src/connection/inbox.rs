//! From bytes that were read to events. No I/O.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::time::Instant;

use super::evidence::{EXCERPT, STDERR_TAIL, Tail};
use super::{Closed, Error, Event, Evidence};
use crate::frame::{Frame, Splitter};
use crate::rpc::{
    Bytes, Call, Direction, Finding, Flaw, Items, Json, Kind, Message, Outbox, Recovery, RequestId,
    Route, RpcError,
};

const STDERR_LINE_LIMIT: usize = 64 * 1024;
/// As much as can have been waiting in a pipe.
const MOST_OVERTIME: usize = 256 * 1024;

/// An [`Event`] that borrows nothing, so that a wait loop can hold it.
#[derive(Debug)]
pub(super) enum Item {
    /// A result: the message, and the payload's range in it.
    Answer(RequestId, Bytes, Range<usize>),
    Failure(RequestId, Error),
    Call(Route, Bytes),
    Stderr(Range<usize>),
    Noise(Bytes),
    Unmatched(Bytes),
    TooLong,
    Closed(Error),
}

impl Item {
    pub fn request(&self) -> Option<RequestId> {
        if let Item::Answer(id, ..) | Item::Failure(id, _) = self { Some(*id) } else { None }
    }
}

#[derive(Debug)]
pub(super) struct Inbox {
    pub stdout: Splitter,
    stderr: Splitter,
    /// The batch being unpacked, and its line.
    batch: Option<(Items, Range<usize>)>,
    recovery: Recovery,
    /// When the last read was. Deadlines go by this, so an answer that is in hand is never late.
    now: Instant,
    /// Calls to fail once all that was read has been delivered.
    due: VecDeque<RequestId>,
    /// Something has been read, or time has passed, since `due` was worked out.
    fresh: bool,
    /// The size of this round's read if it filled its space, so that more may be waiting. Else 0.
    full_read: usize,
    /// How much has been read past a deadline, to see whether the answer was in the pipe in time.
    overtime: usize,
    closed: Option<Closed>,
    announced: bool,
    /// Keeps the copy that the current event borrows, if it borrows one.
    lent: Vec<u8>,
    noise: Tail<EXCERPT>,
    unmatched: Tail<EXCERPT>,
    stderr_tail: Tail<STDERR_TAIL>,
    /// The start of a last line that the end of stdout cut short.
    cut_short: Option<String>,
}

impl Inbox {
    pub fn new() -> Self {
        Self {
            stdout: Splitter::new(),
            stderr: Splitter::with_limit(STDERR_LINE_LIMIT),
            batch: None,
            recovery: Recovery::default(),
            now: Instant::now(),
            due: VecDeque::new(),
            fresh: false,
            full_read: 0,
            overtime: 0,
            closed: None,
            announced: false,
            lent: Vec::new(),
            noise: Tail::default(),
            unmatched: Tail::default(),
            stderr_tail: Tail::default(),
            cut_short: None,
        }
    }

    /// Call this, and the other reads, only once [`next`](Self::next) has returned `None`.
    pub fn read_stdout(&mut self, mut pipe: impl Read) -> io::Result<usize> {
        let space = self.stdout.space();
        let count = pipe.read(space)?;
        self.full_read = if count == space.len() { count } else { 0 };
        self.stdout.filled(count);
        Ok(count)
    }

    pub fn read_stderr(&mut self, mut pipe: impl Read) -> io::Result<usize> {
        let space = self.stderr.space();
        let count = pipe.read(space)?;
        self.stderr_tail.push(&space[..count]);
        self.stderr.filled(count);
        Ok(count)
    }

    /// Ends a round of I/O. `closed` says that nothing more will be answered.
    pub fn end_round(&mut self, now: Instant, closed: Option<Closed>) {
        (self.now, self.fresh) = (now, true);
        self.closed = closed;
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.recovery.deadline()
    }

    /// Set once the host has been told.
    pub fn closed(&self) -> Option<Closed> {
        self.closed.filter(|_| self.announced)
    }

    #[inline]
    pub fn next(&mut self, outbox: &mut Outbox) -> Option<Item> {
        loop {
            let item = if let Some(finding) = self.recovery.findings.pop_front() {
                self.settle(finding, outbox)
            } else if self.batch.is_some() {
                self.next_in_batch(outbox)
            } else if let Some(frame) = self.stdout.next_range() {
                self.examine(frame, outbox)
            } else if let Some(frame) = self.stderr.next_range() {
                if let Frame::Line(line) | Frame::TooLong(line) = frame {
                    Some(Item::Stderr(line))
                } else {
                    None
                }
            } else if let Some(id) = self.due.pop_front() {
                self.expire(id, outbox)
            } else if self.fresh {
                self.look_at_the_clock(outbox);
                None
            } else {
                self.lent = Vec::new();
                let cause =
                    self.closed.filter(|_| !std::mem::replace(&mut self.announced, true))?;
                Some(Item::Closed(self.closed_error(cause)))
            };
            if item.is_some() {
                return item;
            }
        }
    }

    #[inline]
    fn examine(&mut self, frame: Frame<Range<usize>>, outbox: &mut Outbox) -> Option<Item> {
        let (buffer, limit) = (self.stdout.bytes(), self.stdout.limit());
        let range = match frame {
            Frame::Line(range) => range,
            Frame::TooLong(head) => {
                self.noise.push_line(&buffer[head.clone()]);
                self.recovery.give_up(&outbox.pending);
                self.recovery.too_long(&buffer[head], limit);
                return Some(Item::TooLong);
            }
            Frame::Skipped(tail) => {
                self.recovery.skipped(&buffer[tail], limit);
                return None;
            }
        };
        let line = &buffer[range.clone()];
        if let Some(tap) = &mut outbox.tap {
            tap(Direction::Received, line);
        }
        let is_free = !self.recovery.claims(line);
        match Route::scan(line) {
            Ok(route) if self.recovery.block().is_empty() => {
                return self.deliver(route, Bytes::Lent(range), outbox);
            }
            Ok(route) if is_free => {
                self.recovery.give_up(&outbox.pending);
                self.recovery.findings.push_back(Finding::Message(route, Bytes::Lent(range)));
            }
            _ if is_free && is_batch(line) => {
                self.recovery.give_up(&outbox.pending);
                self.batch = Some((Items::of_array(0), range));
            }
            // A quarter, so that the buffer and a growing block stay under twice the limit.
            _ => self.recovery.feed(buffer, range, limit / 4, &outbox.pending, self.now),
        }
        None
    }

    fn next_in_batch(&mut self, outbox: &mut Outbox) -> Option<Item> {
        let (mut items, line) = self.batch.take()?;
        let text = &self.stdout.bytes()[line.clone()];
        let (_, element) = items.next(text).ok()??;
        let bytes = Bytes::Lent(line.start + element.start..line.start + element.end);
        let route = Route::scan(&text[element]);
        self.batch = Some((items, line));
        match route {
            Ok(route) => self.deliver(route, bytes, outbox),
            Err(_) => Some(self.noise(bytes)),
        }
    }

    #[inline]
    fn deliver(&mut self, route: Route, bytes: Bytes, outbox: &mut Outbox) -> Option<Item> {
        let text = bytes.get(self.stdout.bytes());
        let part = |range: &Range<usize>| Json::new(&text[range.clone()]);
        let id = match route.kind {
            Kind::Request if outbox.pending.is_echo(part(&route.id), part(&route.method)) => {
                return Some(self.noise(bytes));
            }
            Kind::Request | Kind::Notification => return Some(Item::Call(route, bytes)),
            Kind::Result | Kind::Error => {
                RequestId::read(part(&route.id)).filter(|&id| outbox.pending.has_used(id))
            }
        };
        let Some(id) = id else {
            self.unmatched.push_line(text);
            return Some(Item::Unmatched(bytes));
        };
        outbox.pending.end(id)?;
        Some(match route.kind {
            Kind::Error => Item::Failure(id, refusal(part(&route.payload), self.stdout.limit())),
            _ => Item::Answer(id, bytes, route.payload),
        })
    }

    fn settle(&mut self, finding: Finding, outbox: &mut Outbox) -> Option<Item> {
        match finding {
            Finding::Message(route, bytes) => self.deliver(route, bytes, outbox),
            Finding::Noise(bytes) if self.cut_short.is_some() => Some(Item::Noise(bytes)),
            Finding::Noise(bytes) => Some(self.noise(bytes)),
            // The server's end explains this better, and fails the call next.
            Finding::Broken(_, Flaw::CutShort) if self.cut_short.is_some() => None,
            Finding::Broken(id, flaw) => {
                let method = outbox.pending.end(id)?.method.to_string();
                Some(Item::Failure(id, Error::Damaged { method, flaw }))
            }
        }
    }

    fn noise(&mut self, bytes: Bytes) -> Item {
        self.noise.push_line(bytes.get(self.stdout.bytes()));
        Item::Noise(bytes)
    }

    /// With all whole lines delivered: deals with what is unfinished, then with what is overdue.
    fn look_at_the_clock(&mut self, outbox: &mut Outbox) {
        let is_quiet = self.stdout.unfinished().is_empty();
        let is_impatient = self.recovery.deadline().is_some_and(|deadline| deadline <= self.now);
        if self.closed.is_some() && self.cut_short.is_none() {
            let is_whole = Route::scan(self.stdout.unfinished()).is_ok();
            self.cut_short = Some(if is_whole { String::new() } else { self.unfinished() });
            self.stdout.finish();
            self.stderr.finish();
        } else if is_impatient && !is_quiet {
            self.recovery.be_patient();
        } else if is_impatient || (self.closed.is_some() && !self.recovery.block().is_empty()) {
            self.recovery.give_up(&outbox.pending);
        } else {
            let (now, full_read) = (
                Some(self.now).filter(|_| self.closed.is_none()),
                std::mem::take(&mut self.full_read),
            );
            self.fresh = false;
            if full_read > 0
                && self.overtime < MOST_OVERTIME
                && outbox.pending.deadline().is_some_and(|first| Some(first) <= now)
            {
                self.overtime += full_read;
            } else {
                self.overtime = 0;
                self.due.extend(outbox.pending.due(now));
            }
        }
    }

    fn expire(&mut self, id: RequestId, outbox: &mut Outbox) -> Option<Item> {
        if let Some(cause) = self.closed {
            return outbox.pending.end(id).map(|_| Item::Failure(id, self.closed_error(cause)));
        }
        let Call { method, started, deadline } = outbox.pending.end_if_due(id, self.now)?;
        let evidence = Box::new(self.evidence(outbox.queued()));
        Some(Item::Failure(
            id,
            Error::Timeout { method: method.to_string(), waited: deadline - started, evidence },
        ))
    }

    pub fn closed_error(&self, cause: Closed) -> Error {
        Error::Closed { cause, evidence: Box::new(self.evidence(0)) }
    }

    pub fn evidence(&self, unsent: usize) -> Evidence {
        let (noise, unmatched, stderr) =
            (self.noise.text(), self.unmatched.text(), self.stderr_tail.text());
        Evidence {
            noise,
            unfinished: self.cut_short.clone().unwrap_or_else(|| self.unfinished()),
            unmatched,
            stderr,
            unsent,
        }
    }

    fn unfinished(&self) -> String {
        let bytes: Vec<u8> = self
            .recovery
            .block()
            .iter()
            .chain(self.stdout.unfinished())
            .take(EXCERPT)
            .copied()
            .collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Makes a reply independent of the read buffer, so that it can wait for its caller.
    pub fn detach(&self, item: Item) -> Item {
        let Item::Answer(id, bytes @ Bytes::Lent(_), payload) = item else { return item };
        let copy = bytes.get(self.stdout.bytes())[payload.clone()].to_vec();
        Item::Answer(id, Bytes::Owned(copy), 0..payload.len())
    }

    #[inline]
    pub fn lend(&mut self, item: Item) -> Event<'_> {
        match item {
            Item::Answer(id, bytes, payload) => {
                Event::Reply { id, result: Ok(Json::new(&self.hold(bytes)[payload])) }
            }
            Item::Failure(id, error) => Event::Reply { id, result: Err(error) },
            Item::Call(route, bytes) => {
                let line = self.hold(bytes);
                match route.lend(line) {
                    Message::Request { id, method, params } => {
                        Event::Request { id, method, params }
                    }
                    Message::Notification { method, params } => {
                        Event::Notification { method, params }
                    }
                    Message::Result { .. } | Message::Error { .. } => {
                        Event::Unmatched(Json::new(line))
                    }
                }
            }
            Item::Stderr(line) => Event::Stderr(&self.stderr.bytes()[line]),
            Item::Noise(bytes) => Event::Noise(self.hold(bytes)),
            Item::Unmatched(bytes) => Event::Unmatched(Json::new(self.hold(bytes))),
            Item::TooLong => Event::TooLong { limit: self.stdout.limit() },
            Item::Closed(error) => Event::Closed(error),
        }
    }

    #[inline]
    fn hold(&mut self, bytes: Bytes) -> &[u8] {
        match bytes {
            Bytes::Lent(range) => &self.stdout.bytes()[range],
            Bytes::Owned(bytes) => {
                self.lent = bytes;
                &self.lent
            }
        }
    }
}

/// Whether a line is a whole array that holds a message.
fn is_batch(line: &[u8]) -> bool {
    let (mut items, mut found) = (Items::of_array(0), false);
    loop {
        match items.next(line) {
            Ok(Some((_, element))) => found = found || Route::scan(&line[element]).is_ok(),
            Ok(None) => return found,
            Err(_) => return false,
        }
    }
}

/// The server's error. One that is not a proper error object is still its refusal, and is quoted.
#[cold]
fn refusal(error: Json<'_>, line_limit: usize) -> Error {
    // A parsed `Value` can take many times the memory of its text.
    let parsed = (error.as_bytes().len() <= STDERR_TAIL.max(line_limit / 128))
        .then(|| error.parse().ok())
        .flatten();
    Error::Rpc(Box::new(parsed.unwrap_or_else(|| {
        let code = error
            .get("code")
            .and_then(|code| str::from_utf8(code.as_bytes()).ok()?.parse().ok())
            .unwrap_or(RpcError::INTERNAL_ERROR);
        RpcError::new(
            code,
            String::from_utf8_lossy(&error.as_bytes()[..error.as_bytes().len().min(STDERR_TAIL)]),
        )
    })))
}

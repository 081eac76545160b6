//! A client's settings.

use std::time::Duration;

use serde_json::{Value, json};

use super::input::Handler;
use super::{Client, Era, Error, Event, Input};
use crate::connection::{DEFAULT_TIMEOUT, Limits};
use crate::process::Command;
use crate::rpc::{Direction, Json, RpcError, Tap};

pub(super) type Callback = Box<dyn FnMut(Event<'_>) + Send>;

/// What the protocol logic needs to know.
pub(super) struct Settings {
    pub identity: Value,
    pub era: Option<Era>,
    pub timeout: Duration,
    pub ceiling: Duration,
    pub startup_timeout: Duration,
    pub handler: Handler,
}

/// Settings for a [`Client`]. The defaults suit most hosts.
///
/// ```no_run
/// use forkline::mcp::{Client, Event, Input};
/// use forkline::{Command, Printable};
/// use serde_json::json;
///
/// let client = Client::builder()
///     .identity("my-host", "1.0")
///     .on_event(|event| if let Event::Stderr(line) = event { eprintln!("{}", Printable(line)) })
///     .on_input(&[Input::Elicitation], |_, _form| Ok(json!({"action": "decline"})))
///     .connect(&Command::new("my-server"))?;
/// # Ok::<(), forkline::mcp::Error>(())
/// ```
#[must_use]
pub struct Builder {
    pub(super) settings: Settings,
    pub(super) limits: Limits,
    pub(super) on_event: Option<Callback>,
    pub(super) tap: Option<Tap>,
}

impl Default for Builder {
    fn default() -> Self {
        let settings = Settings {
            identity: json!({"name": "forkline", "version": env!("CARGO_PKG_VERSION")}),
            era: None,
            timeout: DEFAULT_TIMEOUT,
            ceiling: Duration::from_secs(600),
            startup_timeout: Duration::from_secs(120),
            handler: Handler::default(),
        };
        Self {
            settings,
            limits: Limits { message: 10 * 1024 * 1024, ..Limits::default() },
            on_event: None,
            tap: None,
        }
    }
}

impl Builder {
    /// The name and version that the host gives for itself.
    pub fn identity(mut self, name: &str, version: &str) -> Self {
        self.settings.identity = json!({"name": name, "version": version});
        self
    }

    /// Speaks one era only. `Legacy` goes straight to `initialize`. `Modern` still asks
    /// `server/discover` for the server's capabilities, but never falls back.
    pub fn era(mut self, era: Era) -> Self {
        self.settings.era = Some(era);
        self
    }

    /// How long a request may go without an answer or progress. Default: 60 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How long progress and input rounds can keep a request alive in all. Default: 10 minutes.
    pub fn progress_ceiling(mut self, ceiling: Duration) -> Self {
        self.settings.ceiling = ceiling;
        self
    }

    /// How long the server may take to start, downloads included. Default: 2 minutes.
    pub fn startup_timeout(mut self, timeout: Duration) -> Self {
        self.settings.startup_timeout = timeout;
        self
    }

    /// The longest request sent. Default: 10 MiB, past which TypeScript servers stop answering.
    pub fn request_limit(mut self, bytes: usize) -> Self {
        self.limits.message = bytes;
        self.limits.queue = self.limits.queue.max(bytes);
        self
    }

    /// The longest line accepted from the server. Default: 64 MiB.
    pub fn line_limit(mut self, bytes: usize) -> Self {
        self.limits.line = bytes;
        self
    }

    /// Receives every event but replies while the client waits. Without it they are dropped.
    pub fn on_event(mut self, callback: impl FnMut(Event<'_>) + Send + 'static) -> Self {
        self.on_event = Some(Box::new(callback));
        self
    }

    /// Declares these kinds of input, and answers them in both eras.
    ///
    /// The handler gets the request's parameters and returns its result. The client does nothing
    /// else meanwhile, and the time does not count against any call.
    pub fn on_input(
        mut self,
        kinds: &[Input],
        handler: impl FnMut(Input, Json<'_>) -> Result<Value, RpcError> + Send + 'static,
    ) -> Self {
        self.settings.handler.kinds = kinds.to_vec();
        self.settings.handler.answer = Some(Box::new(handler));
        self
    }

    /// Declares a capability in full, such as `elicitation` with `{"form": {}, "url": {}}`.
    pub fn capability(mut self, name: &str, value: Value) -> Self {
        self.settings.handler.declared.insert(name.to_owned(), value);
        self
    }

    /// Shows `tap` every line sent and received.
    pub fn tap(mut self, tap: impl FnMut(Direction, &[u8]) + Send + 'static) -> Self {
        self.tap = Some(Box::new(tap));
        self
    }

    /// Starts the server, and waits until it is ready.
    pub fn connect(self, command: &Command) -> Result<Client, Error> {
        let mut client = self.start(command)?;
        client.ready()?;
        Ok(client)
    }

    /// Starts the server and begins to connect, without waiting. Follow with [`Client::step`],
    /// [`Client::ready`] or [`Client::share`].
    pub fn start(self, command: &Command) -> Result<Client, Error> {
        Client::start(self, command)
    }
}

//! JSON-RPC 2.0: messages borrowed from a line, an outbox, and pending calls. No I/O.
//!
//! ```
//! use forkline::rpc::Message;
//!
//! let line = br#"{"result":{"name":"ada"},"jsonrpc":"2.0","id":7}"#;
//! let Message::Result { id, result } = Message::parse(line)? else { panic!() };
//! assert_eq!(id.as_bytes(), b"7");
//! assert_eq!(result.get("name").unwrap().parse::<&str>()?, "ada");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod json;
mod message;
mod outbox;
mod pending;
mod queue;
mod recover;
mod scan;

pub use error::{Flaw, RpcError, SendError};
pub use json::{Json, JsonBuf};
pub use message::Message;
pub use outbox::{Direction, Outbox};
pub use pending::RequestId;

pub(crate) use message::{Envelope, Kind, Route};
pub(crate) use pending::{Call, Pending};
pub(crate) use queue::{DEFAULT_QUEUE_LIMIT, Queue};
pub(crate) use recover::{Bytes, Finding, Recovery};
pub(crate) use scan::Items;
#[cfg(feature = "mcp")]
pub(crate) use {outbox::Tap, pending::IdMap, queue::Draft};

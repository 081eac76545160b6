//! Why an MCP request failed.

use std::fmt;

use super::{Era, versions};
use crate::rpc::{RpcError, SendError};
use crate::{Printable, connection};

/// Why connecting or a request failed. A tool's own failure is not one of these: see
/// [`ToolResult::is_error`](super::ToolResult::is_error).
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The server refused the request with a protocol error.
    Rpc(Box<RpcError>),
    /// No usable answer came: the server did not start, died, timed out or sent a damaged reply.
    Transport(connection::Error),
    /// The request was not sent: it is too large, cannot be serialized, or the queue is full.
    Unsent(SendError),
    /// The two sides have no protocol revision in common.
    NoCommonVersion {
        /// What the client would accept.
        client: Vec<String>,
        /// What the server offers.
        server: Vec<String>,
    },
    /// The server's answer breaks the protocol, or asks for something that the host cannot give.
    /// The connection stays usable.
    Protocol(String),
    /// The host's input handler refused what the server needed to finish the call.
    InputRefused(Box<RpcError>),
    /// The client is still connecting, or could not connect, for the reason given.
    NotConnected(String),
}

impl Error {
    pub(super) fn no_common_version(era: Option<Era>, server: Vec<String>) -> Self {
        let client = versions().filter(|version| era.is_none_or(|era| Era::of(version) == era));
        Error::NoCommonVersion { client: client.map(String::from).collect(), server }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Rpc(error) => write!(f, "the server answered with {error}"),
            Error::Transport(error) => error.fmt(f),
            Error::Unsent(error) => error.fmt(f),
            Error::NoCommonVersion { client, server } => {
                write!(
                    f,
                    "no protocol version in common: the client speaks {client:?} and the server {server:?}"
                )
            }
            Error::Protocol(problem) => Printable(problem).fmt(f),
            Error::InputRefused(error) => {
                write!(f, "the host refused the input that the server asked for, with {error}")
            }
            Error::NotConnected(reason) => write!(f, "not connected: {reason}"),
        }
    }
}

impl std::error::Error for Error {}

impl From<connection::Error> for Error {
    fn from(error: connection::Error) -> Self {
        match error {
            connection::Error::Rpc(error) => Error::Rpc(error),
            connection::Error::Send(error) => Error::Unsent(error),
            connection::Error::Parse(_) => Error::Protocol(error.to_string()),
            error => Error::Transport(error),
        }
    }
}

impl From<SendError> for Error {
    fn from(error: SendError) -> Self {
        Error::Unsent(error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        connection::Error::Parse(error).into()
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Error::Transport(error.into())
    }
}

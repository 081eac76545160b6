//! Launch a server with pipe, fork, dup2 and execvp, and speak newline-delimited JSON-RPC to it,
//! with no async runtime. That is the stdio transport of the Model Context Protocol (MCP).

#[cfg(feature = "config")]
pub mod config;
pub mod connection;
pub mod frame;
#[cfg(feature = "mcp")]
pub mod mcp;
mod printable;
pub mod process;
pub mod rpc;
#[cfg(feature = "server")]
pub mod server;
mod sys;

pub use connection::{Connection, Error, Event};
pub use printable::Printable;
pub use process::Command;

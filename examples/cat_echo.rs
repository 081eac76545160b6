//! Starts `cat`, sends it one JSON-RPC request, and prints the line that comes back.

use std::error::Error;
use std::io::Write;

use forkline::Command;
use forkline::frame::Splitter;
use serde_json::json;

fn main() -> Result<(), Box<dyn Error>> {
    let mut cat = Command::new("cat").spawn()?;
    let mut stdin = cat.stdin.take().ok_or("no stdin")?;
    let mut stdout = cat.stdout.take().ok_or("no stdout")?;

    let (method, params) = (json!("getCapabilities"), json!({}));
    let request = format!(r#"{{"jsonrpc":"2.0","id":1,"method":{method},"params":{params}}}"#);
    stdin.write_all((request + "\n").as_bytes())?;

    let mut splitter = Splitter::new();
    let line = splitter.read_line(&mut stdout)?.ok_or("cat closed its stdout")?;
    println!("Received from server: {}", str::from_utf8(line)?);

    drop(stdin);
    cat.shutdown();
    Ok(())
}

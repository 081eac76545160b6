//! A minimal host on forkline, for `footprint`: it calls the given server's `echo` 10,000 times.

use forkline::{Command, mcp::Client};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut client =
        Client::connect(Command::new(std::env::args().nth(1).ok_or("no server")?).arg("bare"))?;
    for _ in 0..10_000 {
        assert_eq!(client.call_tool("echo", serde_json::json!({"text": "hi"}))?.content.len(), 1);
    }
    print!("{}", std::fs::read_to_string("/proc/self/status")?);
    Ok(())
}

//! The same host on rmcp.

use rmcp::{ServiceExt, model::CallToolRequestParams, transport::TokioChildProcess};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut command = tokio::process::Command::new(std::env::args().nth(1).ok_or("no server")?);
    command.arg("bare");
    let client = ().serve(TokioChildProcess::new(command)?).await?;
    for _ in 0..10_000 {
        let arguments = [("text".to_owned(), serde_json::json!("hi"))].into_iter().collect();
        assert_eq!(
            client
                .call_tool(CallToolRequestParams::new("echo").with_arguments(arguments))
                .await?
                .content
                .len(),
            1
        );
    }
    print!("{}", std::fs::read_to_string("/proc/self/status")?);
    Ok(())
}

//! A stdio MCP server with three tools.
//!
//! ```sh
//! echo '{"jsonrpc":"2.0","id":1,"method":"tools/list"}' | cargo run -q --features server --example tool_server
//! ```

use std::time::Duration;

use forkline::server::{Call, Output, Server, ToolError, claim_stdio};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Deserialize, JsonSchema)]
struct Echo {
    /// The text to return.
    text: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Convert {
    /// The temperature.
    value: f64,
    /// The unit that it is in.
    from: Unit,
    /// The unit that is wanted.
    #[serde(default)]
    to: Unit,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Unit {
    #[default]
    Celsius,
    Fahrenheit,
    Kelvin,
}

#[derive(Deserialize, JsonSchema)]
struct Wait {
    /// How long to wait.
    #[schemars(range(min = 0, max = 3600))]
    seconds: f64,
}

fn echo(Echo { text }: Echo, _: Call<'_>) -> Result<String, ToolError> {
    // This would corrupt the protocol, had stdout not been pointed at stderr.
    println!("echo: {} bytes", text.len());
    Ok(text)
}

fn convert(Convert { value, from, to }: Convert, _: Call<'_>) -> Result<Output, ToolError> {
    let (celsius, absolute_zero) = match from {
        Unit::Celsius => (value, -273.15),
        Unit::Fahrenheit => ((value - 32.0) / 1.8, -459.67),
        Unit::Kelvin => (value - 273.15, 0.0),
    };
    if value < absolute_zero {
        return Err("value: it is below absolute zero".into());
    }
    let converted = match to {
        Unit::Celsius => celsius,
        Unit::Fahrenheit => celsius * 1.8 + 32.0,
        Unit::Kelvin => celsius + 273.15,
    };
    // Rounding hides binary noise such as 98.60000000000001, and adding zero turns -0 into 0.
    let rounded = (converted * 1e9).round() / 1e9 + 0.0;
    if !rounded.is_finite() {
        return Err("value: it is too large to convert".into());
    }
    Ok(Output::structured(json!({"value": rounded, "unit": to}))?)
}

fn wait(Wait { seconds }: Wait, call: Call<'_>) -> Result<String, ToolError> {
    let steps = (seconds * 4.0).ceil();
    for step in 1..=steps as u32 {
        call.sleep(Duration::from_secs_f64(seconds / steps))?;
        call.progress(seconds * f64::from(step) / steps, Some(seconds), None);
    }
    Ok(format!("waited {seconds} seconds"))
}

fn main() -> std::io::Result<()> {
    claim_stdio()?;
    Server::new("tool_server", env!("CARGO_PKG_VERSION"))
        .tool("echo", "Returns its text", echo)
        .tool("convert", "Converts a temperature between units", convert)
        .tool("wait", "Waits, reporting progress, until it is done or cancelled", wait)
        .serve_stdio()
}

//! What a tool returns.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::Value;

/// A tool's result: blocks of text and images, and perhaps structured content.
///
/// A `String` or `&str` converts into one.
///
/// ```
/// use forkline::server::Output;
///
/// let picture = Output::from("A single pixel:").image(b"GIF89a", "image/gif");
/// let data = Output::structured(serde_json::json!({"celsius": 21.5}))?;
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
pub struct Output {
    content: Vec<Block>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) structured_content: Option<Value>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_error: bool,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Block {
    Text { text: String },
    Image { data: String, mime_type: String },
}

impl Output {
    /// Structured content, with its JSON as a text block for clients that read only those.
    pub fn structured(value: impl Serialize) -> serde_json::Result<Self> {
        let (text, value) = (serde_json::to_string(&value)?, serde_json::to_value(value)?);
        Ok(Self { structured_content: Some(value), ..text.into() })
    }

    /// Adds a block of text.
    pub fn text(mut self, text: impl Into<String>) -> Self {
        self.content.push(Block::Text { text: text.into() });
        self
    }

    /// Adds an image, given as the bytes of its file.
    pub fn image(mut self, bytes: &[u8], mime_type: &str) -> Self {
        self.content.push(Block::Image {
            data: BASE64_STANDARD.encode(bytes),
            mime_type: mime_type.into(),
        });
        self
    }

    /// Marks the result as the tool's own failure, for one that needs more than an error's text.
    pub fn failed(self) -> Self {
        Self { is_error: true, ..self }
    }
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self::default().text(text)
    }
}

impl From<&str> for Output {
    fn from(text: &str) -> Self {
        Self::default().text(text)
    }
}

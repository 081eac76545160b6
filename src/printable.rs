//! Showing a peer's text to a person.

use std::fmt::{self, Write};

/// Displays bytes so that they cannot drive a terminal.
///
/// Control characters, bidirectional overrides and invalid UTF-8 are written as escapes. Tabs and
/// line ends (LF or CRLF) are kept.
///
/// ```
/// assert_eq!(forkline::Printable(b"\x1b[2Jhi\xff").to_string(), r"\u001b[2Jhi\xff");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Printable<T>(pub T);

impl<T: AsRef<[u8]>> fmt::Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.as_ref().utf8_chunks() {
            let mut characters = chunk.valid().chars().peekable();
            while let Some(character) = characters.next() {
                let is_layout =
                    matches!((character, characters.peek()), ('\n' | '\t', _) | ('\r', Some('\n')));
                let reorders =
                    matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
                if (character.is_control() && !is_layout) || reorders {
                    write!(f, "\\u{:04x}", u32::from(character))?;
                } else {
                    f.write_char(character)?;
                }
            }
            chunk.invalid().iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))?;
        }
        Ok(())
    }
}

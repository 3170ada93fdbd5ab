//! The only module that knows the YAML library.

use serde::de::DeserializeOwned;
pub use serde_saphyr::Spanned;

use super::Error;

/// A value and the line that it came from. One from a flag has none.
#[derive(Clone, Debug)]
pub struct Located<T> {
    pub value: T,
    pub line: Option<u64>,
}

pub fn read<T: DeserializeOwned>(text: &[u8]) -> Result<T, Error> {
    // A snippet would quote nearby lines, secrets included.
    let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true };
    serde_saphyr::from_reader_with_options(text, options).map_err(|error| {
        let line = error.location().map(|location| location.line());
        let mut failure = match error.original_error() {
            serde_saphyr::Error::SerdeUnknownField { field, expected, .. } => Error::new(
                line,
                format!("unknown key `{}`: {}", field.escape_debug(), suggest(field, expected)),
            ),
            _ if let Some(line) = undecodable_line(text) => {
                Error::new(Some(line), "this line is not UTF-8: save the file as UTF-8")
            }
            _ => {
                let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
                let message =
                    message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
                Error::new(line, message)
            }
        };
        // It comes with text copied from a web page, and no editor shows it.
        if let Some(at) = memchr::memmem::find(text, "\u{a0}".as_bytes()) {
            let line = memchr::memchr_iter(b'\n', &text[..at]).count() + 1;
            failure.message +=
                &format!(" (line {line} has a non-breaking space: retype it as a plain one)");
        }
        failure
    })
}

/// The library calls this an "IO error". It does read UTF-16 that has a byte-order mark.
fn undecodable_line(text: &[u8]) -> Option<u64> {
    let good = &text[..std::str::from_utf8(text).err()?.valid_up_to()];
    let is_utf16 = matches!(text, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]);
    (!is_utf16).then(|| memchr::memchr_iter(b'\n', good).count() as u64 + 1)
}

/// The valid word nearest to `given`, and the others.
pub fn suggest(given: &str, valid: &[&str]) -> String {
    let nearest =
        valid.iter().min_by_key(|word| strsim::damerau_levenshtein(&given.to_lowercase(), word));
    match nearest {
        Some(nearest) => format!("did you mean `{nearest}`? Valid here: {}", valid.join(", ")),
        None => "none is valid here".to_owned(),
    }
}

impl<T> From<Spanned<T>> for Located<T> {
    fn from(spanned: Spanned<T>) -> Self {
        Self { line: Some(spanned.referenced.line()), value: spanned.value }
    }
}

impl From<&str> for Located<String> {
    fn from(value: &str) -> Self {
        Self { value: value.to_owned(), line: None }
    }
}

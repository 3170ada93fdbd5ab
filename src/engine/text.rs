//! Outside text, made safe to put in a header, a log line or a terminal.

/// `text` as one line of ASCII, cut off with `...` after `limit` characters.
pub fn printable(text: &str, limit: usize) -> String {
    let mut chars = text.chars().map(|c| match c {
        ' '..='~' => c,
        _ if c.is_whitespace() => ' ',
        _ => '?',
    });
    let mut line: String = chars.by_ref().take(limit).collect();
    if chars.next().is_some() {
        line.push_str("...");
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_breaks_and_escapes_do_not_survive() {
        assert_eq!(printable("a\r\nb\x1b[2Jé", 20), "a  b?[2J?");
    }

    #[test]
    fn only_text_past_the_limit_is_marked() {
        assert_eq!(printable("abc", 3), "abc");
        assert_eq!(printable("abcd", 3), "abc...");
    }
}

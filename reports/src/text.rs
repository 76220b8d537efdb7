//! Makes text from suites, compilers and backends safe to show.

/// Replaces control characters, which could rewrite a terminal or ruin an XML file.
pub(crate) fn printable(text: &str) -> String {
    let unsafe_char = |c: char| (c.is_control() && !matches!(c, '\n' | '\t')) || matches!(c, '\u{FFFE}' | '\u{FFFF}');
    text.replace("\r\n", "\n").replace(unsafe_char, "\u{FFFD}")
}

/// Keeps a CI system from obeying a log. GitHub takes `::` for a command even after spaces, and `##[` anywhere.
pub(crate) fn inert(text: &str) -> String {
    let line = |line: &str| {
        let line = if line.trim_start().starts_with("::") { line.replacen("::", "\\::", 1) } else { line.to_owned() };
        line.replace("##[", "##\\[")
    };
    printable(text).split('\n').map(line).collect::<Vec<_>>().join("\n")
}

pub fn one_line(text: &str) -> String {
    printable(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The longest prefix of at most `bytes` bytes, with a mark if anything was cut.
pub(crate) fn shortened(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.to_owned() } else { format!("{} [cut]", &text[..text.floor_char_boundary(bytes)]) }
}

/// The text that `write` gives to a writer.
pub(crate) fn written(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes).expect("writing to memory");
    String::from_utf8(bytes).expect("reports are UTF-8")
}

pub(crate) fn capitalized(text: &str) -> String {
    let mut chars = text.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).collect()
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Blanks out free-standing numbers and template arguments, but keeps `file:line` and `e4m3`.
pub(crate) fn without_figures(text: &str) -> String {
    let mut kept = String::new();
    let (mut depth, mut in_figure) = (0, false);
    for c in text.chars() {
        let continues_a_name = kept.ends_with(|last: char| last.is_alphanumeric() || last == ':');
        match c {
            '<' if continues_a_name || depth > 0 => depth += 1,
            '>' if depth > 0 => depth -= 1,
            _ if depth > 0 || (in_figure && (c.is_alphanumeric() || c == '.')) => {}
            _ => {
                in_figure = c.is_ascii_digit() && !continues_a_name;
                kept.push(if in_figure { '#' } else { c });
            }
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_keeps_its_place_and_drops_its_figures() {
        let message = "Quantize<bf16, e4m3fn> wrote 12 bytes at 0x7f00 (cast.h:57), 2.5 past e4m3";
        assert_eq!(without_figures(message), "Quantize wrote # bytes at # (cast.h:57), # past e4m3");
    }

    #[test]
    fn shortening_respects_characters() {
        assert_eq!(shortened("aé", 2), "a [cut]");
    }
}

//! How a file is laid out, so that inserted code looks like its neighbours.

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The ending that most of the file's lines have.
pub fn line_ending(text: &[u8]) -> &'static str {
    let lines = text.iter().filter(|&&byte| byte == b'\n').count();
    if 2 * text.windows(2).filter(|pair| pair == b"\r\n").count() > lines { "\r\n" } else { "\n" }
}

/// Whether some line ends in a carriage return alone. The compiler starts a new line there, and nothing here does.
pub fn has_bare_returns(text: &[u8]) -> bool {
    memchr::memchr_iter(b'\r', text).any(|at| !matches!(text.get(at + 1), Some(b'\n' | b'\r') | None))
}

/// The offset at which the line that holds `offset` starts. A byte order mark is no part of the first line.
pub fn line_start(text: &[u8], offset: usize) -> usize {
    let first = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
    text[..offset].iter().rposition(|&byte| byte == b'\n').map_or(first, |newline| newline + 1)
}

/// The offset at which the line after the one that holds `offset` starts, or the end of the text.
pub fn next_line_start(text: &[u8], offset: usize) -> usize {
    text[offset..].iter().position(|&byte| byte == b'\n').map_or(text.len(), |newline| offset + newline + 1)
}

/// The number of the line that holds `offset`, from 1.
pub fn line_at(text: &[u8], offset: usize) -> u32 {
    text[..offset].iter().filter(|&&byte| byte == b'\n').count() as u32 + 1
}

/// The offset of a line and a column in bytes, both from 1. Without a column, it is that of the line's first word.
pub fn offset_of(text: &[u8], line: u32, column: Option<u32>) -> usize {
    let start = line_start(text, (1..line).fold(0, |offset, _| next_line_start(text, offset)));
    let within = column.map_or_else(|| indentation_at(text, start).len(), |column| column.saturating_sub(1) as usize);
    text.len().min(start + within)
}

/// The spaces and tabs that open the line that holds `offset`.
pub fn indentation_at(text: &[u8], offset: usize) -> &str {
    let line = &text[line_start(text, offset)..];
    let length = line.iter().take_while(|&&byte| byte == b' ' || byte == b'\t').count();
    std::str::from_utf8(&line[..length]).unwrap_or_default()
}

/// Whether only indentation stands before `offset` on its line, and no backslash joins that line to the last.
pub fn starts_line(text: &[u8], offset: usize) -> bool {
    let start = line_start(text, offset);
    let is_spliced = start > 0 && ends_in_splice(&text[line_start(text, start - 1).min(start)..start]);
    !is_spliced && start + indentation_at(text, offset).len() >= offset
}

/// Whether a backslash joins the next line to this one.
pub(super) fn ends_in_splice(line: &[u8]) -> bool {
    line.trim_ascii_end().ends_with(b"\\")
}

/// Just past the line that holds `offset`, and the lines that backslashes join to it.
pub fn logical_line_end(text: &[u8], offset: usize) -> usize {
    let mut end = next_line_start(text, offset);
    while end < text.len() && ends_in_splice(&text[..end]) {
        end = next_line_start(text, end);
    }
    end
}

/// One level of indentation: what the file most often adds after a line that ends in `{`.
pub fn indentation_step(text: &[u8]) -> String {
    let mut counts = indexmap::IndexMap::<&str, usize>::new();
    let mut opener = None;
    for line in text.split(|&byte| byte == b'\n').filter(|line| !matches!(line.trim_ascii(), [] | [b'#', ..])) {
        let indentation = indentation_at(line, 0);
        if let Some(step) = opener.and_then(|outer| indentation.strip_prefix(outer)).filter(|step| !step.is_empty()) {
            *counts.entry(step).or_default() += 1;
        }
        opener = line.trim_ascii_end().ends_with(b"{").then_some(indentation);
    }
    counts.into_iter().rev().max_by_key(|&(_, count)| count).map_or("    ", |(step, _)| step).to_string()
}

/// `text` with each bare `\n` replaced by `ending`.
pub fn with_line_ending(text: &[u8], ending: &str) -> Vec<u8> {
    let mut converted = Vec::with_capacity(text.len());
    for &byte in text {
        match byte {
            b'\n' if converted.last() != Some(&b'\r') => converted.extend(ending.bytes()),
            _ => converted.push(byte),
        }
    }
    converted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_step_is_the_usual_one() {
        assert_eq!(indentation_step(b"f() {\n#if A\n  if (a) {\n\n    b;\n  }\n  c = {\n         1};\n}"), "  ");
        assert_eq!(indentation_step(b"f()\r\n{\r\n\ta;\r\n}\r\n"), "\t");
        assert_eq!(indentation_step(b"int a;"), "    ");
    }

    #[test]
    fn a_spliced_line_is_not_the_start_of_one() {
        let text = b"\xef\xbb\xbf a \\\n  b\n  c d";
        let starts = |letter: u8| starts_line(text, text.iter().position(|&byte| byte == letter).unwrap());
        assert_eq!(b"abcd".map(starts), [true, false, true, false]);
    }

    #[test]
    fn line_endings_are_not_doubled() {
        assert_eq!(with_line_ending(b"a\nb\r\n", line_ending(b"x\r\ny\r\nz\n")), b"a\r\nb\r\n");
    }
}

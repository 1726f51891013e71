//! `#line` directives that give each line of a woven file the number that it has in the user's file, so that
//! `__LINE__`, `assert` and debuggers go on naming the real lines.

use rustc_hash::FxHashMap;

use crate::rewrite::diff::lines;
use crate::rewrite::{DraftFile, Provenance};

/// The file's current text, with the directives. They name no file, so the compiler keeps the name that it has.
pub fn with_original_lines(file: &DraftFile) -> Vec<u8> {
    let original = lines(file.original());
    let numbers = presumed_numbers(&original);
    let mut copies: FxHashMap<&[u8], Vec<usize>> = FxHashMap::default();
    original.iter().enumerate().for_each(|(index, line)| copies.entry(line.trim_ascii()).or_default().push(index));
    let starts: Vec<usize> =
        original.iter().scan(0, |end, line| Some(std::mem::replace(end, *end + line.len()))).collect();
    let line_of = |offset: usize| starts.partition_point(|&start| start <= offset).saturating_sub(1);

    let (mut text, mut state) = (Vec::new(), Lexer::default());
    let (mut offset, mut previous, mut expected, mut is_renumbered) = (0, None, Some(1), false);
    for line in lines(file.text()) {
        let visible = (offset..offset + line.len()).filter(|&at| !file.text()[at].is_ascii_whitespace());
        let kept = visible.map(|at| file.origin(at)).find(|origin| matches!(origin, Provenance::Kept(_)));
        let anchor = line_of(kept.unwrap_or_else(|| file.origin(offset)).offset());
        // A pass writes a loop that it splits, or a call that it moves, as a copy of the original lines.
        let same_text = copies.get(line.trim_ascii()).filter(|_| kept.is_none()).into_iter().flatten();
        let source = same_text.min_by_key(|&&index| (previous != index.checked_sub(1), index.abs_diff(anchor)));
        let source = source.copied().unwrap_or(anchor);
        let number = numbers.get(source).copied();
        if let Some(number) =
            number.filter(|_| number != expected && state.allows_directive() && !line.trim_ascii().is_empty())
        {
            text.extend(format!("#line {number}\n").bytes());
            (expected, is_renumbered) = (Some(number), true);
        }
        text.extend(line);
        state.pass(line);
        expected = match directive(line) {
            Some(rest) if line_directive(rest).is_some() => line_directive(rest),
            // A directive of ours in the arm that ends here may have been skipped.
            Some(rest) if is_renumbered && (rest.starts_with(b"el") || rest.starts_with(b"endif")) => None,
            _ => expected.map(|number| number + 1),
        };
        (offset, previous) = (offset + line.len(), Some(source));
    }
    text
}

fn directive(line: &[u8]) -> Option<&[u8]> {
    line.trim_ascii().strip_prefix(b"#").map(<[u8]>::trim_ascii)
}

fn line_directive(rest: &[u8]) -> Option<usize> {
    let digits = rest.strip_prefix(b"line").unwrap_or(rest).trim_ascii().split(u8::is_ascii_whitespace).next()?;
    std::str::from_utf8(digits).ok()?.parse().ok()
}

/// The number of each line as the compiler counts, after the file's own `#line` directives.
fn presumed_numbers(lines: &[&[u8]]) -> Vec<usize> {
    let advance = |next: &mut usize, line: &&[u8]| {
        Some(std::mem::replace(next, directive(line).and_then(line_directive).unwrap_or(*next + 1)))
    };
    lines.iter().scan(1, advance).collect()
}

/// As much of C's lexical state as says whether a directive may stand at the start of the next line.
#[derive(Default)]
struct Lexer {
    /// What ends the comment or literal that is open.
    closer: Option<&'static [u8]>,
    is_spliced: bool,
    parentheses: usize,
}

impl Lexer {
    /// Inside parentheses may be the arguments of a macro, where a directive is undefined.
    fn allows_directive(&self) -> bool {
        self.closer.is_none() && !self.is_spliced && self.parentheses == 0
    }

    fn pass(&mut self, line: &[u8]) {
        // Each arm of an `#if` may open the same parenthesis.
        if self.closer.is_none() && directive(line).is_some_and(|rest| rest.starts_with(b"el")) {
            self.parentheses = 0;
        }
        let mut rest = line;
        while !rest.is_empty() {
            let mut length = 1;
            match (self.closer, rest) {
                (Some(b"\"" | b"'"), [b'\\', _, ..]) => length = 2,
                (Some(b"\n"), _) => {}
                (Some(closer), _) if rest.starts_with(closer) => (self.closer, length) = (None, closer.len()),
                (None, [b'/', b'*', ..]) => (self.closer, length) = (Some(&b"*/"[..]), 2),
                (None, [b'/', b'/', ..]) => self.closer = Some(b"\n"),
                (None, [b'"', ..]) => self.closer = Some(b"\""),
                (None, [b'\'', ..]) => self.closer = Some(b"'"),
                (None, [b'(', ..]) => self.parentheses += 1,
                (None, [b')', ..]) => self.parentheses = self.parentheses.saturating_sub(1),
                _ => {}
            }
            rest = &rest[length..];
        }
        self.is_spliced = line.ends_with(b"\\\n") || line.ends_with(b"\\\r\n");
        self.closer = self.closer.filter(|&closer| self.is_spliced || closer == b"*/");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rewrite::tests::edited;

    fn numbered(original: &str, edits: &[(&str, &str)]) -> String {
        String::from_utf8(with_original_lines(&edited(original, edits))).unwrap()
    }

    #[test]
    fn new_lines_take_the_number_of_what_they_stand_for() {
        let text = numbered("a;\nrecv();\nb;\n", &[("recv();", "post();\nwait();")]);
        assert_eq!(text, "a;\npost();\n#line 2\nwait();\nb;\n");
    }

    #[test]
    fn copied_lines_keep_their_own() {
        let text = numbered("#line 50\nfor (;;)\n  check();\nend;\n", &[("end;", "for (;;)\n    check();\nfinish;")]);
        assert_eq!(text, "#line 50\nfor (;;)\n  check();\n#line 50\nfor (;;)\n    check();\nfinish;\n");
    }

    #[test]
    fn no_directive_stands_in_a_comment_or_an_argument_list() {
        let text = numbered("x;\nb;\n", &[("x;", "/* one\n two */ f(\"(\",\n 2); // (\ng();")]);
        assert_eq!(text, "/* one\n two */ f(\"(\",\n 2); // (\n#line 1\ng();\nb;\n");
    }

    #[test]
    fn numbers_hold_whichever_arm_is_compiled() {
        let text = numbered("#if A\nx;\n#else\nb;\n#endif\nc;\n", &[("x;", "y;\nz;")]);
        assert_eq!(text, "#if A\ny;\n#line 2\nz;\n#else\n#line 4\nb;\n#endif\n#line 6\nc;\n");
    }
}

//! Edits as data, and the editor that lays new lines out as their neighbours are.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::words::{self, decode, encode};
use super::{Kind, SourceFile, indentation_at, line_start, next_line_start, starts_line};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub file: Arc<Path>,
    pub bytes: Range<usize>,
    /// A bare `\n` in it becomes the file's own line ending.
    pub text: Vec<u8>,
}

impl Edit {
    pub fn replace(file: &SourceFile, bytes: Range<usize>, text: impl Into<Vec<u8>>) -> Edit {
        Edit { file: file.path.clone(), bytes, text: text.into() }
    }

    /// Insertions at one offset keep the order in which they are listed.
    pub fn insert(file: &SourceFile, offset: usize, text: impl Into<Vec<u8>>) -> Edit {
        Edit::replace(file, offset..offset, text)
    }
}

/// Its strings hold one `char` for each byte: see [`words::decode`].
#[derive(Clone)]
pub struct Editor {
    pub file: Arc<SourceFile>,
}

impl Editor {
    pub fn new(file: &Arc<SourceFile>) -> Editor {
        Editor { file: file.clone() }
    }

    pub fn text(&self, bytes: Range<usize>) -> String {
        decode(&self.file.text[bytes])
    }

    pub fn replace(&self, bytes: Range<usize>, text: &str) -> Edit {
        Edit::replace(&self.file, bytes, encode(text))
    }

    pub fn indentation(&self, offset: usize) -> &str {
        indentation_at(&self.file.text, offset)
    }

    /// The start of the next line, if only comments follow on this one.
    pub fn line_after(&self, offset: usize) -> Option<usize> {
        let text = &self.file.text;
        let code = self.file.next_token(offset);
        let mut at = offset;
        for (_, comment) in words::lexemes(text, offset..code).into_iter().chain([(Kind::End, code..code)]) {
            let mut ends = memchr::memchr_iter(b'\n', &text[at..comment.start]).map(|end| at + end + 1);
            if let Some(line) = ends.find(|&line| line == text.len() || starts_line(text, line)) {
                return Some(line);
            }
            at = comment.end;
        }
        None
    }

    /// Text that stands at `offset`, as lines that are indented from its first one.
    pub fn detached(&self, text: &str, offset: usize) -> String {
        let (mut is_spliced, indentation) = (true, self.indentation(offset));
        let detach = |line| match std::mem::replace(&mut is_spliced, ends_in_splice(line)) {
            true => line,
            false => str::strip_prefix(line, indentation).unwrap_or(line),
        };
        text.split_inclusive('\n').map(detach).collect()
    }

    /// Whole lines. A directive, and a line that a backslash joins to the last, stay as they are.
    pub fn indented(lines: &[String], indentation: &str) -> String {
        let mut is_spliced = false;
        let mut indent = |line: &str| {
            let prefix = if is_spliced || line.trim().is_empty() || line.starts_with('#') { "" } else { indentation };
            is_spliced = ends_in_splice(line);
            format!("{prefix}{line}\n")
        };
        lines.iter().flat_map(|text| text.split('\n')).map(&mut indent).collect()
    }

    /// Lines to stand at `offset`, which is past the indentation of its own.
    pub fn attached(&self, lines: &[String], offset: usize) -> String {
        let text = Editor::indented(lines, self.indentation(offset));
        let text = text.strip_prefix(self.indentation(offset)).unwrap_or(&text);
        text.strip_suffix('\n').unwrap_or(text).to_owned()
    }

    /// The lines in braces, indented one step further.
    pub fn braced(&self, lines: &[String]) -> String {
        format!("{{\n{}}}", Editor::indented(lines, self.file.indentation_step()))
    }

    pub fn nested(&self, head: &str, body: &[String]) -> String {
        format!("{head} {}", self.braced(body))
    }

    /// The comments in these bytes, each fit to stand on lines of its own.
    pub fn comments(&self, bytes: Range<usize>) -> Vec<String> {
        let own = |comment: &[u8]| {
            let comment = self.detached(&decode(comment), bytes.start);
            // One that a backslash continues onto an empty line needs that line.
            if ends_in_splice(&comment) { comment + "\n" } else { comment }
        };
        words::comments(&self.file.text[bytes.clone()]).map(own).collect()
    }

    /// Lines before the statement at `start`. `offset` is there, or at the start of an earlier line.
    pub fn before(&self, offset: usize, start: usize, lines: &[String]) -> Edit {
        let (text, indentation) = (Editor::indented(lines, self.indentation(start)), self.indentation(start));
        match offset == line_start(&self.file.text, offset) {
            true => self.replace(offset..offset, &text),
            false => self.replace(offset..offset, &format!("{}{indentation}", text.trim_start())),
        }
    }

    /// Lines after the token that ends at `offset`, and after the comments on its line.
    pub fn after(&self, offset: usize, lines: &[String], indentation: &str) -> Edit {
        let text = Editor::indented(lines, indentation);
        match self.line_after(offset) {
            Some(line) => self.replace(line..line, &text),
            None => self.replace(offset..offset, &format!("\n{text}{indentation}")),
        }
    }

    /// Braces around the body of the statement at `owner`, with lines on either side of it. Edits within the body
    /// still apply.
    pub fn embrace(&self, owner: usize, body: Range<usize>, before: &[String], after: &[String]) -> Option<Vec<Edit>> {
        let text = &self.file.text;
        let last_token = words::tokens(text, owner..body.start).next_back()?;
        if !self.file.directives(owner..body.start).is_empty()
            || !matches!(&text[last_token.clone()], b")" | b"else" | b"do")
        {
            return None;
        }
        let outer = self.indentation(if &text[last_token.clone()] == b"else" { last_token.start } else { owner });
        let mut edits = vec![self.replace(last_token.end..last_token.end, " {")];
        let inner = if starts_line(text, body.start) {
            let (line, inner) = (line_start(text, body.start), self.indentation(body.start).to_owned());
            edits.push(self.replace(line..line, &Editor::indented(before, &inner)));
            inner
        } else {
            let inner = format!("{outer}{}", self.file.indentation_step());
            let gap = words::lexemes(text, last_token.start..body.start).pop()?.1.end;
            edits.push(self.replace(gap..body.start, &format!("\n{}{inner}", Editor::indented(before, &inner))));
            inner
        };
        // At the very end of the body, so that a copy of the enclosing statement holds the brace.
        edits.push(self.replace(body.end..body.end, &format!("\n{}{outer}}}", Editor::indented(after, &inner))));
        Some(edits)
    }

    /// Removes a statement of a block, with its line if nothing else is on it.
    pub fn remove(&self, bytes: Range<usize>) -> Edit {
        let text = &self.file.text;
        let end = next_line_start(text, bytes.end);
        let is_alone = starts_line(text, bytes.start) && text[bytes.end..end].trim_ascii().is_empty();
        let spaces = text[bytes.end..].iter().take_while(|&&byte| byte == b' ').count();
        self.replace(if is_alone { line_start(text, bytes.start)..end } else { bytes.start..bytes.end + spaces }, "")
    }

    /// A piece of the file with edits applied.
    pub fn edited<'e>(&self, bytes: Range<usize>, edits: impl IntoIterator<Item = &'e Edit>) -> String {
        let mut edits: Vec<&Edit> = edits.into_iter().collect();
        edits.sort_by_key(|edit| (edit.bytes.start, edit.bytes.end));
        let (mut text, mut done) = (String::new(), bytes.start);
        for edit in edits {
            text += &(self.text(done..edit.bytes.start) + &decode(&edit.text));
            done = edit.bytes.end;
        }
        text + &self.text(done..bytes.end)
    }
}

fn ends_in_splice(line: &str) -> bool {
    line.trim_ascii_end().ends_with('\\')
}

//! Edits as data, and the editor that lays new lines out as their neighbours are.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::words::{self, decode, encode};
use super::{
    DirectiveKind, SourceFile, TokenKind, ends_in_splice, indentation_at, line_start, next_line_start, starts_line,
};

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
    fn line_after(&self, offset: usize) -> Option<usize> {
        let text = &self.file.text;
        let code = self.file.next_token(offset);
        let mut at = offset;
        for (_, comment) in words::lexemes(text, offset..code).into_iter().chain([(TokenKind::End, code..code)]) {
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
        let detach = |line| match std::mem::replace(&mut is_spliced, ends_in_splice(&encode(line))) {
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
            is_spliced = ends_in_splice(&encode(line));
            format!("{prefix}{line}\n")
        };
        lines.iter().flat_map(|text| text.split('\n')).map(&mut indent).collect()
    }

    /// Lines to stand at `offset`, which is past the indentation of its own.
    fn attached(&self, lines: &[String], offset: usize) -> String {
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
            if ends_in_splice(&encode(&comment)) { comment + "\n" } else { comment }
        };
        words::comments(&self.file.text[bytes.clone()]).map(own).collect()
    }

    /// Where lines go that are to follow the code which ends at `previous`, above all the comments and pragmas of the
    /// statement at `start`. `None` if they would come between it and its pragmas.
    pub fn below_previous(&self, previous: Option<usize>, start: usize, has_pragmas: bool) -> Option<usize> {
        let text = &self.file.text;
        let is_plain = |&line: &usize| {
            line <= start && self.file.directives(line..start).iter().all(|it| it.kind == DirectiveKind::Pragma)
        };
        let Some(mut line) = previous.and_then(|end| self.line_after(end)).filter(is_plain) else {
            return (!has_pragmas).then(|| if starts_line(text, start) { line_start(text, start) } else { start });
        };
        while text[line..next_line_start(text, line)].trim_ascii().is_empty() {
            line = next_line_start(text, line);
        }
        // What a macro left out of the program may stand between the two.
        Some(if has_pragmas || words::tokens(text, line..start).next().is_none() { line } else { start })
    }

    /// Where the comments start that stand directly over the statement at `offset`, and are indented as it is.
    pub fn above_comments(&self, mut offset: usize) -> usize {
        let text = &self.file.text;
        let last_token = self.file.token_before(offset).map_or(0, |it| it.bytes.end);
        for (kind, token) in words::lexemes(text, last_token..offset).into_iter().rev() {
            let gap = &text[token.end..offset];
            let is_directly_over = gap.trim_ascii().is_empty() && memchr::memchr_iter(b'\n', gap).count() == 1;
            let is_aligned = starts_line(text, offset)
                && starts_line(text, token.start)
                && self.indentation(token.start) == self.indentation(offset);
            if kind != TokenKind::Comment || !is_directly_over || !is_aligned {
                break;
            }
            offset = token.start;
        }
        offset
    }

    /// Where the comments end that follow the statement which ends at `offset`, if nothing else does on its line.
    pub fn after_comments(&self, offset: usize) -> usize {
        let comments = self.line_after(offset).and_then(|line| words::lexemes(&self.file.text, offset..line).pop());
        comments.map_or(offset, |(_, comment)| comment.end)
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

    pub fn replace_by_lines(&self, bytes: Range<usize>, lines: &[String]) -> Edit {
        self.replace(bytes.clone(), &self.attached(lines, bytes.start))
    }

    /// Replaces an expression by another, which the comments in it then precede.
    pub fn replace_expression(&self, bytes: Range<usize>, expression: String) -> Edit {
        self.replace_by_lines(bytes.clone(), &[self.comments(bytes), vec![expression]].concat())
    }

    /// Replaces statements by lines, which the comments among them then precede. `is_listed` tells that they stand in a
    /// block, and are not the body of another statement.
    pub fn replace_statements(&self, bytes: Range<usize>, lines: &[String], is_listed: bool) -> Edit {
        let all = [&self.comments(bytes.clone())[..], lines].concat();
        if all.is_empty() && is_listed {
            return self.remove(bytes);
        }
        let is_bare = !lines.is_empty() && (is_listed || (all.len() == 1 && !all[0].starts_with("if ")));
        self.replace_by_lines(bytes, &if is_bare { all } else { vec![self.braced(&all)] })
    }

    /// Runs `lines` instead of the statements where the condition holds.
    pub fn replace_if(&self, bytes: Range<usize>, condition: &str, lines: &[String]) -> Edit {
        let (chosen, original) = (self.nested(&format!("if ({condition})"), lines), self.lifted(bytes.clone(), &[]));
        self.replace_by_lines(bytes, &[format!("{chosen} else {}", self.braced(&[original]))])
    }

    /// Puts lines around a statement, in which `edits` are made.
    pub fn surround(
        &self,
        bytes: Range<usize>,
        [before, after]: [&[String]; 2],
        edits: &[Edit],
        in_braces: bool,
    ) -> Edit {
        let lines = [before, &[self.lifted(bytes.clone(), edits)], after].concat();
        self.replace_by_lines(bytes, &if in_braces { vec![self.braced(&lines)] } else { lines })
    }

    /// A statement with edits applied, fit to stand on lines of its own elsewhere.
    pub fn lifted(&self, bytes: Range<usize>, edits: &[Edit]) -> String {
        self.detached(&self.edited(bytes.clone(), edits), bytes.start)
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

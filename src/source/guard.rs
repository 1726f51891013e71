//! Puts edits under an `#if`, with the lines that they replace under its `#else`.

use std::ops::Range;
use std::sync::Arc;

use super::condition::{conjunction, negation};
use super::grammar::Statements;
use super::{DirectiveKind, Edit, Editor, SourceFile, TokenKind, line_start, starts_line, words};

/// Changes with at most so many lines between them share one `#if`.
const NEAR_LINES: u32 = 2;

/// The starts of lines at which a directive may stand: in no comment, spliced line or parentheses.
fn seams(file: &SourceFile) -> Vec<usize> {
    let text = &file.text;
    let (mut seams, mut depth, mut done) = (vec![line_start(text, 0)], 0i32, 0);
    // The depth at the start of each open `#if`, at which its other arms start too.
    let (mut directives, mut open) = (file.directives.iter().peekable(), Vec::new());
    for (kind, bytes) in
        words::lexemes(text, 0..text.len()).into_iter().chain([(TokenKind::End, text.len()..text.len())])
    {
        let ends = memchr::memchr_iter(b'\n', &text[done.min(bytes.start)..bytes.start]).map(|at| done + at + 1);
        seams.extend(ends.filter(|&line| depth <= 0 && (line == text.len() || starts_line(text, line))));
        match directives.next_if(|it| it.bytes.start == bytes.start) {
            Some(directive) => {
                match directive.kind {
                    DirectiveKind::If => open.push(depth),
                    DirectiveKind::Else => depth = open.last().copied().unwrap_or(depth),
                    DirectiveKind::EndIf => _ = open.pop(),
                    _ => {}
                }
                done = directive.bytes.end;
            }
            None if bytes.start >= done => {
                depth =
                    0.max(depth + i32::from(kind == TokenKind::OpenParen) - i32::from(kind == TokenKind::CloseParen));
                done = bytes.end;
            }
            None => done = done.max(bytes.end),
        }
    }
    seams.push(text.len());
    seams
}

/// The whole lines, and whole statements if the grammar can tell them, that an edit changes.
fn extent(edit: &Edit, seams: &[usize], statements: &Statements) -> Option<Range<usize>> {
    let is_at_seam = seams.binary_search(&edit.bytes.start).is_ok();
    let ends_line = edit.text.ends_with(b"\n") || edit.text.is_empty() && is_at_seam;
    let mut bytes = edit.bytes.start..edit.bytes.end + usize::from(!ends_line);
    loop {
        let start = seams[seams.partition_point(|&it| it <= bytes.start).checked_sub(1)?];
        let lines = start..*seams.get(seams.partition_point(|&it| it < bytes.end)).or(seams.last())?;
        bytes = statements.around(lines.clone());
        if bytes == lines {
            return Some(lines);
        }
    }
}

/// `tests` gives those that are not known to hold at an offset. `None` if some edit cannot be put between directives.
pub fn guarded<'t>(file: &Arc<SourceFile>, edits: &[Edit], tests: impl Fn(usize) -> Vec<&'t str>) -> Option<Vec<Edit>> {
    let (editor, seams, statements) =
        (Editor::new(file), seams(file), file.statements.get_or_init(|| Statements::new(&file.text)));
    // One that changes nothing only keeps other transformations away from its bytes.
    let (claims, edits): (Vec<&Edit>, Vec<&Edit>) = edits.iter().partition(|it| file.text[it.bytes.clone()] == it.text);
    let placed = edits.into_iter().map(|it| Some((extent(it, &seams, statements)?, it)));
    let mut placed: Vec<(Range<usize>, &Edit)> = placed.collect::<Option<_>>()?;
    placed.sort_by_key(|(lines, _)| lines.start);
    let mut hunks: Vec<(Range<usize>, Vec<&Edit>)> = Vec::new();
    for (Range { start, end }, edit) in placed {
        let is_near = |gap: Range<usize>| {
            let has_brace = words::tokens(&file.text, gap.clone()).any(|it| b"{}".contains(&file.text[it.start]));
            file.line(gap.end) - file.line(gap.start) <= NEAR_LINES && file.directives(gap).is_empty() && !has_brace
        };
        match hunks.last_mut().filter(|(earlier, _)| start <= earlier.end || is_near(earlier.end..start)) {
            Some((earlier, own)) => {
                earlier.end = earlier.end.max(end);
                own.push(edit);
            }
            None => hunks.push((start..end, vec![edit])),
        }
    }
    let is_apart =
        |claim: &&Edit| hunks.iter().all(|(it, _)| claim.bytes.end <= it.start || it.end <= claim.bytes.start);
    let claims: Vec<Edit> = claims.into_iter().filter(is_apart).cloned().collect();
    let lines = |text: String| if text.is_empty() || text.ends_with('\n') { text } else { text + "\n" };
    let guard = |(bytes, own): (Range<usize>, Vec<&Edit>)| {
        let (new, old) = (lines(editor.edited(bytes.clone(), own)), lines(editor.text(bytes.clone())));
        let text = match conjunction(&tests(bytes.start)) {
            condition if condition.is_empty() => new,
            condition if new.is_empty() => format!("#if {}\n{old}#endif\n", negation(&condition)),
            condition if old.is_empty() => format!("#if {condition}\n{new}#endif\n"),
            condition => format!("#if {condition}\n{new}#else\n{old}#endif\n"),
        };
        file.is_balanced(bytes.clone()).then(|| editor.replace(bytes, &text))
    };
    hunks.into_iter().map(guard).chain(claims.into_iter().map(Some)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guard(text: &str, changes: &[(&str, &str)]) -> Option<String> {
        let file = Arc::new(SourceFile::new(std::path::Path::new("a.c").into(), text.as_bytes().into()));
        let edit = |&(old, new): &(&str, &str)| {
            let start = text.find(old).unwrap();
            Edit::replace(&file, start..start + old.len(), new)
        };
        let edits = guarded(&file, &changes.iter().map(edit).collect::<Vec<_>>(), |_| vec!["A"])?;
        Some(Editor::new(&file).edited(0..text.len(), &edits))
    }

    #[test]
    fn no_directive_lands_in_arguments_or_a_comment() {
        let guarded = guard("a;\nCHECK(f(1,\n  2)); /* b\n c */\nd;\n", &[("2", "3")]).unwrap();
        assert_eq!(
            guarded,
            "a;\n#if A\nCHECK(f(1,\n  3)); /* b\n c */\n#else\nCHECK(f(1,\n  2)); /* b\n c */\n#endif\nd;\n"
        );
    }

    #[test]
    fn distant_changes_have_their_own_tests() {
        let guarded = guard("a;\nb;\nc;\nd;\ne;", &[("a;\n", ""), ("e", "f")]).unwrap();
        assert_eq!(guarded, "#if !(A)\na;\n#endif\nb;\nc;\nd;\n#if A\nf;\n#else\ne;\n#endif\n");
    }

    #[test]
    fn half_a_group_is_not_wrapped() {
        assert_eq!(guard("#if B\nf(1,\n#else\nf(2,\n#endif\n3);\n", &[("3", "4")]), None);
    }
}

//! Unified diffs of any bytes, which `git apply` and `patch -p1` accept.
//!
//! There is no `diff --git` line: with one, git reads the paths from the top of the repository and, in any other
//! folder, skips the files without a word.

use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use similar::{Algorithm, DiffOp, DiffTag};

const CONTEXT_LINES: usize = 3;

const BOLD: &str = "\x1b[1m";
const RED: &str = "\x1b[31m";
const GREEN: &str = "\x1b[32m";
const CYAN: &str = "\x1b[36m";
const PLAIN: &str = "\x1b[m";

/// Only `\n` ends a line for `patch`, so a lone `\r` or a form feed stays inside its line.
pub fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').collect()
}

/// The one use of the diff algorithms, of which each further type of line would compile a copy.
pub fn operations(before: &[&[u8]], after: &[&[u8]]) -> Vec<DiffOp> {
    similar::capture_diff_slices(Algorithm::Patience, before, after)
}

/// The runs of equal and of differing lines, in order, as bytes of each text.
pub fn byte_ranges(before: &[u8], after: &[u8]) -> Vec<(DiffTag, Range<usize>, Range<usize>)> {
    let (old, new) = (lines(before), lines(after));
    let (mut old_end, mut new_end) = (0, 0);
    let advance = |end: &mut usize, lines: &[&[u8]]| {
        let start = *end;
        *end += lines.iter().map(|line| line.len()).sum::<usize>();
        start..*end
    };
    (operations(&old, &new).iter().map(DiffOp::as_tag_tuple))
        .map(|(tag, from, to)| (tag, advance(&mut old_end, &old[from]), advance(&mut new_end, &new[to])))
        .collect()
}

/// How many lines are added, and how many removed.
pub fn count(before: &[u8], after: &[u8]) -> (usize, usize) {
    let changes = operations(&lines(before), &lines(after)).into_iter().filter(|change| change.tag() != DiffTag::Equal);
    changes
        .fold((0, 0), |(added, removed), change| (added + change.new_range().len(), removed + change.old_range().len()))
}

/// Writes one file's diff. A side that is `None` does not exist.
pub fn write(
    out: &mut dyn Write,
    name: &Path,
    before: Option<&[u8]>,
    after: Option<&[u8]>,
    colour: bool,
) -> io::Result<()> {
    let mut line = |style: &str, parts: &[&[u8]]| {
        let is_styled = colour && !style.is_empty();
        out.write_all(if is_styled { style.as_bytes() } else { b"" })?;
        parts.iter().try_for_each(|part| out.write_all(part))?;
        writeln!(out, "{}", if is_styled { PLAIN } else { "" })
    };
    line(BOLD, &[b"--- ", &label("a/", before.map(|_| name))])?;
    line(BOLD, &[b"+++ ", &label("b/", after.map(|_| name))])?;
    let (old, new) = (lines(before.unwrap_or_default()), lines(after.unwrap_or_default()));
    let (mut old_line, mut new_line) = (0, 0);
    let mut rows = Vec::new();
    for (tag, from, to) in operations(&old, &new).iter().map(DiffOp::as_tag_tuple) {
        if tag == DiffTag::Equal {
            rows.extend(old[from].iter().map(|&text| (b' ', text)));
        } else {
            rows.extend(old[from].iter().map(|&text| (b'-', text)).chain(new[to].iter().map(|&text| (b'+', text))));
        }
    }
    let without = |rows: &[(u8, &[u8])], sign: u8| rows.iter().filter(|row| row.0 != sign).count();
    let mut done = 0;
    for hunk in hunks(&rows) {
        (old_line, new_line) = (old_line + hunk.start - done, new_line + hunk.start - done);
        let (old_count, new_count) = (without(&rows[hunk.clone()], b'+'), without(&rows[hunk.clone()], b'-'));
        // An empty side is numbered by the line before it.
        let side = |start: usize, count: usize| format!("{},{count}", start + usize::from(count > 0));
        line(CYAN, &[format!("@@ -{} +{} @@", side(old_line, old_count), side(new_line, new_count)).as_bytes()])?;
        for &(sign, text) in &rows[hunk.clone()] {
            let style = match sign {
                b'-' => RED,
                b'+' => GREEN,
                _ => "",
            };
            line(style, &[&[sign], text.strip_suffix(b"\n").unwrap_or(text)])?;
            if !text.ends_with(b"\n") {
                line("", &[b"\\ No newline at end of file"])?;
            }
        }
        (old_line, new_line, done) = (old_line + old_count, new_line + new_count, hunk.end);
    }
    Ok(())
}

/// The changed rows with their context, merged where they touch.
fn hunks(rows: &[(u8, &[u8])]) -> Vec<Range<usize>> {
    let mut hunks: Vec<Range<usize>> = Vec::new();
    for index in (0..rows.len()).filter(|&index| rows[index].0 != b' ') {
        let around = index.saturating_sub(CONTEXT_LINES)..rows.len().min(index + CONTEXT_LINES + 1);
        match hunks.last_mut() {
            Some(last) if around.start <= last.end => last.end = around.end,
            _ => hunks.push(around),
        }
    }
    hunks
}

/// A tab ends a name that holds a space, and a name that holds worse is quoted as in C.
fn label(prefix: &str, name: Option<&Path>) -> Vec<u8> {
    let Some(name) = name else { return b"/dev/null".to_vec() };
    let plain = [prefix.as_bytes(), name.as_os_str().as_bytes()].concat();
    let is_awkward = |byte: u8| byte.is_ascii_control() || byte == b'"' || byte == b'\\';
    if plain.iter().any(|&byte| is_awkward(byte)) || plain.ends_with(b" ") {
        let escape = |&byte: &u8| if is_awkward(byte) { format!("\\{byte:03o}").into_bytes() } else { vec![byte] };
        [b'"'].into_iter().chain(plain.iter().flat_map(escape)).chain([b'"']).collect()
    } else if plain.contains(&b' ') {
        [&plain[..], b"\t"].concat()
    } else {
        plain
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn git_and_patch_accept_awkward_names_and_bytes() {
        let long: Vec<u8> = (0..40).flat_map(|number| format!("line {number}\n").into_bytes()).collect();
        let edited = [b"first\n", &long[..140], b"middle\n", &long[150..], b"last"].concat();
        type Side<'a> = Option<&'a [u8]>;
        let cases: [(&str, Side, Side); 7] = [
            ("halo é 3d.c", Some(b"a\r\nb\r\n"), Some(b"a\r\nx\r\nb\r\n")),
            ("tab\tand \"quote\\.c", Some(b"r\xe9seau\nb"), Some(b"r\xe9seau\nc")),
            ("feed.c", Some(b"a\rb\n\x0c\n-- c\n"), Some(b"a\rb\n\x0c\n++ d\n")),
            ("long.c", Some(&long), Some(&edited)),
            ("empty.c", Some(b""), Some(b"a\n")),
            ("sub/new.h", None, Some(b"a\n")),
            ("old.h", Some(b"a\n"), None),
        ];
        let tools: [&[&str]; 2] = [&["git", "apply", "--whitespace=nowarn"], &["patch", "-p1", "--binary", "-i"]];
        for tool in tools {
            let folder = tempfile::tempdir().unwrap();
            let mut diff = Vec::new();
            for (name, before, after) in cases {
                before.inspect(|text| std::fs::write(folder.path().join(name), text).unwrap());
                write(&mut diff, Path::new(name), before, after, false).unwrap();
            }
            std::fs::write(folder.path().join("diff"), diff).unwrap();
            let done = Command::new(tool[0]).args(&tool[1..]).arg("diff").current_dir(&folder).output().unwrap();
            assert!(done.status.success(), "{done:?}");
            for (name, _, after) in cases {
                assert_eq!(std::fs::read(folder.path().join(name)).ok().as_deref(), after, "{tool:?} {name}");
            }
        }
    }

    #[test]
    fn lines_are_counted() {
        assert_eq!(count(b"a\nb\nc\n", b"a\nx\ny\nc\n"), (2, 1));
    }
}

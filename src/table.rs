//! Reads a table of whole numbers as people and spreadsheets save it: in any common encoding, with commas,
//! semicolons, tabs, bars or spaces between cells, and with numbers grouped or in scientific form.
//!
//! A cell that could be read in two ways is refused, never guessed.

use std::path::Path;
use std::sync::Arc;

use crate::diagnostic::{Diagnostic, Position, Result};

const DELIMITERS: [u8; 4] = *b",;\t|";
const UNDECODED: char = char::REPLACEMENT_CHARACTER;
/// Between groups of digits, an undecoded byte is the no-break space or the apostrophe of a Windows code page.
const GROUP_MARKS: [char; 9] = ['.', ',', ' ', '\'', '’', '_', '\u{a0}', '\u{202f}', UNDECODED];

pub struct Table {
    file: Arc<Path>,
    text: String,
    delimiter: u8,
}

/// A row that has some text and is not a comment. Empty cells at its end are left out.
pub struct Row<'a> {
    table: &'a Table,
    line: u32,
    pub cells: Vec<&'a str>,
}

/// The text of a file in UTF-8, or in UTF-16 with a byte order mark, with `\n` at each line's end. Each byte of another
/// encoding becomes [`UNDECODED`], which does no harm in a title or a note.
pub fn read_text(file: &Path) -> Result<String> {
    let bytes = crate::files::read(file).map_err(|error| Diagnostic::io("read", file, &error))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.chars().take(1024).any(|character| character == '\0') {
        let error = Diagnostic::error(format!("{} is not text", file.display()));
        return Err(error.with_note("save it as plain text or CSV, in UTF-8"));
    }
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches('\x1a').replace("\r\n", "\n").replace('\r', "\n"))
}

impl Table {
    pub fn read(file: &Path) -> Result<Table> {
        Ok(Table::new(file, read_text(file)?))
    }

    pub fn new(file: &Path, text: String) -> Table {
        // Titles come first and grouped numbers are quoted, so the delimiter is in the most lines outside quotes.
        let lines = || text.lines().filter(|line| !line.trim_start().starts_with('#')).take(50);
        let holds = |line: &&str, byte: u8| line.split('"').step_by(2).any(|part| part.as_bytes().contains(&byte));
        let count = |byte: &u8| lines().filter(|line| holds(line, *byte)).count();
        let delimiter = DELIMITERS.into_iter().max_by_key(count).filter(|best| count(best) > 0).unwrap_or(b' ');
        Table { file: file.into(), text, delimiter }
    }

    pub fn each_row(&self, mut visit: impl FnMut(Row) -> Result<()>) -> Result<()> {
        let mut reader = csv::ReaderBuilder::new();
        reader.has_headers(false).flexible(true).delimiter(self.delimiter);
        let mut reader = reader.from_reader(self.text.as_bytes());
        let mut record = csv::StringRecord::new();
        let unreadable = |error: csv::Error| Diagnostic::error(format!("{}: {error}", self.file.display()));
        while reader.read_record(&mut record).map_err(unreadable)? {
            let cells = record.iter().map(|cell| cell.trim().trim_matches('"').trim());
            let mut cells: Vec<&str> = cells.filter(|cell| self.delimiter != b' ' || !cell.is_empty()).collect();
            while cells.pop_if(|cell| cell.is_empty()).is_some() {}
            let (line, start) = record.position().map_or((1, 0), |position| (position.line(), position.byte()));
            let written = &self.text.as_bytes()[start as usize..reader.position().byte() as usize];
            // A record's position is that of the empty lines before it.
            let blank = written.iter().take_while(|&&byte| byte == b'\n').count();
            let row = Row { table: self, line: line as u32 + blank as u32, cells };
            if written.trim_ascii().contains(&b'\n') && memchr::memchr_iter(b'"', written).count() % 2 == 1 {
                return Err(row.error("a quote is not closed, so it would take in the rows below"));
            }
            if !row.cells.is_empty() && !is_comment(&row.cells) {
                visit(row)?;
            }
        }
        Ok(())
    }
}

/// A spreadsheet's `#REF!` or `####` in place of a number is data that has gone wrong, and no comment.
fn is_comment(cells: &[&str]) -> bool {
    let Some(rest) = cells[0].strip_prefix('#') else { return cells[0].starts_with("sep=") };
    let is_error = rest.starts_with(|first: char| first.is_uppercase() || first == '#') && rest == rest.to_uppercase();
    !(is_error
        && cells.get(1).is_some_and(|cell| cell.starts_with(|first: char| first.is_ascii_digit() || first == '#')))
}

impl Row<'_> {
    pub fn position(&self) -> Position {
        Position { file: self.table.file.clone(), line: self.line, column: None }
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(message).at(self.position())
    }

    /// Whether no cell starts as a number does, as in a title or a header.
    pub fn is_words(&self) -> bool {
        !self.cells.iter().any(|cell| cell.trim_start_matches(['-', '+']).starts_with(|c: char| c.is_ascii_digit()))
    }

    /// The column that a header gives that name.
    pub fn column(&self, name: &str) -> Option<usize> {
        self.cells.iter().position(|cell| cell.eq_ignore_ascii_case(name))
    }

    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).copied().unwrap_or_default()
    }

    /// The whole number in a column, which errors call `what`.
    pub fn number(&self, column: usize, what: &str) -> Result<u64> {
        match self.cell(column) {
            "" => Err(self.error(format!("this row has no {what}"))),
            cell => whole_number(cell, self.table.delimiter).map_err(|why| {
                let shown: String = cell.chars().take(40).collect();
                let error = self.error(format!("{what} `{}` {why}", shown.escape_debug()));
                if cell.contains(UNDECODED) {
                    error.with_note("it is not UTF-8: save the file as UTF-8")
                } else {
                    error
                }
            }),
        }
    }

    /// A number below `limit`.
    pub fn index(&self, column: usize, what: &str, limit: u32) -> Result<u32> {
        let number = self.number(column, what)?;
        let index = u32::try_from(number).ok().filter(|&index| index < limit);
        index.ok_or_else(|| self.error(format!("{what} {number} is past the limit of {}", limit - 1)))
    }
}

fn whole_number(cell: &str, delimiter: u8) -> std::result::Result<u64, &'static str> {
    const NOT_WHOLE: &str = "is not a whole number from 0 to 2^64 - 1";
    if let Ok(number) = cell.parse() {
        return Ok(number);
    }
    let cell = cell.trim_start_matches(['\'', '=']).trim_matches('"');
    let marks: Vec<(usize, &str)> = cell.match_indices(['.', ',']).collect();
    let (mut whole, mut fraction) = (cell, "");
    if let Some(&(at, mark)) = marks.last() {
        let (before, after) = (&cell[..at], &cell[at + 1..]);
        let repeated = marks.iter().filter(|other| other.1 == mark).count() > 1;
        let may_group = after.len() == 3 && after.bytes().all(|byte| byte.is_ascii_digit()) && before.len() <= 3;
        let may_group = may_group && marks.len() == 1 && !before.starts_with('0');
        // A semicolon between cells means a decimal comma, and a comma between cells a decimal point.
        let groups_here = matches!((mark, delimiter), (",", b',') | (".", b';'));
        if may_group && !groups_here {
            return Err("may have a decimal mark or a thousands separator; save numbers without either");
        }
        if !repeated && !may_group {
            (whole, fraction) = (before, after);
        }
    }
    if fraction.contains(['e', 'E']) || whole.contains(['e', 'E']) {
        let value: f64 = cell.replace(',', ".").parse().map_err(|_| NOT_WHOLE)?;
        return if value.fract() == 0.0 && (0.0..u64::MAX as f64).contains(&value) {
            Ok(value as u64)
        } else {
            Err(NOT_WHOLE)
        };
    }
    let groups: Vec<&str> = whole.split(GROUP_MARKS).collect();
    // Groups of two are India's.
    let grouped = groups.len() == 1
        || (groups[1..].iter().all(|group| (2..=3).contains(&group.len())) && groups[groups.len() - 1].len() == 3);
    if !grouped || fraction.bytes().any(|digit| digit != b'0') {
        return Err(NOT_WHOLE);
    }
    groups.concat().parse().map_err(|_| NOT_WHOLE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &str) -> Vec<(u32, Vec<String>)> {
        let mut rows = Vec::new();
        let visit = |row: Row| {
            rows.push((row.line, row.cells.iter().map(|cell| cell.to_string()).collect()));
            Ok(())
        };
        Table::new(Path::new("t.csv"), text.into()).each_row(visit).unwrap();
        rows
    }

    #[test]
    fn cells_are_found_whatever_separates_them() {
        for row in ["1,2", "1;2;;", "1\t2", "1 | 2", "  1   2", "\"1\", \"2\""] {
            assert_eq!(rows(&format!("# a, b; c\n\n\n{row}\n")), [(4, vec!["1".to_string(), "2".to_string()])]);
        }
    }

    #[test]
    fn numbers_are_read_as_spreadsheets_write_them() {
        for cell in ["1200000", "1,200,000", "1.200.000,00", "1 200 000", "1'200'000", "12,00,000", "1.2E+06", "1,2e6"]
        {
            assert_eq!(whole_number(cell, b';'), Ok(1_200_000), "{cell}");
        }
        assert_eq!(whole_number("1,000", b','), Ok(1000));
        assert_eq!(whole_number("1.000", b';'), Ok(1000));
        assert_eq!(whole_number("12.0", b','), Ok(12));
    }

    #[test]
    fn a_file_reads_alike_in_each_encoding() {
        let text = "Débit\r\n7;1\u{a0}200\r\n";
        let wide: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let latin: Vec<u8> = text.chars().map(|character| character as u8).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        for bytes in [text.into(), format!("\u{feff}{text}").into(), wide, latin] {
            std::fs::write(&file, bytes).unwrap();
            let mut numbers = Vec::new();
            let visit = |row: Row| {
                numbers.extend((!row.is_words()).then(|| (row.line, row.number(1, "bytes").unwrap())));
                Ok(())
            };
            Table::read(file.path()).unwrap().each_row(visit).unwrap();
            assert_eq!(numbers, [(2, 1200)]);
        }
    }

    #[test]
    fn a_doubtful_number_is_refused() {
        for cell in ["1.000", "1.234", "1.5", "-3", "1,23,4", "1e30", "12 kB", "99999999999999999999"] {
            assert!(whole_number(cell, b',').is_err(), "{cell}");
        }
    }
}

//! Lists of hosts, with Slurm's ranges such as `n[001-004,7]`.

use std::cmp::Ordering;
use std::path::Path;

use indexmap::IndexMap;

use crate::diagnostic::{Diagnostic, Position, Result};
use crate::table::{Table, read_text};

pub const MOST_HOSTS: usize = 1 << 22;
const LONGEST_NAME: usize = 255;
const HEADERS: [&str; 9] = ["host", "hosts", "hostname", "hostnames", "node", "nodes", "nodename", "nodelist", "name"];

#[derive(Clone, Debug, PartialEq)]
pub struct ListedHost {
    pub name: String,
    pub position: Position,
}

/// Hosts in their order, by their names in lower case.
pub type Hosts = IndexMap<String, ListedHost>;

/// The names in a list that commas separate outside brackets.
pub fn expand(list: &str) -> std::result::Result<Vec<String>, String> {
    let (mut names, mut open, mut rest) = (Vec::new(), vec![String::new()], list);
    loop {
        let end = rest.find([',', '[', ']']).unwrap_or(rest.len());
        let (plain, after) = rest.split_at(end);
        if let Some(odd) = plain.chars().find(|&it| it.is_control() || "=:\u{fffd}".contains(it)) {
            return Err(format!("a name cannot hold `{}`", odd.escape_debug()));
        }
        if open.iter().any(|name| name.len() + plain.len() > LONGEST_NAME) {
            return Err(format!("the limit is {LONGEST_NAME} bytes in a name"));
        }
        open.iter_mut().for_each(|name| name.push_str(plain));
        if let Some(inside) = after.strip_prefix('[') {
            let (ranges, later) = inside.split_once(']').ok_or("a `[` is not closed")?;
            let numbers = numbers(ranges, (MOST_HOSTS - names.len()) / open.len())?;
            open = open.iter().flat_map(|start| numbers.iter().map(move |number| format!("{start}{number}"))).collect();
            rest = later;
            continue;
        }
        names.extend(std::mem::replace(&mut open, vec![String::new()]).into_iter().filter(|name| !name.is_empty()));
        match after.strip_prefix(',') {
            _ if names.len() > MOST_HOSTS => return Err(format!("the limit is {MOST_HOSTS} names")),
            Some(later) => rest = later,
            None if after.is_empty() => return Ok(names),
            None => return Err("a `]` has no `[`".into()),
        }
    }
}

/// Each is as wide as the first number of its range is written.
fn numbers(ranges: &str, most: usize) -> std::result::Result<Vec<String>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once(['-', '–']).unwrap_or((range, range));
        let ends = first.parse::<u64>().ok().zip(last.parse::<u64>().ok()).filter(|(first, last)| first <= last);
        let (from, to) =
            ends.filter(|_| first.len() <= 20).ok_or(format!("`{range}` is not a number or a rising range"))?;
        if to - from >= most.saturating_sub(numbers.len()) as u64 {
            return Err(format!("the limit is {MOST_HOSTS} names"));
        }
        numbers.extend((from..=to).map(|number| format!("{number:0width$}", width = first.len())));
    }
    Ok(numbers)
}

/// The words of a line, without its comment, its quotes, and the spaces around `=` and inside lists.
pub(super) fn words(line: &str) -> Vec<String> {
    let text = line.split('#').next().unwrap_or_default().replace(['"', '\'', '“', '”'], "").replace(['\t', ';'], " ");
    let mut words: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        let is_open = |last: &&mut String| last.ends_with(['=', ',']) || last.rfind('[') > last.rfind(']');
        match words.last_mut().filter(|last| is_open(last) || word.starts_with(['=', ','])) {
            Some(last) => last.push_str(word),
            None => words.push(word.into()),
        }
    }
    words
}

fn is_header(cell: &str) -> bool {
    HEADERS.contains(&cell.to_lowercase().trim_end_matches(':'))
}

/// The lists of hosts in a file, each with its line: the column below a header, or else each line's words.
fn lists(file: &Path) -> Result<Vec<(Position, Vec<String>)>> {
    let text = read_text(file)?;
    let lines: Vec<Vec<String>> = text.lines().map(words).collect();
    let cells = |words: &[String]| {
        words.iter().flat_map(|it| it.split(',')).filter(|it| !it.is_empty()).map(String::from).collect::<Vec<_>>()
    };
    let has_header = |words: &Vec<String>| {
        !words.concat().contains(|it: char| it.is_ascii_digit()) && cells(words).iter().any(|cell| is_header(cell))
    };
    let header = lines.iter().position(has_header);
    let position = |index: usize| Position::line_of(file, index as u32 + 1);
    if let Some(header) = header.filter(|&header| lines[..header].iter().any(|words| words.len() == 1)) {
        let error = Diagnostic::error("this may be a header, or a host like those above it").at(position(header));
        return Err(error.with_note("start a title with `#`"));
    }
    let Some(header) = header.filter(|&header| cells(&lines[header]).len() > 1) else {
        let below = lines.into_iter().enumerate().skip(header.map_or(0, |header| header + 1));
        return Ok(below.map(|(index, words)| (position(index), words)).collect());
    };
    let (mut column, mut lists) = (None, Vec::new());
    Table::new(file, text).each_row(|row| {
        match (row.position().line as usize).cmp(&(header + 1)) {
            Ordering::Less => {}
            Ordering::Equal => column = row.cells.iter().position(|cell| is_header(cell)),
            Ordering::Greater => {
                let column = column.ok_or_else(|| row.error("no column of the header names the hosts"))?;
                lists.push((row.position(), words(row.cell(column))));
            }
        }
        Ok(())
    })?;
    Ok(lists)
}

/// A name or a list of them on each line. A host that stands twice, as in a node file of PBS, counts once. What the
/// launchers' own files put after a name (`:4`, `slots=4`) is passed over, and so are a header and all above it.
pub fn read(file: &Path) -> Result<Hosts> {
    let (mut hosts, mut lists) = (Hosts::new(), lists(file)?);
    lists.retain(|(_, words)| !words.is_empty());
    for (position, words) in &lists {
        let error = |why: String| Diagnostic::error(format!("this is no list of hosts: {why}")).at(position.clone());
        let mut names = Vec::new();
        for list in words.iter().filter(|word| !word.contains('=')) {
            let list =
                list.rsplit_once(':').filter(|(_, count)| count.parse::<u32>().is_ok()).map_or(&**list, |it| it.0);
            names.extend(expand(list).map_err(error)?);
        }
        if names.iter().any(|name| name.parse::<u32>().is_err()) {
            names.retain(|name| name.parse::<u32>().is_err());
        }
        let stem = |name: &str| name.to_lowercase().replace(|it: char| it.is_ascii_digit(), "");
        let is_hostlist = words.len() == 1 && (lists.len() == 1 || words[0].contains('['));
        if !is_hostlist && names.iter().any(|name| stem(name) != stem(&names[0])) {
            let note = "give one name a line, or a header such as `host` above their column; start a title with `#`";
            return Err(error("its words may be hosts, columns or a title".into()).with_note(note));
        }
        for name in names {
            hosts.entry(name.to_lowercase()).or_insert(ListedHost { name, position: position.clone() });
        }
        if hosts.len() > MOST_HOSTS {
            return Err(error(format!("the limit is {MOST_HOSTS} names")));
        }
    }
    Ok(hosts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Result<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Ok(read(file.path())?.values().map(|host| &*host.name).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn ranges_expand_as_slurm_expands_them() {
        for (list, expected) in [
            ("n[08-10,3],login", "n08 n09 n10 n3 login"),
            ("n[9-11]", "n9 n10 n11"),
            ("r[1-2]n[0,5]", "r1n0 r1n5 r2n0 r2n5"),
            ("n[1-2]-ib", "n1-ib n2-ib"),
        ] {
            assert_eq!(expand(list).unwrap().join(" "), expected);
        }
        for list in ["n[3-1]", "n[1-2", "n1]", "n[a-c]", "n[]", "n[0-99999999999]", "a[0-9999]b[0-9999]"] {
            assert!(expand(list).is_err(), "{list}");
        }
    }

    #[test]
    fn a_host_file_reads_alike_however_it_was_saved() {
        for text in [
            "n1\nn2\nn3",
            "\u{feff}# mine\r\n\r\n n1 \r\nn2 # spare\r\n\"n3\"\r\n",
            "n[1-3]\n",
            "n[1, 2 - 3]",
            "n1, n2;n3,\n",
            "n1 n2 n3",
            "n1\nn1\nn2\nN1\nn3\n",
            "State;Node;Rack\nidle;n1;r1\nidle;\"n[2,3]\";r1\n",
            "n1 slots=4\nn2:4\nn3 4\n",
            "Run 7 on Tuesday\n\nHostname,Cores\nn1,64\nn2,64\nn3,64\n",
        ] {
            assert_eq!(names(text).as_deref(), Ok("n1 n2 n3"), "{text:?}");
        }
        for text in ["n1\nOur big run\n", "n1\nn[2-\n", "n1\nn2,idle\n", "\n10.0.0.1 n1\n", "n1\nnode\nn2\n"] {
            assert_eq!(names(text).unwrap_err().position.unwrap().line, 2);
        }
    }
}

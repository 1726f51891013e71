//! Reads a matrix CSV as traffic. A matrix has no order, so ranks send in rounds: one message of the pair's mean size
//! to each peer, and then a wait for them all. The totals are exactly those of the file.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Action, Cause, CauseId, Event, Known, Message, PerRank, RequestId, Site, Step, Times, Traffic, WorldRank};
use crate::diagnostic::{Diagnostic, Result};
use crate::table::{Row, Table};

const MOST_RANKS: u32 = 1 << 24;
const HEADER: &str = "source,destination,messages,bytes";
/// The names under which each column of [`HEADER`] is known.
const NAMES: [&[&str]; 4] = [
    &["source", "src", "from", "sender"],
    &["destination", "dest", "dst", "to", "receiver", "target"],
    &["messages", "msgs", "count"],
    &["bytes", "volume"],
];

#[derive(Clone, Copy)]
struct MatrixColumns {
    source: usize,
    destination: usize,
    messages: Option<usize>,
    bytes: usize,
    /// How many columns the file has.
    width: usize,
}

/// A message's source, destination and size.
type MatrixMessage = (WorldRank, Known<WorldRank>, Known<u64>);

struct MatrixReader {
    traffic: Traffic,
    columns: Option<MatrixColumns>,
    /// The messages that are sent in each number of rounds, or in an unknown number.
    rounds: BTreeMap<Option<u64>, Vec<MatrixMessage>>,
    unknown: Option<CauseId>,
}

/// `ranks` may be more than the file names.
pub fn read(file: &Path, ranks: Option<u32>) -> Result<Traffic> {
    from_table(&Table::read(file)?, file, ranks)
}

fn from_table(table: &Table, file: &Path, ranks: Option<u32>) -> Result<Traffic> {
    let mut reader =
        MatrixReader { traffic: Traffic::default(), columns: None, rounds: BTreeMap::new(), unknown: None };
    table.each_row(|row| reader.row(&row))?;
    let MatrixReader { mut traffic, columns, rounds, unknown } = reader;
    if columns.is_none() {
        let error = Diagnostic::error(format!("{} is not a matrix: it has no header and no rows", file.display()));
        return Err(error.with_note(format!("the header is `{HEADER}`")));
    }
    if let Some(ranks) = ranks.filter(|&ranks| ranks < traffic.size) {
        let highest = traffic.size - 1;
        return Err(Diagnostic::error(format!("{} names rank {highest}, but --ranks is {ranks}", file.display())));
    }
    traffic.size = ranks.unwrap_or(traffic.size).max(1);
    let site = traffic.sites.alloc(Site { path: Vec::new(), operation: "matrix".into(), buffer: None });
    for (turns, mut sent) in rounds.into_iter().rev() {
        sent.sort_by_key(|&(source, destination, _)| (source, destination.ok()));
        // An event holds each rank once, so the nth event has each source's nth message.
        let mut layers: Vec<Vec<MatrixMessage>> = Vec::new();
        for of_source in sent.chunk_by(|left, right| left.0 == right.0) {
            layers.resize(layers.len().max(of_source.len()), Vec::new());
            layers.iter_mut().zip(of_source).for_each(|(layer, &message)| layer.push(message));
        }
        let event = |layer: &[MatrixMessage], action| {
            Step::Event(Event { ranks: layer.iter().map(|sent| sent.0).collect(), site, action, times: None })
        };
        let requests: Vec<RequestId> = (0..layers.len() as u32).map(RequestId).collect();
        let mut body: Vec<Step> =
            layers.iter().zip(&requests).map(|(layer, &id)| event(layer, send(layer, id))).collect();
        body.push(event(&layers[0], Action::Wait(requests)));
        if let Some(times) = turns.map(Times::Exactly).or(unknown.map(Times::Unknown)) {
            traffic.steps.push(Step::Repeat { times, body });
        }
    }
    Ok(traffic)
}

fn send(layer: &[MatrixMessage], request: RequestId) -> Action {
    Action::Send(Message {
        communicator: PerRank::Same(None),
        peer: layer.iter().map(|sent| sent.1).collect(),
        tag: PerRank::Same(None),
        bytes: layer.iter().map(|sent| sent.2).collect(),
        request: Some(request),
    })
}

impl MatrixColumns {
    /// `None` if the row names neither ranks' column, as a title does not.
    fn named_by(row: &Row) -> Result<Option<MatrixColumns>> {
        let is_named = |cell: &str, names: &[&str]| {
            let word = cell.trim_end_matches([':', '*']).to_lowercase().replace(['_', '-'], " ");
            names.contains(&word.trim_end_matches(" rank").trim_start_matches("total "))
        };
        let find = |names| (0..row.cells.len()).filter(move |&column| is_named(row.cell(column), names));
        if let Some(names) = NAMES.into_iter().find(|names| find(names).count() > 1) {
            return Err(row.error(format!("the header has two columns for `{}`", names[0])));
        }
        match NAMES.map(|names| find(names).next()) {
            [Some(source), Some(destination), messages, Some(bytes)] => {
                Ok(Some(MatrixColumns { source, destination, messages, bytes, width: row.cells.len() }))
            }
            [None, None, ..] => Ok(None),
            [source, destination, ..] => {
                let missing = if source.is_none() {
                    0
                } else if destination.is_none() {
                    1
                } else {
                    3
                };
                let error = row.error(format!("the header has no `{}` column", NAMES[missing][0]));
                Err(error.with_note(format!("a matrix's header is `{HEADER}`")))
            }
        }
    }
}

impl MatrixReader {
    fn row(&mut self, row: &Row) -> Result<()> {
        if row.is_words()
            && let Some(columns) = MatrixColumns::named_by(row)?
        {
            self.columns = Some(columns);
            return Ok(());
        }
        let is_numbers =
            |cells: &[&str]| cells.iter().all(|cell| cell.parse::<u64>().is_ok() || ["?", "*"].contains(cell));
        // A first row with a bad rank is no title.
        let has_totals = row.cells.len() == 4 && is_numbers(&row.cells[2..]);
        let columns = match self.columns {
            Some(columns) => columns,
            None if !is_numbers(&row.cells[..row.cells.len().min(2)]) && !has_totals => return Ok(()),
            None if row.cells.len() == 4 => {
                *self.columns.insert(MatrixColumns { source: 0, destination: 1, messages: Some(2), bytes: 3, width: 4 })
            }
            None => {
                return Err(
                    row.error(format!("a matrix has the four columns `{HEADER}`, or a header that names its own"))
                );
            }
        };
        let is_total =
            |cell: &str| ["total", "sum", "grand total"].iter().any(|word| cell.to_lowercase().starts_with(word));
        let source = row.cell(columns.source);
        let is_note = row.cells.len() == 1 && !source.starts_with(|first: char| first.is_ascii_digit());
        if is_note || (source.parse::<u32>().is_err() && row.cells.iter().any(|cell| is_total(cell))) {
            return Ok(());
        }
        let beyond = row.cell(columns.width);
        if beyond.len() == 3 && beyond.bytes().all(|byte| byte.is_ascii_digit()) {
            let error =
                row.error(format!("`{beyond}` stands past the last column, as if a separator had split a number"));
            return Err(error.with_note("save numbers without thousands separators, or name the column"));
        }
        self.pair(row, columns)
    }

    fn pair(&mut self, row: &Row, columns: MatrixColumns) -> Result<()> {
        let source = self.rank(row, columns.source, "source")?;
        let destination = match row.cell(columns.destination) {
            "*" => Err(self.unknown(row)),
            _ => Ok(self.rank(row, columns.destination, "destination")?),
        };
        let mut total = |column: Option<usize>, what| match column.filter(|&column| row.cell(column) != "?") {
            Some(column) => row.number(column, what).map(Ok),
            None => Ok(Err(self.unknown(row))),
        };
        let (messages, bytes) = (total(columns.messages, "messages")?, total(Some(columns.bytes), "bytes")?);
        let mut add =
            |turns: Option<u64>, size| self.rounds.entry(turns).or_default().push((source, destination, size));
        match (messages, bytes) {
            (Ok(0), Ok(0)) => {}
            (Ok(0), _) => return Err(row.error("this pair has bytes but no messages")),
            (Ok(messages), Ok(bytes)) if bytes % messages != 0 => {
                add(Some(messages - 1), Ok(bytes / messages));
                add(Some(1), Ok(bytes / messages + bytes % messages));
            }
            (Ok(messages), bytes) => add(Some(messages), bytes.map(|bytes| bytes / messages)),
            (Err(_), Ok(bytes)) => {
                add(None, Ok(0));
                add(Some(1), Ok(bytes));
            }
            (Err(_), unknown) => add(None, unknown),
        }
        Ok(())
    }

    fn rank(&mut self, row: &Row, column: usize, what: &str) -> Result<WorldRank> {
        let rank = row.index(column, what, MOST_RANKS)?;
        self.traffic.size = self.traffic.size.max(rank + 1);
        Ok(WorldRank(rank))
    }

    /// One cause, at the first such row, stands for all that the file leaves open.
    fn unknown(&mut self, row: &Row) -> CauseId {
        let what = "the matrix leaves it open".to_string();
        let cause = || Cause { what, position: Some(row.position()), because: None, remedy: None };
        *self.unknown.get_or_insert_with(|| self.traffic.causes.alloc(cause()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::traffic::Expansion;

    type Row = (u32, u32, Option<u64>, Option<u64>);

    fn pairs(text: &str) -> Result<Vec<Row>> {
        let file = Path::new("m.csv");
        let matrix = from_table(&Table::new(file, text.into()), file, None)?.matrix(Expansion::None, |_| true);
        Ok(matrix
            .pairs
            .iter()
            .map(|pair| (pair.source.0, pair.destination.0, pair.messages.ok(), pair.bytes.ok()))
            .collect())
    }

    #[test]
    fn totals_come_back_exactly_however_the_file_was_saved() {
        for text in [
            "source,destination,messages,bytes\n0,1,3,1000\n0,2,4,8\n",
            "0 2 4 8\n0 1 3 1000\n",
            "Run 7 of 2024\n\nBytes;Source;Destination;Messages;Note\n1.000;0;1;3;big\n8,00;0;2;4\n1.008;Total;;7\n",
            ",source,destination,messages,bytes\n1,0,1,1,400\n2,0,2,4,8\n3,0,1,2,6E+02\nTotal,,,7,\"1,008\"\n",
        ] {
            assert_eq!(pairs(text), Ok(vec![(0, 1, Some(3), Some(1000)), (0, 2, Some(4), Some(8))]), "{text}");
        }
    }

    #[test]
    fn what_the_file_leaves_open_stays_unknown() {
        let read = pairs("source,destination,messages,bytes\n0,1,?,8\n0,2,3,?\n1,0,1,1\n1,*,?,?\n");
        assert_eq!(read, Ok(vec![(0, 1, None, Some(8)), (0, 2, Some(3), None), (1, 0, None, None)]));
    }

    #[test]
    fn a_bad_row_is_refused_at_its_line() {
        for (rows, message) in [
            ("0,1,1,1\n0,-1,1,1", "destination `-1`"),
            ("0,1,1,1\n#REF!,1,1,1", "source `#REF!`"),
            ("0,1,1,1\n0,1,1", "no bytes"),
            ("0,1,1,1\n0,1,0,5", "no messages"),
            ("0,1,1,1\n0,99999999,1,1", "past the limit"),
            ("title\nsource,destination,messages,kB", "no `bytes` column"),
            ("0,1,1,1\n0,1,1,1,000", "past the last column"),
            ("0,1,1,1\n\"a note\n0,1,1,1\n", "quote is not closed"),
            ("title\nO,1,1,1\n0,1,1,1", "source `O`"),
            ("title\n0,1,2,3,4", "four columns"),
        ] {
            let error = pairs(rows).unwrap_err();
            assert!(error.message.contains(message), "{error}");
            assert_eq!(error.position.unwrap().line, 2);
        }
    }
}

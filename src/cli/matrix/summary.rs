//! What `matrix` says beside the numbers: totals, what was left out, and why something is unknown.

use std::io::{self, Write};

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::table::exact;
use crate::cli::output::counted;
use crate::diagnostic::Diagnostic;
use crate::report::Measure;
use crate::traffic::{
    self, Action, CauseId, Expansion, Known, Matrix, MatrixBlocks, Pair, SiteId, Step, Traffic, Volume, sum,
};

/// The text explains this many unknowns, and counts the rest.
const UNKNOWNS_SHOWN: usize = 5;
/// Likewise for the loops of which it shows one turn.
const TURNS_SHOWN: usize = 4;

pub struct MatrixSummary<'a> {
    traffic: &'a Traffic,
    expansion: Expansion,
    /// The calls of collectives and one-sided accesses that are not in the matrix, and the bytes that they are given.
    left_out: Option<(Known<u64>, Known<u64>)>,
    /// For each kind of unknown and cause, the first site that it affects.
    unknowns: IndexMap<(UnknownPart, CauseId), SiteId>,
    /// One turn of each loop whose trip count is unknown.
    turns: Vec<(CauseId, MatrixTotals)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum UnknownPart {
    Peers,
    Messages,
    Bytes,
}

impl UnknownPart {
    /// Its name in JSON, and in a sentence.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            UnknownPart::Peers => ("peers", "the destination"),
            UnknownPart::Messages => ("messages", "the number of messages"),
            UnknownPart::Bytes => ("bytes", "the size of the messages"),
        }
    }
}

#[derive(Clone, Copy)]
pub struct MatrixTotals {
    pairs: usize,
    anywhere: usize,
    messages: Known<u64>,
    bytes: Known<u64>,
    /// The most destinations that one rank has, and the first pair with the most bytes.
    degree: usize,
    heaviest: Option<Pair>,
}

fn heaviest(pairs: impl DoubleEndedIterator<Item = Pair>) -> Option<Pair> {
    pairs.rev().filter(|pair| pair.bytes.is_ok()).max_by_key(|pair| pair.bytes)
}

impl MatrixTotals {
    pub fn of_blocks(matrix: &MatrixBlocks) -> MatrixTotals {
        MatrixTotals::of_parts(&matrix.digests(0..matrix.count(), MatrixTotals::of))
    }

    pub fn of_parts(parts: &[MatrixTotals]) -> MatrixTotals {
        let total = |field: fn(&MatrixTotals) -> Known<u64>| parts.iter().map(field).fold(Ok(0), sum);
        MatrixTotals {
            pairs: parts.iter().map(|it| it.pairs).sum(),
            anywhere: parts.iter().map(|it| it.anywhere).sum(),
            messages: total(|it| it.messages),
            bytes: total(|it| it.bytes),
            degree: parts.iter().map(|it| it.degree).max().unwrap_or(0),
            heaviest: heaviest(parts.iter().filter_map(|it| it.heaviest)),
        }
    }

    pub fn of(matrix: &Matrix) -> MatrixTotals {
        let start = matrix.anywhere.first().map_or(Ok(0), |&(_, cause)| Err(cause));
        let add = |(messages, bytes), pair: &Pair| (sum(messages, pair.messages), sum(bytes, pair.bytes));
        let (messages, bytes) = matrix.pairs.iter().fold((start, start), add);
        MatrixTotals {
            pairs: matrix.pairs.len(),
            anywhere: matrix.anywhere.len(),
            messages,
            bytes,
            degree: matrix.pairs.chunk_by(|a, b| a.source == b.source).map(<[_]>::len).max().unwrap_or(0),
            heaviest: heaviest(matrix.pairs.iter().copied()),
        }
    }

    fn text(self) -> String {
        let messages =
            exact(self.messages).map_or("an unknown number of messages".into(), |it| counted(it as usize, "message"));
        let anywhere = if self.anywhere > 0 {
            format!("; {} may send to any rank", counted(self.anywhere, "rank"))
        } else {
            String::new()
        };
        format!("{}, {messages}, {}{anywhere}", counted(self.pairs, "pair"), volume(self.bytes))
    }

    fn json(self) -> Value {
        json!({"pairs": self.pairs, "messages": exact(self.messages), "bytes": exact(self.bytes)})
    }
}

fn volume(bytes: Known<u64>) -> String {
    exact(bytes).map_or("an unknown volume".into(), |bytes| Measure::Bytes.short(bytes))
}

impl<'a> MatrixSummary<'a> {
    pub fn new(
        traffic: &'a Traffic,
        steps: &[Step],
        expansion: Expansion,
        keep: &dyn Fn(SiteId) -> bool,
    ) -> MatrixSummary<'a> {
        let turn = |(cause, body)| (cause, MatrixTotals::of_blocks(&traffic.matrix_blocks(body, expansion, keep)));
        let mut summary = MatrixSummary {
            traffic,
            expansion,
            left_out: None,
            unknowns: IndexMap::new(),
            turns: if steps.as_ptr() == traffic.steps.as_ptr() {
                traffic.open_loops().into_iter().map(turn).collect()
            } else {
                Vec::new()
            },
        };
        traffic::visit(steps, Ok(1), &mut |event, times| {
            if keep(event.site) {
                summary.add(event, times);
            }
        });
        summary.unknowns.sort_by_key(|key, _| key.0);
        summary
    }

    fn add(&mut self, event: &traffic::Event, times: Known<u64>) {
        fn first_unknown<T>(values: &[Known<T>]) -> Option<CauseId> {
            values.iter().find_map(|value| value.as_ref().err().copied())
        }
        let lanes = 0..event.ranks.len();
        let (peers, bytes) = match &event.action {
            Action::Send(message) => {
                (first_unknown(message.peer.stored()), first_unknown(message.bytes.stored()).map_or(Ok(0), Err))
            }
            Action::OneSided { target, bytes, .. } => {
                (first_unknown(target.stored()), lanes.map(|lane| *bytes.at(lane)).fold(Ok(0), sum))
            }
            Action::Collective(collective) => {
                let root = collective.root.as_ref().and_then(|root| first_unknown(root.stored()));
                let given = |lane: usize| match &collective.volume {
                    Volume::Block(bytes) => *bytes.at(lane),
                    Volume::Listed(shares) => shares.at(lane).iter().map(|share| share.bytes).fold(Ok(0), sum),
                };
                (first_unknown(collective.communicator.stored()).or(root), lanes.map(given).fold(Ok(0), sum))
            }
            _ => return,
        };
        if self.expansion == Expansion::None && !matches!(event.action, Action::Send(_)) {
            let (calls, given) = self.left_out.get_or_insert((Ok(0), Ok(0)));
            *calls = sum(*calls, traffic::product(times, Ok(event.ranks.len() as u64)));
            *given = sum(*given, traffic::product(times, bytes));
            return;
        }
        for (kind, cause) in
            [(UnknownPart::Peers, peers), (UnknownPart::Messages, times.err()), (UnknownPart::Bytes, bytes.err())]
        {
            cause.into_iter().for_each(|cause| _ = self.unknowns.entry((kind, cause)).or_insert(event.site));
        }
    }

    fn left_out_text(&self) -> Option<String> {
        let (calls, bytes) = self.left_out?;
        let calls = exact(calls).map_or("an unknown number of calls".into(), |calls| counted(calls as usize, "call"));
        Some(format!(
            "collectives and one-sided accesses are left out: {calls} over all ranks, given {}; `--collectives tree` adds them",
            volume(bytes)
        ))
    }

    pub fn unknown_remarks(&self) -> impl Iterator<Item = Diagnostic> {
        let shown = self.unknowns.iter().take(UNKNOWNS_SHOWN).map(|(&(kind, cause), &site)| {
            let site = &self.traffic.sites[site];
            let remark = Diagnostic::note(format!("{} of `{}` is unknown", kind.names().1, site.operation));
            Diagnostic {
                position: site.path.last().and_then(|frame| frame.position.clone()),
                notes: self.traffic.explanation(cause),
                ..remark
            }
        });
        let more = self.unknowns.len().checked_sub(UNKNOWNS_SHOWN).filter(|&more| more > 0);
        shown.chain(
            more.map(|more| Diagnostic::note(format!("`--format json` explains {}", counted(more, "more unknown")))),
        )
    }

    /// For the formats that have no room for them.
    pub fn remarks(&self) -> Vec<Diagnostic> {
        self.unknown_remarks().chain(self.left_out_text().map(Diagnostic::note)).collect()
    }

    pub fn write_text(&self, out: &mut dyn Write, heat_map: &str, totals: MatrixTotals) -> io::Result<()> {
        writeln!(out, "{heat_map}\n{}: {}", counted(self.traffic.size as usize, "rank"), totals.text())?;
        if totals.degree > 0 {
            let heaviest = totals.heaviest.map(|it| {
                format!("; the heaviest pair is {} to {}, with {}", it.source, it.destination, volume(it.bytes))
            });
            writeln!(
                out,
                "a rank sends to at most {}{}",
                counted(totals.degree, "rank"),
                heaviest.unwrap_or_default()
            )?;
        }
        // A loop that is reached by several paths has several causes at one place.
        let mut places = Vec::new();
        for ((cause, totals), number) in self.turns.iter().zip(1..).filter(|it| it.0.1.messages != Ok(0)) {
            let position = self.traffic.causes[*cause].position.as_ref();
            if !places.contains(&position) {
                places.push(position);
                if places.len() <= TURNS_SHOWN {
                    let place = position.map(|at| format!(" that ends at {at}")).unwrap_or_default();
                    writeln!(out, "one turn of the loop{place} (--per-iteration={number}): {}", totals.text())?;
                }
            }
        }
        if places.len() > TURNS_SHOWN {
            writeln!(out, "`--format json` lists {}", counted(places.len() - TURNS_SHOWN, "more such loop"))?;
        }
        self.left_out_text().iter().try_for_each(|text| writeln!(out, "{text}"))?;
        for remark in self.unknown_remarks() {
            writeln!(out, "\n{remark}")?;
            remark.notes.iter().try_for_each(|note| writeln!(out, "  {note}"))?;
        }
        if !self.traffic.assumptions.is_empty() {
            writeln!(out, "\nassuming that")?;
        }
        self.traffic.assumptions.iter().try_for_each(|assumption| writeln!(out, "  {assumption}"))
    }

    pub fn fields(&self, totals: MatrixTotals) -> Vec<(&'static str, Value)> {
        let link = |cause: &traffic::Cause| {
            let (file, line) = cause.position.as_ref().map(|at| (at.file.display().to_string(), at.line)).unzip();
            json!({"what": cause.what, "file": file, "line": line, "remedy": cause.remedy})
        };
        let chain = |cause: CauseId| self.traffic.chain(cause).map(link).collect::<Vec<_>>();
        let unknown = |(&(kind, cause), &site): (&(UnknownPart, CauseId), &SiteId)| {
            let site = &self.traffic.sites[site];
            let (file, line) = site
                .path
                .last()
                .and_then(|it| it.position.as_ref())
                .map(|at| (at.file.display().to_string(), at.line))
                .unzip();
            json!({"what": kind.names().0, "operation": &*site.operation, "file": file, "line": line, "causes": chain(cause)})
        };
        vec![
            ("ranks", json!(self.traffic.size)),
            ("collectives", json!(self.expansion)),
            ("totals", totals.json()),
            (
                "left_out",
                json!(self.left_out.map(|(calls, bytes)| json!({"calls": exact(calls), "bytes": exact(bytes)}))),
            ),
            ("unknowns", self.unknowns.iter().map(unknown).collect()),
            (
                "iterations",
                self.turns
                    .iter()
                    .map(|&(cause, totals)| json!({"causes": chain(cause), "totals": totals.json()}))
                    .collect(),
            ),
            ("findings", self.traffic.findings.iter().map(|finding| json!(finding.to_string())).collect()),
            ("assumptions", json!(self.traffic.assumptions)),
        ]
    }
}

//! `mpiweave check`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use serde_json::{Value, json};

use super::CommandStatus;
use super::input::{InputKind, InputOptions, NetworkOption};
use super::output::{self, Labelled, Progress, counted};
use crate::check::{self, Checkup, Finding, Rule, Unchecked, counts_text};
use crate::diagnostic::{Diagnostic, Position, Result, Severity};
use crate::files::{common_folder, real_path};

const JSON_VERSION: u32 = 1;
/// The text shows this many of the places that were not checked, and counts the rest.
const MOST_UNCHECKED: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    nodes: NetworkOption,
    /// How the findings are printed
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Write to this file instead of standard output
    #[arg(long, short = 'o', value_name = "FILE")]
    output: Option<PathBuf>,
    /// Report only these rules [default: all]
    #[arg(long, value_name = "RULE,...", value_delimiter = ',', value_parser = rule_parser())]
    rules: Vec<Rule>,
    /// Do not report these rules
    #[arg(long, value_name = "RULE,...", value_delimiter = ',', value_parser = rule_parser(), hide_possible_values = true)]
    ignore: Vec<Rule>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// Each finding with its lines of source
    Text,
    /// One line each, as FILE:LINE:COLUMN, for editors
    Short,
    Json,
    /// For code review tools
    Sarif,
}

fn rule_parser() -> impl TypedValueParser<Value = Rule> {
    let names = PossibleValuesParser::new(Rule::ALL.map(|rule| PossibleValue::new(rule.name()).help(rule.summary())));
    names.try_map(|name| Rule::ALL.into_iter().find(|rule| rule.name() == name).ok_or("no such rule"))
}

pub fn run(mut arguments: Arguments) -> Result<CommandStatus> {
    arguments.input.place_on(&arguments.nodes)?;
    let mut checkup = arguments.check()?;
    let Arguments { rules, ignore, format, .. } = &arguments;
    checkup.retain(|finding| (rules.is_empty() || rules.contains(&finding.rule)) && !ignore.contains(&finding.rule));
    let colour = arguments.output.is_none() && output::colour();
    output::write_to(arguments.output.as_deref(), |out| match format {
        Format::Text => write_text(out, &checkup, colour),
        Format::Short => write_short(out, &checkup),
        Format::Json => writeln!(out, "{:#}", to_json(&checkup)),
        Format::Sarif => writeln!(out, "{:#}", check::sarif::log(&checkup, &base_folder(&checkup))),
    })?;
    if *format != Format::Text || arguments.output.is_some() {
        output::say(summary(&checkup));
    }
    Ok(if checkup.has_errors() { CommandStatus::Differs } else { CommandStatus::Done })
}

impl Arguments {
    fn check(&self) -> Result<Checkup> {
        match self.input.kind() {
            InputKind::Source => {
                let missing = || {
                    Diagnostic::error(
                        "what goes wrong depends on the rank count: give --ranks 4, or a list such as 2,3,8..16",
                    )
                };
                let counts = &self.input.run.ranks.as_ref().ok_or_else(missing)?.0;
                let (loaded, vendor) = self.input.program()?;
                let runs = counts.iter().map(|&ranks| self.input.options(ranks, vendor)).collect::<Result<Vec<_>>>()?;
                let _progress = Progress::start(&format!("checking with --ranks {}", counts_text(counts)));
                check::program(&loaded, &runs)
            }
            InputKind::Trace(path) => check::recording(path).map(|(checkup, doubts)| {
                output::report_all(&doubts);
                checkup
            }),
            InputKind::Matrix(path) => {
                Err(Diagnostic::error(format!("{} holds totals, which show no error", path.display()))
                    .with_note("give the program's source, or a trace of its run"))
            }
        }
    }
}

/// The working folder, or the nearest above it that holds all the files.
fn base_folder(checkup: &Checkup) -> PathBuf {
    let related = checkup.findings.iter().flat_map(|it| it.related.iter().map(|it| &it.0).chain([&it.position]));
    let files: Vec<PathBuf> =
        related.chain(checkup.unchecked.iter().map(|it| &it.position)).map(|it| real_path(&it.file)).collect();
    common_folder(&real_path(Path::new(".")), files.iter().map(PathBuf::as_path))
}

fn severity_name(finding: &Finding) -> &'static str {
    if finding.severity == Severity::Error { "error" } else { "warning" }
}

fn summary(checkup: &Checkup) -> String {
    let errors = checkup.findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    let counts = [(errors, "error"), (checkup.findings.len() - errors, "warning")];
    let found: Vec<String> =
        counts.into_iter().filter(|it| it.0 > 0).map(|(count, noun)| counted(count, noun)).collect();
    let mut unfinished: Vec<u32> = checkup.unchecked.iter().flat_map(|it| it.ranks.iter().copied()).collect();
    unfinished.sort_unstable();
    unfinished.dedup();
    let tried = format!("with --ranks {}", counts_text(&checkup.ranks));
    let mut text = match (found.is_empty(), unfinished.is_empty()) {
        (true, true) => format!("Nothing found {tried}. Every run was followed to its end."),
        (true, false) => format!("Nothing found {tried} in what was followed."),
        (false, _) => format!("{} {tried}.", found.join(" and ")),
    };
    if !unfinished.is_empty() {
        text += &format!(
            " Not checked: {}, with --ranks {}.",
            counted(checkup.unchecked.len(), "place"),
            counts_text(&unfinished)
        );
    }
    if checkup.silenced > 0 {
        text += &format!(" Silenced: {}.", counted(checkup.silenced, "finding"));
    }
    text
}

fn write_text(out: &mut dyn Write, checkup: &Checkup, colour: bool) -> io::Result<()> {
    for finding in &checkup.findings {
        let counts = match finding.ranks[..] {
            [only] => format!("with {}", counted(only, "rank")),
            _ => format!(
                "shown with {}; found with --ranks {}",
                counted(finding.ranks[0], "rank"),
                counts_text(&finding.ranks)
            ),
        };
        let diagnostic = Diagnostic {
            severity: finding.severity,
            message: finding.message.clone(),
            position: Some(finding.position.clone()),
            notes: [&[counts][..], &finding.notes].concat(),
        };
        out.write_all(&output::render(
            &Labelled { diagnostic: &diagnostic, code: Some(finding.rule.name()), labels: &finding.related },
            colour,
        ))?;
    }
    for Unchecked { ranks, position, reason, notes } in checkup.unchecked.iter().take(MOST_UNCHECKED) {
        let note =
            Diagnostic::note(format!("not checked with --ranks {}: {reason}", counts_text(ranks))).at(position.clone());
        let diagnostic = notes.iter().fold(note, Diagnostic::with_note);
        out.write_all(&output::render(&Labelled { diagnostic: &diagnostic, code: None, labels: &[] }, colour))?;
    }
    if checkup.unchecked.len() > MOST_UNCHECKED {
        writeln!(out, "`--format short` lists all the places that were not checked.")?;
    }
    writeln!(out, "{}", summary(checkup))
}

fn write_short(out: &mut dyn Write, checkup: &Checkup) -> io::Result<()> {
    let place = |position: &Position| format!("{position}:{}", position.column.unwrap_or(1));
    for finding in &checkup.findings {
        let (severity, counts, rule) = (severity_name(finding), counts_text(&finding.ranks), finding.rule.name());
        writeln!(
            out,
            "{}: {severity}: {} (with --ranks {counts}) [{rule}]",
            place(&finding.position),
            finding.message
        )?;
        finding.related.iter().try_for_each(|(position, label)| writeln!(out, "{}: note: {label}", place(position)))?;
    }
    checkup.unchecked.iter().try_for_each(|it| {
        writeln!(
            out,
            "{}: note: not checked with --ranks {}: {}",
            place(&it.position),
            counts_text(&it.ranks),
            it.reason
        )
    })
}

fn to_json(checkup: &Checkup) -> Value {
    let place = |position: &Position| {
        let mut place = output::position_json(&Some(position.clone()));
        position.column.into_iter().for_each(|column| place["column"] = json!(column));
        place
    };
    let related = |(position, label): &(Position, String)| {
        let mut related = place(position);
        related["message"] = json!(label);
        related
    };
    let finding = |it: &Finding| {
        json!({
            "rule": it.rule.name(),
            "severity": severity_name(it),
            "message": it.message,
            "ranks": it.ranks,
            "position": place(&it.position),
            "related": it.related.iter().map(related).collect::<Vec<_>>(),
            "notes": it.notes,
        })
    };
    let unchecked = |it: &Unchecked| json!({ "ranks": it.ranks, "position": place(&it.position), "reason": it.reason, "notes": it.notes });
    json!({
        "version": JSON_VERSION,
        "findings": checkup.findings.iter().map(finding).collect::<Vec<_>>(),
        "unchecked": checkup.unchecked.iter().map(unchecked).collect::<Vec<_>>(),
    })
}

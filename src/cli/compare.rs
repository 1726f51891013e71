//! `mpiweave compare`.

use std::io::{self, Write};
use std::path::Path;

use serde_json::{Value, json};

use super::CommandStatus;
use super::input::{InputKind, InputOptions};
use super::output::{self, counted};
use crate::build::database;
use crate::diagnostic::{Diagnostic, Result};
use crate::traffic::change::{SendingLine, SentTotals, TrafficChanges};
use crate::traffic::{Expansion, Traffic};

const JSON_VERSION: u32 = 1;
const PAIRS_SHOWN: usize = 10;

#[derive(clap::Args)]
#[command(mut_args(|argument| match argument.get_id().as_str() {
    "files" => argument.help("The old version and the new: each a matrix, a trace, a compile database or one C file"),
    "compile_commands" => argument.hide(true),
    _ => argument,
}))]
pub struct Arguments {
    #[command(flatten)]
    input: InputOptions,

    /// How the changes are printed
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The lines, and the pairs that changed most
    Text,
    /// Every pair and line
    Json,
    /// Every pair
    Csv,
}

pub fn run(Arguments { input, format }: Arguments) -> Result<CommandStatus> {
    let ([old, new], None) = (&input.source.files[..], &input.source.compile_commands) else {
        let note = "a program of several C files is named by its compile database, or the folder that holds it";
        return Err(Diagnostic::error("name two versions, as in `mpiweave compare old.csv new.csv`").with_note(note));
    };
    let versions = [old, new].map(|path| version(&input, path));
    // A recorded version tells the rank count of one that is source.
    let mut traffics: [Option<Traffic>; 2] = [None, None];
    for (version, traffic) in versions.iter().zip(&mut traffics).filter(|it| it.0.kind() != InputKind::Source) {
        *traffic = Some(version.traffic()?.0);
    }
    let recorded = traffics.iter().flatten().next().map(|traffic| traffic.size);
    let predict = |version: &InputOptions| {
        let ranks = version.run.count()?.or(recorded).map_or_else(|| version.ranks(), Ok)?;
        let (loaded, vendor) = version.program()?;
        version.evaluate(&loaded, vendor, ranks)
    };
    let [old, new] = traffics;
    let (old, new) = (old.map_or_else(|| predict(&versions[0]), Ok)?, new.map_or_else(|| predict(&versions[1]), Ok)?);
    if old.size != new.size || (input.run.ranks.is_none() && versions.iter().any(|it| it.kind() == InputKind::Source)) {
        let note = Diagnostic::note(format!("comparing {} with {}", counted(old.size, "rank"), new.size));
        output::report(
            &note.with_note("a CSV counts ranks up to the highest that it names, unless --ranks gives more"),
        );
    }
    let has_matrix = versions.iter().any(|version| matches!(version.kind(), InputKind::Matrix(_)));
    let expansion = input.expansion(if has_matrix { Expansion::None } else { Expansion::Tree });
    old.check_expansion(expansion).and_then(|()| new.check_expansion(expansion))?;
    let changes = TrafficChanges::between(&old, &new, expansion);
    let has_changed = !(changes.pairs.is_empty() && changes.lines.is_empty());
    match format {
        Format::Text => output::print(|out| write_text(out, &changes)),
        Format::Csv => output::print(|out| write_csv(out, &changes)),
        Format::Json => output::print_json(&json!({
            "version": JSON_VERSION,
            "ranks": [old.size, new.size],
            "collectives": expansion,
            "changed": has_changed,
            "undecided": changes.undecided,
            "lines": changes.lines.iter().map(|[old, new]| json!({"old": line_json(old), "new": line_json(new)})).collect::<Value>(),
            "pairs": changes.pairs,
        })),
    }?;
    Ok(if has_changed { CommandStatus::Differs } else { CommandStatus::Done })
}

fn version(input: &InputOptions, path: &Path) -> InputOptions {
    let mut version = input.clone();
    let is_database = path.join(database::FILE_NAME).is_file() || path.extension().is_some_and(|it| it == "json");
    (version.source.files, version.source.compile_commands) =
        if is_database { (Vec::new(), Some(path.into())) } else { (vec![path.into()], None) };
    version
}

fn line_json(line: &Option<SendingLine>) -> Value {
    let entry = |line: &SendingLine| {
        let position = output::position_json(&Some(line.position.clone()));
        json!({"position": position, "function": &*line.function, "operation": &*line.operation,
            "messages": line.sent.messages, "bytes": line.sent.bytes, "one_turn": line.in_one_turn})
    };
    line.as_ref().map(entry).into()
}

fn figure(total: Option<u64>) -> String {
    total.map_or("?".into(), |total| total.to_string())
}

fn amount(sent: SentTotals) -> String {
    format!("{}, {}", counted(figure(sent.messages), "message"), counted(figure(sent.bytes), "byte"))
}

fn destination(rank: Option<u32>) -> String {
    rank.map_or("*".into(), |rank| rank.to_string())
}

fn write_text(out: &mut dyn Write, TrafficChanges { pairs, lines, undecided }: &TrafficChanges) -> io::Result<()> {
    match (pairs.len(), lines.len(), undecided) {
        (0, 0, 0) => writeln!(out, "Nothing changed.")?,
        (0, 0, _) => writeln!(out, "Nothing changed that is known.")?,
        (pairs, 0, _) => writeln!(out, "{} changed.", counted(pairs, "pair"))?,
        (0, lines, _) => writeln!(out, "{} changed.", counted(lines, "source line"))?,
        (pairs, lines, _) => {
            writeln!(out, "{} and {} changed.", counted(pairs, "pair"), counted(lines, "source line"))?
        }
    }
    if *undecided > 0 {
        writeln!(out, "In {} both versions have an unknown, which could hide a change.", counted(undecided, "pair"))?;
    }
    for [old, new] in lines {
        writeln!(out)?;
        for (sign, line) in [('-', old), ('+', new)].into_iter().filter_map(|(sign, line)| Some((sign, line.as_ref()?)))
        {
            let turn = (line.in_one_turn != line.sent).then(|| format!("; in one turn {}", amount(line.in_one_turn)));
            let SendingLine { position, operation, function, sent, .. } = line;
            writeln!(
                out,
                "{sign} {position}: {operation} in {function}: {}{}",
                amount(*sent),
                turn.unwrap_or_default()
            )?;
        }
        if old
            .as_ref()
            .zip(new.as_ref())
            .is_some_and(|(old, new)| (old.sent, old.in_one_turn) == (new.sent, new.in_one_turn))
        {
            writeln!(out, "  the same totals, spread otherwise over the pairs")?;
        }
    }
    let mut largest: Vec<_> = pairs.iter().collect();
    largest.sort_by_key(|it| {
        std::cmp::Reverse(it.old.bytes.zip(it.new.bytes).map_or(u64::MAX, |(old, new)| old.abs_diff(new)))
    });
    if !pairs.is_empty() {
        writeln!(out)?;
    }
    for pair in largest.into_iter().take(PAIRS_SHOWN) {
        writeln!(
            out,
            "{} to {}: {} -> {}",
            pair.source,
            destination(pair.destination),
            amount(pair.old),
            amount(pair.new)
        )?;
    }
    match pairs.len().saturating_sub(PAIRS_SHOWN) {
        0 => Ok(()),
        more => writeln!(out, "and {more} more, which `--format csv` lists"),
    }
}

fn write_csv(out: &mut dyn Write, changes: &TrafficChanges) -> io::Result<()> {
    writeln!(out, "source,destination,old_messages,old_bytes,new_messages,new_bytes")?;
    changes.pairs.iter().try_for_each(|it| {
        let totals = [it.old.messages, it.old.bytes, it.new.messages, it.new.bytes].map(figure).join(",");
        writeln!(out, "{},{},{totals}", it.source, destination(it.destination))
    })
}

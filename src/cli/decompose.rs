//! `mpiweave decompose`.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::CommandStatus;
use super::input::InputKind;
use super::output::{self, Progress};
use super::producer::Producer;
use crate::decompose::{AccessTotal, CacheGeometry, CacheReport, Decomposition, Descriptor, Suggestion};
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::report::{self, Measure, Terminal};
use crate::traffic::{Expansion, Known, sum};

const JSON_VERSION: u32 = 1;

/// Text shows this many rows of a table, and JSON all.
const MOST_ROWS: usize = 30;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Producer,

    /// Run with a cache on each processor, and list the lines that read a stale copy: 32k, or 32k,line=64,ways=8
    #[arg(long, value_name = "SPEC", conflicts_with = "suggest")]
    cache: Option<CacheGeometry>,

    /// Rank the usual layouts for as many processors, by remote traffic and load balance
    #[arg(long)]
    suggest: bool,

    /// How the results are printed
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The layout, a heat map, and the lines with remote accesses
    Text,
    /// Everything, with the counts for each line and array
    Json,
    /// processor,memory,reads,writes
    Csv,
}

pub fn run(Arguments { input, cache, suggest, format }: Arguments) -> Result<CommandStatus> {
    if let InputKind::Trace(path) | InputKind::Matrix(path) = input.kind() {
        return Err(Diagnostic::error(format!("{} is not a C file, and `decompose` needs the source", path.display())));
    }
    let (loaded, _) = input.source.program()?;
    let study = input.study(&loaded, cache)?;
    if suggest {
        let progress = Progress::start("trying layouts");
        let suggestions = study.suggest(&input.overrides()?)?;
        drop(progress);
        return print_suggestions(&suggestions, format).map(|()| CommandStatus::Done);
    }
    let found = study.decompose(&input.overrides()?)?;
    output::report_all(&found.accesses.findings);
    match format {
        Format::Text => output::print(|out| write_text(out, &found)),
        Format::Json => output::print_json(&document(&found)),
        Format::Csv => output::print(|out| {
            writeln!(out, "processor,memory,reads,writes")?;
            let row = |total: &AccessTotal| {
                writeln!(out, "{},{},{},{}", total.processor, total.memory, shown(total.reads), shown(total.writes))
            };
            found.totals.iter().try_for_each(row)
        }),
    }?;
    Ok(CommandStatus::Done)
}

fn shown(count: Known<u64>) -> String {
    count.map_or("?".into(), |count| count.to_string())
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// Headings that start with `>` stand over numbers, which are aligned to the right.
fn write_table(out: &mut dyn Write, title: &str, headings: &[&str], mut rows: Vec<Vec<String>>) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let left_out = rows.drain(rows.len().min(MOST_ROWS)..).count();
    rows.insert(0, headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect());
    writeln!(out, "\n{title}")?;
    for row in &rows {
        let cell = |(column, text): (usize, &String)| {
            let width = rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
            if headings[column].starts_with('>') { format!("  {text:>width$}") } else { format!("  {text:width$}") }
        };
        writeln!(out, "{}", row.iter().enumerate().map(cell).collect::<String>().trim_end())?;
    }
    if left_out > 0 { writeln!(out, "  and {left_out} more, which --format json lists") } else { Ok(()) }
}

fn position_of<'a>(found: &'a Decomposition, descriptor: &Descriptor) -> Option<&'a Position> {
    found.transfers.sites[descriptor.sites[0]].path.last()?.position.as_ref()
}

fn write_text(out: &mut dyn Write, found: &Decomposition) -> io::Result<()> {
    found.layout.iter().try_for_each(|sentence| writeln!(out, "{sentence}"))?;
    let connections = found.totals.iter().filter(|total| total.processor != total.memory).count();
    match found.balance {
        Some(balance) => {
            let share = percent(balance.remote, balance.accesses);
            writeln!(
                out,
                "{} accesses, of which {} ({share}) are remote, over {connections} connections",
                balance.accesses, balance.remote
            )?;
            writeln!(
                out,
                "The busiest of {} processors makes {:.2} times the mean",
                found.accesses.size, balance.imbalance
            )?;
        }
        None => writeln!(out, "An unknown number of accesses, over at most {connections} connections")?,
    }
    if connections > 0 {
        let matrix = found.transfers.matrix(Expansion::None, |_| true);
        write!(
            out,
            "\n{}",
            report::heat_map(
                &matrix,
                Measure::Bytes,
                Terminal { columns: output::columns(), colour: output::colour() }
            )
        )?;
    }
    let mut lines = Vec::new();
    for line in &found.lines {
        let total = |is_remote: bool, of: fn(&AccessTotal) -> Known<u64>| {
            line.totals.iter().filter(|total| is_remote == (total.processor != total.memory)).map(of).fold(Ok(0), sum)
        };
        let counts = [
            total(true, |one| one.reads),
            total(true, |one| one.writes),
            total(false, |one| sum(one.reads, one.writes)),
        ];
        let names = [line.position.to_string(), line.function.to_string(), line.array.to_string()];
        lines.push((sum(counts[0], counts[1]).unwrap_or(u64::MAX), [names, counts.map(shown)].concat()));
    }
    lines.sort_by_key(|line| std::cmp::Reverse(line.0));
    let rows = lines.into_iter().filter(|line| line.0 > 0).map(|line| line.1).collect();
    write_table(
        out,
        "Lines with remote accesses:",
        &["line", "function", "array", ">remote reads", ">remote writes", ">local"],
        rows,
    )?;

    let row = |descriptor: &Descriptor| {
        let [messages, elements] = descriptor.totals().map(shown);
        let what = format!("{} {}", if descriptor.writes { "write" } else { "read" }, descriptor.section);
        let line = position_of(found, descriptor).map(Position::to_string).unwrap_or_default();
        vec![line, what, descriptor.placement(), descriptor.connections().to_string(), messages, elements]
    };
    let headings = ["line", "section", "sent", ">connections", ">messages", ">elements"];
    write_table(out, "Transfers, vectorised and merged:", &headings, found.descriptors.iter().map(row).collect())?;
    found.caches.as_ref().map_or(Ok(()), |caches| write_caches(out, caches))
}

fn write_caches(out: &mut dyn Write, CacheReport { cache, hits, misses, stale }: &CacheReport) -> io::Result<()> {
    let CacheGeometry { bytes, line, ways } = cache;
    let share = percent(*hits, hits + misses);
    writeln!(
        out,
        "\nCaches of {bytes} bytes, {ways}-way, with lines of {line}: {hits} hits ({share}), {misses} misses"
    )?;
    let rows = stale
        .iter()
        .map(|one| vec![one.read.to_string(), one.array.to_string(), one.count.to_string(), one.written.to_string()]);
    write_table(out, "Reads of a stale copy:", &["line", "array", ">reads", "outdated by"], rows.collect())?;
    if stale.is_empty() { writeln!(out, "No stale copy is read") } else { Ok(()) }
}

fn document(found: &Decomposition) -> Value {
    let place = |position: &Position| json!({ "file": position.file.display().to_string(), "line": position.line });
    let pairs = |totals: &[AccessTotal]| -> Vec<Value> {
        let pair = |total: &AccessTotal| json!({ "processor": total.processor, "memory": total.memory, "reads": total.reads.ok(), "writes": total.writes.ok() });
        totals.iter().map(pair).collect()
    };
    let lines = found.lines.iter().map(|line| json!({ "at": place(&line.position), "function": &*line.function, "array": &*line.array, "pairs": pairs(&line.totals) }));
    let transfers = found.descriptors.iter().map(|descriptor| {
        json!({
            "at": position_of(found, descriptor).map(place),
            "kind": if descriptor.writes { "write" } else { "read" },
            "section": descriptor.section,
            "references": descriptor.sites.len(),
            "outside_loop": descriptor.outside.as_ref().map(place),
            "connections": descriptor.connections(),
            "messages": descriptor.totals()[0].ok(),
            "elements": descriptor.totals()[1].ok(),
        })
    });
    let caches = found.caches.as_ref().map(|caches| {
        let stale = caches.stale.iter().map(|one| json!({ "at": place(&one.read), "array": &*one.array, "reads": one.count, "outdated_by": place(&one.written) }));
        json!({ "cache": caches.cache, "hits": caches.hits, "misses": caches.misses, "stale": stale.collect::<Vec<_>>() })
    });
    json!({
        "version": JSON_VERSION,
        "processors": found.accesses.size,
        "layout": found.layout,
        "balance": found.balance,
        "pairs": pairs(&found.totals),
        "lines": lines.collect::<Vec<_>>(),
        "transfers": transfers.collect::<Vec<_>>(),
        "caches": caches,
    })
}

fn print_suggestions(suggestions: &[Suggestion], format: Format) -> Result<()> {
    if suggestions.iter().any(|suggestion| suggestion.balance.is_per_turn) {
        output::report(&Diagnostic::note("each loop with an unknown trip count is taken for one turn"));
    }
    match format {
        Format::Json => output::print_json(&json!({ "version": JSON_VERSION, "layouts": suggestions })),
        Format::Csv => output::print(|out| {
            let mut table = csv::Writer::from_writer(out);
            table.write_record(["options", "cost", "accesses", "remote", "connections", "imbalance"])?;
            for Suggestion { options, balance, .. } in suggestions {
                table.serialize((
                    options,
                    balance.cost,
                    balance.accesses,
                    balance.remote,
                    balance.connections,
                    balance.imbalance,
                ))?;
            }
            table.flush()
        }),
        Format::Text => {
            let row = |Suggestion { options, is_current, balance }: &Suggestion| {
                vec![
                    format!("{:.2}", balance.cost.max(1.0) / suggestions[0].balance.cost.max(1.0)),
                    balance.remote.to_string(),
                    percent(balance.remote, balance.accesses),
                    balance.connections.to_string(),
                    format!("{:.2}", balance.imbalance),
                    if *is_current { format!("{options} (as given)").trim_start().to_owned() } else { options.clone() },
                ]
            };
            let headings = [">cost", ">remote", ">share", ">connections", ">imbalance", "layout"];
            output::print(|out| {
                write_table(out, "Layouts, best first:", &headings, suggestions.iter().map(row).collect())
            })
        }
    }
}

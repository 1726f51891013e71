//! `mpiweave matrix`.

mod scaling;
mod summary;
mod table;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use super::CommandStatus;
use super::input::{InputKind, NetworkOption};
use super::output;
use super::producer::Producer;
use crate::diagnostic::{Diagnostic, Result};
use crate::front::Loaded;
use crate::network::Network;
use crate::phase;
use crate::report::{self, Export, Measure, Terminal};
use crate::traffic::{Expansion, Frame, Matrix, MatrixBlocks, SiteId, Traffic};
use scaling::ScalingRow;
use summary::{MatrixSummary, MatrixTotals};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Producer,

    #[command(flatten)]
    planning: NetworkOption,

    /// How the matrix is printed
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    /// Write to this file instead of standard output
    #[arg(long, short = 'o', value_name = "FILE")]
    output: Option<PathBuf>,

    /// What pictures and graph files show
    #[arg(long, value_enum, default_value = "bytes")]
    by: Measure,

    /// Only what is sent in this function or in those that it calls
    #[arg(long, value_name = "NAME")]
    function: Vec<String>,

    /// Only what is sent on this line, or through a call on it
    #[arg(long, value_name = "FILE:LINE", value_parser = parse_line)]
    line: Vec<(PathBuf, u32)>,

    /// Only what is sent in this phase, as `plan` numbers them
    #[arg(long, value_name = "N")]
    phase: Vec<u32>,

    /// One turn of a loop whose trip count is unknown: the first, or the Nth that the summary lists
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    per_iteration: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A heat map and a summary
    Text,
    /// One row for each pair: source,destination,messages,bytes
    Csv,
    /// The pairs, and all that the summary says
    Json,
    /// The heat map as a picture
    Svg,
    /// A sparse matrix for Matrix Market readers
    #[value(alias = "mtx", alias = "mm")]
    MatrixMarket,
    /// A graph for METIS
    Metis,
    /// A graph for Scotch
    Scotch,
}

fn parse_line(text: &str) -> std::result::Result<(PathBuf, u32), &'static str> {
    let place = text.rsplit_once(':').and_then(|(file, line)| Some((file.into(), line.parse().ok()?)));
    place.ok_or("expected FILE:LINE")
}

pub fn run(mut arguments: Arguments) -> Result<CommandStatus> {
    arguments.input.input.place_on(&arguments.planning)?;
    let network = arguments.planning.network()?;
    if let Some(counts) =
        arguments.input.run.ranks.as_ref().filter(|it| it.0.len() > 1 && arguments.input.kind() == InputKind::Source)
    {
        return arguments.scale(&counts.0, &network).map(|()| CommandStatus::Done);
    }
    let (traffic, loaded) = arguments.input.traffic()?;
    let (matrix, summary) = arguments.totals(&traffic, loaded.as_ref(), &network)?;
    let emit = |write: &dyn Fn(&mut dyn Write) -> io::Result<()>| output::write_to(arguments.output.as_deref(), write);
    let export = |export: Export| {
        output::report_all(&export.remarks);
        emit(&|out| out.write_all(export.text.as_bytes()))
    };
    if !matches!(arguments.format, Format::Text | Format::Json) {
        output::report_all(&summary.remarks());
    }
    match arguments.format {
        Format::Text => {
            let terminal =
                Terminal { columns: output::columns(), colour: arguments.output.is_none() && output::colour() };
            let digest = |rows: &Matrix| (MatrixTotals::of(rows), terminal.coarsened(rows));
            let (totals, cells): (Vec<_>, _) = matrix.digests(0..matrix.count(), digest).into_iter().unzip();
            let heat_map = report::heat_map(&Matrix::joined(traffic.size, cells), arguments.by, terminal);
            emit(&|out| summary.write_text(out, &heat_map, MatrixTotals::of_parts(&totals)))
        }
        Format::Csv => emit(&|out| table::write_csv(out, &matrix)),
        Format::Json => emit(&|out| table::write_json(out, &matrix, &summary)),
        Format::Svg => {
            let title = format!("Traffic between {} ranks", traffic.size);
            export(Export { text: report::svg(&matrix.whole(), arguments.by, &title), remarks: Vec::new() })
        }
        Format::MatrixMarket => export(report::matrix_market(&matrix.whole(), arguments.by)?),
        Format::Metis => export(report::metis(&matrix.whole(), arguments.by)?),
        Format::Scotch => export(report::scotch(&matrix.whole(), arguments.by)?),
    }?;
    Ok(CommandStatus::Done)
}

impl Arguments {
    fn totals<'a>(
        &self,
        traffic: &'a Traffic,
        loaded: Option<&Loaded>,
        network: &Network,
    ) -> Result<(MatrixBlocks<'a>, MatrixSummary<'a>)> {
        let expansion = self.input.expansion(Expansion::None);
        traffic.check_expansion(expansion)?;
        let kept = self.sites(traffic, loaded, network)?;
        let keep = |site: SiteId| kept.as_ref().is_none_or(|kept| kept.contains(&site));
        let steps = match self.per_iteration {
            None => &traffic.steps[..],
            Some(number) => {
                let loops = traffic.open_loops();
                let missing =
                    || Diagnostic::error(format!("--per-iteration: {} loops have an unknown trip count", loops.len()));
                loops.get(number.wrapping_sub(1)).ok_or_else(missing)?.1
            }
        };
        let matrix = traffic.matrix_blocks(steps, expansion, &keep);
        let summary = MatrixSummary::new(traffic, steps, expansion, &keep);
        Ok((matrix, summary))
    }

    /// One row for each rank count, from one reading of the source.
    fn scale(&self, counts: &[u32], network: &Network) -> Result<()> {
        if !matches!(self.format, Format::Text | Format::Csv | Format::Json) {
            return Err(Diagnostic::error("a list of rank counts gives a table: use `--format text`, `csv` or `json`"));
        }
        let Some((loaded, vendor)) = self.input.source_program()? else { return Ok(()) };
        crate::rewrite::require_mpi(&loaded)?;
        let (mut rows, mut remarks) = (Vec::new(), Vec::new());
        for &ranks in counts {
            network.nodes_for(ranks)?;
            // Many programs run only on a square or a cube of ranks.
            let traffic = match self.input.evaluate(&loaded, vendor, ranks) {
                Err(error) if rows.is_empty() && Some(&ranks) == counts.last() => return Err(error),
                Err(error) => {
                    let message = format!("{} have no row: {}", output::counted(ranks, "rank"), error.message);
                    output::report(&Diagnostic { position: error.position, ..Diagnostic::warning(message) });
                    continue;
                }
                Ok(traffic) => traffic,
            };
            let (matrix, summary) = self.totals(&traffic, Some(&loaded), network)?;
            rows.push(ScalingRow::of(&matrix.whole(), network));
            let fresh: Vec<Diagnostic> = summary.unknown_remarks().filter(|remark| !remarks.contains(remark)).collect();
            remarks.extend(fresh);
        }
        output::report_all(&remarks);
        output::write_to(self.output.as_deref(), |out| match self.format {
            Format::Csv => scaling::write_csv(out, &rows),
            Format::Json => writeln!(out, "{:#}", serde_json::json!({"version": table::JSON_VERSION, "rows": rows})),
            _ => scaling::write_text(out, &rows),
        })
    }

    /// The sites that pass every kind of filter that is given, or `None` if there is no filter.
    fn sites(
        &self,
        traffic: &Traffic,
        loaded: Option<&Loaded>,
        network: &Network,
    ) -> Result<Option<FxHashSet<SiteId>>> {
        let through = |what: String, is_meant: &dyn Fn(&Frame) -> bool| {
            let sites = traffic.sites.iter().filter(|(_, site)| site.path.iter().any(is_meant));
            let sites: Vec<SiteId> = sites.map(|(id, _)| id).collect();
            if sites.is_empty() {
                Err(Diagnostic::error(format!("{what}: nothing communicates there in this run")))
            } else {
                Ok(sites)
            }
        };
        let in_function = |name: &String| through(format!("--function {name}"), &|frame| *frame.function == **name);
        let on_line = |(file, line): &(PathBuf, u32)| {
            let is_file =
                |path: &Path| path.ends_with(file) || crate::files::real_path(path) == crate::files::real_path(file);
            let is_there =
                |frame: &Frame| frame.position.as_ref().is_some_and(|it| it.line == *line && is_file(&it.file));
            through(format!("--line {}:{line}", file.display()), &is_there)
        };
        let filters = [
            self.function.iter().map(in_function).collect::<Result<Vec<_>>>()?,
            self.line.iter().map(on_line).collect::<Result<Vec<_>>>()?,
            self.phase_sites(traffic, loaded, network)?,
        ];
        let sets =
            filters.iter().filter(|lists| !lists.is_empty()).map(|lists| lists.iter().flatten().copied().collect());
        Ok(sets.reduce(|kept: FxHashSet<SiteId>, more| &kept & &more))
    }

    fn phase_sites(&self, traffic: &Traffic, loaded: Option<&Loaded>, network: &Network) -> Result<Vec<Vec<SiteId>>> {
        if self.phase.is_empty() {
            return Ok(Vec::new());
        }
        let expansion = self.input.expansion(Expansion::Tree);
        let options = phase::PlanOptions { network, expansion, strategy: self.planning.strategy };
        let phases = phase::plan(traffic, loaded.map(|loaded| &loaded.program), options)?.phases;
        let sites = |number: &u32| {
            let missing = || Diagnostic::error(format!("--phase {number}: the plan has {} phases", phases.len()));
            phases.iter().find(|phase| phase.number == *number).map(|phase| phase.sites.clone()).ok_or_else(missing)
        };
        self.phase.iter().map(sites).collect()
    }
}

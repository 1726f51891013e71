//! The options that several commands share: which program, which run of it, and which network.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::output::{self, Progress};
use super::ranks::RankCounts;
use crate::build::{database, vendor};
use crate::diagnostic::{Diagnostic, Result};
use crate::evaluate::{self, Assumption, Effort};
use crate::files::real_path;
use crate::front::{self, CompileCommand, Loaded};
use crate::mpi::Vendor;
use crate::network::{MOST_NODES, Network, Placement};
use crate::phase::Strategy;
use crate::traffic::{Expansion, Traffic};

/// Which program.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Program")]
pub struct ProgramOptions {
    /// C files, with compiler flags in any order (-I -D -U -std= -include -isystem -O -f* -m* -W* -w)
    #[arg(value_name = "INPUT")]
    pub files: Vec<PathBuf>,

    /// Take files and flags from DIR/compile_commands.json; files that are also named pick among them
    #[arg(short = 'p', long, value_name = "DIR")]
    pub compile_commands: Option<PathBuf>,

    /// The file whose `main` is meant, where there are several programs
    #[arg(long, value_name = "FILE")]
    pub main: Option<PathBuf>,

    /// The MPI whose constants and handle sizes apply [default: the build's, else that of $CC or mpicc]
    #[arg(long, value_name = "openmpi|mpich", value_parser = parse_vendor)]
    pub mpi: Option<Vendor>,

    #[command(flatten)]
    harmless: Harmless,

    #[arg(long = "cflag", hide = true, allow_hyphen_values = true)]
    pub cflags: Vec<String>,
}

#[derive(Clone, clap::Args)]
pub struct Harmless {
    /// A flag, pragma or missing compiler that mpiweave does not understand, and that changes no result
    #[arg(long = "harmless", id = "harmless", value_name = "WORD", allow_hyphen_values = true)]
    pub words: Vec<String>,
}

/// Which run of a program.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Run")]
pub struct RunArguments {
    /// The rank count, or for `matrix` and `check` a list such as 2,3,8..16
    #[arg(long, short = 'n', value_name = "N")]
    pub ranks: Option<RankCounts>,

    /// The program's command line, quoted as for a shell
    #[arg(long, value_name = "'ARGS'", allow_hyphen_values = true, value_parser = parse_command_line)]
    args: Option<CommandLine>,

    /// Where the program would run: its input files are read from there. Without it, files are unknown
    #[arg(long, value_name = "DIR")]
    run_dir: Option<PathBuf>,

    /// The file that rank 0 reads as its standard input. Without it, that input is unknown
    #[arg(long, value_name = "FILE")]
    stdin: Option<PathBuf>,

    /// An environment variable of the run; all others count as unset
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_variable)]
    env: Vec<(String, String)>,

    /// A variable's value after that line, which the source cannot tell; trips=N for the loop there
    #[arg(long, value_name = "FILE:LINE:NAME=N", value_parser = parse_assumption)]
    assume: Vec<Assumption>,

    /// How much computation is interpreted for the sake of a number [default: quick for rewrites, else normal]
    #[arg(long, value_enum, value_name = "LEVEL")]
    pub effort: Option<Effort>,

    /// How collectives become pairs [default: none for `matrix`, else tree]
    #[arg(long, value_enum, value_name = "HOW")]
    pub collectives: Option<Expansion>,
}

/// A program and a run of it, or for [`InputOptions::traffic`] a trace or a matrix CSV.
#[derive(Clone, clap::Args)]
pub struct InputOptions {
    #[command(flatten)]
    pub source: ProgramOptions,

    #[command(flatten)]
    pub run: RunArguments,

    /// The program's command line
    #[arg(last = true, value_name = "ARGS", conflicts_with = "args")]
    trailing: Vec<String>,

    #[arg(skip)]
    nodes: Option<evaluate::NodeOfRank>,

    #[command(flatten)]
    heading: OwnOptions,
}

/// Which network, and how phases are cut for it.
#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
pub struct NetworkOption {
    /// ocs,switches=4,setup=3ms,circuit=4Gbit,packet=400Mbit (the defaults; packet=none for circuits alone),
    /// tdm-torus,shape=8x8,slots=10, cluster,latency=1us,rate=100Gbit, or a TOML file with those keys. Each kind takes
    /// ranks-per-node=N or map=FILE
    #[arg(long, value_name = "SPEC")]
    network: Option<String>,

    /// That many consecutive ranks share a node, unless the network has a map
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..=i64::from(MOST_NODES)))]
    ranks_per_node: Option<u32>,

    /// How the program is cut into phases
    #[arg(long, value_enum, default_value_t)]
    pub strategy: Strategy,

    #[command(flatten)]
    heading: OwnOptions,
}

impl NetworkOption {
    pub fn network(&self) -> Result<Network> {
        let network = self.network.as_deref().map_or_else(|| Ok(Network::default()), Network::parse)?;
        Ok(match (self.ranks_per_node, &network.placement) {
            (Some(ranks), Placement::Blocks(_)) => Network { placement: Placement::Blocks(ranks), ..network },
            _ => network,
        })
    }

    pub fn names_network(&self) -> bool {
        self.network.is_some()
    }

    /// The size of a node, if the user has said anything about the nodes.
    pub fn node_size(&self, network: &Network) -> Option<u32> {
        let Placement::Blocks(ranks) = network.placement else { return self.ranks_per_node };
        (self.names_network() || self.ranks_per_node.is_some()).then_some(ranks)
    }
}

/// Ends the heading of the shared options, so that a command's own do not fall under it.
#[derive(Clone, clap::Args)]
#[group(skip)]
#[command(next_help_heading = None::<&str>)]
pub struct OwnOptions {}

/// What the operands are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputKind<'a> {
    Source,
    Trace(&'a Path),
    Matrix(&'a Path),
}

#[derive(Clone)]
struct CommandLine(Vec<String>);

fn parse_command_line(text: &str) -> std::result::Result<CommandLine, &'static str> {
    shlex::split(text).map(CommandLine).ok_or("a quote is not closed")
}

fn parse_variable(text: &str) -> std::result::Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.to_string(), value.to_string())).ok_or("expected NAME=VALUE")
}

fn parse_assumption(text: &str) -> std::result::Result<Assumption, String> {
    let parts = text.rsplit_once('=').and_then(|(place, value)| {
        let (place, name) = place.rsplit_once(':')?;
        let (file, line) = place.rsplit_once(':')?;
        let (line, value) = (line.trim().parse().ok()?, value.trim().parse().ok()?);
        Some(Assumption { file: file.into(), line, name: name.trim().into(), value })
    });
    parts.ok_or_else(|| format!("`{text}` is not FILE:LINE:NAME=N, with whole numbers for LINE and N"))
}

pub fn parse_vendor(text: &str) -> std::result::Result<Vendor, &'static str> {
    match text.to_ascii_lowercase().replace([' ', '-'], "").as_str() {
        "openmpi" | "ompi" => Ok(Vendor::OpenMpi),
        "mpich" => Ok(Vendor::Mpich),
        _ => Err("expected openmpi or mpich; Intel MPI, MVAPICH and Cray MPI count as mpich"),
    }
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|extension| found.eq_ignore_ascii_case(extension)))
}

impl ProgramOptions {
    pub fn kind(&self) -> InputKind<'_> {
        match self.files.as_slice() {
            [file] if self.compile_commands.is_some() || has_extension(file, &["c", "h", "i"]) => InputKind::Source,
            [file] if has_extension(file, &["csv", "tsv"]) => InputKind::Matrix(file),
            [file] if language_of(file).is_none() => InputKind::Trace(file),
            _ => InputKind::Source,
        }
    }

    /// What the front end is to load, without the model of the C library.
    pub fn front_input(&self) -> Result<front::Input> {
        let at_hand = Path::new(database::FILE_NAME);
        let units = match &self.compile_commands {
            Some(place) => self.units_in(place)?,
            None if self.files.is_empty() && at_hand.exists() => self.units_in(at_hand)?,
            None => self.named_units()?,
        };
        let input = vendor::input(units, self.main.clone(), self.mpi)?;
        Ok(front::Input { harmless: self.harmless.words.clone(), ..input })
    }

    fn units_in(&self, place: &Path) -> Result<Vec<CompileCommand>> {
        let database::Database { mut units, warnings } = database::read(place)?;
        if self.files.is_empty() {
            output::report_all(&warnings);
        } else {
            let wanted: Vec<PathBuf> = self.files.iter().map(|file| real_path(file)).collect();
            units.retain(|unit| wanted.contains(&real_path(&unit.path())));
            let is_listed = |file: &PathBuf| units.iter().any(|unit| real_path(&unit.path()) == real_path(file));
            if let Some(file) = self.files.iter().find(|file| !is_listed(file)) {
                return Err(Diagnostic::error(format!("the compile database does not list {}", file.display())));
            }
        }
        let flags = crate::build::flags::rebase(&self.cflags, &real_path(Path::new(".")));
        units.iter_mut().for_each(|unit| unit.flags.extend(flags.iter().cloned()));
        Ok(units)
    }

    fn named_units(&self) -> Result<Vec<CompileCommand>> {
        let mut seen = rustc_hash::FxHashSet::default();
        let mut files = Vec::new();
        // `*.[ch]` is a natural thing to type, and the C files include the headers anyway.
        let skips_headers = self.files.iter().any(|file| !has_extension(file, &["h"]));
        for file in &self.files {
            let found = std::fs::metadata(file).map_err(|error| Diagnostic::io("read", file, &error))?;
            if found.is_dir() {
                let note = format!("name its C files, or its compile database with `-p {}`", file.display());
                return Err(Diagnostic::error(format!("{} is a folder", file.display())).with_note(note));
            }
            if let Some(language) = language_of(file) {
                return Err(Diagnostic::error(format!("{} is {language}, and mpiweave reads only C", file.display())));
            }
            if !(skips_headers && has_extension(file, &["h"])) && seen.insert(real_path(file)) {
                files.push(file.clone());
            }
        }
        if files.is_empty() {
            let note = "name C files, or a compile database with `-p DIR`, here or in mpiweave.toml";
            return Err(Diagnostic::error("no input").with_note(note));
        }
        Ok(vendor::plain_units(files, &self.cflags))
    }

    /// The linked program, with the model of the C library. Its warnings have been printed.
    pub fn program(&self) -> Result<(Loaded, Vendor)> {
        let input = front::Input { library: Some(evaluate::LIBRARY), ..self.front_input()? };
        Ok((load(&input)?, input.vendor))
    }
}

/// Loads a program while showing progress, and prints its warnings.
pub fn load(input: &front::Input) -> Result<Loaded> {
    let progress = Progress::start("reading the source");
    let loaded = front::load(input)?;
    drop(progress);
    if crate::rewrite::require_mpi(&loaded).is_ok() {
        output::say(vendor::describe(input));
    }
    output::report_all(&loaded.warnings);
    Ok(loaded)
}

/// The language that a file's name gives away, if it is not C.
fn language_of(file: &Path) -> Option<&'static str> {
    let languages: [(&[&str], &str); 5] = [
        (&["cc", "cpp", "cxx", "c++", "hpp"], "C++"),
        (&["f", "for", "f77", "f90", "f95", "f03", "f08"], "Fortran"),
        (&["cu", "hip"], "GPU C++"),
        (&["py"], "Python"),
        (&["o", "a", "so"], "compiled code"),
    ];
    languages.into_iter().find(|(extensions, _)| has_extension(file, extensions)).map(|(_, language)| language)
}

impl RunArguments {
    /// The one rank count, if any is given.
    pub fn count(&self) -> Result<Option<u32>> {
        match self.ranks.as_ref().map(|counts| &counts.0[..]) {
            Some([_, _, ..]) => Err(Diagnostic::error("--ranks takes one count here, and no list")
                .with_note("`matrix` and `check` take a list, for a program's source; write 1024 without a comma")),
            counts => Ok(counts.map(|counts| counts[0])),
        }
    }

    /// The run to evaluate, at `ranks` ranks.
    pub fn options(&self, ranks: u32, vendor: Vendor) -> Result<evaluate::EvaluationOptions> {
        if let Some(folder) = self.run_dir.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(Diagnostic::error(format!("--run-dir: {} is not a folder", folder.display())));
        }
        Ok(evaluate::EvaluationOptions {
            arguments: self.args.clone().map(|line| line.0).unwrap_or_default(),
            run_dir: self.run_dir.clone(),
            stdin: self.stdin.clone(),
            environment: self.env.clone(),
            assumptions: self.assume.clone(),
            effort: self.effort.unwrap_or(Effort::Normal),
            vendor,
            ..evaluate::EvaluationOptions::new(ranks)
        })
    }
}

impl InputOptions {
    pub fn kind(&self) -> InputKind<'_> {
        self.source.kind()
    }

    /// The rank count, for work that cannot do without.
    pub fn ranks(&self) -> Result<u32> {
        self.run.count()?.ok_or_else(|| Diagnostic::error("numbers depend on the rank count: give --ranks N"))
    }

    pub fn expansion(&self, default: Expansion) -> Expansion {
        self.run.collectives.unwrap_or(default)
    }

    pub fn program(&self) -> Result<(Loaded, Vendor)> {
        let (loaded, vendor) = self.source.program()?;
        crate::rewrite::require_mpi(&loaded)?;
        Ok((loaded, vendor))
    }

    pub fn options(&self, ranks: u32, vendor: Vendor) -> Result<evaluate::EvaluationOptions> {
        let mut options = self.run.options(ranks, vendor)?;
        options.arguments.extend(self.trailing.iter().cloned());
        Ok(evaluate::EvaluationOptions { nodes: self.nodes.clone(), ..options })
    }

    /// Runs the program on the network's nodes, if the user has said which ranks share one.
    pub fn place_on(&mut self, option: &NetworkOption) -> Result<()> {
        self.nodes = match option.network()?.placement {
            Placement::Blocks(1) if option.ranks_per_node.is_none() => None,
            Placement::Blocks(ranks) => Some(Arc::new(move |rank| Some(rank.0 / ranks))),
            Placement::Map { nodes, .. } => Some(Arc::new(move |rank| Some(nodes.get(rank.index())?.0))),
        };
        Ok(())
    }

    /// Evaluates the program at `ranks` ranks while showing progress, and prints the findings.
    pub fn evaluate(&self, loaded: &Loaded, vendor: Vendor, ranks: u32) -> Result<Traffic> {
        let progress = Progress::start(&format!("evaluating {ranks} ranks"));
        let options = evaluate::EvaluationOptions { progress: Some(progress.share()), ..self.options(ranks, vendor)? };
        let traffic = evaluate::run(&loaded.program, &options)?;
        drop(progress);
        output::report_all(&traffic.findings);
        Ok(traffic)
    }

    /// The traffic of the source, trace or matrix, and the program if it was source. Findings have been printed.
    pub fn traffic(&self) -> Result<(Traffic, Option<Loaded>)> {
        let traffic: Traffic = match self.kind() {
            InputKind::Source => {
                let ranks = self.ranks()?;
                let (loaded, vendor) = self.program()?;
                return Ok((self.evaluate(&loaded, vendor, ranks)?, Some(loaded)));
            }
            InputKind::Trace(path) => read_trace(path, self.run.count()?)?,
            InputKind::Matrix(path) => crate::traffic::csv::read(path, self.run.count()?)?,
        };
        output::report_all(&traffic.findings);
        Ok((traffic, None))
    }
}

/// `--ranks` may stand in the configuration for the source's sake, so another count is only noted.
fn read_trace(path: &Path, ranks: Option<u32>) -> Result<Traffic> {
    let _progress = Progress::start("reading the trace");
    let mut traffic = crate::trace::open(path)?.into_traffic();
    if let Some(ranks) = ranks.filter(|&ranks| ranks != traffic.size) {
        let message = format!("--ranks {ranks} has no effect on a trace, and this one has {}", traffic.size);
        traffic.findings.push(Diagnostic::warning(message));
    }
    Ok(traffic)
}

//! The input of the commands that take traffic from any producer: MPI source, a trace, a matrix, or a sequential
//! program with a data distribution.

use super::input::{InputKind, InputOptions, OwnOptions};
use super::output::{self, Progress};
use crate::decompose::{
    self, CacheGeometry, Decomposition, Overrides, ProcessorShape, Redistribution, RunOptions, Study,
};
use crate::diagnostic::{Diagnostic, Result};
use crate::files::note_input;
use crate::front::Loaded;
use crate::mpi::Vendor;
use crate::traffic::Traffic;

#[derive(clap::Args)]
pub struct Producer {
    #[command(flatten)]
    pub input: InputOptions,

    #[command(flatten)]
    distribution: Distribution,
}

/// For a program with XcalableMP's directives.
#[derive(clap::Args)]
#[command(next_help_heading = "Data distribution (for programs with `#pragma xmp`)")]
struct Distribution {
    /// The processors, in place of the `nodes` directive's: a count such as 16, or a shape such as 4x4
    #[arg(long, value_name = "SHAPE")]
    nodes: Option<ProcessorShape>,

    /// A template's distribution, in place of its directive's, such as 't[block][cyclic(2)]' or 'block,*'
    #[arg(long, value_name = "FORMATS")]
    distribute: Vec<Redistribution>,

    /// Count the accesses by building and running an instrumented copy of the program
    #[arg(long)]
    run: bool,

    #[command(flatten)]
    heading: OwnOptions,
}

pub enum Produced {
    /// With the program, if it came from source.
    Messages(Box<Traffic>, Option<Loaded>),
    Decomposed(Box<Decomposition>, Loaded),
}

impl std::ops::Deref for Producer {
    type Target = InputOptions;

    fn deref(&self) -> &InputOptions {
        &self.input
    }
}

impl Producer {
    pub fn overrides(&self) -> Result<Overrides> {
        let nodes =
            self.distribution.nodes.clone().or(self.input.run.count()?.map(|ranks| ProcessorShape(vec![ranks.into()])));
        Ok(Overrides { nodes, distribute: self.distribution.distribute.clone() })
    }

    /// A cache can be simulated only in a run, so it implies one.
    pub fn study<'a>(&self, loaded: &'a Loaded, cache: Option<CacheGeometry>) -> Result<Study<'a>> {
        let planned = self.input.options(1, Vendor::OpenMpi)?;
        let run = RunOptions {
            arguments: planned.arguments,
            directory: planned.run_dir,
            environment: planned.environment,
            cache,
        };
        let run = (self.distribution.run || cache.is_some()).then_some(run);
        let _progress =
            Progress::start(if run.is_some() { "building an instrumented copy" } else { "following the accesses" });
        Study::new(loaded, run)
    }

    /// The program, unless the input is a trace or a matrix.
    pub fn source_program(&self) -> Result<Option<(Loaded, Vendor)>> {
        // A file that the program's command line or environment names is its input, whether or not this run gets to read it.
        let planned = self.input.options(1, Vendor::OpenMpi)?;
        let folder = planned.run_dir.unwrap_or_default();
        let values =
            planned.arguments.iter().flat_map(|argument| std::iter::once(&**argument).chain(argument.split('=')));
        values
            .chain(planned.environment.iter().map(|(_, value)| &**value))
            .for_each(|name| note_input(&folder.join(name)));
        (self.input.kind() == InputKind::Source).then(|| self.input.source.program()).transpose()
    }

    /// Findings have been printed. `ranks` is the rank count for MPI source, if `--ranks` does not give one.
    pub fn produce(&self, ranks: Option<u32>) -> Result<Produced> {
        self.produce_from(self.source_program()?, ranks)
    }

    fn produce_from(&self, program: Option<(Loaded, Vendor)>, ranks: Option<u32>) -> Result<Produced> {
        let Distribution { nodes, distribute, run, .. } = &self.distribution;
        match program {
            Some((loaded, _)) if decompose::has_directives(&loaded.program) => {
                let decomposition = self.study(&loaded, None)?.decompose(&self.overrides()?)?;
                output::report_all(&decomposition.transfers.findings);
                Ok(Produced::Decomposed(Box::new(decomposition), loaded))
            }
            _ if nodes.is_some() || !distribute.is_empty() || *run => Err(Diagnostic::error(
                "--nodes, --distribute and --run are for a C program with `#pragma xmp` directives",
            )),
            Some((loaded, vendor)) => {
                crate::rewrite::require_mpi(&loaded)?;
                let ranks = self.input.run.count()?.or(ranks).map_or_else(|| self.input.ranks(), Ok)?;
                Ok(Produced::Messages(self.input.evaluate(&loaded, vendor, ranks)?.into(), Some(loaded)))
            }
            None => Ok(Produced::Messages(self.input.traffic()?.0.into(), None)),
        }
    }

    /// The messages, and the program if they are those of its MPI calls.
    pub fn traffic(&self) -> Result<(Traffic, Option<Loaded>)> {
        self.traffic_of(self.source_program()?)
    }

    /// The same, once [`Producer::source_program`] has been called.
    pub fn traffic_of(&self, program: Option<(Loaded, Vendor)>) -> Result<(Traffic, Option<Loaded>)> {
        Ok(match self.produce_from(program, None)? {
            Produced::Messages(traffic, loaded) => (*traffic, loaded),
            Produced::Decomposed(decomposition, _) => (decomposition.transfers, None),
        })
    }
}

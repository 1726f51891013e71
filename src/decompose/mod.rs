//! The traffic that a sequential program would cause under a data distribution given in XcalableMP's directives.
//!
//! `mapping` reads the directives and `layout` spreads them over processors. Then either `walk` lists the accesses
//! symbolically, for `count` and `transfers` to turn into numbers, or `run` counts them in an instrumented copy.
//! Both give the same [`AccessTally`] for any program whose accesses are affine.

mod compiler;
mod constants;
mod constraints;
mod count;
mod directive;
mod lattice;
mod layout;
mod macros;
mod mapping;
mod references;
mod run;
mod suggest;
mod tally;
#[cfg(test)]
mod tests;
mod transfers;
mod walk;

use crate::diagnostic::Result;
use crate::front::Loaded;
use crate::ir::Span;
use crate::traffic::{SiteId, Traffic};
use layout::ProcessorLayout;
use mapping::Mapping;
use references::References;
use tally::{AccessTally, Catalogue};

pub use layout::{Overrides, ProcessorShape, Redistribution};
pub use mapping::has_directives;
pub use run::{CacheGeometry, CacheReport, RunOptions};
pub use suggest::Suggestion;
pub use tally::{AccessTotal, Balance, LineTotals};
pub use transfers::Descriptor;

/// A program that is ready to be tried under any layout.
pub struct Study<'a> {
    loaded: &'a Loaded,
    mapping: Mapping,
    references: References,
    method: Method,
}

enum Method {
    Walked(walk::ProgramWalk),
    Built(run::Instrumented),
}

pub struct Decomposition {
    /// One sentence for each template.
    pub layout: Vec<String>,
    /// Every read and write, local ones too.
    pub accesses: Traffic,
    /// The messages that would carry the remote accesses. Its sites are those of `accesses`.
    pub transfers: Traffic,
    /// Empty after a run.
    pub descriptors: Vec<Descriptor>,
    pub totals: Vec<AccessTotal>,
    pub lines: Vec<LineTotals>,
    /// The reference that each site stands for.
    pub spans: Vec<(SiteId, Span)>,
    /// `None` if a count is unknown.
    pub balance: Option<Balance>,
    pub caches: Option<CacheReport>,
}

impl<'a> Study<'a> {
    /// With `run`, builds an instrumented copy. Otherwise nothing of the program is run.
    pub fn new(loaded: &'a Loaded, run: Option<RunOptions>) -> Result<Study<'a>> {
        let mapping = Mapping::of(loaded)?;
        let references = References::of(loaded, &mapping);
        let method = match run {
            Some(options) => Method::Built(run::Instrumented::build(loaded, &mapping, &references, options)?),
            None => Method::Walked(walk::walk(&loaded.program, &mapping, &references)?),
        };
        Ok(Study { loaded, mapping, references, method })
    }

    fn tally(
        &self,
        layout: &ProcessorLayout,
        catalogue: &mut Catalogue,
        is_quiet: bool,
    ) -> Result<(Vec<AccessTally>, Option<CacheReport>)> {
        match &self.method {
            Method::Walked(walk) => Ok((count::tallies(walk, &self.mapping, layout, catalogue)?, None)),
            Method::Built(program) => program.run(&self.mapping, layout, catalogue, is_quiet),
        }
    }

    pub fn decompose(&self, overrides: &Overrides) -> Result<Decomposition> {
        let (mapping, layout) = (&self.mapping, ProcessorLayout::new(&self.mapping, overrides)?);
        let mut catalogue = Catalogue::new(&self.loaded.program, mapping, &layout);
        catalogue.findings.extend(self.references.warnings.iter().cloned());
        let (tallies, caches) = self.tally(&layout, &mut catalogue, false)?;
        let (descriptors, transfers, assumptions) = match &self.method {
            Method::Walked(walk) => {
                let descriptors = transfers::descriptors(walk, mapping, &layout, &tallies, &mut catalogue);
                let steps = transfers::steps(&descriptors, 0);
                (descriptors, steps, &transfers::ASSUMPTIONS[..])
            }
            Method::Built(_) => (Vec::new(), tally::steps(&tallies, mapping), &run::ASSUMPTIONS[..]),
        };
        Ok(Decomposition {
            layout: layout.sentences(mapping, overrides),
            accesses: catalogue.traffic(tally::steps(&tallies, mapping), assumptions),
            transfers: catalogue.traffic(transfers, assumptions),
            descriptors,
            totals: tally::totals(&tallies),
            lines: catalogue.lines(&tallies),
            spans: catalogue.spans(),
            balance: Balance::of(&tallies, layout.processors).filter(|balance| !balance.is_per_turn),
            caches,
        })
    }
}

/// The same cases in every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(8);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

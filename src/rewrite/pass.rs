//! The table of passes. The driver knows a pass only by its row here.

use super::{Context, PassOutcome, allreduce, collectives, fusion, overlap, reconfig, together};
use crate::diagnostic::Result;
use crate::trace::guide::Aim;

/// What users choose among, and what a decision is credited to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pass {
    Collectives,
    Overlap,
    Reconfig,
}

pub struct PassProperties {
    pub name: &'static str,
    pub summary: &'static str,
    /// What a trace must show at a call for an edit there to be made. With `None`, a trace does not choose.
    pub(super) aim: Option<Aim>,
    /// It runs once, after all others, on the text without the marked blocks of its earlier runs. It plans for the
    /// whole program, and the user's selection applies afterwards.
    pub(super) is_replanned: bool,
    /// It only adds requests, which are harmless in any program and test the build's macros themselves. So its edits
    /// are not proved again for other configurations and programs, and its decisions stand beside those of others.
    pub(super) is_advisory: bool,
}

/// One kind of rewrite. Unless its pass is replanned, it runs until it changes nothing.
pub(super) struct PassRewriter {
    pub pass: Pass,
    pub run: fn(&Context) -> Result<PassOutcome>,
}

/// In the order in which they take turns.
pub(super) static REWRITERS: &[PassRewriter] = &[
    PassRewriter { pass: Pass::Collectives, run: |context| Ok(collectives::run(context)) },
    PassRewriter { pass: Pass::Collectives, run: |context| Ok(fusion::run(context)) },
    PassRewriter { pass: Pass::Overlap, run: |context| Ok(together::shifts::run(context)) },
    PassRewriter { pass: Pass::Overlap, run: |context| Ok(overlap::run(context)) },
    PassRewriter { pass: Pass::Overlap, run: |context| Ok(allreduce::run(context)) },
    PassRewriter { pass: Pass::Reconfig, run: reconfig::run },
];

impl Pass {
    pub const ALL: [Pass; 3] = [Pass::Collectives, Pass::Overlap, Pass::Reconfig];

    pub fn properties(self) -> PassProperties {
        match self {
            Pass::Collectives => PassProperties {
                name: "collectives",
                summary: "Hand-written broadcasts, scatters, gathers and exact reductions become the MPI collective",
                aim: Some(Aim::HandWrittenCollective),
                is_replanned: false,
                is_advisory: false,
            },
            Pass::Overlap => PassProperties {
                name: "overlap",
                summary: "Blocking calls become nonblocking ones around independent work, with stencil loops split",
                aim: Some(Aim::Wait),
                is_replanned: false,
                is_advisory: false,
            },
            Pass::Reconfig => PassProperties {
                name: "reconfig",
                summary: "Each phase announces its circuits with reconfigNetwork",
                aim: None,
                is_replanned: true,
                is_advisory: true,
            },
        }
    }

    pub fn name(self) -> &'static str {
        self.properties().name
    }

    pub(super) fn is_replanned(self) -> bool {
        self.properties().is_replanned
    }

    pub(super) fn is_advisory(self) -> bool {
        self.properties().is_advisory
    }
}

//! What a report is made from. Wherever a sentence names `FILE:LINE`, the page makes that a link.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use super::Timeline;
use crate::check::Checkup;
use crate::diagnostic::{Diagnostic, Position};
use crate::ir::Program;
use crate::network::Node;
use crate::phase::Plan;
use crate::rewrite::Gain;
use crate::trace::verify::RunVerdict;
use crate::traffic::{Expansion, SiteId, Traffic};

pub struct ReportContents<'a> {
    pub title: String,
    pub subtitle: String,
    pub traffic: &'a Traffic,
    pub expansion: Expansion,
    pub program: Option<&'a Program>,
    /// Whether the text of the source files goes into the report.
    pub with_source: bool,
    /// The symbolic connections of the sites, as lines of text.
    pub connections: BTreeMap<SiteId, Vec<String>>,
    /// For the sites of a decomposition, the element that is read or written, such as `u[i - 1]`.
    pub references: BTreeMap<SiteId, String>,
    pub plan: Option<PlannedCircuits<'a>>,
    pub delays: Option<Delays>,
    pub timeline: Option<Timeline>,
    pub placement: Option<PlacementGain>,
    /// Whether the user has said nothing of how many ranks share a node.
    pub lacks_node_size: bool,
    pub rewrites: Option<Rewrites>,
    pub measured: Option<MeasuredRun<'a>>,
    pub checkup: Option<Checkup>,
    /// What the other parts have noticed.
    pub findings: Vec<Diagnostic>,
    /// Why parts are missing.
    pub omissions: Vec<String>,
}

/// The sentence that explains the mark of a guess, and then the causes. Empty if nothing is guessed.
type GuessLines = Vec<String>;

pub struct PlannedCircuits<'a> {
    pub plan: &'a Plan,
    pub network: String,
    pub guesses: GuessLines,
}

pub struct Delays {
    pub policies: Vec<Delay>,
    pub warning: Option<Diagnostic>,
    pub guesses: GuessLines,
    pub notes: Vec<String>,
}

/// How one policy fared in the simulation.
#[derive(Serialize)]
pub struct Delay {
    pub policy: &'static str,
    pub mean_seconds: f64,
    pub finish_seconds: f64,
    /// As `simulate` prints them.
    pub mean: String,
    pub slowest: String,
    pub finish: String,
}

/// What `place` would say.
pub struct PlacementGain {
    pub headline: String,
    pub per_node: u32,
    /// By rank.
    pub nodes: Vec<Node>,
    /// What passes between nodes in block order, and as placed.
    pub between: [u128; 2],
    /// A name, the two figures and the gain. The first row is that of `between`.
    pub rows: Vec<[String; 4]>,
    pub guesses: GuessLines,
}

pub struct Rewrites {
    pub files: Vec<ChangedFile>,
    pub changes: Vec<ProposedChange>,
}

pub struct ChangedFile {
    pub name: String,
    /// `None` if the file is new.
    pub original: Option<PathBuf>,
    pub diff: String,
}

/// One transformation.
pub struct ProposedChange {
    pub pass: &'static str,
    pub title: String,
    /// Of its calls in the original text, at least one.
    pub positions: Vec<Position>,
    pub gain: Option<Gain>,
}

/// A real run, and how the prediction compares with it.
pub struct MeasuredRun<'a> {
    pub traffic: &'a Traffic,
    pub outcome: RunVerdict,
    /// Site by site, as preformatted text.
    pub comparison: String,
}

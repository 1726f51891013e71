//! Why a call stays as it is.

use crate::ir::Span;

macro_rules! rules {
    ($($name:ident = $code:literal,)*) => {
        /// The kinds of reason. Review tools group findings by them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Rule {
            $($name,)*
        }

        impl Rule {
            /// What users see. It never changes.
            pub fn code(self) -> &'static str {
                match self {
                    $(Rule::$name => $code,)*
                }
            }
        }

        #[cfg(test)]
        const CODES: &[&str] = &[$($code,)*];
    };
}

rules! {
    // Of any pass: `docs/rewrite.md`.
    OptedOut = "opted-out",
    NotSelected = "not-selected",
    NotMeasured = "not-measured",
    Declined = "declined",
    OutsideProject = "outside-project",
    SharedText = "shared-text",
    Configuration = "configuration",
    MpiName = "mpi-name",
    MpiVersion = "mpi-version",
    LineNumber = "line-number",
    NameTaken = "name-taken",
    LineEndings = "line-endings",
    PlaceTaken = "place-taken",
    AddsWarning = "adds-warning",
    DoesNotCompile = "does-not-compile",
    NoPattern = "no-pattern",
    NoGain = "no-gain",

    // Of several passes.
    BufferInUse = "buffer-in-use",
    Signal = "signal",
    Macro = "macro",
    Preprocessor = "preprocessor",
    InexactReduction = "inexact-reduction",
    RanksMayDiffer = "ranks-may-differ",
    ProgramNotKnown = "program-not-known",

    // Of `overlap`: `docs/overlap.md`.
    StatusInUse = "status-in-use",
    RequestInUse = "request-in-use",
    RequestUnknown = "request-unknown",
    ReturnCode = "return-code",
    OrderRevealed = "order-revealed",
    InputOutput = "input-output",
    Timed = "timed",
    Errno = "errno",
    ControlFlow = "control-flow",
    MpiCall = "mpi-call",
    UnknownCode = "unknown-code",
    Threads = "threads",
    Pragma = "pragma",
    InExpression = "in-expression",
    Signature = "signature",
    NoWork = "no-work",
    SmallMessage = "small-message",
    NoProgress = "no-progress",
    OtherMode = "other-mode",
    NeverRuns = "never-runs",
    LoopDependence = "loop-dependence",
    FloatingPointSum = "floating-point-sum",
    FloatingPointMode = "floating-point-mode",
    LoopExit = "loop-exit",
    LoopEffect = "loop-effect",
    LoopShape = "loop-shape",

    // Of `collectives`: `docs/collectives.md`.
    NotACollective = "not-a-collective",
    Unmatched = "unmatched",
    UnknownPeer = "unknown-peer",
    UnknownCondition = "unknown-condition",
    Incomplete = "incomplete",
    NotProved = "not-proved",
    UncertainMatch = "uncertain-match",
    CrossingMessage = "crossing-message",
    OtherCommunication = "other-communication",
    OrderVisible = "order-visible",
    DifferentLayout = "different-layout",
    ReadOnly = "read-only",
    OverlappingBlocks = "overlapping-blocks",
    NotAReduction = "not-a-reduction",
    StatusUsed = "status-used",
    OtherWork = "other-work",
    SideEffect = "side-effect",
    Jump = "jump",
    NotBlocking = "not-blocking",
    NotExpressible = "not-expressible",
    Fallback = "fallback",

    // Of `reconfig`: `docs/runtime.md`.
    CircuitsDoNotPay = "circuits-do-not-pay",
    DynamicPeers = "dynamic-peers",
    PeersUnwritable = "peers-unwritable",
    NotPlanned = "not-planned",
    OwnMpi = "own-mpi",
    UnreadableIf = "unreadable-if",
    NoTable = "no-table",
}

/// What stands in the way of a rewrite.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    pub rule: Rule,
    /// The rule as it applies here, as in "`halo` is read before any other work".
    pub reason: String,
    /// The statement that is to blame.
    pub blocker: Option<Span>,
}

impl Obstacle {
    pub fn new(rule: Rule, reason: impl Into<String>, blocker: impl Into<Option<Span>>) -> Obstacle {
        Obstacle { rule, reason: reason.into(), blocker: blocker.into() }
    }

    pub fn uneditable(blocker: Span) -> Obstacle {
        Obstacle::new(Rule::Macro, "new code would have to go into a macro or between directives", blocker)
    }

    pub fn refuse(self, site: Span) -> Refusal {
        Refusal { site, obstacle: self }
    }
}

/// An obstacle, with the call or the start of a phase that it keeps as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub site: Span,
    pub obstacle: Obstacle,
}

impl Refusal {
    /// One for which no statement is to blame.
    pub fn new(site: Span, rule: Rule, reason: impl Into<String>) -> Refusal {
        Obstacle::new(rule, reason, None).refuse(site)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_explains_every_rule() {
        let manual = [
            include_str!("../../docs/rewrite.md"),
            include_str!("../../docs/overlap.md"),
            include_str!("../../docs/collectives.md"),
            include_str!("../../docs/runtime.md"),
        ]
        .concat();
        let rows: Vec<&str> = manual.lines().filter_map(|line| line.split('|').nth(1)).collect();
        for code in super::CODES {
            assert!(rows.iter().any(|row| row.contains(&format!("`{code}`"))), "{code}");
        }
    }
}

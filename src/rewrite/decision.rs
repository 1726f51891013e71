//! What was done to each call, or why it was not, at its place in the text that the user wrote.

use super::draft::Author;
use super::{Pass, Rule};
use crate::diagnostic::Position;
use crate::ir::Name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub position: Position,
    pub function: Option<Name>,
    /// `None` for a blocking call about which no pass had anything to say.
    pub pass: Option<Pass>,
    pub verdict: Ruling,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ruling {
    /// Each call of a transformation has a decision of its own, with the same author.
    Done {
        title: String,
        author: Author,
    },
    /// An earlier run inserted the same block.
    InPlace {
        title: String,
    },
    Left {
        rule: Rule,
        reason: String,
        blocker: Option<Position>,
    },
}

impl Ruling {
    pub fn left(rule: Rule, reason: impl Into<String>) -> Ruling {
        Ruling::Left { rule, reason: reason.into(), blocker: None }
    }
}

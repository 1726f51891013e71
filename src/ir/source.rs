//! Where a piece of the IR stands in the user's files.

use std::path::Path;
use std::sync::Arc;

use crate::diagnostic::Position;

/// A run of tokens, ends included, in the preprocessed text of one translation unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Span {
    pub unit: u32,
    pub first: u32,
    pub last: u32,
}

impl Span {
    /// The token is one of the same unit.
    pub fn holds(self, token: u32) -> bool {
        (self.first..=self.last).contains(&token)
    }
}

#[derive(Debug, Default)]
pub struct Sources {
    pub units: Vec<UnitLines>,
}

#[derive(Debug)]
pub struct UnitLines {
    /// In token order.
    pub lines: Arc<[Line]>,
    /// The tokens at which the user's text starts and ends, in turn.
    users_bounds: Vec<u32>,
    pub floating: Floating,
    /// Whether its compiler may act on the pragmas of OpenMP or OpenACC.
    pub directives: bool,
}

/// How far the compiler of a unit may depart from rounding each floating-point operation as it is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Floating {
    #[default]
    Exact,
    /// It may fuse a product into a sum, and so skip its rounding.
    Contracted,
    /// It may also keep excess precision, reassociate, use reciprocals, flush to zero, and assume that there is no
    /// NaN, infinity or signed zero.
    Relaxed,
}

/// The source line of the tokens from `first_token` up to the next `Line`'s.
#[derive(Clone, Debug)]
pub struct Line {
    pub first_token: u32,
    pub file: Arc<Path>,
    pub number: u32,
    /// In a system header, our `mpi.h` or our model of the C library.
    pub system: bool,
}

impl UnitLines {
    pub fn new(lines: Arc<[Line]>, floating: Floating, directives: bool) -> UnitLines {
        let mut is_system = true;
        let turning = lines.iter().filter(|line| std::mem::replace(&mut is_system, line.system) != line.system);
        UnitLines { users_bounds: turning.map(|line| line.first_token).collect(), lines, floating, directives }
    }
}

impl Sources {
    fn line(&self, span: Span) -> Option<&Line> {
        let lines = &self.units.get(span.unit as usize)?.lines;
        lines.get(lines.partition_point(|line| line.first_token <= span.first).checked_sub(1)?)
    }

    /// The line on which the span starts.
    pub fn position(&self, span: Span) -> Position {
        match self.line(span) {
            Some(line) => Position { file: line.file.clone(), line: line.number, column: None },
            None => Position::line_of(Path::new("<built in>"), 1),
        }
    }

    pub fn floating(&self, span: Span) -> Floating {
        self.units.get(span.unit as usize).map_or(Floating::Exact, |unit| unit.floating)
    }

    pub fn honours_directives(&self, span: Span) -> bool {
        self.units.get(span.unit as usize).is_none_or(|unit| unit.directives)
    }

    pub fn is_system(&self, span: Span) -> bool {
        let passed = |unit: &UnitLines| unit.users_bounds.partition_point(|&bound| bound <= span.first);
        self.units.get(span.unit as usize).is_none_or(|unit| passed(unit) % 2 == 0)
    }
}

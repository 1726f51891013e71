//! Finds the largest interior of a nest that leaves held memory alone.

use super::nest::{Level, Margin};
use crate::flow::sections::{Event, Fact, FrameId, Prover, Separation, Tests, implies, simplified};
use crate::ir::VariableId;
use crate::rewrite::exchange::{Held, Obstacle, Scene};

/// The widest stencil that is looked for reaches this many cells.
const MOST_RADIUS: i128 = 4;

pub struct Search<'s> {
    pub scene: &'s Scene<'s>,
    pub frame: FrameId,
    pub levels: &'s [Level],
    pub held: &'s [Held],
    pub separation: Separation<'s>,
    /// Variables that the nest writes before it reads them, so that their earlier values do not matter.
    pub scratch: &'s [VariableId],
}

impl Search<'_> {
    /// A margin for each level, and the tests that they need. `None` if no margin is needed.
    pub fn margins(&self) -> Result<Option<(Vec<Margin>, Tests)>, Obstacle> {
        let symbols = &self.scene.timeline.symbols;
        let events = self.scene.events(self.frame, self.levels[0].statement);
        let is_scratch = |event: &&Event| {
            let mut variables =
                event.accesses().map(|access| self.scene.timeline.variable_of(&access.section)).peekable();
            variables.peek().is_some()
                && variables.all(|variable| variable.is_some_and(|it| self.scratch.contains(&it)))
        };
        // Most pairs are apart whatever the margins.
        let pairs = events
            .iter()
            .filter(|event| !is_scratch(event))
            .flat_map(|event| self.held.iter().map(move |held| (held, event)));
        let near: Vec<(&Held, &Event)> = pairs
            .filter(|(held, event)| self.scene.spares(held, event, &[], self.scene.separation(None)).is_err())
            .collect();
        let tests = |margins: &[Margin]| {
            let each = near
                .iter()
                .map(|(held, event)| self.scene.spares(held, event, &self.facts(event, margins), self.separation));
            Ok(simplified(symbols, &each.collect::<Result<Vec<_>, Obstacle>>()?.concat()))
        };
        let uniform = |radius: i128| {
            let is_too_short = |level: &Level| {
                Prover::new(symbols, []).proves(&(-&(&level.room[0] + &level.room[1])).plus(2 * radius - 1))
            };
            let margins: Vec<Margin> =
                self.levels.iter().map(|level| if is_too_short(level) { [0, 0] } else { [radius; 2] }).collect();
            tests(&margins).map(|needed| (margins, needed))
        };
        let (mut margins, mut needed) = (2..=MOST_RADIUS)
            .fold(uniform(1), |found, radius| found.or_else(|first| uniform(radius).or(Err(first))))?;
        for (level, side) in (0..self.levels.len()).rev().flat_map(|level| [(level, 0), (level, 1)]) {
            while margins[level][side] > 0 {
                margins[level][side] -= 1;
                match tests(&margins) {
                    Ok(fewer)
                        if fewer
                            .iter()
                            .all(|test| implies(symbols, &needed, test) || self.is_about_size(test, level)) =>
                    {
                        needed = fewer
                    }
                    _ => {
                        margins[level][side] += 1;
                        break;
                    }
                }
            }
        }
        Ok(margins.iter().any(|margin| *margin != [0, 0]).then_some((margins, needed)))
    }

    /// Whether a test follows from the loop having a few iterations, which a margin that is dropped had implied.
    fn is_about_size(&self, test: &Fact, level: usize) -> bool {
        let length = &self.levels[level].room[0] + &self.levels[level].room[1];
        implies(&self.scene.timeline.symbols, &[Fact::NotNegative(length.plus(-2 * MOST_RADIUS))], test)
    }

    /// What holds for an event in the interior. A loop's own condition is also evaluated outside its range.
    fn facts(&self, event: &Event, margins: &[Margin]) -> Vec<Fact> {
        let is_within = |level: &Level| {
            self.scene.timeline.turns(event).any(|turn| turn == level.turn) && event.region != level.repeated
        };
        let around = self.levels.iter().zip(margins).filter(|(level, _)| is_within(level));
        around
            .flat_map(|(level, margin)| [0, 1].map(|side| Fact::NotNegative(level.room[side].plus(-margin[side]))))
            .collect()
    }
}

//! Finds the largest interior of a nest that leaves held memory alone.

use super::nest::{Margin, MarginWidth, NO_MARGIN, NestLevel};
use crate::flow::sections::{Fact, FrameId, Prover, SectionEvent, Separation, Tests, implies, simplified};
use crate::ir::VariableId;
use crate::rewrite::Obstacle;
use crate::rewrite::scene::{HeldMemory, Scene};

/// Margins of up to this many cells are tried. A wider halo is found only if the index starts at its width.
const MOST_RADIUS: i128 = 4;

pub struct MarginSearch<'s> {
    pub scene: &'s Scene<'s>,
    pub frame: FrameId,
    pub levels: &'s [NestLevel],
    pub held: &'s [HeldMemory],
    pub separation: Separation<'s>,
    /// Variables that the nest writes before it reads them, so that their earlier values do not matter.
    pub scratch: &'s [VariableId],
}

impl MarginSearch<'_> {
    /// A margin for each level, and the tests that they need. `None` if no margin is needed.
    pub fn margins(&self) -> Result<Option<(Vec<Margin>, Tests)>, Obstacle> {
        let symbols = &self.scene.timeline.symbols;
        let events = self.levels[0].events(self.scene, self.frame);
        let is_scratch = |event: &&SectionEvent| {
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
        let near: Vec<(&HeldMemory, &SectionEvent)> =
            pairs.filter(|&(held, event)| self.scene.leaves_alone(event, [held]).is_err()).collect();
        let tests = |margins: &[Margin]| {
            let each = near.iter().map(|(held, event)| self.spares(held, event, margins));
            Ok(simplified(symbols, &each.collect::<Result<Vec<_>, Obstacle>>()?.concat()))
        };
        let uniform = |width: MarginWidth| {
            let margins: Vec<Margin> = self.levels.iter().map(|level| self.margin(level, width)).collect();
            tests(&margins).map(|needed| (margins, needed))
        };
        let wider = (2..=MOST_RADIUS).map(MarginWidth::Cells).chain([MarginWidth::Halo]);
        let (mut margins, mut needed) = wider.fold(uniform(MarginWidth::Cells(1)), |found, width| {
            found.or_else(|first| uniform(width).or(Err(first)))
        })?;
        for (level, side) in (0..self.levels.len()).rev().flat_map(|level| [(level, 0), (level, 1)]) {
            while let Some(narrower) = margins[level][side].narrower() {
                let width = std::mem::replace(&mut margins[level][side], narrower);
                match tests(&margins) {
                    Ok(fewer)
                        if fewer
                            .iter()
                            .all(|test| implies(symbols, &needed, test) || self.is_about_size(test, level)) =>
                    {
                        needed = fewer
                    }
                    _ => {
                        margins[level][side] = width;
                        break;
                    }
                }
            }
        }
        let halos = self.levels.iter().zip(&margins).filter(|(_, margin)| margin.contains(&MarginWidth::Halo));
        needed.extend(halos.filter_map(|(level, _)| self.halo_tests(level)).flatten());
        Ok(margins.iter().any(|margin| *margin != NO_MARGIN).then_some((margins, needed)))
    }

    /// A level that is too short to have an interior of this width stays whole.
    fn margin(&self, level: &NestLevel, width: MarginWidth) -> Margin {
        let is_halo = || level.iterations(width).as_constant() != Some(0) && self.halo_tests(level).is_some();
        let excess = &(&level.iterations(width) * &2.into()) - &(&level.room[0] + &level.room[1]);
        let is_too_short = Prover::new(&self.scene.timeline.symbols, []).proves(&excess.plus(-1));
        if is_too_short || (width == MarginWidth::Halo && !is_halo()) { NO_MARGIN } else { [width; 2] }
    }

    /// A margin that is negative would add iterations.
    fn halo_tests(&self, level: &NestLevel) -> Option<Tests> {
        let is_testable = self.separation.is_testable.unwrap_or(&|_| false);
        Prover::new(&self.scene.timeline.symbols, []).requires(level.halo.as_ref()?, is_testable)
    }

    /// An access under `if (i == 0)` does not happen in the interior at all.
    fn spares(&self, held: &HeldMemory, event: &SectionEvent, margins: &[Margin]) -> Result<Tests, Obstacle> {
        let inside = self.facts(event, margins);
        self.scene.spares(held, event, &inside, self.separation).or_else(|obstacle| {
            let (own, prover) = (event.facts(), Prover::new(&self.scene.timeline.symbols, inside));
            if own.iter().any(|fact| prover.refutes(fact)) { Ok(Vec::new()) } else { Err(obstacle) }
        })
    }

    /// Whether a test follows from the loop having a few iterations, which a margin that is dropped had implied.
    fn is_about_size(&self, test: &Fact, level: usize) -> bool {
        let length = &self.levels[level].room[0] + &self.levels[level].room[1];
        implies(&self.scene.timeline.symbols, &[Fact::NotNegative(length.plus(-2 * MOST_RADIUS))], test)
    }

    /// What holds for an event in the interior. A loop's own condition is also evaluated outside its range.
    fn facts(&self, event: &SectionEvent, margins: &[Margin]) -> Vec<Fact> {
        let is_within = |level: &NestLevel| {
            self.scene.timeline.turns(event).any(|turn| turn == level.turn) && event.region != level.repeated
        };
        let around = self.levels.iter().zip(margins).filter(|(level, _)| is_within(level));
        around
            .flat_map(|(level, margin)| {
                [0, 1].map(|side| Fact::NotNegative(&level.room[side] - &level.iterations(margin[side])))
            })
            .collect()
    }
}

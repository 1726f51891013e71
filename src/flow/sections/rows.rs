//! Tables of pointers to the rows of one block, as `row[i] = block + i * width` makes them.
//!
//! A formula is guessed from one store. It holds for every entry if all stores that can reach the table keep it,
//! given that all loads do.

use super::symbols::{SymbolMeaning, TableRows};
use super::walk::SectionWalker;
use super::{Poly, Section, SectionSymbol, Time};
use crate::flow::{ObjectPart, Objects};
use crate::ir::InstructionId;

const POINTER_BYTES: i128 = 8;

/// A pointer that a function puts into a block of its own making.
pub(super) struct Store {
    instruction: InstructionId,
    objects: Objects,
    index: Poly,
    value: Poly,
    /// The start of the outermost loop around it that is younger than the table.
    repeats_since: Time,
}

/// The number of an entry, from its distance to the start of the table.
pub(super) fn index_at(offset: &Poly) -> Option<Poly> {
    exact_quotient(offset, &POINTER_BYTES.into())
}

fn exact_quotient(whole: &Poly, part: &Poly) -> Option<Poly> {
    let (quotient, rest) = whole.divide(part);
    (rest.as_constant() == Some(0)).then_some(quotient)
}

impl SectionWalker<'_> {
    /// Another call of the function would fill another table, which a function that is handed its table need not.
    pub fn note_pointer_store(&mut self, section: &Section, value: &Poly) -> Option<()> {
        let timeline = &self.timeline;
        let (table, offset) = timeline.symbols.split_address(section.address.as_ref()?)?;
        let info = timeline.symbols.info(table);
        let is_own =
            matches!(info.meaning, SymbolMeaning::Allocation) && info.born > timeline.frames[self.at.frame].start;
        let turns = std::iter::successors(self.at.turn, |&turn| timeline.loops[turn].outer);
        let starts = turns.map(|turn| timeline.loops[turn].start).filter(|&start| start > info.born);
        let store = Store {
            instruction: self.at.instruction.filter(|_| is_own)?,
            objects: section.objects.clone(),
            index: index_at(&offset)?,
            value: value.clone(),
            repeats_since: starts.min().unwrap_or(Time::MAX),
        };
        self.tables.entry(table).or_default().push(store);
        Some(())
    }

    pub fn settle_tables(&self) {
        let symbols = &self.timeline.symbols;
        // A store that is noted for another table writes no other than that.
        let is_noted =
            |writer: &InstructionId| self.tables.values().flatten().any(|store| store.instruction == *writer);
        for (&table, stores) in &self.tables {
            let Some(rows) = self.guess(table, stores) else { continue };
            let born = symbols.born(&rows.first).max(symbols.born(&rows.stride));
            symbols.change(table, |info| info.rows = Some(rows.clone()));
            let keeps = |store: &Store| {
                let value = symbols.resolve(&store.value, &|_| None);
                born < store.repeats_since && value.is_some() && value == rows.at(&store.index)
            };
            let are_all = |store: &Store| {
                self.flow
                    .pointer_stores(&store.objects, ObjectPart::Any)
                    .is_some_and(|writers| writers.iter().all(is_noted))
            };
            if !stores.iter().all(|store| keeps(store) && are_all(store)) {
                symbols.change(table, |info| info.rows = None);
            }
        }
    }

    fn guess(&self, table: SectionSymbol, stores: &[Store]) -> Option<TableRows> {
        let symbols = &self.timeline.symbols;
        let store = stores.iter().find(|store| store.index.degree() == 1)?;
        let (base, distance) = symbols.split_address(&store.value)?;
        let source =
            symbols.info(base).entry.as_ref().and_then(|it| symbols.split_address(it.section.address.as_ref()?));
        match source.filter(|(holder, _)| *holder == table) {
            // `row[i] = row[0] + i * width`, or `row[i] = row[i - 1] + width`.
            Some((_, offset)) => Some(TableRows {
                first: stores.iter().find(|store| store.index.as_constant() == Some(0))?.value.clone(),
                stride: exact_quotient(&distance, &(&store.index - &index_at(&offset)?))?,
            }),
            None => {
                let (stride, _) = store.value.split(store.index.symbols().max_by_key(|&it| symbols.age(it))?);
                Some(TableRows { first: &store.value - &(&stride * &store.index), stride })
            }
        }
    }
}

//! One program that can do whatever any build configuration of the sources can, for proofs that must hold in all.
//!
//! - [`survey`] reads the text as written beside the preprocessor's output, and [`macros`] finds what is configurable.
//! - [`tree`] holds the words of all configurations, with a choice wherever they part.
//! - [`lift`] widens each choice to whole statements, which become the arms of an `if` on an unknown setting.
//!   [`scopes`] and [`linkage`] join what several arms declare.
//! - A constant that may differ becomes an unknown setting in the lowering, which also follows types that may differ.
//!
//! Invariants:
//! - What is not understood makes its function, or else its unit, code that may do anything.
//! - A [`ConfigurationSwitch`] that is held keeps its part of one unit as this build has it. Other units may have other flags.

mod declaration;
mod integers;
mod item;
mod lift;
mod linkage;
mod macros;
mod scopes;
mod survey;
mod switches;
#[cfg(test)]
mod tests;
mod tree;
mod truth;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};

use indexmap::IndexSet;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

pub use switches::ConfigurationSwitch;
pub(super) use tree::ChoiceTree;

use super::lex::{RebuiltWord, StandIn, Tokens};
use super::linker::Linker;
use super::preprocess::Unit;
use super::{Input, Loaded, lower};
use crate::files::real_path;
use crate::ir::Span;
use crate::source::TokenKind;
use crate::threads::on_large_stack;
use item::WordWriter;
use linkage::{JoinedUnit, LiftedUnit};
use tree::ChoiceNode;

/// By unit, the switches that are taken to hold.
pub type HeldSwitches = BTreeMap<u32, BTreeSet<ConfigurationSwitch>>;

/// How the other builds of a program differ from the one that was loaded.
pub struct Variations<'a> {
    loaded: &'a Loaded,
    input: &'a Input,
    /// For each unit that is or may become a part of the program.
    trees: BTreeMap<u32, &'a ChoiceTree>,
    /// The functions that files outside the program define too.
    replaced: &'a FxHashSet<String>,
    /// Each unit as it was last lifted, with the switches that were held, and as it was last widened. Holding other
    /// switches leaves most units as they were.
    lifted: Mutex<FxHashMap<u32, (BTreeSet<ConfigurationSwitch>, LiftedUnit)>>,
    latest: Mutex<FxHashMap<u32, WidenedUnit>>,
}

struct WidenedUnit {
    /// `None` if they are not understood.
    words: Option<Vec<RebuiltWord>>,
    unit: Arc<Unit>,
}

/// Its spans are its own: see [`Loaded::original`].
pub struct Widened {
    pub loaded: Loaded,
    /// Text of the original program that other builds compile differently, so that no edit within it is proved.
    pub released: Vec<Span>,
    /// Functions of the original program that mention a type that other builds may change.
    pub retyped: Vec<Span>,
}

impl<'a> Variations<'a> {
    pub fn new(loaded: &'a Loaded, input: &'a Input, replaced: &'a FxHashSet<String>) -> Variations<'a> {
        let (locator, others) = (loaded.locator(), loaded.other_mains());
        let is_own =
            |(_, unit): &(u32, &Arc<Unit>)| unit.command.is_some() && others.iter().all(|it| **unit.path() != **it);
        let tree = |(number, unit): (u32, &'a Arc<Unit>)| {
            (number, unit.tree.get_or_init(|| ChoiceTree::new(locator, number as usize)))
        };
        let own: Vec<(u32, &Arc<Unit>)> = (0..).zip(&locator.units).filter(is_own).collect();
        let trees = own.into_par_iter().map(tree).collect();
        Variations { loaded, input, trees, replaced, lifted: Mutex::default(), latest: Mutex::default() }
    }

    /// From now on, what an arm that was not compiled defines counts for [`Loaded::is_macro`].
    pub fn reveal_macros(&self) {
        let units = &self.loaded.locator().units;
        self.trees.keys().for_each(|&unit| units[unit as usize].reveals_macros.store(true, Ordering::Relaxed));
    }

    pub fn exist(&self) -> bool {
        !self.replaced.is_empty() || self.trees.values().any(|tree| tree.varies())
    }

    /// What holds wherever the text at this offset is compiled.
    pub fn around(&self, unit: u32, file: &Path, offset: usize) -> BTreeSet<ConfigurationSwitch> {
        let (arms, real) = (self.trees.get(&unit).into_iter().flat_map(|tree| &tree.arms), real_path(file));
        let around = arms.filter(|(path, bytes, _)| *path == real && (bytes.start..=bytes.end).contains(&offset));
        around.flat_map(|(.., switches)| switches.iter().copied()).collect()
    }

    /// Without these the unit may have another `mpi.h`, or none.
    pub fn for_mpi(&self, unit: u32) -> &[ConfigurationSwitch] {
        self.trees.get(&unit).map_or(&[], |tree| &tree.for_mpi)
    }

    /// The condition with which an `#if` from the start of the span on can tell that the switch holds.
    pub fn test(&self, switch: ConfigurationSwitch, from: Span) -> Option<&'a str> {
        self.trees.get(&from.unit)?.switches.test(switch, from.first)
    }

    /// The switches that bear on some code of the span's unit, those that bear on the span first, and how many those are.
    pub fn switches(&self, near: Span) -> (Vec<ConfigurationSwitch>, usize) {
        let Some(tree) = self.trees.get(&near.unit) else { return Default::default() };
        let (mut all, mut token) = ([IndexSet::new(), IndexSet::new()], 0);
        for node in &tree.nodes {
            let needs = match node {
                ChoiceNode::Word(word, needs) => {
                    token = word.live().unwrap_or(token);
                    *needs
                }
                ChoiceNode::Choice(choice) => choice.needs,
                ChoiceNode::Jump(_) | ChoiceNode::MissingHeader => continue,
            };
            all[usize::from(!(near.first..=near.last).contains(&token))].extend(&tree.needs[needs]);
        }
        let [near, far]: [IndexSet<ConfigurationSwitch>; 2] = all;
        (near.union(&far).copied().collect(), near.len())
    }

    /// `None` if the configurations do not link as one program.
    /// A library has no `main`, and other files may call and set all that is external.
    pub fn widen(&self, held: &HeldSwitches, is_library: bool) -> Option<Widened> {
        on_large_stack(|| self.link(held, is_library))
    }

    fn link(&self, held: &HeldSwitches, is_library: bool) -> Option<Widened> {
        let (mut units, nothing) = (self.loaded.locator().units.clone(), BTreeSet::new());
        let lift = |(number, tree): (&u32, &&ChoiceTree)| {
            let writer = WordWriter { unit: &self.loaded.locator().units[*number as usize] };
            let (held, all) =
                (held.get(number).unwrap_or(&nothing), || self.lifted.lock().unwrap_or_else(PoisonError::into_inner));
            let known = all().remove(number).filter(|it| it.0 == *held);
            let known =
                known.unwrap_or_else(|| (held.clone(), LiftedUnit::new(writer, lift::lift(writer, tree, held))));
            let joined = JoinedUnit::new(writer, known.1.clone());
            all().insert(*number, known);
            joined
        };
        let mut joined: Vec<JoinedUnit> = self.trees.par_iter().map(lift).collect();
        linkage::join(&mut joined, &self.loaded.program, self.replaced);
        joined.iter_mut().filter(|_| is_library).for_each(JoinedUnit::admit_other_files);
        let rebuild = |((&unit, tree), mut joined): ((&u32, &&ChoiceTree), JoinedUnit)| {
            let words = (!joined.is_lost).then(|| joined.words());
            (unit, self.unit_with(unit, tree, words), joined.released)
        };
        let rebuilt: Vec<_> = Vec::from_iter(self.trees.iter().zip(joined)).into_par_iter().map(rebuild).collect();
        let mut released = Vec::new();
        for (unit, rebuilt, tokens) in rebuilt {
            released.extend(tokens.iter().map(|it| Span { unit, first: *it.start(), last: *it.end() }));
            units[unit as usize] = rebuilt;
        }
        loop {
            let mut linker = Linker::new(&units, self.input).ok()?;
            let mut lowered = lower::lower(&units, &mut linker);
            let lost: BTreeSet<u32> =
                lowered.problems.iter().filter(|it| loses_value(&units, it)).map(|it| it.unit).collect();
            lost.iter().for_each(|&unit| {
                units[unit as usize] = Arc::new(unknown(&self.loaded.locator().units[unit as usize]))
            });
            if lost.is_empty() {
                lowered.program.main.take_if(|_| is_library);
                let retyped = std::mem::take(&mut lowered.retyped);
                let loaded = self.loaded.varied(units, lowered, linker);
                return Some(Widened {
                    retyped: retyped.into_iter().map(|it| loaded.original(it)).collect(),
                    loaded,
                    released,
                });
            }
        }
    }

    fn unit_with(&self, number: u32, tree: &ChoiceTree, words: Option<Vec<RebuiltWord>>) -> Arc<Unit> {
        let latest = || self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let known = latest().remove(&number);
        let unit = known.filter(|it| it.words == words).map(|it| it.unit).unwrap_or_else(|| {
            let original = &self.loaded.locator().units[number as usize];
            let rebuilt =
                |words| Tokens { setting_names: tree.setting_names.clone(), ..original.tokens.rebuilt(words) };
            let tokens = words.as_deref().map(rebuilt).filter(|it| it.too_deep.is_none());
            Arc::new(tokens.map_or_else(|| unknown(original), |it| original.with_tokens(it, None)))
        });
        latest().insert(number, WidenedUnit { words, unit: unit.clone() });
        unit
    }

    /// Whether text that was not compiled has a use of `__LINE__`.
    pub fn have_line_numbers(&self) -> bool {
        let is_line =
            |node: &ChoiceNode| matches!(node, ChoiceNode::Word(word, _) if word.mark.value == Some(StandIn::Line));
        self.trees.values().any(|tree| tree.nodes.iter().any(is_line))
    }
}

/// The unit as this build has it, with all that it defines unknown.
fn unknown(unit: &Unit) -> Unit {
    let lines = unit.tokens.lines.windows(2).filter(|pair| !pair[0].system);
    let tokens = lines.flat_map(|pair| pair[0].first_token..pair[1].first_token);
    let words: Vec<RebuiltWord> = tokens.map(|token| unit.tokens.word(token)).collect();
    unit.with_tokens(unit.tokens.rebuilt(&words), Some("another configuration of its file is not understood"))
}

/// Whether a variable's initialiser is not understood, which may name any function of its unit.
fn loses_value(units: &[Arc<Unit>], problem: &lower::UnloweredDeclaration) -> bool {
    let Unit { tokens, outline, .. } = &*units[problem.unit as usize];
    let next = outline.entries.partition_point(|entry| entry.first <= problem.failure.token);
    let end = outline.entries.get(next).map_or(tokens.end(), |entry| entry.first);
    let entry = outline.entries[..next].last().filter(|entry| entry.function.is_none());
    !tokens.marks.is_empty()
        && entry.is_some_and(|entry| (entry.first..end).any(|token| tokens.kind(token) == TokenKind::Assign))
}

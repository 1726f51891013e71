//! Where the integers in a skim come from, and so which ranks its sends may go to.
//!
//! A variable stands for all that is assigned to it in its visit. A place in memory stands for what it held when the
//! skim began, and for all that may be stored there.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::flow::SkimState;
use super::{Refusal, Skim, Skimmed, VisitId};
use crate::evaluate::code::{Code, CodeOp, Formula, Slot};
use crate::evaluate::execution::Group;
use crate::evaluate::machine::Machine;
use crate::evaluate::memory::{RankChoices, Space};
use crate::evaluate::mpi::SkimmedSend;
use crate::evaluate::values::{DoubtId, Doubts, Scalar, Shape, Target, Value, known_binary, known_conversion, union};
use crate::ir::BinaryOp;
use crate::traffic::Ranks;

/// A slot of a visit. Its arguments follow its slots.
type Variable = (VisitId, Slot);

#[derive(Clone, PartialEq)]
pub enum Origin {
    /// For the ranks that compute it.
    Known(Value),
    Variable(Variable),
    Load(DoubtId, Shape),
    Either(Box<[Origin; 2]>),
    Binary(BinaryOp, Shape, Box<[Origin; 2]>),
    Convert(Shape, Shape, Box<Origin>),
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Variable(Variable),
    Place(DoubtId, Shape),
}

/// An assignment by some ranks.
#[derive(PartialEq)]
struct Definition {
    ranks: Ranks,
    origin: Origin,
}

#[derive(Default)]
pub struct Origins {
    variables: FxHashMap<Variable, Vec<Definition>>,
    /// By their pointer.
    stores: IndexMap<(DoubtId, Shape), Vec<Definition>, FxBuildHasher>,
}

impl Skim {
    pub(super) fn define(&mut self, group: &Group, variable: Variable, origin: Origin) {
        let definition = Definition { ranks: group.ranks.clone(), origin };
        add(self.origins.variables.entry(variable).or_default(), definition);
    }

    pub(super) fn note_store(&mut self, group: &Group, pointer: DoubtId, shape: Shape, origin: Origin) {
        let definition = Definition { ranks: group.ranks.clone(), origin };
        add(self.origins.stores.entry((pointer, shape)).or_default(), definition);
    }

    pub(super) fn stored_targets(&self, doubts: &Doubts) -> Vec<Target> {
        self.origins.stores.keys().flat_map(|it| doubts.targets(it.0).to_vec()).map(|it| it.0).collect()
    }

    /// The assignments to the holder, and whether they are all that may change it.
    fn definitions(&self, space: &mut Space, holder: Holder) -> (Vec<&Definition>, bool) {
        let (pointer, shape) = match holder {
            Holder::Variable(it) => return (self.origins.variables.get(&it).into_iter().flatten().collect(), true),
            Holder::Place(pointer, shape) => (pointer, shape),
        };
        let (mut found, mut is_complete) = (Vec::new(), !space.may_be_written_vaguely(pointer, shape.bytes()));
        space.meter.spend(self.origins.stores.len() as u64);
        for (&(other, stored), definitions) in &self.origins.stores {
            if space.may_overlap((pointer, shape.bytes()), (other, stored.bytes())) {
                is_complete &= stored == shape && space.is_aligned(other, shape.bytes());
                found.extend(definitions);
            }
        }
        (found, is_complete)
    }
}

fn add(definitions: &mut Vec<Definition>, definition: Definition) {
    if !definitions.iter().rev().take(8).any(|it| *it == definition) {
        definitions.push(definition);
    }
}

struct Tracer<'t> {
    skim: &'t Skim,
    space: &'t mut Space,
    /// The variables of the first visit at the start, and those of them that may be read.
    entry: &'t SkimState,
    live: Option<&'t [Slot]>,
    /// The holders whose values are being found.
    open: Vec<Holder>,
    /// Why a number that was in memory at the start is unknown.
    lost: &'t mut Option<DoubtId>,
}

impl Tracer<'_> {
    fn values(&mut self, origin: &Origin, ranks: &Ranks) -> Option<RankChoices> {
        let mut found = RankChoices::new(self.space);
        self.gather(origin, ranks, &mut FxHashSet::default(), &mut found)?;
        Some(found)
    }

    /// Adds the values that it may have on those ranks. Those of the holders in `seen` are there already.
    fn gather(
        &mut self,
        origin: &Origin,
        ranks: &Ranks,
        seen: &mut FxHashSet<Holder>,
        found: &mut RankChoices,
    ) -> Option<()> {
        (self.space.meter.work <= self.skim.work_limit && self.open.len() < 200).then_some(())?;
        match origin {
            Origin::Known(value) => {
                self.space.meter.spend(ranks.len() as u64);
                ranks.iter().enumerate().try_for_each(|(lane, &rank)| found.add(rank, value.at(lane).bits as i64))
            }
            Origin::Either(arms) => arms.iter().try_for_each(|arm| self.gather(arm, ranks, seen, found)),
            Origin::Binary(op, shape, operands) => {
                let (lefts, rights) = (self.values(&operands[0], ranks)?, self.values(&operands[1], ranks)?);
                ranks.iter().try_for_each(|&rank| {
                    let mut pairs =
                        lefts.of(rank).iter().flat_map(|left| rights.of(rank).iter().map(move |right| (left, right)));
                    self.space.meter.spend((lefts.of(rank).len() * rights.of(rank).len()) as u64);
                    pairs
                        .try_for_each(|(&a, &b)| found.add(rank, known_binary(*op, *shape, a as u64, b as u64)? as i64))
                })
            }
            Origin::Convert(from, to, operand) => {
                let values = self.values(operand, ranks)?;
                let mut all = ranks.iter().flat_map(|&rank| values.of(rank).iter().map(move |&value| (rank, value)));
                all.try_for_each(|(rank, value)| found.add(rank, known_conversion(*from, *to, value as u64)? as i64))
            }
            Origin::Variable(variable) => self.gather_held(Holder::Variable(*variable), seen, found),
            Origin::Load(pointer, shape) => self.gather_held(Holder::Place(*pointer, *shape), seen, found),
            Origin::Unknown => None,
        }
    }

    fn gather_held(&mut self, holder: Holder, seen: &mut FxHashSet<Holder>, found: &mut RankChoices) -> Option<()> {
        if !seen.insert(holder) {
            return Some(());
        }
        // It is computed from itself, as a counter is.
        (!self.open.contains(&holder)).then_some(())?;
        let (definitions, is_complete) = self.skim.definitions(self.space, holder);
        is_complete.then_some(())?;
        self.open.push(holder);
        definitions.into_iter().try_for_each(|it| self.gather(&it.origin, &it.ranks, seen, found))?;
        self.open.pop();
        match holder {
            Holder::Place(pointer, shape) => self
                .space
                .add_earlier_integers(&self.skim.ranks, pointer, shape, found)
                .map_err(|why| *self.lost = why)
                .ok(),
            Holder::Variable((0, slot)) if self.live.is_none_or(|live| live.contains(&slot)) => {
                let word = &self.entry.slots[slot as usize];
                self.entry.ranks.iter().try_for_each(|&rank| match word.at(rank) {
                    it if it.doubt().is_some_and(|why| self.space.doubts.is_unwritten(why)) => Some(()),
                    it => it.is_plain().then(|| found.add(rank, it.bits as i64))?,
                })
            }
            Holder::Variable(_) => Some(()),
        }
    }
}

impl Machine<'_> {
    /// That of the formula, which has that value and shape.
    pub(super) fn origin(
        &mut self,
        skim: &Skim,
        group: &Group,
        formula: &Formula,
        value: &Value,
        shape: Option<Shape>,
    ) -> Origin {
        if !matches!(shape, Some(Shape::Int { .. })) {
            return Origin::Unknown;
        }
        if value.is_plain() {
            return Origin::Known(value.clone());
        }
        let mut of = |operand: &Formula| {
            let value = self.run.evaluate(group, operand);
            self.origin(skim, group, operand, &value, shape)
        };
        match formula {
            Formula::Slot(slot) => Origin::Variable((skim.visit(), *slot)),
            Formula::Choice(operand) => self.origin(skim, group, operand, value, shape),
            Formula::Load(address, shape @ Shape::Int { .. }) => {
                let address = self.run.evaluate(group, address);
                self.lost(skim, &address).doubt().map_or(Origin::Unknown, |pointer| Origin::Load(pointer, *shape))
            }
            Formula::Select(operands) => Origin::Either(Box::new([of(&operands[1]), of(&operands[2])])),
            Formula::Binary(op, shape @ Shape::Int { .. }, operands) if !op.is_comparison() => {
                Origin::Binary(*op, *shape, Box::new(operands.each_ref().map(of)))
            }
            Formula::Convert(from @ Shape::Int { .. }, to @ Shape::Int { .. }, operand) => {
                Origin::Convert(*from, *to, Box::new(of(operand)))
            }
            _ => Origin::Unknown,
        }
    }

    /// The sends of the last sweep, each call and communicator once, with the ranks that they may go to.
    pub(super) fn trace_destinations(
        &mut self,
        skim: &Skim,
        code: &Code,
        entry: &SkimState,
        lost: &mut Option<DoubtId>,
    ) -> Skimmed<Vec<SkimmedSend>> {
        let live = match code.ops[skim.start as usize] {
            CodeOp::Header(index) => Some(&code.loops[index].live[..]),
            _ => None,
        };
        let mut calls: IndexMap<_, Vec<_>, FxBuildHasher> = IndexMap::default();
        for (it, origin) in skim.calls.iter().filter_map(|call| Some((&call.it, call.destination.as_ref()?))) {
            let communicator: Scalar = self.mpi.known_communicator(&mut self.run, it).ok_or(Refusal)?;
            calls.entry((it.call.instruction, it.function, communicator)).or_default().push((it, origin));
        }
        let mut sends = Vec::new();
        for alike in calls.into_values() {
            let mut tracer = Tracer { skim, space: &mut self.run.space, entry, live, open: Vec::new(), lost };
            let (mut peers, mut seen) = (RankChoices::new(tracer.space), FxHashSet::default());
            if alike.iter().any(|(it, origin)| tracer.gather(origin, it.ranks(), &mut seen, &mut peers).is_none()) {
                return Err(Refusal);
            }
            let ranks = union(&alike.iter().map(|it| it.0.ranks().clone()).collect::<Vec<_>>());
            sends.push(SkimmedSend { it: alike[0].0.clone(), ranks, peers });
        }
        Ok(sends)
    }
}

//! The values of variables at one point of a walk. A copy costs nothing, and a join only what the arms changed.

use rpds::{RedBlackTreeMap, RedBlackTreeSet};

use super::state::fork;
use super::{Poly, SectionSymbol};
use crate::ir::VariableId;

#[derive(Clone, Default)]
pub(super) struct Variables {
    values: RedBlackTreeMap<VariableId, Poly>,
    /// Each variable whose value is a symbol plus a constant. `None` stands before all variables.
    holders: RedBlackTreeSet<(SectionSymbol, Option<VariableId>)>,
    /// Every variable that was set or removed.
    changed: rpds::List<VariableId>,
}

impl Variables {
    pub fn get(&self, variable: VariableId) -> Option<&Poly> {
        self.values.get(&variable)
    }

    /// `None` forgets the value.
    pub fn set(&mut self, variable: VariableId, value: Option<Poly>) {
        if self.get(variable) == value.as_ref() {
            return;
        }
        if let Some(symbol) = self.get(variable).and_then(Poly::near_symbol) {
            self.holders.remove_mut(&(symbol, Some(variable)));
        }
        if let Some(symbol) = value.as_ref().and_then(Poly::near_symbol) {
            self.holders.insert_mut((symbol, Some(variable)));
        }
        match value {
            Some(value) => self.values.insert_mut(variable, value),
            None => _ = self.values.remove_mut(&variable),
        }
        self.changed.push_front_mut(variable);
    }

    /// The variables whose value is this symbol plus a constant.
    pub fn holders(&self, symbol: SectionSymbol) -> impl Iterator<Item = VariableId> {
        self.holders.range((symbol, None)..).take_while(move |it| it.0 == symbol).filter_map(|it| it.1)
    }

    /// `merge` gives the value of each variable on which the two differ, in the order of the variables.
    pub fn join(
        &self,
        other: &Variables,
        mut merge: impl FnMut(VariableId, [Option<&Poly>; 2]) -> Option<Poly>,
    ) -> Variables {
        let (mut changed, added) = fork(&self.changed, &other.changed);
        let mut variables: Vec<VariableId> = added.into_iter().flatten().copied().collect();
        variables.sort_unstable();
        variables.dedup();
        let mut joined = self.clone();
        for variable in variables {
            let values = [self.get(variable), other.get(variable)];
            if values[0] != values[1] {
                joined.set(variable, merge(variable, values));
            }
            changed.push_front_mut(variable);
        }
        Variables { changed, ..joined }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    const COUNT: u32 = 5;

    fn variable(index: u32) -> VariableId {
        VariableId::from_raw(index.into())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        /// Each step makes a new state from earlier ones, beside a plain map that does the same.
        #[test]
        fn states_that_part_and_join_agree_with_plain_maps(
            steps in prop::collection::vec((0..99usize, prop::option::of(0..99usize), 0..COUNT, 0..4u32), 1..40),
        ) {
            let mut states = vec![(Variables::default(), BTreeMap::new()); 2];
            for (from, with, index, symbol) in steps {
                let (mut state, mut model) = states[from % states.len()].clone();
                if let Some((other, other_model)) = with.map(|with| &states[with % states.len()]) {
                    state = state.join(other, |_, _| Some(SectionSymbol(0).into()));
                    let joined = |it| if model.get(it) == other_model.get(it) { model[it] } else { 0 };
                    model = model.keys().chain(other_model.keys()).map(|it| (*it, joined(it))).collect();
                } else if symbol == 0 {
                    state.set(variable(index), None);
                    model.remove(&index);
                } else {
                    state.set(variable(index), Some(Poly::from(SectionSymbol(symbol)).plus(7)));
                    model.insert(index, symbol);
                }
                for index in 0..COUNT {
                    let held = state.get(variable(index)).and_then(Poly::near_symbol);
                    prop_assert_eq!(held, model.get(&index).map(|&it| SectionSymbol(it)));
                }
                for symbol in 0..4 {
                    let expected = model.iter().filter(|it| *it.1 == symbol).map(|it| variable(*it.0));
                    prop_assert!(state.holders(SectionSymbol(symbol)).eq(expected));
                }
                states.push((state, model));
            }
        }
    }
}

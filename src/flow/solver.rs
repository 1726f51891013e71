//! An inclusion-based points-to solver that passes on only what is new at each node.
//!
//! A node holds targets. Target `2 * object` is the start of that object, and the next one is any address in it.
//! Constraints may be added at any time, since calls through pointers bring new functions in.
//!
//! A pointer that may lead to hundreds of objects proves nothing, and passing such sets around takes cubic time. So
//! all nodes that grow past a limit become one, the crowd, which only adds targets to each.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::footprint::{MemoryObjectId, ObjectPart};
use crate::ir::{FunctionId, VariableId};

pub(super) type NodeId = u32;
/// One copy of a function's constraints. Most functions have only copy 0.
pub(super) type Instance = u32;

const INSIDE: u64 = 0xAAAA_AAAA_AAAA_AAAA;
/// A node with more targets than this joins the crowd.
const MOST_TARGETS: u32 = 400;

/// The nonzero words of a bit set, in ascending order.
#[derive(Clone, Default)]
struct PointsToSet(Vec<(u32, u64)>);

impl PointsToSet {
    /// Returns those that were new.
    fn add(&mut self, others: &PointsToSet, inside: bool) -> PointsToSet {
        let (mut added, mut position, old_length) = (Vec::new(), 0, self.0.len());
        for &(index, word) in &others.0 {
            let word = if inside { (word | word << 1) & INSIDE } else { word };
            position += self.0[position..old_length].partition_point(|entry| entry.0 < index);
            match self.0[..old_length].get_mut(position).filter(|entry| entry.0 == index) {
                Some(entry) if word & !entry.1 == 0 => {}
                Some(entry) => {
                    added.push((index, word & !entry.1));
                    entry.1 |= word;
                }
                None => {
                    added.push((index, word));
                    self.0.push((index, word));
                }
            }
        }
        if self.0.len() > old_length {
            self.0.sort_by_key(|entry| entry.0);
        }
        PointsToSet(added)
    }

    fn len(&self) -> u32 {
        self.0.iter().map(|(_, word)| word.count_ones()).sum()
    }

    /// Whether any node that gets these targets, or their insides, has too many. It looks at no more than that takes.
    fn is_crowded(&self) -> bool {
        let objects =
            self.0.iter().take(MOST_TARGETS as usize + 1).map(|(_, word)| ((word | word << 1) & INSIDE).count_ones());
        objects.sum::<u32>() > MOST_TARGETS
    }

    fn objects(&self) -> impl Iterator<Item = MemoryObjectId> + '_ {
        self.0.iter().flat_map(|&(index, word)| {
            let bits =
                std::iter::successors(Some((word | word << 1) & INSIDE), |bits| Some(bits & bits.wrapping_sub(1)));
            bits.take_while(|&bits| bits != 0).map(move |bits| index * 32 + bits.trailing_zeros() / 2)
        })
    }
}

/// What can hold pointers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum PointerHolder {
    Object(MemoryObjectId),
    /// An automatic variable whose address is never taken.
    Local(VariableId, Instance),
    Result(FunctionId, Instance),
}

/// What is done with each object that a node points to.
#[derive(Clone, Copy)]
pub(super) enum Through {
    Load {
        part: ObjectPart,
        into: NodeId,
    },
    Store {
        part: ObjectPart,
        from: NodeId,
    },
    /// [`Solver::next_callee`] reports it with this number.
    Call(usize),
}

#[derive(Default)]
struct PointerNode {
    targets: PointsToSet,
    /// Those not yet passed on.
    fresh: PointsToSet,
    /// With `true`, the successor gets the targets' insides.
    successors: Vec<(NodeId, bool)>,
    uses: Vec<Through>,
    /// The crowd, once that stands for this node.
    merged_into: Option<NodeId>,
}

#[derive(Default)]
pub(super) struct Solver {
    nodes: Vec<PointerNode>,
    edges: FxHashSet<(NodeId, NodeId, bool)>,
    /// For each holder, what is stored to an unknown part, and what a load from an unknown part gives.
    wholes: FxHashMap<PointerHolder, (NodeId, NodeId)>,
    fields: FxHashMap<(PointerHolder, u32), NodeId>,
    /// Holders whose parts are not told apart.
    undivided: FxHashSet<PointerHolder>,
    queue: VecDeque<NodeId>,
    callees: Vec<(usize, MemoryObjectId)>,
    crowd: Option<NodeId>,
    /// Nodes that the crowd stands for, and whose targets and constraints it has yet to take over.
    joining: Vec<NodeId>,
    /// One node for all loads of a part through the crowd and, with `true`, one for all stores.
    hubs: FxHashMap<(ObjectPart, bool), NodeId>,
}

impl Solver {
    pub fn node(&mut self) -> NodeId {
        self.nodes.push(PointerNode::default());
        self.nodes.len() as NodeId - 1
    }

    pub fn point(&mut self, node: NodeId, object: MemoryObjectId) {
        self.receive(node, &PointsToSet(vec![(object / 32, 1 << (object % 32 * 2))]), false);
    }

    /// Makes `node` stand for all that the holder holds.
    pub fn set_undivided(&mut self, holder: PointerHolder, node: NodeId) {
        self.wholes.insert(holder, (node, node));
        self.undivided.insert(holder);
    }

    pub fn knows(&self, holder: PointerHolder) -> bool {
        self.wholes.contains_key(&holder)
    }

    /// The node that a store to this part goes to, and the one that a load reads.
    pub fn cell(&mut self, holder: PointerHolder, part: ObjectPart) -> (NodeId, NodeId) {
        let (stored, loaded) = self.wholes.get(&holder).copied().unwrap_or_else(|| {
            let (stored, loaded) = (self.node(), self.node());
            self.copy(stored, loaded, false);
            self.wholes.insert(holder, (stored, loaded));
            (stored, loaded)
        });
        let ObjectPart::Field(offset) = part else { return (stored, loaded) };
        if self.undivided.contains(&holder) {
            return (stored, loaded);
        }
        // Each field holds what is stored to an unknown part.
        if self.is_crowd(stored) {
            return (stored, stored);
        }
        let field = self.fields.get(&(holder, offset)).copied().unwrap_or_else(|| {
            let field = self.node();
            self.copy(stored, field, false);
            self.copy(field, loaded, false);
            self.fields.insert((holder, offset), field);
            field
        });
        (field, field)
    }

    pub fn copy(&mut self, from: NodeId, to: NodeId, inside: bool) {
        if self.is_crowd(from) || self.nodes[from as usize].targets.is_crowded() {
            [from, to].into_iter().for_each(|node| self.join_crowd(node));
        }
        let (from, to) = (self.representative(from), self.representative(to));
        if (from != to || inside) && self.edges.insert((from, to, inside)) {
            self.nodes[from as usize].successors.push((to, inside));
            let targets = self.nodes[from as usize].targets.clone();
            self.receive(to, &targets, inside);
        }
    }

    pub fn representative(&self, node: NodeId) -> NodeId {
        self.nodes[node as usize].merged_into.unwrap_or(node)
    }

    fn is_crowd(&self, node: NodeId) -> bool {
        Some(self.representative(node)) == self.crowd
    }

    /// The crowd stands for the node at once, so that no large set is copied to it.
    fn join_crowd(&mut self, id: NodeId) {
        if !self.is_crowd(id) {
            let crowd = self.crowd.unwrap_or_else(|| self.node());
            (self.crowd, self.nodes[id as usize].merged_into) = (Some(crowd), Some(crowd));
            self.joining.push(id);
        }
    }

    fn hand_over(&mut self, id: NodeId) {
        let crowd = self.representative(id);
        let merged = PointerNode { merged_into: Some(crowd), ..PointerNode::default() };
        let PointerNode { targets, successors, uses, .. } = std::mem::replace(&mut self.nodes[id as usize], merged);
        self.receive(crowd, &targets, false);
        successors.into_iter().for_each(|(successor, inside)| self.copy(crowd, successor, inside));
        uses.into_iter().for_each(|action| self.through(crowd, action));
    }

    fn hub(&mut self, crowd: NodeId, part: ObjectPart, stores: bool) -> NodeId {
        if let Some(&known) = self.hubs.get(&(part, stores)) {
            return known;
        }
        // Once the crowd is stored to any part of its own objects, each of their parts is the crowd.
        if self.hubs.get(&(ObjectPart::Any, true)).is_some_and(|&any| self.is_crowd(any)) {
            return crowd;
        }
        let hub = self.node();
        self.hubs.insert((part, stores), hub);
        self.attach(crowd, if stores { Through::Store { part, from: hub } } else { Through::Load { part, into: hub } });
        hub
    }

    pub fn through(&mut self, pointer: NodeId, action: Through) {
        let pointer = self.representative(pointer);
        match (action, Some(pointer) == self.crowd) {
            (Through::Load { part, into }, true) => {
                let hub = self.hub(pointer, part, false);
                self.copy(hub, into, false);
            }
            (Through::Store { part, from }, true) => {
                let hub = self.hub(pointer, part, true);
                self.copy(from, hub, false);
            }
            _ => self.attach(pointer, action),
        }
    }

    fn attach(&mut self, pointer: NodeId, action: Through) {
        self.nodes[pointer as usize].uses.push(action);
        for object in self.objects(pointer).collect::<Vec<_>>() {
            self.apply(action, object);
        }
    }

    fn apply(&mut self, action: Through, object: MemoryObjectId) {
        match action {
            Through::Load { part, into } => {
                let (_, loaded) = self.cell(PointerHolder::Object(object), part);
                self.copy(loaded, into, false);
            }
            Through::Store { part, from } => {
                let (stored, _) = self.cell(PointerHolder::Object(object), part);
                self.copy(from, stored, false);
            }
            Through::Call(call) => self.callees.push((call, object)),
        }
    }

    fn receive(&mut self, id: NodeId, targets: &PointsToSet, inside: bool) {
        let id = self.representative(id);
        let node = &mut self.nodes[id as usize];
        let added = node.targets.add(targets, inside);
        if !added.0.is_empty() {
            if node.fresh.0.is_empty() {
                self.queue.push_back(id);
            }
            node.fresh.add(&added, false);
        }
    }

    /// Solves until an object reaches a [`Through::Call`]. `None` once all constraints hold. Pairs may repeat.
    pub fn next_callee(&mut self) -> Option<(usize, MemoryObjectId)> {
        while self.callees.is_empty() {
            if let Some(id) = self.joining.pop() {
                self.hand_over(id);
                continue;
            }
            let id = self.queue.pop_front()? as usize;
            if Some(id as NodeId) != self.crowd && self.nodes[id].targets.len() > MOST_TARGETS {
                self.join_crowd(id as NodeId);
                continue;
            }
            let fresh = std::mem::take(&mut self.nodes[id].fresh);
            for position in 0..self.nodes[id].uses.len() {
                let action = self.nodes[id].uses[position];
                fresh.objects().for_each(|object| self.apply(action, object));
            }
            for position in 0..self.nodes[id].successors.len() {
                let (successor, inside) = self.nodes[id].successors[position];
                self.receive(successor, &fresh, inside);
            }
        }
        self.callees.pop()
    }

    pub fn objects(&self, node: NodeId) -> impl Iterator<Item = MemoryObjectId> + '_ {
        self.nodes[self.representative(node) as usize].targets.objects()
    }

    pub fn points_only_to_starts(&self, node: NodeId) -> bool {
        self.nodes[self.representative(node) as usize].targets.0.iter().all(|(_, word)| word & INSIDE == 0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::prelude::*;

    use super::*;

    const NODES: u32 = 10;
    const PARTS: [ObjectPart; 3] = [ObjectPart::Any, ObjectPart::Field(0), ObjectPart::Field(8)];

    #[derive(Clone, Copy, Debug)]
    enum Constraint {
        /// The node points to that many objects, from that one on.
        Point(NodeId, MemoryObjectId, u32),
        Copy(NodeId, NodeId),
        Load(NodeId, usize, NodeId),
        Store(NodeId, usize, NodeId),
    }

    fn constraint() -> impl Strategy<Value = Constraint> {
        (0..8, 0..NODES, 0..NODES, 0..PARTS.len(), 0u32..6).prop_map(|(kind, one, other, part, object)| match kind {
            0 => Constraint::Point(one, object, MOST_TARGETS + 1),
            1 | 2 => Constraint::Point(one, object + other % 2 * 2 * MOST_TARGETS, 1),
            3 => Constraint::Copy(one, other),
            4 | 5 => Constraint::Load(one, part, other),
            _ => Constraint::Store(one, part, other),
        })
    }

    fn solved(constraints: &[Constraint]) -> Solver {
        let mut solver = Solver::default();
        (0..NODES).for_each(|_| _ = solver.node());
        for (index, &constraint) in constraints.iter().enumerate() {
            match constraint {
                Constraint::Point(node, first, count) => (first..first + count).for_each(|it| solver.point(node, it)),
                Constraint::Copy(from, to) => solver.copy(from, to, false),
                Constraint::Load(at, part, into) => solver.through(at, Through::Load { part: PARTS[part], into }),
                Constraint::Store(at, part, from) => solver.through(at, Through::Store { part: PARTS[part], from }),
            }
            if index % 4 == 3 || index + 1 == constraints.len() {
                assert_eq!(solver.next_callee(), None);
            }
        }
        solver
    }

    /// The least solution. The objects in the middle of a long range act alike, so it leaves them out.
    fn least(constraints: &[Constraint]) -> Vec<BTreeSet<MemoryObjectId>> {
        let (mut nodes, mut cells) = (vec![BTreeSet::new(); NODES as usize], BTreeMap::<_, BTreeSet<_>>::new());
        loop {
            let before = (nodes.clone(), cells.clone());
            let at = |node: NodeId| before.0[node as usize].iter().copied();
            for &constraint in constraints {
                match constraint {
                    Constraint::Point(node, first, count) => {
                        nodes[node as usize].extend((first..first + count).filter(|it| it % MOST_TARGETS < 8))
                    }
                    Constraint::Copy(from, to) => nodes[to as usize].extend(at(from)),
                    Constraint::Load(pointer, part, into) => {
                        let is_read = |&(object, stored): &(MemoryObjectId, ObjectPart)| {
                            stored.overlaps(PARTS[part]) && before.0[pointer as usize].contains(&object)
                        };
                        nodes[into as usize].extend(cells.iter().filter(|it| is_read(it.0)).flat_map(|it| it.1));
                    }
                    Constraint::Store(pointer, part, from) => {
                        at(pointer).for_each(|object| cells.entry((object, PARTS[part])).or_default().extend(at(from)))
                    }
                }
            }
            if (&nodes, &cells) == (&before.0, &before.1) {
                return nodes;
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, rng_seed: proptest::test_runner::RngSeed::Fixed(16), ..Default::default() })]

        #[test]
        fn the_crowd_loses_no_target(constraints in prop::collection::vec(constraint(), 1..24)) {
            let solver = solved(&constraints);
            for (node, targets) in (0..).zip(least(&constraints)) {
                prop_assert!(targets.is_subset(&solver.objects(node).collect()), "node {node}");
            }
        }
    }

    #[test]
    fn objects_that_all_point_to_each_other_share_one_set() {
        let objects = 5000;
        let mut constraints = vec![Constraint::Point(0, 0, objects), Constraint::Store(0, 0, 0)];
        constraints.extend((1..PARTS.len()).map(|part| Constraint::Load(0, part, part as NodeId)));
        let solver = solved(&constraints);
        assert_eq!(solver.objects(1).count(), objects as usize);
        assert!(solver.edges.len() < 3 * objects as usize, "{} edges", solver.edges.len());
    }
}

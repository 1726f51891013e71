//! Walks through one function that leap over the statements which do not concern them.
//!
//! A statement is leapt only if control can pass through it, and leaves it nowhere else in the walk's direction. So a
//! walk meets the same accesses of the memory that it watches as one that takes every step.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use petgraph::Direction;
use rustc_hash::{FxHashMap, FxHashSet};

use super::paths::{Paths, Point};
use super::{Objects, Occurrences};
use crate::ir::*;

/// The reads and the writes that a walk must meet.
pub struct WatchedMemory {
    pub reads: Objects,
    pub writes: Objects,
    /// A region that a walk forwards must not leap over, whatever it holds.
    pub end: Option<RegionId>,
}

/// Children of one region, each with one of its [`Paths::escapes`].
type InnerEscapes = Rc<[(RegionId, RegionId)]>;

pub struct Routes {
    cfg: Rc<Cfg>,
    /// Each child of a sequence, with that sequence and its position there.
    seats: FxHashMap<RegionId, (RegionId, usize)>,
    sequences: FxHashMap<RegionId, StatementSequence>,
    /// Those that have names.
    pub labels: Vec<RegionId>,
    pub gotos: Vec<RegionId>,
    /// All of [`Paths::escapes`] for the whole body.
    pub escapes: Vec<RegionId>,
    inner_escapes: RefCell<FxHashMap<RegionId, InnerEscapes>>,
}

struct StatementSequence {
    children: Vec<RegionId>,
    stops: OnceCell<Stops>,
}

/// The positions of the children at which a walk may have to stop.
#[derive(Default)]
struct Stops {
    forwards: Vec<usize>,
    backwards: Vec<usize>,
    reads: Occurrences,
    writes: Occurrences,
}

impl Routes {
    pub fn new(paths: &Paths, definition: &Definition) -> Routes {
        let (program, (seats, sequences, labels, gotos, inner_escapes)) = (paths.program, Default::default());
        let (cfg, escapes) = (paths.flow.cfg(definition), paths.escapes(definition.root).collect());
        let mut routes = Routes { cfg, seats, sequences, labels, gotos, escapes, inner_escapes };
        for region in program.regions_in(definition.root) {
            match &program[region].kind {
                RegionKind::Sequence(children) => {
                    routes.seats.extend(children.iter().enumerate().map(|(seat, &child)| (child, (region, seat))));
                    routes
                        .sequences
                        .insert(region, StatementSequence { children: children.clone(), stops: OnceCell::new() });
                }
                RegionKind::Label(label) if program[*label].name.is_some() => routes.labels.push(region),
                RegionKind::Goto(_) => routes.gotos.push(region),
                _ => {}
            }
        }
        routes
    }

    /// The children of the sequence that holds a region, and the region's position among them.
    pub fn seat(&self, region: RegionId) -> Option<(&[RegionId], usize)> {
        self.seats.get(&region).map(|(sequence, seat)| (&self.sequences[sequence].children[..], *seat))
    }

    pub fn escapes_of_children(&self, paths: &Paths, region: RegionId) -> InnerEscapes {
        let of_child = |child| paths.escapes(child).map(move |jump| (child, jump));
        let find = || paths.program[region].children().into_iter().flat_map(of_child).collect();
        self.inner_escapes.borrow_mut().entry(region).or_insert_with(find).clone()
    }

    /// Visits what lies in one direction from `start`, going on past each node for which `visit` is true.
    /// Without `watch`, nothing is leapt.
    pub fn walk(
        &self,
        paths: &Paths,
        start: Point,
        direction: Direction,
        watch: Option<&WatchedMemory>,
        visit: &mut dyn FnMut(Point) -> bool,
    ) {
        let (mut pending, mut seen) = (vec![self.cfg.id(start)], FxHashSet::default());
        while let Some(node) = pending.pop() {
            for next in self.cfg.graph.neighbors_directed(node, direction) {
                let landing = watch.and_then(|watch| self.leap(paths, self.cfg.graph[next], direction, watch));
                let next = landing.map_or(next, |point| self.cfg.id(point));
                if seen.insert(next) && visit(self.cfg.graph[next]) {
                    pending.push(next);
                }
            }
        }
    }

    /// Where a walk goes on that is about to pass through a child of a sequence.
    fn leap(&self, paths: &Paths, point: Point, direction: Direction, watch: &WatchedMemory) -> Option<Point> {
        let ((CfgNode::Enter(child), Direction::Outgoing) | (CfgNode::Leave(child), Direction::Incoming)) =
            (point, direction)
        else {
            return None;
        };
        let &(parent, seat) = self.seats.get(&child)?;
        let (sequence, is_forwards) = (&self.sequences[&parent], direction == Direction::Outgoing);
        let stops = sequence.stops.get_or_init(|| self.stops(paths, sequence));
        let always = if is_forwards { &stops.forwards } else { &stops.backwards };
        let lists = stops.reads.of(&watch.reads).chain(stops.writes.of(&watch.writes)).chain([&always[..]]);
        Some(if is_forwards {
            let around_end = watch.end.into_iter().flat_map(|end| paths.flow.parents().ancestors(end));
            let end = around_end.filter_map(|it| self.seats.get(&it)).find(|it| it.0 == parent && it.1 >= seat);
            let next = lists
                .filter_map(|list| list.get(list.partition_point(|&it| it < seat)))
                .chain(end.map(|it| &it.1))
                .min();
            next.map_or(CfgNode::Leave(parent), |&stop| CfgNode::Enter(sequence.children[stop]))
        } else {
            let last = lists.filter_map(|list| list[..list.partition_point(|&it| it <= seat)].last()).max();
            last.map_or(CfgNode::Enter(parent), |&stop| CfgNode::Leave(sequence.children[stop]))
        })
    }

    fn stops(&self, paths: &Paths, sequence: &StatementSequence) -> Stops {
        let mut stops = Stops::default();
        for (seat, &child) in sequence.children.iter().enumerate() {
            let own: Vec<RegionId> = paths.escapes(child).collect();
            let has_label = own.iter().any(|&it| matches!(paths.program[it].kind, RegionKind::Label(_)));
            let is_passable = !has_label && self.can_pass(paths, child);
            stops.backwards.extend((!is_passable).then_some(seat));
            stops.forwards.extend((!is_passable || !own.is_empty()).then_some(seat));
            let effects = paths.flow.region_effects(child);
            stops.reads.add(seat, &effects.reads.objects());
            stops.writes.add(seat, &effects.writes.objects());
        }
        stops
    }

    /// Whether the end of a region with no label can be reached from its start.
    fn can_pass(&self, paths: &Paths, region: RegionId) -> bool {
        let mut passes = false;
        self.walk(paths, CfgNode::Leave(region), Direction::Incoming, None, &mut |point| {
            passes |= point == CfgNode::Enter(region);
            !passes
        });
        passes
    }
}

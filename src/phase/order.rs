//! The shape of a run that comes without a program, from the order in which ranks pass its sites.
//!
//! Sites that follow one another in a cycle are a loop, whose body is what remains once the ways back to its entries
//! are taken out. A phase may start where everything before leads to everything after: sites that no rank orders,
//! such as those of a master and of its workers, stay together.

use fixedbitset::FixedBitSet;
use petgraph::Direction::Incoming;
use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::census::site_at;
use super::tree::Structure;
use super::witness::Transition;
use crate::diagnostic::Position;
use crate::traffic::Traffic;

/// Loops nested more deeply than this are left whole, and so is a run with more sites than this.
const DEEPEST_LOOP: usize = 16;
const MOST_SITES: usize = 20_000;

struct SiteOrder<'a> {
    traffic: &'a Traffic,
    graph: DiGraphMap<usize, ()>,
    /// The sites with which some rank starts.
    first: FxHashSet<usize>,
    last_placed: Option<usize>,
}

pub(super) fn outline(traffic: &Traffic, sites: &[usize], witnesses: &[Vec<Transition>]) -> Vec<Structure> {
    let mut order = SiteOrder { traffic, graph: DiGraphMap::new(), first: FxHashSet::default(), last_placed: None };
    for transition in witnesses.iter().flatten() {
        match transition.from {
            Some(from) => _ = order.graph.add_edge(from, transition.to, ()),
            None => _ = order.first.insert(transition.to),
        }
    }
    if sites.len() > MOST_SITES {
        return sites.iter().map(|&site| Structure::Site(site)).collect();
    }
    order.sequence(sites, &FxHashSet::default(), 0)
}

impl SiteOrder<'_> {
    /// The shapes of `sites`, as if nothing among them led to `entries`.
    fn sequence(&mut self, sites: &[usize], entries: &FxHashSet<usize>, depth: usize) -> Vec<Structure> {
        let mut graph: DiGraphMap<usize, ()> = DiGraphMap::new();
        sites.iter().for_each(|&site| _ = graph.add_node(site));
        for &from in sites {
            for to in self.graph.neighbors(from) {
                if graph.contains_node(to) && !entries.contains(&to) {
                    graph.add_edge(from, to, ());
                }
            }
        }
        let mut components = kosaraju_scc(&graph);
        components.reverse();
        let mut shapes = Vec::new();
        for group in in_series(&graph, &components) {
            let mut members = group.concat();
            members.sort_unstable();
            if group.len() == 1 && members.len() > 1 && depth < DEEPEST_LOOP {
                let is_outside = |site: usize| members.binary_search(&site).is_err();
                let is_entry = |site: &usize| {
                    self.first.contains(site) || self.graph.neighbors_directed(*site, Incoming).any(is_outside)
                };
                let entries: FxHashSet<usize> = members.iter().copied().filter(is_entry).collect();
                shapes.push(Structure::Start(entries.iter().min().and_then(|&entry| self.position(entry)).into()));
                shapes.push(Structure::Loop(self.sequence(&members, &entries, depth + 1)));
            } else {
                shapes.push(Structure::Start(self.position(members[0]).into()));
                shapes.extend(group.iter().flatten().map(|&site| Structure::Site(site)));
                self.last_placed = members.last().copied();
            }
        }
        shapes
    }

    /// The outermost call on a site's path that the site before it does not share.
    fn position(&self, site: usize) -> Option<Position> {
        let path = |site| &self.traffic.sites[site_at(site)].path[..];
        let before = self.last_placed.map_or(&[][..], path);
        let shared = path(site).iter().zip(before).take_while(|(mine, theirs)| mine == theirs).count();
        path(site)[shared..].iter().find_map(|frame| frame.position.clone())
    }
}

/// Splits components, in topological order, wherever all those before reach all those after.
fn in_series<'a>(graph: &DiGraphMap<usize, ()>, components: &'a [Vec<usize>]) -> Vec<&'a [Vec<usize>]> {
    let numbered = components.iter().enumerate();
    let component_of: FxHashMap<usize, usize> =
        numbered.flat_map(|(index, sites)| sites.iter().map(move |&site| (site, index))).collect();
    let mut reached = vec![FixedBitSet::with_capacity(components.len()); components.len()];
    for (index, sites) in components.iter().enumerate().rev() {
        let (mine, later) = reached[index..].split_at_mut(1);
        mine[0].insert_range(..index + 1);
        for next in sites.iter().flat_map(|&site| graph.neighbors(site)).map(|site| component_of[&site]) {
            if !mine[0].contains(next) {
                mine[0].extend(later[next - index - 1].ones().skip(next));
            }
        }
    }
    let (mut groups, mut start, mut last_unreached) = (Vec::new(), 0, 0);
    for (index, reached) in reached.iter().enumerate() {
        last_unreached = last_unreached.max(reached.zeroes().last().unwrap_or(0));
        if last_unreached <= index {
            groups.push(&components[start..=index]);
            start = index + 1;
        }
    }
    groups
}

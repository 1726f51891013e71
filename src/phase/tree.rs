//! The region tree of a run, reduced to what a cut can choose.
//!
//! Its leaves are the sites that send, in program order, so any phase is a range of leaves. Calls, and conditions
//! outside loops, are flattened into the sequence around them. A loop or branch is one item, which is either wholly
//! inside one phase or *opened*: then each of its arms is cut into phases of its own, and a new phase starts after it.
//!
//! A phase may start only where its announcement precedes all its sites on every path, and where no send is pending.

use std::ops::Range;

use super::PhaseStart;

/// A program's structure, as [`super::outline`] or [`super::order`] find it.
#[derive(Debug)]
pub(super) enum Structure {
    Site(usize),
    Start(PhaseStart),
    /// Nothing can be announced before this.
    Fence,
    /// A phase that starts inside also ends inside.
    Scope(Vec<Structure>),
    /// One level of a recursion. Its phases are the planned run's alone, so they may start inside and end outside.
    Level(Vec<Structure>),
    Loop(Vec<Structure>),
    Branch(Vec<Vec<Structure>>),
}

pub(super) struct SiteTree {
    pub leaves: Vec<Leaf>,
    pub root: Vec<TreeItem>,
}

pub(super) struct Leaf {
    pub site: usize,
    /// The sites nearby that do not send, and happen under the same circuits.
    pub passive: Vec<usize>,
}

pub(super) struct TreeItem {
    pub leaves: Range<usize>,
    /// A phase that starts with this item ends at or before this leaf. Zero if none can start here.
    pub reach: usize,
    /// Empty if it cannot be opened.
    pub arms: Vec<Vec<TreeItem>>,
    pub is_loop: bool,
    /// It is skipped on most turns of its loop, so a phase of such items alone would be announced for nothing.
    pub is_rare: bool,
    /// The statements with which a phase could start here, outermost first, each with the end of its scope.
    starts: Vec<(usize, PhaseStart)>,
}

/// What is known of the sites apart from the structure.
pub(super) struct SiteFacts<'a> {
    pub sends: &'a dyn Fn(usize) -> bool,
    /// Whether the same ranks reach both sets of sites.
    pub same_ranks: &'a dyn Fn(&[usize], &[usize]) -> bool,
    /// Each site that starts a send, with a site that waits for it.
    pub waits: &'a [(usize, usize)],
    /// Each step of a rank from one site to the next, if there are levels.
    pub steps: &'a [(usize, usize)],
}

impl Structure {
    fn collect_sites(&self, sites: &mut Vec<usize>) {
        match self {
            Structure::Site(site) => sites.push(*site),
            Structure::Start(_) | Structure::Fence => {}
            Structure::Scope(shapes) | Structure::Level(shapes) | Structure::Loop(shapes) => {
                shapes.iter().for_each(|shape| shape.collect_sites(sites))
            }
            Structure::Branch(arms) => arms.iter().flatten().for_each(|shape| shape.collect_sites(sites)),
        }
    }
}

pub(super) fn sites_in(shapes: &[Structure]) -> Vec<usize> {
    let mut sites = Vec::new();
    shapes.iter().for_each(|shape| shape.collect_sites(&mut sites));
    sites
}

struct SiteTreeBuilder<'a> {
    facts: &'a SiteFacts<'a>,
    leaves: Vec<Leaf>,
    /// The waits, with each site as its place in program order.
    waits: Vec<(usize, usize)>,
    /// Likewise the steps.
    steps: Vec<(usize, usize)>,
    /// Whether a send is pending just before each place in program order.
    is_pending: Vec<bool>,
    sites_seen: usize,
    loop_depth: usize,
    level_depth: usize,
}

/// A sequence while it is built.
#[derive(Default)]
struct OpenSequence {
    items: Vec<TreeItem>,
    /// The latest start at each depth of scope, since the last item.
    starts: Vec<(usize, PhaseStart)>,
    /// For each open scope, the starts that it holds: an item, and an index among its starts.
    scopes: Vec<Vec<(usize, usize)>>,
    /// Passive sites that wait for the next leaf.
    passive: Vec<usize>,
}

impl SiteTree {
    pub fn new(shapes: &[Structure], facts: &SiteFacts) -> SiteTree {
        let order = sites_in(shapes);
        let mut place = vec![0; order.iter().max().map_or(0, |site| site + 1)];
        order.iter().enumerate().for_each(|(index, &site)| place[site] = index);
        let [waits, steps] =
            [facts.waits, facts.steps].map(|it| Vec::from_iter(it.iter().map(|it| (place[it.0], place[it.1]))));
        let mut is_pending = vec![false; order.len() + 1];
        waits
            .iter()
            .filter(|(send, wait)| send < wait)
            .for_each(|&(send, wait)| is_pending[send + 1..=wait].fill(true));
        let mut builder = SiteTreeBuilder {
            facts,
            leaves: Vec::new(),
            waits,
            steps,
            is_pending,
            sites_seen: 0,
            loop_depth: 0,
            level_depth: 0,
        };
        let mut root = builder.sequence(shapes);
        // One phase for everything is always possible.
        if let Some(first) = root.first_mut() {
            first.reach = builder.leaves.len();
        }
        SiteTree { leaves: builder.leaves, root }
    }

    /// Where a phase starts: the outermost statement that holds its first site and nothing of a later phase.
    pub fn start(&self, phase: &Range<usize>) -> Option<&PhaseStart> {
        let holds = |item: &&TreeItem| item.leaves.contains(&phase.start);
        let mut item = self.root.iter().find(holds)?;
        while item.leaves.start < phase.start || item.leaves.end > phase.end || (item.is_rare && item.leaves == *phase)
        {
            item = item.arms.iter().flatten().find(holds)?;
        }
        let starts = &item.starts;
        Some(&starts.iter().rfind(|(reach, _)| *reach > phase.end).or(starts.first())?.1)
    }

    /// Marks the branches in loops that `is_rare` accepts, given their leaves and their loop's.
    pub fn mark_rare(
        items: &mut [TreeItem],
        around: Option<&Range<usize>>,
        is_rare: &dyn Fn(&Range<usize>, &Range<usize>) -> bool,
    ) {
        for TreeItem { leaves, arms, is_loop, is_rare: rare, .. } in items {
            *rare = !*is_loop && !arms.is_empty() && around.is_some_and(|around| is_rare(leaves, around));
            let around = if *is_loop { Some(&*leaves) } else { around };
            arms.iter_mut().for_each(|arm| SiteTree::mark_rare(arm, around, is_rare));
        }
    }
}

/// Whether consecutive items of one sequence can be a phase.
pub(super) fn can_be_phase(items: &[TreeItem]) -> bool {
    items[0].reach >= leaves_of(items).end && items.iter().any(|item| !item.is_rare)
}

pub(super) fn leaves_of(items: &[TreeItem]) -> Range<usize> {
    items[0].leaves.start..items[items.len() - 1].leaves.end
}

impl SiteTreeBuilder<'_> {
    fn sequence(&mut self, shapes: &[Structure]) -> Vec<TreeItem> {
        let mut sequence = OpenSequence::default();
        self.scope(shapes, &mut sequence);
        sequence.items
    }

    fn scope(&mut self, shapes: &[Structure], sequence: &mut OpenSequence) {
        let items_before = sequence.items.len();
        sequence.scopes.push(Vec::new());
        shapes.iter().for_each(|shape| self.shape(shape, sequence));
        for (item, start) in sequence.scopes.pop().into_iter().flatten() {
            let (end, item) = (self.leaves.len(), &mut sequence.items[item]);
            item.reach = item.reach.max(end);
            item.starts[start].0 = end;
        }
        sequence.starts.retain(|(depth, _)| *depth < sequence.scopes.len());
        if sequence.items.len() > items_before {
            self.attach_to_last(sequence);
        }
    }

    /// The last leaf of a branch may have been skipped, so it takes no sites from after the branch.
    fn attach_to_last(&mut self, sequence: &mut OpenSequence) {
        if let Some(item) = sequence.items.last().filter(|item| item.is_loop || item.arms.is_empty()) {
            self.leaves[item.leaves.end - 1].passive.append(&mut sequence.passive);
        }
    }

    fn shape(&mut self, shape: &Structure, sequence: &mut OpenSequence) {
        match shape {
            Structure::Site(site) => {
                self.sites_seen += 1;
                if (self.facts.sends)(*site) {
                    self.leaves.push(Leaf { site: *site, passive: Vec::new() });
                    self.push_item(self.leaves.len() - 1, Vec::new(), false, sequence);
                } else {
                    sequence.passive.push(*site);
                    if sequence.starts.is_empty() {
                        self.attach_to_last(sequence);
                    }
                }
            }
            Structure::Start(_) if self.is_pending[self.sites_seen] => {}
            Structure::Start(start) => {
                let depth = sequence.scopes.len() - 1;
                sequence.starts.retain(|start| start.0 < depth);
                sequence.starts.push((depth, start.clone()));
            }
            Structure::Fence => sequence.starts.clear(),
            Structure::Scope(shapes) => self.scope(shapes, sequence),
            Structure::Level(shapes) => {
                self.level_depth += 1;
                shapes.iter().for_each(|shape| self.shape(shape, sequence));
                self.level_depth -= 1;
            }
            Structure::Loop(body) => self.nest(std::slice::from_ref(body), true, sequence),
            Structure::Branch(arms) => self.nest(arms, false, sequence),
        }
    }

    fn nest(&mut self, arms: &[Vec<Structure>], is_loop: bool, sequence: &mut OpenSequence) {
        let sites: Vec<Vec<usize>> = arms.iter().map(|arm| sites_in(arm)).collect();
        let sends = |sites: &Vec<usize>| sites.iter().any(|&site| (self.facts.sends)(site));
        let reached: Vec<&Vec<usize>> = sites.iter().filter(|sites| !sites.is_empty()).collect();
        if let ([taken], false, 1..) = (&reached[..], is_loop, self.level_depth) {
            let (start, end) = (self.sites_seen, self.sites_seen + taken.len());
            // At this level no rank goes round the arm.
            if !self.steps.iter().any(|&(from, to)| from < start && to >= end) {
                let arm = arms.iter().zip(&sites).filter(|it| !it.1.is_empty());
                return arm.flat_map(|it| it.0).for_each(|shape| self.shape(shape, sequence));
            }
        }
        if !sites.iter().any(sends) || (!is_loop && reached.len() == 1 && self.loop_depth == 0) {
            return arms.iter().for_each(|arm| self.scope(arm, sequence));
        }
        let (first_leaf, first_site) = (self.leaves.len(), self.sites_seen);
        let mut inner = Vec::new();
        self.loop_depth += usize::from(is_loop);
        for (arm, sites) in arms.iter().zip(&sites) {
            if sends(sites) {
                inner.push(self.sequence(arm));
            } else {
                self.sites_seen += sites.len();
                sequence.passive.extend(sites);
            }
        }
        self.loop_depth -= usize::from(is_loop);
        let inside = first_site..self.sites_seen;
        let outlives_turn =
            |&(send, wait): &(usize, usize)| inside.contains(&send) && !(send..inside.end).contains(&wait);
        // Arms that different ranks take run at the same time, and so must share one configuration.
        let are_concurrent = reached.windows(2).any(|pair| !(self.facts.same_ranks)(pair[0], pair[1]));
        if are_concurrent || (is_loop && self.waits.iter().any(outlives_turn)) {
            inner.clear();
        }
        self.push_item(first_leaf, inner, is_loop, sequence);
    }

    fn push_item(&mut self, first_leaf: usize, arms: Vec<Vec<TreeItem>>, is_loop: bool, sequence: &mut OpenSequence) {
        self.leaves[first_leaf].passive.append(&mut sequence.passive);
        for (index, &(depth, _)) in sequence.starts.iter().enumerate() {
            sequence.scopes[depth].push((sequence.items.len(), index));
        }
        let (leaves, starts) = (first_leaf..self.leaves.len(), std::mem::take(&mut sequence.starts));
        sequence.items.push(TreeItem { leaves, reach: 0, arms, is_loop, is_rare: false, starts });
    }
}

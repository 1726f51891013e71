//! Finds windows: runs of statements that all ranks reach together, and whose messages pair up among themselves.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::facts::Facts;
use super::number::SMALL_SIZES;
use super::replay::{ReplayedRun, SkeletonReplay, StrayRoots};
use super::site::MpiSite;
use super::skeleton::{Skeleton, communicates};

use super::{Verdict, refuse};
use crate::flow::Point;
use crate::ir::*;
use crate::mpi::Role;
use crate::rewrite::{Refusal, Rule};
use crate::symbolic::{Query, Term};

/// A window holds at most this many statements that communicate.
const MOST_STATEMENTS: usize = 6;
/// The sizes up to which a tree is replayed, with a fixed root and with every root.
const TREE_SIZES: [u32; 2] = [256, 48];

/// The turns of loops that a rank takes in a small tree. More would make the larger sizes slow to replay.
const TREE_TURNS: usize = 14;

pub struct Window<'a> {
    pub statements: Vec<RegionId>,
    pub instructions: Vec<InstructionId>,
    pub sites: Vec<MpiSite<'a>>,
    pub skeleton: Skeleton,
    pub runs: Vec<ReplayedRun>,
    /// The largest size for which the runs speak, unless they speak for all.
    pub bound: Option<u32>,
    pub stray_roots: StrayRoots,
}

/// Which rank is the root.
#[derive(Clone, Copy)]
pub enum Root {
    /// The skeleton's.
    Given,
    Rank(usize),
    /// So many below the size.
    FromEnd(usize),
}

impl Root {
    pub fn of(self, run: &ReplayedRun) -> Option<usize> {
        match self {
            Root::Given => Some(run.root),
            Root::Rank(rank) => Some(rank).filter(|&rank| rank < run.size()),
            Root::FromEnd(distance) => run.size().checked_sub(distance),
        }
    }
}

impl<'a> Window<'a> {
    fn new(facts: &Facts<'a>, site: MpiSite, prelude: &[RegionId], statements: &[RegionId]) -> Verdict<Window<'a>> {
        let instructions: Vec<_> = statements.iter().flat_map(|&it| facts.program.instructions_in(it)).collect();
        let communicator = site.term(facts, Role::Communicator).filter(|&communicator| {
            facts.is_shared(communicator, communicator, CfgNode::Enter(statements[0]), &instructions)
        });
        let Some(communicator) = communicator else {
            return refuse(Rule::RanksMayDiffer, "the ranks may hold different communicators", site.span);
        };
        let skeleton = Skeleton::new(facts, prelude, statements, communicator)?;
        let mut replay = SkeletonReplay::default();
        replay.extend(&facts.terms(), &skeleton, 1..=SMALL_SIZES)?;
        let ends = |run: &ReplayedRun| (0..run.size()).map(|rank| run.messages(rank).count()).sum::<usize>();
        let mut bound = replay.is_irregular.then_some(SMALL_SIZES);
        let is_shallow = replay.last_turns <= TREE_TURNS * SMALL_SIZES as usize;
        if replay.is_irregular && is_shallow && replay.runs.iter().all(|run| ends(run) == 2 * (run.size() - 1)) {
            let largest = TREE_SIZES[usize::from(skeleton.root.is_some())];
            replay.extend(&facts.terms(), &skeleton, SMALL_SIZES + 1..=largest)?;
            bound = Some(largest);
        }
        let stray_roots = StrayRoots::of(&facts.terms(), &skeleton);
        let sites = instructions.iter().filter_map(|&id| MpiSite::at(facts.program, id)).filter(|it| it.communicates());
        Ok(Window {
            statements: statements.into(),
            sites: sites.collect(),
            instructions,
            stray_roots,
            skeleton,
            runs: replay.runs,
            bound,
        })
    }

    /// Whether the window was replayed as far as a tree is.
    pub fn is_tree(&self) -> bool {
        self.bound.is_some_and(|bound| bound > SMALL_SIZES)
    }

    pub fn entry(&self) -> Point {
        CfgNode::Enter(self.statements[0])
    }

    pub fn exit(&self) -> Point {
        CfgNode::Leave(self.statements[self.statements.len() - 1])
    }

    pub fn holds(&self, id: InstructionId) -> bool {
        self.sites.iter().any(|site| site.id == id)
    }

    /// The variables that its statements assign as a whole.
    pub fn assigned(&self, facts: &Facts) -> impl Iterator<Item = VariableId> {
        self.instructions.iter().flat_map(|&id| facts.program[id].outputs()).filter_map(|&it| facts.as_variable(it))
    }

    pub fn site(&self, id: InstructionId) -> Option<MpiSite<'a>> {
        self.sites.iter().copied().find(|site| site.id == id)
    }

    /// The rank in its communicator, or the size.
    pub fn own(&self, facts: &Facts, query: Query) -> Term {
        facts.query(query, self.skeleton.communicator)
    }

    pub fn is_shared(&self, facts: &Facts, term: Term) -> bool {
        facts.is_shared(term, self.skeleton.communicator, self.entry(), &self.instructions)
    }

    /// The root, going by its rank in the largest run, if `holds` accepts that rule for all runs.
    pub fn root(&self, facts: &Facts, rank: usize, holds: impl Fn(Root) -> Verdict<()>) -> Verdict<Term> {
        let distance = self.runs.last().map_or(0, ReplayedRun::size) - rank;
        let (root, term) = match self.skeleton.root {
            Some(given) => (Root::Given, given),
            None if rank <= distance => (Root::Rank(rank), facts.number(rank as i128)),
            None => (Root::FromEnd(distance), facts.shifted(self.own(facts, Query::Size), -(distance as i128))),
        };
        holds(root).map(|()| term)
    }
}

/// The windows of one function, which share no site, and why its other sites are in none.
pub struct Partition<'a> {
    pub windows: Vec<Window<'a>>,
    pub refusals: Vec<Refusal>,
}

/// A partition in the making.
#[derive(Default)]
struct Divider<'a> {
    /// `None` for one that a later window took in.
    windows: Vec<Option<Window<'a>>>,
    homes: FxHashMap<InstructionId, usize>,
    /// The first and last of statements that are no window on a communicator.
    failed: BTreeSet<(RegionId, RegionId, Option<Term>)>,
}

impl<'a> Partition<'a> {
    pub fn of(facts: &Facts<'a>, definition: &Definition) -> Partition<'a> {
        let (mut divider, mut refusals) = (Divider::default(), Vec::new());
        for (id, _) in facts.program.calls_in(definition.root) {
            let Some(site) = MpiSite::at(facts.program, id).filter(|site| site.communicates()) else { continue };
            if divider.homes.contains_key(&id) || is_joined_by_all(facts, site) {
                continue;
            }
            match divider.search(facts, site) {
                Ok(found) => divider.add(found),
                Err(refusal) => refusals.push(refusal.refuse(site.span)),
            }
        }
        let windows: Vec<Window> = divider.windows.into_iter().flatten().collect();
        let held: FxHashSet<Span> = windows.iter().flat_map(|window| &window.sites).map(|site| site.span).collect();
        refusals.retain(|refusal| !held.contains(&refusal.site));
        Partition { windows, refusals }
    }
}

impl<'a> Divider<'a> {
    fn add(&mut self, window: Window<'a>) {
        for site in &window.sites {
            if let Some(inner) = self.homes.insert(site.id, self.windows.len()) {
                self.windows[inner] = None;
            }
        }
        self.windows.push(Some(window));
    }

    /// Whether the statements hold some sites of a window, and not all.
    fn splits(&self, facts: &Facts, statements: &[RegionId]) -> bool {
        let calls = statements.iter().flat_map(|&statement| facts.program.calls_in(statement));
        let inside: FxHashSet<InstructionId> = calls.map(|(id, _)| id).collect();
        let mut windows = inside.iter().filter_map(|id| self.windows[*self.homes.get(id)?].as_ref());
        windows.any(|window| window.sites.iter().any(|site| !inside.contains(&site.id)))
    }

    /// The smallest window around a site.
    fn search(&mut self, facts: &Facts<'a>, site: MpiSite) -> Verdict<Window<'a>> {
        let (mut failure, mut divergence, mut tentative) = (None, None, None);
        for statement in facts.around(site.id).filter(|&region| facts.program[region].statement.is_some()) {
            let Some(parent) = facts.flow.parents().parent(statement) else { break };
            if tentative.is_some() && facts.program.regions_in(statement).all(|it| facts.as_loop(it).is_none()) {
                continue;
            }
            if let Err(cause) = facts.is_reached_by_all_ranks(statement) {
                divergence = Some(cause);
                continue;
            }
            let is_list = facts.program[parent].statement == Some(Statement::Compound);
            let (alone, routes) = ([statement], facts.routes(statement));
            let seat = routes.as_ref().and_then(|routes| routes.seat(statement));
            let (siblings, seat) = seat.filter(|_| is_list).unwrap_or((&alone, 0));
            for (first, last) in spans_around(facts, siblings, seat) {
                let statements = &siblings[first..=last];
                let attempt = (siblings[first], siblings[last], site.term(facts, Role::Communicator));
                let adds_nothing = (failure.is_some() || tentative.is_some()) && self.failed.contains(&attempt);
                if adds_nothing || self.splits(facts, statements) {
                    continue;
                }
                let is_quiet = |&it: &RegionId| !communicates(facts, it) && facts.escapes(it).next().is_none();
                let prelude =
                    &siblings[siblings[..first].iter().rposition(|it| !is_quiet(it)).map_or(0, |at| at + 1)..first];
                let found = Window::new(facts, site, &[], statements).or_else(|refusal| match refusal.rule {
                    Rule::UnknownPeer | Rule::UnknownCondition if !prelude.is_empty() => {
                        Window::new(facts, site, prelude, statements).or(Err(refusal))
                    }
                    _ => Err(refusal),
                });
                match found {
                    // What passes for a root may be the stride of a loop around it.
                    Ok(window) if window.stray_roots != StrayRoots::Abort && tentative.is_none() => {
                        tentative = Some(window);
                        break;
                    }
                    Ok(window) => return Ok(tentative.filter(|_| !window.is_tree()).unwrap_or(window)),
                    Err(refusal) => {
                        self.failed.insert(attempt);
                        failure = failure.or(Some(refusal));
                    }
                }
            }
        }
        if let Some(window) = tentative {
            return Ok(window);
        }
        failure.map_or_else(
            || {
                refuse(
                    Rule::RanksMayDiffer,
                    "some ranks may not come here, or not as often",
                    divergence.unwrap_or(site.span),
                )
            },
            Err,
        )
    }
}

/// A collective that needs no window, since every rank makes this very call.
pub fn is_joined_by_all(facts: &Facts, site: MpiSite) -> bool {
    let is_reached = facts.flow.parents().block(site.id).filter(|_| !site.sends() && !site.receives());
    is_reached.is_some_and(|block| facts.is_reached_by_all_ranks(block).is_ok())
}

/// The first and last index of each run of siblings that holds `seat` and communicates at both ends, shortest first.
fn spans_around(facts: &Facts, siblings: &[RegionId], seat: usize) -> Vec<(usize, usize)> {
    let is_active = |&index: &usize| communicates(facts, siblings[index]);
    let mut active: Vec<usize> = (0..seat).rev().filter(is_active).take(MOST_STATEMENTS - 1).collect();
    active.reverse();
    active.extend((seat..siblings.len()).filter(is_active).take(MOST_STATEMENTS));
    let runs = (1..=MOST_STATEMENTS).flat_map(|length| active.windows(length));
    runs.filter(|run| run.contains(&seat)).map(|run| (run[0], run[run.len() - 1])).collect()
}

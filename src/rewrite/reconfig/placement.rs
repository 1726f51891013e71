//! Chooses the statements before which blocks stand.
//!
//! Going down from `main`, a block takes as many consecutive statements of one phase as it can write the peers of. A
//! statement that no block can take, or that holds several phases, is opened: its parts, and the functions that it
//! calls, get blocks of their own. A block in a function runs for every caller, so no other block spans a call to it.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::block::{self, BlockCandidate, CircuitBlock, Longest};
use super::configuration::Configuration;
use super::demand::{self, CircuitDemand, Need};
use super::insertion::BlockSpot;
use crate::flow::{self, Actions};
use crate::ir::{FunctionId, InstructionId, RegionId, RegionKind, Statement};
use crate::mpi::{Completion, Kind};
use crate::rewrite::{Context, Refusal, Rule};
use crate::symbolic::PreviewObstacle;

/// How many earlier statements are tried, for set-up to hide behind their work.
const MOST_EARLIER_TRIES: usize = 3;

#[derive(Default)]
pub struct PlacedBlocks {
    pub blocks: Vec<CircuitBlock>,
    /// The sends that are required and that no block names, each with its phases.
    pub refusals: Vec<(BTreeSet<u32>, Refusal)>,
    /// Where each phase starts, if a table for that phase alone can stand there.
    pub starts: IndexMap<u32, BlockSpot>,
}

/// What rehearsals have shown of some phases.
#[derive(Default)]
pub struct Limits {
    /// Their sends need no code.
    pub tabled: BTreeSet<u32>,
    /// Their blocks may not leave out a condition on data.
    pub exact: BTreeSet<u32>,
}

/// What some statements hold.
#[derive(Clone, Default)]
struct PhasesWithin<'a> {
    /// The phase under each call path to their function.
    phases: FxHashMap<&'a [InstructionId], u32>,
    /// It holds several phases, or `MPI_Init`.
    is_mixed: bool,
    /// It calls a function that has a block of its own.
    holds_block: bool,
    need: Option<Need>,
}

impl<'a> PhasesWithin<'a> {
    fn add(&mut self, other: &PhasesWithin<'a>) {
        self.is_mixed |= other.is_mixed;
        self.holds_block |= other.holds_block;
        self.need = self.need.max(other.need);
        for (&context, &phase) in &other.phases {
            self.is_mixed |= *self.phases.entry(context).or_insert(phase) != phase;
        }
    }

    fn numbers(&self) -> BTreeSet<u32> {
        self.phases.values().copied().collect()
    }
}

/// Why a statement is being looked into.
#[derive(Clone, Copy, Default)]
struct Descent {
    /// A loop around it has been opened.
    is_repeated: bool,
    /// That loop is all one phase, whose peers could not be written before it.
    is_restless: bool,
}

/// A site, with its path split at one call.
struct SplitCallPath<'a> {
    phase: u32,
    need: Need,
    callers: &'a [InstructionId],
    onward: &'a [InstructionId],
}

pub struct Placer<'a> {
    context: &'a Context<'a>,

    configuration: &'a Configuration<'a>,
    limits: &'a Limits,
    /// For each call, the sites that it is on the way to.
    passing: FxHashMap<InstructionId, Vec<SplitCallPath<'a>>>,
    /// That of a send which the planned run does not reach, and of one that is only prepared.
    unplanned: Need,
    prepared: Need,
    /// The functions that hold a block, or call one that does.
    holding: FxHashSet<FunctionId>,
    opened: IndexMap<FunctionId, Descent>,
    trials: FxHashMap<(RegionId, usize, bool), Longest>,
    last_phase: u32,
    placement: PlacedBlocks,
}

impl<'a> Placer<'a> {
    pub fn place(
        context: &'a Context<'a>,

        configuration: &'a Configuration<'a>,
        demand: &'a CircuitDemand,
        limits: &'a Limits,
    ) -> PlacedBlocks {
        let mut passing = FxHashMap::<_, Vec<_>>::default();
        let mut prepared = Need::Unwanted;
        for site in &demand.sites {
            let need = if limits.tabled.contains(&site.phase) { Need::Unwanted } else { site.need };
            for (index, &call) in site.path.iter().enumerate() {
                let (callers, onward) = site.path.split_at(index);
                passing.entry(call).or_default().push(SplitCallPath { phase: site.phase, need, callers, onward });
            }
            if site.path.last().is_some_and(|&call| mpi_kind(context, call) == Some(Kind::Start)) {
                prepared = prepared.max(need);
            }
        }
        let is_any_required = passing.values().flatten().any(|entry| entry.need == Need::Required);
        let unplanned = if context.options.network.packet_rate.is_none() && is_any_required {
            Need::Required
        } else {
            Need::Welcome
        };
        let (holding, opened, trials, placement) = Default::default();
        let mut placer = Placer {
            context,

            configuration,
            limits,
            passing,
            unplanned,
            prepared,
            holding,
            opened,
            trials,
            last_phase: 1,
            placement,
        };
        while placer.round() {}
        placer.placement
    }

    /// True if a block went into a function that other blocks may span a call to, so that they must be placed again.
    fn round(&mut self) -> bool {
        let (program, flow) = (self.context.program, &self.context.flow);
        self.placement = PlacedBlocks::default();
        self.opened = program.main.into_iter().map(|main| (main, Descent::default())).collect();
        let mut index = 0;
        while let Some((&function, &descent)) = self.opened.get_index(index) {
            let is_recursive = self.context.flow.profile(function).is_recursive;
            let descent = Descent {
                is_repeated: descent.is_repeated || is_recursive,
                is_restless: descent.is_restless || is_recursive,
            };
            program[function].definition().into_iter().for_each(|definition| self.open(definition.root, descent, None));
            index += 1;
        }
        let mut pending: Vec<FunctionId> =
            self.placement.blocks.iter().map(|it| flow.parents().function(it.spot.statement)).collect();
        let mut is_new = false;
        while let Some(function) = pending.pop() {
            if self.holding.insert(function) {
                is_new |= flow.callers(function).len() > 1;
                pending.extend(
                    flow.callers(function).iter().filter_map(|&call| demand::function_of(flow.parents(), call)),
                );
            }
        }
        is_new
    }

    fn content(&self, region: RegionId) -> PhasesWithin<'a> {
        let (program, flow) = (self.context.program, &self.context.flow);
        let mut content = PhasesWithin::default();
        for (call, _) in program.calls_in(region) {
            for &SplitCallPath { phase, need, callers, .. } in self.passing.get(&call).into_iter().flatten() {
                content.add(&PhasesWithin {
                    phases: [(callers, phase)].into_iter().collect(),
                    need: Some(need),
                    ..PhasesWithin::default()
                });
            }
            let profiles = || flow.callees(call).iter().map(|&callee| self.context.flow.profile(callee));
            content.holds_block |= flow.callees(call).iter().any(|it| self.holding.contains(it));
            content.is_mixed |= profiles().any(|it| it.starts_mpi);
            if profiles().any(|it| it.prepares_sends) {
                content.need = content.need.max(Some(self.prepared));
            }
            if !self.passing.contains_key(&call) && self.context.flow.call_sends(call) {
                content.need = content.need.max(Some(self.unplanned));
            }
        }
        content
    }

    /// The need of a send, by its path from the function in which a block would stand.
    fn need(&self, path: &[InstructionId]) -> Need {
        let path = demand::folded(self.context.flow.parents(), path);
        let sites = path.first().and_then(|call| self.passing.get(call)).into_iter().flatten();
        let planned = sites.filter(|site| site.onward.starts_with(&path)).map(|site| site.need).max();
        let is_prepared = path
            .last()
            .is_some_and(|&call| matches!(mpi_kind(self.context, call), Some(Kind::Send(_, Completion::Persistent))));
        planned.unwrap_or(if is_prepared { self.prepared.max(self.unplanned) } else { self.unplanned })
    }

    /// The statements of a list, with labels as entries of their own.
    fn flatten(&self, region: RegionId, statements: &mut Vec<RegionId>) {
        match self.context.program[region].statement {
            Some(Statement::Labelled) => {
                self.context.program[region].children().into_iter().for_each(|it| self.flatten(it, statements))
            }
            _ => statements.push(region),
        }
    }

    /// Gives the parts of a region their own blocks. `obstacle` is why the statement that holds it got none.
    fn open(&mut self, id: RegionId, mut descent: Descent, obstacle: Option<&PreviewObstacle>) {
        let (program, region) = (self.context.program, &self.context.program[id]);
        if flow::starts_threads(region) {
            let obstacle =
                PreviewObstacle { reason: "it stands in an OpenMP region".into(), blocker: Some(region.span) };
            return program.calls_in(id).for_each(|(call, _)| self.refuse(call, Some(&obstacle)));
        }
        if matches!(&region.kind, RegionKind::Loop(it) if !self.context.flow.runs_once(it)) {
            descent = Descent { is_repeated: true, is_restless: descent.is_restless || !self.content(id).is_mixed };
        }
        for &call in region.instructions().iter().filter(|&&it| program[it].call().is_some()) {
            let is_followed = |&&callee: &&FunctionId| {
                program[callee].definition().is_some() && !program.sources.is_system(program[callee].span)
            };
            let callees: Vec<FunctionId> =
                self.context.flow.callees(call).iter().filter(is_followed).copied().collect();
            if callees.is_empty() {
                self.refuse(call, obstacle);
            }
            let is_relevant = self.passing.contains_key(&call) || self.context.flow.call_sends(call);
            for callee in callees.into_iter().filter(|_| is_relevant) {
                let known = self.opened.entry(callee).or_default();
                *known = Descent {
                    is_repeated: known.is_repeated || descent.is_repeated,
                    is_restless: known.is_restless || descent.is_restless,
                };
            }
        }
        if matches!(region.statement, Some(Statement::Compound | Statement::Labelled)) {
            let mut statements = Vec::new();
            region.children().into_iter().for_each(|child| self.flatten(child, &mut statements));
            return self.list(&statements, descent);
        }
        for child in region.children() {
            match program[child].statement {
                None | Some(Statement::Compound | Statement::Labelled) => self.open(child, descent, obstacle),
                Some(_) => self.list(&[child], descent),
            }
        }
    }

    fn refuse(&mut self, call: InstructionId, obstacle: Option<&PreviewObstacle>) {
        let sites = self.passing.get(&call).into_iter().flatten();
        let phases: BTreeSet<u32> = sites.filter(|site| site.need == Need::Required).map(|site| site.phase).collect();
        if !phases.is_empty() {
            let reason = obstacle.map_or("it shares its statement with other sends", |it| &it.reason);
            let mut refusal = Refusal::new(
                self.context.program[call].span,
                Rule::PeersUnwritable,
                format!("no block can name this send's peers: {reason}"),
            );
            refusal.obstacle.blocker = obstacle.and_then(|it| it.blocker);
            self.placement.refusals.push((phases, refusal));
        }
    }

    fn list(&mut self, statements: &[RegionId], descent: Descent) {
        let contents: Vec<PhasesWithin> = statements.iter().map(|&statement| self.content(statement)).collect();
        let (mut index, mut floor) = (0, 0);
        while let Some(first) = contents.get(index) {
            let statement = statements[index];
            let is_placeless = !first.is_mixed && !self.note_start(statement, first);
            let mut taken = 1;
            if first.is_mixed || first.holds_block || (is_placeless && first.need != Some(Need::Required)) {
                if first.need.is_some() {
                    self.open(statement, descent, None);
                }
            } else if first.need >= Some(Need::Kindred) {
                let run = &statements[index..index + self.run_length(&statements[index..], &contents[index..])];
                let repeats = self.context.flow.may_repeat(statement);
                match self.longest(run, descent.is_repeated || repeats) {
                    Ok((_, trial)) if trial.sends.is_empty() && first.need == Some(Need::Kindred) => {
                        self.open(statement, descent, None)
                    }
                    Ok((count, trial)) => {
                        taken = count;
                        // Sends may be prepared well ahead of the statement that starts their phase.
                        (index + 1..index + count).for_each(|it| _ = self.note_start(statements[it], &contents[it]));
                        let trial = self.earliest(
                            &statements[floor..index + count],
                            index - floor,
                            trial,
                            descent.is_repeated || repeats,
                        );
                        self.add_block(
                            trial,
                            &contents[index..index + count],
                            descent.is_restless || (repeats && !descent.is_repeated),
                        );
                    }
                    Err(obstacle) => self.open(statement, descent, Some(&obstacle)),
                }
            }
            index += taken;
            if first.need.is_some() || first.is_mixed {
                floor = index;
            }
        }
    }

    fn add_block(&mut self, trial: BlockCandidate, contents: &[PhasesWithin], is_restless: bool) {
        let mut phases: BTreeSet<u32> = contents.iter().flat_map(PhasesWithin::numbers).collect();
        self.last_phase = phases.first().copied().unwrap_or(self.last_phase);
        phases.insert(self.last_phase);
        self.placement.blocks.push(CircuitBlock::new(trial, phases, is_restless));
    }

    /// Notes a statement as the start of its phase if that is new. False if it must be opened
    /// to find such a place.
    fn note_start(&mut self, statement: RegionId, content: &PhasesWithin) -> bool {
        let phases = if content.need == Some(Need::Kindred) { BTreeSet::new() } else { content.numbers() };
        let Some(&phase) =
            phases.first().filter(|&phase| phases.len() == 1 && !self.placement.starts.contains_key(phase))
        else {
            return true;
        };
        let spot = BlockSpot::before(self.context, statement).ok();
        spot.map(|spot| self.placement.starts.insert(phase, spot)).is_some()
    }

    fn is_label(&self, statement: RegionId) -> bool {
        matches!(self.context.program[statement].kind, RegionKind::Label(_))
    }

    /// How many statements are of one phase and entered only at the first, up to the last that sends.
    fn run_length(&self, statements: &[RegionId], contents: &[PhasesWithin<'a>]) -> usize {
        let mut together = PhasesWithin::default();
        let joined = statements.iter().zip(contents).take_while(|&(&statement, content)| {
            together.add(content);
            !together.is_mixed && !together.holds_block && !self.is_label(statement)
        });
        let sending = joined.enumerate().filter(|(_, (_, content))| content.need > Some(Need::Unwanted));
        sending.last().map_or(1, |(index, _)| index + 1)
    }

    /// The block for as many of the statements as one can name the peers of.
    fn longest(&mut self, run: &[RegionId], is_repeated: bool) -> Longest {
        let key = (run[0], run.len(), is_repeated);
        if !self.trials.contains_key(&key) {
            let is_limited = |&statement: &RegionId| !self.content(statement).numbers().is_disjoint(&self.limits.exact);
            let setting = block::BlockNeeds {
                is_repeated,
                must_be_exact: !self.limits.exact.is_empty() && run.iter().any(is_limited),
            };
            let outcome = block::longest(self.context, run, &|path| self.need(path), setting);
            let outcome = outcome.and_then(|(count, trial)| {
                let hidden =
                    self.configuration.hidden_flag(&run[..count]).filter(|_| trial.code.harmless_reads.is_none());
                let reason = hidden.map(|name| format!("it depends on `{name}`, which only another file's flags set"));
                reason.map_or(Ok((count, trial)), |reason| Err(PreviewObstacle { reason, blocker: None }))
            });
            self.trials.insert(key, outcome);
        }
        self.trials[&key].clone()
    }

    /// Moves a block that stands before `statements[start]` up over computation, as long as its code stays the same.
    fn earliest(
        &mut self,
        statements: &[RegionId],
        start: usize,
        trial: BlockCandidate,
        is_repeated: bool,
    ) -> BlockCandidate {
        let actions = |statement: RegionId| self.context.flow.region_effects(statement).actions;
        let communicates = Actions::SEND
            | Actions::RECEIVE
            | Actions::COLLECTIVE
            | Actions::COMPLETION
            | Actions::OTHER_MPI
            | Actions::UNKNOWN;
        let passable = (0..start)
            .rev()
            .take_while(|&index| !self.is_label(statements[index]) && !actions(statements[index]).any(communicates));
        let is_work = |&index: &usize| {
            actions(statements[index]).any(Actions::LOOP)
                && self.context.program[statements[index]].statement != Some(Statement::Declaration)
        };
        let candidates: Vec<usize> = passable.filter(is_work).take(MOST_EARLIER_TRIES).collect();
        let mut best = trial;
        for index in candidates {
            match self.longest(&statements[index..], is_repeated) {
                Ok((count, earlier)) if index + count == statements.len() && earlier.code == best.code => {
                    best = BlockCandidate { spot: earlier.spot, ..best }
                }
                _ => break,
            }
        }
        best
    }
}

fn mpi_kind(context: &Context, call: InstructionId) -> Option<Kind> {
    Some(flow::mpi_callee(context.program, context.program[call].call()?)?.kind)
}

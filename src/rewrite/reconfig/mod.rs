//! The pass that asks for each phase's circuits before the phase starts.
//!
//! `placement` finds the outermost statements before which `symbolic` can write the peers, as code over the program's
//! own variables that is right for any run. With a planned run, `rehearsal` checks that code against the traffic, and a
//! phase that fails gets a `table` of the planned circuits instead.
//!
//! Invariants:
//! - Inserted code changes nothing of the program's, and computes only what the program will compute or what cannot
//!   fault. Without a driver it does not run at all.
//! - In a build with other macros a block is still harmless, or is left out: see `configuration`.
//! - Deleting the marked text, as [`strip`] does, gives back every byte.

mod authorship;
mod block;
mod code;
mod configuration;
mod delivery;
mod demand;
mod header;
mod insertion;
mod markers;
mod placement;
mod rehearsal;
mod restless;
mod table;
#[cfg(test)]
mod tests;
mod unset;

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

pub use header::{HEADER_NAME, is_header, require_no_edits, require_unedited_header};
pub use markers::{strip, unchecked_losses};

use super::{AddedFile, Context, PassOutcome, Refusal, Rule, Transformation};
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{InstructionId, Span};
use crate::phase::{self, Plan};
use crate::source::Edit;
use crate::symbolic::{self, Class};
use crate::{evaluate, traffic::Traffic};
use block::CircuitBlock;
use configuration::Configuration;
use demand::{CircuitDemand, Need};
use header::HEADER;
use insertion::BlockSpot;
use placement::{Limits, PlacedBlocks, Placer};
use rehearsal::Fault;

/// Code that is exact by construction is rehearsed only up to this rank count, since that is a second evaluation.
const MOST_RANKS_REHEARSED: u32 = 512;

pub fn run(context: &Context) -> Result<PassOutcome> {
    let options = context.options;
    let connections = LazyCell::new(|| symbolic::connections_to_count(&context.flow));
    let dynamic = LazyCell::new(|| {
        connections.iter().filter(|it| it.class == Class::Dynamic).map(|it| &*it.path).collect::<FxHashSet<_>>()
    });
    let is_dynamic = |path: &[InstructionId]| dynamic.contains(path);
    let (mut outcome, configuration) = (PassOutcome::default(), &Configuration::new(context));
    if let Some((rule, reason)) = configuration.objection() {
        let sends = connections.iter().filter_map(|it| it.path.last());
        outcome.refusals.extend(sends.map(|&send| Refusal::new(context.program[send].span, rule, &reason)));
        outcome.findings.push(Diagnostic::warning(format!("no circuits are asked for: {reason}")));
        return Ok(outcome);
    }
    let planning =
        phase::PlanOptions { network: &options.network, expansion: options.expansion, strategy: options.strategy };
    let mut planned = None;
    let prepare = |has_unknown_peer: bool| {
        // Placing blocks asks what nearly every statement writes.
        let main = context.program.main.and_then(|main| context.program[main].definition());
        main.into_iter().for_each(|main| _ = context.flow.region_writes(main.root));
        // With a plan, closed forms are needed only for unknown peers and for refusals.
        if has_unknown_peer || context.driver.explains {
            LazyCell::force(&dynamic);
        }
    };
    if let Some((run, traffic)) = context.planned_traffic(prepare)? {
        let plan = phase::plan(&traffic, Some(context.program), planning)?;
        outcome.findings.extend(traffic.findings.iter().chain(&plan.warnings).cloned());
        // Other runs may send where this one does not, and without a packet network they need circuits.
        planned = (!plan.phases.is_empty() || options.network.packet_rate.is_some()).then_some((run, traffic, plan));
    }
    let (demand, mut placement) = match planned {
        None => {
            let phases = phase::cut_by_degree(context.program, &connections, &options.network);
            let demand = CircuitDemand::of_cut(&connections, &phases, &options.network, &is_dynamic);
            let placement = Placer::place(context, configuration, &demand, &Limits::default());
            (demand, placement)
        }
        Some((run, traffic, plan)) => {
            let mut demand = CircuitDemand::of_plan(&traffic, &plan, &options.network, options.expansion, &is_dynamic);
            if options.network.packet_rate.is_some() {
                demand.add_kindred(context.program, context.flow.parents());
            }
            let placement =
                PlannedRun { context, configuration, demand: &demand, run, traffic, plan }.place(&mut outcome);
            (demand, placement)
        }
    };
    if options.network.packet_rate.is_some() {
        drop_blocks_for_single_messages(context, &demand, &mut placement.blocks, &mut outcome);
    }
    outcome.refusals.extend(placement.refusals.into_iter().map(|refusal| refusal.1));
    if context.driver.explains {
        refuse_other_sends(context, &demand, &placement.blocks, &is_dynamic, &mut outcome);
    }
    outcome.transformations = transformations(context, configuration, &placement.blocks, demand.phase_count);
    Ok(outcome)
}

/// Gives a reason for each send that has neither a block nor one yet.
fn refuse_other_sends(
    context: &Context,
    demand: &CircuitDemand,
    blocks: &[CircuitBlock],
    is_dynamic: &dyn Fn(&[InstructionId]) -> bool,
    outcome: &mut PassOutcome,
) {
    let program = context.program;
    let named = blocks.iter().flat_map(|block| &block.sends).map(|&send| program[send].span);
    let settled: FxHashSet<Span> = named.chain(outcome.refusals.iter().map(|it| it.site)).collect();
    let calls = program.definitions().flat_map(|(_, definition)| demand::sends_in(program, definition.root));
    for send in calls.filter(|&send| !settled.contains(&program[send].span)) {
        let site = demand.sites.iter().find(|site| site.path.last() == Some(&send) && site.need != Need::Kindred);
        let (rule, reason) = match site {
            Some(site) if is_dynamic(&site.path) => (Rule::DynamicPeers, "its peer keeps changing"),
            Some(_) => (Rule::CircuitsDoNotPay, "the plan gives none of its messages a circuit"),
            None => (Rule::NotPlanned, "the run that the plan is made for does not reach it"),
        };
        outcome.refusals.push(Refusal::new(program[send].span, rule, reason));
    }
}

/// A circuit that is set up for each message costs more than it saves. Where the peers are known, the rehearsal tells.
fn drop_blocks_for_single_messages(
    context: &Context,
    demand: &CircuitDemand,
    blocks: &mut Vec<CircuitBlock>,
    outcome: &mut PassOutcome,
) {
    let is_unchecked = |block: &CircuitBlock| demand.uncertain_phases.contains(&block.number());
    let is_brief = |block: &mut CircuitBlock| {
        (block.is_restless && block.is_single && is_unchecked(block))
            || (!block.code.serves_a_loop && block.phases.iter().all(|it| demand.episodic_phases.contains(it)))
    };
    for block in blocks.extract_if(.., is_brief) {
        let reason = "the peer is known only just before each message, so it is left to the packet network";
        outcome.refusals.push(Refusal::new(context.program[block.spot.statement].span, Rule::DynamicPeers, reason));
    }
}

struct PlannedRun<'a> {
    context: &'a Context<'a>,

    configuration: &'a Configuration<'a>,
    demand: &'a CircuitDemand,
    run: evaluate::EvaluationOptions,
    traffic: Traffic,
    plan: Plan,
}

impl PlannedRun<'_> {
    fn place_within(&self, limits: &Limits) -> PlacedBlocks {
        Placer::place(self.context, self.configuration, self.demand, limits)
    }

    fn place(&self, outcome: &mut PassOutcome) -> PlacedBlocks {
        let levelled = self.levelled_phases();
        let mut limits = Limits { tabled: levelled.clone(), ..Limits::default() };
        let mut placement = self.place_within(&limits);
        let mut faults = self.faults(&placement, outcome);
        let having =
            |faults: &BTreeMap<u32, Fault>, fault| faults.iter().filter(|it| *it.1 == fault).map(|it| *it.0).collect();
        limits.exact = having(&faults, Fault::Wasteful);
        if !limits.exact.is_empty() {
            placement = self.place_within(&limits);
            faults = self.faults(&placement, outcome);
        }
        let has_packets = self.context.options.network.packet_rate.is_some();
        // Without a packet network, other runs need their circuits however often they change.
        let restless: BTreeSet<u32> = having(&faults, Fault::Restless);
        if has_packets && !restless.is_subset(&limits.tabled) {
            limits.tabled.extend(restless);
            placement = self.place_within(&limits);
        }
        faults.extend(levelled.into_iter().map(|phase| (phase, Fault::Levelled)));
        let (mut tables, mut yielding) = (Vec::new(), BTreeSet::new());
        for phase in &self.plan.phases {
            let (number, fault) = (phase.number, faults.get(&phase.number).copied());
            let collectives = self
                .demand
                .collective_phases
                .contains(&number)
                .then_some("the MPI library picks its collectives' peers");
            let first = self.demand.sites.iter().find(|site| site.phase == number).and_then(|site| site.path.last());
            let mut refuse = |rule, reason: String| {
                outcome.refusals.extend(first.map(|&call| Refusal::new(self.context.program[call].span, rule, reason)));
            };
            if !phase.announced {
                yielding.extend(has_packets.then_some(number));
                refuse(Rule::CircuitsDoNotPay, format!("phase {number} sends too little to repay setting up circuits"));
            }
            let Some(reason) = fault.map(Fault::reason).or(collectives).filter(|_| phase.announced) else { continue };
            let hidden = self.hidden_level(phase);
            let Some(table) = hidden.is_none().then(|| self.table(phase, &placement, reason)).flatten() else {
                let obstacle =
                    hidden.map_or("none fits".into(), |name| format!("another `{name}` hides the parameter"));
                let message = format!("phase {number} needs a table, since {reason}, but {obstacle}");
                refuse(Rule::NoTable, message.clone());
                if !phase.circuits.is_empty() {
                    let warning = Diagnostic::warning(message).with_note("its circuits will differ from the plan's");
                    outcome.findings.push(Diagnostic { position: phase.position.clone(), ..warning });
                }
                continue;
            };
            tables.push(table);
            placement.refusals.retain(|(phases, _)| phases != &BTreeSet::from([number]));
            // Code that asks only for some of the table's circuits changes nothing, so it may run after the table.
            // So may code for the peers that the table lacks.
            let must_yield = (has_packets && !self.demand.uncertain_phases.contains(&number))
                || matches!(fault, Some(Fault::Wasteful | Fault::Strays));
            yielding.extend(must_yield.then_some(number));
        }
        let has_table = |block: &CircuitBlock| tables.iter().any(|table| block.phases.contains(&table.number()));
        for block in placement.blocks.iter_mut().filter(|it| it.phases.is_subset(&yielding) && has_table(it)) {
            let other_runs = format!("mpiweave_size(MPI_COMM_WORLD) != {}", self.run.ranks);
            block.code.condition =
                Some(block.code.condition.take().map_or(other_runs.clone(), |own| format!("{other_runs} && ({own})")));
        }
        placement.blocks.splice(0..0, tables);
        placement
    }

    /// The phases that reach into a recursion, if the plan changes inside one. Code there would run at every level.
    fn levelled_phases(&self) -> BTreeSet<u32> {
        let flow = &self.context.flow;
        let recurses = |&call: &InstructionId| {
            demand::function_of(flow.parents(), call).is_some_and(|it| flow.profile(it).is_recursive)
        };
        let is_cut = self.plan.phases.iter().any(|phase| phase.level.is_some());
        self.demand.sites.iter().filter(|site| is_cut && site.path.iter().any(recurses)).map(|it| it.phase).collect()
    }

    fn faults(&self, placement: &PlacedBlocks, outcome: &mut PassOutcome) -> BTreeMap<u32, Fault> {
        let refused = placement.refusals.iter().flat_map(|refusal| &refusal.0).map(|&phase| (phase, Fault::Misses));
        let numbers: BTreeSet<u32> = placement.blocks.iter().map(CircuitBlock::number).collect();
        let network = &self.context.options.network;
        let shares_nodes = network.nodes_for(self.run.ranks).is_ok_and(|nodes| nodes < self.run.ranks);
        let picks_the_heaviest = |block: &CircuitBlock| {
            let has_room =
                self.plan.phases.get(block.number() as usize - 1).is_none_or(|it| it.degree <= network.slots);
            !shares_nodes && (has_room || !block.code.has_unknown_volume)
        };
        let is_proved = numbers.len() == placement.blocks.len()
            && placement.blocks.iter().all(|it| it.is_exact && !it.is_restless && picks_the_heaviest(it));
        if placement.blocks.is_empty() || (is_proved && self.run.ranks > MOST_RANKS_REHEARSED) {
            return refused.collect();
        }
        let (context, blocks) = (self.context, &placement.blocks);
        // A trace shows peers that a rehearsal would not see.
        let restless = (context.options.guide.is_none())
            .then(|| restless::restless_phases(context.flow.parents(), blocks, self.demand, &self.traffic));
        let is_all =
            |it: &BTreeSet<u32>| self.plan.phases.iter().all(|phase| !phase.announced || it.contains(&phase.number));
        if let Some(phases) = restless.flatten().filter(is_all) {
            return phases.into_iter().map(|phase| (phase, Fault::Restless)).collect();
        }
        // Most rehearsals find no fault, and the blocks then stay as they are.
        let check_ahead = || {
            (context.driver.check_ahead)(&transformations(context, self.configuration, blocks, self.demand.phase_count))
        };
        rehearsal::rehearse(context, &self.run, blocks, self.demand, (&self.traffic, &self.plan), check_ahead)
            .unwrap_or_else(|error| {
                outcome.findings.push(Diagnostic::warning(format!(
                    "the blocks could not be rehearsed, so tables stand in: {error}"
                )));
                self.plan.phases.iter().map(|phase| (phase.number, Fault::Restless)).collect()
            })
    }

    /// A parameter that tells the levels of a recursion apart, and that cannot be named where the phase starts.
    fn hidden_level(&self, phase: &phase::Phase) -> Option<&str> {
        let (statement, level) = phase.level.as_ref()?;
        let scope = symbolic::NameScope { loaded: self.context.loaded, statement: *statement };
        let hidden = level.0.iter().find(|it| !scope.sees_variable(it.0))?;
        Some(self.context.program[hidden.0].name.as_deref().unwrap_or_default())
    }

    fn table(&self, phase: &phase::Phase, placement: &PlacedBlocks, reason: &str) -> Option<CircuitBlock> {
        let level = phase.level.as_ref();
        let spot = match level {
            Some(&(statement, _)) => BlockSpot::before(self.context, statement).ok()?,
            None => placement.starts.get(&phase.number)?.clone(),
        };
        let name = self.context.fresh_name("mw_rows", self.context.program[spot.statement].span);
        Some(CircuitBlock {
            spot,
            statements: Vec::new(),
            code: table::code(&phase.connections, self.run.ranks, level.map(|it| &it.1), &name)?,
            phases: BTreeSet::from([phase.number]),
            purpose: format!("the planned run's circuits, since {reason}"),
            sends: self
                .demand
                .sites
                .iter()
                .filter(|site| site.phase == phase.number && site.need == Need::Required)
                .filter_map(|site| site.path.last().copied())
                .collect(),
            is_exact: true,
            is_single: false,
            is_restless: false,
        })
    }
}

/// One for each statement that gets blocks.
fn transformations(
    context: &Context,
    configuration: &Configuration,
    blocks: &[CircuitBlock],
    phase_count: usize,
) -> Vec<Transformation> {
    let mut by_statement = indexmap::IndexMap::<_, Vec<&CircuitBlock>>::new();
    blocks.iter().for_each(|block| by_statement.entry(block.spot.statement).or_default().push(block));
    by_statement.sort_by_cached_key(|_, group| (group[0].spot.file.path.clone(), group[0].spot.bytes.start));
    let transformation = |group: Vec<&CircuitBlock>| {
        let (spot, file) = (&group[0].spot, &group[0].spot.file);
        let in_file: Vec<&CircuitBlock> = blocks.iter().filter(|block| block.spot.file.path == file.path).collect();
        let offset = file.after_own_includes(&in_file.iter().map(|it| it.spot.bytes.start).collect::<Vec<_>>());
        let with_mpi = configuration.of_include(&in_file, offset);
        let include = if with_mpi.is_empty() {
            markers::include_line()
        } else {
            markers::include_lines(&crate::source::condition::conjunction(&with_mpi))
        };
        let lines_of = |block: &&CircuitBlock| {
            let is_copy = |it: &&CircuitBlock| it.spot.bytes == spot.bytes && it.purpose == block.purpose;
            let copies: Vec<&CircuitBlock> = in_file.iter().copied().filter(is_copy).collect();
            block.lines(phase_count, context.options.network.slots, &configuration.guard(&copies, !with_mpi.is_empty()))
        };
        let lines: Vec<_> = group.iter().flat_map(lines_of).collect();
        let sends: BTreeSet<InstructionId> = group.iter().flat_map(|block| &block.sends).copied().collect();
        let line_of = |span| context.program.sources.position(span).line;
        let own = context.program[spot.statement].span;
        let is_at_spot = |send: Span| send.unit == own.unit && line_of(send) == line_of(own);
        Transformation {
            served: Vec::from_iter(
                sends.into_iter().map(|send| context.program[send].span).filter(|&send| !is_at_spot(send)),
            ),
            shared_edits: vec![Edit::insert(file, offset, include)],
            added_files: vec![AddedFile {
                path: file.path.with_file_name(HEADER_NAME),
                text: HEADER.as_bytes().into(),
            }],
            ..Transformation::new(
                group[0].title(phase_count),
                vec![context.program[spot.statement].span],
                spot.edits(&lines),
            )
        }
    };
    by_statement.into_values().map(transformation).collect()
}

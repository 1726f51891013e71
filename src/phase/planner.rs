//! From traffic to a plan: builds the tree, cuts it, schedules each phase, and says why.

use std::ops::Range;

use super::census::{Census, PairLoad, SiteCensus, index_of, merge, site_at};
use super::cost::{Costs, Price, Scheduled};
use super::cut::{self, Cut};
use super::tree::{SiteFacts, SiteTree};
use super::witness::{Transition, Witnesses};
use super::{
    CircuitCoverage, NOMINAL_BYTES, NOMINAL_TURNS, Phase, PhaseStart, Plan, PlanOptions, RankConnection, Strategy,
    order, outline,
};
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{InstructionId, Program};
use crate::network::units::duration;
use crate::network::{self, Network, Schedule};
use crate::traffic::{CauseId, Guess, Guessed, Levels, SiteId, Traffic, guess_mark};

pub(super) struct Planner<'a> {
    traffic: &'a Traffic,
    network: &'a Network,
    census: Census,
    witnesses: Witnesses<'a>,
    pub tree: SiteTree,
    pub costs: Costs<'a>,
}

/// Plans a run. With the program that the traffic comes from, phases follow its regions; otherwise they follow
/// the order of the events.
pub fn plan(traffic: &Traffic, program: Option<&Program>, options: PlanOptions) -> Result<Plan> {
    // A table serves each level, and other runs can do without it only if they have a packet network.
    let mut levels = if options.network.packet_rate.is_some() { traffic.levels.clone() } else { Levels::default() };
    let (plan, offered) = (plan_levels(traffic, program.zip(Some(&levels)), options)?, levels.len());
    // A recursion that lies in one phase is announced from outside, by code that holds for any run.
    let is_in = |phase: &&Phase, outermost: &[InstructionId]| {
        phase.announced
            && phase.sites.iter().any(|&site| route(traffic, site).is_some_and(|it| it.starts_with(outermost)))
    };
    levels.retain(|path, _| {
        let outermost = (1..path.len()).map(|end| &path[..end]).find(|it| traffic.levels.contains_key(*it));
        plan.phases.iter().filter(|phase| is_in(phase, outermost.unwrap_or(path))).count() > 1
    });
    if levels.len() == offered { Ok(plan) } else { plan_levels(traffic, program.zip(Some(&levels)), options) }
}

/// A phase may start at these levels of the program's recursions.
fn plan_levels(traffic: &Traffic, program: Option<(&Program, &Levels)>, options: PlanOptions) -> Result<Plan> {
    let mut planner = Planner::new(traffic, program, options)?;
    let Planner { tree, costs, .. } = &mut planner;
    let (cut, reasons) = match (tree.leaves.len(), options.strategy) {
        (0, _) => (Vec::new(), vec!["No rank sends to another node, so there is nothing to plan.".into()]),
        (1, Strategy::Greedy) => (std::iter::once(0..1).collect(), Vec::new()),
        (_, Strategy::Greedy) => (cut::greedy(tree, &|leaves| costs.fits(leaves)), Vec::new()),
        (_, Strategy::Optimal) => planner.optimal(),
    };
    let mut phases = planner.phases(&cut, options.strategy)?;
    planner.link(&mut phases);
    let seconds = phases.iter().fold(0.0, |seconds, phase| seconds + phase.seconds);
    let warnings = planner.warnings(&phases);
    Ok(Plan { ranks: traffic.size, seconds, reasons, warnings, phases, guesses: planner.census.guesses })
}

/// The calls that lead to a site, with recursion written out.
fn route(traffic: &Traffic, site: SiteId) -> Option<Vec<InstructionId>> {
    let folded = || traffic.sites[site].path.iter().map(|frame| frame.instruction).collect();
    traffic.routes.get(&site).cloned().or_else(folded)
}

/// `connections` are those of the site's phase.
fn coverage(site: &SiteCensus, connections: &[RankConnection]) -> CircuitCoverage {
    let mut rest = connections.iter();
    let of_load = |load: &PairLoad| {
        let pair = rest.find(|it| (it.source, it.destination) == (load.source, load.destination));
        let (bytes, has_circuit) = (load.bytes as f64, pair.is_some_and(|it| it.slot.is_some()));
        let carried = if has_circuit { bytes } else { 0.0 };
        CircuitCoverage { bytes, carried, has_guessed_bytes: !load.bytes_are_known, has_unknown_peers: false }
    };
    let has_unknown_peers = site.unplaced.is_some_and(|it| it.all_bytes > 0.0);
    CircuitCoverage { has_unknown_peers, ..site.loads.iter().map(of_load).sum() }
}

impl<'a> Planner<'a> {
    pub fn new(
        traffic: &'a Traffic,
        program: Option<(&Program, &Levels)>,
        options: PlanOptions<'a>,
    ) -> Result<Planner<'a>> {
        options.network.require_circuits()?;
        let nodes = options.network.nodes_for(traffic.size)?;
        traffic.check_expansion(options.expansion)?;
        let census = Census::take(traffic, options);
        let witnesses = Witnesses::choose(traffic, &census);
        let reached: Vec<usize> = (0..census.sites.len()).filter(|&site| census.sites[site].is_reached()).collect();
        let routes = reached.iter().map(|&site| Some((site, route(traffic, site_at(site))?)));
        let shapes = match program.zip(routes.collect::<Option<_>>()) {
            Some(((program, levels), routes)) => outline::outline(program, routes, levels, true),
            None => order::outline(traffic, &reached, &witnesses.transitions(&Some)),
        };
        let same_ranks = |left: &[usize], right: &[usize]| census.participants(left) == census.participants(right);
        let transitions =
            if program.is_none_or(|it| it.1.is_empty()) { Vec::new() } else { witnesses.transitions(&Some) };
        let steps = &Vec::from_iter(transitions.iter().flatten().filter_map(|it| Some((it.from?, it.to))));
        let (sends, waits) = (&|site: usize| census.sites[site].sends(), &witnesses.waits());
        let facts = SiteFacts { sends, same_ranks: &same_ranks, waits, steps };
        let mut tree = SiteTree::new(&shapes, &facts);
        let costs = Costs::new(options.network, nodes, &tree, &census, &witnesses);
        let sites = |leaves: &Range<usize>| -> Vec<usize> {
            tree.leaves[leaves.clone()]
                .iter()
                .flat_map(|leaf| leaf.passive.iter().chain([&leaf.site]))
                .copied()
                .collect()
        };
        SiteTree::mark_rare(&mut tree.root, None, &|branch, around| {
            let others = around.clone().filter(|leaf| !branch.contains(leaf));
            let turns = others.map(|leaf| costs.executions(leaf)).fold(0.0, f64::max);
            2.0 * costs.entries(branch) < turns && same_ranks(&sites(branch), &sites(around))
        });
        Ok(Planner { traffic, network: options.network, census, witnesses, tree, costs })
    }

    /// The cheapest cut, and how it compares with the obvious others.
    fn optimal(&mut self) -> (Cut, Vec<String>) {
        let Planner { tree, costs, network, census, .. } = self;
        let mark = guess_mark(!census.guesses.is_empty());
        let all = 0..tree.leaves.len();
        let (greedy, (cut, is_complete)) = if all.len() == 1 {
            (vec![all.clone()], (vec![all.clone()], true))
        } else {
            let greedy = cut::greedy(tree, &|leaves| costs.fits(leaves));
            let found = cut::optimal(tree, costs, &greedy);
            (greedy, found)
        };
        let prices: Vec<Price> = cut.iter().map(|leaves| costs.exact(leaves)).collect();
        let (paying, whole) = (prices.iter().filter(|price| price.pays).count(), costs.best_case(&all));
        let setup = duration(network.setup_seconds);
        let mut reasons = vec![match (paying, cut.len()) {
            (0, _) => format!(
                "No circuits: one configuration would save at most {mark}{} of transfer, and its set-up takes {setup}.",
                duration(whole.saved.max(0.0) + whole.may_save)
            ),
            (1, 1) => "One configuration serves the whole run, and is never changed.".into(),
            _ => {
                format!(
                    "One configuration for the whole run would take at least {mark}{}.",
                    duration(whole.with_circuits())
                )
            }
        }];
        if greedy != cut && greedy.len() > 1 {
            let prices: Vec<Price> = greedy.iter().map(|leaves| costs.best_case(leaves)).collect();
            let total = |part: fn(&Price) -> f64| prices.iter().map(part).sum::<f64>();
            reasons.push(format!(
                "The greedy cut's {} phases would take at least {mark}{}, with {mark}{} set-ups of {setup}.",
                greedy.len(),
                duration(total(Price::with_circuits)),
                total(|price| price.crossings)
            ));
        }
        if paying > 0 && network.packet_rate.is_some() {
            reasons.push(format!("The packet network alone would take {mark}{}.", duration(whole.transfer)));
        }
        let is_in_doubt = |price: &Price| price.pays && price.saved <= price.setup && network.packet_rate.is_some();
        for (_, number) in prices.iter().zip(1..).filter(|it| is_in_doubt(it.0)) {
            reasons.push(format!("Phase {number} asks for circuits because its unknown traffic may repay them."));
        }
        if !is_complete {
            reasons.push("There were too many cuts to rule out all others; this one is no worse than greedy.".into());
        }
        (cut, reasons)
    }

    fn phases(&mut self, cut: &Cut, strategy: Strategy) -> Result<Vec<Phase>> {
        let mut scheduled: Vec<Scheduled> = cut.iter().map(|leaves| self.costs.take(leaves)).collect();
        for Scheduled { schedule, price, .. } in &mut scheduled {
            price.pays |= strategy == Strategy::Greedy;
            if !price.pays {
                *schedule = Schedule::default();
            }
        }
        let announced = scheduled.iter_mut().filter(|scheduled| scheduled.price.pays);
        let mut schedules: Vec<&mut Schedule> = announced.map(|scheduled| &mut scheduled.schedule).collect();
        network::keep_slots(self.network, &mut schedules);
        let kept: Vec<usize> = schedules.windows(2).map(|pair| pair[1].kept_from(pair[0])).collect();
        let mut kept = std::iter::once(0).chain(kept);
        let phase = |((leaves, scheduled), number): ((&Range<usize>, Scheduled), u32)| {
            let kept = if scheduled.price.pays { kept.next().unwrap_or(0) } else { 0 };
            self.phase(leaves, scheduled, number, kept)
        };
        cut.iter().zip(scheduled).zip(1..).map(phase).collect()
    }

    fn phase(&self, leaves: &Range<usize>, scheduled: Scheduled, number: u32, kept: usize) -> Result<Phase> {
        let Scheduled { schedule: Schedule { mut circuits, lower_bound, .. }, degree, price } = scheduled;
        let slots_used = network::verify(self.network, &circuits).map_err(|fault| {
            Diagnostic::error(format!("internal error: the schedule of phase {number} is invalid: {fault}"))
        })?;
        let members = &self.tree.leaves[leaves.clone()];
        let mut loads: Vec<PairLoad> =
            members.iter().flat_map(|leaf| &self.census.sites[leaf.site].loads).copied().collect();
        merge(&mut loads);
        circuits.iter_mut().for_each(|circuit| circuit.bytes = Some(0));
        // A rank with an unknown destination may add to any of its pairs.
        let unplaced: Vec<usize> =
            members.iter().map(|leaf| leaf.site).filter(|&site| self.census.sites[site].unplaced.is_some()).collect();
        let uncertain = self.census.participants(&unplaced);
        let connection = |&PairLoad { source, destination, bytes, bytes_are_known, .. }: &PairLoad| {
            let bytes = (bytes_are_known && !uncertain.contains(source.index())).then_some(bytes);
            let ends = (self.network.node_of(source), self.network.node_of(destination));
            let found = circuits.binary_search_by_key(&ends, |circuit| (circuit.source, circuit.destination));
            let slot = found.ok().map(|index| {
                let circuit = &mut circuits[index];
                circuit.bytes = circuit.bytes.zip(bytes).map(|(sum, bytes)| sum.saturating_add(bytes));
                circuit.slot
            });
            RankConnection { source, destination, slot, bytes }
        };
        let connections: Vec<RankConnection> = loads.iter().map(connection).collect();
        let sites: Vec<_> = members.iter().map(|leaf| site_at(leaf.site)).collect();
        let censuses = members.iter().map(|leaf| &self.census.sites[leaf.site]);
        let covered: Vec<_> = censuses.map(|site| (site.is_point_to_point, coverage(site, &connections))).collect();
        // How often a phase is entered also depends on how often the others run.
        let bears = |guess: &Guess| {
            (price.crossings > 1.0 && matches!(guess.what, Guessed::Trips | Guessed::Branch))
                || sites.iter().any(|site| guess.sites.contains(site))
        };
        let PhaseStart { position, level } = self.tree.start(leaves).cloned().unwrap_or_default();
        Ok(Phase {
            number,
            is_guessed: self.census.guesses.iter().any(bears),
            coverage: covered.iter().map(|it| it.1).sum(),
            send_coverage: covered.iter().filter(|it| it.0).map(|it| it.1).sum(),
            sites,
            passive_sites: members.iter().flat_map(|leaf| &leaf.passive).map(|&site| site_at(site)).collect(),
            position,
            level,
            announced: price.pays,
            circuits,
            connections,
            degree,
            slots_used,
            slots_lower_bound: lower_bound,
            kept,
            follows: Vec::new(),
            crossings: price.crossings,
            seconds: price.seconds(),
        })
    }

    /// Notes which announced phases follow which.
    fn link(&self, phases: &mut [Phase]) {
        let mut phase_of = vec![None; self.census.sites.len()];
        for (index, phase) in phases.iter().enumerate().filter(|(_, phase)| phase.announced) {
            phase.sites.iter().chain(&phase.passive_sites).for_each(|&site| phase_of[index_of(site)] = Some(index));
        }
        for Transition { from, to, .. } in self.witnesses.transitions(&|site| phase_of[site]).into_iter().flatten() {
            let from = from.filter(|&from| from != to).map(|from| phases[from].number);
            if let Some((from, Err(place))) = from.map(|from| (from, phases[to].follows.binary_search(&from))) {
                phases[to].follows.insert(place, from);
            }
        }
    }

    fn warnings(&self, phases: &[Phase]) -> Vec<Diagnostic> {
        let because = |diagnostic: Diagnostic, cause: CauseId| {
            let origin = self.traffic.chain(cause).last().unwrap_or(&self.traffic.causes[cause]);
            let notes = [origin.what.clone()].into_iter().chain(self.traffic.advice(cause)).collect();
            Diagnostic { position: origin.position.clone(), notes, ..diagnostic }
        };
        let mut warnings = Vec::new();
        if let Some(cause) = self.census.unknown_amount {
            let message = format!(
                "some amounts are unknown: estimates count such a message as {NOMINAL_BYTES} bytes, and such a loop as \
                 {NOMINAL_TURNS} turns"
            );
            warnings.push(because(Diagnostic::note(message), cause));
        }
        if let Some(cause) = self.census.sites.iter().find_map(|site| Some(site.unplaced?.cause)) {
            warnings.push(because(
                Diagnostic::warning("some destinations are unknown, and get no circuit in the plan"),
                cause,
            ));
        }
        for phase in phases.iter().filter(|_| self.network.packet_rate.is_none()) {
            let left_out = phase.connections.iter().filter(|connection| connection.slot.is_none()).count();
            if left_out > 0 {
                let (number, all) = (phase.number, phase.connections.len());
                let message = format!(
                    "{left_out} of the {all} pairs in phase {number} have no circuit, and there is no packet network"
                );
                let note = format!(
                    "each of their messages waits for a circuit of its own; the phase's degree is {}",
                    phase.degree
                );
                warnings.push(Diagnostic {
                    position: phase.position.clone(),
                    ..Diagnostic::warning(message).with_note(note)
                });
            }
        }
        warnings
    }
}

//! What the plan asks of the pass: each send's phase, and whether it is to get a circuit.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::delivery::TOLERANCE;
use crate::ir::{FunctionId, InstructionId, Parents, Program, RegionId};
use crate::mpi;
use crate::network::Network;
use crate::phase::{Plan, SymbolicPhase};
use crate::symbolic;
use crate::traffic::{Expansion, SiteId, Traffic};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// It is left to the packet network, or to a table.
    Unwanted,
    /// The planned run sends no bytes there, but another may.
    Welcome,
    /// The planned run does not reach it, but another send of its function gets circuits: it is most likely the same
    /// exchange under another boundary condition.
    Kindred,
    Required,
}

pub struct DemandSite {
    pub path: Vec<InstructionId>,
    pub phase: u32,
    pub need: Need,
    /// In the planned run's traffic.
    pub id: Option<SiteId>,
}

#[derive(Default)]
pub struct CircuitDemand {
    pub sites: Vec<DemandSite>,
    pub phase_count: usize,
    /// The phases in which collectives or one-sided accesses have circuits. Only a table can name their peers.
    pub collective_phases: FxHashSet<u32>,
    /// The phases with a send whose peer the evaluation does not know.
    pub uncertain_phases: FxHashSet<u32>,
    /// Without a planned run: the phases whose peers may change, but stay the same for the turns of some inner loop.
    pub episodic_phases: FxHashSet<u32>,
}

/// What a site's flows come to.
#[derive(Clone, Copy, Default)]
struct SiteLoad {
    has_circuit: bool,
    has_unknown_peer: bool,
    /// Infinite if unknown.
    bytes: f64,
}

impl CircuitDemand {
    /// `is_dynamic` tells of a send with an unknown peer whether that peer keeps changing.
    pub fn of_plan(
        traffic: &Traffic,
        plan: &Plan,
        network: &Network,
        expansion: Expansion,
        is_dynamic: &dyn Fn(&[InstructionId]) -> bool,
    ) -> CircuitDemand {
        let phases: FxHashMap<SiteId, usize> = plan
            .phases
            .iter()
            .enumerate()
            .flat_map(|(index, phase)| phase.sites.iter().map(move |&site| (site, index)))
            .collect();
        let mut loads = vec![SiteLoad::default(); traffic.sites.len()];
        let index_of = |site: SiteId| site.into_raw().into_u32() as usize;
        traffic.flows(
            expansion,
            |site| phases.contains_key(&site),
            |flow| {
                let load = &mut loads[index_of(flow.site)];
                load.bytes += flow.bytes.map_or(f64::INFINITY, |bytes| bytes as f64);
                match flow.destination {
                    Err(_) => load.has_unknown_peer = true,
                    Ok(destination) if !load.has_circuit => {
                        let connections = &plan.phases[phases[&flow.site]].connections;
                        let found = connections
                            .binary_search_by_key(&(flow.source, destination), |it| (it.source, it.destination));
                        load.has_circuit = found.is_ok_and(|index| connections[index].slot.is_some());
                    }
                    Ok(_) => {}
                }
            },
        );
        let has_packets = network.packet_rate.is_some();
        let mut demand = CircuitDemand { phase_count: plan.phases.len(), ..CircuitDemand::default() };
        for phase in &plan.phases {
            let mut has_collectives = false;
            for &id in &phase.sites {
                let (site, load) = (&traffic.sites[id], loads[index_of(id)]);
                let path: Vec<InstructionId> = site.path.iter().filter_map(|frame| frame.instruction).collect();
                let is_send = mpi::lookup(&site.operation).is_some_and(|known| known.kind.sends());
                let is_wanted = !has_packets || load.has_circuit || (load.has_unknown_peer && !is_dynamic(&path));
                let need = match phase.announced && is_send && is_wanted {
                    true if has_packets && load.bytes == 0.0 => Need::Welcome,
                    true => Need::Required,
                    false => Need::Unwanted,
                };
                if need == Need::Required && load.has_unknown_peer {
                    demand.uncertain_phases.insert(phase.number);
                }
                has_collectives |= !is_send && load.has_circuit;
                demand.sites.push(DemandSite { path, phase: phase.number, need, id: Some(id) });
            }
            // A table would take the ports from the peers that only the run knows.
            let is_heavy = !demand.uncertain_phases.contains(&phase.number)
                && phase.coverage.carried - phase.send_coverage.carried > TOLERANCE * phase.coverage.bytes;
            if phase.announced && has_collectives && (!has_packets || is_heavy) {
                demand.collective_phases.insert(phase.number);
            }
        }
        demand
    }

    /// Each takes the phase of the required send that shares the innermost statement with it.
    pub fn add_kindred(&mut self, program: &Program, parents: &Parents) {
        let planned: FxHashSet<Vec<InstructionId>> = self.sites.iter().map(|site| site.path.clone()).collect();
        let around = |call| parents.block(call).into_iter().flat_map(|block| parents.ancestors(block));
        let mut kindred = IndexMap::<Vec<InstructionId>, (usize, u32)>::new();
        for site in self.sites.iter().filter(|site| site.need == Need::Required) {
            let Some((&call, callers)) = site.path.split_last() else { continue };
            let Some(definition) = function_of(parents, call).and_then(|it| program[it].definition()) else { continue };
            let holders: FxHashSet<RegionId> = around(call).collect();
            for other in sends_in(program, definition.root) {
                let (path, shared) =
                    ([callers, &[other]].concat(), around(other).filter(|it| holders.contains(it)).count());
                if !planned.contains(&path) && kindred.get(&path).is_none_or(|known| known.0 < shared) {
                    kindred.insert(path, (shared, site.phase));
                }
            }
        }
        let site = |(path, (_, phase))| DemandSite { path, phase, need: Need::Kindred, id: None };
        self.sites.extend(kindred.into_iter().map(site));
    }

    pub fn of_cut(
        sends: &[symbolic::Connection],
        phases: &[SymbolicPhase],
        network: &Network,
        is_dynamic: &dyn Fn(&[InstructionId]) -> bool,
    ) -> CircuitDemand {
        let mut demand = CircuitDemand { phase_count: phases.len(), ..CircuitDemand::default() };
        for phase in phases {
            demand.uncertain_phases.insert(phase.number);
            let members = || phase.sends.iter().map(|&send| &sends[send]);
            let is_episodic = members().filter(|it| !it.is_empty).all(|it| it.is_repeated && is_dynamic(&it.path));
            demand.episodic_phases.extend(is_episodic.then_some(phase.number));
            for send in members() {
                let need = match network.packet_rate {
                    Some(_) if is_dynamic(&send.path) && (send.is_empty || !is_episodic) => Need::Unwanted,
                    Some(_) if send.is_empty => Need::Welcome,
                    _ => Need::Required,
                };
                demand.sites.push(DemandSite { path: send.path.to_vec(), phase: phase.number, need, id: None });
            }
        }
        demand
    }
}

/// The calls of MPI that name a destination.
pub fn sends_in(program: &Program, region: RegionId) -> impl Iterator<Item = InstructionId> {
    let has_destination = |known: &mpi::MpiFunction| known.position(mpi::Role::Destination).is_some();
    let calls = program.calls_in(region);
    calls.filter(move |(_, call)| crate::flow::mpi_callee(program, call).is_some_and(has_destination)).map(|it| it.0)
}

pub fn function_of(parents: &Parents, instruction: InstructionId) -> Option<FunctionId> {
    Some(parents.function(parents.block(instruction)?))
}

/// A call path without its detours through recursion.
pub fn folded(parents: &Parents, path: &[InstructionId]) -> Vec<InstructionId> {
    let mut kept: Vec<InstructionId> = Vec::new();
    for &call in path {
        let earlier = kept.iter().position(|&it| function_of(parents, it) == function_of(parents, call));
        kept.truncate(earlier.unwrap_or(kept.len()));
        kept.push(call);
    }
    kept
}

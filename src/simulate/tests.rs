//! Cases worked out on paper. With the default network a megabyte takes 20 ms by packet and 2 ms by circuit, and
//! set-up takes 3 ms.

use super::*;
use crate::phase::Strategy;
use crate::phase::tests::sketch::{Sketch, message, planned, repeat};
use crate::traffic::{Action, CallTimes, Collective, CollectiveKind, Communicator, PerRank, Step, Volume, WorldRank};

const MEGABYTE: u64 = 1_000_000;
const MILLISECOND: u64 = 1_000_000;

fn simulated(traffic: &Traffic, spec: &str) -> Simulation {
    let network = Network::parse(spec).unwrap();
    run(traffic, &planned(traffic, spec, Strategy::Greedy), &SimulationOptions::new(&network, Expansion::Tree)).unwrap()
}

/// The mean delay, the longest delay and the finish, in milliseconds.
fn times(simulation: &Simulation, policy: Policy) -> [f64; 3] {
    let outcome = simulation.outcome(policy).unwrap();
    assert_eq!(outcome.abandoned_waits, 0);
    [outcome.mean_delay_seconds, outcome.max_delay_seconds, outcome.finish_seconds]
        .map(|seconds| (seconds * 1e9).round() / 1e6)
}

fn collective(sketch: &mut Sketch, kind: CollectiveKind, root: Option<u32>) -> Vec<Step> {
    let ranks = 0..sketch.traffic.size;
    let all = Communicator { members: Ok(ranks.clone().map(WorldRank).collect()), remote: None };
    let action = Action::Collective(Collective {
        kind,
        communicator: PerRank::Same(Ok(sketch.traffic.communicators.alloc(all))),
        root: root.map(|root| PerRank::Same(Ok(WorldRank(root)))),
        volume: Volume::Block(PerRank::Same(Ok(MEGABYTE))),
        request: None,
    });
    sketch.site("collective", ranks.map(|rank| (rank, action.clone())))
}

#[test]
fn one_message_waits_for_its_circuit_if_that_is_sooner() {
    for (bytes, planned, packet) in [(MEGABYTE, 5.0, 20.0), (100_000, 2.0, 2.0)] {
        let mut sketch = Sketch::new(2);
        let parts = [sketch.send(0, 1, bytes), sketch.receive(1, 0)];
        let simulation = simulated(&sketch.run(parts), "ocs");
        let delays = [Policy::Planned, Policy::Threshold, Policy::Packet, Policy::Ideal]
            .map(|policy| times(&simulation, policy)[0]);
        assert_eq!(delays, [planned, planned, packet, packet / 10.0]);
    }
}

#[test]
fn packets_queue_at_the_sender_and_at_the_receiver_but_circuits_do_not() {
    for pairs in [[(0, 1, MEGABYTE), (0, 2, MEGABYTE)], [(1, 0, MEGABYTE), (2, 0, MEGABYTE)]] {
        let mut sketch = Sketch::new(3);
        let parts = [sketch.exchange(&pairs)];
        let simulation = simulated(&sketch.run(parts), "ocs");
        assert_eq!(times(&simulation, Policy::Packet), [30.0, 40.0, 40.0]);
        assert_eq!(times(&simulation, Policy::Ideal), [2.0, 2.0, 2.0]);
    }
}

#[test]
fn a_reply_waits_for_the_message_that_it_answers() {
    let mut sketch = Sketch::new(2);
    let turn = [sketch.send(0, 1, MEGABYTE), sketch.receive(1, 0), sketch.send(1, 0, MEGABYTE), sketch.receive(0, 1)];
    let simulation = simulated(&sketch.run([repeat(5, turn)]), "ocs");
    assert_eq!(times(&simulation, Policy::Ideal), [2.0, 2.0, 20.0]);
    // The plan sets up both circuits at once; a scheduler learns of the second only from the first reply.
    assert_eq!(times(&simulation, Policy::Planned), [2.3, 5.0, 23.0]);
    assert_eq!(times(&simulation, Policy::Threshold), [2.6, 5.0, 26.0]);
    assert_eq!(
        simulation.outcome(Policy::Planned).unwrap().p99_delay_seconds,
        simulation.outcome(Policy::Planned).unwrap().max_delay_seconds
    );
}

#[test]
fn a_watched_rank_is_in_mpi_from_its_call_until_its_message_has_come() {
    let mut sketch = Sketch::new(3);
    let parts = [
        sketch.compute(0..1, 7 * MILLISECOND),
        sketch.compute(1..2, MILLISECOND),
        sketch.send(0, 1, MEGABYTE),
        sketch.receive(1, 0),
        sketch.compute(1..2, 2 * MILLISECOND),
    ];
    let (traffic, network) = (sketch.run(parts), Network::default());
    let ranks = [0, 1, 2].map(WorldRank);
    let watched = watch(&traffic, None, &SimulationOptions::new(&network, Expansion::Tree), &ranks).unwrap();
    let moments = |rank: &WatchedRank| -> Vec<f64> {
        let stays = rank.stays.iter().flat_map(|stay| [stay.start, stay.end]);
        stays.chain([rank.end]).map(|seconds| (seconds * 1e3).round()).collect()
    };
    assert_eq!(
        Vec::from_iter(watched.0.iter().map(moments)),
        [vec![7.0, 27.0, 27.0], vec![1.0, 27.0, 29.0], vec![0.0]]
    );
}

#[test]
fn set_up_hides_behind_the_computation_between_phases_but_not_behind_a_loops_own() {
    for (between, longest) in [(5 * MILLISECOND, 2.0), (MILLISECOND, 4.0)] {
        let mut sketch = Sketch::new(3);
        let start = sketch.compute(0..3, 5 * MILLISECOND);
        let first = repeat(3, [sketch.shift(&[1], MEGABYTE), sketch.compute(0..3, 10 * MILLISECOND)]);
        let parts = [start, first, sketch.compute(0..3, between), sketch.shift(&[2], MEGABYTE)];
        assert_eq!(times(&simulated(&sketch.run(parts), "ocs,switches=1"), Policy::Planned)[1], longest);
    }
}

#[test]
fn a_request_waits_for_a_port_that_a_slower_rank_still_holds() {
    let mut sketch = Sketch::new(3);
    let parts = [sketch.exchange(&[(0, 2, 10 * MEGABYTE)]), sketch.exchange(&[(1, 2, MEGABYTE)])];
    let traffic = sketch.run(parts);
    // Rank 1 is denied and takes the packet network; without one it waits until 23 ms, then for set-up.
    assert_eq!(times(&simulated(&traffic, "ocs,switches=1"), Policy::Planned), [21.5, 23.0, 23.0]);
    assert_eq!(times(&simulated(&traffic, "ocs,switches=1,packet=none"), Policy::Planned), [25.5, 28.0, 28.0]);
}

#[test]
fn the_scheduler_evicts_the_least_recently_used_circuit() {
    let mut sketch = Sketch::new(4);
    let sends = [1, 2, 1, 3, 1, 2].map(|destination| sketch.send(0, destination, MEGABYTE));
    let simulation = simulated(&sketch.run(sends), "ocs,switches=2,packet=none");
    assert_eq!(simulation.outcome(Policy::Threshold).unwrap().reconfigurations, 4);
    assert_eq!(times(&simulation, Policy::Threshold), [4.0, 5.0, 24.0]);
    assert!(simulation.outcome(Policy::Packet).is_none());
}

#[test]
fn the_sweep_finds_a_threshold_that_small_messages_do_not_reach() {
    let mut sketch = Sketch::new(3);
    let steps = repeat(20, [sketch.send(0, 1, MEGABYTE), sketch.send(0, 2, 1000)]);
    let simulation = simulated(&sketch.run([steps]), "ocs,switches=1");
    assert!((20_001..=MEGABYTE).contains(&simulation.threshold_bytes.unwrap()));
    let outcome = simulation.outcome(Policy::Threshold).unwrap();
    assert_eq!((outcome.reconfigurations, outcome.bytes_on_circuits), (1, 20 * MEGABYTE));
}

#[test]
fn the_slots_of_a_frame_share_a_links_rate() {
    let mut sketch = Sketch::new(4);
    let parts = [sketch.shift(&[1, 3], MEGABYTE)];
    let simulation = simulated(&sketch.run(parts), "tdm-torus,shape=4,slots=5,setup=0");
    let delays = [Policy::Ideal, Policy::Planned, Policy::Threshold].map(|policy| times(&simulation, policy)[0]);
    assert_eq!(delays, [2.0, 4.0, 10.0]);
}

#[test]
fn collectives_take_as_many_rounds_as_their_algorithms() {
    use CollectiveKind::*;
    for (kind, root, finish) in
        [(Broadcast, Some(3), 6.0), (Reduce, Some(0), 6.0), (Allreduce, None, 6.0), (Alltoall, None, 14.0)]
    {
        let mut sketch = Sketch::new(8);
        let parts = [collective(&mut sketch, kind, root)];
        assert_eq!(times(&simulated(&sketch.run(parts), "ocs,switches=8"), Policy::Ideal)[2], finish, "{kind:?}");
    }
    for kind in [Barrier, Allreduce, Scan, Allgather, ReduceScatter] {
        let mut sketch = Sketch::new(7);
        let parts = [repeat(3, [collective(&mut sketch, kind, None)])];
        assert_eq!(simulated(&sketch.run(parts), "ocs").outcome(Policy::Planned).unwrap().abandoned_waits, 0);
    }
}

#[test]
fn a_collective_without_messages_still_holds_ranks_up() {
    let mut sketch = Sketch::new(2);
    let parts = [
        sketch.compute(0..1, 7 * MILLISECOND),
        collective(&mut sketch, CollectiveKind::Barrier, None),
        sketch.send(1, 0, MEGABYTE),
    ];
    let (traffic, network) = (sketch.run(parts), Network::default());
    let plan = planned(&traffic, "ocs", Strategy::Optimal);
    let simulation = run(&traffic, &plan, &SimulationOptions::new(&network, Expansion::None)).unwrap();
    assert_eq!(times(&simulation, Policy::Ideal), [2.0, 2.0, 9.0]);
}

#[test]
fn a_receive_takes_the_earliest_message_that_fits_it() {
    let mut sketch = Sketch::new(3);
    let any = Err(sketch.cause());
    let send = |rank, tag| (rank, Action::Send(message(Ok(WorldRank(0)), tag, MEGABYTE, None)));
    let parts = [
        sketch.compute(2..3, 10 * MILLISECOND),
        sketch.site("MPI_Send", [send(1, 1), send(2, 2)]),
        sketch.site("MPI_Recv", [(0, Action::Receive(message(any, 2, 0, None)))]),
        sketch.compute(0..1, 5 * MILLISECOND),
        sketch.site("MPI_Recv", [(0, Action::Receive(message(any, 1, 0, None)))]),
    ];
    assert_eq!(times(&simulated(&sketch.run(parts), "ocs"), Policy::Ideal), [2.0, 2.0, 17.0]);
}

#[test]
fn only_a_synchronous_send_waits_for_its_receive() {
    for (operation, finish) in [("MPI_Send", 22.0), ("MPI_Ssend", 30.0)] {
        let mut sketch = Sketch::new(2);
        let send = sketch.site(operation, [(0, Action::Send(message(Ok(WorldRank(1)), 0, MEGABYTE, None)))]);
        let parts = [
            send,
            sketch.compute(0..1, 20 * MILLISECOND),
            sketch.compute(1..2, 10 * MILLISECOND),
            sketch.receive(1, 0),
        ];
        assert_eq!(times(&simulated(&sketch.run(parts), "ocs"), Policy::Ideal)[2], finish);
    }
}

#[test]
fn a_trace_keeps_its_computation_and_not_its_waiting() {
    let mut sketch = Sketch::new(2);
    let mut parts = [sketch.send(0, 1, MEGABYTE), sketch.send(0, 1, MEGABYTE)];
    for (part, (start, end)) in parts.iter_mut().zip([(1.0, 2.0), (2.005, 3.0)]) {
        let Step::Event(event) = &mut part[0] else { unreachable!() };
        event.times = Some(PerRank::Same(CallTimes { start, end }));
    }
    assert_eq!(times(&simulated(&sketch.run(parts), "ocs"), Policy::Ideal)[2], 9.0);
}

#[test]
fn a_deadlock_is_counted_and_passed() {
    let mut sketch = Sketch::new(2);
    let parts = [sketch.receive(0, 1), sketch.receive(1, 0), sketch.send(0, 1, 8), sketch.send(1, 0, 8)];
    let outcome = *simulated(&sketch.run(parts), "ocs").outcome(Policy::Packet).unwrap();
    assert_eq!((outcome.abandoned_waits, outcome.messages), (2, 2));
}

#[test]
fn an_endless_run_is_refused_before_it_starts() {
    let mut sketch = Sketch::new(2);
    let steps = repeat(u64::MAX, [sketch.send(0, 1, 8)]);
    let (traffic, network) = (sketch.run([steps]), Network::default());
    let refusal =
        run(&traffic, &planned(&traffic, "ocs", Strategy::Optimal), &SimulationOptions::new(&network, Expansion::Tree));
    assert!(refusal.unwrap_err().message.contains("too long to simulate"));
}

/// The mean delay, the longest delay and the finish, where a megabyte takes 1 ms and the latency is 2 ms.
fn on_cluster(traffic: &Traffic, keys: &str) -> [f64; 3] {
    let network = Network::parse(&format!("cluster,rate=1GB,latency=2ms,{keys}")).unwrap();
    let options = SimulationOptions::new(&network, Expansion::Tree);
    times(&run_on_cluster(traffic, network.cluster.as_ref().unwrap(), &options, false).unwrap().0, Policy::Packet)
}

#[test]
fn on_a_cluster_a_large_message_waits_for_its_receive_and_a_small_one_is_copied() {
    let mut sketch = Sketch::new(2);
    let parts = [sketch.send(0, 1, MEGABYTE), sketch.compute(1..2, 10 * MILLISECOND), sketch.receive(1, 0)];
    let traffic = sketch.run(parts);
    assert_eq!(on_cluster(&traffic, "overhead=1ms,eager=1MB"), [12.0, 12.0, 13.0]);
    assert_eq!(on_cluster(&traffic, "overhead=1ms,eager=2MB"), [3.0, 3.0, 11.0]);
}

#[test]
fn on_a_cluster_ranks_share_their_nodes_link_and_nodes_their_switchs() {
    let mut sketch = Sketch::new(4);
    let parts = [sketch.exchange(&[(0, 2, MEGABYTE), (1, 3, MEGABYTE)])];
    let (traffic, topology) = (sketch.run(parts), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&topology, "SwitchName=a Nodes=n[0-1]\nSwitchName=b Nodes=n[2-3]\n").unwrap();
    let switches = format!("topology={},oversubscription=4", topology.path().display());
    let times = ["", "ranks-per-node=2", &switches].map(|keys| on_cluster(&traffic, &format!("overhead=0,{keys}")));
    assert_eq!(times, [[3.0, 3.0, 3.0], [3.5, 4.0, 4.0], [7.0, 8.0, 8.0]]);
}

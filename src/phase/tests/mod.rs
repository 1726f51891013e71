pub mod sketch;

use std::ops::Range;

use proptest::prelude::*;
use proptest::strategy::Strategy as _;
use proptest::test_runner::RngSeed;

use self::sketch::{Sketch, message, planned, repeat};
use super::cut::{self, Cut};
use super::planner::Planner;
use super::tree::{SiteFacts, SiteTree, Structure, TreeItem, can_be_phase, leaves_of};
use super::{Plan, PlanOptions, Strategy};
use crate::network::Network;
use crate::traffic::{Action, CauseId, Expansion, PerRank, RequestId, Step, Times, Traffic, WorldRank};

const MEGABYTE: u64 = 1_000_000;

/// Each phase's number of sending sites, of circuits, and of crossings.
fn outline(plan: &Plan) -> Vec<(usize, usize, f64)> {
    plan.phases.iter().map(|phase| (phase.sites.len(), phase.circuits.len(), phase.crossings)).collect()
}

/// Three loops on eight ranks, each with two peers, one of which the next loop shares.
fn three_loops() -> Traffic {
    let mut sketch = Sketch::new(8);
    let loops = [[1, 2], [2, 3], [3, 1]].map(|distances| repeat(10, [sketch.shift(&distances, MEGABYTE)]));
    sketch.run(loops)
}

#[test]
fn each_loop_is_a_phase_and_shared_circuits_stay_up() {
    let plan = planned(&three_loops(), "ocs,switches=2", Strategy::Optimal);
    assert_eq!(outline(&plan), [(1, 16, 1.0); 3]);
    assert_eq!(plan.phases.iter().map(|phase| phase.kept).collect::<Vec<_>>(), [0, 8, 8]);
    // Three set-ups of 3 ms, and 30 exchanges of 2 ms on circuits side by side.
    assert!((plan.seconds - 0.069).abs() < 1e-12, "{}", plan.seconds);
}

#[test]
fn a_slower_switch_gets_one_configuration_and_then_none() {
    let one = planned(&three_loops(), "ocs,switches=2,setup=500ms", Strategy::Optimal);
    assert_eq!(outline(&one), [(3, 16, 1.0)]);
    assert!(one.reasons[0].starts_with("One configuration") && one.reasons[1].contains("3 set-ups of 500 ms"));
    let none = planned(&three_loops(), "ocs,switches=2,setup=2s", Strategy::Optimal);
    assert_eq!((outline(&none), none.phases[0].announced), (vec![(3, 0, 1.0)], false));
    assert!(none.reasons[0].starts_with("No circuits"), "{:?}", none.reasons);
}

#[test]
fn a_loop_is_cut_inside_only_where_that_pays_for_every_turn() {
    for (bytes, expected) in [(MEGABYTE, vec![(1, 4, 50.0); 2]), (10_000, vec![(2, 4, 1.0)])] {
        let mut sketch = Sketch::new(4);
        let steps = repeat(50, [sketch.shift(&[1], bytes), sketch.shift(&[2], bytes)]);
        let traffic = sketch.run([steps]);
        assert_eq!(outline(&planned(&traffic, "ocs,switches=1", Strategy::Optimal)), expected);
        let greedy = planned(&traffic, "ocs,switches=1", Strategy::Greedy);
        assert_eq!(outline(&greedy), [(1, 4, 50.0); 2]);
        assert_eq!([&greedy.phases[0].follows, &greedy.phases[1].follows], [&[2], &[1]]);
    }
}

#[test]
fn no_phase_starts_while_a_send_is_pending() {
    let mut sketch = Sketch::new(3);
    let mut start =
        |to| sketch.site("MPI_Isend", [(0, Action::Send(message(Ok(WorldRank(to)), 0, MEGABYTE, Some(to))))]);
    let sends = [start(1), start(2)];
    let wait = sketch.site("MPI_Waitall", [(0, Action::Wait(vec![RequestId(1), RequestId(2)]))]);
    let traffic = sketch.run(sends.into_iter().chain([wait]));
    assert_eq!(outline(&planned(&traffic, "ocs,switches=1", Strategy::Greedy)), [(2, 1, 1.0)]);
}

#[test]
fn sites_that_run_side_by_side_share_a_phase() {
    let mut sketch = Sketch::new(3);
    let sends = [sketch.send(0, 2, MEGABYTE), sketch.send(1, 2, 2 * MEGABYTE)];
    let plan = planned(&sketch.run(sends), "ocs,switches=1,packet=none", Strategy::Optimal);
    assert_eq!(plan.phases[0].connections.iter().map(|pair| pair.slot).collect::<Vec<_>>(), [None, Some(0)]);
    assert!(plan.warnings[0].message.starts_with("1 of the 2 pairs"));
}

#[test]
fn ranks_on_one_node_share_its_circuits() {
    let mut sketch = Sketch::new(8);
    let steps = sketch.shift(&[1, 2], MEGABYTE);
    let plan = planned(&sketch.run([steps]), "ocs,switches=1,ranks-per-node=4", Strategy::Optimal);
    let circuits: Vec<_> = plan.phases[0].circuits.iter().map(|circuit| (circuit.source.0, circuit.bytes)).collect();
    assert_eq!(circuits, [(0, Some(3 * MEGABYTE)), (1, Some(3 * MEGABYTE))]);
    assert_eq!(plan.phases[0].connections.iter().filter(|pair| pair.slot == Some(0)).count(), 6);
}

#[test]
fn unknown_peers_are_announced_but_get_no_circuit() {
    let mut sketch = Sketch::new(2);
    let send = Action::Send(message(Err(sketch.cause()), 0, MEGABYTE, None));
    let steps = sketch.site("MPI_Send", [(0, send)]);
    let plan = planned(&sketch.run([steps]), "ocs", Strategy::Optimal);
    assert_eq!((outline(&plan), plan.phases[0].announced), (vec![(1, 0, 1.0)], true));
    assert!(plan.warnings[0].message.contains("destinations are unknown"));
}

#[test]
fn circuits_are_refused_only_where_they_are_known_not_to_pay() {
    let pays = |times: fn(CauseId) -> Times, bytes: Option<u64>| {
        let mut sketch = Sketch::new(2);
        let (cause, mut send) = (sketch.cause(), message(Ok(WorldRank(1)), 0, 0, None));
        send.bytes = PerRank::Same(bytes.ok_or(cause));
        let body = sketch.site("MPI_Send", [(0, Action::Send(send))]);
        let plan = planned(&sketch.run([vec![Step::Repeat { times: times(cause), body }]]), "ocs", Strategy::Optimal);
        assert_eq!(plan.reasons.iter().any(|it| it.contains("may repay")), plan.phases[0].announced);
        assert!(plan.phases[0].is_guessed);
        plan.phases[0].announced
    };
    assert!(pays(|_| Times::Exactly(1), None) && pays(Times::Unknown, Some(8)));
    assert!(!pays(Times::Maybe, Some(8)) && !pays(Times::Unknown, Some(0)));
}

#[test]
fn small_messages_to_unknown_peers_may_all_go_to_one() {
    let mut sketch = Sketch::new(16);
    let send = Action::Send(message(Err(sketch.cause()), 0, 50_000, None));
    let steps = sketch.site("MPI_Send", (0..16).map(|rank| (rank, send.clone())));
    assert!(planned(&sketch.run([steps]), "ocs", Strategy::Optimal).phases[0].announced);
}

#[test]
fn a_program_of_many_sites_is_cut_around_its_heavy_ones() {
    let mut sketch = Sketch::new(4);
    let bytes = |site: u32| if site % 100 == 50 { 100 * MEGABYTE } else { 8 };
    let parts: Vec<_> = (0..300).map(|site| sketch.shift(&[1 + site / 100], bytes(site))).collect();
    let plan = planned(&sketch.run(parts), "ocs,switches=1", Strategy::Optimal);
    assert_eq!(plan.phases.iter().map(|phase| phase.circuits[0].destination.0).collect::<Vec<_>>(), [1, 2, 3]);
}

/// Six sends with a branch and a loop, where any two fit together but no three.
#[test]
fn greedy_merges_from_the_back_and_opens_what_does_not_fit() {
    let sends = |sites: &[usize]| {
        sites.iter().flat_map(|&site| [Structure::Start(None.into()), Structure::Site(site)]).collect::<Vec<_>>()
    };
    let mut shapes = sends(&[0]);
    shapes.extend([Structure::Start(None.into()), Structure::Branch(vec![sends(&[1, 2]), sends(&[3])])]);
    shapes.extend(sends(&[4]));
    shapes.extend([Structure::Start(None.into()), Structure::Loop(sends(&[5]))]);
    let cut_of = |same_ranks: bool| {
        let tree = SiteTree::new(
            &shapes,
            &SiteFacts { sends: &|_| true, same_ranks: &|_, _| same_ranks, waits: &[], steps: &[] },
        );
        cut::greedy(&tree, &|leaves| leaves.len() <= 2)
    };
    assert_eq!(cut_of(true), [0..1, 1..3, 3..4, 4..6]);
    assert_eq!(cut_of(false), [0..1, 1..4, 4..6]);
}

/// A program to draw at random.
#[derive(Clone, Debug)]
enum Part {
    Exchange(Vec<(u32, u32, u64)>),
    Loop(u64, Vec<Part>),
}

impl Part {
    fn steps(&self, sketch: &mut Sketch) -> Vec<Step> {
        match self {
            Part::Exchange(pairs) => sketch.exchange(pairs),
            Part::Loop(turns, parts) => repeat(*turns, parts.iter().map(|part| part.steps(sketch))),
        }
    }
}

fn any_traffic() -> impl proptest::strategy::Strategy<Value = Vec<Part>> {
    let bytes = prop::sample::select(vec![100, 30_000, 200_000, 900_000, 5_000_000]);
    let exchange = prop::collection::vec((0..4u32, 0..4u32, bytes), 1..7).prop_map(Part::Exchange);
    let part = exchange.prop_recursive(2, 4, 2, |inner| {
        (2..20u64, prop::collection::vec(inner, 1..3)).prop_map(|(turns, parts)| Part::Loop(turns, parts))
    });
    prop::collection::vec(part, 1..4)
}

fn any_network() -> impl proptest::strategy::Strategy<Value = String> {
    let kinds = vec!["ocs,switches=1", "ocs,switches=2", "ocs,switches=1,packet=none", "tdm-torus,shape=4,slots=2"];
    (prop::sample::select(kinds), prop::sample::select(vec!["1us", "3ms", "200ms"]))
        .prop_map(|(kind, setup)| format!("{kind},setup={setup}"))
}

fn traffic_of(parts: &[Part]) -> Traffic {
    let mut sketch = Sketch::new(4);
    let steps: Vec<_> = parts.iter().map(|part| part.steps(&mut sketch)).collect();
    sketch.run(steps)
}

fn every_cut(items: &[TreeItem]) -> Vec<Cut> {
    let followed_by = |heads: Vec<Cut>, tails: Vec<Cut>| -> Vec<Cut> {
        heads.iter().flat_map(|head| tails.iter().map(|tail| [&head[..], tail].concat())).collect()
    };
    let Some((first, rest)) = items.split_first() else { return vec![Vec::new()] };
    let opened = first.arms.iter().map(|arm| every_cut(arm)).reduce(followed_by).unwrap_or_default();
    let mut cuts = followed_by(opened, every_cut(rest));
    for end in (1..=items.len()).filter(|&end| can_be_phase(&items[..end])) {
        cuts.extend(followed_by(vec![vec![leaves_of(&items[..end])]], every_cut(&items[end..])));
    }
    cuts
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 96, ..ProptestConfig::default() })]

    #[test]
    fn the_default_never_loses_to_greedy(parts in any_traffic(), spec in any_network()) {
        let traffic = traffic_of(&parts);
        let [optimal, greedy] = [Strategy::Optimal, Strategy::Greedy].map(|strategy| planned(&traffic, &spec, strategy));
        prop_assert!(optimal.seconds <= greedy.seconds + 1e-7);
        let sites = |plan: &Plan| plan.phases.iter().flat_map(|phase| phase.sites.clone()).collect::<Vec<_>>();
        prop_assert_eq!(sites(&optimal), sites(&greedy));
    }

    #[test]
    fn the_default_equals_exhaustive_search(parts in any_traffic(), spec in any_network()) {
        let (traffic, network) = (traffic_of(&parts), Network::parse(&spec).unwrap());
        let options = PlanOptions { network: &network, expansion: Expansion::Tree, strategy: Strategy::Optimal };
        let Planner { tree, mut costs, .. } = Planner::new(&traffic, None, options).unwrap();
        let mut seconds = |cut: Cut| cut.iter().map(|leaves: &Range<usize>| costs.exact(leaves).seconds()).sum::<f64>();
        let least = every_cut(&tree.root).into_iter().map(&mut seconds).fold(f64::INFINITY, f64::min);
        prop_assert!((planned(&traffic, &spec, Strategy::Optimal).seconds - least).abs() < 1e-7);
    }
}

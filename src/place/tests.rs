use super::*;

/// Unit weights to the next cell in each dimension, with the cells' numbers shuffled by a seed other than 0.
fn lattice(sides: &[u32], is_periodic: bool, seed: u64) -> Weights {
    let ranks: u32 = sides.iter().product();
    let mut names: Vec<u32> = (0..ranks).collect();
    if seed > 0 {
        fastrand::Rng::with_seed(seed).shuffle(&mut names);
    }
    let mut pairs = Vec::new();
    for cell in 0..ranks {
        let mut stride = 1;
        for (at, side) in grid::coordinates(sides, cell).zip(sides) {
            let next = cell - at * stride + (at + 1) % side * stride;
            pairs.extend((is_periodic || next > cell).then(|| (names[cell as usize], names[next as usize], 1)));
            stride *= side;
        }
    }
    weighed(ranks, pairs)
}

fn weighed(ranks: u32, pairs: Vec<(u32, u32, u64)>) -> Weights {
    Weights { ranks, pairs, weighing: Weighing::Bytes, cause: None }
}

fn graph_of(weights: &Weights) -> WeightedGraph {
    WeightedGraph::new(weights.ranks as usize, || weights.pairs.iter().copied())
}

#[test]
fn a_grid_is_found_under_any_numbering_and_beside_light_traffic() {
    for (sides, is_periodic) in
        [(&[7, 5, 3][..], false), (&[9, 6, 5], true), (&[30], true), (&[2, 11], false), (&[3, 3, 5], true)]
    {
        for seed in 0..3 {
            let mut weights = lattice(sides, is_periodic, seed);
            weights.pairs.iter_mut().for_each(|pair| pair.2 = 1000);
            weights.pairs.extend((1..weights.ranks).map(|rank| (0, rank, 1)));
            let found = grid::find(&graph_of(&weights)).remove(0);
            let apart = |pair: &(u32, u32, u64)| {
                grid::ring_distance(&found.sides, found.cells[pair.0 as usize], found.cells[pair.1 as usize])
            };
            assert!(
                weights.pairs.iter().filter(|pair| pair.2 > 1).all(|pair| apart(pair) == 1),
                "{sides:?} {seed}: {:?}",
                found.sides
            );
        }
    }
}

#[test]
fn a_torus_is_cut_into_the_best_boxes() {
    for seed in [0, 1] {
        let weights = lattice(&[20, 20, 20], true, seed);
        let placed = place(&weights, 64, Wiring::Flat);
        assert_eq!(
            weights.crossing(&placed.nodes, Node::index),
            Crossing { between: weights.total() / 4, busiest: 96 }
        );
    }
}

#[test]
fn nodes_are_filled_exactly_and_never_busier_than_in_blocks() {
    for seed in crate::tests::mutation::seeds(30) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (ranks, per_node) = (random.u32(1..40), random.u32(1..12));
        let pair = |_| (random.u32(..ranks), random.u32(..ranks), random.u64(..) >> random.u32(..64));
        let weights = weighed(ranks, (0..seed % 5 * u64::from(ranks)).map(pair).collect());
        let paths: Vec<Vec<u32>> =
            (0..ranks).map(|node| [node % 2, 2 + node % 4][..(node % 3) as usize].to_vec()).collect();
        let torus = Torus::parse("4x5x2").unwrap();
        let wiring = [Wiring::Flat, Wiring::Switches(&paths), Wiring::Torus(&torus)][(seed % 3) as usize];
        let (mut nodes, block) = (place(&weights, per_node, wiring).nodes, block(ranks, per_node).nodes);
        let [ours, theirs] = [&nodes, &block].map(|nodes| weights.crossing(nodes, Node::index).busiest);
        assert!(ours <= theirs, "seed {seed}");
        nodes.sort();
        assert_eq!(nodes, block, "seed {seed}");
    }
}

#[test]
fn cliques_are_found_where_there_is_no_grid() {
    let clique = |rank: u32| rank * 7 % 60 / 6;
    let pairs = (0..60)
        .flat_map(|one| (0..one).map(move |other| (one, other, if clique(one) == clique(other) { 50 } else { 1 })));
    let placed = place(&weighed(60, pairs.collect()), 6, Wiring::Flat);
    assert!((0..60).all(|one| {
        (0..60).all(|other| (placed.nodes[one] == placed.nodes[other]) == (clique(one as u32) == clique(other as u32)))
    }));
}

#[test]
fn switches_get_boxes_of_nodes_in_whatever_order_the_hosts_stand() {
    let weights = lattice(&[16, 16], true, 3);
    let paths: Vec<Vec<u32>> = (0..16).map(|node| vec![9, node * 7 % 4]).collect();
    let nodes = place(&weights, 16, Wiring::Switches(&paths)).nodes;
    assert_eq!(weights.crossing(&nodes, Node::index).between, weights.total() / 4);
    assert_eq!(weights.crossing(&nodes, |node| paths[node.index()][1] as usize).between, weights.total() / 8);
}

#[test]
fn a_shuffled_grid_is_folded_into_a_torus_with_one_hop_an_edge() {
    for (sides, shape) in [(&[8, 8][..], "8x8"), (&[4, 6], "6x4"), (&[36], "6x6"), (&[4, 4], "2x2x2x2")] {
        let (weights, torus) = (lattice(sides, true, 2), Torus::parse(shape).unwrap());
        let nodes = place(&weights, 1, Wiring::Torus(&torus)).nodes;
        let hops = |pair: &(u32, u32, u64)| {
            grid::ring_distance(torus.sides(), nodes[pair.0 as usize].0, nodes[pair.1 as usize].0)
        };
        assert!(weights.pairs.iter().all(|pair| hops(pair) == 1), "{sides:?} on {shape}");
    }
}

#[test]
fn each_launcher_gets_the_same_placement() {
    let written = |launcher: Launcher, hosts: &[&str]| {
        let mut text = Vec::new();
        launcher.write(&mut text, &[0, 1, 1, 0, 2].map(Node), hosts).unwrap();
        String::from_utf8(text).unwrap()
    };
    let expected = [
        "a\nb\nb\na\nc\n",
        "rank 0=a slot=0\nrank 1=b slot=0\nrank 2=b slot=1\nrank 3=a slot=1\nrank 4=c slot=0\n",
        "a:1\nb:2\na:1\nc:1\n",
        "0,3,1,2,4\n",
    ];
    assert_eq!(Launcher::ALL.map(|launcher| written(launcher, &["a", "b", "c"])), expected);
    assert!(written(Launcher::OpenMpi, &[]).ends_with("rank 4=+n2 slot=0\n"));
}

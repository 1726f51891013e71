//! The undirected graph that partitioners take: both directions of a pair added, and no loops.

/// A vertex's part, by vertex.
pub type Parts = Vec<u32>;

/// Weights are cut down until their sum is below this, so that gains and loads need no care for overflow.
const MOST_TOTAL: u128 = 1 << 60;

#[derive(Clone, Debug, Default)]
pub struct WeightedGraph {
    /// Where each vertex's arcs start, and last where they end.
    starts: Vec<usize>,
    /// Each vertex's neighbours in ascending order, with the weights.
    arcs: Vec<(u32, i64)>,
}

impl WeightedGraph {
    /// `flows` gives a source, a destination and a weight, in any order and the same each time.
    pub fn new<I: Iterator<Item = (u32, u32, u64)>>(vertices: usize, flows: impl Fn() -> I) -> WeightedGraph {
        let flows = || flows().filter(|(source, destination, _)| source != destination);
        let (mut ends, mut total) = (vec![0; vertices + 1], 0);
        for (source, destination, weight) in flows() {
            ends[source as usize + 1] += 1;
            ends[destination as usize + 1] += 1;
            total += 2 * u128::from(weight);
        }
        (1..=vertices).for_each(|vertex| ends[vertex] += ends[vertex - 1]);
        let unit = total.div_ceil(MOST_TOTAL).max(1) as u64;
        let mut arcs = vec![(0, 0); ends[vertices]];
        for (source, destination, weight) in flows() {
            for (from, to) in [(source, destination), (destination, source)] {
                arcs[ends[from as usize]] = (to, weight.div_ceil(unit) as i64);
                ends[from as usize] += 1;
            }
        }
        let (mut starts, mut first, mut kept) = (vec![0], 0, 0);
        for &end in &ends[..vertices] {
            arcs[first..end].sort_unstable();
            let own = kept;
            for index in first..end {
                if kept > own && arcs[kept - 1].0 == arcs[index].0 {
                    arcs[kept - 1].1 += arcs[index].1;
                } else {
                    (arcs[kept], kept) = (arcs[index], kept + 1);
                }
            }
            starts.push(kept);
            first = end;
        }
        arcs.truncate(kept);
        arcs.shrink_to_fit();
        WeightedGraph { starts, arcs }
    }

    pub fn vertices(&self) -> usize {
        self.starts.len() - 1
    }

    /// Twice the edges.
    pub fn arc_count(&self) -> usize {
        self.arcs.len()
    }

    pub fn neighbours(&self, vertex: u32) -> &[(u32, i64)] {
        &self.arcs[self.starts[vertex as usize]..self.starts[vertex as usize + 1]]
    }

    /// Each edge once, from its lower end.
    pub fn edges(&self) -> impl Iterator<Item = (u32, u32, i64)> {
        (0..self.vertices() as u32).flat_map(|low| {
            self.neighbours(low).iter().filter(move |arc| arc.0 > low).map(move |&(high, weight)| (low, high, weight))
        })
    }

    /// The graph among some vertices, which are numbered by their place in the list. `number` gives that place.
    pub fn among(&self, members: &[u32], number: impl Fn(u32) -> Option<u32>) -> WeightedGraph {
        let mut inner = WeightedGraph { starts: vec![0], arcs: Vec::new() };
        for &member in members {
            let first = inner.arcs.len();
            inner.arcs.extend(self.neighbours(member).iter().filter_map(|&(to, weight)| Some((number(to)?, weight))));
            inner.arcs[first..].sort_unstable();
            inner.starts.push(inner.arcs.len());
        }
        inner
    }

    /// Each part's vertices in ascending order, and the graph among them.
    pub fn split(&self, parts: &[u32], count: usize) -> Vec<(Vec<u32>, WeightedGraph)> {
        let (members, mut places) = (members(parts, count), vec![0; parts.len()]);
        members
            .iter()
            .flat_map(|list| list.iter().zip(0..))
            .for_each(|(&vertex, place)| places[vertex as usize] = place);
        let inner = |(list, part): (Vec<u32>, u32)| {
            let graph = self.among(&list, |to| (parts[to as usize] == part).then(|| places[to as usize]));
            (list, graph)
        };
        members.into_iter().zip(0..).map(inner).collect()
    }

    /// The graph whose vertices are the parts.
    pub fn between(&self, parts: &[u32], count: usize) -> WeightedGraph {
        WeightedGraph::new(count, || {
            self.edges().map(|(a, b, weight)| (parts[a as usize], parts[b as usize], weight as u64))
        })
    }

    /// For each part, the weight of the edges that leave it.
    pub fn loads(&self, parts: &[u32], count: usize) -> Vec<i64> {
        let mut loads = vec![0; count];
        for (vertex, &part) in (0..).zip(parts) {
            let leaving = self.neighbours(vertex).iter().filter(|arc| parts[arc.0 as usize] != part);
            loads[part as usize] += leaving.map(|arc| arc.1).sum::<i64>();
        }
        loads
    }
}

/// Each part's vertices in ascending order.
pub fn members(parts: &[u32], count: usize) -> Vec<Vec<u32>> {
    let mut members = vec![Vec::new(); count];
    (0..).zip(parts).for_each(|(vertex, &part)| members[part as usize].push(vertex));
    members
}

/// Consecutive vertices in parts of those sizes.
pub fn blocks(sizes: &[usize]) -> Parts {
    (0..).zip(sizes).flat_map(|(part, &size)| std::iter::repeat_n(part, size)).collect()
}

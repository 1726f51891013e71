//! Cartesian and graph topologies.

use std::rc::Rc;

use super::collective::Meeting;
use super::communicator::{Family, Membership};
use super::signature::Signature;
use crate::evaluate::execution::{Execution, Invocation};
use crate::evaluate::memory::Space;
use crate::evaluate::values::{DoubtId, Scalar, Shape, Subgroup, Value};
use crate::ir::BinaryOp;
use crate::mpi::Vendor;

#[derive(Clone)]
pub enum Topology {
    None,
    Grid(Rc<Grid>),
    Graph(Rc<Vec<Neighbours>>),
    /// A graph whose neighbours MPI lists in an order of its own.
    Unordered,
}

pub struct Grid {
    /// The length of each dimension, and whether it wraps round. The last varies fastest.
    axes: Vec<(i64, bool)>,
}

#[derive(Clone, Default)]
pub struct Neighbours {
    sources: Vec<i64>,
    destinations: Vec<i64>,
    is_distributed: bool,
}

/// Where a block of a neighbourhood collective comes from: a rank, and the block's place among those that it sends.
#[derive(Clone, Copy)]
pub struct Inlet {
    pub source: usize,
    pub outlet: usize,
}

impl Grid {
    pub fn axes(&self) -> &[(i64, bool)] {
        &self.axes
    }

    fn stride(&self, axis: usize) -> i64 {
        self.axes[axis + 1..].iter().map(|axis| axis.0).product()
    }

    fn coordinate(&self, rank: usize, axis: usize) -> i64 {
        rank as i64 / self.stride(axis) % self.axes[axis].0
    }

    /// `None` beyond an edge.
    fn wrapped(&self, axis: usize, coordinate: i64) -> Option<i64> {
        let (length, is_periodic) = self.axes[axis];
        if is_periodic {
            Some(coordinate.rem_euclid(length))
        } else {
            (0..length).contains(&coordinate).then_some(coordinate)
        }
    }

    fn neighbour(&self, rank: usize, axis: usize, distance: i64) -> Option<i64> {
        let own = self.coordinate(rank, axis);
        Some(rank as i64 + (self.wrapped(axis, own + distance)? - own) * self.stride(axis))
    }
}

/// The same for ranks and coordinates as the program holds them, which may be formulas.
impl Grid {
    fn held_coordinate(&self, space: &mut Space, rank: Scalar, axis: usize) -> Result<Scalar, DoubtId> {
        if apply(space, BinaryOp::Less, rank, 0).number()? != 0 {
            return Err(space.doubts.undefined);
        }
        let row = apply(space, BinaryOp::Divide, rank, self.stride(axis));
        Ok(apply(space, BinaryOp::Remainder, row, self.axes[axis].0))
    }

    /// What the coordinate adds to a rank. `None` beyond an edge.
    fn held_offset(&self, space: &mut Space, axis: usize, at: Scalar) -> Result<Option<Scalar>, DoubtId> {
        let (length, is_periodic) = self.axes[axis];
        let at = if is_periodic { apply(space, BinaryOp::Remainder, at, length) } else { at };
        let at = match apply(space, BinaryOp::Less, at, 0).number()? != 0 {
            true if is_periodic => apply(space, BinaryOp::Add, at, length),
            false if apply(space, BinaryOp::Less, at, length).number()? != 0 => at,
            _ => return Ok(None),
        };
        Ok(Some(apply(space, BinaryOp::Multiply, at, self.stride(axis))))
    }

    fn held_neighbour(
        &self,
        space: &mut Space,
        rank: Scalar,
        axis: usize,
        distance: i64,
    ) -> Result<Option<Scalar>, DoubtId> {
        let own = self.held_coordinate(space, rank, axis)?;
        let [there, here] = [(BinaryOp::Add, distance), (BinaryOp::Multiply, self.stride(axis))]
            .map(|(op, by)| apply(space, op, own, by));
        let base = space.binary(BinaryOp::Subtract, Shape::LONG, rank, here);
        Ok(self.held_offset(space, axis, there)?.map(|offset| space.binary(BinaryOp::Add, Shape::LONG, base, offset)))
    }
}

fn apply(space: &mut Space, op: BinaryOp, left: Scalar, right: i64) -> Scalar {
    space.binary(op, Shape::LONG, left, Scalar::int(right))
}

impl Topology {
    /// The ranks that a neighbourhood collective sends to, in order, with `None` for `MPI_PROC_NULL`.
    pub fn destinations(&self, rank: usize) -> Option<Vec<Option<usize>>> {
        let ranks: Vec<Option<i64>> = match self {
            Topology::Grid(grid) => {
                (0..grid.axes.len()).flat_map(|axis| [-1, 1].map(|step| grid.neighbour(rank, axis, step))).collect()
            }
            Topology::Graph(graph) => graph.get(rank)?.destinations.iter().copied().map(Some).collect(),
            Topology::None | Topology::Unordered => return None,
        };
        Some(ranks.into_iter().map(|rank| usize::try_from(rank?).ok()).collect())
    }

    /// The blocks that a neighbourhood collective receives and sends, up to the last that is used.
    pub fn degrees(&self, rank: usize) -> Option<(usize, usize)> {
        let sent = self.destinations(rank)?.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        Some((if let Topology::Graph(graph) = self { graph[rank].sources.len() } else { sent }, sent))
    }

    /// For each rank, those of the blocks that it receives, with `None` for `MPI_PROC_NULL`. There is no answer if a
    /// rank has one neighbour twice, since libraries differ in how they pair such blocks.
    pub fn inlets(&self, size: usize) -> Option<Vec<Vec<Option<Inlet>>>> {
        let destinations: Vec<_> = (0..size).map(|rank| self.destinations(rank)).collect::<Option<_>>()?;
        let inlet = |source: usize, rank: usize| {
            let mut outlets = destinations.get(source)?.iter().enumerate().filter(|it| *it.1 == Some(rank));
            outlets.next().filter(|_| outlets.next().is_none()).map(|(outlet, _)| Inlet { source, outlet })
        };
        let of_rank = |rank: usize| {
            let sources = match self {
                Topology::Graph(graph) => graph[rank].sources.iter().map(|&it| usize::try_from(it).ok()).collect(),
                _ => destinations[rank].clone(),
            };
            sources.into_iter().map(|source| source.map_or(Some(None), |it| inlet(it, rank).map(Some))).collect()
        };
        (0..size).map(of_rank).collect()
    }

    /// The constant that `MPI_Topo_test` gives.
    pub fn kind(&self) -> &'static str {
        match self {
            Topology::None => "MPI_UNDEFINED",
            Topology::Grid(_) => "MPI_CART",
            Topology::Graph(graph) if graph.first().is_some_and(|node| !node.is_distributed) => "MPI_GRAPH",
            Topology::Graph(_) | Topology::Unordered => "MPI_DIST_GRAPH",
        }
    }
}

/// `count` integers from the array that one rank passes.
fn integers_of(
    run: &mut Execution,
    it: &Invocation,
    lane: usize,
    position: usize,
    count: i64,
) -> Result<Vec<i64>, DoubtId> {
    let (rank, array) = (it.ranks()[lane], it.argument(position).at(lane));
    run.space.meter.spend(4 * count.clamp(0, 1 << 24) as u64);
    let element = |index: i64| {
        let address = run.space.doubts.shifted(array, 4 * index);
        run.space.load_one(rank, address, 4).number().map(|number| i64::from(number as i32))
    };
    (0..count.min(1 << 24)).map(element).collect()
}

pub fn with_topology(
    run: &mut Execution,
    meeting: &Meeting,
    signature: &Signature,
) -> Result<Vec<Membership>, DoubtId> {
    let (first, members, undefined) = (&meeting.parties[0], &meeting.communicator.members, run.space.doubts.undefined);
    let count = first.argument(1).at(0).number();
    let (size, topology) = match (signature.name(), &meeting.communicator.topology) {
        ("Cart_create", _) => {
            let (lengths, periods) = (integers_of(run, first, 0, 2, count?)?, integers_of(run, first, 0, 3, count?)?);
            let size = lengths.iter().try_fold(1i64, |size, &length| size.checked_mul(length).filter(|_| length > 0));
            let axes = lengths.into_iter().zip(periods).map(|(length, period)| (length, period != 0)).collect();
            (size.ok_or(undefined)? as usize, Topology::Grid(Rc::new(Grid { axes })))
        }
        ("Cart_sub", Topology::Grid(grid)) => {
            let kept = integers_of(run, first, 0, 1, grid.axes.len() as i64)?;
            if run.vendor() == Vendor::Mpich && kept.iter().all(|&it| it == 0) {
                return Err(run.doubt_in(first, "keeps no dimension, and MPICH then leaves some ranks out"));
            }
            let axes = grid.axes.iter().zip(&kept).filter(|it| *it.1 != 0).map(|it| *it.0).collect();
            let topology = Topology::Grid(Rc::new(Grid { axes }));
            let dropped = |rank: usize| {
                let axes = (0..kept.len()).filter(|&axis| kept[axis] == 0);
                axes.map(|axis| grid.coordinate(rank, axis) * grid.stride(axis)).sum::<i64>()
            };
            let mut order: Vec<(i64, usize)> = (0..members.len()).map(|rank| (dropped(rank), rank)).collect();
            order.sort_unstable();
            let slices = order.chunk_by(|a, b| a.0 == b.0).map(|slice| slice.iter().map(|it| members[it.1]).collect());
            return Ok(slices
                .map(|members| Membership { members, remote: None, topology: topology.clone() })
                .collect());
        }
        ("Graph_create", _) => {
            let ends = integers_of(run, first, 0, 2, count?)?;
            let edges = integers_of(run, first, 0, 3, ends.last().copied().unwrap_or(0))?;
            let node = |(&start, &end): (&i64, &i64)| {
                let own = edges.get(start as usize..end as usize).ok_or(undefined)?;
                Ok(Neighbours { sources: own.to_vec(), destinations: own.to_vec(), is_distributed: false })
            };
            let graph = [0].iter().chain(&ends).zip(&ends).map(node).collect::<Result<_, _>>()?;
            (ends.len(), Topology::Graph(Rc::new(graph)))
        }
        ("Dist_graph_create_adjacent", _) => {
            let mut graph = Vec::new();
            for (party, lane) in meeting.seats() {
                let party = &meeting.parties[party];
                let mut list = |position: usize| {
                    integers_of(run, party, lane, position + 1, party.argument(position).at(lane).number()?)
                };
                graph.push(Neighbours { sources: list(1)?, destinations: list(4)?, is_distributed: true });
            }
            (members.len(), Topology::Graph(Rc::new(graph)))
        }
        ("Dist_graph_create", _) => (members.len(), Topology::Unordered),
        _ => return Err(undefined),
    };
    let members = if size as i64 == run.ranks_in(members.len()) {
        members.clone()
    } else {
        run.abandon_cohorts();
        members.get(..size).ok_or(undefined)?.into()
    };
    Ok(if size == 0 { Vec::new() } else { vec![Membership { members, remote: None, topology }] })
}

/// Answers a question about the topology. Tells whether it was one that can be answered.
pub fn ask_topology(run: &mut Execution, it: &Invocation, signature: &Signature, family: &Family) -> bool {
    let parts = match family.communicators.first().map(|first| &first.0.topology) {
        // The grids of one family are alike, unless they were cut from different ones.
        Some(Topology::Grid(first))
            if family
                .communicators
                .iter()
                .all(|it| matches!(&it.0.topology, Topology::Grid(grid) if grid.axes == first.axes)) =>
        {
            vec![(&family.communicators[0].0, Subgroup::whole(it.ranks()))]
        }
        _ => family.split(it.ranks()),
    };
    parts.into_iter().all(|(communicator, part)| {
        let (it, own) = (it.of(&part), family.own_ranks(run, &part.ranks));
        match &communicator.topology {
            Topology::Grid(grid) => ask_grid(run, &it, signature, grid, &own),
            Topology::Graph(graph) => ask_graph(run, &it, signature, graph, &own),
            Topology::None | Topology::Unordered => false,
        }
    })
}

/// Stores element `index` of the array at that position, for the ranks whose `room` holds it.
fn store_element(run: &mut Execution, it: &Invocation, position: usize, index: usize, room: &Value, value: Value) {
    let fits = |room: Scalar| room.number().map(|room| room > index as i64);
    for (fits, part) in Subgroup::by(it.ranks(), room, fits).into_iter().filter(|part| part.0 != Ok(false)) {
        let address = run.space.shifted(&it.argument(position).of(&part), 4 * index as i64);
        run.space.store(&part.ranks, &address, 4, fits.map_or_else(Value::unknown, |_| value.of(&part)));
    }
}

fn ask_grid(run: &mut Execution, it: &Invocation, signature: &Signature, grid: &Grid, own: &Value) -> bool {
    let (null, undefined, one) = (run.constants().proc_null, run.space.doubts.undefined, Value::int(1));
    let coordinates = |space: &mut Space, ranks: &Value, axis: usize| {
        ranks.map(|rank| grid.held_coordinate(space, rank, axis).unwrap_or_else(Scalar::unknown))
    };
    run.space.meter.spend_on_lanes(8 * it.ranks().len());
    match signature.name() {
        "Cartdim_get" => store_element(run, it, 1, 0, &one, Value::int(grid.axes.len() as i64)),
        "Cart_coords" => {
            let ranks = run.space.unshare(&it.argument(1));
            for axis in 0..grid.axes.len() {
                let coordinates = coordinates(&mut run.space, &ranks, axis);
                store_element(run, it, 3, axis, &it.argument(2), coordinates);
            }
        }
        "Cart_get" => {
            for (axis, &(length, is_periodic)) in grid.axes.iter().enumerate() {
                let values =
                    [Value::int(length), Value::int(is_periodic.into()), coordinates(&mut run.space, own, axis)];
                values
                    .into_iter()
                    .zip(2..)
                    .for_each(|(value, position)| store_element(run, it, position, axis, &it.argument(1), value));
            }
        }
        "Cart_rank" => {
            let mut rank = Value::int(0);
            for axis in 0..grid.axes.len() {
                let coordinate = signature.element(run, it, 1, &Value::int(axis as i64));
                let mut offset = |at: Scalar| grid.held_offset(&mut run.space, axis, at)?.ok_or(undefined);
                let offsets = coordinate.map(|at| offset(at).unwrap_or_else(Scalar::unknown));
                rank = run.space.long_binary(BinaryOp::Add, &rank, &offsets);
            }
            let rank = run.space.unshare(&rank);
            store_element(run, it, 2, 0, &one, rank);
        }
        "Cart_shift" => {
            let (axes, distances) = (run.space.unshare(&it.argument(1)), run.space.unshare(&it.argument(2)));
            for (position, sign) in [(3, -1), (4, 1)] {
                let mut neighbour = |lane: usize| {
                    let axis = usize::try_from(axes.at(lane).number()?).ok();
                    let axis = axis.filter(|&axis| axis < grid.axes.len()).ok_or(undefined)?;
                    let distance = sign * distances.at(lane).number()?;
                    Ok(grid.held_neighbour(&mut run.space, own.at(lane), axis, distance)?.unwrap_or(Scalar::int(null)))
                };
                let neighbours =
                    Value::from_fn(it.ranks().len(), |lane| neighbour(lane).unwrap_or_else(Scalar::unknown));
                store_element(run, it, position, 0, &one, neighbours);
            }
        }
        _ => return false,
    }
    true
}

fn ask_graph(run: &mut Execution, it: &Invocation, signature: &Signature, graph: &[Neighbours], own: &Value) -> bool {
    let nodes = if signature.call.named("rank").is_some() { it.argument(1) } else { own.clone() };
    let lists: Option<Vec<&Neighbours>> =
        (0..it.ranks().len()).map(|lane| graph.get(nodes.at(lane).number().ok()? as usize)).collect();
    let Some(lists) = lists else { return false };
    let (sources, destinations): (Vec<_>, Vec<_>) = lists.iter().map(|it| (&it.sources, &it.destinations)).unzip();
    let lengths = |lists: &[&Vec<i64>]| Value::from_fn(lists.len(), |lane| Scalar::int(lists[lane].len() as i64));
    // For each list: where its length or its elements go, and where the room for them is given.
    let (answers, why) = match signature.name() {
        "Graph_neighbors_count" => (vec![(&sources, 2, None)], None),
        "Graph_neighbors" => (vec![(&sources, 3, Some(2))], None),
        "Dist_graph_neighbors_count" => (vec![(&sources, 1, None), (&destinations, 2, None)], Some("weighted")),
        "Dist_graph_neighbors" => (vec![(&sources, 2, Some(1)), (&destinations, 5, Some(4))], Some("weights")),
        _ => return false,
    };
    if let Some(suffix) = why {
        let why = run.doubt_in(it, "gives weights, which are not followed");
        signature.spoil_some(run, it, why, &|name| name.ends_with(suffix));
    }
    for (lists, position, room) in answers {
        let Some(room) = room else {
            store_element(run, it, position, 0, &Value::int(1), lengths(lists));
            continue;
        };
        let room = it.argument(room).zip(&lengths(lists), |room, length| {
            Scalar::from_number(room.number().map(|room| room.min(length.bits as i64)))
        });
        for index in 0..lists.iter().map(|list| list.len()).max().unwrap_or(0) {
            let element = |lane: usize| Scalar::int(lists[lane].get(index).copied().unwrap_or(0));
            store_element(run, it, position, index, &room, Value::from_fn(lists.len(), element));
        }
    }
    true
}

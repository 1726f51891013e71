//! The shape of a program around its sites, from the IR: each function once for each call path that leads to a site.

use indexmap::IndexMap;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::PhaseStart;
use super::tree::{Structure, sites_in};
use crate::flow::CallGraph;
use crate::ir::{ExprKind, FunctionId, InstructionId, Parents, Program, RegionId, RegionKind, Statement};
use crate::mpi::{self, Kind};
use crate::traffic::{Level, Levels};

/// The sites below one call path.
#[derive(Default)]
struct SitesBelow {
    here: Vec<usize>,
    below: IndexMap<InstructionId, SitesBelow, FxBuildHasher>,
}

/// A shape, or something that ends the straight run of statements.
enum OutlinePiece {
    Shape(Structure),
    Label,
    /// What follows may well be skipped: a `continue`, or a `return` that does not look like a failure.
    MaySkip,
}

struct Outliner<'a> {
    program: &'a Program,
    parents: Parents,
    calls: CallGraph,
    initialising: FxHashSet<FunctionId>,
    /// The functions that wait, if pending sends are to be told from the source.
    waiting: Option<FxHashSet<FunctionId>>,
    send_is_pending: bool,
    levels: &'a Levels,
    /// The calls that lead here, and the level if the last of them enters one.
    path: Vec<InstructionId>,
    level: Option<&'a Level>,
    /// How many OpenMP constructs and other calls in a recursion lie around. Nothing is announced inside those.
    sealed: usize,
}

/// Each site comes with its call path. Without `waits_are_known`, a nonblocking send counts as pending up to the next
/// wait in program order.
pub(super) fn outline(
    program: &Program,
    sites: Vec<(usize, Vec<InstructionId>)>,
    levels: &Levels,
    waits_are_known: bool,
) -> Vec<Structure> {
    let mut root = SitesBelow::default();
    for (site, path) in sites {
        path.into_iter().fold(&mut root, |paths, call| paths.below.entry(call).or_default()).here.push(site);
    }
    let calls = CallGraph::by_name(program);
    let callers_of = |is_meant: fn(Kind) -> bool| {
        calls.leading_to(|function| mpi::lookup(&program[function].name).is_some_and(|known| is_meant(known.kind)))
    };
    let mut outliner = Outliner {
        program,
        parents: Parents::new(program),

        initialising: callers_of(|kind| kind == Kind::Init),
        waiting: (!waits_are_known).then(|| callers_of(|kind| matches!(kind, Kind::Wait(_) | Kind::Test(_)))),
        calls,
        send_is_pending: false,
        levels,
        path: Vec::new(),
        level: None,
        sealed: 0,
    };
    let mut shapes: Vec<Structure> = root.here.iter().map(|&site| Structure::Site(site)).collect();
    shapes.extend(outliner.callees(root).into_iter().map(Structure::Scope));
    shapes
}

/// Nests what follows a label or a possible skip, so that no phase starts outside it and is cut inside it.
fn nested(pieces: Vec<OutlinePiece>) -> Vec<Structure> {
    let (mut reversed, mut has_sites) = (Vec::new(), false);
    for piece in pieces.into_iter().rev() {
        let mut rest = || reversed.drain(..).rev().collect();
        let shape = match piece {
            OutlinePiece::Shape(shape) => shape,
            OutlinePiece::Label if has_sites => Structure::Loop(rest()),
            OutlinePiece::MaySkip if has_sites => Structure::Branch(vec![rest()]),
            OutlinePiece::Label | OutlinePiece::MaySkip => continue,
        };
        has_sites = has_sites || !sites_in(std::slice::from_ref(&shape)).is_empty();
        reversed.push(shape);
    }
    reversed.reverse();
    reversed
}

impl Outliner<'_> {
    /// The body of each function that a call reaches: several if it goes through a pointer.
    fn callees(&mut self, paths: SitesBelow) -> Vec<Vec<Structure>> {
        let mut by_function: IndexMap<Option<FunctionId>, SitesBelow> = IndexMap::new();
        for (call, below) in paths.below {
            let function = self.parents.block(call).map(|block| self.parents.function(block));
            by_function.entry(function).or_default().below.insert(call, below);
        }
        by_function.into_iter().map(|(function, paths)| self.body(function, paths)).collect()
    }

    fn body(&mut self, function: Option<FunctionId>, mut paths: SitesBelow) -> Vec<Structure> {
        let mut pieces = Vec::new();
        if let Some((function, definition)) = function.and_then(|id| Some((id, self.program[id].definition()?))) {
            let outer = std::mem::replace(&mut self.level, self.levels.get(&self.path));
            let is_in_recursion = outer.is_some() || self.calls.is_recursive(function);
            let seal =
                is_in_recursion && self.level.is_none() || self.program.sources.is_system(self.program[function].span);
            self.sealed += usize::from(seal);
            self.region(definition.root, false, &mut paths, &mut pieces);
            self.sealed -= usize::from(seal);
            self.level = outer;
        }
        for (call, below) in paths.below {
            self.call(call, Some(below), &mut pieces);
        }
        nested(pieces)
    }

    /// `stands_alone` tells whether the region is where a statement of its own could be put before it.
    fn region(&mut self, id: RegionId, stands_alone: bool, paths: &mut SitesBelow, pieces: &mut Vec<OutlinePiece>) {
        let program = self.program;
        let region = &program[id];
        let holds_statements = matches!(region.statement, Some(Statement::Compound | Statement::Labelled));
        if stands_alone && region.statement.is_some() && !holds_statements && self.sealed == 0 && !self.send_is_pending
        {
            let (position, level) =
                (Some(program.sources.position(region.span)), self.level.map(|it| (id, it.clone())));
            pieces.push(OutlinePiece::Shape(Structure::Start(PhaseStart { position, level })));
        }
        let seal = region.pragmas.iter().any(|pragma| pragma.text.trim_start().starts_with("omp"));
        self.sealed += usize::from(seal);
        match &region.kind {
            RegionKind::Block(instructions) => {
                instructions.iter().for_each(|&call| self.call(call, paths.below.swap_remove(&call), pieces));
            }
            RegionKind::Sequence(children) => {
                children.iter().for_each(|&child| self.region(child, holds_statements, paths, pieces));
            }
            RegionKind::If { .. } => {
                let arms = region.children().into_iter().map(|arm| self.pieces_of(&[arm], arm, paths)).collect();
                branch(arms, pieces);
            }
            RegionKind::Loop(repeated) => {
                let turn = self.pieces_of(&region.children(), repeated.body, paths);
                pieces.push(OutlinePiece::Shape(Structure::Loop(nested(turn))));
            }
            RegionKind::Switch { body, .. } => {
                let mut arms = vec![Vec::new()];
                for piece in self.pieces_of(&[*body], *body, paths) {
                    match (piece, arms.last_mut()) {
                        (OutlinePiece::Label, _) | (_, None) => arms.push(Vec::new()),
                        (piece, Some(arm)) => arm.push(piece),
                    }
                }
                branch(arms, pieces);
            }
            RegionKind::Label(_) => pieces.push(OutlinePiece::Label),
            RegionKind::Continue | RegionKind::Return(None) => pieces.push(OutlinePiece::MaySkip),
            RegionKind::Return(Some(value)) => {
                if matches!(program[program.unconverted(*value)].kind, ExprKind::Int { value: 0, .. }) {
                    pieces.push(OutlinePiece::MaySkip);
                }
            }
            RegionKind::Goto(_) | RegionKind::Break => {}
        }
        self.sealed -= usize::from(seal);
    }

    fn pieces_of(&mut self, regions: &[RegionId], statement: RegionId, paths: &mut SitesBelow) -> Vec<OutlinePiece> {
        let mut pieces = Vec::new();
        regions.iter().for_each(|&region| self.region(region, region == statement, paths, &mut pieces));
        pieces
    }

    fn call(&mut self, instruction: InstructionId, paths: Option<SitesBelow>, pieces: &mut Vec<OutlinePiece>) {
        let callee = self.program[instruction].call().and_then(|call| self.program.direct_callee(call));
        let Some(paths) = paths else {
            if callee.is_some_and(|callee| self.initialising.contains(&callee)) {
                pieces.push(OutlinePiece::Shape(Structure::Fence));
            }
            self.send_is_pending &=
                !callee.zip(self.waiting.as_ref()).is_some_and(|(id, waiting)| waiting.contains(&id));
            return;
        };
        pieces.extend(paths.here.iter().map(|&site| OutlinePiece::Shape(Structure::Site(site))));
        let known = callee.and_then(|callee| mpi::lookup(&self.program[callee].name));
        let is_nonblocking =
            known.is_some_and(|it| it.kind == Kind::Start || it.makes_request() && !it.is_persistent());
        self.send_is_pending |= is_nonblocking && self.waiting.is_some();
        self.path.push(instruction);
        let mut bodies = self.callees(paths);
        let scope =
            if self.sealed == 0 && self.levels.contains_key(&self.path) { Structure::Level } else { Structure::Scope };
        self.path.pop();
        match bodies.len() {
            0 | 1 => pieces.extend(bodies.pop().map(|body| OutlinePiece::Shape(scope(body)))),
            _ => pieces.push(OutlinePiece::Shape(Structure::Branch(bodies))),
        }
    }
}

fn branch(arms: Vec<Vec<OutlinePiece>>, pieces: &mut Vec<OutlinePiece>) {
    let may_skip = arms.iter().flatten().any(|piece| matches!(piece, OutlinePiece::MaySkip));
    pieces.push(OutlinePiece::Shape(Structure::Branch(arms.into_iter().map(nested).collect())));
    pieces.extend(may_skip.then_some(OutlinePiece::MaySkip));
}

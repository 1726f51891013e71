//! Who calls whom, and which functions call each other in a circle.

use petgraph::Direction;
use petgraph::graphmap::DiGraphMap;
use rustc_hash::FxHashSet;

use super::Flow;
use crate::ir::*;

/// It holds the functions without source too, which call nothing.
pub struct CallGraph {
    graph: DiGraphMap<FunctionId, ()>,
    cycles: Vec<Vec<FunctionId>>,
    recursive: FxHashSet<FunctionId>,
}

impl CallGraph {
    fn new<'p>(
        program: &Program,
        definitions: impl Iterator<Item = (FunctionId, &'p Definition)>,
        callees: impl Fn(InstructionId, &Call) -> Vec<FunctionId>,
    ) -> CallGraph {
        let mut graph = DiGraphMap::new();
        for (function, definition) in definitions {
            graph.add_node(function);
            graph.extend(
                program
                    .calls_in(definition.root)
                    .flat_map(|(id, call)| callees(id, call))
                    .map(|callee| (function, callee)),
            );
        }
        let cycles = petgraph::algo::kosaraju_scc(&graph);
        let is_circle = |cycle: &&Vec<FunctionId>| cycle.len() > 1 || graph.contains_edge(cycle[0], cycle[0]);
        let recursive = cycles.iter().filter(is_circle).flatten().copied().collect();
        CallGraph { graph, cycles, recursive }
    }

    /// Of all functions, by the calls that name their callee.
    pub fn by_name(program: &Program) -> CallGraph {
        CallGraph::new(program, program.definitions(), |_, call| program.direct_callee(call).into_iter().collect())
    }

    /// Of all functions, by [`likely_callees`]. It needs no pointer analysis, and may miss a call through a cast pointer.
    pub fn by_type(program: &Program) -> CallGraph {
        let passed_around = functions_passed_around(program);
        CallGraph::new(program, program.definitions(), |_, call| likely_callees(program, &passed_around, call))
    }

    /// Each function in one list with those that it calls and is called by. Callees come before their callers.
    pub fn cycles(&self) -> &[Vec<FunctionId>] {
        &self.cycles
    }

    pub fn is_recursive(&self, function: FunctionId) -> bool {
        self.recursive.contains(&function)
    }

    /// The functions that are wanted, and those that may call one of them at any remove.
    pub fn leading_to(&self, is_wanted: impl Fn(FunctionId) -> bool) -> FxHashSet<FunctionId> {
        self.closure(self.graph.nodes().filter(|&function| is_wanted(function)).collect(), Direction::Incoming)
    }

    /// These functions, and those that they may call at any remove.
    pub fn reached_from(&self, functions: Vec<FunctionId>) -> FxHashSet<FunctionId> {
        self.closure(functions, Direction::Outgoing)
    }

    fn closure(&self, mut pending: Vec<FunctionId>, direction: Direction) -> FxHashSet<FunctionId> {
        let mut found = FxHashSet::default();
        while let Some(function) = pending.pop() {
            if found.insert(function) {
                pending.extend(self.graph.neighbors_directed(function, direction));
            }
        }
        found
    }
}

impl Flow<'_> {
    /// Of the functions that can run, by [`Flow::callees`]. It misses no call that the program makes.
    pub fn call_graph(&self) -> &CallGraph {
        let build = || CallGraph::new(self.program, self.reachable_definitions(), |id, _| self.callees(id).to_vec());
        self.known.call_graph.get_or_init(build)
    }
}

/// The functions whose address is used for anything but a direct call, in ascending order.
pub fn functions_passed_around(program: &Program) -> Vec<FunctionId> {
    let called: FxHashSet<ExprId> = program.instructions.values().filter_map(|it| Some(it.call()?.callee)).collect();
    let named = program.exprs.iter().filter_map(|(id, expr)| match expr.kind {
        ExprKind::Function(function) if !called.contains(&id) => Some(function),
        _ => None,
    });
    let mut functions: Vec<FunctionId> = named.collect();
    functions.sort_unstable();
    functions.dedup();
    functions
}

/// The function that a call names, or else those of `passed_around` whose type is much that of the pointer.
pub fn likely_callees(program: &Program, passed_around: &[FunctionId], call: &Call) -> Vec<FunctionId> {
    let outline = |ty: TypeId| match &program.types[ty] {
        Type::Function { result, parameters, .. } => Some((program.types.size(*result), parameters.as_ref()?.len())),
        _ => None,
    };
    let called = if let Type::Pointer(ty) = program.types[program[call.callee].ty] { outline(ty) } else { None };
    let fits = |function: &FunctionId| called.zip(outline(program[*function].ty)).is_none_or(|(a, b)| a == b);
    match program[program.unconverted(call.callee)].kind {
        ExprKind::Function(function) => vec![function],
        _ => passed_around.iter().copied().filter(fits).collect(),
    }
}

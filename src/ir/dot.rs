//! The CDFG in Graphviz's language.
//!
//! A function is a cluster, and so is each loop in it: the loop's super-node. A box is a basic block with its
//! instructions, and a diamond is a decision. Solid edges are control flow. A dashed edge is data flow: it leads from
//! a block that assigns a scalar variable to a block or decision that this value can reach and that reads it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use petgraph::visit::{Dfs, EdgeRef};
use rustc_hash::{FxHashMap, FxHashSet};

use super::*;

/// Longer lines are cut, since a box is as wide as its longest.
const LINE_WIDTH: usize = 100;

pub fn dot(program: &Program, functions: &[FunctionId]) -> String {
    let (printer, parents) = (Printer::new(program), Parents::new(program));
    let mut out = "digraph cdfg {\n  graph [fontname=monospace];\n  node [fontname=monospace, shape=box];\n".to_owned();
    out.push_str("  edge [fontname=monospace];\n");
    for &function in functions {
        if let Some(definition) = program[function].definition() {
            let cfg = Cfg::new(program, definition);
            let drawing =
                Drawing { program, printer: &printer, parents: &parents, function, blocks: blocks(program, &cfg), cfg };
            drawing.write(&mut out);
        }
    }
    out + "}\n"
}

/// The text as the inside of a quoted label.
fn escaped(text: &str) -> String {
    let mut short: String = text.chars().filter(|letter| !letter.is_control()).take(LINE_WIDTH).collect();
    short.extend(text.chars().nth(LINE_WIDTH).map(|_| '…'));
    short.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

/// Whether a node of the CFG does something.
fn is_drawn(program: &Program, cfg: &Cfg, id: CfgNodeId) -> bool {
    match cfg.graph[id] {
        CfgNode::Enter(region) => id == cfg.entry || matches!(program[region].kind, RegionKind::Return(_)),
        CfgNode::Leave(_) => false,
        CfgNode::Instruction(_) | CfgNode::Decide(_) | CfgNode::Exit => true,
    }
}

/// The first node from `id` on that does something. `None` in a circle of bare jumps.
fn next_drawn(program: &Program, cfg: &Cfg, id: CfgNodeId) -> Option<CfgNodeId> {
    let onwards = std::iter::successors(Some(id), |&id| cfg.successors(id).next());
    onwards.take(cfg.graph.node_count()).find(|&id| is_drawn(program, cfg, id))
}

/// A run of instructions, or a single node of another kind.
struct DrawnBlock {
    nodes: Vec<CfgNodeId>,
    /// Each with the first node of the block that it leads to.
    exits: Vec<(CfgEdge, CfgNodeId)>,
}

/// The reachable blocks, by their first node.
fn blocks(program: &Program, cfg: &Cfg) -> BTreeMap<CfgNodeId, DrawnBlock> {
    let (mut blocks, mut entries) = (BTreeMap::new(), FxHashMap::<CfgNodeId, usize>::default());
    let mut search = Dfs::new(&cfg.graph, cfg.entry);
    let mut order = Vec::new();
    while let Some(id) = search.next(&cfg.graph) {
        if is_drawn(program, cfg, id) {
            let exits =
                cfg.graph.edges(id).filter_map(|edge| Some((*edge.weight(), next_drawn(program, cfg, edge.target())?)));
            let exits: Vec<_> = exits.collect();
            exits.iter().for_each(|&(_, target)| *entries.entry(target).or_default() += 1);
            blocks.insert(id, DrawnBlock { nodes: vec![id], exits });
            order.push(id);
        }
    }
    let is_instruction = |id: CfgNodeId| matches!(cfg.graph[id], CfgNode::Instruction(_));
    for first in order.into_iter().filter(|&id| is_instruction(id)) {
        let Some(mut block) = blocks.remove(&first) else { continue };
        while let [(_, next)] = block.exits[..]
            && is_instruction(next)
            && entries[&next] == 1
            && let Some(joined) = blocks.remove(&next)
        {
            block.nodes.extend(joined.nodes);
            block.exits = joined.exits;
        }
        blocks.insert(first, block);
    }
    blocks
}

struct Drawing<'a> {
    program: &'a Program,
    printer: &'a Printer<'a>,
    parents: &'a Parents,
    function: FunctionId,
    cfg: Cfg,
    blocks: BTreeMap<CfgNodeId, DrawnBlock>,
}

impl Drawing<'_> {
    fn name(&self, id: CfgNodeId) -> String {
        format!("f{}_{}", u32::from(self.function.into_raw()), id.index())
    }

    fn region_of(&self, id: CfgNodeId) -> Option<RegionId> {
        match self.cfg.graph[id] {
            CfgNode::Enter(region) | CfgNode::Decide(region) | CfgNode::Leave(region) => Some(region),
            CfgNode::Instruction(instruction) => self.parents.block(instruction),
            CfgNode::Exit => None,
        }
    }

    /// The loops around a node, outermost first.
    fn loops(&self, id: CfgNodeId) -> Vec<RegionId> {
        let around = self.region_of(id).into_iter().flat_map(|region| self.parents.ancestors(region));
        let mut loops: Vec<_> =
            around.filter(|&region| matches!(self.program[region].kind, RegionKind::Loop(_))).collect();
        loops.reverse();
        loops
    }

    fn write(&self, out: &mut String) {
        let (function, sources) = (&self.program[self.function], &self.program.sources);
        let title = escaped(&format!("{} ({})", function.name, sources.position(function.span)));
        let _ = writeln!(out, "  subgraph cluster_{} {{\n  label=\"{title}\";", self.name(self.cfg.entry));
        let mut nested: Vec<(Vec<RegionId>, CfgNodeId)> = self.blocks.keys().map(|&id| (self.loops(id), id)).collect();
        nested.sort();
        let mut open: &[RegionId] = &[];
        for (loops, id) in &nested {
            let shared = open.iter().zip(loops).take_while(|(one, other)| one == other).count();
            out.push_str(&"  }\n".repeat(open.len() - shared));
            for &region in &loops[shared..] {
                let (number, line) = (u32::from(region.into_raw()), sources.position(self.program[region].span).line);
                let _ = writeln!(
                    out,
                    "  subgraph cluster_loop{number} {{\n  label=\"loop at line {line}\"; style=rounded;"
                );
            }
            open = loops;
            let _ = writeln!(out, "    {} [{}];", self.name(*id), self.attributes(*id));
        }
        out.push_str(&"  }\n".repeat(open.len() + 1));
        for (&id, block) in &self.blocks {
            for &(edge, target) in &block.exits {
                let _ = writeln!(
                    out,
                    "  {} -> {} [label=\"{}\"];",
                    self.name(id),
                    self.name(target),
                    self.edge_label(id, edge)
                );
            }
        }
        for ((from, to), names) in self.data_flow() {
            let (from, to, names) = (self.name(from), self.name(to), escaped(&Vec::from_iter(names).join(", ")));
            let _ = writeln!(
                out,
                "  {from} -> {to} [label=\"{names}\", style=dashed, color=gray, fontcolor=gray, constraint=false];"
            );
        }
    }

    fn attributes(&self, id: CfgNodeId) -> String {
        let tested = |region: RegionId| self.program[region].expr().map(|expr| escaped(&self.printer.expr(expr)));
        match self.cfg.graph[id] {
            _ if id == self.cfg.entry => "label=\"entry\", shape=oval".to_owned(),
            CfgNode::Exit | CfgNode::Leave(_) => "label=\"exit\", shape=oval".to_owned(),
            CfgNode::Enter(region) => format!("label=\"return {}\"", tested(region).unwrap_or_default()),
            CfgNode::Decide(region) => format!("label=\"{}\", shape=diamond", tested(region).unwrap_or("1".to_owned())),
            CfgNode::Instruction(_) => {
                let callees =
                    self.instructions(id).filter_map(|each| self.program.direct_callee(self.program[each].call()?));
                let calls_mpi = callees.into_iter().any(|callee| self.program[callee].name.starts_with("MPI_"));
                let lines: String =
                    self.instructions(id).map(|each| escaped(&self.printer.instruction(each)) + "\\l").collect();
                format!("label=\"{lines}\"{}", if calls_mpi { ", style=filled, fillcolor=lightyellow" } else { "" })
            }
        }
    }

    fn instructions(&self, block: CfgNodeId) -> impl Iterator<Item = InstructionId> + '_ {
        self.blocks[&block].nodes.iter().filter_map(|&id| match self.cfg.graph[id] {
            CfgNode::Instruction(instruction) => Some(instruction),
            _ => None,
        })
    }

    fn edge_label(&self, from: CfgNodeId, edge: CfgEdge) -> String {
        match (edge, self.region_of(from).map(|region| &self.program[region].kind)) {
            (CfgEdge::Case(index), Some(RegionKind::Switch { cases, .. })) => {
                match cases[index].values.clone().into_inner() {
                    (low, high) if low == high => low.to_string(),
                    (low, high) => format!("{low} ... {high}"),
                }
            }
            (CfgEdge::True, _) => "true".to_owned(),
            (CfgEdge::False, _) => "false".to_owned(),
            (CfgEdge::Default, _) => "default".to_owned(),
            _ => String::new(),
        }
    }

    /// The variables that a block reads before it assigns them, and those that it assigns, each with a place of it.
    fn reads_and_writes(&self, block: CfgNodeId) -> (FxHashSet<VariableId>, BTreeMap<VariableId, PlaceId>) {
        let whole = |place: PlaceId| match self.program[place].kind {
            PlaceKind::Variable(variable) => Some(variable),
            _ => None,
        };
        let (mut reads, mut writes) = (FxHashSet::default(), BTreeMap::new());
        if !matches!(self.cfg.graph[block], CfgNode::Instruction(_)) {
            let tested = self.region_of(block).and_then(|region| self.program[region].expr());
            reads.extend(tested.into_iter().flat_map(|expr| self.program.loads(expr)).filter_map(whole));
        }
        for instruction in self.instructions(block).map(|instruction| &self.program[instruction]) {
            let operands = instruction
                .inputs()
                .into_iter()
                .map(DataNode::from)
                .chain(instruction.outputs().iter().map(|&place| place.into()));
            let loaded = operands.flat_map(|node| self.program.loads(node)).filter_map(whole);
            reads.extend(loaded.filter(|variable| !writes.contains_key(variable)));
            writes.extend(instruction.outputs().iter().filter_map(|&place| Some((whole(place)?, place))));
        }
        (reads, writes)
    }

    /// The names of the variables that flow from one block to another.
    fn data_flow(&self) -> BTreeMap<(CfgNodeId, CfgNodeId), BTreeSet<String>> {
        let accesses: BTreeMap<_, _> = self.blocks.keys().map(|&id| (id, self.reads_and_writes(id))).collect();
        let successors = |id: CfgNodeId| self.blocks[&id].exits.iter().map(|&(_, target)| target);
        let mut flows: BTreeMap<_, BTreeSet<String>> = BTreeMap::new();
        for (&writer, (_, writes)) in &accesses {
            for (variable, &place) in writes {
                let (mut pending, mut seen) = (Vec::from_iter(successors(writer)), FxHashSet::default());
                while let Some(block) = pending.pop() {
                    let (reads, overwritten) = &accesses[&block];
                    if !seen.insert(block) {
                        continue;
                    }
                    if reads.contains(variable) {
                        flows.entry((writer, block)).or_default().insert(self.printer.place(place));
                    }
                    if !overwritten.contains_key(variable) {
                        pending.extend(successors(block));
                    }
                }
            }
        }
        flows
    }
}

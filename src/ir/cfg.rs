//! The control flow of one function as a graph, with jumps resolved.
//!
//! A node is one instruction or one decision, so that a question about "every path from here to there" is a walk.
//! Each region has an `Enter` and a `Leave` node. `Leave` is reached only by falling off the region's end or, for a
//! loop or switch, by `break`. A call of a `noreturn` function has no successor.

use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;

use super::*;

pub type CfgNodeId = NodeIndex;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CfgNode {
    /// For a `Return`, this is where its value is evaluated.
    Enter(RegionId),
    Instruction(InstructionId),
    /// Evaluates the condition of an `If` or a `Loop`, or the value of a `Switch`.
    Decide(RegionId),
    Leave(RegionId),
    /// The function returns.
    Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CfgEdge {
    Next,
    True,
    False,
    /// Case number so-and-so of a switch.
    Case(usize),
    Default,
}

#[derive(Debug)]
pub struct Cfg {
    pub graph: DiGraph<CfgNode, CfgEdge>,
    pub entry: CfgNodeId,
    pub exit: CfgNodeId,
    ids: FxHashMap<CfgNode, CfgNodeId>,
}

/// Where `break` and `continue` lead.
#[derive(Clone, Copy)]
struct JumpTargets {
    broken: CfgNode,
    continued: CfgNode,
}

impl Cfg {
    pub fn new(program: &Program, definition: &Definition) -> Cfg {
        let labels = program.regions_in(definition.root).filter_map(|region| match program[region].kind {
            RegionKind::Label(label) => Some((label, CfgNode::Enter(region))),
            _ => None,
        });
        let empty = Cfg { graph: DiGraph::new(), entry: 0.into(), exit: 0.into(), ids: FxHashMap::default() };
        let mut builder = CfgBuilder { program, labels: labels.collect(), cfg: empty };
        builder.cfg.entry = builder.node(CfgNode::Enter(definition.root));
        builder.region(definition.root, JumpTargets { broken: CfgNode::Exit, continued: CfgNode::Exit });
        builder.next(CfgNode::Leave(definition.root), CfgNode::Exit);
        builder.cfg.exit = builder.node(CfgNode::Exit);
        builder.cfg
    }

    /// Panics if the node belongs to another function.
    pub fn id(&self, node: CfgNode) -> CfgNodeId {
        self.ids[&node]
    }

    pub fn successors(&self, id: CfgNodeId) -> impl Iterator<Item = CfgNodeId> + '_ {
        self.graph.neighbors_directed(id, Direction::Outgoing)
    }
}

struct CfgBuilder<'a> {
    program: &'a Program,
    labels: FxHashMap<LabelId, CfgNode>,
    cfg: Cfg,
}

impl CfgBuilder<'_> {
    fn node(&mut self, node: CfgNode) -> CfgNodeId {
        *self.cfg.ids.entry(node).or_insert_with(|| self.cfg.graph.add_node(node))
    }

    fn edge(&mut self, from: CfgNode, to: CfgNode, edge: CfgEdge) {
        let (from, to) = (self.node(from), self.node(to));
        self.cfg.graph.add_edge(from, to, edge);
    }

    fn next(&mut self, from: CfgNode, to: CfgNode) {
        self.edge(from, to, CfgEdge::Next);
    }

    /// Adds a part that may be absent, leading to `after`, and gives the node at which it starts.
    fn part(&mut self, region: Option<RegionId>, after: CfgNode, jumps: JumpTargets) -> CfgNode {
        let Some(region) = region else { return after };
        self.region(region, jumps);
        self.next(CfgNode::Leave(region), after);
        CfgNode::Enter(region)
    }

    fn region(&mut self, region: RegionId, jumps: JumpTargets) {
        let (enter, decide, leave) = (CfgNode::Enter(region), CfgNode::Decide(region), CfgNode::Leave(region));
        self.node(leave);
        let first = match &self.program[region].kind {
            RegionKind::Block(instructions) => {
                instructions.iter().rev().fold(leave, |after, &instruction| self.instruction(instruction, after))
            }
            RegionKind::Sequence(children) => {
                children.iter().rev().fold(leave, |after, &child| self.part(Some(child), after, jumps))
            }
            RegionKind::If { then, otherwise, .. } => {
                for (arm, edge) in [(Some(*then), CfgEdge::True), (*otherwise, CfgEdge::False)] {
                    let start = self.part(arm, leave, jumps);
                    self.edge(decide, start, edge);
                }
                decide
            }
            RegionKind::Loop(looped) => {
                let head = self.part(looped.head, decide, jumps);
                let step = self.part(looped.step, head, jumps);
                let body = self.part(Some(looped.body), step, JumpTargets { broken: leave, continued: step });
                self.edge(decide, body, CfgEdge::True);
                if looped.condition.is_some() {
                    self.edge(decide, leave, CfgEdge::False);
                }
                if looped.body_first { body } else { head }
            }
            RegionKind::Switch { cases, default, body, .. } => {
                self.part(Some(*body), leave, JumpTargets { broken: leave, ..jumps });
                for (index, case) in cases.iter().enumerate() {
                    self.edge(decide, self.labels[&case.label], CfgEdge::Case(index));
                }
                self.edge(decide, default.map_or(leave, |label| self.labels[&label]), CfgEdge::Default);
                decide
            }
            RegionKind::Label(_) => leave,
            RegionKind::Goto(label) => self.labels[label],
            RegionKind::Break => jumps.broken,
            RegionKind::Continue => jumps.continued,
            RegionKind::Return(_) => CfgNode::Exit,
        };
        self.next(enter, first);
    }

    fn instruction(&mut self, instruction: InstructionId, after: CfgNode) -> CfgNode {
        let node = CfgNode::Instruction(instruction);
        self.node(node);
        let callee = self.program[instruction].call().and_then(|call| self.program.direct_callee(call));
        if !callee.is_some_and(|callee| self.program[callee].noreturn) {
            self.next(node, after);
        }
        node
    }
}

//! Whether the value of a variable that no pointer reaches can still be read.

use std::cell::RefCell;
use std::rc::Rc;

use petgraph::Direction;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::flow::Flow;
use crate::ir::*;

/// Of one function. A question costs as much as the variable's live range, however long the function is.
pub struct Liveness {
    cfg: Rc<Cfg>,
    readers: FxHashMap<VariableId, Vec<CfgNodeId>>,
    assignments: FxHashSet<(VariableId, CfgNodeId)>,
    ranges: RefCell<FxHashMap<VariableId, Rc<LiveRange>>>,
}

/// The nodes before which a variable is live, each with whether it reads the variable itself.
type LiveRange = FxHashMap<CfgNodeId, bool>;

fn operands(program: &Program, node: CfgNode) -> Vec<Node> {
    match node {
        CfgNode::Instruction(id) => {
            let outputs = program[id].outputs().iter().map(|&it| it.into());
            program[id].inputs().into_iter().map(Node::from).chain(outputs).collect()
        }
        CfgNode::Enter(region) if !matches!(program[region].kind, RegionKind::Return(_)) => Vec::new(),
        CfgNode::Enter(region) | CfgNode::Decide(region) => {
            program[region].expr().map(Node::from).into_iter().collect()
        }
        CfgNode::Leave(_) | CfgNode::Exit => Vec::new(),
    }
}

/// The variables of whose old values nothing is left after an instruction.
fn assigned<'a>(program: &'a Program, instruction: &'a Instruction) -> impl Iterator<Item = VariableId> + 'a {
    let whole = instruction.outputs().iter().filter_map(|&place| match program[place].kind {
        PlaceKind::Variable(variable) => Some(variable),
        _ => None,
    });
    whole.chain(if let InstructionKind::Declare { variable, .. } = instruction.kind { Some(variable) } else { None })
}

impl Liveness {
    pub fn new(flow: &Flow, definition: &Definition) -> Liveness {
        let (program, cfg) = (flow.program, flow.cfg(definition));
        let (mut readers, mut assignments) = (FxHashMap::<_, Vec<_>>::default(), FxHashSet::default());
        for id in cfg.graph.node_indices() {
            let loads = operands(program, cfg.graph[id]).into_iter().flat_map(|operand| program.loads(operand));
            loads
                .filter_map(|place| program.root_variable(place))
                .for_each(|it| readers.entry(it).or_default().push(id));
            match cfg.graph[id] {
                CfgNode::Enter(region) => {
                    flow.read_by_clauses(region).into_iter().for_each(|it| readers.entry(it).or_default().push(id))
                }
                CfgNode::Instruction(instruction) => {
                    // A thread's copy ends with its construct, and the old value is then back.
                    let is_declaration = matches!(program[instruction].kind, InstructionKind::Declare { .. });
                    let is_own = |&variable: &VariableId| is_declaration || flow.paths().sets(instruction, variable);
                    assignments.extend(assigned(program, &program[instruction]).filter(is_own).map(|it| (it, id)))
                }
                _ => {}
            }
        }
        Liveness { cfg, readers, assignments, ranges: RefCell::default() }
    }

    fn range(&self, variable: VariableId) -> Rc<LiveRange> {
        let find = || {
            let mut pending = self.readers.get(&variable).cloned().unwrap_or_default();
            let mut range: LiveRange = pending.iter().map(|&reader| (reader, true)).collect();
            while let Some(id) = pending.pop() {
                for earlier in self.cfg.graph.neighbors_directed(id, Direction::Incoming) {
                    if !self.assignments.contains(&(variable, earlier)) && !range.contains_key(&earlier) {
                        range.insert(earlier, false);
                        pending.push(earlier);
                    }
                }
            }
            Rc::new(range)
        };
        self.ranges.borrow_mut().entry(variable).or_insert_with(find).clone()
    }

    /// Whether some path from `from` reads a variable before it assigns it.
    pub fn is_live(&self, variable: VariableId, from: CfgNode) -> bool {
        self.range(variable).contains_key(&self.cfg.id(from))
    }

    /// The same, of the paths that have not come to `end` by then.
    pub fn is_read_before(&self, variable: VariableId, from: CfgNode, end: CfgNode) -> bool {
        let range = self.range(variable);
        let (mut pending, mut seen) = (vec![self.cfg.id(from)], FxHashSet::default());
        while let Some(id) = pending.pop() {
            match range.get(&id).filter(|_| self.cfg.graph[id] != end && seen.insert(id)) {
                Some(true) => return true,
                Some(false) => pending.extend(self.cfg.successors(id)),
                None => {}
            }
        }
        false
    }
}

//! An edit moves the lines below it, and so changes `__LINE__` there. That may show in a message, and nowhere else.

use std::cell::{OnceCell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::decision::Ruling;
use super::round::Round;
use super::sharing::readers;
use super::{Rule, Transformation};
use crate::flow::{Actions, Callee, Flow, Footprint, KnownFacts};
use crate::front::{HeldSwitches, Loaded, Variations, Widened};
use crate::ir::*;
use crate::mpi::{Kind, LibcArgument};

pub struct LineNumbers<'a> {
    round: Round<'a>,
    flow: Flow<'a>,
    variations: Option<&'a Variations<'a>>,
    widened: OnceCell<Option<Widened>>,
    widened_facts: Rc<KnownFacts>,
    /// For each file, where its last use ends that decides something.
    last_uses: RefCell<FxHashMap<Arc<Path>, Option<usize>>>,
}

impl<'a> LineNumbers<'a> {
    pub fn new(round: Round<'a>, flow: Flow<'a>, variations: Option<&'a Variations<'a>>) -> LineNumbers<'a> {
        let (widened, widened_facts, last_uses) = Default::default();
        LineNumbers { round, flow, variations, widened, widened_facts, last_uses }
    }

    pub fn objection(&self, transformation: &Transformation) -> Option<Ruling> {
        transformation.edits.iter().chain(&transformation.shared_edits).find_map(|edit| {
            let last =
                *self.last_uses.borrow_mut().entry(edit.file.clone()).or_insert_with(|| self.last_use(&edit.file));
            let (file, last) = (self.round.draft.get(&edit.file)?, last.filter(|&last| edit.bytes.start < last)?);
            let reason =
                "it would change `__LINE__` below, whose value the program computes or communicates with".into();
            let blocker = (last <= file.text().len()).then(|| file.position(file.origin(last - 1).offset()));
            Some(Ruling::Left { rule: Rule::LineNumber, reason, blocker })
        })
    }

    fn last_use(&self, file: &Path) -> Option<usize> {
        let (loaded, units) = (self.round.loaded, readers(self.round.draft, self.round.loaded, file));
        let uses = |loaded: &Loaded| {
            let of_unit =
                |&unit: &u32| loaded.line_numbers(unit, file).into_iter().map(move |(token, end)| (end, unit, token));
            units.iter().flat_map(of_unit).collect::<Vec<_>>()
        };
        let own = uses(loaded);
        let others = self.variations.filter(|it| it.have_line_numbers() || !own.is_empty() && it.exist());
        let widened = others.and_then(|it| self.widened.get_or_init(|| it.widen(&HeldSwitches::new(), false)).as_ref());
        let in_others = widened.and_then(|Widened { loaded, .. }| {
            last_deciding(&Flow::knowing(&loaded.program, self.widened_facts.clone()), uses(loaded), false)
        });
        last_deciding(&self.flow, own, true).max(in_others)
    }
}

/// Of uses with their ends, units and tokens. `is_whole` tells that a use which is no value in the program made a type
/// or a constant, and was not left out with its function.
fn last_deciding(flow: &Flow, mut uses: Vec<(usize, u32, u32)>, is_whole: bool) -> Option<usize> {
    uses.sort_unstable_by(|one, other| other.cmp(one));
    let decides = |uses: &[(usize, u32, u32)]| !uses.is_empty() && Spread::decides(flow, uses, is_whole);
    let counts: Vec<usize> = (1..=uses.len()).collect();
    decides(&uses).then(|| uses[counts.partition_point(|&count| !decides(&uses[..count]))].0)
}

/// Where the numbers of lines get to, in any order of the instructions.
struct Spread<'a> {
    flow: &'a Flow<'a>,
    sources: FxHashSet<ExprId>,
    memory: Footprint,
    variables: FxHashSet<VariableId>,
    results: FxHashSet<FunctionId>,
    /// The functions that get one among their further arguments.
    lists: FxHashSet<FunctionId>,
    stored: FxHashSet<PlaceId>,
    /// The pointers through which the C library writes one, as in the text of a message.
    filled: FxHashSet<ExprId>,
}

impl Spread<'_> {
    fn decides(flow: &Flow, uses: &[(usize, u32, u32)], is_whole: bool) -> bool {
        let program = flow.program;
        let tokens: std::collections::BTreeSet<(u32, u32)> =
            uses.iter().map(|&(_, unit, token)| (unit, token)).collect();
        let held = |span: Span| tokens.range((span.unit, span.first)..=(span.unit, span.last.max(span.first)));
        let is_leaf = |expr: &Expr| match &expr.kind {
            ExprKind::Unmodelled { operands, .. } => operands.is_empty(),
            kind => matches!(kind, ExprKind::Int { .. } | ExprKind::Float(_)) && program.types[expr.ty] != Type::Void,
        };
        let sources = program.exprs.iter().filter(|(_, it)| is_leaf(it) && held(it.span).next().is_some());
        let (memory, variables, results, lists, stored, filled) = Default::default();
        let mut spread = Spread {
            flow,
            sources: sources.map(|(id, _)| id).collect(),
            memory,
            variables,
            results,
            lists,
            stored,
            filled,
        };
        let statements =
            program.regions.values().filter(|it| matches!(it.statement, Some(Statement::Expression | Statement::Jump)));
        let inputs = program
            .instructions
            .values()
            .map(|it| it.span)
            .chain(program.regions.values().filter_map(|it| Some(program[it.expr()?].span)));
        let used: FxHashSet<&(u32, u32)> = statements.map(|it| it.span).chain(inputs).flat_map(held).collect();
        if is_whole && used.len() < tokens.len() {
            return true;
        }
        loop {
            let before = spread.size();
            let initializers = program.variables.values().flat_map(|it| match &it.storage {
                Storage::Static { initializer } => &initializer[..],
                _ => &[],
            });
            if initializers.into_iter().any(|&id| spread.instruction(id, None))
                || program.definitions().any(|(function, definition)| spread.region(function, definition.root))
            {
                return true;
            }
            if spread.size() == before {
                return false;
            }
        }
    }

    fn size(&self) -> usize {
        self.variables.len() + self.results.len() + self.lists.len() + self.stored.len() + self.filled.len()
    }

    fn has(&self, node: impl Into<DataNode>) -> bool {
        let program = self.flow.program;
        program.nodes(node).any(|node| match node {
            DataNode::Expr(expr) => match program[expr].kind {
                ExprKind::Load(place) => {
                    matches!(program[place].kind, PlaceKind::Variable(it) if self.variables.contains(&it))
                        || !self.memory.is_empty() && self.flow.objects(place).overlaps(&self.memory)
                }
                _ => self.sources.contains(&expr),
            },
            DataNode::Place(_) => false,
        })
    }

    fn store(&mut self, place: PlaceId) {
        match self.flow.program[place].kind {
            PlaceKind::Variable(variable) => self.hold(variable),
            _ if self.stored.insert(place) => self.memory.union_with(&self.flow.objects(place)),
            _ => {}
        }
    }

    fn hold(&mut self, variable: VariableId) {
        if self.variables.insert(variable) && self.flow.program[variable].address_taken {
            self.memory
                .union_with(&Footprint::new(&self.flow.variable_objects(variable), crate::flow::ObjectPart::Any));
        }
    }

    /// Whether it decides something. What ends the job may use it at will.
    fn region(&mut self, function: FunctionId, region: RegionId) -> bool {
        let (flow, program) = (self.flow, self.flow.program);
        let has_mpi =
            || flow.region_effects(region).actions.any(Actions::SEND | Actions::RECEIVE | Actions::COLLECTIVE);
        if program[region].statement.is_some() && flow.is_reachable(function) && flow.fails(region) && !has_mpi() {
            return false;
        }
        match (&program[region].kind, program[region].expr().filter(|&it| self.has(it))) {
            (RegionKind::Return(_), Some(_)) => _ = self.results.insert(function),
            (_, Some(_)) if flow.is_reachable(function) && !self.only_prints(region) => return true,
            _ => {}
        }
        program[region].instructions().iter().any(|&id| self.instruction(id, Some(function)))
            || program[region].children().into_iter().any(|child| self.region(function, child))
    }

    fn only_prints(&self, region: RegionId) -> bool {
        let program = self.flow.program;
        let prints = |id: InstructionId| {
            let callee = program[id].call().filter(|it| it.result.is_none()).and_then(|it| program.direct_callee(it));
            callee.is_some_and(
                |it| matches!(Callee::of(program, it), Callee::Libc(known) if known.output && !known.input),
            )
        };
        let is_plain = |it: RegionId| {
            matches!(program[it].kind, RegionKind::Block(_) | RegionKind::Sequence(_) | RegionKind::If { .. })
        };
        program.regions_in(region).all(is_plain) && program.instructions_in(region).all(prints)
    }

    fn instruction(&mut self, id: InstructionId, function: Option<FunctionId>) -> bool {
        let (flow, instruction) = (self.flow, &self.flow.program[id]);
        if function.is_some_and(|it| !flow.is_reachable(it)) {
            return false;
        }
        if instruction.outputs().iter().any(|&place| self.has(place)) {
            return true;
        }
        let is_given = match &instruction.kind {
            InstructionKind::Call(call) => {
                let mut is_given = false;
                for &callee in flow.callees(id) {
                    let Some(gives) = self.call(call, callee) else { return true };
                    is_given |= gives;
                }
                is_given
            }
            InstructionKind::VaArg { .. } => !self.lists.is_empty(),
            _ => instruction.inputs().into_iter().any(|input| self.has(input)),
        };
        instruction.outputs().iter().filter(|_| is_given).for_each(|&place| self.store(place));
        false
    }

    /// Whether the result holds a line's number. `None` if the callee may decide something by one.
    fn call(&mut self, call: &Call, callee: FunctionId) -> Option<bool> {
        let (flow, program) = (self.flow, self.flow.program);
        let given: Vec<usize> = (0..call.arguments.len()).filter(|&at| self.has(call.arguments[at])).collect();
        let reaches =
            || !self.memory.is_empty() && call.arguments.iter().any(|&it| flow.points_to(it).overlaps(&self.memory));
        let names_file = |&argument: &ExprId| {
            program.variables_in(argument).any(|it| matches!(&program[it].storage, Storage::Literal(text) if text.ends_with(b".c\0") || text.ends_with(b".h\0")))
        };
        match Callee::of(program, callee) {
            Callee::Defined(definition) => {
                for at in given {
                    match definition.parameters.get(at) {
                        Some(&parameter) => self.hold(parameter),
                        None => _ = self.lists.insert(callee),
                    }
                }
                Some(self.results.contains(&callee))
            }
            Callee::Mpi(known) => (given.is_empty() && !reaches() || known.kind == Kind::Abort).then_some(false),
            Callee::Libc(known) if known.output || given.is_empty() && !reaches() => Some(false),
            Callee::Libc(known) if known.state.is_some() => None,
            Callee::Libc(known) => {
                let is_written =
                    |&at: &usize| matches!(known.argument(at), LibcArgument::Write(_) | LibcArgument::ReadWrite(_));
                for at in (0..call.arguments.len()).filter(is_written) {
                    if self.filled.insert(call.arguments[at]) {
                        self.memory.union_with(&flow.points_to(call.arguments[at]));
                    }
                }
                Some(true)
            }
            // With the name of its file, it is a place for a message.
            Callee::Unlisted | Callee::Missing => {
                (given.is_empty() || call.arguments.iter().any(names_file)).then_some(false)
            }
        }
    }
}

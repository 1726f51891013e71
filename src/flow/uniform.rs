//! Proves that all ranks hold the same value, or reach a statement equally often.
//!
//! Each claim rests on others, and a cycle of claims holds unless something on it varies. Pointers and handles count
//! as the same if every rank made them in the same way. A new communicator may yet be null on some ranks only, so it
//! counts as the same only while it is handed on, and not where something is decided by it.

use std::cell::RefCell;

use rustc_hash::FxHashSet;

use super::{Callee, Footprint, Paths, Point, has_directive, libc_callee};
use crate::ir::*;
use crate::mpi::{Answer, CollectiveOp, Kind, LibcArgument, Role, Trait};

/// A proof that needs more claims than this is given up.
const MOST_CLAIMS: usize = 20_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum UniformityClaim {
    Value(ExprId, Point),
    /// What the place holds, wherever its indices lead.
    Content(PlaceId, Point),
    /// The same, at any time.
    Memory(PlaceId),
    Pointee(ExprId),
    /// What the instruction stores, and where.
    Write(InstructionId),
    Parameter(VariableId),
    /// Ranks that call the region's function run the region equally often.
    Within(RegionId),
    /// All ranks run it equally often.
    Reached(RegionId),
}

/// In which sense ranks hold the same value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sameness {
    /// All members of a communicator hold its handle there. Other ranks may hold another, or null.
    Handle,
    /// All ranks come to the same decision by it.
    Decision,
}

/// `Err` tells where the ranks may part.
type UniformityProof = Result<(), Span>;

#[derive(Default)]
pub(super) struct ProvedClaims(RefCell<FxHashSet<(Sameness, UniformityClaim)>>);

/// A chain of more copies than this is not followed back to `MPI_COMM_WORLD`.
const MOST_COPIES: u32 = 8;

/// These hold of a program whose code is all at hand, and whose MPI calls succeed: see `Flow::errors_are_fatal`.
impl Paths<'_> {
    /// That all ranks run a region equally often.
    pub fn is_reached_by_all_ranks(&self, region: RegionId) -> UniformityProof {
        self.prove_for(Sameness::Decision, UniformityClaim::Reached(region))
    }

    /// That the ranks which come to a point together find the same value for an expression.
    pub fn is_same_on_all_ranks(&self, expr: ExprId, point: Point, sameness: Sameness) -> UniformityProof {
        self.prove_for(sameness, UniformityClaim::Value(expr, point))
    }

    /// The same of what a place holds, wherever its indices lead.
    pub fn holds_same_on_all_ranks(&self, place: PlaceId, point: Point, sameness: Sameness) -> UniformityProof {
        self.prove_for(sameness, UniformityClaim::Content(place, point))
    }

    /// Whether every rank is a member of a communicator.
    fn is_world(&self, communicator: ExprId, point: Point, depth: u32) -> bool {
        let is_given_world = |&id: &InstructionId| match self.program[id].kind {
            InstructionKind::Assign { value, .. } => self.is_world(value, CfgNode::Instruction(id), depth - 1),
            _ => false,
        };
        self.flow.holds_all_ranks(communicator)
            || match self.program[communicator].kind {
                ExprKind::Load(place)
                    if depth > 0 && !self.program[place].volatile && self.as_variable(place).is_some() =>
                {
                    self.reaching(place, point, 2).is_some_and(|it| {
                        !it.from_entry && it.others.is_empty() && it.definitions.iter().all(is_given_world)
                    })
                }
                _ => false,
            }
    }

    fn prove_for(&self, need: Sameness, claim: UniformityClaim) -> UniformityProof {
        let (mut pending, mut seen, mut premises) = (vec![(need, claim)], FxHashSet::default(), Vec::new());
        while let Some(next @ (need, claim)) = pending.pop() {
            if !self.flow.known.uniform.0.borrow().contains(&next) && seen.insert(next) {
                let need = if self.hands_on(claim) { need } else { Sameness::Decision };
                self.premises(claim, need, &mut premises)?;
                pending.extend(premises.drain(..).map(|premise| (need, premise)));
            }
            if seen.len() > MOST_CLAIMS {
                return Err(Span::default());
            }
        }
        self.flow.known.uniform.0.borrow_mut().extend(seen);
        Ok(())
    }

    /// Whether a claim decides nothing by the values that it rests on.
    fn hands_on(&self, claim: UniformityClaim) -> bool {
        let program = self.program;
        let decides = |node: DataNode| match node {
            DataNode::Expr(expr) => match program[expr].kind {
                ExprKind::Binary(op, ..) => op.is_comparison(),
                ExprKind::Unary(..) | ExprKind::Select { .. } => true,
                _ => false,
            },
            DataNode::Place(_) => false,
        };
        match claim {
            UniformityClaim::Value(expr, _) => !program.nodes(expr).any(decides),
            UniformityClaim::Within(_) | UniformityClaim::Reached(_) => false,
            _ => true,
        }
    }

    fn premises(&self, claim: UniformityClaim, need: Sameness, premises: &mut Vec<UniformityClaim>) -> UniformityProof {
        let (program, flow) = (self.program, self.flow);
        match claim {
            UniformityClaim::Value(expr, _) if program.nodes(expr).any(|node| self.shows_address(node)) => {
                return Err(program[expr].span);
            }
            UniformityClaim::Value(expr, point) => self.node_premises(expr.into(), point, premises),
            UniformityClaim::Content(place, _) if program[place].volatile => return Err(program[place].span),
            UniformityClaim::Content(place, point) => self.content_premises(place, point, premises)?,
            UniformityClaim::Memory(place) => self.memory_premises(&flow.objects(place), premises)?,
            UniformityClaim::Pointee(pointer) => self.memory_premises(&flow.points_to(pointer), premises)?,
            UniformityClaim::Write(id) => self.write_premises(id, need, premises)?,
            UniformityClaim::Parameter(variable) => {
                let Some((function, index)) = self.as_parameter(variable) else { return Ok(()) };
                // Launchers give each rank its own environment.
                if Some(function) == program.main && index > 1 {
                    return Err(program[variable].span);
                }
                for &id in self.callers(function)? {
                    let call =
                        program[id].call().filter(|&it| program.direct_callee(it).is_none_or(|it| it == function));
                    let argument = call.and_then(|call| call.arguments.get(index)).ok_or(program[id].span)?;
                    premises.push(UniformityClaim::Value(*argument, CfgNode::Instruction(id)));
                }
            }
            UniformityClaim::Within(region) => self.control_premises(region, premises)?,
            UniformityClaim::Reached(region) => {
                premises.push(UniformityClaim::Within(region));
                for &id in self.callers(flow.parents().function(region))? {
                    premises.extend(flow.parents().block(id).map(UniformityClaim::Reached));
                    premises.extend(
                        program[id].call().map(|call| UniformityClaim::Value(call.callee, CfgNode::Instruction(id))),
                    );
                }
            }
        }
        Ok(())
    }

    /// Whether it makes a number of an address, which each rank has its own of.
    fn shows_address(&self, node: DataNode) -> bool {
        let (program, DataNode::Expr(expr)) = (self.program, node) else { return false };
        let ExprKind::Convert(operand) = program[expr].kind else { return false };
        matches!([operand, expr].map(|it| &program.types[program[it].ty]), [Type::Pointer(_), Type::Int { .. }])
    }

    fn callers(&self, function: FunctionId) -> Result<&[InstructionId], Span> {
        let of_main = (Some(function) == self.program.main).then(|| self.flow.callers(function));
        self.flow.all_callers(function).or(of_main).ok_or(self.program[function].span)
    }

    fn node_premises(&self, node: DataNode, point: Point, premises: &mut Vec<UniformityClaim>) {
        premises.extend(self.program.loads(node).map(|place| UniformityClaim::Content(place, point)));
    }

    fn content_premises(&self, place: PlaceId, point: Point, premises: &mut Vec<UniformityClaim>) -> UniformityProof {
        let (Some(variable), Some(function)) = (self.program.root_variable(place), self.function_of(point)) else {
            premises.push(UniformityClaim::Memory(place));
            return Ok(());
        };
        let reaching = self.reaching(place, point, MOST_CLAIMS).ok_or(self.program[place].span)?;
        for &id in &reaching.others {
            let has_source = self.flow.callees(id).iter().any(|&callee| self.flow.is_reachable(callee));
            premises.extend(has_source.then_some(UniformityClaim::Memory(place)));
        }
        for &id in reaching.definitions.iter().chain(&reaching.others) {
            premises.extend(self.flow.parents().block(id).map(UniformityClaim::Within));
            let is_result =
                self.program[id].outputs().iter().any(|&it| self.program.root_variable(it) == Some(variable));
            if is_result || !self.flow.callees(id).iter().any(|&callee| self.flow.is_reachable(callee)) {
                premises.push(UniformityClaim::Write(id));
            }
        }
        match self.program[variable].storage {
            _ if !reaching.from_entry => {}
            Storage::Automatic(_) => premises.push(UniformityClaim::Parameter(variable)),
            Storage::External => return Err(self.program[place].span),
            _ => premises.extend(
                self.callers(function)?.iter().map(|&id| UniformityClaim::Content(place, CfgNode::Instruction(id))),
            ),
        }
        Ok(())
    }

    fn memory_premises(&self, memory: &Footprint, premises: &mut Vec<UniformityClaim>) -> UniformityProof {
        let mut variables = memory.entries().iter().filter_map(|&(object, _)| self.flow.variable_of(object));
        if let Some(foreign) = variables.find(|&it| matches!(self.program[it].storage, Storage::External)) {
            return Err(self.program[foreign].span);
        }
        for id in self.flow.writers(memory) {
            // A stream is written only in the library's own memory, which holds nothing that the program computes with.
            let only_prints = self.program[id]
                .call()
                .and_then(|call| libc_callee(self.program, call))
                .is_some_and(|it| it.output && !it.input);
            if !only_prints && !matches!(self.program[id].kind, InstructionKind::Declare { .. }) {
                premises.extend(
                    self.flow
                        .parents()
                        .block(id)
                        .into_iter()
                        .flat_map(|it| [UniformityClaim::Write(id), UniformityClaim::Reached(it)]),
                );
            }
        }
        let parameters = self.flow.reachable_definitions().flat_map(|(_, definition)| &definition.parameters);
        let is_held = |&&variable: &&VariableId| {
            self.program[variable].address_taken
                && self.place_of(variable).is_some_and(|it| self.flow.objects(it).overlaps(memory))
        };
        premises.extend(parameters.filter(is_held).map(|&variable| UniformityClaim::Parameter(variable)));
        Ok(())
    }

    fn write_premises(
        &self,
        id: InstructionId,
        need: Sameness,
        premises: &mut Vec<UniformityClaim>,
    ) -> UniformityProof {
        let (program, point) = (self.program, CfgNode::Instruction(id));
        for &output in program[id].outputs() {
            self.node_premises(output.into(), point, premises);
        }
        let call = match &program[id].kind {
            InstructionKind::Call(call) => call,
            InstructionKind::Asm { .. } | InstructionKind::VaArg { .. } => return Err(program[id].span),
            _ => {
                premises.extend(program[id].inputs().into_iter().map(|input| UniformityClaim::Value(input, point)));
                return Ok(());
            }
        };
        let is_world = |position: Option<usize>| {
            position.and_then(|it| call.arguments.get(it)).is_some_and(|&it| self.is_world(it, point, MOST_COPIES))
        };
        let mut depends_on_arguments = |is_read: &dyn Fn(usize) -> bool| {
            for (position, &argument) in call.arguments.iter().enumerate() {
                premises.push(UniformityClaim::Value(argument, point));
                premises.extend(is_read(position).then_some(UniformityClaim::Pointee(argument)));
            }
        };
        match Callee::of(program, program.direct_callee(call).ok_or(program[id].span)?) {
            Callee::Defined(definition) => {
                for region in program.regions_in(definition.root) {
                    if let RegionKind::Return(Some(value)) = program[region].kind {
                        premises.extend([
                            UniformityClaim::Value(value, CfgNode::Enter(region)),
                            UniformityClaim::Within(region),
                        ]);
                    }
                }
            }
            Callee::Libc(known)
                if known.input || known.output || known.outside || known.reads_errno || known.state.is_some() =>
            {
                return Err(program[id].span);
            }
            Callee::Libc(known) if known.allocates() => {}
            Callee::Libc(known) if (0..call.arguments.len()).any(|it| known.argument(it) == LibcArgument::Callback) => {
                return Err(program[id].span);
            }
            Callee::Libc(known) => depends_on_arguments(&|position| {
                matches!(known.argument(position), LibcArgument::Read(_) | LibcArgument::ReadWrite(_))
            }),
            Callee::Mpi(known) => match known.kind {
                Kind::Init | Kind::FreeCommunicator => {}
                Kind::NewCommunicator if need == Sameness::Handle && !known.is(Trait::Partial) => {
                    // Ranks that start from different communicators may get the same one from different calls.
                    let parent = known.position(Role::Communicator).and_then(|it| call.arguments.get(it));
                    premises.push(UniformityClaim::Value(*parent.ok_or(program[id].span)?, point));
                }
                Kind::Collective(CollectiveOp::Broadcast | CollectiveOp::Allreduce | CollectiveOp::Allgather, ..)
                    if is_world(known.position(Role::Communicator)) =>
                {
                    let target = known.position(Role::ReceiveBuffer).and_then(|it| call.arguments.get(it));
                    premises.extend(target.map(|&target| UniformityClaim::Value(target, point)));
                }
                _ if known.answer() == Some(Answer::Size) && is_world(Some(0)) => {}
                _ if known.kind == Kind::Datatype
                    || matches!(known.answer(), Some(Answer::Dimensions | Answer::TypeSize)) =>
                {
                    depends_on_arguments(&|position| {
                        known.parameters.get(position).is_some_and(|it| it.name.starts_with("array"))
                    });
                }
                _ => return Err(program[id].span),
            },
            Callee::Unlisted | Callee::Missing => return Err(program[id].span),
        }
        Ok(())
    }

    fn control_premises(&self, region: RegionId, premises: &mut Vec<UniformityClaim>) -> UniformityProof {
        let (program, parents) = (self.program, self.flow.parents());
        let is_main = Some(parents.function(region)) == program.main;
        let routes = self.routes(region).ok_or(program[region].span)?;
        for outer in parents.ancestors(region) {
            if has_directive(&program[outer]) {
                return Err(program[outer].span);
            }
            let Some(parent) = parents.parent(outer) else { break };
            premises.extend(
                program[parent].expr().map(|condition| UniformityClaim::Value(condition, CfgNode::Decide(parent))),
            );
            // A jump matters if it comes earlier, or in an earlier turn. A rank that leaves `main` does nothing more.
            let may_skip =
                |sibling: RegionId| self.as_loop(parent).is_some() || program[sibling].span < program[outer].span;
            for &(_, jump) in routes.escapes_of_children(self, parent).iter().filter(|it| may_skip(it.0)) {
                let is_end = is_main && matches!(program[jump].kind, RegionKind::Return(_));
                let is_failure = parents.ancestors(jump).take_while(|&it| it != parent).any(|it| self.flow.fails(it));
                premises.extend((!is_end && !is_failure).then_some(UniformityClaim::Within(jump)));
            }
        }
        if routes.labels.iter().any(|&label| program[label].span <= program[region].span) {
            premises.extend(routes.gotos.iter().copied().map(UniformityClaim::Within));
        }
        Ok(())
    }
}

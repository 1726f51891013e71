//! Proves that all ranks hold the same value, or reach a statement equally often.
//!
//! Each claim rests on others, and a cycle of claims holds unless something on it varies. Pointers and handles count
//! as the same if every rank made them in the same way. A new communicator may yet be null on some ranks only, so it
//! counts as the same only while it is handed on, and not where something is decided by it.

use rustc_hash::FxHashSet;

use super::facts::Facts;
use super::term::{Head, Term};
use crate::flow::{Callee, Footprint, Point, has_directive};
use crate::ir::*;
use crate::mpi::{CollectiveOp, Kind, LibcArgument, LibcResult, Role};

/// A proof that needs more claims than this is given up.
const MOST_CLAIMS: usize = 20_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Claim {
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

/// What a claim is needed for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Need {
    /// To name a communicator.
    Handle,
    Decision,
}

/// Where the ranks may part.
type Proof = Result<(), Span>;

impl Facts<'_> {
    pub fn prove(&self, claim: Claim) -> Proof {
        self.prove_for(Need::Decision, claim)
    }

    fn prove_for(&self, need: Need, claim: Claim) -> Proof {
        let (mut pending, mut seen, mut premises) = (vec![(need, claim)], FxHashSet::default(), Vec::new());
        while let Some(next @ (need, claim)) = pending.pop() {
            if !self.uniform.borrow().contains(&next) && seen.insert(next) {
                let need = if self.hands_on(claim) { need } else { Need::Decision };
                self.premises(claim, need, &mut premises)?;
                pending.extend(premises.drain(..).map(|premise| (need, premise)));
            }
            if seen.len() > MOST_CLAIMS {
                return Err(Span::default());
            }
        }
        self.uniform.borrow_mut().extend(seen);
        Ok(())
    }

    /// Whether a claim decides nothing by the values that it rests on.
    fn hands_on(&self, claim: Claim) -> bool {
        let program = self.program;
        let decides = |node: Node| match node {
            Node::Expr(expr) => match program[expr].kind {
                ExprKind::Binary(op, ..) => op.is_comparison(),
                ExprKind::Unary(..) | ExprKind::Select { .. } => true,
                _ => false,
            },
            Node::Place(_) => false,
        };
        match claim {
            Claim::Value(expr, _) => !program.nodes(expr).any(decides),
            Claim::Within(_) | Claim::Reached(_) => false,
            _ => true,
        }
    }

    /// Whether all that a term reads is the same on every rank. Ranks and sizes in it are the caller's concern.
    fn reads_alike(&self, term: &Term, communicator: &Term, point: Point) -> bool {
        let is_chosen = communicator.has(|head| {
            matches!(head, Head::Select | Head::Unary(..)) || matches!(head, Head::Binary(op, _) if op.is_comparison())
        });
        term.parts().filter(|part| part.is_state()).all(|part| {
            let need =
                if !is_chosen && communicator.parts().any(|it| it == part) { Need::Handle } else { Need::Decision };
            self.place_read(part).is_some_and(|it| self.prove_for(need, Claim::Content(it, point)).is_ok())
        })
    }

    fn premises(&self, claim: Claim, need: Need, premises: &mut Vec<Claim>) -> Proof {
        let (program, flow) = (self.program, self.flow);
        match claim {
            Claim::Value(expr, point) => self.node_premises(expr.into(), point, premises),
            Claim::Content(place, _) if program[place].volatile => return Err(program[place].span),
            Claim::Content(place, point) => self.content_premises(place, point, premises)?,
            Claim::Memory(place) => self.memory_premises(&flow.objects(place), premises),
            Claim::Pointee(pointer) => self.memory_premises(&flow.points_to(pointer), premises),
            Claim::Write(id) => self.write_premises(id, need, premises)?,
            Claim::Parameter(variable) => {
                let Some((function, index)) = self.as_parameter(variable) else { return Ok(()) };
                for &id in self.callers(function)? {
                    let call =
                        program[id].call().filter(|&it| program.direct_callee(it).is_none_or(|it| it == function));
                    let argument = call.and_then(|call| call.arguments.get(index)).ok_or(program[id].span)?;
                    premises.push(Claim::Value(*argument, CfgNode::Instruction(id)));
                }
            }
            Claim::Within(region) => self.control_premises(region, premises)?,
            Claim::Reached(region) => {
                premises.push(Claim::Within(region));
                for &id in self.callers(flow.parents().function(region))? {
                    premises.extend(flow.parents().block(id).map(Claim::Reached));
                    premises.extend(program[id].call().map(|call| Claim::Value(call.callee, CfgNode::Instruction(id))));
                }
            }
        }
        Ok(())
    }

    fn callers(&self, function: FunctionId) -> Result<&[InstructionId], Span> {
        let of_main = (Some(function) == self.program.main).then(|| self.flow.callers(function));
        self.flow.all_callers(function).or(of_main).ok_or(self.program[function].span)
    }

    fn node_premises(&self, node: Node, point: Point, premises: &mut Vec<Claim>) {
        premises.extend(self.program.loads(node).map(|place| Claim::Content(place, point)));
    }

    fn content_premises(&self, place: PlaceId, point: Point, premises: &mut Vec<Claim>) -> Proof {
        let (Some(variable), Some(function)) = (self.program.root_variable(place), self.function_of(point)) else {
            premises.push(Claim::Memory(place));
            return Ok(());
        };
        let reaching = self.reaching(place, point, MOST_CLAIMS).ok_or(self.program[place].span)?;
        for &id in &reaching.others {
            let has_source = self.flow.callees(id).iter().any(|&callee| self.flow.is_reachable(callee));
            premises.extend(has_source.then_some(Claim::Memory(place)));
        }
        for &id in reaching.definitions.iter().chain(&reaching.others) {
            premises.extend(self.flow.parents().block(id).map(Claim::Within));
            let is_result =
                self.program[id].outputs().iter().any(|&it| self.program.root_variable(it) == Some(variable));
            if is_result || !self.flow.callees(id).iter().any(|&callee| self.flow.is_reachable(callee)) {
                premises.push(Claim::Write(id));
            }
        }
        match self.program[variable].storage {
            _ if !reaching.from_entry => {}
            Storage::Automatic(_) => premises.push(Claim::Parameter(variable)),
            Storage::External => return Err(self.program[place].span),
            _ => premises
                .extend(self.callers(function)?.iter().map(|&id| Claim::Content(place, CfgNode::Instruction(id)))),
        }
        Ok(())
    }

    fn memory_premises(&self, memory: &Footprint, premises: &mut Vec<Claim>) {
        for id in self.flow.writers(memory) {
            // A stream is written only in the library's own memory, which holds nothing that the program computes with.
            let only_prints = self.program[id].call().and_then(|call| self.program.direct_callee(call)).is_some_and(
                |callee| matches!(Callee::of(self.program, callee), Callee::Libc(known) if known.output && !known.input),
            );
            if !only_prints && !matches!(self.program[id].kind, InstructionKind::Declare { .. }) {
                premises.extend(
                    self.flow.parents().block(id).into_iter().flat_map(|it| [Claim::Write(id), Claim::Reached(it)]),
                );
            }
        }
        let parameters = self.flow.reachable_definitions().flat_map(|(_, definition)| &definition.parameters);
        let is_held = |&&variable: &&VariableId| {
            self.program[variable].address_taken
                && self.place_of(variable).is_some_and(|it| self.flow.objects(it).overlaps(memory))
        };
        premises.extend(parameters.filter(is_held).map(|&variable| Claim::Parameter(variable)));
    }

    fn write_premises(&self, id: InstructionId, need: Need, premises: &mut Vec<Claim>) -> Proof {
        let (program, point) = (self.program, CfgNode::Instruction(id));
        for &output in program[id].outputs() {
            self.node_premises(output.into(), point, premises);
        }
        let call = match &program[id].kind {
            InstructionKind::Call(call) => call,
            InstructionKind::Asm { .. } | InstructionKind::VaArg { .. } => return Err(program[id].span),
            _ => {
                premises.extend(program[id].inputs().into_iter().map(|input| Claim::Value(input, point)));
                return Ok(());
            }
        };
        let is_world = |position: Option<usize>| {
            position
                .and_then(|it| call.arguments.get(it))
                .is_some_and(|&it| self.term(it, point).is_named("MPI_COMM_WORLD"))
        };
        let mut depends_on_arguments = |is_read: &dyn Fn(usize) -> bool| {
            for (position, &argument) in call.arguments.iter().enumerate() {
                premises.push(Claim::Value(argument, point));
                premises.extend(is_read(position).then_some(Claim::Pointee(argument)));
            }
        };
        match Callee::of(program, program.direct_callee(call).ok_or(program[id].span)?) {
            Callee::Defined(definition) => {
                for region in program.regions_in(definition.root) {
                    if let RegionKind::Return(Some(value)) = program[region].kind {
                        premises.extend([Claim::Value(value, CfgNode::Enter(region)), Claim::Within(region)]);
                    }
                }
            }
            Callee::Libc(known) if known.input || known.output || known.outside || known.state.is_some() => {
                return Err(program[id].span);
            }
            Callee::Libc(known) if known.result == LibcResult::New && known.argument(0) == LibcArgument::Value => {}
            Callee::Libc(known) if (0..call.arguments.len()).any(|it| known.argument(it) == LibcArgument::Callback) => {
                return Err(program[id].span);
            }
            Callee::Libc(known) => depends_on_arguments(&|position| {
                matches!(known.argument(position), LibcArgument::Read(_) | LibcArgument::ReadWrite(_))
            }),
            Callee::Mpi(known) => match known.kind {
                Kind::Init | Kind::FreeCommunicator => {}
                Kind::NewCommunicator if need == Need::Handle => {}
                Kind::Collective(CollectiveOp::Broadcast | CollectiveOp::Allreduce | CollectiveOp::Allgather, ..)
                    if is_world(known.position(Role::Communicator)) =>
                {
                    let target = known.position(Role::ReceiveBuffer).and_then(|it| call.arguments.get(it));
                    premises.extend(target.map(|&target| Claim::Value(target, point)));
                }
                _ if known.name == "MPI_Comm_size" && is_world(Some(0)) => {}
                _ if known.kind == Kind::Datatype || ["MPI_Dims_create", "MPI_Type_size"].contains(&&*known.name) => {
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

    fn control_premises(&self, region: RegionId, premises: &mut Vec<Claim>) -> Proof {
        let (program, parents) = (self.program, self.flow.parents());
        let is_main = Some(parents.function(region)) == program.main;
        let routes = self.routes(region).ok_or(program[region].span)?;
        for outer in parents.ancestors(region) {
            if has_directive(&program[outer]) {
                return Err(program[outer].span);
            }
            let Some(parent) = parents.parent(outer) else { break };
            premises.extend(program[parent].expr().map(|condition| Claim::Value(condition, CfgNode::Decide(parent))));
            // A jump matters if it comes earlier, or in an earlier turn. A rank that leaves `main` does nothing more.
            let may_skip =
                |sibling: RegionId| self.as_loop(parent).is_some() || program[sibling].span < program[outer].span;
            for &(_, jump) in routes.escapes_of_children(self, parent).iter().filter(|it| may_skip(it.0)) {
                let is_end = is_main && matches!(program[jump].kind, RegionKind::Return(_));
                let is_failure = parents.ancestors(jump).take_while(|&it| it != parent).any(|it| self.flow.fails(it));
                premises.extend((!is_end && !is_failure).then_some(Claim::Within(jump)));
            }
        }
        if routes.labels.iter().any(|&label| program[label].span <= program[region].span) {
            premises.extend(routes.gotos.iter().copied().map(Claim::Within));
        }
        Ok(())
    }

    /// Whether a term is the same on all members of `communicator`, and stays so through these instructions.
    pub fn is_shared(&self, term: &Term, communicator: &Term, point: Point, through: &[InstructionId]) -> bool {
        let is_common = |part: &Term| match part.head {
            Head::Rank => false,
            Head::Size => part.operands[0] == *communicator || part.operands[0].is_named("MPI_COMM_WORLD"),
            _ => true,
        };
        term.parts().all(is_common)
            && self.is_unchanged(term, through.iter().copied())
            && self.reads_alike(term, communicator, point)
    }
}

//! The variables and expressions whose values reach the destination of a send.
//!
//! Where one of them is unknown, the evaluator keeps the few values that it may have. That costs too much to do
//! everywhere. No result rests on this being complete.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{ExprId, ExprKind, FunctionId, InstructionKind, PlaceId, PlaceKind, Program, RegionKind, VariableId};
use crate::mpi::{self, Role};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PeerCarrier {
    Variable(VariableId),
    Result(FunctionId),
    Expr(ExprId),
}

pub fn peer_carriers(program: &Program) -> FxHashSet<PeerCarrier> {
    use PeerCarrier::{Expr, Result, Variable};
    let (mut sources, mut pending) = (FxHashMap::<PeerCarrier, Vec<PeerCarrier>>::default(), Vec::new());
    let mut note = |carrier, source| sources.entry(carrier).or_default().push(source);
    let variable =
        |place: PlaceId| if let PlaceKind::Variable(it) = program[place].kind { Some(Variable(it)) } else { None };
    for (function, definition) in program.definitions() {
        for region in program.regions_in(definition.root) {
            if let RegionKind::Return(Some(value)) = program[region].kind {
                note(Result(function), Expr(value));
            }
        }
        for instruction in program.instructions_in(definition.root) {
            match &program[instruction].kind {
                &InstructionKind::Assign { place, value } => {
                    variable(place).into_iter().for_each(|it| note(it, Expr(value)))
                }
                InstructionKind::Call(call) if let Some(callee) = program.direct_callee(call) => {
                    call.result.and_then(variable).into_iter().for_each(|it| note(it, Result(callee)));
                    let parameters = program[callee].definition().into_iter().flat_map(|it| &it.parameters);
                    parameters.zip(&call.arguments).for_each(|(&it, &argument)| note(Variable(it), Expr(argument)));
                    let position = mpi::lookup(&program[callee].name).and_then(|it| it.position(Role::Destination));
                    pending.extend(position.and_then(|it| call.arguments.get(it)).map(|&it| Expr(it)));
                }
                _ => {}
            }
        }
    }
    let mut carriers = FxHashSet::default();
    while let Some(carrier) = pending.pop() {
        match carrier {
            _ if !carriers.insert(carrier) => {}
            Expr(expr) => match program[expr].kind {
                ExprKind::Load(place) => pending.extend(variable(place)),
                ExprKind::Unary(_, operand) | ExprKind::Convert(operand) => pending.push(Expr(operand)),
                ExprKind::Binary(_, one, other) | ExprKind::Select { then: one, otherwise: other, .. } => {
                    pending.extend([Expr(one), Expr(other)])
                }
                _ => {}
            },
            _ => pending.extend(sources.get(&carrier).into_iter().flatten()),
        }
    }
    carriers
}

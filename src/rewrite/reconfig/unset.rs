//! The local variables of which a compiler may warn that a block reads them unset.
//!
//! A block reads a variable only under the conditions under which the program will, but GCC often cannot see that.

use crate::ir::{
    DataNode, ExprKind, InstructionId, InstructionKind, PlaceKind, RegionId, RegionKind, Storage, VariableId,
};
use crate::rewrite::Context;

pub fn may_look_unset(context: &Context, variable: VariableId, statement: RegionId) -> bool {
    let (program, parents) = (context.program, context.flow.parents());
    let Storage::Automatic(function) = program[variable].storage else { return false };
    let Some(definition) = program[function].definition().filter(|it| !it.parameters.contains(&variable)) else {
        return false;
    };
    if context.flow.is_register(variable) {
        return !context.flow.is_set(variable, statement);
    }
    let is_own = |place| program.root_variable(place) == Some(variable);
    let takes_address = |id: InstructionId| {
        let mut nodes = program[id].inputs().into_iter().flat_map(|input| program.nodes(input));
        nodes.any(
            |node| matches!(node, DataNode::Expr(it) if matches!(program[it].kind, ExprKind::Address(it) if is_own(it))),
        )
    };
    // The compiler knows nothing of what a library does with an address.
    let calls_library = |id: InstructionId| {
        let callee = program[id].call().and_then(|call| program.direct_callee(call));
        callee.is_some_and(|it| program[it].definition().is_none() || program.sources.is_system(program[it].span))
    };
    let is_sure = |id: InstructionId| {
        let Some(block) = parents.block(id) else { return false };
        let encloses = |region: RegionId| parents.ancestors(statement).any(|it| it == region);
        let mut own = parents.ancestors(block).take_while(|&it| !encloses(it));
        own.all(|it| matches!(program[it].kind, RegionKind::Block(_) | RegionKind::Sequence(_)))
    };
    let mut is_doubtful = false;
    for id in
        program.instructions_in(definition.root).filter(|&id| program[id].span.first < program[statement].span.first)
    {
        let output = program[id].outputs().iter().copied().find(|&place| is_own(place));
        let is_filled = match program[id].kind {
            InstructionKind::Declare { .. } => continue,
            InstructionKind::Zero(place) => is_own(place),
            _ => output.is_some_and(|it| matches!(program[it].kind, PlaceKind::Variable(_))),
        };
        if is_sure(id) && (is_filled || (calls_library(id) && takes_address(id))) {
            return false;
        }
        is_doubtful |= (output.is_some() && !is_sure(id)) || (takes_address(id) && !calls_library(id));
    }
    is_doubtful
}

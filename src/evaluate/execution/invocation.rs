//! A call of a function without source: its arguments, its result, and the doubts that arise in it.

use std::rc::Rc;

use super::Execution;
use super::expression::assumption_for;
use super::frame::Group;
use super::session::Halt;
use crate::evaluate::code::CallOp;
use crate::evaluate::values::{DoubtId, Reason, Shape, Subgroup, Value};
use crate::ir::{ExprKind, FunctionId, PlaceKind};
use crate::mpi;
use crate::traffic::{Ranks, SiteId};

/// A library call by some ranks, with the values of its arguments.
#[derive(Clone)]
pub struct Invocation {
    pub group: Group,
    pub call: Rc<CallOp>,
    pub function: FunctionId,
    pub arguments: Vec<Value>,
}

impl Invocation {
    pub fn ranks(&self) -> &Ranks {
        &self.group.ranks
    }

    /// An argument that a call without a prototype leaves out is zero.
    pub fn argument(&self, position: usize) -> Value {
        self.arguments.get(position).cloned().unwrap_or(Value::int(0))
    }

    pub fn of(&self, part: &Subgroup) -> Invocation {
        Invocation {
            group: Group { ranks: part.ranks.clone(), ..self.group },
            call: self.call.clone(),
            function: self.function,
            arguments: self.arguments.iter().map(|argument| argument.of(part)).collect(),
        }
    }
}

impl Execution<'_> {
    pub fn site(&mut self, it: &Invocation) -> SiteId {
        self.site_of(it.group.frame, it.call.instruction, it.function)
    }

    pub fn set_result(&mut self, it: &Invocation, value: Value, shape: Option<Shape>) {
        if let Some(to) = &it.call.result {
            let value = self.explained(value, it.call.named, it.call.span);
            self.pass(&it.group, to, value, shape);
        }
    }

    pub fn set_unknown_result(&mut self, it: &Invocation, why: DoubtId) {
        let shape = it.call.result.as_ref().and_then(|to| to.shape());
        self.set_result(it, Value::unknown(why), shape);
    }

    /// A doubt that arises in the call. `what` completes "`name` ...".
    pub fn doubt_in(&mut self, it: &Invocation, what: &'static str) -> DoubtId {
        self.stock_doubt(it.call.span, what, |run| run.halt_doubt(it, &Halt::unmodelled(what)))
    }

    pub fn halt_doubt(&mut self, it: &Invocation, halt: &Halt) -> DoubtId {
        match halt {
            Halt::Unknown(tag) => self.space.doubts.bare(tag.doubt().unwrap_or(self.space.doubts.from_address)),
            Halt::Differs(_) => self.space.doubts.undefined,
            Halt::Unmodelled { why, remedy } => {
                let what = format!("`{}` {why}", mpi::libc_name(&self.program[it.function].name));
                self.space.doubts.because(Reason::new(what, Some(it.call.span)).with_remedy(remedy.clone()))
            }
        }
    }

    /// The doubt for what the call stores through an argument, with a step that names the variable if it is one.
    pub fn output_doubt(&mut self, it: &Invocation, position: usize, why: DoubtId) -> DoubtId {
        let program = self.program;
        let argument = program[it.call.instruction].call().and_then(|call| call.arguments.get(position));
        let Some(&ExprKind::Address(place)) = argument.map(|&it| &program[program.unconverted(it)].kind) else {
            return why;
        };
        let PlaceKind::Variable(variable) = program[place].kind else { return why };
        let step = || {
            let what = format!("`{}` is written here", program.describe(place));
            Reason::new(what, Some(program[place].span)).with_remedy(assumption_for(program, variable, it.call.span))
        };
        if program.sources.is_system(it.call.span) {
            why
        } else {
            self.space.doubts.link(why, program[place].span, step)
        }
    }
}

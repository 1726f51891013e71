//! Signals that the program sends itself. None comes from outside.

use super::builtin::Builtin;
use super::code::Fate;
use super::doubt::DoubtId;
use super::library::Invocation;
use super::machine::Machine;
use super::vague::Overwrite;
use super::value::Value;
use crate::ir::{FunctionId, Program, Type};
use crate::mpi::Control;

/// `SIGABRT`.
const ABORT: i64 = 6;

/// Those of the functions whose address is taken that may be handlers.
pub fn handlers(program: &Program, indirect: &[FunctionId]) -> Vec<FunctionId> {
    let installs = program.functions.values().any(|it| Control::of(&it.name) == Some(Control::Installs));
    let fits = |&function: &FunctionId| match &program.types[program[function].ty] {
        Type::Function { parameters: Some(parameters), .. } => {
            matches!(parameters.len(), 0 | 1 | 3)
                && parameters.first().is_none_or(|&it| matches!(program.types[it], Type::Int { .. }))
        }
        _ => true,
    };
    indirect.iter().copied().filter(|it| installs && fits(it)).collect()
}

pub fn lookup(control: Control) -> Option<Builtin> {
    Some(match control {
        Control::Installs => |machine, it| {
            let why = machine.doubt_in(it, "installs a handler, which may run at any time");
            let handlers = &machine.setting.survey.handlers;
            let may_catch_abort = it.argument(0).stored().iter().any(|it| it.number().unwrap_or(ABORT) == ABORT);
            if may_catch_abort && handlers.iter().any(|&handler| machine.footprint(handler).is_opaque) {
                return machine.stop_at(it, "may install a handler that goes on after `abort`");
            }
            machine.state.library.signals = Some(why);
            machine.spoil_last_argument(it, why);
        },
        Control::Delivers => |machine, it| {
            let why = machine.doubt_in(it, "may run a signal handler");
            let handlers = machine.setting.survey.handlers.clone();
            if machine.run_handlers(it, &handlers, why) {
                machine.spoil_last_argument(it, why);
            }
        },
        Control::Schedules => |machine, it| {
            let why = machine.doubt_in(it, "may make a signal handler run at any time");
            let survey = &machine.setting.survey;
            let mut returning = survey.handlers.iter().filter(|&&handler| survey.fate_of(handler) != Fate::Aborts);
            if returning.all(|&handler| machine.admit_callback(it, handler, why)) {
                machine.spoil_last_argument(it, why);
            }
        },
        _ => return None,
    })
}

impl Machine<'_> {
    /// The calls of this family give the old setting through their third or fourth argument.
    fn spoil_last_argument(&mut self, it: &Invocation, why: DoubtId) {
        if let Some(pointer) = it.arguments.last().filter(|_| it.arguments.len() > 2) {
            self.space.blur(it.ranks(), pointer, &Value::unknown(why), why, Overwrite::Perhaps);
        }
        self.set_unknown_result(it, why);
    }

    /// Any of these functions may run now. Tells whether evaluation goes on, which it cannot if one may jump.
    pub fn run_handlers(&mut self, it: &Invocation, handlers: &[FunctionId], why: DoubtId) -> bool {
        for &handler in handlers {
            if self.footprint(handler).is_opaque {
                self.give_up(&it.group, why);
                self.held.push(it.ranks().clone());
                return false;
            }
            if self.setting.survey.fate_of(handler) != Fate::Aborts {
                self.skip_call(&it.group, handler, &[], why);
            }
        }
        true
    }
}

//! Functions of the program that a signal or MPI may run. They are never run here: what they may change becomes
//! unknown. No signal comes from outside.

use super::Machine;
use super::control::Builtin;
use crate::evaluate::code::{Fate, holds_pointer};
use crate::evaluate::execution::Invocation;
use crate::evaluate::memory::Overwrite;
use crate::evaluate::values::{DoubtId, ObjectId, Scalar, Value};
use crate::ir::{FunctionId, Variable};
use crate::mpi::Control;

/// `SIGABRT`.
const ABORT: i64 = 6;
/// The signals that nothing causes but a call which sends them: `SIGHUP`, `SIGINT`, `SIGQUIT`, `SIGUSR1`, `SIGUSR2`,
/// `SIGALRM`, `SIGTERM`, `SIGCONT`, `SIGTSTP`, `SIGXCPU`, `SIGVTALRM`, `SIGPROF`, `SIGWINCH` and `SIGPWR`.
const SENT_SIGNALS: [i64; 14] = [1, 2, 3, 10, 12, 14, 15, 18, 20, 24, 26, 27, 28, 30];

pub fn signal_builtin(control: Control) -> Option<Builtin> {
    Some(match control {
        Control::Installs => |machine, it| {
            let why = machine.run.doubt_in(it, "installs a handler, which may run at any time");
            let handlers = &machine.run.setting.survey.handlers;
            let may_catch_abort = it.argument(0).stored().iter().any(|it| it.number().unwrap_or(ABORT) == ABORT);
            if may_catch_abort && handlers.iter().any(|&handler| machine.footprint(handler).is_opaque) {
                return machine.stop_at(it, "may install a handler that goes on after `abort`");
            }
            let must_be_sent = |signal: &Scalar| signal.number().is_ok_and(|it| SENT_SIGNALS.contains(&it));
            if machine.run.setting.survey.sends_signals || !it.argument(0).stored().iter().all(must_be_sent) {
                machine.run.install_signal_handler(why);
            }
            machine.spoil_last_argument(it, why);
        },
        Control::Delivers => |machine, it| {
            let why = machine.run.doubt_in(it, "may run a signal handler");
            let handlers = machine.run.setting.survey.handlers.clone();
            if machine.run_handlers(it, &handlers, why) {
                machine.spoil_last_argument(it, why);
            }
        },
        Control::Schedules => |machine, it| {
            let why = machine.run.doubt_in(it, "may make a signal handler run at any time");
            let survey = &machine.run.setting.survey;
            let mut returning = survey.handlers.iter().filter(|&&handler| survey.fate_of(handler) != Fate::Aborts);
            if returning.all(|&handler| machine.admit_callback(it, handler, false, why)) {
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
            self.run.space.blur(it.ranks(), pointer, &Value::unknown(why), why, Overwrite::Perhaps);
        }
        self.run.set_unknown_result(it, why);
    }

    /// Whether one of the static objects is a variable of the program's own that passes the test.
    fn any_variable(&self, objects: &[ObjectId], test: impl Fn(&Variable) -> bool) -> bool {
        let variables = objects.iter().filter_map(|object| self.run.setting.survey.variable(*object));
        variables.map(|it| &self.run.program[it]).any(|it| !self.run.program.sources.is_system(it.span) && test(it))
    }

    /// The function may run at any time from now on, so the static variables that it assigns are unknown. Tells whether
    /// evaluation goes on, which it does not if the function may do more.
    pub fn admit_callback(&mut self, it: &Invocation, function: FunctionId, is_op: bool, why: DoubtId) -> bool {
        let (program, footprint) = (self.run.program, self.footprint(function));
        let keeps_pointer = self.any_variable(&footprint.assigned, |it| holds_pointer(program, it.ty));
        let goes_far = footprint.writes_through_pointers || footprint.calls_through_pointers;
        if self.run.setting.survey.talks(function) || keeps_pointer || goes_far && !is_op {
            self.stop(it, why);
            return false;
        }
        let leads_on = |it: &Variable| holds_pointer(program, it.ty) || it.address_taken && !it.qualifiers.constant;
        if goes_far && (footprint.left_out.is_some() || self.any_variable(&footprint.named, leads_on)) {
            self.mpi.note_far_reaching_op(function);
        }
        footprint.assigned.iter().for_each(|&object| self.run.space.memory.expose(object, Scalar::unknown(why)));
        true
    }

    /// Any of these functions may run now. Tells whether evaluation goes on, which it cannot if one may jump.
    pub fn run_handlers(&mut self, it: &Invocation, handlers: &[FunctionId], why: DoubtId) -> bool {
        for &handler in handlers {
            if self.footprint(handler).is_opaque {
                self.stop(it, why);
                return false;
            }
            if self.run.setting.survey.fate_of(handler) != Fate::Aborts {
                self.skip_call(&it.group, handler, &[], why);
            }
        }
        true
    }
}

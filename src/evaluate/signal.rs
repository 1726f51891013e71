//! Signals that the program sends itself. None comes from outside.

use super::builtin::Builtin;
use super::code::Fate;
use super::doubt::DoubtId;
use super::library::Invocation;
use super::machine::Machine;
use super::vague::Overwrite;
use super::value::Value;
use crate::ir::{FunctionId, Program, Type};
use crate::mpi::libc_name;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Installs,
    /// Handlers run before it returns.
    Delivers,
    /// Handlers run at any later time, on this rank or another.
    Schedules,
}

fn role(name: &str) -> Option<Role> {
    Some(match name {
        "signal" | "sigaction" | "sigset" | "ssignal" | "sysv_signal" | "__sysv_signal" | "bsd_signal" => {
            Role::Installs
        }
        "raise" | "gsignal" | "sigprocmask" | "pthread_sigmask" | "sigsuspend" | "sigrelse" => Role::Delivers,
        "kill" | "killpg" | "tgkill" | "pthread_kill" | "sigqueue" | "pthread_sigqueue" | "alarm" | "ualarm"
        | "setitimer" | "timer_settime" => Role::Schedules,
        _ => return None,
    })
}

/// Whether a library function may make a handler run.
pub fn runs_handlers(name: &str) -> bool {
    role(libc_name(name)).is_some_and(|role| role != Role::Installs)
}

/// Those of the functions whose address is taken that may be handlers.
pub fn handlers(program: &Program, indirect: &[FunctionId]) -> Vec<FunctionId> {
    let installs = program.functions.values().any(|it| role(libc_name(&it.name)) == Some(Role::Installs));
    let fits = |&function: &FunctionId| match &program.types[program[function].ty] {
        Type::Function { parameters: Some(parameters), .. } => {
            matches!(parameters.len(), 0 | 1 | 3)
                && parameters.first().is_none_or(|&it| matches!(program.types[it], Type::Int { .. }))
        }
        _ => true,
    };
    indirect.iter().copied().filter(|it| installs && fits(it)).collect()
}

pub fn lookup(name: &str) -> Option<Builtin> {
    Some(match role(name)? {
        Role::Installs => |machine, it| {
            let why = machine.doubt_in(it, "installs a handler, which may run at any time");
            machine.state.library.signals = Some(why);
            machine.spoil_last_argument(it, why);
        },
        Role::Delivers => |machine, it| {
            let why = machine.doubt_in(it, "may run a signal handler");
            let handlers = machine.setting.survey.handlers.clone();
            if machine.run_handlers(it, &handlers, why) {
                machine.spoil_last_argument(it, why);
            }
        },
        Role::Schedules => |machine, it| {
            let why = machine.doubt_in(it, "may make a signal handler run at any time");
            let survey = &machine.setting.survey;
            let mut returning = survey.handlers.iter().filter(|&&handler| survey.fate_of(handler) != Fate::Aborts);
            if returning.all(|&handler| machine.admit_callback(it, handler, why)) {
                machine.spoil_last_argument(it, why);
            }
        },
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

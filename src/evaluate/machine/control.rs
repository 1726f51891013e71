//! Library functions that change the flow of control, or the rules of the process.

use super::Machine;
use super::callback::signal_builtin;
use crate::evaluate::code::{CodeOp, REHEARSED_CALL, REHEARSED_PEER, synchronises_threads};
use crate::evaluate::execution::{Group, Invocation};
use crate::evaluate::libc::unchecked_name;
use crate::evaluate::values::{Scalar, Shape, Subgroup, Value};
use crate::mpi::{Control, libc_effects};
use crate::traffic::{Action, Ranks};

pub type Builtin = fn(&mut Machine, &Invocation);

/// `FE_TONEAREST`.
const TO_NEAREST: i64 = 0;
/// `RLIMIT_DATA` and `RLIMIT_AS`.
const MEMORY_LIMITS: [i64; 2] = [2, 9];

pub fn lookup(name: &str) -> Option<Builtin> {
    let name = unchecked_name(name);
    Some(match name {
        "setjmp" | "_setjmp" | "sigsetjmp" | "__sigsetjmp" => set_jump,
        "longjmp" | "_longjmp" | "siglongjmp" => long_jump,
        "atexit" | "at_quick_exit" | "on_exit" => at_exit,
        "setrlimit" | "setrlimit64" => |machine, it| {
            let why = machine.run.doubt_in(it, "limits memory, so allocation may fail");
            let is_other = |it: &Scalar| it.number().is_ok_and(|resource| !MEMORY_LIMITS.contains(&resource));
            if !it.argument(0).stored().iter().all(is_other) {
                machine.run.limit_memory(why);
            }
            machine.run.set_unknown_result(it, why);
        },
        "fesetround" => |machine, it| match it.argument(0) == Value::int(TO_NEAREST) {
            true => machine.run.set_result(it, Value::int(0), Some(Shape::INT)),
            false => machine.stop_at(it, "changes how numbers are rounded, which is not modelled"),
        },
        "pthread_create" => |machine, it| machine.start_thread(it),
        "pthread_join" | "pthread_tryjoin_np" | "pthread_timedjoin_np" | "pthread_clockjoin_np" => {
            |machine, it| machine.join_thread(it)
        }
        _ if synchronises_threads(name) => |machine, it| {
            machine.meet_threads(&it.group);
            machine.call_foreign(it);
        },
        REHEARSED_PEER => |machine, it| machine.mpi.rehearse_peer(&mut machine.run, &mut machine.scheduler, it),
        REHEARSED_CALL => |machine, it| {
            let site = machine.run.site(it);
            machine.run.record(it.ranks(), site, Action::Wait(Vec::new()));
        },
        _ if libc_effects(name).is_some_and(|it| it.takes_status) => exit,
        _ => match Control::of(name)? {
            Control::Forks => {
                |machine, it| machine.stop_at(it, "starts a second flow of control, which is not followed")
            }
            Control::Replaces => {
                |machine, it| machine.stop_at(it, "hands control to other code, which is not followed")
            }
            Control::Rounds => {
                |machine, it| machine.stop_at(it, "may change how numbers are rounded, which is not modelled")
            }
            Control::Limits => |machine, it| {
                let why = machine.run.doubt_in(it, "limits memory, so allocation may fail");
                machine.run.limit_memory(why);
                machine.call_foreign(it);
            },
            control => return signal_builtin(control),
        },
    })
}

impl Machine<'_> {
    /// Ends the evaluation of the calling ranks. `what` completes "`name` ...".
    pub fn stop_at(&mut self, it: &Invocation, what: &'static str) {
        let why = self.run.doubt_in(it, what);
        self.stop(it, why);
    }

    /// The ranks end as they should.
    pub fn exit(&mut self, ranks: &Ranks) {
        if let Some(why) =
            self.run.uncertainty().filter(|_| !self.mpi.have_finalised(ranks) && !self.run.may_have_ended())
        {
            self.may_end(why);
        }
        self.scheduler.hold(ranks.clone());
    }

    pub fn abort(&mut self, it: &Invocation) {
        self.run.abort(it, self.mpi.have_finalised(it.ranks()));
        self.scheduler.hold(it.ranks().clone());
    }
}

fn exit(machine: &mut Machine, it: &Invocation) {
    for (is_failure, part) in
        Subgroup::by(it.ranks(), &it.argument(0), |status| status.is_plain() && status.bits as u8 != 0)
    {
        if is_failure {
            machine.abort(&it.of(&part));
        } else {
            machine.exit(&part.ranks);
        }
    }
}

/// A handler runs after all else, so only what it may send matters.
fn at_exit(machine: &mut Machine, it: &Invocation) {
    let handlers =
        it.argument(0).stored().iter().flat_map(|&it| machine.run.space.functions_at(it)).collect::<Vec<_>>();
    for handler in handlers.into_iter().filter(|&it| machine.run.setting.survey.talks(it)).take(1) {
        let why = machine.run.doubt_in(it, "registers a handler that communicates, which is not followed");
        machine.skip_call(&it.group, handler, &[], why);
    }
    machine.run.set_result(it, Value::int(0), Some(Shape::INT));
}

fn set_jump(machine: &mut Machine, it: &Invocation) {
    let number = machine.run.frames.landing_number((it.group.frame, it.group.pc));
    machine.run.space.store(it.ranks(), &it.argument(0), 8, Value::int(number as i64));
    machine.run.set_result(it, Value::int(0), Some(Shape::INT));
}

fn long_jump(machine: &mut Machine, it: &Invocation) {
    let numbers = machine.run.space.load(it.ranks(), &it.argument(0), 8);
    for (number, part) in Subgroup::by_value(it.ranks(), &numbers) {
        let (it, frames) = (it.of(&part), &machine.run.frames);
        let stack: Vec<_> = frames.stack(it.group.frame, it.group.pc).map(|it| it.0).collect();
        let place = number.number().ok().and_then(|number| machine.run.frames.landings().get(number as usize)).copied();
        let Some((frame, pc)) = place.filter(|place| stack.contains(&place.0) && !machine.run.is_speculating()) else {
            let why = machine.run.uncertainty();
            let why = why.unwrap_or_else(|| machine.run.doubt_in(&it, "jumps to a place that is not known"));
            machine.give_up(&it.group, why);
            continue;
        };
        for &left in stack.iter().take_while(|&&left| left != frame) {
            machine.run.frames.leave(left, it.ranks().len(), &mut machine.run.space.memory);
        }
        let landed = Group { frame, ..it.group.at(it.ranks().clone(), pc + 1) };
        if let Some(CodeOp::Call(call)) = machine.run.frames[frame].code.clone().ops.get(pc as usize)
            && let Some(to) = &call.result
        {
            let result = it.argument(1).map(|it| if it == Scalar::ZERO { Scalar::int(1) } else { it });
            machine.run.pass(&landed, to, result, Some(Shape::INT));
        }
        machine.scheduler.divert(landed);
    }
    machine.scheduler.hold(it.ranks().clone());
}

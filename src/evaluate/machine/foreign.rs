//! Calls of functions that have neither source nor a model.
//!
//! One that a system header declares touches what its arguments reach. One that the program declares is a part of the
//! program that was left out, and may also change any file and write whatever another file can name. Either may send
//! once it has reached a communicator.

use super::Machine;
use crate::diagnostic::Diagnostic;
use crate::evaluate::code::{Code, effects_of};
use crate::evaluate::execution::Invocation;
use crate::evaluate::values::{DoubtId, Offsets, Scalar, Target, Value};
use crate::ir::{FunctionId, Type};
use crate::mpi::{self, Tie};
use crate::traffic::Ranks;

impl Machine<'_> {
    /// It may also call the functions among its arguments.
    pub fn call_foreign(&mut self, it: &Invocation) {
        let (program, why) = (self.run.program, self.run.doubt_in(it, "has no source, so what it does is not known"));
        let name = &program[it.function].name;
        let is_unlisted = effects_of(program, it.function).is_none() && mpi::libc_tie(name) != Some(Tie::None);
        let is_left_out = self.run.setting.survey.left_out.contains(&it.function);
        let mut may_send = self.run.setting.survey.senders.contains(&it.function);
        if is_unlisted {
            self.watch(|watch| watch.doubt_phases());
            let nameable = if is_left_out {
                self.run.note_any_file_change(it.ranks());
                &self.run.setting.survey.nameable[..]
            } else {
                self.change_named_files(it);
                &[]
            };
            may_send |= self.mpi.lend(&mut self.run.space, it, nameable, why);
        }

        let mut roots = it.arguments.clone();
        let nameable = if is_left_out {
            // It may use what an earlier call was given.
            roots.push(Value::unknown(self.run.space.doubts.pointing(why, vec![(Target::Outside, Offsets::ANYWHERE)])));
            self.meet_threads(&it.group);
            self.spoil_nameable(it.ranks(), it.function, why)
        } else {
            self.run.log.assume(format!("`{name}`, which has no source, touches only what its arguments reach"));
            why
        };
        self.watch(|watch| watch.use_unseen(&it.group, roots.iter().flat_map(|it| it.stored()).copied(), true, why));
        let reached = self.run.space.spoil_reachable(it.ranks(), &roots, why);
        for function in self.run.space.functions_at(Scalar::unknown(reached)) {
            if !is_left_out && effects_of(program, function).is_some_and(|it| it.jumps) && self.allows_for_jump(it) {
                continue;
            }
            self.skip_call(&it.group, function, &[Value::unknown(reached)], why);
        }
        if may_send && !self.mpi.have_finalised(it.ranks()) {
            self.watch(|watch| watch.give_up(&it.group, why));
            let site = self.run.site(it);
            self.record_anything(it.ranks(), &[], Some(site), why);
        }
        let result = self.run.space.doubts.mix(reached, nameable);
        self.run.set_unknown_result(it, result);
        if program[it.function].noreturn {
            self.exit(it.ranks());
        }
    }

    /// Whether each `setjmp` that the call could jump to is one that the code after it branches to.
    fn allows_for_jump(&self, it: &Invocation) -> bool {
        let frames = &self.run.frames;
        let is_covered = |(frame, pc)| {
            let code: &Code = &frames[frame].code;
            !code.has_landing || frame == it.group.frame && code.followed_jumps.contains(&pc)
        };
        frames.stack(it.group.frame, it.group.pc).all(is_covered)
    }

    /// Any string among the arguments may be a path.
    fn change_named_files(&mut self, it: &Invocation) {
        let types = &self.run.program.types;
        let Type::Function { parameters: Some(parameters), .. } = &types[self.run.program[it.function].ty] else {
            return;
        };
        for (&ty, pointers) in parameters.iter().zip(&it.arguments) {
            if matches!(types[ty], Type::Pointer(element) if matches!(types[element], Type::Int { bytes: 1, .. })) {
                for (lane, &rank) in it.ranks().iter().enumerate().filter(|it| pointers.at(it.0) != Scalar::ZERO) {
                    let (path, is_whole) = self.run.space.known_text(rank, pointers.at(lane));
                    self.run.note_file_change(&Ranks::one(rank), &path, is_whole);
                }
            }
        }
    }

    /// Makes unknown all that a function in another file may write without being given it. Gives a pointer to any of it.
    pub fn spoil_nameable(&mut self, ranks: &Ranks, function: FunctionId, why: DoubtId) -> DoubtId {
        let (program, survey) = (self.run.program, &self.run.setting.survey);
        let name = &program[function].name;
        let warning = Diagnostic::warning(format!("`{name}` is defined in none of the files"))
            .at(program.sources.position(program[function].span))
            .with_note("after a call, what it is given and every variable that another file can name are unknown")
            .with_note("add the file that defines it: it may send messages of its own");
        self.run.log.report_generally(warning);
        if !survey.senders.contains(&function) {
            self.run.log.assume(format!("`{name}`, which has no source, sends only if it can reach a communicator"));
        }
        // A function that nothing here calls is there for the other files.
        let set_for_others = self.joint_footprint(survey.uncalled.clone());
        let roots = survey.nameable.iter().chain(&set_for_others.assigned).map(|it| Scalar::address(it.address()));
        self.run.space.meter.spend(survey.nameable.len() as u64);
        let reached = self.run.space.reachable(roots, why);
        let may_change = |&(target, _): &(Target, Offsets)| match target {
            Target::Object(object) => survey.variable(object).is_none_or(|it| !program[it].qualifiers.constant),
            Target::Class(_) => true,
            Target::Outside => false,
        };
        let open: Vec<_> = self.run.space.doubts.targets(reached).iter().copied().filter(may_change).collect();
        if !open.is_empty() {
            let open = self.run.space.doubts.pointing(reached, open);
            self.run.space.smear(ranks, open, None, reached);
        }
        self.libc.spoil(&mut self.run, ranks, None, why);
        reached
    }
}

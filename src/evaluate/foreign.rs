//! Calls of functions that have neither source nor a model.
//!
//! One that a system header declares touches what its arguments reach. One that the program declares is a part of the
//! program that was left out, and may also write whatever another file can name.

use super::doubt::DoubtId;
use super::library::Invocation;
use super::machine::Machine;
use super::survey::is_left_out;
use super::target::{Reach, Target};
use super::value::{Scalar, Value};
use crate::diagnostic::Diagnostic;
use crate::ir::FunctionId;
use crate::traffic::Ranks;

impl Machine<'_> {
    /// It may also call the functions among its arguments, and communicate if it is given a communicator.
    pub fn call_foreign(&mut self, it: &Invocation) {
        let (program, why) = (self.program, self.doubt_in(it, "has no source, so what it does is not known"));
        let mut roots = it.arguments.clone();
        let nameable = if is_left_out(program, it.function) {
            // It may use what an earlier call was given.
            roots.push(Value::unknown(self.space.doubts.pointing(why, vec![(Target::Outside, Reach::ANYWHERE)])));
            self.spoil_nameable(it.ranks(), it.function, why)
        } else {
            let name = &program[it.function].name;
            self.log.assume(format!("`{name}`, which has no source, touches only what its arguments reach"));
            why
        };
        let reached = self.spoil_reachable(it.ranks(), &roots, why);
        for function in self.functions_at(Scalar::unknown(reached)) {
            self.skip_call(&it.group, function, &[Value::unknown(reached)], why);
        }
        if it.arguments.iter().any(|argument| self.registry.is_communicator(argument.at(0))) {
            let site = self.site(it);
            self.record_anything(it.ranks(), &[], Some(site), why);
        }
        let result = self.space.doubts.mix(reached, nameable);
        self.set_unknown_result(it, result);
        if program[it.function].noreturn {
            self.exit(it.ranks());
            self.held.push(it.ranks().clone());
        }
    }

    /// Makes unknown all that a function in another file may write without being given it. Gives a pointer to any of it.
    pub fn spoil_nameable(&mut self, ranks: &Ranks, function: FunctionId, why: DoubtId) -> DoubtId {
        let (program, survey) = (self.program, &self.setting.survey);
        let name = &program[function].name;
        let warning = Diagnostic::warning(format!("`{name}` is defined in none of the files"))
            .at(program.sources.position(program[function].span))
            .with_note("after a call, every variable that another file can name is unknown")
            .with_note("if it communicates, add its file: the numbers leave out what it sends unless it is given a communicator");
        self.log.report(warning);
        self.log.assume(format!("`{name}`, which has no source, communicates only if it is given a communicator"));
        // A function that nothing here calls is there for the other files.
        let set_for_others = self.joint_footprint(survey.uncalled.clone());
        let roots = survey.nameable.iter().chain(&set_for_others.assigned).map(|it| Scalar::address(it.address()));
        self.space.meter.spend(survey.nameable.len() as u64);
        let reached = self.space.reachable(roots, why);
        let may_change = |&(target, _): &(Target, Reach)| match target {
            Target::Object(object) => survey.variable(object).is_none_or(|it| !program[it].qualifiers.constant),
            Target::Class(_) => true,
            Target::Outside => false,
        };
        let open: Vec<_> = self.space.doubts.targets(reached).iter().copied().filter(may_change).collect();
        if !open.is_empty() {
            let open = self.space.doubts.pointing(reached, open);
            self.space.smear(ranks, open, None, reached);
        }
        self.spoil_library_state(ranks, None, why);
        reached
    }
}

//! Calls of functions that have neither source nor a model.
//!
//! One that a system header declares touches what its arguments reach. One that the program declares is a part of the
//! program that was left out, and may also change any file and write whatever another file can name. Either may send
//! once it has reached a communicator.

use super::doubt::DoubtId;
use super::library::Invocation;
use super::machine::Machine;
use super::survey::is_left_out;
use super::target::{ObjectId, Reach, Target};
use super::value::{Scalar, Value};
use crate::diagnostic::Diagnostic;
use crate::ir::{FunctionId, Type};
use crate::mpi::{self, Tie};
use crate::traffic::Ranks;

impl Machine<'_> {
    /// It may also call the functions among its arguments.
    pub fn call_foreign(&mut self, it: &Invocation) {
        let (program, why) = (self.program, self.doubt_in(it, "has no source, so what it does is not known"));
        let name = &program[it.function].name;
        let is_unlisted = mpi::libc_effects(name).is_none() && mpi::libc_tie(name) != Some(Tie::None);
        if is_unlisted {
            let nameable = if is_left_out(program, it.function) {
                self.note_file_change(None);
                &self.setting.survey.nameable[..]
            } else {
                self.change_named_files(it);
                &[]
            };
            self.registry.has_lent_communicator |= self.reaches_communicator(it, nameable, why);
        }
        let may_send =
            is_unlisted && self.registry.has_lent_communicator || self.setting.survey.senders.contains(&it.function);
        let mut roots = it.arguments.clone();
        let nameable = if is_left_out(program, it.function) {
            // It may use what an earlier call was given.
            roots.push(Value::unknown(self.space.doubts.pointing(why, vec![(Target::Outside, Reach::ANYWHERE)])));
            self.spoil_nameable(it.ranks(), it.function, why)
        } else {
            self.log.assume(format!("`{name}`, which has no source, touches only what its arguments reach"));
            why
        };
        let reached = self.spoil_reachable(it.ranks(), &roots, why);
        for function in self.functions_at(Scalar::unknown(reached)) {
            self.skip_call(&it.group, function, &[Value::unknown(reached)], why);
        }
        if may_send && !self.state.exchange.have_finalised(it.ranks()) {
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

    /// Any string among the arguments may be a path.
    fn change_named_files(&mut self, it: &Invocation) {
        let types = &self.program.types;
        let Type::Function { parameters: Some(parameters), .. } = &types[self.program[it.function].ty] else { return };
        for (&ty, pointers) in parameters.iter().zip(&it.arguments) {
            if matches!(types[ty], Type::Pointer(element) if matches!(types[element], Type::Int { bytes: 1, .. })) {
                for (lane, &rank) in it.ranks().iter().enumerate().filter(|it| pointers.at(it.0) != Scalar::ZERO) {
                    let (path, is_whole) = self.known_text(rank, pointers.at(lane));
                    self.note_file_change(is_whole.then_some(&path));
                }
            }
        }
    }

    /// Whether an argument may be a communicator, or one of them or of the objects leads to one.
    fn reaches_communicator(&mut self, it: &Invocation, objects: &[ObjectId], why: DoubtId) -> bool {
        let arguments = || it.arguments.iter().flat_map(|argument| argument.stored()).copied();
        let roots = arguments().chain(objects.iter().map(|object| Scalar::address(object.address())));
        let (reached, registry) = (self.space.reachable(roots, why), &self.registry);
        let doubts = &self.space.doubts;
        let is_unknown_one = |word: Scalar| {
            word.doubt().is_some_and(|why| doubts.chain(why).any(|it| registry.unknown_communicators.contains(&it)))
        };
        let is_one = |word: Scalar| {
            let halves = [word.bits >> 32, word.bits & 0xFFFF_FFFF].map(Scalar::known);
            is_unknown_one(word) || !word.is_address() && halves.into_iter().any(|half| registry.is_communicator(half))
        };
        let mut is_found = arguments().any(|argument| registry.is_communicator(argument) || is_unknown_one(argument));
        let (memory, targets) = (&self.space.memory, self.space.doubts.targets(reached));
        for object in targets.iter().flat_map(|target| memory.members(target.0)).map(|id| &memory[id]) {
            object.content.runs(0..object.bytes.div_ceil(8), |_, word| word.each_stored(|it| is_found |= is_one(it)));
        }
        is_found
    }

    /// Makes unknown all that a function in another file may write without being given it. Gives a pointer to any of it.
    pub fn spoil_nameable(&mut self, ranks: &Ranks, function: FunctionId, why: DoubtId) -> DoubtId {
        let (program, survey) = (self.program, &self.setting.survey);
        let name = &program[function].name;
        let warning = Diagnostic::warning(format!("`{name}` is defined in none of the files"))
            .at(program.sources.position(program[function].span))
            .with_note("after a call, what it is given and every variable that another file can name are unknown")
            .with_note("add the file that defines it: it may send messages of its own");
        self.log.report(warning);
        if !survey.senders.contains(&function) {
            self.log.assume(format!("`{name}`, which has no source, sends only if it can reach a communicator"));
        }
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

//! The start and the end of a run: static variables, `main`'s arguments, exits and failures.

use super::budget::Budget;
use super::frame::{Contexts, Frames, Group};
use super::invocation::Invocation;
use super::lessons::Lessons;
use super::log::Log;
use super::{Course, Execution, PassSetting};
use crate::diagnostic::{Diagnostic, Result};
use crate::evaluate::code::{Code, CodeOp, Pc};
use crate::evaluate::memory::{ObjectKind, Space};
use crate::evaluate::values::{LARGEST_OBJECT, ObjectId, Offsets, Reason, Scalar, Target, Value};
use crate::ir::{Span, Storage};
use crate::traffic::{Ranks, Traffic};

/// A program often stops in a function of its own that many checks share, so this many callers are named.
const MOST_CALLERS: usize = 3;

const ASSUMPTIONS: [&str; 5] = [
    "all ranks run this program with these arguments, and it has no undefined behaviour",
    "the run completes: a path that can only abort is not taken on an unknown condition",
    "allocation succeeds, and an MPI call fails only if its arguments make it fail",
    "no signal comes from outside, and `reorder` keeps ranks in place",
    "the program's own environment variables are unset, unless --env gives them",
];

impl<'a> Execution<'a> {
    pub(super) fn new(setting: &'a PassSetting<'a>, lessons: &'a mut Lessons, budget: Budget) -> Execution<'a> {
        let (program, legend) = (setting.program, setting.cohorts.as_ref().map(|search| search.borrow().new_legend()));
        let ranks = legend.as_ref().map_or(setting.options.ranks, |legend| legend.ranks.len() as u32);
        let mut space = Space::new(ranks as usize);
        for variable in setting.survey.statics.iter().map(|&variable| &program[variable]) {
            let bytes = program.types.size(variable.ty).unwrap_or(LARGEST_OBJECT);
            match &variable.storage {
                Storage::Literal(text) => space.object_of(ObjectKind::Constant, text),
                Storage::External => {
                    let name = variable.name.as_deref().unwrap_or_default();
                    let is_system = program.sources.is_system(variable.span);
                    let what = if is_system { "belongs to a library" } else { "is defined in none of the files" };
                    let reason = Reason::new(format!("`{name}` {what}"), Some(variable.span));
                    let doubt = space.doubts.because(reason);
                    let doubt = space.doubts.pointing(doubt, vec![(Target::Outside, Offsets::ANYWHERE)]);
                    space.memory.allocate(ObjectKind::Static, bytes, Scalar::unknown(doubt))
                }
                // An initialiser may give a record more elements than its type has.
                _ if matches!(program.types[variable.ty], crate::ir::Type::Record(_)) => {
                    space.memory.allocate(ObjectKind::Static, bytes + flexible_room(setting, variable), Scalar::ZERO)
                }
                _ => space.memory.allocate(ObjectKind::Static, bytes, Scalar::ZERO),
            };
        }
        program
            .functions
            .iter()
            .for_each(|(id, _)| _ = space.memory.allocate(ObjectKind::Function(id), 0, Scalar::ZERO));
        Execution {
            program,
            setting,
            everyone: Ranks::all(ranks),
            space,
            frames: Frames::default(),
            contexts: Contexts::default(),
            log: Log::new(program, ranks, legend),
            lessons,
            current_call: Span::default(),
            budget,
            lost: Default::default(),
            scopes: Vec::new(),
            course: Course::default(),
            milestones: Vec::new(),
            levels: Default::default(),
            classes: Default::default(),
            stock: Default::default(),
            carried: Default::default(),
        }
    }

    pub fn command_line(&mut self) -> Scalar {
        let reason = Reason::new("the name under which the program is started is not known", None);
        let why = self.space.doubts.because(reason);
        let name = self.space.memory.allocate(ObjectKind::Static, 4104, Scalar::unknown(why));
        // Programs compare their own name with their options. The first letter settles that, from a word of its own.
        let (word, initial) = (Scalar::address(name.address()), self.space.doubts.initial(why));
        self.space.store(&self.everyone, &word.into(), 8, Value::int(0));
        self.space.store(&self.everyone, &word.moved(7).into(), 1, initial.into());
        let texts = self.setting.options.arguments.iter().map(|argument| format!("{argument}\0"));
        let strings: Vec<ObjectId> =
            texts.map(|text| self.space.object_of(ObjectKind::Static, text.as_bytes())).collect();
        let list =
            self.space.memory.allocate(ObjectKind::Static, 8 * strings.len() as u64 + 16, Scalar::ZERO).address();
        let strings = [word.moved(7)].into_iter().chain(strings.iter().map(|it| Scalar::address(it.address())));
        for (string, place) in strings.zip((list..).step_by(8)) {
            self.space.store(&self.everyone, &Scalar::address(place).into(), 8, string.into());
        }
        Scalar::address(list)
    }

    pub fn environment_list(&mut self) -> Scalar {
        Scalar::unknown(self.space.doubts.because(Reason::new("the whole environment is not known", None)))
    }

    /// Remembers a branch that leads away from all communication, to explain a run that has none.
    #[inline]
    pub fn note_guard(&mut self, code: &Code, arms: [Pc; 2], taken: Pc, span: Span) {
        let prospects = |pc: Pc| (code.fates[pc as usize], code.talk_follows[pc as usize]);
        if arms.iter().any(|&arm| prospects(arm) > prospects(taken)) && !self.is_speculating() {
            self.course.guard = Some(span);
        }
    }

    /// The ranks end with a failure, which ends the run unless they are done with MPI.
    pub fn fail(&mut self, group: &Group, how: &str, span: Span, have_finalised: bool) {
        let ranks = &group.ranks;
        if self.uncertainty().is_some() {
            return;
        }
        let sources = &self.program.sources;
        let who = if ranks.len() == self.space.world { "every rank".into() } else { format!("rank {}", ranks[0]) };
        let message =
            format!("with {} ranks and these arguments, the program stops early at this guard", self.space.world);
        let diagnostic = Diagnostic::error(message).at(sources.position(self.course.guard.unwrap_or(span)));
        let diagnostic = diagnostic.with_note(format!("on {who}, {how} at {}", sources.position(span)));
        let call_at = |(frame, pc): (_, Pc)| match &self.frames[frame].code.ops[pc as usize] {
            CodeOp::Call(call) => Some(format!("by way of the call at {}", sources.position(call.span))),
            _ => None,
        };
        let callers = self.frames.stack(group.frame, group.pc).skip(1).filter_map(call_at).take(MOST_CALLERS);
        let diagnostic = self.with_missing_file(callers.fold(diagnostic, Diagnostic::with_note));
        if have_finalised && self.log.has_sent {
            self.log.report(Diagnostic { severity: crate::diagnostic::Severity::Warning, ..diagnostic });
        } else {
            self.course.failure.get_or_insert(diagnostic);
        }
    }

    /// A run that ends early often does so for want of its input.
    fn with_missing_file(&self, diagnostic: Diagnostic) -> Diagnostic {
        let notes = self.course.files.missing.iter().map(|path| {
            format!("the program has tried to read {}, which does not exist; see --run-dir", path.display())
        });
        notes.fold(diagnostic, Diagnostic::with_note)
    }

    pub fn abort(&mut self, it: &Invocation, have_finalised: bool) {
        self.fail(&it.group, &format!("`{}` is called", self.program[it.function].name), it.call.span, have_finalised);
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.course.failure.is_some()
    }

    pub(super) fn into_traffic(mut self) -> Result<Traffic> {
        if let Some(failure) = self.course.failure.take() {
            return Err(failure);
        }
        if let Some(guard) = self.course.guard.filter(|_| !self.log.has_sent) {
            let message =
                format!("with {} ranks and these arguments, this guard skips all communication", self.space.world);
            let warning = self.with_missing_file(Diagnostic::warning(message).at(self.program.sources.position(guard)));
            self.log.report(warning);
        }
        self.keep_legend();
        let levels = self.distinct_levels().collect();
        let mut traffic = Traffic { levels, ..self.log.traffic };
        let given =
            self.setting.options.assumptions.iter().map(|it| {
                format!("`{}` is {} at {}:{}, as --assume says", it.name, it.value, it.file.display(), it.line)
            });
        traffic.assumptions.splice(0..0, ASSUMPTIONS.map(String::from).into_iter().chain(given));
        Ok(traffic)
    }
}

/// Room for the elements of a flexible array member.
fn flexible_room(setting: &PassSetting, variable: &crate::ir::Variable) -> u64 {
    let (types, Storage::Static { initializer }) = (&setting.program.types, &variable.storage) else { return 0 };
    let crate::ir::Type::Record(record) = types[variable.ty] else { return 0 };
    let is_flexible = types.records[record].fields.last().is_some_and(|last| types.size(last.ty).unwrap_or(0) == 0);
    if is_flexible { 4096 * (1 + initializer.len() as u64) } else { 0 }
}

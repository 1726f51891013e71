//! The start and the end of a run: static variables, `main`'s arguments, exits and failures.

use std::rc::Rc;

use super::code::{Code, Shape, Threading};
use super::compile;
use super::content::Content;
use super::doubt::Reason;
use super::frame::{Context, Group, Stage};
use super::log::Log;
use super::machine::{Caches, Machine, Setting, State};
use super::memory::Kind;
use super::mpi::{Exchange, Mailboxes, Registry};
use super::refine::{Budget, Lessons};
use super::space::Space;
use super::target::{LARGEST_OBJECT, ObjectId, Reach, Target};
use super::value::{Scalar, Value};
use super::word::Word;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{FunctionId, Program, Span, Storage, Variable};
use crate::traffic::{Ranks, Traffic};

const ASSUMPTIONS: [&str; 5] = [
    "all ranks run this program with these arguments, and it has no undefined behaviour",
    "the run completes: a path that can only abort is not taken on an unknown condition",
    "allocation succeeds, and an MPI call fails only if its arguments make it fail",
    "no signal comes from outside, and `reorder` keeps ranks in place",
    "the program's own environment variables are unset, unless --env gives them",
];

impl Space {
    /// A new object that holds those bytes.
    pub fn object_of(&mut self, kind: Kind, bytes: &[u8]) -> ObjectId {
        let mut content = Content::filled(bytes.len().div_ceil(8) as u64, Word::Same(Scalar::ZERO));
        for (chunk, index) in bytes.chunks(8).zip(0..) {
            let bits = chunk.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            content.word_mut(index).into_iter().for_each(|word| *word = Word::Same(Scalar::known(bits)));
        }
        self.meter.spend(bytes.len() as u64 / 8);
        self.memory.adopt(kind, bytes.len() as u64, content)
    }
}

impl<'a> Machine<'a> {
    pub fn new(
        setting: &'a Setting<'a>,
        caches: &'a mut Caches,
        lessons: &'a mut Lessons,
        budget: Budget,
    ) -> Machine<'a> {
        let (program, ranks) = (setting.program, setting.options.ranks);
        let (mut space, mut log, everyone) = (Space::new(ranks as usize), Log::new(program, ranks), Ranks::all(ranks));
        for variable in setting.survey.statics.iter().map(|&variable| &program[variable]) {
            let bytes = program.types.size(variable.ty).unwrap_or(LARGEST_OBJECT);
            match &variable.storage {
                Storage::Literal(text) => space.object_of(Kind::Constant, text),
                Storage::External => {
                    let name = variable.name.as_deref().unwrap_or_default();
                    let reason = Reason::new(format!("`{name}` is defined in none of the files"), Some(variable.span));
                    let doubt = space.doubts.because(reason);
                    let doubt = space.doubts.pointing(doubt, vec![(Target::Outside, Reach::ANYWHERE)]);
                    space.memory.allocate(Kind::Static, bytes, Scalar::unknown(doubt))
                }
                // An initialiser may give a record more elements than its type has.
                _ if matches!(program.types[variable.ty], crate::ir::Type::Record(_)) => {
                    space.memory.allocate(Kind::Static, bytes + flexible_room(setting, variable), Scalar::ZERO)
                }
                _ => space.memory.allocate(Kind::Static, bytes, Scalar::ZERO),
            };
        }
        program.functions.iter().for_each(|(id, _)| _ = space.memory.allocate(Kind::Function(id), 0, Scalar::ZERO));
        let mut state = State { exchange: Exchange::new(&mut space), ..State::default() };
        let errno = Reason::new("a library call may leave any number in `errno`, even if it succeeds", None);
        state.library.spoilt.insert(Some("errno"), space.doubts.because(errno));
        if let Some(span) = environment_edit(program) {
            let edit = Reason::new("the program changes `environ` itself", Some(span));
            state.library.spoilt.insert(Some("environment"), space.doubts.because(edit));
        }
        Machine {
            program,
            setting,
            caches,
            lessons,
            budget,
            lost: Default::default(),
            state,
            mailboxes: Mailboxes::new(ranks as usize),
            registry: Registry::new(&everyone, &mut log.traffic),
            contexts: Default::default(),
            space,
            log,
            everyone,
            queue: Default::default(),
            scopes: Vec::new(),
            rehearsals: Vec::new(),
            services: Default::default(),
            loop_records: Default::default(),
            held: Vec::new(),
            diverted: Vec::new(),
            stock: Default::default(),
        }
    }

    pub fn run_program(&mut self, main: FunctionId) {
        let initialisers = Rc::new(compile::initialisers(self.program, &self.setting.survey));
        self.run_root(None, initialisers);
        for &function in self.program.constructors.iter().chain([&main]) {
            let code = self.code(function, Threading::Alone);
            self.run_root(Some(function), code);
        }
        if !self.lessons.is_pass_void {
            self.abandon_services();
        }
    }

    fn run_root(&mut self, function: Option<FunctionId>, code: Rc<Code>) {
        let context = self.contexts.intern(Context { call: None, function });
        let frame =
            self.state.frames.open(function, code.clone(), None, context, Scalar::unknown(self.space.doubts.unset));
        let group = Group { ranks: self.everyone.clone(), frame, pc: 0, stage: Stage::Fresh, operations: 0 };
        if let Some(function) = function {
            if self.program[function].definition().is_none() {
                let what = format!("`{}` could not be analysed", self.program[function].name);
                let why = self.space.doubts.because(Reason::new(what, Some(self.program[function].span)));
                self.skip_call(&group, function, &[], why);
            }
            let count = (Value::int(self.setting.options.arguments.len() as i64 + 1), Shape::INT);
            let lists = [self.command_line(), self.environment_list()].map(|list| (list.into(), Shape::Pointer));
            for (parameter, (value, shape)) in code.parameters.iter().zip([count].into_iter().chain(lists)) {
                self.pass(&group, parameter, value, Some(shape));
            }
        }
        if function == self.program.main && self.setting.survey.has_variants {
            let what = "`omp declare variant` may replace any call, which is not followed";
            let why = self.space.doubts.because(Reason::new(what, function.map(|it| self.program[it].span)));
            return self.give_up(&group, why);
        }
        self.enqueue(group);
        self.run_queue();
    }

    fn command_line(&mut self) -> Scalar {
        let reason = Reason::new("the name under which the program is started is not known", None);
        let why = self.space.doubts.because(reason);
        let name = self.space.memory.allocate(Kind::Static, 4104, Scalar::unknown(why));
        // Programs compare their own name with their options. The first letter settles that, from a word of its own.
        let (word, initial) = (Scalar::address(name.address()), self.space.doubts.initial(why));
        self.space.store(&self.everyone, &word.into(), 8, Value::int(0));
        self.space.store(&self.everyone, &word.moved(7).into(), 1, initial.into());
        let texts = self.setting.options.arguments.iter().map(|argument| format!("{argument}\0"));
        let strings: Vec<ObjectId> = texts.map(|text| self.space.object_of(Kind::Static, text.as_bytes())).collect();
        let list = self.space.memory.allocate(Kind::Static, 8 * strings.len() as u64 + 16, Scalar::ZERO).address();
        let strings = [word.moved(7)].into_iter().chain(strings.iter().map(|it| Scalar::address(it.address())));
        for (string, place) in strings.zip((list..).step_by(8)) {
            self.space.store(&self.everyone, &Scalar::address(place).into(), 8, string.into());
        }
        Scalar::address(list)
    }

    fn environment_list(&mut self) -> Scalar {
        Scalar::unknown(self.space.doubts.because(Reason::new("the whole environment is not known", None)))
    }

    /// The ranks end as they should.
    pub fn exit(&mut self, ranks: &Ranks) {
        if !self.state.exchange.have_finalised(ranks) && self.state.may_have_ended.is_none() {
            self.state.may_have_ended = self.uncertainty();
            self.doubt_all_mail();
        }
    }

    /// The ranks end with a failure, which ends the run unless they are done with MPI.
    pub fn fail(&mut self, ranks: &Ranks, how: &str, span: Span) {
        if self.uncertainty().is_some() {
            return;
        }
        let sources = &self.program.sources;
        let who = if ranks.len() == self.space.world { "every rank".into() } else { format!("rank {}", ranks[0]) };
        let message =
            format!("with {} ranks and these arguments, the program stops early at this guard", self.space.world);
        let diagnostic = Diagnostic::error(message).at(sources.position(self.state.guard.unwrap_or(span)));
        let diagnostic = diagnostic.with_note(format!("on {who}, {how} at {}", sources.position(span)));
        if self.state.exchange.have_finalised(ranks) && self.log.has_sent {
            self.log.report(Diagnostic { severity: crate::diagnostic::Severity::Warning, ..diagnostic });
        } else {
            self.state.failure.get_or_insert(diagnostic);
        }
    }

    pub fn into_traffic(mut self) -> Result<Traffic> {
        if let Some(failure) = self.state.failure.take() {
            return Err(failure);
        }
        if let Some(guard) = self.state.guard.filter(|_| !self.log.has_sent) {
            let message =
                format!("with {} ranks and these arguments, this guard skips all communication", self.space.world);
            self.log.report(Diagnostic::warning(message).at(self.program.sources.position(guard)));
        }
        let mut traffic = self.log.traffic;
        let given =
            self.setting.options.assumptions.iter().map(|it| {
                format!("`{}` is {} at {}:{}, as --assume says", it.name, it.value, it.file.display(), it.line)
            });
        traffic.assumptions.splice(0..0, ASSUMPTIONS.map(String::from).into_iter().chain(given));
        Ok(traffic)
    }
}

/// An assignment to `environ`, or through it.
fn environment_edit(program: &Program) -> Option<Span> {
    let is_list = |it: &Variable| it.name.as_deref() == Some("environ") && matches!(it.storage, Storage::External);
    let (list, _) = program.variables.iter().find(|it| is_list(it.1))?;
    let outputs = program.instructions.values().flat_map(|instruction| instruction.outputs());
    outputs.copied().find(|&place| program.variables_in(place).any(|it| it == list)).map(|place| program[place].span)
}

/// Room for the elements of a flexible array member.
fn flexible_room(setting: &Setting, variable: &crate::ir::Variable) -> u64 {
    let (types, Storage::Static { initializer }) = (&setting.program.types, &variable.storage) else { return 0 };
    let crate::ir::Type::Record(record) = types[variable.ty] else { return 0 };
    let is_flexible = types.records[record].fields.last().is_some_and(|last| types.size(last.ty).unwrap_or(0) == 0);
    if is_flexible { 4096 * (1 + initializer.len() as u64) } else { 0 }
}

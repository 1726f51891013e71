//! The state of one pass over the program, and the execution of one operation by one group of ranks.

use std::rc::Rc;

use la_arena::ArenaMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{Code, Destination, Expr, Fate, Op, Pc, Shape, Threading};
use super::compile::{self, Resolved};
use super::doubt::{DoubtId, Reason};
use super::frame::{Contexts, FrameId, Frames, Group};
use super::library::{Library, Routine};
use super::log::Log;
use super::loops::LoopRecord;
use super::memory::Kind;
use super::mpi::{Exchange, Mailboxes, Registry, Service};
use super::refine::{Budget, Lessons};
use super::repeat::Rehearsal;
use super::schedule::Queue;
use super::space::Space;
use super::speculate::Scope;
use super::survey::Survey;
use super::target::{LARGEST_OBJECT, ObjectId};
use super::value::{Part, Scalar, Tag, Value};
use super::{Options, fallback};
use crate::diagnostic::Diagnostic;
use crate::ir::{BinaryOp, FunctionId, Program, Span, VariableId};
use crate::traffic::{Ranks, WorldRank};

/// What all passes over one program share.
pub struct Setting<'a> {
    pub program: &'a Program,
    pub options: &'a Options,
    pub survey: Survey,
    pub assumptions: Vec<Resolved>,
}

/// What is worked out at first use, and kept for later passes.
#[derive(Default)]
pub struct Caches {
    /// By [`Threading`].
    pub codes: [ArenaMap<FunctionId, Rc<Code>>; 3],
    pub routines: ArenaMap<FunctionId, Routine>,
    pub footprints: FxHashMap<Vec<FunctionId>, Rc<fallback::Footprint>>,
}

/// With memory and the mailboxes, all that running the program changes. A trial that fails goes back to a copy.
#[derive(Clone, Default)]
pub struct State {
    pub frames: Frames,
    pub exchange: Exchange,
    pub library: Library,
    /// Set once a rank may have ended under an unknown branch. No later traffic is certain.
    pub may_have_ended: Option<DoubtId>,
    /// Why the run fails, if it does.
    pub failure: Option<Diagnostic>,
    /// The last branch that led away from all communication.
    pub guard: Option<Span>,
}

pub struct Machine<'a> {
    pub program: &'a Program,
    pub setting: &'a Setting<'a>,
    pub caches: &'a mut Caches,
    pub lessons: &'a mut Lessons,
    pub budget: Budget,
    /// The ranks that have sent to an unknown destination.
    pub lost: FxHashSet<WorldRank>,
    pub space: Space,
    pub state: State,
    pub mailboxes: Mailboxes,
    pub registry: Registry,
    pub contexts: Contexts,
    pub log: Log<'a>,
    pub everyone: Ranks,
    pub queue: Queue,
    /// The unknown branches and summarised loops in progress, outermost first.
    pub scopes: Vec<Scope>,
    pub rehearsals: Vec<Rehearsal>,
    pub services: FxHashMap<WorldRank, Service>,
    pub loop_records: ArenaMap<crate::ir::RegionId, LoopRecord>,
    /// The ranks that wait or end in the library call in progress.
    pub held: Vec<Ranks>,
    /// Those of them that go on elsewhere.
    pub diverted: Vec<Group>,
    /// Doubts that are made again and again, by where they arise and what kind they are.
    pub stock: FxHashMap<(Span, &'static str), DoubtId>,
}

/// What becomes of a group after one operation.
pub enum Flow {
    /// It has moved on.
    Onward,
    /// It is replaced by these groups, of which there may be none.
    Parts(Vec<Group>),
    /// `sure` have moved on. The other ranks go on as one of `arms`, depending on an unknown value.
    Fork { sure: Vec<Group>, arms: Vec<Group>, why: DoubtId },
    /// It stands at the header of a loop that is to be summarised.
    Summary { index: usize, why: DoubtId },
}

impl Machine<'_> {
    pub fn code(&mut self, function: FunctionId, threading: Threading) -> Rc<Code> {
        let Setting { program, survey, assumptions, .. } = self.setting;
        let compile = || Rc::new(compile::function(program, survey, assumptions, function, threading));
        self.caches.codes[threading as usize].entry(function).or_insert_with(compile).clone()
    }

    /// Why what is being executed may not happen in the run.
    pub fn uncertainty(&self) -> Option<DoubtId> {
        self.scopes.iter().rev().find_map(|scope| scope.why).or(self.state.may_have_ended)
    }

    /// Does what MPI may or may not do, if there is a reason to doubt it.
    pub fn perhaps<T>(&mut self, why: Option<DoubtId>, act: impl FnOnce(&mut Self) -> T) -> T {
        let Some(why) = why.filter(|_| self.state.may_have_ended.is_none()) else { return act(self) };
        self.state.may_have_ended = Some(why);
        let result = act(self);
        self.state.may_have_ended = None;
        result
    }

    pub fn stock_doubt(&mut self, span: Span, kind: &'static str, make: impl FnOnce(&mut Self) -> DoubtId) -> DoubtId {
        let doubt = self.stock.get(&(span, kind)).copied().unwrap_or_else(|| make(self));
        *self.stock.entry((span, kind)).or_insert(doubt)
    }

    pub fn step(&mut self, group: &mut Group, code: &Code) -> Flow {
        group.operations = group.operations.saturating_add(3);
        if !self.services.is_empty() {
            self.audit(group, code);
        }
        match &code.ops[group.pc as usize] {
            Op::Assign { to, value, named, span } => {
                let value = self.evaluate(group, value);
                let value = self.explained(value, *named, *span);
                self.assign(group, to, value);
            }
            Op::Zero { address, bytes } => {
                let (address, bytes) = (self.evaluate(group, address), self.evaluate(group, bytes));
                self.space.fill(&group.ranks, &address, &Value::int(0), &bytes);
            }
            Op::Allocate { slot, bytes } => self.allocate_array(group, *slot, bytes),
            Op::Clobber { roots, functions, what, span } => {
                let roots: Vec<Value> = roots.iter().map(|root| self.evaluate(group, root)).collect();
                let why = self.space.doubts.because(Reason::new(*what, Some(*span)));
                if functions.is_empty() {
                    self.spoil_reachable(&group.ranks, &roots, why);
                }
                functions.iter().for_each(|&function| _ = self.skip_call(group, function, &roots, why));
            }
            Op::Call(call) => return self.call(group, call),
            Op::Branch { condition, arms, span } => return self.branch(group, code, condition, *arms, *span),
            Op::Switch { value, signed, cases, default, span } => {
                let value = self.evaluate(group, value);
                let arm = |scalar: Scalar| {
                    let number = scalar.number().map(|it| if *signed { i128::from(it) } else { i128::from(it as u64) });
                    number.map(|it| cases.iter().find(|case| case.0.contains(&it)).map_or(*default, |case| case.1))
                };
                let parts = Part::by(&group.ranks, &value, arm);
                return self.divide(group, code, parts, *span);
            }
            Op::Jump(target) => {
                group.pc = *target;
                return Flow::Onward;
            }
            Op::Enter(index) => self.enter_loop(group, *index),
            Op::Header(index) => return self.turn(group, code, *index),
            Op::Fail(span) => {
                self.fail(&group.ranks, "`main` returns a failure", *span);
                return Flow::Parts(Vec::new());
            }
            Op::Exit => return self.leave(group, code),
        }
        group.pc += 1;
        Flow::Onward
    }

    pub fn assign(&mut self, group: &Group, to: &Destination, value: Value) {
        match to {
            Destination::Slot(slot, _) => self.set_slot(group.frame, &group.ranks, *slot, value),
            Destination::Scalar(address, shape) => {
                let address = self.evaluate(group, address);
                self.space.store(&group.ranks, &address, shape.bytes(), value);
            }
            Destination::Aggregate(address, bytes) => {
                let address = self.evaluate(group, address);
                self.space.copy(&group.ranks, &address, &value, &Value::int(*bytes as i64));
            }
        }
    }

    #[inline]
    pub fn set_slot(&mut self, frame: FrameId, ranks: &Ranks, slot: u32, value: Value) {
        let value = self.space.for_storing(ranks, value);
        self.state.frames[frame].slots[slot as usize].write(ranks, self.space.world, &value);
    }

    /// Adds an assignment to the chain of reasons of an unknown value, where the user could name the variable.
    #[inline]
    pub fn explained(&mut self, value: Value, variable: Option<VariableId>, span: Span) -> Value {
        let Some(variable) = variable.filter(|_| value.doubt().is_some()) else { return value };
        let program = self.program;
        let step = || {
            let name = program[variable].name.as_deref().unwrap_or_default();
            let step = Reason::new(format!("`{name}` is assigned here"), Some(span));
            step.with_remedy(assumption_for(program, variable, span))
        };
        if self.is_summarising() || program.sources.is_system(span) {
            return value;
        }
        let mut last = None;
        value.map(|scalar| match (scalar.doubt(), last) {
            (None, _) => scalar,
            (_, Some((before, after))) if before == scalar => after,
            (Some(doubt), _) => {
                let linked = self.space.doubts.link(doubt, span, step);
                let keeps_bits = linked == doubt || self.space.doubts[linked].drift.is_some();
                let kept = Scalar { tag: Tag::new(linked, scalar.tag().unknown_bytes()), ..scalar };
                last.insert((scalar, if keeps_bits { kept } else { Scalar::unknown(linked) })).1
            }
        })
    }

    fn allocate_array(&mut self, group: &Group, slot: u32, bytes: &Expr) {
        let bytes = self.evaluate(group, bytes);
        let frame = &mut self.state.frames[group.frame];
        // The array of the loop's last turn is out of scope, unless other ranks or other paths still have it.
        if let Value::Same(old) = frame.slots[slot as usize].read(&group.ranks)
            && old.is_address()
            && group.ranks.len() == self.space.world
            && self.scopes.is_empty()
        {
            let old = ObjectId::locate(old.bits).0;
            frame.owned.retain(|&owned| owned != old);
            self.space.memory.release(old);
        }
        let array = self.allocate_in_frame(group.frame, group.pc, largest(&bytes));
        self.set_slot(group.frame, &group.ranks, slot, Scalar::address(array.address()).into());
    }

    /// An object that lasts as long as the frame.
    pub fn allocate_in_frame(&mut self, frame: FrameId, pc: Pc, bytes: u64) -> ObjectId {
        let class = self.class_at(frame, pc);
        let object = self.space.memory.allocate(Kind::Heap(class), bytes, Scalar::unknown(self.space.doubts.unset));
        self.space.doubts.set_class(object, class);
        self.state.frames[frame].owned.push(object);
        object
    }

    fn branch(&mut self, group: &mut Group, code: &Code, condition: &Expr, arms: [Pc; 2], span: Span) -> Flow {
        let condition = self.evaluate(group, condition);
        if let Value::Same(condition) = condition
            && let Ok(holds) = self.space.truth(condition)
        {
            group.pc = arms[usize::from(!holds)];
            self.note_guard(code, arms, group.pc, span);
            return Flow::Onward;
        }
        let condition = match self.assumed_exit(group, code, arms) {
            Some(assumed) => {
                condition.zip(&assumed, |it, assumed| if self.space.truth(it).is_ok() { it } else { assumed })
            }
            None => condition,
        };
        let parts =
            Part::by(&group.ranks, &condition, |it| self.space.truth(it).map(|holds| arms[usize::from(!holds)]));
        parts.iter().filter_map(|part| part.0.ok()).for_each(|taken| self.note_guard(code, arms, taken, span));
        self.divide(group, code, parts, span)
    }

    #[inline]
    fn note_guard(&mut self, code: &Code, arms: [Pc; 2], taken: Pc, span: Span) {
        let prospects = |pc: Pc| (code.fates[pc as usize], code.talk_follows[pc as usize]);
        if arms.iter().any(|&arm| prospects(arm) > prospects(taken)) && self.scopes.is_empty() {
            self.state.guard = Some(span);
        }
    }

    /// If this branch leaves a loop whose trip count is assumed, the condition that the assumption implies.
    fn assumed_exit(&mut self, group: &Group, code: &Code, arms: [Pc; 2]) -> Option<Value> {
        let exits = |it: &&super::code::Loop| it.continues_from(arms[0]) != it.continues_from(arms[1]);
        let it = code.loops_at(group.pc).filter(exits).find(|it| it.assumed.is_some())?;
        let (trips, turns) = it.assumed?;
        let op = if it.continues_from(arms[0]) { BinaryOp::Less } else { BinaryOp::GreaterEqual };
        Some(self.evaluate(group, &Expr::binary(op, Shape::LONG, Expr::Slot(turns), Expr::int(trips))))
    }

    /// Sends each part to its position, or to all that the operation has if its position is unknown.
    fn divide(&mut self, group: &mut Group, code: &Code, parts: Vec<(Result<Pc, DoubtId>, Part)>, span: Span) -> Flow {
        if parts.len() > 1 {
            self.space.meter.spend_on_lanes(2 * group.ranks.len() + 64);
        }
        let (mut sure, mut unsure, mut why) = (Vec::new(), Vec::new(), None);
        for (pc, part) in parts {
            match pc {
                Ok(pc) => sure.push(group.at(part.ranks, pc)),
                Err(doubt) => {
                    self.space.doubts.mix_into(&mut why, doubt);
                    unsure.push(part.ranks);
                }
            }
        }
        let Some(why) = why else { return Flow::Parts(sure) };
        let mut positions = compile::successors(&code.ops[group.pc as usize], group.pc);
        positions.sort_unstable();
        positions.dedup();
        // The run completes, so it takes no path that can only abort.
        if positions.iter().any(|&pc| code.fates[pc as usize] != Fate::Aborts) {
            positions.retain(|&pc| code.fates[pc as usize] != Fate::Aborts);
        }
        let ranks = super::value::union(&unsure);
        let arms: Vec<Group> = positions.iter().map(|&pc| group.at(ranks.clone(), pc)).collect();
        if arms.len() == 1 {
            sure.extend(arms);
            return Flow::Parts(sure);
        }
        let left = code.loops_at(group.pc).find(|it| positions.iter().any(|&pc| !it.continues_from(pc)));
        let program = self.program;
        let step = || match left {
            Some(it) => Reason::new("the loop ends on this condition", Some(span))
                .with_remedy(Some(format!("--assume {}:trips=N", program.sources.position(it.span)))),
            None => Reason::new("this branch depends on it", Some(span)),
        };
        let why = self.space.doubts.number(why);
        let why = if program.sources.is_system(span) { why } else { self.space.doubts.link(why, span, step) };
        let why =
            if unsure.len() == 1 && ranks.len() == self.space.world { why } else { self.space.doubts.private(why) };
        Flow::Fork { sure, arms, why }
    }
}

/// The largest size that any rank asks for.
pub fn largest(bytes: &Value) -> u64 {
    let sizes = bytes.stored().iter().map(|bytes| bytes.number().map_or(LARGEST_OBJECT, |bytes| bytes as u64));
    sizes.max().unwrap_or(0).min(LARGEST_OBJECT)
}

/// The option that gives an integer variable a value after the line of `span`.
pub fn assumption_for(program: &Program, variable: VariableId, span: Span) -> Option<String> {
    let is_integer = matches!(program.types[program[variable].ty], crate::ir::Type::Int { .. } | crate::ir::Type::Bool);
    let name = program[variable].name.as_deref().filter(|_| is_integer)?;
    Some(format!("--assume {}:{name}=N", program.sources.position(span)))
}

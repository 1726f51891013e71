//! Activations of functions, and the call paths that lead to them.
//!
//! Ranks that are in a function by the same chain of calls share one frame, whenever each of them entered it. A rank's
//! whole control state is therefore a frame and a position, and ranks with the same state can run as one group.

use std::iter::successors;
use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::log::Fold;
use crate::evaluate::code::{Code, Pc};
use crate::evaluate::memory::Memory;
use crate::evaluate::values::{ObjectId, Scalar, Word};
use crate::ir::{FunctionId, InstructionId};
use crate::traffic::Ranks;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ActivationId(u32);

/// Ranks at one point of the program.
#[derive(Clone, Debug)]
pub struct Group {
    pub ranks: Ranks,
    pub frame: ActivationId,
    pub pc: Pc,
    pub stage: Stage,
    /// An estimate of the operations that each rank has executed since it last communicated.
    pub operations: u64,
}

/// How far a call has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    Fresh,
    /// The pointer that it calls through has been resolved.
    Chosen(FunctionId),
    /// It is an MPI call that has had to wait.
    Resumed(FunctionId),
}

impl Group {
    pub fn at(&self, ranks: Ranks, pc: Pc) -> Group {
        Group { ranks, frame: self.frame, pc, stage: Stage::Fresh, operations: self.operations }
    }
}

#[derive(Clone)]
pub struct Activation {
    /// `None` while static variables are initialised.
    pub function: Option<FunctionId>,
    pub code: Rc<Code>,
    /// The frame and position of the call.
    pub caller: Option<(ActivationId, Pc)>,
    pub depth: u32,
    pub context: ContextId,
    /// The same with the levels of a recursion told apart, for its sites.
    pub route: ContextId,
    pub slots: Vec<Word>,
    /// Each is allocated when its address is first needed.
    pub locals: Vec<Option<ObjectId>>,
    /// Variable-length arrays, `alloca`s and further arguments.
    pub owned: Vec<ObjectId>,
    pub loops: Vec<LoopRun>,
    /// The ranks that are in it or in its callees.
    pub users: usize,
    pub recursion: Recursion,
    /// The number under which its outcome is kept, if it is a sort.
    pub sort: Option<usize>,
    pub is_short_sort: bool,
    callees: Vec<ActivationId>,
}

/// The current run of a loop in a frame.
#[derive(Clone, Default)]
pub struct LoopRun {
    pub turns: u64,
    /// The effort and the work at its start.
    pub entered: u64,
    pub began: u64,
    /// The effort and the work at the last turn.
    pub effort: u64,
    pub work: u64,
    /// The floating-point operations at the last turn, and the gaps and the sends in the log.
    pub floating: u64,
    pub unknowns: usize,
    pub sends: u64,
    /// Whether it is, or stands in, a silent loop that has seldom been entered.
    pub is_set_up: bool,
    /// The calls that had communicated by the end of its first turn, and whether it is skipped since none has followed.
    pub communications: u64,
    pub is_quiet: bool,
    /// Whether it has gone on beyond its allowance, since its counter was at the end.
    pub has_been_let_out: bool,
    pub fold: Fold,
    pub next_attempt: u64,
    pub observation: Option<Rc<Observation>>,
}

/// The start of the turn that is being watched.
pub struct Observation {
    pub ranks: Ranks,
    pub snapshot: Snapshot,
    pub unknowns: usize,
    /// The messages and receives that were under way.
    pub mail: usize,
}

/// A state at a loop's header.
#[derive(Clone)]
pub struct Snapshot {
    pub memory: Memory,
    pub slots: Vec<Word>,
}

/// What decides whether a recursive call is followed.
#[derive(Clone, Copy, Default)]
pub struct Recursion {
    /// The effort at the outermost activation.
    pub began: u64,
    /// The recursive calls on the way here that stand under an unknown branch of an earlier activation.
    pub doubted: u32,
}

#[derive(Clone, Default)]
pub struct Frames {
    frames: Vec<Activation>,
    spare: Vec<ActivationId>,
    /// The calls of `setjmp`, by the number that they store.
    landings: Vec<(ActivationId, Pc)>,
}

impl std::ops::Index<ActivationId> for Frames {
    type Output = Activation;

    #[inline]
    fn index(&self, id: ActivationId) -> &Activation {
        &self.frames[id.0 as usize]
    }
}

impl std::ops::IndexMut<ActivationId> for Frames {
    #[inline]
    fn index_mut(&mut self, id: ActivationId) -> &mut Activation {
        &mut self.frames[id.0 as usize]
    }
}

impl Frames {
    /// The frame of that call, if some rank is in it.
    pub fn callee(&self, caller: ActivationId, pc: Pc, function: FunctionId) -> Option<ActivationId> {
        let is_it =
            |id: &&ActivationId| self[**id].caller == Some((caller, pc)) && self[**id].function == Some(function);
        self[caller].callees.iter().find(is_it).copied()
    }

    pub fn open(
        &mut self,
        function: Option<FunctionId>,
        code: Rc<Code>,
        caller: Option<(ActivationId, Pc)>,
        context: ContextId,
        unset: Scalar,
    ) -> ActivationId {
        let frame = Activation {
            function,
            caller,
            depth: caller.map_or(0, |caller| self[caller.0].depth + 1),
            context,
            route: context,
            slots: vec![Word::Same(unset); code.slots as usize],
            locals: vec![None; code.locals.len()],
            owned: Vec::new(),
            loops: vec![LoopRun::default(); code.loops.len()],
            users: 0,
            recursion: Recursion::default(),
            sort: None,
            is_short_sort: false,
            callees: Vec::new(),
            code,
        };
        let id = self.spare.pop().unwrap_or(ActivationId(self.frames.len() as u32));
        match self.frames.get_mut(id.0 as usize) {
            Some(old) => *old = frame,
            None => self.frames.push(frame),
        }
        if let Some((caller, _)) = caller {
            self[caller].callees.push(id);
        }
        id
    }

    /// That many ranks return. The last to do so takes the frame's objects with it.
    pub fn leave(&mut self, id: ActivationId, ranks: usize, memory: &mut Memory) {
        let frame = &mut self[id];
        frame.users = frame.users.saturating_sub(ranks);
        if frame.users > 0 || !frame.callees.is_empty() {
            return;
        }
        frame.locals.drain(..).flatten().chain(frame.owned.drain(..)).for_each(|object| memory.release(object));
        frame.slots.clear();
        frame.loops.clear();
        if let Some((caller, _)) = frame.caller {
            self[caller].callees.retain(|&callee| callee != id);
        }
        self.spare.push(id);
    }

    /// The number by which a `longjmp` names that call of `setjmp`.
    pub fn landing_number(&mut self, place: (ActivationId, Pc)) -> usize {
        let number = self.landings.iter().position(|&known| known == place).unwrap_or(self.landings.len());
        self.landings.extend((number == self.landings.len()).then_some(place));
        number
    }

    pub fn landings(&self) -> &[(ActivationId, Pc)] {
        &self.landings
    }

    /// That position, and those of the calls that lead to it, innermost first.
    pub fn stack(&self, frame: ActivationId, pc: Pc) -> impl Iterator<Item = (ActivationId, Pc)> + '_ {
        successors(Some((frame, pc)), |&(frame, _)| self[frame].caller)
    }
}

/// A call path. In a frame's context recursion is folded, so that no function appears twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContextId(pub u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallPath {
    pub call: Option<(ContextId, InstructionId)>,
    pub function: Option<FunctionId>,
}

#[derive(Default)]
pub struct Contexts(IndexSet<CallPath, FxBuildHasher>);

impl Contexts {
    pub fn intern(&mut self, context: CallPath) -> ContextId {
        ContextId(self.0.insert_full(context).0 as u32)
    }

    pub fn has(&self, context: CallPath) -> bool {
        self.0.contains(&context)
    }

    /// From `main` on.
    pub fn calls(&self, id: ContextId) -> Vec<InstructionId> {
        let mut calls = Vec::from_iter(successors(self.get(id).call, |call| self.get(call.0).call).map(|call| call.1));
        calls.reverse();
        calls
    }

    pub fn get(&self, id: ContextId) -> CallPath {
        self.0[id.0 as usize]
    }
}

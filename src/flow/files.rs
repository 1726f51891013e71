//! Whether the file system can show in which order ranks get ahead of each other.
//!
//! Any two names may be one file. So a use on one rank and a later use on another, of which one writes, may rely on the
//! messages between them, unless a barrier lies between them too.

use std::cell::RefCell;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::Flow;
use super::epochs::EpochRange;
use super::library::{Callee, constant, literal, mpi_callee};
use super::order::Witness;
use super::pointers::MemoryObject;
use crate::ir::*;
use crate::mpi::{self, Answer, FileRole, LibcEffects};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FileUse {
    writes: bool,
    /// The one rank that makes the call.
    rank: Option<i128>,
    moment: EpochRange,
}

pub(super) struct FileUses {
    /// Each with the first call of its kind.
    uses: IndexMap<FileUse, InstructionId>,
    /// The call that relies on the messages of some moment, if any does.
    witnesses: RefCell<FxHashMap<EpochRange, Option<InstructionId>>>,
}

/// How a call uses the file system, in ascending order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FileMode {
    Reads,
    Writes,
}

impl FileUse {
    fn may_be_awaited_by(self, later: FileUse) -> bool {
        (self.writes || later.writes)
            && (self.rank.is_none() || self.rank != later.rank)
            && self.moment.after.talks
            && later.moment.before.talks
            && self.moment.may_share_epoch(later.moment)
    }
}

impl Flow<'_> {
    /// A use of a file that may rely on the order that `call` gives.
    pub(super) fn shared_file(&self, call: Option<InstructionId>) -> Option<Witness> {
        let FileUses { uses, witnesses } = self.known.file_uses.get_or_init(|| self.find_file_uses());
        let is_barrier = |call| mpi_callee(self.program, call).is_some_and(|known| self.is_barrier(known, call));
        if uses.is_empty() || call.and_then(|it| self.program[it].call()).is_some_and(is_barrier) {
            return None;
        }
        let moment = call.map_or(EpochRange::ANY, |call| self.moment(call));
        let near = || uses.iter().filter(|(it, _)| it.moment.may_share_epoch(moment));
        let find = || near().find(|&(&later, _)| near().any(|(it, _)| it.may_be_awaited_by(later))).map(|it| *it.1);
        let witness = (*witnesses.borrow_mut().entry(moment).or_insert_with(find))?;
        let what = "a file that several ranks may use, with no barrier between,".into();
        Some(Witness { span: self.program[witness].span, what })
    }

    fn find_file_uses(&self) -> FileUses {
        let program = self.program;
        let calls = self.reachable_definitions().flat_map(|(_, it)| program.calls_in(it.root));
        let unknown = calls.filter(|(_, call)| self.may_call_outside(call)).map(|(id, _)| (id, FileMode::Writes));
        let mut modes: IndexMap<InstructionId, FileMode> = unknown.collect();
        let mut handled = Vec::new();
        for &(id, function) in self.library_calls() {
            let mode = match Callee::of(program, function) {
                Callee::Unlisted => mpi::libc_tie(&program[function].name).is_none().then_some(FileMode::Writes),
                Callee::Libc(known) if known.input || known.output => match known.file {
                    FileRole::Any | FileRole::Opens(_) => self.mode_by_name(id, known),
                    _ => {
                        handled.push((id, known));
                        None
                    }
                },
                _ => None,
            };
            modes.extend(mode.map(|mode| (id, mode)));
        }
        let is_standard = |id: InstructionId| {
            let descriptor = program[id].call().and_then(|call| self.constant(*call.arguments.first()?));
            matches!(descriptor, Some(0..=2))
        };
        let redirects = |&(id, it): &_| matches!(Callee::of(program, it), Callee::Libc(known) if known.redirects || (known.closes && is_standard(id)));
        let any = modes.values().copied().max();
        let console = any.filter(|_| self.library_calls().iter().any(redirects));
        for (id, known) in handled {
            let argument = |position: usize| program[id].call()?.arguments.get(position).copied();
            let opened = match known.file {
                FileRole::Descriptor => {
                    if is_standard(id) {
                        console
                    } else {
                        any
                    }
                }
                FileRole::Stream(position) => {
                    let streams = argument(position).map(|it| self.targets(it)).unwrap_or_default();
                    let mode = |&stream: &u32| match self.pointers().objects.get_index(stream as usize) {
                        Some(MemoryObject::Heap(opener, _)) => modes.get(opener).copied().max(console),
                        Some(MemoryObject::Outside) => any,
                        _ => console,
                    };
                    streams.0.iter().map(mode).max().unwrap_or(any)
                }
                _ => console,
            };
            modes.extend(
                opened.map(|opened| (id, if known.output || known.flushes { opened } else { FileMode::Reads })),
            );
        }
        let mut uses = IndexMap::new();
        for (&id, &mode) in modes.iter().filter(|_| any == Some(FileMode::Writes)) {
            let usage =
                FileUse { writes: mode == FileMode::Writes, rank: self.only_rank(id, 6), moment: self.moment(id) };
            uses.entry(usage).or_insert(id);
        }
        FileUses { uses, witnesses: RefCell::default() }
    }

    /// Of a call that names its file. `None` for the null device.
    fn mode_by_name(&self, id: InstructionId, known: &LibcEffects) -> Option<FileMode> {
        let (program, arguments) = (self.program, &self.program[id].call()?.arguments);
        let only_reads = match known.file {
            FileRole::Opens(_) if arguments.first().and_then(|&it| literal(program, it)) == Some(b"/dev/null") => {
                return None;
            }
            FileRole::Opens(position) => arguments.get(position).is_some_and(|&mode| {
                matches!(literal(program, mode), Some(b"r" | b"rb" | b"rt")) || constant(program, mode) == Some(0)
            }),
            _ => !known.output,
        };
        Some(if only_reads { FileMode::Reads } else { FileMode::Writes })
    }

    /// The one world rank that can run an instruction, going by the tests around it and around its callers.
    fn only_rank(&self, id: InstructionId, depth: u32) -> Option<i128> {
        let (program, parents) = (self.program, self.parents());
        let block = parents.block(id)?;
        let guarded = parents.ancestors(block).find_map(|region| match program[parents.parent(region)?].kind {
            RegionKind::If { condition, then, .. } => self.rank_where(condition, region == then),
            _ => None,
        });
        guarded.or_else(|| {
            let depth = depth.checked_sub(1)?;
            let mut ranks =
                self.all_callers(parents.function(block))?.iter().map(|&caller| self.only_rank(caller, depth));
            let first = ranks.next()??;
            ranks.all(|other| other == Some(first)).then_some(first)
        })
    }

    fn rank_where(&self, condition: ExprId, holds: bool) -> Option<i128> {
        let equal = |value, other| match self.constant(other)? {
            rank if self.is_world_query(value, Answer::Rank) => Some(rank),
            1 if self.is_world_query(value, Answer::Size) => Some(0),
            _ => None,
        };
        match (&self.program[condition].kind, holds) {
            (&ExprKind::Unary(UnaryOp::Not, operand), _) => self.rank_where(operand, !holds),
            (&ExprKind::Binary(BinaryOp::And, left, right), true)
            | (&ExprKind::Binary(BinaryOp::Or, left, right), false) => {
                self.rank_where(left, holds).or_else(|| self.rank_where(right, holds))
            }
            (&ExprKind::Binary(BinaryOp::Equal, left, right), true)
            | (&ExprKind::Binary(BinaryOp::NotEqual, left, right), false) => {
                equal(left, right).or_else(|| equal(right, left))
            }
            (_, false) => self.is_world_query(condition, Answer::Rank).then_some(0),
            _ => None,
        }
    }
}

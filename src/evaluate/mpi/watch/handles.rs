//! The life of handles: which are valid, committed, freed, and left at the end.
//!
//! The evaluator gives equal datatypes and groups one handle, so they are counted. To windows, files, operators and
//! info objects it gives no handle of their own, so the program gets an *alias*, which is taken off again in each call.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::call::Call;
use super::{Checked, Watch, lanes_where, number};
use crate::evaluate::execution::{Gap, Invocation};
use crate::evaluate::mpi::communicator::{Family, FamilyId};
use crate::evaluate::mpi::{ALIASES, COMMUNICATORS, DATATYPES, GROUPS, OPERATORS};
use crate::evaluate::schedule::Waiting;
use crate::evaluate::values::{Scalar, Subgroup, Value, Word};
use crate::history::{CallId, Rule};
use crate::mpi::{self, Constructor, Kind, Parameter, ParameterAccess, ParameterLength, Trait};
use crate::traffic::Ranks;

/// The handles of one kind lie within this of their start.
const HANDLES_OF_A_KIND: i64 = 0x0400_0000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum HandleKind {
    Communicator,
    Group,
    Datatype,
    Operator,
    Window,
    Info,
    File,
}

/// Each with its C type, its null handle, and what users call it. In the order of the variants.
const KINDS: [(HandleKind, &str, &str, &str); 7] = [
    (HandleKind::Communicator, "MPI_Comm", "MPI_COMM_NULL", "communicator"),
    (HandleKind::Group, "MPI_Group", "MPI_GROUP_NULL", "group"),
    (HandleKind::Datatype, "MPI_Datatype", "MPI_DATATYPE_NULL", "datatype"),
    (HandleKind::Operator, "MPI_Op", "MPI_OP_NULL", "operator"),
    (HandleKind::Window, "MPI_Win", "MPI_WIN_NULL", "window"),
    (HandleKind::Info, "MPI_Info", "MPI_INFO_NULL", "info object"),
    (HandleKind::File, "MPI_File", "MPI_FILE_NULL", "file"),
];

impl HandleKind {
    pub fn of(parameter: &Parameter) -> Option<HandleKind> {
        HandleKind::of_type(parameter.item())
    }

    fn of_type(name: &str) -> Option<HandleKind> {
        KINDS.iter().find(|row| row.1 == name).map(|row| row.0)
    }

    fn null(self) -> &'static str {
        KINDS[self as usize].2
    }

    fn noun(self) -> &'static str {
        KINDS[self as usize].3
    }

    fn has_aliases(self) -> bool {
        matches!(self, HandleKind::Operator | HandleKind::Window | HandleKind::Info | HandleKind::File)
    }
}

pub struct Alias {
    kind: HandleKind,
    original: Scalar,
    pub family: Option<Rc<Family>>,
    /// Tells it from the other windows and files of its communicator, alike on all members.
    pub number: i64,
}

#[derive(Clone, Default)]
pub struct Handles {
    lives: FxHashMap<i64, Life>,
    /// Handles that may have been made, committed or freed unseen, and kinds of which any may.
    untracked: FxHashSet<i64>,
    doubted: FxHashSet<HandleKind>,
    /// The windows and files that each rank has made on a communicator.
    made_on: FxHashMap<FamilyId, Word>,
    /// Calls that make communicators and wait for other members, each with the position of its output.
    awaited: Vec<(Call, usize)>,
}

#[derive(Clone)]
struct Life {
    kind: HandleKind,
    makers: Vec<Maker>,
    is_committed: Word,
    freed_by: Option<CallId>,
}

#[derive(Clone)]
struct Maker {
    call: CallId,
    /// Where it last stored the handle.
    holder: Scalar,
    /// How many of its objects each rank has not freed.
    alive: Word,
}

impl Handles {
    pub fn doubt_all(&mut self) {
        self.doubted.extend(KINDS.map(|row| row.0));
    }

    fn tracked(&self, handle: i64) -> Option<&Life> {
        self.lives.get(&handle).filter(|life| !self.untracked.contains(&handle) && !self.doubted.contains(&life.kind))
    }
}

impl Maker {
    fn has_survivors(&self) -> bool {
        let mut has_any = false;
        self.alive.each_stored(|alive| has_any |= alive != Scalar::ZERO);
        has_any
    }
}

impl Life {
    fn alive(&self, ranks: &Ranks) -> Value {
        let add = |sum: Value, maker: &Maker| sum.zip(&maker.alive.read(ranks), |a, b| Scalar::known(a.bits + b.bits));
        self.makers.iter().fold(Value::int(0), add)
    }
}

/// The parameters through which a call frees or commits a handle, or with `Write` gives one.
fn handle_pointers(call: &Call, access: ParameterAccess) -> impl Iterator<Item = (usize, HandleKind)> + use<> {
    let parameters = call.signature.call.parameters.iter().enumerate();
    let meant = parameters.filter(move |it| it.1.access == access && it.1.length == ParameterLength::Fixed(1));
    meant.filter_map(|(position, parameter)| Some((position, HandleKind::of(parameter)?)))
}

impl Watch<'_, '_> {
    fn alias(&self, handle: Scalar) -> Option<&Alias> {
        let index = usize::try_from((handle.bits as i64).wrapping_sub(ALIASES)).ok();
        self.own.aliases.get(index.filter(|_| handle.is_plain())?)
    }

    /// The handle that the call is about, which it passes as its window or its file, or through a pointer.
    pub(super) fn subject(&mut self, call: &Call) -> Option<Scalar> {
        let position = call.signature.call.named("win").or(call.signature.call.named("fh"))?;
        match call.signature.call.parameters[position].access {
            ParameterAccess::Value => Some(call.it.argument(position).at(0)),
            ParameterAccess::ReadWrite => Some(self.pointed_handles(call, position).at(0)),
            _ => None,
        }
    }

    pub(super) fn alias_in(&mut self, call: &Call) -> Option<&Alias> {
        self.subject(call).and_then(|handle| self.alias(handle))
    }

    /// `None` if the call passes no alias.
    pub(super) fn without_aliases(&self, call: &Call) -> Option<Invocation> {
        let parameters = call.signature.call.parameters.iter().zip(&call.it.arguments).enumerate();
        let mut aliased = parameters.filter(|(_, (parameter, value))| {
            value.stored().iter().any(|&it| self.alias(it).is_some()) && HandleKind::of(parameter).is_some()
        });
        let first = if self.own.aliases.is_empty() { None } else { aliased.next() }?;
        let mut it = call.it.clone();
        for (position, (_, value)) in [first].into_iter().chain(aliased) {
            it.arguments[position] = value.map(|it| self.alias(it).map_or(it, |alias| alias.original));
        }
        Some(it)
    }

    fn kind_of(&self, handle: i64) -> Option<HandleKind> {
        match handle - handle.rem_euclid(HANDLES_OF_A_KIND) {
            COMMUNICATORS => Some(HandleKind::Communicator),
            GROUPS => Some(HandleKind::Group),
            DATATYPES => Some(HandleKind::Datatype),
            OPERATORS => Some(HandleKind::Operator),
            ALIASES => self.alias(Scalar::int(handle)).map(|alias| alias.kind),
            _ => HandleKind::of_type(mpi::handle_type(handle)?),
        }
    }

    pub(super) fn pointed_handles(&mut self, call: &Call, position: usize) -> Value {
        let bytes = call.signature.call.parameters[position].item_bytes(self.run.vendor());
        self.run.space.load(call.ranks(), &call.it.argument(position), bytes as u8)
    }

    /// Checks the handles that always count. The datatype of a buffer is checked with the buffer.
    pub(super) fn check_handles(&mut self, call: &Call) -> Checked {
        let (name, is_local) = (call.signature.name(), call.kind().is_local());
        let takes_null = ["_c2f", "_toint", "_get_name", "_errhandler"].iter().any(|end| name.ends_with(end));
        if takes_null && !name.starts_with("Comm_set") || call.kind() == Kind::Abort {
            return Ok(());
        }
        for (position, parameter) in call.signature.call.parameters.iter().enumerate() {
            match HandleKind::of(parameter) {
                _ if parameter.is_pointer() || parameter.name == "peer_comm" => {}
                Some(HandleKind::Datatype) if !is_local || name.ends_with("ack") => {}
                Some(kind) => self.check_handle(call, parameter.name, call.it.argument(position).at(0), kind)?,
                None => {}
            }
        }
        Ok(())
    }

    pub(super) fn check_handle(&mut self, call: &Call, name: &str, handle: Scalar, kind: HandleKind) -> Checked {
        let noun = kind.noun();
        if let Some(why) = handle.doubt() {
            let is_unset = self.run.space.doubts.is_unwritten(why);
            return self.require(call, &[], &[], |_| {
                is_unset.then(|| format!("passes as `{name}` a handle that was never set"))
            });
        }
        let (value, predefined) = (handle.bits as i64, mpi::handle_name(handle.bits as i64));
        let complaint = match self.kind_of(value).filter(|_| handle.is_plain()) {
            // The evaluator's own handle of a window is left where no alias could be given.
            None if kind == HandleKind::Window && value >= super::super::WINDOWS && handle.is_plain() => None,
            None if value == 0 => Some(format!("passes a null pointer or zero as `{name}`, which must be a {noun}")),
            None => Some(format!("passes as `{name}` something that is no {noun}")),
            Some(other) if other != kind => {
                Some(format!("passes a {} as `{name}`, which must be a {noun}", other.noun()))
            }
            Some(_) if predefined == Some(kind.null()) && kind != HandleKind::Info => {
                Some(format!("passes `{}` as `{name}`", kind.null()))
            }
            Some(_) => None,
        };
        self.require(call, &[], &[], |_| complaint.clone())?;
        let Some(life) = self.own.state.handles.tracked(value) else { return Ok(()) };
        let (alive, freed_by) = (life.alive(call.ranks()), life.freed_by);
        let (Some(part), Some(freed_by)) =
            (lanes_where(call.ranks(), &[&alive], |lane| alive.at(lane).bits == 0), freed_by)
        else {
            return Ok(());
        };
        let message = format!("rank {} passes as `{name}` a {noun} that it has freed", self.named(part.ranks[0]));
        let fault = self.own.history.fault(Rule::InvalidArgument, call.id, part.ranks, message);
        Err(self.refuse(call, fault.with(&self.place(freed_by), "it is freed here")))
    }

    pub(super) fn check_committed(&mut self, call: &Call, name: &str, handle: Scalar) -> Checked {
        let Some(life) = self.own.state.handles.tracked(handle.bits as i64).filter(|_| handle.is_plain()) else {
            return Ok(());
        };
        let (flags, maker) = (life.is_committed.read(call.ranks()), life.makers.last().map(|maker| maker.call));
        let Some((part, maker)) = lanes_where(call.ranks(), &[&flags], |lane| flags.at(lane).bits == 0).zip(maker)
        else {
            return Ok(());
        };
        let message =
            format!("rank {} passes as `{name}` a datatype that it has not committed", self.named(part.ranks[0]));
        let fault = self.own.history.fault(Rule::InvalidArgument, call.id, part.ranks, message);
        Err(self.refuse(call, fault.with(&self.place(maker), "it is made here")))
    }

    /// Follows a call that frees or commits a handle.
    pub(super) fn free_handle(&mut self, whole: &Call) -> Checked {
        let Some((position, kind)) = handle_pointers(whole, ParameterAccess::ReadWrite).next() else { return Ok(()) };
        let (commits, world) = (whole.signature.call.is(Trait::Commits), self.run.space.world);
        for (handle, part) in Subgroup::by_value(whole.ranks(), &self.pointed_handles(whole, position)) {
            let (call, value) = (whole.of(&part), handle.bits as i64);
            self.check_handle(&call, call.parameter(position), handle, kind)?;
            if handle.doubt().is_some() {
                self.own
                    .state
                    .handles
                    .doubted
                    .extend((!kind.has_aliases() || !self.own.aliases.is_empty()).then_some(kind));
                continue;
            }
            let predefined = mpi::handle_name(value).filter(|&name| !commits && name != "MPI_GROUP_EMPTY");
            self.require(&call, &[], &[], |_| predefined.map(|name| format!("frees `{name}`, which is predefined")))?;
            let Some(life) = self.own.state.handles.lives.get_mut(&value) else { continue };
            if commits {
                life.is_committed.write(call.ranks(), world, &Value::int(1));
                continue;
            }
            let holder = call.it.argument(position).at(0);
            let mut owed = Value::int(1);
            // Of objects that are alike, the one that was stored in this variable is most likely meant.
            for is_own in [true, false] {
                for maker in life.makers.iter_mut().rev().filter(|maker| (maker.holder == holder) == is_own) {
                    let alive = maker.alive.read(call.ranks());
                    let paid = alive.zip(&owed, |alive, owed| Scalar::known({ alive.bits }.min(owed.bits)));
                    let less = |from: &Value| from.zip(&paid, |from, paid| Scalar::known(from.bits - paid.bits));
                    maker.alive.write(call.ranks(), world, &less(&alive));
                    owed = less(&owed);
                }
            }
            let kept = life.alive(call.ranks()).zip(&life.is_committed.read(call.ranks()), |alive, flag| {
                if alive == Scalar::ZERO { alive } else { flag }
            });
            life.is_committed.write(call.ranks(), world, &kept);
            life.freed_by = Some(call.id);
        }
        Ok(())
    }

    /// The call may or may not free or commit its handle.
    pub(super) fn doubt_handle(&mut self, call: &Call) {
        for (position, kind) in handle_pointers(call, ParameterAccess::ReadWrite) {
            let handles = self.pointed_handles(call, position);
            self.untrack(&handles, kind);
            self.ask_to_settle(self.uncertainty(), Gap::Checks);
        }
    }

    fn untrack(&mut self, handles: &Value, kind: HandleKind) {
        for handle in handles.stored() {
            match handle.number() {
                Ok(handle) => self.own.state.handles.untracked.insert(handle),
                Err(_) => self.own.state.handles.doubted.insert(kind),
            };
        }
    }

    /// Looks at the handles that a call has stored.
    pub(super) fn note_handles(&mut self, call: &Call) {
        let is_sure = self.uncertainty().is_none();
        for (position, kind) in handle_pointers(call, ParameterAccess::ReadWrite).filter(|it| it.1.has_aliases()) {
            let null = mpi::handle(kind.null()).unwrap_or_default();
            self.store_pointed(call, position, null);
        }
        for (position, kind) in handle_pointers(call, ParameterAccess::Write) {
            match kind {
                HandleKind::Communicator if call.kind() == Kind::NewCommunicator => {
                    self.own.state.handles.awaited.extend(is_sure.then(|| (call.clone(), position)))
                }
                HandleKind::Group | HandleKind::Datatype if !is_sure => {
                    let handles = self.pointed_handles(call, position);
                    self.own.state.handles.untracked.extend(handles.stored().iter().filter_map(|it| it.number().ok()));
                }
                HandleKind::Group | HandleKind::Datatype => self.note_made(call, position, kind),
                _ if kind.has_aliases() && is_sure => self.give_alias(call, position, kind),
                _ => {}
            }
        }
    }

    /// A communicator is stored when its last member has come.
    pub(super) fn note_new_communicators(&mut self) {
        let is_waiting = |call: &Call| self.scheduler.parked().waiting(call.ranks()[0]) == Some(Waiting::Collective);
        let (waiting, done) =
            std::mem::take(&mut self.own.state.handles.awaited).into_iter().partition(|it| is_waiting(&it.0));
        self.own.state.handles.awaited = waiting;
        // Ranks that the evaluator let go on alone have long since left the call.
        if self.mpi.exchange.channels.why_any_broken().is_none() {
            Vec::into_iter(done).for_each(|(call, position)| self.note_made(&call, position, HandleKind::Communicator));
        }
    }

    fn store_pointed(&mut self, call: &Call, position: usize, handle: i64) {
        let bytes = call.signature.call.parameters[position].item_bytes(self.run.vendor());
        self.run.space.store(call.ranks(), &call.it.argument(position), bytes as u8, Value::int(handle));
    }

    fn give_alias(&mut self, whole: &Call, position: usize, kind: HandleKind) {
        let family = whole.family.clone().filter(|_| matches!(kind, HandleKind::Window | HandleKind::File));
        let counts = family.as_ref().and_then(|family| self.own.state.handles.made_on.get(&family.id));
        let counts = counts.map_or(Value::int(0), |counts| counts.read(whole.ranks()));
        for (count, part) in Subgroup::by_value(whole.ranks(), &counts) {
            let (call, number) = (whole.of(&part), count.bits as i64 + 1);
            if let Some(family) = &family {
                let counts = self.own.state.handles.made_on.entry(family.id).or_insert(Word::Same(Scalar::ZERO));
                counts.write(call.ranks(), self.run.space.world, &Value::int(number));
            }
            let stored = self.pointed_handles(&call, position).at(0);
            // What the evaluator leaves unknown may be an earlier alias in part.
            let original = stored.doubt().map_or(stored, Scalar::unknown);
            let handle = ALIASES + self.own.aliases.len() as i64;
            self.own.aliases.push(Alias { kind, original, family: family.clone(), number });
            self.store_pointed(&call, position, handle);
            self.note_made(&call, position, kind);
            if kind == HandleKind::Window {
                self.open_window(&call, handle);
            }
        }
    }

    fn note_made(&mut self, whole: &Call, position: usize, kind: HandleKind) {
        let (world, handles) = (self.run.space.world, self.pointed_handles(whole, position));
        let is_copy = whole.signature.call.constructor() == Some(Constructor::Copy);
        for (handle, part) in Subgroup::by_value(whole.ranks(), &handles) {
            let value = handle.bits as i64;
            if handle.doubt().is_some() && !whole.it.argument(position).stored().iter().all(|it| it.is_address()) {
                // It went through an unknown pointer, and may be one that is counted.
                self.own.state.handles.doubted.insert(kind);
            }
            if !handle.is_plain() || mpi::handle_name(value).is_some() || self.kind_of(value) != Some(kind) {
                continue;
            }
            let fresh = || Life { kind, makers: Vec::new(), is_committed: Word::Same(Scalar::ZERO), freed_by: None };
            let life = self.own.state.handles.lives.entry(value).or_insert_with(fresh);
            let holder = whole.it.argument(position).at(part.lane(0));
            let index = life.makers.iter().position(|maker| maker.call == whole.id).unwrap_or_else(|| {
                life.makers.push(Maker { call: whole.id, holder, alive: Word::Same(Scalar::ZERO) });
                life.makers.len() - 1
            });
            let maker = &mut life.makers[index];
            let more = maker.alive.read(&part.ranks).map(|count| Scalar::known(count.bits + 1));
            maker.alive.write(&part.ranks, world, &more);
            maker.holder = holder;
            if is_copy {
                life.is_committed.write(&part.ranks, world, &Value::int(1));
            }
        }
    }

    /// The call that made a derived datatype.
    pub(super) fn maker_of(&self, handle: i64) -> Option<CallId> {
        Some(self.own.state.handles.lives.get(&handle)?.makers.last()?.call)
    }

    pub(super) fn report_leaks(&mut self) {
        let (handles, everyone) = (std::mem::take(&mut self.own.state.handles), self.run.everyone.clone());
        let mut lives: Vec<_> = handles.lives.iter().collect();
        lives.sort_unstable_by_key(|it| *it.0);
        for (&handle, life) in lives {
            for maker in life.makers.iter().filter(|maker| maker.has_survivors()) {
                let alive = maker.alive.read(&everyone);
                let is_left = |lane: usize| {
                    number(&alive, lane) != Some(0) && self.own.state.processes.has_finalised(everyone[lane])
                };
                let Some(part) = Subgroup::filter(&everyone, is_left) else { continue };
                let noun = life.kind.noun();
                if handles.tracked(handle).is_none() {
                    self.omit(&part.ranks, maker.call, &format!("it is not known whether this {noun} is freed"), None);
                    continue;
                }
                let verb = if life.kind == HandleKind::File { "closes" } else { "frees" };
                let message = format!("rank {} never {verb} the {noun} that it makes here", self.named(part.ranks[0]));
                let fault = self.own.history.fault(Rule::Leak, maker.call, part.ranks, message);
                self.own.history.add_fault(fault.warning());
            }
        }
    }
}

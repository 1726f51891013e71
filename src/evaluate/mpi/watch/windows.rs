//! Windows: their memory, each rank's epochs, and the accesses that the replay compares.
//!
//! The calls that pair a post with a start, and a completion with a wait, enter the history as messages.

use rustc_hash::FxHashMap;

use super::buffers::{Area, Block};
use super::call::Call;
use super::holds::HoldId;
use super::requests::Request;
use super::{Checked, Watch, lanes_where, number, per_rank};
use crate::evaluate::mpi::communicator::{Members, world_ranks};
use crate::evaluate::values::{LARGEST_OBJECT, ObjectId, Scalar, Subgroup, Value};
use crate::history::{Access, CallId, CircleId, Deed, EntryId, Envelope, Exposure, Fault, Patience, Rule, WindowStep};
use crate::mpi::{self, Kind, ReductionOp, RemoteAccess, Role, SendMode};
use crate::traffic::{PerRank, Ranks, WorldRank};

/// Contexts from here on are those of windows.
const WINDOW_CONTEXTS: u32 = 1 << 31;
/// A touch is joined with one of this many entries before it, if they adjoin.
const JOINED_TOUCHES: usize = 6;

/// The origins, their targets, and the entry in the history.
type BegunAccess = (Ranks, PerRank<WorldRank>, Option<EntryId>);

#[derive(Clone, Default)]
pub struct Windows {
    /// By rank and handle. A window that is missing is not followed.
    epochs: FxHashMap<(WorldRank, i64), Epochs>,
    /// The windows that lie in each object, with the call that put them there.
    exposed: FxHashMap<ObjectId, Vec<(i64, CallId)>>,
    /// The memory of windows that ranks have given up, and whose next calls tell how bad that is.
    orphaned: Vec<(CallId, Fault)>,
}

/// One rank's state of one window. Each open epoch has the call that opened it.
#[derive(Clone, Default)]
struct Epochs {
    is_fenced: bool,
    /// The first access since the last fence, of those that only a fence can complete.
    unfenced: Option<CallId>,
    /// By target, or with `None` for all.
    locks: FxHashMap<Option<WorldRank>, CallId>,
    started: Option<(Members, CallId)>,
    posted: Option<(Members, CallId)>,
    holds: Vec<(WorldRank, HoldId)>,
}

impl Epochs {
    fn has_lock_on(&self, target: WorldRank) -> bool {
        self.locks.contains_key(&None) || self.locks.contains_key(&Some(target))
    }

    /// An epoch of accesses that is open, and what it is.
    fn open_access(&self) -> Option<(CallId, &'static str)> {
        let lock = self.locks.values().min().map(|&call| (call, "it holds a lock"));
        lock.or(self.started.as_ref().map(|it| (it.1, "its epoch of `MPI_Win_start` is open")))
    }

    fn open_any(&self) -> Option<(CallId, &'static str)> {
        self.open_access().or(self.posted.as_ref().map(|it| (it.1, "its epoch of `MPI_Win_post` is open")))
    }

    fn pending(&self) -> Option<(CallId, &'static str)> {
        self.unfenced.map(|call| (call, "an access of its own awaits the next fence"))
    }
}

impl Windows {
    pub fn expose_any(&self) -> bool {
        !self.exposed.is_empty()
    }

    pub fn is_any_open(&self) -> bool {
        !self.epochs.is_empty()
    }

    pub fn expose(&self, object: ObjectId) -> bool {
        self.exposed.contains_key(&object)
    }
}

/// What is wrong with a call, and another call that shows why.
type Breach = (String, Option<CallId>);

fn during(open: Option<(CallId, &str)>) -> Option<Breach> {
    open.map(|(call, what)| (format!("while {what}"), Some(call)))
}

impl Watch<'_, '_> {
    /// The epochs of these ranks' windows may be any.
    pub(super) fn doubt_windows(&mut self, ranks: &Ranks) {
        let state = &mut self.own.state;
        state.windows.epochs.retain(|&(rank, _), epochs| {
            let is_meant = ranks.lane_of(rank).is_some();
            epochs.holds.iter().filter(|_| is_meant).for_each(|it| state.holds.release(it.1, &[rank]));
            !is_meant
        });
        if state.windows.epochs.is_empty() {
            state.windows.exposed.clear();
        }
    }

    /// Splits a call by its window's circles, and gives the window's handle.
    fn by_circle(&mut self, call: &Call) -> Checked<(i64, Vec<(CircleId, Call)>)> {
        let family = self.require_family(call)?;
        let (handle, key) =
            (self.subject(call).map_or(0, |it| it.bits as i64), self.alias_in(call).map_or(0, |it| -it.number));
        let parts = family
            .split(call.ranks())
            .into_iter()
            .map(|(sides, part)| (self.circle(&family, sides, key), call.of(&part)));
        Ok((handle, parts.collect()))
    }

    /// Comes after the call that has made the window.
    pub(super) fn open_window(&mut self, call: &Call, handle: i64) {
        let (Some(family), ranks) = (call.family.clone(), call.ranks()) else { return };
        let (sizes, units) = (call.named("size"), call.named("disp_unit"));
        let bases = match call.signature.name() {
            "Win_create" => call.named("base"),
            // The memory of a shared window reaches into that of other ranks.
            "Win_allocate" => self.allocate_window(call, &sizes),
            _ => Value::int(0),
        };
        self.own.state.windows.epochs.extend(ranks.iter().map(|&rank| ((rank, handle), Epochs::default())));
        self.expose_memory(&bases, handle, call.id);
        if call.signature.name() == "Win_allocate_shared" {
            self.omit(ranks, call.id, "loads and stores in shared memory are not followed", None);
        }
        let key = self.own.aliases.last().map_or(0, |alias| -alias.number);
        for (sides, part) in family.split(ranks) {
            let [bases, sizes, units] = [&bases, &sizes, &units].map(|value| value.of(&part));
            let exposure = per_rank(&part.ranks, &[&bases, &sizes, &units], |lane| {
                match (number(&sizes, lane), number(&units, lane)) {
                    _ if call.signature.name() == "Win_create_dynamic" => Exposure::Dynamic,
                    (Some(bytes), Some(unit)) => {
                        let base = Some(bases.at(lane)).filter(|base| base.is_address()).map(|base| base.bits);
                        Exposure::Fixed { base, bytes: bytes as u64, unit: unit as u64 }
                    }
                    _ => Exposure::Unknown,
                }
            });
            let circle = self.circle(&family, sides, key);
            self.record(&part.ranks, call.id, Deed::Expose(circle, exposure));
        }
        // Only now may another rank learn that the window is there.
        _ = self.meet(call, 0);
    }

    /// The evaluator takes such memory for the library's, in which nothing is followed.
    fn allocate_window(&mut self, call: &Call, sizes: &Value) -> Value {
        let output = call.named("baseptr");
        self.run.allocate_into(&call.it, &output, sizes);
        let (bases, why) = (
            self.run.space.load(call.ranks(), &output, 8),
            self.run.doubt_in(&call.it, "lets other ranks write this memory"),
        );
        self.run.space.expose(&bases, why);
        self.note_allocation(call.ranks(), &bases, sizes.clone());
        bases
    }

    fn expose_memory(&mut self, bases: &Value, handle: i64, call: CallId) {
        for base in bases.stored().iter().filter(|base| base.is_address()) {
            let windows = self.own.state.windows.exposed.entry(ObjectId::locate(base.bits).0).or_default();
            windows.extend((!windows.contains(&(handle, call))).then_some((handle, call)));
        }
    }

    pub(super) fn manage_window(&mut self, call: &Call) -> Checked {
        match call.signature.name() {
            "Win_create" => self.check_window_memory(call, 0, 1)?,
            "Win_attach" => {
                self.check_window_memory(call, 1, 2)?;
                let handle = call.named("win").at(0).bits as i64;
                self.expose_memory(&call.named("base"), handle, call.id);
            }
            "Win_detach" => {
                let (handle, base) = (call.named("win").at(0).bits as i64, call.named("base").at(0));
                // Other ranks may not have come here yet. Their accesses to it are then not seen.
                let windows = self.own.state.windows.exposed.get_mut(&ObjectId::locate(base.bits).0);
                windows.into_iter().for_each(|windows| windows.retain(|it| it.0 != handle));
            }
            "Win_free" => return self.free_window(call),
            _ => {}
        }
        if call.signature.position(Role::Communicator).is_some() {
            self.require_family(call)?;
        }
        Ok(())
    }

    fn free_window(&mut self, whole: &Call) -> Checked {
        for (_, part) in Subgroup::by_value(whole.ranks(), &self.pointed_handles(whole, 0)) {
            let mut call = whole.of(&part);
            call.family = self.alias_in(&call).and_then(|alias| alias.family.clone());
            let (handle, key) = (self.by_circle(&call)?.0, self.alias_in(&call).map_or(0, |alias| -alias.number));
            self.change_epochs(&call, handle, |epochs, _| during(epochs.open_any().or(epochs.pending())))?;
            let windows = &mut self.own.state.windows;
            call.ranks().iter().for_each(|&rank| _ = windows.epochs.remove(&(rank, handle)));
            if windows.epochs.is_empty() {
                windows.exposed.clear();
            }
            self.meet(&call, key)?;
        }
        Ok(())
    }

    /// Applies `change` to the state of each lane that is followed, and refuses the call if any objects.
    fn change_epochs(
        &mut self,
        call: &Call,
        handle: i64,
        mut change: impl FnMut(&mut Epochs, usize) -> Option<Breach>,
    ) -> Checked {
        let (mut breach, mut ranks) = (None, Vec::new());
        for (lane, &rank) in call.ranks().iter().enumerate() {
            if let Some(found) = self.own.state.windows.epochs.get_mut(&(rank, handle)).and_then(|it| change(it, lane))
            {
                breach.get_or_insert(found);
                ranks.push(rank);
            }
        }
        let Some((what, witness)) = breach else { return Ok(()) };
        let message = format!("rank {} calls `{}` {what}", ranks[0], call.name());
        let fault = self.own.history.fault(Rule::Epoch, call.id, ranks.into_iter().collect(), message);
        let fault =
            witness.into_iter().fold(fault, |fault, witness| fault.with(&self.place(witness), "since this call"));
        Err(self.refuse(call, fault))
    }

    /// The ranks whose target is not `MPI_PROC_NULL`, with the targets. Without a position they are all, and `None`.
    fn targets(&mut self, call: &Call, position: Option<usize>) -> Checked<Option<(Call, PerRank<Option<WorldRank>>)>> {
        let Some(position) = position else { return Ok(Some((call.clone(), PerRank::Same(None)))) };
        let (family, numbers) = (self.require_family(call)?, self.require_known(call, position)?);
        let targets = world_ranks(self.run, call.ranks(), &Ok(family), &numbers);
        let target = |lane: usize| u32::try_from(targets.at(lane).bits).ok().map(WorldRank);
        let part = lanes_where(call.ranks(), &[&targets], |lane| target(lane).is_some());
        Ok(part.map(|part| (call.of(&part), per_rank(&part.ranks, &[&targets], |lane| target(part.lane(lane))))))
    }

    pub(super) fn synchronise_window(&mut self, whole: &Call) -> Checked {
        let (handle, parts) = self.by_circle(whole)?;
        for (circle, call) in parts {
            match call.signature.name() {
                "Win_fence" => self.fence(&call, handle, circle)?,
                "Win_post" | "Win_start" => self.open_general_epoch(&call, handle, circle)?,
                "Win_complete" | "Win_wait" => self.close_general_epoch(&call, handle, circle)?,
                "Win_sync" => {}
                "Win_test" => return Err(self.leave_unfollowed(&call)),
                _ => {
                    if let Some((call, targets)) = self.targets(&call, call.signature.call.named("rank"))? {
                        self.synchronise_passively(&call, handle, circle, targets)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Gives the ranks their buffers back, and notes that their accesses are over.
    fn flush(
        &mut self,
        call: &Call,
        handle: i64,
        circle: CircleId,
        target: PerRank<Option<WorldRank>>,
        only_reads: bool,
    ) {
        let state = &mut self.own.state;
        for (lane, &rank) in call.ranks().iter().enumerate() {
            let Some(epochs) = state.windows.epochs.get_mut(&(rank, handle)) else { continue };
            let ended = epochs.holds.extract_if(.., |it| target.at(lane).is_none_or(|target| target == it.0));
            ended.for_each(|it| state.holds.release(it.1, &[rank]));
        }
        self.record(call.ranks(), call.id, Deed::Synchronise(circle, WindowStep::Flush { target, only_reads }));
    }

    fn fence(&mut self, call: &Call, handle: i64, circle: CircleId) -> Checked {
        let (asserted, vendor) = (call.named("assert"), self.run.vendor());
        let [first, last] = ["MPI_MODE_NOPRECEDE", "MPI_MODE_NOSUCCEED"].map(|name| vendor.constant(name).unwrap_or(0));
        self.change_epochs(call, handle, |epochs, lane| {
            let flags = number(&asserted, lane).unwrap_or(0);
            let denied = epochs.unfenced.take().filter(|_| flags & first != 0);
            epochs.is_fenced = flags & last == 0;
            during(epochs.open_any())
                .or(denied.map(|call| ("with `MPI_MODE_NOPRECEDE` after an access of its own".into(), Some(call))))
        })?;
        self.flush(call, handle, circle, PerRank::Same(None), false);
        let key = self.alias_in(call).map_or(0, |alias| -alias.number);
        self.meet(call, key).map(drop)
    }

    fn synchronise_passively(
        &mut self,
        call: &Call,
        handle: i64,
        circle: CircleId,
        target: PerRank<Option<WorldRank>>,
    ) -> Checked {
        let name = call.signature.name();
        if name.starts_with("Win_lock") {
            let kinds = if name == "Win_lock" { self.require_known(call, 0)? } else { Value::int(0) };
            self.change_epochs(call, handle, |epochs, lane| {
                let target = *target.at(lane);
                let is_taken = target.is_none_or(|target| epochs.has_lock_on(target)) || epochs.started.is_some();
                let breach = during(epochs.open_access().filter(|_| is_taken).or(epochs.pending()));
                epochs.locks.insert(target, call.id);
                breach
            })?;
            let exclusive = self.run.vendor().constant("MPI_LOCK_EXCLUSIVE").map(Scalar::int);
            for (is_exclusive, part) in Subgroup::by(call.ranks(), &kinds, |kind| Some(kind) == exclusive) {
                let target = (0..part.ranks.len()).map(|lane| *target.at(part.lane(lane))).collect();
                self.record(&part.ranks, call.id, Deed::Synchronise(circle, WindowStep::Lock { target, is_exclusive }));
            }
            return Ok(());
        }
        let unlocks = name.starts_with("Win_unlock");
        self.change_epochs(call, handle, |epochs, lane| {
            let is_held = match *target.at(lane) {
                target if unlocks => epochs.locks.remove(&target).is_some(),
                Some(target) => epochs.has_lock_on(target),
                None => !epochs.locks.is_empty(),
            };
            (!is_held).then(|| ("without holding that lock".into(), None))
        })?;
        self.flush(call, handle, circle, target.clone(), name.contains("local"));
        if unlocks {
            self.record(call.ranks(), call.id, Deed::Synchronise(circle, WindowStep::Unlock(target)));
        }
        Ok(())
    }

    /// Tells each of `peers`, or waits to be told by each. Posts and completions have a tag of their own.
    fn signal(&mut self, ranks: &Ranks, call: CallId, circle: CircleId, peers: &Members, (tag, waits): (i32, bool)) {
        for &peer in peers.iter() {
            let (peer, tag, load) = (PerRank::Same(Some(peer)), PerRank::Same(Some(tag)), PerRank::Same(None));
            let envelope = Envelope { context: WINDOW_CONTEXTS + circle, peer, tag, load, patience: Patience::Blocks };
            self.record(
                ranks,
                call,
                if waits { Deed::Receive(envelope) } else { Deed::Send(envelope, SendMode::Buffered) },
            );
        }
    }

    fn open_general_epoch(&mut self, call: &Call, handle: i64, circle: CircleId) -> Checked {
        let group = self.require_known(call, 0)?.at(0);
        let (peers, starts) =
            (self.mpi.registry.members_of(group).unwrap_or_default(), call.signature.name() == "Win_start");
        self.change_epochs(call, handle, |epochs, _| {
            let open = if starts { epochs.open_access() } else { epochs.posted.as_ref().and(epochs.open_any()) };
            *if starts { &mut epochs.started } else { &mut epochs.posted } = Some((peers.clone(), call.id));
            during(open.or(epochs.pending()))
        })?;
        self.signal(call.ranks(), call.id, circle, &peers, (0, starts));
        Ok(())
    }

    fn close_general_epoch(&mut self, call: &Call, handle: i64, circle: CircleId) -> Checked {
        let (completes, mut groups) = (call.signature.name() == "Win_complete", vec![None; call.ranks().len()]);
        self.change_epochs(call, handle, |epochs, lane| {
            groups[lane] = if completes { epochs.started.take() } else { epochs.posted.take() }.map(|it| it.0);
            let opener = if completes { "MPI_Win_start" } else { "MPI_Win_post" };
            groups[lane].is_none().then(|| (format!("without an epoch of `{opener}`"), None))
        })?;
        if completes {
            self.flush(call, handle, circle, PerRank::Same(None), false);
        }
        for (_, part) in Subgroup::by_lane(call.ranks(), |lane| groups[lane].as_ref().map(|it| it.as_ptr())) {
            if let Some(peers) = &groups[part.lane(0)] {
                self.signal(&part.ranks, call.id, circle, peers, (1, !completes));
            }
        }
        Ok(())
    }

    /// The buffers of a one-sided call at its origin.
    fn origin_blocks(call: &Call, only_fetches: bool) -> Vec<Block> {
        let compared = call.signature.call.named("compare_addr").zip(call.signature.call.named("datatype"));
        let compared = compared.map(|(pointer, typed)| Block::at(call, [pointer, pointer, typed], false, false));
        let sent = Block::of(call, false).filter(|_| !only_fetches);
        sent.into_iter().chain(compared).chain(Block::of(call, true)).collect()
    }

    pub(super) fn access_window(&mut self, whole: &Call) -> Checked<Request> {
        let (handle, parts) = self.by_circle(whole)?;
        let (mut entries, mut held) = (Vec::new(), Vec::new());
        for (circle, call) in parts {
            if let Some((call, targets)) = self.targets(&call, call.signature.position(Role::Destination))? {
                entries.extend(self.access_target(&call, handle, circle, targets, &mut held)?);
            }
        }
        let hold = self.own.state.holds.add(whole.id, whole.ranks(), held);
        for (entry, hold) in entries.iter().zip(std::iter::repeat(hold)) {
            for (lane, &rank) in entry.0.iter().enumerate() {
                let epochs = self.own.state.windows.epochs.get_mut(&(rank, handle));
                match (epochs, hold) {
                    (Some(epochs), Some(hold)) => epochs.holds.push((*entry.1.at(lane), hold)),
                    (None, Some(hold)) => self.own.state.holds.release(hold, &[rank]),
                    _ => {}
                }
            }
        }
        Ok(Request::new(whole, entries.into_iter().filter_map(|entry| entry.2).collect(), hold))
    }

    fn access_target(
        &mut self,
        call: &Call,
        handle: i64,
        window: CircleId,
        targets: PerRank<Option<WorldRank>>,
        held: &mut Vec<Area>,
    ) -> Checked<Option<BegunAccess>> {
        let Kind::OneSided(kind, _) = call.kind() else { return Ok(None) };
        let (ranks, named) = (call.ranks(), |name| call.signature.call.named(name));
        let target: PerRank<WorldRank> = targets.stored().iter().flatten().copied().collect();
        let only_fetches = number(&call.role(Role::Op), 0).and_then(mpi::predefined_op) == Some(ReductionOp::Keep);
        let (blocks, mut areas) = (Self::origin_blocks(call, only_fetches), Vec::new());
        for block in &blocks {
            areas.extend(self.check_block(call, block)?);
        }
        let Some(typed) = named("target_datatype").or(named("datatype")) else { return Ok(None) };
        let remote = Block::at(
            call,
            [typed, named("target_count").unwrap_or(typed), typed],
            named("target_count").is_some(),
            true,
        );
        if remote.count != Value::int(0) {
            self.usable_datatype(call, call.parameter(typed), remote.datatype)?;
        }
        let load = self.loads(ranks, &remote.count, remote.datatype);
        blocks.iter().for_each(|block| self.compare_with_target(call, block, &load));
        let needs_lock = call.signature.call.makes_request();
        self.change_epochs(call, handle, |epochs, lane| {
            let target = *target.at(lane);
            let is_started = epochs.started.as_ref().is_some_and(|it| it.0.contains(&target));
            match () {
                _ if epochs.has_lock_on(target) => None,
                _ if needs_lock => Some((format!("without a lock on rank {target}"), None)),
                _ if is_started => None,
                _ if epochs.is_fenced && epochs.open_access().is_none() => {
                    epochs.unfenced.get_or_insert(call.id);
                    None
                }
                _ => Some((format!("outside any epoch that lets it reach rank {target}"), None)),
            }
        })?;
        self.use_areas(call.id, &areas);
        held.extend(areas);
        let places = call.named("target_disp");
        for (value, name) in [(&places, "target_disp"), (&remote.count, "target_count")] {
            value.doubt().into_iter().for_each(|why| self.omit_argument(call, name, why));
        }
        let access = Access {
            window,
            target: target.clone(),
            displacement: per_rank(ranks, &[&places], |lane| places.at(lane).number().ok()),
            load,
            writes: kind != RemoteAccess::Get && !only_fetches,
            is_atomic: matches!(kind, RemoteAccess::Accumulate | RemoteAccess::Fetch),
        };
        Ok(Some((ranks.clone(), target, self.record(ranks, call.id, Deed::Access(Box::new(access))))))
    }

    /// An access is like a message from one of its ends to the other.
    fn compare_with_target(&mut self, call: &Call, block: &Block, remote: &crate::history::Loads) {
        let own = self.loads(call.ranks(), &block.count, block.datatype);
        for lane in 0..own.stored().len().max(remote.stored().len()) {
            let (Some(own), Some(remote)) = (*own.at(lane), *remote.at(lane)) else { continue };
            let (sent, room) = if block.writes { (remote, own) } else { (own, remote) };
            let history = &self.own.history;
            if let Some((rule, why)) = history.misfit(sent, room) {
                let (rank, sent, room) = (call.ranks()[lane], history.describe(sent), history.describe(room));
                let message = format!("rank {rank} moves {sent} into {room}: {why}");
                let fault = history.fault(rule, call.id, Ranks::one(rank), message);
                return self.report(call.id, fault);
            }
        }
    }

    /// The request of a one-sided call is complete, and so is what the call reads.
    pub(super) fn complete_reads(&mut self, ranks: &Ranks, call: CallId, entries: &[EntryId]) {
        for &entry in entries {
            if let Deed::Access(access) = &self.own.history.entry(entry).deed {
                let step = WindowStep::Flush { target: PerRank::Same(None), only_reads: true };
                self.record(ranks, call, Deed::Synchronise(access.window, step));
            }
        }
    }

    pub(super) fn touch_window(&mut self, call: CallId, area: &Area) {
        if self.own.state.windows.expose(area.object) {
            let bytes = per_rank(&area.ranks, &[&area.address, &area.count], |lane| area.bounds(lane));
            self.record_touch(call, &area.ranks, bytes, area.writes, area.is_dense() && self.uncertainty().is_none());
        }
    }

    pub(super) fn touch_window_vaguely(&mut self, call: CallId, ranks: &Ranks, object: ObjectId, writes: bool) {
        if self.own.state.windows.expose(object) {
            let end = object.address() + self.run.space.memory[object].bytes.min(LARGEST_OBJECT - 1);
            self.record_touch(call, ranks, PerRank::Same(object.address()..end), writes, false);
        }
    }

    fn record_touch(
        &mut self,
        call: CallId,
        ranks: &Ranks,
        new: PerRank<std::ops::Range<u64>>,
        writes: bool,
        is_sure: bool,
    ) {
        let recent = self.own.history.entries.iter_mut().rev().take(JOINED_TOUCHES);
        for entry in recent.take_while(|entry| matches!(entry.deed, Deed::Touch { .. })) {
            let Deed::Touch { bytes, writes: wrote, is_sure: was_sure } = &mut entry.deed else { continue };
            let lanes = bytes.stored().len().max(new.stored().len());
            let adjoins =
                |lane: usize| new.at(lane).start <= bytes.at(lane).end && bytes.at(lane).start <= new.at(lane).end;
            if (entry.call, *wrote, *was_sure) == (call, writes, is_sure)
                && entry.ranks == *ranks
                && (0..lanes).all(adjoins)
            {
                let joined = |lane: usize| {
                    new.at(lane).start.min(bytes.at(lane).start)..new.at(lane).end.max(bytes.at(lane).end)
                };
                *bytes = if lanes == 1 { PerRank::Same(joined(0)) } else { (0..lanes).map(joined).collect() };
                return;
            }
        }
        self.record(ranks, call, Deed::Touch { bytes: new, writes, is_sure });
    }

    /// The object ends. `action` completes "rank N ... the memory".
    pub(super) fn lose_window_memory(&mut self, call: CallId, ranks: &Ranks, object: ObjectId, action: &str) {
        let windows = &self.own.state.windows;
        for (handle, maker) in windows.exposed.get(&object).cloned().unwrap_or_default() {
            let is_open = |rank: &WorldRank| self.own.state.windows.epochs.contains_key(&(*rank, handle));
            let ranks: Ranks = ranks.iter().copied().filter(is_open).collect();
            if let Some(rank) = ranks.first().filter(|_| &*self.own.history.call(maker).name != "MPI_Win_attach") {
                let message = format!("rank {rank} {action} the memory of a window that it has not freed");
                let fault = self.own.history.fault(Rule::PendingBuffer, call, ranks, message);
                let fault = fault.with(&self.place(maker), "the window is made here");
                if self.uncertainty().is_some() {
                    self.report(call, fault);
                    continue;
                }
                let end = object.address() + self.run.space.memory[object].bytes.min(LARGEST_OBJECT - 1);
                self.record_touch(call, &fault.ranks, PerRank::Same(object.address()..end), true, true);
                self.own.state.windows.orphaned.push((call, fault));
            }
        }
    }

    /// Memory that is given up just before its window does no harm, unless an access races with that.
    pub(super) fn report_orphaned_windows(&mut self, next: &Call) {
        let is_meant = |it: &mut (CallId, Fault)| next.ranks().lane_of(it.1.ranks[0]).is_some();
        for (call, fault) in Vec::from_iter(self.own.state.windows.orphaned.extract_if(.., is_meant)) {
            self.report(call, if next.signature.name() == "Win_free" { fault.warning() } else { fault });
        }
    }

    pub(super) fn report_open_epochs(&mut self) {
        let epochs = self.own.state.windows.epochs.iter().filter(|it| self.own.state.processes.has_finalised(it.0.0));
        let mut open: Vec<_> = epochs.filter_map(|(key, it)| Some((it.open_any().or(it.pending())?, key.0))).collect();
        open.sort_unstable();
        for ((call, what), rank) in open {
            let message = format!("rank {rank} reaches `MPI_Finalize` while {what}");
            self.own.history.add_fault(self.own.history.fault(Rule::Epoch, call, Ranks::one(rank), message));
        }
    }
}

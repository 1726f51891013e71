//! The memory that a count and a datatype name, and whether the object has it.

use std::ops::Range;
use std::sync::Arc;

use super::call::Call;
use super::handles::HandleKind;
use super::{Checked, Watch, are_uniform, lanes_where, number, per_rank};
use crate::evaluate::memory::ObjectKind;
use crate::evaluate::mpi::datatype::is_scattered;
use crate::evaluate::values::{DoubtId, LARGEST_OBJECT, ObjectId, Scalar, Shape, Subgroup, Target, Value};
use crate::history::{DatatypeId, Load, Loads, NamedDatatype, Rule};
use crate::mpi::{self, Datatype, Role};
use crate::traffic::{PerRank, Ranks};

/// A buffer in more pieces than this is not compared with another.
const MOST_PIECES: usize = 1 << 14;

/// What some ranks read or write in one object.
#[derive(Clone)]
pub struct Area {
    pub ranks: Ranks,
    pub object: ObjectId,
    /// Known addresses, and known counts.
    pub address: Value,
    pub count: Value,
    /// `None` for bytes.
    pub layout: Option<Arc<Datatype>>,
    pub writes: bool,
}

impl Area {
    /// The areas of those lanes that have a known address, and something to read or write there.
    pub fn known(
        ranks: &Ranks,
        address: &Value,
        count: &Value,
        layout: Option<&Arc<Datatype>>,
        writes: bool,
    ) -> Vec<Area> {
        let object = |lane: usize| {
            let is_known = address.at(lane).is_address() && number(count, lane).is_some_and(|count| count > 0);
            is_known.then(|| ObjectId::locate(address.at(lane).bits).0)
        };
        let parts = match are_uniform(&[address, count]) {
            true => vec![(object(0), Subgroup::whole(ranks))],
            false => Subgroup::by_lane(ranks, object),
        };
        let area = |(object, part): (Option<ObjectId>, Subgroup)| {
            let (object, address, count) = (object?, address.of(&part), count.of(&part));
            Some(Area { ranks: part.ranks, object, address, count, layout: layout.cloned(), writes })
        };
        parts.into_iter().filter_map(area).collect()
    }

    pub fn is_uniform(&self) -> bool {
        are_uniform(&[&self.address, &self.count])
    }

    /// From its first address to its last, gaps included.
    pub fn bounds(&self, lane: usize) -> Range<u64> {
        let (start, count) = (self.address.at(lane).bits, self.count.at(lane).bits);
        let (low, high) = match &self.layout {
            Some(layout) => span_of(layout, count),
            None => (0, count.min(LARGEST_OBJECT) as i64),
        };
        start.saturating_add_signed(low)..start.saturating_add_signed(high)
    }

    /// Of all its ranks together.
    pub fn hull(&self) -> Range<u64> {
        let lanes = if self.is_uniform() { 1 } else { self.ranks.len() };
        (1..lanes).map(|lane| self.bounds(lane)).fold(self.bounds(0), |a, b| a.start.min(b.start)..a.end.max(b.end))
    }

    pub fn is_dense(&self) -> bool {
        self.layout.as_ref().is_none_or(|it| it.dense.is_some() && it.extent() == it.size as i64)
    }

    /// In the order of their addresses.
    fn pieces(&self, lane: usize) -> Option<Vec<Range<u64>>> {
        let Some(layout) = self.layout.as_ref().filter(|_| !self.is_dense()) else {
            return Some(vec![self.bounds(lane)]);
        };
        let start = |run: &mpi::Run| self.address.at(lane).bits.wrapping_add_signed(run.offset);
        let runs = layout.runs(self.count.at(lane).bits, MOST_PIECES)?;
        let mut pieces: Vec<_> = runs.iter().map(|run| start(run)..start(run) + run.bytes()).collect();
        pieces.sort_unstable_by_key(|piece| piece.start);
        Some(pieces)
    }

    /// Whether the two share a byte, and the work that it took to tell. `None` if they are in too many pieces.
    pub fn overlaps(&self, lane: usize, other: &Area, other_lane: usize) -> (Option<bool>, u64) {
        let (ours, theirs) = (self.bounds(lane), other.bounds(other_lane));
        let do_bounds_overlap = ours.start < theirs.end && theirs.start < ours.end;
        if !do_bounds_overlap || self.is_dense() && other.is_dense() {
            return (Some(do_bounds_overlap), 1);
        }
        let (Some(ours), Some(theirs)) = (self.pieces(lane), other.pieces(other_lane)) else {
            return (None, MOST_PIECES as u64);
        };
        let (mut left, mut right) = (0, 0);
        while let (Some(one), Some(other)) = (ours.get(left), theirs.get(right)) {
            match () {
                _ if one.end <= other.start => left += 1,
                _ if other.end <= one.start => right += 1,
                _ => break,
            }
        }
        (Some(left < ours.len() && right < theirs.len()), (ours.len() + theirs.len()) as u64)
    }
}

/// The offsets that `count` items touch. What does not fit a number passes every object.
fn span_of(layout: &Arc<Datatype>, count: u64) -> (i64, i64) {
    layout.span(count).unwrap_or((0, i64::MAX))
}

/// One buffer of a call, or one member's block of it.
#[derive(Clone)]
pub struct Block {
    /// The positions of the pointer, the count and the datatype, and of any list of displacements.
    pub pointer: usize,
    pub counted: usize,
    pub typed: usize,
    pub displaced: Option<usize>,
    pub count: Value,
    pub datatype: Scalar,
    /// Bytes from the pointer.
    pub shift: Value,
    pub writes: bool,
}

impl Block {
    /// `None` if the call has no such buffer.
    pub fn of(call: &Call, writes: bool) -> Option<Block> {
        let roles = match writes {
            true => [Role::ReceiveBuffer, Role::ReceiveCount, Role::ReceiveType],
            false => [Role::SendBuffer, Role::SendCount, Role::SendType],
        };
        let [pointer, counted, typed] = roles.map(|role| call.signature.position(role));
        let counted = counted.or(call.signature.position(Role::ReceiveCount));
        Some(Block::at(call, [pointer?, counted.or(pointer)?, typed?], counted.is_some(), writes))
    }

    /// Without a count it holds one item.
    pub fn at(call: &Call, [pointer, counted, typed]: [usize; 3], has_count: bool, writes: bool) -> Block {
        let count = if has_count { call.it.argument(counted) } else { Value::int(1) };
        let datatype = call.it.argument(typed).at(0);
        Block { pointer, counted, typed, displaced: None, count, datatype, shift: Value::int(0), writes }
    }
}

impl Watch<'_, '_> {
    /// The argument as the source has it.
    pub(super) fn argument_text(&self, call: &Call, position: usize) -> String {
        let program = self.run.program;
        let argument = program[call.it.call.instruction].call().and_then(|it| it.arguments.get(position));
        argument
            .and_then(|&it| program.c_text(program.unconverted(it)))
            .unwrap_or_else(|| call.parameter(position).into())
    }

    /// Refuses a pointer that cannot lead to memory of the rank's, on the lanes where `is_used` holds.
    fn check_alive(&mut self, call: &Call, position: usize, is_used: &Value, writes: bool) -> Checked {
        let (pointers, name, in_place) =
            (call.it.argument(position), call.parameter(position), self.run.constants().in_place);
        let verdicts = pointers.zip(&self.are_freed(call.ranks(), &pointers), |pointer, is_freed| {
            let kind = self.run.space.memory[ObjectId::locate(pointer.bits).0].kind;
            Scalar::int(match pointer.doubt() {
                Some(why) => i64::from(self.run.space.doubts.is_unwritten(why)),
                None if pointer == Scalar::ZERO => 2,
                None if pointer == Scalar::int(in_place) => 3,
                None if pointer.is_plain() => 4,
                None if is_freed != Scalar::ZERO => 5,
                None if kind == ObjectKind::Constant && writes => 6,
                None => 0,
            })
        });
        const COMPLAINTS: [&str; 6] = [
            "a pointer that was never set",
            "a null pointer",
            "`MPI_IN_PLACE`, which it may not use here,",
            "a number that is no address",
            "memory that has been freed, or whose function has returned,",
            "a string literal, which cannot be written,",
        ];
        self.require(call, &[position], &[&verdicts, is_used], |lane| {
            let complaint = COMPLAINTS.get((verdicts.at(lane).bits as usize).checked_sub(1)?)?;
            (number(is_used, lane)? > 0).then(|| format!("passes {complaint} as `{name}`"))
        })
    }

    /// Checks that the pointer at the first position leads to as many bytes as the argument at the second asks for.
    pub(super) fn check_room(&mut self, call: &Call, [pointer, length]: [usize; 2], bytes: &Value) -> Checked {
        let pointers = call.it.argument(pointer);
        if pointers.stored().iter().any(|it| !it.is_plain()) {
            let used = pointers.zip(bytes, |pointer, bytes| if pointer.is_plain() { Scalar::ZERO } else { bytes });
            self.check_alive(call, pointer, &used, false)?;
            let reach = |lane| Some((0, number(bytes, lane).filter(|&it| it > 0)?));
            self.check_reach(call, &[pointer, length], &[bytes], reach, |_, _| {
                format!("`{}`", call.parameter(pointer))
            });
        }
        Ok(())
    }

    /// Checks the memory of a new window.
    pub(super) fn check_window_memory(&mut self, call: &Call, base: usize, size: usize) -> Checked {
        self.check_alive(call, base, &call.it.argument(size), true)?;
        self.check_room(call, [base, size], &call.it.argument(size))
    }

    /// Reports the lanes whose `reach`, in bytes from the pointer at the first position, leaves its object.
    fn check_reach(
        &mut self,
        call: &Call,
        positions: &[usize],
        values: &[&Value],
        reach: impl Fn(usize) -> Option<(i64, i64)>,
        subject: impl Fn(&Self, usize) -> String,
    ) {
        let pointers = call.it.argument(positions[0]);
        let sizes = self.object_sizes(call.ranks(), &pointers);
        let undefined = self.run.space.doubts.undefined;
        let unsure = |lane: usize| sizes.at(lane).doubt().filter(|&why| why != undefined && reach(lane).is_some());
        if let Some(why) = (0..sizes.stored().len()).find_map(unsure) {
            let what = format!("the size of `{}` is unknown", self.argument_text(call, positions[0]));
            self.omit(call.ranks(), call.id, &what, Some(why));
        }
        let excess = |lane: usize| {
            let ((low, high), size) = (reach(lane)?, number(&sizes, lane)?);
            let offset = ObjectId::locate(pointers.at(lane).bits).1;
            let (low, high) = (low.saturating_add(offset), high.saturating_add(offset));
            (low < high && (low < 0 || high > size)).then_some((low, high, size))
        };
        let values = [values, &[&pointers, &sizes]].concat();
        let Some(part) = lanes_where(call.ranks(), &values, |lane| excess(lane).is_some()) else { return };
        let ((low, high, size), lane) = (excess(part.lane(0)).unwrap_or_default(), part.lane(0));
        let message = format!(
            "on rank {}, {} takes bytes {low} to {high} of the object that `{}` points into, which has {size}",
            self.named(part.ranks[0]),
            subject(self, lane),
            self.argument_text(call, positions[0]),
        );
        let mut fault = self.own.history.fault(Rule::BufferOverrun, call.id, part.ranks, message);
        fault.culprits = Some((call.it.call.instruction, positions.to_vec()));
        let object = ObjectId::locate(pointers.at(lane).bits).0;
        if let Some(span) = self.origin_of(call, positions[0], object) {
            fault = fault.with(&crate::history::Place::Source(span), format!("{size} bytes are set aside here"));
        }
        self.report(call.id, fault);
    }

    /// The declaration or the call that made the object.
    fn origin_of(&self, call: &Call, position: usize, object: ObjectId) -> Option<crate::ir::Span> {
        let program = self.run.program;
        let named = || {
            let argument = *program[call.it.call.instruction].call()?.arguments.get(position)?;
            let crate::ir::ExprKind::Address(place) = program[program.unconverted(argument)].kind else { return None };
            program.root_variable(place)
        };
        let declared = self.run.setting.survey.variable(object).or_else(named).map(|variable| program[variable].span);
        let allocated = match self.run.space.memory[object].kind {
            ObjectKind::Heap(class) => self.own.effort.allocations.get(&class).copied(),
            _ => None,
        };
        declared.or(allocated).filter(|&span| !program.sources.is_system(span))
    }

    /// The layout of a datatype that is about to be used, unless it is unknown.
    pub(super) fn usable_datatype(
        &mut self,
        call: &Call,
        name: &str,
        handle: Scalar,
    ) -> Checked<Option<Arc<Datatype>>> {
        // A request keeps a datatype alive, and the call that made the request has checked it.
        if !self.own.state.requests.is_starting {
            self.check_handle(call, name, handle, HandleKind::Datatype)?;
            self.check_committed(call, name, handle)?;
        }
        let layout = self.mpi.datatypes.describe(handle).layout;
        layout.as_ref().err().into_iter().for_each(|&why| self.omit_argument(call, name, why));
        Ok(layout.ok())
    }

    pub(super) fn omit_argument(&mut self, call: &Call, name: &str, why: DoubtId) {
        self.omit(call.ranks(), call.id, &format!("`{name}` is unknown"), Some(why));
    }

    pub(super) fn check_count(&mut self, call: &Call, block: &Block) -> Checked {
        let name = call.parameter(block.counted);
        self.require(call, &[block.counted], &[&block.count], |lane| {
            let count = number(&block.count, lane).filter(|&count| count < 0)?;
            Some(format!(
                "passes {count} {} `{name}`, and a count must not be negative",
                if name.ends_with('s') { "in" } else { "as" }
            ))
        })
    }

    /// Checks a block, and gives the memory that it is known to take.
    pub(super) fn check_block(&mut self, call: &Call, block: &Block) -> Checked<Vec<Area>> {
        self.check_count(call, block)?;
        if block.count == Value::int(0) {
            return Ok(Vec::new());
        }
        let Some(layout) = self.usable_datatype(call, call.parameter(block.typed), block.datatype)? else {
            return Ok(Vec::new());
        };
        let pointers = call.it.argument(block.pointer);
        // Its displacements are addresses, which lead out of the object.
        let is_absolute = block.shift.stored().iter().any(|it| it.is_address());
        if layout.size == 0 || is_scattered(&layout) || is_absolute {
            return Ok(Vec::new());
        }
        self.check_alive(call, block.pointer, &block.count, block.writes)?;
        self.check_c_type(call, block, &layout);
        if block.writes {
            self.check_distinct_entries(call, block, &layout)?;
        }
        let reach = |lane: usize| {
            let (count, shift) = (number(&block.count, lane).filter(|&it| it > 0)?, number(&block.shift, lane)?);
            let (low, high) = span_of(&layout, count as u64);
            Some((low.saturating_add(shift), high.saturating_add(shift)))
        };
        let positions: Vec<usize> =
            [block.pointer, block.counted, block.typed].into_iter().chain(block.displaced).collect();
        self.check_reach(call, &positions, &[&block.count, &block.shift], reach, |watch, lane| {
            format!("{} × {}", { block.count.at(lane).bits }, watch.datatype_name(block.datatype))
        });
        for (value, position) in [(&block.count, Some(block.counted)), (&block.shift, block.displaced)] {
            if let Some(why) = value.doubt() {
                self.omit_argument(call, call.parameter(position.unwrap_or(block.counted)), why);
            }
        }
        let lanes = if are_uniform(&[&pointers, &block.count, &block.shift]) { 1 } else { call.ranks().len() };
        let unsure = |lane: usize| {
            pointers.at(lane).doubt().filter(|&why| reach(lane).is_some_and(|it| !self.fits_all(why, it)))
        };
        if let Some(why) = (0..lanes).find_map(unsure) {
            self.omit_argument(call, call.parameter(block.pointer), why);
        }
        let is_near = |shift: &Scalar| shift.number().is_ok_and(|it| it.unsigned_abs() < LARGEST_OBJECT / 2);
        if !block.shift.stored().iter().all(is_near) {
            return Ok(Vec::new());
        }
        let address = self.run.space.offsets(&pointers, &block.shift, 1);
        Ok(Area::known(call.ranks(), &address, &block.count, Some(&layout), block.writes))
    }

    /// Whether a pointer that is one of a few has that reach wherever it points, as after a swap of two arrays.
    fn fits_all(&self, pointer: DoubtId, (low, high): (i64, i64)) -> bool {
        let (memory, targets) = (&self.run.space.memory, self.run.space.doubts.targets(pointer));
        !targets.is_empty()
            && targets.iter().all(|&(target, offsets)| {
                let fits = |id: ObjectId| {
                    offsets.first.saturating_add(low) >= 0
                        && offsets.first.saturating_add(high) <= memory[id].bytes as i64
                };
                let is_exact = offsets.count == 1 && offsets.slack == 0;
                target != Target::Outside && is_exact && memory.members(target).into_iter().all(fits)
            })
    }

    /// No byte may be received twice.
    fn check_distinct_entries(&mut self, call: &Call, block: &Block, layout: &Arc<Datatype>) -> Checked {
        let count = number(&block.count, 0).unwrap_or(0).min(2) as u64;
        let is_plain = layout.dense.is_some() && layout.extent() >= layout.size as i64;
        if is_plain || !self.own.c_types.is_new_layout(block.datatype, count) {
            return Ok(());
        }
        let mut runs = layout.runs(count, MOST_PIECES).unwrap_or_default();
        runs.sort_unstable_by_key(|run| run.offset);
        let Some(pair) = runs.windows(2).find(|pair| pair[0].offset + pair[0].bytes() as i64 > pair[1].offset) else {
            return Ok(());
        };
        let (rank, name) = (self.named(call.ranks()[0]), self.datatype_name(block.datatype));
        let message = format!("rank {rank} receives with {name}, whose entries overlap at byte {}", pair[1].offset);
        let fault = self.own.history.fault(Rule::InvalidArgument, call.id, call.ranks().clone(), message);
        self.report(call.id, fault);
        Ok(())
    }

    pub(super) fn datatype_name(&self, handle: Scalar) -> String {
        let made = self.maker_of(handle.bits as i64).map(|call| &self.own.history.call(call).name);
        match (mpi::handle_name(handle.bits as i64), made) {
            (Some(name), _) => format!("`{name}`"),
            (_, Some(constructor)) => format!("a datatype of `{constructor}`"),
            _ => "a derived datatype".into(),
        }
    }

    fn datatype_id(&mut self, handle: Scalar) -> Option<DatatypeId> {
        if let Some(&id) = self.own.datatypes.get(&handle.number().ok()?) {
            return Some(id);
        }
        let (layout, name) = (self.mpi.datatypes.describe(handle).layout.ok()?, self.datatype_name(handle));
        self.own.history.datatypes.push(NamedDatatype { name, layout });
        let id = self.own.history.datatypes.len() as DatatypeId - 1;
        self.own.datatypes.insert(handle.bits as i64, id);
        Some(id)
    }

    pub(super) fn loads(&mut self, ranks: &Ranks, count: &Value, datatype: Scalar) -> Loads {
        let Some(datatype) = self.datatype_id(datatype) else { return PerRank::Same(None) };
        per_rank(ranks, &[count], |lane| Some(Load { count: u64::try_from(number(count, lane)?).ok()?, datatype }))
    }

    /// What a call reads and what it writes must be apart.
    pub(super) fn check_apart(&mut self, call: &Call, areas: &[Area]) -> Checked {
        const MOST_PAIRS: usize = 4096;
        let (written, read): (Vec<&Area>, Vec<&Area>) = areas.iter().partition(|area| area.writes);
        let pairs = read.iter().flat_map(|&ours| written.iter().map(move |&theirs| (ours, theirs)));
        for (ours, theirs) in pairs.take(MOST_PAIRS).filter(|(ours, theirs)| ours.object == theirs.object) {
            if let Some(ranks) = self.sharing_ranks(call.id, ours, theirs) {
                let message = format!(
                    "rank {} passes `{}` a send buffer and a receive buffer that overlap",
                    self.named(ranks[0]),
                    call.name()
                );
                let remedy = if call.signature.position(Role::Destination).is_some() {
                    "MPI_Sendrecv_replace"
                } else {
                    "MPI_IN_PLACE"
                };
                let fault = self.own.history.fault(Rule::InvalidArgument, call.id, ranks, message);
                self.report(call.id, fault.with_note(format!("use `{remedy}`, or two buffers")));
                break;
            }
        }
        Ok(())
    }

    pub(super) fn use_file_buffer(&mut self, call: &Call) -> Checked {
        let has_count = call.signature.call.named("count").is_some();
        for block in
            [false, true].into_iter().filter_map(|writes| Block::of(call, writes)).filter(|_| has_count).take(1)
        {
            let block = Block { writes: !call.signature.call.is(mpi::Trait::Alters), ..block };
            let areas = self.check_block(call, &block)?;
            self.use_areas(call.id, &areas);
        }
        Ok(())
    }

    pub(super) fn check_packing(&mut self, call: &Call) -> Checked {
        let packs = call.signature.name() == "Pack";
        let (typed, [packed, size, position]) = if packs { ([0, 1, 2], [3, 4, 5]) } else { ([3, 4, 5], [0, 1, 2]) };
        let block = Block::at(call, typed, true, !packs);
        let areas = self.check_block(call, &block)?;
        self.use_areas(call.id, &areas);
        let width = call.signature.call.parameters[position].item_bytes(self.run.vendor()) as u8;
        let start = self.run.space.load_shaped(
            call.ranks(),
            &call.it.argument(position),
            Shape::Int { bytes: width, signed: true },
        );
        let bytes = self.run.space.product(&block.count, &self.mpi.datatypes.sizes(&block.datatype.into()));
        let (end, room) =
            (self.run.space.long_binary(crate::ir::BinaryOp::Add, &start, &bytes), call.it.argument(size));
        self.require_by(Rule::BufferOverrun, call, &[size, typed[1]], &[&end, &room], |lane| {
            let (end, room, verb) =
                (number(&end, lane)?, number(&room, lane)?, if packs { "packs" } else { "unpacks" });
            (end > room).then(|| format!("{verb} up to byte {end} of a buffer that it says has {room}"))
        })?;
        self.check_room(call, [packed, size], &end)
    }
}

//! The data in message buffers, read and written through datatypes.
//!
//! [`Buffers`] can reach memory and the log, but no mailbox and no waiting rank.

mod movement;
mod reduce;
mod volume;

use super::datatype::{Datatypes, is_scattered};
use super::signature::Signature;
use crate::evaluate::execution::{Execution, Invocation};
use crate::evaluate::memory::{Overwrite, Stream};
use crate::evaluate::values::{
    DoubtId, LARGEST_OBJECT, ObjectId, Offsets, Reason, Scalar, Shortcut, Subgroup, Value, Variety, bit_mask,
};
use crate::mpi::{Role, Run, Trait};
use crate::traffic::Ranks;

/// Data of up to this many bytes is carried unasked, or less if many ranks would each hold their own.
const SMALL_MESSAGE: u64 = 1024;
const TINY_MESSAGE: u64 = 64;
const SMALL_IN_ALL: u64 = 4 << 20;
/// A call that has carried this much for each rank carries only tiny messages unasked.
const CARRIED_BY_A_CALL: u64 = 16 << 10;
/// Data of more than this many bytes is never carried.
const LARGEST_MESSAGE: u64 = 64 << 20;
/// A buffer in more pieces than this is spoilt with its gaps.
const MOST_SPOILT_RUNS: usize = 64;
/// With more different counts among the ranks, each is taken to have the largest. The cost is otherwise cubic.
const MOST_SPOILT_LENGTHS: usize = 128;

#[derive(Clone)]
pub struct Buffer {
    pub address: Value,
    pub count: Value,
    pub datatype: Value,
}

impl Buffer {
    pub fn sent(it: &Invocation, signature: &Signature) -> Buffer {
        let [address, count, datatype] =
            [Role::SendBuffer, Role::SendCount, Role::SendType].map(|role| signature.get(it, role));
        Buffer { address, count, datatype }
    }

    pub fn received(it: &Invocation, signature: &Signature) -> Buffer {
        let roles = [Role::ReceiveBuffer, Role::ReceiveCount, Role::ReceiveType];
        let [address, count, datatype] = roles.map(|role| signature.get(it, role));
        Buffer { address, count, datatype }
    }

    pub fn of_bytes(address: Value, count: Value) -> Buffer {
        Buffer { address, count, datatype: Value::int(crate::mpi::handle("MPI_BYTE").unwrap_or(0)) }
    }

    pub fn of(&self, part: &Subgroup) -> Buffer {
        Buffer { address: self.address.of(part), count: self.count.of(part), datatype: self.datatype.of(part) }
    }
}

/// The data that some ranks hold, each in its own lane.
pub type Data = Result<Stream, DoubtId>;

/// The data of a group's buffers, which may differ in length.
pub struct Payload {
    parts: Vec<Data>,
    /// For each lane, its part and its lane there. Empty if there is one part.
    places: Vec<(u32, u32)>,
}

impl Payload {
    pub fn unknown(why: DoubtId) -> Payload {
        Payload { parts: vec![Err(why)], places: Vec::new() }
    }

    pub fn has_known_data(&self) -> bool {
        let is_known = |word: &Value| word.stored().iter().any(|it| it.tag().unknown_bytes() != 0xFF);
        self.parts.iter().flatten().any(|stream| stream.words().iter().any(is_known))
    }

    #[inline]
    pub fn at(&self, lane: usize) -> (&Data, usize) {
        self.places
            .get(lane)
            .map_or((&self.parts[0], lane), |&(part, lane)| (&self.parts[part as usize], lane as usize))
    }

    /// One lane's data, for any lane to take.
    pub fn lane(&self, lane: usize) -> Data {
        let (data, lane) = self.at(lane);
        data.as_ref().map(|stream| stream.lane(lane)).map_err(|&why| why)
    }
}

pub struct Buffers<'m, 'a> {
    run: &'m mut Execution<'a>,
    datatypes: &'m Datatypes,
}

impl<'m, 'a> Buffers<'m, 'a> {
    pub fn new(run: &'m mut Execution<'a>, datatypes: &'m Datatypes) -> Self {
        Buffers { run, datatypes }
    }

    pub fn size_of(&mut self, buffer: &Buffer) -> Value {
        let bytes = self.run.space.product(&buffer.count, &self.datatypes.sizes(&buffer.datatype));
        bytes.map(|bytes| {
            if bytes.number().is_ok_and(|it| it < 0) { Scalar::unknown(self.run.space.doubts.undefined) } else { bytes }
        })
    }

    /// Where a datatype's offset leads. From `MPI_BOTTOM` it is an address itself.
    fn displaced(&mut self, buffer: &Value, offset: i64) -> Value {
        if offset.unsigned_abs() < LARGEST_OBJECT / 2 {
            return self.run.space.shifted(buffer, offset);
        }
        let vague = self.datatypes.addresses().unwrap_or(self.run.space.doubts.undefined);
        buffer.map(|buffer| {
            let address = buffer.bits.wrapping_add(offset as u64);
            let is_object = (ObjectId::locate(address).0.0 as usize) < self.run.space.memory.len();
            match buffer.doubt() {
                None if is_object => Scalar::address(address),
                _ => Scalar::unknown(self.run.space.doubts.blur(buffer, vague)),
            }
        })
    }

    pub fn read_buffer(&mut self, it: &Invocation, buffer: &Buffer) -> Payload {
        let parts = Subgroup::by_pair(it.ranks(), &buffer.count, &buffer.datatype);
        let mut payload =
            Payload { parts: Vec::new(), places: vec![(0, 0); if parts.len() > 1 { it.ranks().len() } else { 0 }] };
        for (index, ((count, datatype), part)) in parts.into_iter().enumerate() {
            if !payload.places.is_empty() {
                (0..part.ranks.len()).for_each(|lane| payload.places[part.lane(lane)] = (index as u32, lane as u32));
            }
            let address = buffer.address.of(&part);
            let data = self.read_data(it, &part.ranks, &address, count, datatype);
            let data = data.map_err(|why| self.unread(&address, why));
            match &data {
                Ok(stream) => stream.words().iter().for_each(|word| self.note_travellers(word)),
                &Err(held) => self.run.space.note_traveller(Scalar::unknown(held)),
            }
            payload.parts.push(data);
        }
        payload
    }

    fn note_travellers(&mut self, word: &Value) {
        if word.is_plain() {
            return;
        }
        let mut last = Scalar::ZERO;
        for scalar in Variety::of([word]).lanes().map(|lane| word.at(lane)) {
            if std::mem::replace(&mut last, scalar) != scalar {
                self.run.space.note_traveller(scalar);
            }
        }
    }

    /// The doubt of data that is not carried. It may hold any pointer that its buffer does.
    pub fn unread(&mut self, address: &Value, why: DoubtId) -> DoubtId {
        let ends = [address.stored().first(), address.stored().last()];
        let why = self.run.space.doubts.number(why);
        let why = ends.into_iter().flatten().fold(why, |why, &address| {
            let whole = self.run.space.doubts.indexed(address, why, &|_| Offsets::ANYWHERE).doubt().unwrap_or(why);
            let held = self.run.space.held(whole, None);
            self.run.space.doubts.mix(why, held.unwrap_or(why))
        });
        self.run.space.doubts.private(why)
    }

    /// The doubt of data that the call would have to move, unless an earlier pass has asked for it.
    fn too_large(&mut self, it: &Invocation, bytes: u64, lanes: usize) -> Option<DoubtId> {
        let shortcut = Shortcut::Payload(it.call.instruction);
        let in_all = bytes.saturating_mul(lanes as u64);
        let is_small = bytes <= TINY_MESSAGE
            || bytes <= SMALL_MESSAGE
                && in_all <= SMALL_IN_ALL
                && self.run.count_carried(it.call.instruction, in_all) / self.run.space.world as u64
                    <= CARRIED_BY_A_CALL;
        // Nothing interrupts a call, so it may not start what the budget cannot hold.
        let is_affordable = bytes <= LARGEST_MESSAGE && self.run.can_afford(in_all / 4);
        (!(is_small || is_affordable && self.run.is_needed(shortcut))).then(|| {
            self.run.stock_doubt(it.call.span, "payload", |run| {
                let reason = Reason::new("this call moves too much data to follow", Some(it.call.span));
                run.space.doubts.skipped(shortcut, reason.with_remedy(run.more_effort()))
            })
        })
    }

    fn read_data(&mut self, it: &Invocation, ranks: &Ranks, address: &Value, count: Scalar, datatype: Scalar) -> Data {
        let count = count.number()?.max(0) as u64;
        let layout = self.datatypes.describe(datatype).layout?;
        if let Some(why) = self.too_large(it, layout.size.saturating_mul(count), ranks.len()) {
            return Err(why);
        }
        self.read_items(ranks, address, &layout, count)
    }

    /// Whether a byte that is known in both differs between what a part's buffers hold now, and the payload that was
    /// read from its group's.
    pub fn differs_from(&mut self, part: &Subgroup, buffer: &Buffer, payload: &Payload) -> bool {
        let buffer = buffer.of(part);
        Subgroup::by_pair(&part.ranks, &buffer.count, &buffer.datatype).into_iter().any(|((count, datatype), alike)| {
            let lane_in_payload = |lane: usize| payload.at(part.lane(alike.lane(lane)));
            let (Ok(sent), Ok(layout)) = (lane_in_payload(0).0, self.datatypes.describe(datatype).layout) else {
                return false;
            };
            let now = self
                .read_items(&alike.ranks, &buffer.address.of(&alike), &layout, count.bits.min(sent.len()))
                .unwrap_or_default();
            now.words().iter().zip(sent.words()).any(|(now, sent)| {
                let lanes = if now == sent { 0 } else { alike.ranks.len() };
                (0..lanes).map(|lane| [now.at(lane), sent.at(lane_in_payload(lane).1)]).any(|[now, sent]| {
                    (now.bits ^ sent.bits) & !bit_mask(now.tag().unknown_bytes() | sent.tag().unknown_bytes()) != 0
                })
            })
        })
    }

    fn read_items(
        &mut self,
        ranks: &Ranks,
        address: &Value,
        layout: &std::sync::Arc<crate::mpi::Datatype>,
        count: u64,
    ) -> Data {
        let mut stream = Stream::default();
        for run in layout.runs(count, LARGEST_MESSAGE as usize).ok_or(self.run.space.doubts.undefined)? {
            let start = self.displaced(address, run.offset);
            self.run.space.read_into(&mut stream, ranks, &start, run.bytes());
        }
        let words = stream.words().iter().map(|word| self.run.space.unshare(word)).collect();
        Ok(Stream::of_words(words, stream.len()))
    }

    /// Writes to each rank's buffer the data, and the lane of it, that `source` gives for the rank's lane.
    pub fn deliver_each<'d>(&mut self, ranks: &Ranks, buffer: &Buffer, source: impl Fn(usize) -> (&'d Data, usize)) {
        for (length, part) in
            Subgroup::by_lane(ranks, |lane| source(lane).0.as_ref().map(Stream::len).map_err(|&why| why))
        {
            let word = |index: usize| {
                Value::from_fn(part.ranks.len(), |lane| match source(part.lane(lane)) {
                    (Ok(stream), lane) => stream.words()[index].at(lane),
                    (Err(why), _) => Scalar::unknown(*why),
                })
            };
            let data =
                length.map(|length| Stream::of_words((0..length.div_ceil(8) as usize).map(word).collect(), length));
            self.run.space.meter.spend_on_lanes(part.ranks.len() * (1 + length.unwrap_or(0) as usize / 4));
            self.deliver(&part.ranks, &buffer.of(&part), &data);
        }
    }

    /// Writes data whose lanes are those of the ranks. It may be shorter than the buffer.
    pub fn deliver(&mut self, ranks: &Ranks, buffer: &Buffer, data: &Data) {
        let stream = match data {
            Ok(stream) if stream.len() == 0 => return,
            Ok(stream) => stream,
            Err(why) => return self.spoil_buffer(ranks, buffer, *why),
        };
        for (datatype, part) in Subgroup::by_value(ranks, &buffer.datatype) {
            let (address, layout) = (buffer.address.of(&part), self.datatypes.describe(datatype).layout);
            let items = |layout: &std::sync::Arc<crate::mpi::Datatype>| {
                layout.runs(stream.len().div_ceil(layout.size.max(1)), LARGEST_MESSAGE as usize)
            };
            let Some(runs) = layout.as_ref().ok().and_then(items) else {
                let carried = stream.words().iter().flat_map(Value::stored).filter(|word| !word.is_plain());
                let why = carried.fold(layout.err().unwrap_or(self.run.space.doubts.undefined), |why, &word| {
                    self.run.space.doubts.blur(word, why)
                });
                self.spoil_buffer(&part.ranks, &buffer.of(&part), why);
                continue;
            };
            let stream = Stream::of_words(stream.words().iter().map(|word| word.of(&part)).collect(), stream.len());
            let mut written = 0;
            for run in runs {
                let (start, bytes) = (self.displaced(&address, run.offset), run.bytes().min(stream.len() - written));
                self.run.space.write_from(&stream, written, &part.ranks, &start, bytes);
                written += bytes;
            }
        }
    }

    /// Points to the objects that a datatype, or the call's own displacements, may lead to from its receive buffer.
    fn far_places(&mut self, it: &Invocation, signature: &Signature, why: DoubtId) -> DoubtId {
        let mut far = self.run.space.doubts.mix(why, self.datatypes.addresses().unwrap_or(why));
        if signature.call.is(Trait::Addresses) {
            for &array in signature.get(it, Role::ReceiveDisplacements).stored() {
                let found = self.run.space.found_at(array, None);
                far = self.run.space.doubts.mix(far, found);
            }
        }
        far
    }

    /// Makes all that the call's receive buffer may take in unknown for the rest of the run.
    pub fn expose_received(&mut self, it: &Invocation, signature: &Signature, why: DoubtId) {
        let buffer = Buffer::received(it, signature);
        self.run.space.expose(&buffer.address, why);
        let is_near =
            |&handle: &Scalar| self.datatypes.describe(handle).layout.is_ok_and(|layout| !is_scattered(&layout));
        if signature.position(Role::ReceiveBuffer).is_some() && !buffer.datatype.stored().iter().all(is_near) {
            let far = self.far_places(it, signature, why);
            self.run.space.expose(&Value::unknown(far), why);
        }
    }

    /// Unknown data may arrive in the buffer.
    pub fn spoil_buffer(&mut self, ranks: &Ranks, buffer: &Buffer, why: DoubtId) {
        let mut parts = Subgroup::by_pair(ranks, &buffer.count, &buffer.datatype);
        if parts.len() > MOST_SPOILT_LENGTHS && buffer.count.stored().iter().all(|count| count.is_plain()) {
            let most = buffer.count.stored().iter().map(|count| count.bits as i64).max().unwrap_or(0);
            parts = Subgroup::by_pair(ranks, &Value::int(most), &buffer.datatype);
        }
        for ((count, datatype), part) in parts {
            let address = buffer.address.of(&part);
            let pieces: Vec<(i64, Scalar)> = match (count.number(), self.datatypes.describe(datatype).layout) {
                (Ok(..=0), _) => Vec::new(),
                (count, Ok(layout)) if is_scattered(&layout) => {
                    let runs = layout.runs(1, usize::MAX).unwrap_or_default();
                    let bytes =
                        |run: &Run| if count == Ok(1) { Scalar::known(run.bytes()) } else { Scalar::unknown(why) };
                    runs.iter().map(|run| (run.offset, bytes(run))).collect()
                }
                (Ok(count), Ok(layout)) => match layout.runs(count as u64, MOST_SPOILT_RUNS) {
                    Some(runs) => runs.iter().map(|run: &Run| (run.offset, Scalar::known(run.bytes()))).collect(),
                    None => Vec::from_iter(layout.span(count as u64).map(|it| (it.0, Scalar::int(it.1 - it.0)))),
                },
                (Err(doubt), Ok(layout)) if layout.extent() >= 0 => vec![(layout.true_lower, Scalar::unknown(doubt))],
                (_, layout) => {
                    // The datatype may lead anywhere in the buffer's object, and to the objects of its own addresses.
                    let elsewhere = layout.err().unwrap_or(self.run.space.doubts.undefined);
                    let elsewhere =
                        self.run.space.doubts.mix(elsewhere, self.datatypes.addresses().unwrap_or(elsewhere));
                    let anywhere =
                        address.stored().iter().fold(elsewhere, |doubt, &it| self.run.space.doubts.blur(it, doubt));
                    let anywhere = self.run.space.doubts.moved(anywhere, &|_| Offsets::ANYWHERE);
                    self.run.space.smear(&part.ranks, anywhere, None, why);
                    Vec::new()
                }
            };
            for (offset, bytes) in pieces {
                let start = self.displaced(&address, offset);
                self.run.space.blur(&part.ranks, &start, &bytes.into(), why, Overwrite::Perhaps);
            }
        }
    }
}

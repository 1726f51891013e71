//! Copies and fills of many bytes, and bytes on their way between objects or ranks.

use super::Space;
use super::vague::{Overwrite, Rewriting};
use crate::evaluate::values::{
    DoubtId, Doubts, LARGEST_OBJECT, ObjectId, Reason, Scalar, Subgroup, Value, Variety, Word,
};
use crate::traffic::Ranks;

/// Up to this many bytes are copied word by word, for all ranks at once.
const SHORT_COPY: u64 = 256;
/// The longest copy that is followed between places that are aligned differently.
const LONGEST_SKEWED_COPY: u64 = 1 << 22;

/// Bytes in a row, for each rank of a group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stream {
    words: Vec<Value>,
    bytes: u64,
}

/// The offsets and sizes of the pieces, of at most a word each, that make up `bytes` bytes.
fn pieces(bytes: u64) -> impl Iterator<Item = (u64, u8)> {
    (0..bytes).step_by(8).map(move |offset| (offset, (bytes - offset).min(8) as u8))
}

impl Stream {
    pub fn len(&self) -> u64 {
        self.bytes
    }

    pub fn words(&self) -> &[Value] {
        &self.words
    }

    pub fn of_words(words: Vec<Value>, bytes: u64) -> Stream {
        Stream { words, bytes }
    }

    /// What one lane holds.
    pub fn lane(&self, lane: usize) -> Stream {
        Stream { words: self.words.iter().map(|word| word.at(lane).into()).collect(), bytes: self.bytes }
    }

    pub fn push(&mut self, doubts: &mut Doubts, value: Value, size: u8) {
        let within = (self.bytes % 8) as u8;
        self.bytes += u64::from(size);
        let Some(last) = self.words.last_mut().filter(|_| within != 0) else {
            return self.words.push(if size == 8 { value } else { value.map(|value| doubts.extract(value, 0, size)) });
        };
        let fits = size.min(8 - within);
        *last = last.zip(&value, |word, new| doubts.insert(word, within, fits, new));
        if fits < size {
            self.words.push(value.map(|new| doubts.extract(new, fits, size - fits)));
        }
    }

    /// `size` bytes (at most 8) from `offset` on.
    pub fn get(&self, doubts: &mut Doubts, offset: u64, size: u8) -> Value {
        let words =
            self.words.iter().skip((offset / 8) as usize).take(if offset % 8 + u64::from(size) > 8 { 2 } else { 1 });
        match words.clone().next() {
            Some(word) if size == 8 && offset.is_multiple_of(8) => word.clone(),
            _ => Variety::of(words).value(&mut |lane| self.get_lane(doubts, lane, offset, size)),
        }
    }

    pub fn get_lane(&self, doubts: &mut Doubts, lane: usize, offset: u64, size: u8) -> Scalar {
        let Some(word) = self.words.get((offset / 8) as usize) else { return Scalar::unknown(doubts.undefined) };
        let (within, fits) = ((offset % 8) as u8, size.min(8 - (offset % 8) as u8));
        let low = doubts.extract(word.at(lane), within, fits);
        if fits == size {
            return low;
        }
        let high = self.get_lane(doubts, lane, offset + u64::from(fits), size - fits);
        doubts.insert(low, fits, size - fits, high)
    }

    /// Adds `bytes` bytes of `other`, from `offset` on.
    pub fn append(&mut self, doubts: &mut Doubts, other: &Stream, offset: u64, bytes: u64) {
        for (piece, size) in pieces(bytes) {
            let value = other.get(doubts, offset + piece, size);
            self.push(doubts, value, size);
        }
    }
}

impl Space {
    /// Adds the `bytes` bytes at each rank's pointer to the stream.
    pub fn read_into(&mut self, stream: &mut Stream, ranks: &Ranks, pointer: &Value, bytes: u64) {
        self.meter.spend(bytes / 4);
        for (offset, size) in pieces(bytes) {
            let address = self.shifted(pointer, offset as i64);
            let value = self.load(ranks, &address, size);
            stream.push(&mut self.doubts, value, size);
        }
    }

    /// Stores `bytes` bytes of the stream, from `start` on, at each rank's pointer.
    pub fn write_from(&mut self, stream: &Stream, start: u64, ranks: &Ranks, pointer: &Value, bytes: u64) {
        self.meter.spend(bytes / 4);
        for (offset, size) in pieces(bytes) {
            let (address, value) =
                (self.shifted(pointer, offset as i64), stream.get(&mut self.doubts, start + offset, size));
            self.store(ranks, &address, size, value);
        }
    }

    /// As `memmove`.
    pub fn copy(&mut self, ranks: &Ranks, to: &Value, from: &Value, bytes: &Value) {
        for (length, part) in Subgroup::by_value(ranks, bytes) {
            let (to, from) = (to.of(&part), from.of(&part));
            match length.number() {
                Ok(length) if length as u64 <= SHORT_COPY => self.copy_words(&part.ranks, &to, &from, length as u64),
                _ => {
                    for ((to, from), part) in Subgroup::by_pair(&part.ranks, &to, &from) {
                        self.copy_long(&part.ranks, to, from, length);
                    }
                }
            }
        }
    }

    fn copy_words(&mut self, ranks: &Ranks, to: &Value, from: &Value, bytes: u64) {
        let mut stream = Stream::default();
        self.read_into(&mut stream, ranks, from, bytes);
        self.write_from(&stream, 0, ranks, to, bytes);
    }

    fn copy_long(&mut self, ranks: &Ranks, to: Scalar, from: Scalar, length: Scalar) {
        let bytes = length.number().ok().map(|bytes| (bytes as u64).min(LARGEST_OBJECT));
        let is_aligned = to.bits % 8 == from.bits % 8;
        match bytes {
            Some(bytes) if to.is_address() && from.is_address() && is_aligned => {
                self.copy_runs(ranks, to.bits, from.bits, bytes);
            }
            Some(bytes) if to.is_address() && from.is_address() && bytes <= LONGEST_SKEWED_COPY => {
                self.copy_words(ranks, &to.into(), &from.into(), bytes);
            }
            _ => {
                let place = [to, from, length].iter().find_map(|it| it.doubt());
                let place =
                    place.unwrap_or_else(|| self.doubts.because(Reason::new("a long copy is not followed", None)));
                let (place, found) = (self.doubts.number(place), self.found_at(from, bytes));
                let why = self.doubts.mix(place, found);
                self.blur(ranks, &to.into(), &length.into(), why, Overwrite::Surely);
            }
        }
    }

    fn copy_runs(&mut self, ranks: &Ranks, to: u64, from: u64, bytes: u64) {
        let head = from.next_multiple_of(8) - from;
        let (words, tail) = ((bytes - head) / 8, (bytes - head) % 8);
        let edges = [(0, head), (bytes - tail, tail)].map(|(offset, size)| {
            let mut stream = Stream::default();
            self.read_into(&mut stream, ranks, &Scalar::address(from + offset).into(), size);
            (offset, stream)
        });
        let ((source, start), (target, end)) = (ObjectId::locate(from + head), ObjectId::locate(to + head));
        [source, target].into_iter().for_each(|object| self.note_access(object));
        if start < 0 || end < 0 {
            return;
        }
        let (first, shift) = (start as u64 / 8, (end - start) / 8);
        let mut runs: Vec<(std::ops::Range<u64>, Word)> = Vec::new();
        self.memory[source].content.runs(first..first + words, |run, word| runs.push((run, word.clone())));
        self.meter.spend(2 * runs.len() as u64);
        for (run, word) in runs {
            let value = self.for_storing(ranks, word.read(ranks));
            if matches!(value, Value::Each(_)) {
                self.meter.spend_on_lanes(Word::cost_of_write(ranks, self.world, &value));
            }
            let run = run.start.wrapping_add_signed(shift)..run.end.wrapping_add_signed(shift);
            let Some(content) = self.memory.content_mut(target) else { break };
            if run.end - run.start == 1 {
                content.word_mut(run.start).into_iter().for_each(|old| old.write(ranks, self.world, &value));
            } else if let Some(changed) = content.changed(run, |old| Some(old.with(ranks, self.world, &value))) {
                *content = changed;
            }
        }
        for (offset, stream) in edges {
            self.write_from(&stream, 0, ranks, &Scalar::address(to + offset).into(), stream.len());
        }
    }

    /// The addresses in the bytes at each rank's pointer become integers.
    pub fn take_bytes_as_numbers(&mut self, ranks: &Ranks, pointer: &Value, bytes: &Value) {
        let mut words = Vec::new();
        for ((pointer, bytes), _) in Subgroup::by_pair(ranks, pointer, bytes) {
            if let (id, start @ 0..) = ObjectId::locate(pointer.bits)
                && pointer.is_address()
                && bytes.is_plain()
            {
                let range = start as u64 / 8..(start as u64 + bytes.bits.min(LARGEST_OBJECT)) / 8;
                self.memory[id].content.runs(range, |_, word| words.push(word.clone()));
            }
        }
        words.dedup_by(|next, last| next.is_identical(last));
        words.iter().for_each(|word| self.take_as_numbers(&word.read(ranks)));
    }

    /// As `memset`.
    pub fn fill(&mut self, ranks: &Ranks, to: &Value, byte: &Value, bytes: &Value) {
        for (byte, part) in Subgroup::by_value(ranks, byte) {
            for ((to, length), part) in Subgroup::by_pair(&part.ranks, &to.of(&part), &bytes.of(&part)) {
                let mut doubt: Option<DoubtId> = None;
                [to, byte, length]
                    .iter()
                    .filter_map(|it| it.doubt())
                    .for_each(|it| self.doubts.mix_into(&mut doubt, it));
                if let Some(doubt) = doubt {
                    let why = self.doubts.number(doubt);
                    self.blur(&part.ranks, &to.into(), &length.into(), why, Overwrite::Surely);
                } else if let (id, offset @ 0..) = ObjectId::locate(to.bits) {
                    let word = Scalar::known(u64::from_le_bytes([byte.bits as u8; 8]));
                    let range = offset as u64..offset as u64 + length.bits.min(LARGEST_OBJECT);
                    self.rewrite(&mut Rewriting::by(&part.ranks), id, range, |doubts, old, at, size| {
                        doubts.insert(old, at, size, word)
                    });
                }
            }
        }
    }
}

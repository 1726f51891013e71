//! The bytes of a word, loads and pointer arithmetic, where some of it may be unknown.

use super::doubt::{DoubtId, Doubts, Drift};
use super::shape::{Shape, known_wide_binary};
use super::target::Offsets;
use super::value::{Scalar, Tag, bit_mask, byte_mask};
use crate::ir::BinaryOp;

impl Doubts {
    /// `size` bytes of a word, from `offset` on, extended with zeros.
    #[inline]
    pub fn extract(&mut self, word: Scalar, offset: u8, size: u8) -> Scalar {
        if size == 8 {
            return word;
        }
        let bits = (word.bits >> (8 * offset)) & ((1 << (8 * size)) - 1);
        if word.is_plain() { Scalar::known(bits) } else { self.extract_doubtful(word, bits, offset, size) }
    }

    fn extract_doubtful(&mut self, word: Scalar, bits: u64, offset: u8, size: u8) -> Scalar {
        let Some(doubt) = word.doubt() else {
            return Scalar { bits: 0, tag: Tag::new(self.blur(word, self.from_address), byte_mask(0, size)) };
        };
        if self.is_affine(word) {
            return self.extract_affine(word, offset, size);
        }
        let unknown = (word.tag().unknown_bytes() >> offset) & byte_mask(0, size);
        if word.tag().unknown_bytes() == byte_mask(offset, size) || self[doubt].drift.is_none() {
            return Scalar { bits, tag: Tag::new(doubt, unknown) };
        }
        let mark = self.mark_of(word).filter(|mark| mark.1 == byte_mask(offset, size)).map(|mark| mark.0);
        let bits = if mark.is_some() { bits } else { bits & !bit_mask(unknown) };
        Scalar { bits, tag: Tag::new(self.with_drift(doubt, mark), unknown) }
    }

    fn mark_of(&self, word: Scalar) -> Option<(Drift, u8)> {
        self[word.doubt()?].drift?.mark(word.tag().unknown_bytes())
    }

    /// A word with `size` bytes from `offset` on replaced by the low bytes of `new`.
    #[inline]
    pub fn insert(&mut self, word: Scalar, offset: u8, size: u8, new: Scalar) -> Scalar {
        if size == 8 {
            return new;
        }
        let place = ((1u64 << (8 * size)) - 1) << (8 * offset);
        let bits = word.bits & !place | (new.bits << (8 * offset)) & place;
        if word.is_plain() && new.is_plain() {
            return Scalar::known(bits);
        }
        self.insert_doubtful(word, bits, offset, size, new)
    }

    #[inline(never)]
    fn insert_doubtful(&mut self, word: Scalar, bits: u64, offset: u8, size: u8, new: Scalar) -> Scalar {
        if self.is_affine(word) || self.is_affine(new) {
            return self.insert_affine(word, offset, size, new);
        }
        let [word, new] =
            [word, new].map(|it| if it.is_address() { Scalar::unknown(self.blur(it, self.from_address)) } else { it });
        let kept = word.tag().unknown_bytes() & !byte_mask(offset, size);
        let added = (new.tag().unknown_bytes() & byte_mask(0, size)) << offset;
        let doubt = match (word.doubt().filter(|_| kept != 0), new.doubt().filter(|_| added != 0)) {
            (None, None) => return Scalar::known(bits),
            (None, Some(doubt)) => doubt,
            (Some(doubt), None) if kept == word.tag().unknown_bytes() => doubt,
            (Some(old), other) => {
                // A word has room for one mark, so that an interval survives beside padding that was never set.
                let place = byte_mask(offset, size);
                let fresh = self.mark_of(new).filter(|mark| added == place && mark.1 == new.tag().unknown_bytes());
                let mark = fresh.map(|mark| (mark.0, place)).or(self.mark_of(word).filter(|mark| mark.1 & place == 0));
                let mixed = self.mix(old, other.unwrap_or(old));
                if let Some((mark, bytes)) = mark {
                    let doubt = self.with_drift(mixed, Some(mark.marking(bytes, kept | added)));
                    return Scalar {
                        bits: bits & !bit_mask((kept | added) & !bytes),
                        tag: Tag::new(doubt, kept | added),
                    };
                }
                mixed
            }
        };
        let bits = if self[doubt].drift.is_some() { bits } else { bits & !bit_mask(kept | added) };
        Scalar { bits, tag: Tag::new(doubt, kept | added) }
    }

    /// Of two 128-bit integers, given as halves.
    pub fn wide_binary(&mut self, op: BinaryOp, signed: bool, halves: [Scalar; 4]) -> Result<u128, DoubtId> {
        if let Some(first) = halves.iter().find(|half| !half.is_plain()) {
            let mixed = halves.iter().fold(first.doubt().unwrap_or(self.from_address), |sum, &it| self.blur(it, sum));
            let mixed = self.moved(mixed, &|_| Offsets::ANYWHERE);
            return Err(self.private(mixed));
        }
        let whole = |low: usize| u128::from(halves[low + 1].bits) << 64 | u128::from(halves[low].bits);
        known_wide_binary(op, signed, whole(0), whole(2)).ok_or(self.undefined)
    }

    /// A pointer moved by a known number of bytes.
    #[inline]
    pub fn shifted(&mut self, pointer: Scalar, bytes: i64) -> Scalar {
        match pointer.doubt() {
            None => pointer.moved(bytes),
            Some(doubt) => Scalar::unknown(self.moved(doubt, &|reach| reach.shifted(bytes))),
        }
    }

    /// A pointer that is noted to be the start of a record's array of that many bytes.
    #[inline]
    pub fn member(&mut self, array: Scalar, bytes: u32) -> Scalar {
        match array.doubt() {
            Some(doubt) => Scalar::unknown(self.moved(doubt, &|reach| Offsets { array: bytes, ..reach })),
            None => array.at_array(bytes),
        }
    }

    /// A pointer moved by an amount that is unknown because of `index`.
    pub fn indexed(&mut self, pointer: Scalar, index: DoubtId, change: &dyn Fn(Offsets) -> Offsets) -> Scalar {
        let leads_nowhere = !pointer.is_address() && pointer.doubt().is_none_or(|doubt| !self.has_targets(doubt));
        let index = if leads_nowhere { index } else { self.number(index) };
        let pointer = self.blur(pointer, index);
        Scalar::unknown(self.moved(pointer, change))
    }

    /// What a load of that shape makes of the bytes.
    #[inline]
    pub fn loaded(&mut self, raw: Scalar, shape: Shape) -> Scalar {
        if raw.is_plain() { Scalar::known(shape.wrap(raw.bits)) } else { self.loaded_doubtful(raw, shape) }
    }

    #[inline(never)]
    fn loaded_doubtful(&mut self, raw: Scalar, shape: Shape) -> Scalar {
        match raw.doubt() {
            None => Scalar { bits: shape.wrap(raw.bits), ..raw },
            Some(_) if self.is_affine(raw) => self.loaded_affine(raw, shape),
            Some(doubt) if shape.is_floating() != self.is_rounded(doubt) && self[doubt].drift.is_some() => {
                Scalar::unknown(self.number(doubt))
            }
            Some(doubt) if shape.is_floating() && !self.is_rounded(doubt) => Scalar::unknown(self.number(doubt)),
            Some(doubt) if self[doubt].drift.is_none() => Scalar::unknown(doubt),
            Some(doubt) if raw.tag().unknown_bytes().count_ones() == u32::from(shape.bytes()) => {
                let number = Scalar { bits: shape.wrap(raw.bits), tag: Tag::new(doubt, 0xFF) };
                self.rechosen(shape, number).unwrap_or(number)
            }
            Some(doubt) => Scalar::unknown(self.with_drift(doubt, None)),
        }
    }
}

//! Reads a binary file from front to back, and says where it is damaged.

use std::path::Path;

use crate::diagnostic::Diagnostic;

/// What is wrong with the bytes, as a phrase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage(pub &'static str);

pub const CUT_SHORT: Damage = Damage("it ends in the middle of a record");

pub type Decoded<T> = Result<T, Damage>;

impl Damage {
    pub fn in_file(self, file: &Path, offset: usize) -> Diagnostic {
        Diagnostic::error(format!("{} is damaged near byte {offset}: {}", file.display(), self.0))
    }
}

pub fn read_file(file: &Path) -> Result<Vec<u8>, Diagnostic> {
    crate::files::read(file).map_err(|error| Diagnostic::io("read", file, &error))
}

#[derive(Clone)]
pub struct ByteReader<'a> {
    data: &'a [u8],
    pub offset: usize,
}

impl<'a> ByteReader<'a> {
    pub fn new(data: &'a [u8]) -> ByteReader<'a> {
        ByteReader { data, offset: 0 }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.data.get(self.offset..).unwrap_or_default()
    }

    pub fn byte(&mut self) -> Decoded<u8> {
        let byte = *self.data.get(self.offset).ok_or(CUT_SHORT)?;
        self.offset += 1;
        Ok(byte)
    }

    pub fn take(&mut self, count: u64) -> Decoded<&'a [u8]> {
        let taken = usize::try_from(count).ok().and_then(|count| self.rest().get(..count)).ok_or(CUT_SHORT)?;
        self.offset += taken.len();
        Ok(taken)
    }

    /// An integer of at most eight bytes, the lowest first.
    pub fn little_endian(&mut self, width: u8) -> Decoded<u64> {
        Ok(self.take(width.into())?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// LEB128.
    pub fn varint(&mut self) -> Decoded<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Damage("a number is too long"))
    }

    /// LEB128 with the sign in the lowest bit.
    pub fn signed_varint(&mut self) -> Decoded<i64> {
        self.varint().map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
    }
}

//! OTF2's encoding: files of equal chunks, records with or without a length, and integers without their high zeros.

use std::path::Path;

use super::LITTLE_ENDIAN;
use crate::diagnostic::Result;
use crate::trace::bytes::{ByteReader, Damage, Decoded, read_file};

const END_OF_CHUNK: u8 = 0;
const END_OF_FILE: u8 = 2;
const CHUNK_HEADER: u8 = 3;

/// How a record's end is found.
pub enum RecordLength {
    /// It starts with its length.
    Stated,
    OneNumber,
    EightBytes,
}

/// An integer of 32 or 64 bits. The undefined value, all ones, is `u64::MAX` for both.
pub fn number(bytes: &mut ByteReader) -> Decoded<u64> {
    match bytes.byte()? {
        0xff => Ok(u64::MAX),
        width @ 0..=8 => bytes.little_endian(width),
        _ => Err(Damage("a number is too long")),
    }
}

pub fn numbers<const COUNT: usize>(bytes: &mut ByteReader) -> Decoded<[u64; COUNT]> {
    let mut all = [0; COUNT];
    all.iter_mut().try_for_each(|one| number(bytes).map(|number| *one = number))?;
    Ok(all)
}

/// Calls `visit` with the kind and the fields of each record.
pub fn each_record(
    file: &Path,
    chunk: usize,
    extent: impl Fn(u8) -> RecordLength,
    mut visit: impl FnMut(u8, &mut ByteReader) -> Decoded<()>,
) -> Result<()> {
    let data = read_file(file)?;
    let mut bytes = ByteReader::new(&data);
    let mut read = || -> Decoded<()> {
        loop {
            let at_start = bytes.offset.is_multiple_of(chunk);
            match bytes.byte().map_err(|_| Damage("it is truncated"))? {
                CHUNK_HEADER if at_start && bytes.take(17)?[0] == LITTLE_ENDIAN => {}
                _ if at_start => return Err(Damage("a chunk has no header")),
                END_OF_CHUNK => bytes.offset = bytes.offset.next_multiple_of(chunk),
                END_OF_FILE => return Ok(()),
                kind => {
                    let length = match extent(kind) {
                        RecordLength::EightBytes => 8,
                        RecordLength::OneNumber => {
                            1 + bytes.clone().byte().map(|width| if width == 0xff { 0 } else { width })? as u64
                        }
                        RecordLength::Stated => match bytes.byte()? {
                            0xff => bytes.little_endian(8)?,
                            short => short.into(),
                        },
                    };
                    visit(kind, &mut ByteReader::new(bytes.take(length)?))?;
                }
            }
        }
    };
    read().map_err(|damage| damage.in_file(file, bytes.offset.min(data.len())))
}

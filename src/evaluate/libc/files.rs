//! `stdio.h` on input files and on the standard input.
//!
//! The content of a file is asked of the host at each call.

use std::sync::Arc;

use super::Model;
use super::access::{EINVAL, ENOENT, field, within_limit};
use super::host::Host;
use super::paths::{note_change, path_at};
use super::scan::Cursor;
use crate::evaluate::execution::{Address, Halt, Modelled};

/// What a `FILE` holds, in the program's memory.
#[repr(C)]
pub struct FileRecord {
    /// A [`StreamSource`].
    pub source: u64,
    position: u64,
    saw_end: u64,
    /// Points to the resolved path of a named file, in whole words.
    path: u64,
    path_length: u64,
}

#[derive(Clone, Copy)]
pub enum StreamSource {
    Written,
    Named,
    /// The standard input that `--stdin` describes.
    Given,
    /// The standard input of another rank than 0.
    Launcher,
}

pub fn model(name: &str) -> Option<Model> {
    Some(match name {
        "fopen" => |host| open(host, None),
        "freopen" => |host| open(host, Some(2)),
        // What was written may not fit on the disk.
        "fclose" | "fflush" => |host| match InputFile::at_argument(host, 0) {
            Ok(_) => host.return_integer(0),
            Err(differs @ Halt::Differs(_)) => Err(differs),
            Err(_) => Ok(()),
        },
        // Whatever is done with descriptor 0 makes the rest of the standard input unknown.
        "fileno" => |host| match InputFile::at_argument(host, 0)?.is_piped {
            true => host.return_integer(0),
            false => Err(Halt::unmodelled("gives a descriptor, whose use is not followed")),
        },
        "fgetc" | "getc" | "_IO_getc" => |host| InputFile::at_argument(host, 0).and_then(|it| get_byte(host, it)),
        "getchar" => |host| InputFile::standard(host).and_then(|it| get_byte(host, it)),
        "ungetc" => unget_byte,
        "fgets" => get_text,
        "getline" => |host| get_delimited(host, b'\n', 2),
        "getdelim" | "__getdelim" => {
            |host| host.integer(2).and_then(|delimiter| get_delimited(host, delimiter as u8, 3))
        }
        "fread" => read_items,
        "feof" => |host| InputFile::at_argument(host, 0).and_then(|it| host.return_integer(it.saw_end.into())),
        "ferror" => |host| InputFile::at_argument(host, 0).and_then(|_| host.return_integer(0)),
        "clearerr" => |host| InputFile::at_argument(host, 0).map(|it| it.store(host, it.position, false)),
        "ftell" | "ftello" => |host| InputFile::seekable(host).and_then(|it| host.return_integer(it.position as i64)),
        "rewind" => |host| InputFile::seekable(host).map(|it| it.store(host, 0, false)),
        "fseek" | "fseeko" => seek,
        "fgetpos" => |host| {
            let (stream, place) = (InputFile::seekable(host)?, host.pointer(1)?);
            host.write_integer(place, stream.position as i64, 8);
            host.return_integer(0)
        },
        "fsetpos" => |host| {
            let (stream, place) = (InputFile::seekable(host)?, host.pointer(1)?);
            let position = host.read(place, 8)?;
            stream.store(host, within_limit(position)?, false);
            host.return_integer(0)
        },
        _ => return None,
    })
}

pub struct InputFile {
    address: Address,
    content: Arc<[u8]>,
    position: usize,
    saw_end: bool,
    /// A launcher hands the standard input on through a pipe, and a shell does not.
    is_piped: bool,
}

impl InputFile {
    pub fn at_argument(host: &mut dyn Host, position: usize) -> Modelled<InputFile> {
        host.pointer(position).and_then(|address| InputFile::at(host, address))
    }

    pub fn standard(host: &mut dyn Host) -> Modelled<InputFile> {
        host.standard_input().and_then(|address| InputFile::at(host, address))
    }

    /// That of argument 0.
    fn seekable(host: &mut dyn Host) -> Modelled<InputFile> {
        let stream = Some(InputFile::at_argument(host, 0)?).filter(|it| !it.is_piped);
        stream.ok_or_else(|| Halt::unmodelled("works on the standard input, which may be a pipe"))
    }

    fn at(host: &mut dyn Host, address: Address) -> Modelled<InputFile> {
        if address.is_null() {
            return Err(Halt::unmodelled("is given a file that could not be opened"));
        }
        let source = host.read(field!(address, FileRecord.source), 8)?;
        let is_piped = source == StreamSource::Given as u64;
        let content = if is_piped {
            Some(host.given_input()?)
        } else if source == StreamSource::Named as u64 {
            let start = host.read_pointer(field!(address, FileRecord.path))?;
            let (length, mut path) =
                (within_limit(host.read(field!(address, FileRecord.path_length), 8)?)?, Vec::new());
            while path.len() < length {
                path.extend(host.read(start.offset(path.len() as i64), 8)?.to_le_bytes());
            }
            host.file(&path[..length])?
        } else if source == StreamSource::Launcher as u64 {
            return Err(Halt::unmodelled("reads standard input on another rank than 0, where launchers differ"));
        } else {
            None
        };
        Ok(InputFile {
            address,
            content: content.ok_or_else(|| Halt::unmodelled("uses a file that the program writes"))?,
            position: host.read(field!(address, FileRecord.position), 8)? as usize,
            saw_end: host.read(field!(address, FileRecord.saw_end), 8)? != 0,
            is_piped,
        })
    }

    /// Runs `reader` at the stream's position, and moves the stream on.
    pub fn read(
        &self,
        host: &mut dyn Host,
        reader: impl FnOnce(&mut dyn Host, &mut Cursor) -> Modelled<()>,
    ) -> Modelled<()> {
        let mut cursor = Cursor { content: &self.content, position: self.position, saw_end: self.saw_end };
        reader(host, &mut cursor)?;
        self.store(host, cursor.position, cursor.saw_end);
        Ok(())
    }

    fn store(&self, host: &mut dyn Host, position: usize, saw_end: bool) {
        host.write_integer(field!(self.address, FileRecord.position), position as i64, 8);
        host.write_integer(field!(self.address, FileRecord.saw_end), saw_end.into(), 8);
    }
}

/// Returns a new stream, or the one at position `reused`. It reads the file at `path`, if there is one.
fn return_stream(host: &mut dyn Host, reused: Option<usize>, path: Option<&[u8]>) -> Modelled<()> {
    let empty = [0; size_of::<FileRecord>()];
    let stream = reused.map(|position| host.pointer(position)).transpose()?.unwrap_or_else(|| host.allocate(&empty));
    host.write_bytes(stream, &empty);
    let source = if path.is_some() { StreamSource::Named } else { StreamSource::Written };
    host.write_integer(field!(stream, FileRecord.source), source as i64, 8);
    if let Some(path) = path {
        let copy = host.allocate(&[path, &[0; 8]].concat());
        host.write_pointer(field!(stream, FileRecord.path), copy);
        host.write_integer(field!(stream, FileRecord.path_length), path.len() as i64, 8);
    }
    host.return_pointer(stream)
}

fn open(host: &mut dyn Host, reused: Option<usize>) -> Modelled<()> {
    let mode = match host.string(1) {
        Ok(mode) => mode,
        Err(differs @ Halt::Differs(_)) => return Err(differs),
        Err(unknown) => return note_change(host, 0).and(Err(unknown)),
    };
    if mode.starts_with(b"r") && !mode.contains(&b'+') {
        return open_input(host, reused);
    }
    let path = note_change(host, 0)?;
    let name = path.strip_prefix(b"./").unwrap_or(&path);
    let creates = matches!(mode.first(), Some(b'w' | b'a')) && !mode.contains(&b'x');
    if !creates || name.contains(&b'/') || name.iter().all(|&byte| byte == b'.') {
        return Err(Halt::unmodelled("may or may not be able to write that file"));
    }
    host.require_writable(name)?;
    return_stream(host, reused, None)
}

fn open_input(host: &mut dyn Host, reused: Option<usize>) -> Modelled<()> {
    let path = path_at(host, 0);
    let is_device = |path: &Vec<u8>| path.starts_with(b"/dev/") || path.starts_with(b"/proc/");
    let may_be_input = |path: &Vec<u8>| is_device(path) && (path.ends_with(b"/stdin") || path.ends_with(b"/0"));
    if path.as_ref().map_or_else(|halt| !matches!(halt, Halt::Differs(_)), may_be_input) {
        host.disturb_input();
    }
    let path = path?;
    if host.file(&path)?.is_some() {
        return return_stream(host, reused, Some(&path));
    }
    if let Some(stream) = reused.map(|position| host.pointer(position)).transpose()? {
        host.write_unknown(stream, size_of::<FileRecord>() as u64, &Halt::unmodelled("fails, and closes the stream"));
    }
    host.set_errno(ENOENT);
    host.return_pointer(Address::NULL)
}

fn get_byte(host: &mut dyn Host, stream: InputFile) -> Modelled<()> {
    stream
        .read(host, |host, input| host.return_integer(input.take(1, |_| true).first().map_or(-1, |&byte| byte.into())))
}

fn unget_byte(host: &mut dyn Host) -> Modelled<()> {
    let (character, stream) = (host.integer(0)?, InputFile::at_argument(host, 1)?);
    if character == -1 {
        return host.return_integer(-1);
    }
    let previous = stream.position.checked_sub(1).filter(|&at| stream.content.get(at) == Some(&(character as u8)));
    stream.store(host, previous.ok_or_else(|| Halt::unmodelled("puts back a byte that was not read"))?, false);
    host.return_integer(character & 0xff)
}

/// At most `limit` bytes, up to and with the first `delimiter`.
fn take_line<'a>(input: &mut Cursor<'a>, delimiter: u8, limit: u64) -> &'a [u8] {
    let length = input.rest().iter().take(limit as usize).position(|&byte| byte == delimiter);
    input.take(length.map_or(limit, |length| length as u64 + 1), |_| true)
}

fn get_text(host: &mut dyn Host) -> Modelled<()> {
    let (target, room) = (host.pointer(0)?, host.integer(1)?);
    InputFile::at_argument(host, 2)?.read(host, |host, input| {
        let line = take_line(input, b'\n', (room - 1).max(0) as u64);
        if line.is_empty() && room != 1 {
            return host.return_pointer(Address::NULL);
        }
        host.write_string(target, line);
        host.return_pointer(target)
    })
}

fn get_delimited(host: &mut dyn Host, delimiter: u8, stream: usize) -> Modelled<()> {
    const FIRST_ROOM: usize = 120;
    let (buffer_at, room_at) = (host.pointer(0)?, host.pointer(1)?);
    let mut buffer = host.read_pointer(buffer_at)?;
    let room = if buffer.is_null() { 0 } else { within_limit(host.read(room_at, 8)?)? };
    InputFile::at_argument(host, stream)?.read(host, |host, input| {
        let line = take_line(input, delimiter, u64::MAX);
        if line.len() >= room {
            let room = (line.len() + 1).max(2 * if room == 0 { FIRST_ROOM / 2 } else { room });
            buffer = host.allocate(&vec![0; room]);
            host.write_pointer(buffer_at, buffer);
            host.write_integer(room_at, room as i64, 8);
        }
        if line.is_empty() {
            return host.return_integer(-1);
        }
        host.write_string(buffer, line);
        host.return_integer(line.len() as i64)
    })
}

fn read_items(host: &mut dyn Host) -> Modelled<()> {
    let (target, size, count) = (host.pointer(0)?, host.size(1)?, host.size(2)?);
    InputFile::at_argument(host, 3)?.read(host, |host, input| {
        let bytes = input.take(size.saturating_mul(count), |_| true);
        within_limit(bytes.len() as u64)?;
        host.write_bytes(target, bytes);
        host.return_integer((bytes.len() as u64).checked_div(size).unwrap_or(0) as i64)
    })
}

fn seek(host: &mut dyn Host) -> Modelled<()> {
    let (stream, offset, whence) = (InputFile::seekable(host)?, host.integer(1)?, host.integer(2)?);
    let origin = [0, stream.position, stream.content.len()].get(whence as usize).copied();
    match origin.and_then(|origin| origin.checked_add_signed(offset as isize)) {
        Some(position) => {
            stream.store(host, position, false);
            host.return_integer(0)
        }
        None => {
            host.set_errno(EINVAL);
            host.return_integer(-1)
        }
    }
}

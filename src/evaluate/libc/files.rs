//! `stdio.h` on input files, and notice of the files that the program changes.
//!
//! The content of a file is asked of the host at each call.

use std::sync::Arc;

use super::Model;
use super::access::{EINVAL, ENOENT, field, within_limit};
use super::host::Host;
use super::scan::Cursor;
use crate::evaluate::execution::{Address, Halt, Modelled};

/// What a `FILE` holds, in the program's heap.
#[repr(C)]
struct FileRecord {
    position: u64,
    saw_end: u64,
    path_length: u64,
    /// Empty for a stream that is written.
    path: [u8; 0],
}

pub fn model(name: &str) -> Option<Model> {
    Some(match name {
        "fopen" => open,
        // What was written may not fit on the disk.
        "fclose" | "fflush" => |host| match InputFile::at_argument(host, 0) {
            Ok(_) => host.return_integer(0),
            Err(_) => Ok(()),
        },
        "fgetc" | "getc" | "_IO_getc" => get_byte,
        "ungetc" => unget_byte,
        "fgets" => get_text,
        "getline" => |host| get_delimited(host, b'\n', 2),
        "getdelim" => |host| host.integer(2).and_then(|delimiter| get_delimited(host, delimiter as u8, 3)),
        "fread" => read_items,
        "feof" => |host| InputFile::at_argument(host, 0).and_then(|it| host.return_integer(it.saw_end.into())),
        "ferror" => |host| InputFile::at_argument(host, 0).and_then(|_| host.return_integer(0)),
        "ftell" | "ftello" => {
            |host| InputFile::at_argument(host, 0).and_then(|it| host.return_integer(it.position as i64))
        }
        "clearerr" => |host| InputFile::at_argument(host, 0).map(|it| it.store(host, it.position, false)),
        "rewind" => |host| InputFile::at_argument(host, 0).map(|it| it.store(host, 0, false)),
        "fseek" | "fseeko" => seek,
        "access" => test_existence,
        "freopen" | "remove" | "unlink" | "truncate" | "creat" => |host| change_files(host, &[0]),
        "mkdir" | "rmdir" | "mkfifo" | "mknod" | "chmod" | "chown" => |host| change_folders(host, &[0]),
        "rename" | "link" | "symlink" => |host| change_folders(host, &[0, 1]),
        "open" => open_descriptor,
        "system" | "popen" | "chdir" | "fchdir" | "openat" | "chroot" | "renameat" | "renameat2" | "unlinkat"
        | "linkat" | "symlinkat" | "mkdirat" | "fchmodat" | "posix_spawn" | "posix_spawnp" => |host| {
            host.file_changes(None);
            Err(Halt::unmodelled("may change any file, or what a path names"))
        },
        _ => return None,
    })
}

pub struct InputFile {
    address: Address,
    content: Arc<[u8]>,
    position: usize,
    saw_end: bool,
}

impl InputFile {
    pub fn at_argument(host: &mut dyn Host, position: usize) -> Modelled<InputFile> {
        let address = host.pointer(position)?;
        if address.is_null() {
            return Err(Halt::unmodelled("is given a file that could not be opened"));
        }
        let length = within_limit(host.read(field!(address, FileRecord.path_length), 8)?)?;
        let mut path = Vec::new();
        while path.len() < length {
            path.extend(host.read(field!(address, FileRecord.path).offset(path.len() as i64), 8)?.to_le_bytes());
        }
        let content = if length == 0 { None } else { host.file(&path[..length])? };
        Ok(InputFile {
            address,
            content: content.ok_or_else(|| Halt::unmodelled("uses a file that the program writes"))?,
            position: host.read(field!(address, FileRecord.position), 8)? as usize,
            saw_end: host.read(field!(address, FileRecord.saw_end), 8)? != 0,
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

/// Notes a change to the file that an argument names.
fn note_change(host: &mut dyn Host, position: usize) -> Modelled<Vec<u8>> {
    let path = host.string(position);
    if !matches!(path, Err(Halt::Differs(_))) {
        host.file_changes(path.as_deref().ok());
    }
    path
}

fn change_files(host: &mut dyn Host, positions: &[usize]) -> Modelled<()> {
    for &position in positions {
        note_change(host, position)?;
    }
    Err(Halt::unmodelled("depends on the file system"))
}

fn change_folders(host: &mut dyn Host, positions: &[usize]) -> Modelled<()> {
    host.folders_change();
    change_files(host, positions)
}

fn open_descriptor(host: &mut dyn Host) -> Modelled<()> {
    match host.integer(1) {
        Err(differs @ Halt::Differs(_)) => Err(differs),
        Ok(flags) if flags == i64::from(libc::O_RDONLY) => Err(Halt::unmodelled("opens a file without `fopen`")),
        _ => change_files(host, &[0]),
    }
}

fn return_stream(host: &mut dyn Host, path: &[u8]) -> Modelled<()> {
    let stream = host.allocate(&vec![0; size_of::<FileRecord>() + path.len().next_multiple_of(8)]);
    host.write_integer(field!(stream, FileRecord.path_length), path.len() as i64, 8);
    host.write_bytes(field!(stream, FileRecord.path), path);
    host.return_pointer(stream)
}

fn open(host: &mut dyn Host) -> Modelled<()> {
    let mode = match host.string(1) {
        Ok(mode) => mode,
        Err(differs @ Halt::Differs(_)) => return Err(differs),
        Err(unknown) => return note_change(host, 0).and(Err(unknown)),
    };
    if mode.starts_with(b"r") && !mode.contains(&b'+') {
        let path = host.string(0)?;
        if host.file(&path)?.is_some() {
            return return_stream(host, &path);
        }
        host.set_errno(ENOENT);
        return host.return_pointer(Address::NULL);
    }
    let path = note_change(host, 0)?;
    let name = path.strip_prefix(b"./").unwrap_or(&path);
    let creates = matches!(mode.first(), Some(b'w' | b'a')) && !mode.contains(&b'x');
    if !creates || name.contains(&b'/') || name.iter().all(|&byte| byte == b'.') {
        return Err(Halt::unmodelled("may or may not be able to write that file"));
    }
    host.require_writable(name)?;
    return_stream(host, b"")
}

fn test_existence(host: &mut dyn Host) -> Modelled<()> {
    let (path, mode) = (host.string(0)?, host.integer(1)?);
    match host.file(&path)? {
        Some(_) if mode & !i64::from(libc::R_OK) == 0 => host.return_integer(0),
        _ => Err(Halt::unmodelled("depends on the file system")),
    }
}

fn get_byte(host: &mut dyn Host) -> Modelled<()> {
    InputFile::at_argument(host, 0)?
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
    let (stream, offset, whence) = (InputFile::at_argument(host, 0)?, host.integer(1)?, host.integer(2)?);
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

//! Runs a model that is written for one rank, for a whole group.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::call::{FURTHER_FLOAT, FURTHER_POINTER};
use super::code::Shape;
use super::doubt::DoubtId;
use super::libc::{Address, Datum, Halt, Host, Step};
use super::library::{Invocation, Routine, is_lasting};
use super::machine::Machine;
use super::memory::Kind;
use super::vague::Overwrite;
use super::value::{Part, Scalar, Tag, Value};
use crate::ir::BinaryOp;

/// Larger input files are not read.
const LARGEST_FILE: u64 = 64 << 20;

pub struct Session<'s, 'a> {
    pub machine: &'s mut Machine<'a>,
    pub it: &'s Invocation,
    writes: Vec<(Address, Write)>,
    result: Option<Datum>,
    /// Why the result is unknown, if the model leaves it so.
    doubt: Option<DoubtId>,
    /// An MPI call's result has been set before its model runs.
    keeps_result: bool,
}

enum Write {
    Value(Value, u8),
    Unknown(u64, DoubtId),
}

/// A file under any of its names.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum FileId {
    Present {
        device: u64,
        node: u64,
    },
    Absent(PathBuf),
    /// Stands for all that decides whether a file can be created.
    Folders,
}

impl FileId {
    fn of(path: &Path) -> FileId {
        std::fs::metadata(path)
            .map_or_else(|_| FileId::Absent(path.into()), |it| FileId::Present { device: it.dev(), node: it.ino() })
    }
}

fn real_path(path: &Path) -> PathBuf {
    let in_real_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_real_folder).unwrap_or_else(|| path.into())
}

fn is_writable(path: &Path) -> bool {
    // SAFETY: the string ends in a NUL.
    CString::new(path.as_os_str().as_bytes()).is_ok_and(|path| unsafe { libc::access(path.as_ptr(), libc::W_OK) } == 0)
}

/// What a scalar of that shape is to a model.
pub fn datum(scalar: Scalar, shape: Option<Shape>) -> Result<Datum, Tag> {
    match shape {
        Some(Shape::Pointer) if scalar.doubt().is_none() => Ok(Datum::Pointer(Address(scalar.bits))),
        Some(shape) if scalar.is_plain() && shape.is_floating() => Ok(Datum::Float(shape.float_of(scalar.bits))),
        Some(_) if scalar.is_plain() => Ok(Datum::Int(scalar.bits as i64)),
        _ => Err(scalar.tag()),
    }
}

impl Address {
    /// Small numbers, such as null and `MPI_IN_PLACE`, are in no object.
    pub fn scalar(self) -> Scalar {
        if (self.0 as i64).unsigned_abs() >> 40 == 0 { Scalar::known(self.0) } else { Scalar::address(self.0) }
    }
}

impl<'a> Machine<'a> {
    /// Gives the parts of the group for which the model halted.
    pub fn run_model(
        &mut self,
        it: &Invocation,
        model: &dyn Fn(&mut Session<'_, 'a>) -> Step<()>,
    ) -> Vec<(Invocation, Halt)> {
        let (mut pending, mut halted) = (vec![it.clone()], Vec::new());
        while let Some(it) = pending.pop() {
            self.space.meter.spend(30);
            let keeps_result = matches!(self.caches.routines[it.function], Routine::Mpi(_));
            let mut session =
                Session { machine: self, it: &it, writes: Vec::new(), result: None, doubt: None, keeps_result };
            match model(&mut session) {
                Ok(()) => session.commit(),
                Err(Halt::Differs(value)) => {
                    pending.extend(Part::by_value(it.ranks(), &value).iter().rev().map(|part| it.of(&part.1)))
                }
                Err(halt) => halted.push((it, halt)),
            }
        }
        halted
    }

    fn path_of(&self, path: &[u8]) -> PathBuf {
        self.setting.options.run_dir.clone().unwrap_or_default().join(OsStr::from_bytes(path))
    }

    /// Halts unless a file of that name can surely be written in the working folder.
    pub fn require_writable(&mut self, name: &[u8]) -> Step<()> {
        let path = self.path_of(name);
        let why = format!("may or may not be able to write `{}`", String::from_utf8_lossy(name));
        let Some(folder) = &self.setting.options.run_dir else {
            return Err(Halt::Unmodelled { why, remedy: Some("--run-dir DIR".into()) });
        };
        let is_allowed = match std::fs::symlink_metadata(&path) {
            Ok(facts) => facts.is_file() && is_writable(&path),
            Err(error) => error.kind() == std::io::ErrorKind::NotFound && is_writable(folder),
        };
        if !is_allowed || self.lessons.changes_any_file || self.lessons.changed_files.contains(&FileId::Folders) {
            return Err(Halt::unmodelled(why));
        }
        self.state.library.files_read.insert(FileId::Folders);
        Ok(())
    }

    pub fn note_file_change(&mut self, path: Option<&[u8]>) {
        self.note_change(path.map(|path| FileId::of(&real_path(&self.path_of(path)))));
    }

    fn note_change(&mut self, file: Option<FileId>) {
        let (lessons, read) = (&mut *self.lessons, &self.state.library.files_read);
        lessons.is_pass_void |= match file {
            Some(file) => lessons.changed_files.insert(file.clone()) && read.contains(&file),
            None => !std::mem::replace(&mut lessons.changes_any_file, true) && !read.is_empty(),
        };
    }
}

impl Session<'_, '_> {
    /// The one scalar that all the ranks hold.
    pub fn uniform(&mut self, value: Value) -> Step<Scalar> {
        self.machine.space.meter.spend(2);
        match value {
            Value::Same(scalar) => Ok(scalar),
            Value::Each(_) => Err(Halt::Differs(value)),
        }
    }

    pub fn load(&mut self, address: Address, bytes: u8) -> Step<Scalar> {
        let value = self.machine.space.load(self.it.ranks(), &address.scalar().into(), bytes);
        self.uniform(value)
    }

    /// Writes a value that may differ between the ranks.
    pub fn write(&mut self, address: Address, bytes: u8, value: Value) {
        self.writes.push((address, Write::Value(value, bytes)));
    }

    fn commit(self) {
        let Session { machine, it, .. } = self;
        for (address, write) in self.writes {
            let address = address.scalar().into();
            machine.space.meter.spend(2);
            match write {
                Write::Value(value, bytes) => machine.space.store(it.ranks(), &address, bytes, value),
                Write::Unknown(bytes, why) => {
                    machine.space.blur(it.ranks(), &address, &Value::int(bytes as i64), why, Overwrite::Surely)
                }
            }
        }
        let (value, shape) = match self.result {
            _ if it.call.result.is_none() => return,
            Some(Datum::Int(value)) => (Scalar::int(value), Shape::LONG),
            Some(Datum::Float(value)) => (Scalar::known(value.to_bits()), Shape::Double),
            Some(Datum::Pointer(address)) => (address.scalar(), Shape::Pointer),
            Some(Datum::Sign(sign)) => {
                let why = machine.doubt_in(it, "gives a result of which only the sign is defined");
                (machine.space.doubts.with_sign(sign, why), Shape::LONG)
            }
            None if self.keeps_result => return,
            None => {
                let why = self.doubt.unwrap_or_else(|| machine.doubt_in(it, "has a result that is not modelled"));
                return machine.set_unknown_result(it, why);
            }
        };
        machine.set_result(it, value.into(), Some(shape));
    }
}

impl Host for Session<'_, '_> {
    fn argument_count(&self) -> usize {
        self.it.arguments.len()
    }

    fn argument(&mut self, index: usize) -> Step<Datum> {
        let argument =
            self.it.call.arguments.get(index).ok_or_else(|| Halt::unmodelled("is given too few arguments"))?;
        datum(self.uniform(self.it.argument(index))?, argument.shape).map_err(Halt::Unknown)
    }

    fn listed_argument(&mut self, list: Address, index: usize) -> Step<Datum> {
        let next = self.read_pointer(list)?.offset(16 * index as i64);
        let shape = match self.read(next, 8)? as i64 {
            FURTHER_FLOAT => Shape::Double,
            FURTHER_POINTER => Shape::Pointer,
            super::call::FURTHER_INTEGER => Shape::LONG,
            _ => return Err(Halt::unmodelled("is given a number that is too wide to follow")),
        };
        datum(self.load(next.offset(8), 8)?, Some(shape)).map_err(Halt::Unknown)
    }

    fn read(&mut self, address: Address, bytes: u8) -> Step<u64> {
        let scalar = self.load(address, bytes)?;
        if scalar.is_plain() { Ok(scalar.bits) } else { Err(Halt::Unknown(scalar.tag())) }
    }

    fn read_pointer(&mut self, address: Address) -> Step<Address> {
        let scalar = self.load(address, 8)?;
        if scalar.doubt().is_none() { Ok(Address(scalar.bits)) } else { Err(Halt::Unknown(scalar.tag())) }
    }

    fn differs(&mut self, address: Address, byte: u8) -> bool {
        let (known, letter) = (Scalar::int(byte.into()), self.load(address, 1));
        letter.is_ok_and(|letter| self.machine.space.binary(BinaryOp::Equal, Shape::INT, letter, known) == Scalar::ZERO)
    }

    fn write_bytes(&mut self, address: Address, bytes: &[u8]) {
        for (chunk, offset) in bytes.chunks(8).zip((0..).step_by(8)) {
            let bits = chunk.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            self.write(address.offset(offset), chunk.len() as u8, Scalar::known(bits).into());
        }
    }

    fn write_pointer(&mut self, address: Address, pointer: Address) {
        self.write(address, 8, pointer.scalar().into());
    }

    fn write_unknown(&mut self, address: Address, bytes: u64, why: &Halt) {
        let why = self.machine.halt_doubt(self.it, why);
        self.doubt = Some(why);
        self.writes.push((address, Write::Unknown(bytes, why)));
    }

    fn set_result(&mut self, result: Datum) {
        self.result = Some(result);
    }

    fn allocate(&mut self, content: &[u8]) -> Address {
        let class = self.machine.class_at(self.it.group.frame, self.it.group.pc);
        let object = self.machine.space.object_of(Kind::Heap(class), content);
        self.machine.adopt(self.it, object);
        Address(object.address())
    }

    fn state(&mut self, name: &'static str, initial: &dyn Fn() -> Vec<u8>) -> Address {
        let (library, space) = (&mut self.machine.state.library, &mut self.machine.space);
        let spoilt = library.spoilt.get(&Some(name)).or(library.spoilt.get(&None).filter(|_| !is_lasting(name)));
        let make = || match spoilt {
            Some(&why) => space.memory.allocate(Kind::Static, initial().len() as u64, Scalar::unknown(why)),
            None => space.object_of(Kind::Static, &initial()),
        };
        Address(library.objects.entry(name).or_insert_with(make).address())
    }

    fn environment(&self, name: &[u8]) -> Option<Vec<u8>> {
        let given = self.machine.setting.options.environment.iter().rfind(|it| it.0.as_bytes() == name);
        given.map(|it| it.1.clone().into_bytes())
    }

    fn file(&mut self, name: &[u8]) -> Step<Option<Arc<[u8]>>> {
        let (written, machine) = (self.machine.path_of(name), &mut *self.machine);
        let (path, shown) = (real_path(&written), String::from_utf8_lossy(name));
        if machine.setting.options.run_dir.is_none() {
            return Err(Halt::Unmodelled { why: format!("reads `{shown}`"), remedy: Some("--run-dir DIR".into()) });
        }
        // A change to a folder on the way, or to a link, changes what the name means.
        let files: Vec<FileId> = written.ancestors().chain([&*path]).map(|it| FileId::of(&real_path(it))).collect();
        if machine.lessons.changes_any_file || files.iter().any(|file| machine.lessons.changed_files.contains(file)) {
            return Err(Halt::unmodelled(format!("reads `{shown}`, which the run may change")));
        }
        machine.state.library.files_read.extend(files);
        let is_of_machine =
            ["/proc", "/sys", "/dev"].iter().any(|root| path.starts_with(root) && !path.starts_with("/dev/shm"));
        match std::fs::metadata(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound && !is_of_machine => Ok(None),
            Ok(facts) if facts.is_file() && facts.len() <= LARGEST_FILE && !is_of_machine => {
                let content =
                    crate::files::read(&path).map_err(|error| Halt::unmodelled(format!("reads `{shown}`: {error}")))?;
                Ok(Some(content.into()))
            }
            _ => Err(Halt::unmodelled(format!(
                "reads `{shown}`, which is not a plain file of at most {} MB",
                LARGEST_FILE >> 20
            ))),
        }
    }

    fn require_writable(&mut self, name: &[u8]) -> Step<()> {
        self.machine.require_writable(name)
    }

    fn folders_change(&mut self) {
        self.machine.note_change(Some(FileId::Folders));
    }

    fn file_changes(&mut self, path: Option<&[u8]>) {
        self.machine.note_file_change(path);
    }
}

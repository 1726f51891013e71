//! The [`Host`] of a model that runs for a group of evaluated ranks.

use std::sync::Arc;

use super::access::field;
use super::host::Host;
use super::{Libc, is_lasting};
use crate::evaluate::code::FurtherArgument;
use crate::evaluate::execution::{Address, Datum, FileFacts, Halt, Modelled, Session, datum};
use crate::evaluate::memory::ObjectKind;
use crate::evaluate::values::{Scalar, Shape};
use crate::ir::BinaryOp;

pub struct GroupHost<'h, 's, 'a> {
    pub session: &'h mut Session<'s, 'a>,
    pub libc: &'h mut Libc,
}

impl Host for GroupHost<'_, '_, '_> {
    fn argument_count(&self) -> usize {
        self.session.it.arguments.len()
    }

    fn argument(&mut self, index: usize) -> Modelled<Datum> {
        let argument =
            self.session.it.call.arguments.get(index).ok_or_else(|| Halt::unmodelled("is given too few arguments"))?;
        datum(self.session.uniform(self.session.it.argument(index))?, argument.shape).map_err(Halt::Unknown)
    }

    fn listed_argument(&mut self, list: Address, index: usize) -> Modelled<Datum> {
        let next = self.read_pointer(list)?.offset((size_of::<FurtherArgument>() * index) as i64);
        let shape = FurtherArgument::SHAPES.get(self.read(field!(next, FurtherArgument.kind), 8)? as usize);
        let shape = *shape.ok_or_else(|| Halt::unmodelled("is given a number that is too wide to follow"))?;
        datum(self.session.load(field!(next, FurtherArgument.value), 8)?, Some(shape)).map_err(Halt::Unknown)
    }

    fn read(&mut self, address: Address, bytes: u8) -> Modelled<u64> {
        let scalar = self.session.load(address, bytes)?;
        if scalar.is_plain() { Ok(scalar.bits) } else { Err(Halt::Unknown(scalar.tag())) }
    }

    fn read_pointer(&mut self, address: Address) -> Modelled<Address> {
        let scalar = self.session.load(address, 8)?;
        if scalar.doubt().is_none() { Ok(Address(scalar.bits)) } else { Err(Halt::Unknown(scalar.tag())) }
    }

    fn differs(&mut self, address: Address, byte: u8) -> bool {
        let (known, letter) = (Scalar::int(byte.into()), self.session.load(address, 1));
        letter.is_ok_and(|letter| {
            self.session.run.space.binary(BinaryOp::Equal, Shape::INT, letter, known) == Scalar::ZERO
        })
    }

    fn is_name_other_than(&mut self, address: Address, word: &[u8]) -> bool {
        let mut letter = |index: usize| self.session.load(address.offset(index as i64), 1).ok();
        let letters: Option<Vec<Scalar>> = (0..=word.len()).map(&mut letter).collect();
        let doubts = &self.session.run.space.doubts;
        let reason = |letter: Scalar| letter.doubt().map(|doubt| doubts[doubt].reason);
        let is_name =
            |it: Vec<Scalar>| doubts.is_initial(it[0]) && it.iter().all(|&later| reason(later) == reason(it[0]));
        let differs = !word.contains(&b'/') && letters.is_some_and(is_name);
        if differs {
            self.session.run.log.assume("the program is started by a path with a `/` in it, such as ./a.out".into());
        }
        differs
    }

    fn write_bytes(&mut self, address: Address, bytes: &[u8]) {
        for (chunk, offset) in bytes.chunks(8).zip((0..).step_by(8)) {
            let bits = chunk.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            self.session.write(address.offset(offset), chunk.len() as u8, Scalar::known(bits).into());
        }
    }

    fn write_pointer(&mut self, address: Address, pointer: Address) {
        self.session.write(address, 8, pointer.scalar().into());
    }

    fn write_unknown(&mut self, address: Address, bytes: u64, why: &Halt) {
        self.session.write_unknown(address, bytes, why);
    }

    fn set_result(&mut self, result: Datum) {
        self.session.set_result(result);
    }

    fn allocate(&mut self, content: &[u8]) -> Address {
        let class = self.session.run.class_at(self.session.it.group.frame, self.session.it.group.pc);
        let object = self.session.run.space.object_of(ObjectKind::Heap(class), content);
        self.session.run.adopt(self.session.it, object);
        Address(object.address())
    }

    fn state(&mut self, name: &'static str, initial: &dyn Fn() -> Vec<u8>) -> Address {
        let (library, space) = (&mut *self.libc, &mut self.session.run.space);
        let spoilt = library.spoilt.get(&Some(name)).or(library.spoilt.get(&None).filter(|_| !is_lasting(name)));
        let make = || match spoilt {
            Some(&why) => space.memory.allocate(ObjectKind::Static, initial().len() as u64, Scalar::unknown(why)),
            None => space.object_of(ObjectKind::Static, &initial()),
        };
        Address(library.objects.entry(name).or_insert_with(make).address())
    }

    fn environment(&self, name: &[u8]) -> Option<Vec<u8>> {
        let given = self.session.run.setting.options.environment.iter().rfind(|it| it.0.as_bytes() == name);
        given.map(|it| it.1.clone().into_bytes())
    }

    fn standard_input(&mut self) -> Modelled<Address> {
        self.read_pointer(self.libc.input)
    }

    fn given_input(&mut self) -> Modelled<Arc<[u8]>> {
        self.session.run.given_input(self.session.it.ranks())
    }

    fn resolve(&mut self, name: &[u8]) -> Modelled<Vec<u8>> {
        let folder = self.session.uniform(self.session.run.working_folders(self.session.it.ranks()))?;
        self.session.run.resolve_name(folder, name)
    }

    fn file(&mut self, path: &[u8]) -> Modelled<Option<Arc<[u8]>>> {
        self.session.run.read_file(self.session.it.ranks(), path)
    }

    fn file_facts(&mut self, path: &[u8]) -> Modelled<Option<FileFacts>> {
        self.session.run.file_facts(self.session.it.ranks(), path)
    }

    fn require_writable(&mut self, name: &[u8]) -> Modelled<()> {
        self.session.run.require_writable(self.session.it.ranks(), name)
    }

    fn change_folder(&mut self, path: Option<&[u8]>) -> bool {
        self.session.run.change_folder(self.session.it.ranks(), path)
    }

    fn folder_appears(&mut self, name: &[u8]) {
        self.session.run.note_new_folder(self.session.it.ranks(), name);
    }

    fn folders_change(&mut self) {
        self.session.run.note_folder_change(self.session.it.ranks());
    }

    fn file_changes(&mut self, name: &[u8], is_whole: bool) {
        self.session.run.note_file_change(self.session.it.ranks(), name, is_whole);
    }

    fn disturb_input(&mut self) {
        let why = self.session.run.doubt_in(self.session.it, "may take some of the standard input");
        self.libc.spoil_input(self.session.run, self.session.it.ranks(), why);
    }
}

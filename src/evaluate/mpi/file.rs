//! MPI-IO. Its data is not followed, but it may change files that the program reads.

use std::collections::BTreeSet;

use super::Mpi;
use super::data::Buffer;
use super::signature::Signature;
use crate::evaluate::execution::Invocation;
use crate::evaluate::values::{Shape, Value};
use crate::mpi::{Role, Trait};

impl Mpi<'_, '_> {
    /// The ranks' strings, if each is known to name a file in the working folder. A colon follows a driver's name.
    fn plain_names(&mut self, it: &Invocation, names: &Value) -> Option<BTreeSet<Vec<u8>>> {
        let name = |(lane, &rank)| {
            let (name, is_whole) = self.run.space.known_text(rank, names.at(lane));
            let is_plain = !name.iter().any(|byte| b"/:".contains(byte)) && name.iter().any(|&byte| byte != b'.');
            (is_whole && is_plain).then(|| name.to_vec())
        };
        it.ranks().iter().enumerate().map(name).collect()
    }

    /// Whether the mode is valid, and creates the file unless it is there.
    fn surely_creates(&self, mode: i64) -> bool {
        let flag = |name: &str| self.run.vendor().constant(&format!("MPI_MODE_{name}")).unwrap_or(0);
        let access = mode & !(flag("APPEND") | flag("DELETE_ON_CLOSE") | flag("UNIQUE_OPEN"));
        ["WRONLY", "RDWR"].into_iter().any(|name| access == flag("CREATE") | flag(name))
    }

    pub fn access_file(&mut self, it: &Invocation, signature: &Signature) {
        let why = self.run.doubt_in(it, "works on a file through MPI-IO, which is not modelled");
        // Whether the mode has a flag on each rank, if that is known.
        let modes = signature.named(it, "amode");
        let has = |name: &str| {
            let flag = self.run.vendor().constant(name).unwrap_or(0);
            modes.stored().iter().map(move |mode| mode.number().ok().map(|mode| mode & flag != 0))
        };
        let may_have = |name: &str| has(name).any(|it| it != Some(false));
        let opens = signature.name() == "File_open";
        let alters = opens && (may_have("MPI_MODE_CREATE") || may_have("MPI_MODE_DELETE_ON_CLOSE"));
        match alters.then(|| self.plain_names(it, &signature.named(it, "filename"))).flatten() {
            Some(names) => {
                names.iter().for_each(|name| self.run.note_file_change(it.ranks(), name, true));
                let creates =
                    matches!(modes, Value::Same(mode) if mode.number().is_ok_and(|it| self.surely_creates(it)));
                match names.iter().try_for_each(|name| self.run.require_writable(it.ranks(), name)) {
                    Ok(()) if creates => self.run.set_result(it, Value::int(0), Some(Shape::INT)),
                    Ok(()) => {}
                    Err(halt) => {
                        let why = self.run.halt_doubt(it, &halt);
                        self.run.set_unknown_result(it, why);
                    }
                }
            }
            None if alters || signature.call.is(Trait::Alters) => self.run.note_any_file_change(it.ranks()),
            None => {}
        }
        self.spoil_outputs(it, signature, why);
        if signature.position(Role::ReceiveBuffer).is_some() {
            let buffer = Buffer::received(it, signature);
            self.buffers().spoil_buffer(it.ranks(), &buffer, why);
        }
    }
}

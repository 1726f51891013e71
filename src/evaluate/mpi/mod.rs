//! What MPI's calls do to the evaluated ranks, and the traffic that they record.
//!
//! Sends are buffered without limit, so they never wait. Where it is not certain which message a receive takes or
//! which collectives meet, the channel or communicator is *doubted* from then on: calls on it go on at once, with
//! unknown data.

mod buffer;
mod callback;
mod collective;
mod communicator;
mod create;
mod datatype;
mod exchange;
mod failure;
mod group;
mod hint;
mod local;
mod mail;
mod movement;
mod order;
mod point;
mod reduce;
mod request;
mod serve;
mod topology;
mod turns;
mod volume;
mod wait;
mod window;

pub use communicator::Registry;
pub use exchange::Exchange;
pub use mail::Mailboxes;
pub use serve::Service;

use std::collections::BTreeSet;

use super::builtin;
use super::code::Shape;
use super::doubt::DoubtId;
use super::frame::Stage;
use super::library::Invocation;
use super::machine::Machine;
use super::target::{Reach, Target};
use super::vague::Overwrite;
use super::value::Value;
use crate::mpi::{self, Access, Completion, Constants, Kind, Length, Role, Trait, Vendor};

/// Where the handles of each kind start. They fit an `int`, and are far from the numbers that programs use.
const COMMUNICATORS: i64 = 0x4400_0000;
const GROUPS: i64 = 0x4800_0000;
const DATATYPES: i64 = 0x4C00_0000;
const REQUESTS: i64 = 0x5000_0000;
const WINDOWS: i64 = 0x5400_0000;

const ROLES: [Role; 17] = {
    use Role::*;
    [
        SendBuffer,
        SendCount,
        SendDisplacements,
        SendType,
        Destination,
        SendTag,
        ReceiveBuffer,
        ReceiveCount,
        ReceiveDisplacements,
        ReceiveType,
        Source,
        ReceiveTag,
        Communicator,
        Root,
        Op,
        Request,
        Status,
    ]
};

/// A call of the table, with the positions of its arguments looked up.
pub struct Signature {
    pub call: &'static mpi::Call,
    positions: [Option<usize>; ROLES.len()],
    /// The position of the error handler that it sets. That of a file bears only on calls whose codes are unknown.
    handler: Option<usize>,
}

impl Signature {
    pub fn new(call: &'static mpi::Call) -> Signature {
        let mut positions = [None; ROLES.len()];
        ROLES.iter().for_each(|&role| positions[role as usize] = call.position(role));
        let is_set = |&position: &usize| call.parameters[position].access == Access::Value && call.returns_code();
        let handler = call.named("errhandler").filter(is_set).filter(|_| !call.name.starts_with("MPI_File"));
        Signature { call, positions, handler }
    }

    /// Without `MPI_`.
    fn name(&self) -> &'static str {
        &self.call.name["MPI_".len()..]
    }

    fn position(&self, role: Role) -> Option<usize> {
        self.positions[role as usize]
    }

    /// Zero if the call has no such argument.
    fn get(&self, it: &Invocation, role: Role) -> Value {
        self.position(role).map_or(Value::int(0), |position| it.argument(position))
    }

    fn named(&self, it: &Invocation, name: &str) -> Value {
        self.call.named(name).map_or(Value::int(0), |position| it.argument(position))
    }
}

impl Machine<'_> {
    fn vendor(&self) -> Vendor {
        self.setting.options.vendor
    }

    fn constants(&self) -> &'static Constants {
        self.vendor().constants()
    }

    pub fn call_mpi(&mut self, it: &Invocation, signature: &Signature) {
        let is_new = !matches!(it.group.stage, Stage::Resumed(_));
        if is_new && !matches!(signature.name(), "Wtime" | "Wtick") {
            self.set_result(it, Value::int(0), Some(Shape::INT));
        }
        match signature.handler {
            Some(position)
                if signature.call.kind == Kind::Local
                    && self.family(signature.get(it, Role::Communicator).at(0)).is_ok() =>
            {
                return self.note_error_handler(it, position);
            }
            Some(position) => self.note_error_handler(it, position),
            None => {}
        }
        if self.survives_errors() { self.call_fallibly(it, signature, is_new) } else { self.perform(it, signature) }
    }

    fn perform(&mut self, it: &Invocation, signature: &Signature) {
        // Errors on files are returned by default.
        if signature.call.is(Trait::Fallible) || signature.call.kind == Kind::File && signature.name() != "File_close" {
            let why = self.doubt_in(it, "may fail without ending the run");
            self.set_unknown_result(it, why);
        }
        if signature.position(Role::Op).is_some() && !self.run_own_ops(it, signature) {
            return;
        }
        match signature.call.kind {
            Kind::Init => self.initialise(it, signature),
            Kind::Finalize => self.finalise(it, signature),
            Kind::Abort => builtin::abort(self, it),
            Kind::Send(_, Completion::Persistent) | Kind::Receive(Completion::Persistent) => {
                self.prepare(it, signature)
            }
            Kind::Send(_, completion) | Kind::Receive(completion) | Kind::Sendrecv { completion, .. } => {
                self.transfer(it, signature, completion);
            }
            Kind::Probe { matched: false, completion: Completion::Blocking } => self.probe(it, signature),
            Kind::Probe { matched, .. } => self.poll(it, signature, matched),
            Kind::MatchedReceive(_) => self.receive_probed(it, signature),
            Kind::Wait(quantity) => self.complete(it, signature, quantity, false),
            Kind::Test(quantity) => self.complete(it, signature, quantity, true),
            Kind::Start => self.start(it, signature),
            Kind::Request => self.manage_request(it, signature),
            Kind::Partitioned => self.partitioned(it, signature),
            Kind::Collective(..) | Kind::Neighbour(..) => self.collective(it, signature),
            Kind::NewCommunicator => {
                self.apply_hints(it, signature);
                self.collective(it, signature);
            }
            Kind::CommunicatorSetting => self.apply_hints(it, signature),
            Kind::OneSided(access, _) => self.access_window(it, signature, access),
            Kind::Window => self.manage_window(it, signature),
            Kind::Datatype => self.make_datatype(it, signature),
            Kind::Local | Kind::FreeCommunicator => self.call_locally(it, signature),
            Kind::File => self.access_file(it, signature),
            Kind::Detach | Kind::WindowSync | Kind::Process => self.leave_unmodelled(it, signature),
        }
    }

    fn leave_unmodelled(&mut self, it: &Invocation, signature: &Signature) {
        let why = self.doubt_in(it, "gives a result that is not modelled, or that depends on the MPI library");
        self.spoil_outputs(it, signature, why);
        self.may_fail(it.ranks());
    }

    /// Makes unknown all that the table says the call writes.
    fn spoil_outputs(&mut self, it: &Invocation, signature: &Signature, why: DoubtId) {
        self.spoil_some_outputs(it, signature, why, |_| true);
    }

    fn spoil_some_outputs(
        &mut self,
        it: &Invocation,
        signature: &Signature,
        why: DoubtId,
        is_meant: impl Fn(&str) -> bool,
    ) {
        for (position, parameter) in signature.call.parameters.iter().enumerate().filter(|it| is_meant(it.1.name)) {
            let pointer = it.argument(position);
            match parameter.access {
                Access::Value | Access::Read => {}
                Access::Kept => {
                    let kept =
                        pointer.stored().iter().fold(why, |doubt, &pointer| self.space.doubts.blur(pointer, doubt));
                    self.space.doubts.mix_into(&mut self.space.escaped, kept);
                }
                Access::Callback => self.register_callback(it, signature, &pointer),
                Access::Write | Access::ReadWrite => {
                    let count = match parameter.length {
                        Length::Fixed(count) => Value::int(count as i64),
                        Length::Constant(name) => self.vendor().constant(name).map_or(Value::unknown(why), Value::int),
                        Length::Argument(position) => it.argument(position),
                        Length::Unstated => Value::unknown(why),
                    };
                    let item = parameter.item_bytes(self.vendor());
                    let bytes = self.space.product(&count, &Value::int(item as i64));
                    // Eight untyped bytes are a pointer, to the library's memory or to what it was given to keep.
                    let mut stored = self.output_doubt(it, position, why);
                    if item == 1 && parameter.length == Length::Fixed(8) {
                        let outside = self.space.doubts.pointing(stored, vec![(Target::Outside, Reach::ANYWHERE)]);
                        stored = self.space.doubts.mix(outside, self.space.escaped.unwrap_or(outside));
                    }
                    self.space.blur(it.ranks(), &pointer, &bytes, stored, Overwrite::Perhaps);
                }
            }
        }
    }

    /// The ranks' strings, if each is known to name a file in the working folder. A colon follows a driver's name.
    fn plain_names(&mut self, it: &Invocation, names: &Value) -> Option<BTreeSet<Vec<u8>>> {
        let name = |(lane, &rank)| {
            let (name, is_whole) = self.known_text(rank, names.at(lane));
            let is_plain = !name.iter().any(|byte| b"/:".contains(byte)) && name.iter().any(|&byte| byte != b'.');
            (is_whole && is_plain).then(|| name.to_vec())
        };
        it.ranks().iter().enumerate().map(name).collect()
    }

    /// Whether the mode is valid, and creates the file unless it is there.
    fn surely_creates(&self, mode: i64) -> bool {
        let flag = |name: &str| self.vendor().constant(&format!("MPI_MODE_{name}")).unwrap_or(0);
        let access = mode & !(flag("APPEND") | flag("DELETE_ON_CLOSE") | flag("UNIQUE_OPEN"));
        ["WRONLY", "RDWR"].into_iter().any(|name| access == flag("CREATE") | flag(name))
    }

    fn access_file(&mut self, it: &Invocation, signature: &Signature) {
        let why = self.doubt_in(it, "works on a file through MPI-IO, which is not modelled");
        // Whether the mode has a flag on each rank, if that is known.
        let modes = signature.named(it, "amode");
        let has = |name: &str| {
            let flag = self.vendor().constant(name).unwrap_or(0);
            modes.stored().iter().map(move |mode| mode.number().ok().map(|mode| mode & flag != 0))
        };
        let may_have = |name: &str| has(name).any(|it| it != Some(false));
        let opens = signature.name() == "File_open";
        let alters = opens && (may_have("MPI_MODE_CREATE") || may_have("MPI_MODE_DELETE_ON_CLOSE"));
        match alters.then(|| self.plain_names(it, &signature.named(it, "filename"))).flatten() {
            Some(names) => {
                names.iter().for_each(|name| self.note_file_change(Some(name)));
                let creates =
                    matches!(modes, Value::Same(mode) if mode.number().is_ok_and(|it| self.surely_creates(it)));
                match names.iter().try_for_each(|name| self.require_writable(name)) {
                    Ok(()) if creates => self.set_result(it, Value::int(0), Some(Shape::INT)),
                    Ok(()) => {}
                    Err(halt) => {
                        let why = self.halt_doubt(it, &halt);
                        self.set_unknown_result(it, why);
                    }
                }
            }
            None if alters || signature.call.is(Trait::Alters) => self.note_file_change(None),
            None => {}
        }
        self.spoil_outputs(it, signature, why);
        if signature.position(Role::ReceiveBuffer).is_some() {
            let buffer = buffer::Buffer::received(it, signature);
            self.spoil_buffer(it.ranks(), &buffer, why);
        }
    }
}

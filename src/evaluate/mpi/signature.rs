//! A call of the table: where its arguments are, and what it writes through them.

use crate::evaluate::execution::{Execution, Invocation};
use crate::evaluate::memory::Overwrite;
use crate::evaluate::values::{DoubtId, Offsets, Shape, Target, Value};
use crate::mpi::{self, ParameterAccess, ParameterLength, Role, Trait};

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
    pub call: &'static mpi::MpiFunction,
    positions: [Option<usize>; ROLES.len()],
    /// The position of the error handler that it sets. That of a file bears only on calls whose codes are unknown.
    pub handler: Option<usize>,
}

impl Signature {
    pub fn new(call: &'static mpi::MpiFunction) -> Signature {
        let mut positions = [None; ROLES.len()];
        ROLES.iter().for_each(|&role| positions[role as usize] = call.position(role));
        let is_set =
            |&position: &usize| call.parameters[position].access == ParameterAccess::Value && call.returns_code();
        let handler = call.named("errhandler").filter(is_set).filter(|_| !call.name.starts_with("MPI_File"));
        Signature { call, positions, handler }
    }

    /// Without `MPI_`.
    pub fn name(&self) -> &'static str {
        &self.call.name["MPI_".len()..]
    }

    pub fn reads_clock(&self) -> bool {
        self.call.is(Trait::Clock) || self.name() == "Wtick"
    }

    /// Whether a local call is sure to change nothing but its outputs, which are numbers or text.
    pub fn only_answers(&self) -> bool {
        let questions = ["Comm_rank", "Comm_size", "Get_count", "Type_size", "Cart_coords", "Cart_rank", "Cart_shift"];
        self.reads_clock() || questions.contains(&self.name())
    }

    pub fn position(&self, role: Role) -> Option<usize> {
        self.positions[role as usize]
    }

    /// Zero if the call has no such argument.
    pub fn get(&self, it: &Invocation, role: Role) -> Value {
        self.position(role).map_or(Value::int(0), |position| it.argument(position))
    }

    pub fn named(&self, it: &Invocation, name: &str) -> Value {
        self.call.named(name).map_or(Value::int(0), |position| it.argument(position))
    }

    /// Makes unknown what the table says the call writes, through the parameters of those names.
    pub fn spoil_some(&self, run: &mut Execution, it: &Invocation, why: DoubtId, is_meant: &dyn Fn(&str) -> bool) {
        for (position, parameter) in self.call.parameters.iter().enumerate().filter(|it| is_meant(it.1.name)) {
            let pointer = it.argument(position);
            match parameter.access {
                ParameterAccess::Value | ParameterAccess::Read | ParameterAccess::Callback => {}
                ParameterAccess::Kept => {
                    let kept =
                        pointer.stored().iter().fold(why, |doubt, &pointer| run.space.doubts.blur(pointer, doubt));
                    run.space.escape(kept);
                }

                ParameterAccess::Write | ParameterAccess::ReadWrite => {
                    let count = match parameter.length {
                        ParameterLength::Fixed(count) => Value::int(count as i64),
                        ParameterLength::Constant(name) => {
                            run.vendor().constant(name).map_or(Value::unknown(why), Value::int)
                        }
                        ParameterLength::Argument(position) => it.argument(position),
                        ParameterLength::Unstated => Value::unknown(why),
                    };
                    let item = parameter.item_bytes(run.vendor());
                    let bytes = run.space.product(&count, &Value::int(item as i64));
                    // Eight untyped bytes are a pointer, to the library's memory or to what it was given to keep.
                    let mut stored = run.output_doubt(it, position, why);
                    if item == 1 && parameter.length == ParameterLength::Fixed(8) {
                        let outside = run.space.doubts.pointing(stored, vec![(Target::Outside, Offsets::ANYWHERE)]);
                        stored = run.space.doubts.mix(outside, run.space.escaped().unwrap_or(outside));
                    }
                    run.space.blur(it.ranks(), &pointer, &bytes, stored, Overwrite::Perhaps);
                }
            }
        }
    }

    /// Element `index` of each rank's array of signed numbers.
    pub fn element(&self, run: &mut Execution, it: &Invocation, position: usize, index: &Value) -> Value {
        let bytes = self.call.parameters[position].item_bytes(run.vendor());
        let address = run.space.offsets(&it.argument(position), index, bytes as i64);
        run.space.load_shaped(it.ranks(), &address, Shape::Int { bytes: bytes as u8, signed: true })
    }
}

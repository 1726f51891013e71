//! Runs a model of a library function, which is written for one rank, for a whole group.
//!
//! If something that the model reads differs between the ranks, the group is split and the model starts again for
//! each part. Writes are held back until the model returns `Ok`, so starting again is safe, and a model does not read
//! its own writes.

use super::Execution;
use super::invocation::Invocation;
use crate::evaluate::memory::Overwrite;
use crate::evaluate::values::{DoubtId, Scalar, Shape, Sign, Subgroup, Tag, Value};

pub type Modelled<T> = Result<T, Halt>;

/// Why a model cannot go on.
#[derive(Debug)]
pub enum Halt {
    /// This value differs between the ranks.
    Differs(Value),
    /// An input is unknown.
    Unknown(Tag),
    /// The model does not know the outcome. `why` completes "`name` ...", as in "reads the clock".
    Unmodelled { why: String, remedy: Option<String> },
}

impl Halt {
    pub fn unmodelled(why: impl Into<String>) -> Halt {
        Halt::Unmodelled { why: why.into(), remedy: None }
    }
}

/// A byte of one object, or null. Its number means nothing: a model must not print it or compute with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub(in crate::evaluate) u64);

/// An argument, a result, or the content of memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Datum {
    /// Extended to 64 bits as its type demands. As a result, it is cut to the type that the call has.
    Int(i64),
    /// A `float` is widened. As a result, it is rounded to the type that the call has.
    Float(f64),
    Pointer(Address),
    /// A result that is not zero, and whose size depends on the compiler.
    Sign(Sign),
}

pub struct Session<'s, 'a> {
    pub run: &'s mut Execution<'a>,
    pub it: &'s Invocation,
    writes: Vec<(Address, HeldWrite)>,
    result: Option<Datum>,
    /// Why the result is unknown, if the model leaves it so.
    doubt: Option<DoubtId>,
}

enum HeldWrite {
    Value(Value, u8),
    Unknown(u64, DoubtId),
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
    pub const NULL: Address = Address(0);

    pub fn is_null(self) -> bool {
        self == Address::NULL
    }

    pub fn offset(self, bytes: i64) -> Address {
        Address(self.0.wrapping_add_signed(bytes))
    }

    /// Small numbers, such as null and `MPI_IN_PLACE`, are in no object.
    pub fn scalar(self) -> Scalar {
        if (self.0 as i64).unsigned_abs() >> 40 == 0 { Scalar::known(self.0) } else { Scalar::address(self.0) }
    }
}

impl<'a> Execution<'a> {
    /// Gives the parts of the group for which the model halted. With `keeps_result`, a result that the model does
    /// not set stays as it is, rather than becoming unknown.
    pub fn run_model(
        &mut self,
        it: &Invocation,
        keeps_result: bool,
        model: &mut dyn FnMut(&mut Session<'_, 'a>) -> Modelled<()>,
    ) -> Vec<(Invocation, Halt)> {
        let (mut pending, mut halted) = (vec![it.clone()], Vec::new());
        while let Some(it) = pending.pop() {
            self.space.meter.spend(30);

            let mut session = Session { run: self, it: &it, writes: Vec::new(), result: None, doubt: None };
            match model(&mut session) {
                Ok(()) => session.commit(keeps_result),
                Err(Halt::Differs(value)) => {
                    pending.extend(Subgroup::by_value(it.ranks(), &value).iter().rev().map(|part| it.of(&part.1)))
                }
                Err(halt) => halted.push((it, halt)),
            }
        }
        halted
    }
}

impl Session<'_, '_> {
    /// The one scalar that all the ranks hold.
    pub fn uniform(&mut self, value: Value) -> Modelled<Scalar> {
        self.run.space.meter.spend(2);
        match value {
            Value::Same(scalar) => Ok(scalar),
            Value::Each(_) => Err(Halt::Differs(value)),
        }
    }

    pub fn load(&mut self, address: Address, bytes: u8) -> Modelled<Scalar> {
        let value = self.run.space.load(self.it.ranks(), &address.scalar().into(), bytes);
        self.uniform(value)
    }

    /// Writes a value that may differ between the ranks.
    pub fn write(&mut self, address: Address, bytes: u8, value: Value) {
        self.writes.push((address, HeldWrite::Value(value, bytes)));
    }

    pub fn write_unknown(&mut self, address: Address, bytes: u64, why: &Halt) {
        let why = self.run.halt_doubt(self.it, why);
        self.doubt = Some(why);
        self.writes.push((address, HeldWrite::Unknown(bytes, why)));
    }

    pub fn set_result(&mut self, result: Datum) {
        self.result = Some(result);
    }

    fn commit(self, keeps_result: bool) {
        let Session { run, it, .. } = self;
        for (address, write) in self.writes {
            let address = address.scalar().into();
            run.space.meter.spend(2);
            match write {
                HeldWrite::Value(value, bytes) => run.space.store(it.ranks(), &address, bytes, value),
                HeldWrite::Unknown(bytes, why) => {
                    run.space.blur(it.ranks(), &address, &Value::int(bytes as i64), why, Overwrite::Perhaps)
                }
            }
        }
        let (value, shape) = match self.result {
            _ if it.call.result.is_none() => return,
            Some(Datum::Int(value)) => (Scalar::int(value), Shape::LONG),
            Some(Datum::Float(value)) => (Scalar::known(value.to_bits()), Shape::Double),
            Some(Datum::Pointer(address)) => (address.scalar(), Shape::Pointer),
            Some(Datum::Sign(sign)) => {
                let why = run.doubt_in(it, "gives a result of which only the sign is defined");
                (run.space.doubts.with_sign(sign, why), Shape::LONG)
            }
            None if keeps_result => return,
            None => {
                let why = self.doubt.unwrap_or_else(|| run.doubt_in(it, "has a result that is not modelled"));
                return run.set_unknown_result(it, why);
            }
        };
        run.set_result(it, value.into(), Some(shape));
    }
}

//! Derived datatypes. A type's size may be known where its layout is not.
//!
//! A type that is made from the addresses of several objects is *scattered*. Its offsets lead to the right objects, but
//! its bounds are not those of the run.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::communicator::note_shared;
use super::signature::Signature;
use super::{DATATYPES, Mpi};
use crate::evaluate::execution::{Halt, Invocation, Modelled, Session};
use crate::evaluate::values::{DoubtId, Drift, LARGEST_OBJECT, Offsets, Scalar, Value};
use crate::mpi::{self, Constructor, Datatype, Operands, Trait};

#[derive(Clone, PartialEq)]
pub struct Description {
    pub size: Result<i64, DoubtId>,
    /// The doubt's targets are the objects whose addresses the type was made from.
    pub layout: Result<Arc<Datatype>, DoubtId>,
}

/// Equal types have one handle, so a loop that makes and frees a type comes back to the same state.
pub struct Datatypes {
    /// With a type of the right size, whatever its layout.
    made: Vec<(Arc<Datatype>, Option<DoubtId>)>,
    by_bounds: FxHashMap<(u64, i64, i64, i64), Vec<usize>>,
    addresses: Option<DoubtId>,
    /// Of a handle that names nothing.
    invalid: DoubtId,
}

impl Datatypes {
    pub fn new(invalid: DoubtId) -> Datatypes {
        Datatypes { made: Vec::new(), by_bounds: FxHashMap::default(), addresses: None, invalid }
    }

    /// Points to all the objects whose addresses any type was made from.
    pub fn addresses(&self) -> Option<DoubtId> {
        self.addresses
    }

    pub fn sizes(&self, handles: &Value) -> Value {
        handles.map(|handle| Scalar::from_number(self.describe(handle).size))
    }

    pub fn describe(&self, handle: Scalar) -> Description {
        match handle.number().and_then(|it| self.get(it).ok_or(self.invalid)) {
            Ok((datatype, doubt)) => {
                Description { size: Ok(datatype.size as i64), layout: doubt.map_or(Ok(datatype), Err) }
            }
            Err(doubt) => Description { size: Err(doubt), layout: Err(doubt) },
        }
    }

    fn intern(&mut self, made: (Arc<Datatype>, Option<DoubtId>)) -> i64 {
        let alike =
            self.by_bounds.entry((made.0.size, made.0.upper, made.0.true_lower, made.0.true_upper)).or_default();
        let index =
            alike.iter().rev().take(16).copied().find(|&index| self.made[index] == made).unwrap_or(self.made.len());
        if index == self.made.len() {
            alike.push(index);
            self.made.push(made);
        }
        DATATYPES + index as i64
    }

    fn get(&self, handle: i64) -> Option<(Arc<Datatype>, Option<DoubtId>)> {
        let predefined = mpi::predefined_datatype(handle).map(|datatype| (datatype.clone(), None));
        predefined.or_else(|| self.made.get(handle.wrapping_sub(DATATYPES) as usize).cloned())
    }
}

pub fn is_scattered(layout: &Datatype) -> bool {
    [layout.true_lower, layout.true_upper].iter().any(|bound| bound.unsigned_abs() >= LARGEST_OBJECT / 2)
}

/// The arguments of a constructor. One that only places the data is taken as zero if it is unknown.
struct DatatypeOperands<'r, 's, 'a> {
    session: &'r mut Session<'s, 'a>,
    datatypes: &'r mut Datatypes,
    call: &'static mpi::MpiFunction,
    layout_doubt: Option<DoubtId>,
}

impl DatatypeOperands<'_, '_, '_> {
    fn number(&mut self, position: usize, scalar: Scalar) -> Modelled<i64> {
        let name = self.call.parameters[position].name.trim_start_matches("array_of_");
        let is_wide = self.call.parameters[position].item_bytes(self.session.run.vendor()) == 8;
        let doubts = &mut self.session.run.space.doubts;
        match name {
            _ if scalar.is_plain() => Ok(scalar.bits as i64),
            "displacements" if scalar.doubt().is_none_or(|it| doubts.is_marked(it, Drift::DISTANCE)) && is_wide => {
                let objects = doubts.blur(scalar, doubts.from_address);
                let objects = doubts.moved(objects, &|_| Offsets::ANYWHERE);
                doubts.mix_into(&mut self.datatypes.addresses, objects);
                Ok(scalar.bits as i64)
            }
            "displacements" | "stride" | "lb" | "extent" | "starts" => {
                let doubt = doubts.blur(scalar, scalar.doubt().unwrap_or(doubts.from_address));
                let doubt = doubts.private(doubt);
                if doubts.has_targets(doubt) {
                    doubts.mix_into(&mut self.datatypes.addresses, doubt);
                }
                doubts.mix_into(&mut self.layout_doubt, doubt);
                Ok(0)
            }
            _ => Err(Halt::Unknown(scalar.tag())),
        }
    }

    fn type_of(&mut self, handle: i64) -> Modelled<Arc<Datatype>> {
        let (datatype, doubt) = self.datatypes.get(handle).ok_or_else(|| Halt::unmodelled("is given no datatype"))?;
        doubt.into_iter().for_each(|doubt| self.session.run.space.doubts.mix_into(&mut self.layout_doubt, doubt));
        Ok(datatype)
    }
}

impl Operands for DatatypeOperands<'_, '_, '_> {
    type Error = Halt;

    fn integer(&mut self, position: usize) -> Modelled<i64> {
        let scalar = self.session.uniform(self.session.it.argument(position))?;
        self.number(position, scalar)
    }

    fn integers(&mut self, position: usize, count: u64, bytes: u64) -> Modelled<Vec<i64>> {
        let array = self.session.pointer(position)?;
        let element = |index: u64| {
            let scalar = self.session.signed(array.offset((index * bytes) as i64), bytes as u8)?;
            self.number(position, scalar)
        };
        (0..count).map(element).collect()
    }

    fn datatype(&mut self, position: usize) -> Modelled<Arc<Datatype>> {
        let handle = self.session.integer(position)?;
        self.type_of(handle)
    }

    fn datatypes(&mut self, position: usize, count: u64) -> Modelled<Vec<Arc<Datatype>>> {
        let handles = self.integers(position, count, self.session.run.vendor().handle_bytes())?;
        handles.into_iter().map(|handle| self.type_of(handle)).collect()
    }
}

impl Mpi<'_, '_> {
    pub fn make_datatype(&mut self, it: &Invocation, signature: &Signature) {
        let (call, vendor) = (signature.call, self.run.vendor());
        let Some(output) = call.named("newtype") else {
            if call.is(Trait::Commits) {
                let handles = self.load_handle(it.ranks(), &it.argument(0));
                if handles.stored().iter().any(|&handle| self.datatypes.describe(handle).size.is_err()) {
                    self.may_fail(it.ranks());
                }
                self.errors.commit(handles.stored().iter().filter_map(|it| it.number().ok()));
            } else if call.is(Trait::Frees) {
                self.store_handle(it.ranks(), &it.argument(0), mpi::handle("MPI_DATATYPE_NULL").unwrap_or(0));
            } else {
                self.leave_unmodelled(it, signature);
            }
            return;
        };
        let mut construct = |session: &mut Session| {
            let mut arguments = DatatypeOperands { session, datatypes: self.datatypes, call, layout_doubt: None };
            let made = Datatype::construct(call, vendor, &mut arguments)?;
            let made = made.ok_or_else(|| Halt::unmodelled("makes a datatype that is not modelled"))?;
            let made = (Arc::new(made), arguments.layout_doubt);
            let handle = self.datatypes.intern(made);
            let copied = if call.constructor() == Some(Constructor::Copy) { Some(session.integer(0)?) } else { None };
            self.errors.note_new_datatype(handle, copied);
            note_shared(session.run, session.it, handle);
            session.give_handle(output, handle)
        };
        for (it, halt) in self.run.run_model(it, true, &mut construct) {
            let mut why = self.run.halt_doubt(&it, &halt);
            self.may_fail(it.ranks());
            let arrays = call.named("array_of_displacements").map(|position| it.argument(position));
            for &array in arrays.iter().flat_map(|it| it.stored()) {
                let addresses = self.run.space.found_at(array, None);
                why = self.run.space.doubts.mix(why, addresses);
                if call.is(Trait::Addresses) && self.run.space.doubts.has_targets(addresses) {
                    self.run.space.doubts.mix_into(&mut self.datatypes.addresses, addresses);
                }
            }
            self.spoil_outputs(&it, signature, why);
        }
    }
}

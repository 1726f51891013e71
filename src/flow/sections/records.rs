//! Copies of small structs, which carry the values of their fields.

use super::state::scalar;
use super::stores::MemoryWrite;
use super::symbols::ScalarClass;
use super::walk::SectionWalker;
use super::{Poly, Section};
use crate::flow::ObjectPart;
use crate::ir::*;

/// A copy of a struct with more integers and pointers than this leaves them all unknown.
const MOST_FIELDS: usize = 24;

/// An integer or a pointer in a struct.
struct ScalarField {
    offset: i128,
    bytes: i128,
    kind: ScalarClass,
}

/// Those of the structs inside it too, but none in a union, an array or a bit field.
fn scalar_fields(program: &Program, ty: TypeId, offset: i128) -> Vec<ScalarField> {
    match (&program.types[ty], scalar(program, ty).zip(program.types.size(ty))) {
        (_, Some((kind, bytes))) => vec![ScalarField { offset, bytes: bytes.into(), kind }],
        (&Type::Record(record), _) if !program.types.records[record].is_union => {
            let whole = program.types.records[record].fields.iter().filter(|field| field.bits.is_none());
            whole.flat_map(|field| scalar_fields(program, field.ty, offset + i128::from(field.offset))).collect()
        }
        _ => Vec::new(),
    }
}

impl ScalarField {
    fn within(&self, record: &Section) -> Section {
        let address = record.address.as_ref().map(|start| start.plus(self.offset));
        Section { address, bytes: Some(self.bytes.into()), objects: record.objects.clone(), part: ObjectPart::Any }
    }
}

impl SectionWalker<'_> {
    pub fn assign(&mut self, place: PlaceId, value: ExprId) {
        let program = self.program;
        let (&ExprKind::Load(source), Type::Record(_)) = (&program[value].kind, &program.types[program[place].ty])
        else {
            let value = self.value(value);
            return self.store(place, value);
        };
        let (from, mut fields) = (self.access(source, false), scalar_fields(program, program[place].ty, 0));
        let may_change = program[source].volatile || self.flow.background_memory().touches(&from.objects, from.part);
        if may_change || fields.len() > MOST_FIELDS {
            fields.clear();
        }
        let load = |field: &ScalarField| self.state.load(&self.timeline.symbols, &field.within(&from), field.kind);
        let (values, to): (Vec<Poly>, _) = (fields.iter().map(load).collect(), self.access(place, true));
        let symbols = &self.timeline.symbols;
        self.state.write(symbols, MemoryWrite::To(to.clone(), None));
        for (field, value) in fields.iter().zip(values) {
            self.state.write(symbols, MemoryWrite::To(field.within(&to), Some((value, field.kind))));
        }
    }
}

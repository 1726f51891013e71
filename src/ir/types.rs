//! C's types on an LP64, little-endian target, interned and without qualifiers or typedef names.

use indexmap::IndexSet;
use la_arena::{Arena, Idx};
use rustc_hash::FxBuildHasher;

use super::{Name, VariableId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TypeId(u32);

pub type RecordId = Idx<Record>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Void,
    Bool,
    /// Enumerations too. `bytes` is 1, 2, 4, 8 or 16.
    Int {
        bytes: u8,
        signed: bool,
    },
    /// 4 is `float` and 8 is `double`. No analysis computes in any other width.
    Float {
        bytes: u8,
    },
    /// Complex numbers, vectors and `va_list`: laid out and copied, but not computed with.
    Opaque {
        bytes: u64,
        align: u64,
    },
    Pointer(TypeId),
    Array {
        element: TypeId,
        length: Length,
    },
    Record(RecordId),
    /// `parameters` is `None` without a prototype.
    Function {
        result: TypeId,
        parameters: Option<Vec<TypeId>>,
        variadic: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Length {
    Fixed(u64),
    /// The `size_t` temporary that was given the length where the type was declared.
    Variable(VariableId),
    Unspecified,
}

/// A struct or union. One declaration seen from two files may be two records with the same layout.
#[derive(Debug)]
pub struct Record {
    pub tag: Option<Name>,
    /// The first typedef name that it was given.
    pub typedef: Option<Name>,
    pub is_union: bool,
    pub fields: Vec<Field>,
    /// `None` while incomplete.
    pub bytes: Option<u64>,
    pub align: u64,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: Option<Name>,
    pub ty: TypeId,
    pub offset: u64,
    pub bits: Option<BitField>,
}

/// `width` bits, starting `shift` (0 to 7) bits above the lowest bit of the byte at the field's offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BitField {
    pub shift: u8,
    pub width: u8,
}

#[derive(Debug, Default)]
pub struct Types {
    interned: IndexSet<Type, FxBuildHasher>,
    pub records: Arena<Record>,
    /// Whether the program has a `__float128`, which is the same type here as a `long double`.
    pub has_quad: bool,
}

impl Types {
    pub fn intern(&mut self, ty: Type) -> TypeId {
        TypeId(self.interned.insert_full(ty).0 as u32)
    }

    /// Whether it points to a record that is never completed, as the handles of Open MPI do.
    pub fn is_handle(&self, ty: TypeId) -> bool {
        matches!(self[ty], Type::Pointer(target) if matches!(self[target], Type::Record(_)) && self.size(target).is_none())
    }

    /// Whether a program may read a stored handle as this integer or pointer type.
    pub fn may_be_handle(&self, ty: TypeId) -> bool {
        match self[ty] {
            Type::Pointer(target) => self.size(target).is_none(),
            _ => self.size(ty) == Some(8),
        }
    }

    /// `None` for incomplete, variable-length and function types.
    pub fn size(&self, ty: TypeId) -> Option<u64> {
        match self[ty] {
            Type::Bool => Some(1),
            Type::Int { bytes, .. } | Type::Float { bytes } => Some(bytes.into()),
            Type::Opaque { bytes, .. } => Some(bytes),
            Type::Pointer(_) => Some(8),
            Type::Array { element, length: Length::Fixed(length) } => self.size(element)?.checked_mul(length),
            Type::Record(record) => self.records[record].bytes,
            Type::Void | Type::Array { .. } | Type::Function { .. } => None,
        }
    }
}

impl std::ops::Index<TypeId> for Types {
    type Output = Type;

    fn index(&self, id: TypeId) -> &Type {
        &self.interned[id.0 as usize]
    }
}

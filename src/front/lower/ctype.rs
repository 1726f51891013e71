//! C's types with all that the IR leaves out: qualifiers, declared alignment, and `long` against `long long`.

use std::cell::OnceCell;
use std::rc::Rc;

use crate::front::syntax::ast::{FloatRank, IntRank, Qualifiers};
use crate::ir::{Length, RecordId, Type, TypeId, Types};

#[derive(Clone, Debug)]
pub struct CType {
    pub kind: TypeKind,
    /// An array has none: they belong to its elements.
    pub qualifiers: Qualifiers,
    /// Given by an attribute of a typedef.
    pub align: Option<u32>,
    /// gcc computes with a bit-field that is wider than `int` in a type of just so many bits.
    pub width: Option<u8>,
    /// It is an enumeration, or was declared `signed`, so a bit-field of it is signed under any flag.
    pub keeps_sign: bool,
}

#[derive(Clone, Debug)]
pub enum TypeKind {
    Void,
    /// Enumerations too.
    Int {
        rank: IntRank,
        signed: bool,
    },
    Float(FloatRank),
    Complex(FloatRank),
    Vector {
        element: Rc<CType>,
        bytes: u64,
    },
    /// The one element of a `va_list`.
    VaState {
        bytes: u64,
    },
    Pointer(Rc<CType>),
    Array(Rc<CType>, Length),
    Record(RecordId),
    Function(Rc<FunctionType>),
}

#[derive(Debug)]
pub struct FunctionType {
    pub result: CType,
    /// `None` without a prototype.
    pub parameters: Option<Vec<CType>>,
    pub variadic: bool,
    interned: OnceCell<TypeId>,
}

impl From<TypeKind> for CType {
    fn from(kind: TypeKind) -> CType {
        CType { kind, qualifiers: Qualifiers::default(), align: None, width: None, keeps_sign: false }
    }
}

impl IntRank {
    pub fn bytes(self) -> u8 {
        match self {
            IntRank::Bool | IntRank::PlainChar | IntRank::Char => 1,
            IntRank::Short => 2,
            IntRank::Int => 4,
            IntRank::Long | IntRank::LongLong => 8,
            IntRank::Int128 => 16,
        }
    }
}

impl FloatRank {
    pub fn bytes(self) -> u8 {
        match self {
            FloatRank::Half => 2,
            FloatRank::Float => 4,
            FloatRank::Double | FloatRank::ShortLongDouble => 8,
            FloatRank::LongDouble | FloatRank::Quad => 16,
        }
    }

    pub fn of_bytes(bytes: u8) -> FloatRank {
        match bytes {
            2 => FloatRank::Half,
            4 => FloatRank::Float,
            8 => FloatRank::Double,
            _ => FloatRank::LongDouble,
        }
    }
}

impl CType {
    pub fn void() -> CType {
        TypeKind::Void.into()
    }

    pub fn integer(rank: IntRank, signed: bool) -> CType {
        TypeKind::Int { rank, signed }.into()
    }

    pub fn int() -> CType {
        CType::integer(IntRank::Int, true)
    }

    pub fn long() -> CType {
        CType::integer(IntRank::Long, true)
    }

    pub fn size_t() -> CType {
        CType::integer(IntRank::Long, false)
    }

    pub fn bool() -> CType {
        CType::integer(IntRank::Bool, false)
    }

    pub fn float(rank: FloatRank) -> CType {
        TypeKind::Float(rank).into()
    }

    pub fn function(result: CType, parameters: Option<Vec<CType>>, variadic: bool) -> CType {
        TypeKind::Function(Rc::new(FunctionType { result, parameters, variadic, interned: OnceCell::new() })).into()
    }

    pub fn pointer(self) -> CType {
        TypeKind::Pointer(Rc::new(self)).into()
    }

    pub fn array(self, length: Length) -> CType {
        TypeKind::Array(Rc::new(self), length).into()
    }

    pub fn qualified(mut self, qualifiers: Qualifiers) -> CType {
        match &mut self.kind {
            _ if qualifiers == Qualifiers::default() => {}
            TypeKind::Array(element, _) => *element = Rc::new(CType::clone(element).qualified(qualifiers)),
            _ => self.qualifiers = self.qualifiers | qualifiers,
        }
        self
    }

    pub fn unqualified(&self) -> CType {
        CType { qualifiers: Qualifiers::default(), ..self.clone() }
    }

    /// The type itself, or that of an array's innermost elements.
    pub fn innermost(&self) -> &CType {
        match &self.kind {
            TypeKind::Array(element, _) => element.innermost(),
            _ => self,
        }
    }

    pub fn target(&self) -> Option<&CType> {
        match &self.kind {
            TypeKind::Pointer(target) => Some(target),
            _ => None,
        }
    }

    pub fn signature(&self) -> Option<&Rc<FunctionType>> {
        match &self.kind {
            TypeKind::Function(signature) => Some(signature),
            _ => None,
        }
    }

    pub fn is_void(&self) -> bool {
        matches!(self.kind, TypeKind::Void)
    }

    pub fn is_integer(&self) -> bool {
        matches!(self.kind, TypeKind::Int { .. })
    }

    pub fn is_pointer(&self) -> bool {
        matches!(self.kind, TypeKind::Pointer(_))
    }

    pub fn is_array(&self) -> bool {
        matches!(self.kind, TypeKind::Array(..))
    }

    /// An integer or a real floating type.
    pub fn is_real(&self) -> bool {
        matches!(self.kind, TypeKind::Int { .. } | TypeKind::Float(_))
    }

    /// What the IR computes with.
    pub fn is_scalar(&self) -> bool {
        self.is_real() || self.is_pointer()
    }

    /// What C computes with and the IR does not.
    pub fn is_unmodelled(&self) -> bool {
        matches!(self.kind, TypeKind::Complex(_) | TypeKind::Vector { .. })
    }

    /// Whether a length that is known only at run time is a part of it.
    pub fn is_variably_modified(&self) -> bool {
        match &self.kind {
            TypeKind::Array(_, Length::Variable(_)) => true,
            TypeKind::Array(inner, _) | TypeKind::Pointer(inner) => inner.is_variably_modified(),
            _ => false,
        }
    }

    /// After the integer promotions.
    pub fn promoted(&self) -> CType {
        match self.kind {
            TypeKind::Int { rank, .. } if rank < IntRank::Int => CType::int(),
            _ => self.unqualified(),
        }
    }

    /// After the promotions of an argument that has no parameter type.
    pub fn promoted_as_argument(&self) -> CType {
        match self.kind {
            TypeKind::Float(FloatRank::Float) => CType::float(FloatRank::Double),
            _ => self.promoted(),
        }
    }

    /// The bits of an integer type, and whether it is unsigned.
    pub fn precision(&self) -> Option<(u8, bool)> {
        let TypeKind::Int { rank, signed } = self.kind else { return None };
        Some((self.width.unwrap_or(8 * rank.bytes()), !signed))
    }

    /// The result of the usual arithmetic conversions, if both types are arithmetic.
    pub fn common(&self, other: &CType) -> Option<CType> {
        use TypeKind::*;
        if self.width.or(other.width).is_some() && self.is_integer() && other.is_integer() {
            return [self, other].into_iter().max_by_key(|ty| ty.precision()).map(CType::unqualified);
        }
        Some(match (self.promoted().kind, other.promoted().kind) {
            (vector @ Vector { .. }, Vector { .. } | Int { .. } | Float(_))
            | (Int { .. } | Float(_), vector @ Vector { .. }) => vector.into(),
            (Complex(left), Complex(right) | Float(right)) | (Float(left), Complex(right)) => {
                Complex(left.max(right)).into()
            }
            (Float(left), Float(right)) => Float(left.max(right)).into(),
            (floating @ (Float(_) | Complex(_)), Int { .. }) | (Int { .. }, floating @ (Float(_) | Complex(_))) => {
                floating.into()
            }
            (Int { rank: left, signed: left_signed }, Int { rank: right, signed: right_signed }) => {
                let rank = left.max(right);
                let is_unsigned = |own: IntRank, signed: bool| !signed && own.bytes() == rank.bytes();
                CType::integer(rank, !is_unsigned(left, left_signed) && !is_unsigned(right, right_signed))
            }
            _ => return None,
        })
    }

    pub fn is_compatible(&self, other: &CType) -> bool {
        use TypeKind::*;
        (self.qualifiers, self.width) == (other.qualifiers, other.width)
            && match (&self.kind, &other.kind) {
                (Void, Void) | (VaState { .. }, VaState { .. }) => true,
                (Int { rank, signed }, Int { rank: other_rank, signed: other_signed }) => {
                    (rank, signed) == (other_rank, other_signed)
                }
                (Float(left), Float(right)) | (Complex(left), Complex(right)) => left == right,
                (Vector { element, bytes }, Vector { element: other, bytes: other_bytes }) => {
                    bytes == other_bytes && element.is_compatible(other)
                }
                (Array(_, Length::Fixed(left)), Array(_, Length::Fixed(right))) if left != right => false,
                (Pointer(left), Pointer(right)) | (Array(left, _), Array(right, _)) => left.is_compatible(right),
                (Record(left), Record(right)) => left == right,
                (Function(left), Function(right)) => Rc::ptr_eq(left, right) || left.is_compatible(right),
                _ => false,
            }
    }

    /// The type of a name that was declared as `earlier`, and now as this.
    pub fn composite(self, earlier: &CType) -> CType {
        match (&self.kind, &earlier.kind) {
            (TypeKind::Array(_, Length::Unspecified), TypeKind::Array(..)) => earlier.clone(),
            (TypeKind::Function(signature), TypeKind::Function(_)) if signature.parameters.is_none() => earlier.clone(),
            _ => self,
        }
    }

    pub fn intern(&self, types: &mut Types) -> TypeId {
        let ty = match &self.kind {
            TypeKind::Void => Type::Void,
            TypeKind::Int { rank: IntRank::Bool, .. } => Type::Bool,
            TypeKind::Int { rank, signed } => Type::Int { bytes: rank.bytes(), signed: *signed },
            TypeKind::Float(rank) => {
                types.has_quad |= matches!(rank, FloatRank::Quad);
                Type::Float { bytes: rank.bytes() }
            }
            TypeKind::Complex(rank) => Type::Opaque { bytes: 2 * u64::from(rank.bytes()), align: rank.bytes().into() },
            TypeKind::Vector { bytes, .. } => Type::Opaque { bytes: *bytes, align: *bytes },
            TypeKind::VaState { bytes } => Type::Opaque { bytes: *bytes, align: 8 },
            TypeKind::Pointer(target) => Type::Pointer(target.intern(types)),
            TypeKind::Array(element, length) => Type::Array { element: element.intern(types), length: *length },
            TypeKind::Record(record) => Type::Record(*record),
            TypeKind::Function(signature) => return *signature.interned.get_or_init(|| signature.intern(types)),
        };
        types.intern(ty)
    }

    /// `None` for incomplete, variable-length and function types.
    pub fn size(&self, types: &mut Types) -> Option<u64> {
        let ty = self.intern(types);
        types.size(ty)
    }

    pub fn alignment(&self, types: &mut Types) -> u64 {
        let natural = match &self.kind {
            TypeKind::Array(element, _) => element.alignment(types),
            TypeKind::Record(record) => types.records[*record].align,
            TypeKind::Complex(rank) => rank.bytes().into(),
            TypeKind::VaState { .. } => 8,
            _ => self.size(types).unwrap_or(1),
        };
        let as_one_word = || self.size(types).filter(|&bytes| bytes.is_power_of_two() && bytes <= 16);
        let atomic = self.qualifiers.atomic.then(as_one_word).flatten().unwrap_or(1);
        self.align.map_or(natural.max(atomic), u64::from)
    }
}

impl FunctionType {
    fn is_compatible(&self, other: &FunctionType) -> bool {
        self.result.is_compatible(&other.result)
            && match (&self.parameters, &other.parameters) {
                (Some(left), Some(right)) => {
                    (left.len(), self.variadic) == (right.len(), other.variadic)
                        && left.iter().zip(right).all(|(left, right)| left.is_compatible(right))
                }
                _ => true,
            }
    }

    fn intern(&self, types: &mut Types) -> TypeId {
        let result = self.result.intern(types);
        let parameters = self.parameters.as_ref().map(|list| list.iter().map(|ty| ty.intern(types)).collect());
        types.intern(Type::Function { result, parameters, variadic: self.variadic })
    }
}

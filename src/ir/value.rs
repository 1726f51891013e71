//! Data-flow values and the places that hold them. Neither has side effects.

use la_arena::Idx;

use super::{FunctionId, Name, RecordId, Span, TypeId, VariableId};

pub type ExprId = Idx<Expr>;
pub type PlaceId = Idx<Place>;

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub ty: TypeId,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    /// Within the range of its type, which may be a pointer. `name` is the enumerator or MPI constant, if it is one.
    Int {
        value: i128,
        name: Option<Name>,
    },
    /// Already rounded to its type.
    Float(f64),
    /// The content of a place. Its type may be a record; it is an array only when a literal initialises one.
    Load(PlaceId),
    /// Also an array that decays to a pointer.
    Address(PlaceId),
    /// A function's address.
    Function(FunctionId),
    Unary(UnaryOp, ExprId),
    /// Both operands have one type, except in shifts, `&&` and `||`. Pointers appear only in comparisons, `&&`, `||`.
    Binary(BinaryOp, ExprId, ExprId),
    /// From the scalar type of the operand to that of this expression.
    Convert(ExprId),
    /// Evaluates one arm only. The condition is any scalar.
    Select {
        condition: ExprId,
        then: ExprId,
        otherwise: ExprId,
    },
    /// `pointer + index`, moving `index * scale` bytes. `index` and `scale` are signed and 8 bytes wide.
    Offset {
        pointer: ExprId,
        index: ExprId,
        scale: ExprId,
    },
    /// `left - right` of two pointers, in elements of `scale` bytes.
    Distance {
        left: ExprId,
        right: ExprId,
        scale: ExprId,
    },
    /// A pure computation that analyses need not model, such as complex or vector arithmetic.
    Unmodelled {
        what: &'static str,
        operands: Vec<ExprId>,
        complex: Option<ComplexOp>,
    },
}

/// Its operands keep their own types, which may be real.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ComplexOp {
    Unary(UnaryOp),
    Binary(BinaryOp),
    /// To or from a complex type.
    Convert,
    /// The real part, or with 1 the imaginary.
    Part(u8),
    /// Of its two parts.
    Make,
    Imaginary(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum UnaryOp {
    Negate,
    Complement,
    /// `!`, of any scalar; gives an `int`.
    Not,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum BinaryOp {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    ShiftLeft,
    ShiftRight,
    BitAnd,
    BitOr,
    BitXor,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    /// `&&`, which short-circuits. If its right side has effects, it is a [`super::RegionKind::If`] instead.
    And,
    /// `||`, likewise.
    Or,
}

impl BinaryOp {
    /// The result before it is wrapped to its type. `None` where C leaves it undefined.
    pub fn apply(self, left: i128, right: i128) -> Option<i128> {
        use BinaryOp::*;
        let shift = || u32::try_from(right).ok().filter(|&bits| bits < 64);
        Some(match self {
            Add => left.checked_add(right)?,
            Subtract => left.checked_sub(right)?,
            Multiply => left.checked_mul(right)?,
            Divide => left.checked_div(right)?,
            Remainder => left.checked_rem(right)?,
            ShiftLeft => left.checked_mul(1 << shift()?)?,
            ShiftRight => left >> shift()?,
            BitAnd => left & right,
            BitOr => left | right,
            BitXor => left ^ right,
            Equal => (left == right).into(),
            NotEqual => (left != right).into(),
            Less => (left < right).into(),
            LessEqual => (left <= right).into(),
            Greater => (left > right).into(),
            GreaterEqual => (left >= right).into(),
            And => (left != 0 && right != 0).into(),
            Or => (left != 0 || right != 0).into(),
        })
    }

    /// `None` if the operator is not a comparison.
    pub fn compare<T: PartialOrd>(self, left: T, right: T) -> Option<bool> {
        Some(match self {
            BinaryOp::Equal => left == right,
            BinaryOp::NotEqual => left != right,
            BinaryOp::Less => left < right,
            BinaryOp::LessEqual => left <= right,
            BinaryOp::Greater => left > right,
            BinaryOp::GreaterEqual => left >= right,
            _ => return None,
        })
    }

    pub fn is_comparison(self) -> bool {
        use BinaryOp::*;
        matches!(self, Equal | NotEqual | Less | LessEqual | Greater | GreaterEqual)
    }
}

#[derive(Clone, Debug)]
pub struct Place {
    pub kind: PlaceKind,
    pub ty: TypeId,
    pub span: Span,
    /// Volatile or atomic.
    pub volatile: bool,
}

#[derive(Clone, Debug)]
pub enum PlaceKind {
    Variable(VariableId),
    /// `*pointer`. With a pointer `p`, `p[i]` is the `Deref` of an [`ExprKind::Offset`].
    Deref(ExprId),
    /// Field number `index` of `record`.
    Field {
        base: PlaceId,
        record: RecordId,
        index: usize,
    },
    /// An element of a true array. `index` and `scale` are as in [`ExprKind::Offset`].
    Element {
        base: PlaceId,
        index: ExprId,
        scale: ExprId,
    },
}

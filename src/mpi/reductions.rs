//! The reductions that the standard defines, that give the same bits in any order, and that MPI libraries get right.

use super::ReductionOp;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operations {
    All,
    /// MPICH 4.0 compares unsigned integers as signed ones, and Open MPI 4.1 does so for `MPI_UNSIGNED_LONG`.
    NoExtremes,
    /// The standard has logical operations only for the integers of C.
    NoLogical,
    /// Open MPI 4.1 compares `MPI_OFFSET` as unsigned.
    Neither,
}

/// Each datatype with its C type. Narrower integers are absent, since Open MPI's sums of them saturate under AVX.
const EXACT: [(&str, &str, Operations); 17] = [
    ("MPI_INT", "int", Operations::All),
    ("MPI_LONG", "long", Operations::All),
    ("MPI_LONG_LONG", "long long", Operations::All),
    ("MPI_LONG_LONG_INT", "long long", Operations::All),
    ("MPI_INT32_T", "int", Operations::All),
    ("MPI_INT64_T", "long", Operations::All),
    ("MPI_UNSIGNED", "unsigned", Operations::NoExtremes),
    ("MPI_UNSIGNED_LONG", "unsigned long", Operations::NoExtremes),
    ("MPI_UNSIGNED_LONG_LONG", "unsigned long long", Operations::NoExtremes),
    ("MPI_UINT32_T", "unsigned", Operations::NoExtremes),
    ("MPI_UINT64_T", "unsigned long", Operations::NoExtremes),
    ("MPI_AINT", "MPI_Aint", Operations::NoLogical),
    ("MPI_COUNT", "MPI_Count", Operations::NoLogical),
    ("MPI_INTEGER", "MPI_Fint", Operations::NoLogical),
    ("MPI_INTEGER4", "int", Operations::NoLogical),
    ("MPI_INTEGER8", "long", Operations::NoLogical),
    ("MPI_OFFSET", "MPI_Offset", Operations::Neither),
];

/// The C type of the elements, if `MPI_Reduce` with this datatype and operation can be relied on.
pub fn exact_reduction(datatype: &str, op: ReductionOp) -> Option<&'static str> {
    let &(_, ty, operations) = EXACT.iter().find(|row| row.0 == datatype)?;
    let is_reliable = match op {
        ReductionOp::Sum | ReductionOp::Product | ReductionOp::BitAnd | ReductionOp::BitOr | ReductionOp::BitXor => {
            true
        }
        ReductionOp::Max | ReductionOp::Min => matches!(operations, Operations::All | Operations::NoLogical),
        ReductionOp::LogicalAnd | ReductionOp::LogicalOr => {
            matches!(operations, Operations::All | Operations::NoExtremes)
        }
        _ => false,
    };
    is_reliable.then_some(ty)
}

/// The other datatypes whose C type needs no header.
const PLAIN: [(&str, &str); 9] = [
    ("MPI_CHAR", "char"),
    ("MPI_SIGNED_CHAR", "signed char"),
    ("MPI_UNSIGNED_CHAR", "unsigned char"),
    ("MPI_BYTE", "unsigned char"),
    ("MPI_SHORT", "short"),
    ("MPI_UNSIGNED_SHORT", "unsigned short"),
    ("MPI_FLOAT", "float"),
    ("MPI_DOUBLE", "double"),
    ("MPI_LONG_DOUBLE", "long double"),
];

/// The C type of a predefined datatype's elements.
pub fn c_type(datatype: &str) -> Option<&'static str> {
    EXACT.iter().map(|row| (row.0, row.1)).chain(PLAIN).find(|row| row.0 == datatype).map(|row| row.1)
}

//! Predefined handles, read from `handles.txt`. Their values are ours, the same for every vendor, distinct across
//! types, never zero and below 0x10000.

use std::sync::{Arc, LazyLock};

use super::{Datatype, Element, ElementKind, Vendor};

const FIRST_VALUE: i64 = 0x1000;

pub(super) struct Handle {
    pub ty: &'static str,
    pub name: &'static str,
    pub value: i64,
    /// The one vendor that has it, if the other does not.
    pub only: Option<Vendor>,
    datatype: Option<Arc<Datatype>>,
}

/// The handles that analyses compare with.
#[derive(Clone, Copy, Debug)]
pub struct Handles {
    pub comm_null: i64,
    pub comm_world: i64,
    pub comm_self: i64,
    pub group_null: i64,
    pub group_empty: i64,
    pub request_null: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReductionOp {
    Max,
    Min,
    Sum,
    Product,
    LogicalAnd,
    BitAnd,
    LogicalOr,
    BitOr,
    LogicalXor,
    BitXor,
    MaxLocation,
    MinLocation,
    Replace,
    Keep,
}

const OPS: [(ReductionOp, &str); 14] = [
    (ReductionOp::Max, "MPI_MAX"),
    (ReductionOp::Min, "MPI_MIN"),
    (ReductionOp::Sum, "MPI_SUM"),
    (ReductionOp::Product, "MPI_PROD"),
    (ReductionOp::LogicalAnd, "MPI_LAND"),
    (ReductionOp::BitAnd, "MPI_BAND"),
    (ReductionOp::LogicalOr, "MPI_LOR"),
    (ReductionOp::BitOr, "MPI_BOR"),
    (ReductionOp::LogicalXor, "MPI_LXOR"),
    (ReductionOp::BitXor, "MPI_BXOR"),
    (ReductionOp::MaxLocation, "MPI_MAXLOC"),
    (ReductionOp::MinLocation, "MPI_MINLOC"),
    (ReductionOp::Replace, "MPI_REPLACE"),
    (ReductionOp::Keep, "MPI_NO_OP"),
];

impl ReductionOp {
    pub fn name(self) -> &'static str {
        OPS[self as usize].1
    }
}

fn element(word: &str) -> Option<Element> {
    let kind = match word.get(..1)? {
        "i" => ElementKind::Signed,
        "u" => ElementKind::Unsigned,
        "f" => ElementKind::Float,
        "c" => ElementKind::Complex,
        "b" => ElementKind::Logical,
        "x" => ElementKind::Byte,
        _ => return None,
    };
    Some(Element { kind, bytes: word[1..].parse().ok()? })
}

fn parse(row: &'static str, earlier: &[Handle]) -> Option<Handle> {
    let words: Vec<&'static str> = row.split(' ').collect();
    let (&[ty, name], rest) = words.split_first_chunk()?;
    let value = match rest.iter().find_map(|word| word.strip_prefix('=')) {
        Some(original) => earlier.iter().find(|handle| handle.name == original)?.value,
        None => FIRST_VALUE + earlier.len() as i64,
    };
    let only = match rest.last() {
        Some(&"openmpi") => Some(Vendor::OpenMpi),
        Some(&"mpich") => Some(Vendor::Mpich),
        _ => None,
    };
    let datatype = match (name, &rest.iter().filter_map(|word| element(word)).collect::<Vec<_>>()[..]) {
        ("MPI_LB", _) => Some(Datatype::lower_marker()),
        ("MPI_UB", _) => Some(Datatype::upper_marker()),
        (_, &[only]) => Some(Datatype::basic(only)),
        (_, &[value, index]) => Some(Datatype::pair(value, index)?),
        _ => None,
    };
    Some(Handle { ty, name, value, only, datatype: datatype.map(Arc::new) })
}

pub(super) static HANDLES: LazyLock<Vec<Handle>> = LazyLock::new(|| {
    let mut handles = Vec::new();
    for row in super::rows(include_str!("handles.txt")) {
        handles.push(parse(row, &handles).unwrap_or_else(|| panic!("bad row in handles.txt: {row}")));
    }
    handles
});

/// The value of the predefined handle of that name.
pub fn handle(name: &str) -> Option<i64> {
    HANDLES.iter().find(|handle| handle.name == name).map(|handle| handle.value)
}

pub fn handles() -> &'static Handles {
    static COMMON: LazyLock<Handles> = LazyLock::new(|| {
        let value = |name| handle(name).expect("handles.txt lists it");
        Handles {
            comm_null: value("MPI_COMM_NULL"),
            comm_world: value("MPI_COMM_WORLD"),
            comm_self: value("MPI_COMM_SELF"),
            group_null: value("MPI_GROUP_NULL"),
            group_empty: value("MPI_GROUP_EMPTY"),
            request_null: value("MPI_REQUEST_NULL"),
        }
    });
    &COMMON
}

fn by_value(value: i64) -> Option<&'static Handle> {
    HANDLES.get(usize::try_from(value.checked_sub(FIRST_VALUE)?).ok()?).filter(|handle| handle.value == value)
}

pub fn handle_name(value: i64) -> Option<&'static str> {
    Some(by_value(value)?.name)
}

/// The C type of a predefined handle.
pub fn handle_type(value: i64) -> Option<&'static str> {
    Some(by_value(value)?.ty)
}

pub fn predefined_datatype(value: i64) -> Option<&'static Arc<Datatype>> {
    by_value(value)?.datatype.as_ref()
}

pub fn predefined_op(value: i64) -> Option<ReductionOp> {
    let name = handle_name(value)?;
    OPS.iter().find(|(_, op_name)| *op_name == name).map(|&(op, _)| op)
}

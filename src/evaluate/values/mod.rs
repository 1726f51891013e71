//! What ranks hold: known numbers, addresses, and unknown values with all that is known about them.
//!
//! Nothing here can reach memory or the program's state.

mod affine;
mod choice;
mod doubt;
mod enclosure;
mod kernel;
mod lanes;
mod list;
mod range;
mod rounding;
mod scalar;
mod shape;
mod sign;
mod subgroup;
mod target;
#[cfg(test)]
mod tests;
mod value;
mod word;

pub use affine::{Affine, Coordinate};
pub use choice::MOST_CHOICES;
pub use doubt::{DoubtId, Doubts, Drift, Reason, ReasonId, ReasonWeight, Shortcut};
pub use enclosure::Enclosure;
pub use lanes::Variety;
pub use list::List;
pub use rounding::{FloatRange, Leeway, RELAXED_ERROR};
pub use shape::{Shape, compare, known_binary, known_conversion};
pub use sign::Sign;
pub use subgroup::{Subgroup, cost_of_union, union};
pub use target::{ClassId, LARGEST_OBJECT, MOST_OBJECTS, ObjectId, Offsets, Target};
pub use value::{Scalar, Tag, Value, bit_mask, byte_mask};
pub use word::{Word, WordIdentity};

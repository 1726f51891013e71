//! What ranks hold: known numbers, addresses, and unknown values with all that is known about them.
//!
//! Nothing here can reach memory or the program's state.

mod affine;
mod choice;
mod doubt;
mod enclosure;
mod range;
mod rounding;
mod scalar;
mod shape;
mod sign;
mod target;
mod value;
mod word;

pub use affine::{Affine, Coordinate};
pub use choice::MOST_CHOICES;
pub use doubt::{DoubtId, Doubts, Drift, Reason, ReasonId, ReasonWeight, Shortcut};
pub use enclosure::Enclosure;
pub use rounding::{FloatRange, Leeway, RELAXED_ERROR};
pub use shape::{Shape, compare, known_binary, known_conversion};
pub use sign::Sign;
pub use target::{ClassId, LARGEST_OBJECT, MOST_OBJECTS, ObjectId, Offsets, Target};
pub use value::{Scalar, Subgroup, Tag, Value, bit_mask, byte_mask, union};
pub use word::Word;

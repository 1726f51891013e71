//! What a group of ranks holds in one word.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tag(u32);

#[derive(Clone, Debug)]
pub struct Value;

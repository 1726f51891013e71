//! What the front end refuses, so that no input exhausts the stack or the memory.

/// Brackets of any kind inside each other. C asks for 63 parentheses and 127 blocks.
pub const BRACKET_DEPTH: usize = 1_000;

/// Levels of a syntax tree: each operator of a chain, each `else if` and each label adds one.
pub const TREE_DEPTH: u32 = 10_000;

/// One source file.
pub const SOURCE_BYTES: u64 = 64 << 20;

/// One translation unit after preprocessing.
pub const PREPROCESSED_BYTES: u64 = 64 << 20;

/// Elements that one `[first ... last]` designator may fill.
pub const DESIGNATED_ELEMENTS: u64 = 1 << 20;

/// Memory and processor time of one run of the compiler.
pub const COMPILER_BYTES: u64 = 4 << 30;
pub const COMPILER_SECONDS: u64 = 60;
/// Of a run that only preprocesses, which takes this long only if macros multiply without end.
pub const PREPROCESSOR_SECONDS: u64 = 6;

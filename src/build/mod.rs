//! What a real build says about a program, and taking part in one.

pub mod database;
pub mod flags;
pub mod invocation;
pub mod vendor;

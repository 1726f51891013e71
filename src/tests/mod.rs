//! What the tests of several modules share, and tests that span modules.

pub mod mutation;
mod network_files;

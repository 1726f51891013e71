//! Stand-ins for interfaces that have not landed.

pub mod reconfig {
    pub const HEADER_NAME: &str = "mpiweave.h";

    pub fn is_header(_: &[u8]) -> bool {
        false
    }

    pub fn strip(_: &std::path::Path, text: &[u8]) -> crate::diagnostic::Result<Vec<u8>> {
        Ok(text.to_vec())
    }
}

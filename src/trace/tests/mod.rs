mod mutations;
pub mod samples;

//! Models of the C library.

mod host;

//! What MPI means.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    OpenMpi,
    Mpich,
}

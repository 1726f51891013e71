//! mpiweave predicts the traffic of an MPI program in C without running it, and rewrites the program for
//! circuit-switched networks and for overlap. `docs/architecture.md` maps the modules.

#![allow(dead_code, unused_imports)]

mod diagnostic;
mod evaluate;
mod front;
mod ir;
mod mpi;
mod report;
mod traffic;

//! Tests of the built command, one module an area. They are one binary because each binary costs a link.

#![allow(dead_code)]

mod browser;
mod analyze;
mod builds;
mod circuits;
mod collectives;
mod commands;
mod decompose;
mod front;
<<<<<<< HEAD
mod guidance;
mod imports;
mod matrix;
mod random;
mod plan;
mod report;
mod report;
mod matrix;
=======
mod overlap;
>>>>>>> 20c5fb6 (Test the overlap pass, and index who writes what)
mod rewrite;
mod simulate;
mod support;
mod traces;

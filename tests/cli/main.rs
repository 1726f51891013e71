//! Tests of the built command, one module an area. They are one binary because each binary costs a link.

mod analyze;
mod builds;
mod circuits;
mod collectives;
mod commands;
mod compiler;
mod configurations;
mod decompose;
mod front;
mod guidance;
mod imports;
mod losses;
mod matrix;
mod overlap;
mod place;
mod plan;
mod random;
mod report;
mod rewrite;
mod simulate;
mod standard;
mod support;
mod traces;
mod unknowns;
mod wildcards;

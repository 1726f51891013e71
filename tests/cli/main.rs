//! Tests of the built command, one module an area. They are one binary because each binary costs a link.

#![allow(dead_code)]

mod builds;
mod collectives;
mod commands;
mod front;
mod rewrite;
mod support;

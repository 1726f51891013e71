//! What the pass has found out about the program, kept for its later questions.

use std::cell::RefCell;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::term::Term;

use crate::flow::{Flow, Paths, Point};
use crate::ir::{PlaceId, VariableId};

pub struct Facts<'a> {
    paths: Paths<'a>,
    pub(super) values: RefCell<FxHashMap<(VariableId, Point), Term>>,
    /// A place that each `Load` term was made from, by its simplified form.
    pub(super) loaded_places: RefCell<BTreeMap<Term, PlaceId>>,
}

impl<'a> Facts<'a> {
    pub fn new(flow: &'a Flow<'a>) -> Facts<'a> {
        let (values, loaded_places) = Default::default();
        Facts { paths: flow.paths(), values, loaded_places }
    }
}

impl<'a> std::ops::Deref for Facts<'a> {
    type Target = Paths<'a>;

    fn deref(&self) -> &Paths<'a> {
        &self.paths
    }
}

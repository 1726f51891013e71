//! The values of the program's expressions, to which the pass adds its own questions.

use crate::flow::Flow;
use crate::symbolic::PointValues;

pub struct Facts<'a>(PointValues<'a>);

impl<'a> Facts<'a> {
    pub fn new(flow: &'a Flow<'a>) -> Facts<'a> {
        Facts(PointValues::new(flow))
    }
}

impl<'a> std::ops::Deref for Facts<'a> {
    type Target = PointValues<'a>;

    fn deref(&self) -> &PointValues<'a> {
        &self.0
    }
}

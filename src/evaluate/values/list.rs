//! One scalar for each lane or rank, with what has been found out about them all.

use std::cell::Cell;
use std::rc::Rc;

use super::value::{Scalar, Tag};

#[derive(Clone, Debug)]
pub struct List {
    scalars: Box<[Scalar]>,
    /// `None` until it is asked for.
    common_tag: Cell<Option<Option<Tag>>>,
    /// Set once its scalars have been found too unlike to be kept as exceptions.
    pub(super) is_varied: Cell<bool>,
}

impl List {
    pub fn new(scalars: impl IntoIterator<Item = Scalar>) -> Rc<List> {
        let scalars = scalars.into_iter().collect();
        Rc::new(List { scalars, common_tag: Cell::new(None), is_varied: Cell::new(false) })
    }

    #[inline]
    pub fn tagged(tag: Tag, bits: impl Iterator<Item = u64>) -> Rc<List> {
        let scalars = bits.map(|bits| Scalar { bits, tag }).collect();
        Rc::new(List { scalars, common_tag: Cell::new(Some(Some(tag))), is_varied: Cell::new(false) })
    }

    /// The tag of every scalar, if they have the same.
    #[inline]
    pub fn common_tag(&self) -> Option<Tag> {
        self.common_tag.get().unwrap_or_else(|| {
            let common = self.first().map(|it| it.tag()).filter(|&tag| self.iter().all(|it| it.tag() == tag));
            self.common_tag.set(Some(common));
            common
        })
    }

    /// A list that is changed gets a new address, if anything else refers to it, even weakly.
    #[inline]
    pub fn change(list: &mut Rc<List>) -> &mut [Scalar] {
        let List { scalars, common_tag, is_varied } = Rc::make_mut(list);
        (*common_tag.get_mut(), *is_varied.get_mut()) = (None, false);
        scalars
    }
}

impl std::ops::Deref for List {
    type Target = [Scalar];

    #[inline]
    fn deref(&self) -> &[Scalar] {
        &self.scalars
    }
}

impl PartialEq for List {
    fn eq(&self, other: &List) -> bool {
        std::ptr::eq(self, other) || self.scalars == other.scalars
    }
}

//! A list that shares its older part with its copies, so that the states of two arms can tell where they parted.

use std::rc::Rc;

pub struct Chain<T>(Option<Rc<(T, Chain<T>, usize)>>);

impl<T> Clone for Chain<T> {
    fn clone(&self) -> Self {
        Chain(self.0.clone())
    }
}

impl<T> Default for Chain<T> {
    fn default() -> Self {
        Chain(None)
    }
}

impl<T> Drop for Chain<T> {
    /// Link by link, since a long chain would overflow the stack.
    fn drop(&mut self) {
        while let Some((_, mut rest, _)) = self.0.take().and_then(Rc::into_inner) {
            self.0 = rest.0.take();
        }
    }
}

impl<T> Chain<T> {
    fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |link| link.2)
    }

    pub fn push(&mut self, item: T) {
        self.0 = Some(Rc::new((item, self.clone(), self.len() + 1)));
    }

    /// Newest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        std::iter::successors(self.0.as_deref(), |link| link.1.0.as_deref()).map(|link| &link.0)
    }

    /// The part that both share, and what each has added, newest first.
    pub fn fork<'c>(&'c self, other: &'c Chain<T>) -> (Chain<T>, [Vec<&'c T>; 2]) {
        let (mut rests, mut added) = ([self, other], [Vec::new(), Vec::new()]);
        while rests[0].0.as_ref().map(Rc::as_ptr) != rests[1].0.as_ref().map(Rc::as_ptr) {
            let side = usize::from(rests[1].len() > rests[0].len());
            let Some(link) = &rests[side].0 else { break };
            added[side].push(&link.0);
            rests[side] = &link.1;
        }
        (rests[0].clone(), added)
    }
}

//! Places and pointers as terms, and how two places lie to each other.
//!
//! A place is a root (a variable, or what a pointer points into) and a path of members and indices. Two places with
//! one root are compared by their paths. Of different roots this file knows little, and `flow` is asked.

use smallvec::SmallVec;

use super::term::{INT, Sort, Term, TermNode, Terms};
use crate::ir::{BinaryOp, Field, Length, RecordId, Type, TypeId, VariableId};

/// How a place that is read lies to one that was written.
pub enum Overlap {
    Disjoint,
    /// It is the written place or a part of it if the condition holds, and apart from it otherwise.
    Within(Term),
    Unknown,
}

impl<'a> Terms<'a> {
    pub fn variable(&mut self, variable: VariableId) -> Term {
        self.intern(TermNode::Variable(variable), Sort::Place(self.program[variable].ty))
    }

    pub fn field(&self, record: RecordId, index: usize) -> &'a Field {
        &self.program.types.records[record].fields[index]
    }

    pub fn member(&mut self, base: Term, record: RecordId, index: usize) -> Term {
        self.intern(TermNode::Member(base, record, index), Sort::Place(self.field(record, index).ty))
    }

    pub fn element(&mut self, array: Term, index: Term) -> Option<Term> {
        let Type::Array { element, .. } = self.program.types[self.place_type(array)] else { return None };
        let index = self.index(index);
        Some(self.intern(TermNode::Element(array, index), Sort::Place(element)))
    }

    pub fn place_type(&self, place: Term) -> TypeId {
        match self.sort(place) {
            Sort::Place(ty) => ty,
            sort => unreachable!("a term of sort {sort:?} is used as a place"),
        }
    }

    pub fn length(&self, array: Term) -> Option<i128> {
        match self.program.types[self.place_type(array)] {
            Type::Array { length: Length::Fixed(length), .. } => Some(length.into()),
            _ => None,
        }
    }

    /// `pointer[index]`. `None` if it is not a pointer.
    pub fn pointee(&mut self, pointer: Term, index: Term) -> Option<Term> {
        let Sort::Pointer(target) = self.sort(pointer) else { return None };
        let index = self.index(index);
        if let TermNode::Address(place) = *self.node(pointer) {
            let moved = |terms: &mut Self, start: Term| {
                let (start, index) = terms.balance(start, index);
                let total =
                    if terms.constant(start) == Some(0) { index } else { terms.binary(BinaryOp::Add, start, index) };
                terms.index(total)
            };
            match *self.node(place) {
                _ if self.constant(index) == Some(0) => return Some(place),
                TermNode::Pointee(base, start) => {
                    let total = moved(self, start);
                    return self.pointee(base, total);
                }
                // Programs walk through all the rows of a matrix from the first, so only an outermost array is kept.
                TermNode::Element(array, start)
                    if !matches!(self.node(array), TermNode::Element(..) | TermNode::Pointee(..)) =>
                {
                    let total = moved(self, start);
                    return self.element(array, total);
                }
                _ => {}
            }
        }
        Some(self.intern(TermNode::Pointee(pointer, index), Sort::Place(target)))
    }

    pub fn address(&mut self, place: Term) -> Term {
        match *self.node(place) {
            TermNode::Pointee(pointer, index) if self.constant(index) == Some(0) => pointer,
            _ => self.intern(TermNode::Address(place), Sort::Pointer(self.place_type(place))),
        }
    }

    /// One declaration of a record, seen from two files, is two records.
    pub fn is_same_type(&self, left: TypeId, right: TypeId) -> bool {
        match (&self.program.types[left], &self.program.types[right]) {
            _ if left == right => true,
            (&Type::Record(a), &Type::Record(b)) => {
                let (a, b) = (&self.program.types.records[a], &self.program.types.records[b]);
                let layout = |field: &Field| (field.name.clone(), field.offset);
                a.tag == b.tag && a.bytes == b.bytes && a.fields.iter().map(layout).eq(b.fields.iter().map(layout))
            }
            (&Type::Pointer(a), &Type::Pointer(b)) => self.is_same_type(a, b),
            _ => false,
        }
    }

    fn uncast(&self, pointer: Term) -> Term {
        match *self.node(pointer) {
            TermNode::Convert(inner) if matches!(self.sort(inner), Sort::Pointer(_)) => inner,
            _ => pointer,
        }
    }

    /// Allocation is taken to succeed.
    pub fn is_never_null(&self, pointer: Term) -> bool {
        match *self.node(self.uncast(pointer)) {
            TermNode::Fresh(_) | TermNode::Function(_) => true,
            TermNode::Address(place) => !matches!(self.node(place), TermNode::Pointee(..)),
            _ => false,
        }
    }

    /// A pointer as an array or pointer, and an index into it.
    pub fn base_and_index(&mut self, pointer: Term) -> (Term, Term) {
        if let TermNode::Address(place) = *self.node(pointer)
            && let TermNode::Element(base, index) | TermNode::Pointee(base, index) = *self.node(place)
        {
            return (base, index);
        }
        (pointer, self.int(0, INT))
    }

    pub fn indices_in_one_array(&mut self, left: Term, right: Term) -> Option<(Term, Term)> {
        if !matches!(self.sort(left), Sort::Pointer(_)) {
            return None;
        }
        let (left, right) = (self.base_and_index(left), self.base_and_index(right));
        (left.0 == right.0).then(|| self.balance(left.1, right.1))
    }

    /// The place and all those that hold it, outermost first.
    pub fn path(&self, place: Term) -> SmallVec<[Term; 8]> {
        let holder = |&place: &Term| match *self.node(place) {
            TermNode::Member(base, ..) | TermNode::Element(base, _) => Some(base),
            _ => None,
        };
        let mut path = SmallVec::from_iter(std::iter::successors(Some(place), holder));
        path.reverse();
        path
    }

    /// The variable or allocation that a place is a part of, if that is known.
    pub fn object(&self, mut place: Term) -> Option<Term> {
        loop {
            place = match *self.node(place) {
                TermNode::Variable(_) | TermNode::Fresh(_) => return Some(place),
                TermNode::Member(base, ..) | TermNode::Element(base, _) | TermNode::Address(base) => base,
                TermNode::Pointee(pointer, _) => pointer,
                TermNode::Convert(_) if self.uncast(place) != place => self.uncast(place),
                _ => return None,
            };
        }
    }

    /// Whether two arrays, or what two pointers reach, are sure to share no element.
    pub fn are_apart(&mut self, first: Term, second: Term) -> bool {
        let whole = |terms: &Self, base: Term| match *terms.node(base) {
            TermNode::Address(place) => Some(place),
            _ => matches!(terms.sort(base), Sort::Place(_)).then_some(base),
        };
        match whole(self, first).zip(whole(self, second)) {
            Some((first, second)) => matches!(self.overlap(first, second), Overlap::Disjoint),
            None => self.object(first).zip(self.object(second)).is_some_and(|(a, b)| a != b),
        }
    }

    pub fn overlap(&mut self, written: Term, read: Term) -> Overlap {
        if self.object(written).zip(self.object(read)).is_some_and(|(a, b)| a != b) {
            return Overlap::Disjoint;
        }
        let (written, read) = (self.path(written), self.path(read));
        let mut condition = self.boolean(true);
        for (&a, &b) in written.iter().zip(&read) {
            let indices = match (self.node(a).clone(), self.node(b).clone()) {
                _ if a == b => continue,
                (TermNode::Pointee(p, i), TermNode::Pointee(q, j)) if p == q => (i, j),
                (TermNode::Element(_, i), TermNode::Element(_, j)) => (i, j),
                (TermNode::Member(_, first, i), TermNode::Member(_, second, j)) if i == j || first == second => {
                    match (i == j, self.program.types.records[first].is_union) {
                        (true, _) => continue,
                        (false, true) => return Overlap::Unknown,
                        (false, false) => return Overlap::Disjoint,
                    }
                }
                (TermNode::Member(_, record, _), TermNode::Member(..))
                    if !self.program.types.records[record].is_union =>
                {
                    return Overlap::Disjoint;
                }
                _ => return Overlap::Unknown,
            };
            let (i, j) = self.balance(indices.0, indices.1);
            let equal = self.compare(BinaryOp::Equal, j, i);
            condition = self.and(condition, equal);
        }
        match self.constant(condition) {
            Some(0) => Overlap::Disjoint,
            _ if read.len() < written.len() => Overlap::Unknown,
            _ => Overlap::Within(condition),
        }
    }

    /// The part of `source` that corresponds to `read`, which is a part of `copy`.
    pub fn counterpart(&mut self, read: Term, copy: Term, source: Term) -> Option<Term> {
        let mut steps = self.path(read).into_iter().skip(self.path(copy).len());
        steps.try_fold(source, |base, step| match *self.node(step) {
            TermNode::Member(_, record, index) => Some(self.member(base, record, index)),
            TermNode::Element(_, index) => self.element(base, index),
            _ => None,
        })
    }
}

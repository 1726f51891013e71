//! The scalars of a group whose ranks do not all agree.
//!
//! Often all but a few do: only the root has read the input, or only one rank owns the box that a loop has come to.
//! Then just the exceptions are kept, and an operation costs in proportion to them rather than to the ranks.

use std::cell::OnceCell;
use std::rc::Rc;

use super::list::List;
use super::value::{Scalar, Value};

/// Exceptions are kept as such while at most one lane in this many has one.
const LANES_PER_EXCEPTION: usize = 64;
/// Copying this many ranks in a row costs what computing one lane does.
pub const COPIES_PER_LANE: usize = 32;

pub fn are_few(exceptions: usize, lanes: usize) -> bool {
    exceptions * LANES_PER_EXCEPTION <= lanes
}

/// One scalar for each lane. They are not all equal.
#[derive(Clone, Debug)]
pub struct Lanes(Storage);

#[derive(Clone, Debug)]
enum Storage {
    Listed(Rc<List>),
    Sparse(Rc<SparseLanes>),
}

#[derive(Debug)]
struct SparseLanes {
    count: usize,
    usual: Scalar,
    /// In the order of their lanes. None is the usual one.
    others: Vec<(u32, Scalar)>,
    /// Made when it is first asked for.
    listed: OnceCell<Rc<List>>,
}

fn listed(count: usize, usual: Scalar, others: &[(u32, Scalar)]) -> Rc<List> {
    let mut all = List::new(std::iter::repeat_n(usual, count));
    let lanes = List::change(&mut all);
    others.iter().for_each(|&(lane, scalar)| lanes[lane as usize] = scalar);
    all
}

/// The usual scalar and the lanes that hold another, if those are few.
fn few_exceptions(lanes: &[Scalar]) -> Option<(Scalar, Vec<(u32, Scalar)>)> {
    let [first, middle, last] = [0, lanes.len() / 2, lanes.len() - 1].map(|lane| lanes[lane]);
    let (usual, mut others) = (if first == middle { first } else { last }, Vec::new());
    // A few samples spare most values the search.
    if lanes.len() >= 8 * LANES_PER_EXCEPTION
        && (1..8).filter(|eighth| lanes[lanes.len() * eighth / 8] != usual).count() > 2
    {
        return None;
    }
    for (lane, &scalar) in (0..).zip(lanes).filter(|it| *it.1 != usual) {
        are_few(others.len() + 1, lanes.len()).then(|| others.push((lane, scalar)))?;
    }
    Some((usual, others))
}

impl Lanes {
    #[inline]
    pub fn at(&self, lane: usize) -> Scalar {
        match &self.0 {
            Storage::Listed(all) => all[lane],
            Storage::Sparse(it) => {
                it.others.binary_search_by_key(&(lane as u32), |other| other.0).map_or(it.usual, |at| it.others[at].1)
            }
        }
    }

    #[inline]
    pub fn all(&self) -> &Rc<List> {
        match &self.0 {
            Storage::Listed(all) => all,
            Storage::Sparse(it) => it.listed.get_or_init(|| listed(it.count, it.usual, &it.others)),
        }
    }

    /// `None` if they are kept as exceptions.
    #[inline]
    pub fn list(&self) -> Option<&Rc<List>> {
        if let Storage::Listed(all) = &self.0 { Some(all) } else { None }
    }

    fn count(&self) -> usize {
        match &self.0 {
            Storage::Listed(all) => all.len(),
            Storage::Sparse(it) => it.count,
        }
    }

    /// The usual scalar and the lanes that hold another, if those are few.
    #[inline]
    pub fn exceptions(&self) -> Option<(Scalar, &[(u32, Scalar)])> {
        match &self.0 {
            Storage::Listed(_) => None,
            Storage::Sparse(it) => Some((it.usual, &it.others)),
        }
    }

    /// The scalars that an operation visits.
    #[inline]
    pub fn cost(&self) -> usize {
        self.exceptions().map_or(self.count(), |(_, others)| 1 + others.len())
    }
}

impl std::ops::Deref for Lanes {
    type Target = [Scalar];

    #[inline]
    fn deref(&self) -> &[Scalar] {
        self.all()
    }
}

impl PartialEq for Lanes {
    fn eq(&self, other: &Lanes) -> bool {
        match self.exceptions().zip(other.exceptions()) {
            Some((ours, theirs)) => self.count() == other.count() && ours == theirs,
            None => self.all() == other.all(),
        }
    }
}

impl Value {
    /// Keeps a single scalar if all lanes agree.
    #[inline]
    pub fn of_list(lanes: Rc<List>) -> Value {
        match (!lanes.is_varied.get()).then(|| few_exceptions(&lanes)).flatten() {
            Some((usual, others)) => Value::of_exceptions(lanes.len(), usual, others),
            None => {
                lanes.is_varied.set(true);
                Value::Each(Lanes(Storage::Listed(lanes)))
            }
        }
    }

    /// `others` are in the order of their lanes.
    pub fn of_exceptions(count: usize, usual: Scalar, mut others: Vec<(u32, Scalar)>) -> Value {
        others.retain(|other| other.1 != usual);
        if others.is_empty() {
            Value::Same(usual)
        } else if are_few(others.len(), count) {
            Value::Each(Lanes(Storage::Sparse(Rc::new(SparseLanes { count, usual, others, listed: OnceCell::new() }))))
        } else {
            Value::of_list(listed(count, usual, &others))
        }
    }

    /// The scalar of all lanes but a few, and those few.
    #[inline]
    pub fn exceptions(&self) -> Option<(Scalar, &[(u32, Scalar)])> {
        match self {
            Value::Same(scalar) => Some((*scalar, &[])),
            Value::Each(lanes) => lanes.exceptions(),
        }
    }

    /// The value of `count` lanes, with other scalars in some. Those are in the order of their lanes.
    pub fn patched(&self, count: usize, mut patches: Vec<(u32, Scalar)>) -> Value {
        let Some((usual, others)) = self.exceptions() else {
            let mut all = self.stored().to_vec();
            patches.into_iter().for_each(|(lane, scalar)| all[lane as usize] = scalar);
            return Value::of_list(List::new(all));
        };
        patches.extend(others);
        patches.sort_by_key(|patch| patch.0);
        patches.dedup_by_key(|patch| patch.0);
        Value::of_exceptions(count, usual, patches)
    }
}

/// The lanes that stand for all of a group, as far as some of its values go.
pub struct Variety {
    count: usize,
    /// A lane in which each value is as usual, and those in which one is not. `None` if every lane is looked at.
    odd: Option<(usize, Vec<u32>)>,
}

impl Variety {
    pub fn of<'v>(values: impl IntoIterator<Item = &'v Value>) -> Variety {
        let (mut count, mut odd) = (1, Vec::new());
        for value in values {
            let Value::Each(lanes) = value else { continue };
            count = lanes.count();
            let Some((_, others)) = lanes.exceptions() else { return Variety { count, odd: None } };
            odd.extend(others.iter().map(|other| other.0));
        }
        odd.sort_unstable();
        odd.dedup();
        let usual = (0..).zip(&odd).position(|(place, &lane)| place != lane).unwrap_or(odd.len());
        Variety { count, odd: (!odd.is_empty() && usual < count).then_some((usual, odd)) }
    }

    pub fn odd_lanes(&self) -> Option<(usize, &[u32])> {
        self.odd.as_ref().map(|(usual, odd)| (*usual, &odd[..]))
    }

    pub fn is_uniform(&self) -> bool {
        self.count == 1
    }

    pub fn cost(&self) -> usize {
        self.odd_lanes().map_or(self.count, |(_, odd)| 1 + odd.len())
    }

    /// In ascending order.
    pub fn lanes(&self) -> impl Iterator<Item = usize> + '_ {
        let (start, later) = self.odd_lanes().map_or((self.count, &[][..]), |(usual, odd)| (usual + 1, &odd[usual..]));
        (0..start).chain(later.iter().map(|&lane| lane as usize))
    }

    /// `lane` must depend on nothing but what the values hold in the lane that it is given.
    #[inline(never)]
    pub fn value(&self, lane: &mut dyn FnMut(usize) -> Scalar) -> Value {
        match self.odd_lanes() {
            Some((usual, odd)) => Value::of_exceptions(
                self.count,
                lane(usual),
                odd.iter().map(|&odd| (odd, lane(odd as usize))).collect(),
            ),
            None => Value::from_fn(self.count, lane),
        }
    }
}

//! Loads through unknown pointers that keep the few integers which each rank may find there.

use super::Space;
use crate::evaluate::values::{DoubtId, MOST_CHOICES, Offsets, Scalar, Shape, Target, Value};
use crate::traffic::{Ranks, WorldRank};

/// A pointer that may lead to more places than this gives any number.
const MOST_PLACES: usize = 2048;

impl Offsets {
    /// Those at which an aligned access of `size` bytes stays inside an object of that many bytes.
    pub(super) fn aligned(self, size: u64, object: u64) -> Option<impl Iterator<Item = i64>> {
        let (size, stride, object) = (size as i64, self.stride.max(1) as i64, object as i64);
        let is_aligned = self.is_aligned(size as u64);
        let (first, count) = match self.is_bounded() {
            true => (self.first, i64::try_from(self.count).ok()?),
            false => (self.first - stride, object / stride + 2),
        };
        let slack = self.slack.min(object as u64 + stride as u64) as i64;
        let is_few = count.saturating_mul(slack / size + 1) <= MOST_PLACES as i64;
        let starts = (0..count).map(move |index| first.saturating_add(index.saturating_mul(stride)));
        let all = starts.flat_map(move |start| (start..=start.saturating_add(slack)).step_by(size as usize));
        (is_aligned && is_few && slack as u64 == self.slack)
            .then(|| all.filter(move |it| (0..=object - size).contains(it)))
    }
}

impl Space {
    /// Gives the lanes of `loaded` whose address is unknown the integers that they may have found, where those are few.
    pub fn narrow_load(&mut self, ranks: &Ranks, address: &Value, shape: Shape, loaded: Value) -> Value {
        let mut last: Option<(DoubtId, Option<Vec<Scalar>>)> = None;
        Value::from_fn(ranks.len(), |lane| {
            let (Some(pointer), Some(why)) = (address.at(lane).doubt(), loaded.at(lane).doubt()) else {
                return loaded.at(lane);
            };
            if last.as_ref().is_none_or(|last| last.0 != pointer) {
                last = Some((pointer, self.places(pointer, shape.bytes())));
            }
            let places = last.as_ref().and_then(|last| last.1.as_deref());
            let values = places.and_then(|places| self.integers_at(ranks[lane], places, shape));
            let choice = values.and_then(|values| self.doubts.one_of(values, why));
            self.narrowed_loads += u64::from(choice.is_some());
            choice.unwrap_or(loaded.at(lane))
        })
    }

    fn places(&mut self, pointer: DoubtId, size: u8) -> Option<Vec<Scalar>> {
        let mut places = Vec::new();
        for &(target, reach) in self.doubts.targets(pointer).iter() {
            (target != Target::Outside).then_some(())?;
            for object in self.memory.members(target) {
                let offsets = reach.aligned(size.into(), self.memory[object].bytes)?;
                places.extend(offsets.map(|offset| Scalar::address(object.address()).moved(offset)));
                (places.len() <= MOST_PLACES).then_some(())?;
            }
        }
        self.meter.spend(places.len() as u64);
        Some(places)
    }

    /// A program does not send to a rank that it has never stored.
    fn integers_at(&mut self, rank: WorldRank, places: &[Scalar], shape: Shape) -> Option<Vec<i64>> {
        let mut values = Vec::new();
        for &place in places {
            self.meter.spend(1);
            let raw = self.load_one(rank, place, shape.bytes());
            if self.doubts.is_never_set(raw, shape.bytes()) {
                continue;
            }
            let value = raw.is_plain().then(|| shape.wrap(raw.bits) as i64)?;
            if !values.contains(&value) {
                values.push(value);
                (values.len() <= MOST_CHOICES).then_some(())?;
            }
        }
        Some(values)
    }
}

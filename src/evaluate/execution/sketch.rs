//! Applies the sketch of a loop: whatever it may write becomes unknown.
//!
//! Each node has one value for the whole group, so the cost does not depend on the loop's turns or on the ranks.

use super::Execution;
use super::frame::Group;
use crate::evaluate::code::{Formula, LoopSketch, SketchNode, SketchWrite};
use crate::evaluate::memory::Overwrite;
use crate::evaluate::values::{DoubtId, LARGEST_OBJECT, Offsets, Scalar, Value, Variety};

/// A sketch whose values have not come to rest after this many sweeps is given up.
const MOST_SWEEPS: usize = 24;

/// For each node. `None` where it has no value yet, or only addresses in the frames of callees.
type NodeValues = [Option<Scalar>];

fn size_of(bytes: Option<Scalar>) -> Option<u64> {
    bytes.filter(|it| it.is_plain()).map(|it| it.bits.min(LARGEST_OBJECT))
}

impl Execution<'_> {
    /// Tells whether the group's state now stands for that after the loop. If not, it has only become less certain.
    pub fn apply_sketch(&mut self, group: &Group, sketch: &LoopSketch, why: DoubtId) -> bool {
        let mut values = vec![None; sketch.nodes.len()];
        self.space.meter.spend(20 + sketch.nodes.len() as u64 / 16);
        let mut is_written = false;
        for _ in 0..MOST_SWEEPS {
            let has_changed = self.sweep(group, sketch, &mut values, why);
            if has_changed && sketch.has_cycle {
                is_written = false;
                continue;
            }
            let before = (self.space.memory.clock(), self.space.escaped());
            if has_changed || !is_written {
                sketch.writes.iter().for_each(|write| self.spoil_written(group, write, &values, why));
            }
            is_written = true;
            // What it has written may be what it reads its addresses from.
            if before == (self.space.memory.clock(), self.space.escaped()) {
                for &(slot, node) in &sketch.results {
                    let value = values[node].unwrap_or(Scalar::unknown(why));
                    let value = value.doubt().map_or(value, |doubt| Scalar::unknown(self.space.doubts.mix(why, doubt)));
                    self.set_slot(group.frame, &group.ranks, slot, value.into());
                }
                return true;
            }
        }
        false
    }

    /// Tells whether any value has changed. Each only grows.
    fn sweep(&mut self, group: &Group, sketch: &LoopSketch, values: &mut NodeValues, why: DoubtId) -> bool {
        let mut has_changed = false;
        for (index, sources) in &sketch.order {
            self.space.meter.spend(2);
            let own = self.node_value(group, &sketch.nodes[*index], values, why);
            let is_variable = matches!(sketch.nodes[*index], SketchNode::Variable(..));
            let earlier = values[*index].filter(|_| is_variable);
            let all = earlier.into_iter().chain(own).chain(sources.iter().filter_map(|&source| values[source]));
            let value = all.reduce(|sum, next| self.space.doubts.join_whole(sum, next, why));
            has_changed |= std::mem::replace(&mut values[*index], value) != value;
        }
        has_changed
    }

    /// One scalar that stands for what any of the ranks holds.
    pub fn for_all_ranks(&mut self, value: &Value, why: DoubtId) -> Scalar {
        let mut lanes: Vec<Scalar> = Variety::of([value]).lanes().map(|lane| value.at(lane)).collect();
        if lanes.len() > 1 {
            self.space.meter.spend_on_lanes(2 * lanes.len());
            lanes.dedup();
        }
        if let [only] = lanes[..] {
            return only.doubt().map_or(only, Scalar::unknown);
        }
        lanes.retain(|lane| !lane.is_plain());
        lanes.sort_unstable_by_key(|lane| (lane.doubt().map(|it| it.0), lane.bits));
        lanes.dedup();
        Scalar::unknown(lanes.into_iter().fold(why, |doubt, lane| self.space.doubts.blur(lane, doubt)))
    }

    fn node_value(&mut self, group: &Group, node: &SketchNode, values: &NodeValues, why: DoubtId) -> Option<Scalar> {
        let unknown = Scalar::unknown(why);
        let number = |index: usize| values[index].unwrap_or(unknown);
        let space = &mut self.space;
        let value: Value = match *node {
            SketchNode::Scratch | SketchNode::Variable(..) => return None,
            SketchNode::Unknown => return Some(unknown),
            SketchNode::Constant(scalar) => return Some(scalar),
            SketchNode::Entry(slot) => self.evaluate(group, &Formula::Slot(slot)),
            SketchNode::Local(index) => self.evaluate(group, &Formula::Local(index)),
            SketchNode::Load(address, shape) => space.load_shaped(&group.ranks, &values[address]?.into(), shape),
            SketchNode::Bytes([address, bytes]) => {
                Value::unknown(space.found_at(values[address]?, size_of(values[bytes])))
            }
            SketchNode::Shifted(pointer, bytes) => space.doubts.shifted(values[pointer]?, bytes).into(),
            SketchNode::Member(array, bytes) => space.doubts.member(values[array]?, bytes).into(),
            SketchNode::Offset([pointer, index, scale]) => match number(scale) {
                scale if scale.is_plain() => space.offset(values[pointer]?, number(index), scale.bits as i64).into(),
                _ => space.offset(values[pointer]?, unknown, 1).into(),
            },
            SketchNode::Element([array, index], scale, count) => {
                space.element(values[array]?, number(index), scale, count).into()
            }
            SketchNode::Binary(op, shape, [left, right]) => space.binary(op, shape, number(left), number(right)).into(),
            SketchNode::Convert(from, to, operand) => space.convert(from, to, values[operand]?).into(),
            SketchNode::Mixed(ref inputs) => {
                let mixed = inputs.iter().fold(why, |doubt, &input| space.doubts.blur(number(input), doubt));
                Value::unknown(space.doubts.moved(mixed, &|_| Offsets::ANYWHERE))
            }
        };
        Some(self.for_all_ranks(&value, why))
    }

    fn spoil_written(&mut self, group: &Group, write: &SketchWrite, values: &NodeValues, why: DoubtId) {
        let Some(address) = values[write.address].filter(|address| !address.is_plain()) else { return };
        let doubts = &mut self.space.doubts;
        let address = doubts.shifted(address, write.offset);
        let pointer = doubts.blur(address, why);
        let written = values[write.value].map_or(why, |value| doubts.blur(value, why));
        let written = doubts.mix(why, written);
        let bytes = write.bytes.map_or_else(|node| size_of(values[node]), Some);
        let overwrite = if write.is_bulk || bytes == Some(8) { Overwrite::Lightly } else { Overwrite::Perhaps };
        self.space.meter.spend(6);
        if bytes != Some(0) {
            self.space.smear_as(&group.ranks, pointer, bytes, written, overwrite);
        }
    }
}

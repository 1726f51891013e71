//! The value of an expression for each rank of a group.

use super::code::Expr;
use super::doubt::Reason;
use super::frame::Group;
use super::machine::Machine;
use super::memory::Kind;
use super::space::Space;
use super::target::Reach;
use super::value::{Scalar, Value};

impl Space {
    /// Combines two values lane by lane. What ranks share is theirs alone once it meets something that they do not.
    #[inline]
    pub fn combine(
        &mut self,
        left: &Value,
        right: &Value,
        mut op: impl FnMut(&mut Space, Scalar, Scalar) -> Scalar,
    ) -> Value {
        match (left, right) {
            (Value::Same(left), Value::Same(right)) => Value::Same(op(self, *left, *right)),
            (Value::Same(left), _) => {
                let left = self.doubts.unshare(*left);
                self.apply(right, |space, right| op(space, left, right))
            }
            (_, Value::Same(right)) => {
                let right = self.doubts.unshare(*right);
                self.apply(left, |space, left| op(space, left, right))
            }
            (Value::Each(lanes), _) => {
                self.meter.spend_on_lanes(lanes.len());
                left.zip(right, |left, right| op(self, left, right))
            }
        }
    }

    #[inline]
    pub fn apply(&mut self, value: &Value, mut op: impl FnMut(&mut Space, Scalar) -> Scalar) -> Value {
        if let Value::Each(lanes) = value {
            self.meter.spend_on_lanes(lanes.len());
        }
        value.map(|scalar| op(self, scalar))
    }

    fn select(&mut self, lanes: usize, condition: &Value, then: &Value, otherwise: &Value) -> Value {
        let is_uniform = [condition, then, otherwise].iter().all(|value| matches!(value, Value::Same(_)));
        if !is_uniform {
            self.meter.spend_on_lanes(lanes);
        }
        Value::from_fn(if is_uniform { 1 } else { lanes }, |lane| {
            let chosen = match self.truth(condition.at(lane)) {
                Ok(holds) => if holds { then } else { otherwise }.at(lane),
                Err(doubt) => {
                    let why = self.doubts.number(doubt);
                    let joined = self.doubts.join_whole(then.at(lane), otherwise.at(lane), why);
                    if self.doubts[why].shared { joined } else { self.doubts.unshare(joined) }
                }
            };
            if is_uniform { chosen } else { self.doubts.unshare(chosen) }
        })
    }
}

impl Machine<'_> {
    pub fn evaluate(&mut self, group: &Group, expr: &Expr) -> Value {
        self.space.meter.spend(1);
        match expr {
            Expr::Constant(scalar) => Value::Same(*scalar),
            Expr::Slot(slot) => self.state.frames[group.frame].slots[*slot as usize].read(&group.ranks),
            Expr::Local(index) => self.local(group, *index as usize).into(),
            Expr::VolatileLoad(..) if self.state.library.signals.is_some() => {
                Value::unknown(self.state.library.signals.unwrap_or(self.space.doubts.undefined))
            }
            Expr::Load(address, shape) | Expr::VolatileLoad(address, shape) => {
                let address = self.evaluate(group, address);
                let raw = self.space.load(&group.ranks, &address, shape.bytes());
                self.space.apply(&raw, |space, raw| space.doubts.loaded(raw, *shape))
            }
            Expr::Unary(op, shape, operand) => {
                let operand = self.evaluate(group, operand);
                self.space.apply(&operand, |space, operand| space.unary(*op, *shape, operand))
            }
            Expr::Binary(op, shape, operands) => {
                let (left, right) = (self.evaluate(group, &operands[0]), self.evaluate(group, &operands[1]));
                self.space.combine(&left, &right, |space, left, right| space.binary(*op, *shape, left, right))
            }
            Expr::Loose { op, shape, leeway, span, operands } => {
                let (left, right) = (self.evaluate(group, &operands[0]), self.evaluate(group, &operands[1]));
                let reason =
                    || Reason::new("the compiler's flags let it round this otherwise than it is written", Some(*span));
                let why = self.stock_doubt(*span, "loose", |machine| machine.space.doubts.because(reason()));
                let is_shared = matches!((&left, &right), (Value::Same(_), Value::Same(_)))
                    && group.ranks.len() == self.space.world;
                let why = self.space.doubts.with_shared(why, is_shared);
                self.space
                    .combine(&left, &right, |space, a, b| space.doubts.loose_binary(*op, *shape, *leeway, [a, b], why))
            }
            Expr::Convert(from, to, operand) => {
                let operand = self.evaluate(group, operand);
                self.space.apply(&operand, |space, operand| space.convert(*from, *to, operand))
            }
            Expr::Select(operands) => {
                let condition = self.evaluate(group, &operands[0]);
                if let Value::Same(condition) = condition
                    && let Ok(holds) = self.space.truth(condition)
                {
                    return self.evaluate(group, &operands[if holds { 1 } else { 2 }]);
                }
                // Values have no effects and never trap, so all lanes may compute both arms.
                let (then, otherwise) = (self.evaluate(group, &operands[1]), self.evaluate(group, &operands[2]));
                self.space.select(group.ranks.len(), &condition, &then, &otherwise)
            }
            Expr::Shifted(pointer, bytes) => {
                let pointer = self.evaluate(group, pointer);
                self.space.apply(&pointer, |space, pointer| space.doubts.shifted(pointer, *bytes))
            }
            Expr::Member(array, bytes) => {
                let array = self.evaluate(group, array);
                self.space.apply(&array, |space, array| match array.doubt() {
                    Some(doubt) => Scalar::unknown(space.doubts.moved(doubt, |reach| Reach { array: *bytes, ..reach })),
                    None => array.at_array(*bytes),
                })
            }
            Expr::Offset(operands) => {
                let (pointer, index) = (self.evaluate(group, &operands[0]), self.evaluate(group, &operands[1]));
                let (index, scale) = match self.evaluate(group, &operands[2]) {
                    Value::Same(scale) if scale.is_plain() => (index, scale.bits as i64),
                    scale => (self.space.product(&index, &scale), 1),
                };
                self.space.combine(&pointer, &index, |space, pointer, index| space.offset(pointer, index, scale))
            }
            Expr::Element { operands, scale, count } => {
                let (array, index) = (self.evaluate(group, &operands[0]), self.evaluate(group, &operands[1]));
                self.space.combine(&array, &index, |space, array, index| match index.doubt() {
                    Some(index) => space.doubts.indexed(array, index, |reach| reach.within(*scale, *count)),
                    None => space.offset(array, index, *scale as i64),
                })
            }
            Expr::Wide { op, signed, is_high, operands } => {
                let halves = operands.each_ref().map(|half| self.evaluate(group, half));
                let lanes = halves.iter().map(|half| half.stored().len()).max().unwrap_or(1);
                self.space.meter.spend_on_lanes(4 * lanes);
                Value::from_fn(lanes, |lane| {
                    let result = self.space.doubts.wide_binary(*op, *signed, halves.each_ref().map(|it| it.at(lane)));
                    Scalar::from_number(result.map(|result| (result >> if *is_high { 64 } else { 0 }) as i64))
                })
            }
            Expr::OrZero(operand) => {
                let operand = self.evaluate(group, operand);
                operand.map(
                    |it| if it.doubt().is_some_and(|it| self.space.doubts.is_unset(it)) { Scalar::ZERO } else { it },
                )
            }
            Expr::Unmodelled { what, span, operands } => {
                let reason = || Reason::new(format!("this is {what}, which is not modelled"), Some(*span));
                let mut doubt = self.stock_doubt(*span, what, |machine| machine.space.doubts.because(reason()));
                for operand in operands {
                    for &scalar in self.evaluate(group, operand).stored().iter().filter(|it| !it.is_plain()) {
                        doubt = self.space.doubts.blur(scalar, doubt);
                    }
                }
                Value::unknown(self.space.doubts.moved(doubt, |_| Reach::ANYWHERE))
            }
        }
    }

    fn local(&mut self, group: &Group, index: usize) -> Scalar {
        let frame = &mut self.state.frames[group.frame];
        let (bytes, unset) = (frame.code.locals[index], Scalar::unknown(self.space.doubts.unset));
        let object = frame.locals[index].get_or_insert_with(|| self.space.memory.allocate(Kind::Stack, bytes, unset));
        Scalar::address(object.address())
    }
}

impl Space {
    /// Of two 64-bit integers.
    pub fn product(&mut self, left: &Value, right: &Value) -> Value {
        self.combine(left, right, |space, left, right| {
            space.binary(crate::ir::BinaryOp::Multiply, super::code::Shape::LONG, left, right)
        })
    }
}

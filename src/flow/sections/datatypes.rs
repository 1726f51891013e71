//! Which bytes a message covers, for the datatypes that describe parts of a grid.

use super::Poly;
use super::symbols::{Info, SymbolMeaning, Symbols};
use crate::flow::{Flow, Origin, mpi_callee};
use crate::ir::ExprId;
use crate::mpi::{self, Constructor, Trait};

/// Runs of `width` bytes, at `offset` plus some number of each stride.
#[derive(Clone, Debug)]
pub(super) struct MessageLayout {
    offset: Poly,
    /// Counts and strides.
    repeats: Vec<(Poly, Poly)>,
    width: Poly,
    /// `None` where it depends on the sign of a stride.
    extent: Option<Poly>,
}

/// The arguments of a constructor, as far as they are known.
pub(super) trait LayoutArguments {
    fn number(&self, name: &str) -> Option<Poly>;
    fn entry(&self, name: &str, index: i128) -> Option<Poly>;
    fn old_type(&self) -> Option<MessageLayout>;
    fn is_in_c_order(&self) -> bool;
}

fn product(left: &Poly, right: &Poly) -> Option<Poly> {
    (left.is_modest() && right.is_modest()).then(|| left * right).filter(Poly::is_modest)
}

impl MessageLayout {
    pub fn of_handle(symbols: &Symbols, handle: &Poly) -> Option<MessageLayout> {
        if let Some(SymbolMeaning::Datatype(layout)) =
            handle.as_symbol().map(|symbol| symbols.info(symbol).meaning.clone())
        {
            return Some(layout);
        }
        MessageLayout::predefined(handle.as_constant()?)
    }

    fn predefined(handle: i128) -> Option<MessageLayout> {
        let bytes = Poly::from(i128::from(mpi::predefined_datatype(handle as i64)?.extent()));
        Some(MessageLayout { offset: Poly::default(), repeats: Vec::new(), width: bytes.clone(), extent: Some(bytes) })
    }

    /// The layout of a datatype that is made at one place in the program, from constants.
    pub fn of_expr(flow: &Flow, datatype: ExprId, depth: u32) -> Option<MessageLayout> {
        let mut layouts = Vec::new();
        for origin in flow.origins(datatype)? {
            match origin {
                Origin::Zero => {}
                Origin::Computed(handle) => match flow.constant(handle)? {
                    null if Some(null as i64) == mpi::handle("MPI_DATATYPE_NULL") => {}
                    handle => layouts.push(MessageLayout::predefined(handle)?),
                },
                Origin::Call(id) => {
                    let call = flow.program[id].call()?;
                    let known = mpi_callee(flow.program, call)?;
                    if !known.is(Trait::Commits) && !known.is(Trait::Frees) {
                        let arguments =
                            ConstantArguments { flow, known, arguments: &call.arguments, depth: depth.checked_sub(1)? };
                        layouts.push(MessageLayout::construct(known.constructor()?, &arguments)?);
                    }
                }
            }
        }
        layouts.pop().filter(|_| layouts.is_empty())
    }

    fn repeated(mut self, count: Poly, stride: Poly) -> Option<MessageLayout> {
        if self.repeats.is_empty() && stride == self.width {
            self.width = product(&self.width, &count)?;
        } else if count.as_constant() != Some(1) {
            self.repeats.push((count, stride));
        }
        Some(self)
    }

    fn contiguous(self, count: Poly) -> Option<MessageLayout> {
        if count.as_constant() == Some(1) {
            return Some(self);
        }
        let extent = self.extent.clone()?;
        Some(MessageLayout { extent: product(&extent, &count), ..self.repeated(count, extent)? })
    }

    pub fn construct(constructor: Constructor, arguments: &dyn LayoutArguments) -> Option<MessageLayout> {
        let (old, number) = (arguments.old_type()?, |name| arguments.number(name));
        match constructor {
            Constructor::Copy => Some(old),
            Constructor::Contiguous => old.contiguous(number("count")?),
            Constructor::Resized => Some(MessageLayout { extent: number("extent"), ..old }),
            Constructor::Vector | Constructor::HVector => {
                let unit = if constructor == Constructor::Vector { old.extent.clone()? } else { 1.into() };
                let block = old.contiguous(number("blocklength")?)?;
                Some(MessageLayout {
                    extent: None,
                    ..block.repeated(number("count")?, product(&number("stride")?, &unit)?)?
                })
            }
            Constructor::Subarray if arguments.is_in_c_order() => {
                let (mut stride, mut layout) = (old.extent.clone()?, old);
                for axis in (0..number("ndims")?.as_constant().filter(|&axes| axes <= 8)?).rev() {
                    layout.offset = &layout.offset + &product(&arguments.entry("array_of_starts", axis)?, &stride)?;
                    layout = layout.repeated(arguments.entry("array_of_subsizes", axis)?, stride.clone())?;
                    stride = product(&stride, &arguments.entry("array_of_sizes", axis)?)?;
                }
                Some(MessageLayout { extent: Some(stride), ..layout })
            }
            _ => None,
        }
    }

    /// A stride that is not a constant may be the distance between two objects.
    pub fn has_fixed_strides(&self) -> bool {
        self.repeats.iter().map(|(_, stride)| stride).chain(&self.extent).all(|it| it.as_constant().is_some())
    }

    pub fn bytes(&self) -> Option<i128> {
        self.repeats
            .iter()
            .try_fold(self.width.as_constant()?, |bytes, (count, _)| bytes.checked_mul(count.as_constant()?))
    }

    /// The offset and width of a run of a message of `count` items, with a new symbol for each repeat.
    pub fn message(self, symbols: &Symbols, count: Poly) -> Option<(Poly, Poly)> {
        let MessageLayout { offset, repeats, width, .. } = self.contiguous(count)?;
        let offset = repeats.iter().try_fold(offset, |offset, (count, stride)| {
            let index = symbols.fresh(Info::between(Poly::default(), count.plus(-1)));
            Some(&offset + &product(&index.into(), stride)?)
        });
        Some((offset?, width))
    }
}

struct ConstantArguments<'a> {
    flow: &'a Flow<'a>,
    known: &'static mpi::MpiFunction,
    arguments: &'a [ExprId],
    depth: u32,
}

impl LayoutArguments for ConstantArguments<'_> {
    fn number(&self, name: &str) -> Option<Poly> {
        self.flow.constant(*self.arguments.get(self.known.named(name)?)?).map(Poly::from)
    }

    fn entry(&self, _: &str, _: i128) -> Option<Poly> {
        None
    }

    fn old_type(&self) -> Option<MessageLayout> {
        MessageLayout::of_expr(self.flow, *self.arguments.get(self.known.named("oldtype")?)?, self.depth)
    }

    fn is_in_c_order(&self) -> bool {
        false
    }
}

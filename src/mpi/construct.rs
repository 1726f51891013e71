//! The datatype constructors, driven by the names of their parameters.

use std::sync::Arc;

use super::datatype::{DatatypeBlock, Padding};
use super::{Constructor, Datatype, MpiFunction, Vendor};

/// The arguments of one call, by position.
pub trait Operands {
    type Error;
    fn integer(&mut self, position: usize) -> Result<i64, Self::Error>;
    /// `count` signed integers of `bytes` bytes each, from the array that the argument points to.
    fn integers(&mut self, position: usize, count: u64, bytes: u64) -> Result<Vec<i64>, Self::Error>;
    fn datatype(&mut self, position: usize) -> Result<Arc<Datatype>, Self::Error>;
    fn datatypes(&mut self, position: usize, count: u64) -> Result<Vec<Arc<Datatype>>, Self::Error>;
}

impl Datatype {
    /// The type that `call` stores in `newtype`. `None` if the call is no constructor that is modelled, if its
    /// arguments are erroneous, or if the outcome is in doubt.
    pub fn construct<O: Operands>(
        call: &MpiFunction,
        vendor: Vendor,
        operands: &mut O,
    ) -> Result<Option<Datatype>, O::Error> {
        let mut arguments = DatatypeArguments { vendor, integers: Vec::new(), types: Vec::new() };
        let mut length = 0;
        for (position, parameter) in call.parameters.iter().enumerate() {
            match (parameter.name, parameter.is_pointer) {
                ("newtype" | "datatype", _) => {}
                ("oldtype", _) => arguments.types = vec![operands.datatype(position)?],
                ("array_of_types", _) => arguments.types = operands.datatypes(position, length)?,
                (name, true) => {
                    arguments.integers.push((name, operands.integers(position, length, parameter.item_bytes(vendor))?));
                }
                (name, false) => {
                    let value = operands.integer(position)?;
                    if matches!(name, "count" | "ndims") {
                        let Ok(count) = u64::try_from(value) else { return Ok(None) };
                        length = count;
                    }
                    arguments.integers.push((name, vec![value]));
                }
            }
        }
        Ok(call.constructor().and_then(|constructor| arguments.construct(constructor)))
    }
}

struct DatatypeArguments {
    vendor: Vendor,
    integers: Vec<(&'static str, Vec<i64>)>,
    types: Vec<Arc<Datatype>>,
}

impl DatatypeArguments {
    fn list(&self, name: &str) -> Option<&[i64]> {
        let matches = |own: &str| own.strip_prefix("array_of_").unwrap_or(own) == name;
        self.integers.iter().find(|(own, _)| matches(own)).map(|(_, values)| &values[..])
    }

    fn integer(&self, name: &str) -> Option<i64> {
        self.list(name)?.first().copied()
    }

    fn count(&self, name: &str) -> Option<u64> {
        self.integer(name)?.try_into().ok()
    }

    fn construct(&self, constructor: Constructor) -> Option<Datatype> {
        let padding = if self.vendor == Vendor::OpenMpi { Padding::EachBlock } else { Padding::Never };
        let old = self.types.first();
        let blocks = match constructor {
            Constructor::Struct => return self.structure(padding),
            Constructor::Copy => return Some(Datatype::clone(old?)),
            Constructor::Resized => return Datatype::clone(old?).resized(self.integer("lb")?, self.integer("extent")?),
            Constructor::Subarray => return self.array(self.list("sizes")?, DatatypeArguments::subarray_blocks),
            Constructor::DistributedArray => {
                return self.array(self.list("gsizes")?, DatatypeArguments::distributed_blocks);
            }
            Constructor::Contiguous => vec![DatatypeBlock::adjacent(0, self.count("count")?, old?)],
            Constructor::Vector => self.strided_blocks(old?.extent())?,
            Constructor::HVector => self.strided_blocks(1)?,
            Constructor::Indexed => self.listed_blocks(old?.extent())?,
            Constructor::HIndexed => self.listed_blocks(1)?,
        };
        Datatype::of_blocks(blocks, padding)
    }

    fn structure(&self, usual: Padding) -> Option<Datatype> {
        let made = Datatype::of_blocks(self.listed_blocks(1)?, usual)?;
        if self.vendor == Vendor::OpenMpi {
            return Some(made);
        }
        // Whether MPICH pads a struct of one type depends on how MPICH was built.
        let padded = Datatype::of_blocks(self.listed_blocks(1)?, Padding::AtEnd)?;
        let is_mixed = self.types.windows(2).any(|pair| pair[0].size != pair[1].size);
        (is_mixed || padded.upper == made.upper).then_some(padded)
    }

    fn strided_blocks(&self, unit: i64) -> Option<Vec<DatatypeBlock>> {
        let length = self.count("blocklength")?;
        let ty = Arc::new(Datatype::of_blocks(
            vec![DatatypeBlock::adjacent(0, length, self.types.first()?)],
            Padding::Never,
        )?);
        let count = if length == 0 { 0 } else { self.count("count")? };
        Some(vec![DatatypeBlock { offset: 0, count, stride: self.integer("stride")?.checked_mul(unit)?, ty }])
    }

    fn listed_blocks(&self, unit: i64) -> Option<Vec<DatatypeBlock>> {
        let lengths = self.list("blocklengths").or(self.list("blocklength"))?.iter().cycle();
        let parts = self.list("displacements")?.iter().zip(lengths).zip(self.types.iter().cycle());
        parts
            .map(|((at, &length), ty)| {
                Some(DatatypeBlock::adjacent(at.checked_mul(unit)?, length.try_into().ok()?, ty))
            })
            .collect()
    }

    /// Part of an array, built from the fastest dimension outwards. `select` picks the rows of one dimension.
    fn array(
        &self,
        sizes: &[i64],
        select: impl Fn(&Self, usize, &Arc<Datatype>) -> Option<Vec<DatatypeBlock>>,
    ) -> Option<Datatype> {
        let mut dimensions: Vec<usize> = (0..sizes.len()).collect();
        if self.integer("order") == self.vendor.constant("MPI_ORDER_C") {
            dimensions.reverse();
        }
        dimensions.into_iter().try_fold(Datatype::clone(self.types.first()?), |row, dimension| {
            let extent = row.extent().checked_mul(sizes[dimension])?;
            Datatype::of_blocks(select(self, dimension, &Arc::new(row))?, Padding::Never)?.resized(0, extent)
        })
    }

    fn subarray_blocks(&self, dimension: usize, row: &Arc<Datatype>) -> Option<Vec<DatatypeBlock>> {
        let offset = self.list("starts")?[dimension].checked_mul(row.extent())?;
        Some(vec![DatatypeBlock::adjacent(offset, self.list("subsizes")?[dimension].try_into().ok()?, row)])
    }

    /// Every distribution is cyclic, with some length of block.
    fn distributed_blocks(&self, dimension: usize, row: &Arc<Datatype>) -> Option<Vec<DatatypeBlock>> {
        let is = |value: i64, name: &str| Some(value) == self.vendor.constant(name);
        let grid = self.list("psizes")?;
        let (size, owners) = (self.list("gsizes")?[dimension], grid[dimension]);
        let faster_owners = grid[dimension + 1..].iter().try_fold(1i64, |product, &next| product.checked_mul(next))?;
        let owner = self.integer("rank")?.checked_div(faster_owners)?.checked_rem(owners)?;
        let (distribution, argument) = (self.list("distribs")?[dimension], self.list("dargs")?[dimension]);
        let length = if is(distribution, "MPI_DISTRIBUTE_NONE") {
            size
        } else if !is(argument, "MPI_DISTRIBUTE_DFLT_DARG") {
            argument
        } else if is(distribution, "MPI_DISTRIBUTE_BLOCK") {
            size.checked_add(owners - 1)? / owners
        } else {
            1
        };
        if length <= 0 || size <= 0 || owners <= 0 || owner < 0 {
            return None;
        }
        let (first, period) = (owner.checked_mul(length)?, owners.checked_mul(length)?);
        let remaining = (size - first).max(0);
        let (whole, rest) = (remaining / period, (remaining % period).min(length));
        let bytes = |rows: i64| rows.checked_mul(row.extent());
        let ty = Arc::new(Datatype::of_blocks(vec![DatatypeBlock::adjacent(0, length as u64, row)], Padding::Never)?);
        Some(vec![
            DatatypeBlock { offset: bytes(first)?, count: whole as u64, stride: bytes(period)?, ty },
            DatatypeBlock::adjacent(bytes(first + whole * period)?, rest as u64, row),
        ])
    }
}

//! The geometry of a torus: coordinates, directed links, and the routes worth trying between two nodes.

use std::fmt;

use super::Node;

pub(super) const MOST_DIMENSIONS: usize = 20;
const MOST_NODES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Torus {
    /// The first dimension varies fastest in a node's number.
    sides: Vec<u32>,
}

impl Torus {
    pub fn parse(shape: &str) -> Result<Torus, String> {
        let sides = shape.split(['x', 'X', '×']).map(|side| side.trim().parse().ok().filter(|&side| side > 0));
        let sides: Vec<u32> = sides.collect::<Option<_>>().ok_or("it must be sides of 1 or more, such as `8x8`")?;
        if sides.len() > MOST_DIMENSIONS {
            return Err(format!("the limit is {MOST_DIMENSIONS} dimensions"));
        }
        if sides.iter().fold(1u64, |nodes, &side| nodes.saturating_mul(side.into())) > MOST_NODES {
            return Err(format!("the limit is {MOST_NODES} nodes"));
        }
        Ok(Torus { sides })
    }

    pub fn sides(&self) -> &[u32] {
        &self.sides
    }

    pub fn nodes(&self) -> u32 {
        self.sides.iter().product()
    }
}

impl fmt::Display for Torus {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.sides.iter().map(u32::to_string).collect::<Vec<_>>().join("x"))
    }
}

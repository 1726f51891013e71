//! Integer and pointer values as trees over the rank, the size and the program's variables.
//!
//! A term keeps C's widths, so that it can be evaluated exactly. Its [`Polynomial`] forgets them, and serves to
//! compare counts and addresses, which do not wrap in a program that works.

use std::collections::BTreeMap;

use crate::ir::{BinaryOp, ExprId, Name, UnaryOp, VariableId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Width {
    pub bytes: u8,
    pub signed: bool,
}

impl Width {
    pub const ADDRESS: Width = Width { bytes: 8, signed: true };

    pub fn wrap(self, value: i128) -> i128 {
        let unused = 128 - 8 * u32::from(self.bytes);
        if self.signed { value << unused >> unused } else { ((value as u128) << unused >> unused) as i128 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Head {
    Int(i128),
    /// A constant of MPI, whose number is the vendor's business.
    Named(Name),
    /// Of the communicator that is the operand.
    Rank,
    Size,
    /// Stands for something that the holder of the term has put in its place.
    Placeholder(usize),
    /// Its value at the point where the term is used.
    Variable(VariableId),
    Address(VariableId),
    /// The integer or pointer at the address that is the operand.
    Load(Width),
    /// The width is that of the operands.
    Unary(UnaryOp, Width),
    Binary(BinaryOp, Width),
    Convert(Width),
    Select,
    /// Equal to nothing else.
    Opaque(ExprId),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    pub head: Head,
    pub operands: Vec<Term>,
}

impl From<Head> for Term {
    fn from(head: Head) -> Term {
        Term { head, operands: Vec::new() }
    }
}

impl Term {
    pub fn new<const N: usize>(head: Head, operands: [Term; N]) -> Term {
        Term { head, operands: operands.into() }
    }

    pub fn int(value: i128) -> Term {
        Head::Int(value).into()
    }

    fn with(&self, op: BinaryOp, other: &Term) -> Term {
        Term::new(Head::Binary(op, Width::ADDRESS), [self.clone(), other.clone()])
    }

    pub fn plus(&self, other: &Term) -> Term {
        self.with(BinaryOp::Add, other)
    }

    pub fn minus(&self, other: &Term) -> Term {
        self.with(BinaryOp::Subtract, other)
    }

    pub fn times(&self, other: &Term) -> Term {
        self.with(BinaryOp::Multiply, other)
    }

    pub fn is_named(&self, name: &str) -> bool {
        matches!(&self.head, Head::Named(own) if &**own == name)
    }

    /// The term and all below it.
    pub fn parts(&self) -> impl Iterator<Item = &Term> {
        let mut pending = vec![self];
        std::iter::from_fn(move || pending.pop().inspect(|term| pending.extend(&term.operands)))
    }

    pub fn has(&self, wanted: impl Fn(&Head) -> bool) -> bool {
        self.parts().any(|part| wanted(&part.head))
    }

    /// Whether the term itself reads the program's state.
    pub fn is_state(&self) -> bool {
        matches!(self.head, Head::Variable(_) | Head::Load(_) | Head::Opaque(_))
    }

    /// The term with its outermost parts replaced where `replacement` gives something.
    pub fn rewritten(&self, replacement: &mut dyn FnMut(&Term) -> Option<Term>) -> Term {
        replacement(self).unwrap_or_else(|| Term {
            head: self.head.clone(),
            operands: self.operands.iter().map(|operand| operand.rewritten(replacement)).collect(),
        })
    }

    pub fn replaced(&self, old: &Term, new: &Term) -> Term {
        self.rewritten(&mut |part| (part == old).then(|| new.clone()))
    }

    pub fn equals(&self, other: &Term) -> bool {
        self.minus(other).constant() == Some(0)
    }

    pub fn constant(&self) -> Option<i128> {
        let Polynomial(monomials) = Polynomial::of(self);
        monomials.keys().all(Vec::is_empty).then(|| monomials.values().sum())
    }

    /// One form for all terms that are equal as polynomials.
    pub fn simplified(&self) -> Term {
        let monomials = Polynomial::of(self).0.into_iter();
        let products = monomials.filter_map(|(factors, coefficient)| {
            let coefficient = (coefficient != 1 || factors.is_empty()).then(|| Term::int(coefficient));
            coefficient.into_iter().chain(factors).reduce(|product, factor| product.times(&factor))
        });
        products.reduce(|sum, product| sum.plus(&product)).unwrap_or(Term::int(0))
    }
}

/// Coefficients, never zero, by sorted factors.
#[derive(Default)]
struct Polynomial(BTreeMap<Vec<Term>, i128>);

impl Polynomial {
    /// A product with more monomials than this is left unexpanded.
    const LARGEST: usize = 256;

    fn of(term: &Term) -> Polynomial {
        let operand = |index: usize| Polynomial::of(&term.operands[index]);
        let number = |value| Polynomial::default().add([(Vec::new(), value)], 1);
        match term.head {
            Head::Int(value) => number(value),
            Head::Convert(width) if width.bytes >= 4 => operand(0),
            Head::Unary(UnaryOp::Negate, _) => Polynomial::default().add(operand(0).0, -1),
            Head::Binary(BinaryOp::Add, _) => operand(0).add(operand(1).0, 1),
            Head::Binary(BinaryOp::Subtract, _) => operand(0).add(operand(1).0, -1),
            Head::Binary(BinaryOp::Multiply, _) => {
                operand(0).multiply(&operand(1)).unwrap_or_else(|| Polynomial::factor(term.clone()))
            }
            _ => {
                let operands: Vec<Term> = term.operands.iter().map(Term::simplified).collect();
                let heads: Vec<&Head> = operands.iter().map(|operand| &operand.head).collect();
                let folded = match (&term.head, &heads[..]) {
                    (&Head::Binary(op, _), &[&Head::Int(left @ 0..), &Head::Int(right @ 0..)]) => op.apply(left, right),
                    (Head::Unary(UnaryOp::Not, _), &[&Head::Int(value)]) => Some((value == 0).into()),
                    (Head::Select, &[&Head::Int(value), ..]) => return operand(if value != 0 { 1 } else { 2 }),
                    _ => None,
                };
                folded.map_or_else(|| Polynomial::factor(Term { head: term.head.clone(), operands }), number)
            }
        }
    }

    fn factor(term: Term) -> Polynomial {
        Polynomial([(vec![term], 1)].into())
    }

    fn add(mut self, monomials: impl IntoIterator<Item = (Vec<Term>, i128)>, scale: i128) -> Polynomial {
        for (factors, coefficient) in monomials {
            let sum = self.0.entry(factors).or_default();
            *sum = sum.wrapping_add(coefficient.wrapping_mul(scale));
        }
        self.0.retain(|_, coefficient| *coefficient != 0);
        self
    }

    fn multiply(&self, other: &Polynomial) -> Option<Polynomial> {
        let times = |product: Polynomial, (factors, &scale): (&Vec<Term>, &i128)| {
            let monomials = other.0.iter().map(|(others, &coefficient)| {
                let mut joined = [&factors[..], others].concat();
                joined.sort();
                (joined, coefficient)
            });
            product.add(monomials, scale)
        };
        (self.0.len() * other.0.len() <= Polynomial::LARGEST).then(|| self.0.iter().fold(Polynomial::default(), times))
    }
}

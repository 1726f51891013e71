//! What each symbol stands for, and the facts that a condition gives.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::datatypes::MessageLayout;
use super::disjoint::Section;
use super::rows::index_at;
use crate::algebra::Polynomial;
use crate::flow::Objects;
use crate::ir::{BinaryOp, VariableId};

/// A value that is not known, but is the same wherever the symbol stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SectionSymbol(pub(super) u32);

pub type Poly = Polynomial<SectionSymbol>;

impl From<SectionSymbol> for Poly {
    fn from(symbol: SectionSymbol) -> Poly {
        Polynomial::symbol(symbol)
    }
}

/// A moment of the walk. A symbol that is born before a loop starts has one value throughout that loop.
pub type Time = u32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fact {
    NotNegative(Poly),
    Zero(Poly),
    NotZero(Poly),
}

impl Fact {
    pub fn poly(&self) -> &Poly {
        let (Fact::NotNegative(poly) | Fact::Zero(poly) | Fact::NotZero(poly)) = self;
        poly
    }

    pub(super) fn map(&self, change: impl FnOnce(&Poly) -> Option<Poly>) -> Option<Fact> {
        let poly = change(self.poly())?;
        Some(match self {
            Fact::NotNegative(_) => Fact::NotNegative(poly.reduced()),
            Fact::Zero(_) => Fact::Zero(poly.without_sign()),
            Fact::NotZero(_) => Fact::NotZero(poly.without_sign()),
        })
    }

    pub fn contradicts(&self, other: &Fact) -> bool {
        match (self, other) {
            (Fact::Zero(one), Fact::NotZero(another)) | (Fact::NotZero(one), Fact::Zero(another)) => one == another,
            (Fact::Zero(one), Fact::Zero(another)) => (one - another).as_constant().is_some_and(|gap| gap != 0),
            (Fact::NotNegative(one), Fact::NotNegative(another)) => {
                (one + another).as_constant().is_some_and(|sum| sum < 0)
            }
            _ => false,
        }
    }
}

/// A function of other values. Equal operations are one symbol.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum SymbolOperation {
    IsZero(Poly),
    IsNotNegative(Poly),
    /// Of two values that are 0 or 1.
    Both(Poly, Poly),
    /// Computed in a signed type, or from operands that are not negative, if `is_exact`.
    Binary {
        op: BinaryOp,
        left: Poly,
        right: Poly,
        is_exact: bool,
        is_natural: bool,
    },
    /// The scalar of this size at an address, after the write at that time.
    Content {
        address: Poly,
        bytes: u64,
        kind: ScalarClass,
        written: Time,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum ScalarClass {
    Signed,
    /// As wide as an `int` at least. Its arithmetic wraps around, so it may stand for a negative number.
    Unsigned,
    /// Unsigned and narrower than an `int`, to which it is promoted.
    Natural,
    Pointer,
}

#[derive(Clone, Debug, Default)]
pub(super) enum SymbolMeaning {
    #[default]
    Unknown,
    /// The address of a variable. Each time it comes into scope is another symbol.
    Variable(VariableId),
    Allocation,
    Operation(SymbolOperation),
    Datatype(MessageLayout),
}

/// One of the ways in which some symbols can have come about.
#[derive(Clone, Debug)]
pub(super) struct SymbolCase {
    pub values: Vec<(SectionSymbol, Poly)>,
    pub facts: Vec<Fact>,
}

/// The place in a table that a pointer was loaded from.
#[derive(Clone, Debug)]
pub(super) struct TableEntry {
    pub section: Section,
    /// It points to the start of a block that no other such entry points into.
    pub owns_block: bool,
}

/// What the entries of a table hold.
#[derive(Clone, Debug)]
pub(super) struct TableRows {
    pub first: Poly,
    pub stride: Poly,
}

impl TableRows {
    pub fn at(&self, index: &Poly) -> Option<Poly> {
        Some(&self.first + &(&self.stride * index)).filter(Poly::is_modest)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Info {
    pub meaning: SymbolMeaning,
    pub born: Time,
    pub lower: Option<Poly>,
    pub upper: Option<Poly>,
    /// If there are any, one of them holds.
    pub cases: Rc<[SymbolCase]>,
    /// It goes round its cases as a loop turns, as swapped pointers do.
    pub alternates: bool,
    pub is_pointer: bool,
    /// Arithmetic on it may wrap around, and a conversion may make it negative.
    pub is_unsigned: bool,
    /// It stands both for a 64-bit value and for its low half, which a branch may tell apart.
    pub is_narrowed: bool,
    /// It stands both for an `unsigned` and for its 64-bit copy, which is large where the first is meant as negative.
    pub is_widened: bool,
    /// Known once the pointer has been loaded. With `true`, it points to the start of an object.
    pub targets: Option<(Objects, bool)>,
    pub entry: Option<TableEntry>,
    /// Of an allocation that is a table.
    pub rows: Option<TableRows>,
}

#[derive(Default)]
pub struct Symbols {
    infos: RefCell<Vec<Rc<Info>>>,
    /// When each symbol was first used, which may be long after its value was born.
    added: RefCell<Vec<Time>>,
    operations: RefCell<FxHashMap<SymbolOperation, SectionSymbol>>,
    clock: Cell<Time>,
}

impl Symbols {
    pub(super) fn tick(&self) -> Time {
        self.clock.set(self.clock.get() + 1);
        self.clock.get()
    }

    pub(super) fn info(&self, symbol: SectionSymbol) -> Rc<Info> {
        self.infos.borrow()[symbol.0 as usize].clone()
    }

    pub(super) fn change(&self, symbol: SectionSymbol, change: impl FnOnce(&mut Info)) {
        change(Rc::make_mut(&mut self.infos.borrow_mut()[symbol.0 as usize]));
    }

    pub(super) fn add(&self, info: Info) -> SectionSymbol {
        let mut infos = self.infos.borrow_mut();
        infos.push(Rc::new(info));
        self.added.borrow_mut().push(self.clock.get());
        SectionSymbol(infos.len() as u32 - 1)
    }

    pub(super) fn count(&self) -> usize {
        self.infos.borrow().len()
    }

    /// Keeps so many symbols, of which none may name a later one.
    pub(super) fn forget_since(&self, count: usize) {
        self.added.borrow_mut().truncate(count);
        for info in self.infos.borrow_mut().drain(count..) {
            if let SymbolMeaning::Operation(operation) = &info.meaning {
                self.operations.borrow_mut().remove(operation);
            }
        }
    }

    pub(super) fn added(&self, symbol: SectionSymbol) -> Time {
        self.added.borrow()[symbol.0 as usize]
    }

    pub(super) fn fresh(&self, info: Info) -> SectionSymbol {
        self.add(Info { born: self.tick(), ..info })
    }

    pub(super) fn unknown(&self, kind: ScalarClass) -> SectionSymbol {
        self.fresh(Info::of(kind))
    }

    /// Whether it is computed from a narrowed symbol, in at most `depth` operations.
    pub(super) fn has_narrowed(&self, poly: &Poly, depth: u32) -> bool {
        let within = |operand: &Poly| depth > 0 && self.has_narrowed(operand, depth - 1);
        poly.symbols().map(|symbol| self.info(symbol)).any(|info| match &info.meaning {
            _ if info.is_narrowed => true,
            SymbolMeaning::Operation(SymbolOperation::IsZero(operand) | SymbolOperation::IsNotNegative(operand)) => {
                within(operand)
            }
            SymbolMeaning::Operation(
                SymbolOperation::Both(left, right) | SymbolOperation::Binary { left, right, .. },
            ) => within(left) || within(right),
            _ => false,
        })
    }

    /// The birth of its youngest symbol.
    pub fn born(&self, poly: &Poly) -> Time {
        poly.symbols().map(|symbol| self.info(symbol).born).max().unwrap_or(0)
    }

    /// The bounds of a symbol are made of symbols that come before it in this order.
    pub(super) fn age(&self, symbol: SectionSymbol) -> (Time, SectionSymbol) {
        (self.info(symbol).born, symbol)
    }

    pub(super) fn operation(&self, operation: SymbolOperation) -> Poly {
        if let Some(value) = operation.fold() {
            return value.into();
        }
        let existing = self.operations.borrow().get(&operation).copied();
        let symbol = existing.unwrap_or_else(|| {
            let operands = operation.operands().into_iter().map(|operand| self.born(operand)).max().unwrap_or(0);
            let written = if let SymbolOperation::Content { written, .. } = operation { written } else { 0 };
            let meaning = SymbolMeaning::Operation(operation.clone());
            let symbol = self.add(Info { meaning, born: operands.max(written), ..operation.range() });
            self.operations.borrow_mut().insert(operation, symbol);
            symbol
        });
        symbol.into()
    }

    pub(super) fn is_zero(&self, value: &Poly) -> Poly {
        match self.as_truth(value) {
            Some(_) => not(value),
            None => self.operation(SymbolOperation::IsZero(value.without_sign())),
        }
    }

    /// The test that a value is the outcome of, and whether it is that outcome or its negation.
    pub(super) fn as_truth(&self, value: &Poly) -> Option<(SymbolOperation, bool)> {
        let (symbol, is_plain) =
            value.as_symbol().map(|it| (it, true)).or_else(|| Some((not(value).as_symbol()?, false)))?;
        match &self.info(symbol).meaning {
            SymbolMeaning::Operation(
                test @ (SymbolOperation::IsZero(_) | SymbolOperation::IsNotNegative(_) | SymbolOperation::Both(..)),
            ) => Some((test.clone(), is_plain)),
            _ => None,
        }
    }

    /// What follows from a condition being true or false.
    pub(super) fn facts(&self, condition: &Poly, holds: bool) -> Vec<Fact> {
        match self.as_truth(condition).map(|(test, is_plain)| (test, is_plain == holds, is_plain)) {
            _ if condition.as_constant().is_some() => Vec::new(),
            Some((SymbolOperation::IsZero(value), true, _)) => vec![Fact::Zero(value)],
            Some((SymbolOperation::IsZero(value), false, _)) => vec![Fact::NotZero(value)],
            Some((SymbolOperation::IsNotNegative(value), true, _)) => vec![Fact::NotNegative(value)],
            Some((SymbolOperation::IsNotNegative(value), false, _)) => vec![Fact::NotNegative((-&value).plus(-1))],
            Some((SymbolOperation::Both(left, right), both, is_plain)) => {
                let test = if is_plain { condition.clone() } else { not(condition) };
                match both {
                    true => [vec![Fact::NotZero(test)], self.facts(&left, true), self.facts(&right, true)].concat(),
                    false => vec![Fact::Zero(test)],
                }
            }
            _ if holds => vec![Fact::NotZero(condition.without_sign())],
            _ => vec![Fact::Zero(condition.without_sign())],
        }
    }

    /// Substitutes, and works out the operations whose operands thereby become constants, and the entries of tables.
    pub(super) fn resolve(&self, poly: &Poly, value: &dyn Fn(SectionSymbol) -> Option<Poly>) -> Option<Poly> {
        self.resolve_within(poly, value, 3)
    }

    fn resolve_within(&self, poly: &Poly, value: &dyn Fn(SectionSymbol) -> Option<Poly>, depth: u32) -> Option<Poly> {
        let folded = |symbol| {
            let (info, depth) = (self.info(symbol), depth.checked_sub(1)?);
            let resolved = |operand: &Poly| self.resolve_within(operand, value, depth);
            match (&info.entry, &info.meaning) {
                (Some(entry), _) => {
                    let (table, offset) = self.split_address(&resolved(entry.section.address.as_ref()?)?)?;
                    self.info(table).rows.as_ref()?.at(&index_at(&offset)?)
                }
                (None, SymbolMeaning::Operation(operation)) => operation.map(resolved)?.fold().map(Poly::from),
                (None, _) => None,
            }
        };
        poly.substitute(|symbol| Some(value(symbol).or_else(|| folded(symbol)).unwrap_or(symbol.into())))
    }

    /// The pointer that an address starts from.
    pub(super) fn base_of(&self, address: &Poly) -> Option<SectionSymbol> {
        let infos = self.infos.borrow();
        let is_pointer = |symbol: &SectionSymbol| infos[symbol.0 as usize].is_pointer;
        match address.near_symbol() {
            Some(symbol) => Some(symbol).filter(is_pointer),
            None => address.symbols().find(is_pointer).filter(|&base| address.is_offset_from(base)),
        }
    }

    /// That pointer, and the bytes from there.
    pub(super) fn split_address(&self, address: &Poly) -> Option<(SectionSymbol, Poly)> {
        self.base_of(address).map(|base| (base, address.split(base).1))
    }

    /// Whether two pointers lead into different objects by the way they came about: a pointer cannot lead into an
    /// object that is younger than itself. Only pointers born before `settled` count as older than anything.
    pub(super) fn are_distinct(&self, one: SectionSymbol, other: SectionSymbol, settled: Time) -> bool {
        let (first, second) = (self.info(one), self.info(other));
        let is_newer = |object: &Info, pointer: &Info| {
            object.is_object() && (pointer.is_object() || pointer.born < object.born.min(settled))
        };
        one != other && (is_newer(&first, &second) || is_newer(&second, &first))
    }
}

pub(super) fn not(truth: &Poly) -> Poly {
    (-truth).plus(1)
}

impl Info {
    pub fn of(kind: ScalarClass) -> Info {
        Info {
            lower: (kind == ScalarClass::Natural).then(Poly::default),
            is_pointer: kind == ScalarClass::Pointer,
            is_unsigned: kind == ScalarClass::Unsigned,
            ..Info::default()
        }
    }

    pub fn between(lower: Poly, upper: Poly) -> Info {
        Info { lower: Some(lower), upper: Some(upper), ..Info::default() }
    }

    pub fn is_object(&self) -> bool {
        matches!(self.meaning, SymbolMeaning::Variable(_) | SymbolMeaning::Allocation)
    }
}

impl SymbolOperation {
    pub fn operands(&self) -> Vec<&Poly> {
        match self {
            SymbolOperation::IsZero(only)
            | SymbolOperation::IsNotNegative(only)
            | SymbolOperation::Content { address: only, .. } => {
                vec![only]
            }
            SymbolOperation::Both(left, right) | SymbolOperation::Binary { left, right, .. } => vec![left, right],
        }
    }

    fn map(&self, change: impl Fn(&Poly) -> Option<Poly>) -> Option<SymbolOperation> {
        Some(match self {
            SymbolOperation::IsZero(only) => SymbolOperation::IsZero(change(only)?),
            SymbolOperation::IsNotNegative(only) => SymbolOperation::IsNotNegative(change(only)?),
            SymbolOperation::Both(left, right) => SymbolOperation::Both(change(left)?, change(right)?),
            &SymbolOperation::Binary { op, ref left, ref right, is_exact, is_natural } => {
                SymbolOperation::Binary { op, left: change(left)?, right: change(right)?, is_exact, is_natural }
            }
            SymbolOperation::Content { .. } => return None,
        })
    }

    fn fold(&self) -> Option<i128> {
        Some(match self {
            SymbolOperation::IsZero(only) => (only.as_constant()? == 0).into(),
            SymbolOperation::IsNotNegative(only) => (only.as_constant()? >= 0).into(),
            SymbolOperation::Both(left, right) => left.as_constant()? * right.as_constant()?,
            SymbolOperation::Binary { op, left, right, is_exact, .. } => {
                let (left, right) = (left.as_constant()?, right.as_constant()?);
                match op {
                    _ if !is_exact && (left < 0 || right < 0) => return None,
                    BinaryOp::Divide => left.checked_div(right)?,
                    BinaryOp::Remainder => left.checked_rem(right)?,
                    BinaryOp::ShiftRight => left.checked_shr(right.try_into().ok()?)?,
                    BinaryOp::BitAnd => left & right,
                    BinaryOp::BitOr => left | right,
                    BinaryOp::BitXor => left ^ right,
                    _ => return None,
                }
            }
            SymbolOperation::Content { .. } => return None,
        })
    }

    fn range(&self) -> Info {
        let zero = Poly::default();
        match self {
            SymbolOperation::IsZero(_) | SymbolOperation::IsNotNegative(_) | SymbolOperation::Both(..) => {
                Info::between(zero, 1.into())
            }
            SymbolOperation::Content { kind, .. } => Info::of(*kind),
            SymbolOperation::Binary { op, left, right, is_exact, is_natural } => match (op, right.as_constant()) {
                (BinaryOp::Remainder, _) if *is_natural => Info::between(zero, right.plus(-1)),
                (BinaryOp::Remainder, Some(divisor @ 1..)) if !is_exact => Info::between(zero, (divisor - 1).into()),
                (BinaryOp::Remainder, Some(divisor @ 1..)) => Info::between((1 - divisor).into(), (divisor - 1).into()),
                (BinaryOp::BitAnd, Some(0..)) => Info::between(zero, right.clone()),
                (BinaryOp::Divide | BinaryOp::ShiftRight, _) if *is_natural => Info::between(zero, left.clone()),
                _ => Info::default(),
            },
        }
    }
}

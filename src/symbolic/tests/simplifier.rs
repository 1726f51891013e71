//! A simplified term has the value that C gives the expression, wherever C gives it one.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{number, operate};
use crate::ir::{BinaryOp, Program, Span, UnaryOp};
use crate::symbolic::term::{INT, LONG, Loops};
use crate::symbolic::{Query, Sort, Term, TermNode, Terms};

#[derive(Clone, Debug)]
enum Tree {
    Number(i128),
    /// The rank, the size, or one of two unknowns.
    Leaf(usize),
    Unary(UnaryOp, Box<Tree>),
    Binary(BinaryOp, Box<Tree>, Box<Tree>),
    Convert(Sort, Box<Tree>),
    Select(Box<[Tree; 3]>),
}

fn tree() -> impl Strategy<Value = Tree> {
    use BinaryOp::*;
    let ops = vec![
        Add,
        Add,
        Subtract,
        Subtract,
        Multiply,
        Divide,
        Remainder,
        Remainder,
        ShiftLeft,
        ShiftRight,
        BitAnd,
        BitOr,
        BitXor,
        Equal,
        NotEqual,
        Less,
        LessEqual,
        Greater,
        GreaterEqual,
        And,
        Or,
    ];
    let sorts = [1, 4, 8].into_iter().flat_map(|bytes| [true, false].map(|signed| Sort::Int { bytes, signed }));
    let sorts: Vec<Sort> = sorts.collect();
    let leaf = prop_oneof![(-2i128..5).prop_map(Tree::Number), (0usize..4).prop_map(Tree::Leaf)];
    leaf.prop_recursive(5, 40, 2, move |inner| {
        let unary = prop::sample::select(vec![UnaryOp::Negate, UnaryOp::Complement, UnaryOp::Not]);
        prop_oneof![
            8 => (prop::sample::select(ops.clone()), inner.clone(), inner.clone()).prop_map(|(op, a, b)| Tree::Binary(op, a.into(), b.into())),
            1 => (unary, inner.clone()).prop_map(|(op, a)| Tree::Unary(op, a.into())),
            2 => (prop::sample::select(sorts.clone()), inner.clone()).prop_map(|(sort, a)| Tree::Convert(sort, a.into())),
            2 => [inner.clone(), inner.clone(), inner].prop_map(|all| Tree::Select(all.into())),
        ]
    })
}

/// A term with its sort, and its value unless that is undefined.
type Built = (Term, Option<i128>);

fn converted(terms: &mut Terms, (term, value): Built, sort: Sort) -> Built {
    (terms.convert(term, sort), value.map(|value| sort.wrap(value)))
}

/// C's usual arithmetic conversions.
fn balanced(terms: &mut Terms, left: Built, right: Built) -> (Built, Built) {
    let sorts = [INT, terms.sort(left.0), terms.sort(right.0)];
    let sort = sorts.into_iter().max_by_key(|sort| (sort.bits(), !sort.is_signed())).unwrap_or(LONG);
    (converted(terms, left, sort), converted(terms, right, sort))
}

fn build(terms: &mut Terms, tree: &Tree, leaves: &[(Term, i128)]) -> Built {
    let (term, value) = match tree {
        Tree::Number(value) => (terms.int(*value, INT), Some(*value)),
        Tree::Leaf(index) => (leaves[*index].0, Some(leaves[*index].1)),
        Tree::Convert(sort, operand) => {
            let operand = build(terms, operand, leaves);
            converted(terms, operand, *sort)
        }
        Tree::Unary(op, operand) => {
            let operand = build(terms, operand, leaves);
            let (term, value) = balanced(terms, operand, operand).0;
            let apply = |value: i128| match op {
                UnaryOp::Negate => -value,
                UnaryOp::Complement => !value,
                UnaryOp::Not => (value == 0).into(),
            };
            (terms.unary(*op, term), value.map(apply))
        }
        Tree::Binary(op, left, right) => {
            let (left, right) = (build(terms, left, leaves), build(terms, right, leaves));
            let (left, right) = balanced(terms, left, right);
            let value = match (op, left.1) {
                (BinaryOp::And, Some(0)) => Some(0),
                (BinaryOp::Or, Some(value)) if value != 0 => Some(1),
                _ => left.1.zip(right.1).and_then(|(a, b)| operate(*op, a, b, terms.sort(left.0).bits())),
            };
            (terms.binary(*op, left.0, right.0), value)
        }
        Tree::Select(all) => {
            let [condition, then, otherwise] = [0, 1, 2].map(|index| build(terms, &all[index], leaves));
            let (then, otherwise) = balanced(terms, then, otherwise);
            (
                terms.select(condition.0, then.0, otherwise.0),
                condition.1.and_then(|it| if it != 0 { then.1 } else { otherwise.1 }),
            )
        }
    };
    let sort = terms.sort(term);
    (term, value.filter(|&it| !sort.is_signed() || sort.range().contains(it)).map(|it| sort.wrap(it)))
}

proptest! {
    #![proptest_config(Config { cases: 6000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn simplifying_keeps_the_value(tree in tree(), rank in 0i128..4, above in 1i128..4, x in -4i128..5, y in -300i128..300) {
        let program = Program::default();
        let mut terms = Terms::new(&program);
        let [communicator, first, second] = [(); 3].map(|()| {
            let symbol = terms.symbol(Span::default(), Loops::default());
            terms.intern(TermNode::Unknown(symbol), INT)
        });
        let [own, size] = [Query::Rank, Query::Size].map(|query| terms.query(query, &[communicator], INT));
        let leaves = [(own, rank), (size, rank + above), (first, x), (second, y)];
        if let (term, Some(value)) = build(&mut terms, &tree, &leaves) {
            prop_assert_eq!(number(&terms, term, &leaves.into_iter().collect()), value, "{}", terms.describe(term));
        }
    }
}

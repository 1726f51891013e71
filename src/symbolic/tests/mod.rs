//! Connections as a reader sees them, and closed forms against numbers.

pub mod generate;
mod numbers;
mod simplifier;

use rustc_hash::FxHashMap;

use super::{Class, Connection, NameDefinition, Query, Term, TermNode, Terms};
use crate::flow::Flow;
use crate::front::{self, Loaded};
use crate::ir::{BinaryOp, UnaryOp};

/// A program with `body` in a `main` that has `rank` and `size`. `SEND(to, count)` sends so many ints.
fn source(functions: &str, body: &str) -> String {
    format!(
        "#include <mpi.h>\n#include <stdlib.h>\n#include <string.h>\nstatic int data[4096], rank, size;\n\
         #define SEND(to, count) MPI_Send(data, count, MPI_INT, to, 0, MPI_COMM_WORLD)\n{functions}\n\
         int main(int argc, char **argv) {{\nMPI_Init(&argc, &argv);\n\
         MPI_Comm_rank(MPI_COMM_WORLD, &rank);\nMPI_Comm_size(MPI_COMM_WORLD, &size);\n{body}\nreturn MPI_Finalize();\n}}\n"
    )
}

fn load(functions: &str, body: &str) -> Loaded {
    front::load_source(&source(functions, body)).unwrap()
}

fn connections(functions: &str, body: &str) -> Vec<Connection> {
    super::connections(&Flow::new(&load(functions, body).program))
}

#[track_caller]
fn check(functions: &str, body: &str, expected: &[&str]) {
    let line = |it: Connection| {
        let (source, volume) = (it.source.as_deref().unwrap_or("all"), it.volume.as_deref().unwrap_or("?"));
        let families = it.families.iter().map(|family| format!(" for {family}"));
        let values = it.definitions.iter().filter_map(|definition| match definition {
            NameDefinition::Value { name, value } => Some(format!(" where {name} = {value}")),
            NameDefinition::Unknown { .. } => None,
        });
        format!(
            "{:?} {{{source}, {}, {volume}}}{}",
            it.class,
            it.destination,
            families.chain(values).collect::<String>()
        )
    };
    assert_eq!(connections(functions, body).into_iter().map(line).collect::<Vec<_>>(), expected);
}

/// One integer operation on whole numbers. `None` where C leaves it undefined for any type.
fn operate(op: BinaryOp, left: i128, right: i128, bits: u32) -> Option<i128> {
    use BinaryOp::*;
    let count = || u32::try_from(right).ok().filter(|&count| count < bits);
    Some(match op {
        Add => left + right,
        Subtract => left - right,
        Multiply => left.wrapping_mul(right),
        Divide => left.checked_div(right)?,
        Remainder => left.checked_rem(right)?,
        ShiftLeft => (left >= 0).then_some(left << count()?)?,
        ShiftRight => left >> count()?,
        BitAnd => left & right,
        BitOr => left | right,
        BitXor => left ^ right,
        Equal => (left == right).into(),
        NotEqual => (left != right).into(),
        Less => (left < right).into(),
        LessEqual => (left <= right).into(),
        Greater => (left > right).into(),
        GreaterEqual => (left >= right).into(),
        And => (left != 0 && right != 0).into(),
        Or => (left != 0 || right != 0).into(),
    })
}

/// A term's number, computed without the simplifier. It must lie in the range that the simplifier claims.
fn number(terms: &Terms, term: Term, given: &FxHashMap<Term, i128>) -> i128 {
    let (of, sort) = (|operand| number(terms, operand, given), terms.sort(term));
    let value = match *terms.node(term) {
        _ if given.contains_key(&term) => given[&term],
        TermNode::Int(value) | TermNode::Constant(_, value) => value,
        TermNode::Alias(_, value) | TermNode::Convert(value) => of(value),
        TermNode::Sum(constant, ref parts) => {
            parts.iter().fold(constant, |sum, part| sum.wrapping_add(of(part.0).wrapping_mul(part.1)))
        }
        TermNode::Unary(UnaryOp::Complement, operand) => !of(operand),
        TermNode::Binary(BinaryOp::And, left, _) if of(left) == 0 => 0,
        TermNode::Binary(BinaryOp::Or, left, _) if of(left) != 0 => 1,
        TermNode::Binary(op, left, right) => {
            operate(op, of(left), of(right), sort.bits()).expect("the term is undefined")
        }
        TermNode::Select(condition, then, otherwise) => of(if of(condition) != 0 { then } else { otherwise }),
        TermNode::Query(Query::Power, ref operands) => of(operands[0]).pow(of(operands[1]) as u32),
        TermNode::Query(Query::Dimension, ref operands) => {
            let zeros = vec![0; of(operands[1]) as usize];
            let sizes = crate::mpi::dims_create(crate::mpi::Vendor::OpenMpi, of(operands[0]) as i64, &zeros).unwrap();
            sizes[of(operands[2]) as usize].into()
        }
        _ => panic!("`{}` is not a closed form", terms.describe(term)),
    };
    let value = sort.wrap(value);
    assert!(terms.range(term).contains(value), "`{}` is {value}", terms.describe(term));
    value
}

#[test]
fn branch_conditions_join_the_source_as_in_matrix_b() {
    let exchange = "static void exchange(int k) {
        for (int i = 0; i < 1000; i++) {
            if (rank < size / 2) { SEND((rank + k) % size, 1); SEND((rank + 2 * k) % size, 1); }
            else { SEND((rank - k) % size, 1); SEND((rank - 2 * k) % size, 1); }
        }
    }";
    check(
        exchange,
        "int k = atoi(argv[1]); exchange(k);",
        &[
            "Persistent {rank < size / 2, (rank + k) % size, 4000}",
            "Persistent {rank < size / 2, (rank + 2 * k) % size, 4000}",
            "Persistent {rank >= size / 2, (rank - k) % size, 4000}",
            "Persistent {rank >= size / 2, (rank - 2 * k) % size, 4000}",
        ],
    );
}

#[test]
fn a_recurrence_is_solved_turn_by_turn() {
    let body = "int y0 = atoi(argv[1]), y = y0; for (int i = 1; i <= 3; i++) y = y * y + i; SEND(y, 1);";
    check("", body, &["Persistent {all, y, 4} where y = ((y0² + 1)² + 2)² + 3"]);
}

#[test]
fn sums_and_products_have_closed_forms_for_any_trip_count() {
    let body = "int sum = rank, power = 1; for (int i = 0; i < size; i++) { sum += 3; power *= 2; } SEND(sum, power);";
    check("", body, &["Static {all, rank + 3 * size, 4 * pow(2, size)}"]);
}

#[test]
fn a_destination_that_follows_the_index_is_a_list_or_a_family() {
    check(
        "",
        "for (int i = 1; i <= 2; i++) SEND((rank + i) % size, i);",
        &["Static {all, (rank + 1) % size, 4}", "Static {all, (rank + 2) % size, 8}"],
    );
    check(
        "",
        "if (rank == 0) for (int to = 1; to < size; to++) SEND(to, 2);",
        &["Static {rank == 0, to, 8} for to from 1 to size - 1"],
    );
    check(
        "",
        "for (int mask = 1; mask < size; mask <<= 1) SEND(rank ^ mask, 1);",
        &["Static {all, rank ^ mask, 4} for mask = 1, then mask << 1; while mask < size"],
    );
}

#[test]
fn each_call_path_has_its_own_connection() {
    let found =
        connections("static void shift(int by) { SEND((rank + by) % size, 1); }", "shift(1); shift(2); shift(1);");
    assert_eq!(
        found.iter().map(|it| (it.path.len(), it.peer)).collect::<Vec<_>>(),
        [(2, Some(0)), (2, Some(1)), (2, Some(0))]
    );
}

#[test]
fn a_value_without_a_closed_form_is_named_by_its_lvalue() {
    let body = "struct { int north; } *grid = malloc(4);
        MPI_Bcast(grid, 1, MPI_INT, 0, MPI_COMM_WORLD);
        for (int step = 0; step < 5; step++) SEND(grid->north, 1);";
    check("", body, &["Persistent {all, grid->north, 20}"]);
}

#[test]
fn classes_follow_what_changes_within_the_loop() {
    let class = |body: &str| connections("", body)[0].class;
    let receive = "MPI_Recv(&to, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);";
    assert_eq!(class("int steps = atoi(argv[1]); for (int i = 0; i < steps; i++) SEND(0, 1);"), Class::Static);
    assert_eq!(class(&format!("int to; {receive} for (int i = 0; i < 90; i++) SEND(to, 1);")), Class::Persistent);
    assert_eq!(class(&format!("int to; for (int i = 0; i < 90; i++) {{ {receive} SEND(to, 1); }}")), Class::Dynamic);
    assert_eq!(class("for (int i = 0; i < 90; i++) if (rand() % 2) SEND(0, 1);"), Class::Dynamic);
    let rebalanced =
        format!("int to; for (int i = 0; i < 90; i++) {{ {receive} for (int j = 0; j < 90; j++) SEND(to, 1); }}");
    assert_eq!(class(&rebalanced), Class::Persistent);
}

#[test]
fn a_write_that_may_reach_the_peer_is_not_overlooked() {
    let post = "MPI_Request r; MPI_Irecv(&to, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &r); MPI_Wait(&r, MPI_STATUS_IGNORE);";
    let writes = [
        "int *p = argc > 1 ? &to : data; *p = 2;",
        "memcpy(&to, data, sizeof to);",
        "__asm__(\"\" : \"+r\"(to));",
        "union { int whole; char part; } u; u.whole = to; u.part = 2; to = u.whole;",
        "again: to++; if (rand()) goto again;",
        "MPI_Win w; MPI_Win_create(&to, 4, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &w); to = 1; MPI_Barrier(MPI_COMM_WORLD);",
        post,
    ];
    for write in writes {
        let found = connections("", &format!("int to = 1; {write} SEND(to, 1);"));
        assert_ne!(found[0].class, Class::Static, "{write}: {}", found[0].destination);
    }
}

#[test]
fn checks_that_abort_are_no_part_of_the_source() {
    check(
        "",
        "if (size < 2 || !malloc(1)) exit(1); if (SEND(0, 1) != MPI_SUCCESS) abort(); SEND(1, 1);",
        &["Static {all, 0, 4}", "Static {all, 1, 4}"],
    );
}

#[test]
fn a_rank_that_has_ended_in_good_order_sends_nothing() {
    let leave = "static void leave(void) { MPI_Finalize(); exit(0); }";
    check(leave, "SEND(0, 1); if (rank > 3) leave(); SEND(1, 1);", &["Static {all, 0, 4}", "Static {rank <= 3, 1, 4}"]);
    let found = connections(leave, "for (int i = 0; i < 99; i++) { SEND(0, 1); if (i == rank) leave(); } SEND(1, 1);");
    assert_eq!((found[0].volume.as_deref(), found[1].volume.as_deref()), (None, Some("4")));
    assert_eq!(found[1].unless_ended_at.as_ref().map(|at| at.line), Some(6));
}

#[test]
fn unsigned_arithmetic_shows_where_it_wraps() {
    check("", "SEND((rank - 1u) % size, 1);", &["Static {all, (unsigned)(rank - 1) % size, 4}"]);
    check(
        "",
        "for (unsigned i = rank; i < 4; i++) SEND(0, 1);",
        &["Static {all, 0, 4 * (rank < 4 ? (unsigned)(4 - rank) : 0)}"],
    );
}

#[test]
fn data_that_ends_a_family_makes_it_dynamic() {
    for header in ["int i = 0; i < size && rand(); i++", "int i = 0; rand(); i++"] {
        assert_eq!(connections("", &format!("for ({header}) SEND(i, 1);"))[0].class, Class::Dynamic, "{header}");
    }
}

#[test]
fn values_that_one_variable_holds_in_turn_are_told_apart() {
    check("", "int a = rand(), b = a; a = rand(); SEND(a - b, 1);", &["Persistent {all, a' - a, 4}"]);
}

#[test]
fn two_loops_without_a_turn_do_not_multiply_to_a_count() {
    let body = "for (int i = 0; i < rank - 3; i++) for (int j = 0; j < rank - 5; j++) SEND(0, 1);";
    assert_eq!(connections("", body)[0].source.as_deref(), Some("rank > 5"));
}

#[test]
fn threads_leave_counts_and_shared_values_unknown() {
    let found = connections("", "int to = 0;\n#pragma omp parallel\n{ to++; SEND(1, 1); }\nSEND(to, 1);");
    assert_eq!((&found[0].volume, found[1].class), (&None, Class::Persistent));
}

#[test]
fn a_persistent_request_that_moves_or_is_replaced_is_not_counted() {
    let uses = [
        "MPI_Request copy = r[0]; MPI_Start(&copy);",
        "memcpy(r + 1, r, sizeof *r); MPI_Start(r + 1);",
        "MPI_Request_free(r); MPI_Recv_init(data, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, r); MPI_Start(r);",
    ];
    for start in uses {
        let prepare = "MPI_Request r[2]; MPI_Send_init(data, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, r);";
        check("", &format!("{prepare} {start}"), &["Static {all, 0, ?}"]);
    }
}

#[test]
fn exploding_call_paths_end_in_unknown_sends() {
    let level = |n: usize| format!("static void f{}(void) {{ f{n}(); f{n}(); }}\n", n + 1);
    let functions = format!("static void f0(void) {{ SEND(0, 1); }}\n{}", (0..40).map(level).collect::<String>());
    assert_eq!(connections(&functions, "f40();").last().map(|it| (it.class, it.peer)), Some((Class::Dynamic, None)));
}

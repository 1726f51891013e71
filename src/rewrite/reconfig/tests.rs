//! Where blocks stand and what they say. `tests/cli/circuits.rs` runs them.

use std::path::Path;

use super::strip;
use crate::network::Network;
use crate::rewrite::Pass;
use crate::rewrite::testing::{Rewrite, rewritten_with};
use crate::traffic::Expansion;

const CIRCUITS_ONLY: &str = "ocs,switches=8,packet=none";

/// A program with `body` in a `main` that has `rank` and `size`. `SEND(to)` sends a megabyte.
fn source(functions: &str, body: &str) -> String {
    format!(
        "#include <mpi.h>\n#include <stdlib.h>\nstatic char data[1000000];\nstatic int rank, size;\n\
         #define SEND(to) MPI_Send(data, 1000000, MPI_CHAR, to, 0, MPI_COMM_WORLD)\n{functions}\n\
         int main(int argc, char **argv) {{\n  MPI_Init(&argc, &argv);\n  MPI_Comm_rank(MPI_COMM_WORLD, &rank);\n  \
         MPI_Comm_size(MPI_COMM_WORLD, &size);\n  {body}\n  return MPI_Finalize();\n}}\n"
    )
}

/// Whatever is inserted must come out again without a trace.
fn rewrite(source: &str, network: &str, ranks: Option<u32>) -> Rewrite {
    let rewrite = rewritten_with(source, &[Pass::Reconfig], |job| {
        (job.options.network, job.options.ranks) = (Network::parse(network).unwrap(), ranks);
        job.options.expansion = Expansion::Tree;
    });
    assert_eq!(String::from_utf8(strip(Path::new("main.c"), rewrite.text.as_bytes()).unwrap()).unwrap(), source);
    rewrite
}

/// The rewritten text on one line, without comments.
fn code(rewrite: &Rewrite) -> String {
    let pieces = rewrite.text.split("/*").map(|piece| piece.split_once("*/").map_or(piece, |it| it.1));
    pieces.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn check(functions: &str, body: &str, expected: &str) {
    let code = code(&rewrite(&source(functions, body), CIRCUITS_ONLY, None));
    assert!(code.contains(expected), "{code}");
}

#[test]
fn a_block_reads_like_its_neighbours() {
    let body = "int right = (rank + 1) % size, steps = atoi(argv[1]);\n  // Pass it on.\n  for (int i = 0; i < steps; i++) pass(right);";
    let text = rewrite(&source("static void pass(int to) { SEND(to); }", body), "ocs", None).text;
    let expected = "
  /* mpiweave v1: phase 1 of 1: open circuits ahead of the sends in pass(). */
  if (mpiweave_active_if(steps > 0)) {
    mpiweave_peer(MPI_COMM_WORLD, right, 1000000.0 * steps);
    reconfigNetwork(1, 4);
  }
  // Pass it on.
  for";
    assert!(text.contains(expected) && text.contains("<stdlib.h>\n#include \"mpiweave.h\""), "{text}");
}

#[test]
fn a_family_is_a_loop_over_the_programs_own_table() {
    let body = "struct { int count, *to; } halo = {argc, malloc(64)};
  MPI_Bcast(halo.to, 16, MPI_INT, 0, MPI_COMM_WORLD);
  for (int step = 0; step < 9; step++) for (int i = 0; i < halo.count; i++) SEND(halo.to[i]);";
    check(
        "",
        body,
        "int mw_i; for (mw_i = 0; mw_i < halo.count; mw_i++) mpiweave_peer(MPI_COMM_WORLD, halo.to[mw_i], 9000000.0);",
    );
}

#[test]
fn a_linked_list_is_walked() {
    let functions = "struct link { int to; struct link *next; } *links;\nvoid build(void);";
    let body = "build();\n  for (struct link *it = links; it; it = it->next) SEND(it->to);";
    check(
        functions,
        body,
        "for (mw_it = links; mw_it != 0; mw_it = mw_it->next) mpiweave_peer(MPI_COMM_WORLD, mw_it->to,",
    );
}

#[test]
fn a_function_without_effects_is_called_and_one_with_effects_is_not() {
    let pure = "static int peer(int i) { int p = rank; while (i-- > 0) p = (p * 3 + 1) % size; return p; }";
    let body = "for (int i = 0; i < argc; i++) SEND(peer(i));";
    check(pure, body, "mpiweave_peer(MPI_COMM_WORLD, peer(mw_i),");
    let rewrite = rewrite(&source(&pure.replace("int p = rank;", "int p = data[0]++;"), body), CIRCUITS_ONLY, None);
    assert!(
        !code(&rewrite).contains("WORLD, peer(") && rewrite.refusals == [(11, "peers-unwritable")],
        "{}",
        rewrite.text
    );
}

#[test]
fn what_could_fault_stays_behind_the_programs_own_checks() {
    let table = "static int *table;\nvoid build(void);";
    let exchange = "static void exchange(void) { if (!table) exit(0); for (int i = 0; i < 9; i++) SEND(table[rank]); }";
    check(
        &format!("{table}\n{exchange}"),
        "build();\n  exchange();",
        "if (table != 0) mpiweave_peer(MPI_COMM_WORLD, table[rank],",
    );
    let inside = "if (rand()) { if (mpiweave_active()) { mpiweave_peer(MPI_COMM_WORLD,";
    check(table, "build();\n  for (int i = 0; i < 9; i++) { if (rand()) SEND(table[0]); }", inside);
    check("", "for (int i = 0; i < 9; i++) { if (rand()) SEND(size / argc); }", inside);
    // Nothing can go wrong here, so the branch need not be known.
    check("", "for (int i = 0; i < 9; i++) { if (rand()) SEND(argc % size); }", "(1, 8); } for (int i");
}

#[test]
fn a_peer_is_not_read_before_it_is_written() {
    let post = "int to;\n  MPI_Request request;\n  MPI_Irecv(&to, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);";
    let body = format!("{post}\n  SEND(0);\n  MPI_Wait(&request, MPI_STATUS_IGNORE);\n  SEND(to);");
    check("", &body, "IGNORE); if (mpiweave_active()) { mpiweave_peer(MPI_COMM_WORLD, to,");
}

#[test]
fn a_name_that_is_hidden_or_left_out_of_some_builds_is_not_used() {
    let functions = "static int to;\nstatic void pass(void) { SEND(to); }";
    check(functions, "to = atoi(argv[1]);\n  { int to = 0; data[to]++; pass(); }", "(1, 8); } { int to = 0;");
    let body = "\n#ifndef SERIAL\n  int to = atoi(argv[1]);\n#endif\n  for (int i = 0; i < 9; i++) {\n#ifndef SERIAL\n  SEND(to);\n#endif\n  }";
    let code = code(&rewrite(&source("", body), CIRCUITS_ONLY, None));
    assert!(!code.contains("#endif if (mpiweave_active"), "{code}");
}

#[test]
fn a_block_moves_up_over_work_so_that_set_up_hides_behind_it() {
    check("", "for (int i = 0; i < 9999; i++) data[i] = 1;\n  SEND(0);", "(1, 8); } for (int i = 0; i < 9999;");
}

#[test]
fn a_pragma_keeps_its_statement() {
    let body = "\n#pragma omp parallel for\n  for (int i = 0; i < 9; i++) SEND(0);";
    let rewrite = rewrite(&source("", body), CIRCUITS_ONLY, None);
    assert!(code(&rewrite).contains("parallel for for (int i = 0; i < 9; i++) SEND(0);"), "{}", rewrite.text);
}

#[test]
fn a_peer_that_keeps_changing_is_left_to_the_packet_network() {
    let source = source("", "for (int i = 0; i < 99; i++) { int to = rand() % size; SEND(to); }");
    assert_eq!(rewrite(&source, "ocs", None).text, source);
    assert!(code(&rewrite(&source, CIRCUITS_ONLY, None)).contains("mpiweave_peer(MPI_COMM_WORLD, to,"));
}

#[test]
fn a_table_stands_in_where_code_would_keep_changing_the_circuits() {
    let functions = "static int next(void) { static unsigned turn; return (rank + 1 + turn++ * 7 % 3) % size; }";
    let body = "for (int i = 0; i < 99; i++) { data[i % 2] ^= 1; int to = (next() + data[0] * data[1] * size) % size; SEND(to); }";
    let code = code(&rewrite(&source(functions, body), "ocs", Some(8)));
    assert!(
        code.contains("mpiweave_size(MPI_COMM_WORLD) == 8") && code.contains("{0, 7, 7, 1, 1, 33000000},"),
        "{code}"
    );
    assert!(!code.contains("mpiweave_peer"), "{code}");
}

#[test]
fn collectives_get_a_table() {
    let body = "for (int i = 0; i < 99; i++) MPI_Bcast(data, 1000000, MPI_CHAR, 0, MPI_COMM_WORLD);";
    assert!(code(&rewrite(&source("", body), "ocs", Some(4))).contains("mpiweave_table(mw_rows,"));
}

#[test]
fn a_phase_that_does_not_repay_its_set_up_gets_no_block() {
    let source = source("", "MPI_Send(data, 1, MPI_CHAR, (rank + 1) % size, 0, MPI_COMM_WORLD);");
    let rewrite = rewrite(&source, "ocs", Some(4));
    assert_eq!((rewrite.text, rewrite.refusals), (source, vec![(11, "circuits-do-not-pay")]));
}

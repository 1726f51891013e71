//! Where blocks stand and what they say. `tests/cli/circuits.rs` runs them.

mod random;

use std::path::Path;

use super::strip;
use crate::network::Network;
use crate::rewrite::Pass;
use crate::rewrite::tests::{Rewrite, rewritten_with};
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
    let mut rewrite = rewritten_with(source, &[Pass::Reconfig], |job| {
        (job.options.network, job.options.ranks) = (Network::parse(network).unwrap(), ranks);
        job.options.expansion = Expansion::Tree;
    });
    assert_eq!(String::from_utf8(strip(Path::new("main.c"), rewrite.text.as_bytes()).unwrap()).unwrap(), source);
    rewrite.refusals.retain(|refusal| refusal.1 != "no-pattern");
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
  /* mpiweave v1: phase 1 of 1: open circuits ahead of the sends in pass(). [3d5ce250] */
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
    let table = "extern int *table;\nvoid build(void);";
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
fn what_the_program_computes_only_in_a_loop_is_not_computed_without_a_turn() {
    let state = "extern struct { int next; } *state;";
    let body = "for (int i = 0; i < argc; i++) { SEND(state->next); state->next++; }";
    check(state, body, "argc; i++) { if (mpiweave_active()) { mpiweave_peer(MPI_COMM_WORLD, state->next,");
    let body = "int to = 1; SEND(0); for (int i = 0; i < argc; i++) to += size / argc; SEND(to);";
    check("", body, "argc > 0 ? ");
    let body = "do { SEND(0); if (rand()) exit(0); } while (argc++ < state->next);";
    check(state, body, "mpiweave_peer(MPI_COMM_WORLD, 0, MPIWEAVE_REPEATED(1000000.0));");
}

#[test]
fn an_access_that_the_program_may_skip_does_not_show_that_a_record_exists() {
    let body = "for (int i = 0; i < 9; i++) { data[0] = state ? state->a : 0; if (rand()) SEND(state->b); }";
    check("extern struct { int a, b; } *state;", body, "if (rand()) { if (mpiweave_active()) {");
}

#[test]
fn a_function_without_source_may_end_the_program() {
    let functions = "void check(int);\nstatic void pass(int by) { check(by); SEND(size / by); }";
    check(functions, "pass(argc);", "check(by); if (mpiweave_active()) {");
}

#[test]
fn a_loop_that_the_program_may_not_run_is_bounded() {
    let body = "SEND(0); for (int i = 0; i < size; i += argc) { if (rand()) exit(0); SEND(i); }";
    check("", body, "mw_i < size && mpiweave_may_loop();");
}

#[test]
fn a_check_in_a_loop_is_repeated_where_it_protects_the_peer() {
    let body = "for (int i = 0; i < argc; i++) { if (!table) abort(); SEND(table[i]); }";
    check("extern int *table;", body, "for (mw_i = 0; mw_i < argc && table != 0; mw_i++)");
}

#[test]
fn what_others_write_is_not_read_before_the_program_has_waited_for_it() {
    let window = "MPI_Win w; MPI_Win_create(&at, 4, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &w);";
    let post = "MPI_Request r; MPI_Irecv(&at, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &r);";
    let cases = [
        (window, "MPI_Barrier(MPI_COMM_WORLD);"),
        (post, "do MPI_Request_get_status(r, &argc, MPI_STATUS_IGNORE); while (!argc);"),
        ("MPI_Win w = 0; MPI_Get(&at, 1, MPI_INT, 0, 0, 1, MPI_INT, w);", "MPI_Win_fence(0, w);"),
        ("pthread_t t; pthread_create(&t, 0, work, 0);", "pthread_join(t, 0);"),
    ];
    let functions = "#include <pthread.h>\nstatic int at;\nstatic void *work(void *it) { at = 0; return it; }";
    for (start, wait) in cases {
        let body = format!("{start}\n  for (int i = 0; i < 9; i++) {{ {wait} SEND(at); }}");
        check(functions, &body, &format!("{wait} if (mpiweave_active()) {{"));
    }
}

#[test]
fn a_command_line_is_read_as_the_program_reads_it() {
    let body = r#"for (int i = 1; i < argc; i++) if (strcmp(argv[i], "-v")) SEND(atoi(argv[i]));"#;
    check(
        "#include <string.h>",
        body,
        r#"if (strcmp(argv[mw_i], "-v") != 0) mpiweave_peer(MPI_COMM_WORLD, atoi(argv[mw_i]),"#,
    );
}

#[test]
fn a_long_value_is_kept_as_the_program_keeps_it() {
    let body = "for (int i = 0; i < argc; i++) { int seat = (rank * 3 + i) % size; SEND(seat < 4 ? seat : seat / 2); }";
    check(
        "",
        body,
        "mw_seat = (3 * rank + mw_i) % size; mpiweave_peer(MPI_COMM_WORLD, mw_seat < 4 ? mw_seat : mw_seat / 2,",
    );
}

#[test]
fn a_block_that_would_name_too_many_peers_moves_in_behind_the_data() {
    let body =
        "static int turn;\n  for (int i = 0; i < size; i++) { data[i] = ++turn % 3; if (data[i / 2] == 2) SEND(i); }";
    let code = code(&rewrite(&source("", body), CIRCUITS_ONLY, Some(6)));
    assert!(code.contains("% 3; if (mpiweave_active"), "{code}");
}

#[test]
fn a_table_of_floating_point_numbers_is_read_like_any_other() {
    let body = "for (int i = 0; i < size; i++) if (cut[i] > 0.5) SEND(i);";
    check("extern double *cut;", body, "if (cut[mw_i] > 0.5) mpiweave_peer(MPI_COMM_WORLD, mw_i,");
}

#[test]
fn a_few_peers_are_listed_rather_than_chosen_in_a_loop() {
    let functions = "extern int up, down, left, right;
static void pass(void) { int to[4] = {up, down, left, right}; for (int i = 0; i < 4; i++) SEND(to[i]); }";
    check(functions, "pass();", "up, 1000000.0); mpiweave_peer(MPI_COMM_WORLD, down,");
}

#[test]
fn a_pointer_of_the_block_is_passed_as_the_function_takes_it() {
    let functions = "extern struct link { int by; struct link *next; } *links;
static int peer(struct link *it) { int p = rank; for (int i = 0; i < it->by; i++) p = (p * 3 + 1) % size; return p; }";
    check(functions, "for (struct link *it = links; it; it = it->next) SEND(peer(it));", "peer((struct link *)mw_it)");
}

#[test]
fn a_variable_that_may_be_unset_is_read_only_where_the_program_reads_it() {
    let repeat = "for (int i = 0; i < 9; i++) { if (rand()) SEND(to); }";
    check("", &format!("int to; if (rand()) to = 1;\n  {repeat}"), "if (rand()) { if (mpiweave_active()) {");
    check("", &format!("int to; if (rand()) to = 1; else to = 2;\n  {repeat}"), "(1, 8); } for (int i");
}

#[test]
fn circuits_alone_serve_other_runs_though_the_planned_one_sends_nothing() {
    let source = source("", "for (int to = 2; to < size; to++) SEND(to);");
    assert!(rewrite(&source, CIRCUITS_ONLY, Some(2)).text.contains("mpiweave_peer"));
    assert_eq!(rewrite(&source, "ocs", Some(2)).text, source);
}

#[test]
fn persistent_sends_that_are_prepared_apart_get_a_table() {
    let functions = "static void make(int to, MPI_Request *r) { MPI_Send_init(data, 1000000, MPI_CHAR, to, 0, MPI_COMM_WORLD, r); }";
    let body = "MPI_Request *r = malloc(64); int by = 2;\n  make((rank + 1) % size, r);
  MPI_Bcast(&by, 1, MPI_INT, 0, MPI_COMM_WORLD);\n  make((rank + by) % size, r + argc);
  for (int i = 0; i < 9; i++) { MPI_Startall(2, r); MPI_Waitall(2, r, MPI_STATUSES_IGNORE); }";
    let code = code(&rewrite(&source(functions, body), "ocs", Some(6)));
    assert!(code.contains("mpiweave_table("), "{code}");
}

#[test]
fn choices_form_a_chain() {
    let body = "if (argc == 1) SEND(0); else if (argc == 2) SEND(1); else SEND(2);";
    check("", body, "} else if (argc == 2) { mpiweave_peer(MPI_COMM_WORLD, 1, 1000000.0); } else {");
}

#[test]
fn a_peer_is_not_read_before_it_is_written() {
    let post = "int to;\n  MPI_Request request;\n  MPI_Irecv(&to, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);";
    let body = format!("{post}\n  SEND(0);\n  MPI_Wait(&request, MPI_STATUS_IGNORE);\n  SEND(to);");
    check("", &body, "IGNORE); if (mpiweave_active()) { mpiweave_peer(MPI_COMM_WORLD, to,");
}

#[test]
fn a_name_that_is_hidden_is_not_used() {
    let functions = "static int to;\nstatic void pass(void) { SEND(to); }";
    check(functions, "to = atoi(argv[1]);\n  { int to = 0; data[to]++; pass(); }", "(1, 8); } { int to = 0;");
}

#[test]
fn a_block_that_is_harmless_in_any_state_serves_every_build() {
    let switches = "#ifndef N\n#define N 9\n#endif\n#ifdef DEBUG\nstatic int depth;\n#endif";
    let body = "int to[2] = {rank - 1, atoi(argv[1])};\n  MPI_Bcast(to, 2, MPI_INT, 0, MPI_COMM_WORLD);
  for (int i = 0; i < N; i++) SEND(to[1] + rank);";
    check(switches, body, "WORLD); if (mpiweave_active()) { mpiweave_peer(");
    let guarded = "#if !defined(DEBUG) && defined(N) if (MPIWEAVE_IS(N, 9) && mpiweave_active()) {";
    check(switches, &body.replace("to[2]", "to[N]"), guarded);
    check(switches, &body.replace("to[1] + rank", "to[rank]"), guarded);
    check(switches, &body.replace("+ rank", "% size"), guarded);
    check(&switches.replace("static int depth;", "void reset(void) { rank = 0; }"), body, guarded);
    check(switches, "\n#ifdef DEBUG\n  if (argc > N)\n#endif\n  SEND(0);", guarded);
}

#[test]
fn a_guard_asks_of_each_macro_what_the_program_asks() {
    let guards = |text: &str, expected: &str| {
        check(&format!("{text}\nextern int *to;"), "SEND(*to);", &format!("&size); {expected}mpiweave_active())"))
    };
    guards("#if 0\n#endif\n#ifdef __cplusplus\n#endif\n#if __has_include(<a.h>)\n#endif", "if (");
    guards("#if MPI_VERSION >= 2\n#endif", "#if defined(MPI_VERSION) && MPI_VERSION >= 2 if (");
    guards("#define D 3\n#if D < 2 || D == 4\n#endif", "#if defined(D) && D >= 2 && D != 4 if (");
    guards("#define D (E + 1)\n#if D\n#endif", "#if defined(D) && !defined(E) if (MPIWEAVE_IS(D, (E + 1)) && ");
    guards("#ifndef T\n#define T {1, 2}\n#endif\nint t[] = T;", "#if defined(T) if (MPIWEAVE_IS((T), ({1, 2})) && ");
    guards("#include <assert.h>\nvoid f(int a) { assert(a >= 1); }", "if (");
    guards("#include <assert.h>\nvoid f(int a) { assert(a = 1); }", "#if !defined(NDEBUG) if (");
}

#[test]
fn a_program_with_its_own_meaning_for_a_name_of_the_headers_gets_no_block() {
    for own in ["#define MPI_Comm_group(a, b) abort()", "int MPI_Initialized(int *it) { return *it = ++size; }"] {
        let source = source(own, "SEND(0);");
        let rewrite = rewrite(&source, CIRCUITS_ONLY, None);
        assert_eq!((rewrite.text, rewrite.refusals), (source, vec![(11, "own-mpi")]));
    }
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
fn without_a_planned_run_peers_that_last_for_an_inner_loop_get_circuits_and_empty_messages_get_none() {
    let barrier = "static void meet(void) {
  for (int by = 1; by < size; by *= 2) MPI_Send(data, 0, MPI_CHAR, (rank + by) % size, 0, MPI_COMM_WORLD); }";
    let body = "while (rand()) { int to = rand() % size; meet();
    for (int i = 0; i < 99; i++) SEND(to); }\n  meet();";
    let code = code(&rewrite(&source(barrier, body), "ocs", None));
    assert_eq!(code.matches("mpiweave_peer(").count(), 1, "{code}");
    assert!(code.contains("mpiweave_peer(MPI_COMM_WORLD, to, 99000000.0);"), "{code}");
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
fn a_table_stands_in_where_code_would_give_the_ports_to_other_peers_than_the_plan() {
    let is_tabled = |body: &str| {
        let code = code(&rewrite(&source("", body), "ocs,switches=1", Some(4)));
        assert_eq!(code.contains("mpiweave_table("), code.contains("mpiweave_size(MPI_COMM_WORLD) != 4"), "{code}");
        code.contains("mpiweave_table(")
    };
    let turns = "for (int n = argc; n < 99; n += n / 2 + 1) {
    MPI_Send(data, 9, MPI_CHAR, (rank + 2) % size, 0, MPI_COMM_WORLD);\n    SEND((rank + 1) % size); }";
    assert!(!is_tabled(turns));
    // No block can tell which of two sizes without a formula is the larger.
    let sized = "for (int n = argc; n < 99; n += n / 2 + 1) for (int by = 1; by < 3; by++)
    MPI_Send(data, n * by * 5000, MPI_CHAR, (rank + by) % size, 0, MPI_COMM_WORLD);";
    assert!(is_tabled(sized));
    // One receiver's port cannot take every sender's circuit.
    assert!(is_tabled("if (rank > 0) SEND(0);"));
}

#[test]
fn empty_messages_get_no_block_of_their_own() {
    let body = "SEND(1);\n  int to; MPI_Bcast(&to, 1, MPI_INT, 0, MPI_COMM_WORLD);
  MPI_Send(data, 0, MPI_CHAR, to, 0, MPI_COMM_WORLD);";
    assert_eq!(code(&rewrite(&source("", body), "ocs", Some(2))).matches("reconfigNetwork").count(), 1);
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

/// The barrier shows in the traffic where each turn ends, so the first of these needs no rehearsal.
#[test]
fn a_block_in_a_loop_gives_way_to_a_table_only_if_its_peers_take_turns() {
    let is_tabled = |peers: u32| {
        let functions =
            format!("static int next(void) {{ static unsigned turn; return (rank + 1 + turn++ % {peers}) % size; }}");
        let body =
            "for (int i = 0; i < 99; i++) { data[i % 2] ^= 1; int to = (next() + data[0] * data[1] * size) % size;
    SEND(to);\n    MPI_Barrier(MPI_COMM_WORLD); }";
        let code = code(&rewrite(&source(&functions, body), "ocs", Some(8)));
        assert_ne!(code.contains("mpiweave_table("), code.contains("mpiweave_peer("), "{code}");
        code.contains("mpiweave_table(")
    };
    assert!(is_tabled(3) && !is_tabled(1));
}

#[test]
fn a_heavy_call_whose_sends_are_not_needed_is_followed_if_it_sets_a_peer() {
    let functions = format!(
        "static int to, sum;\nstatic void prepare(int count) {{ {} if (count > 9) SEND(0); to = (rank + 1) % size; }}\n\
         static void solve(int count) {{ prepare(count);\n  for (int i = 0; i < 99; i++) SEND(to); }}",
        "sum++; ".repeat(2100)
    );
    let code = code(&rewrite(&source(&functions, "solve(argc);"), "ocs", Some(8)));
    assert!(code.contains("reconfigNetwork(1, 4); } solve(argc);"), "{}", code.replace("sum++; ", ""));
}

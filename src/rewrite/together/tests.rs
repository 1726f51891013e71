//! Rules that concern the whole program, and the text that is written. `fixtures/overlap` holds the cases that are run.

use crate::rewrite::Pass;
use crate::rewrite::tests::{Rewrite, rewritten};

const UP: &str = "MPI_Sendrecv(out, 4, MPI_INT, 1, 0, in, 4, MPI_INT, 2, 0, W, MPI_STATUS_IGNORE);";
const DOWN: &str = "MPI_Sendrecv(out, 4, MPI_INT, 2, 0, in + 4, 4, MPI_INT, 1, 0, W, MPI_STATUS_IGNORE);";
const USE: &str = "out[0] += in[0] + in[4];";

/// `step` is the body of the time loop, and starts on line 8.
fn rewrite(globals: &str, step: &str, later: &str) -> Rewrite {
    let source = format!(
        "#include <mpi.h>\n#include <stdio.h>\n#define W MPI_COMM_WORLD\nstatic int in[800], out[800], rank; {globals}\n\
         int main(int argc, char **argv) {{\nMPI_Init(&argc, &argv); MPI_Comm_rank(W, &rank);\n\
         for (int t = 0; t < argc; t++) {{\n{step}\n}}\n{later}\nreturn MPI_Finalize();\n}}\n"
    );
    rewritten(&source, &[Pass::Collectives, Pass::Overlap])
}

fn is_posted(step: &str, later: &str) -> bool {
    rewrite("", step, later).text.contains("MPI_Irecv")
}

#[test]
fn exchanges_stay_apart_where_something_could_tell_their_order() {
    let step = format!("{UP}\n{DOWN}\n{USE}");
    assert!(is_posted(&step, ""));
    assert!(!is_posted(&step, "MPI_Recv(in, 1, MPI_INT, MPI_ANY_SOURCE, 9, W, MPI_STATUS_IGNORE);"));
    for between in [
        "puts(\"up\");",
        "out[9] = MPI_Wtime();",
        "MPI_Barrier(W);",
        "if (in[1]) break;",
        "if (in[1]) MPI_Abort(W, 1);",
    ] {
        assert!(!is_posted(&format!("{UP}\n{between}\n{DOWN}\n{USE}"), ""), "{between}");
    }
}

#[test]
fn exchanges_that_run_once_are_not_worth_an_edit() {
    assert!(!is_posted("", &format!("{UP}\n{DOWN}\n{USE}")));
}

#[test]
fn data_that_is_never_read_is_a_signal_only_if_there_is_output_to_order() {
    let step = format!("{UP}\n{DOWN}");
    assert!(is_posted(&step, "MPI_Barrier(W); puts(\"done\");"));
    assert!(!is_posted(&step, "puts(\"done\");"));
    assert!(!is_posted(&step.replace(", 4, ", ", 0, "), ""));
}

const ONE_BUFFER: &str = "for (int p = 1; p < 99; p++) {\n\
    MPI_Sendrecv(out, 4, MPI_INT, p, 0, in, 4, MPI_INT, p, 0, W, MPI_STATUS_IGNORE);\nout[p + 9] += in[0];\n}";

#[test]
fn spare_buffers_bring_their_headers() {
    let text = rewrite("", ONE_BUFFER, "").text;
    assert!(
        text.contains("#include <stdlib.h>\n#include <string.h>\n") && text.contains("malloc(64 * bytes)"),
        "{text}"
    );
}

#[test]
fn a_header_that_other_builds_lack_is_included_again() {
    let count = |includes: &str| rewrite(includes, ONE_BUFFER, "").text.matches("#include <string.h>").count();
    assert_eq!(count("\n#include <string.h>\n"), 1);
    assert_eq!(count("\n#ifndef QUIET\n#include <string.h>\n#endif\n"), 2);
}

#[test]
fn no_header_is_included_that_takes_a_name_of_the_program() {
    for own in [
        "static int index;",
        "typedef char uint;",
        "\n#ifndef RAND_MAX\n#define RAND_MAX 32767\n#endif\n",
        "\n#ifdef SEEDED\nstatic double random(int seed) { return seed; }\n#endif\n",
    ] {
        assert!(!rewrite(own, ONE_BUFFER, "").text.contains("<stdlib.h>"), "{own}");
    }
}

#[test]
fn a_header_does_not_follow_an_include_between_braces() {
    let text = rewrite("static void idle(void) {\n#include <stddef.h>\n}", ONE_BUFFER, "idle();").text;
    assert!(text.contains("#include <stdio.h>\n#include <stdlib.h>\n"), "{text}");
}

#[test]
fn a_count_with_a_fraction_gets_no_spare_buffer() {
    assert!(!rewrite("", &ONE_BUFFER.replace(", 4, ", ", argc * 0.3, "), "").text.contains("spare"));
}

#[test]
fn a_variable_that_only_a_clause_names_is_not_parted_from_its_loop() {
    let is_parted = |clause: &str| {
        let step = format!(
            "for (int p = 0; p < 9; p++) {{\nint team = 1 + p % 2;\n\
             MPI_Sendrecv(&rank, 1, MPI_INT, p, team, in + p, 1, MPI_INT, p, 0, W, MPI_STATUS_IGNORE);\n\
             {{\n#pragma omp parallel for {clause}\nfor (int i = 0; i < 99; i++) out[i] += in[p];\n}}\n}}"
        );
        rewrite("", &step, "").text.contains("turn++")
    };
    assert!(is_parted("num_threads(2)") && !is_parted("num_threads(team)"));
}

#[test]
fn no_statement_moves_to_where_a_name_means_something_else() {
    let moves = |global: &str, size: &str, local: &str| {
        let text = rewrite(global, &format!("{UP}\nrank += in[0] * {size};\n{local}\n{DOWN}\n{USE}"), "").text;
        text.find("rank += ") > text.find("in + 4")
    };
    for (global, size, local) in [
        ("\n#define SIZE sizeof cell\nchar cell;", "SIZE", "double cell;"),
        ("typedef char cell;", "sizeof(cell)", "typedef double cell;"),
        ("struct cell { char c; };", "sizeof(struct cell)", "struct cell { double d; };"),
    ] {
        assert!(moves(global, size, "") && !moves(global, size, local), "{local}");
    }
}

#[test]
fn a_program_with_its_own_allocator_gets_no_spare_buffer() {
    let text = rewrite("static void free(int block) { out[1] = block; }", ONE_BUFFER, "free(1);").text;
    assert!(!text.contains("spare"), "{text}");
}

#[test]
fn a_loop_with_the_same_peer_in_each_turn_keeps_its_one_buffer() {
    assert!(!rewrite("", &ONE_BUFFER.replace("MPI_INT, p,", "MPI_INT, 1,"), "").text.contains("spare"));
}

#[test]
fn the_array_of_requests_holds_the_turns_of_every_configuration() {
    let step = "for (int p = 0; p < LINKS; p++) MPI_Sendrecv(out, 1, MPI_INT, p, 0, in + p, 1, MPI_INT, p, 0, W, MPI_STATUS_IGNORE);\nout[0] += in[0];";
    let is_bounded = |links: &str| rewrite(links, step, "").text.contains("if (posted == 64)");
    assert!(is_bounded("\n#ifndef LINKS\n#define LINKS 6\n#endif\n") && !is_bounded("enum { LINKS = 6 };"));
}

#[test]
fn a_split_that_costs_more_than_it_hides_is_left_out() {
    let step = |width: u32| {
        format!(
            "static double u[99][{width} + 2], v[99][{width} + 2]; MPI_Datatype c; MPI_Type_vector(99, 1, {width} + 2, MPI_DOUBLE, &c);\n\
             MPI_Recv(u, 1, c, 0, 0, W, MPI_STATUS_IGNORE);\n\
             for (int i = 0; i < 99; i++) for (int j = 1; j <= {width}; j++) v[i][j] = u[i][j - 1];\nout[0] += v[t][1];"
        )
    };
    assert!(rewrite("", &step(40), "").text.contains("done above"));
    assert!(rewrite("", &step(3), "").refusals.contains(&(9, "no-gain")));
}

#[test]
fn fused_collectives_need_every_member_to_make_the_same_change() {
    let pair = "MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, W);\nMPI_Allreduce(out + 1, &rank, 1, MPI_INT, MPI_SUM, W);\nout[0] = in[0] + rank;";
    let is_fused = |later: &str| rewrite("", pair, later).text.contains("values");
    assert!(is_fused("") && !is_fused("if (rank) MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, W);"));
}

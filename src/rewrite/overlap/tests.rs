//! Rules that concern the whole program, and the text that is written. `fixtures/overlap` holds the other cases.

use crate::rewrite::Pass;
use crate::rewrite::tests::{Rewrite, rewritten};

/// `body` starts on line 7.
fn rewrite(before: &str, body: &str) -> Rewrite {
    let source = format!(
        "#include <mpi.h>\n#include <stdio.h>\n#define W MPI_COMM_WORLD\nstatic int in[4], out[4], rank, sum; {before}\n\
         static void work(void) {{ for (int i = 0; i < 9; i++) sum += i; }}\n\
         int main(int argc, char **argv) {{ MPI_Init(&argc, &argv); MPI_Comm_rank(W, &rank);\n{body}\n    \
         return MPI_Finalize() + in[0];\n}}\n"
    );
    rewritten(&source, &[Pass::Overlap])
}

/// The rule that keeps a wait from passing a send, in a program that ends with `later`.
fn rule_at_send(before: &str, later: &str) -> Option<&'static str> {
    let exchange =
        "MPI_Recv(in, 4, MPI_INT, 0, 0, W, MPI_STATUS_IGNORE);\nMPI_Send(out, 4, MPI_INT, 2, 0, W);\nwork();";
    let refusals = rewrite(before, &format!("{exchange}\nsum += in[0];\n{later}")).refusals;
    refusals.into_iter().find(|&(line, _)| line == 7).map(|(_, rule)| rule)
}

#[test]
fn a_wait_passes_a_send_only_if_nothing_can_tell_the_order() {
    let witnesses = [
        "int from = MPI_ANY_SOURCE; MPI_Recv(out, 1, MPI_INT, from, 9, W, MPI_STATUS_IGNORE);",
        "MPI_Recv(out, 1, MPI_INT, -2, 9, W, MPI_STATUS_IGNORE);",
        "MPI_Iprobe(0, 9, W, &sum, MPI_STATUS_IGNORE);",
        "MPI_Rsend(out, 1, MPI_INT, 0, 9, W);",
        "MPI_Request r; int flag; MPI_Irecv(out, 1, MPI_INT, 0, 9, W, &r); MPI_Test(&r, &flag, MPI_STATUS_IGNORE); sum += flag;",
        "MPI_Request r; MPI_Isend(out, 1, MPI_INT, 0, 9, W, &r); MPI_Request_free(&r);",
        "MPI_Win window; MPI_Win_create(out, 16, 4, MPI_INFO_NULL, W, &window);",
        "elsewhere();",
    ];
    for witness in witnesses {
        assert_eq!(rule_at_send("void elsewhere(void);", witness), Some("order-revealed"), "{witness}");
    }
    let harmless = [
        "if (rank == 0) fclose(fopen(argv[1], \"w\"));",
        "fclose(fopen(\"input\", \"r\")); char name[32]; sprintf(name, \"out%d\", rank); fclose(fopen(name, \"w\"));",
        "MPI_Request r; int flag = 0; MPI_Irecv(out, 1, MPI_INT, 0, 9, W, &r); while (!flag) MPI_Test(&r, &flag, MPI_STATUS_IGNORE);",
    ];
    for later in harmless {
        assert_eq!(rule_at_send("", later), None, "{later}");
    }
}

#[test]
fn what_stands_between_a_receive_and_the_work_names_its_rule() {
    let cases = [
        ("puts(\"here\");", "input-output"),
        ("elsewhere();", "unknown-code"),
        ("flag = 1;", "threads"),
        ("MPI_Comm copy; MPI_Comm_dup(W, &copy);", "mpi-call"),
        ("again: sum++; if (sum < argc) goto again;", "control-flow"),
        ("\n#define LATER 1\n", "preprocessor"),
    ];
    for (between, rule) in cases {
        let body = format!("MPI_Recv(in, 4, MPI_INT, 0, 0, W, MPI_STATUS_IGNORE);\n{between}\nwork();");
        assert_eq!(
            rewrite("void elsewhere(void); static volatile int flag;", &body).refusals,
            [(7, rule)],
            "{between}"
        );
    }
}

#[test]
fn a_window_of_memory_may_be_what_the_message_announces() {
    let body = "MPI_Win window; MPI_Win_create(out, 16, 4, MPI_INFO_NULL, W, &window);\n\
                MPI_Recv(in, 4, MPI_INT, 0, 0, W, MPI_STATUS_IGNORE);\nfor (int i = 0; i < 4; i++) sum += out[i];";
    assert_eq!(rewrite("", body).refusals, [(8, "order-revealed")]);
}

#[test]
fn a_subscript_is_unknown_once_a_request_or_another_rank_may_have_written_it() {
    let is_moved = |setup: &str, transfer: &str| {
        let body = format!(
            "int k; MPI_Request r; MPI_Win window; {setup} k = 0; {transfer} int at = k;\n\
             MPI_Recv(&in[3], 1, MPI_INT, 0, 0, W, MPI_STATUS_IGNORE);\nfor (int i = 0; i < 4; i++) sum += in[at];"
        );
        let text = rewrite("", &body).text;
        text.contains("MPI_Irecv") && !text.contains("int overlap")
    };
    assert!(is_moved("", "MPI_Barrier(W);"));
    assert!(!is_moved(
        "MPI_Recv_init(&k, 1, MPI_INT, 0, 1, W, &r);",
        "MPI_Start(&r); MPI_Wait(&r, MPI_STATUS_IGNORE);"
    ));
    assert!(!is_moved("MPI_Win_create(&k, 4, 4, MPI_INFO_NULL, W, &window);", "MPI_Barrier(W);"));
}

#[test]
fn a_post_stays_below_a_wait_where_a_synchronous_sender_could_pass_on_the_news() {
    let is_hoisted = |send: &str| {
        let body = format!(
            "MPI_Request r; MPI_Irecv(out, 1, MPI_INT, MPI_ANY_SOURCE, 0, W, &r); work(); MPI_Wait(&r, MPI_STATUS_IGNORE);\n\
             sum += out[0]; MPI_Recv(in, 1, MPI_INT, 2, 1, W, MPI_STATUS_IGNORE); {send}(in, 1, MPI_INT, 1, 1, W);"
        );
        rewrite("", &body).text.contains("MPI_Irecv(in")
    };
    assert_eq!(["MPI_Send", "MPI_Ssend"].map(is_hoisted), [true, false]);
}

#[test]
fn a_send_does_not_outlast_a_block_on_the_stack() {
    let is_posted = |allocator: &str| {
        let before =
            format!("static void put(void) {{ MPI_Send(__builtin_{allocator}(8000), 2000, MPI_INT, 1, 0, W); }}");
        rewrite(&before, "put();\nfor (int i = 0; i < 9; i++) work();").text.contains("MPI_Isend")
    };
    assert_eq!(["malloc", "alloca"].map(is_posted), [true, false]);
}

#[test]
fn a_status_is_not_found_through_the_pending_buffer() {
    let body = "MPI_Status all[2]; MPI_Recv(in, 1, MPI_INT, 0, 0, W, &all[in[0]]);\nwork();\nsum += all[0].MPI_TAG;";
    assert_eq!(rewrite("", body).refusals, [(7, "buffer-in-use")]);
}

#[test]
fn a_count_in_a_variable_may_reach_into_the_next_field() {
    let is_moved = |count: u32| {
        let body = format!(
            "static struct {{ int a[2], b[2]; }} s; int count = {count};\n\
             MPI_Recv(s.a, count, MPI_INT, 0, 0, W, MPI_STATUS_IGNORE);\nfor (int i = 0; i < 2; i++) sum += s.b[i];"
        );
        rewrite("", &body).text.contains("MPI_Irecv")
    };
    assert_eq!([2, 4].map(is_moved), [true, false]);
}

#[test]
fn a_loop_in_the_other_arm_is_no_work() {
    let body = "if (rank == 1) MPI_Recv(in, 4, MPI_INT, 0, 0, W, MPI_STATUS_IGNORE); else work();\nsum++;";
    assert!(!rewrite("", body).text.contains("MPI_Irecv"));
}

#[test]
fn calls_that_cannot_be_edited_say_so() {
    let receive = "MPI_Recv(in, 4, MPI_INT, 0, 0, W, MPI_STATUS_IGNORE)";
    let rules = |body: String| rewrite("", &body).refusals.into_iter().map(|(_, rule)| rule).collect::<Vec<_>>();
    assert_eq!(rules(format!("#define FETCH {receive}\nFETCH;\nwork();")), ["macro"]);
    assert_eq!(rules(format!("while ({receive} != MPI_SUCCESS) work();")), ["in-expression"]);
    assert_eq!(rules("MPI_Ssend(out, 4, MPI_INT, 0, 0, W);\nwork();".into()), ["other-mode"]);
    assert_eq!(rewrite(&format!("void unused(void) {{ {receive}; }}"), "work();").refusals, [(4, "never-runs")]);
}

#[test]
fn a_post_rises_under_its_guard_and_its_wait_sinks() {
    let body =
        "    work();\n    if (rank > 0) MPI_Recv(in, 4, MPI_INT, rank - 1, 0, W, MPI_STATUS_IGNORE);\n    work();";
    let expected = "    MPI_Request request = MPI_REQUEST_NULL;\n    \
                    if (rank > 0) MPI_Irecv(in, 4, MPI_INT, rank - 1, 0, W, &request);\n    work();\n    work();\n    \
                    MPI_Wait(&request, MPI_STATUS_IGNORE);\n    return";
    let text = rewrite("", body).text;
    assert!(text.contains(expected), "{text}");
}

#[test]
fn a_post_stays_below_a_receive_that_may_want_the_same_message() {
    let pair = |tag: &str| {
        let first = "MPI_Recv(out, 4, MPI_INT, 0, 1, W, MPI_STATUS_IGNORE);\nsum += out[0];";
        let text = rewrite("", &format!("for (int i = 0; i < 4; i++) sum += out[i];\n{first}\nMPI_Recv(in, 4, MPI_INT, 0, {tag}, W, MPI_STATUS_IGNORE);")).text;
        text.contains("MPI_Irecv(in")
    };
    assert_eq!(["2", "1", "MPI_ANY_TAG", "argc - 2"].map(pair), [true, false, false, false]);
}

#[test]
fn a_wait_that_may_not_run_completes_nothing() {
    let first = "MPI_Wait(&request, MPI_STATUS_IGNORE);";
    let is_moved = |early: String| {
        let body = format!(
            "MPI_Request request; int zero = 0;\nMPI_Irecv(in, 4, MPI_INT, 0, 0, W, &request);\n{early}\nsum += out[0];\n\
             MPI_Wait(&request, MPI_STATUS_IGNORE); /* last */\nsum += in[0];\nwork();"
        );
        !rewrite("", &body).text.contains("MPI_STATUS_IGNORE); /* last */\nsum += in[0];")
    };
    assert!(is_moved(format!("{first}\nsum += in[1];")));
    for guard in
        ["if (0) {}", "if (zero) {}", "if (!zero) sum++; else {}", "if (rank) {}", "switch (rank) { case 1: {} }"]
    {
        assert!(!is_moved(guard.replace("{}", &format!("{{ {first} sum += in[1]; }}"))), "{guard}");
    }
}

#[test]
fn a_value_and_its_low_half_may_take_different_branches() {
    let is_waited_first = |test: &str| {
        let body = format!(
            "long wide = (long)argc << 32; int low = wide;\nif (wide != 0) MPI_Recv(in, 4, MPI_INT, 0, 0, W, MPI_STATUS_IGNORE);\n\
             work();\nif ({test} == 0) sum += in[1];\nwork();"
        );
        let text = rewrite("", &body).text;
        text.find("MPI_Wait").is_none_or(|wait| Some(wait) < text.find("sum += in[1]"))
    };
    assert!(is_waited_first("low") && is_waited_first("(int)wide"));
}

#[test]
fn a_post_goes_above_eight_loops_and_no_more() {
    let body =
        format!("{}MPI_Recv(in, 4, MPI_INT, 0, 0, W, MPI_STATUS_IGNORE);\nsum += in[0];", "work();\n".repeat(11));
    let text = rewrite("", &body).text;
    assert_eq!(text.split_once("MPI_Irecv").unwrap().1.matches("work();").count(), 8, "{text}");
}

#[test]
fn labels_in_many_callees_cost_no_more_than_their_number() {
    let step = "static void step(int *x) { if (x[0]) { if (x[1]) goto end; x[2] = 1; end: x[3] = 2; } }";
    let source = format!(
        "#include <mpi.h>\n{step}\nint main(int argc, char **argv) {{\nint x[4] = {{argc}}, in;\n{}\n\
         MPI_Recv(&in, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);\nwhile (x[0] < 9) x[0]++;\nreturn in;\n}}\n",
        "if (x[0] > 1) step(x);\n".repeat(40)
    );
    assert!(crate::rewrite::tests::rewritten(&source, &[Pass::Overlap]).text.contains("MPI_Irecv"));
}

/// The summary of `rest` writes all of `cells`. Only a full walk shows which part.
#[test]
fn a_call_late_in_a_long_function_is_followed_if_its_summary_is_in_the_way() {
    let rest = |first: u32| {
        let filler = "sum += out[1]; ".repeat(30);
        format!(
            "static int cells[99]; static void rest(void) {{ {filler} for (int i = {first}; i < 99; i++) cells[i]++; }}"
        )
    };
    let receive = "MPI_Recv(cells, 4, MPI_INT, 0, 0, W, MPI_STATUS_IGNORE);\nrest();\nsum += cells[0];";
    let body = format!("{}\n{receive}", "sum += out[0]; ".repeat(900));
    assert!(rewrite(&rest(4), &body).text.contains("MPI_Irecv(cells"));
    assert_eq!(rewrite(&rest(3), &body).refusals, rewrite(&rest(3), &format!("\n{receive}")).refusals);
}

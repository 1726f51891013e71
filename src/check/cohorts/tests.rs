//! Holds a check in cohorts to that with a lane for each rank.

use super::super::orders;
use super::*;
use crate::evaluate::{EvaluationOptions, LIBRARY, Observer};
use crate::front;

fn summary(verdict: &Verdict) -> Vec<String> {
    let fault = |it: &Fault| format!("{:?} {:?} {:?}", it.rule, it.place, it.ranks.to_vec());
    let omissions = verdict.omissions.iter().map(|it| format!("{:?}", it.place));
    let mut lines = Vec::from_iter(verdict.faults.iter().map(fault).chain(omissions));
    lines.sort();
    lines
}

/// The number of findings and omissions, and whether cohorts give them.
#[track_caller]
fn compare_source(source: &str, size: u32) -> (usize, bool) {
    let input = front::Input { library: Some(LIBRARY), ..front::Input::of_source(source) };
    let (program, options) = (front::load(&input).unwrap().program, EvaluationOptions::new(size));
    let expected = summary(&orders::explore(&program, &options).unwrap());
    let observed = Observer::new(&program, &options).unwrap().observe_cohorts();
    let found = observed.and_then(|(history, cohorts)| verdict(history, &cohorts));
    found.iter().for_each(|found| assert_eq!(summary(found), expected, "at {size} ranks:\n{source}"));
    (expected.len(), found.is_some())
}

#[track_caller]
fn compare(body: &str, size: u32) -> (usize, bool) {
    let source = format!(
        "#include <mpi.h>\n#include <stdlib.h>\n#include <string.h>\n#define W MPI_COMM_WORLD\n#define S MPI_STATUS_IGNORE\n\
         static int out[64], in[64], rank, size;\n\
         static int ring(int by) {{ return (rank + by + 4 * size) % size; }}\n\
         static int line(int by) {{ return rank + by < 0 || rank + by >= size ? MPI_PROC_NULL : rank + by; }}\n\
         int main(void) {{\n MPI_Request r[2]; MPI_Init(0, 0); MPI_Comm_rank(W, &rank); MPI_Comm_size(W, &size);\n\
         {body}\n MPI_Finalize(); return 0; }}\n"
    );
    compare_source(&source, size)
}

/// Mostly right, and otherwise wrong in one detail.
fn exchange(random: &mut fastrand::Rng) -> String {
    let (shape, by) = (random.choice(["ring", "line"]).unwrap(), random.choice([1, -1, 2, -3]).unwrap());
    let mut slip = |right: &str, wrong: &str| if random.u32(..25) == 0 { wrong } else { right }.to_owned();
    let send = format!("out, {}, MPI_INT, {shape}({by}), {}, W", slip("4", "rank == 7 ? 9 : 4"), slip("1", "rank % 2"));
    let from = slip(&format!("{shape}({})", -by), &format!("{shape}({by})"));
    let receive = format!("in, 8, {}, {from}, 1, W", slip("MPI_INT", "MPI_UNSIGNED"));
    let (touch, only) = (slip("", "if (rank % 5 == 0) in[1] = 2;"), slip("", "if (rank != 3)"));
    let step = match random.u32(..8) {
        0 => format!("MPI_Recv({receive}, S); MPI_Send({send});"),
        1 => format!("MPI_Send({send}); MPI_Recv({receive}, S);"),
        2 => format!("if (rank % 2) MPI_Ssend({send}); MPI_Recv({receive}, S); if (rank % 2 == 0) MPI_Ssend({send});"),
        3 => format!("MPI_Irecv({receive}, r); {only} MPI_Barrier(W); MPI_Send({send}); MPI_Wait(r, S);"),
        4 => format!("MPI_Isend({send}, r); MPI_Bcast(in, 2, MPI_INT, 5, W); MPI_Recv({receive}, S); MPI_Wait(r, S);"),
        5 => format!(
            "MPI_Ibarrier(W, r); MPI_Irecv({receive}, r + 1); MPI_Wait(r, S); MPI_Send({send}); MPI_Wait(r + 1, S);"
        ),
        _ => format!("MPI_Irecv({receive}, r); {only} MPI_Isend({send}, r + 1); {touch} MPI_Waitall(2, r, S);"),
    };
    if random.bool() { step } else { format!("for (int i = 0; i < 50; i++) {{ {step} }}") }
}

#[test]
fn random_exchanges_get_the_verdict_of_single_ranks() {
    let (mut settled, mut faulty) = (0, 0);
    for seed in 0..60 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (findings, is_settled) = compare(&[exchange(random), exchange(random)].join("\n"), random.u32(8..40));
        (settled, faulty) = (settled + usize::from(is_settled), faulty + usize::from(findings > 0));
    }
    assert!(settled >= 15 && faulty >= 15, "cohorts settle {settled} runs, and {faulty} have findings");
}

#[test]
fn meshes_and_pipelines_need_no_single_ranks() {
    let sweep = "int x = rank % 8, y = rank / 8;
        for (int step = 0; step < 100; step++) {
            if (x > 0) MPI_Recv(in, 1, MPI_INT, rank - 1, 0, W, S);
            if (y < size / 8 - 1) MPI_Recv(in, 1, MPI_INT, rank + 8, 0, W, S);
            if (x < 7) MPI_Send(out, 1, MPI_INT, rank + 1, 0, W);
            if (y > 0) MPI_Send(out, 1, MPI_INT, rank - 8, 0, W);
        }";
    assert_eq!(compare(sweep, 64), (0, true));
    assert_eq!(compare_source(include_str!("../../../fixtures/syn/main.c"), 216), (0, true));
    let leak = "int dims[2] = {0, 0}, periods[2] = {1, 0}, at[2], from, to; MPI_Comm grid;
        MPI_Dims_create(size, 2, dims); MPI_Cart_create(W, 2, dims, periods, 0, &grid);
        MPI_Cart_coords(grid, rank, 2, at); MPI_Cart_rank(grid, at, &to); MPI_Cart_shift(grid, 1, 1, &from, &to);
        MPI_Sendrecv(out, 1, MPI_INT, to, 0, in, 1, MPI_INT, from, 0, grid, S);
        MPI_Gather(out, 1, MPI_INT, in, 1, MPI_INT, 9, grid);";
    assert_eq!(compare(leak, 64), (1, true));
    assert_eq!(compare("MPI_Datatype it; if (rank > 8) MPI_Type_contiguous(2, MPI_INT, &it);", 64), (1, true));
}

#[test]
fn what_cohorts_would_hide_is_left_to_single_ranks() {
    let bodies = [
        "MPI_Gather(out, 2, MPI_INT, in, 2, MPI_INT, 9, W);",
        "MPI_Reduce_scatter_block(out, in, 2, MPI_INT, MPI_SUM, W);",
        "MPI_Bcast(in, 1, MPI_INT, size, W);",
        "MPI_Sendrecv(out, rank + 2, MPI_INT, ring(1), 0, in, 64, MPI_INT, ring(-1), 0, W, S);",
        "if (rank > 0) MPI_Send(out, 1, MPI_INT, 0, 0, W); else MPI_Recv(in, 1, MPI_INT, 1, 0, W, S);",
        "if (rank * rank % 11 == 3) MPI_Abort(W, 1);",
        "MPI_Type_contiguous(40 - rank, MPI_INT, (MPI_Datatype[1]){0});",
        "MPI_Irecv(in + 40, 1, MPI_INT, ring(1), 0, W, r); in[rank] = 1; MPI_Send(out, 1, MPI_INT, ring(-1), 0, W); MPI_Wait(r, S);",
        "MPI_Irecv(in + 9, 1, MPI_INT, ring(1), 0, W, r); memset(in, 0, rank); MPI_Send(out, 1, MPI_INT, ring(-1), 0, W); MPI_Wait(r, S);",
        "int *all = malloc(400 - 4 * rank); MPI_Bcast(all, 60, MPI_INT, 0, W);",
        "if (rank > 8) MPI_Comm_dup(MPI_COMM_SELF, (MPI_Comm[1]){0});",
        "if (MPI_Wtime() > 9) MPI_Barrier(W);",
        "for (int i = 0; i < 90; i++) MPI_Isend(out, 1, MPI_INT, ring(1), 0, W, r), MPI_Request_free(r);
         for (int i = 0; i < 80; i++) MPI_Recv(in, 1, MPI_INT, ring(-1), 0, W, S);",
    ];
    for body in bodies {
        let (findings, is_settled) = compare(body, 64);
        assert!(findings > 0 && !is_settled, "{body}");
    }
}

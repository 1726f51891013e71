//! Holds evaluation in cohorts to that with a lane for each rank.

use std::collections::BTreeMap;

use super::*;
use crate::evaluate::machine::{Caches, run_pass};
use crate::evaluate::{self, EvaluationOptions, LIBRARY, prepare};
use crate::front;
use crate::ir::Program;
use crate::traffic::{Expansion, Known, Matrix, WorldRank};

/// `None` unless cohorts lose nothing.
fn in_cohorts(program: &Program, options: &EvaluationOptions) -> Option<(Traffic, usize)> {
    let ((mut setting, main), mut caches) = (prepare(program, options).ok()?, Caches::default());
    let (traffic, legend, loss) = run_in_cohorts(&mut setting, &mut |run| run_pass(run, &mut caches, main, &mut None))?;
    (loss == Loss::Nothing).then(|| (spread(traffic, &legend, options.ranks), legend.ranks.len()))
}

type PairTotals = (WorldRank, WorldRank, [Option<u64>; 2]);
/// A receiver, its sender, the tag and the bytes.
type PostedReceive = (WorldRank, Option<WorldRank>, Option<i32>, Option<u64>);

/// The totals without their causes, whose numbers differ.
fn totals(matrix: Matrix) -> (Vec<PairTotals>, Vec<WorldRank>) {
    let pairs = matrix.pairs.iter().map(|it| (it.source, it.destination, [it.messages, it.bytes].map(Known::ok)));
    (pairs.collect(), matrix.anywhere.iter().map(|it| it.0).collect())
}

/// How often each rank posts each receive.
fn receives(traffic: &Traffic) -> BTreeMap<PostedReceive, Option<u64>> {
    let mut all = BTreeMap::new();
    traffic.visit(|event, times| {
        let Action::Receive(it) = &event.action else { return };
        for (lane, &rank) in event.ranks.iter().enumerate() {
            let key = (rank, it.peer.at(lane).ok(), *it.tag.at(lane), it.bytes.at(lane).ok());
            let total = all.entry(key).or_insert(Some(0));
            *total = total.zip(times.ok()).map(|(total, times)| total + times);
        }
    });
    all
}

/// The number of cohorts at each size, where they lose nothing.
#[track_caller]
fn compare(source: &str, sizes: &[u32]) -> Vec<Option<usize>> {
    let input = front::Input { library: Some(LIBRARY), ..front::Input::of_source(source) };
    let program = front::load(&input).unwrap().program;
    let at_size = |&size: &u32| {
        let options = EvaluationOptions::new(size);
        let (ours, cohorts) = in_cohorts(&program, &options)?;
        let theirs = evaluate::run(&program, &options).unwrap();
        // Cohorts do not match messages, so a program that cannot complete may give anything.
        if theirs.findings.is_empty() {
            let [found, expected] = [&ours, &theirs].map(|it| totals(it.matrix(Expansion::Tree, |_| true)));
            assert!(found == expected && receives(&ours) == receives(&theirs), "at {size} ranks:\n{source}");
        }
        Some(cohorts)
    };
    sizes.iter().map(at_size).collect()
}

fn program(body: &str) -> String {
    format!(
        "#include <mpi.h>\n#include <string.h>\nstatic char data[4096];\nstatic int rank, size;\n\
         static void post(int to, int bytes) {{\n MPI_Request it;\n\
         MPI_Isend(data, bytes, MPI_CHAR, to, 0, MPI_COMM_WORLD, &it); MPI_Request_free(&it); }}\n\
         static void add(void *in, void *sum, int *count, MPI_Datatype *type) {{ *(int *)sum += *(int *)in; }}\n\
         int main(void) {{\n MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank); MPI_Comm_size(MPI_COMM_WORLD, &size);\n\
         {body}\n MPI_Finalize(); return 0; }}\n"
    )
}

fn expression(random: &mut fastrand::Rng, depth: u32) -> String {
    if depth == 0 {
        return random.choice(["rank", "rank", "it.near[0]", "it.near[1]", "it.far", "size", "3"]).unwrap().into();
    }
    let [left, right] = [depth - 1, random.u32(..depth)].map(|depth| expression(random, depth));
    let number = random.i32(1..13);
    match random.u32(..9) {
        8 => format!("(int[]){{2, 0, {number}, 1}}[{left} & 3]"),
        0 => format!("({left} {} {right})", random.choice(["+", "-", "<", "==", "&&"]).unwrap()),
        1 => format!("({left} > {number} ? {right} : {left})"),
        2 => format!("(int)({}){left}", random.choice(["unsigned", "long", "unsigned char", "short"]).unwrap()),
        _ => {
            format!("({left} {} {number})", random.choice(["+", "-", "*", "/", "%", "&", "|", "^", "/", "%"]).unwrap())
        }
    }
}

fn statement(random: &mut fastrand::Rng) -> String {
    let [first, second] = [2, 1].map(|depth| expression(random, depth));
    let place = random.choice(["it.near[0]", "it.near[1]", "it.far"]).unwrap();
    let send = format!("post(({first} % size + size) % size, {second} < 0 ? 1 : {second} % 4096);");
    match random.u32(..10) {
        9 => format!("switch ({second} % 3) {{ case 1: {place} = 1 << (rank & 3); case 2: {send} }}"),
        0 | 1 => format!("{place} = {first} % 1000;"),
        2 => "copy = it; memcpy(it.near, &copy.near[1], sizeof(int)); it.near[1] = copy.near[0];".into(),
        3 => format!("if ({second} % 3) {{ {send} }}"),
        4 => format!("for (int i = 0; i < 40; i++) {{ {send} }}"),
        5 => format!("MPI_Bcast(it.near, 2, MPI_INT, size / {}, MPI_COMM_WORLD);", random.u32(2..5)),
        6 => {
            let op = random.choice(["SUM", "MAX", "MIN", "BOR"]).unwrap();
            format!(
                "MPI_Allreduce(MPI_IN_PLACE, it.near, 2, MPI_INT, MPI_{op}, MPI_COMM_WORLD); it.near[0] %= 999; it.near[1] %= 999;"
            )
        }
        _ => send,
    }
}

#[test]
fn random_arithmetic_gives_each_rank_the_same_traffic() {
    let mut compared = 0;
    for seed in 0..40 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let body: Vec<String> = (0..5).map(|_| statement(random)).collect();
        let state = "struct { int near[2]; long far; } it = {{rank - 1, rank + 1}, 2L * rank}, copy;";
        let source = program(&format!("{state}\n{}\npost(0, it.near[0] < 0 ? 0 : it.near[0]);", body.join("\n")));
        compared += compare(&source, &[random.u32(2..20), random.u32(20..100)]).iter().flatten().count();
    }
    assert!(compared >= 50, "only {compared} of 80 runs fall into cohorts");
}

#[test]
fn a_mesh_takes_as_many_cohorts_at_any_size() {
    let grid = "int dims[2] = {0, 0}, periods[2] = {1, 0}, at[2], from, to; MPI_Comm grid; MPI_Request requests[2];
        MPI_Dims_create(size, 2, dims); MPI_Cart_create(MPI_COMM_WORLD, 2, dims, periods, 0, &grid);
        for (int axis = 0; axis < 2; axis++) {
            MPI_Cart_shift(grid, axis, 1, &from, &to);
            MPI_Recv_init(data, 8, MPI_CHAR, from, axis, grid, &requests[0]);
            MPI_Send_init(data + 8, 8, MPI_CHAR, to, axis, grid, &requests[1]);
            for (int step = 0; step < 1000; step++) { MPI_Startall(2, requests); MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); }
        }
        MPI_Cart_coords(grid, rank, 2, at); at[0] -= 2; MPI_Cart_rank(grid, at, &to); post(to, at[1]);";
    for source in [&program(grid), include_str!("../../../fixtures/syn/main.c")] {
        let cohorts = compare(source, &[729, 1728]);
        assert!(cohorts[0].is_some() && cohorts[0] == cohorts[1], "{cohorts:?}");
    }
}

#[test]
fn what_cohorts_cannot_follow_is_left_to_single_ranks() {
    let bodies = [
        "post(rank * rank % size, 1);",
        "post(rank + 1, 1);",
        "int got; MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &got, 1, MPI_INT, (rank + size - 1) % size, 0,
             MPI_COMM_WORLD, MPI_STATUS_IGNORE); post(0, got);",
        "int one = 1, before; MPI_Scan(&one, &before, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); post(0, before);",
        "double one = 1, all; MPI_Allreduce(&one, &all, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); post(0, all);",
        "int one = 1, all; MPI_Allreduce(&one, &all, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF); post(0, all);",
        "MPI_Comm row; MPI_Comm_split(MPI_COMM_WORLD, rank / 8, 0, &row); MPI_Barrier(row); post(0, 1);",
        "MPI_Op op; int one = 1, all; MPI_Op_create(add, 1, &op);
             MPI_Allreduce(&one, &all, 1, MPI_INT, op, MPI_COMM_WORLD); post(all % size, 1);",
        "if (rank == 5) MPI_Abort(MPI_COMM_WORLD, 1); post(0, 1);",
    ];
    for body in bodies {
        assert_eq!(compare(&program(body), &[64]), [None], "{body}");
    }
}

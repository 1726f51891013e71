//! Holds a pass that skims and goes back, as a long one does, to one that runs everything.

use std::collections::BTreeMap;

use super::*;
use crate::front;
use crate::traffic::{Expansion, Matrix};

const RANKS: u32 = 12;

const PRELUDE: &str = "#include <mpi.h>
#include <stdlib.h>
#include <string.h>
static int rank, size, turns = 9, table[4], hidden;
static char out[8], in[8];
struct link { int peer, bytes; struct link *next; } *links;
static int near(int step) { return (rank + step + 4 * size) % size; }
static void post(int to) {
  MPI_Request it;
  MPI_Isend(out, 8, MPI_CHAR, to, 0, MPI_COMM_WORLD, &it), MPI_Wait(&it, MPI_STATUS_IGNORE);
}
static void add(struct link **list, int peer) {
  struct link *new = malloc(sizeof *new);
  new->peer = peer, new->next = *list, *list = new;
}
static void cycle(int level) {
  for (int n = 0; n < turns; n++) post(table[level]);
  if (level < 3) cycle(level + 1);
}
static void copies(void) {
  int count = 0;
  for (struct link *it = links; it; it = it->next) count++;
  struct link *all = malloc(count * sizeof(struct link)), *own = all;
  for (struct link *it = links; it; it = it->next) own->peer = it->peer, own++->bytes = 8;
  for (int n = 0; n < count; n++) post(all[n].peer);
  free(all);
}
#define STEPS for (int step = 0; step < turns; step++) for (int inner = 0; inner < turns; inner++)
int main(void) {
  MPI_Init(0, 0), MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
  table[0] = near(1), table[1] = near(2), table[2] = near(3), table[3] = near(4);
  add(&links, near(-1)), add(&links, near(-2));
";

/// The matrix of point-to-point messages, and the number of passes.
fn predict(body: &str, is_taken_for_long: bool) -> (Matrix, u32) {
    let source = format!("{PRELUDE}{body}\nreturn MPI_Finalize();\n}}\n");
    let input = front::Input { library: Some(LIBRARY), ..front::Input::of_source(&source) };
    let (program, options) = (front::load(&input).unwrap().program, EvaluationOptions::new(RANKS));
    let ((setting, main), mut caches, mut passes) = (prepare(&program, &options).unwrap(), Caches::default(), 0);
    let traffic = cohorts::run(PassSetting { is_taken_for_long, ..setting }, &mut |run| {
        passes += 1;
        run_pass(run, &mut caches, main, &mut None)
    });
    let traffic = traffic.unwrap();
    (traffic.matrix(Expansion::Tree, |site| traffic.sites[site].operation.to_lowercase().contains("send")), passes)
}

/// Checks that a long pass says nothing wrong. Gives the pairs that it has too many, unless it has lost a peer.
#[track_caller]
fn spurious_pairs(body: &str) -> Option<usize> {
    let [(exact, _), (long, _)] = [false, true].map(|is_long| predict(body, is_long));
    assert!(exact.anywhere.is_empty() && exact.pairs.iter().all(|it| it.messages.is_ok()), "{body}");
    long.anywhere.is_empty().then_some(())?;
    let mut found = BTreeMap::from_iter(long.pairs.iter().map(|it| ((it.source, it.destination), it.messages.ok())));
    for pair in &exact.pairs {
        let messages = found.remove(&(pair.source, pair.destination));
        assert!([Some(None), Some(pair.messages.ok())].contains(&messages), "{pair:?} is {messages:?} in\n{body}");
    }
    assert!(found.values().all(Option::is_none), "{body}");
    Some(found.len())
}

#[test]
fn a_skim_finds_just_the_peers_that_tables_lists_and_conditions_give() {
    let bodies = [
        "STEPS post(table[inner % 4]);",
        "STEPS cycle(0);",
        "STEPS copies();",
        "STEPS if (rank % 3 == 0) post(near(1)); else if (rank > 6) post(0);",
        "STEPS post(step > 3 ? near(2) : MPI_PROC_NULL);",
        "STEPS { int to = near(1); if (inner == 5) to = near(5); post(to); }",
        "STEPS { post(table[0]); if (step == 7) table[0] = near(7); }",
        "STEPS { post(links->peer); add(&links, table[3]); }",
    ];
    for body in bodies {
        assert_eq!(spurious_pairs(body), Some(0), "{body}");
        assert!(predict(body, true).0.pairs.iter().all(|it| it.messages.is_err()), "it was not skimmed:\n{body}");
    }
}

#[test]
fn a_skim_misses_no_change_to_a_peer() {
    let changes = [
        "table[0] = near(step);",
        "table[0] = (table[0] + 1) % size;",
        "memcpy(table, table + 1, sizeof(int));",
        "memset(table, 0, 4);",
        "*(char *)table = near(5);",
        "*(long *)table = near(5);",
        "{ struct link copy = *links; table[0] = copy.peer; }",
        "MPI_Bcast(table, 1, MPI_INT, 3, MPI_COMM_WORLD);",
        "MPI_Allreduce(table + 1, table, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);",
        "MPI_Sendrecv_replace(table, 1, MPI_INT, near(1), 1, near(-1), 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);",
        "MPI_Comm_rank(MPI_COMM_WORLD, table);",
        "table[0] = abs(table[2]);",
        "{ int *heap = calloc(size, sizeof *heap); table[0] = heap[step]; }",
        "{ int *place = step == 4 ? table : &hidden; *place = near(6); }",
    ];
    for change in changes {
        spurious_pairs(&format!("STEPS {{ post(table[0]); {change} }}"));
        spurious_pairs(&format!("STEPS {{ post(table[1]); {change} }} post(table[0]);"));
    }
    spurious_pairs(
        "int *own = table, *all[12]; STEPS { post(table[1]); MPI_Allgather(&own, 8, MPI_BYTE, all, 8, MPI_BYTE, MPI_COMM_WORLD);
         *all[rank] = near(5); } post(table[0]);",
    );
    spurious_pairs(
        "int *own = table, *got = &hidden; MPI_Send(&own, 8, MPI_BYTE, rank, 1, MPI_COMM_WORLD); STEPS post(table[1]);
         MPI_Recv(&got, 8, MPI_BYTE, rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE); *got = near(5); post(table[0]);",
    );
    spurious_pairs(
        "MPI_Request it; MPI_Irecv(table, 1, MPI_INT, near(-3), 1, MPI_COMM_WORLD, &it);
         MPI_Send(table + 3, 1, MPI_INT, near(3), 1, MPI_COMM_WORLD); table[3] = 0;
         STEPS { MPI_Wait(&it, MPI_STATUS_IGNORE); post(near(0) == 99 ? 0 : table[0]); }",
    );
}

#[test]
fn collectives_that_a_skim_lacks_still_carry_data_after_it() {
    let body = "double sum = 0; STEPS { post(table[0]); MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }
        hidden = near(5); MPI_Bcast(&hidden, 1, MPI_INT, 0, MPI_COMM_WORLD); post(hidden);";
    assert_eq!(spurious_pairs(body), Some(0));
    assert_eq!(spurious_pairs(&body.replace("post(table[0]);", "post(table[0]); if (step > 20) exit(0);")), Some(0));
}

#[test]
fn a_long_pass_goes_back_for_a_peer_instead_of_starting_again() {
    let body = "post(near(1)); for (int n = 0; n < 30000; n++) hidden = (hidden * 5 + n) % 7; post(near(hidden));";
    assert_eq!(spurious_pairs(body), Some(0));
    assert!(predict(body, false).1 > 1 && predict(body, true).1 == 1);
}

#[test]
fn a_long_pass_goes_back_to_before_a_race() {
    let body = "MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0) { MPI_Recv(&hidden, 1, MPI_INT, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE); post(hidden); }
        if (rank == 1) MPI_Send(&rank, 1, MPI_INT, 0, 1, MPI_COMM_WORLD);
        STEPS MPI_Send(&rank, 1, MPI_INT, 0, 1, MPI_COMM_WORLD);";
    let (matrix, _) = predict(body, true);
    assert_eq!(Vec::from_iter(matrix.anywhere.iter().map(|it| it.0.0)), [0]);
}

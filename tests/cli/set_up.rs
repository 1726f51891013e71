//! Set-up that would cost as much as ranks times its own length, if each rank did it for itself.

use crate::support::Project;

/// With the least effort, each rank is predicted to send one message, to the rank that is `step` further on.
#[track_caller]
fn check_shift(text: &str, ranks: u32, step: u32, bytes: u32) {
    let project = Project::with(&[("main.c", text)]);
    let ran = project.mpiweave(&format!("matrix main.c --ranks {ranks} --effort quick --format csv")).ok();
    let expected = (0..ranks).map(|rank| format!("{rank},{},1,{bytes}", (rank + step) % ranks));
    assert!(ran.stdout.lines().skip(1).eq(expected), "{:.200}{}", ran.stdout, ran.stderr);
}

#[test]
fn the_root_and_the_others_each_keep_a_table_of_their_own() {
    let text = r#"#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
struct entry { char *name; int value; struct entry *next; };
static struct entry *table;
static void add(const char *line) {
  struct entry *new = malloc(sizeof *new), **end = &table;
  char name[32];
  sscanf(line, "%31s %d", name, &new->value);
  new->name = strdup(name), new->next = NULL;
  while (*end) end = &(*end)->next;
  *end = new;
}
static int get(const char *name) {
  for (struct entry *it = table; it; it = it->next) if (!strcmp(it->name, name)) return it->value;
  exit(1);
}
int main(int argc, char **argv) {
  int rank, size, stride = 0;
  char line[64] = "", data[8];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (int n = 0; n < 60; n++) {
    if (rank == 0) sprintf(line, "key%d %d", n, n), add(line);
    MPI_Bcast(line, 64, MPI_CHAR, 0, MPI_COMM_WORLD);
    if (rank != 0) add(line);
  }
  for (int n = 0; n < 600; n++) sprintf(line, "key%d", n % 60), stride += get(line);
  MPI_Comm ring;
  MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &ring);
  int to = (rank + stride) % size, from = (rank + size - stride % size) % size;
  MPI_Sendrecv_replace(data, 8, MPI_CHAR, to, 0, from, 0, ring, MPI_STATUS_IGNORE);
  return MPI_Finalize();
}
"#;
    check_shift(text, 4096, 10 * (0..60).sum::<u32>(), 8);
}

#[test]
fn each_rank_searches_all_boxes_for_its_own() {
    let text = "#include <mpi.h>
#include <stdlib.h>
int me, size;
int main(int argc, char **argv) {
  char data[8];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  int *owner = malloc(size * sizeof *owner), mine = -1;
  for (int box = 0; box < size; box++) owner[box] = box * 7L % size;
  for (int box = 0; box < size; box++) if (owner[box] == me) mine = box;
  int to = owner[(mine + 1) % size], from = owner[(mine + size - 1) % size];
  MPI_Sendrecv_replace(data, 8, MPI_CHAR, to, 0, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return MPI_Finalize();
}
";
    check_shift(text, 10_000, 7, 8);
}

#[test]
fn the_rows_of_a_large_field_are_not_allocated_one_by_one() {
    let text = "#include <mpi.h>
#include <stdlib.h>
struct block { int peer; double ****cells; } *blocks;
int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  blocks = malloc(500 * sizeof *blocks);
  for (int n = 0; n < 500; n++) {
    blocks[n].peer = (rank + n) % size;
    blocks[n].cells = malloc(40 * sizeof(double ***));
    for (int v = 0; v < 40; v++) {
      blocks[n].cells[v] = malloc(20 * sizeof(double **));
      for (int i = 0; i < 20; i++) {
        blocks[n].cells[v][i] = malloc(20 * sizeof(double *));
        for (int j = 0; j < 20; j++) blocks[n].cells[v][i][j] = calloc(20, sizeof(double));
      }
    }
  }
  double *row = blocks[9].cells[0][0][0];
  MPI_Sendrecv_replace(row, 20, MPI_DOUBLE, blocks[497].peer, 0, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return MPI_Finalize();
}
";
    check_shift(text, 4, 497, 160);
}

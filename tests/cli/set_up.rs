//! Set-up that would cost as much as ranks times its own length, if each rank did it for itself.

use std::collections::BTreeSet;

use crate::support::{Mpi, Project};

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

/// Each rank finds its own sites among all, and its neighbour from the last of them.
#[test]
fn each_rank_goes_over_all_sites_for_its_own() {
    let text = "#include <mpi.h>
#include <stdlib.h>
int side = 512, own[2];
struct site { short x, y; double field[30]; } *sites;
static int me(void) { int rank; MPI_Comm_rank(MPI_COMM_WORLD, &rank); return rank; }
static int owner(int x, int y) { return x / own[0] + side / own[0] * (y / own[1]); }
int main(int argc, char **argv) {
  int size, count = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  own[0] = own[1] = 16;
  sites = malloc(256 * sizeof *sites);
  for (short y = 0; y < side; y++)
    for (short x = 0; x < side; x++)
      if (owner(x, y) == me()) sites[count].x = x, sites[count].y = y, count++;
  int to = owner(sites[count - 1].x, (sites[count - 1].y + 1) % side);
  MPI_Sendrecv_replace(sites->field, 2, MPI_DOUBLE, to, 0, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return MPI_Finalize();
}
";
    check_shift(text, 1024, 32, 16);
}

#[test]
fn the_loops_of_a_search_may_have_several_counters() {
    let text = "#include <mpi.h>
int place[32][64];
int main(int argc, char **argv) {
  int me, size, i, j, n, to = -1;
  char data[8];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (n = 0; n < size; n++) place[n / 64][n % 64] = n * 5 % size;
  for (n = i = 0; i < 32; i++)
    for (j = 0; j < 64; j++, n++)
      if (place[i][j] == me)
        for (int step = 0; step < 3000; step++) to = (n + step % 2) * 5 % size;
  MPI_Sendrecv_replace(data, 8, MPI_CHAR, to, 0, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return MPI_Finalize();
}
";
    check_shift(text, 2048, 5, 8);
}

/// Each search notes what it sees, and each rank then sends as many bytes as its notes come to.
#[test]
fn skipping_idle_turns_changes_nothing_that_a_run_sees() {
    let searches = [
        "for (j = 0; j < 9; j++) for (i = 0; i < n; i++) if (owner(i, j) == rank()) see(i * j);",
        "for (j = 90; j > 0; j -= 7) for (i = n; i >= -3; i -= 2) if (owner(i + 3, j) != me) continue; else see(i + j);",
        "for (j = 0; j < 20; j++) for (i = 0; i < j; i++) if (owner(i, j) == me) see(i * j);",
        "for (k = j = 0; j < 9; j++) for (i = 0; i < n; i++, k += 3) if (table[k % 90] == me) see(k);",
        "for (i = 0; i < 90; i++) if (table[i] == me) see(i), table[(i + 5) % 90] = me;",
        "for (i = 0; i < 90; i++) if (table[i] == me) see(i), i += me;",
        "for (i = 0, k = me; i < 90; i++) if (table[i] == k) see(i), k = (k + 1) % size;",
        "for (j = 0; j < 9; j++) for (i = 0; i < n; i++) if (owner(i, j) == me) see(i), n -= n > 15;",
        "for (j = 0; j < 9; j++) for (i = 0; i < n; i++) if (owner(i, j) == me && i > 8) { see(i); break; }",
        "for (j = 0; j < 9; j++) for (i = 0; i < n; i++) if (owner(i, j) == me && j > 3) goto out;\n    out:;",
        "for (i = 0; i < 90; i++) { k = table[i]; if (k == me) see(i); }",
        "for (i = 0; i < 90; i++) { if (i % 9 == 2) k = i; if (table[i] == me) see(k); }",
        "for (i = 0; i < 90; i++) { if (i == me) continue; if (table[i] == me) see(i); }",
        "for (i = 0; i < 90; i++) if (table[i] == me && i > 40) see(i);",
        "for (int *p = table; p - table < 90; p++) if (*p == me) see(p - table);",
        "for (unsigned char c = 250; c != 80; c++) if (c % size == me) see(c);",
        "if (me > 0) for (i = 0; i < 90; i++) if (table[i] == me) see(i);",
    ];
    let each = searches.map(|search| {
        let start = "n = 20, i = j = k = 0; for (int t = 0; t < 90; t++) table[t] = t * t / 7 % size;";
        format!("  for (int again = 0; again < 2; again++) {{ {start}\n    {search}\n    see(i), see(j), see(k); }}\n")
    });
    let text = format!(
        "#include <mpi.h>
#include <stdio.h>
int n, size, table[90];
unsigned seen;
static char data[1 << 16];
static void see(int number) {{ seen = (seen * 31 + number) % 65521; }}
static int rank(void) {{ int rank; MPI_Comm_rank(MPI_COMM_WORLD, &rank); return rank; }}
static int owner(int i, int j) {{ int at[2] = {{i / 4, j}}; return i < 2 ? 0 : (at[0] + 2 * at[1]) % size; }}
int main(int argc, char **argv) {{
  MPI_Init(&argc, &argv);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  int me = rank(), i, j, k;
{}  printf(\"%d,%d,1,%u\\n\", me, (me + 1) % size, seen);
  static char received[1 << 16];
  MPI_Sendrecv(data, seen, MPI_CHAR, (me + 1) % size, 0, received, 1 << 16, MPI_CHAR, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return MPI_Finalize();
}}
",
        each.concat()
    );
    let project = Project::with(&[("main.c", &text)]);
    project.build(Mpi::OpenMpi, "main.c");
    let ran = project.launch(Mpi::OpenMpi, 7, "./program").stdout;
    let predicted = project.mpiweave("matrix main.c --ranks 7 --format csv").ok().stdout;
    assert_eq!(BTreeSet::from_iter(predicted.lines().skip(1)), BTreeSet::from_iter(ran.lines()));
}

#[test]
fn of_two_long_sorts_only_the_one_that_gives_a_peer_is_run() {
    let text = "#include <mpi.h>
#include <stdlib.h>
static int order(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
int main(int argc, char **argv) {
  int me, size, steps[80], *cells = malloc(100000 * sizeof *cells);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (int i = 0; i < 80; i++) steps[i] = (me + 7 * i) % 80;
  for (int i = 0; i < 100000; i++) cells[i] = i ^ me;
  qsort(cells, 100000, sizeof *cells, order);
  qsort(steps, 80, sizeof *steps, order);
  MPI_Sendrecv_replace(cells, 2, MPI_INT, (me + steps[9]) % size, 0, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return MPI_Finalize();
}
";
    check_shift(text, 512, 9, 8);
}

#[test]
fn a_sort_is_run_again_if_its_items_or_its_order_have_changed() {
    let text = "#include <mpi.h>
#include <stdlib.h>
static int sign = 1;
static int up(const void *a, const void *b) { return *(int *)a - *(int *)b; }
static int down(const void *a, const void *b) { return *(int *)b - *(int *)a; }
static int either(const void *a, const void *b) { return sign * up(a, b); }
static int first(int rank, int least, int (*order)(const void *, const void *)) {
  int items[3] = {rank + 5, rank + least, rank + 9};
  qsort(items, 3, sizeof *items, order);
  return items[0] - rank;
}
int main(int argc, char **argv) {
  int rank, size;
  char data[8];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  int step = first(rank, 1, up);
  step += first(rank, 1, up), step += first(rank, 2, up), step += first(rank, 1, down), step += first(rank, 1, either);
  sign = -1, step += first(rank, 1, either);
  MPI_Sendrecv_replace(data, 8, MPI_CHAR, (rank + step) % size, 0, (rank + size - step) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return MPI_Finalize();
}
";
    check_shift(text, 200, 1 + 1 + 2 + 9 + 1 + 9, 8);
}

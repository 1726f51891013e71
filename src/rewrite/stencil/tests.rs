//! The text of a split. `fixtures/overlap` holds the cases that are run.

use crate::rewrite::Pass;
use crate::rewrite::tests::rewritten;

#[test]
fn a_rod_of_run_time_length_keeps_its_loop_and_gains_a_copy() {
    let program = |body: &str| {
        format!(
            "#include <mpi.h>\n#include <stdlib.h>\nint main(int argc, char **argv) {{\n  int n = atoi(argv[1]);\n  \
             double *u = calloc(n + 2, 8), *v = calloc(n + 2, 8);\n  MPI_Init(&argc, &argv);\n{body}  return v[1];\n}}\n"
        )
    };
    let original = "  MPI_Recv(&u[0], 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Recv(&u[n + 1], 1, MPI_DOUBLE, 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (int i = 1; i <= n; i++)
    v[i] = u[i - 1] + u[i + 1];
";
    let expected = "  int overlap = n >= 0;
  MPI_Request requests[2];
  MPI_Status statuses[2];
  MPI_Irecv(&u[0], 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, &requests[0]);
  if (!overlap) MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
  MPI_Irecv(&u[n + 1], 1, MPI_DOUBLE, 2, 0, MPI_COMM_WORLD, &requests[1]);
  /* The interior needs no ghost cell, so it is computed while the messages travel. */
  for (int i = 2; i < n; i++)
    v[i] = u[i - 1] + u[i + 1];
  MPI_Waitall(2, requests, statuses);
  for (int i = 1; i <= n; i++) {
    if (i > 1 && i < n) { i = n - 1; continue; } /* done above */
    v[i] = u[i - 1] + u[i + 1];
  }
";
    assert_eq!(rewritten(&program(original), &[Pass::Overlap]).text, program(expected));
}

#[test]
fn a_wait_goes_into_the_callee_only_if_its_names_are_not_hidden_at_the_call() {
    let is_split = |name: &str| {
        let source = format!(
            "#include <mpi.h>
static double u[9], v[9];
static int count;
static void update(void) {{ for (int i = 1; i < 9; i++) v[i] = u[i - 1]; }}
int main(void) {{
    MPI_Request requests[2];
    MPI_Irecv(u, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, &requests[count++]);
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    int {name} = 0;
    update();
    return {name};
}}
"
        );
        rewritten(&source, &[Pass::Overlap]).text.contains("MPI_Waitall(pending, requests, statuses);")
    };
    assert_eq!(["other", "count"].map(is_split), [true, false]);
}

#[test]
fn a_step_that_may_not_run_is_no_step() {
    let is_split = |repeats: &str| {
        let source = format!(
            "#include <mpi.h>
static double u[9], v[9];
int main(int argc, char **argv) {{
    int i;
    MPI_Recv(u, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    {repeats}
    return v[1];
}}
"
        );
        rewritten(&source, &[Pass::Overlap]).text.contains("done above")
    };
    let counted = |step: &str| format!("for (i = 1; i < 9; {step}) v[i] += u[i - 1] + 1;");
    let repeated = |step: &str| format!("i = 1;\nwhile (i < 9) {{\nv[i] += u[i - 1] + 1;\n{step};\n}}");
    for shape in [&counted as &dyn Fn(&str) -> String, &repeated] {
        assert_eq!(["i++", "v[i] > 5 && i++"].map(|step| is_split(&shape(step))), [true, false]);
    }
}

/// The shape of a worker that learns its rows from a message, and keeps both grids in one array.
#[test]
fn rows_that_arrive_by_message_are_tested_at_run_time() {
    let source = "#include <mpi.h>
int main(int argc, char **argv) {
    void update();
    float u[2][20][20] = {0};
    int first, rows, from, old = 0;
    MPI_Init(&argc, &argv);
    MPI_Bcast(&first, 1, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Bcast(&rows, 1, MPI_INT, 0, MPI_COMM_WORLD);
    from = first == 0 ? 1 : first;
    for (int step = 0; step < 9; step++) {
        MPI_Recv(u[old][first - 1], 20, MPI_FLOAT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        update(from, first + rows - 1, &u[old][0][0], &u[1 - old][0][0]);
        old = 1 - old;
    }
}
void update(int from, int to, float *u, float *v) {
    for (int i = from; i <= to; i++)
        for (int j = 1; j < 19; j++) v[20 * i + j] = u[20 * (i - 1) + j];
}
";
    let text = rewritten(source, &[Pass::Overlap]).text;
    assert!(text.contains("int overlap = ") && text.contains("&u[1 - old][0][0], &request, overlap);"), "{text}");
    assert!(text.contains("if (overlap && i > from && i < to) { i = to - 1; continue; }"), "{text}");
}

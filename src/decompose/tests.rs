//! The two analyses against each other, and against counts that are worked out in the comments.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;
use crate::front::load_source;
use crate::traffic::Expansion;

/// Three arrays of 24 by 18 on 2 by 3 blocks, before `code`.
fn on_grid(code: &str) -> String {
    format!(
        "#include <stdlib.h>\n#include <string.h>\n#define N 24\nenum {{ M = 18 }};\n#define MIN(x, y) ((x) < (y) ? (x) : (y))\n\
         #pragma xmp nodes p[2][3]\n#pragma xmp template t[N][M]\n#pragma xmp distribute t[block][block] onto p\n\
         int a[N][M], b[N][M], c[N][M];\n#pragma xmp align [i][j] with t[i][j] :: a, b, c\n{code}\n"
    )
}

fn in_main(statements: &str) -> String {
    on_grid(&format!("int main(int argc, char **argv) {{\n{statements}\nreturn 0; }}"))
}

fn overrides(nodes: &str, distribute: &str) -> Overrides {
    Overrides { nodes: Some(nodes.parse().unwrap()), distribute: vec![distribute.parse().unwrap()] }
}

fn analysed(source: &str) -> Decomposition {
    Study::new(&load_source(source).unwrap(), None).unwrap().decompose(&Overrides::default()).unwrap()
}

fn refusal(source: &str) -> String {
    let loaded = load_source(source).unwrap();
    Study::new(&loaded, None).and_then(|study| study.decompose(&Overrides::default())).err().unwrap().to_string()
}

/// Under several layouts, every number of the analysis is that of a run, and every pair of the run is predicted.
#[track_caller]
fn compare(source: &str, is_exact: bool) {
    let loaded = load_source(source).unwrap();
    let studies = [None, Some(RunOptions::default())].map(|run| Study::new(&loaded, run).unwrap());
    let others = [("3x2", "cyclic,cyclic(2)"), ("5", "*,block"), ("4", "cyclic(3),*"), ("2x2", "block,cyclic")];
    for layout in
        others.map(|(nodes, distribute)| overrides(nodes, distribute)).into_iter().chain([Overrides::default()])
    {
        let [predicted, counted] = studies.each_ref().map(|study| study.decompose(&layout).unwrap());
        let context = format!("{layout}\n{:?}\n{source}", predicted.accesses.findings);
        assert!(!counted.totals.is_empty(), "{context}");
        assert_eq!(predicted.accesses.findings.is_empty(), is_exact, "{context}");
        if is_exact {
            for (predicted, counted) in predicted.lines.iter().zip(&counted.lines) {
                assert_eq!((&predicted.position, &predicted.totals), (&counted.position, &counted.totals), "{context}");
            }
            assert_eq!(predicted.totals, counted.totals, "{context}");
        }
        let find = |all: &[AccessTotal], one: &AccessTotal| {
            all.iter().copied().find(|it| (it.processor, it.memory) == (one.processor, one.memory))
        };
        assert_eq!(counted.totals.iter().find(|total| find(&predicted.totals, total).is_none()), None, "{context}");
        for total in &predicted.totals {
            let real = find(&counted.totals, total).map_or([Ok(0); 2], |real| [real.reads, real.writes]);
            assert!(
                [total.reads, total.writes].iter().zip(real).all(|(count, real)| count.is_err() || *count == real),
                "{total:?} {context}"
            );
        }
        // The transfers serve the remote accesses, and nothing else.
        let remote = predicted.accesses.matrix(Expansion::None, |_| true).pairs;
        let sent = predicted.transfers.matrix(Expansion::None, |_| true).pairs;
        assert_eq!(remote.len(), sent.len(), "{context}");
        for (remote, sent) in remote.iter().zip(&sent) {
            assert_eq!((remote.source, remote.destination), (sent.source, sent.destination), "{context}");
            assert!(!is_exact || sent.bytes.unwrap() <= remote.bytes.unwrap(), "{context}");
        }
    }
}

#[test]
fn loops_of_every_shape_are_counted_exactly() {
    compare(
        &in_main(
            "int i, j, k = 0;
            for (i = N - 1; i >= 3; i -= 3) for (j = 0; j != M; j++) a[i][j] = b[i - 3][M - 1 - j];
            for (i = 0; i < N; i++) for (j = 0; j < M; j++) a[i][j] = b[(i + N - 1) % N][(j + 1) % M] + c[i / 2][j >> 1];
            for (int ii = 0; ii < N; ii += 5) for (i = ii; i < MIN(ii + 5, N); i++) a[i][3] += b[ii][i & 7];
            i = 0; while (i < N) { b[i][0]++; --c[i][M - 1]; i += 2; }
            j = M; do a[0][--j] = b[N - 1][0]; while (j > 4);
            for (i = 0; i < 4; i++) for (j = 0; j < 5; j++) a[k++][j] = b[i][j];
            a[k][5] = 1;
            for (size_t n = N; n-- > 0;) c[n][1] = c[0][n % M];
            for (unsigned u = 0; u < N; u++) a[u][0] = b[(u - 1) % N][5];
            for (int stride = 1; stride < N; stride *= 2) for (i = 0; i + stride < N; i += 2 * stride) a[i][2] += a[i + stride][9];
            for (i = 0; i < N; i++) a[i][7] = b[i * i % N][i ^ 1 ? 0 : 17];
            for (i = 0; i < M; i++) for (j = i; j < M && j < 2 * i; j++) a[i][j] = a[j][i];",
        ),
        true,
    );
}

#[test]
fn branches_and_calls_are_counted_exactly() {
    let code = "static int shift = 2;
        static int wrap(int i) { if (i < 0) return i + N; else if (i >= N) return i - N; return i; }
        static int sample(int i, int j) { int here = b[i][j]; c[i][0] = b[0][j]; return here; }
        static void scale(int *row, const int *by, int count) { while (count--) *row++ *= *by++; }
        static void (*const operation)(int *, const int *, int) = scale;
        int main(int argc, char **argv) {
            if (argc > 5) { a[0][0] = b[N - 1][0]; return 1; }
            for (int i = 0; i < N; i++) for (int j = 0; j < M; j++) {
                if (i == j) continue;
                int below = i + 1;
                if (below == N) below = 0;
                if (i > 3 && j != 2 || j == 9) a[i][j] = b[below][j]; else a[i][j] = j ? b[i][j - 1] : c[wrap(i - shift)][0];
                switch (j % 3) { case 0: c[i][j] = 1; case 1: b[0][j] += c[i][0]; break; default: goto next; }
                a[i][0] = b[i][M - 1] = c[N - 1 - i][j];
            next:;
            }
            shift = 7;
            for (int i = 0; i < N; i++) a[wrap(i + shift)][4] = sample(i, 11) + 1;
            #pragma xmp loop on t[i][8]
            for (int i = 1; i < N; i++) operation(a[i], &b[i - 1][3], M - 3);
            #pragma xmp loop (i) on t[i][*]
            for (int i = 0; i < N; i++) {
                c[i][0] = b[0][0];
                #pragma xmp loop (j) on t[*][j]
                for (int j = 0; j < M; j++) a[i][j] = b[N - 1 - i][j];
            }
            #pragma xmp task on t[N - 1][0]
            memcpy(a[2], &b[13][4], 2 * sizeof a[0]);
            memset(c, 0, sizeof c);
            for (int *p = &a[0][0]; p < &a[0][0] + N * M; p += 7) (*p)++;
        }";
    compare(&on_grid(code), true);
}

#[test]
fn every_kind_of_array_and_alignment_is_counted_exactly() {
    let code = "struct cell { int plain; unsigned flag : 3; double pair[2]; } cells[N / 2][M];
        #pragma xmp align cells[i][j] with t[2 * i + 1][M - 1 - j]
        int everywhere[M], edge[N], (*heap)[M];
        #pragma xmp align everywhere[j] with t[*][j]
        #pragma xmp align edge[:] with t[:][M - 1]
        #pragma xmp align heap[i][j] with t[i][j]
        #define AT(i, j) heap[i][j]
        int main(void) {
            const int rows = N;
            int local[rows][M], given[2][2] = {{1, 2}, {3, 4}};
            #pragma xmp align local[i][j] with t[i][j]
            #pragma xmp align given[i][j] with t[12 * i][12 * j]
            heap = malloc(N * sizeof *heap);
            if (!heap) exit(1);
            for (int j = 0; j < M; j++) everywhere[j] = a[20][j] + given[1][1];
            for (int i = 0; i < N; i++) for (int j = 0; j < M; j++) local[i][j] = AT(i, j) = everywhere[M - 1 - j] + edge[i];
            for (int i = 0; i < N / 2; i++) {
                cells[i][3].flag = cells[0][i].flag + 1;
                (&cells[i][9])->flag++;
                cells[i][15].pair[i % 2] += AT(i, 0);
                cells[i][0] = cells[11 - i][17];
            }
            int (*old)[M] = a, (*new)[M] = b;
            for (int step = 0; step < 5; step++) {
                for (int i = 1; i < N; i++) new[i][step] = old[i - 1][M - 1];
                int (*spare)[M] = old; old = new; new = spare;
            }
            free(heap);
        }";
    compare(&on_grid(code), true);
}

#[test]
fn swaps_computed_sizes_and_early_exits_are_counted_exactly() {
    let code =
        "static int reversed(int i) { int r = 0; for (int k = 0; k < 4; k++, i >>= 1) r = r << 1 | i & 1; return r; }
        int main(void) {
            int (*old)[M] = a, (*new)[M] = b, (*spare)[M], side = 0, size = 1, i;
            for (int step = 0; step < 1001; step++) {
                for (i = 1; i < N; i++) new[i][17 * side] = old[i - 1][9];
                spare = old, old = new, new = spare, side = !side;
            }
            old[20][17 * side] = new[0][0];
            int x = 0, y = 9, z = 17, was;
            for (int step = 0; step < 7; step++) c[x][y] = c[20][z], was = x, x = y, y = z, z = was;
            for (int k = 0; k < 4; k++) size *= 2;
            for (i = 0; i < size; i++) a[reversed(i)][i] = b[i][0];
            for (i = 0; i < M; i++) for (int j = 0; j < M; j++) { if (j > i) break; a[i][j] = b[j][i]; }
        }";
    compare(&on_grid(code), true);
}

#[test]
fn what_cannot_be_counted_is_still_covered() {
    for code in [
        "int main(void) { for (int i = 0; i < N; i++) c[i][0] = i * 7 % N;
            for (int i = 0; i < N; i++) a[c[i][0]][17] = b[i][c[i][0] % M]; }",
        "int main(int argc, char **argv) { int x; for (int i = 0; i < N; i++) { if (i == 0) x = 0; a[x][0] = b[i][9]; x = 20 + argc; }
            for (int i = argc; i < 20 + argc; i++) { if (b[i][3] || i == 15) break; a[i][6] = c[i - 1][0]; } }",
        "static void fill(int low, int n) { if (n == 1) a[low][0] = b[N - 1 - low][9]; else fill(low, n / 2), fill(low + n / 2, n - n / 2); }
            int main(void) { fill(0, N); }",
        "int main(void) { int *rows[2] = {a[1], b[20]}; for (int i = 0; i < 2; i++) rows[i][12] = c[15][0]; }",
        "int main(void) { int i = 0; again: a[i][0] = b[i][17]; if (++i < N) goto again; }",
        "int main(void) { for (int i = 1; i < N; i++) for (int j = 0; j < M; j++) a[i][j] = b[i][j - 1]; }",
    ] {
        compare(&on_grid(code), false);
    }
}

#[test]
fn turns_that_a_run_does_not_probe_are_counted() {
    let code = "int long_row[999], other[999];
        #pragma xmp template line[999][M]
        #pragma xmp distribute line[block][block] onto p
        #pragma xmp align [i] with line[i][0] :: long_row, other
        int main(void) {
            for (int i = 0; i < 333; i++) long_row[3 * i] += other[998 - 2 * i] + other[5];
            #pragma xmp loop on line[i + 40][M - 1]
            for (int i = 900; i > 7; i -= 2) { int sum = other[i] + abs(other[i - 7]); long_row[i / 900] = sum; }
            #pragma xmp loop on line[i + 40][M - 1]
            for (int i = 900; i > 7; i -= 2) { int sum = other[i] + abs(other[i - 7]); long_row[i] = sum; }
            for (int *p = other + 1; p < other + 999; p++) *p = p[-1];
        }";
    compare(&on_grid(code), true);
}

#[test]
fn turns_that_repeat_a_period_are_counted() {
    let code = "int wide[5][700], flat[5][700];
        #pragma xmp template sheet[5][700]
        #pragma xmp distribute sheet[block][cyclic(3)] onto p
        #pragma xmp align [i][j] with sheet[i][j] :: wide, flat
        int main(void) {
            for (int i = 0; i < 5; i++) for (int j = i; j < 340; j++) wide[i][2 * j] += flat[4 - i][699 - j] + flat[i][7];
            #pragma xmp loop (i, j) on sheet[i][j]
            for (int i = 0; i < 5; i++) for (int j = 690 - i; j > 9; j -= 2) wide[i][j] = flat[i][j - 7];
            #pragma xmp loop on sheet[2][j + 1]
            for (int j = 0; j < 601; j++) wide[1][3] += flat[3][j];
        }";
    compare(&on_grid(code), true);
}

/// Two loops and a guard, whose subscripts wrap into the arrays.
fn random_nest() -> impl Strategy<Value = String> {
    let sum = || (0..3, -2..3, 0..9).prop_map(|(i, j, constant)| format!("({i} * i + {j} * j + {})", 60 + constant));
    let plain = prop::sample::select(vec!["[i][j]", "[i + 1][j]", "[j][i / 2]", "[N - 1 - i][j + 1]", "[3][j]"])
        .prop_map(String::from);
    let element =
        prop_oneof![3 => plain, 1 => (sum(), 0..18).prop_map(|(row, column)| format!("[{row} % N][{column}]"))];
    let inner =
        prop::sample::select(vec!["j = 0; j < M - 1; j++", "j = i; j < M - 1; j += 2", "j = M - 2; 2 * j > i; j--"]);
    let guard = prop::sample::select(vec!["1", "i + j < 20", "i % 3 != 1", "i == j || j > 11"]);
    let directive =
        prop::sample::select(vec!["", "#pragma xmp loop (i, j) on t[i][j]", "#pragma xmp loop on t[i + 1][4]"]);
    (directive, 0..9, 1..4, inner, guard, [element.clone(), element.clone(), element]).prop_map(|(directive, first, step, inner, guard, [to, from, other])| {
        format!("\n{directive}\nfor (int i = {first}; i < N - 1; i += {step}) for (int {inner}) if ({guard}) a{to} += b{from} - a{other} % 2;")
    })
}

#[test]
fn random_nests_are_counted_exactly() {
    let nests = prop::collection::vec(random_nest(), 12).new_tree(&mut TestRunner::new(seeded(1))).unwrap().current();
    compare(&in_main(&nests.concat()), true);
}

/// Section 3.2 of Yuan, Gupta and Melhem, "Compiler analysis to support compiled communication for HPF-like programs".
#[test]
fn the_example_of_e_suif_has_its_eight_connections() {
    let found = analysed(
        "#pragma xmp nodes p(2, 2, 2)
        #pragma xmp template vprocs(10, 7, 2)
        #pragma xmp distribute vprocs(cyclic(2), cyclic(2), cyclic) onto p
        double x[5][5], y[5];
        #pragma xmp align x[i][j] with vprocs(2 * (j + 1), (i + 1) + 2, 1)
        #pragma xmp align y[i] with vprocs(1, (i + 1) + 1, 2)
        int main(void) { for (int i = 0; i < 5; i++) for (int j = 0; j < 5; j++) x[i][j] = y[i]; }",
    );
    let coordinates = |rank: u32| (rank % 2, rank / 2 % 2, rank / 4);
    let pairs = found.transfers.matrix(Expansion::None, |_| true).pairs;
    let mut connections: Vec<_> =
        pairs.iter().map(|pair| (coordinates(pair.source.0), coordinates(pair.destination.0))).collect();
    connections.sort();
    let destinations = [(0, 0, 0), (0, 1, 0), (1, 0, 0), (1, 1, 0)];
    assert_eq!(
        connections,
        [(0, 0, 1), (0, 1, 1)].map(|source| destinations.map(|destination| (source, destination))).concat()
    );
    // Each of the 5 elements goes once to each of 2 processors, not once for each of its 5 reads.
    assert_eq!((found.descriptors[0].section.as_str(), found.descriptors[0].totals()), ("y[0..4]", [Ok(8), Ok(10)]));
}

#[test]
fn both_forms_number_the_processors_alike() {
    let brackets = in_main("for (int i = 1; i < N; i++) for (int j = 0; j < M; j++) a[i][j] = b[i - 1][j / 2];");
    let parentheses = (brackets.replace("p[2][3]", "p(3, 2)").replace("t[N][M]", "t(0:M-1, 0:N-1)"))
        .replace("t[block][block]", "t(block, block)")
        .replace("t[i][j]", "t(j, i)");
    assert_eq!(analysed(&parentheses).totals, analysed(&brackets).totals);
}

#[test]
fn tables_and_records_of_constants_are_read() {
    let code = "static const int down[4] = {-1, 0, 1}; signed char across[][2] = {{0, 257}, {0, -1}};
        struct { double rate; int steps, rows; } setup = {0.5, 3, N};
        int main(void) {
            struct { int first, last; } columns; columns.first = 1; columns.last = M - 1;
            for (int step = 0; step < setup.steps; step++) for (int i = 1; i < setup.rows - 1; i++)
                for (int j = columns.first; j < columns.last; j++)
                    for (int k = 0; k < 4; k++) a[i][j] += b[i + down[k]][j + across[k / 2][k % 2]];
        }";
    compare(&on_grid(code), true);
    for changed in [
        "int at[2] = {0}; a[at[1]][at[1]] = 1; at[1] = 15; a[at[1]][9] = 1;",
        "static int at[2] = {0, 20}; at[argc] = 3; a[at[1]][at[1]] = 1;",
        "int at[2] = {0, 20}, *p = at; p[1] = 3; a[at[1]][at[1]] = 1;",
        "union { int whole; char parts[4]; } at = {256 * 15}; a[at.parts[1]][at.parts[1]] = 1;",
    ] {
        compare(&in_main(changed), false);
    }
}

/// `code` in `main`, over an array of `size` that is dealt to 4 processors as `format` says.
fn on_line(size: u64, format: &str, code: &str) -> Decomposition {
    analysed(&format!(
        "#define N {size}L\n#pragma xmp nodes p[4]\n#pragma xmp template t[N]\n#pragma xmp distribute t[{format}] onto p\n\
         char a[N], b[N];\n#pragma xmp align [i] with t[i] :: a, b\nint main(int argc, char **argv) {{ {code} }}"
    ))
}

fn transfers(found: &Decomposition) -> Vec<(Option<u64>, Option<u64>)> {
    found.descriptors.iter().map(|descriptor| descriptor.totals().map(|total| total.ok()).into()).collect()
}

#[test]
fn a_billion_elements_are_counted_by_their_period() {
    let found = on_line(1_000_000_000, "cyclic(10)", "for (long i = 1; i < N; i++) a[i] = b[i - 1];");
    let balance = found.balance.unwrap();
    assert_eq!((balance.accesses, balance.remote, balance.connections), (2 * 999_999_999, 99_999_999, 4));
    assert_eq!(transfers(&found), [(Some(4), Some(99_999_999))]);
}

#[test]
fn overlapping_sections_travel_once_a_step() {
    // Each of 3 borders is read 3 times from the right, which takes 2 elements.
    let code = "for (int step = 0; step < 7; step++) { for (int i = 2; i < N; i++) a[i] = b[i - 1] + b[i - 2];
        for (int i = 0; i < N; i++) b[i] = a[i]; }";
    let found = on_line(400, "block", code);
    assert_eq!((found.balance.unwrap().remote, transfers(&found)), (7 * 3 * 3, vec![(Some(7 * 3), Some(7 * 3 * 2))]));
    assert!(matches!(
        found.transfers.steps[..],
        [crate::traffic::Step::Repeat { times: crate::traffic::Times::Exactly(7), .. }]
    ));
}

#[test]
fn only_a_flow_dependence_keeps_a_transfer_in_its_loop() {
    let shifted =
        |from: &str| transfers(&on_line(402, "cyclic", &format!("for (int i = 1; i < N - 1; i++) a[i] = {from};")));
    assert_eq!(shifted("a[i + 1]"), [(Some(4), Some(400))]);
    assert_eq!(shifted("a[i - 1]"), [(Some(400), Some(400))]);
}

#[test]
fn unknown_bounds_give_the_connections_and_an_index_array_all_to_all() {
    let links = |found: &Decomposition| {
        let unknown = found.totals.iter().filter(|total| total.processor != total.memory && total.reads.is_err());
        unknown.map(|total| (total.processor, total.memory)).collect::<Vec<_>>()
    };
    let shift = on_line(1_000_000_000, "cyclic(8)", "for (long i = argc; i < 2 * argc; i++) a[i] = b[i + 1];");
    assert_eq!(links(&shift), [(0, 1), (1, 2), (2, 3), (3, 0)]);
    let gather = on_line(1000, "block", "for (int i = 0; i < N; i++) a[i] = b[a[i]];");
    assert_eq!(links(&gather).len(), 12);
    assert!(
        gather.accesses.findings[0]
            .message
            .contains("`a[i]` is read from memory, so the access falls back to all-to-all")
    );
}

#[test]
fn a_mistaken_directive_is_refused_at_its_line() {
    for (code, message) in [
        ("int d[N + 1];\n#pragma xmp align d[i] with t[i][0]", "main.c:12: `d` does not fit in t[24][18]"),
        ("int d[N];\n#pragma xmp align d[i] with t[i]", "`t` has 2 dimensions, but 1 are given"),
        ("#pragma xmp align d[i] with t[i][0]", "no variable `d`"),
        ("#pragma xmp template u[L]", "`L` is not a constant"),
        (
            "#pragma xmp template u[4]\n#pragma xmp distribute u[block] onto p",
            "1 dimensions are distributed, but `p` has 2",
        ),
        ("#pragma xmp template u[4]", "template `u` is not distributed"),
        (
            "#pragma xmp template u[9][9]\n#pragma xmp distribute u[block(2)][gblock(m)] onto p",
            "is distributed as `block`",
        ),
        (
            "#pragma xmp template u[9][9]\n#pragma xmp distribute u[block(2)][block] onto p",
            "2 blocks of 2 do not cover",
        ),
        ("void f(void) {\n#pragma xmp loop on t[0][0]\na[0][0] = 1; }", "`loop` must stand just before a `for`"),
        (
            "void f(void) {\n#pragma xmp loop (k) on t[k][0]\nfor (int i = 0; i < N; i++); }",
            "no loop of this nest steps `k`",
        ),
    ] {
        let said = refusal(&on_grid(&format!("{code}\n\n\nint main(void) {{ return a[0][0]; }}")));
        assert!(said.contains(message), "{said}");
    }
}

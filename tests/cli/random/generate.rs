//! Seeded scenes: bodies of C functions that all ranks run, and that are valid and free of deadlock at any rank count.
//!
//! `u`, `v`, `w` and `common_global` are equal on all ranks, and only they steer communication. All else is a rank's own.

mod exchanges;
mod files;
mod macros;
mod threads;

/// Scenes share a program, since compiling and launching take longer than all else.
pub const SCENES_IN_A_PROGRAM: u64 = 12;

/// What the scenes of a program use besides plain C and MPI. Much of what keeps a rewrite away holds for a whole
/// program, so one theme would hide the faults that another finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Theme {
    /// Wildcards and tests, which can tell the order of messages. No other theme has them.
    Races,
    Files,
    Threads,
    Macros,
}

impl Theme {
    pub const ALL: [Theme; 4] = [Theme::Races, Theme::Files, Theme::Threads, Theme::Macros];

    /// With the number of earlier programs that have it.
    pub fn of(seed: u64) -> (Theme, u64) {
        let (program, themes) = (seed / SCENES_IN_A_PROGRAM, Theme::ALL.len() as u64);
        (Theme::ALL[(program % themes) as usize], program / themes)
    }
}

/// A loop that touches no buffer.
const WORK: &str = "for (int k = 1; k <= CELLS; k++) next[k] = 0.5 * next[k] + k;";

/// Text, or statements between an opening and a closing line. Any of them can be left out of a scene.
#[derive(Clone)]
pub struct Statement {
    opening: String,
    body: Vec<Statement>,
    closing: String,
}

pub fn text(statements: &[Statement]) -> String {
    statements.iter().map(|it| format!("{}\n{}{}", it.opening, text(&it.body), it.closing)).collect()
}

/// Each scene that has one statement less.
pub fn smaller(statements: &[Statement]) -> Vec<Vec<Statement>> {
    let mut scenes = Vec::new();
    for (index, statement) in statements.iter().enumerate() {
        let with = |middle: &[Statement]| [&statements[..index], middle, &statements[index + 1..]].concat();
        scenes.push(with(&[]));
        scenes
            .extend(smaller(&statement.body).into_iter().map(|body| with(&[Statement { body, ..statement.clone() }])));
    }
    scenes
}

#[derive(Clone, Copy, Default)]
struct Place {
    depth: u32,
    /// Whether ranks may be on different paths, so that they can neither communicate nor write what they share.
    is_apart: bool,
    /// The counter of the innermost loop.
    counter: Option<u32>,
    is_in_long_loop: bool,
}

struct Generator {
    state: u64,
    /// In one scene of three, values may be ones that the evaluator cannot know.
    hides: bool,
    tag: u32,
    theme: Theme,
    round: u64,
    /// Whether each site has a tag of its own in the whole program. Only then are collectives proved apart from the rest.
    is_tidy: bool,
}

pub fn scene(seed: u64) -> Vec<Statement> {
    let (theme, round) = Theme::of(seed);
    let (tag, is_tidy) = (1000 * (seed % SCENES_IN_A_PROGRAM) as u32, theme != Theme::Races && round % 7 < 3);
    let mut generator =
        Generator { state: seed, hides: seed.is_multiple_of(3) && !is_tidy, tag, theme, round, is_tidy };
    let mut statements = generator.statements(8, Place::default());
    statements.push(leaf(generator.exchanges()));
    statements.push(leaf(generator.shift(Place::default(), "MPI_COMM_WORLD", "rank", "size")));
    statements
}

fn leaf(opening: String) -> Statement {
    Statement { opening, body: Vec::new(), closing: String::new() }
}

impl Generator {
    /// SplitMix64.
    fn below(&mut self, bound: u32) -> u32 {
        self.state = self.state.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.state ^ (self.state >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((mixed ^ (mixed >> 31)) % u64::from(bound)) as u32
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.below(choices.len() as u32) as usize]
    }

    fn own_place(&mut self, place: Place) -> String {
        match self.below(10) {
            0 => format!(
                "{}[{} % ROOM]",
                self.pick(&["in", "out", "r->table", "r[1].table"]),
                self.number(1, false, place)
            ),
            1 => format!("*r[{} % 2].link", self.number(1, false, place)),
            _ => self.pick(&["a", "b", "c", "*p", "own_global", "r->first", "in[0]", "out[1]"]).into(),
        }
    }

    fn number(&mut self, depth: u32, is_common: bool, place: Place) -> String {
        if depth == 0 || self.below(4) == 0 {
            return match (self.below(8), place.counter) {
                (7, _) if self.theme == Theme::Macros => self.pick(&["KNOB", "REACH", "EITHER(u, v)", "w"]).into(),
                (0, _) => self.below(12).to_string(),
                (1 | 2, Some(counter)) => format!("(i{counter} % {})", 2 + self.below(6)),
                (3..=6, _) if !is_common => self
                    .pick(&["rank", "a", "b", "c", "*p", "in[0]", "in[2]", "r->first", "r[1].small", "own_global"])
                    .into(),
                _ => self.pick(&["u", "v", "w", "size", "common_global"]).into(),
            };
        }
        let [left, right] = [(); 2].map(|()| self.number(depth - 1, is_common, place));
        match self.below(12) {
            9 => format!("steps[{left} % 3]({right})"),
            10 => format!("through_bytes({left}, {right})"),
            11 => format!("((int)({left} * 0.37 + {right} / 1.7f) % 97)"),
            0 if self.hides => format!("hidden({left})"),
            1 => format!("(mixed({left}, {right}) % 97)"),
            2 => format!("({left} < {right} ? {left} : {})", self.below(9)),
            3 => format!("({left} / ({right} + 1))"),
            4 if !is_common => format!("r[{left} % 2].table[{right} % ROOM]"),
            _ => format!("(({left} {} {right}) % 97)", self.pick(&["+", "+", "*", "^", "|"])),
        }
    }

    fn condition(&mut self, is_common: bool, place: Place) -> String {
        match (self.below(4), place.counter) {
            (0, Some(counter)) => {
                format!("i{counter} {} {}", self.pick(&["==", ">", "<", "% 3 =="]), self.below(3) * self.below(300))
            }
            _ => {
                format!("{} % {} {}", self.number(1, is_common, place), 2 + self.below(3), self.pick(&["== 0", "!= 0"]))
            }
        }
    }

    fn statements(&mut self, most: u32, place: Place) -> Vec<Statement> {
        (0..1 + most / 2 + self.below(most / 2)).map(|_| self.statement(place)).collect()
    }

    fn statement(&mut self, place: Place) -> Statement {
        if let Some(statement) = (self.below(4) == 0).then(|| self.themed(place)).flatten() {
            return statement;
        }
        match self.below(10) {
            0..=2 if place.depth < 3 => self.compound(place),
            3..=6 if !place.is_apart => leaf(self.communication(place)),
            _ => leaf(self.computation(place)),
        }
    }

    fn themed(&mut self, place: Place) -> Option<Statement> {
        match self.theme {
            Theme::Macros => Some(self.with_macros(place)),
            _ if place.is_in_long_loop => None,
            Theme::Files if !place.is_apart => Some(leaf(self.with_files(place))),
            Theme::Threads => Some(self.with_threads(place)),
            Theme::Files | Theme::Races => None,
        }
    }

    fn new_tag(&mut self) -> u32 {
        self.tag += 1;
        self.tag
    }

    /// Each rank sends `count` integers to the next, and the last one to the first.
    fn pass_on(&mut self, from: &str, into: &str, count: &str) -> String {
        let tag = self.new_tag();
        format!(
            "MPI_Sendrecv({from}, {count}, MPI_INT, (rank + 1) % size, {tag}, {into}, {count}, MPI_INT,\n\
             (rank + size - 1) % size, {tag}, MPI_COMM_WORLD, MPI_STATUS_IGNORE);"
        )
    }

    fn compound(&mut self, place: Place) -> Statement {
        let is_common = !place.is_apart && self.below(3) > 0;
        let (depth, counter) = (place.depth + 1, format!("i{}", place.depth));
        let mut inner = Place { depth, is_apart: !is_common, ..place };
        let (opening, closing) = match self.below(7) {
            5 => (
                format!(
                    "switch ({} % 3) {{ case 0: {} case 1:;",
                    self.number(1, is_common, place),
                    self.computation(inner)
                ),
                format!("break; default: {} }}\n", self.computation(inner)),
            ),
            6 => {
                let label = format!("past{}", self.new_tag());
                (format!("{{ if ({}) goto {label};", self.condition(is_common, place)), format!("{label}:; }}\n"))
            }
            0 => (format!("if ({}) {{", self.condition(is_common, place)), "}\n".into()),
            1 => (
                format!("if ({}) {{", self.condition(is_common, place)),
                format!("}} else {}\n", self.computation(inner)),
            ),
            kind => {
                let is_long = kind == 2 && !place.is_in_long_loop && place.counter.is_none();
                let bound = if is_long {
                    (400 + self.below(900)).to_string()
                } else {
                    format!("{} % 4", self.number(1, is_common, place))
                };
                inner =
                    Place { counter: Some(place.depth), is_in_long_loop: is_long || place.is_in_long_loop, ..inner };
                let jump = format!("if ({}) {};", self.condition(is_common, inner), self.pick(&["break", "continue"]));
                let jump = if self.below(3) == 0 { jump } else { String::new() };
                (format!("for (int {counter} = 0; {counter} < {bound}; {counter}++) {{ {jump}"), "}\n".into())
            }
        };
        Statement { opening, body: self.statements(4, inner), closing }
    }

    fn computation(&mut self, place: Place) -> String {
        let value = self.number(2, false, place);
        match self.below(17) {
            12 if !place.is_in_long_loop => format!("push(&list, {value});"),
            13 => format!(
                "{{ int x = {}; {} = x; }}",
                self.pick(&["pop(&list)", "rand() % 97", "counted(a)"]),
                self.own_place(place)
            ),
            14 if !place.is_in_long_loop => {
                format!("qsort({}, 5, sizeof(int), ascending);", self.pick(&["in", "out", "r->table"]))
            }
            15 if !place.is_in_long_loop => format!("{} = through_text({value});", self.own_place(place)),
            16 => format!(
                "{{ int k = {value} % 9; while (k-- > 0) if (out[k] % 2) break; {} = k + 1; }}",
                self.own_place(place)
            ),
            0 | 1 if !place.is_apart => {
                format!("{} = {};", self.pick(&["u", "v", "w", "common_global"]), self.number(2, true, place))
            }
            2 => format!(
                "p = {};",
                self.pick(&["&a", "&c", "&in[2]", "&r->first", "r[1].link", "&own_global", "r->table + 3"])
            ),
            3 => format!("bump(&{}, {value});", self.own_place(place)),
            4 => format!("r[1].small = {value};"),
            5 => format!("memmove(out + {}, in, {value} % 8 * sizeof *in);", self.below(8)),
            6 => self
                .pick(&["{ Record *q = r + 1; q->link = p; }", "memcpy(r[1].table, r->table, sizeof r->table);"])
                .into(),
            7 if !place.is_in_long_loop => {
                format!(
                    "for (int k = 0; k < 9000; k++) bump(&{}, k % 5);",
                    self.pick(&["r->table[k % ROOM]", "*p", "out[k % 3]", "*r[k % 2].link"])
                )
            }
            8 => WORK.into(),
            _ => format!("{} = {value};", self.own_place(place)),
        }
    }

    fn communication(&mut self, place: Place) -> String {
        let (own, common, world) = (self.own_place(place), self.pick(&["u", "v", "w"]), "MPI_COMM_WORLD");
        let (value, root) = (self.number(1, false, place), format!("{} % size", self.number(0, true, place)));
        let (tag, races) = (self.new_tag(), self.theme == Theme::Races);
        let kind = self.below(25);
        match if self.is_tidy && matches!(kind, 4 | 8..=13 | 19) {
            [5, 17, 22, 23, 24][kind as usize % 5]
        } else {
            kind
        } {
            22 => {
                let (root, count) = (self.pick(&["0", "size - 1", "1"]), self.pick(&["1", "3"]));
                format!(
                    "{{ int x[3] = {{{value}, a, 1}}, y[3];\nif (rank == {root}) {{ for (int k = 0; k < size; k++) {{\n\
                     if (k == {root}) continue;\nMPI_Recv(y, {count}, MPI_INT, k, {tag}, {world}, MPI_STATUS_IGNORE);\n\
                     for (int j = 0; j < {count}; j++) {}; }}\n}} else MPI_Send(x, {count}, MPI_INT, {root}, {tag}, {world});\n\
                     {own} = (x[0] + x[2]) % 97; }}",
                    self.pick(&["x[j] += y[j]", "x[j] = x[j] && y[j]", "if (y[j] < x[j]) x[j] = y[j]", "x[j] = y[j]"])
                )
            }
            24 => self.reduction_before_work(place),
            23 => format!(
                "if (rank > 0) MPI_Recv(in, 3, MPI_INT, rank - 1, {tag}, {world}, MPI_STATUS_IGNORE);\n{}\n\
                 if (rank < size - 1) MPI_Send({}, 3, MPI_INT, rank + 1, {tag}, {world});",
                self.pick(&["", WORK]),
                self.pick(&["in", "out"])
            ),
            21 if races => format!(
                "if (rank == 0) for (int k = 1; k < size; k++) {{ int x;\n\
                 MPI_Recv(&x, 1, MPI_INT, MPI_ANY_SOURCE, 200 + {tag}, {world}, &status); {}; }}\n\
                 else MPI_Send(&a, 1, MPI_INT, 0, 200 + {tag}, {world});\nMPI_Barrier({world});",
                self.pick(&["b ^= x", "in[status.MPI_SOURCE] = x", "if (x > b) b = x"])
            ),
            14 => format!(
                "{{ int x[ROOM]; for (int k = 0; k < size; k++) x[k] = ({value} + k) % 97;\n\
                 MPI_Alltoall(x, 1, MPI_INT, r[1].table, 1, MPI_INT, {world}); }}"
            ),
            15 => format!(
                "{{ int n = {value} % 3, counts[ROOM], starts[ROOM]; MPI_Allgather(&n, 1, MPI_INT, counts, 1, MPI_INT, {world});\n\
                 for (int k = 0; k < size; k++) starts[k] = 3 * k;\n\
                 MPI_Gatherv(out, n, MPI_INT, in, counts, starts, MPI_INT, {root}, {world}); }}"
            ),
            16 => format!(
                "{{ MPI_Datatype t; MPI_Type_vector(1 + {} % 4, 2, 3, MPI_INT, &t); MPI_Type_commit(&t);\n\
                 MPI_Sendrecv(r->table, 1, t, (rank + 1) % size, {tag}, in + 1, 1, t, (rank + size - 1) % size, {tag}, {world}, &status);\n\
                 MPI_Type_free(&t); }}",
                self.number(0, true, place)
            ),
            17 => format!(
                "if (rank == 0) for (int k = 1; k < size; k++) {{ int x;\n\
                 MPI_Recv(&x, 1, MPI_INT, k, {tag}, {world}, MPI_STATUS_IGNORE); {}; }}\n\
                 else MPI_Send(&b, 1, MPI_INT, 0, {tag}, {world});",
                self.pick(&["b ^= x", "b = (b + x) % 97", "in[k] = x", "if (x > b) b = x"])
            ),
            18 if !place.is_in_long_loop => format!(
                "{{ int n = {value} % 4, x = 0;\n\
                 if (rank == size - 1) MPI_Send(&n, 1, MPI_INT, 0, {tag}, {world});\n\
                 if (rank == 0) MPI_Recv(&n, 1, MPI_INT, size - 1, {tag}, {world}, &status);\n\
                 while (n-- > 0) if (rank == 0) MPI_Send(in + n, 1, MPI_INT, size - 1, {tag}, {world});\n\
                 else if (rank == size - 1) MPI_Recv(&x, 1, MPI_INT, 0, {tag}, {world}, &status);\n{own} = x; }}"
            ),
            19 if !place.is_in_long_loop => format!(
                "for (int left = 9 + {value}; left > 2;) {{ left /= 3; MPI_Allreduce(MPI_IN_PLACE, &left, 1, MPI_INT, MPI_MAX, {world});\n{} }}",
                self.shift(place, world, "rank", "size")
            ),
            20 => format!(
                "{{ MPI_Request q; int n; MPI_Isend(out, {value} % ROOM, MPI_INT, (rank + 1) % size, {tag}, {world}, &q);\n\
                 MPI_Probe((rank + size - 1) % size, {tag}, {world}, &status); MPI_Get_count(&status, MPI_INT, &n);\n\
                 MPI_Recv(in, n, MPI_INT, status.MPI_SOURCE, {tag}, {world}, &status); MPI_Wait(&q, &status); c = n; }}"
            ),
            0 => format!(
                "{{ int x = {value}; MPI_Allreduce(&x, &{common}, 1, MPI_INT, {}, {world}); {common} %= 97; }}",
                self.pick(&["MPI_SUM", "MPI_MAX"])
            ),
            1 => format!("{{ int x = {value}; MPI_Bcast(&x, 1, MPI_INT, {root}, {world}); {common} = x; }}"),
            2 => format!("{{ int x = {value}, y; MPI_Scan(&x, &y, 1, MPI_INT, MPI_SUM, {world}); {own} = y % 97; }}"),
            3 => format!("{{ int x = {value}; MPI_Allgather(&x, 1, MPI_INT, r->table, 1, MPI_INT, {world}); }}"),
            4 if !place.is_in_long_loop => format!(
                "{{ MPI_Comm part; int me, all; MPI_Comm_split({world}, {value} % 2, {}, &part);\n\
                 MPI_Comm_rank(part, &me); MPI_Comm_size(part, &all);\n{}\nMPI_Comm_free(&part); }}",
                self.number(0, false, place),
                self.shift(place, "part", "me", "all")
            ),
            5 => format!(
                "if (rank == 0) {{\nfor (int k = 1; k < size; k++) MPI_Send({}, 3, MPI_INT, k, {tag}, {world});\n\
                 }} else {{\nMPI_Recv(in, 3, MPI_INT, 0, {tag}, {world}, MPI_STATUS_IGNORE);\n}}",
                self.pick(&["in", "in", "out", "out + k"])
            ),
            6 => format!(
                "if (rank % 2 == 0 && rank + 1 < size) MPI_Send(out, {value} % ROOM, MPI_INT, rank + 1, {tag}, {world});\n\
                 if (rank % 2 == 1) MPI_Recv(in, ROOM, MPI_INT, rank - 1, {tag}, {world}, MPI_STATUS_IGNORE);\n\
                 for (int k = 1; k <= CELLS; k++) old[k] += {};",
                self.pick(&["0.25", "a", "*p"])
            ),
            7 => {
                let (head, tail) = match self.pick(&["for", "for", "up", "down"]) {
                    "up" => ("int k = 1;\nwhile (k <= CELLS) {", " k++; }"),
                    "down" => ("int k = CELLS;\nwhile (k > 0) {", " k--; }"),
                    _ => ("for (int k = 1; k <= CELLS; k++)", ""),
                };
                format!(
                    "{{ MPI_Sendrecv(&old[CELLS], 1, MPI_DOUBLE, (rank + 1) % size, {tag}, &old[0], 1, MPI_DOUBLE,\n\
                 (rank + size - 1) % size, {tag}, {world}, MPI_STATUS_IGNORE);\n\
                 {head} {}[k] = 0.25 * (old[k - 1] + old[k + 1]) + 1;{tail}\n\
                 memcpy(old + 1, next + 1, CELLS * sizeof *old); }}",
                    self.pick(&["next", "next", "old"])
                )
            }
            8 | 9 => format!(
                "{{ MPI_Request q[4]; int got[2], sent = {value}, peers[2] = {{(rank + 1) % size, (rank + size - 1) % size}}, done;\n\
                 for (int k = 0; k < 2; k++) MPI_Irecv(got + k, 1, MPI_INT, peers[k], 100 + k, {world}, q + k);\n\
                 for (int k = 0; k < 2; k++) MPI_Isend(&sent, 1, MPI_INT, peers[k], 101 - k, {world}, q + 2 + k);\n{}\n\
                 MPI_Waitall(4, q, MPI_STATUSES_IGNORE); {own} = got[{}]; }}",
                self.pick(
                    &[
                        "",
                        "if (a % 2) { MPI_Wait(q + 1, &status); b = got[1]; }",
                        "for (int k = 0; k < 2; k++) { MPI_Waitany(2, q, &done, &status); out[done] = got[done]; }",
                        "do MPI_Test(q, &done, &status); while (!done);",
                    ][..if races { 4 } else { 2 }]
                ),
                self.below(2)
            ),
            _ => self.shift(place, world, "rank", "size"),
        }
    }

    /// What follows may or may not leave the buffers alone, and some ranks may take part from another place.
    fn reduction_before_work(&mut self, place: Place) -> String {
        let (value, own) = (self.number(1, false, place), self.own_place(place));
        let call = format!(
            "MPI_Allreduce({}, &y, 1, MPI_INT, {}, MPI_COMM_WORLD);",
            self.pick(&["&x", "&x", "MPI_IN_PLACE"]),
            self.pick(&["MPI_SUM", "MPI_MIN", "MPI_BOR", "MPI_BXOR", "MPI_LOR"])
        );
        let between =
            self.pick(&["", "", "", "x++;", "b = x;", "if (a % 2) c = y % 97;", "MPI_Barrier(MPI_COMM_WORLD);"]);
        let reduction = match self.below(5) {
            0 => format!("if (rank % 2) {{ {call}\n{WORK} }} else {call}"),
            _ => format!("{call}\n{between}\n{WORK}"),
        };
        format!("{{ int x = {value}, y = a;\n{reduction}\n{own} = (x + y) % 97; }}")
    }

    fn shift(&mut self, place: Place, comm: &str, me: &str, all: &str) -> String {
        let (distance, count) = (self.number(1, true, place), self.number(2, false, place));
        let from = if self.theme == Theme::Races && self.below(3) == 0 { "MPI_ANY_SOURCE" } else { "from" };
        let tag = if self.is_tidy { self.new_tag().to_string() } else { self.pick(&["0", "0", "u % 3", "7"]).into() };
        let after = match from {
            "from" => self.pick(&["", "", "MPI_Get_count(&status, MPI_INT, &b);"]).into(),
            _ => format!("c = status.MPI_SOURCE; MPI_Barrier({comm});"),
        };
        let before = if from == "from" { String::new() } else { format!("MPI_Barrier({comm});") };
        format!(
            "{{ int step = {distance} % {all}, to = ({me} + step) % {all}, from = ({me} + {all} - step) % {all}; {before}\n\
             MPI_Sendrecv(out, {count} % ROOM, MPI_INT, to, {tag}, in, ROOM, MPI_INT, {from}, {tag}, {comm}, &status);\n{after} }}"
        )
    }
}

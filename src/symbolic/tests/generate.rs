//! Seeded programs that only send. They have no undefined behaviour, but would have some if a condition were ignored:
//! `k` may be zero, and `maybe` is then null.

const PRELUDE: &str = "#include <mpi.h>
#include <stdlib.h>
typedef struct { int x, y, row[4]; } Record;
static int data[16], rank, size, k, g, table[6] = {3, -1, 4};
static Record s, *heap, *maybe;
int hidden(int value);
#define SEND(to, count) MPI_Send(data, (unsigned)(count) % 9, MPI_INT, to, 0, MPI_COMM_WORLD)
static void leave(void) { MPI_Finalize(); exit(0); }
static void bump(int *place, int by) { *place = (*place + by) % 97; }
";
const LOCALS: &str = "int c = 1, *p = &g; unsigned u = 2;";
const FUNCTIONS: u32 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Data {
    /// All follows from the rank and the size.
    Known,
    /// Some values come from `hidden`, which has no source and gives its argument.
    Hidden,
}

#[derive(Clone, Copy, Default)]
struct Place {
    depth: u32,
    /// The depth of the innermost loop, whose counter is named after it.
    counter: Option<u32>,
    /// `k` is not zero here.
    is_safe: bool,
    /// How many of the functions may be called.
    callable: u32,
}

struct Generator {
    seed: u64,
    draws: u64,
    data: Data,
}

/// Adds up what `test` counts for each seed: a few dozen, or those of `MPIWEAVE_SEEDS=FIRST..END`.
pub fn each_program(data: Data, test: impl Fn(&str) -> [usize; 2]) -> [usize; 2] {
    crate::tests::mutation::seeds(24).fold([0; 2], |total, seed| {
        let counts = test(&Generator { seed, draws: 0, data }.program());
        [total[0] + counts[0], total[1] + counts[1]]
    })
}

impl Generator {
    fn below(&mut self, bound: u32) -> u32 {
        self.draws += 1;
        (xxhash_rust::xxh3::xxh3_64_with_seed(&self.draws.to_le_bytes(), self.seed) % u64::from(bound)) as u32
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.below(choices.len() as u32) as usize]
    }

    fn program(mut self) -> String {
        let mut text = format!("{PRELUDE}/* seed {} */\n", self.seed);
        for callable in 0..=FUNCTIONS {
            let place = Place { callable, ..Place::default() };
            let body = self.statements(if callable == FUNCTIONS { 7 } else { 3 }, place);
            text += &format!(
                "static int f{callable}(int a, int b) {{\n{LOCALS}\n{body}return {};\n}}\n",
                self.number(1, place)
            );
        }
        let k = if self.data == Data::Hidden { "hidden(rank % 3)" } else { "rank % 3" };
        text + &format!(
            "int main(int argc, char **argv) {{\nMPI_Init(&argc, &argv);\nMPI_Comm_rank(MPI_COMM_WORLD, &rank);\n\
             MPI_Comm_size(MPI_COMM_WORLD, &size);\nk = {k}; heap = malloc(sizeof s); *heap = s; maybe = k ? heap : 0;\n\
             f{FUNCTIONS}(rank, 2);\nreturn MPI_Finalize();\n}}\n"
        )
    }

    fn place(&mut self, place: Place) -> String {
        match self.below(10) {
            0 => format!("{}[(unsigned){} % 4]", self.pick(&["table", "s.row", "heap->row"]), self.number(0, place)),
            1 | 2 if place.is_safe => self.pick(&["maybe->x", "maybe->y", "maybe->row[k]"]).into(),
            3 | 4 => self.pick(&["g", "*p", "s.x", "heap->x", "table[1]"]).into(),
            _ => self.pick(&["a", "b", "c"]).into(),
        }
    }

    /// It is small enough that nothing overflows, and is one operand.
    fn number(&mut self, depth: u32, place: Place) -> String {
        if depth == 0 || self.below(4) == 0 {
            return match (self.below(8), place.counter) {
                (0, _) => self.below(7).to_string(),
                (1..=3, Some(counter)) => format!("(int)i{counter}"),
                (1 | 4, _) => self.pick(&["rank", "rank", "size", "k"]).into(),
                _ => self.place(place),
            };
        }
        let (left, right) = (self.number(depth - 1, place), self.number(depth - 1, place));
        match self.below(12) {
            0 if place.is_safe => format!("({left} {} k)", self.pick(&["/", "%"])),
            1 => format!("(maybe ? {} : {right})", self.number(depth - 1, Place { is_safe: true, ..place })),
            2 => format!("({left} < {right} ? {left} : {})", self.below(5)),
            3 => format!("({left} {} {})", self.pick(&["/", "%", ">>", "&"]), 1 + self.below(4)),
            4 => format!("(int)((u {} {left}) % 7)", self.pick(&["-", "+", "*"])),
            5 => format!("({}){left}", self.pick(&["_Bool", "unsigned char", "signed char"])),
            6 => format!("({left} * {right} % 23)"),
            _ => format!("({left} {} {right})", self.pick(&["+", "+", "-", "^"])),
        }
    }

    fn condition(&mut self, place: Place) -> String {
        let (left, right) = (self.number(1, place), self.number(0, place));
        match self.below(8) {
            0 if self.data == Data::Hidden => format!("hidden({left} % 2)"),
            1 => format!("({} {} {left} % 2)", self.condition(place), self.pick(&["&&", "||"])),
            2 => format!("(maybe && {} < {right})", self.number(0, Place { is_safe: true, ..place })),
            3 => format!("{left} % 2"),
            _ => format!("{left} {} {right}", self.pick(&["<", "<=", "==", "!=", ">", ">="])),
        }
    }

    /// A condition that holds only if `k` is not zero.
    fn proof(&mut self) -> &'static str {
        if self.data == Data::Hidden && self.below(2) == 0 { "hidden(k)" } else { self.pick(&["k", "maybe", "k > 0"]) }
    }

    fn exit(&mut self, place: Place) -> &'static str {
        match self.below(8) {
            0 => "leave();",
            1..=5 if place.counter.is_some() => self.pick(&["break;", "continue;"]),
            _ => "return 1;",
        }
    }

    fn statements(&mut self, count: u32, mut place: Place) -> String {
        let mut text = String::new();
        for _ in 0..count {
            text += &match self.below(20) {
                0 if !place.is_safe => {
                    place.is_safe = true;
                    format!("if (!({})) {}", self.proof(), self.exit(place))
                }
                1 if place.depth > 0 => format!("if ({}) {}", self.condition(place), self.exit(place)),
                2..=4 if place.depth < 3 => self.branch(place),
                5..=7 if place.depth < 2 => self.repetition(place),
                8..=12 => self.send(place),
                _ => self.assignment(place),
            };
            text += "\n";
        }
        text
    }

    fn branch(&mut self, place: Place) -> String {
        let inner = Place { depth: place.depth + 1, ..place };
        let (first, second) = (self.statements(2, inner), self.statements(1, inner));
        match self.below(5) {
            0 => format!("if ({}) {{\n{}}}", self.proof(), self.statements(2, Place { is_safe: true, ..inner })),
            1 => {
                format!("switch ({} % 3) {{\ncase 0: {{\n{first}}}\ncase 1: {{\n{second}}}\n}}", self.number(1, place))
            }
            2 => format!("if ({}) {{\n{first}}} else {{\n{second}}}", self.condition(place)),
            _ => format!("if ({}) {{\n{first}}}", self.condition(place)),
        }
    }

    fn repetition(&mut self, place: Place) -> String {
        let (kind, bound) = (self.below(9), self.number(0, place));
        let inner =
            Place { depth: place.depth + 1, counter: Some(place.depth), is_safe: place.is_safe || kind < 2, ..place };
        let (i, count) = (format!("i{}", place.depth), 1 + self.below(3));
        let body = self.statements(count, inner);
        let header = match kind {
            0 => format!("int {i} = 0; {i} < k; {i}++"),
            1 => format!("int {i} = 0; k && {i} < size; {i} += k"),
            2 => format!("int {i} = 0; {i} < {}; {i}++", self.pick(&["3", "40", "size", "rank"])),
            3 => format!("int {i} = {bound} % 9; {i} >= 0; {i} -= {}", 1 + self.below(2)),
            4 => format!("unsigned {i} = rank; {i} < {}; {i}++", self.pick(&["4", "(unsigned)size"])),
            5 => format!("int {i} = 1; {i} < size; {i} *= 2"),
            6 => return format!("{{ int {i} = 0; do {{\n{body}}} while (++{i} < {bound} % 5); }}"),
            _ => format!("int {i} = 0; {i} < {bound} % 6; {i}++"),
        };
        format!("for ({header}) {{\n{body}}}")
    }

    fn send(&mut self, place: Place) -> String {
        let (to, count) = (self.number(1, place), self.number(0, place));
        match self.below(4) {
            0 => format!("{{ int to = {to}; if (to >= 0 && to < size) SEND(to, {count}); }}"),
            1 => format!("SEND({to} < 1 ? MPI_PROC_NULL : {to} % size, {count});"),
            _ => format!("SEND((unsigned){to} % size, {count});"),
        }
    }

    fn assignment(&mut self, place: Place) -> String {
        let (target, value) = (self.place(place), self.number(2, place));
        match self.below(12) {
            0 => format!("p = {};", self.pick(&["&g", "&s.y", "&heap->x", "table + 1"])),
            1 => format!("bump(&{}, {value});", self.pick(&["g", "*p", "s.x", "heap->y"])),
            2 => self.pick(&["s = *heap;", "*heap = s;", "u = u * 3 - 7;", "u -= rank;"]).into(),
            3 | 4 if place.callable > 0 && place.depth < 2 => {
                format!("c = f{}({value} % 9, {}) % 97;", self.below(place.callable), self.number(0, place))
            }
            5..=7 => format!("{} += {} % 2;", self.pick(&["a", "b", "c"]), self.number(1, place)),
            8 => format!("{target} = ({target} + 1) % 5;"),
            _ => format!("{target} = {value} % 97;"),
        }
    }
}

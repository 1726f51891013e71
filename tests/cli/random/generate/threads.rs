//! OpenMP constructs whose results do not depend on the order of the threads.

use super::{Generator, Place, Statement, WORK, leaf};

const TEAM: &str = "#pragma omp parallel num_threads(2)";

impl Generator {
    pub(super) fn with_threads(&mut self, place: Place) -> Statement {
        // No pointer to one of these is stored, so none outlives a private copy.
        let copied = self.pick(&["b", "u", "v"]);
        // `u` and `v` are equal on all ranks, so only code that all of them run may change one.
        let copied = if place.is_apart { "b" } else { copied };
        let (own, value) = (self.own_place(place), self.number(1, false, place));
        let receipt = match self.below(2) {
            0 if !place.is_apart => {
                let into = self.pick(&["in", "&b", "&own_global"]);
                self.pass_on("out", into, "1")
            }
            _ => String::new(),
        };
        let construct = match self.below(14) {
            0 | 1 if place.depth < 3 => {
                let body = self.statements(4, Place { depth: place.depth + 1, ..place });
                let clause = if self.below(2) == 0 { format!("firstprivate({copied})") } else { String::new() };
                let opening = format!("{TEAM} {clause}\n#pragma omp master\n{{");
                return Statement { opening, body, closing: "}\n".into() };
            }
            2 | 3 if !place.is_apart => format!(
                "int sent = {value}, got = 0, peeked = 0;\n{TEAM}\nif (omp_get_thread_num() == 0) {{\n{}\n{}\n{WORK}\n\
                 }} else {{ meet(); peeked = got; }}\n{own} = peeked;",
                self.pass_on("&sent", "&got", "1"),
                self.pick(&["meet();", "meet();", "#pragma omp barrier"]),
            ),
            4 => format!(
                "int x = {value};\n{TEAM}\n#pragma omp for reduction(+:x)\n\
                 for (int k = {}; k < ROOM; k++) x += in[k];\n{own} = x % 97;",
                self.below(2)
            ),
            5 => format!("{TEAM} private({copied})\n{{ {copied} = {}; }}", self.below(9)),
            6 => format!(
                "#pragma omp parallel for {}({copied})\nfor (int k = 0; k < 4; k++) {copied} = k + w % 9;",
                self.pick(&["private", "firstprivate", "lastprivate"])
            ),
            7 => format!("{TEAM}\n{{\n#pragma omp critical\nbump(&{own}, 5);\n}}"),
            8 => format!("{TEAM}\n{{\n#pragma omp atomic\nown_global += 3;\n}}\nown_global %= 97;"),
            9 => format!(
                "int x = 0;\n#pragma omp parallel for reduction(+:x) num_threads(1 + {} % 2)\n\
                 for (int k = 0; k < 2; k++) x += omp_get_num_threads();\n{own} = x;",
                self.pick(&["b", "in[0]", "own_global"])
            ),
            10 => "#pragma omp parallel sections\n{\n#pragma omp section\nbump(&a, 1);\n\
                   #pragma omp section\nfor (int k = 1; k < 4; k++) out[k] = in[k];\n}"
                .into(),
            11 => format!("{TEAM}\n#pragma omp single\n{{\n#pragma omp task\nbump(&{copied}, 2);\n{WORK}\n}}"),
            _ => format!(
                "#pragma omp {}\nfor (int k = 1; k <= CELLS; k++) {}next[k] = 0.5 * old[k - 1] + {};",
                self.pick(&["parallel for", "parallel for schedule(dynamic)", "simd", "parallel for firstprivate(b)"]),
                self.pick(&["", "for (int r = 0; r < 900; r++) "]),
                self.pick(&["1", "b", "in[k % 2]", "*p"])
            ),
        };
        leaf(format!("{{ {receipt}\n{construct}\n}}"))
    }
}

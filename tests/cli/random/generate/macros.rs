//! Code that `-DKNOB` changes: through sizes, offsets, `#if` arms, and the macros, types and functions of `knob.h`.

use super::{Generator, Place, Statement, leaf};

impl Generator {
    pub(super) fn with_macros(&mut self, place: Place) -> Statement {
        let test = self.pick(&["#if KNOB > 1", "#if KNOB == 1", "#ifdef WIDE", "#ifndef WIDE"]);
        match self.below(8) {
            0 if place.depth < 3 => {
                let body = self.statements(4, Place { depth: place.depth + 1, ..place });
                Statement { opening: test.into(), body, closing: "#endif\n".into() }
            }
            2..=4 if !place.is_apart => leaf(self.window(test)),
            5 if !place.is_apart => leaf(self.stencil()),
            6 | 7 if !place.is_apart => leaf(self.star(place)),
            _ => leaf(format!("{test}\n{}\n#else\n{}\n#endif", self.computation(place), self.computation(place))),
        }
    }

    /// A receive, and a loop that may use its buffer in one configuration only.
    fn window(&mut self, test: &str) -> String {
        let (into, count) = (self.pick(&["in", "in", "in + KNOB", "in + REACH - 1"]), self.pick(&["1", "1", "KNOB"]));
        let (receipt, cell) = (self.pass_on("out", into, count), self.below(3));
        let aim = format!("{test}\nq = in;\n#endif");
        let (before, turn) = match self.below(10) {
            0 => ("", format!("NOTE(in[{cell}]);")),
            1 => ("", format!("watch(in + {cell});")),
            2 => ("", format!("next[k] += EITHER(a, in[{cell}]);")),
            3 => ("", format!("\n{test}\nnext[k] += in[{cell}];\n#endif\n")),
            4 => (&*aim, format!("next[k] += q[{cell}];")),
            5 => ("", format!("assert(in[{cell}] < 1000);")),
            6 => ("", "next[k] += in[2 - REACH];".into()),
            7 => ("", format!("if (KNOB > 1) next[k] += in[{cell}];")),
            8 => ("", "next[k] += in[sizeof(Item) / 4 - 1 + SKEW];".into()),
            _ => ("", format!("next[k] += in[{cell}];")),
        };
        format!(
            "{{ int *q = r->table;\n{before}\n{receipt}\nfor (int k = 1; k <= CELLS; k++) {{ next[k] *= 0.5; {turn} }} }}"
        )
    }

    fn stencil(&mut self) -> String {
        let [halo, reach] =
            [["KNOB", "KNOB"], ["2", "REACH"], ["REACH", "1"], ["2", "3 - KNOB"]][self.below(4) as usize];
        let first = self.pick(&[halo, "2"]);
        format!(
            "{{ int g[CELLS + {halo}], h[CELLS + {halo}] = {{0}};\nfor (int k = 0; k < CELLS + {halo}; k++) g[k] = a + k;\n{}\n\
             for (int k = {first}; k < CELLS + {halo}; k++) h[k] = g[k] + {}[k - ({reach})];\n\
             for (int k = 0; k < CELLS; k++) next[k] = 0.5 * next[k] + h[k]; }}",
            self.pass_on("g + CELLS", "g", halo),
            self.pick(&["g", "g", "EITHER(g, h)"])
        )
    }

    /// A broadcast or a reduction in one configuration, and maybe not in the other.
    fn star(&mut self, place: Place) -> String {
        let (tag, value, world) = (self.new_tag(), self.number(1, false, place), "MPI_COMM_WORLD");
        let (stride, root) = (self.pick(&["1", "1", "KNOB"]), self.pick(&["0", "0", "SKEW"]));
        let others = format!("for (int k = 0; k < size; k += {stride}) {{ if (k == {root}) continue;");
        let (is_served, ignore) = (format!("rank % {stride} == 0"), "MPI_STATUS_IGNORE");
        let otherwise = if stride == "1" { "else".into() } else { format!("else if ({is_served})") };
        let [sent, room] = [["1", "1"], ["KNOB", "REACH"], ["1", "KNOB"], ["KNOB", "2"]][self.below(4) as usize];
        match self.below(2) {
            0 => format!(
                "if (rank == {root}) {others}\nMPI_Send({}, {sent}, MPI_INT, k, {tag}, {world}); }}\n\
                 {otherwise} MPI_Recv(in, {room}, MPI_INT, {root}, {tag}, {world}, {ignore});",
                self.pick(&["in", "out + k * SKEW", "out + k * KNOB", "EITHER(in, out)"]),
            ),
            _ => format!(
                "{{ Item x = {value}, y;\nif (rank == {root}) {others}\nMPI_Recv(&y, 1, ITEM, k, {tag}, {world}, {ignore}); {} }}\n\
                 {otherwise} MPI_Send(&x, 1, ITEM, {root}, {tag}, {world});\nb = (int)x % 97; }}",
                self.pick(&["x += y;", "x = EITHER(x + y, 2 * x + y);", "x += KNOB * y;", "x += y; NOTE((int)y);"])
            ),
        }
    }
}

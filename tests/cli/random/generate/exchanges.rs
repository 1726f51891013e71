//! Exchanges and collectives that follow one another in a time loop. Their buffers are chosen at random in a few small
//! arrays, so that some can travel together and others must not.

use super::{Generator, WORK};

const WORLD: &str = "MPI_COMM_WORLD";

impl Generator {
    pub fn exchanges(&mut self) -> String {
        let body = match self.below(8) {
            0..=2 => (0..2 + self.below(2)).map(|_| self.stage()).collect(),
            3..=5 => self.loop_of_exchanges(),
            6 => self.shifts(),
            _ => self.collectives(),
        };
        format!(
            "{{ int x[24], y[24], z[24], at[4] = {{0, 2, {}, 7}}, k, n = 1 + u % 2, sum = 0; MPI_Request q[2] = {{MPI_REQUEST_NULL, MPI_REQUEST_NULL}};\n\
             for (k = 0; k < 24; k++) x[k] = (a + k) % 97, y[k] = k, z[k] = rank;\n\
             for (int t = 0; t < 2; t++) {{\n{body}\n\
             for (k = 0; k < 24; k++) x[k] = (x[k] + 2 * y[k] + 3 * z[k] + sum) % 97; }}\n\
             MPI_Waitall(2, q, MPI_STATUSES_IGNORE);\nfor (k = 0; k < 24; k++) b = (3 * b + x[k] + at[k % 4] + n) % 97; }}",
            self.pick(&["3", "4", "1"])
        )
    }

    /// Where a message goes and comes from, `distance` ranks away, round a ring or along a chain.
    fn peers(&mut self, distance: &str) -> [String; 2] {
        match self.below(3) {
            0 => [
                format!("(rank + {distance} < size ? rank + {distance} : MPI_PROC_NULL)"),
                format!("(rank - {distance} >= 0 ? rank - {distance} : MPI_PROC_NULL)"),
            ],
            _ => [format!("(rank + {distance}) % size"), format!("(rank + 9 * size - {distance}) % size")],
        }
    }

    /// From a part of `x` or `y` into a part of another array, in one of the ways to write that.
    fn exchange(&mut self, from: &str, into: &str, count: &str, distance: &str) -> String {
        let ([to, source], tag) =
            (self.peers(distance), if self.is_tidy || self.below(2) == 0 { self.new_tag() } else { 5 });
        let (send, receive) =
            (format!("{from}, {count}, MPI_INT, {to}, {tag}"), format!("{into}, {count}, MPI_INT, {source}, {tag}"));
        match self.below(5) {
            0 => format!(
                "MPI_Irecv({receive}, {WORLD}, &q[0]);\nMPI_Isend({send}, {WORLD}, &q[1]);\nMPI_Waitall(2, q, MPI_STATUSES_IGNORE);\n"
            ),
            1 => format!(
                "MPI_Irecv({receive}, {WORLD}, q);\nMPI_Send({send}, {WORLD});\nMPI_Wait(q, MPI_STATUS_IGNORE);\n"
            ),
            _ => format!("MPI_Sendrecv({send}, {receive}, {WORLD}, MPI_STATUS_IGNORE);\n"),
        }
    }

    /// Packs, exchanges and unpacks, perhaps under a condition that all ranks share.
    fn stage(&mut self) -> String {
        let [source, packed, landing, target] = [(); 4].map(|()| 2 * self.below(8) + u32::from(self.below(6) == 0));
        let (count, distance) = (self.pick(&["2", "n"]), self.pick(&["1", "2", "0"]));
        let exchange = self.exchange(&format!("y + {packed}"), &format!("z + {landing}"), count, distance);
        let pack = format!("for (k = 0; k < {count}; k++) y[{packed} + k] = x[{source} + k];\n");
        let unpack = match self.below(6) {
            0 => format!("sum += z[{landing}];\n"),
            1 => format!("n = 1 + (z[{landing}] > 200);\n"),
            _ => format!("for (k = 0; k < {count}; k++) x[{target} + k] = z[{landing} + k];\n"),
        };
        match self.below(4) {
            0 => format!("if ({}) {{\n{pack}{exchange}{unpack}}}\n", self.pick(&["t > 0", "n == 1", "v % 3"])),
            1 => exchange,
            _ => pack + &exchange + &unpack,
        }
    }

    fn loop_of_exchanges(&mut self) -> String {
        let places = ["2 * d", "2 * d", "0", "at[d]", "d", "2 * (d % 2)", "next"];
        let (packed, landing, count) = (self.pick(&places), self.pick(&places), self.pick(&["2", "n", "1 + d % 2"]));
        let distance = self.pick(&["d", "d", "1"]);
        let exchange = self.exchange(&format!("y + {packed}"), &format!("z + {landing}"), count, distance);
        let pack = format!("for (k = 0; k < {count}; k++) y[{packed} + k] = x[d + k];\n");
        let unpack = match self.below(5) {
            0 => String::new(),
            1 => format!("sum = (2 * sum + z[{landing}]) % 97;\n"),
            _ => format!(
                "for (k = 0; k < {count}; k++) x[{} + k] += z[{landing} + k];\n",
                self.pick(&["12", "12 + d", "d + 1"])
            ),
        };
        format!(
            "int next = 0;\nfor (int d = 0; d < {}; d++) {{\n{}{}{exchange}{unpack}next += {};\n}}\nsum += next;",
            self.pick(&["4", "2 + w % 3", "w % 2"]),
            self.pick(&["", "", "if (d == 1) continue;\n", "if (d > v % 4) break;\n"]),
            if self.below(3) > 0 { &*pack } else { "" },
            self.pick(&["2", "2", "1"])
        )
    }

    fn shifts(&mut self) -> String {
        let work = self.pick(&[
            WORK,
            "for (k = 0; k < 8; k++) z[k] += x[k] * y[k] % 7;",
            "for (k = 0; k < 8; k++) y[k] += x[k];",
        ]);
        let mut shift = || {
            let ([to, source], tag) = (self.peers("1"), self.new_tag());
            let block = self.pick(&["x", "y", "x + 3", "y + 4"]);
            format!(
                "\nMPI_Sendrecv_replace({block}, 4, MPI_INT, {to}, {tag}, {source}, {tag}, {WORLD}, MPI_STATUS_IGNORE);"
            )
        };
        format!("{work}{}{}", shift(), shift())
    }

    fn collectives(&mut self) -> String {
        let (kind, op) = (self.below(4), self.pick(&["MPI_SUM", "MPI_MAX"]));
        let mut call = |position: u32| {
            let (from, into) = (self.pick(&["x", "&x[1]", "&y[2]"]), self.pick(&["z", "&z[1]", "&z[4]"]));
            let (count, root) = (self.pick(&["1", "1", "3"]), self.pick(&["0", "0", "0", "size - 1"]));
            let between = self.pick(&["", "", "", "x[1]++;\n", "y[2] = z[1];\n"]);
            match (kind, position) {
                (0, _) => format!("MPI_Allreduce({from}, {into}, {count}, MPI_INT, {op}, {WORLD});\n{between}"),
                (1, _) => format!("MPI_Reduce({from}, {into}, {count}, MPI_INT, {op}, {root}, {WORLD});\n{between}"),
                (2, _) => format!("MPI_Bcast({from}, {count}, MPI_INT, {root}, {WORLD});\n{between}"),
                (_, 0) => format!("MPI_Reduce({from}, z, 1, MPI_INT, {op}, 0, {WORLD});\n{between}"),
                _ => format!("MPI_Bcast(z, {count}, MPI_INT, {root}, {WORLD});\n"),
            }
        };
        call(0) + &call(1) + &call(2)
    }
}

//! Ranks that share a file, and rely on messages for the order of its uses.
//!
//! One unordered pair of uses keeps every wait of a program in place, so a program has just one kind of pair.

use super::{Generator, Place, WORK};

/// What all ranks do beforehand, the earlier use, the later use, and what all do afterwards. Each use is a number.
const PAIRS: [[&str; 4]; 9] = [
    ["", "write_number(name, a)", "read_number(name)", ""],
    ["", "mkdir(name, 0700)", "access(name, F_OK)", ""],
    ["struct stat facts;", "symlink(\"nowhere\", name)", "lstat(name, &facts)", ""],
    ["", "close(open(name, O_CREAT | O_WRONLY, 0600))", "read_number(name + 2)", ""],
    ["", "access(name, F_OK)", "mkdir(name, 0700)", ""],
    ["", "close(creat(name, 0600))", "remove(name)", ""],
    ["", "mkfifo(name, 0600)", "rename(name, \"shared/last\")", ""],
    [
        "FILE *f = fopen(name, \"a+\"); MPI_Barrier(MPI_COMM_WORLD);",
        "(fputc(a, f), fflush(f))",
        "fgetc(f)",
        "MPI_Barrier(MPI_COMM_WORLD); fclose(f);",
    ],
    [
        "FILE *f = fopen(name, \"a+\"); if (rank == early) fputc(a, f); MPI_Barrier(MPI_COMM_WORLD);",
        "fseek(f, 0, SEEK_SET)",
        "fgetc(f)",
        "MPI_Barrier(MPI_COMM_WORLD); fclose(f);",
    ],
];

impl Generator {
    pub(super) fn with_files(&mut self, place: Place) -> String {
        let [opening, earlier, later, closing] = PAIRS[self.round as usize % PAIRS.len()];
        let (value, tag, world) = (self.number(1, false, place), self.new_tag(), "MPI_COMM_WORLD");
        // The pause lets a rank that no longer waits for this one get ahead of it.
        let earlier = format!("if (rank == early) {{ usleep(3000); outcome = {earlier}; }}");
        let later = format!("if (rank == size - 1) outcome += 2 * {later};");
        let receive = |from| format!("MPI_Recv(&got, 1, MPI_INT, {from}, {tag}, {world}, MPI_STATUS_IGNORE);");
        let send = |what, to| format!("MPI_Send(&{what}, 1, MPI_INT, {to}, {tag}, {world});");
        let (from_left, to_right) = (format!("if (rank > 0) {}", receive("rank - 1")), |what| {
            format!("if (rank < size - 1) {}", send(what, "rank + 1"))
        });
        let (early, messages) = match self.below(4) {
            0 => ("size - 2", format!("{earlier}\n{from_left}\n{}", to_right("got"))),
            1 => (
                "0",
                format!(
                    "if (rank == 0) for (int k = 1; k < size; k++) {{\nif (k == size - 1) {earlier}\n{} }}\nelse {}",
                    send("got", "k"),
                    receive("0")
                ),
            ),
            _ => ("0", format!("{earlier}\n{from_left}\n{WORK}\n{}", to_right("sent"))),
        };
        format!(
            "{{ char name[32]; int early = {early}, sent = {value}, got = sent, outcome = 0; name_file(name);\n\
             {opening}\n{messages}\n{}\n{later}\n{closing}\nseen = 5 * seen + outcome; b = (b + got) % 97; {} }}",
            self.pick(&["", "", "", "MPI_Barrier(MPI_COMM_WORLD);"]),
            self.pick(&["", "", "", "", "", "c = abs(outcome) % 97;"]),
        )
    }
}

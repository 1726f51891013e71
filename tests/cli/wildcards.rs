//! Loops that receive from any source: what the order of arrival cannot change is known, and nothing else is.

use crate::matrix::program;

/// Ranks 1 to 3 send 3, 4 and 5 to rank 0, which runs `turn` for each with `got` and `from`, and then `after`.
fn served(turn: &str, after: &str, others: &str) -> Vec<String> {
    let project = program(&format!(
        "int got = rank + 2, total = 0, last = 0, table[8] = {{0}}, *place = &last; double sum = 0; MPI_Status status;
         #define from status.MPI_SOURCE
         #define REPLY(count, to) MPI_Send(data, count, MPI_CHAR, to, 5, MPI_COMM_WORLD)
         #define REPORT MPI_Send(&got, 1, MPI_INT, 0, 1, MPI_COMM_WORLD)
         if (rank == 0) {{
             for (int i = 1; i < size; i++) {{
                 MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &status); {turn};
             }}
             {after};
         }} else {{ REPORT; {others}; }}"
    ));
    let ran = project.mpiweave("matrix main.c --ranks 4 --format csv").ok();
    ran.stdout.lines().filter_map(|row| row.strip_prefix("0,")).map(String::from).collect()
}

#[test]
fn what_every_order_gives_is_known() {
    let each = ["1,1,3", "2,1,4", "3,1,5"];
    assert_eq!(served("REPLY(got, from)", "", ""), each);
    assert_eq!(
        served("table[from] = got; sum += got * 0.1", "for (int i = 1; i < size; i++) REPLY(table[i], i)", ""),
        each
    );
    assert_eq!(served("int twice = 2 * got; if (got > 3) total += twice", "REPLY(total, 1)", ""), ["1,1,18"]);
    let second = "MPI_Recv(table + from, 1, MPI_INT, from, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE)";
    assert_eq!(served(second, "REPLY(table[2], 1)", "got *= 2; REPORT"), ["1,1,8"]);
}

#[test]
fn what_the_order_may_change_is_not() {
    for (turn, after, others) in [
        ("", "REPLY(got, 1)", ""),
        ("", "REPLY(from, 1)", ""),
        ("last = got", "REPLY(last, 1)", ""),
        ("table[i] = got", "REPLY(table[1], 1)", ""),
        ("total = 2 * total + got", "REPLY(total, 1)", ""),
        ("total += got; table[from] = total", "REPLY(table[1], 1)", ""),
        ("if (from == 1) total += 2; else total *= 2", "REPLY(total, 1)", ""),
        ("if (!table[0]) table[0] = got", "REPLY(table[0], 1)", ""),
        ("table[from] = got + table[from - 1]", "REPLY(table[3], 1)", ""),
        ("sum += got == 3 ? 1e20 : got == 4 ? -1e20 : 1", "REPLY(sum > 0, 1)", ""),
        ("place = from == 1 ? &total : &last", "*place = 9; REPLY(total, 1)", ""),
        ("total += got; if (from == 3) break", "REPLY(total, 1)", ""),
        ("total += got; if (from == 1) i++", "REPLY(total, 1)", ""),
        ("total += got", "REPLY(total, 1)", "REPORT"),
        ("total += got", "REPLY(total, 1)", "MPI_Reduce(&got, 0, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD); REPORT"),
    ] {
        let after = if others.contains("Reduce") {
            format!("{after}; MPI_Reduce(&got, &last, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD)")
        } else {
            after.into()
        };
        assert_eq!(served(turn, &after, others), ["1,1,?"], "{turn}; {after}; {others}");
    }
    assert_eq!(served("REPLY(i, from)", "", ""), ["*,?,?"]);
    let again = "MPI_Recv(data, 9, MPI_CHAR, 0, 5, MPI_COMM_WORLD, &status); REPORT";
    assert_eq!(served("REPLY(got, from)", "", again), ["*,?,?"]);
}

#[test]
fn a_broadcast_keeps_the_next_steps_messages_back() {
    let project = program(
        "for (int step = 0, got, total; step < 3; step++) {
             got = rank + step, total = 0;
             if (rank > 0) MPI_Send(&got, 1, MPI_INT, 0, 1, MPI_COMM_WORLD);
             for (int left = rank == 0 ? size - 1 : 0; left > 0; left--) {
                 MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
                 total += got;
             }
             MPI_Bcast(&total, 1, MPI_INT, 0, MPI_COMM_WORLD);
             if (rank == 1) SEND(total, 2);
         }",
    );
    project.mpiweave("matrix main.c --ranks 40 --format csv").ok().prints("\n1,2,3,2457\n");
}

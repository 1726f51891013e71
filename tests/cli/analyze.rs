//! `mpiweave analyze`.

use crate::support::Project;

#[test]
fn connections_are_shown_at_their_lines() {
    let shown = Project::fixture("matrix/guarded-offsets").mpiweave("analyze main.c").ok();
    let shown = shown.prints("MPI_Isend in exchange()\n  | MPI_Isend(&i, 1, MPI_INT, (rank + k) % size,");
    let shown =
        shown.prints("static      {size >= 8 && rank < size / 2, (rank + 4) % size, 100 bytes (25 messages of 4)}");
    shown.prints("8 connections at 4 sends: 8 static, 0 persistent, 0 dynamic");
}

#[test]
fn json_has_every_part() {
    let json = Project::fixture("syn").mpiweave("analyze main.c --format json").ok().json();
    let connections = json["connections"].as_array().unwrap();
    assert_eq!((connections.len(), &json["version"]), (12, &1.into()));
    let first = &connections[0];
    assert_eq!([&first["class"], &first["destination"], &first["messages"]], ["static", "lower[0]", "steps"]);
    assert_eq!([&first["path"][0]["calls"], &first["path"][1]["calls"]], ["exchange", "MPI_Isend"]);
    assert_eq!(first["definitions"][0]["name"], "lower[0]");
}

#[test]
fn a_function_narrows_the_list() {
    let project = Project::fixture("comops");
    project.mpiweave("analyze main.c --function ping_pong").ok().prints("2 connections at 2 sends");
    project.mpiweave("analyze main.c --function absent").exits(2).says("defines no `absent`");
}

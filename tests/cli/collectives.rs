//! Hand-written collectives are replaced, and the program prints what it did before.

use crate::support::{Mpi, Project};

#[test]
fn each_kind_is_replaced_and_keeps_its_results() {
    let project = Project::fixture("collectives");
    let runs = [
        (Mpi::OpenMpi, 1, 2),
        (Mpi::OpenMpi, 5, 3),
        (Mpi::OpenMpi, 6, 4),
        (Mpi::Mpich, 1, 1),
        (Mpi::Mpich, 3, 1),
        (Mpi::Mpich, 3, 2),
    ];
    let outputs = || {
        runs.map(|(mpi, ranks, choice)| {
            project.build(mpi, "main.c");
            project.launch(mpi, ranks, &format!("./program {choice}")).stdout
        })
    };
    let before = outputs();
    project.mpiweave("rewrite main.c --passes collectives --in-place").ok();

    let text = project.read("main.c");
    let functions: Vec<&str> = text.split("\n/* MPI_").skip(1).collect();
    assert_eq!(functions.len(), 17);
    for function in functions {
        let (names, body) = function.split_once(" */").unwrap();
        format!("MPI_{names}").split(' ').for_each(|name| assert!(body.contains(&format!("{name}(")), "{function}"));
        assert_eq!(body.contains("MPI_Recv("), body.contains("known to do just this"), "{function}");
    }
    assert!(text.contains("/* The root tells everyone else. */"));
    assert_eq!(outputs(), before);
    project.mpiweave("rewrite main.c --passes collectives --check").ok();
}

//! What every command shares: options, the configuration file, help and exit statuses.

use crate::support::Project;

#[test]
fn nonsense_options_are_errors() {
    let project = Project::fixture("syn");
    project.mpiweave("matrix main.c --ranks 0").exits(2).says("--ranks");
    project.mpiweave("matrix main.c --rank 4").exits(2).says("--ranks");
    project.mpiweave("matrix main.c --ranks 4 --env HOME").exits(2).says("NAME=VALUE");
    project.mpiweave("matrix main.c --ranks 4 --args 1 -- 2").exits(2).says("cannot be used with");
}

//! A placement as each launcher's file, and the command that launches with it.

use std::io::{self, Write};

use crate::network::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    Slurm,
    OpenMpi,
    Hydra,
    Cray,
}

const CRAY_FILE: &str = "MPICH_RANK_ORDER";

impl Launcher {
    pub const ALL: [Launcher; 4] = [Launcher::Slurm, Launcher::OpenMpi, Launcher::Hydra, Launcher::Cray];

    /// As `--format` has it.
    pub fn name(self) -> &'static str {
        match self {
            Launcher::Slurm => "slurm",
            Launcher::OpenMpi => "openmpi",
            Launcher::Hydra => "hydra",
            Launcher::Cray => "cray",
        }
    }

    /// The others can speak of the nodes of an allocation by their order.
    pub fn needs_hosts(self) -> bool {
        matches!(self, Launcher::Slurm | Launcher::Hydra)
    }

    pub fn usual_file(self) -> &'static str {
        match self {
            Launcher::Slurm => "slurm.hosts",
            Launcher::OpenMpi => "rankfile",
            Launcher::Hydra => "hydra.hosts",
            Launcher::Cray => CRAY_FILE,
        }
    }

    /// `nodes` has each rank's node, and `hosts` each node's name or nothing.
    pub fn write(self, out: &mut dyn Write, nodes: &[Node], hosts: &[&str]) -> io::Result<()> {
        let host = |node: Node| hosts.get(node.index()).map_or_else(|| format!("+n{node}"), |&name| name.to_owned());
        match self {
            Launcher::Slurm => nodes.iter().try_for_each(|&node| writeln!(out, "{}", host(node))),
            Launcher::OpenMpi => {
                let mut taken = vec![0u32; nodes.len()];
                nodes.iter().enumerate().try_for_each(|(rank, &node)| {
                    taken[node.index()] += 1;
                    writeln!(out, "rank {rank}={} slot={}", host(node), taken[node.index()] - 1)
                })
            }
            Launcher::Hydra => {
                nodes.chunk_by(|a, b| a == b).try_for_each(|run| writeln!(out, "{}:{}", host(run[0]), run.len()))
            }
            Launcher::Cray => {
                let mut ranks: Vec<usize> = (0..nodes.len()).collect();
                ranks.sort_by_key(|&rank| nodes[rank]);
                writeln!(out, "{}", ranks.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
            }
        }
    }

    /// Each with the launcher that takes it. Host names stay in the file, and all else is quoted for a shell.
    pub fn commands(self, file: &str, ranks: u32, per_node: u32, arguments: &[String]) -> Vec<(&'static str, String)> {
        let quoted = |word: &str| shlex::try_quote(word).map_or_else(|_| "''".into(), |quoted| quoted.into_owned());
        let program = arguments.iter().fold("./program".to_owned(), |line, argument| line + " " + &quoted(argument));
        let file = quoted(file);
        match self {
            Launcher::Slurm => {
                vec![("Slurm", format!("SLURM_HOSTFILE={file} srun -n {ranks} --distribution=arbitrary {program}"))]
            }
            Launcher::OpenMpi => vec![
                ("Open MPI 4", format!("mpirun -n {ranks} -rf {file} {program}")),
                ("Open MPI 5", format!("mpirun -n {ranks} --map-by rankfile:file={file} {program}")),
            ],
            Launcher::Hydra => vec![("Hydra", format!("mpiexec -n {ranks} -f {file} {program}"))],
            Launcher::Cray => {
                let named = if file == CRAY_FILE { String::new() } else { format!("MPICH_RANK_REORDER_FILE={file} ") };
                // Slurm would spread the ranks evenly over the nodes.
                let packed = if ranks.is_multiple_of(per_node) { "" } else { " --distribution=block,Pack" };
                let launch = format!("srun -n {ranks} --ntasks-per-node={per_node}{packed} {program}");
                vec![("Cray", format!("MPICH_RANK_REORDER_METHOD=3 {named}{launch}"))]
            }
        }
    }
}

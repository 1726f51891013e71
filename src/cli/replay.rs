//! The folder that `simulate --replay` writes for SimGrid.

use std::path::Path;

use super::output;
use crate::diagnostic::{Diagnostic, Result};
use crate::network::{Cluster, Network};
use crate::simulate::replay::{self, Replay};
use crate::traffic::{Guess, Guessed, Traffic, WorldRank};

/// Each takes four lines of the traces, and is kept in memory until they are written.
pub const MOST_MESSAGES: u64 = 10_000_000;

/// The format has no way to say that a destination is unknown.
pub fn require_peers(traffic: &Traffic, guesses: &[Guess]) -> Result<()> {
    guesses.iter().find(|guess| guess.what == Guessed::Peer).map_or(Ok(()), |guess| {
        let error = Diagnostic::error("a destination is unknown, so there is no trace to replay");
        Err(Diagnostic { notes: traffic.explanation(guess.cause), ..error })
    })
}

pub fn write(folder: &Path, recorded: &Replay, ranks: u32, network: &Network, cluster: &Cluster) -> Result<()> {
    let traces = folder.join("ranks");
    std::fs::create_dir_all(&traces).map_err(|error| Diagnostic::io("create", &traces, &error))?;
    for (rank, trace) in recorded.traces().enumerate() {
        output::write_to(Some(&traces.join(format!("{rank}.txt"))), trace)?;
    }
    let each_rank = |line: &dyn Fn(u32) -> String| (0..ranks).map(line).collect::<String>();
    let files = [
        ("traces.txt", each_rank(&|rank| format!("ranks/{rank}.txt\n"))),
        ("hosts.txt", each_rank(&|rank| format!("n{}\n", network.node_of(WorldRank(rank))))),
        ("platform.xml", replay::platform(network, cluster, network.nodes_for(ranks)?)?),
    ];
    for (name, text) in files {
        output::write_to(Some(&folder.join(name)), |out| out.write_all(text.as_bytes()))?;
    }
    let settings = replay::settings(cluster).join(" ");
    output::say(format!("wrote {}; in it, run:", folder.display()));
    output::say(format!(
        "  smpirun -np {ranks} -platform platform.xml -hostfile hosts.txt -replay traces.txt {settings}"
    ));
    Ok(())
}

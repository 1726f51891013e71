//! A plan in the forms that the runtime and real switches read.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use super::{Phase, Plan};
use crate::diagnostic::{Diagnostic, Result};
use crate::network::{Network, Node, Ports};

const CONFIGURATION_VERSION: u32 = 1;

/// Commands for a switch, and what they leave out.
pub struct Script {
    pub text: String,
    pub warnings: Vec<Diagnostic>,
}

/// How to get from one phase's links to another's.
struct LinkChange<'a, Link> {
    from: Option<u32>,
    to: u32,
    removed: Vec<&'a Link>,
    added: Vec<&'a Link>,
}

impl Plan {
    fn announced(&self) -> impl Iterator<Item = &Phase> {
        self.phases.iter().filter(|phase| phase.announced)
    }

    /// The file that `MPIWEAVE_PLAN` names.
    pub fn write_configuration(&self, network: &Network, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "mpiweave-plan {CONFIGURATION_VERSION}\nranks {}", self.ranks)?;
        writeln!(out, "# network {}\n# phase source destination slot", network.to_string().escape_debug())?;
        for phase in &self.phases {
            for connection in &phase.connections {
                let slot = connection.slot.map_or(-1, i64::from);
                writeln!(out, "{} {} {} {slot}", phase.number, connection.source, connection.destination)?;
            }
        }
        Ok(())
    }

    /// The changes in program order, from an empty switch, and then those that loops and branches add.
    fn changes<'a, Link: Ord>(&self, links: &'a BTreeMap<u32, BTreeSet<Link>>) -> Vec<LinkChange<'a, Link>> {
        let before = std::iter::once(None).chain(links.keys().copied().map(Some));
        let in_order: Vec<(Option<u32>, u32)> = before.zip(links.keys().copied()).collect();
        let in_the_run =
            self.announced().flat_map(|phase| phase.follows.iter().map(|&from| (Some(from), phase.number)));
        let change = |(from, to): (Option<u32>, u32)| match from.map(|from| &links[&from]) {
            Some(old) => LinkChange {
                from,
                to,
                removed: old.difference(&links[&to]).collect(),
                added: links[&to].difference(old).collect(),
            },
            None => LinkChange { from, to, removed: Vec::new(), added: links[&to].iter().collect() },
        };
        in_order.iter().copied().chain(in_the_run.filter(|pair| !in_order.contains(pair))).map(change).collect()
    }

    /// SONiC's `config ocs` commands, for each change and each switch.
    pub fn sonic(&self, network: &Network, ports: &Ports) -> Result<Script> {
        only_switches(network, "SONiC")?;
        let mut links: BTreeMap<u32, BTreeSet<(u32, u32, u32)>> = BTreeMap::new();
        for phase in self.announced() {
            let links = links.entry(phase.number).or_default();
            for circuit in &phase.circuits {
                let [input, _] = ports.on_switch(circuit.source, circuit.slot)?;
                let [_, output] = ports.on_switch(circuit.destination, circuit.slot)?;
                links.insert((circuit.slot, input, output));
            }
        }
        let mut text =
            String::from("# SONiC cross-connects, by mpiweave. Run each block on its switch when its phase starts.\n");
        for LinkChange { from, to, removed, added } in self.changes(&links) {
            let after = from.map_or("from an empty switch".into(), |from| format!("after phase {from}"));
            for switch in removed.iter().chain(&added).map(|link| link.0).collect::<BTreeSet<u32>>() {
                text += &format!("\n# phase {to}, {after}, switch {switch}\n");
                for (links, verb, suffix) in [(&removed, "delete", ""), (&added, "add", " update")] {
                    for (_, input, output) in links.iter().filter(|link| link.0 == switch) {
                        text += &format!("config ocs cross-connect {verb} {input}A-{output}B{suffix}\n");
                    }
                }
            }
        }
        Ok(Script { text, warnings: Vec::new() })
    }

    /// A Python function for each change, to call with an OpenOptics network that has a link for each switch.
    pub fn open_optics(&self, network: &Network, ports: &Ports) -> Result<Script> {
        only_switches(network, "OpenOptics")?;
        let (mut links, mut warnings, mut before) = (BTreeMap::new(), Vec::new(), Duplex::new());
        for phase in self.announced() {
            let (now, left_out) = duplex(phase, &before, network.slots);
            if left_out > 0 {
                let message = format!("phase {} loses its {left_out} lightest links", phase.number);
                let note = "OpenOptics' links are duplex, so a circuit in one direction takes a port in both";
                warnings.push(Diagnostic::warning(message).with_note(note));
            }
            let tuple = |(&[one, other], [port, other_port]): (&[Node; 2], &[u32; 2])| {
                Ok((0, ports.rack(one)?, ports.rack(other)?, *port, *other_port))
            };
            links.insert(phase.number, now.iter().map(tuple).collect::<Result<BTreeSet<_>>>()?);
            before = now;
        }
        let mut text = format!(
            "\"\"\"OpenOptics topologies, by mpiweave, for nb_link={}. Call each function when its phase starts.\n\n\
             A link is (time_slice, node1, node2, port1, port2).\n\"\"\"\n",
            network.slots
        );
        for LinkChange { from, to, removed, added } in self.changes(&links) {
            let after = from.map(|from| format!("_after_{from}")).unwrap_or_default();
            text += &format!("\n\ndef phase_{to}{after}(net):\n");
            removed.iter().for_each(|link| text += &format!("    net.disconnect{link:?}\n"));
            text += "    return net.deploy_topo([\n";
            added.iter().for_each(|link| text += &format!("        {link:?},\n"));
            text += if from.is_some() { "    ])\n" } else { "    ], start_fresh=True)\n" };
        }
        Ok(Script { text, warnings })
    }
}

fn only_switches(network: &Network, target: &str) -> Result<()> {
    match network.torus {
        Some(_) => Err(Diagnostic::error(format!("{target} cannot hold a torus's routes; plan for an `ocs` network"))),
        None => Ok(()),
    }
}

/// For each pair of nodes that is joined both ways, the lower first, their ports.
type Duplex = BTreeMap<[Node; 2], [u32; 2]>;

/// Gives the phase's heaviest pairs a port at each end, the same as `before` if they had one, and counts the others.
fn duplex(phase: &Phase, before: &Duplex, ports: u32) -> (Duplex, usize) {
    let mut bytes: BTreeMap<[Node; 2], u64> = BTreeMap::new();
    for circuit in &phase.circuits {
        let total = bytes
            .entry([circuit.source.min(circuit.destination), circuit.source.max(circuit.destination)])
            .or_default();
        *total = total.saturating_add(circuit.bytes.unwrap_or(u64::MAX));
    }
    let mut pairs: Vec<[Node; 2]> = bytes.keys().copied().collect();
    pairs.sort_by_key(|pair| (std::cmp::Reverse(bytes[pair]), !before.contains_key(pair)));
    let mut loads: BTreeMap<Node, u32> = BTreeMap::new();
    pairs.retain(|pair| {
        let fits = pair.iter().all(|node| loads.get(node).is_none_or(|&load| load < ports));
        pair.iter().for_each(|&node| *loads.entry(node).or_default() += u32::from(fits));
        fits
    });
    pairs.sort_by_key(|pair| !before.contains_key(pair));
    let mut taken: BTreeSet<(Node, u32)> = BTreeSet::new();
    let mut link = |pair: [Node; 2]| {
        let lowest_free = |node| (0..ports).find(|&port| !taken.contains(&(node, port))).unwrap_or(ports);
        let ports = before.get(&pair).copied().unwrap_or_else(|| pair.map(lowest_free));
        taken.extend(pair.into_iter().zip(ports));
        (pair, ports)
    };
    (pairs.iter().map(|&pair| link(pair)).collect(), bytes.len() - pairs.len())
}

//! Damages what describes a network or its demand. Each reader answers with a diagnostic, or with something that can
//! be planned.

use std::path::Path;

use crate::network::{Network, Node, Ports};
use crate::phase;
use crate::tests::mutation::damage;
use crate::traffic::{Expansion, Traffic, csv};

const MATRIX: &str = "source,destination,messages,bytes\n0,1,3,1000\n1,2,?,80\n2,*,4,?\n3,0,12,90000000\n";

/// Gives `read` a file with each damaged sample.
fn damage_file(name: &str, samples: &[&str], read: impl Fn(&Path) -> bool) {
    damage(samples, |_, bytes| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(name), bytes).unwrap();
        read(&folder.path().join(name))
    });
}

fn traffic() -> Traffic {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("m.csv"), MATRIX).unwrap();
    csv::read(&folder.path().join("m.csv"), None).unwrap()
}

fn can_plan(traffic: &Traffic, spec: &str) -> bool {
    let Ok(network) = Network::parse(spec) else { return false };
    let options = phase::PlanOptions { network: &network, expansion: Expansion::None, strategy: Default::default() };
    let plan = phase::plan(traffic, None, options);
    assert!(plan.as_ref().map_or_else(|error| !error.message.contains("internal"), |plan| plan.seconds.is_finite()));
    plan.is_ok()
}

#[test]
fn specs() {
    let (traffic, specs) = (traffic(), ["ocs,switches=12,setup=2.5ms,packet=400Mbit", "tdm-torus,shape=12x3,slots=10"]);
    damage(&specs, |_, bytes| can_plan(&traffic, &String::from_utf8_lossy(bytes)));
}

#[test]
fn toml_files() {
    let samples =
        ["# A rack.\nshape = [4, 2]\nslots = 6\nsetup = \"10us\"\n", "[ocs]\nswitches = 2\nmap = [3, 1, 0, 1]\n"];
    let traffic = traffic();
    damage_file("n.toml", &samples, |file| can_plan(&traffic, &file.to_string_lossy()));
}

#[test]
fn node_maps() {
    let (traffic, samples) = (traffic(), ["rank,node\n0,3\n1,1\n2,0\n3,12\n", "5\n0\n5\n1\n"]);
    damage_file("map.csv", &samples, |file| can_plan(&traffic, &format!("ocs,map={}", file.display())));
}

#[test]
fn port_maps() {
    let samples = ["port;node;note\n10;0;a\n11;1;b\n", "0,0,1,2\n0,1,3,4\n1,0,5,6\n"];
    damage_file("ports.csv", &samples, |file| Ports::read(file).is_ok_and(|ports| ports.on_switch(Node(1), 0).is_ok()));
}

#[test]
fn matrices() {
    let samples = [MATRIX, "Run 7\nbytes;to;from\n1.000;0;1\n6E+02;2;1\n"];
    damage_file("m.csv", &samples, |file| csv::read(file, None).is_ok_and(|traffic| can_plan(&traffic, "ocs")));
}

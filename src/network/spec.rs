//! Reads a network from `--network`: a spec such as `ocs,switches=4`, or a TOML file with the same keys.

use std::fmt;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::placement::MOST_NODES;
use super::{Allocation, Cluster, Network, Node, Placement, Torus, units};
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::table::read_text;

pub const MOST_SLOTS: u32 = 4096;
const MOST_LINK_SLOTS: u64 = 1 << 30;
const OCS: &str = "ocs";
const TORUS: &str = "tdm-torus";
const CLUSTER: &str = "cluster";
const KINDS: [&str; 3] = [OCS, TORUS, CLUSTER];
/// In bytes a second.
pub const CLUSTER_RATE: f64 = 100e9 / 8.0;
const KIND_KEYS: [&str; 4] = ["kind", "type", "model", "network"];

/// A key with its value as text. A TOML list is joined with `x`, as a shape is.
struct SpecSetting {
    key: String,
    value: String,
    is_list: bool,
    position: Option<Position>,
}

impl SpecSetting {
    fn new(key: &str, value: &str) -> SpecSetting {
        let key = key.trim().to_lowercase().replace('_', "-");
        SpecSetting { key, value: value.trim().into(), is_list: false, position: None }
    }

    fn error(&self, message: String) -> Diagnostic {
        Diagnostic { position: self.position.clone(), ..Diagnostic::error(message) }
    }

    fn read<T>(&self, parse: impl Fn(&str) -> std::result::Result<T, String>) -> Result<T> {
        let shown = || self.value.chars().take(60).collect::<String>();
        parse(&self.value)
            .map_err(|why| self.error(format!("the network's `{}` cannot be `{}`: {why}", self.key, shown())))
    }

    fn count(&self, most: u32) -> Result<u32> {
        self.read(|text| {
            let count = text.parse().ok().filter(|count| (1..=most).contains(count));
            count.ok_or(format!("it must be a whole number from 1 to {most}"))
        })
    }

    fn map(&self, folder: &Path) -> Result<Placement> {
        let Some(Position { file, .. }) = self.position.clone().filter(|_| self.is_list) else {
            return Placement::read(&folder.join(&self.value));
        };
        let nodes = self.read(|list| {
            let nodes = list.split('x').map(|node| node.parse().ok().filter(|&node| node < MOST_NODES).map(Node));
            nodes.collect::<Option<_>>().ok_or(format!("it must list a node below {MOST_NODES} for each rank"))
        })?;
        Ok(Placement::Map { nodes, file })
    }
}

impl Default for Network {
    fn default() -> Network {
        Network {
            torus: None,
            slots: 4,
            setup_seconds: 0.003,
            circuit_rate: 4e9 / 8.0,
            packet_rate: Some(400e6 / 8.0),
            placement: Placement::Blocks(1),
            cluster: None,
        }
    }
}

impl Network {
    /// Reads a spec, or the TOML file that it names.
    pub fn parse(spec: &str) -> Result<Network> {
        let mut parts = spec.split(',').map(str::trim).filter(|part| !part.is_empty());
        let kind = parts.next().unwrap_or_default().to_lowercase();
        if !KINDS.contains(&&*kind) && (kind.ends_with(".toml") || Path::new(spec).exists()) {
            return from_toml(Path::new(spec), &read_text(Path::new(spec))?);
        }
        let mut settings = vec![SpecSetting::new("kind", &kind)];
        for part in parts {
            let incomplete = || Diagnostic::error(format!("`{part}` in the network spec is not KEY=VALUE"));
            settings
                .push(part.split_once('=').map(|(key, value)| SpecSetting::new(key, value)).ok_or_else(incomplete)?);
        }
        from_settings(&settings, Path::new(""))
    }
}

fn from_toml(file: &Path, text: &str) -> Result<Network> {
    let line =
        |offset: usize| Position::line_of(file, text.bytes().take(offset).filter(|&b| b == b'\n').count() as u32 + 1);
    let document = DeTable::parse(text).map_err(|error| {
        Diagnostic::error(format!("the network file is not valid TOML: {}", error.message()))
            .at(line(error.span().map_or(0, |span| span.start)))
            .with_note("values with units go in straight quotes, as in `setup = \"3ms\"`")
    })?;
    let scalar = |value: &toml::Spanned<DeValue>| match value.get_ref() {
        DeValue::String(text) => text.to_string(),
        _ => text[value.span()].replace('_', ""),
    };
    let mut settings = Vec::new();
    let mut entries: Vec<_> = document.get_ref().iter().collect();
    while let Some((key, value)) = entries.pop() {
        let name: &str = key.get_ref();
        let setting = match value.get_ref() {
            DeValue::Table(table) if KINDS.contains(&name) || name == "network" => {
                entries.extend(table.iter());
                if name == "network" {
                    continue;
                }
                SpecSetting::new("kind", name)
            }
            DeValue::Array(list) => SpecSetting {
                is_list: true,
                ..SpecSetting::new(name, &list.iter().map(scalar).collect::<Vec<_>>().join("x"))
            },
            _ if KIND_KEYS.contains(&name)
                || (name == "topology" && KINDS.contains(&&*scalar(value).to_lowercase())) =>
            {
                SpecSetting::new("kind", &scalar(value).to_lowercase())
            }
            _ => SpecSetting::new(name, &scalar(value)),
        };
        settings.push(SpecSetting { position: Some(line(key.span().start)), ..setting });
    }
    if settings.is_empty() {
        return Err(Diagnostic::error(format!("the network file {} has no keys", file.display())));
    }
    settings.sort_by(|left, right| left.position.cmp(&right.position));
    from_settings(&settings, file.parent().unwrap_or(Path::new("")))
}

fn from_settings(settings: &[SpecSetting], folder: &Path) -> Result<Network> {
    let find = |key: &str| settings.iter().find(|setting| setting.key == key);
    let kind = match find("kind") {
        Some(kind) if KINDS.contains(&&*kind.value) => &kind.value,
        Some(kind) => {
            let error = kind.error(format!("`{}` is neither a kind of network nor a file", kind.value));
            return Err(error
                .with_note("start with `ocs`, `tdm-torus` or `cluster`, as in `ocs,switches=4`, or name a TOML file"));
        }
        None if find("shape").is_some() => TORUS,
        None if find("latency").or(find("rate")).is_some() => CLUSTER,
        None => OCS,
    };
    let mut network = match kind {
        OCS => Network::default(),
        TORUS => Network { slots: 10, packet_rate: None, ..Network::default() },
        _ => Network { slots: 0, packet_rate: Some(CLUSTER_RATE), ..Network::default() },
    };
    let mut cluster = Cluster::default();
    for (index, setting) in settings.iter().enumerate() {
        if settings[..index].iter().any(|earlier| earlier.key == setting.key) {
            return Err(setting.error(format!("the network's `{}` is given twice", setting.key)));
        }
        match (&*setting.key, kind) {
            ("kind", _) => {}
            ("switches", OCS) | ("slots", TORUS) => network.slots = setting.count(MOST_SLOTS)?,
            ("shape", TORUS) => network.torus = Some(setting.read(Torus::parse)?),
            ("latency", CLUSTER) => cluster.latency_seconds = setting.read(units::parse_seconds)?,
            ("overhead", CLUSTER) => cluster.overhead_seconds = setting.read(units::parse_seconds)?,
            ("rate", CLUSTER) => network.packet_rate = Some(setting.read(units::parse_rate)?),
            ("eager", CLUSTER) => cluster.eager_bytes = setting.read(units::parse_bytes)?,
            ("oversubscription", CLUSTER) => {
                let ratio =
                    |text: &str| text.trim_end_matches(":1").parse().ok().filter(|ratio| (1.0..=1e6).contains(ratio));
                cluster.oversubscription =
                    setting.read(|text| ratio(text).ok_or("it must be a ratio such as `2` or `3:1`".into()))?;
            }
            ("hosts" | "topology", CLUSTER) => {}
            ("setup", OCS | TORUS) => network.setup_seconds = setting.read(units::parse_seconds)?,
            ("circuit", OCS | TORUS) => network.circuit_rate = setting.read(units::parse_rate)?,
            ("packet", OCS | TORUS) if setting.value.eq_ignore_ascii_case("none") => network.packet_rate = None,
            ("packet", OCS | TORUS) => network.packet_rate = Some(setting.read(units::parse_rate)?),
            ("map", _) if find("ranks-per-node").is_some() => {
                return Err(setting.error("the network's `map` and `ranks-per-node` both place ranks; give one".into()));
            }
            ("map", _) => network.placement = setting.map(folder)?,
            ("ranks-per-node", _) => network.placement = Placement::Blocks(setting.count(MOST_NODES)?),
            (key, _) => {
                let own = match kind {
                    OCS => "switches, setup, circuit, packet",
                    TORUS => "shape, slots, setup, circuit, packet",
                    _ => "latency, rate, overhead, eager, hosts, topology, oversubscription",
                };
                let error = setting.error(format!("`{key}` is not a key of the `{kind}` network"));
                return Err(error.with_note(format!("its keys are {own}, ranks-per-node, map")));
            }
        }
    }
    if kind == CLUSTER {
        let [hosts, topology] = ["hosts", "topology"].map(|key| find(key).map(|file| folder.join(&file.value)));
        let allocation = Allocation::read(hosts.as_deref(), topology.as_deref())?.into();
        network.cluster = Some(Cluster { allocation, ..cluster });
    }
    if kind == TORUS && network.torus.is_none() {
        return Err(settings[0].error("a `tdm-torus` network needs a `shape`, such as `shape=8x8`".into()));
    }
    if network.resources_in_slot(0) as u64 * u64::from(network.slots) > MOST_LINK_SLOTS {
        let message = format!("the `shape`'s ports and links, times `slots`, pass the limit of {MOST_LINK_SLOTS}");
        return Err(settings[0].error(message));
    }
    Ok(network)
}

impl fmt::Display for Network {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let packet = self.packet_rate.map_or("none".into(), units::rate_in_spec);
        if let Some(cluster) = &self.cluster {
            let [latency, overhead] = [cluster.latency_seconds, cluster.overhead_seconds].map(units::seconds_in_spec);
            write!(out, "{CLUSTER},latency={latency},rate={packet},overhead={overhead},eager={}", cluster.eager_bytes)?;
            cluster.allocation.hosts.iter().try_for_each(|(file, _)| write!(out, ",hosts={}", file.display()))?;
            if let Some((file, _)) = &cluster.allocation.topology {
                write!(out, ",topology={},oversubscription={}", file.display(), cluster.oversubscription)?;
            }
        } else {
            match &self.torus {
                None => write!(out, "{OCS},switches={}", self.slots)?,
                Some(torus) => write!(out, "{TORUS},shape={torus},slots={}", self.slots)?,
            }
            let (setup, circuit) = (units::seconds_in_spec(self.setup_seconds), units::rate_in_spec(self.circuit_rate));
            write!(out, ",setup={setup},circuit={circuit},packet={packet}")?;
        }
        match &self.placement {
            Placement::Blocks(1) => Ok(()),
            Placement::Blocks(ranks) => write!(out, ",ranks-per-node={ranks}"),
            Placement::Map { file, .. } => write!(out, ",map={}", file.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::traffic::WorldRank;

    #[test]
    fn a_network_prints_as_its_spec_with_the_defaults() {
        let printed = |spec| Network::parse(spec).unwrap().to_string();
        assert_eq!(printed("ocs"), "ocs,switches=4,setup=3ms,circuit=4Gbit,packet=400Mbit");
        assert_eq!(printed("tdm-torus, shape=8x8"), "tdm-torus,shape=8x8,slots=10,setup=3ms,circuit=4Gbit,packet=none");
        let full = "ocs,switches=9,setup=2.5us,circuit=1.6Tbit,packet=none,ranks-per-node=8";
        assert_eq!(printed(full), full);
        let cluster = "cluster,latency=1us,rate=100Gbit,overhead=200ns,eager=8192,ranks-per-node=64";
        assert_eq!([cluster, "Cluster,eager=8KiB,ranks-per-node=64"].map(printed), [cluster; 2]);
    }

    #[test]
    fn a_wrong_key_unit_or_shape_is_named() {
        for (spec, named) in [
            ("mesh", "`mesh`"),
            ("ocs,swiches=4", "`swiches`"),
            ("ocs,shape=8x8", "`shape`"),
            ("ocs,switches", "`switches`"),
            ("ocs,switches=0", "from 1 to 4096"),
            ("ocs,switches=2,switches=3", "twice"),
            ("ocs,setup=3", "needs a unit"),
            ("ocs,setup=-3ms", "`-3ms`"),
            ("ocs,setup=3Gbit", "`Gbit` is not a unit of time"),
            ("ocs,circuit=4Gbaud", "`Gbaud`"),
            ("ocs,packet=0bit", "`packet`"),
            ("ocs,map=a,ranks-per-node=2", "give one"),
            ("cluster,setup=1ms", "`setup`"),
            ("cluster,eager=8 pages", "`pages`"),
            ("cluster,topology=absent.conf", "cannot read absent.conf"),
            ("tdm-torus", "`shape`"),
            ("tdm-torus,shape=8x0", "`8x0`"),
            ("tdm-torus,shape=99999x99999x99999x99999", "limit"),
            ("absent.toml", "cannot read absent.toml"),
        ] {
            let message = Network::parse(spec).unwrap_err().message;
            assert!(message.contains(named), "{spec}: {message}");
        }
    }

    #[test]
    fn a_toml_file_means_the_same_as_a_spec() {
        let expected = Network::parse("tdm-torus,shape=4x2,slots=3,setup=1us,ranks-per-node=2").unwrap();
        for head in ["kind = 'tdm-torus'\nshape = '4x2'", "shape = [4, 2]", "[tdm-torus]\nshape = '4x2'"] {
            let text = format!("{head}\nslots = 3\nsetup = \"1us\"\nranks_per_node = 2\n");
            assert_eq!(from_toml(Path::new("n.toml"), &text).unwrap(), expected);
        }
    }

    #[test]
    fn an_error_in_a_toml_file_has_its_line() {
        for text in ["switches = 2\nsetup = 3ms\n", "switches = 2\nsetup = 3\n", "\ncolour = 'red'"] {
            assert_eq!(from_toml(Path::new("n.toml"), text).unwrap_err().position.unwrap().line, 2, "{text}");
        }
    }

    #[test]
    fn a_map_places_ranks_and_must_cover_them() {
        let folder = tempfile::tempdir().unwrap();
        let toml = folder.path().join("n.toml");
        let with_map = |rows: &str| {
            std::fs::write(folder.path().join("map.csv"), rows).unwrap();
            from_toml(&toml, "map = 'map.csv'")
        };
        let listed = from_toml(&toml, "map = [5, 0, 5]");
        let wide = with_map("host,node,rank\nb,0,1\na,5,0\na,5,2\n");
        for network in [listed, wide, with_map("5\n0\n5\n"), with_map("rank;node\r\n2;5\r\n0;5\r\n1;0\r\n")] {
            let network = network.unwrap();
            assert_eq!([0, 1, 2].map(|rank| network.node_of(WorldRank(rank)).0), [5, 0, 5]);
            assert_eq!(network.nodes_for(3), Ok(6));
            assert!(network.nodes_for(4).unwrap_err().message.contains("places 3 ranks of 4"));
        }
        assert!(with_map("0,1\n2,1\n").unwrap_err().message.contains("no node for rank 1"));
        assert!(with_map("rank,node\n0,\n1,\n").unwrap_err().message.contains("has no node"));
        assert!(with_map("rank\n0\n1\n").unwrap_err().message.contains("no `node` column"));
        assert!(with_map("0,1\n0,2\n").unwrap_err().message.contains("twice"));
    }
}

//! What an installed `mpi.h` says, and how it fits the model.

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::LazyLock;

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::constants::CONSTANTS;
use super::handles::HANDLES;
use super::header::TYPES;
use super::{Vendor, lookup};

/// The constants whose values analyses take from the table, by their first letters.
const COMPARED: [&str; 16] = [
    "MPI_ANY_",
    "MPI_PROC_NULL",
    "MPI_ROOT",
    "MPI_UNDEFINED",
    "MPI_SUCCESS",
    "MPI_CART",
    "MPI_GRAPH",
    "MPI_DIST",
    "MPI_ORDER_",
    "MPI_IDENT",
    "MPI_CONGRUENT",
    "MPI_SIMILAR",
    "MPI_UNEQUAL",
    "MPI_THREAD_",
    "MPI_MODE_NO",
    "MPI_COMM_TYPE_SHARED",
];

/// The libraries derived from MPICH and then MPICH itself, each with the macro that holds its version.
const MPICH_VERSIONS: [(&str, &str); 5] = [
    ("Intel MPI", "I_MPI_VERSION"),
    ("MVAPICH", "MVAPICH_VERSION"),
    ("MVAPICH", "MVAPICH2_VERSION"),
    ("Cray MPICH", "CRAY_MPICH_VERSION"),
    ("MPICH", "MPICH_VERSION"),
];

#[derive(Debug, Default)]
pub struct Installed {
    pub path: PathBuf,
    /// What follows each macro's name in its definition, in order.
    pub macros: IndexMap<String, String>,
    /// Those of [`Installed::questions`] that have an answer.
    pub values: IndexMap<String, i64>,
    /// The C text that declares what the model does not.
    pub declarations: String,
}

impl Installed {
    /// The constant expressions whose values are wanted.
    pub fn questions() -> impl Iterator<Item = &'static str> {
        let integers = CONSTANTS.iter().filter(|constant| constant.ty.is_none()).map(|constant| constant.name);
        integers.chain(["sizeof(MPI_Comm)", "sizeof(MPI_Status)"])
    }

    /// Whether the model declares a name.
    pub fn is_modelled(name: &str) -> bool {
        static NAMES: LazyLock<FxHashSet<&str>> = LazyLock::new(|| {
            let types = TYPES.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
            let types = types.filter(|word| word.starts_with("MPI_") || word.starts_with("ompi_"));
            types.chain(CONSTANTS.iter().map(|it| it.name)).chain(HANDLES.iter().map(|it| it.name)).collect()
        });
        NAMES.contains(name) || lookup(name).is_some()
    }

    /// The vendor that it names, if it is also laid out as that vendor's header.
    pub fn vendor(&self) -> Option<Vendor> {
        let defines = |name: &str| self.macros.contains_key(name);
        let is_mpich = ["MPICH", "MPICH_NAME"].into_iter().chain(MPICH_VERSIONS.map(|it| it.1)).any(defines);
        let vendor = if defines("OPEN_MPI") { Vendor::OpenMpi } else { is_mpich.then_some(Vendor::Mpich)? };
        let agrees = |(question, &value): (&String, &i64)| match question.as_str() {
            "sizeof(MPI_Comm)" => value as u64 == vendor.handle_bytes(),
            "sizeof(MPI_Status)" => value as u64 == vendor.status().bytes,
            name => !COMPARED.iter().any(|start| name.starts_with(start)) || vendor.constant(name) == Some(value),
        };
        self.values.iter().all(agrees).then_some(vendor)
    }

    /// Such as `Open MPI 5.0.3`.
    pub fn title(&self) -> String {
        let text = |name: &str| self.macros.get(name).map(|text| text.trim().trim_matches('"'));
        let derived = MPICH_VERSIONS.iter().find_map(|(title, name)| Some(format!("{title} {}", text(name)?)));
        derived.unwrap_or_else(|| {
            let parts = ["OMPI_MAJOR_VERSION", "OMPI_MINOR_VERSION", "OMPI_RELEASE_VERSION"];
            let version: Vec<&str> = parts.into_iter().filter_map(text).collect();
            format!("{} {}", self.vendor().map_or("MPI", Vendor::title), version.join(".")).trim_end().to_owned()
        })
    }

    /// What follows the model in the generated header.
    pub(super) fn additions(&self) -> String {
        let mut text = self.declarations.clone();
        for (name, rest) in &self.macros {
            let is_call = lookup(name).is_some();
            // The vendors convert handles and add addresses in macros, and refuse the removed calls with them.
            let stays_call =
                ["_c2f", "_f2c", "_toint", "_fromint", "Aint_add", "Aint_diff"].iter().any(|end| name.ends_with(end))
                    || rest.contains("_WAS_REMOVED_");
            let _ = match Self::is_modelled(name) {
                true if is_call && !stays_call => writeln!(text, "#define {name}{rest}"),
                true => writeln!(text, "#ifndef {name}\n#define {name} {name}\n#endif"),
                false => writeln!(text, "#define {name}{rest}"),
            };
        }
        if self.divides_otherwise() {
            text += "int earlier_Dims_create(int, int, int *);\n#define MPI_Dims_create earlier_Dims_create\n";
        }
        text
    }

    /// Before 3.3, MPICH chose grids by a rule that is not modelled. MVAPICH2 2.3 still does.
    fn divides_otherwise(&self) -> bool {
        let version = self.macros.get("MPICH_NUMVERSION").and_then(|text| text.trim().parse::<u32>().ok());
        self.vendor() == Some(Vendor::Mpich) && version.is_none_or(|version| version < 30_300_000)
    }
}

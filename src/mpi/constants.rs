//! What differs between vendors: constants, read from `constants.txt`, and the layout of handles and statuses.

use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    /// Open MPI
    #[default]
    OpenMpi,
    /// MPICH and the libraries derived from it
    Mpich,
}

/// The constants that analyses compare with. Pointers are given as numbers.
#[derive(Clone, Copy, Debug)]
pub struct Constants {
    pub any_source: i64,
    pub any_tag: i64,
    pub proc_null: i64,
    pub root: i64,
    pub undefined: i64,
    pub in_place: i64,
    /// `MPI_STATUSES_IGNORE` is the same.
    pub status_ignore: i64,
}

/// Offsets in `MPI_Status`. The three public fields are `int`s.
#[derive(Clone, Copy, Debug)]
pub struct StatusLayout {
    pub bytes: u64,
    /// The tag follows it.
    pub source: u64,
    /// Eight private bytes that hold the size of the message.
    pub count: u64,
}

pub(super) struct Constant {
    pub name: &'static str,
    /// `None` for `int`.
    pub ty: Option<&'static str>,
    /// For each vendor, the value and whether a macro gives it.
    values: [(i64, bool); 2],
}

impl Constant {
    pub fn value(&self, vendor: Vendor) -> i64 {
        self.values[vendor as usize].0
    }

    pub fn is_macro(&self, vendor: Vendor) -> bool {
        self.values[vendor as usize].1
    }

    fn parse(row: &'static str) -> Option<Constant> {
        let mut words = row.split(' ');
        let (name, open_mpi, mpich) = (words.next()?, words.next()?, words.next()?);
        let value = |own: &str, other: &str| {
            let text = if own == "-" { other } else { own };
            Some((text.trim_start_matches('e').parse().ok()?, own.parse::<i64>().is_ok()))
        };
        Some(Constant { name, ty: words.next(), values: [value(open_mpi, mpich)?, value(mpich, open_mpi)?] })
    }
}

pub(super) static CONSTANTS: LazyLock<Vec<Constant>> = LazyLock::new(|| {
    let parse = |row| Constant::parse(row).unwrap_or_else(|| panic!("bad row in constants.txt: {row}"));
    super::rows(include_str!("constants.txt")).map(parse).collect()
});

impl Vendor {
    pub const ALL: [Vendor; 2] = [Vendor::OpenMpi, Vendor::Mpich];

    pub fn title(self) -> &'static str {
        match self {
            Vendor::OpenMpi => "Open MPI",
            Vendor::Mpich => "MPICH",
        }
    }

    /// The value of any constant or predefined handle of the model header.
    pub fn constant(self, name: &str) -> Option<i64> {
        let constant = CONSTANTS.iter().find(|constant| constant.name == name);
        constant.map(|constant| constant.value(self)).or_else(|| super::handle(name))
    }

    pub fn constants(self) -> &'static Constants {
        static COMMON: LazyLock<[Constants; 2]> = LazyLock::new(|| {
            Vendor::ALL.map(|vendor| {
                let value = |name| vendor.constant(name).expect("constants.txt lists it");
                Constants {
                    any_source: value("MPI_ANY_SOURCE"),
                    any_tag: value("MPI_ANY_TAG"),
                    proc_null: value("MPI_PROC_NULL"),
                    root: value("MPI_ROOT"),
                    undefined: value("MPI_UNDEFINED"),
                    in_place: value("MPI_IN_PLACE"),
                    status_ignore: value("MPI_STATUS_IGNORE"),
                }
            })
        });
        &COMMON[self as usize]
    }

    /// Handles are pointers in Open MPI and `int`s in MPICH, except that `MPI_File` is a pointer in both.
    pub fn handle_bytes(self) -> u64 {
        match self {
            Vendor::OpenMpi => 8,
            Vendor::Mpich => 4,
        }
    }

    pub fn status(self) -> StatusLayout {
        match self {
            Vendor::OpenMpi => StatusLayout { bytes: 24, source: 0, count: 16 },
            Vendor::Mpich => StatusLayout { bytes: 20, source: 8, count: 0 },
        }
    }
}

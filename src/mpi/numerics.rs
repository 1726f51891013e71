//! The table of BLAS and LAPACK, from `numerics.txt`.
//!
//! No routine calls MPI. Given valid arguments, none prints or calls the program, unless the program replaces a part of
//! the library. Results may differ in their last bits from rank to rank.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::{ByteReach, LibcArgument, LibcEffects};

/// What a program may define to change how the library behaves, besides the routines themselves.
const HOOKS: [&str; 6] = ["xerbla", "xerbla_", "cblas_xerbla", "LAPACKE_xerbla", "lsame_", "ilaenv_"];

const READ: LibcArgument = LibcArgument::Read(ByteReach::Unstated);
const CHANGED: LibcArgument = LibcArgument::ReadWrite(ByteReach::Unstated);

fn effects(arguments: Vec<LibcArgument>, variadic: bool) -> LibcEffects {
    LibcEffects { arguments, variadic, outside: true, sets_errno: true, ..LibcEffects::default() }
}

fn parse(row: &str) -> Option<Vec<(String, LibcEffects)>> {
    let mut words = row.split(' ');
    let forms: &[(&str, &str)] = match words.next()? {
        "fortran" => &[("", "_"), ("", "")],
        "cblas" => &[("cblas_", "")],
        "lapacke" => &[("LAPACKE_", "")],
        _ => return None,
    };
    let argument = |letter| match letter {
        '-' => Some(LibcArgument::Value),
        'r' => Some(READ),
        'm' => Some(CHANGED),
        _ => None,
    };
    let arguments: Vec<LibcArgument> = words.next()?.chars().map(argument).collect::<Option<_>>()?;
    let stems = words.flat_map(|word| match word.split_once('/') {
        Some((precisions, stem)) => precisions.chars().map(|precision| format!("{precision}{stem}")).collect(),
        None => vec![word.to_owned()],
    });
    let names = stems.flat_map(|stem| forms.iter().map(move |(before, after)| format!("{before}{stem}{after}")));
    Some(names.map(|name| (name, effects(arguments.clone(), false))).collect())
}

static TABLE: LazyLock<FxHashMap<String, LibcEffects>> = LazyLock::new(|| {
    let rows = super::rows(include_str!("numerics.txt"));
    rows.flat_map(|row| parse(row).unwrap_or_else(|| panic!("bad row in numerics.txt: {row}"))).collect()
});

static ANY_ARGUMENTS: LazyLock<LibcEffects> = LazyLock::new(|| effects(vec![CHANGED], true));

/// Whether the name is a routine's, in a form that a program would not give to a function of its own by chance.
pub(super) fn is_decorated(name: &str) -> bool {
    (name.ends_with('_') || name.starts_with("cblas_") || name.starts_with("LAPACKE_")) && TABLE.contains_key(name)
}

/// The routine of that name, given which parameters of its prototype are pointers. `None` if the prototype is not the
/// routine's. Without a prototype, nothing says which calling convention is meant, so any argument may be written.
pub fn numeric_effects(name: &str, are_pointers: impl FnOnce() -> Option<Vec<bool>>) -> Option<&'static LibcEffects> {
    let known = TABLE.get(name)?;
    let Some(are_pointers) = are_pointers() else { return is_decorated(name).then(|| &*ANY_ARGUMENTS) };
    let fits =
        |(position, &is_pointer): (usize, &bool)| is_pointer == (known.argument(position) != LibcArgument::Value);
    (are_pointers.len() >= known.arguments.len() && are_pointers.iter().enumerate().all(fits)).then_some(known)
}

/// Whether the library's routines may call a function of the program that has this name.
pub fn is_called_by_numerics(name: &str) -> bool {
    HOOKS.contains(&name) || is_decorated(name)
}

//! The table of what C library functions read, write and change, from `libc.txt`.
//!
//! A function that is not listed, such as `getopt` or `atexit`, must be taken to do whatever its arguments allow.

use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;

#[derive(Debug, Default)]
pub struct LibcEffects {
    pub(super) arguments: Vec<LibcArgument>,
    /// Whether the last of `arguments` stands for all further ones.
    pub(super) variadic: bool,
    pub result: LibcResult,
    /// It writes a stream or changes the file system.
    pub output: bool,
    /// It reads a stream or the file system.
    pub input: bool,
    /// The outcome depends on the machine or the moment.
    pub outside: bool,
    pub sets_errno: bool,
    /// It copies bytes, and so pointers, from the argument that it reads or frees to what it writes or returns.
    pub copies: bool,
    /// `setjmp` and `longjmp`.
    pub jumps: bool,
    /// The position of a `printf` format. See [`stores_count`].
    pub format: Option<usize>,
    /// The hidden state that it reads and changes, such as `rand`.
    pub state: Option<&'static str>,
    pub reads_clock: bool,
    /// It synchronises threads.
    pub locks: bool,
    /// Its first argument is the status with which the program ends.
    pub takes_status: bool,
    /// It prints what `errno` holds, or gives its address.
    pub reads_errno: bool,
    /// Where its input and output go.
    pub file: FileRole,
    /// It may send a standard stream to a file.
    pub redirects: bool,
    /// The next file that is opened may take the place of its descriptor.
    pub closes: bool,
    /// It writes what earlier calls have left in the stream's buffer.
    pub flushes: bool,
    /// Its new memory lasts until the caller returns.
    pub uses_stack: bool,
    pub computes: Option<Computation>,
}

/// What a function does, where analyses compute with that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Computation {
    /// It returns its first argument.
    First,
    /// It returns the absolute value of that.
    Magnitude,
    /// As `fmax`.
    Larger,
    /// As `fmin`.
    Smaller,
    /// As `memcpy`.
    Copy,
    /// As `memset`.
    Fill,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileRole {
    #[default]
    Any,
    Console,
    /// The `FILE` at this position.
    Stream(usize),
    /// The descriptor in the first argument.
    Descriptor,
    /// The file that it opens, in the mode at this position.
    Opens(usize),
}

/// What a function that has no row of effects may share with other processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tie {
    None,
    /// Shared memory, a child or a connection, which outlasts the call.
    Lasting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LibcArgument {
    Value,
    Read(ByteReach),
    /// It may be written in part, or not at all.
    Write(ByteReach),
    ReadWrite(ByteReach),
    /// A `FILE`, whose position changes.
    Stream,
    Freed,
    /// Called before the function returns, with pointers into the other arguments.
    Callback,
    /// This call and later ones may read and write all that it reaches, and return pointers into that.
    Kept,
    /// A pointer into argument 0 is stored through it.
    EndPointer,
    /// A pointer to new memory is stored through it.
    NewPointer,
    /// A `va_list`, whose pointers are read through, or written through.
    List {
        writes: bool,
    },
}

/// At most how many bytes are touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteReach {
    /// Any part of the object from the pointer on.
    Unstated,
    Bytes(u64),
    /// The value of the argument at this position.
    Argument(usize),
    /// The product of two arguments.
    Product(usize, usize),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LibcResult {
    /// A number, or nothing.
    #[default]
    Value,
    /// It does not return.
    Never,
    New,
    /// A pointer to the library's memory, or to memory that it kept.
    Static,
    /// A pointer into the argument at this position, or null.
    Into(usize),
}

impl LibcEffects {
    pub fn argument(&self, position: usize) -> LibcArgument {
        let further = self.arguments.last().filter(|_| self.variadic);
        self.arguments.get(position).or(further).copied().unwrap_or(LibcArgument::Value)
    }

    /// The positions at which it takes a pointer, the rest of a variadic function aside.
    pub fn pointers(&self) -> impl Iterator<Item = usize> {
        let fixed = self.arguments.len() - usize::from(self.variadic);
        (0..fixed).filter(|&it| !matches!(self.arguments[it], LibcArgument::Value | LibcArgument::List { .. }))
    }

    /// Whether it only returns new memory, which holds nothing yet.
    pub fn allocates(&self) -> bool {
        self.result == LibcResult::New && self.arguments.is_empty() && !self.output
    }

    /// Whether it returns new memory with the content of the block that it frees.
    pub fn reallocates(&self) -> bool {
        self.argument(0) == LibcArgument::Freed && self.copies
    }

    /// Whether it only gives up the memory in its first argument.
    pub fn frees(&self) -> bool {
        self.argument(0) == LibcArgument::Freed && !self.copies
    }

    /// Whether, `errno` aside, it only computes a result from its arguments and from what they point to.
    pub fn is_pure(&self) -> bool {
        let only_reads = self.arguments.iter().all(|it| matches!(it, LibcArgument::Value | LibcArgument::Read(_)));
        let has_effect = self.output || self.input || self.outside || self.jumps || self.state.is_some();
        only_reads && !has_effect && !matches!(self.result, LibcResult::Never | LibcResult::New)
    }

    fn parse(arguments: &str, result: &str, effects: &'static str) -> Option<LibcEffects> {
        let mut parsed = LibcEffects {
            arguments: arguments.split_whitespace().map(argument).collect::<Option<_>>()?,
            variadic: arguments.contains("..."),
            result: match result.trim() {
                "value" => LibcResult::Value,
                "never" => LibcResult::Never,
                "new" => LibcResult::New,
                "static" => LibcResult::Static,
                other => LibcResult::Into(other.strip_prefix("in")?.parse().ok()?),
            },
            ..LibcEffects::default()
        };
        if let Some(position) = parsed.arguments.iter().position(|&it| it == LibcArgument::Stream) {
            parsed.file = FileRole::Stream(position);
        }
        for effect in effects.split_whitespace() {
            match effect.split_once('=').unwrap_or((effect, "")) {
                ("output", _) => parsed.output = true,
                ("input", _) => parsed.input = true,
                ("outside", _) => parsed.outside = true,
                ("errno", _) => parsed.sets_errno = true,
                ("copies", _) => parsed.copies = true,
                ("jumps", _) => parsed.jumps = true,
                ("format", position) => parsed.format = Some(position.parse().ok()?),
                ("clock", _) => parsed.reads_clock = true,
                ("lock", _) => parsed.locks = true,
                ("status", _) => parsed.takes_status = true,
                ("reads-errno", _) => parsed.reads_errno = true,
                ("console", _) => parsed.file = FileRole::Console,
                ("descriptor", _) => parsed.file = FileRole::Descriptor,
                ("opens", position) => parsed.file = FileRole::Opens(position.parse().ok()?),
                ("redirects", _) => parsed.redirects = true,
                ("closes", _) => parsed.closes = true,
                ("flushes", _) => parsed.flushes = true,
                ("stack", _) => parsed.uses_stack = true,
                ("computes", "first") => parsed.computes = Some(Computation::First),
                ("computes", "magnitude") => parsed.computes = Some(Computation::Magnitude),
                ("computes", "larger") => parsed.computes = Some(Computation::Larger),
                ("computes", "smaller") => parsed.computes = Some(Computation::Smaller),
                ("computes", "copy") => parsed.computes = Some(Computation::Copy),
                ("computes", "fill") => parsed.computes = Some(Computation::Fill),
                ("state", name) => parsed.state = Some(name),
                _ => return None,
            }
        }
        Some(parsed)
    }
}

fn argument(word: &str) -> Option<LibcArgument> {
    let (letter, size) = word.trim_end_matches('.').split_at(1);
    let reach = match size.strip_prefix('[').and_then(|size| size.strip_suffix(']')) {
        Some(positions) => match positions.split_once('*') {
            Some((first, second)) => ByteReach::Product(first.parse().ok()?, second.parse().ok()?),
            None => ByteReach::Argument(positions.parse().ok()?),
        },
        None if size.is_empty() => ByteReach::Unstated,
        None => ByteReach::Bytes(size.parse().ok()?),
    };
    Some(match letter {
        "-" => LibcArgument::Value,
        "r" => LibcArgument::Read(reach),
        "w" => LibcArgument::Write(reach),
        "m" => LibcArgument::ReadWrite(reach),
        "s" => LibcArgument::Stream,
        "x" => LibcArgument::Freed,
        "c" => LibcArgument::Callback,
        "k" => LibcArgument::Kept,
        "e" => LibcArgument::EndPointer,
        "n" => LibcArgument::NewPointer,
        "v" | "V" => LibcArgument::List { writes: letter == "V" },
        _ => return None,
    })
}

/// The rows, as their columns.
fn rows() -> impl Iterator<Item = Vec<&'static str>> {
    super::rows(include_str!("libc.txt")).map(|row| row.split(':').collect())
}

fn names(column: &'static str) -> impl Iterator<Item = String> {
    column.split_whitespace().flat_map(|word| {
        let (stem, suffixes) = word.trim_end_matches('}').split_once('{').unwrap_or((word, ""));
        suffixes.split(',').chain([""]).map(move |suffix| format!("{stem}{suffix}"))
    })
}

static TABLE: LazyLock<FxHashMap<String, Arc<LibcEffects>>> = LazyLock::new(|| {
    let mut table = FxHashMap::default();
    for columns in rows().filter(|columns| columns.len() != 2) {
        let effects = if let [_, a, b, c] = columns[..] { LibcEffects::parse(a, b, c) } else { None };
        let effects = Arc::new(effects.unwrap_or_else(|| panic!("bad row in libc.txt: {columns:?}")));
        table.extend(names(columns[0]).map(|name| (name, effects.clone())));
    }
    table
});

static TIES: LazyLock<Vec<(String, Tie)>> = LazyLock::new(|| {
    let of_row = |columns: Vec<&'static str>| {
        let tie = match columns[1].trim() {
            "none" => Tie::None,
            "lasting" => Tie::Lasting,
            _ => panic!("bad row in libc.txt: {columns:?}"),
        };
        names(columns[0]).map(move |name| (name, tie))
    };
    rows().filter(|columns| columns.len() == 2).flat_map(of_row).collect()
});

/// `None` for a function of which nothing is known.
pub fn libc_tie(name: &str) -> Option<Tie> {
    let name = libc_name(name);
    let fits = |pattern: &str| pattern.strip_suffix('*').map_or(pattern == name, |stem| name.starts_with(stem));
    let listed = TIES.iter().find(|(pattern, _)| fits(pattern)).map(|&(_, tie)| tie);
    listed.or_else(|| super::numerics::is_decorated(name).then_some(Tie::None))
}

/// The plain name behind the aliases that compilers and system headers use, such as `__isoc99_sscanf`.
pub fn libc_name(name: &str) -> &str {
    let prefixes = ["__builtin_", "__isoc99_", "__isoc23_"];
    let name = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    let large_file = name.strip_suffix("64").filter(|stem| TABLE.get(*stem).is_some_and(|it| it.input || it.output));
    large_file.or(name.strip_suffix("_unlocked")).unwrap_or(name)
}

pub fn libc_effects(name: &str) -> Option<&'static LibcEffects> {
    TABLE.get(libc_name(name)).map(|effects| &**effects)
}

/// Whether a `printf` format has a `%n`, which writes through its argument.
pub fn stores_count(format: &[u8]) -> bool {
    let mut bytes = format.iter();
    while bytes.any(|&byte| byte == b'%') {
        if bytes.find(|byte| !b"0123456789$#-+ '.*hlqLjzZtI".contains(byte)) == Some(&b'n') {
            return true;
        }
    }
    false
}

/// The headers of well-known libraries, each with the start of its functions' names. A `*` stands for any middle.
const LIBRARY_HEADERS: [(&str, &str); 12] = [
    ("png.h", "png_"),
    ("jpeglib.h", "jpeg_"),
    ("zlib.h", ""),
    ("H5*.h", "H5"),
    ("netcdf*.h", "nc_"),
    ("fftw3*.h", "fftw"),
    ("cblas.h", "cblas_"),
    ("mkl_cblas.h", "cblas_"),
    ("lapacke.h", "LAPACKE_"),
    ("gsl_*.h", "gsl_"),
    ("metis.h", "METIS_"),
    ("papi.h", "PAPI_"),
];

/// Whether a function that the header of that name declares belongs to a library, and so is no part of the program.
pub fn is_library_call(header: &str, function: &str) -> bool {
    let fits = |pattern: &str| {
        pattern
            .split_once('*')
            .map_or(pattern == header, |(start, end)| header.starts_with(start) && header.ends_with(end))
    };
    LIBRARY_HEADERS.iter().any(|(pattern, start)| fits(pattern) && function.starts_with(start))
}

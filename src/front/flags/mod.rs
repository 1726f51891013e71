//! The flags of C compilers: how a command line is split, and what each flag can do to the meaning of a file.

mod options;
mod passing;
mod table;

use std::path::Path;

pub use options::{CompilerFamily, CompilerOptions};
pub use table::{FlagClass, class_of};

use passing::passed;
use table::lookup;

/// Flags whose value is a path, attached or as the next word.
const PATH_FLAGS: [&str; 9] =
    ["-I", "-isystem", "-iquote", "-idirafter", "-isysroot", "-include-pch", "-include", "-imacros", "--sysroot"];

/// Whether a word on mpiweave's own command line is meant for the compiler.
pub fn is_compiler_flag(word: &str) -> bool {
    match lookup(word).map(|known| (known.class, known.name)) {
        // These would pass for mpiweave's own short options.
        Some((_, "-o" | "-p" | "-x" | "-T" | "-u" | "-z" | "-e")) => false,
        Some((FlagClass::Long(short), _)) => class_of(short) == FlagClass::Text,
        Some(_) => true,
        None => ["-f", "-m", "-q", "-no-"].iter().any(|start| word.starts_with(start)),
    }
}

/// Whether the next word belongs to this flag.
pub fn takes_value(flag: &str) -> bool {
    lookup(flag).is_some_and(|known| known.takes_next && known.name == flag)
}

/// Splits a command line into operands, flags, and flags with their values.
pub fn groups(words: &[String]) -> impl Iterator<Item = &[String]> {
    let mut rest = words;
    std::iter::from_fn(move || {
        let length = if takes_value(rest.first()?) { rest.len().min(2) } else { 1 };
        let (group, later) = rest.split_at(length);
        rest = later;
        Some(group)
    })
}

/// The value in `group` if it is `flag`, attached or separate.
pub fn value_of<'a>(group: &'a [String], flag: &str) -> Option<&'a str> {
    let is_another = |word: &str| lookup(word).is_some_and(|known| known.name.len() > flag.len());
    match group {
        [name, value] if name == flag => Some(value),
        [word] => word.strip_prefix(flag).filter(|value| !value.is_empty() && !is_another(word)),
        _ => None,
    }
}

/// The same command line with short names for long ones: `-include a.h` for `--include=a.h`.
pub fn with_short_names(words: &[String]) -> Vec<String> {
    let shortened = |group: &[String]| {
        let known = lookup(&group[0])?;
        let FlagClass::Long(short) = known.class else { return None };
        let value = group.get(1).map_or(&group[0][known.name.len()..], String::as_str);
        let value = if group.len() == 1 { value.strip_prefix('=').unwrap_or(value) } else { value };
        Some(if takes_value(short) {
            vec![short.to_owned(), value.to_owned()]
        } else {
            vec![format!("{short}{value}")]
        })
    };
    groups(words).flat_map(|group| shortened(group).unwrap_or_else(|| group.to_vec())).collect()
}

/// Whether the flag takes part in turning a C file into code, as opposed to naming a stage, an output or a library.
pub fn shapes_code(flag: &str) -> bool {
    class_of(flag) != FlagClass::Stage
}

/// The flags that turn a C file into code and write nothing beside it.
pub fn code_flags(words: &[String], is_clang: bool) -> Vec<String> {
    let words = with_short_names(words);
    let own = groups(&words).filter(|group| !matches!(class_of(&group[0]), FlagClass::Stage | FlagClass::Passing));
    own.flatten().cloned().chain(passed(&words, is_clang).iter().flat_map(|flag| flag.wrapped())).collect()
}

/// A flag with its value, as the compiler takes it.
#[derive(Clone, Debug)]
pub struct Flag {
    pub words: Vec<String>,
    /// The flag itself, without what passes it on.
    pub name: String,
    pub class: FlagClass,
}

impl Flag {
    /// Whether it has a file read before the source.
    pub fn forces_header(&self) -> bool {
        self.name.starts_with("-include") || self.name.starts_with("-imacros")
    }
}

/// The folders that the flags add to the search for `<...>`.
pub fn include_folders(words: &[String]) -> impl Iterator<Item = &str> {
    groups(words)
        .filter_map(|group| ["-I", "-isystem", "-idirafter"].into_iter().find_map(|flag| value_of(group, flag)))
}

/// Each of the [`code_flags`] with its class.
pub fn classified(words: &[String], is_clang: bool) -> Vec<Flag> {
    let words = with_short_names(words);
    let own = groups(&words).map(|group| (group.to_vec(), group, class_of(&group[0])));
    let own = own.filter(|(.., class)| !matches!(class, FlagClass::Stage | FlagClass::Passing));
    let later = passed(&words, is_clang);
    // The options are read from plain flags alone.
    let later = later.iter().map(|flag| match class_of(&flag.words[0]) {
        FlagClass::Types | FlagClass::Floating | FlagClass::Passing | FlagClass::Long(_) => {
            (flag.wrapped().collect(), &flag.words[..], FlagClass::Unknown)
        }
        class => (flag.wrapped().collect(), &flag.words[..], class),
    });
    let all: Vec<_> = own.chain(later).collect();
    // A precompiled header says nothing new where the header that it was made from is included too.
    let is_repeated = |group: &[String]| {
        let header = value_of(group, "-include-pch").and_then(|path| path.rsplit_once('.')).map(|(header, _)| header);
        header.is_some() && all.iter().any(|(_, other, _)| value_of(other, "-include") == header)
    };
    let flag = |(words, group, class): &(Vec<String>, &[String], FlagClass)| Flag {
        words: words.clone(),
        name: group[0].clone(),
        class: if is_repeated(group) { FlagClass::Silent } else { *class },
    };
    all.iter().map(flag).collect()
}

/// The same flags, with each path in them replaced. The function is given the flag and the path.
pub fn map_paths(words: &[String], mut replace: impl FnMut(&str, &str) -> String) -> Vec<String> {
    let mut mapped = Vec::with_capacity(words.len());
    for group in groups(words) {
        match (PATH_FLAGS.iter().find_map(|&flag| Some((flag, value_of(group, flag)?))), group.len()) {
            (Some((flag, path)), 2) => mapped.extend([flag.to_string(), replace(flag, path)]),
            (Some((flag, path)), _) if path != "-" => match path.strip_prefix('=') {
                Some(path) if flag.starts_with("--") => mapped.push(format!("{flag}={}", replace(flag, path))),
                Some(_) => mapped.extend_from_slice(group),
                None => mapped.push(format!("{flag}{}", replace(flag, path))),
            },
            _ => mapped.extend_from_slice(group),
        }
    }
    mapped
}

/// Flags that were written in `folder`, as they must be written where that name for the folder holds.
pub fn rebase(words: &[String], folder: &Path) -> Vec<String> {
    map_paths(&with_short_names(words), |flag, path| {
        let moved = folder.join(path);
        // A forced header that is not in the folder is looked up on the include path.
        let is_looked_up = matches!(flag, "-include" | "-imacros") && !moved.exists();
        if is_looked_up { path.to_string() } else { moved.to_string_lossy().into_owned() }
    })
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn words(line: &str) -> Vec<String> {
        shlex::split(line).unwrap()
    }

    #[test]
    fn paths_move_with_their_folder() {
        let flags = words("-Iinclude -I /abs -isystem sys -DPATH=x -D -Iy --sysroot=root -include absent.h");
        let moved = "-I../include -I /abs -isystem ../sys -DPATH=x -D -Iy --sysroot=../root -include absent.h";
        assert_eq!(rebase(&flags, Path::new("..")), words(moved));
    }

    #[test]
    fn outputs_and_libraries_do_not_shape_code() {
        let flags = words("-O2 -c -MMD -MF a.d -oa.o -lm -L lib -Wl,-z,now -openmp -xHost -x c -undef -u f --output=b");
        assert_eq!(code_flags(&flags, false), words("-O2 -openmp -xHost -undef"));
    }

    #[test]
    fn every_spelling_of_a_definition_is_kept() {
        let flags = words("--include=a.h --imacros b.h --define-macro A=1 --std=c99 --include-directory-after=c");
        assert_eq!(code_flags(&flags, false), words("-include a.h -imacros b.h -D A=1 -std=c99 -idirafter c"));
        let flags = words("-Wp,-MD,a.d,-DX -UX -Xpreprocessor -MF -Wp,b.d");
        assert_eq!(code_flags(&flags, false), words("-UX -Xpreprocessor -DX"));
        assert_eq!(code_flags(&flags, true), words("-UX"));
    }

    #[test]
    fn what_is_not_listed_is_unknown() {
        let unknown = |line: &str| -> Vec<String> {
            let flags = classified(&words(line), false).into_iter();
            flags.filter(|flag| flag.class == FlagClass::Unknown).map(|flag| flag.name).collect()
        };
        assert!(unknown("-O3 -fno-tree-vectorize -mno-avx512f -Wall -g3 -flto=thin --param a=1 -Wp,-DX").is_empty());
        assert!(unknown("-Xclang -include-pch -Xclang a.h.pch -Xclang -include -Xclang a.h").is_empty());
        assert_eq!(
            unknown("-fsso-struct=big-endian -mabi=ms --includ=a.h -include-pch b.pch -Wp,-fshort-enums"),
            ["-fsso-struct=big-endian", "-mabi=ms", "--includ=a.h", "-include-pch", "-fshort-enums"]
        );
    }
}

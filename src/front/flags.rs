//! The flags of gcc and clang: which take a value, which name a path, and which bear on what a file means.

use std::path::Path;

/// Flags whose value is a path, attached or as the next word. A flag stands before any that is a prefix of it.
const PATH_FLAGS: [&str; 9] =
    ["-I", "-isystem", "-iquote", "-idirafter", "-isysroot", "-include-pch", "-include", "-imacros", "--sysroot"];

/// Flags whose value may be attached or the next word, and that say only what is written, or how it is linked.
const OUTPUT_FLAGS: [&str; 9] = ["-o", "-MF", "-MT", "-MQ", "-MJ", "-L", "-l", "-T", "-x"];

/// Further flags whose value is the next word, and whether each bears on what a file means.
const SEPARATE_FLAGS: [(&str, bool); 23] = [
    ("-D", true),
    ("-U", true),
    ("-A", true),
    ("-B", true),
    ("-iprefix", true),
    ("-iwithprefix", true),
    ("-iwithprefixbefore", true),
    ("-target", true),
    ("-arch", true),
    ("-Xpreprocessor", true),
    ("-Xclang", true),
    ("-mllvm", true),
    ("--param", true),
    ("-Xassembler", true),
    ("-Xlinker", false),
    ("-framework", false),
    ("-rpath", false),
    ("-u", false),
    ("-z", false),
    ("-e", false),
    ("-aux-info", false),
    ("-dumpbase", false),
    ("-dumpdir", false),
];

/// Flags without a value that choose a stage, ask for a side file, or concern only the linker.
const STAGE_FLAGS: [&str; 23] = [
    "-c",
    "-S",
    "-E",
    "-M",
    "-MM",
    "-MD",
    "-MMD",
    "-MP",
    "-MG",
    "-P",
    "-C",
    "-CC",
    "-H",
    "-v",
    "-s",
    "-r",
    "-shared",
    "-static",
    "-rdynamic",
    "-pie",
    "-no-pie",
    "-fsyntax-only",
    "-nostdlib",
];

/// Whether a word on mpiweave's own command line is meant for the compiler.
pub fn is_compiler_flag(word: &str) -> bool {
    let prefixes = ["-D", "-U", "-O", "-f", "-m", "-W", "-g", "-l", "-L", "-std=", "--std=", "-pedantic", "--target="];
    let whole = [
        "-w",
        "-ansi",
        "-pthread",
        "-pipe",
        "-pg",
        "-nostdinc",
        "-undef",
        "-trigraphs",
        "--param",
        "--coverage",
        "-MF",
        "-MT",
    ];
    whole.contains(&word)
        || STAGE_FLAGS.contains(&word)
        || prefixes.iter().chain(&PATH_FLAGS).any(|prefix| word.starts_with(prefix))
}

/// Whether the next word belongs to this flag.
pub fn takes_value(flag: &str) -> bool {
    PATH_FLAGS.contains(&flag) || OUTPUT_FLAGS.contains(&flag) || SEPARATE_FLAGS.iter().any(|&(name, _)| name == flag)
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
    match group {
        [name, value] if name == flag => Some(value),
        [word] => word.strip_prefix(flag).filter(|value| !value.is_empty()),
        _ => None,
    }
}

/// Whether the flag takes part in turning a C file into code, as opposed to naming a stage, an output or a library.
pub fn shapes_code(flag: &str) -> bool {
    let side_effects = ["-Wl,", "-Wp,-M", "-save-temps", "-static-lib", "-fuse-ld", "-fdeps-"];
    !(STAGE_FLAGS.contains(&flag)
        || SEPARATE_FLAGS.contains(&(flag, false))
        || OUTPUT_FLAGS.iter().chain(&side_effects).any(|prefix| flag.starts_with(prefix)))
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
    map_paths(words, |flag, path| {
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
        let flags = words("-O2 -c -MMD -MF a.d -Wp,-MD,a.d -Wp,-DX -oa.o -lm -L lib -Wl,-z,now -fopenmp -undef -u f");
        let kept: Vec<String> = groups(&flags).filter(|group| shapes_code(&group[0])).flatten().cloned().collect();
        assert_eq!(kept, words("-O2 -Wp,-DX -fopenmp -undef"));
    }
}

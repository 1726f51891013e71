//! One command line of a C compiler, taken apart.

use std::path::{Path, PathBuf};

use super::flags;
use super::launcher::{self, Prefix, file_name};
use crate::diagnostic::{Diagnostic, Result};

/// Response files may name others, and a cycle must end.
const DEEPEST_RESPONSE_FILE: u32 = 32;

/// The last stage that the compiler runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompilerStage {
    /// No object comes of it: preprocessing, assembly text, a question about the compiler.
    Query,
    Compile,
    Link,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CompilerArgument {
    Flag(Vec<String>),
    /// A C file.
    Source(String),
    /// Any other file: an object, an archive, a source in another language.
    File(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompilerCall {
    pub directory: PathBuf,
    /// The words before the compiler, such as `ccache` or `env NAME=VALUE`.
    pub launchers: Vec<String>,
    /// The variables that those set, or remove.
    pub environment: Vec<(String, Option<String>)>,
    pub is_libtool: bool,
    pub compiler: String,
    /// In order, with response files read in.
    pub arguments: Vec<CompilerArgument>,
}

/// libtool hands the compiler the words of `-Wc,` and `-Xcompiler`.
fn without_libtool(words: Vec<String>) -> Vec<String> {
    let unwrap = |word: String| match word.strip_prefix("-Wc,") {
        Some(list) => list.split(',').map(String::from).collect(),
        None if word == "-Xcompiler" => Vec::new(),
        None => vec![word],
    };
    words.into_iter().flat_map(unwrap).collect()
}

impl CompilerCall {
    pub fn parse(directory: &Path, words: &[String]) -> Result<CompilerCall> {
        let Prefix { length: start, environment, is_libtool } = launcher::prefix(words)?;
        let expanded = read_response_files(directory, &words[start + 1..], 0)?;
        let expanded = flags::with_short_names(&if is_libtool { without_libtool(expanded) } else { expanded });
        let mut language = "none";
        let arguments = flags::groups(&expanded).map(|group| {
            let word = &group[0];
            // A response file that cannot be read may have held any flag, and so may what a shell was to expand.
            let is_unexpanded = word.starts_with(['$', '`']) && !directory.join(word).exists();
            if word.starts_with(['-', '@']) && word != "-" || is_unexpanded {
                language = flags::value_of(group, "-x").unwrap_or(language);
                CompilerArgument::Flag(group.to_vec())
            } else if word != "-" && (language == "c" || (language == "none" && word.ends_with(".c"))) {
                CompilerArgument::Source(word.clone())
            } else {
                CompilerArgument::File(word.clone())
            }
        });
        Ok(CompilerCall {
            directory: directory.to_path_buf(),
            launchers: words[..start].to_vec(),
            environment,
            is_libtool,
            compiler: words[start].clone(),
            arguments: arguments.collect(),
        })
    }

    pub fn flags(&self) -> impl Iterator<Item = &[String]> {
        self.arguments.iter().filter_map(|argument| match argument {
            CompilerArgument::Flag(group) => Some(group.as_slice()),
            CompilerArgument::Source(_) | CompilerArgument::File(_) => None,
        })
    }

    /// The C files. A C++ compiler reads even a `.c` file as C++, so it has none.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        let is_c = !["++", "cxx", "mpiCC"].iter().any(|sign| file_name(&self.compiler).contains(sign));
        self.arguments.iter().filter_map(move |argument| match argument {
            CompilerArgument::Source(file) if is_c => Some(file.as_str()),
            _ => None,
        })
    }

    /// How many files it names, in any language.
    pub fn operands(&self) -> usize {
        self.arguments.len() - self.flags().count()
    }

    pub fn has_flag(&self, names: &[&str]) -> bool {
        self.flags().any(|group| names.contains(&group[0].as_str()))
    }

    /// The values of every use of a flag, in order.
    pub fn values<'a>(&'a self, flag: &'a str) -> impl Iterator<Item = &'a str> {
        self.flags().filter_map(move |group| flags::value_of(group, flag))
    }

    pub fn stage(&self) -> CompilerStage {
        let questions = ["--version", "--help", "-print-", "--print-", "-dumpver", "-dumpmach", "-show", "--show"];
        let asks = self.flags().any(|group| questions.iter().any(|question| group[0].starts_with(question)));
        if asks || self.has_flag(&["-E", "-S", "-M", "-MM", "-fsyntax-only", "-###"]) || self.operands() == 0 {
            CompilerStage::Query
        } else if self.has_flag(&["-c"]) {
            CompilerStage::Compile
        } else {
            CompilerStage::Link
        }
    }

    /// The flags that decide what each of its C files means.
    pub fn code_flags(&self, is_clang: bool) -> Vec<String> {
        flags::code_flags(&self.flags().flatten().cloned().collect::<Vec<_>>(), is_clang)
    }

    pub fn with_flags(mut self, more: &[String]) -> CompilerCall {
        self.arguments.extend(flags::groups(more).map(|group| CompilerArgument::Flag(group.to_vec())));
        self
    }

    /// A variable as the compiler has it.
    pub fn variable(&self, name: &str) -> Option<String> {
        let set = self.environment.iter().rfind(|(own, _)| own == name);
        set.map_or_else(|| std::env::var(name).ok(), |(_, value)| value.clone())
    }
}

/// As with gcc, `@name` stays as it is if there is no such file.
fn read_response_files(directory: &Path, words: &[String], depth: u32) -> Result<Vec<String>> {
    let mut expanded = Vec::with_capacity(words.len());
    for word in words {
        match word
            .strip_prefix('@')
            .and_then(|name| String::from_utf8(crate::files::read(&directory.join(name)).ok()?).ok())
        {
            Some(_) if depth == DEEPEST_RESPONSE_FILE => {
                return Err(Diagnostic::error(format!("response files nest more than {depth} deep at {word}")));
            }
            Some(text) => expanded.extend(read_response_files(directory, &response_words(&text), depth + 1)?),
            None => expanded.push(word.clone()),
        }
    }
    Ok(expanded)
}

/// Unlike a shell, gcc knows no comments here, and honours a backslash inside both kinds of quotes.
pub fn response_words(text: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('\\', _) => word.get_or_insert_default().extend(characters.next()),
            (_, Some(open)) if character == open => quote = None,
            ('"' | '\'', None) => (quote, word) = (Some(character), Some(word.unwrap_or_default())),
            (_, None) if character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    words
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::build::flags::tests::words;

    fn parse(line: &str) -> CompilerCall {
        CompilerCall::parse(Path::new("/absent"), &words(line)).unwrap()
    }

    #[test]
    fn stages() {
        assert_eq!(parse("cc -c a.c").stage(), CompilerStage::Compile);
        assert_eq!(parse("cc -MMD a.c b.o -o a").stage(), CompilerStage::Link);
        for line in ["cc -E a.c", "cc -c -MM a.c", "cc -v", "mpicc -showme:link a.o", "cc --version a.c"] {
            assert_eq!(parse(line).stage(), CompilerStage::Query, "{line}");
        }
    }

    #[test]
    fn sources_follow_the_language() {
        let invocation = parse("/usr/bin/ccache mpicc a.c -include b.c -x c c.txt -x c++ d.c -x none e.c f.o -o g.c");
        assert_eq!(invocation.sources().collect::<Vec<_>>(), ["a.c", "c.txt", "e.c"]);
        assert_eq!(invocation.compiler, "mpicc");
        assert_eq!(parse("mpicxx -c a.c").sources().count(), 0);
    }

    #[test]
    fn the_compiler_is_found_behind_env_and_libtool() {
        let invocation = parse("A=1 env -u B C=2=3 ccache mpicc -xHost -c a.c");
        assert_eq!((invocation.compiler.as_str(), invocation.sources().count()), ("mpicc", 1));
        assert_eq!([invocation.variable("C"), invocation.variable("B")], [Some("2=3".into()), None]);
        let invocation = parse("/bin/sh ../libtool --tag CC --mode=compile gcc -Wc,-DA -Xcompiler -DB -prefer-pic a.c");
        assert_eq!((invocation.compiler.as_str(), invocation.code_flags(false)), ("gcc", words("-DA -DB")));
        assert!(CompilerCall::parse(Path::new(""), &words("env -C elsewhere cc a.c")).is_err());
    }

    #[test]
    fn response_files_nest_but_not_for_ever() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("outer"), "-DA='x y' @inner\n#b.c").unwrap();
        std::fs::write(folder.path().join("inner"), r#"-DB=\"s\" "a b.c""#).unwrap();
        let invocation = CompilerCall::parse(folder.path(), &words("cc @outer")).unwrap();
        assert_eq!(invocation.code_flags(false), ["-DA=x y", "-DB=\"s\""]);
        assert_eq!(invocation.sources().collect::<Vec<_>>(), ["a b.c", "#b.c"]);
        std::fs::write(folder.path().join("inner"), "@outer").unwrap();
        assert!(CompilerCall::parse(folder.path(), &words("cc @outer")).unwrap_err().message.contains("nest"));
    }
}

//! One command line of a C compiler, taken apart.

use std::path::{Path, PathBuf};

use super::flags;
use crate::diagnostic::{Diagnostic, Result};
use crate::front::CompileCommand;

/// Programs that run the compiler named after them.
const LAUNCHERS: [&str; 5] = ["ccache", "sccache", "distcc", "icecc", "buildcache"];

/// Response files may name others, and a cycle must end.
const DEEPEST_RESPONSE_FILE: u32 = 32;

/// The last stage that the compiler runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// No object comes of it: preprocessing, assembly text, a question about the compiler.
    Query,
    Compile,
    Link,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Argument {
    Flag(Vec<String>),
    /// A C file.
    Source(String),
    /// Any other file: an object, an archive, a source in another language.
    File(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invocation {
    pub directory: PathBuf,
    /// Such as `ccache`.
    pub launchers: Vec<String>,
    pub compiler: String,
    /// In order, with response files read in.
    pub arguments: Vec<Argument>,
}

fn file_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

impl Invocation {
    pub fn parse(directory: &Path, words: &[String]) -> Result<Invocation> {
        let start = words.iter().position(|word| !LAUNCHERS.contains(&file_name(word)));
        let start = start.ok_or_else(|| Diagnostic::error("the command names no compiler"))?;
        let expanded = read_response_files(directory, &words[start + 1..], 0)?;
        let mut language = "none";
        let arguments = flags::groups(&expanded).map(|group| {
            let word = &group[0];
            if word.starts_with('-') && word != "-" {
                language = flags::value_of(group, "-x").unwrap_or(language);
                Argument::Flag(group.to_vec())
            } else if word != "-" && (language == "c" || (language == "none" && word.ends_with(".c"))) {
                Argument::Source(word.clone())
            } else {
                Argument::File(word.clone())
            }
        });
        Ok(Invocation {
            directory: directory.to_path_buf(),
            launchers: words[..start].to_vec(),
            compiler: words[start].clone(),
            arguments: arguments.collect(),
        })
    }

    pub fn flags(&self) -> impl Iterator<Item = &[String]> {
        self.arguments.iter().filter_map(|argument| match argument {
            Argument::Flag(group) => Some(group.as_slice()),
            Argument::Source(_) | Argument::File(_) => None,
        })
    }

    /// The C files. A C++ compiler reads even a `.c` file as C++, so it has none.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        let is_c = !["++", "cxx", "mpiCC"].iter().any(|sign| file_name(&self.compiler).contains(sign));
        self.arguments.iter().filter_map(move |argument| match argument {
            Argument::Source(file) if is_c => Some(file.as_str()),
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

    pub fn stage(&self) -> Stage {
        let questions = ["--version", "--help", "-print-", "--print-", "-dumpver", "-dumpmach", "-show", "--show"];
        let asks = self.flags().any(|group| questions.iter().any(|question| group[0].starts_with(question)));
        if asks || self.has_flag(&["-E", "-S", "-M", "-MM", "-fsyntax-only", "-###"]) || self.operands() == 0 {
            Stage::Query
        } else if self.has_flag(&["-c"]) {
            Stage::Compile
        } else {
            Stage::Link
        }
    }

    /// The flags that decide what each of its C files means.
    pub fn code_flags(&self) -> Vec<String> {
        self.flags().filter(|group| flags::shapes_code(&group[0])).flatten().cloned().collect()
    }

    /// How one of its C files is compiled.
    pub fn unit(&self, source: &str) -> CompileCommand {
        let compiler = match self.compiler.contains('/') {
            true => crate::files::real_path(&self.directory).join(&self.compiler).to_string_lossy().into_owned(),
            false => self.compiler.clone(),
        };
        let (directory, flags) = (self.directory.clone(), self.code_flags());
        CompileCommand { directory, file: source.into(), compiler: Some(compiler), flags }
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

    fn parse(line: &str) -> Invocation {
        Invocation::parse(Path::new("/absent"), &words(line)).unwrap()
    }

    #[test]
    fn stages() {
        assert_eq!(parse("cc -c a.c").stage(), Stage::Compile);
        assert_eq!(parse("cc -MMD a.c b.o -o a").stage(), Stage::Link);
        for line in ["cc -E a.c", "cc -c -MM a.c", "cc -v", "mpicc -showme:link a.o", "cc --version a.c"] {
            assert_eq!(parse(line).stage(), Stage::Query, "{line}");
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
    fn response_files_nest_but_not_for_ever() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("outer"), "-DA='x y' @inner\n#b.c").unwrap();
        std::fs::write(folder.path().join("inner"), r#"-DB=\"s\" "a b.c""#).unwrap();
        let invocation = Invocation::parse(folder.path(), &words("cc @outer")).unwrap();
        assert_eq!(invocation.code_flags(), ["-DA=x y", "-DB=\"s\""]);
        assert_eq!(invocation.sources().collect::<Vec<_>>(), ["a b.c", "#b.c"]);
        std::fs::write(folder.path().join("inner"), "@outer").unwrap();
        assert!(Invocation::parse(folder.path(), &words("cc @outer")).unwrap_err().message.contains("nest"));
    }
}

//! The words that `-Wp,`, `-Xpreprocessor` and `-Xclang` hand to a later stage.
//!
//! They stay wrapped, since the stage reads them after the plain flags, wherever they stand on the command line.

use super::{FlagClass, class_of, groups, takes_value};

/// One flag for a later stage, with its value.
pub struct Passed {
    /// `-Xpreprocessor` or `-Xclang`.
    pub through: &'static str,
    pub words: Vec<String>,
}

impl Passed {
    pub fn wrapped(&self) -> impl Iterator<Item = String> {
        self.words.iter().flat_map(|word| [self.through.to_owned(), word.clone()])
    }
}

/// In order, for each stage. `is_clang` matters because clang drops the rest of a list that starts with `-Wp,-MD`.
pub fn passed(flags: &[String], is_clang: bool) -> Vec<Passed> {
    let (mut for_preprocessor, mut for_clang) = (Vec::new(), Vec::new());
    for group in groups(flags) {
        match (group[0].as_str(), group[0].strip_prefix("-Wp,")) {
            (_, Some(list)) if is_clang && (list.starts_with("-MD,") || list.starts_with("-MMD,")) => {}
            (_, Some(list)) => for_preprocessor.extend(list.split(',')),
            ("-Xpreprocessor", _) => for_preprocessor.extend(group.get(1).map(String::as_str)),
            ("-Xclang", _) => for_clang.extend(group.get(1).map(String::as_str)),
            _ => {}
        }
    }
    let mut all = Vec::new();
    for (through, words) in [("-Xpreprocessor", for_preprocessor), ("-Xclang", for_clang)] {
        let mut words = words.into_iter();
        while let Some(flag) = words.next() {
            // Here the file's name is the next word, and needs no `-MF`.
            let value = (takes_value(flag) || matches!(flag, "-MD" | "-MMD")).then(|| words.next()).flatten();
            if class_of(flag) != FlagClass::Stage {
                all.push(Passed { through, words: [flag].into_iter().chain(value).map(String::from).collect() });
            }
        }
    }
    all
}

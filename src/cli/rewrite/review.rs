//! `--interactive`: one question for each transformation, on standard error, answered on standard input.

use std::io::{self, Write};
use std::path::Path;

use crate::cli::output;
use crate::files::{real_path, relative_to};
use crate::rewrite::{ReviewItem, Ruling, diff};

const HELP: &str = "\
y - take this transformation
n - skip it
a - take it and all the rest
q - skip it and all the rest; those already taken stay
? - show this help";

pub struct Review {
    /// The answer to all further questions.
    standing: Option<bool>,
}

impl Review {
    pub fn new(writes_files: bool) -> Review {
        if !writes_files {
            output::say("What you take is printed as a diff at the end; add --in-place to change the files.");
        }
        Review { standing: None }
    }

    pub fn ask(&mut self, proposal: &ReviewItem) -> bool {
        // Nothing is taken that could not be shown.
        self.standing.unwrap_or_else(|| show(proposal).and_then(|()| self.read_answer()).unwrap_or(false))
    }

    fn read_answer(&mut self) -> io::Result<bool> {
        loop {
            write!(io::stderr(), "Take this transformation [y,n,a,q,?]? ")?;
            let mut line = String::new();
            let is_closed = io::stdin().read_line(&mut line)? == 0;
            match line.trim().to_lowercase().as_str() {
                "y" | "yes" => return Ok(true),
                "n" | "no" => return Ok(false),
                "a" | "all" => return Ok(*self.standing.insert(true)),
                "q" | "quit" => return Ok(*self.standing.insert(false)),
                _ if is_closed => return writeln!(io::stderr()).map(|()| *self.standing.insert(false)),
                _ => output::say(HELP),
            }
        }
    }
}

fn show(proposal: &ReviewItem) -> io::Result<()> {
    let out = &mut io::stderr().lock();
    if let (Ruling::Done { title, .. }, Some(pass)) = (&proposal.decision.verdict, proposal.decision.pass) {
        writeln!(out, "\n{}: {}: {title}", proposal.decision.position, pass.name())?;
    }
    for file in proposal.after.changed_since(proposal.before) {
        let name = relative_to(&file.path, &real_path(Path::new(".")));
        match proposal.before.get(&file.path).filter(|before| before.after.is_some()) {
            Some(before) => diff::write(out, &name, Some(before.text()), Some(file.text()), output::colour_on_error())?,
            None => writeln!(out, "It needs {}.", name.display())?,
        }
    }
    Ok(())
}

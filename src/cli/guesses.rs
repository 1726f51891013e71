//! How every command marks a figure that rests on a guess, and says what was guessed.

use std::io::{self, Write};

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::output;
use crate::phase::{NOMINAL_BYTES, NOMINAL_TURNS};
use crate::traffic::{Cause, Guess, Guessed, NOMINAL_SILENT_TURNS, Traffic};

pub use crate::traffic::guess_mark as mark;

const MOST_LISTED: usize = 5;

fn origin<'a>(traffic: &'a Traffic, guess: &Guess) -> &'a Cause {
    traffic.chain(guess.cause).last().unwrap_or(&traffic.causes[guess.cause])
}

/// The sentence that explains the mark, then a line for each of the first guesses. Empty if there are none.
pub fn lines(traffic: &Traffic, guesses: &[Guess]) -> Vec<String> {
    let rule = |guess: &Guess| match guess.what {
        Guessed::Size => format!("an unknown size counts as {NOMINAL_BYTES} bytes"),
        Guessed::Trips => format!("an unknown trip count counts as {NOMINAL_TURNS}"),
        Guessed::Branch => "an unknown branch counts as taken".to_owned(),
        Guessed::Work => format!("an unknown number of turns of computation counts as {NOMINAL_SILENT_TURNS}"),
        Guessed::Peer => "a message to an unknown rank has no circuit and no receiver".to_owned(),
    };
    let line = |guess: &Guess| {
        let Cause { what, position, .. } = origin(traffic, guess);
        let place = position.as_ref().map(|position| format!("{position}: ")).unwrap_or_default();
        let advice = traffic.advice(guess.cause).map(|advice| format!("; {advice}")).unwrap_or_default();
        format!("{place}{what}{advice}")
    };
    if guesses.is_empty() {
        return Vec::new();
    }
    let rules = Vec::from_iter(guesses.iter().map(rule).collect::<IndexSet<_>>());
    let causes: IndexSet<String> = guesses.iter().map(line).collect();
    let more = (causes.len() > MOST_LISTED).then(|| format!("and {} more", causes.len() - MOST_LISTED));
    let sentence = format!("{} marks figures that rest on a guess: {}.", mark(true), rules.join("; "));
    std::iter::once(sentence).chain(causes.into_iter().take(MOST_LISTED)).chain(more).collect()
}

pub fn write_text(out: &mut dyn Write, traffic: &Traffic, guesses: &[Guess]) -> io::Result<()> {
    match lines(traffic, guesses).join("\n  ") {
        text if text.is_empty() => Ok(()),
        text => writeln!(out, "\n{text}"),
    }
}

pub fn json(traffic: &Traffic, guesses: &[Guess]) -> Value {
    let entry = |guess: &Guess| {
        let Cause { what, position, .. } = origin(traffic, guess);
        let (position, remedies) = (output::position_json(position), traffic.remedies(guess.cause));
        json!({"what": guess.what, "position": position, "cause": what, "remedies": remedies})
    };
    let mut entries: Vec<Value> = guesses.iter().map(entry).collect();
    entries.dedup();
    entries.into()
}

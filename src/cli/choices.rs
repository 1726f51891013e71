//! The words by which the command line names the library's enumerations, each with its help.

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::evaluate::Effort;
use crate::phase::Strategy;
use crate::report::Measure;
use crate::rewrite::Pass;
use crate::traffic::Expansion;

macro_rules! choices {
    ($name:ident { $($variant:ident = $word:literal $(: $help:expr)?,)+ }) => {
        impl ValueEnum for $name {
            fn value_variants<'a>() -> &'a [Self] {
                &[$($name::$variant),+]
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                Some(match self {
                    $($name::$variant => PossibleValue::new($word)$(.help($help))?),+
                })
            }
        }
    };
}

impl ValueEnum for Pass {
    fn value_variants<'a>() -> &'a [Pass] {
        &Pass::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()).help(self.properties().summary))
    }
}

choices!(Effort {
    Quick = "quick": "Enough for the peers, and for counts that come cheaply",
    Normal = "normal": "Several seconds' worth",
    Thorough = "thorough": "Several minutes' worth",
});

choices!(Expansion {
    None = "none": "Point-to-point messages only",
    Direct = "direct": "By logical data movement: from each rank that has data to each rank that needs it",
    Tree = "tree": "By the usual algorithms: binomial trees, recursive doubling and pairwise exchange",
});

choices!(Measure {
    Bytes = "bytes",
    Messages = "messages",
});

choices!(Strategy {
    Optimal = "optimal": "The cut with the least estimated time, set-up included",
    Greedy = "greedy": "Merge neighbours while the network carries them, whatever that costs",
});

//! The text as the user wrote it: its tokens, directives, `#if` arms and layout, and the editor that changes it.
//!
//! Invariant: nothing here depends on a build. What a name means, and which arm is compiled, is the front end's to say.

mod edit;
mod file;
pub mod grammar;
mod kind;
mod layout;
mod scan;
mod sections;
mod splice;
pub mod words;

pub use edit::{Edit, Editor};
pub use file::{Directive, DirectiveKind, Renumbering, SourceFile};
pub use kind::Kind;
pub use layout::*;
pub use scan::{Lexeme, Scanner, identifier_text};
pub use sections::{Branch, Section};

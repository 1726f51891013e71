//! The text as the user wrote it: its tokens, directives, `#if` arms, macros and layout, and the editor that changes it.
//!
//! Invariant: nothing here depends on a build. What a name means, and which arm is compiled, is the front end's to say.

mod arms;
pub mod condition;
mod definitions;
mod edit;
mod file;
pub mod grammar;
mod guard;
mod kind;
mod layout;
mod macro_uses;
mod macros;
mod opt_outs;
mod scan;
mod sections;
mod splice;
pub mod words;

pub use definitions::FileKind;
pub use edit::{Edit, Editor};
pub use file::{CallText, DirectiveKind, PreprocessorLine, Renumbering, SourceFile};
pub use guard::guarded;
pub use kind::TokenKind;
pub use layout::*;
pub use macro_uses::{ConditionalText, MacroTests, MacroUses};
pub use macros::MacroDefinition;
pub use opt_outs::OptOuts;
pub use scan::{Lexeme, Scanner, identifier_text};
pub use sections::{Branch, FileSection};

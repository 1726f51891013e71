//! What a model of a library function may ask of the evaluator.
//!
//! A model is written for one rank, as `fn(&mut dyn Host) -> Step<()>`, and passes every [`Halt`] on with `?`.
//! The evaluator runs it in a `Session`, once for a whole group of ranks. If something is unknown, the function's
//! declared effects are applied instead.
//!
//! A model keeps no state of its own. What must last (a file's position, `errno`) lives in evaluated memory, from
//! [`Host::allocate`] or [`Host::state`], where it can differ between ranks and become unknown under an unknown branch.
//! The evaluator itself provides allocation, `free`, `memcpy`, `memmove`, `memset`, `exit`, `abort` and `setjmp`.

use std::sync::Arc;

use crate::evaluate::execution::{Address, Datum, FileFacts, Halt, Modelled};

pub trait Host {
    fn argument_count(&self) -> usize;
    fn argument(&mut self, index: usize) -> Modelled<Datum>;
    /// Argument number `index` of those still to come in the `va_list` at `list`.
    fn listed_argument(&mut self, list: Address, index: usize) -> Modelled<Datum>;

    /// The `bytes` (1, 2, 4 or 8) at `address`, extended with zeros.
    fn read(&mut self, address: Address, bytes: u8) -> Modelled<u64>;
    fn read_pointer(&mut self, address: Address) -> Modelled<Address>;

    /// Whether the byte at `address` is known not to be `byte`, even if it is not known.
    fn differs(&mut self, address: Address, byte: u8) -> bool;
    /// Whether the string at `address` is the program's name, and is assumed not to be `word`.
    fn is_name_other_than(&mut self, address: Address, word: &[u8]) -> bool;

    fn write_bytes(&mut self, address: Address, bytes: &[u8]);
    fn write_pointer(&mut self, address: Address, pointer: Address);
    /// Makes `bytes` bytes unknown, for the reason in `why`, without giving up on the rest of the call.
    fn write_unknown(&mut self, address: Address, bytes: u64, why: &Halt);
    /// Without this the result is unknown, which suits `printf`.
    fn set_result(&mut self, result: Datum);

    /// A new heap object that holds `content`, and that may be read at once.
    fn allocate(&mut self, content: &[u8]) -> Address;
    /// The library's own static object of that name. It holds `initial()` at first use, and may be read at once.
    fn state(&mut self, name: &'static str, initial: &dyn Fn() -> Vec<u8>) -> Address;

    /// The value that `--env` gives.
    fn environment(&self, name: &[u8]) -> Option<Vec<u8>>;
    /// What the variable `stdin` holds.
    fn standard_input(&mut self) -> Modelled<Address>;
    /// The content that `--stdin` gives.
    fn given_input(&mut self) -> Modelled<Arc<[u8]>>;
    /// The path that a name stands for in the rank's working folder. It means the same after a `chdir`.
    fn resolve(&mut self, name: &[u8]) -> Modelled<Vec<u8>>;
    /// The content of the file at a resolved path, or `None` if there is no such file. It halts without `--run-dir`,
    /// and for a file that any rank may have changed by now.
    fn file(&mut self, path: &[u8]) -> Modelled<Option<Arc<[u8]>>>;
    fn file_facts(&mut self, path: &[u8]) -> Modelled<Option<FileFacts>>;
    /// Halts unless a file of that name can be written in the working folder.
    fn require_writable(&mut self, name: &[u8]) -> Modelled<()>;

    // Unlike a write to memory, these hold even if the model then halts.

    /// Changes the working folder to a resolved path, or to an unknown one. Tells whether that surely succeeds.
    fn change_folder(&mut self, path: Option<&[u8]>) -> bool;
    /// Notes that the program makes, replaces or protects something other than a plain file.
    fn folders_change(&mut self);
    /// Notes that the program makes a folder of that name, unless there is one.
    fn folder_appears(&mut self, name: &[u8]);
    /// Notes that the program creates, changes or removes a file whose name is this, or only starts with this.
    fn file_changes(&mut self, name: &[u8], is_whole: bool);
    /// Notes that standard input may be read other than through `stdin`.
    fn disturb_input(&mut self);
}

//! Functions without a model, or whose model has halted: what the table says that they may write becomes unknown.

use super::{Libc, LibcRoutine, Unfinished};
use crate::evaluate::execution::{Execution, Halt, Invocation};
use crate::evaluate::memory::Overwrite;
use crate::evaluate::values::{DoubtId, LARGEST_OBJECT, Offsets, Scalar, Shape, Target, Value};
use crate::ir::{ExprKind, PlaceKind};
use crate::mpi::{self, LibcArgument, LibcEffects, LibcResult};

impl Libc {
    pub(super) fn apply_effects(
        &mut self,
        run: &mut Execution,
        it: &Invocation,
        routine: LibcRoutine,
        halt: Option<Halt>,
    ) -> Option<Unfinished> {
        let effects = routine.effects;
        let format = effects.map_or(Vec::new(), |effects| format_of_pointers(run, it, effects));
        let Some(effects) = effects.filter(|_| !mpi::stores_count(&format)) else {
            return Some(Unfinished::Foreign(it.clone()));
        };
        if !effects.output && format.windows(2).any(|it| it == b"%p") {
            let why = run.doubt_in(it, "puts an address in a string, from which it may be read back");
            let printed = it.arguments.iter().skip(effects.format.unwrap_or(0) + 1);
            printed.filter(|pointer| !pointer.at(0).is_plain()).for_each(|pointer| run.space.expose(pointer, why));
        }
        let why = match halt {
            Some(halt) => run.halt_doubt(it, &halt),
            None if effects.outside => run.doubt_in(it, "depends on the machine or the moment"),
            None if effects.input => run.doubt_in(it, "reads input that is not known"),
            None => run.doubt_in(it, "is not modelled"),
        };
        if effects.output {
            self.file_addresses(run, it, effects, format.windows(2).any(|it| it == b"%p"));
        }
        if effects.input && matches!(effects.file, mpi::FileRole::Console | mpi::FileRole::Descriptor) {
            self.spoil_input(run, it.ranks(), why);
        }
        let read = self.filed.filter(|_| effects.input).map(|filed| run.space.doubts.mix(why, filed));
        let mut kept = Vec::new();
        let copied =
            effects.copies.then(|| run.space.reachable(it.arguments.iter().flat_map(|it| it.stored()).copied(), why));
        for (position, pointer) in it.arguments.iter().enumerate() {
            let (bytes, stored) = match effects.argument(position) {
                LibcArgument::Value
                | LibcArgument::Read(_)
                | LibcArgument::Freed
                | LibcArgument::List { writes: false } => continue,
                LibcArgument::Write(reach) | LibcArgument::ReadWrite(reach) => {
                    (bytes_written(run, it, position, reach, why), copied.or(read).unwrap_or(why))
                }
                LibcArgument::Stream => (Value::unknown(why), why),
                LibcArgument::EndPointer => (Value::int(8), pointer_into(run, &it.argument(0), why)),
                LibcArgument::NewPointer => (Value::int(8), unknown_allocation(run, it, why)),
                LibcArgument::Callback => return Some(Unfinished::Foreign(it.clone())),
                LibcArgument::Kept | LibcArgument::List { writes: true } => {
                    kept.push(pointer.clone());
                    continue;
                }
            };
            let stored = run.output_doubt(it, position, stored);
            run.space.blur(it.ranks(), pointer, &bytes, stored, Overwrite::Perhaps);
        }
        let outside = run.space.doubts.pointing(why, vec![(Target::Outside, Offsets::ANYWHERE)]);
        let library = if kept.is_empty() {
            outside
        } else {
            run.space.spoil_reachable(it.ranks(), &[kept, vec![Value::unknown(outside)]].concat(), why)
        };
        let states = effects.state.into_iter().chain(effects.sets_errno.then_some("errno"));
        states.for_each(|name| self.spoil(run, it.ranks(), Some(name), why));
        let result = match effects.result {
            LibcResult::Value => why,
            LibcResult::New => unknown_allocation(run, it, why),
            LibcResult::Static => library,
            LibcResult::Into(position) => pointer_into(run, &it.argument(position), why),
            LibcResult::Never => return Some(Unfinished::Aborts(it.clone())),
        };
        run.set_unknown_result(it, result);
        None
    }

    /// Notes the addresses that a call writes to a file, from which they may be read back.
    fn file_addresses(&mut self, run: &mut Execution, it: &Invocation, effects: &LibcEffects, prints_pointers: bool) {
        for (position, pointers) in it.arguments.iter().enumerate() {
            let is_data =
                matches!(effects.argument(position), LibcArgument::Read(reach) if reach != mpi::ByteReach::Unstated);
            let is_printed = prints_pointers && effects.format.is_some_and(|format| position > format);
            for &pointer in pointers.stored().iter().filter(|it| !it.is_plain() && (is_data || is_printed)) {
                let doubts = &mut run.space.doubts;
                let written =
                    if is_data { run.space.found_at(pointer, None) } else { doubts.blur(pointer, doubts.undefined) };
                let targets = run.space.doubts.targets(written).to_vec();
                if !targets.is_empty() {
                    let written = run.space.doubts.pointing(run.space.doubts.undefined, targets);
                    run.space.doubts.mix_into(&mut self.filed, written);
                }
            }
        }
    }
}

/// Where no size is stated, a pointer to a scalar or an array stays within what the source names.
fn bytes_written(run: &mut Execution, it: &Invocation, position: usize, reach: mpi::ByteReach, why: DoubtId) -> Value {
    let program = run.program;
    match reach {
        mpi::ByteReach::Bytes(bytes) => Value::int(bytes as i64),
        mpi::ByteReach::Argument(position) => it.argument(position),
        mpi::ByteReach::Product(left, right) => run.space.product(&it.argument(left), &it.argument(right)),
        mpi::ByteReach::Unstated => {
            let argument = program[it.call.instruction].call().and_then(|call| call.arguments.get(position));
            let named = match argument.map(|&it| &program[program.unconverted(it)].kind) {
                Some(&ExprKind::Address(place)) if matches!(program[place].kind, PlaceKind::Field { .. }) => {
                    program.types.size(program[place].ty).filter(|&bytes| bytes > 1)
                }
                _ => None,
            };
            named.map_or(Value::unknown(why), |bytes| Value::int(bytes as i64))
        }
    }
}

fn pointer_into(run: &mut Execution, pointer: &Value, why: DoubtId) -> DoubtId {
    let inside = pointer.stored().iter().fold(why, |doubt, &pointer| run.space.doubts.blur(pointer, doubt));
    run.space.doubts.moved(inside, &|_| Offsets::ANYWHERE)
}

/// A pointer that is null or points to a new object of unknown content.
fn unknown_allocation(run: &mut Execution, it: &Invocation, why: DoubtId) -> DoubtId {
    let pointer = run.allocate(it, LARGEST_OBJECT, Scalar::unknown(why));
    run.space.doubts.blur(pointer, why)
}

/// The call's format, as far as it is known, if a pointer follows it.
fn format_of_pointers(run: &mut Execution, it: &Invocation, effects: &LibcEffects) -> Vec<u8> {
    let is_followed =
        |&position: &usize| it.call.arguments.iter().skip(position + 1).any(|it| it.shape == Some(Shape::Pointer));
    let Some(format) = effects.format.filter(is_followed).map(|position| it.argument(position).at(0)) else {
        return Vec::new();
    };
    run.space.known_text(it.ranks()[0], format).0
}

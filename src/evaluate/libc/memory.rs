//! Allocation, and the functions that move bytes whether they are known or not.

use super::unchecked_name;
use crate::evaluate::execution::{Execution, Invocation, largest};
use crate::evaluate::memory::ObjectKind;
use crate::evaluate::values::{ObjectId, Scalar, Shape, Subgroup, Value, Word};
use crate::ir::Type;

/// Works on all the ranks of a call at once.
pub type Primitive = fn(&mut Execution, &Invocation);

pub fn primitive(name: &str) -> Option<Primitive> {
    Some(match unchecked_name(name) {
        "malloc" | "valloc" | "pvalloc" => |run, it| allocate(run, it, &it.argument(0)),
        "aligned_alloc" | "memalign" => |run, it| allocate(run, it, &aligned_size(it, 1, 0, 1)),
        "calloc" => |run, it| {
            let bytes = run.space.product(&it.argument(0), &it.argument(1));
            let object = run.allocate(it, largest(&bytes), Scalar::ZERO);
            let pointer = [it.argument(0), it.argument(1), bytes]
                .iter()
                .fold(object.into(), |pointer, size| run.or_null(it, pointer, size));
            run.set_result(it, pointer, Some(Shape::Pointer));
        },
        "posix_memalign" => |run, it| {
            run.allocate_into(it, &it.argument(0), &aligned_size(it, 2, 1, 8));
        },
        "alloca" | "alloca_with_align" => |run, it| {
            let object = run.allocate_in_frame(it.group.frame, it.group.pc, largest(&it.argument(0)));
            give(run, it, Scalar::address(object.address()));
        },
        "realloc" => |run, it| reallocate(run, it, &it.argument(1)),
        "reallocarray" => |run, it| {
            let bytes = run.space.product(&it.argument(1), &it.argument(2));
            reallocate(run, it, &bytes);
        },
        "free" => |run, it| run.free(it.ranks(), &it.argument(0)),
        "memcpy" | "memmove" => |run, it| {
            copy(run, it, &it.argument(0), &it.argument(1));
            give_first_argument(run, it);
        },
        "bcopy" => |run, it| copy(run, it, &it.argument(1), &it.argument(0)),
        "memset" => |run, it| {
            run.space.fill(it.ranks(), &it.argument(0), &it.argument(1), &it.argument(2));
            give_first_argument(run, it);
        },
        "bzero" | "explicit_bzero" => {
            |run, it| run.space.fill(it.ranks(), &it.argument(0), &Value::int(0), &it.argument(1))
        }
        "assume_aligned" => give_first_argument,
        "expect" => |run, it| run.set_result(it, it.argument(0), Some(Shape::LONG)),
        _ => return None,
    })
}

fn copy(run: &mut Execution, it: &Invocation, to: &Value, from: &Value) {
    run.space.copy(it.ranks(), to, from, &it.argument(2));
    // Bytes that are copied to another type may be read as integers.
    let program = run.program;
    let pointee = |position: usize| {
        let argument = *program[it.call.instruction].call()?.arguments.get(position)?;
        let Type::Pointer(pointee) = program.types[program[program.unconverted(argument)].ty] else { return None };
        program.types.size(pointee).filter(|&bytes| bytes > 1).map(|_| pointee)
    };
    if (pointee(0).is_none() || pointee(0) != pointee(1)) && !program.sources.is_system(it.call.span) {
        run.space.take_bytes_as_numbers(it.ranks(), to, &it.argument(2));
    }
}

/// The size at that position, or one that no allocation gets if the alignment is not a power of two from `least` up.
fn aligned_size(it: &Invocation, size: usize, alignment: usize, least: u64) -> Value {
    let is_bad = |it: Scalar| it.is_plain() && (it.bits < least || !{ it.bits }.is_power_of_two());
    it.argument(size).zip(&it.argument(alignment), |size, it| if is_bad(it) { Scalar::int(-1) } else { size })
}

fn give(run: &mut Execution, it: &Invocation, pointer: Scalar) {
    run.set_result(it, pointer.into(), Some(Shape::Pointer));
}

fn give_first_argument(run: &mut Execution, it: &Invocation) {
    run.set_result(it, it.argument(0), Some(Shape::Pointer));
}

fn allocate(run: &mut Execution, it: &Invocation, bytes: &Value) {
    let unset = run.unset_by(it);
    let object = run.allocate(it, largest(bytes), unset);
    let pointer = run.or_null(it, object.into(), bytes);
    run.set_result(it, pointer, Some(Shape::Pointer));
}

fn reallocate(run: &mut Execution, it: &Invocation, bytes: &Value) {
    let unset = Scalar::unknown(run.space.doubts.unset);
    for (old, part) in Subgroup::by_value(it.ranks(), &it.argument(0)) {
        let (it, sizes) = (it.of(&part), bytes.of(&part));
        let bytes = largest(&sizes);
        let object = match old {
            _ if old.is_plain() => run.allocate(&it, bytes, unset),
            _ if !old.is_address() || run.is_summarising() => {
                // Known numbers and addresses bring no reason along, and without one the copy would count as never set.
                let found = run.space.found_at(old, None);
                let why = run.uncertainty().map_or(found, |why| run.space.doubts.bare(why));
                let content = Scalar::unknown(run.space.doubts.mix(found, why));
                run.allocate(&it, bytes, content)
            }
            _ => {
                run.space.note_access(ObjectId::locate(old.bits).0);
                let mut content = run.space.memory[ObjectId::locate(old.bits).0].content.clone();
                content.grow(bytes.div_ceil(8), &Word::Same(unset));
                let class = run.class_at(it.group.frame, it.group.pc);
                let object = run.space.memory.adopt(ObjectKind::Heap(class), bytes, content);
                run.adopt(&it, object);
                Scalar::address(object.address())
            }
        };
        if old.is_address() {
            run.space.memory.mark_reallocated(ObjectId::locate(old.bits).0);
        }
        let pointers = run.or_null(&it, object.into(), &sizes);
        if pointers == object.into() {
            run.free(it.ranks(), &old.into());
        }
        // glibc frees a block that is shrunk to nothing. An unknown size is taken to be more, as the call succeeds.
        let freed = match old.doubt() {
            Some(why) => Scalar::unknown(run.space.doubts.blur(object, why)),
            None if old.is_address() => Scalar::ZERO,
            None => object,
        };
        let result = sizes.zip(&pointers, |size, pointer| if size == Scalar::ZERO { freed } else { pointer });
        run.set_result(&it, result, Some(Shape::Pointer));
    }
}

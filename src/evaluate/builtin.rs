//! Library functions that the evaluator provides itself, because they manage objects or the flow of control.

use super::code::{Op, Shape};
use super::doubt::{Reason, Weight};
use super::library::Invocation;
use super::machine::{Machine, largest};
use super::memory::Kind;
use super::survey::{REHEARSED_CALL, REHEARSED_PEER, is_exit};
use super::target::{LARGEST_OBJECT, ObjectId};
use super::vague::Overwrite;
use super::value::{Part, Scalar, Value};
use super::word::Word;
use crate::mpi::Control;
use crate::traffic::{Action, Ranks};

pub type Builtin = fn(&mut Machine, &Invocation);

/// `FE_TONEAREST`.
const TO_NEAREST: i64 = 0;
/// `RLIMIT_DATA` and `RLIMIT_AS`.
const MEMORY_LIMITS: [i64; 2] = [2, 9];

pub fn lookup(name: &str) -> Option<Builtin> {
    let name = name.strip_prefix("__").and_then(|name| name.strip_suffix("_chk")).unwrap_or(name);
    Some(match name {
        "malloc" | "valloc" | "pvalloc" => |machine, it| allocate(machine, it, &it.argument(0)),
        "aligned_alloc" | "memalign" => |machine, it| allocate(machine, it, &aligned_size(it, 1, 0, 1)),
        "calloc" => |machine, it| {
            let bytes = machine.space.product(&it.argument(0), &it.argument(1));
            let object = machine.allocate(it, largest(&bytes), Scalar::ZERO);
            let pointer = [it.argument(0), it.argument(1), bytes]
                .iter()
                .fold(object.into(), |pointer, size| machine.or_null(it, pointer, size));
            machine.set_result(it, pointer, Some(Shape::Pointer));
        },
        "posix_memalign" => |machine, it| {
            machine.allocate_into(it, &it.argument(0), &aligned_size(it, 2, 1, 8));
        },
        "alloca" | "alloca_with_align" => |machine, it| {
            let object = machine.allocate_in_frame(it.group.frame, it.group.pc, largest(&it.argument(0)));
            give(machine, it, Scalar::address(object.address()));
        },
        "realloc" => |machine, it| reallocate(machine, it, &it.argument(1)),
        "reallocarray" => |machine, it| {
            let bytes = machine.space.product(&it.argument(1), &it.argument(2));
            reallocate(machine, it, &bytes);
        },
        "free" => |machine, it| machine.free(it.ranks(), &it.argument(0)),
        "memcpy" | "memmove" => |machine, it| {
            machine.space.copy(it.ranks(), &it.argument(0), &it.argument(1), &it.argument(2));
            give_first_argument(machine, it);
        },
        "bcopy" => |machine, it| machine.space.copy(it.ranks(), &it.argument(1), &it.argument(0), &it.argument(2)),
        "memset" => |machine, it| {
            machine.space.fill(it.ranks(), &it.argument(0), &it.argument(1), &it.argument(2));
            give_first_argument(machine, it);
        },
        "bzero" | "explicit_bzero" => {
            |machine, it| machine.space.fill(it.ranks(), &it.argument(0), &Value::int(0), &it.argument(1))
        }
        "assume_aligned" => give_first_argument,
        "expect" => |machine, it| machine.set_result(it, it.argument(0), Some(Shape::LONG)),
        "setjmp" | "_setjmp" | "sigsetjmp" | "__sigsetjmp" => set_jump,
        "longjmp" | "_longjmp" | "siglongjmp" => long_jump,
        "atexit" | "at_quick_exit" | "on_exit" => at_exit,
        "setrlimit" | "setrlimit64" => |machine, it| {
            let why = machine.doubt_in(it, "limits memory, so allocation may fail");
            let is_other = |it: &Scalar| it.number().is_ok_and(|resource| !MEMORY_LIMITS.contains(&resource));
            if !it.argument(0).stored().iter().all(is_other) {
                machine.state.library.memory_limit = Some(why);
            }
            machine.set_unknown_result(it, why);
        },
        "fesetround" => |machine, it| match it.argument(0) == Value::int(TO_NEAREST) {
            true => machine.set_result(it, Value::int(0), Some(Shape::INT)),
            false => machine.stop_at(it, "changes how numbers are rounded, which is not modelled"),
        },
        REHEARSED_PEER => |machine, it| machine.rehearse_peer(it),
        REHEARSED_CALL => |machine, it| {
            let site = machine.site(it);
            machine.record(it.ranks(), site, Action::Wait(Vec::new()));
        },
        _ if is_exit(name) => exit,
        _ => match Control::of(name)? {
            Control::Forks => {
                |machine, it| machine.stop_at(it, "starts a second flow of control, which is not followed")
            }
            Control::Replaces => {
                |machine, it| machine.stop_at(it, "hands control to other code, which is not followed")
            }
            Control::Rounds => {
                |machine, it| machine.stop_at(it, "may change how numbers are rounded, which is not modelled")
            }
            Control::Limits => |machine, it| {
                machine.state.library.memory_limit =
                    Some(machine.doubt_in(it, "limits memory, so allocation may fail"));
                machine.call_foreign(it);
            },
            control => return super::signal::lookup(control),
        },
    })
}

/// The size at that position, or one that no allocation gets if the alignment is not a power of two from `least` up.
fn aligned_size(it: &Invocation, size: usize, alignment: usize, least: u64) -> Value {
    let is_bad = |it: Scalar| it.is_plain() && (it.bits < least || !{ it.bits }.is_power_of_two());
    it.argument(size).zip(&it.argument(alignment), |size, it| if is_bad(it) { Scalar::int(-1) } else { size })
}

fn give(machine: &mut Machine, it: &Invocation, pointer: Scalar) {
    machine.set_result(it, pointer.into(), Some(Shape::Pointer));
}

fn give_first_argument(machine: &mut Machine, it: &Invocation) {
    machine.set_result(it, it.argument(0), Some(Shape::Pointer));
}

fn allocate(machine: &mut Machine, it: &Invocation, bytes: &Value) {
    let unset = machine.unset_by(it);
    let object = machine.allocate(it, largest(bytes), unset);
    let pointer = machine.or_null(it, object.into(), bytes);
    machine.set_result(it, pointer, Some(Shape::Pointer));
}

fn reallocate(machine: &mut Machine, it: &Invocation, bytes: &Value) {
    let unset = Scalar::unknown(machine.space.doubts.unset);
    for (old, part) in Part::by_value(it.ranks(), &it.argument(0)) {
        let (it, sizes) = (it.of(&part), bytes.of(&part));
        let bytes = largest(&sizes);
        let object = match old {
            _ if old.is_plain() => machine.allocate(&it, bytes, unset),
            _ if !old.is_address() || machine.is_summarising() => {
                let content = Scalar::unknown(machine.space.found_at(old, None));
                machine.allocate(&it, bytes, content)
            }
            _ => {
                let mut content = machine.space.memory[ObjectId::locate(old.bits).0].content.clone();
                content.grow(bytes.div_ceil(8), &Word::Same(unset));
                let class = machine.class_at(it.group.frame, it.group.pc);
                let object = machine.space.memory.adopt(Kind::Heap(class), bytes, content);
                machine.adopt(&it, object);
                Scalar::address(object.address())
            }
        };
        if let Some(old) = machine.space.memory.object_mut(ObjectId::locate(old.bits).0).filter(|_| old.is_address()) {
            old.is_reallocated = true;
        }
        let pointers = machine.or_null(&it, object.into(), &sizes);
        if pointers == object.into() {
            machine.free(it.ranks(), &old.into());
        }
        // glibc frees a block that is shrunk to nothing. An unknown size is taken to be more, as the call succeeds.
        let freed = match old.doubt() {
            Some(why) => Scalar::unknown(machine.space.doubts.blur(object, why)),
            None if old.is_address() => Scalar::ZERO,
            None => object,
        };
        let result = sizes.zip(&pointers, |size, pointer| if size == Scalar::ZERO { freed } else { pointer });
        machine.set_result(&it, result, Some(Shape::Pointer));
    }
}

impl Machine<'_> {
    /// Ends the evaluation of the calling ranks. `what` completes "`name` ...".
    pub fn stop_at(&mut self, it: &Invocation, what: &'static str) {
        let why = self.doubt_in(it, what);
        self.give_up(&it.group, why);
        self.held.push(it.ranks().clone());
    }

    fn unset_by(&mut self, it: &Invocation) -> Scalar {
        let reason =
            Reason { weight: Weight::Unset, ..Reason::new("it is allocated here, and never set", Some(it.call.span)) };
        Scalar::unknown(self.stock_doubt(it.call.span, "unset", |machine| machine.space.doubts.because(reason)))
    }

    /// The pointer that an allocation gives. It succeeds, unless no machine has that much or the program has set a limit.
    fn or_null(&mut self, it: &Invocation, pointer: Value, bytes: &Value) -> Value {
        let is_huge = |bytes: &Scalar| bytes.is_plain() && bytes.bits > LARGEST_OBJECT;
        let huge =
            bytes.stored().iter().any(is_huge).then(|| self.doubt_in(it, "asks for more memory than it may get"));
        let Some(why) = huge.or(self.state.library.memory_limit) else { return pointer };
        pointer.map(|pointer| Scalar::unknown(self.space.doubts.blur(pointer, why)))
    }

    /// Stores the address of a new object through `pointer`, and gives zero for success.
    pub fn allocate_into(&mut self, it: &Invocation, pointer: &Value, bytes: &Value) {
        let object = self.allocate(it, largest(bytes), Scalar::unknown(self.space.doubts.unset));
        let given = self.or_null(it, object.into(), bytes);
        match given.doubt().filter(|_| given != object.into()) {
            Some(why) => {
                self.space.blur(it.ranks(), pointer, &Value::int(8), why, Overwrite::Perhaps);
                let why = self.space.doubts.number(why);
                self.set_unknown_result(it, why);
            }
            None => {
                self.space.store(it.ranks(), pointer, 8, given);
                self.set_result(it, Value::int(0), Some(Shape::INT));
            }
        }
    }

    pub fn free(&mut self, ranks: &Ranks, pointer: &Value) {
        let epoch = self.scopes.last().map_or(0, |scope| scope.epoch);
        for (pointer, part) in Part::by_value(ranks, pointer).into_iter().filter(|part| part.0.is_address()) {
            let id = ObjectId::locate(pointer.bits).0;
            // Another path may still have an object that is older than this one.
            let is_ours = |object: &&mut super::memory::Object| object.owners > 0 && object.born > epoch;
            if let Some(object) = self.space.memory.object_mut(id).filter(is_ours) {
                object.owners = object.owners.saturating_sub(part.ranks.len() as u32);
                if object.owners == 0 {
                    self.space.memory.release(id);
                }
            }
        }
    }
}

fn exit(machine: &mut Machine, it: &Invocation) {
    for (is_failure, part) in
        Part::by(it.ranks(), &it.argument(0), |status| status.is_plain() && status.bits as u8 != 0)
    {
        if is_failure {
            abort(machine, &it.of(&part));
        } else {
            machine.exit(&part.ranks);
            machine.held.push(part.ranks);
        }
    }
}

pub fn abort(machine: &mut Machine, it: &Invocation) {
    machine.fail(it.ranks(), &format!("`{}` is called", machine.program[it.function].name), it.call.span);
    machine.held.push(it.ranks().clone());
}

/// A handler runs after all else, so only what it may send matters.
fn at_exit(machine: &mut Machine, it: &Invocation) {
    let handlers = it.argument(0).stored().iter().flat_map(|&it| machine.functions_at(it)).collect::<Vec<_>>();
    for handler in handlers.into_iter().filter(|&it| machine.setting.survey.talks(it)).take(1) {
        let why = machine.doubt_in(it, "registers a handler that communicates, which is not followed");
        machine.skip_call(&it.group, handler, &[], why);
    }
    machine.set_result(it, Value::int(0), Some(Shape::INT));
}

fn set_jump(machine: &mut Machine, it: &Invocation) {
    let (jumps, place) = (&mut machine.state.library.jumps, (it.group.frame, it.group.pc));
    let number = jumps.iter().position(|&known| known == place).unwrap_or(jumps.len());
    jumps.extend((number == jumps.len()).then_some(place));
    machine.space.store(it.ranks(), &it.argument(0), 8, Value::int(number as i64));
    machine.set_result(it, Value::int(0), Some(Shape::INT));
}

fn long_jump(machine: &mut Machine, it: &Invocation) {
    let numbers = machine.space.load(it.ranks(), &it.argument(0), 8);
    for (number, part) in Part::by_value(it.ranks(), &numbers) {
        let (it, frames) = (it.of(&part), &machine.state.frames);
        let stack: Vec<_> = frames.stack(it.group.frame, it.group.pc).map(|it| it.0).collect();
        let place = number.number().ok().and_then(|number| machine.state.library.jumps.get(number as usize)).copied();
        let Some((frame, pc)) = place.filter(|place| stack.contains(&place.0) && machine.scopes.is_empty()) else {
            let why =
                machine.uncertainty().unwrap_or_else(|| machine.doubt_in(&it, "jumps to a place that is not known"));
            machine.give_up(&it.group, why);
            continue;
        };
        for &left in stack.iter().take_while(|&&left| left != frame) {
            machine.state.frames.leave(left, it.ranks().len(), &mut machine.space.memory);
        }
        let landed = super::frame::Group { frame, ..it.group.at(it.ranks().clone(), pc + 1) };
        if let Some(Op::Call(call)) = machine.state.frames[frame].code.clone().ops.get(pc as usize)
            && let Some(to) = &call.result
        {
            machine.pass(
                &landed,
                to,
                it.argument(1).map(|it| if it == Scalar::ZERO { Scalar::int(1) } else { it }),
                Some(Shape::INT),
            );
        }
        machine.diverted.push(landed);
    }
    machine.held.push(it.ranks().clone());
}

//! Generates the model `mpi.h`.
//!
//! Every constant is an enumerator, so that the IR keeps its name. Where the vendor has a macro, so has the model:
//! `(NAME ? NAME : value)`. In C that is the enumerator, and in `#if`, where a leftover name counts as zero, it is
//! the value. Parameters are unnamed, so that no macro of the user's can disturb them.

use std::fmt::Write;

use super::call::CALLS;
use super::constants::CONSTANTS;
use super::handles::HANDLES;
use super::{Call, Vendor};

pub fn header(vendor: Vendor) -> String {
    let mut text = String::from("#ifndef MPIWEAVE_ANALYSIS\n#define MPIWEAVE_ANALYSIS 1\n");
    if vendor == Vendor::OpenMpi {
        text += "#define MPIWEAVE_OPEN_MPI\n";
    }
    text += include_str!("types.h");
    for constant in CONSTANTS.iter() {
        declare(&mut text, constant.name, constant.value(vendor), constant.ty, constant.is_macro(vendor));
    }
    for handle in HANDLES.iter() {
        declare(&mut text, handle.name, handle.value, Some(handle.ty), handle.only.is_none_or(|only| only == vendor));
    }
    for (name, call) in CALLS.iter() {
        let (result, parameters) = (call.result, parameter_list(call));
        let _ = writeln!(text, "{result} MPI_{name}({parameters});\n{result} PMPI_{name}({parameters});");
    }
    text + "#endif\n"
}

fn declare(text: &mut String, name: &str, value: i64, ty: Option<&str>, is_macro: bool) {
    let _ = writeln!(text, "enum {{ {name} = {value} }};");
    let _ = match ty {
        _ if !is_macro => Ok(()),
        Some(ty) => writeln!(text, "#define {name} (({ty}){name})"),
        None if value == 0 => writeln!(text, "#define {name} {name}"),
        None => writeln!(text, "#define {name} ({name} ? {name} : {value})"),
    };
}

pub(super) fn parameter_list(call: &Call) -> String {
    let types = call.parameters.iter().map(|parameter| {
        let qualifier = if parameter.is_const { "const " } else { "" };
        format!("{qualifier}{}{}", parameter.item, if parameter.is_pointer { " *" } else { "" })
    });
    let types: Vec<String> = types.chain(call.variadic.then(|| "...".into())).collect();
    if types.is_empty() { "void".into() } else { types.join(", ") }
}

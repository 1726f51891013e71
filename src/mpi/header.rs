//! Generates the model `mpi.h`.
//!
//! Every constant is an enumerator, so that the IR keeps its name. Where the vendor has a macro, so has the model:
//! `(NAME ? NAME : value)`. In C that is the enumerator, and in `#if`, where a leftover name counts as zero, it is
//! the value. Parameters are unnamed, so that no macro of the user's can disturb them.
//!
//! Where the build's own header is installed, it gives the values of integer constants, says which names are macros,
//! and adds all that the model lacks.

use std::fmt::Write;

use super::call::CALLS;
use super::constants::CONSTANTS;
use super::handles::HANDLES;
use super::{Installed, MpiFunction, Vendor};

pub(super) const TYPES: &str = include_str!("types.h");

pub fn header(vendor: Vendor, installed: Option<&Installed>) -> String {
    let mut text = String::from("#ifndef MPIWEAVE_ANALYSIS\n#define MPIWEAVE_ANALYSIS 1\n");
    if vendor == Vendor::OpenMpi {
        text += "#define MPIWEAVE_OPEN_MPI\n";
    }
    text += TYPES;
    let is_macro = |name: &str, usually: bool| installed.map_or(usually, |own| own.macros.contains_key(name));
    for constant in CONSTANTS.iter() {
        let own = installed.and_then(|own| own.values.get(constant.name)).filter(|_| constant.ty.is_none());
        let value = own.copied().unwrap_or(constant.value(vendor));
        declare(&mut text, constant.name, value, constant.ty, is_macro(constant.name, constant.is_macro(vendor)));
    }
    for handle in HANDLES.iter() {
        let usually = handle.only.is_none_or(|only| only == vendor);
        declare(&mut text, handle.name, handle.value, Some(handle.ty), is_macro(handle.name, usually));
    }
    for (name, call) in CALLS.iter() {
        let (result, parameters) = (call.result, parameter_list(call));
        let _ = writeln!(text, "{result} MPI_{name}({parameters});\n{result} PMPI_{name}({parameters});");
    }
    text + &installed.map_or(include_str!("versions.h").into(), Installed::additions) + "#endif\n"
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

pub(super) fn parameter_list(call: &MpiFunction) -> String {
    let types = call.parameters.iter().map(|parameter| {
        let qualifier = if parameter.is_const { "const " } else { "" };
        format!("{qualifier}{}{}", parameter.item, if parameter.is_pointer { " *" } else { "" })
    });
    let types: Vec<String> = types.chain(call.variadic.then(|| "...".into())).collect();
    if types.is_empty() { "void".into() } else { types.join(", ") }
}

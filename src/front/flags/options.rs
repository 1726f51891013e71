//! What a unit's compiler and flags do to its types and order of evaluation, where no macro tells.

/// Whose choices the build's compiler makes where C leaves them open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CompilerFamily {
    #[default]
    Gcc,
    Clang,
    /// Its choices are unknown.
    Other,
}

#[derive(Clone, Debug, Default)]
pub struct CompilerOptions {
    pub family: CompilerFamily,
    pub short_enums: bool,
    pub packs_structs: bool,
    pub pack_limit: Option<u64>,
    /// A struct with a tag or typedef name may be an anonymous member.
    pub names_anonymous_members: bool,
    /// Bit-fields are laid out as by Microsoft's compiler.
    pub microsoft_bit_fields: bool,
    /// A bit-field is unsigned unless it is declared `signed`.
    pub unsigned_bit_fields: bool,
    /// A floating constant without a suffix is a `float`.
    pub single_precision_constants: bool,
    /// An object may be read and written as any type.
    pub aliases_freely: bool,
    /// A variable without an initialiser gives way to another file's definition.
    pub common_variables: bool,
    /// The compiler does not take a function for the C library's by its name.
    pub lacks_builtins: bool,
}

impl CompilerOptions {
    pub fn new(flags: &[String], family: CompilerFamily) -> CompilerOptions {
        // The last of the flags that switch a thing on and off.
        let last_of = |on: &[&str], off: &[&str]| {
            let setting = flags.iter().rev().map(String::as_str).find(|flag| on.contains(flag) || off.contains(flag));
            setting.is_some_and(|flag| on.contains(&flag))
        };
        let is_on = |flag: &str| last_of(&[flag], &[&format!("{}no-{}", &flag[..2], &flag[2..])]);
        let pack_limit = flags.iter().rev().find_map(|flag| flag.strip_prefix("-fpack-struct=")?.parse::<u64>().ok());
        // clang takes these two flags and ignores them.
        let obeys = family != CompilerFamily::Clang;
        CompilerOptions {
            family,
            short_enums: is_on("-fshort-enums"),
            packs_structs: is_on("-fpack-struct"),
            pack_limit: pack_limit.filter(|bytes| bytes.is_power_of_two()),
            names_anonymous_members: is_on("-fms-extensions") || is_on("-fplan9-extensions"),
            microsoft_bit_fields: is_on("-mms-bitfields"),
            unsigned_bit_fields: obeys
                && last_of(
                    &["-funsigned-bitfields", "-fno-signed-bitfields"],
                    &["-fsigned-bitfields", "-fno-unsigned-bitfields"],
                ),
            single_precision_constants: obeys && is_on("-fsingle-precision-constant"),
            aliases_freely: last_of(&["-fno-strict-aliasing"], &["-fstrict-aliasing"]),
            common_variables: is_on("-fcommon"),
            lacks_builtins: last_of(&["-fno-builtin", "-ffreestanding"], &["-fbuiltin", "-fhosted"]),
        }
    }
}

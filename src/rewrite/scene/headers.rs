//! The headers of the C library that new code needs.
//!
//! Invariant: every build of the edited text has the header, and none has a name of its own that the header takes.

use super::{Obstacle, Scene};
use crate::flow::sections::ROOT;
use crate::front::{Loaded, NameMeaning};
use crate::ir::*;
use crate::rewrite::Rule;
use crate::source::Edit;

struct LibraryHeader {
    name: &'static str,
    /// What it declares or defines under the usual feature macros, with the headers that it reads in turn.
    brings: &'static str,
}

const STDDEF: LibraryHeader =
    LibraryHeader { name: "stddef.h", brings: "max_align_t offsetof ptrdiff_t size_t wchar_t" };

const STDLIB: LibraryHeader = LibraryHeader {
    name: "stdlib.h",
    brings: "BIG_ENDIAN BYTE_ORDER EXIT_FAILURE EXIT_SUCCESS FD_CLR FD_ISSET FD_SET FD_SETSIZE FD_ZERO LITTLE_ENDIAN \
        MB_CUR_MAX RAND_MAX WCONTINUED WEXITED WEXITSTATUS WNOHANG WSTOPPED a64l abort abs aligned_alloc alloca \
        arc4random at_quick_exit atexit atof atoi atol atoll bsearch caddr_t calloc clearenv clock_t dev_t div div_t \
        drand48 ecvt erand48 exit fcvt fd_mask fd_set free gcvt getenv getloadavg getsubopt id_t initstate int16_t \
        int32_t int64_t int8_t jrand48 key_t l64a labs lcong48 ldiv ldiv_t llabs lldiv lldiv_t lrand48 malloc mblen \
        mbstowcs mbtowc mkdtemp mkstemp mktemp mode_t mrand48 nrand48 off_t on_exit pid_t posix_memalign pselect putenv \
        qsort quad_t quick_exit quot rand rand_r random random_r realloc reallocarray realpath register_t rem seed48 \
        select setenv setstate size_t srand srand48 srandom ssize_t strtod strtof strtol strtold strtoll strtoul strtoull \
        system time_t timer_t u_char u_int u_long u_short uint ulong unsetenv ushort valloc wchar_t wcstombs wctomb",
};

const STRING: LibraryHeader = LibraryHeader {
    name: "string.h",
    brings: "basename bcmp bcopy bzero explicit_bzero ffs ffsl ffsll index locale_t memccpy memchr memcmp memcpy memmem \
        memmove mempcpy memrchr memset rindex size_t stpcpy stpncpy strcasecmp strcasestr strcat strchr strchrnul strcmp \
        strcoll strcpy strcspn strdup strerror strerror_r strlcat strlcpy strlen strncasecmp strncat strncmp strncpy \
        strndup strnlen strpbrk strrchr strsep strsignal strspn strstr strtok strtok_r strxfrm",
};

impl LibraryHeader {
    fn directive(&self) -> String {
        format!("#include <{}>\n", self.name)
    }

    fn clash(&self, loaded: &Loaded, unit: u32) -> Option<String> {
        let is_taken = |name: &&str| loaded.is_users_macro(name, unit) || loaded.is_users_global(name, unit);
        let taken = self.brings.split_whitespace().find(is_taken)?;
        Some(format!("the new code needs <{}>, and the program has a `{taken}` of its own", self.name))
    }
}

/// Why a unit cannot take an edit, if that includes one of these headers.
pub fn header_clash(loaded: &Loaded, unit: u32, include: &Edit) -> Option<String> {
    let is_included = |header: &&LibraryHeader| include.text.trim_ascii() == header.directive().trim().as_bytes();
    [STDDEF, STDLIB, STRING].iter().find(is_included)?.clash(loaded, unit)
}

/// A name that new code uses.
pub struct LibraryName {
    name: &'static str,
    header: &'static LibraryHeader,
    /// Further headers that give it.
    others: &'static [&'static str],
}

const MALLOC: LibraryName = LibraryName { name: "malloc", header: &STDLIB, others: &[] };
const FREE: LibraryName = LibraryName { name: "free", header: &STDLIB, others: &[] };
const MEMCPY: LibraryName = LibraryName { name: "memcpy", header: &STRING, others: &[] };

pub const SPARE_NAMES: &[LibraryName] = &[MALLOC, FREE, MEMCPY];
pub const COPY_NAMES: &[LibraryName] = &[MEMCPY];
pub const SIZE_NAMES: &[LibraryName] =
    &[LibraryName { name: "size_t", header: &STDDEF, others: &["stdio.h", "stdlib.h", "string.h"] }];

impl Scene<'_> {
    /// Checks that names of the C library mean the same to new code at these places, and gives the `#include`s that it lacks.
    pub fn library_headers(&self, names: &[LibraryName], places: &[Span]) -> Result<Vec<Edit>, Obstacle> {
        let (program, loaded, editor) = (self.program, self.context.loaded, self.editor(ROOT)?);
        let (unit, mut edits) = (program[self.function].span.unit, Vec::new());
        for &LibraryName { name, header, others } in names {
            let is_own = |it: &Function| {
                *it.name == *name && !matches!(it.body, Body::External) && !program.sources.is_system(it.span)
            };
            let meanings: Vec<_> = places.iter().map(|&place| loaded.meaning(name, place)).collect();
            if loaded.is_users_macro(name, unit)
                || program.functions.values().any(is_own)
                || meanings.iter().any(|it| matches!(it, Some(NameMeaning::Variable(_) | NameMeaning::Enumerator(_))))
            {
                let reason = format!("the new code needs `{name}`, which the program defines itself");
                return Err(Obstacle::new(Rule::MpiName, reason, None));
            }
            let is_included = |header: &&str| places.iter().all(|&place| loaded.always_includes(header, place));
            if !meanings.contains(&None) && [header.name].iter().chain(others).any(is_included) {
                continue;
            }
            if let Some(reason) = header.clash(loaded, unit) {
                return Err(Obstacle::new(Rule::MpiName, reason, None));
            }
            let offset = editor.file.after_includes_of_arm(editor.body.start);
            let include = Edit::insert(&editor.file, offset, header.directive());
            if !edits.contains(&include) {
                edits.push(include);
            }
        }
        Ok(edits)
    }
}

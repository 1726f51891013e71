//! Functions of numbers alone. Those of libm are called in the host's own library, so results agree bit for bit with it.
//!
//! They are looked up when first needed rather than linked, because Rust's runtime has its own `cbrt` and others,
//! which round differently.

use std::ffi::{CString, c_int, c_void};
use std::mem::transmute;

use crate::evaluate::execution::Datum;
use crate::evaluate::values::Sign;
use crate::mpi::libc_name;

/// A function without pointers or state, which the evaluator may apply to each rank's values in turn.
#[derive(Clone, Copy, Debug)]
pub struct Pure {
    implementation: Implementation,
    /// That of its `double` form, if it is one of libm's that the lists here name.
    name: &'static str,
    is_approximate: bool,
    rounded: Option<Rounded>,
}

/// The correctly rounded function, for `double` and for `float`.
#[derive(Clone, Copy, Debug)]
enum Rounded {
    Unary(fn(f64) -> f64, fn(f32) -> f32),
    Binary(fn(f64, f64) -> f64, fn(f32, f32) -> f32),
}

#[derive(Clone, Copy, Debug)]
enum Implementation {
    Double(Native<f64>),
    Single(Native<f32>),
    OfInteger(fn(i64) -> Option<i64>),
    Classify(fn(f64) -> i64),
    /// Compilers give different numbers for truth.
    Test(fn(f64) -> bool),
    Compare(fn(f64, f64) -> bool),
    Constant(f64),
}

#[derive(Clone, Copy, Debug)]
enum Native<T> {
    Unary(extern "C" fn(T) -> T),
    Binary(extern "C" fn(T, T) -> T),
    Ternary(extern "C" fn(T, T, T) -> T),
    Scale(extern "C" fn(T, c_int) -> T),
    ToInt(extern "C" fn(T) -> c_int),
    ToLong(extern "C" fn(T) -> i64),
}

const UNARY: &str = "acos asin atan cos sin tan acosh asinh atanh cosh sinh tanh exp exp2 exp10 expm1 log log10 log1p \
    log2 logb cbrt sqrt erf erfc lgamma tgamma fabs ceil floor nearbyint rint round trunc j0 j1 y0 y1";
const BINARY: &str = "atan2 hypot pow fmod remainder nextafter fdim copysign fmax fmin";

const TO_INTEGER: &str = "ceil floor nearbyint rint round trunc lrint llrint lround llround";
/// With those of `TO_INTEGER`, the functions whose extremes over an interval are at its ends.
const MONOTONE: &str = "acos asin atan acosh asinh atanh sinh tanh exp exp2 exp10 expm1 log log10 log1p log2 cbrt sqrt \
    pow fmax fmin";
/// The functions that libm only approximates, and for which `rounded` has no reference.
const UNCHECKED: &str = "erf erfc lgamma tgamma j0 j1 y0 y1";

/// The name in the list that stands for that function or its `float` form.
fn listed(name: &str, names: &'static str) -> Option<&'static str> {
    names.split_whitespace().find(|&listed| listed == name || name.strip_suffix('f') == Some(listed))
}

pub fn rounds_to_integer(name: &str) -> bool {
    listed(libc_name(name), TO_INTEGER).is_some()
}

fn rounded(name: &str) -> Option<Rounded> {
    use Rounded::{Binary, Unary};
    use pxfm::*;
    Some(match name {
        "acos" => Unary(f_acos, f_acosf),
        "asin" => Unary(f_asin, f_asinf),
        "atan" => Unary(f_atan, f_atanf),
        "cos" => Unary(f_cos, f_cosf),
        "sin" => Unary(f_sin, f_sinf),
        "tan" => Unary(f_tan, f_tanf),
        "acosh" => Unary(f_acosh, f_acoshf),
        "asinh" => Unary(f_asinh, f_asinhf),
        "atanh" => Unary(f_atanh, f_atanhf),
        "cosh" => Unary(f_cosh, f_coshf),
        "sinh" => Unary(f_sinh, f_sinhf),
        "tanh" => Unary(f_tanh, f_tanhf),
        "exp" => Unary(f_exp, f_expf),
        "exp2" => Unary(f_exp2, f_exp2f),
        "exp10" => Unary(f_exp10, f_exp10f),
        "expm1" => Unary(f_expm1, f_expm1f),
        "log" => Unary(f_log, f_logf),
        "log10" => Unary(f_log10, f_log10f),
        "log1p" => Unary(f_log1p, f_log1pf),
        "log2" => Unary(f_log2, f_log2f),
        "cbrt" => Unary(f_cbrt, f_cbrtf),
        "atan2" => Binary(f_atan2, f_atan2f),
        "hypot" => Binary(f_hypot, f_hypotf),
        "pow" => Binary(f_pow, f_powf),
        _ => return None,
    })
}

fn host_symbol(name: &str) -> Option<*mut c_void> {
    let name = CString::new(name).ok()?;
    // SAFETY: both strings end in a NUL. The library is never closed, so the symbol stays valid.
    let symbol = unsafe {
        let library = libc::dlopen(c"libm.so.6".as_ptr(), libc::RTLD_NOW);
        libc::dlsym(if library.is_null() { libc::RTLD_DEFAULT } else { library }, name.as_ptr())
    };
    (!symbol.is_null()).then_some(symbol)
}

impl<T: Copy + Into<f64>> Native<T> {
    /// `stem` is the name of the `double` form, and `T` the floating type that `name` works in.
    #[expect(clippy::missing_transmute_annotations, reason = "each variant states its type")]
    fn find(stem: &str, name: &str) -> Option<Native<T>> {
        let among = |names: &str| names.split_whitespace().any(|listed| listed == stem);
        // SAFETY: the C standard gives each of these names the prototype of its variant.
        Some(unsafe {
            match stem {
                _ if among(UNARY) => Native::Unary(transmute(host_symbol(name)?)),
                _ if among(BINARY) => Native::Binary(transmute(host_symbol(name)?)),
                "fma" => Native::Ternary(transmute(host_symbol(name)?)),
                "ldexp" | "scalbn" => Native::Scale(transmute(host_symbol(name)?)),
                "ilogb" => Native::ToInt(transmute(host_symbol(name)?)),
                "lrint" | "llrint" | "lround" | "llround" => Native::ToLong(transmute(host_symbol(name)?)),
                _ => return None,
            }
        })
    }

    fn apply(self, arguments: &[Datum], narrow: fn(f64) -> T) -> Option<Datum> {
        use Datum::{Float, Int};
        Some(match (self, arguments) {
            (Native::Unary(function), &[Float(x)]) => Float(function(narrow(x)).into()),
            (Native::Binary(function), &[Float(x), Float(y)]) => Float(function(narrow(x), narrow(y)).into()),
            (Native::Ternary(function), &[Float(x), Float(y), Float(z)]) => {
                Float(function(narrow(x), narrow(y), narrow(z)).into())
            }
            (Native::Scale(function), &[Float(x), Int(power)]) => Float(function(narrow(x), power as c_int).into()),
            (Native::ToInt(function), &[Float(x)]) => Int(function(narrow(x)).into()),
            (Native::ToLong(function), &[Float(x)]) => Int(function(narrow(x))),
            _ => return None,
        })
    }
}

fn of_integer(name: &str) -> Option<fn(i64) -> Option<i64>> {
    Some(match name {
        "abs" => |x| Some((x as i32).wrapping_abs().into()),
        "labs" | "llabs" | "imaxabs" => |x| Some(x.wrapping_abs()),
        "expect" | "expect_with_probability" => Some,
        "popcount" => |x| Some((x as u32).count_ones().into()),
        "popcountl" | "popcountll" => |x| Some(x.count_ones().into()),
        "parity" => |x| Some(((x as u32).count_ones() & 1).into()),
        "parityl" | "parityll" => |x| Some((x.count_ones() & 1).into()),
        "clz" => |x| (x as u32 != 0).then(|| (x as u32).leading_zeros().into()),
        "clzl" | "clzll" => |x| (x != 0).then(|| x.leading_zeros().into()),
        "ctz" => |x| (x as u32 != 0).then(|| x.trailing_zeros().into()),
        "ctzl" | "ctzll" => |x| (x != 0).then(|| x.trailing_zeros().into()),
        "ffs" => |x| Some(if x as u32 == 0 { 0 } else { i64::from(x.trailing_zeros()) + 1 }),
        "ffsl" | "ffsll" => |x| Some(if x == 0 { 0 } else { i64::from(x.trailing_zeros()) + 1 }),
        "bswap16" | "htons" | "ntohs" => |x| Some((x as u16).swap_bytes().into()),
        "bswap32" | "htonl" | "ntohl" => |x| Some((x as u32).swap_bytes().into()),
        "bswap64" => |x| Some(x.swap_bytes()),
        _ => return super::ctype::function(name),
    })
}

/// Only what does not depend on the argument's type, which a widened `float` has lost.
fn classification(name: &str) -> Option<Implementation> {
    use Implementation::{Classify, Compare, Constant, Test};
    Some(match name.trim_start_matches("__") {
        "isnan" | "isnanf" => Classify(|x| x.is_nan().into()),
        "isinf" | "isinff" => Test(f64::is_infinite),
        "isinf_sign" => Classify(|x| if x.is_infinite() { x.signum() as i64 } else { 0 }),
        "isfinite" | "finite" | "finitef" => Classify(|x| x.is_finite().into()),
        "signbit" | "signbitf" => Test(f64::is_sign_negative),
        "isgreater" => Compare(|x, y| x > y),
        "isgreaterequal" => Compare(|x, y| x >= y),
        "isless" => Compare(|x, y| x < y),
        "islessequal" => Compare(|x, y| x <= y),
        "islessgreater" => Compare(|x, y| x.partial_cmp(&y).is_some_and(|order| order.is_ne())),
        "isunordered" => Compare(|x, y| x.is_nan() || y.is_nan()),
        "inf" | "inff" | "huge_val" | "huge_valf" => Constant(f64::INFINITY),
        _ => return None,
    })
}

/// Look a name up once and keep the answer: this searches the host's library.
pub fn pure(name: &str) -> Option<Pure> {
    let name = libc_name(name);
    let implementation = classification(name)
        .or_else(|| of_integer(name).map(Implementation::OfInteger))
        .or_else(|| Native::find(name, name).map(Implementation::Double))
        .or_else(|| Native::find(name.strip_suffix('f')?, name).map(Implementation::Single));
    let name = [UNARY, BINARY, TO_INTEGER].into_iter().find_map(|names| listed(name, names)).unwrap_or_default();
    let rounded = rounded(name);
    let is_approximate = rounded.is_some() || listed(name, UNCHECKED).is_some();
    Some(Pure { implementation: implementation?, name, is_approximate, rounded })
}

impl Pure {
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Whether the library's result need not be the correctly rounded one.
    pub fn is_approximate(self) -> bool {
        self.is_approximate
    }

    pub fn is_monotone(self) -> bool {
        listed(self.name, MONOTONE).or_else(|| listed(self.name, TO_INTEGER)).is_some()
    }

    /// What a compiler folds an approximate function to.
    pub fn correctly_rounded(self, arguments: &[Datum]) -> Option<f64> {
        use Datum::Float;
        let is_single = matches!(self.implementation, Implementation::Single(_));
        Some(match (self.rounded?, arguments) {
            (Rounded::Unary(_, single), &[Float(x)]) if is_single => single(x as f32).into(),
            (Rounded::Unary(double, _), &[Float(x)]) => double(x),
            (Rounded::Binary(_, single), &[Float(x), Float(y)]) if is_single => single(x as f32, y as f32).into(),
            (Rounded::Binary(double, _), &[Float(x), Float(y)]) => double(x, y),
            _ => return None,
        })
    }

    /// `None` if the result is undefined, or the arguments are not of the declared types.
    pub fn apply(self, arguments: &[Datum]) -> Option<Datum> {
        use Datum::{Float, Int};
        match (self.implementation, arguments) {
            (Implementation::Test(holds), &[Float(x)]) => {
                Some(if holds(x) { Datum::Sign(Sign::Either) } else { Int(0) })
            }
            (Implementation::Double(native), _) => native.apply(arguments, |x| x),
            (Implementation::Single(native), _) => native.apply(arguments, |x| x as f32),
            (Implementation::OfInteger(function), &[Int(x), ..]) => function(x).map(Int),
            (Implementation::Classify(function), &[Float(x)]) => Some(Int(function(x))),
            (Implementation::Compare(function), &[Float(x), Float(y)]) => Some(Int(function(x, y).into())),
            (Implementation::Constant(value), []) => Some(Float(value)),
            _ => None,
        }
    }
}

/// Whether a result is one that a domain or range error gives, so that the call may have set `errno`.
pub fn may_signal_error(result: Datum) -> bool {
    matches!(result, Datum::Float(value) if !(value as f32).is_normal())
}

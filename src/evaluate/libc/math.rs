//! Functions of numbers alone. Those of libm are called in the host's own library, so results agree bit for bit.
//!
//! They are looked up when first needed rather than linked, because Rust's runtime has its own `cbrt` and others,
//! which round differently.

use std::ffi::{CString, c_int, c_void};
use std::mem::transmute;

use super::host::Datum;
use crate::mpi::libc_name;

/// A function without pointers or state, which the evaluator may apply to each rank's values in turn.
#[derive(Clone, Copy, Debug)]
pub struct Pure(Implementation);

#[derive(Clone, Copy, Debug)]
enum Implementation {
    Double(Native<f64>),
    Single(Native<f32>),
    OfInteger(fn(i64) -> Option<i64>),
    Classify(fn(f64) -> i64),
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
    use Implementation::{Classify, Compare, Constant};
    Some(match name.trim_start_matches("__") {
        "isnan" | "isnanf" => Classify(|x| x.is_nan().into()),
        "isinf" | "isinff" | "isinf_sign" => Classify(|x| if x.is_infinite() { x.signum() as i64 } else { 0 }),
        "isfinite" | "finite" | "finitef" => Classify(|x| x.is_finite().into()),
        "signbit" | "signbitf" => Classify(|x| x.is_sign_negative().into()),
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
    implementation.map(Pure)
}

impl Pure {
    /// `None` if the result is undefined, or the arguments are not of the declared types.
    pub fn apply(self, arguments: &[Datum]) -> Option<Datum> {
        use Datum::{Float, Int};
        match (self.0, arguments) {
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

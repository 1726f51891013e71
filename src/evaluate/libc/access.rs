//! Typed arguments, strings and `errno`, on top of [`Host`].

use super::LOCALE;
use super::host::Host;
use crate::evaluate::execution::{Address, Datum, Halt, Modelled};

/// The most bytes that one call reads or writes.
pub const MAX_BYTES: u64 = 1 << 26;

pub const ENOENT: i64 = 2;
pub const EINVAL: i64 = 22;
pub const ERANGE: i64 = 34;

fn mistyped() -> Halt {
    Halt::unmodelled("is given an argument of the wrong type")
}

pub fn within_limit(bytes: u64) -> Modelled<usize> {
    if bytes > MAX_BYTES {
        return Err(Halt::unmodelled(format!("handles more than {} MiB at once", MAX_BYTES >> 20)));
    }
    Ok(bytes as usize)
}

impl Datum {
    pub(super) fn integer(self) -> Modelled<i64> {
        if let Datum::Int(value) = self { Ok(value) } else { Err(mistyped()) }
    }

    pub(super) fn float(self) -> Modelled<f64> {
        if let Datum::Float(value) = self { Ok(value) } else { Err(mistyped()) }
    }

    pub(super) fn pointer(self) -> Modelled<Address> {
        match self {
            Datum::Pointer(address) => Ok(address),
            Datum::Int(0) => Ok(Address::NULL),
            _ => Err(mistyped()),
        }
    }
}

/// Where the variable arguments of a call come from.
pub struct Variadic {
    list: Option<Address>,
    next: usize,
}

impl Variadic {
    /// The arguments from `position` on, or with `listed` those of the `va_list` there.
    pub fn new(host: &mut dyn Host, position: usize, listed: bool) -> Modelled<Variadic> {
        let list = if listed { Some(host.pointer(position)?) } else { None };
        Ok(Variadic { list, next: if listed { 0 } else { position } })
    }

    pub fn take(&mut self, host: &mut dyn Host) -> Modelled<Datum> {
        self.next += 1;
        match self.list {
            Some(list) => host.listed_argument(list, self.next - 1),
            None => host.datum(self.next - 1),
        }
    }
}

impl dyn Host + '_ {
    fn datum(&mut self, position: usize) -> Modelled<Datum> {
        if position >= self.argument_count() {
            return Err(Halt::unmodelled("is given too few arguments"));
        }
        self.argument(position)
    }

    pub(super) fn integer(&mut self, position: usize) -> Modelled<i64> {
        self.datum(position)?.integer()
    }

    pub(super) fn size(&mut self, position: usize) -> Modelled<u64> {
        Ok(self.integer(position)? as u64)
    }

    pub(super) fn pointer(&mut self, position: usize) -> Modelled<Address> {
        self.datum(position)?.pointer()
    }

    pub(super) fn byte(&mut self, start: Address, index: u64) -> Modelled<u8> {
        within_limit(index)?;
        if start.is_null() {
            return Err(Halt::unmodelled("is given a null pointer"));
        }
        Ok(self.read(start.offset(index as i64), 1)? as u8)
    }

    /// The bytes before the first NUL, and at most `limit` of them.
    pub(super) fn string_at(&mut self, start: Address, limit: u64) -> Modelled<Vec<u8>> {
        let mut text = Vec::new();
        while (text.len() as u64) < limit {
            match self.byte(start, text.len() as u64)? {
                0 => break,
                byte => text.push(byte),
            }
        }
        Ok(text)
    }

    pub(super) fn string(&mut self, position: usize) -> Modelled<Vec<u8>> {
        let start = self.pointer(position)?;
        self.string_at(start, u64::MAX)
    }

    pub(super) fn write_string(&mut self, address: Address, text: &[u8]) {
        self.write_bytes(address, &[text, &[0]].concat());
    }

    pub(super) fn write_integer(&mut self, address: Address, value: i64, bytes: usize) {
        self.write_bytes(address, &value.to_le_bytes()[..bytes]);
    }

    pub(super) fn allocate_string(&mut self, text: &[u8]) -> Address {
        self.allocate(&[text, &[0]].concat())
    }

    pub(super) fn errno(&mut self) -> Address {
        self.state("errno", &|| vec![0; 4])
    }

    /// Unknown once the program has asked for another locale than "C".
    pub(super) fn locale(&mut self) -> Address {
        self.state(LOCALE, &|| vec![0; 8])
    }

    pub(super) fn require_plain_locale(&mut self) -> Modelled<()> {
        let locale = self.locale();
        self.read(locale, 8).map(drop)
    }

    pub(super) fn set_errno(&mut self, code: i64) {
        let errno = self.errno();
        self.write_integer(errno, code, 4);
    }

    pub(super) fn return_integer(&mut self, value: i64) -> Modelled<()> {
        self.set_result(Datum::Int(value));
        Ok(())
    }

    pub(super) fn return_pointer(&mut self, address: Address) -> Modelled<()> {
        self.set_result(Datum::Pointer(address));
        Ok(())
    }
}

/// The address of a field of a record that lies in the program's memory.
macro_rules! field {
    ($address:expr, $record:ident.$field:ident) => {
        $address.offset(std::mem::offset_of!($record, $field) as i64)
    };
}
pub(super) use field;

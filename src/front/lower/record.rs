//! Structs, unions and enumerations, laid out as gcc does on x86-64 and AArch64.

use std::rc::Rc;

use super::constant::wrap;
use super::ctype::TypeKind;
use super::scope::{Binding, TaggedType};
use super::types::attributes;
use super::{CType, Lowerer};
use crate::front::flags::CompilerFamily;
use crate::front::lex::{Symbol, Tokens};
use crate::front::syntax::ast::*;
use crate::front::syntax::{Understood, fail};
use crate::ir::{BitField, Field, Length, Record, RecordId, Span};

/// The members placed so far. Positions are in bits.
struct RecordLayout {
    is_union: bool,
    packed: bool,
    /// The limit of `#pragma pack`.
    most_aligned: Option<u64>,
    /// Whether a bit-field without a name aligns the record, as it does on AArch64.
    padding_aligns: bool,
    /// Whether bit-fields are placed as by Microsoft's compiler.
    microsoft: bool,
    /// Under that rule, the size of the unit that the latest member began or joined as a bit-field, and its first free bit.
    open_unit: Option<(u64, u128)>,
    end: u128,
    align: u64,
}

/// What a member asks of the layout.
struct MemberRequest {
    bytes: u64,
    natural_align: u64,
    declared_align: Option<u64>,
    packed: bool,
    width: Option<u8>,
    named: bool,
}

impl RecordLayout {
    /// A bit-field joins the one before it if their types have one size and it fits, and otherwise takes a whole unit
    /// of its own. `None` for the corners in which compilers differ.
    fn place_as_microsoft(&mut self, request: &MemberRequest) -> Option<u128> {
        let open_unit = self.open_unit.take();
        let Some(width) = request.width.map(u128::from) else { return Some(self.place(request)) };
        let is_packed = self.packed || request.packed || self.most_aligned.is_some();
        if self.is_union || is_packed || request.declared_align.is_some() || request.natural_align != request.bytes {
            return None;
        }
        let start = match open_unit {
            None if width == 0 => return Some(self.end),
            Some((bytes, free)) if bytes == request.bytes && width > 0 && free + width <= self.end => free,
            _ => self.place(&MemberRequest {
                width: None,
                bytes: if width == 0 { 0 } else { request.bytes },
                ..*request
            }),
        };
        self.open_unit = (width > 0).then_some((request.bytes, start + width));
        Some(start)
    }

    /// Gives the member's first bit.
    fn place(&mut self, request: &MemberRequest) -> u128 {
        let bits = |bytes: u64| 8 * u128::from(bytes);
        let packed = self.packed || request.packed;
        let align = if packed { 1 } else { request.natural_align }.max(request.declared_align.unwrap_or(1));
        let align = align.min(self.most_aligned.unwrap_or(u64::MAX));
        let free = if self.is_union { 0 } else { self.end };
        let unit = bits(request.natural_align);
        let start = match request.width.map(u128::from) {
            None => free.next_multiple_of(bits(align)),
            Some(0) => free.next_multiple_of(unit),
            Some(width) => {
                let free = request.declared_align.map_or(free, |own| free.next_multiple_of(bits(own.min(align))));
                let may_straddle = packed || self.most_aligned.is_some();
                if !may_straddle && free % unit + width > bits(request.bytes) {
                    free.next_multiple_of(unit)
                } else {
                    free
                }
            }
        };
        self.end = self.end.max(start + request.width.map_or(bits(request.bytes), u128::from));
        if request.width.is_none() || request.named || self.padding_aligns {
            // Under `#pragma pack`, a bit-field's type aligns the record even if it is `packed`.
            let of_type =
                self.most_aligned.filter(|_| request.width.is_some()).map(|most| most.min(request.natural_align));
            self.align = self.align.max(align).max(of_type.unwrap_or(1));
        }
        start
    }
}

/// The limit that `#pragma pack` sets at a token. `initial` is that of the command line.
fn pack_limit(tokens: &Tokens, token: u32, initial: Option<u64>) -> Option<u64> {
    let (mut limit, mut saved) = (initial, Vec::new());
    let earlier = tokens.pragmas.iter().take_while(|pragma| pragma.token <= token);
    for arguments in earlier.filter_map(|pragma| pragma.text.strip_prefix("pack")?.trim_start().strip_prefix('(')) {
        let words: Vec<&str> = arguments.trim_end_matches(')').split(',').map(str::trim).collect();
        let label = words.get(1).copied().filter(|word| word.parse::<u64>().is_err());
        match words[0] {
            "" => limit = initial,
            "push" => saved.push((label, limit)),
            "pop" => {
                let depth = saved.iter().rposition(|(pushed, _)| label.is_none() || *pushed == label);
                limit = depth.map_or(limit, |depth| saved.split_off(depth)[0].1);
            }
            _ => {}
        }
        if let Some(bytes) = words.iter().find_map(|word| word.parse::<u64>().ok()) {
            limit = Some(bytes).filter(|bytes| bytes.is_power_of_two());
        }
    }
    limit
}

fn is_packed<'a>(mut attributes: impl Iterator<Item = &'a Attribute>) -> bool {
    attributes.any(|attribute| matches!(attribute, Attribute::Packed))
}

impl Lowerer<'_> {
    pub(super) fn record_type(&mut self, specifier: &RecordSpecifier, span: Span) -> Understood<CType> {
        let declares = specifier.members.is_some() || specifier.stands_alone;
        let known = specifier.tag.and_then(|tag| match declares && !self.frame.scopes.is_empty() {
            true => self.innermost_scope().tags.get(&tag).cloned(),
            false => self.lookup_tag(tag),
        });
        let record = match known {
            Some(TaggedType::Record(record)) if self.program.types.records[record].is_union == specifier.is_union => {
                record
            }
            Some(_) => return fail(span.first, "the tag is of another kind"),
            None => self.new_record(specifier),
        };
        if let Some(members) = &specifier.members {
            self.define_record(record, specifier, members, span)?;
        }
        Ok(TypeKind::Record(record).into())
    }

    fn new_record(&mut self, specifier: &RecordSpecifier) -> RecordId {
        let tag = specifier.tag.map(|tag| self.name(tag).clone());
        let record =
            Record { tag, typedef: None, is_union: specifier.is_union, fields: Vec::new(), bytes: None, align: 1 };
        let record = self.program.types.records.alloc(record);
        if let Some(tag) = specifier.tag {
            // The declaration that a system header relies on may not have been lowered, so its tags are the file's.
            let is_system = self.unit().outline.entries[self.frame.entry as usize].system;
            let in_prototype = self.frame.mode.prototype && specifier.members.is_none();
            let scope = if is_system && in_prototype { &mut self.file().scope } else { self.innermost_scope() };
            scope.tags.insert(tag, TaggedType::Record(record));
        }
        record
    }

    fn define_record(
        &mut self,
        record: RecordId,
        specifier: &RecordSpecifier,
        members: &[Member],
        span: Span,
    ) -> Understood<()> {
        let options = &self.unit().options;
        let asked_layout = specifier.attributes.iter().find_map(|attribute| match attribute {
            // clang ignores `gcc_struct`.
            Attribute::MicrosoftLayout(is) => Some(*is).filter(|&is| is || options.family != CompilerFamily::Clang),
            _ => None,
        });
        let mut layout = RecordLayout {
            is_union: specifier.is_union,
            packed: options.packs_structs || is_packed(specifier.attributes.iter()),
            most_aligned: pack_limit(self.tokens(), span.last, options.pack_limit),
            padding_aligns: !self.tokens().dialect.x86_64,
            microsoft: asked_layout.unwrap_or(options.microsoft_bit_fields),
            open_unit: None,
            end: 0,
            align: self.requested_alignment(specifier.attributes.iter())?.unwrap_or(1),
        };
        let (mut fields, mut types) = (Vec::new(), Vec::new());
        for declaration in members.chunk_by(|first, second| Rc::ptr_eq(&first.specifiers, &second.specifiers)) {
            let base = self.base_type(&declaration[0].specifiers)?;
            for member in declaration {
                if let Some((field, ty)) = self.member(member, &base, &mut layout)? {
                    fields.push(field);
                    types.push(ty);
                }
            }
        }
        let Ok(bytes) = i64::try_from(layout.end.div_ceil(8).next_multiple_of(layout.align.into())) else {
            return fail(span.first, "the type is too large");
        };
        let defined = &mut self.program.types.records[record];
        if defined.bytes.is_some() {
            return fail(span.first, "the type is defined twice");
        }
        (defined.fields, defined.bytes, defined.align) = (fields, Some(bytes as u64), layout.align);
        self.member_types.insert(record, types.into());
        self.record_spans.insert(record, span);
        Ok(())
    }

    /// Places a member. Padding, and a declaration that declares no member, give no field.
    fn member(
        &mut self,
        member: &Member,
        base: &CType,
        layout: &mut RecordLayout,
    ) -> Understood<Option<(Field, CType)>> {
        let Member { specifiers, declarator, width } = member;
        let is_anonymous = matches!(&specifiers.base, BaseType::Record(RecordSpecifier { tag: None, .. }))
            || self.unit().options.names_anonymous_members && matches!(base.kind, TypeKind::Record(_));
        if declarator.name.is_none() && width.is_none() && !is_anonymous {
            return Ok(None);
        }
        let mut ty = self.declared_type(base.clone(), specifiers, declarator)?;
        // No message ends in the middle of a name.
        if !matches!(base.kind, TypeKind::Int { rank: IntRank::PlainChar, .. }) {
            self.note_strides(&declarator.derivations);
        }
        if let TypeKind::Int { signed, .. } = &mut ty.kind
            && width.is_some()
            && self.unit().options.unsigned_bit_fields
        {
            if matches!(specifiers.base, BaseType::OfType { .. } | BaseType::OfExpr { .. }) {
                return fail(declarator.span.first, "the sign of this bit-field is unknown under -funsigned-bitfields");
            }
            *signed &= ty.keeps_sign;
        }
        let is_flexible = matches!(ty.kind, TypeKind::Array(_, Length::Unspecified));
        let Some(bytes) = ty.size(&mut self.program.types).or(is_flexible.then_some(0)) else {
            return fail(declarator.span.first, "a member has an incomplete type or a variable length");
        };
        let width = match width.as_ref().map(|width| self.constant_integer(width)).transpose()? {
            Some(width)
                if !ty.is_integer()
                    || !(i128::from(declarator.name.is_some())..=8 * i128::from(bytes)).contains(&width) =>
            {
                return fail(declarator.span.first, "the bit-field does not fit its type");
            }
            width => width.map(|width| width as u8),
        };
        let request = MemberRequest {
            bytes,
            natural_align: ty.alignment(&mut self.program.types),
            declared_align: self.requested_alignment(attributes(specifiers, declarator))?,
            packed: is_packed(attributes(specifiers, declarator)),
            width,
            named: declarator.name.is_some(),
        };
        let start = match layout.microsoft {
            true => layout.place_as_microsoft(&request).filter(|_| ty.innermost().align.is_none()),
            false => Some(layout.place(&request)),
        };
        let Some(start) = start else {
            return fail(declarator.span.first, "where Microsoft's layout puts this member is unknown");
        };
        if declarator.name.is_none() && width.is_some() {
            return Ok(None);
        }
        let name = declarator.name.map(|name| self.name(name).clone());
        let bits = width.map(|width| BitField { shift: (start % 8) as u8, width });
        Ok(Some((Field { name, ty: self.intern(&ty), offset: (start / 8) as u64, bits }, ty)))
    }

    /// The indices of the fields that lead to a member, through any anonymous ones.
    pub(super) fn member_path(&self, record: RecordId, name: Symbol) -> Option<Vec<usize>> {
        let wanted = self.name(name);
        let fields = self.program.types.records[record].fields.iter().zip(self.member_types.get(record)?.iter());
        fields.enumerate().find_map(|(index, (field, ty))| match (&field.name, &ty.kind) {
            (Some(own), _) => (own == wanted).then(|| vec![index]),
            (None, TypeKind::Record(inner)) => Some([vec![index], self.member_path(*inner, name)?].concat()),
            (None, _) => None,
        })
    }

    pub(super) fn enum_type(&mut self, specifier: &EnumSpecifier, span: Span) -> Understood<CType> {
        let fixed = specifier.underlying.as_ref().map(|underlying| self.base_type(underlying)).transpose()?;
        if fixed.as_ref().is_some_and(|ty| !ty.is_integer()) {
            return fail(span.first, "an enumeration's type is not an integer");
        }
        let ty = match (&specifier.enumerators, fixed) {
            (Some(enumerators), fixed) => {
                self.enumerators(enumerators, fixed, is_packed(specifier.attributes.iter()))?
            }
            (None, Some(fixed)) => fixed,
            (None, None) => {
                return match specifier.tag.and_then(|tag| self.lookup_tag(tag)) {
                    Some(TaggedType::Enum(ty)) => Ok(ty),
                    Some(TaggedType::Record(_)) => fail(span.first, "the tag is of another kind"),
                    None => Ok(CType::integer(IntRank::Int, false)),
                };
            }
        };
        if self.requested_alignment(specifier.attributes.iter())?.is_some() {
            return fail(span.first, "compilers differ on an aligned enumeration");
        }
        let ty = specifier.attributes.iter().try_fold(ty, |ty, attribute| self.resized(ty, attribute, span))?;
        let ty = CType { keeps_sign: true, ..ty };
        if let Some(tag) = specifier.tag {
            self.innermost_scope().tags.insert(tag, TaggedType::Enum(ty.clone()));
        }
        Ok(ty)
    }

    /// Declares the enumerators, and gives the enumeration's type.
    fn enumerators(&mut self, enumerators: &[Enumerator], fixed: Option<CType>, packed: bool) -> Understood<CType> {
        let (mut values, mut doubt): (Vec<i128>, _) = Default::default();
        for enumerator in enumerators {
            let last = enumerator.value.as_ref().map_or(enumerator.span, |value| value.span).last;
            doubt = self.doubt(Span { last, ..enumerator.span }).max(doubt);
            self.pass_doubt(enumerator.name, doubt);
            let next = values.last().map_or(0, |last| last.wrapping_add(1));
            let value = enumerator.value.as_ref().map_or(Ok(next), |value| self.constant_integer(value))?;
            let ty = fixed.clone().unwrap_or_else(|| holding(&[value], IntRank::Int, value <= i32::MAX.into()));
            if wrap(value, &ty) != Some(value) {
                return fail(enumerator.span.first, "the enumerator does not fit its type");
            }
            self.bind(enumerator.name, Binding::Enumerator(value, ty), enumerator.span.last);
            values.push(value);
        }
        let least = if packed || self.unit().options.short_enums { IntRank::Char } else { IntRank::Int };
        let ty = fixed.unwrap_or_else(|| holding(&values, least, values.iter().any(|&value| value < 0)));
        for (enumerator, &value) in enumerators.iter().zip(&values).filter(|(_, value)| i32::try_from(**value).is_err())
        {
            self.bind(enumerator.name, Binding::Enumerator(value, ty.clone()), enumerator.span.last);
        }
        Ok(ty)
    }
}

/// The narrowest integer type, from a rank on, that holds all the values.
fn holding(values: &[i128], least: IntRank, signed: bool) -> CType {
    let ranks = [IntRank::Char, IntRank::Short, IntRank::Int, IntRank::Long].into_iter().filter(|&rank| rank >= least);
    let mut types = ranks.map(|rank| CType::integer(rank, signed));
    let fitting = types.find(|ty| values.iter().all(|&value| wrap(value, ty) == Some(value)));
    fitting.unwrap_or(CType::integer(IntRank::Int128, true))
}

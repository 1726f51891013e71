//! lang-c's syntax tree in the common notation.

use std::collections::BTreeSet;

use lang_c::ast::*;
use lang_c::span::Node;

use super::{listed, optional};

struct Notation<'a> {
    source: &'a str,
    /// Those between an old-style definition's list of names and its body.
    parameters: &'a [Node<Declaration>],
}

pub fn external(source: &str, external: &ExternalDeclaration) -> String {
    let notation = Notation { source, parameters: &[] };
    match external {
        ExternalDeclaration::Declaration(declaration) => notation.declaration(&declaration.node),
        ExternalDeclaration::StaticAssert(assertion) => notation.assertion(&assertion.node),
        ExternalDeclaration::FunctionDefinition(Node { node: function, .. }) => {
            let head = Notation { source, parameters: &function.declarations }.declarator(Some(&function.declarator));
            format!("{head}{}\n{}", notation.specifiers(&function.specifiers), notation.statement(&function.statement))
        }
    }
}

fn name<'a>(identifier: impl Into<Option<&'a Node<Identifier>>>) -> String {
    optional(identifier.into(), |it| it.node.name.clone())
}

fn qualifiers<'a>(given: impl IntoIterator<Item = &'a TypeQualifier>) -> String {
    let words: BTreeSet<String> = given.into_iter().map(|it| format!("{it:?} ").to_lowercase()).collect();
    words.into_iter().collect()
}

/// The type that some keywords name, in any order.
fn basic_type(words: &[&TypeSpecifier]) -> String {
    use TypeSpecifier::*;
    let has = |word: TypeSpecifier| words.contains(&&word);
    let width = words.iter().find_map(|word| if let TS18661Float(it) = word { Some(it) } else { None });
    let width = width.map(|it| it.width + usize::from(it.format == TS18661FloatFormat::BinaryExtended));
    let rank = match (words.iter().filter(|&&word| *word == Long).count(), width) {
        _ if has(Void) => "void",
        _ if has(Bool) => "Bool",
        (_, Some(16)) => "Half",
        (_, Some(32)) => "Float",
        (_, Some(33 | 64)) => "Double",
        (_, Some(65)) => "LongDouble",
        (_, Some(_)) => "Quad",
        _ if has(Float) => "Float",
        (0, _) if has(Double) => "Double",
        _ if has(Double) => "LongDouble",
        _ if has(Char) && (has(Signed) || has(Unsigned)) => "Char",
        _ if has(Char) => "PlainChar",
        _ if has(Short) => "Short",
        (longs, _) => ["Int", "Long", "LongLong"][longs],
    };
    format!("{}{}{rank}", if has(Complex) { "complex " } else { "" }, if has(Unsigned) { "unsigned " } else { "" })
}

fn binary_symbol(operator: &BinaryOperator) -> String {
    let symbols = "Index at Multiply * Divide / Modulo % Plus + Minus - ShiftLeft << ShiftRight >> Less < Greater > \
        LessOrEqual <= GreaterOrEqual >= Equals == NotEquals != BitwiseAnd & BitwiseXor ^ BitwiseOr | LogicalAnd && \
        LogicalOr ||";
    let symbol = |name: &str| symbols.split(' ').skip_while(|&word| word != name).nth(1).unwrap_or_default();
    let name = format!("{operator:?}");
    name.strip_prefix("Assign").map_or_else(|| symbol(&name).into(), |name| format!("{}=", symbol(name)))
}

impl Notation<'_> {
    fn base(&self, types: &[&TypeSpecifier], given: &[&TypeQualifier]) -> String {
        let base = match types {
            [TypeSpecifier::TypedefName(identifier)] => format!("type {}", name(identifier)),
            [TypeSpecifier::Atomic(inner) | TypeSpecifier::TypeOf(Node { node: TypeOf::Type(inner), .. })] => {
                format!("typeof({})", self.type_name(inner))
            }
            [TypeSpecifier::TypeOf(Node { node: TypeOf::Expression(operand), .. })] => {
                format!("typeof({})", self.expression(operand))
            }
            [TypeSpecifier::Struct(Node { node: record, .. })] => {
                let members = optional(record.declarations.as_ref(), |all| {
                    format!("{{{}}}", listed(all.iter().flat_map(|it| self.members(&it.node))))
                });
                format!("{:?} {}{members}", record.kind.node, name(record.identifier.as_ref()))
            }
            [TypeSpecifier::Enum(Node { node: enumeration, .. })] => {
                let enumerators = enumeration.enumerators.iter();
                let enumerators =
                    enumerators.map(|it| format!("{}={}", name(&it.node.identifier), self.maybe(&it.node.expression)));
                format!("enum {}{{{}}}", name(enumeration.identifier.as_ref()), listed(enumerators))
            }
            words => basic_type(words),
        };
        let atomic = matches!(types, [TypeSpecifier::Atomic(_)]).then_some(&TypeQualifier::Atomic);
        qualifiers(given.iter().copied().chain(atomic)) + &base
    }

    fn members(&self, declaration: &StructDeclaration) -> Vec<String> {
        let StructDeclaration::Field(Node { node: field, .. }) = declaration else { return Vec::new() };
        let base = self.qualified(&field.specifiers);
        let member = |it: &Node<StructDeclarator>| {
            format!("{}{base}:{}", self.declarator(it.node.declarator.as_ref()), self.maybe(&it.node.bit_width))
        };
        field
            .declarators
            .iter()
            .map(member)
            .chain(field.declarators.is_empty().then(|| format!(" is {base}:")))
            .collect()
    }

    fn qualified(&self, specifiers: &[Node<SpecifierQualifier>]) -> String {
        let (mut types, mut given) = (Vec::new(), Vec::new());
        for specifier in specifiers {
            match &specifier.node {
                SpecifierQualifier::TypeSpecifier(it) => types.push(&it.node),
                SpecifierQualifier::TypeQualifier(it) => given.push(&it.node),
                SpecifierQualifier::Extension(_) => {}
            }
        }
        self.base(&types, &given)
    }

    fn specifiers(&self, specifiers: &[Node<DeclarationSpecifier>]) -> String {
        let (mut types, mut given, mut leading) = (Vec::new(), Vec::new(), [const { String::new() }; 3]);
        for specifier in specifiers {
            match &specifier.node {
                DeclarationSpecifier::StorageClass(class) => match class.node {
                    StorageClassSpecifier::Auto | StorageClassSpecifier::Register => {}
                    StorageClassSpecifier::ThreadLocal => leading[1] = "ThreadLocal ".into(),
                    _ => leading[0] = format!("{:?} ", class.node),
                },
                DeclarationSpecifier::Function(it) if it.node == FunctionSpecifier::Inline => {
                    leading[2] = "inline ".into()
                }
                DeclarationSpecifier::TypeSpecifier(it) => types.push(&it.node),
                DeclarationSpecifier::TypeQualifier(it) => given.push(&it.node),
                _ => {}
            }
        }
        leading.concat() + &self.base(&types, &given)
    }

    fn old_parameter(&self, parameter: &Node<Identifier>) -> String {
        let start = format!("{} is ", name(parameter));
        let mut declared = self.parameters.iter().flat_map(|Node { node: declaration, .. }| {
            let declarators = declaration.declarators.iter().map(|it| self.declarator(Some(&it.node.declarator)));
            declarators.map(|declarator| declarator + &self.specifiers(&declaration.specifiers))
        });
        declared.find(|it| it.starts_with(&start)).unwrap_or(format!("{start}Int"))
    }

    fn derivation(&self, derivation: &Node<DerivedDeclarator>) -> String {
        match &derivation.node {
            DerivedDeclarator::Pointer(given) | DerivedDeclarator::Block(given) => {
                let given = given.iter().filter_map(|it| match &it.node {
                    PointerQualifier::TypeQualifier(qualifier) => Some(&qualifier.node),
                    PointerQualifier::Extension(_) => None,
                });
                format!("{}pointer to ", qualifiers(given))
            }
            DerivedDeclarator::Array(Node { node: array, .. }) => {
                let length = match &array.size {
                    ArraySize::VariableExpression(length) | ArraySize::StaticExpression(length) => {
                        self.expression(length)
                    }
                    ArraySize::Unknown | ArraySize::VariableUnknown => String::new(),
                };
                format!("{}array[{length}] of ", qualifiers(array.qualifiers.iter().map(|it| &it.node)))
            }
            DerivedDeclarator::Function(Node { node: function, .. }) => {
                let parameters = function.parameters.iter();
                let parameters = parameters
                    .map(|it| self.declarator(it.node.declarator.as_ref()) + &self.specifiers(&it.node.specifiers));
                let more = (function.ellipsis == Ellipsis::Some).then(|| "...".into());
                format!("function({}) of ", listed(parameters.chain(more)))
            }
            DerivedDeclarator::KRFunction(names) => {
                format!("old function({}) of ", listed(names.iter().map(|it| self.old_parameter(it))))
            }
        }
    }

    /// Suffixes bind more tightly than pointers, and both from the name outwards.
    fn declarator(&self, declarator: Option<&Node<Declarator>>) -> String {
        let Some(Node { node: declarator, .. }) = declarator else { return " is ".into() };
        let inner = match &declarator.kind.node {
            DeclaratorKind::Abstract => self.declarator(None),
            DeclaratorKind::Identifier(identifier) => format!("{} is ", name(identifier)),
            DeclaratorKind::Declarator(inner) => self.declarator(Some(inner)),
        };
        let (pointers, suffixes): (Vec<_>, Vec<_>) =
            declarator.derived.iter().partition(|it| matches!(it.node, DerivedDeclarator::Pointer(_)));
        suffixes.into_iter().chain(pointers.into_iter().rev()).fold(inner, |text, it| text + &self.derivation(it))
    }

    fn type_name(&self, name: &Node<TypeName>) -> String {
        self.declarator(name.node.declarator.as_ref()) + &self.qualified(&name.node.specifiers)
    }

    fn declaration(&self, declaration: &Declaration) -> String {
        if declaration.specifiers.iter().all(|it| matches!(it.node, DeclarationSpecifier::Extension(_))) {
            return ";\n".into();
        }
        let one = |Node { node: it, .. }: &Node<InitDeclarator>| {
            let value = optional(it.initializer.as_ref(), |value| self.initializer(&value.node));
            format!("{}= {value}", self.declarator(Some(&it.declarator)))
        };
        format!(
            "declare {}: {}\n",
            self.specifiers(&declaration.specifiers),
            listed(declaration.declarators.iter().map(one))
        )
    }

    fn assertion(&self, assertion: &StaticAssert) -> String {
        format!("assert {}\n", self.expression(&assertion.expression))
    }

    fn initializer(&self, initializer: &Initializer) -> String {
        match initializer {
            Initializer::Expression(value) => self.expression(value),
            Initializer::List(items) => self.list(items),
        }
    }

    fn list(&self, items: &[Node<InitializerListItem>]) -> String {
        let designator = |designator: &Node<Designator>| match &designator.node {
            Designator::Member(member) => format!(".{}", name(member)),
            Designator::Index(index) => format!("[{}..]", self.expression(index)),
            Designator::Range(it) => format!("[{}..{}]", self.expression(&it.node.from), self.expression(&it.node.to)),
        };
        let item = |Node { node: item, .. }: &Node<InitializerListItem>| {
            format!(
                "{}={}",
                item.designation.iter().map(designator).collect::<String>(),
                self.initializer(&item.initializer.node)
            )
        };
        format!("{{{}}}", listed(items.iter().map(item)))
    }

    fn maybe(&self, expr: &Option<Box<Node<Expression>>>) -> String {
        optional(expr.as_deref(), |expr| self.expression(expr))
    }

    fn unary(&self, unary: &UnaryOperatorExpression) -> String {
        use UnaryOperator::*;
        let (before, after) = match unary.operator.node {
            PostIncrement => ("", "++"),
            PostDecrement => ("", "--"),
            PreIncrement => ("++", ""),
            PreDecrement => ("--", ""),
            Address => ("&", ""),
            Indirection => ("*", ""),
            Plus => ("+", ""),
            Minus => ("-", ""),
            Complement => ("~", ""),
            Negate => ("!", ""),
        };
        format!("{before}{}{after}", self.expression(&unary.operand))
    }

    fn expression(&self, expr: &Node<Expression>) -> String {
        let of = |operand: &Node<Expression>| self.expression(operand);
        let inner = match &expr.node {
            Expression::Identifier(identifier) => return name(&**identifier),
            Expression::Constant(constant) => return self.source[constant.span.start..constant.span.end].into(),
            Expression::StringLiteral(_) => return "string".into(),
            Expression::Comma(all) => {
                return all.iter().map(of).reduce(|left, right| format!("({left} , {right})")).unwrap();
            }
            Expression::UnaryOperator(it) => self.unary(&it.node),
            Expression::BinaryOperator(it) => {
                format!("{} {} {}", of(&it.node.lhs), binary_symbol(&it.node.operator.node), of(&it.node.rhs))
            }
            Expression::Conditional(it) => {
                format!(
                    "{} ? {} : {}",
                    of(&it.node.condition),
                    of(&it.node.then_expression),
                    of(&it.node.else_expression)
                )
            }
            Expression::Member(it) => {
                let mark = if it.node.operator.node == MemberOperator::Indirect { "->" } else { "." };
                format!("{}{mark}{}", of(&it.node.expression), name(&it.node.identifier))
            }
            Expression::Call(it) => {
                format!("call {} with {}", of(&it.node.callee), listed(it.node.arguments.iter().map(of)))
            }
            Expression::Cast(it) => {
                format!("cast <{}> {}", self.type_name(&it.node.type_name), of(&it.node.expression))
            }
            Expression::CompoundLiteral(it) => {
                format!("literal <{}> {}", self.type_name(&it.node.type_name), self.list(&it.node.initializer_list))
            }
            Expression::SizeOfTy(it) => format!("sizeof <{}>", self.type_name(&it.node.0)),
            Expression::SizeOfVal(it) => format!("sizeof {}", of(&it.node.0)),
            Expression::AlignOf(it) => format!("alignof <{}>", self.type_name(&it.node.0)),
            Expression::GenericSelection(it) => {
                let choice = |choice: &Node<GenericAssociation>| match &choice.node {
                    GenericAssociation::Type(it) => {
                        format!("<{}> {}", self.type_name(&it.node.type_name), of(&it.node.expression))
                    }
                    GenericAssociation::Default(value) => format!("<> {}", of(value)),
                };
                format!("generic {} {}", of(&it.node.expression), listed(it.node.associations.iter().map(choice)))
            }
            Expression::Statement(body) => self.statement(body),
            Expression::VaArg(it) => {
                format!("va_arg {} <{}>", of(&it.node.va_list), self.type_name(&it.node.type_name))
            }
            Expression::OffsetOf(it) => {
                let step = |step: &Node<OffsetMember>| match &step.node {
                    OffsetMember::Member(member) | OffsetMember::IndirectMember(member) => format!(".{}", name(member)),
                    OffsetMember::Index(index) => format!("[{}..]", of(index)),
                };
                let OffsetDesignator { base, members } = &it.node.designator.node;
                let path: String = members.iter().map(step).collect();
                format!("offsetof <{}> .{}{path}", self.type_name(&it.node.type_name), name(base))
            }
        };
        format!("({inner})")
    }

    fn statement(&self, statement: &Node<Statement>) -> String {
        let (of, body) =
            (|expr: &Node<Expression>| self.expression(expr), |inner: &Node<Statement>| self.statement(inner));
        match &statement.node {
            Statement::Compound(items) => {
                let item = |item: &Node<BlockItem>| match &item.node {
                    BlockItem::Declaration(declaration) => self.declaration(&declaration.node),
                    BlockItem::StaticAssert(assertion) => self.assertion(&assertion.node),
                    BlockItem::Statement(inner) => body(inner),
                };
                format!("{{\n{}}}\n", items.iter().map(item).collect::<String>())
            }
            Statement::Expression(expr) => format!("{};\n", self.maybe(expr)),
            Statement::If(Node { node: it, .. }) => {
                let otherwise = optional(it.else_statement.as_deref(), body);
                format!("if {}\n{}else\n{otherwise}end\n", of(&it.condition), body(&it.then_statement))
            }
            Statement::Switch(it) => format!("switch {}\n{}", of(&it.node.expression), body(&it.node.statement)),
            Statement::While(it) => format!("while {}\n{}", of(&it.node.expression), body(&it.node.statement)),
            Statement::DoWhile(it) => format!("do while {}\n{}", of(&it.node.expression), body(&it.node.statement)),
            Statement::For(Node { node: it, .. }) => {
                let first = match &it.initializer.node {
                    ForInitializer::Empty => ";\n".into(),
                    ForInitializer::Expression(expr) => format!("{};\n", of(expr)),
                    ForInitializer::Declaration(declaration) => self.declaration(&declaration.node),
                    ForInitializer::StaticAssert(assertion) => self.assertion(&assertion.node),
                };
                format!("for {}; {}\n{first}{}", self.maybe(&it.condition), self.maybe(&it.step), body(&it.statement))
            }
            Statement::Labeled(it) => {
                let marker = match &it.node.label.node {
                    Label::Identifier(label) => name(label),
                    Label::Case(value) => format!("case {}..", of(value)),
                    Label::CaseRange(range) => format!("case {}..{}", of(&range.node.low), of(&range.node.high)),
                    Label::Default => "default".into(),
                };
                format!("{marker}:\n{}", body(&it.node.statement))
            }
            Statement::Goto(label) => format!("goto {}\n", name(label)),
            Statement::Break => "break\n".into(),
            Statement::Continue => "continue\n".into(),
            Statement::Return(value) => format!("return {}\n", self.maybe(value)),
            Statement::Asm(Node { node: AsmStatement::GnuBasic(_), .. }) => "asm \n".into(),
            Statement::Asm(Node { node: AsmStatement::GnuExtended(asm), .. }) => {
                format!("asm {}\n", listed(asm.outputs.iter().chain(&asm.inputs).map(|it| of(&it.node.variable_name))))
            }
        }
    }
}

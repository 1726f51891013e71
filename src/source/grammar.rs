//! What a grammar tells of text that is not preprocessed, in all its `#if` arms at once.
//!
//! Many real files have errors in this reading, since a macro can stand for anything. So errors are compared, and
//! never taken alone.

use std::ops::Range;

use tree_sitter::{Node, Parser, Tree};

fn parse(text: &[u8]) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_c::LANGUAGE.into()).ok()?;
    parser.parse(text, None)
}

/// The nodes of a tree, without those inside a node that `enters` turns down.
fn nodes<'t>(tree: &'t Tree, enters: impl Fn(&Node) -> bool) -> Vec<Node<'t>> {
    let (mut all, mut next) = (vec![tree.root_node()], 0);
    while let Some(&node) = all.get(next) {
        next += 1;
        if enters(&node) {
            all.extend(node.children(&mut node.walk()));
        }
    }
    all
}

/// Whether the text reads as C whichever arms are compiled.
pub fn is_well_formed(text: &[u8]) -> bool {
    parse(text).is_some_and(|tree| !tree.root_node().has_error())
}

/// The extents of a text's statements and declarations.
#[derive(Debug)]
pub struct Statements(Option<Tree>);

impl Statements {
    pub fn new(text: &[u8]) -> Statements {
        Statements(parse(text))
    }

    /// The bytes with all of each statement that they cut. A statement with an error in it is left cut.
    pub fn around(&self, bytes: Range<usize>) -> Range<usize> {
        let is_list = |node: &Node| {
            matches!(node.kind(), "translation_unit" | "compound_statement" | "case_statement" | "labeled_statement")
                || node.kind().starts_with("preproc_if")
                || node.kind().starts_with("preproc_el")
        };
        let Some(root) = self.0.as_ref().map(Tree::root_node) else { return bytes };
        // Of the lists that have the bytes strictly inside, the innermost.
        let holds = |child: &Node| child.start_byte() < bytes.start && bytes.end < child.end_byte();
        let inward = std::iter::successors(Some(root), |node| node.first_child_for_byte(bytes.start).filter(holds));
        let list = inward.filter(is_list).last().unwrap_or(root);
        let cut = |offset: usize| {
            let item =
                list.first_child_for_byte(offset).filter(|it| it.start_byte() < offset && offset < it.end_byte());
            item.filter(|it| !it.has_error()).map_or(offset..offset, |it| it.byte_range())
        };
        cut(bytes.start).start..cut(bytes.end).end
    }
}

/// Where the functions that the text defines have their names, in any arm.
pub(super) fn defined_functions(text: &[u8]) -> Vec<Range<usize>> {
    let Some(tree) = parse(text) else { return Vec::new() };
    let is_definition = |node: &Node| node.kind() == "function_definition";
    let name = |definition: Node| {
        let declarators = std::iter::successors(Some(definition), |node| node.child_by_field_name("declarator"));
        declarators.last().filter(|name| name.kind() == "identifier").map(|name| name.byte_range())
    };
    nodes(&tree, |node| !is_definition(node)).into_iter().filter(is_definition).filter_map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_statement_is_taken_whole() {
        let text = "void f() {\n a;\n for (;;) {\n  b;\n }\n c;\n}\n";
        let around = |part: &str| {
            let start = text.find(part).unwrap();
            &text[Statements::new(text.as_bytes()).around(start..start + part.len())]
        };
        assert_eq!(around(" for (;;) {\n"), " for (;;) {\n  b;\n }");
        assert_eq!(around("  b;\n"), "  b;\n");
    }

    #[test]
    fn every_arm_is_read() {
        let text = b"int g(void);\n#ifdef A\nchar *f(int a) { return g(); }\n#else\nvoid h() { }\n#endif\n";
        assert!(is_well_formed(text));
        assert!(!is_well_formed(b"void f(void) {\n#ifdef A\n g(1;\n#endif\n}\n"));
    }
}

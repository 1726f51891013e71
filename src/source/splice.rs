//! Line splices: a backslash at the end of a line joins the next line to it, even inside a word or a comment.

use std::ops::Range;

/// Text with its line splices taken out, and a lone CR as a line end.
pub struct Unspliced {
    pub text: Vec<u8>,
    /// For each splice, where it was and how many bytes have been taken out up to there.
    splices: Vec<(usize, usize)>,
}

impl Unspliced {
    pub fn new(text: &[u8]) -> Unspliced {
        let (mut joined, mut splices, mut at) = (Vec::with_capacity(text.len()), Vec::new(), 0);
        while let Some(special) = memchr::memchr2(b'\\', b'\r', &text[at..]) {
            joined.extend_from_slice(&text[at..at + special]);
            at += special;
            let blanks = text[at + 1..].iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
            match (text[at], &text[at + 1 + blanks..]) {
                (b'\\', rest @ [b'\r' | b'\n', ..]) => {
                    at += 1 + blanks + if rest.starts_with(b"\r\n") { 2 } else { 1 };
                    splices.push((joined.len(), at - joined.len()));
                }
                (byte, _) => {
                    joined.push(if byte == b'\r' && text.get(at + 1) != Some(&b'\n') { b'\n' } else { byte });
                    at += 1;
                }
            }
        }
        joined.extend_from_slice(&text[at..]);
        Unspliced { text: joined, splices }
    }

    /// Where some bytes, at least one, stood before.
    pub fn original(&self, bytes: Range<usize>) -> Range<usize> {
        let original = |at: usize| {
            at + self.splices[..self.splices.partition_point(|splice| splice.0 <= at)]
                .last()
                .map_or(0, |splice| splice.1)
        };
        original(bytes.start)..original(bytes.end - 1) + 1
    }
}

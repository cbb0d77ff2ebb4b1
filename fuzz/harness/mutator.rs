//! Changes an input by whole words and numbers, as most changes of single bytes only break its syntax.

use std::collections::BTreeSet;
use std::ops::Range;

const EDGE_WORDS: &str = r#"0 1 -1 2147483647 -2147483648 9223372036854775807 -9223372036854775808 18446744073709551615
    99999999999999999999999999999999999999 0.00000000000000000000000000000000000001 1e308 1e2147483647 1e-2147483648
    null NULL true {} [] "" '' é 😀 İ \ud800 \u0000 NaN"#;

/// As big-endian integers and as varints.
const EDGE_NUMBERS: [&[u8]; 11] = [
    b"\0\0\0\0",
    b"\0\0\0\x01",
    b"\x7f\xff",
    b"\x7f\xff\xff\xff",
    b"\xff\xff\xff\xff",
    b"\x80\0\0\0\0\0\0\0",
    b"\x7f\xff\xff\xff\xff\xff\xff\xff",
    b"\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\xff\xff\xff\xff\x0f",
    b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
];

pub(super) struct Mutator {
    /// Of SplitMix64.
    state: u64,
    samples: Vec<Vec<u8>>,
    words: Vec<Vec<u8>>,
}

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

fn word_around(input: &[u8], at: usize) -> Range<usize> {
    let start = input[..at].iter().rposition(|byte| !is_in_word(byte)).map_or(0, |edge| edge + 1);
    start..at + input[at..].iter().take_while(|byte| is_in_word(byte)).count()
}

impl Mutator {
    pub(super) fn new(samples: &[Vec<u8>]) -> Self {
        let words: BTreeSet<_> = samples.iter().flat_map(|sample| sample.split(|byte| !is_in_word(byte))).collect();
        Self { state: 0, samples: samples.to_vec(), words: words.into_iter().map(Vec::from).collect() }
    }

    fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }

    pub(super) fn mutate(&mut self, input: &[u8]) -> Vec<u8> {
        let mut input = input.to_vec();
        for _ in 0..[1, 1, 2, 3][self.below(4)] {
            let (place, replacement) = self.edit(&input);
            input.splice(place, replacement);
        }
        input
    }

    fn edit(&mut self, input: &[u8]) -> (Range<usize>, Vec<u8>) {
        let at = self.below(input.len() + 1);
        let next = |bytes: usize| at..input.len().min(at + bytes);
        match (self.below(8), str::from_utf8(input).is_ok()) {
            (0, _) => (next(1), vec![self.below(256) as u8]),
            (1, _) => (word_around(input, at).start..word_around(input, next(self.below(40)).end).end, Vec::new()),
            (2, _) => (word_around(input, at), self.phrase()),
            (3..6, true) => {
                let word = self.below(self.words.len());
                (word_around(input, at), self.words[word].clone())
            }
            (_, true) => {
                let edges: Vec<_> = EDGE_WORDS.split_whitespace().collect();
                (word_around(input, at), edges[self.below(edges.len())].into())
            }
            (3..5, false) => (next(1), vec![self.below(4) as u8]),
            (kind, false) => {
                let number = EDGE_NUMBERS[self.below(EDGE_NUMBERS.len())];
                (next(if kind == 5 { 1 } else { number.len() }), number.into())
            }
        }
    }

    /// A few whole words of a sample, with what stands between them.
    fn phrase(&mut self) -> Vec<u8> {
        let (sample, length) = (self.below(self.samples.len()), self.below(60));
        let start = self.below(self.samples[sample].len() + 1);
        let sample = &self.samples[sample];
        sample[word_around(sample, start).start..word_around(sample, sample.len().min(start + length)).end].to_vec()
    }
}

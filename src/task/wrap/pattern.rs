//! Names with gaps that a tool fills, such as `page-%03d.png`. They need not be UTF-8.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Part {
    Byte(u8),
    Number,
    Text,
}

#[derive(Debug)]
pub struct Pattern(Vec<Part>);

impl Pattern {
    /// Reads `%d` and `%03d` as a number, and `%s`, `%Y`, `%[name]` and their like as any text.
    pub fn printf(mut text: &[u8]) -> Option<Self> {
        let mut parts = Vec::new();
        while let [first, rest @ ..] = text {
            let width = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let (part, length) = match (first, &rest[width..]) {
                (b'%', [b'%', ..]) => (Part::Byte(b'%'), width + 1),
                (b'%', [b'd', ..]) => (Part::Number, width + 1),
                (b'%', [b'l', b'd', ..]) => (Part::Number, width + 2),
                (b'%', [b'[', ..]) => (Part::Text, memchr::memchr(b']', rest)? + 1),
                (b'%', [letter, ..]) if letter.is_ascii_alphabetic() => (Part::Text, width + 1),
                _ => (Part::Byte(*first), 0),
            };
            parts.push(part);
            text = &rest[length..];
        }
        parts
            .iter()
            .any(|part| *part == Part::Byte(b'%') || !matches!(part, Part::Byte(_)))
            .then_some(Self(parts))
    }

    /// Whether the tool chooses nothing but numbers.
    pub fn is_numbered(&self) -> bool {
        !self.0.contains(&Part::Text)
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        // Each place in the name at which the parts so far can end.
        let mut ends = vec![false; name.len() + 1];
        ends[0] = true;
        for part in &self.0 {
            let mut next = vec![false; ends.len()];
            for (at, byte) in name.iter().enumerate() {
                next[at + 1] = match part {
                    Part::Byte(wanted) => ends[at] && byte == wanted,
                    Part::Number => (ends[at] || next[at]) && byte.is_ascii_digit(),
                    Part::Text => (ends[at] || next[at]) && *byte != b'/',
                };
            }
            ends = next;
        }
        ends[name.len()]
    }
}

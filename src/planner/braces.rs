//! Expands `a{b,c}`, in patterns for outputs and in TeX's search paths.

const MAX_TEXTS: usize = 1024;
const MAX_DEPTH: usize = 32;

/// The texts that `text` stands for, in TeX's order. `None` if a brace is not closed, or past the limits.
pub fn expand(mut text: &[u8]) -> Option<Vec<Vec<u8>>> {
    alternatives(&mut text, 0)
}

/// Reads up to the brace that closes this depth.
fn alternatives(rest: &mut &[u8], depth: usize) -> Option<Vec<Vec<u8>>> {
    let (mut done, mut current) = (Vec::new(), vec![Vec::new()]);
    loop {
        let length = match rest {
            [] if depth == 0 => break,
            // An escaped character.
            [b'\\', _, ..] => 2,
            [b'[', _, b']', ..] => 3,
            _ => 1,
        };
        match rest.split_off(..length)? {
            b"}" if depth > 0 => break,
            b"," if depth > 0 => done.extend(std::mem::replace(&mut current, vec![Vec::new()])),
            b"{" => {
                (depth < MAX_DEPTH).then_some(())?;
                let ends = alternatives(rest, depth + 1)?;
                let joined =
                    ends.iter().flat_map(|end| current.iter().map(|it| [&it[..], end].concat()));
                current = joined.take(MAX_TEXTS + 1).collect();
            }
            plain => current.iter_mut().for_each(|text| text.extend(plain)),
        }
        (done.len() + current.len() <= MAX_TEXTS).then_some(())?;
    }
    Some([done, current].concat())
}

//! The braces in TeX's search paths.

const MAX_PATHS: usize = 1024;
const MAX_DEPTH: usize = 32;

/// Turns `a/{b,c}` into `{a/b:a/c}`, in which each word is a whole path. `None` leaves the value as it is.
pub fn flatten(value: &[u8]) -> Option<Vec<u8>> {
    (value.contains(&b'{') && memchr::memmem::find(value, b"${").is_none()).then_some(())?;
    let list = choices(&mut value.iter(), 0)?.join(&b':');
    // The braces keep `$TEXMF/tex` right. But an empty word stands for the default path only outside them.
    let has_default = [value.first()?, value.last()?].iter().any(|end| b":;".contains(end));
    Some(if has_default { list } else { [b"{", &list[..], b"}"].concat() })
}

/// Reads up to the brace that closes this depth, and gives the paths in TeX's order.
fn choices(rest: &mut std::slice::Iter<'_, u8>, depth: usize) -> Option<Vec<Vec<u8>>> {
    let (mut done, mut current) = (Vec::new(), vec![Vec::new()]);
    loop {
        match (rest.next(), depth) {
            (None, 0) | (Some(b'}'), 1..) => return Some([done, current].concat()),
            (None | Some(b'}'), _) | (Some(b'{'), MAX_DEPTH) => return None,
            (Some(b':' | b';'), _) | (Some(b','), 1..) => {
                done.extend(std::mem::replace(&mut current, vec![Vec::new()]))
            }
            (Some(b'{'), _) => {
                let ends = choices(rest, depth + 1)?;
                let joined =
                    ends.iter().flat_map(|end| current.iter().map(|it| [&it[..], end].concat()));
                current = joined.take(MAX_PATHS + 1).collect();
            }
            (Some(byte), _) => current.iter_mut().for_each(|path| path.push(*byte)),
        }
        (done.len() + current.len() <= MAX_PATHS).then_some(())?;
    }
}

//! Short stand-ins for names, so that a million of them fit in little memory.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

/// For this process's tables. The key is secret, so nobody can craft two names that are confused.
/// By chance, that happens in one of 30 million batches of a million.
pub fn private(value: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(value)
}

/// The same on every machine and in every release, since shards and journals depend on it.
/// This is FNV-1a with a NUL after each part, folded so that the low bits are mixed too.
pub fn stable<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let step = |sum: u64, byte: &u8| (sum ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    let bytes = parts.into_iter().flat_map(|part| part.iter().chain(&[0]));
    let sum = bytes.fold(0xcbf2_9ce4_8422_2325, step);
    sum ^ (sum >> 32)
}

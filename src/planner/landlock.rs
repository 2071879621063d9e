//! What Landlock this kernel really enforces.

use landlock::{ABI, RestrictSelf};

use crate::jail::landlock::ruleset;

/// ABI 1 refuses every rename across folders, which breaks real tools.
const OLDEST_USABLE_ABI: u8 = 2;
/// From here on, a socket file can be connected to only where a rule says so.
pub const ABI_WITH_SOCKET_FILES: u8 = 9;

/// The ABI that the kernel claims, or the newest that we know. With no flags, this changes nothing.
fn claimed_abi() -> u8 {
    let status = RestrictSelf::default().no_new_privs(false).apply();
    status.map_or(ABI::Unsupported, |status| status.landlock.into()) as u8
}

/// The newest ABI whose rights the kernel accepts. Some kernels claim more than that.
pub fn enforced_abi() -> Result<Option<u8>, std::io::Error> {
    // Some ABIs add no right, so an older kernel would accept their rulesets too.
    for abi in (OLDEST_USABLE_ABI..=claimed_abi()).rev() {
        match ruleset(abi).map_err(|error| *landlock::Errno::from(error)) {
            Ok(_) => return Ok(Some(abi)),
            // Running short of descriptors must not read as a kernel without Landlock.
            Err(errno) if crate::error::is_shortage(errno) => {
                return Err(std::io::Error::from_raw_os_error(errno));
            }
            Err(_) => {}
        }
    }
    Ok(None)
}

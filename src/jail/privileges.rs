//! Users, capabilities and resource limits.

use caps::{CapSet, Capability, CapsHashSet};
use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Gid, Uid};
use rustix::thread::{self, CapabilitySet};

use crate::protocol::{During, Failure, IdMap, Rlimit, Step};
use crate::sys;

/// Takes the job's ids. The namespace's capabilities stay, as no mapped uid 0 is left behind.
pub fn become_user(ids: &IdMap) -> Result<(), Failure> {
    let (uid, gid) = (Uid::from_raw(ids.uid.inside), Gid::from_raw(ids.gid.inside));
    thread::set_thread_res_gid(gid, gid, gid).during(Step::IdMap)?;
    thread::set_thread_res_uid(uid, uid, uid).during(Step::IdMap)?;
    // A change of user clears this, and the watchdog could then not see init under `hidepid`.
    process::set_dumpable_behavior(DumpableBehavior::Dumpable).during(Step::IdMap)
}

/// Empties the bounding set for init and the tool alike, and leaves init one capability.
///
/// The kernel lets no process inspect or reschedule one that has a capability which it lacks.
/// That keeps the tool out of init even with seccomp and Landlock off. This one allows init nothing.
pub fn drop_for_init() -> Result<(), Failure> {
    // Up to the kernel's last capability, which may be newer than any list.
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit))
        {
            Err(Errno::INVAL) if bit > Capability::CAP_CHECKPOINT_RESTORE.index().into() => break,
            other => other.during(Step::Capabilities)?,
        }
    }
    let kept = CapsHashSet::from([Capability::CAP_WAKE_ALARM]);
    [CapSet::Effective, CapSet::Permitted]
        .into_iter()
        .try_for_each(|set| checked(caps::set(None, set, &kept)))
}

pub fn drop_all() -> Result<(), Failure> {
    // This empties the effective and ambient sets too. A new user namespace has none inheritable.
    checked(caps::clear(None, CapSet::Permitted))?;
    let left = thread::capabilities(None).during(Step::Capabilities)?;
    if !(left.permitted | left.effective | left.inheritable).is_empty() {
        return Err(Errno::PERM).during(Step::Capabilities);
    }
    thread::set_no_new_privs(true).during(Step::Capabilities)
}

/// `caps` turns the errno into text, but leaves it in place.
fn checked(result: Result<(), caps::errors::CapsError>) -> Result<(), Failure> {
    result.map_err(|_| std::io::Error::last_os_error()).during(Step::Capabilities)
}

/// Set here, inside the user namespace, the process limit counts only this job.
pub fn apply_rlimits(limits: &[Rlimit]) -> Result<(), Failure> {
    for &(resource, value) in limits {
        let inherited = sys::process::rlimit(resource, None).during(Step::Limits)?;
        sys::process::rlimit(resource, Some(value.min(inherited))).during(Step::Limits)?;
    }
    Ok(())
}

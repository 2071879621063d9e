//! The processes between the caller and the jail.
//!
//! ```text
//! service ── launcher ── supervisor ──┬── init ── tool
//!                       (one per job) │  (in the namespaces)
//! ```

mod calls;
pub mod cgroup;
mod confine;
mod guardian;
pub mod launcher;
mod meter;
mod report;
mod start;

use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal};

pub use calls::{hold, paths};

use crate::jail::{Jail, open_proc};
use crate::protocol::{
    self, Answer, Channel, Control, During, Event, Failure, IdMap, Notice, Order, Request, Step,
};

/// The life of a supervisor. `launcher` is its parent, or why this process could not be prepared.
fn serve(request: Request, fds: Vec<OwnedFd>, launcher: Result<Pid, Failure>) -> i32 {
    let mut fds = fds.into_iter();
    let Some(caller) = fds.next().map(Channel::from) else { return 1 };
    let answered = match request {
        Request::Launch(launch) => {
            let report = guardian::run(&launch, &caller, fds, launcher);
            return caller.send(&Event::Ended(Box::new(report)), &[]).is_err().into();
        }
        Request::Prebuild(ids, root) => launcher.and_then(|_| {
            fds.next().ok_or(Errno::BADMSG).and_then(process::fchdir).during(Step::Supervise)?;
            drop_groups(&ids)?;
            relay_answer(&Jail::prebuild(&ids, &root, open_proc()?.as_fd())?, &caller)
        }),
        Request::Hold(ids) => launcher.and_then(|_| {
            let holder = Jail::hold_workspace(&ids, open_proc()?.as_fd())?;
            loop {
                relay_answer(&holder, &caller)?;
                match caller.receive().during(Step::Supervise)? {
                    Some((Control::NextMount, _)) => holder.order(&Order::Proceed, &[])?,
                    _ => return Ok(()),
                }
            }
        }),
    };
    answered.or_else(|failure| caller.send(&Answer::Err(failure), &[])).is_err().into()
}

/// Attends to a jail that runs no tool, until it has answered or the caller has gone.
fn relay_answer(jail: &Jail, caller: &Channel) -> Result<(), Failure> {
    while protocol::unless_hung_up(&jail.link, caller).during(Step::Supervise)? {
        if let (Notice::Made, fds) = jail.attend()? {
            let fds = Vec::from_iter(fds.iter().map(AsFd::as_fd));
            return caller.send(&Answer::Ok(()), &fds).during(Step::Supervise);
        }
    }
    Ok(())
}

/// Root's other groups could not be dropped from inside a namespace.
fn drop_groups(ids: &IdMap) -> Result<(), Failure> {
    if ids.is_another_user() && !process::getgroups().during(Step::IdMap)?.is_empty() {
        rustix::thread::set_thread_groups(&[]).during(Step::IdMap)?;
    }
    Ok(())
}

/// The kernel then kills this process with the launcher, even if it is stopped. A change of user
/// undoes that.
fn die_with(launcher: Pid) -> Result<Pid, Failure> {
    process::set_parent_process_death_signal(Some(Signal::KILL)).during(Step::Supervise)?;
    process::getppid()
        .filter(|parent| *parent == launcher)
        .ok_or(Errno::PIPE)
        .during(Step::Supervise)
}

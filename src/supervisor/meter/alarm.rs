//! What has been done about growth that may have put a job over, and that no scan has seen yet.

use std::collections::BTreeMap;
use std::sync::{Arc, Once, OnceLock};
use std::time::{Duration, Instant};

#[derive(Clone)]
pub enum Alarm {
    Off,
    ScanAsked,
    Paused(Arc<Pause>),
}

pub struct Pause {
    since: Instant,
    /// Each process's CPU time, from when the job was first found to be paused and maybe over.
    pub times: OnceLock<BTreeMap<u32, Duration>>,
    pub given_way: Once,
}

impl Alarm {
    fn new_pause() -> Self {
        let (times, given_way) = (OnceLock::new(), Once::new());
        Self::Paused(Arc::new(Pause { since: Instant::now(), times, given_way }))
    }

    pub fn paused(&self) -> Self {
        if self.is_paused() { self.clone() } else { Self::new_pause() }
    }

    pub fn is_paused(&self) -> bool {
        matches!(self, Self::Paused(_))
    }

    /// A scan that began before a pause has not seen its cause, and so cannot end it.
    pub fn after_scan(&self, began: Instant, wants_pause: bool) -> Self {
        match self {
            Self::Paused(pause) if pause.since > began => self.clone(),
            _ if wants_pause => Self::new_pause(),
            _ => Self::Off,
        }
    }

    /// A job that may be over is paused if a scan is awaited already, or if this look came late.
    pub fn after_look(&self, may_be_over: bool, is_late: bool) -> Self {
        let must_pause = may_be_over && (is_late || matches!(self, Self::ScanAsked));
        if must_pause || self.is_paused() { self.paused() } else { Self::ScanAsked }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn job_is_paused_once_a_scan_is_awaited_or_a_look_is_late() {
        let asked = Alarm::Off.after_look(true, false);
        assert!(matches!(asked, Alarm::ScanAsked));
        assert!(!asked.after_look(false, true).is_paused());
        assert!(asked.after_look(true, false).is_paused());
        assert!(Alarm::Off.after_look(true, true).is_paused());
    }

    #[test]
    fn only_a_scan_that_began_in_a_pause_ends_it() {
        let earlier = Instant::now() - Duration::from_millis(1);
        let paused = Alarm::Off.paused();
        assert!(paused.after_scan(earlier, false).is_paused());
        assert!(matches!(paused.after_scan(Instant::now(), false), Alarm::Off));
        assert!(paused.after_scan(Instant::now(), true).is_paused());
    }
}

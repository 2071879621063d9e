//! The backstop: how much of the growth of one of the host's counters a job may have caused.
//!
//! Others share the counter, so growth is charged only as far as the job was active enough for it.

/// Growth that goes on while the job is paused is somebody else's, and so probably was some of what
/// came before. It takes this many times as much off the charge.
const FORGIVENESS: u64 = 8;

#[derive(Debug, Clone, Copy)]
pub struct Growth {
    level: u64,
    lowest: u64,
    /// What the job could have taken since it began, and what it could have taken lately.
    pub ever: u64,
    lately: u64,
    /// How much of `lately` outlasts a sample, as the job's counters and the host's are not in step.
    carry: u64,
    /// What the counter gained while the job was active, less what it lost.
    pub charge: u64,
    /// The charge when the job's holdings were last counted.
    pub explained: u64,
}

/// What the job did between two samples.
#[derive(Clone, Copy)]
pub enum Activity {
    Paused,
    /// It could have taken this much. `in_kernel` says whether it could have freed any.
    Ran {
        could_take: u64,
        in_kernel: bool,
    },
}

impl Growth {
    pub fn new(level: u64, carry: u64) -> Self {
        Self { level, lowest: level, ever: 0, lately: 0, carry, charge: 0, explained: 0 }
    }

    /// Returns by how much the counter has risen.
    pub fn update(&mut self, level: u64, activity: Activity) -> u64 {
        let (rise, fall) = (level.saturating_sub(self.level), self.level.saturating_sub(level));
        (self.level, self.lowest) = (level, self.lowest.min(level));
        match activity {
            Activity::Paused => {
                self.charge = self.charge.saturating_sub(rise.saturating_mul(FORGIVENESS))
            }
            Activity::Ran { could_take, in_kernel } => {
                self.ever = self.ever.saturating_add(could_take);
                self.lately = self.lately.min(self.carry).saturating_add(could_take);
                let taken = rise.min(self.lately);
                self.lately -= taken;
                self.charge =
                    (self.charge + taken).saturating_sub(if in_kernel { fall } else { 0 });
            }
        }
        self.charge = self.charge.min(self.grown());
        self.explained = self.explained.min(self.charge);
        rise
    }

    /// How far the counter is above the lowest that it has been.
    pub fn grown(&self) -> u64 {
        self.level - self.lowest
    }

    /// The most that the job can hold. It is charged this when it is known to hold something unseen.
    pub fn at_most(&self) -> u64 {
        self.grown().min(self.ever)
    }

    pub fn unexplained(&self) -> u64 {
        self.charge - self.explained
    }
}

use super::*;

const STEP: Duration = Duration::from_millis(25);

/// A job with 128 MiB of memory and 64 MiB of disk, on a host with plenty of both.
struct Run {
    meter: Meter,
    sample: Sample,
    verdict: Verdict,
}

impl Run {
    fn new(in_cgroup: bool) -> Self {
        let limits = Limits { memory: 128 * MIB, disk: 64 * MIB, ..Limits::UNLIMITED };
        let terms = Terms {
            limits,
            cores: 2,
            page_size: 4096,
            most_sessions: 20,
            added_before: 0,
            in_cgroup,
            workspace_is_tmpfs: false,
        };
        let host = Host { total_memory: 16 << 30, free_disk: 64 << 30, ..Host::default() };
        let tool = Process { identity: (2, 0), threads: 1, ..Process::default() };
        let sample = Sample { host, processes: vec![tool], written: Some(0), ..Sample::default() };
        Self { meter: Meter::new(terms, host), sample, verdict: Verdict::Run }
    }

    /// Up to `steps` samples, between which `job` acts unless it is paused, and `others` always do.
    fn go(
        &mut self,
        steps: usize,
        job: impl Fn(&mut Sample),
        others: impl Fn(&mut Host),
    ) -> Verdict {
        for _ in 0..steps {
            (self.sample.at, self.sample.written) = (self.sample.at + STEP, Some(0));
            self.sample.census_is_exact = self.verdict == Verdict::Pause;
            match self.verdict {
                Verdict::Run => job(&mut self.sample),
                Verdict::Pause => {}
                Verdict::Stop(_) => break,
            }
            others(&mut self.sample.host);
            self.verdict = self.meter.judge(&self.sample);
        }
        self.verdict
    }
}

fn in_kernel(sample: &mut Sample) {
    sample.processes[0].own.cpu += STEP;
    sample.processes[0].own.system += STEP;
}

fn leaks(sample: &mut Sample) {
    in_kernel(sample);
    sample.host.kernel += 20 * MIB;
}

#[test]
fn kernel_memory_that_no_count_explains_stops_the_job_unless_a_cgroup_counts_it() {
    let mut run = Run::new(false);
    assert_eq!(run.go(100, leaks, |_| ()), Verdict::Stop(Limit::Memory));
    assert!(
        (128 * MIB..256 * MIB).contains(&run.sample.host.kernel)
            && run.meter.usage.memory > 128 * MIB
    );
    assert_eq!(Run::new(true).go(100, leaks, |_| ()), Verdict::Run);
}

#[test]
fn growth_that_goes_on_while_the_job_is_idle_or_paused_is_not_charged() {
    for job in [|_: &mut Sample| (), in_kernel] {
        let mut run = Run::new(false);
        run.go(100, job, |host| host.kernel += 20 * MIB);
        assert_eq!(run.go(10, job, |_| ()), Verdict::Run);
    }
}

#[test]
fn job_that_hides_its_system_time_is_stopped_before_the_host_runs_short() {
    let mut run = Run::new(false);
    let hidden = |sample: &mut Sample| {
        sample.processes[0].own.cpu += STEP;
        sample.host.kernel += 20 * MIB;
    };
    assert_eq!(run.go(1000, hidden, |_| ()), Verdict::Stop(Limit::Memory));
    assert!(run.sample.host.kernel < 5 << 30);
}

#[test]
fn disk_that_no_count_explains_is_charged_only_to_a_job_that_wrote_it() {
    let writes = |sample: &mut Sample| {
        sample.written = Some(20 * MIB);
        sample.host.disk.bytes += 20 * MIB;
    };
    assert_eq!(Run::new(false).go(100, writes, |_| ()), Verdict::Stop(Limit::Disk));
    assert_eq!(
        Run::new(false).go(100, in_kernel, |host| host.disk.bytes += 20 * MIB),
        Verdict::Run
    );
}

#[test]
fn shared_memory_is_charged_only_to_a_job_that_maps_some() {
    for (maps_some, expected) in [(true, Verdict::Stop(Limit::Memory)), (false, Verdict::Run)] {
        let mut run = Run::new(false);
        run.sample.census.has_shared_mappings = maps_some;
        let touches = |sample: &mut Sample| {
            sample.processes[0].own.faults += 20 * MIB / 4096;
            sample.host.shared += 20 * MIB;
        };
        run.go(50, touches, |_| ());
        assert_eq!(run.go(5, |_| (), |_| ()), expected);
    }
}

#[test]
fn processes_that_are_too_brief_to_show_any_time_are_charged_what_they_made() {
    let fork = |sample: &mut Sample| {
        let identity = (2 + sample.processes.len() as u32, 0);
        sample.processes.push(Process { identity, threads: 1, ..Process::default() });
    };
    let hoard = |sample: &mut Sample| {
        fork(sample);
        sample.host.kernel += 4 * MIB;
        sample.census.objects += 4 * MIB;
    };
    assert_eq!(Run::new(false).go(100, fork, |_| {}), Verdict::Run);
    assert_eq!(Run::new(false).go(100, hoard, |_| {}), Verdict::Stop(Limit::Memory));
}

#[test]
fn files_of_unknown_size_count_on_top_of_what_earlier_commands_left() {
    let after = |added_before| {
        let mut run = Run::new(false);
        run.meter.terms.added_before = added_before;
        (run.sample.census.disk.bytes, run.sample.census.has_unseen_files) = (added_before, true);
        let write = |sample: &mut Sample| {
            (sample.written, sample.host.disk.bytes) = (Some(40 * MIB), 40 * MIB);
        };
        run.go(10, write, |_| ())
    };
    assert_eq!([after(0), after(40 * MIB)], [Verdict::Run, Verdict::Stop(Limit::Disk)]);
}

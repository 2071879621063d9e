use std::os::unix::net::UnixStream;

use super::*;

fn roster(jobs: usize, max_queued: usize) -> Roster {
    Roster::new(Capacity { jobs, warm: 0, ahead: 0, spare: usize::MAX }, max_queued)
}

fn arrive(roster: &Roster, uid: u32) -> Visit<'_> {
    let connection = Connection::new(UnixStream::pair().unwrap().0.into()).unwrap();
    roster.enter(Guest { connection, uid, dismissal: OnceLock::new() }).unwrap()
}

fn queue(roster: &Roster, uid: u32) -> Visit<'_> {
    let visit = arrive(roster, uid);
    visit.change(|entry| {
        (entry.stage, entry.lease) = (Stage::Queued(thread::current()), Duration::MAX)
    });
    visit
}

fn runs(visit: &Visit<'_>) -> bool {
    lock(&visit.roster.state).entries[&visit.id].is_running(protocol::now())
}

fn is_dismissed(visit: &Visit<'_>) -> bool {
    visit.guest.dismissal.get().is_some_and(|reason| reason.is(ErrorKind::Busy))
}

#[test]
fn users_take_turns_however_many_jobs_each_has_queued() {
    let roster = roster(1, 99);
    let mut visits = Vec::from([1, 1, 1, 1, 2, 2, 3].map(|uid| queue(&roster, uid)));
    let next = || Some(visits.remove(visits.iter().position(runs)?).guest.uid);
    assert_eq!(Vec::from_iter(std::iter::from_fn(next)), [1, 2, 3, 1, 2, 1, 1]);
}

#[test]
fn full_queue_turns_away_the_user_who_fills_it() {
    let roster = roster(1, 3);
    let visits = [1, 1, 1, 1, 1, 2].map(|uid| queue(&roster, uid));
    assert_eq!(visits.each_ref().map(is_dismissed), [false, false, false, true, true, false]);
}

#[test]
fn flood_of_silent_connections_displaces_only_its_own() {
    let roster = roster(1, 1);
    let (other, loading) = (arrive(&roster, 2), arrive(&roster, 1));
    loading.start_loading();
    let flood: Vec<_> = (0..MAX_IDLE).map(|_| arrive(&roster, 1)).collect();
    assert!(!is_dismissed(&other) && !is_dismissed(&loading));
    assert_eq!(flood.iter().position(|visit| !is_dismissed(visit)), Some(2));
}

#[test]
fn turn_of_a_stuck_thread_passes_on_when_it_runs_out() {
    let roster = roster(1, 1);
    let (stuck, next) = (queue(&roster, 1), queue(&roster, 1));
    assert!(!runs(&next));
    stuck.cut_turn(Duration::ZERO);
    assert!(runs(&next));
}

#[test]
fn queue_ends_where_the_descriptors_do_and_leaves_room_for_a_health_check() {
    let roster = Roster::new(Capacity { jobs: 1, warm: 0, ahead: 0, spare: 100 }, 999);
    let visits: Vec<_> = (0..110).map(|_| queue(&roster, 1)).collect();
    assert_eq!(visits.iter().position(is_dismissed), Some(101));
    assert!(!is_dismissed(&arrive(&roster, 1)));
}

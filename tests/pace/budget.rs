//! The real claim, with Hetzner's own profile, waits for volumes that are held.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use volinit::testing::cloud::*;
use volinit::testing::config::{Selector, VolumeSpec};
use volinit::testing::{
    Budget, Claim, Clock, Deadline, Host, Intent, IntentStore, Result, Search, Timings, VolumeId,
    Witness, count_call,
};

use crate::scheduler::{Scheduler, TURN};

const HOUR: Duration = Duration::from_secs(3600);
/// A quick API makes for the most calls.
const CALL_TIME: Duration = Duration::from_millis(20);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15 * 60);

fn hetzner() -> Profile {
    let open = registry::named("hetzner").unwrap().open;
    let provider = open(&CloudSettings::default(), Path::new("/nonexistent")).unwrap();
    provider.profile().clone()
}

/// What keeps the node from a volume until that is released.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Obstacle {
    Holder,
    /// The node's server is busy with something else, so every attach is refused.
    Lock,
    /// Every call fails.
    Outage,
}

/// One volume's thread on a node, and that volume in the cloud.
struct Waiting<'a> {
    profile: &'a Profile,
    scheduler: &'a Scheduler,
    obstacle: Obstacle,
    released_at: Duration,
    calls: Mutex<Vec<Duration>>,
    attached_at: Mutex<Option<Duration>>,
}

impl Waiting<'_> {
    fn call(&self) {
        count_call();
        self.calls.lock().unwrap().push(self.scheduler.elapsed());
        self.sleep(CALL_TIME);
    }

    fn meets(&self, obstacle: Obstacle) -> bool {
        self.obstacle == obstacle && self.scheduler.elapsed() < self.released_at
    }

    fn volume(&self) -> Volume {
        let mut volume = Volume {
            zone: "a".into(),
            state: VolumeState::Available,
            ..Volume::undescribed(VolumeId::new("1"))
        };
        if self.meets(Obstacle::Holder) {
            volume.mark_attached_to("old");
        } else if self.attached_at.lock().unwrap().is_some() {
            volume.mark_attached_to("new");
        }
        volume
    }

    fn run(&self, pace: &Pace, timeout: Duration) -> Result<()> {
        let spec = VolumeSpec {
            selector: Selector {
                id: Some(VolumeId::new("1")),
                ..Selector::default()
            },
            ..VolumeSpec::default()
        };
        let cloud = Cloud::new(self, self, pace, Deadline::after(self.now(), timeout));
        let node = cloud.node()?;
        let mut search = Search::for_node(cloud, &spec.selector, &node);
        let matches = search.run(cloud)?;
        let mut host = Kernel {
            waiting: self,
            knows_the_holder: false,
        };
        let mut claim = Claim::new(cloud, &spec, &node.id, search, self, self.profile.list_lag);
        claim.run(&mut host, matches, &mut Timings::start(self.now()))?;
        Ok(())
    }
}

/// One node, which is restarted after each timeout until it has all of its volumes.
/// Returns when it made each call, and how long after its release it asked for each volume.
fn wait(
    profile: &Profile,
    seed: u64,
    obstacle: Obstacle,
    releases: &[Duration],
    timeout: Duration,
) -> (Vec<Duration>, Vec<Duration>) {
    let scheduler: Arc<Scheduler> = Scheduler::new(releases.len());
    // It outlasts a run, as the note in /run does.
    let pace = Pace::default();
    let last = *releases.iter().max().unwrap();
    let outcomes = scheduler.run(|index| {
        fastrand::seed(seed << 8 | index as u64);
        let waiting = Waiting {
            profile,
            scheduler: &scheduler,
            obstacle,
            released_at: releases[index],
            calls: Mutex::default(),
            attached_at: Mutex::default(),
        };
        let mut next_run = Duration::ZERO;
        loop {
            let has_failed = waiting.run(&pace, timeout).is_err();
            next_run = next_run
                .saturating_add(timeout)
                .saturating_add(Duration::from_secs(10));
            if !has_failed && next_run > last {
                break;
            }
            waiting.sleep(next_run - scheduler.elapsed());
        }
        let attached_at = waiting.attached_at.into_inner().unwrap().unwrap();
        (
            waiting.calls.into_inner().unwrap(),
            attached_at - releases[index],
        )
    });
    let (calls, reactions): (Vec<_>, _) = outcomes.into_iter().unzip();
    (calls.concat(), reactions)
}

fn busiest_hour(mut calls: Vec<Duration>) -> usize {
    calls.sort();
    let from = |(index, start): (usize, &Duration)| {
        calls.partition_point(|time| *time < *start + HOUR) - index
    };
    calls.iter().enumerate().map(from).max().unwrap()
}

/// Ten nodes that boot together, each with volumes that are released at these times.
fn busiest_hour_of_ten(
    profile: &Profile,
    obstacle: Obstacle,
    releases: &[Duration],
    timeout: Duration,
) -> usize {
    let calls = (0..10).flat_map(|seed| wait(profile, seed, obstacle, releases, timeout).0);
    busiest_hour(calls.collect())
}

#[test]
fn a_short_wait_is_as_quick_as_in_a_cloud_with_no_budget() {
    let limited = hetzner();
    let unlimited = Profile {
        budget: None,
        ..hetzner()
    };
    let Budget { quick_for, .. } = limited.budget.unwrap();
    assert!(quick_for >= Duration::from_secs(25));
    for volumes in 1..=3 {
        for second in 0..25 {
            let releases = vec![Duration::from_secs(second); volumes];
            let [with, without] = [&limited, &unlimited]
                .map(|profile| wait(profile, second, Obstacle::Holder, &releases, HOUR));
            assert_eq!(with, without, "{volumes} volumes, held for {second} s");
        }
    }
}

#[test]
fn ten_waiting_nodes_use_at_most_half_of_the_calls_of_any_hour() {
    let (held, free) = (HOUR * 3, Duration::ZERO);
    let cases: [&[Duration]; 6] = [
        &[held],
        &[held; 2],
        &[held; 3],
        &[held, held, free],
        &[held, HOUR / 2, HOUR / 4],
        &[held, Duration::from_secs(20), Duration::from_secs(40)],
    ];
    let mut most = 0;
    for releases in cases {
        for timeout in [HOUR * 24, DEFAULT_TIMEOUT] {
            let calls = busiest_hour_of_ten(&hetzner(), Obstacle::Holder, releases, timeout);
            println!("{calls} calls, for {releases:?} and a timeout of {timeout:?}");
            most = most.max(calls);
        }
    }
    assert!(most <= 1800, "{most} calls");
}

#[test]
fn so_do_ten_nodes_whose_calls_are_refused() {
    for obstacle in [Obstacle::Lock, Obstacle::Outage] {
        let calls = busiest_hour_of_ten(&hetzner(), obstacle, &[HOUR * 2; 3], HOUR * 24);
        println!("{calls} calls in the face of {obstacle:?}");
        assert!(calls <= 1800, "{obstacle:?}");
    }
}

#[test]
fn without_the_budget_they_would_use_more_than_all() {
    let unlimited = Profile {
        budget: None,
        ..hetzner()
    };
    assert!(busiest_hour_of_ten(&unlimited, Obstacle::Holder, &[HOUR], HOUR * 24) > 3600);
}

#[test]
fn a_long_wait_ends_within_one_call_for_each_volume() {
    let profile = hetzner();
    let per_call = profile.budget.unwrap().per_call;
    for volumes in 1..=3 {
        for seed in 0..20 {
            let releases = vec![Duration::from_secs(300 + seed * 7); volumes];
            let (_, reactions) = wait(&profile, seed, Obstacle::Holder, &releases, HOUR);
            let slowest = reactions.into_iter().max().unwrap();
            assert!(
                slowest <= per_call * volumes as u32 * 6 / 5 + Duration::from_secs(1),
                "{slowest:?}"
            );
        }
    }
}

struct Kernel<'a> {
    waiting: &'a Waiting<'a>,
    knows_the_holder: bool,
}

impl Witness for Kernel<'_> {
    type Proof = ();

    fn wait_for(&mut self, _: &Volume, limit: Duration) -> Result<Option<()>> {
        if self.waiting.attached_at.lock().unwrap().is_some() {
            return Ok(Some(()));
        }
        self.waiting.sleep(limit);
        Ok(None)
    }

    fn relies_on_descriptions(&self, _: &Volume) -> bool {
        false
    }
}

impl Host for Kernel<'_> {
    fn first_present(&self, _: &[Volume]) -> Option<VolumeId> {
        None
    }

    fn has_mounted(&self, _: &Volume) -> Result<bool> {
        Ok(false)
    }

    fn agree_on(&self, _: &str, proposal: &str) -> String {
        proposal.into()
    }

    fn introduce(&mut self, _: &str) -> Option<String> {
        if !std::mem::replace(&mut self.knows_the_holder, true) {
            self.waiting.call();
        }
        None
    }
}

impl IntentStore for Waiting<'_> {
    fn current(&self) -> Option<Intent> {
        None
    }

    fn set(&self, _: &VolumeId) {}

    fn clear(&self) {}
}

impl Clock for Waiting<'_> {
    fn now(&self) -> Instant {
        self.scheduler.now()
    }

    fn time_of_day(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH
    }

    fn sleep(&self, pause: Duration) {
        self.scheduler.sleep(TURN.get().0, pause);
    }
}

impl Provider for Waiting<'_> {
    fn profile(&self) -> &Profile {
        self.profile
    }

    fn metadata(&self) -> CloudResult<&dyn Metadata> {
        Ok(self)
    }

    fn volumes(&self) -> CloudResult<&dyn Volumes> {
        Ok(self)
    }

    fn disks(&self) -> &dyn Disks {
        unreachable!("the kernel is the witness")
    }
}

/// The metadata service has no budget.
impl Metadata for Waiting<'_> {
    fn node(&self, _: Deadline) -> CloudResult<Node> {
        Ok(Node {
            id: "new".into(),
            zone: "a".into(),
            private_ip: None,
        })
    }

    fn node_tags(&self, _: &[String], _: Deadline) -> CloudResult<Tags> {
        Ok(Tags::new())
    }

    fn standby_reason(&self, _: Deadline) -> CloudResult<Option<String>> {
        Ok(None)
    }
}

impl Volumes for Waiting<'_> {
    fn describe(&self, _: &VolumeId, _: Deadline) -> CloudResult<Option<Volume>> {
        self.call();
        if self.meets(Obstacle::Outage) {
            return Err(CloudError::transient("describe", "unavailable"));
        }
        Ok(Some(self.volume()))
    }

    fn attach(&self, _: &VolumeId, _: &str, _: Deadline) -> CloudResult<Option<Operation>> {
        self.call();
        if self.meets(Obstacle::Lock) {
            return Err(CloudError::new(Fault::Throttled, "attach", "locked"));
        }
        *self.attached_at.lock().unwrap() = Some(self.scheduler.elapsed());
        Ok(None)
    }

    fn is_root_disk(&self, _: &Volume, _: Deadline) -> CloudResult<bool> {
        Ok(false)
    }

    fn list(&self, _: &[TagFilter], _: Deadline) -> CloudResult<Vec<Volume>> {
        unreachable!("the selector is an ID")
    }

    fn detach(
        &self,
        _: &VolumeId,
        _: &str,
        _: DetachMode,
        _: Deadline,
    ) -> CloudResult<Option<Operation>> {
        unreachable!("a wait changes nothing")
    }

    fn set_tags(&self, _: &VolumeId, _: &Tags, _: Deadline) -> CloudResult<()> {
        unreachable!("a wait changes nothing")
    }

    fn remove_tags(&self, _: &VolumeId, _: &[String], _: Deadline) -> CloudResult<()> {
        unreachable!("a wait changes nothing")
    }
}

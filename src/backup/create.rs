//! The steps of `snapshot create`.

use std::time::Duration;

use super::branch::History;
use super::copies::OtherRegion;
use super::members::{Member, Members};
use super::premises::Premises;
use super::selection::outlast_lag;
use super::taking::{self, Purpose, Taker};
use super::{lock, moments, retention, room};
use crate::acquire::refusals::condition;
use crate::clock::Took;
use crate::cloud::{Cloud, DESCRIPTION_LAG, Fault, Snapshot, SnapshotState};
use crate::config::{BackupSettings, VolumeSpec};
use crate::error::{Error, Exit, Result};
use crate::sets::SnapshotSet;
use crate::state::sets::{Label, member_key};
use crate::wait::{Polling, Wait};

/// When a command that takes snapshots returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SnapshotWait {
    /// Once their point in time is fixed.
    UntilStarted,
    UntilComplete,
}

/// What `snapshot create` is asked for.
pub struct SetRequest<'a> {
    pub settings: &'a BackupSettings,
    /// A run that does not wait leaves the copy and the pruning to a later one.
    pub wait: SnapshotWait,
}

/// What `snapshot create` has done.
pub struct TakenSet {
    pub set: SnapshotSet,
    /// `None` unless the file systems are known to have been frozen at its moment.
    pub frozen_for: Option<Duration>,
    /// Its snapshots in the other region.
    pub copies: Vec<Snapshot>,
    /// The names of the sets that retention has deleted in this region.
    pub deleted: Vec<String>,
}

/// Whatever fails after the set is taken leaves it as it is, and then no more sets are deleted.
pub fn take_set(
    cloud: Cloud<'_>,
    premises: &dyn Premises,
    specs: &[VolumeSpec],
    request: &SetRequest<'_>,
) -> Result<TakenSet> {
    let settings = request.settings;
    if settings.lock_days.is_some() || settings.copy_to.is_some() {
        cloud.call(|provider, _| provider.safekeeping().map(drop))?;
    }
    let (members, history) = survey(cloud, premises, specs)?;
    let mut label = match &history {
        Ok(history) => history.label.clone(),
        Err(_) => History::without_past(&members).label,
    };
    label.may_expire = settings.keep.is_set();
    label.wants_lock = settings.lock_days.is_some();
    label.wants_copy = settings.copy_to.is_some();
    label.is_in_doubt = members
        .0
        .iter()
        .any(|member| member.presence.doubt.is_some());

    let deleted_early = match &history {
        Ok(history) if !label.is_in_doubt && request.wait == SnapshotWait::UntilComplete => {
            let rehearsal = || rehearse(cloud, premises, &members, settings.freeze_limit());
            room::make(cloud, &members, history, settings.keep, &rehearsal)?
        }
        _ => Vec::new(),
    };
    let mut taken = take(cloud, premises, &members, label, settings.freeze_limit())?;
    taken.deleted = deleted_early;
    let locked = lock::set(cloud, &taken.set, settings.lock_days);
    await_members(cloud, &mut taken.set, request.wait).inspect_err(|_| lock::mention(&locked))?;
    let outcome = if taken.deleted.is_empty() {
        "is taken, and no set was deleted"
    } else {
        "is taken, and no set was pruned after it"
    };
    let place = format!("{} {outcome}", taken.set.name);
    let at_place = |error: Error| error.at(&place);
    members.refuse_untagged(&taken.set).map_err(at_place)?;
    if request.wait == SnapshotWait::UntilStarted {
        return locked.map(|()| taken).map_err(at_place);
    }

    let history = history.map_err(at_place)?;
    let mut own = history.own_sets(&history.catalog);
    own.retain(|set| set.rank() < taken.set.rank() && !taken.deleted.contains(&set.name));
    let locked = locked.and_then(|()| lock::catch_up(cloud, &own, settings.lock_days));
    own.insert(0, &taken.set);
    let elsewhere = copy(cloud, settings, &history, &own)
        .inspect_err(|_| lock::mention(&locked))
        .map_err(at_place)?;
    locked.map_err(at_place)?;
    if let Some(region) = &elsewhere {
        taken.copies = region.copies_of(&taken.set.name);
    }

    if !taken.set.label.is_in_doubt {
        let pruned = retention::prune(cloud, &own, settings, "")?;
        taken.deleted.extend(pruned);
        elsewhere.map_or(Ok(()), |region| region.prune(&history, &taken.set))?;
    } else if settings.keep.is_set() {
        log::warn!("no set is deleted while that is in doubt");
    }
    Ok(taken)
}

/// A member that has failed already is reported even by a run that does not wait.
fn await_members(cloud: Cloud<'_>, set: &mut SnapshotSet, wait: SnapshotWait) -> Result<()> {
    let at_timeout = "It goes on without volinit, and no set was pruned";
    for member in &mut set.members {
        if wait == SnapshotWait::UntilComplete || member.state == SnapshotState::Failed {
            *member = taking::await_completion(cloud, member.clone(), at_timeout, &|| Ok(()))?;
        }
    }
    Ok(())
}

/// `None` without `copy-to`.
fn copy<'a>(
    cloud: Cloud<'a>,
    settings: &'a BackupSettings,
    history: &History,
    sets: &[&SnapshotSet],
) -> Result<Option<OtherRegion<'a>>> {
    let region = OtherRegion::open(cloud, settings)?;
    region.map(|region| region.fill(history, sets)).transpose()
}

/// A history that cannot be had is no reason to go without a backup, so its error waits.
fn survey<'a>(
    cloud: Cloud<'_>,
    premises: &dyn Premises,
    specs: &'a [VolumeSpec],
) -> Result<(Members<'a>, Result<History>)> {
    let (members, history) = outlast_lag(cloud, &mut || {
        let members = Members::choose(cloud, premises, specs)?;
        let history = History::of(cloud.retrying_for(DESCRIPTION_LAG), &members);
        let catalog = history.as_ref().ok().map(|known| &known.catalog);
        let refusal = moments::mismatch(cloud, premises, &members, catalog)?;
        Ok(
            match refusal.filter(|refusal| !specs[0].accepted.covers(refusal)) {
                Some(refusal) => Err(Wait::new(
                    Exit::Refused,
                    refusal.what(),
                    refusal.advice().unwrap_or_default(),
                )),
                None => Ok((members, history)),
            },
        )
    })?;
    for Member {
        volume, presence, ..
    } in &members.0
    {
        if let Some(doubt) = &presence.doubt {
            log::warn!(
                "{} may not be the volume that the service uses: {doubt}",
                volume.id
            );
        }
    }
    Ok((members, history))
}

/// Fails where `take` would before it asks the cloud for a snapshot, as on a frozen or a dead file system.
fn rehearse(
    cloud: Cloud<'_>,
    premises: &dyn Premises,
    members: &Members<'_>,
    freeze_limit: Option<Duration>,
) -> Result<()> {
    let Some(limit) = freeze_limit else {
        return Ok(());
    };
    let volumes = members.volumes();
    if volumes.len() > 1 && taking::joint_call(cloud, &volumes)?.is_none() {
        check_one_moment(members, false, true)?;
        moments::refuse_unless_at_rest(cloud, premises, members)?;
    }
    if let Some(frozen) = premises.freeze(&volumes, limit)? {
        frozen.thaw();
    }
    Ok(())
}

fn take(
    cloud: Cloud<'_>,
    premises: &dyn Premises,
    members: &Members<'_>,
    label: Label,
    freeze_limit: Option<Duration>,
) -> Result<TakenSet> {
    let (volumes, scope) = (members.volumes(), members.scope());
    let purpose = Purpose::Set {
        scope: &scope,
        label: &label,
    };
    let mut taker = Taker::new(cloud, premises, &volumes, purpose, freeze_limit)?;
    let freezes = freeze_limit.is_some();
    let mut taken = take_one_moment(cloud, premises, members, &taker, freezes);
    // Without a freeze, only the joint call shows one moment.
    if let Err(refusal) = &taken
        && freezes
        && taker.fall_back()
    {
        log::warn!("trying one call for each volume: {}", refusal.what());
        taken = take_one_moment(cloud, premises, members, &taker, freezes);
    }
    let taking::Taken {
        mut snapshots,
        frozen_for,
    } = taken?;

    let moment = snapshots
        .iter()
        .filter_map(|snapshot| snapshot.created)
        .min();
    for (snapshot, member) in snapshots.iter_mut().zip(&members.0) {
        let own = Label {
            member: member_key(&member.volume.id),
            selector: member.subject.key.clone(),
            moment,
            may_be_torn: may_be_torn(members, taker.is_one_call(), freezes),
            ..label.clone()
        };
        seal(cloud, snapshot, &own)?;
    }
    let set = SnapshotSet::among(snapshots).remove(0);
    match frozen_for {
        Some(time) => log::info!("took {}, frozen for {}", set.name, Took(time)),
        None => log::info!("took {}", set.name),
    }
    Ok(TakenSet {
        set,
        frozen_for,
        copies: Vec::new(),
        deleted: Vec::new(),
    })
}

fn take_one_moment(
    cloud: Cloud<'_>,
    premises: &dyn Premises,
    members: &Members<'_>,
    taker: &Taker<'_>,
    freezes: bool,
) -> Result<taking::Taken> {
    check_one_moment(members, taker.is_one_call(), freezes)?;
    if !freezes || taker.is_one_call() {
        return taker.take();
    }
    let taken = taker.take_if(&|| moments::refuse_unless_at_rest(cloud, premises, members))?;
    moments::confirm_at_rest(cloud, premises, members, taken.frozen_for.is_some())
        .inspect_err(|_| taker.discard(&taken.snapshots))?;
    Ok(taken)
}

fn may_be_torn(members: &Members<'_>, is_one_call: bool, freezes: bool) -> bool {
    let is_in_use = members
        .0
        .iter()
        .any(|member| !member.volume.attachments.is_empty());
    !freezes && is_in_use && !is_one_call
}

/// With one call, the cloud itself keeps the members together.
fn check_one_moment(members: &Members<'_>, is_one_call: bool, freezes: bool) -> Result<()> {
    if may_be_torn(members, is_one_call, freezes) {
        log::warn!(
            "without a freeze, these snapshots show different moments unless the service is stopped"
        );
    }
    let beyond = members
        .0
        .iter()
        .find(|member| member.presence.is_beyond_freezing);
    let Some(member) = beyond.filter(|_| freezes) else {
        return Ok(());
    };
    let what = format!(
        "{} and cannot be frozen from here",
        condition(&member.volume)
    );
    if is_one_call {
        log::warn!("{what}; the set is as after a power cut");
        return Ok(());
    }
    Err(Error::refused(format!(
        "{what}, so the snapshots would show different moments"
    ))
    .fix("Run this where it is mounted, or stop the service and give --no-freeze"))
}

fn seal(cloud: Cloud<'_>, snapshot: &mut Snapshot, label: &Label) -> Result<()> {
    let tag = label.tag();
    let mut waiter = cloud.within(DESCRIPTION_LAG).waiter(Polling::Command);
    loop {
        match cloud
            .call(|provider, deadline| provider.snapshots()?.set_tags(&snapshot.id, &tag, deadline))
        {
            // A new snapshot can be unknown for a moment.
            Err(error) if error.fault() == Fault::NotFound && waiter.pause() => {}
            sealed => break sealed?,
        }
    }
    snapshot.tags.extend(tag);
    Ok(())
}

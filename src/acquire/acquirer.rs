//! The three ways to get a volume's disk: from the cloud, from the record, or by waiting for it.

use super::claim::Claim;
use super::detach::detach_and_wait;
use super::discover::{Candidates, Purpose, Target, discover};
use super::external::{ExternalVolume, cloud_for};
use super::hold::{Defeat, Hold};
use super::host::{self, ThisMachine};
use super::in_flight;
use super::kops::KopsNode;
use super::remembered::Remembered;
use super::taken::refuse_taken_mount_point;
use super::{Origin, history, standby};
use crate::clock::Timings;
use crate::cloud::{DetachMode, InstanceQuery, Node, Volume};
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{self, Device, VolumeHistory};
use crate::error::{Error, Exit, Result};
use crate::identity::{Locator, VolumeId};
use crate::state::intent::{IntentFile, IntentStore};
use crate::state::record::RecordKey;

/// A volume whose disk is here. All that follows is the same, however it came.
pub struct Attached {
    pub volume: Volume,
    pub device: Device,
    pub history: VolumeHistory,
    /// The record that this mount belongs in.
    pub key: RecordKey,
    pub kops: Option<KopsNode>,
    /// Set until [`Acquirer::wait_out_hold`] has cleared a new volume for use.
    hold: Option<Hold>,
    /// Whether the cloud describes it, and its disk was here before this run could bring it.
    was_here_before: bool,
}

/// Gets one volume, and remembers what it would take to undo that.
pub(crate) struct Acquirer<'a> {
    context: &'a Context,
    spec: &'a VolumeSpec,
    requested: Option<RequestedAttachment>,
    /// Set from a lost hold until the next claim, which gives the volume up.
    defeat: Option<Defeat>,
    /// Set from a refusal of a disk that is being detached until that disk has gone.
    departing: Option<(VolumeId, Locator)>,
    must_start_again: bool,
}

/// An attachment that this run asked for and has not lost.
pub(crate) struct RequestedAttachment {
    pub volume: VolumeId,
    instance: String,
    has_arrived: bool,
}

impl<'a> Acquirer<'a> {
    pub(crate) fn new(context: &'a Context, spec: &'a VolumeSpec) -> Self {
        Self {
            context,
            spec,
            requested: None,
            defeat: None,
            departing: None,
            must_start_again: false,
        }
    }

    /// Waits for the target's disk until the deadline.
    pub(crate) fn acquire(
        &mut self,
        target: Target<'_>,
        timings: &mut Timings,
    ) -> Result<Attached> {
        let attached = match target {
            Target::FromCloud(candidates) => self.claim_own(*candidates, timings)?,
            Target::FromRecord(remembered) => recall(self.context, *remembered),
            Target::External => self.await_external()?,
        };
        standby::give_way(cloud_for(self.context.cloud(), self.spec))?;
        let id = &attached.volume.id;
        let device = attached.device.path().display();
        if attached.history.origin == Origin::FromRecord {
            log::info!("found {id} as {device} ({})", timings.finish("find"));
        } else {
            log::info!(
                "{id} is attached as {device} ({})",
                timings.finish("attach")
            );
        }
        Ok(attached)
    }

    /// Must follow the volume's lock, which a detach holds. Fails if the disk is about to go; see [`Self::next_target`].
    pub(crate) fn refuse_departing(&mut self, attached: &Attached) -> Result<()> {
        let (cloud, id) = (self.context.cloud(), &attached.volume.id);
        // A volume that is mounted already loses nothing by staying so.
        if attached.was_here_before && !disk::is_mounted(&attached.device)? {
            in_flight::note_others_detach(cloud, id);
        }
        let Some(id) = in_flight::departing(cloud, id) else {
            return Ok(());
        };
        let locator = host::locator(
            cloud_for(cloud, self.spec),
            &attached.volume,
            &attached.key.instance,
            self.spec.selector.device_path(),
        );
        self.departing = Some((id.clone(), locator));
        self.must_start_again = true;
        Err(Error::new(Exit::Unavailable, format!("{id} is being detached")).fix("Run it again"))
    }

    /// Must precede the mount. Fails if a new volume has lost to a duplicate; see [`Self::next_target`].
    pub(crate) fn wait_out_hold(
        &mut self,
        attached: &mut Attached,
        timings: &mut Timings,
    ) -> Result<()> {
        let Some(hold) = attached.hold.take() else {
            return Ok(());
        };
        self.defeat = hold.wait_out(self.context.cloud(), self.spec, &mut attached.volume)?;
        timings.finish("hold");
        if self.defeat.is_some() {
            self.must_start_again = true;
            let what = format!("{} has lost a race to a duplicate", attached.volume.id);
            return Err(Error::new(Exit::Unavailable, what).fix("Run it again"));
        }
        Ok(())
    }

    /// Where to start again, if the last volume lost in its hold or was being detached.
    pub(crate) fn next_target(&mut self) -> Result<Option<Target<'a>>> {
        if !std::mem::take(&mut self.must_start_again) {
            return Ok(None);
        }
        let cloud = self.context.cloud();
        if let Some((id, locator)) = self.departing.take() {
            in_flight::await_departure(cloud, &id, &locator)?;
        }
        Ok(discover(self.context, cloud, self.spec, Purpose::BringUp)?.pop())
    }

    /// While a pool's node finds its own volume held, it may take another that turns out to be blank.
    /// That one may not be formatted, so the node gives it back and waits for its own.
    fn claim_own(&mut self, candidates: Candidates<'_>, timings: &mut Timings) -> Result<Attached> {
        refuse_taken_mount_point(self.context, self.spec, &candidates)?;
        let own = candidates.search.last_mount.volume().cloned();
        let Some(own) =
            own.filter(|own| self.spec.selector.pool && candidates.matches.find(own).is_some())
        else {
            return self.claim(candidates, timings);
        };
        let mut narrowed = candidates.clone();
        let attached = self.claim(candidates, timings)?;
        if attached.volume.id == own
            || !matches!(
                disk::peek(&attached.device, &self.spec.disk)?,
                disk::Outermost::Nothing
            )
        {
            return Ok(attached);
        }
        let Attached { volume, device, .. } = attached;
        drop(device);
        log::info!("{} has no file system, so going back to {own}", volume.id);
        let stand_in = RequestedAttachment {
            volume: volume.id.clone(),
            instance: narrowed.node.id.clone(),
            has_arrived: true,
        };
        if let Err(error) = self.undo(&stand_in, Some(&volume)) {
            log::warn!("{} stays attached: {error}", volume.id);
        }
        IntentFile::new(&narrowed.key).clear();
        narrowed.matches.volumes.retain(|volume| volume.id == own);
        narrowed.search.only = Some(own);
        self.claim(narrowed, timings)
    }

    fn claim(&mut self, candidates: Candidates<'_>, timings: &mut Timings) -> Result<Attached> {
        let cloud = self.context.cloud();
        let Candidates {
            node,
            key,
            mut kops,
            search,
            matches,
        } = candidates;
        if let Some(kops) = &mut kops
            && kops.private_ip.is_none()
        {
            kops.private_ip = self.look_up_private_ip(&node);
        }
        let mut machine = ThisMachine::new(self.context, self.spec, &node.id);
        let intents = IntentFile::new(&key);
        let list_lag = self.context.list_lag;
        let mut claim = Claim::new(cloud, self.spec, &node.id, search, &intents, list_lag);
        let outcome = match self.defeat.take() {
            Some(defeat) => claim.run_after(&defeat, &mut machine, timings),
            None => claim.run(&mut machine, matches, timings),
        };
        self.requested = claim.requested.map(|volume| RequestedAttachment {
            volume,
            instance: node.id.clone(),
            has_arrived: outcome.is_ok(),
        });
        let mut claimed = outcome?;
        host::note_name(&mut claimed.volume, &node.id, &claimed.device);
        let history = history::of(
            self.context,
            &key,
            &claimed.volume,
            Origin::Described,
            claimed.contested,
        );
        Ok(Attached {
            volume: claimed.volume,
            device: claimed.device,
            history,
            key,
            kops,
            hold: claimed.hold,
            was_here_before: !claimed.is_newly_attached,
        })
    }

    fn await_external(&self) -> Result<Attached> {
        let (external, device) = ExternalVolume::wait(self.context.cloud(), self.spec)?;
        let key = RecordKey::new(&external.instance, &self.spec.selector, None);
        let history = history::of(self.context, &key, &external.volume, external.origin, None);
        Ok(Attached {
            volume: external.into_volume_on(&device)?,
            device,
            history,
            key,
            kops: None,
            hold: None,
            was_here_before: false,
        })
    }

    fn look_up_private_ip(&self, node: &Node) -> Option<String> {
        let query = InstanceQuery::Named(std::slice::from_ref(&node.id));
        let mut found = self
            .context
            .cloud()
            .try_once(|provider, deadline| provider.account()?.instances(query, deadline))?;
        found.pop()?.private_ip
    }

    fn find_device(&self, volume: &Volume, instance: &str) -> Result<Option<Device>> {
        host::find_device(
            self.context.cloud(),
            volume,
            instance,
            self.spec.selector.device_path(),
        )
    }

    /// The attachment that this run made, or may have.
    pub(crate) fn requested(&self) -> Option<&RequestedAttachment> {
        self.requested.as_ref()
    }

    /// Unmounts and detaches the volume. `known` is its description, if one was had.
    /// Returns its description afterwards.
    pub(crate) fn undo(
        &self,
        requested: &RequestedAttachment,
        known: Option<&Volume>,
    ) -> Result<Option<Volume>> {
        let RequestedAttachment {
            volume: id,
            instance,
            has_arrived,
        } = requested;
        if !has_arrived {
            in_flight::await_arrival(self.context.cloud().for_clean_up(), id)?;
        }
        let volume = known
            .cloned()
            .unwrap_or_else(|| Volume::undescribed(id.clone()));
        if let Some(device) = self.find_device(&volume, instance)? {
            disk::unmount_all(&device, self.context.site().deadline)?;
        }
        let cloud = self.context.cloud().for_clean_up();
        detach_and_wait(cloud, id, instance, DetachMode::Orderly)
    }
}

fn recall(context: &Context, Remembered { record, device }: Remembered) -> Attached {
    let (volume, key) = (record.to_volume(), record.key());
    Attached {
        history: history::of(context, &key, &volume, Origin::FromRecord, None),
        volume,
        device,
        key,
        kops: KopsNode::from_record(&record),
        hold: None,
        was_here_before: false,
    }
}

//! The step of `up` that points the volume's addresses at this node.

use crate::acquire::{self, Attached, Origin, Target, host, standby};
use crate::address::{self, Pointer, Wanted};
use crate::commands::down::published_record;
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{self, Plan};
use crate::error::{Error, Exit, Result};
use crate::state::publication::{self, Publication};
use crate::state::record::Record;

/// While a volume was away, another node may have taken its addresses.
pub(super) fn forget_if_volume_left(context: &Context, spec: &VolumeSpec) {
    if spec.addresses.is_empty() {
        return;
    }
    for record in context
        .ledger
        .records(None)
        .for_selector(spec.selector.key())
    {
        if record.published.is_some() && acquire::device_of(context, spec, record).is_none() {
            context.ledger.unpublish(record);
        }
    }
}

/// As far as the volume is known before it is attached, a tag that does not fit is refused with nothing changed.
pub(super) fn check_tags(context: &Context, spec: &VolumeSpec, target: &Target<'_>) -> Result<()> {
    let Target::FromCloud(candidates) = target else {
        return Ok(());
    };
    let wanted = match &candidates.matches.volumes[..] {
        [volume] => Wanted::of(&spec.addresses, volume)?,
        _ => Some(Wanted::by_selector(
            &spec.addresses,
            &candidates.search.tags,
        )),
    };
    match wanted {
        Some(wanted) if published_record(context, spec).is_none() => {
            address::refuse_foreign(context.cloud(), &wanted)
        }
        _ => Ok(()),
    }
}

/// The volume's addresses. `--no-attach` may have gone on without the tags that they need.
pub(super) fn wanted(
    context: &Context,
    spec: &VolumeSpec,
    attached: &mut Attached,
) -> Result<Option<Wanted>> {
    if attached.history.origin == Origin::Undescribed
        && Wanted::of(&spec.addresses, &attached.volume).is_err()
    {
        let described = match record_of(context, attached) {
            Some(record) if record.published.is_some() => Some(record.to_volume()),
            _ => context.cloud().describe(&attached.volume.id)?,
        };
        attached.volume.tags = described.map(|volume| volume.tags).unwrap_or_default();
    }
    Wanted::of(&spec.addresses, &attached.volume).map_err(|error| error.with_exit(Exit::Refused))
}

fn record_of(context: &Context, attached: &Attached) -> Option<Record> {
    let record = context.ledger.get(&attached.key)?;
    Some(Record::clone(&record)).filter(|record| record.volume == attached.volume.id)
}

/// What this node published for this very volume, if that still holds.
pub(super) fn earlier(
    context: &Context,
    spec: &VolumeSpec,
    attached: &Attached,
) -> Option<Publication> {
    if spec.addresses.is_empty() {
        return None;
    }
    let record = record_of(context, attached)?;
    let mut private_ip = None;
    if attached.history.origin == Origin::Described {
        private_ip = context.cloud().node().ok()?.private_ip;
    }
    record
        .published
        .filter(|published| published.still_holds(&spec.addresses, private_ip.as_deref()))
}

/// A mounted volume whose addresses are to lead here.
pub(super) struct Publishing<'a> {
    pub context: &'a Context,
    pub spec: &'a VolumeSpec,
    pub attached: &'a Attached,
    pub plan: &'a Plan,
    pub wanted: &'a Wanted,
}

impl Publishing<'_> {
    /// Keeps `record` true at every moment, since a reboot without the cloud goes by it.
    pub(super) fn run(&self, mut record: Record) -> Result<Publication> {
        let (cloud, ledger) = (self.context.cloud(), &self.context.ledger);
        if let Some(earlier) = record.published.take() {
            if self.attached.history.origin == Origin::FromRecord {
                return address::resume(cloud, earlier);
            }
            if let Some(confirmed) = address::confirm(cloud, self.wanted, earlier)? {
                return Ok(confirmed);
            }
            ledger.save(&record);
        }
        if self.attached.history.origin == Origin::FromRecord {
            return Err(Error::new(
                Exit::Cloud,
                "the addresses are not published, and the cloud is out of reach",
            )
            .fix("Run it again"));
        }
        publication::announce(&record.volume, &self.spec.addresses, cloud.deadline);
        let pointer = Pointer {
            cloud,
            check_lock: &|| self.check_lock(),
        };
        let publication = address::publish(&pointer, self.wanted)?;
        record.published = Some(publication.clone());
        ledger.save(&record);
        Ok(publication)
    }

    fn check_lock(&self) -> Result<()> {
        standby::give_way(self.context.cloud())?;
        let Attached {
            volume,
            key,
            device,
            ..
        } = self.attached;
        let found = host::find_device(
            self.context.cloud(),
            volume,
            &key.instance,
            self.spec.selector.device_path(),
        )?;
        if found.is_none_or(|found| found.path() != device.path()) {
            return Err(Error::new(
                Exit::Unavailable,
                format!(
                    "{} has left this node, so its addresses stay as they are",
                    volume.id
                ),
            )
            .fix("Run `volinit down`, and see who detached it"));
        }
        disk::verify(device, self.plan, self.context.site())
    }
}

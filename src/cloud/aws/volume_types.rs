//! What each EBS volume type allows. A type not listed here is left to EC2 to judge.

use std::ops::RangeInclusive;

use crate::cloud::VolumeOptions;

pub(crate) const DEFAULT: &str = "gp3";

/// What one type allows. A range of `None` means that the type does not take that setting.
struct TypeLimits {
    name: &'static str,
    gib: RangeInclusive<u64>,
    iops: Option<RangeInclusive<u64>>,
    iops_per_gib: Option<u64>,
    needs_iops: bool,
    throughput: Option<RangeInclusive<u64>>,
}

const fn fixed(name: &'static str, gib: RangeInclusive<u64>) -> TypeLimits {
    TypeLimits {
        name,
        gib,
        iops: None,
        iops_per_gib: None,
        needs_iops: false,
        throughput: None,
    }
}

const fn general(name: &'static str, least_iops: u64, iops_per_gib: Option<u64>) -> TypeLimits {
    let iops = Some(least_iops..=80_000);
    TypeLimits {
        name,
        gib: 1..=65_536,
        iops,
        iops_per_gib,
        needs_iops: false,
        throughput: Some(125..=2000),
    }
}

const fn provisioned(
    name: &'static str,
    most_gib: u64,
    most_iops: u64,
    iops_per_gib: Option<u64>,
) -> TypeLimits {
    TypeLimits {
        name,
        gib: 4..=most_gib,
        iops: Some(100..=most_iops),
        iops_per_gib,
        needs_iops: true,
        throughput: None,
    }
}

static TYPES: [TypeLimits; 9] = [
    general("gp3", 3000, Some(500)),
    general("gp3a", 1000, None),
    provisioned("io1", 16_384, 64_000, Some(50)),
    provisioned("io2", 65_536, 256_000, Some(1000)),
    provisioned("io2a", 65_536, 256_000, None),
    fixed("gp2", 1..=16_384),
    fixed("st1", 125..=16_384),
    fixed("sc1", 125..=16_384),
    fixed("standard", 1..=1024),
];

impl TypeLimits {
    fn of(options: &VolumeOptions) -> Option<&'static Self> {
        TYPES
            .iter()
            .find(|limits| limits.name == options.volume_type.as_deref().unwrap_or(DEFAULT))
    }

    /// The IOPS that a volume of this size can have. The type's minimum is allowed at any size.
    fn iops_at(&self, size_gib: Option<u64>) -> Option<RangeInclusive<u64>> {
        let (least, most) = self.iops.clone()?.into_inner();
        match self.iops_per_gib.zip(size_gib) {
            Some((ratio, size)) => Some(least..=ratio.saturating_mul(size).clamp(least, most)),
            None => Some(least..=most),
        }
    }

    fn check_range(
        &self,
        flag: &str,
        value: Option<u64>,
        range: Option<RangeInclusive<u64>>,
        unit: &str,
    ) -> Result<(), String> {
        let name = self.name;
        let Some(value) = value else { return Ok(()) };
        let Some(range) = range else {
            return Err(format!(
                "{name} volumes take no {flag}; leave it out, or choose another --volume-type"
            ));
        };
        if !range.contains(&value) {
            return Err(format!(
                "{flag} is {value}, but this {name} volume takes {} to {} {unit}",
                range.start(),
                range.end()
            ));
        }
        Ok(())
    }
}

pub(crate) fn check(options: &VolumeOptions) -> Result<(), String> {
    let Some(limits) = TypeLimits::of(options) else {
        return Ok(());
    };
    let any_ratio = if limits.iops.is_some() {
        Some(1..=u64::MAX)
    } else {
        None
    };
    limits.check_range("--size", options.size_gib, Some(limits.gib.clone()), "GiB")?;
    limits.check_range(
        "--iops",
        options.iops,
        limits.iops_at(options.size_gib),
        "IOPS",
    )?;
    limits.check_range("--iops-per-gib", options.iops_per_gib, any_ratio, "")?;
    limits.check_range(
        "--throughput",
        options.throughput,
        limits.throughput.clone(),
        "MiB/s",
    )?;
    if limits.needs_iops && options.iops.is_none() && options.iops_per_gib.is_none() {
        return Err(format!(
            "{} volumes need --iops or --iops-per-gib",
            limits.name
        ));
    }
    if limits.name == "gp3"
        && options
            .throughput
            .is_some_and(|speed| speed * 4 > iops(options).unwrap_or(3000))
    {
        return Err(
            "gp3 gives at most 1 MiB/s for every 4 IOPS; raise --iops, or lower --throughput"
                .into(),
        );
    }
    Ok(())
}

/// The IOPS to ask for. A ratio is clamped to what the type allows.
pub(crate) fn iops(options: &VolumeOptions) -> Option<u64> {
    if options.iops.is_some() {
        return options.iops;
    }
    let wanted = options.iops_per_gib?.saturating_mul(options.size_gib?);
    match TypeLimits::of(options).and_then(|limits| limits.iops_at(options.size_gib)) {
        Some(range) => Some(wanted.clamp(*range.start(), *range.end())),
        None => Some(wanted),
    }
}

pub(crate) fn takes_iops(volume_type: &str) -> bool {
    TYPES
        .iter()
        .find(|limits| limits.name == volume_type)
        .is_none_or(|limits| limits.iops.is_some())
}

pub(crate) fn takes_throughput(volume_type: &str) -> bool {
    TYPES
        .iter()
        .find(|limits| limits.name == volume_type)
        .is_none_or(|limits| limits.throughput.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(volume_type: &str, size_gib: u64) -> VolumeOptions {
        VolumeOptions {
            volume_type: Some(volume_type.into()),
            size_gib: Some(size_gib),
            ..VolumeOptions::default()
        }
    }

    #[test]
    fn a_ratio_is_clamped_to_the_type() {
        for (name, size, ratio, expected) in [
            ("io1", 4, 1, 100),
            ("io1", 10, 99, 500),
            ("io1", 10_000, 50, 64_000),
            ("gp3", 1, 900, 3000),
            ("new", 2, 7, 14),
        ] {
            assert_eq!(
                iops(&VolumeOptions {
                    iops_per_gib: Some(ratio),
                    ..options(name, size)
                }),
                Some(expected)
            );
        }
    }

    #[test]
    fn what_ec2_would_refuse_is_refused_first() {
        assert!(
            check(&options("st1", 10))
                .unwrap_err()
                .contains("125 to 16384")
        );
        assert!(
            check(&options("io2", 10))
                .unwrap_err()
                .contains("need --iops")
        );
        assert!(
            check(&VolumeOptions {
                iops: Some(100),
                ..options("gp2", 10)
            })
            .unwrap_err()
            .contains("no --iops")
        );
        assert!(
            check(&VolumeOptions {
                throughput: Some(751),
                ..options("gp3", 10)
            })
            .is_err()
        );
        assert_eq!(
            check(&VolumeOptions {
                throughput: Some(750),
                ..options("gp3", 10)
            }),
            Ok(())
        );
    }
}

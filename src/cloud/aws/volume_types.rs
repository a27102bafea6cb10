//! Which settings each EBS volume type takes. Their limits rise, so EC2 judges the values.

use crate::cloud::VolumeOptions;

const DEFAULT: &str = "gp3";

/// For each type: the least and the most IOPS, and the most for each GiB.
const IOPS_RANGES: [(&str, u64, u64, u64); 5] = [
    ("gp3", 3000, 80_000, 500),
    ("gp3a", 1000, 80_000, u64::MAX),
    ("io1", 100, 64_000, 50),
    ("io2", 100, 256_000, 1000),
    ("io2a", 100, 256_000, u64::MAX),
];

pub(crate) fn of(options: &VolumeOptions) -> &str {
    options.volume_type.as_deref().unwrap_or(DEFAULT)
}

pub(crate) fn takes_iops(volume_type: &str) -> bool {
    !matches!(volume_type, "gp2" | "st1" | "sc1" | "standard")
}

pub(crate) fn takes_throughput(volume_type: &str) -> bool {
    takes_iops(volume_type) && !matches!(volume_type, "io1" | "io2" | "io2a")
}

/// Refuses a setting that the request would leave out, and that EC2 therefore cannot judge.
pub(crate) fn check(options: &VolumeOptions) -> Result<(), String> {
    let name = of(options);
    let flag = if options.iops.is_some() && !takes_iops(name) {
        "--iops"
    } else if options.iops_per_gib.is_some() && !takes_iops(name) {
        "--iops-per-gib"
    } else if options.throughput.is_some() && !takes_throughput(name) {
        "--throughput"
    } else {
        return Ok(());
    };
    Err(format!(
        "{name} volumes take no {flag}; leave it out, or choose another --volume-type"
    ))
}

/// The IOPS to ask for. A ratio is clamped to what the type allows.
pub(crate) fn iops(options: &VolumeOptions) -> Option<u64> {
    if options.iops.is_some() {
        return options.iops;
    }
    let (ratio, size_gib) = (options.iops_per_gib?, options.size_gib?);
    match IOPS_RANGES.iter().find(|(name, ..)| *name == of(options)) {
        Some(&(_, least, most, most_per_gib)) => {
            let wanted = ratio.min(most_per_gib).saturating_mul(size_gib);
            Some(wanted.clamp(least, most))
        }
        None => Some(ratio.saturating_mul(size_gib)),
    }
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
    fn only_a_setting_that_the_type_lacks_is_refused() {
        let with_iops = |name| VolumeOptions {
            iops: Some(1_000_000),
            ..options(name, 1_000_000)
        };
        assert!(check(&with_iops("gp2")).unwrap_err().contains("no --iops"));
        assert_eq!(check(&with_iops("gp3")), Ok(()));
        assert_eq!(check(&with_iops("new")), Ok(()));
    }
}

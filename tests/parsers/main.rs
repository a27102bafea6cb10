//! A quick, seeded slice of the fuzz targets: their seeds, and blind mutations of those.

mod checks;

use std::fs;
use std::panic::catch_unwind;
use std::path::Path;

use fastrand::Rng;

const MUTANTS: usize = 3000;
const PUNCTUATION: &[u8] = b"\0\x01\x7f\x80\xff\n\r\t \"'\\$`%*?=,:;#/.-|<>[]{}&019";

fn seeds(target: &str) -> Vec<Vec<u8>> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/parsers/seeds")
        .join(target);
    let names = volinit::testing::names_in(&directory).unwrap();
    names
        .iter()
        .map(|name| fs::read(directory.join(name)).unwrap())
        .collect()
}

fn mutate(rng: &mut Rng, input: &mut Vec<u8>, donor: &[u8]) {
    let at = rng.usize(..=input.len());
    let end = (at + rng.usize(..24)).min(input.len());
    let from = rng.usize(..donor.len());
    let byte = *rng.choice(PUNCTUATION).unwrap();
    match rng.u8(..6) {
        0 => input.insert(at, byte),
        1 => drop(input.drain(at..end)),
        2 => drop(input.splice(at..at, donor[from..].iter().copied().take(rng.usize(..40)))),
        3 => input[at..end].fill(byte),
        _ => input[at..end]
            .iter_mut()
            .take(1)
            .for_each(|old| *old = byte),
    }
}

fn run(target: &str) {
    let (check, seeds, mut rng) = (checks::named(target), seeds(target), Rng::with_seed(1));
    assert!(
        seeds.iter().all(|seed| check(seed)),
        "a seed is not understood"
    );
    let mut understood = 0;
    for _ in 0..MUTANTS {
        let mut input = rng.choice(&seeds).unwrap().clone();
        for _ in 0..rng.u8(1..4) {
            let donor = rng.choice(&seeds).unwrap();
            mutate(&mut rng, &mut input, donor);
        }
        let outcome = catch_unwind(|| check(&input));
        understood += usize::from(
            outcome.unwrap_or_else(|_| panic!("the input was {}", input.escape_ascii())),
        );
    }
    assert!(
        understood > MUTANTS / 20,
        "only {understood} inputs got past the first checks"
    );
}

macro_rules! targets {
    ($($name:ident),+) => {$(
        #[test]
        fn $name() {
            run(stringify!($name));
        }
    )+};
}

targets!(superblocks, mounts, tags, labels, cmdline, config, replies);

/// A seed that its parser turned down would leave most of the check unused.
#[test]
fn the_seeds_of_hetzner_and_google_are_read() {
    let mut read = (0, 0);
    for seed in seeds("replies") {
        let body = String::from_utf8(seed).unwrap();
        let json = serde_json::from_str(&body).unwrap_or_default();
        read.0 += checks::hetzner::check(&json);
        read.1 += checks::gce::check(&body, &json);
    }
    assert_eq!(read, (7, 7));
}

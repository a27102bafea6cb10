//! What an initramfs must carry to open LUKS. A key file is never among it: that is read from the new root.

use std::env;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The kernel loads a cipher by name, so no module depends on these. The last are for volumes that others made.
const CIPHERS: &str = "xts ecb aes_generic aesni-intel aes-ce-blk aes-neon-bs algif_skcipher \
    cbc essiv sha256_generic serpent_generic twofish_generic adiantum nhpoly1305 chacha_generic";
/// ldd shows neither. glibc loads the first to end one of Argon2's threads, and OpenSSL the second for old hashes.
const LIBRARIES: &str = "libgcc_s.so.1 ossl-modules/legacy.so";
/// While udev runs, cryptsetup waits for these rules to run dmsetup. Distributions number them differently.
const RULES: &str =
    "10-dm.rules 55-dm.rules 13-dm-disk.rules 60-persistent-storage-dm.rules 95-dm-notify.rules";
const RULE_DIRECTORIES: &str = "/etc/udev/rules.d /usr/lib/udev/rules.d /lib/udev/rules.d";
/// A key command mostly asks a server. Before 2.34, glibc loads these to look up its name.
const RESOLVER: &str = "libnss_dns.so.2 libresolv.so.2";
const CA_BUNDLES: &str = "ssl/certs/ca-certificates.crt pki/tls/certs/ca-bundle.crt";
/// The kernel reads no more of a script's first line.
const LONGEST_FIRST_LINE: u64 = 256;

pub(super) fn to_open() -> Vec<String> {
    let mut lines =
        Vec::from(["program cryptsetup", "program dmsetup", "module dm-crypt"].map(String::from));
    for cipher in CIPHERS.split_whitespace() {
        lines.push(format!("optional-module {cipher}"));
    }
    add_present(LIBRARIES, &library_directories(), &mut lines);
    add_present(RULES, RULE_DIRECTORIES, &mut lines);
    lines
}

/// What the key command's `program` runs in its turn cannot be known, and is the user's to add.
pub(super) fn to_run(program: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let first_line = first_line_of(program).unwrap_or_default();
    let mut words = first_line.split_whitespace();
    let interpreter = words.next();
    let through_env = words
        .find(|word| !word.starts_with('-') && !word.contains('='))
        .filter(|_| interpreter.is_some_and(|path| path.ends_with("/env")));
    for name in [Some(program), interpreter, through_env]
        .into_iter()
        .flatten()
    {
        // Every image has a shell of its own, which must stay.
        if !["sh", "/bin/sh", "/usr/bin/sh"].contains(&name) {
            lines.push(format!("program {name}"));
        }
    }
    add_present(RESOLVER, &library_directories(), &mut lines);
    add_present(CA_BUNDLES, "/etc", &mut lines);
    lines
}

/// What follows `#!`, if `program` is a script.
fn first_line_of(program: &str) -> Option<String> {
    let search_path = env::var_os("PATH").unwrap_or_default();
    let file = env::split_paths(&search_path)
        .find_map(|directory| File::open(directory.join(program)).ok())?;
    let mut start = Vec::new();
    file.take(LONGEST_FIRST_LINE).read_to_end(&mut start).ok()?;
    let text = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    text.lines().next().map(String::from)
}

fn library_directories() -> String {
    let debians = format!("lib/{}-linux-gnu", env::consts::ARCH);
    format!("/usr/{debians} /{debians} /usr/lib64 /usr/lib")
}

/// Adds each of `names` from the first of `directories` that has it.
fn add_present(names: &str, directories: &str, lines: &mut Vec<String>) {
    for name in names.split_whitespace() {
        for directory in directories.split_whitespace() {
            let path = format!("{directory}/{name}");
            if Path::new(&path).is_file() {
                lines.push(format!("file {path}"));
                break;
            }
        }
    }
}

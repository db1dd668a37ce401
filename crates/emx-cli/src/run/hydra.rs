//! Makes each rank under Hydra check that its host has the provider.
//!
//! When all the ranks of one host fail in `MPI_Init`, Hydra leaves the others waiting for ever. It
//! ends a job only for a rank that dies of a signal.

use std::ffi::OsString;
use std::path::Path;

use super::mpi::find_program;

/// `$0` is the provider, and the rest is the rank's command.
const CHECK: &str = r#"[ -s "$0" ] || {
echo "emx: $(uname -n) has no $0; copy it there, or keep emx on a shared file system" >&2; kill -KILL $$; }
exec "$@""#;

/// Hydra's options that take no value. Apart from `env` and `genv`, the others take one.
const SWITCHES: &str = "debug disable-auto-cleanup disable-hostname-propagation disable-x enable-auto-cleanup \
    enable-hostname-propagation enable-x envall envnone genvall genvnone hybrid-hosts l pmi-port prepend-rank \
    print-all-exitcodes profile report-bindings skip-launch-node v verbose";

/// Puts the check before each of the programs that colons separate.
pub fn with_checks(arguments: &[OsString], provider: &Path) -> Vec<OsString> {
    let check = ["/bin/sh".into(), "-c".into(), CHECK.into(), provider.into()];
    let parts = arguments.split(|argument| argument == ":").map(|part| match program_in(part) {
        Some(at) => [&part[..at], &check, &part[at..]].concat(),
        None => part.to_vec(),
    });
    parts.collect::<Vec<_>>().join(&OsString::from(":"))
}

/// Where the options end. `None` unless a program is found there, so that what we do not
/// understand is left as it is.
fn program_in(arguments: &[OsString]) -> Option<usize> {
    let mut at = 0;
    loop {
        let word = arguments.get(at)?.to_string_lossy();
        at += match word.trim_start_matches('-') {
            _ if !word.starts_with('-') => return find_program(&arguments[at]).map(|_| at),
            option if option.contains('=') || SWITCHES.split(' ').any(|switch| switch == option) => 1,
            "env" | "genv" if !arguments.get(at + 1)?.to_string_lossy().contains('=') => 3,
            _ => 2,
        };
    }
}

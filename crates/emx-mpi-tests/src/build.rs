//! Builds what the tests run.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, OnceLock, PoisonError};

use emx_testkit::{in_guest, repository};

/// The product, built from this checkout.
pub struct Built {
    /// The `emx` command.
    pub emx: PathBuf,
    /// The folder of the provider, and of the command.
    pub folder: PathBuf,
}

/// `cargo test` builds neither a cdylib nor another package's program, so this has cargo do it.
pub fn built() -> &'static Built {
    static BUILT: OnceLock<Built> = OnceLock::new();
    BUILT.get_or_init(|| {
        // bench/guest has built it outside, where that is quick.
        if in_guest() {
            let folder = std::env::current_exe().expect("the test has a path").ancestors().nth(2).map(Path::to_owned);
            return folder.map(|folder| Built { emx: folder.join("emx"), folder }).expect("a test is in `deps`");
        }
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--workspace", "--message-format=json-render-diagnostics"]);
        // Naming any test gives dependencies the features that `cargo test` gave them, so they are not built again.
        cargo.args(["--lib", "--bins", "--test", "admission"]);
        cargo.args((!cfg!(debug_assertions)).then_some("--release"));
        // Build scripts watch these, and would run again for having been given this package's.
        let of_this_package =
            |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|start| name.starts_with(start));
        for (name, _) in std::env::vars_os().filter(|(name, _)| of_this_package(&name.to_string_lossy())) {
            cargo.env_remove(name);
        }
        let output = cargo.current_dir(repository("")).stderr(Stdio::inherit()).output().expect("cargo runs");
        assert!(output.status.success(), "cargo build failed");
        let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
        let mut programs = messages.filter_map(|message| Some(PathBuf::from(message.ok()?["executable"].as_str()?)));
        let emx = programs.find(|program| program.ends_with("emx")).expect("cargo built the emx command");
        let folder = emx.parent().expect("a file is in a folder").to_owned();
        assert!(folder.join("libemx_fi.so").exists(), "cargo built no provider");
        Built { emx, folder }
    })
}

/// A folder for the tests' own files.
fn scratch() -> PathBuf {
    let folder = built().folder.join("mpi-tests");
    std::fs::create_dir_all(&folder).expect("the target folder is writable");
    folder
}

/// Compiles a C program, once for each name.
pub fn compile(name: &str, sources: &[PathBuf], flags: &[OsString]) -> PathBuf {
    static DONE: Mutex<Option<HashMap<String, PathBuf>>> = Mutex::new(None);
    let mut done = DONE.lock().unwrap_or_else(PoisonError::into_inner);
    let program = done.get_or_insert_default().entry(name.to_owned()).or_insert_with(|| {
        // Another test process may be running the last one made.
        let (program, new) = (scratch().join(name), scratch().join(format!("{name}.{}", std::process::id())));
        let mut cc = Command::new("cc");
        cc.args(["-O2", "-Wall", "-Wextra", "-Werror", "-pthread", "-o"]).arg(&new).args(sources).args(flags);
        let output = cc.output().expect("there is a C compiler");
        assert!(output.status.success(), "{cc:?}\n{}", String::from_utf8_lossy(&output.stderr));
        std::fs::rename(new, &program).expect("the target folder is writable");
        program
    });
    Path::to_owned(program)
}

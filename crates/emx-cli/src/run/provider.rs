//! Where the libfabric provider is, and how to get it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

/// The name that cargo gives the provider, and the one that libfabric's providers have when installed.
const FILES: [&str; 2] = ["libemx_fi.so", "libemx-fi.so"];

/// Looks beside this program, where cargo builds the provider, and then where `make install` puts it.
pub fn find() -> Result<PathBuf> {
    let program = std::env::current_exe().context("cannot find the emx program's own file")?;
    let beside = program.parent().context("the emx program is in no folder")?;
    let prefix = beside.parent().unwrap_or(beside);
    let installed = prefix.join("lib/libfabric");
    let mut files = [beside, &installed].into_iter().flat_map(|folder| FILES.map(|file| folder.join(file)));
    let provider = files.find(|file| file.is_file()).ok_or_else(|| {
        let (beside, installed) = (beside.display(), installed.display());
        anyhow!("the libfabric provider is in neither {beside} nor {installed}; {}", how_to_install(prefix))
    })?;
    ensure!(
        !provider.to_string_lossy().contains(':'),
        "libfabric cannot load {}, which has a colon in its path; move emx elsewhere",
        provider.display()
    );
    Ok(provider)
}

/// `cargo install` installs only programs, but keeps the source that it built this one from.
fn how_to_install(prefix: &Path) -> String {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    let goal = format!("install-provider PREFIX={}", quoted(prefix));
    match source.filter(|source| source.join("crates/emx-fabric").is_dir()) {
        Some(source) => format!("to build and install it, run:\n  make -C {} {goal}", quoted(source)),
        None => format!("in a clone of emx {}, run:\n  make {goal}", env!("CARGO_PKG_VERSION")),
    }
}

fn quoted(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}

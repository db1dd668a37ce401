//! Where emx's library for MPIs is, and how to get it. It is both a libfabric provider and Open MPI's plug-ins.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

/// The name that cargo gives the provider, and the one that libfabric's providers have when installed.
const FILES: [&str; 2] = ["libemx_fi.so", "libemx-fi.so"];
const PLUGIN_FOLDER: &str = "emx-openmpi";
const PLUGINS: [&str; 2] = ["mca_btl_emx.so", "mca_hook_emx.so"];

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
        provider.to_str().is_some_and(|path| !path.contains(':')),
        "an MPI cannot load {}, whose path has a colon or is not UTF-8; move emx elsewhere",
        provider.display()
    );
    Ok(provider)
}

/// The folder with Open MPI's names for the library: beside it where cargo builds it, and else beside its folder.
pub fn find_plugins(provider: &Path) -> Result<PathBuf> {
    let mut folders = provider.ancestors().skip(1).take(2).map(|folder| folder.join(PLUGIN_FOLDER));
    folders.find(|folder| PLUGINS.iter().all(|plugin| folder.join(plugin).is_file())).with_context(|| {
        let prefix = provider.ancestors().nth(3).unwrap_or(provider);
        format!("{} has no folder {PLUGIN_FOLDER} for Open MPI; {}", provider.display(), how_to_install(prefix))
    })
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

pub fn quoted(path: &Path) -> String {
    // Only a zero byte cannot be quoted, and no path has one.
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into()
}

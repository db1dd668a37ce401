//! Links the library so that it is never unloaded, and gives it the names under which Open MPI loads it.

use std::io;
use std::path::PathBuf;

fn main() -> io::Result<()> {
    // libfabric calls `dlclose` at exit, when a standby thread may still be running our code.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");

    // Cargo starts every library's name with `lib`, and Open MPI loads only files that start with `mca_`.
    let out = PathBuf::from(std::env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    let plugins = out.ancestors().nth(3).ok_or(io::ErrorKind::NotFound)?.join("emx-openmpi");
    std::fs::create_dir_all(&plugins)?;
    for link in ["mca_btl_emx.so", "mca_hook_emx.so"].map(|name| plugins.join(name)) {
        if !link.is_symlink() {
            std::os::unix::fs::symlink("../libemx_fi.so", link)?;
        }
    }
    Ok(())
}

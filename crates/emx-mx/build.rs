//! Links the shared library so that it is never unloaded.

fn main() {
    // A plug-in that uses MX may be closed while a standby thread is still running our code.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}

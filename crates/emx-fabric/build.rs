//! Links the provider so that it is never unloaded.

fn main() {
    // libfabric calls `dlclose` at exit, when a standby thread may still be running our code.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}

//! The snippets are written as a user would write them, so the environment keeps them on this host.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Cargo also gives this to the package's tests as they run.
    println!("cargo::rustc-env=EMX_INTERFACES=lo");
}

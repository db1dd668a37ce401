//! Compiles and runs the Rust snippets of the README and the docs.
//!
//! ```
//! assert_eq!(std::env::var("EMX_INTERFACES").as_deref(), Ok("lo"));
//! ```

macro_rules! pages {
    ($($name:ident $path:literal,)+) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../../", $path))]
            struct $name;
        )+

        #[test]
        fn every_page_that_has_rust_is_listed() {
            let pages = std::fs::read_dir(emx_testkit::repository("docs")).unwrap().map(|page| page.unwrap().path());
            for page in pages.filter(|page| std::fs::read_to_string(page).unwrap().contains("```rust")) {
                assert!([$($path),+].iter().any(|listed| page.ends_with(listed)), "{page:?}");
            }
        }
    };
}

pages! {
    Readme "README.md",
    CrateReadme "crates/emx/README.md",
    Names "docs/names.md",
    Services "docs/services.md",
    Simulator "docs/simulator.md",
}

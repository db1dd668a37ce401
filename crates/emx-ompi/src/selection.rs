//! Which of Open MPI's components a rank may use.
//!
//! The lists come from the site's files, the environment and the command line, and a job script may set any of them
//! where `emx run` cannot see it. So they are corrected here, inside the rank, before Open MPI reads them.

use std::ffi::CStr;

use emx_core::{Settings, say};

use crate::host::parameters::Selection;
use crate::host::{Host, Series};

/// What emx needs of one framework's list.
struct Rule {
    /// The symbol of the framework's struct.
    framework: &'static CStr,
    needed: &'static [&'static str],
    barred: Vec<&'static str>,
}

/// `has_threads`: whether the program has asked for `MPI_THREAD_MULTIPLE`.
fn rules(series: Series, has_threads: bool, settings: &Settings) -> [Rule; 4] {
    // In 4.1, pt2pt is the only way for windows between hosts, and Debian's file leaves it out.
    let windows: &[&str] = if series == Series::V4_1 { &["pt2pt"] } else { &["rdma"] };
    // pt2pt refuses such a program, whose windows then stay with UCX if it had that.
    let keeps_ucx = series == Series::V4_1 && has_threads && settings.key_file.is_none();
    let other_windows = if keeps_ucx { vec![] } else { vec!["ucx"] };
    let mut other_btls = vec!["ofi", "uct", "usnic", "openib"];
    // Otherwise btl/tcp stays, for peers that have no emx.
    other_btls.extend(settings.key_file.is_some().then_some("tcp"));
    other_btls.extend(["sm", "vader", "smcuda"].into_iter().filter(|_| !settings.links.shm));
    [
        Rule { framework: c"ompi_pml_base_framework", needed: &["ob1"], barred: vec!["cm", "ucx", "yalla"] },
        Rule { framework: c"opal_btl_base_framework", needed: &["self", "emx"], barred: other_btls },
        Rule { framework: c"ompi_osc_base_framework", needed: windows, barred: other_windows },
        Rule { framework: c"ompi_coll_base_framework", needed: &[], barred: vec!["ucc", "hcoll"] },
    ]
}

/// # Safety
///
/// Open MPI is starting, on this thread, and has opened none of these frameworks.
pub unsafe fn correct(host: &Host, settings: &Settings) -> Result<(), String> {
    // SAFETY: it is a `bool`, which only the starting thread sets.
    let has_threads = unsafe { *host.library.symbol::<*const bool>(c"ompi_mpi_thread_multiple")? };
    for rule in rules(host.series, has_threads, settings) {
        // SAFETY: the caller's promise.
        let mut selection = unsafe { Selection::read(host.library, rule.framework) }?;
        let (old, name) = (selection.value(), selection.name());
        let new = rule.apply(&old);
        selection.set(&new);
        if rule.overrides(&old) && is_first_rank() {
            say(&format!("using {name} {new:?}, not {old:?}"));
        }
    }
    Ok(())
}

fn is_first_rank() -> bool {
    let rank = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "SLURM_PROCID"].into_iter().find_map(std::env::var_os);
    rank.is_none_or(|rank| rank == "0")
}

/// Whether a list names the components to leave out, and the names.
fn parse(list: &str) -> (bool, Vec<&str>) {
    let names = list.trim().trim_start_matches('^').split(',').map(str::trim).filter(|name| !name.is_empty());
    let names: Vec<&str> = names.collect();
    (list.trim().starts_with('^') || names.is_empty(), names)
}

impl Rule {
    fn apply(&self, list: &str) -> String {
        let (excludes, mut names) = parse(list);
        let (added, removed) = if excludes { (&*self.barred, self.needed) } else { (self.needed, &*self.barred) };
        names.retain(|name| !removed.contains(name) && !added.contains(name));
        names.extend(added);
        match (excludes, names.is_empty()) {
            (true, true) => String::new(),
            (true, false) => format!("^{}", names.join(",")),
            // To Open MPI an empty list means all.
            (false, true) => self.apply(""),
            (false, false) => names.join(","),
        }
    }

    /// Whether the list asks by name for another network than the one that it will get.
    fn overrides(&self, list: &str) -> bool {
        let (excludes, names) = parse(list);
        let is_displaced = |name: &&str| self.barred.contains(name) || (*name == "tcp" && !names.contains(&"emx"));
        !excludes && names.iter().any(is_displaced)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_keeps_all_that_emx_does_not_mind() {
        let [pml, btl, _, coll] = rules(Series::V5_0, false, &Settings::default());
        let cases = [
            (&pml, "", "^cm,ucx,yalla", false),
            (&pml, "^ob1", "^cm,ucx,yalla", false),
            (&pml, "ucx", "ob1", true),
            (&pml, "monitoring,ob1", "monitoring,ob1", false),
            (&btl, "^vader,ofi", "^vader,ofi,uct,usnic,openib", false),
            (&btl, " tcp, vader,self", "tcp,vader,self,emx", true),
            (&btl, "openib", "self,emx", true),
            (&coll, "^han", "^han,ucc,hcoll", false),
            (&coll, "ucc", "^ucc,hcoll", true),
        ];
        for (rule, list, corrected, overrides) in cases {
            assert_eq!((&*rule.apply(list), rule.overrides(list)), (corrected, overrides), "{list:?}");
            assert_eq!((&*rule.apply(corrected), rule.overrides(corrected)), (corrected, false));
        }
    }

    #[test]
    fn series_4_keeps_ucx_for_the_windows_that_only_it_can_make() {
        let osc = |series, has_threads| rules(series, has_threads, &Settings::default())[2].apply("^pt2pt");
        assert_eq!([osc(Series::V4_1, true), osc(Series::V4_1, false)], ["", "^ucx"]);
        assert_eq!(osc(Series::V5_0, true), "^pt2pt,ucx");
    }

    #[test]
    fn with_a_key_nothing_can_take_tcp() {
        let [_, btl, ..] =
            rules(Series::V5_0, false, &Settings { key_file: Some("key".into()), ..Settings::default() });
        assert_eq!(btl.apply("tcp,self"), "self,emx");
        assert!(parse(&btl.apply("")).1.contains(&"tcp"));
    }
}

//! `EMX_PROGRESS`: the cores that do packet work, and which of them is this process's.

use std::ffi::OsString;

use super::values::list;

/// Where launchers put a rank's number within its host. An MPI's own come first, since it may run under Slurm.
const LOCAL_RANK: [&str; 5] = [
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
];

/// The cores in the order given, or none for `caller`.
pub(super) fn parse(text: &str) -> Option<Vec<u16>> {
    let text = text.to_ascii_lowercase();
    if text == "caller" {
        return Some(Vec::new());
    }
    let mut cores = Vec::new();
    for item in list(text.strip_prefix("core:")?) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        cores.extend(Some(first.parse::<u16>().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())?);
    }
    Some(cores).filter(|cores| !cores.is_empty())
}

/// 0 for a process that no launcher started.
pub(super) fn local_rank(environment: &[(OsString, OsString)]) -> usize {
    LOCAL_RANK
        .iter()
        .find_map(|name| environment.iter().rfind(|pair| pair.0 == *name)?.1.to_str()?.parse().ok())
        .unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use crate::Settings;

    fn core(value: &str, launcher: &[(&str, &str)]) -> Result<Option<usize>, crate::SettingError> {
        let variables = [&[("EMX_PROGRESS", value)], launcher].concat();
        Settings::from_pairs(variables, None).map(|settings| settings.packet_core())
    }

    #[test]
    fn the_ranks_of_a_host_take_the_cores_in_turn() {
        for name in super::LOCAL_RANK {
            let cores = ["0", "1", "2", "3", "4"].map(|rank| core("Core:9, 4-5,9", &[(name, rank)]).unwrap());
            assert_eq!(cores, [9, 4, 5, 9, 9].map(Some));
        }
        assert_eq!(core("core:4-7", &[]), Ok(Some(4)));
        assert_eq!(core("core:4-7", &[("SLURM_LOCALID", "0"), ("MPI_LOCALRANKID", "2")]), Ok(Some(6)));
        assert_eq!(core("caller", &[("MPI_LOCALRANKID", "2")]), Ok(None));
    }

    #[test]
    fn what_names_no_core_is_an_error() {
        for value in ["core", "core:", "core:-1", "core:3-2", "core:1-", "core:x", "core:65536", "3", "thread"] {
            assert!(core(value, &[]).unwrap_err().to_string().contains("core:3"), "{value}");
        }
    }
}

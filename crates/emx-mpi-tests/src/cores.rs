//! The cores that the tests may name in `EMX_PROGRESS`.

/// The first and the last that this process may use.
pub fn outer_cores() -> [String; 2] {
    let status = std::fs::read_to_string("/proc/self/status").expect("there is a /proc");
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).expect("the cores are listed");
    let cores: Vec<&str> = list.split([',', '-']).collect();
    [cores[0], cores[cores.len() - 1]].map(Into::into)
}

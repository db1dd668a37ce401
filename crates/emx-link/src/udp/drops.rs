//! The kernel's count of the datagrams that it has dropped at a socket, as when that was full.

/// For all sockets on `port`, in the network namespace of `process`, which is a name in `/proc`.
pub fn kernel_drops(process: &str, port: u16) -> Option<u64> {
    let read = |table| std::fs::read_to_string(format!("/proc/{process}/net/{table}")).unwrap_or_default();
    drops_in(&["udp", "udp6"].map(read).concat(), port)
}

fn drops_in(table: &str, port: u16) -> Option<u64> {
    let port = format!(":{port:04X}");
    let sockets = table.lines().filter(|line| line.split_whitespace().nth(1).is_some_and(|own| own.ends_with(&port)));
    sockets.filter_map(|line| line.split_whitespace().last()?.parse::<u64>().ok()).reduce(u64::saturating_add)
}

#[cfg(test)]
mod tests {
    #[test]
    fn drops_are_summed_over_the_sockets_on_a_port() {
        let table = "sl local_address rem_address st drops\n\
            1: 00000000:1B58 00000000:0000 07 3\n2: 0100007F:1B58 0100007F:0050 01 4 \n3: 0100007F:0050 0100007F:1B58 01 90";
        assert_eq!([7000, 7001].map(|port| super::drops_in(table, port)), [Some(7), None]);
    }
}

//! Whom a listener admits, and whom a caller believes. Each user's home folder is one that the test has made.

use crate::names::{check_fails, listener, nic_id, visit};
use crate::network::*;

/// The same addresses, on subnets of their own, with a route between them.
const ROUTED: &str = "ip address flush dev eth0; ip address add 198.18.$N.$N/24 dev eth0
    ip route add default via 198.18.$((3 - N)).$((3 - N)) dev eth0 onlink";

/// A rank of another uid, with no home folder.
fn other_user(network: &Network, settings: &str, order: &str) -> Rank {
    let mut rank = network.process("a", &format!("HOME=/nonexistent {settings}"));
    rank.ok("drop-privilege");
    rank.ok(order);
    rank
}

#[test]
fn users_of_one_host_meet_only_where_both_allow_it() {
    let Some(network) = Network::new("") else { return };
    for (number, (at_server, at_client)) in (0..).zip([("", ""), ("", "EMX_ALLOW=host"), ("EMX_ALLOW=host", "")]) {
        let (_server, mut client) =
            (listener(&network, "a", at_server, number), other_user(&network, at_client, "open"));
        check_fails(&mut client, &format!("localhost {number} 7"), &["Denied", "another user's", "EMX_ALLOW"]);
    }
    // Whoever takes the number first is not thereby the server.
    let _squatter = other_user(&network, "EMX_ALLOW=any", "listen 3");
    check_fails(&mut network.rank("a", ""), "localhost 3 7", &["Denied", "another user's"]);
    visit(&mut other_user(&network, "", "open"), &mut other_user(&network, "", "listen 4"), "localhost 4");
    let allow = "EMX_ALLOW=host";
    visit(&mut other_user(&network, allow, "open"), &mut listener(&network, "a", allow, 5), "localhost 5");
}

#[test]
fn hosts_that_share_no_home_folder_are_told_which_file_to_copy() {
    let Some(network) = Network::new("") else { return };
    network.run("ab", ROUTED);
    let (here, there) = (network.home("here"), network.home("there"));
    let (mut client, mut server) =
        (network.rank("a", &format!("HOME={here}")), listener(&network, "b", &format!("HOME={there}"), 0));
    let words = ["Denied", "copy ~/.emx/user-key", &format!("{here}/.emx/user-key")];
    assert!(timed(|| check_fails(&mut client, "198.18.2.2 0 7", &words)) < PROMPT);
    network.run("a", &format!("cp -p '{there}/.emx/user-key' '{here}/.emx/'"));
    visit(&mut client, &mut server, "198.18.2.2 0");

    let homeless = listener(&network, "b", "HOME=/nonexistent", 1);
    check_fails(&mut client, "198.18.2.2 1 7", &["Denied", "could not load its user's key"]);
    homeless.check_told(&["/nonexistent/.emx/user-key", "cannot be made"]);
    check_fails(&mut network.rank("a", "HOME=/nonexistent"), "198.18.2.2 0 7", &["Denied", "cannot be made"]);
}

#[test]
fn users_of_different_hosts_meet_only_where_both_allow_it() {
    let Some(network) = Network::new("") else { return };
    let stranger = |settings: &str| network.rank("a", &format!("HOME={} {settings}", network.home("other")));
    let (mut closed, mut open) = (listener(&network, "b", "", 0), listener(&network, "b", "EMX_ALLOW=subnet", 1));
    for (settings, number) in [("", 0), ("EMX_ALLOW=any", 0), ("", 1), ("EMX_ALLOW=host,198.18.9.0/24", 1)] {
        check_fails(&mut stranger(settings), &format!("host-b {number} 7"), &["Denied", "EMX_ALLOW at both ends"]);
    }
    for host in ["host-b", &nic_id(&network, "eth0")] {
        visit(&mut stranger("EMX_ALLOW=subnet"), &mut open, &format!("{host} 1"));
        visit(&mut network.rank("a", "EMX_ALLOW=subnet"), &mut closed, &format!("{host} 0"));
    }

    network.run("ab", ROUTED);
    let mut client = stranger("EMX_ALLOW=198.18.2.2");
    check_fails(&mut client, "198.18.2.2 1 7", &["Denied"]);
    visit(&mut client, &mut listener(&network, "b", "EMX_ALLOW=198.18.1.0/24", 2), "198.18.2.2 2");
    visit(&mut client, &mut listener(&network, "b", "EMX_ALLOW=any", 3), "198.18.2.2 3");
}

#[test]
fn a_key_file_admits_its_holders_from_anywhere_or_from_where_is_listed() {
    let Some(network) = Network::new("") else { return };
    network.run("ab", ROUTED);
    let path = format!("{}/key", network.home("other"));
    network.run("a", &format!("umask 077; echo emx-key:{} >'{path}'", "5a".repeat(32)));
    let keyed = &format!("EMX_KEY_FILE={path}");
    let mut client = network.rank("a", &format!("{keyed} HOME=/nonexistent"));

    let mut server = listener(&network, "b", keyed, 0);
    check_fails(&mut network.rank("a", ""), "198.18.2.2 0 7", &["Incompatible", "EMX_KEY_FILE"]);
    visit(&mut client, &mut server, "198.18.2.2 0");
    let _near = listener(&network, "b", &format!("{keyed} EMX_ALLOW=subnet"), 1);
    check_fails(&mut client, "198.18.2.2 1 7", &["Denied", "EMX_ALLOW"]);
    visit(&mut client, &mut listener(&network, "b", &format!("{keyed} EMX_ALLOW=198.18.1.1"), 2), "198.18.2.2 2");
}
